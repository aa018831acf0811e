"""Face alignment and head pose from five landmarks. Points are complex numbers, x + iy."""

from collections.abc import Callable

import cv2
import numpy as np

from asdtool.media.frames import Frame
from asdtool.media.yuv_frame import Size
from asdtool.utils.boxes import compute_max_sides, to_squares
from asdtool.vision.config import DEFAULT_VISION_CONFIG, MouthVisibilityConfig
from asdtool.vision.detections import Detection, Detections

# The landmarks of an aligned face, as fractions of the image's side.
_TEMPLATE = np.array(
    [0.3156 + 0.4616j, 0.6826 + 0.4616j, 0.5003 + 0.6405j, 0.3495 + 0.8247j, 0.6534 + 0.8247j]
)
# The pupils are about 63 mm apart, and the tip of the nose is about 29 mm in front of them.
_EYE_DISTANCE_PER_NOSE_DEPTH = 2.2


def estimate_yaw_degrees(landmarks: np.ndarray) -> np.ndarray:
    """Estimate the (...) yaw from (..., 5, 2) `landmarks`: positive facing right in the image.

    Yaw displaces the nose from the eye-mouth axis by its sine, and shortens the distance between
    the eyes by its cosine. NaN landmarks give NaN.
    """
    left_eye, right_eye, nose, left_mouth, right_mouth = np.moveaxis(_to_complex(landmarks), -1, 0)
    eye_center = (left_eye + right_eye) / 2
    # Multiplying by this removes roll: it rotates the eye-mouth axis to point straight down.
    rotation = np.conj((left_mouth + right_mouth) / 2 - eye_center) * 1j
    nose_offset = ((nose - eye_center) * rotation).real
    eye_distance = ((right_eye - left_eye) * rotation).real
    return np.degrees(np.arctan2(_EYE_DISTANCE_PER_NOSE_DEPTH * nose_offset, np.abs(eye_distance)))


def estimate_roll_degrees(landmarks: np.ndarray) -> np.ndarray:
    """Estimate the (...) clockwise roll from (..., 5, 2) `landmarks`.

    It uses the eye-mouth axis, which does not degenerate in profile as the eye line does.
    """
    left_eye, right_eye, _, left_mouth, right_mouth = np.moveaxis(_to_complex(landmarks), -1, 0)
    return np.angle((left_mouth + right_mouth - left_eye - right_eye) * -1j, deg=True)


def estimate_mouth_visibility(
    detections: Detections, config: MouthVisibilityConfig = DEFAULT_VISION_CONFIG.mouth_visibility
) -> np.ndarray:
    """Return how measurable each face's lip motion is, from its size and yaw: (faces,), 0 to 1."""
    size_factor = np.interp(compute_max_sides(detections.boxes_xyxy), config.face_pixels, (0, 1))
    yaw = np.abs(np.nan_to_num(estimate_yaw_degrees(detections.landmarks)))
    return size_factor * np.interp(yaw, config.yaw_degrees, (1, config.profile_visibility))


def align_face(frame: Frame, face: Detection, side: int, zoom_out: float = 1.0) -> np.ndarray:
    """Crop `face` so that its landmarks fit the template, or by its box if it has no landmarks.

    Args:
        frame: The frame that contains the face.
        face: The face, in display pixels.
        side: The width and height of the output, in pixels.
        zoom_out: The side of the cropped region, relative to that of the template.

    Returns:
        (side, side, 3) uint8 BGR.
    """
    landmarks = _to_complex(face.landmarks)
    if np.isnan(landmarks).any():
        return frame.to_bgr((side, side), to_squares(face.box_xyxy, zoom_out))
    # The least-squares similarity transform from the template to the landmarks.
    centered_template = _TEMPLATE - _TEMPLATE.mean()
    transform = np.vdot(centered_template, landmarks) / np.vdot(
        centered_template, centered_template
    )
    center = landmarks.mean() + transform * (0.5 + 0.5j - _TEMPLATE.mean())
    half_side = 0.5 * max(abs(transform), 1) * zoom_out
    square = np.array([center.real, center.imag] * 2) + np.array([-1, -1, 1, 1]) * half_side
    return crop_rotated_square(frame.to_bgr, square, np.degrees(np.angle(transform)), side)


def crop_rotated_square(
    crop_box: Callable[[Size, np.ndarray], np.ndarray],
    square_xyxy: np.ndarray,
    roll_degrees: float,
    side: int,
) -> np.ndarray:
    """Crop a square that is rotated about its centre, so that it is upright in the output.

    Args:
        crop_box: A frame's `to_gray` or `to_bgr`.
        square_xyxy: The (4,) square before its rotation, in display pixels.
        roll_degrees: Its clockwise rotation.
        side: The width and height of the output, in pixels.
    """
    # Only an axis-aligned square that contains the rotated one is converted and rotated.
    padded_side = side * 3 // 2
    image = crop_box((padded_side, padded_side), to_squares(square_xyxy, 1.5))
    matrix = cv2.getRotationMatrix2D(((padded_side - 1) / 2,) * 2, roll_degrees, 1)
    matrix = matrix - np.array([0, 0, (padded_side - side) / 2])
    return cv2.warpAffine(image, matrix, (side, side))


def _to_complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]
