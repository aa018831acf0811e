"""Recognizing posters and photos: faces that never change except by the camera's motion."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from asdtool.utils.boxes import compute_max_sides, to_squares
from asdtool.vision.config import DEFAULT_VISION_CONFIG, StillFaceConfig
from asdtool.vision.detections import Detection
from asdtool.vision.resampling import ResampledFrame
from asdtool.vision.tracking import TrackedFrame
from asdtool.vision.tracks import FaceTrack

_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-4)
_OVERSAMPLING = 2


@dataclass(frozen=True, eq=False)
class _Reference:
    """The first crop of a face that has not changed so far."""

    timestep: int
    crop: np.ndarray


class StillFaceFilter:
    """Compares each face of one video with its first crop, until it changes."""

    def __init__(self, config: StillFaceConfig = DEFAULT_VISION_CONFIG.still_faces) -> None:
        self._config = config
        self._references: dict[int, _Reference] = {}
        self._live_track_ids: set[int] = set()

    def observe_frames(self, tracked_frames: Iterator[TrackedFrame]) -> Iterator[TrackedFrame]:
        """Yield `tracked_frames` unchanged."""
        for tracked_frame in tracked_frames:
            step, faces = tracked_frame
            for track_id in self._references.keys() - faces.keys():
                del self._references[track_id]
            for track_id in faces.keys() - self._live_track_ids:
                self._observe_face(track_id, step, faces[track_id])
            yield tracked_frame

    def remove_still_tracks[TrackT: FaceTrack](
        self, tracks: list[TrackT], min_similarity: float
    ) -> list[TrackT]:
        """Remove the posters and photos from `tracks`, unless the video has no live face.

        A still track stays if it is a freeze frame: a live track at another time has a face
        embedding with a cosine similarity of at least `min_similarity`, and none at the same time.
        """
        live_tracks = [track for track in tracks if track.track_id in self._live_track_ids]

        def is_photo(track: TrackT) -> bool:
            if (
                track.track_id in self._live_track_ids
                or len(track.detections) < self._config.min_track_timesteps
                or np.median(compute_max_sides(track.detections.boxes_xyxy))
                < self._config.min_face_pixels
            ):
                return False
            is_concurrent = [
                live.start_timestep < track.stop_timestep
                and track.start_timestep < live.stop_timestep
                for live in live_tracks
                if live.face_embedding @ track.face_embedding >= min_similarity
            ]
            return not is_concurrent or any(is_concurrent)

        return [track for track in tracks if not (live_tracks and is_photo(track))]

    def _observe_face(self, track_id: int, step: ResampledFrame, face: Detection) -> None:
        config, reference = self._config, self._references.get(track_id)
        if reference and (step.timestep - reference.timestep) % config.interval_timesteps:
            return
        square = to_squares(face.box_xyxy, config.crop_scale)
        # Aliasing would differ between two crops, so they are averaged from a finer sampling.
        crop = step.frame.to_gray((_OVERSAMPLING * config.crop_pixels,) * 2, square)
        crop = cv2.resize(
            crop.astype(np.float32), (config.crop_pixels,) * 2, interpolation=cv2.INTER_AREA
        )
        crop = cv2.GaussianBlur(crop, (0, 0), config.blur_pixels)
        if reference is None:
            self._references[track_id] = _Reference(step.timestep, crop)
        elif compute_nonrigid_change(reference.crop, crop, config) > config.max_change:
            self._live_track_ids.add(track_id)


def compute_nonrigid_change(
    reference: np.ndarray, crop: np.ndarray, config: StillFaceConfig
) -> float:
    """Return the largest local difference that no affine warp or change of exposure explains.

    Args:
        reference: A (side, side) float32 crop of a face.
        crop: A later crop of that face.
        config: The margin within which `crop` may have moved, and the size of a local region.

    Returns:
        The difference in standard deviations of `reference`; infinite if the alignment diverges.
    """
    margin = config.margin_pixels
    template = reference[margin:-margin, margin:-margin]
    initial_warp = np.array([[1, 0, margin], [0, 1, margin]], np.float32)
    mask = np.ones(crop.shape, np.uint8)
    try:
        _, warp = cv2.findTransformECC(
            template, crop, initial_warp, cv2.MOTION_AFFINE, _ECC_CRITERIA, mask, gaussFiltSize=1
        )
    except cv2.error:
        return np.inf
    aligned = cv2.warpAffine(
        crop, warp, template.shape, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    first, second = ((image - image.mean()) / (image.std() + 1) for image in (template, aligned))
    return float(cv2.blur(np.abs(first - second), (config.region_pixels,) * 2).max())
