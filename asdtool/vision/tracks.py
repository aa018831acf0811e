"""Face track records, and the removal of false and duplicate tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from asdtool.utils.boxes import compute_intersection_areas, compute_max_sides, is_nested
from asdtool.vision.alignment import estimate_yaw_degrees
from asdtool.vision.config import DEFAULT_VISION_CONFIG, TrackFilterConfig
from asdtool.vision.detections import Detections
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.face_embedding import FaceEmbedder


@dataclass(frozen=True, kw_only=True, eq=False)
class Trajectory:
    """The tracker's output for one track id. It lies within one shot, but may switch identity.

    Attributes:
        track_id: The key in `TrackedFrame.faces`. The tracks of a split trajectory share it.
        shot_index: The shot that contains it.
        start_timestep: The timestep of the first detection.
        detections: One face for each consecutive timestep.
    """

    track_id: int
    shot_index: int
    start_timestep: int
    detections: Detections

    @property
    def stop_timestep(self) -> int:
        """The timestep after the last detection."""
        return self.start_timestep + len(self.detections)

    def get_slice(self, start_timestep: int, stop_timestep: int) -> slice:
        """Convert a range of timesteps to a slice of an array with one row per detection."""
        return slice(start_timestep - self.start_timestep, stop_timestep - self.start_timestep)


@dataclass(frozen=True, kw_only=True, eq=False)
class FaceTrack(Trajectory):
    """A trajectory of one person's face.

    Attributes:
        face_embedding: (dimensions,), L2-normalized.
        quality: The quality of its best crop, from 0 to 1: high if confident, frontal and large.
        given_id: The track's id in the user's boxes file. None for a detected face.
    """

    face_embedding: np.ndarray
    quality: float
    given_id: str | None = None


def find_concurrent_pairs(tracks: Sequence[Trajectory]) -> np.ndarray:
    """Return the (pairs, 2) indices of `tracks`, sorted by start, that share a timestep."""
    stop_indices = np.searchsorted(
        [track.start_timestep for track in tracks], [track.stop_timestep for track in tracks]
    )
    pairs = [
        (first_index, second_index)
        for first_index, stop_index in enumerate(stop_indices)
        for second_index in range(first_index + 1, stop_index)
    ]
    return np.array(pairs, int).reshape(-1, 2)


def filter_tracks[TrackT: FaceTrack](
    tracks: list[TrackT],
    detector: FaceDetector,
    embedder: FaceEmbedder,
    config: TrackFilterConfig = DEFAULT_VISION_CONFIG.track_filter,
) -> list[TrackT]:
    """Remove false and duplicate tracks, and trim lost tracks where their face was reacquired.

    Args:
        tracks: The tracks, sorted by start.
        detector: The detector that found them, for its confidence thresholds.
        embedder: The embedder that embedded them, for its similarity thresholds.
        config: The other thresholds.

    Returns:
        The remaining tracks, in the same order.
    """
    true_tracks = _remove_false_tracks(tracks, detector, embedder, config)
    unique_tracks = _remove_nested_tracks(true_tracks, config)
    return trim_reacquired_tracks(unique_tracks, embedder.same_person_similarity, config)


def trim_reacquired_tracks[TrackT: FaceTrack](
    tracks: list[TrackT],
    min_similarity: float,
    config: TrackFilterConfig = DEFAULT_VISION_CONFIG.track_filter,
) -> list[TrackT]:
    """End each lost track where a new track of the same face starts.

    Two tracks that share even one timestep cannot be clustered as one person.

    Args:
        tracks: The tracks, sorted by start.
        min_similarity: The lowest cosine similarity between two tracks of one face.
        config: The longest overlap that is trimmed.
    """
    trimmed_tracks = list(tracks)
    for lost_index, new_index in find_concurrent_pairs(tracks).tolist():
        lost, new = trimmed_tracks[lost_index], tracks[new_index]
        kept_count = new.start_timestep - lost.start_timestep
        overlap_timesteps = lost.stop_timestep - new.start_timestep
        if (
            kept_count > 0
            and 0 < overlap_timesteps <= config.max_reacquisition_overlap_timesteps
            and lost.stop_timestep < new.stop_timestep
            and _has_overlapping_boxes(lost, new, new.start_timestep)
            and lost.face_embedding @ new.face_embedding >= min_similarity
        ):
            trimmed_tracks[lost_index] = replace(lost, detections=lost.detections[:kept_count])
    return trimmed_tracks


def _remove_false_tracks[TrackT: FaceTrack](
    tracks: list[TrackT], detector: FaceDetector, embedder: FaceEmbedder, config: TrackFilterConfig
) -> list[TrackT]:
    """Remove hands, shoulders and furniture, whose low confidence has no other explanation.

    A real face scores low if it is in profile, small or briefly obscured, or if the whole video is
    degraded. A false one gets the detector's mean landmarks, which are frontal, and it resembles
    none of the video's clear faces.
    """
    confidences = {
        track: np.percentile(track.detections.confidences, config.confidence_percentile)
        for track in tracks
    }
    clear_embeddings = np.array(
        [
            track.face_embedding
            for track, confidence in confidences.items()
            if confidence >= detector.clear_face_threshold
        ]
    )

    def is_face(track: TrackT) -> bool:
        if confidences[track] < detector.track_keep_threshold:
            return False
        if confidences[track] >= detector.clear_face_threshold or not len(clear_embeddings):
            return True
        faces = track.detections
        return bool(
            np.median(np.abs(estimate_yaw_degrees(faces.landmarks)))
            > config.max_frontal_yaw_degrees
            or np.median(compute_max_sides(faces.boxes_xyxy)) < config.min_large_face_pixels
            or (clear_embeddings @ track.face_embedding).max()
            >= embedder.different_person_similarity
        )

    return list(filter(is_face, tracks))


def _has_overlapping_boxes(first: Trajectory, second: Trajectory, timestep: int) -> bool:
    boxes = (_get_boxes(track, timestep, timestep + 1) for track in (first, second))
    return bool(compute_intersection_areas(*boxes)[0] > 0)


def _remove_nested_tracks[TrackT: Trajectory](
    tracks: list[TrackT], config: TrackFilterConfig
) -> list[TrackT]:
    """Remove each track that is mostly a second box on the face of a longer track."""
    duplicates = set()
    for pair in find_concurrent_pairs(tracks).tolist():
        shorter, longer = sorted((tracks[i] for i in pair), key=lambda track: len(track.detections))
        start = max(shorter.start_timestep, longer.start_timestep)
        stop = min(shorter.stop_timestep, longer.stop_timestep)
        nested_mask = is_nested(_get_boxes(shorter, start, stop), _get_boxes(longer, start, stop))
        if nested_mask.sum() > config.max_nested_fraction * len(shorter.detections):
            duplicates.add(shorter)
    return [track for track in tracks if track not in duplicates]


def _get_boxes(track: Trajectory, start_timestep: int, stop_timestep: int) -> np.ndarray:
    return track.detections.boxes_xyxy[track.get_slice(start_timestep, stop_timestep)]
