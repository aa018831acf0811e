"""Geometry of boxes. Every `boxes` argument has shape (..., 4): x1, y1, x2, y2.

Functions of two arrays broadcast them, so `first[:, None]` compares every pair.
"""

import numpy as np

_MIN_NESTED_FRACTION = 0.7


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of `boxes`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (..., 2) x and y of the centres of `boxes`."""
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def compute_max_sides(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) larger of each box's width and height."""
    return (boxes[..., 2:4] - boxes[..., :2]).max(axis=-1)


def to_squares(boxes: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Return (..., 4) squares with the same centres, and `scale` times each box's longer side."""
    centers, half_sides = compute_centers(boxes), compute_max_sides(boxes)[..., None] * (scale / 2)
    return np.concatenate([centers - half_sides, centers + half_sides], axis=-1)


def compute_intersection_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (...) areas that the boxes in `first` and `second` have in common."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    sides = np.maximum(np.minimum(first[..., 2:4], second[..., 2:4]) - top_left, 0)
    return sides[..., 0] * sides[..., 1]


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (...) intersection over union of the boxes in `first` and `second`."""
    intersection = compute_intersection_areas(first, second)
    union = compute_areas(first) + compute_areas(second) - intersection
    return intersection / np.maximum(union, 1e-12)


def is_nested(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a (...) mask of the pairs in which over 70% of the smaller box is in the larger."""
    smaller_areas = np.minimum(compute_areas(first), compute_areas(second))
    return compute_intersection_areas(first, second) > _MIN_NESTED_FRACTION * smaller_areas
