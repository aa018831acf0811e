"""Model inputs: greyscale face and mouth crops, and the frame detector's colour crops.

The geometry is part of each model's input format, so changing it requires retraining.
"""

import math
from functools import cache

import cv2
import numpy as np

from asdtool.media.frames import Frame
from asdtool.models.metadata import COLOR_CROP_TYPES, CROP_SIZE
from asdtool.utils.boxes import to_squares
from asdtool.vision.alignment import align_face, crop_rotated_square
from asdtool.vision.detections import Detection

POOLED_TIMESTEPS = 6  # the number of crops in one dynamic image

# For each greyscale crop type: half its side, and the offset of its centre below the box's centre.
# Both are in units of half the box's longer side.
_GRAY_CROP_GEOMETRY = {"face": (1.0, 0.0), "mouth": (0.7, 0.4)}
_SHOULDERS_SCALE = 3.5  # relative to the face box
_HEAD_SCALE = 1.7  # relative to an aligned face
# For each masked crop type: the centre and semi-axes of its ellipse, as fractions of the side.
_MASK_ELLIPSES = {"faces": (0.5, 0.53, 0.25, 0.33), "lips": (0.5, 0.69, 0.16, 0.1)}


def get_crop_shape(crop_type: str, input_size: int) -> tuple[int, ...]:
    """Return the shape of one crop. Greyscale crops have a fixed size, so models can share them."""
    return (input_size, input_size, 3) if crop_type in COLOR_CROP_TYPES else (CROP_SIZE, CROP_SIZE)


def compute_crop_box(
    crop_type: str, box_xyxy: np.ndarray, scale: float = 1.0, roll_degrees: float = 0.0
) -> np.ndarray:
    """Return the (4,) square of a greyscale `crop_type` for a face box, enlarged by `scale`.

    Its centre is on the vertical axis of a face that is rotated clockwise by `roll_degrees`.
    """
    x1, y1, x2, y2 = box_xyxy.tolist()
    relative_half_side, relative_y_offset = _GRAY_CROP_GEOMETRY[crop_type]
    face_radius = max(x2 - x1, y2 - y1, 1) / 2
    offset, roll = relative_y_offset * face_radius, math.radians(roll_degrees)
    x, y = (x1 + x2) / 2 - offset * math.sin(roll), (y1 + y2) / 2 + offset * math.cos(roll)
    half_side = relative_half_side * face_radius * scale
    return np.array([x - half_side, y - half_side, x + half_side, y + half_side])


def crop_face(crop_type: str, frame: Frame, face: Detection, side: int = CROP_SIZE) -> np.ndarray:
    """Crop `face` from `frame`.

    Returns:
        uint8: (side, side) for `GRAY_CROP_TYPES`, and (side, side, 3) BGR for `COLOR_CROP_TYPES`.
    """
    if crop_type not in COLOR_CROP_TYPES:
        square = compute_crop_box(crop_type, face.box_xyxy, roll_degrees=face.roll_degrees)
        if face.roll_degrees:
            return crop_rotated_square(frame.to_gray, square, face.roll_degrees, side)
        return frame.to_gray((side, side), square)
    if crop_type == "frames":
        return frame.to_bgr((side, side), to_squares(face.box_xyxy, _SHOULDERS_SCALE))
    head = align_face(frame, face, side, _HEAD_SCALE)
    return head * _build_mask(crop_type, side) if crop_type in _MASK_ELLIPSES else head


def resize_crops(crops: np.ndarray, side: int) -> np.ndarray:
    """Downscale (timesteps, n, n) `crops` to (timesteps, side, side). `side` must not exceed n."""
    if crops.shape[1] == side:
        return crops
    # One call on the stacked image is enough: area interpolation mixes no rows of adjacent crops.
    stacked = np.ascontiguousarray(crops).reshape(-1, crops.shape[2])
    resized = cv2.resize(stacked, (side, side * len(crops)), interpolation=cv2.INTER_AREA)
    return resized.reshape(-1, side, side)


def center_crop(crops: np.ndarray, side: int = CROP_SIZE) -> np.ndarray:
    """Return the central (timesteps, side, side) region of (timesteps, n, n) `crops`."""
    margin = (crops.shape[1] - side) // 2
    return crops[:, margin : margin + side, margin : margin + side]


def get_pooling_indices(index: int, length: int) -> np.ndarray:
    """Return the indices of the dynamic image at `index`, clipped to a sequence of `length`."""
    return (index + np.arange(POOLED_TIMESTEPS) - POOLED_TIMESTEPS // 2).clip(0, length - 1)


def compute_rank_pooling_weights() -> np.ndarray:
    """Return the weights of approximate rank pooling (Bilen et al., 2016), which sum to zero."""
    ranks = np.arange(1, POOLED_TIMESTEPS + 1)
    harmonic_numbers = np.append(0, np.cumsum(1 / ranks))
    harmonic_tails = harmonic_numbers[-1] - harmonic_numbers[:-1]
    return 2 * (POOLED_TIMESTEPS - ranks + 1) - (POOLED_TIMESTEPS + 1) * harmonic_tails


def build_frame_input(crops: np.ndarray, motion_mode: str) -> np.ndarray:
    """Build the frame detector's input for one timestep.

    Args:
        crops: (POOLED_TIMESTEPS, side, side, 3) uint8 crops at `get_pooling_indices`.
        motion_mode: "static" for the central crop, "dynamic" for the rank-pooled image, or
            "stacked" for both.

    Returns:
        (side, side, 3) uint8, or (side, side, 6) when stacked.
    """
    static = crops[POOLED_TIMESTEPS // 2]
    if motion_mode == "static":
        return static
    # Pooling differences gives exactly zero without motion, so no rounding error is amplified.
    pooled = np.tensordot(compute_rank_pooling_weights(), crops.astype(np.float32) - static, 1)
    low, high = pooled.min(), pooled.max()
    dynamic = (pooled - low) * 255 / (high - low) if high > low else pooled + 127.5
    dynamic = dynamic.astype(np.uint8)
    return dynamic if motion_mode == "dynamic" else np.dstack([static, dynamic])


@cache
def _build_mask(crop_type: str, side: int) -> np.ndarray:
    x, y, *axes = (round(fraction * side) for fraction in _MASK_ELLIPSES[crop_type])
    return cv2.ellipse(np.zeros((side, side, 3), np.uint8), (x, y), axes, 0, 0, 360, (1, 1, 1), -1)
