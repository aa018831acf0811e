"""The face detector interface, and the pre- and postprocessing that its implementations share."""

from typing import Protocol

import cv2
import numpy as np

from asdtool.media.frames import Frame
from asdtool.media.yuv_frame import Size
from asdtool.vision.config import BrightnessConfig
from asdtool.vision.detections import Detections

FULL_FRAME_MASK = np.ones((1, 1), bool)


class FaceDetector(Protocol):
    """A face detector with five landmarks. Boxes and regions are in display pixels.

    Attributes:
        min_face_pixels: The smallest face height that `detect_faces` finds, after scaling.
        track_init_threshold: The confidence from which a detection starts a track.
        track_keep_threshold: The confidence that a real face reaches in a quarter of its track.
        clear_face_threshold: The confidence that a large frontal face reaches in as much of it.
    """

    min_face_pixels: int
    track_init_threshold: float
    track_keep_threshold: float
    clear_face_threshold: float

    def detect_faces(
        self,
        frame: Frame,
        region_xyxy: np.ndarray | None,
        size: Size,
        roi_mask: np.ndarray = FULL_FRAME_MASK,
    ) -> Detections:
        """Detect every face in a region.

        Args:
            frame: The frame to search.
            region_xyxy: The (4,) region. None: the whole frame.
            size: The width and height to which the region is scaled for detection.
            roi_mask: A (rows, columns) grid over the whole frame. A face whose centre is in a
                False cell may be omitted.
        """

    def refine_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """Detect at most one face at about each of the (n, 4) `boxes_xyxy`, in any order."""

    def verify_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """Like `refine_boxes`, but return only certain faces, with landmarks that show roll."""


def normalize_brightness(image: np.ndarray, config: BrightnessConfig) -> np.ndarray:
    """Amplify a dark (height, width, 3) BGR `image`. A bright one is returned as it is."""
    gain = config.target_level / max(cv2.mean(image)[1], config.target_level / config.max_gain)
    if gain <= 1:
        return image
    # The limit avoids clipping a lit face against a dark background.
    return cv2.convertScaleAbs(image, alpha=min(gain, 255 / max(int(image.max()), 1)))


def to_frame_coordinates(
    detections: Detections, frame: Frame, region_xyxy: np.ndarray | None, size: Size
) -> Detections:
    """Convert `detections` from an image of `size` that shows `region_xyxy` to display pixels."""
    if region_xyxy is None:
        x1, y1, x2, y2 = 0, 0, frame.display.width, frame.display.height
    else:
        x1, y1, x2, y2 = region_xyxy.tolist()
    scales = np.array([(x2 - x1) / size[0], (y2 - y1) / size[1]] * 2, np.float32)
    origins = np.array([x1, y1] * 2, np.float32)
    return Detections(
        detections.boxes_xyxy * scales + origins,
        detections.landmarks * scales[:2] + origins[:2],
        detections.confidences,
    )
