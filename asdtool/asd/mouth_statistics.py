"""Image statistics of mouth crops, which distinguish a motionless mouth from a hidden one."""

import numpy as np

from asdtool.asd.crops import resize_crops

MOUTH_STATISTICS = (
    "mouth_motion",
    "cheek_motion",
    "mouth_brightness",
    "vertical_gradient",
    "horizontal_gradient",
)

_SIDE = 28
# Regions of the downscaled crop. The mouth region is wide, because a turned head displaces it.
_CHEEKS = np.s_[:, 1:10, 5:23]
_MOUTH = np.s_[:, 11:22, 5:23]
_LIPS = np.s_[:, 11:21, 10:18]
_MIN_BRIGHTNESS = 8  # in grey levels; it keeps the ratios finite in a black frame
_NOISE_FLOOR = 0.005  # relative to the brightness


def compute_mouth_statistics(crops: np.ndarray) -> np.ndarray:
    """Return the (timesteps, 5) `MOUTH_STATISTICS` of (timesteps, n, n) consecutive mouth crops.

    Each is the logarithm of a mean absolute value, relative to the brightness of the cheeks.
    """
    images = resize_crops(crops, _SIDE).astype(np.float32)
    padded = np.concatenate([images[:1], images, images[-1:]])
    motion, lips = padded[2:] - padded[:-2], images[_LIPS]
    regions = motion[_MOUTH], motion[_CHEEKS], lips, np.diff(lips, axis=1), np.diff(lips, axis=2)
    means = np.column_stack([np.abs(region).mean(axis=(1, 2)) for region in regions])
    brightness = images[_CHEEKS].mean(axis=(1, 2)) + _MIN_BRIGHTNESS
    return np.log(means / brightness[:, None] + _NOISE_FLOOR)
