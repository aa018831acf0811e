"""Multi-face tracking within shots. The detector runs every few timesteps; the rest interpolate."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from asdtool.utils.boxes import compute_centers, compute_iou, compute_max_sides
from asdtool.vision.config import DEFAULT_VISION_CONFIG, TrackingConfig, VisionConfig
from asdtool.vision.detections import Detection, Detections, suppress_nested, suppress_non_maxima
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.face_search import FaceSearcher
from asdtool.vision.orientation import OrientedDetector
from asdtool.vision.resampling import ResampledFrame
from asdtool.vision.roll import RollEstimator


class TrackedFrame(NamedTuple):
    """One timestep and its faces by track id. A track that is absent from `faces` has ended."""

    step: ResampledFrame
    faces: dict[int, Detection]


type FaceTracker = Callable[[Iterator[ResampledFrame]], Iterator[TrackedFrame]]


def track_faces(
    steps: Iterator[ResampledFrame],
    detector: FaceDetector,
    config: VisionConfig = DEFAULT_VISION_CONFIG,
) -> Iterator[TrackedFrame]:
    """Yield each of `steps` with its faces, `config.tracking.latency_timesteps` late.

    Track ids are unique within the video, and no track spans a shot boundary.
    """
    track_ids, oriented_detector = count(), OrientedDetector(detector, config.orientation)
    for _, shot_steps in groupby(steps, key=lambda step: step.shot_index):
        yield from _ShotTracker(oriented_detector, track_ids, config).track_shot(shot_steps)


class _Tracklet:
    """The sparse detections of one face, with a constant-velocity motion model.

    Attributes:
        track_id: The id under which the face is reported.
        timesteps: The increasing timesteps that have a detection.
        first_miss_timestep: The first failed update since the last detection, if any.
        end_timestep: The last timestep of the track, inclusive. None while it is active.
        roll: The face's roll.
    """

    def __init__(self, track_id: int, timestep: int, face: Detection, roll: RollEstimator) -> None:
        self.track_id = track_id
        self.roll = roll
        self.timesteps = [timestep]
        self.first_miss_timestep: int | None = None
        self.end_timestep: int | None = None
        self._smoothed_faces = [face]
        self._recent_raw_boxes = [face.box_xyxy]
        self._velocity = np.zeros(4, np.float32)  # of the box, in pixels per timestep

    @property
    def speed(self) -> float:
        """The speed in face heights per timestep."""
        box = self._recent_raw_boxes[-1]
        return float(np.abs(self._velocity).max() / max(box[3] - box[1], 1))

    def predict_box(self, timestep: int, max_extrapolation_timesteps: int) -> np.ndarray:
        """Extrapolate the last detected box to `timestep`."""
        elapsed_timesteps = min(timestep - self.timesteps[-1], max_extrapolation_timesteps)
        return self._recent_raw_boxes[-1] + self._velocity * elapsed_timesteps

    def append_detection(self, timestep: int, face: Detection) -> None:
        """Add a detection after the last one, and update the velocity."""
        box_velocity = (face.box_xyxy - self._recent_raw_boxes[-1]) / (
            timestep - self.timesteps[-1]
        )
        center_velocity = compute_centers(box_velocity)
        self._velocity = (self._velocity + 2 * np.concatenate([center_velocity] * 2)) / 3
        self._recent_raw_boxes = [*self._recent_raw_boxes[-2:], face.box_xyxy]
        if len(self._recent_raw_boxes) == 3:
            # The median of three sparse detections approximates LR-ASD's median over 13 frames.
            median_box, middle = (
                np.sort(self._recent_raw_boxes, axis=0)[1],
                self._smoothed_faces[-1],
            )
            self._smoothed_faces[-1] = Detection(median_box, middle.landmarks, middle.confidence)
        self.timesteps.append(timestep)
        self._smoothed_faces.append(face)
        self.first_miss_timestep = None

    def prepend_detection(self, timestep: int, face: Detection) -> None:
        """Add a detection before the first one."""
        self.timesteps.insert(0, timestep)
        self._smoothed_faces.insert(0, face)

    def interpolate_face(self, timestep: int) -> Detection:
        """Interpolate linearly between detections, and hold the first and last beyond them."""
        index = bisect_right(self.timesteps, timestep)
        if index in (0, len(self.timesteps)) or self.timesteps[index - 1] == timestep:
            return self._smoothed_faces[max(index - 1, 0)]
        start, stop = self.timesteps[index - 1 : index + 1]
        before, after = self._smoothed_faces[index - 1 : index + 1]
        weight = (timestep - start) / (stop - start)
        return Detection(
            before.box_xyxy * (1 - weight) + after.box_xyxy * weight,
            before.landmarks * (1 - weight) + after.landmarks * weight,
            before.confidence * (1 - weight) + after.confidence * weight,
        )


class _ShotTracker:
    """Tracks the faces of one shot. Frames are buffered so that tracks can be extended backward."""

    def __init__(
        self, detector: OrientedDetector, track_ids: Iterator[int], config: VisionConfig
    ) -> None:
        self._detector = detector
        self._track_ids = track_ids
        self._config = config.tracking
        self._roll_config, self._search_config = config.roll, config.face_search
        self._searcher = FaceSearcher(detector, config.face_search)
        self._buffer: deque[ResampledFrame] = deque()
        self._tracklets: list[_Tracklet] = []

    def track_shot(self, steps: Iterator[ResampledFrame]) -> Iterator[TrackedFrame]:
        """Yield each of the shot's `steps` with its faces."""
        last_update_timestep, next_update_timestep = -1, 0
        for step in steps:
            self._buffer.append(step)
            if step.timestep >= next_update_timestep:
                self._update_tracks(step)
                if self._detector.update_orientation(step.frame, bool(self._tracklets)):
                    self._restart_tracks(step)
                last_update_timestep = step.timestep
                next_update_timestep = step.timestep + self._choose_update_interval()
            if len(self._buffer) > self._config.latency_timesteps:
                yield self._pop_frame()
        if self._buffer[-1].timestep > last_update_timestep:
            self._update_tracks(self._buffer[-1])
        for tracklet in self._get_active_tracklets():
            self._terminate_tracklet(tracklet)
        while self._buffer:
            yield self._pop_frame()

    def _restart_tracks(self, step: ResampledFrame) -> None:
        """Discard the faces in the buffered frames, and search for them in a new orientation."""
        self._tracklets = []
        self._searcher = FaceSearcher(self._detector, self._search_config)
        self._update_tracks(step)

    def _get_active_tracklets(self) -> list[_Tracklet]:
        return [tracklet for tracklet in self._tracklets if tracklet.end_timestep is None]

    def _get_tracklets_at(self, timestep: int) -> list[_Tracklet]:
        return [
            tracklet
            for tracklet in self._tracklets
            if tracklet.timesteps[0] <= timestep
            and (tracklet.end_timestep is None or timestep <= tracklet.end_timestep)
        ]

    def _choose_update_interval(self) -> int:
        config, tracklets = self._config, self._get_active_tracklets()
        max_speed = max(
            (tracklet.speed for tracklet in tracklets if tracklet.first_miss_timestep is None),
            default=0,
        )
        if max_speed > config.min_fast_speed:
            return config.fast_update_interval_timesteps
        if max_speed < config.max_static_speed and all(
            tracklet.first_miss_timestep is None and len(tracklet.timesteps) > 2
            for tracklet in tracklets
        ):
            return config.static_update_interval_timesteps
        return config.update_interval_timesteps

    def _update_tracks(self, step: ResampledFrame) -> None:
        """Detect the faces at `step`, then extend, terminate and start tracklets."""
        config, tracklets = self._config, self._get_active_tracklets()
        predicted_boxes = np.array(
            [
                tracklet.predict_box(step.timestep, config.max_extrapolation_timesteps)
                for tracklet in tracklets
            ]
        ).reshape(-1, 4)
        faces = self._detect_faces(step, predicted_boxes)
        elapsed = np.array([step.timestep - tracklet.timesteps[-1] for tracklet in tracklets])
        matches = _match_boxes(predicted_boxes, faces.boxes_xyxy, elapsed, config)
        for tracklet_index, face_index in matches.items():
            tracklets[tracklet_index].append_detection(step.timestep, faces[face_index])
            tracklets[tracklet_index].roll.add_face(step, faces[face_index])
        for tracklet_index, tracklet in enumerate(tracklets):
            if tracklet_index not in matches:
                self._handle_miss(tracklet, step.timestep)
        is_new_face = faces.confidences >= self._detector.track_init_threshold
        is_new_face[list(matches.values())] = False
        for face_index in np.flatnonzero(is_new_face).tolist():
            self._start_tracklet(step, faces[face_index])

    def _detect_faces(self, step: ResampledFrame, predicted_boxes: np.ndarray) -> Detections:
        """Return the refined predictions and any newly found faces, at most `max_faces` in all."""
        config = self._config
        faces = self._detector.refine_boxes(step.frame, predicted_boxes)
        faces = suppress_non_maxima(faces, config.nms_iou)
        has_lost_face = len(faces) < len(predicted_boxes)
        candidates = self._searcher.search_frame(step, faces.boxes_xyxy, has_lost_face).boxes_xyxy
        if len(candidates):
            max_ious = compute_iou(candidates[:, None], faces.boxes_xyxy).max(axis=1, initial=0)
            is_tracked = max_ious > config.max_new_face_iou
            # Refinement rejects most false positives, and sizes boxes as later updates will.
            new_faces = self._detector.refine_boxes(step.frame, candidates[~is_tracked])
            faces = suppress_nested(Detections.concatenate([faces, new_faces]))
        if len(faces) <= config.max_faces:
            return faces
        by_size = np.argsort(-compute_max_sides(faces.boxes_xyxy), kind="stable")
        return faces[np.sort(by_size[: config.max_faces])]

    def _start_tracklet(self, step: ResampledFrame, face: Detection) -> None:
        """Start a tracklet, and extend it backward through the buffered frames."""
        roll = RollEstimator(self._detector, self._roll_config)
        roll.add_face(step, face)
        tracklet = _Tracklet(next(self._track_ids), step.timestep, face, roll)
        stride = self._config.fast_update_interval_timesteps
        for past_step in list(self._buffer)[-2::-1]:
            if (step.timestep - past_step.timestep) % stride and past_step is not self._buffer[0]:
                continue
            past_face = self._find_unassigned_face(past_step, face.box_xyxy, tracklet)
            if past_face is None:
                break
            face = past_face
            tracklet.prepend_detection(past_step.timestep, face)
        self._tracklets.append(tracklet)

    def _handle_miss(self, tracklet: _Tracklet, timestep: int) -> None:
        if not tracklet.first_miss_timestep:
            tracklet.first_miss_timestep = self._extend_until_miss(tracklet)
        next_update_timestep = timestep + self._config.update_interval_timesteps
        if next_update_timestep - tracklet.timesteps[-1] > self._config.max_lost_timesteps:
            self._terminate_tracklet(tracklet)

    def _extend_until_miss(self, tracklet: _Tracklet) -> int:
        """Extend a newly lost face through the skipped frames, and return its first miss."""
        config, skip_count = self._config, self._config.fast_update_interval_timesteps
        skipped_steps = [step for step in self._buffer if step.timestep > tracklet.timesteps[-1]]
        for step in skipped_steps[skip_count : -1 : skip_count + 1]:
            box = tracklet.predict_box(step.timestep, config.max_extrapolation_timesteps)
            if (face := self._find_unassigned_face(step, box, tracklet)) is None:
                return step.timestep
            tracklet.append_detection(step.timestep, face)
        return skipped_steps[-1].timestep

    def _find_unassigned_face(
        self, step: ResampledFrame, box_xyxy: np.ndarray, tracklet: _Tracklet
    ) -> Detection | None:
        """Detect the face near `box_xyxy` in a buffered frame, unless another tracklet has it."""
        for face in self._detector.refine_boxes(step.frame, box_xyxy[None]):
            other_boxes = [
                other.interpolate_face(step.timestep).box_xyxy
                for other in self._get_tracklets_at(step.timestep)
                if other is not tracklet
            ]
            if not other_boxes:
                return face
            if (
                compute_iou(face.box_xyxy, np.array(other_boxes)).max()
                <= self._config.max_unassigned_iou
            ):
                return face
        return None

    def _terminate_tracklet(self, tracklet: _Tracklet) -> None:
        """End `tracklet` halfway between its last detection and its first miss."""
        last_detection, first_miss = tracklet.timesteps[-1], tracklet.first_miss_timestep
        tracklet.end_timestep = (last_detection + (first_miss or last_detection)) // 2
        if len(tracklet.timesteps) == 1 and first_miss is not None:
            self._tracklets.remove(tracklet)  # a single unconfirmed detection is a false positive

    def _pop_frame(self) -> TrackedFrame:
        """Emit the oldest buffered frame, and forget the tracklets that end with it."""
        step = self._buffer.popleft()
        faces = {}
        for tracklet in self._get_tracklets_at(step.timestep):
            face = tracklet.interpolate_face(step.timestep)
            if roll_degrees := tracklet.roll.interpolate_roll(step.timestep):
                face = replace(face, roll_degrees=roll_degrees)
            faces[tracklet.track_id] = face
        self._tracklets = [
            tracklet
            for tracklet in self._tracklets
            if tracklet.end_timestep is None or tracklet.end_timestep > step.timestep
        ]
        return TrackedFrame(step, faces)


def _match_boxes(
    predicted_boxes: np.ndarray,
    detected_boxes: np.ndarray,
    elapsed_timesteps: np.ndarray,
    config: TrackingConfig,
) -> dict[int, int]:
    """Match boxes greedily by centre distance plus log size ratio.

    Args:
        predicted_boxes: (n, 4).
        detected_boxes: (m, 4).
        elapsed_timesteps: (n,) time since each prediction's last detection.
        config: The gates on distance and size ratio.

    Returns:
        The index into `detected_boxes` for each matched index into `predicted_boxes`.
    """
    sides = compute_max_sides(predicted_boxes)[:, None]
    displacements = compute_centers(predicted_boxes)[:, None] - compute_centers(detected_boxes)
    distances = np.linalg.norm(displacements, axis=2) / sides
    log_scales = np.abs(np.log(compute_max_sides(detected_boxes) / sides))
    max_distances = (
        config.max_match_distance + config.match_distance_per_timestep * elapsed_timesteps[:, None]
    )
    rows, columns = np.nonzero(
        (distances < max_distances) & (log_scales < np.log(config.max_match_scale))
    )
    matches: dict[int, int] = {}
    order = np.argsort((distances + log_scales)[rows, columns])
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in matches and column not in matches.values():
            matches[row] = column
    return matches
