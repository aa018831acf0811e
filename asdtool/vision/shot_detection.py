"""Streaming shot boundary detection on frame thumbnails."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, starmap

import cv2
import numpy as np

from asdtool.media.frames import Frame
from asdtool.vision.config import DEFAULT_VISION_CONFIG, ContrastConfig, ShotDetectionConfig

THUMBNAIL_SIZE = (64, 36)  # width and height, whatever the frame's aspect ratio


@dataclass(frozen=True, slots=True, eq=False)
class ShotFrame:
    """A source frame, its BGR thumbnail of `THUMBNAIL_SIZE`, and whether it starts a shot."""

    frame: Frame
    thumbnail: np.ndarray
    is_shot_start: bool


def detect_shot_boundaries(
    frames: Iterator[Frame], config: ShotDetectionConfig = DEFAULT_VISION_CONFIG.shot_detection
) -> Iterator[ShotFrame]:
    """Yield each of `frames` with its shot boundary flag, `config.max_flash_frames` frames late."""
    inputs = ((frame, frame.to_bgr(THUMBNAIL_SIZE)) for frame in frames)
    lookahead = deque(islice(inputs, config.max_flash_frames))
    history: deque[np.ndarray] = deque(maxlen=config.window_radius_frames + 1)
    previous_seconds, remaining_flash_frames, difference = -math.inf, 0, 0.0
    while lookahead:
        lookahead.extend(islice(inputs, 1))
        frame, thumbnail = lookahead.popleft()
        is_shot_start, previous_difference = False, difference
        difference = _compute_mean_difference(history[-1], thumbnail) if history else 0.0
        if frame.time_seconds - previous_seconds > config.max_frame_gap_seconds:
            is_shot_start = True
        elif remaining_flash_frames:
            remaining_flash_frames -= 1
        elif difference > config.max_noise_difference:
            previous, future = history[-1], [future_thumbnail for _, future_thumbnail in lookahead]
            gain = 1.0
            if difference > config.min_gain_ratio * previous_difference:
                gain = min(_compute_gain(image, config) for image in (previous, thumbnail))
            if not _is_similar(previous, thumbnail, gain, config) and _is_difference_peak(
                history, thumbnail, future, gain, config
            ):
                remaining_flash_frames = _count_flash_frames(
                    previous, thumbnail, future, gain, config
                )
                is_shot_start = not remaining_flash_frames
        history.append(thumbnail)
        previous_seconds = frame.time_seconds
        yield ShotFrame(frame, thumbnail, is_shot_start)


def compute_contrast_gain(thumbnail: np.ndarray, config: ContrastConfig) -> float:
    """Return the factor, at least 1, that gives a dim or hazy `thumbnail` a normal contrast."""
    min_level, max_level, _, _ = cv2.minMaxLoc(thumbnail.reshape(len(thumbnail), -1))
    return min(max(config.normal_range / max(max_level - min_level, 1), 1), config.max_gain)


def _compute_gain(thumbnail: np.ndarray, config: ShotDetectionConfig) -> float:
    """Return the factor by which low contrast and uniform borders reduce a mean difference."""
    green = thumbnail[..., 1]
    is_content = np.abs(green.astype(np.int16) - green[0, 0]) > config.max_noise_difference
    _, _, width, height = cv2.boundingRect(is_content.view(np.uint8))
    content_fraction = max(width * height / green.size, config.min_content_fraction)
    return compute_contrast_gain(thumbnail, config.contrast) / content_fraction


def _compute_mean_difference(first: np.ndarray, second: np.ndarray) -> float:
    return cv2.norm(first, second, cv2.NORM_L1) / first.size


def _is_similar(
    first: np.ndarray, second: np.ndarray, gain: float, config: ShotDetectionConfig
) -> bool:
    """Rule out a cut cheaply for most frames. It ignores hue, which is noisy in dark frames."""
    if gain * _compute_mean_difference(first, second) > config.min_cut_difference:
        return False
    # The correlation is derived from the variances, because matchTemplate is ten times slower.
    first_mean, first_std = cv2.meanStdDev(first)
    second_mean, second_std = cv2.meanStdDev(second)
    squared_error = cv2.norm(first, second, cv2.NORM_L2SQR) * 3 / first.size
    difference_variance = squared_error - np.square(first_mean - second_mean).sum()
    # Adding 1 makes two uniform frames similar.
    first_variance = np.square(first_std).sum() + 1
    second_variance = np.square(second_std).sum() + 1
    covariance = (first_variance + second_variance - difference_variance) / 2
    std_product = math.sqrt(first_variance * second_variance)
    return bool(covariance > config.min_same_shot_correlation * std_product)


def _is_difference_peak(
    history: Sequence[np.ndarray],
    thumbnail: np.ndarray,
    future: Sequence[np.ndarray],
    gain: float,
    config: ShotDetectionConfig,
) -> bool:
    """Apply PySceneDetect's adaptive test to the transition from `history[-1]` to `thumbnail`.

    The test is repeated on the value channel alone, amplified by `gain`, because hue and saturation
    do not change in monochrome footage. There is no minimum shot length, because no track may span
    even a short shot.
    """
    differences = _compute_differences(history[-1], thumbnail)
    is_large = differences * (1, gain) >= (config.min_cut_difference, config.min_value_difference)
    if not is_large.any():
        return False
    # Neighbours beyond the ends of the video count as zero, so that a cut next to an end is found.
    radius = config.window_radius_frames
    neighbor_pairs = chain(pairwise(history), pairwise([thumbnail, *future[:radius]]))
    mean_differences = sum(starmap(_compute_differences, neighbor_pairs)) / (2 * radius)
    min_ratios = np.array([config.min_cut_ratio, config.min_value_ratio])
    return bool((is_large & (differences >= min_ratios * mean_differences)).any())


def _compute_differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (2,) mean absolute differences of all HSV channels, and of the value channel."""
    first_hsv, second_hsv = (cv2.cvtColor(image, cv2.COLOR_BGR2HSV) for image in (first, second))
    hue, saturation, value, _ = cv2.mean(cv2.absdiff(first_hsv, second_hsv))
    return np.array([(hue + saturation + value) / 3, value])


def _count_flash_frames(
    previous: np.ndarray,
    thumbnail: np.ndarray,
    future: Sequence[np.ndarray],
    gain: float,
    config: ShotDetectionConfig,
) -> int:
    """Return the number of frames until `previous` reappears, or 0 if `thumbnail` is no flash."""
    if gain * (thumbnail.mean() - previous.mean()) < config.min_cut_difference and thumbnail.any():
        return 0  # neither brighter nor a black dropout, so it is a shot, however short
    max_residual = config.max_flash_residual * cv2.norm(previous, thumbnail, cv2.NORM_L1)
    for frame_count, future_thumbnail in enumerate(future, start=1):
        if cv2.norm(previous, future_thumbnail, cv2.NORM_L1) < max_residual:
            return frame_count
    return 0
