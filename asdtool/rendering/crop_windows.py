"""Stabilized crop windows that follow a face.

Boxes and windows are x1, y1, x2, y2 in display pixels. An aspect ratio is width over height.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asdtool.result import Source
from asdtool.utils.arrays import compute_moving_average
from asdtool.utils.boxes import compute_centers, compute_max_sides

# Square head windows.
_HEAD_SCALE = 1.7  # a detector's box excludes the hair, the ears and an open jaw
_POSITION_SMOOTHING_SECONDS = 0.3
_SIZE_SMOOTHING_SECONDS = 1.0

# Head-and-shoulders windows, as multiples of the height of the face box.
_PORTRAIT_HEIGHT = 2.8
_PORTRAIT_WIDTH = 2.4
_HEADROOM = 1.15  # from the centre of the face to the top of the window

# The margins that add the ears, hair and chin to a face box, as fractions of its sides.
_HEAD_MARGINS = np.array([-0.15, -0.4, 0.15, 0.15])
_BOX_ERROR_FRACTION = 0.2  # of the head margins: how far a face may extend past its box
_MIN_MARGIN_FRACTION = 0.4  # of the head margins: what should remain during a sudden movement
_MAX_MARGIN_SPACE_FRACTION = 0.5  # of the free space in the window, which margins may occupy

_FACE_CENTER_FRACTION = 1 / 3  # of the window's height, from its top
_MAX_ZOOM_OUT = 1.3  # enlargement of the window that avoids panning after a moving person
_DEAD_ZONE = np.array([0.2, 0.12])  # of the window's sides: face motion that causes no pan
_PAN_SMOOTHING_SECONDS = 0.6
_CATCH_UP_SMOOTHING_SECONDS = 0.4
_CORRECTION_SMOOTHING_SECONDS = (0.5, 0.3, 0.15, 0.08)


def compute_head_windows(face_boxes: np.ndarray, source: Source) -> np.ndarray:
    """Return (frames, 4) smoothed square windows around one track's (frames, 4) `face_boxes`."""
    frame_rate = source.frame_rate
    face_sides = _smooth_values(compute_max_sides(face_boxes), _SIZE_SMOOTHING_SECONDS, frame_rate)
    # The margin shrinks to avoid black bars, but the face itself is never cropped.
    head_sides = np.minimum(face_sides * _HEAD_SCALE, min(source.width, source.height))
    sides = np.maximum(head_sides, np.maximum(face_sides, 1))
    centers = _smooth_values(compute_centers(face_boxes), _POSITION_SMOOTHING_SECONDS, frame_rate)
    # A window stays inside the frame. One that is larger than the frame is centred on it.
    free_space = np.array([source.width, source.height]) - sides
    corners = np.where(free_space < 0, free_space / 2, np.clip(centers - sides / 2, 0, free_space))
    return np.concatenate([corners, corners + sides], axis=-1)


def compute_inscribed_size(region: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Return the (2,) width and height of the largest window that fits in the box `region`."""
    width, height = region[2:] - region[:2]
    return np.array([aspect_ratio, 1]) * min(height, width / aspect_ratio)


def compute_inscribed_window(region: np.ndarray, aspect_ratio: float) -> np.ndarray:
    """Return the (4,) largest window with `aspect_ratio` that is centred in the box `region`."""
    center, half_size = compute_centers(region), compute_inscribed_size(region, aspect_ratio) / 2
    return np.concatenate([center - half_size, center + half_size])


def compute_enclosing_box(boxes: np.ndarray) -> np.ndarray:
    """Reduce (n, ..., 4) `boxes` along axis 0 to the (..., 4) smallest boxes that contain them."""
    return np.concatenate([boxes[..., :2].min(axis=0), boxes[..., 2:].max(axis=0)], axis=-1)


def add_head_margins(face_boxes: np.ndarray, fraction: float = 1.0) -> np.ndarray:
    """Expand (..., 4) `face_boxes` by `fraction` of the margins that contain the whole head."""
    sides = np.tile(face_boxes[..., 2:] - face_boxes[..., :2], 2)
    return face_boxes + sides * _HEAD_MARGINS * fraction


def compute_portrait_windows(
    face_boxes: np.ndarray,
    face_height: float,
    region: np.ndarray,
    aspect_ratio: float,
    min_height: float,
    frame_rate: float,
) -> np.ndarray:
    """Compute head-and-shoulders windows for a virtual camera that pans as little as possible.

    Args:
        face_boxes: (frames, 4) boxes to keep in view.
        face_height: The typical height of one face, in pixels.
        region: The (4,) box that contains every window.
        aspect_ratio: The windows' aspect ratio, unless no such window can contain the face.
        min_height: The windows' minimum height in pixels, if `region` is large enough.
        frame_rate: Frames per second.

    Returns:
        (frames, 4) windows, all of the same size.
    """
    region_bounds = np.tile(region[:2], 2), np.tile(region[2:], 2)
    head_boxes = add_head_margins(face_boxes).clip(*region_bounds)
    face_boxes = add_head_margins(face_boxes, _BOX_ERROR_FRACTION).clip(*region_bounds)
    face_sizes = face_boxes[:, 2:] - face_boxes[:, :2]

    unit_size = np.array([aspect_ratio, 1])
    portrait_height = face_height * max(_PORTRAIT_HEIGHT, _PORTRAIT_WIDTH / aspect_ratio)
    # The height of a window that contains the head in every frame without panning.
    motion_extent = np.ptp(compute_enclosing_box(head_boxes).reshape(2, 2), axis=0)
    static_height = (motion_extent / unit_size).max()
    height = max(
        np.clip(static_height, portrait_height, portrait_height * _MAX_ZOOM_OUT),
        ((head_boxes[:, 2:] - head_boxes[:, :2]) / unit_size).max(),
        min_height,
    )
    size = np.minimum(unit_size * height, compute_inscribed_size(region, aspect_ratio))
    size = np.maximum(size, face_sizes.max(axis=0))

    # The margins shrink in a tight window. Otherwise the camera would follow every head movement.
    margins, free_space = head_boxes - face_boxes, size - face_sizes
    total_margins = (margins[:, 2:] - margins[:, :2]).clip(min=1)
    margins *= np.tile((_MAX_MARGIN_SPACE_FRACTION * free_space / total_margins).clip(max=1), 2)

    def compute_corner_bounds(margin_fraction: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the minimum and maximum top-left corners that keep these margins in view."""
        boxes = face_boxes + margins * margin_fraction
        limits = region[:2], region[2:] - size
        return (boxes[:, 2:] - size).clip(*limits), boxes[:, :2].clip(*limits)

    full_margin_bounds = compute_corner_bounds(1)
    min_margin_bounds = compute_corner_bounds(_MIN_MARGIN_FRACTION)
    center_y = min(max(size[1] * _FACE_CENTER_FRACTION, face_height * _HEADROOM), size[1] / 2)
    targets = compute_centers(face_boxes) - [size[0] / 2, center_y]
    dead_zone = [(targets + sign * size * _DEAD_ZONE).clip(*full_margin_bounds) for sign in (-1, 1)]
    corners = _apply_dead_zone(targets, *dead_zone)
    corners = _smooth_values(corners, _PAN_SMOOTHING_SECONDS, frame_rate)
    # Smoothing lags behind a sudden movement, which a camera operator would anticipate.
    corners = corners.clip(*full_margin_bounds)
    corners = _smooth_values(corners, _CATCH_UP_SMOOTHING_SECONDS, frame_rate)
    for seconds in _CORRECTION_SMOOTHING_SECONDS:
        corrections = corners.clip(*min_margin_bounds) - corners
        corners += _smooth_preserving_peaks(corrections, round(seconds * frame_rate / 2))
    corners = corners.clip(*compute_corner_bounds(0))
    return np.concatenate([corners, corners + size], axis=1)


def _smooth_values(values: np.ndarray, radius_seconds: float, frame_rate: float) -> np.ndarray:
    """Return (frames, columns) `values` after a triangular filter, which eases steps in and out."""
    radius = round(radius_seconds * frame_rate / 2)
    columns = values.reshape(len(values), -1)
    return compute_moving_average(compute_moving_average(columns, radius), radius)


def _smooth_preserving_peaks(values: np.ndarray, radius: int) -> np.ndarray:
    """Keep each peak at its full amplitude, but ease it in and out over `4 * radius` frames."""
    padded = np.pad(values, ((2 * radius, 2 * radius), (0, 0)))
    neighbors = sliding_window_view(padded, 4 * radius + 1, axis=0)
    dilated = neighbors.max(axis=-1).clip(min=0) + neighbors.min(axis=-1).clip(max=0)
    return compute_moving_average(compute_moving_average(dilated, radius), radius)


def _apply_dead_zone(targets: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return a (frames, 2) path that moves only when it must to stay within `lower` and `upper`.

    It starts near the median of `targets`, at a position that stays valid for as long as possible.
    """
    path = np.empty_like(targets)
    for axis in range(targets.shape[1]):
        running_lower = np.maximum.accumulate(lower[:, axis])
        running_upper = np.minimum.accumulate(upper[:, axis])
        static_count = max(int((running_lower <= running_upper).sum()), 1)
        initial_bounds = running_lower[static_count - 1], running_upper[static_count - 1]
        position = float(np.median(targets[:static_count, axis]).clip(*initial_bounds))
        bounds = np.column_stack([lower[:, axis], upper[:, axis]]).tolist()
        for index, (minimum, maximum) in enumerate(bounds):
            path[index, axis] = position = min(max(position, minimum), maximum)
    return path
