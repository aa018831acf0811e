"""Detection of the region that contains a face: inside black bars, and inside its gallery tile.

A side is an index into a box: 0 is left, 1 is top, 2 is right and 3 is bottom.
"""

from collections.abc import Sequence
from functools import cached_property, reduce

import cv2
import numpy as np

from asdtool.rendering.crop_windows import compute_enclosing_box
from asdtool.utils.boxes import compute_areas

_INWARD_DIRECTIONS = np.array([1, 1, -1, -1])  # of each side
_EDGE_BLUR_PIXELS = 3  # the distance over which scaling and compression spread an edge
_MIN_REGION_PIXELS = 8

# Black bars. Levels are 8-bit grey levels, and fractions are of the pixels in one row.
_MAX_BLACK_LEVEL = 32
_BAR_NOISE_LEVELS = 5
_BAR_DRIFT_LEVELS = 2
_MIN_BAR_FRACTION = 0.5  # captions and logos may cover the rest
_MIN_BAR_END_FRACTION = 0.85
_MIN_BAR_END_DROP = 0.2
_MAX_OCCLUDED_FACE_FRACTION = 0.25

# Straight edges.
_MIN_EDGE_STEP_LEVELS = 4  # in any one colour channel
_STEP_KERNEL = np.array([[-1.0, -1, 1, 1]])
_EDGE_LENGTH_PIXELS = 15

# Tiles. The coverage of a line is the fraction of its length that has an edge.
_MIN_SIDE_COVERAGE = 0.7
_MIN_NEAR_SIDE_COVERAGE = 0.85  # a false side near the face would spoil the framing
_NEAR_SIDE_DISTANCE = 0.5  # in face sides
_MIN_CANDIDATE_COVERAGE = 0.6  # next to the face, where the person would occlude a background line
_MIN_INNER_EDGE_COVERAGE = 0.5
_MAX_DIVIDER_PIXELS = 8
_MAX_CANDIDATES_PER_SIDE = 24
# What a tile must contain, relative to the face box and its sides. It may crop the forehead.
_FACE_CLEARANCE = np.array([-0.15, 0.15, 0.15, 0.05])
_MIN_TILE_FRACTION = 1 / 9  # of the frame's sides
_MIN_TILE_FACE_SIDES = np.array([2, 1.4])


class SampledFrame:
    """A (height, width, 3) uint8 BGR image, with cached features that several layouts can share."""

    def __init__(self, image: np.ndarray) -> None:
        self.image = image

    @cached_property
    def gray(self) -> np.ndarray:
        """The (height, width) uint8 greyscale image."""
        return cv2.cvtColor(self.image, cv2.COLOR_BGR2GRAY)

    @cached_property
    def edge_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The (height, width) mask of vertical edges, and (width, height) of horizontal edges."""
        return _detect_vertical_edges(self.image), _detect_vertical_edges(cv2.transpose(self.image))


class FrameLayout:
    """The black bars and the persistent straight edges in some frames of one shot.

    Args:
        frames: Samples that all have the same size, which may differ from the source's.
        width: The source's display width. Boxes are in the source's display pixels.
        height: The source's display height.
    """

    def __init__(self, frames: Sequence[SampledFrame], width: int, height: int) -> None:
        self._frames = frames or [SampledFrame(np.zeros((height, width, 3), np.uint8))]
        self._frame_box = np.array([0.0, 0.0, width, height])
        grays = [frame.gray for frame in self._frames]
        sample_height, sample_width = grays[0].shape
        self._scale = np.array([width / sample_width, height / sample_height] * 2)
        median = np.sort(grays, axis=0)[len(grays) // 2]  # removes transient captions
        top, bottom = _measure_top_bar(median), sample_height - _measure_top_bar(median[::-1])
        columns = median[top:bottom].T
        left, right = _measure_top_bar(columns), sample_width - _measure_top_bar(columns[::-1])
        self._content_box = np.array([left, top, right, bottom])  # in sample pixels

    def find_region(self, face_boxes: np.ndarray | None = None) -> np.ndarray:
        """Return the (4,) box of the smallest tile around one face's (frames, 4) `face_boxes`.

        Without `face_boxes`, or without a tile, it is the frame without its black bars.
        """
        if face_boxes is None:
            box = self._content_box
        else:
            box = self._find_tile(np.atleast_2d(face_boxes) / self._scale)
        is_interior_side = ~np.isclose(box * self._scale, self._frame_box)
        box = box + is_interior_side * _INWARD_DIRECTIONS * _EDGE_BLUR_PIXELS
        is_large_enough = (box[2:] - box[:2] >= _MIN_REGION_PIXELS).all()
        return box * self._scale if is_large_enough else self._frame_box

    @cached_property
    def _edge_sums(self) -> list[np.ndarray]:
        """Prefix sums of the edge frequency: along each column, and along each row."""
        masks_by_axis = zip(*(frame.edge_masks for frame in self._frames), strict=True)
        return [_compute_prefix_sums(masks) for masks in masks_by_axis]

    def _find_tile(self, face_boxes: np.ndarray) -> np.ndarray:
        """Search for a rectangle of edges. Background lines seldom form a closed rectangle."""
        face_extent = compute_enclosing_box(face_boxes)
        face_size = np.median(face_boxes[:, 2:] - face_boxes[:, :2], axis=0)
        face_sides = np.tile(face_size, 2)
        frame_box = (self._frame_box / self._scale).round().astype(int)
        # A black background can resemble a bar, but a face never extends far into a real bar.
        occlusion = (self._content_box - np.median(face_boxes, axis=0)) * _INWARD_DIRECTIONS
        is_false_bar = occlusion > _MAX_OCCLUDED_FACE_FRACTION * face_sides
        outer_box = np.where(is_false_bar, frame_box, self._content_box)
        x1, y1, x2, y2 = outer_box.tolist()
        inner_box = (face_extent + face_sides * _FACE_CLEARANCE).clip([x1, y1] * 2, [x2, y2] * 2)
        inner_x1, inner_y1, inner_x2, inner_y2 = inner_box.astype(int).tolist()
        if inner_x2 <= inner_x1 or inner_y2 <= inner_y1:
            return frame_box

        def compute_coverage(axis: int, start: int, stop: int) -> np.ndarray:
            return (self._edge_sums[axis][stop] - self._edge_sums[axis][start]) / (stop - start)

        # A gallery's divider may be faint next to one participant, but it spans the whole frame.
        full_coverage = compute_coverage(0, y1, y2), compute_coverage(1, x1, x2)
        column_coverage = np.maximum(compute_coverage(0, inner_y1, inner_y2), full_coverage[0])
        row_coverage = np.maximum(compute_coverage(1, inner_x1, inner_x2), full_coverage[1])
        left, top, right, bottom = np.meshgrid(
            _find_candidate_lines(column_coverage, inner_x1, x1),
            _find_candidate_lines(row_coverage, inner_y1, y1),
            _find_candidate_lines(column_coverage, inner_x2, x2),
            _find_candidate_lines(row_coverage, inner_y2, y2),
            indexing="ij",
            sparse=True,
        )

        def has_edge(
            side: int, positions: np.ndarray, starts: np.ndarray, stops: np.ndarray
        ) -> np.ndarray:
            axis = side % 2
            sums = self._edge_sums[axis]
            coverage = (sums[stops, positions] - sums[starts, positions]) / (stops - starts)
            coverage = np.maximum(coverage, full_coverage[axis][positions])
            is_near = abs(positions - face_extent[side]) < _NEAR_SIDE_DISTANCE * face_size[axis]
            min_coverage = np.where(is_near, _MIN_NEAR_SIDE_COVERAGE, _MIN_SIDE_COVERAGE)
            return (positions == outer_box[side]) | (coverage >= min_coverage)

        outer_size = np.array([x2 - x1, y2 - y1])
        min_size = _MIN_TILE_FACE_SIDES * face_size
        min_size = min_size.clip(_MIN_TILE_FRACTION * outer_size, outer_size)
        is_closed = (
            has_edge(0, left, top, bottom)
            & has_edge(1, top, left, right)
            & has_edge(2, right, top, bottom)
            & has_edge(3, bottom, left, right)
            & (right - left >= min_size[0])
            & (bottom - top >= min_size[1])
        )
        coordinates = np.broadcast_arrays(left, top, right, bottom)
        boxes = np.stack([coordinate[is_closed] for coordinate in coordinates], 1)
        # Each closed rectangle may contain a different side of the tile, so intersect them.
        tile = np.concatenate([boxes[:, :2].max(axis=0), boxes[:, 2:].min(axis=0)])
        if not (tile[2:] - tile[:2] >= min_size).all():
            tile = boxes[compute_areas(boxes).argmin()]
        inner_edges = [self._find_inner_divider_edge(tile, side) for side in range(4)]
        return np.where(tile == outer_box, tile, inner_edges)

    def _find_inner_divider_edge(self, box: np.ndarray, side: int) -> int:
        """Move `side` past its divider, whose inner edge is often weak next to textured content."""
        axis = side % 2
        sums, (start, stop) = self._edge_sums[axis], box[1 - axis :: 2]
        positions = box[side] + np.arange(_MAX_DIVIDER_PIXELS) * _INWARD_DIRECTIONS[side]
        positions = positions.clip(*box[axis::2])
        edge_lengths = sums[stop, positions] - sums[start, positions]
        is_edge = edge_lengths >= _MIN_INNER_EDGE_COVERAGE * (stop - start)
        return int(positions[is_edge][-1] if is_edge.any() else box[side])


def _measure_top_bar(gray: np.ndarray) -> int:
    """Return the height of the black bar at the top. Unlike a dark scene, a bar ends abruptly."""
    black_level = np.median(gray[0])
    if black_level > _MAX_BLACK_LEVEL:
        return 0
    deviations = abs(gray[: len(gray) * 9 // 20].astype(np.int16) - round(black_level))
    black_fractions = (deviations <= _BAR_NOISE_LEVELS).mean(axis=1)
    is_flat = (deviations <= _BAR_DRIFT_LEVELS).mean(axis=1) > _MIN_BAR_FRACTION
    is_in_bar = np.logical_and.accumulate(is_flat[:-_EDGE_BLUR_PIXELS])
    before, after = black_fractions[:-_EDGE_BLUR_PIXELS], black_fractions[_EDGE_BLUR_PIXELS:]
    is_end = is_in_bar & (before > _MIN_BAR_END_FRACTION) & (before - after > _MIN_BAR_END_DROP)
    if not is_end.any():
        return 0
    # A gradient from black also crosses the noise level, but in small, equal steps.
    last_row = int(np.flatnonzero(is_end)[-1])
    step, next_step = np.diff(gray[last_row::_EDGE_BLUR_PIXELS][:3].mean(axis=1))
    return last_row + 1 if step > min(2 * next_step, _BAR_NOISE_LEVELS) else 0


def _detect_vertical_edges(image: np.ndarray) -> np.ndarray:
    """Return a (height, width) mask of the pixels with a sharp vertical edge on their left."""
    gradients = cv2.filter2D(image, cv2.CV_16S, _STEP_KERNEL, borderType=cv2.BORDER_REPLICATE)
    # Texture cancels along a vertical line, and a slanted edge does not peak in one column.
    channel_steps = cv2.convertScaleAbs(cv2.blur(gradients, (1, _EDGE_LENGTH_PIXELS)), alpha=0.5)
    steps = reduce(np.maximum, cv2.split(channel_steps))
    peak_thresholds = cv2.convertScaleAbs(cv2.dilate(steps, np.ones((1, 3), np.uint8)), alpha=0.8)
    # Smooth shading has a gradient on both sides. A divider has its other edge on only one side.
    local_minima = cv2.erode(steps, np.ones((1, 2 * _EDGE_BLUR_PIXELS + 1), np.uint8))
    is_peak = (steps >= peak_thresholds) & (steps // 2 >= local_minima)
    return (steps >= _MIN_EDGE_STEP_LEVELS) & is_peak


def _compute_prefix_sums(edge_masks: Sequence[np.ndarray]) -> np.ndarray:
    """Accumulate the masks' mean along axis 0, and add a first row and a last column of zeros."""
    frequencies = np.stack(edge_masks).mean(axis=0, dtype=np.float32)
    return np.pad(frequencies.cumsum(axis=0), ((1, 0), (0, 1)))


def _find_candidate_lines(coverage: np.ndarray, inner: int, outer: int) -> np.ndarray:
    """Return the positions between `inner` and `outer` with the most coverage, and `outer`."""
    positions = np.arange(min(inner, outer), max(inner, outer))
    best = positions[np.argsort(-coverage[positions], kind="stable")[:_MAX_CANDIDATES_PER_SIDE]]
    return np.append(best[coverage[best] >= _MIN_CANDIDATE_COVERAGE], outer)
