"""Detecting identity switches within a track, at dissolves, wipes and whip pans that have no cut.

A track is divided into segments wherever the image around the head changes. Each segment gets a
face embedding, and the track is split between segments that show different people.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from asdtool.media.frames import Frame
from asdtool.utils.arrays import l2_normalize
from asdtool.vision.alignment import estimate_yaw_degrees
from asdtool.vision.config import DEFAULT_VISION_CONFIG, TrackSegmentConfig
from asdtool.vision.detections import Detection
from asdtool.vision.face_embedding import FaceEmbedder
from asdtool.vision.resampling import ResampledFrame
from asdtool.vision.shot_detection import THUMBNAIL_SIZE, compute_contrast_gain
from asdtool.vision.tracks import FaceTrack, Trajectory


@dataclass(frozen=True, eq=False)
class TrackSegment:
    """A part of a track with a stable appearance.

    Attributes:
        start_timestep: Its first timestep.
        face_embedding: (dimensions,), L2-normalized.
        quality: The quality of its best crop, from 0 to 1.
    """

    start_timestep: int
    face_embedding: np.ndarray
    quality: float


class SegmentSampler:
    """Keeps the best face crops of one segment, sampled at growing intervals.

    Args:
        start_timestep: The segment's first timestep.
        delay_timesteps: The number of initial timesteps that are not sampled.
        embedder: Crops and embeds the faces.
        config: The sampling interval and the quality model.
    """

    def __init__(
        self,
        start_timestep: int,
        delay_timesteps: int,
        embedder: FaceEmbedder,
        config: TrackSegmentConfig,
    ) -> None:
        self.start_timestep = start_timestep
        self._embedder = embedder
        self._config = config
        self._best_crops: list[tuple[float, np.ndarray]] = []  # with their quality, descending
        self._face_count = 0
        self._next_sample_index = delay_timesteps

    def add_face(self, frame: Frame, face: Detection) -> None:
        """Add the face at the segment's next timestep."""
        index = self._face_count
        self._face_count += 1
        if index < self._next_sample_index:
            return
        self._next_sample_index = index + self._config.sample_interval_timesteps + index // 2
        quality, max_count = self._compute_quality(face), self._embedder.crops_per_segment
        if len(self._best_crops) < max_count or quality > self._best_crops[-1][0]:
            self._best_crops.append((quality, self._embedder.crop_face(frame, face)))
            self._best_crops = sorted(self._best_crops, key=lambda item: -item[0])[:max_count]

    def embed_segment(self) -> TrackSegment | None:
        """Average the embeddings of the kept crops. None: the segment ended before any sample."""
        if not self._best_crops:
            return None
        weight_offset = self._config.quality_weight_offset
        weighted_embeddings = [
            (weight_offset + quality) * l2_normalize(self._embedder.embed_crop(crop))
            for quality, crop in self._best_crops
        ]
        embedding = l2_normalize(np.sum(weighted_embeddings, axis=0))
        return TrackSegment(self.start_timestep, embedding, self._best_crops[0][0])

    def _compute_quality(self, face: Detection) -> float:
        frontality = np.cos(np.radians(np.nan_to_num(estimate_yaw_degrees(face.landmarks))))
        height = face.box_xyxy[3] - face.box_xyxy[1]
        size_factor = min(height / self._config.full_quality_pixels, 1)
        return float(face.confidence * frontality * size_factor)


class TrackSegmenter:
    """Divides one track, which starts at `start_timestep`, into segments as its faces arrive.

    Attributes:
        sampler: The sampler of the current segment.
    """

    def __init__(
        self,
        start_timestep: int,
        embedder: FaceEmbedder,
        config: TrackSegmentConfig = DEFAULT_VISION_CONFIG.track_segments,
    ) -> None:
        self.sampler = SegmentSampler(start_timestep, 0, embedder, config)
        self._embedder = embedder
        self._config = config
        self._reference_patch: np.ndarray | None = None
        self._contrast_gain = 1.0

    def add_face(self, step: ResampledFrame, face: Detection) -> SegmentSampler | None:
        """Add the next face. If it starts a segment, return the sampler of the previous one."""
        config, finished_sampler = self._config, None
        elapsed_timesteps = step.timestep - self.sampler.start_timestep
        if elapsed_timesteps == config.transition_timesteps:
            self._reference_patch = self._extract_patch(step, face)
            self._contrast_gain = compute_contrast_gain(step.thumbnail, config.contrast)
        elif (
            elapsed_timesteps >= config.min_segment_timesteps
            and elapsed_timesteps % 2
            and self._has_patch_changed(step, face)
        ):
            finished_sampler = self.sampler
            self.sampler = SegmentSampler(
                step.timestep, config.transition_timesteps, self._embedder, config
            )
        self.sampler.add_face(step.frame, face)
        return finished_sampler

    def _has_patch_changed(self, step: ResampledFrame, face: Detection) -> bool:
        if (reference := self._reference_patch) is None:
            return False
        difference = cv2.norm(self._extract_patch(step, face), reference, cv2.NORM_L1)
        config, age = self._config, step.timestep - self.sampler.start_timestep
        threshold = np.interp(age, config.segment_ages_timesteps, config.min_patch_differences)
        return bool(self._contrast_gain * difference > threshold * reference.size)

    def _extract_patch(self, step: ResampledFrame, face: Detection) -> np.ndarray:
        """Sample a few thumbnail pixels of the head and its surroundings, centred on the face."""
        display, side = step.frame.display, self._config.patch_pixels
        x1, y1, x2, y2 = face.box_xyxy.tolist()
        spacing = self._config.patch_scale * max(x2 - x1, y2 - y1) / side
        left, top = (x1 + x2 - spacing * (side - 1)) / 2, (y1 + y2 - spacing * (side - 1)) / 2
        scale_x, scale_y = THUMBNAIL_SIZE[0] / display.width, THUMBNAIL_SIZE[1] / display.height
        matrix = np.array(
            [
                [spacing * scale_x, 0, left * scale_x - 0.5],
                [0, spacing * scale_y, top * scale_y - 0.5],
            ]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            step.thumbnail, matrix, (side, side), None, flags, cv2.BORDER_REPLICATE
        )


def split_identity_switches(
    trajectory: Trajectory,
    segments: list[TrackSegment],
    min_similarity: float,
    config: TrackSegmentConfig = DEFAULT_VISION_CONFIG.track_segments,
) -> list[FaceTrack]:
    """Split `trajectory` where the face embeddings of its `segments` change identity.

    Args:
        trajectory: The faces of one track id.
        segments: Its segments in time order. The first starts with the trajectory.
        min_similarity: The cosine similarity below which two sides show different people.
            With `-inf`, the trajectory is not split.
        config: The quality that a split requires, and the weighting of segments.

    Returns:
        One track for each identity, in time order.
    """
    groups = [segments[:1]]
    for index in range(1, len(segments)):
        # Each side has several segments, so that one outlier causes no split. The segment just
        # before the boundary is excluded, because a dissolve shows both people in it.
        before, after = groups[-1][-4:-1] or groups[-1], segments[index : index + 2]
        segment, group_start = segments[index], groups[-1][0].start_timestep
        is_brief = segment.start_timestep - group_start <= config.max_transition_timesteps
        if not _is_identity_switch(before, after, min_similarity, config):
            groups[-1].append(segment)
        elif is_brief and len(groups) > 1:  # the last group is a mixture of two people
            groups[-1] = [replace(segment, start_timestep=group_start)]
        else:
            groups.append([segment])
    stop_timesteps = [*(group[0].start_timestep for group in groups[1:]), trajectory.stop_timestep]
    return [
        FaceTrack(
            track_id=trajectory.track_id,
            shot_index=trajectory.shot_index,
            start_timestep=group[0].start_timestep,
            detections=trajectory.detections[trajectory.get_slice(group[0].start_timestep, stop)],
            face_embedding=_pool_embeddings(group, config),
            quality=max(segment.quality for segment in group),
        )
        for group, stop in zip(groups, stop_timesteps, strict=True)
    ]


def _is_identity_switch(
    before: list[TrackSegment],
    after: list[TrackSegment],
    min_similarity: float,
    config: TrackSegmentConfig,
) -> bool:
    quality = min(max(segment.quality for segment in side) for side in (before, after))
    if quality < config.min_switch_quality:
        return False
    min_similarity *= np.interp(
        quality, config.clear_qualities, (1, config.clear_similarity_factor)
    )
    return bool(_pool_embeddings(before, config) @ _pool_embeddings(after, config) < min_similarity)


def _pool_embeddings(segments: list[TrackSegment], config: TrackSegmentConfig) -> np.ndarray:
    weighted_embeddings = [
        (config.quality_weight_offset + segment.quality) ** 2 * segment.face_embedding
        for segment in segments
    ]
    return l2_normalize(np.sum(weighted_embeddings, axis=0))
