"""Scheduling the search for faces that are not yet tracked."""

import math

import cv2
import numpy as np

from asdtool.media.frames import DisplayGeometry
from asdtool.media.yuv_frame import Size
from asdtool.utils.boxes import to_squares
from asdtool.vision.config import DEFAULT_VISION_CONFIG, FaceSearchConfig
from asdtool.vision.detections import NO_DETECTIONS, Detections
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.resampling import ResampledFrame
from asdtool.vision.shot_detection import THUMBNAIL_SIZE

_MASK_SHAPE = THUMBNAIL_SIZE[::-1]


class FaceSearcher:
    """Searches one shot for new faces.

    A full search covers the whole frame at high resolution, and is rare. A coarse search is more
    frequent, and covers only the region that has changed since the previous search.
    """

    def __init__(
        self, detector: FaceDetector, config: FaceSearchConfig = DEFAULT_VISION_CONFIG.face_search
    ) -> None:
        self._detector = detector
        self._config = config
        self._previous_step: ResampledFrame | None = None
        self._full_search_count = 0
        self._last_full_search_timestep = 0
        self._motion_since_full_search = np.zeros(_MASK_SHAPE, bool)

    def search_frame(
        self, step: ResampledFrame, tracked_boxes_xyxy: np.ndarray, has_lost_face: bool
    ) -> Detections:
        """Run the search that is due at `step`, if any.

        Args:
            step: The current frame. Its timestep must increase between calls.
            tracked_boxes_xyxy: (faces, 4) boxes that need not be searched.
            has_lost_face: Whether a tracked face is missing. The search is then more frequent, and
                does not require motion.

        Returns:
            The detected faces, which may include tracked ones.
        """
        config, previous, display = self._config, self._previous_step, step.frame.display
        interval = (
            config.recovery_interval_timesteps
            if has_lost_face
            else config.coarse_interval_timesteps
        )
        if previous and step.timestep - previous.timestep < interval:
            return NO_DETECTIONS
        self._previous_step = step
        roi_mask = self._compute_untracked_mask(tracked_boxes_xyxy, display)
        motion_mask = roi_mask & (self._compute_motion_mask(previous, step) if previous else False)
        self._motion_since_full_search |= motion_mask
        full_size = self._compute_full_search_size(display)

        if self._is_full_search_due(step.timestep):
            self._full_search_count += 1
            self._last_full_search_timestep = step.timestep
            self._motion_since_full_search[:] = False
            return self._detector.detect_faces(step.frame, None, full_size, roi_mask)

        if not has_lost_face:
            if not motion_mask.any():
                return NO_DETECTIONS
            roi_mask &= cv2.dilate(motion_mask.view(np.uint8), np.ones((3, 3))).view(bool)
        width, height = (max(1, side // config.coarse_downscale) for side in full_size)
        region = self._compute_motion_region(motion_mask, display)
        return self._detector.detect_faces(step.frame, region, (width, height), roi_mask)

    def _is_full_search_due(self, timestep: int) -> bool:
        if not self._full_search_count:
            return True
        config, moving_fraction = self._config, float(self._motion_since_full_search.mean())
        interval = config.full_interval_timesteps
        if self._full_search_count == 1 and moving_fraction >= config.min_moving_fraction:
            interval = config.second_full_interval_timesteps
        return moving_fraction > 0 and timestep - self._last_full_search_timestep >= interval

    def _compute_full_search_size(self, display: DisplayGeometry) -> Size:
        config, frame_size = self._config, math.sqrt(display.width * display.height)
        min_face_pixels = max(
            config.min_face_fraction * frame_size,
            np.interp(frame_size, config.reference_frame_sizes, config.min_face_pixels),
        )
        scale = self._detector.min_face_pixels / min_face_pixels
        return math.ceil(display.width * scale), math.ceil(display.height * scale)

    def _compute_untracked_mask(
        self, boxes_xyxy: np.ndarray, display: DisplayGeometry
    ) -> np.ndarray:
        """Return a mask of the thumbnail pixels outside the tracked faces."""
        squares = to_squares(boxes_xyxy, self._config.tracked_box_scale)
        display_sides = np.tile([display.width, display.height], 2)
        thumbnail_boxes = squares * np.tile(THUMBNAIL_SIZE, 2) / display_sides
        mask = np.ones(_MASK_SHAPE, bool)
        for x1, y1, x2, y2 in thumbnail_boxes.round().astype(int).clip(min=0):
            mask[y1:y2, x1:x2] = False
        return mask

    def _compute_motion_mask(self, previous: ResampledFrame, current: ResampledFrame) -> np.ndarray:
        difference = cv2.absdiff(previous.thumbnail, current.thumbnail).max(axis=2)
        return difference > self._config.min_motion_difference

    def _compute_motion_region(
        self, motion_mask: np.ndarray, display: DisplayGeometry
    ) -> np.ndarray | None:
        """Return a box in display pixels around `motion_mask`, or None for the whole frame.

        The box has the frame's aspect ratio, so that the detector has few distinct input shapes.
        """
        x, y, width, height = cv2.boundingRect(motion_mask.view(np.uint8))
        if not width:
            return None
        bounds = np.array([x, y, x + width, y + height]) / np.tile(THUMBNAIL_SIZE, 2)
        side_fraction = max(
            self._config.motion_box_scale * (bounds[2:] - bounds[:2]).max(),
            1 / self._config.coarse_downscale,
        )
        if side_fraction >= 1:
            return None
        top_left = ((bounds[:2] + bounds[2:] - side_fraction) / 2).clip(0, 1 - side_fraction)
        display_sides = np.tile([display.width, display.height], 2)
        return np.append(top_left, top_left + side_fraction) * display_sides
