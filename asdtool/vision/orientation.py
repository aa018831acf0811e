"""Face detection in video that is stored sideways or upside down without a rotation tag."""

import math
from collections.abc import Callable
from copy import copy

import numpy as np

from asdtool.media.frames import DisplayGeometry, Frame
from asdtool.media.yuv_frame import Size
from asdtool.utils.boxes import to_squares
from asdtool.vision.alignment import estimate_roll_degrees
from asdtool.vision.config import OrientationConfig
from asdtool.vision.detections import Detections
from asdtool.vision.face_detection import FULL_FRAME_MASK, FaceDetector


class OrientedDetector:
    """A `FaceDetector` for one video, which runs `detector` on frames that are rotated upright.

    Its arguments and results stay in the coordinates of the unrotated display.

    Attributes:
        quarter_turns: The clockwise rotation of the video's faces, from 0 to 3.
    """

    def __init__(self, detector: FaceDetector, config: OrientationConfig) -> None:
        self.min_face_pixels = detector.min_face_pixels
        self.track_init_threshold = detector.track_init_threshold
        self.track_keep_threshold = detector.track_keep_threshold
        self.clear_face_threshold = detector.clear_face_threshold
        self.quarter_turns = 0
        self._detector = detector
        self._config = config
        # By quarter turns. The prior outweighs a single false face.
        self._verified_counts = np.array([config.upright_prior_count, 0, 0, 0])
        self._last_check_seconds = -math.inf  # of a probe or a verified face
        self._interval_seconds = config.min_interval_seconds / 2

    def update_orientation(self, frame: Frame, has_tracks: bool) -> bool:
        """Probe each orientation if no face was verified lately, and return whether it changed.

        If the probe finds no face and `has_tracks` is False, the video's usual orientation returns.
        """
        if frame.time_seconds < self._last_check_seconds + self._interval_seconds:
            return False
        self._last_check_seconds = frame.time_seconds
        self._interval_seconds = min(2 * self._interval_seconds, self._config.max_interval_seconds)
        order = np.argsort(-self._verified_counts, kind="stable").tolist()
        matches = (turns for turns in order if self._has_upright_face(_rotate_frame(frame, turns)))
        previous_turns = self.quarter_turns
        if (match := next(matches, None)) is not None:
            self.quarter_turns = match
            self._verified_counts[match] += 1
        elif not has_tracks:
            self.quarter_turns = order[0]
        return self.quarter_turns != previous_turns

    def detect_faces(
        self,
        frame: Frame,
        region_xyxy: np.ndarray | None,
        size: Size,
        roi_mask: np.ndarray = FULL_FRAME_MASK,
    ) -> Detections:
        """See `FaceDetector.detect_faces`."""
        turns = self.quarter_turns
        if region_xyxy is not None:
            region_xyxy = _rotate_boxes(region_xyxy, frame.display, turns)
        frame, size = _rotate_frame(frame, turns), (size[1], size[0]) if turns % 2 else size
        faces = self._detector.detect_faces(frame, region_xyxy, size, np.rot90(roi_mask, turns))
        return _rotate_detections(faces, frame.display, -turns % 4)

    def refine_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """See `FaceDetector.refine_boxes`."""
        return redetect_rotated_faces(
            self._detector.refine_boxes, frame, boxes_xyxy, self.quarter_turns
        )

    def verify_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """See `FaceDetector.verify_boxes`. A verified face postpones the next probe."""
        turns, config = self.quarter_turns, self._config
        faces = redetect_rotated_faces(self._detector.verify_boxes, frame, boxes_xyxy, turns)
        if _has_roll(faces, 90 * self.quarter_turns, config.max_keep_roll_degrees):
            self._verified_counts[self.quarter_turns] += 1
            self._last_check_seconds = frame.time_seconds
            self._interval_seconds = (
                config.min_interval_seconds if self.quarter_turns else config.max_interval_seconds
            )
        return faces

    def _has_upright_face(self, frame: Frame) -> bool:
        # A square region gives every orientation the same input shape, which is compiled once.
        region = to_squares(np.array([0, 0, frame.display.width, frame.display.height]))
        side = round(self.min_face_pixels / self._config.min_face_fraction)
        faces = self._detector.detect_faces(frame, region, (side, side))
        boxes = faces.boxes_xyxy[faces.confidences >= self.clear_face_threshold]
        faces = self._detector.verify_boxes(frame, boxes)
        return _has_roll(faces, 0, self._config.max_probe_roll_degrees)


def redetect_rotated_faces(
    detect: Callable[[Frame, np.ndarray], Detections],
    frame: Frame,
    boxes_xyxy: np.ndarray,
    quarter_turns: int,
) -> Detections:
    """Run `detect` on the upright view of faces that are rotated clockwise by `quarter_turns`."""
    upright_frame = _rotate_frame(frame, quarter_turns)
    faces = detect(upright_frame, _rotate_boxes(boxes_xyxy, frame.display, quarter_turns))
    return _rotate_detections(faces, upright_frame.display, -quarter_turns % 4)


def _has_roll(faces: Detections, roll_degrees: float, tolerance_degrees: float) -> bool:
    deviations = (estimate_roll_degrees(faces.landmarks) - roll_degrees + 180) % 360 - 180
    return bool((np.abs(deviations) <= tolerance_degrees).any())


def _rotate_frame(frame: Frame, quarter_turns: int) -> Frame:
    """Rotate counterclockwise, like the functions below and `np.rot90`. No pixel is copied."""
    for _ in range(quarter_turns):
        frame = copy(frame)
        frame.display = frame.display.rotate_counterclockwise()
    return frame


def _rotate_points(points: np.ndarray, display: DisplayGeometry, quarter_turns: int) -> np.ndarray:
    for width in (display.width, display.height, display.width)[:quarter_turns]:
        points = np.stack([points[..., 1], width - points[..., 0]], axis=-1)
    return points


def _rotate_boxes(boxes: np.ndarray, display: DisplayGeometry, quarter_turns: int) -> np.ndarray:
    if not quarter_turns:
        return boxes
    corners = _rotate_points(boxes.reshape(-1, 2, 2), display, quarter_turns)
    return np.sort(corners, axis=1).reshape(boxes.shape)


def _rotate_detections(
    faces: Detections, display: DisplayGeometry, quarter_turns: int
) -> Detections:
    if not quarter_turns:
        return faces
    return Detections(
        _rotate_boxes(faces.boxes_xyxy, display, quarter_turns),
        _rotate_points(faces.landmarks, display, quarter_turns),
        faces.confidences,
    )
