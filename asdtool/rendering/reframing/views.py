"""The plan of a reframed video: the source windows of each frame, and their output positions."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from asdtool.media.yuv_frame import PixelBox, Size
from asdtool.rendering.crop_windows import (
    add_head_margins,
    compute_enclosing_box,
    compute_inscribed_size,
    compute_inscribed_window,
    compute_portrait_windows,
)
from asdtool.rendering.reframing.layout import FrameLayout
from asdtool.rendering.reframing.layout_sampling import detect_layouts
from asdtool.rendering.reframing.shot_planner import ShotPlanner, TargetSelection
from asdtool.result import Result
from asdtool.utils.boxes import compute_centers

_MAX_UPSCALE_FACTOR = 4
_FACE_HEIGHT_QUANTILE = 0.75
# Limits on the box around two heads that share one pane.
_MAX_PAIR_EXTENT = 4  # in face heights
_PAIR_MARGIN_SCALE = 1.25


@dataclass(frozen=True, eq=False)
class Pane:
    """One crop of the source within a view.

    Attributes:
        people: The people who are framed.
        windows: (frames, 4) crop windows, in the source's display pixels.
        target_box: The output pixels to which each window is scaled.
        outer_box: The output pixels of the whole pane. It exceeds `target_box` only if no window
            with the pane's aspect ratio can contain the face.
    """

    people: tuple[str, ...]
    windows: np.ndarray
    target_box: PixelBox
    outer_box: PixelBox


@dataclass(frozen=True)
class View:
    """The part of a reframed video between two cuts.

    Attributes:
        frame_range: Its indices into `result.frame_times`.
        panes: One pane, or two for a split screen.
    """

    frame_range: range
    panes: list[Pane]


def plan_views(
    result: Result, output_size: Size, frame_range: range, people: Collection[str] = ()
) -> Iterator[View]:
    """Yield consecutive views that cover `frame_range`.

    Args:
        result: The result to reframe. A few frames of its source are decoded.
        output_size: The width and height of the reframed video, in pixels.
        frame_range: Indices into `result.frame_times`.
        people: In a shot that contains any of these people, no other person is framed.
    """
    planner = ShotPlanner(result, people)
    selections: list[TargetSelection] = []
    view_and_shot_ranges = []
    for shot_index, shot in enumerate(result.shots):
        shot_start = shot.first_frame - result.first_frame
        shot_range = range(shot_start, shot_start + shot.frame_count)
        start, stop = max(shot_start, frame_range.start), min(shot_range.stop, frame_range.stop)
        if start < stop:
            for selection in planner.select_targets(shot_index, range(start, stop)):
                selections.append(selection)
                view_and_shot_ranges.append((selection.frame_range, shot_range))
    layouts = detect_layouts(result, view_and_shot_ranges)
    for selection, layout in zip(selections, layouts, strict=True):
        panes = _plan_panes(selection, layout, output_size, result.source.frame_rate)
        yield View(selection.frame_range, panes)


def _plan_panes(
    selection: TargetSelection, layout: FrameLayout, output_size: Size, frame_rate: float
) -> list[Pane]:
    width, height = output_size
    full_box, frame_range = (0, 0, width, height), selection.frame_range
    if not selection.targets:
        window = compute_inscribed_window(layout.find_region(), width / height)
        return [Pane((), np.tile(window, (len(frame_range), 1)), full_box, full_box)]

    faces = [
        (target.get_person(frame_range), target.interpolate_boxes(frame_range))
        for target in selection.targets
    ]
    faces.sort(key=lambda face: compute_centers(face[1])[:, 0].mean())  # from left to right
    people, boxes_by_face = zip(*faces, strict=True)
    if len(faces) == 1 or _should_share_pane(boxes_by_face, layout, width / height):
        return [_build_pane(people, np.array(boxes_by_face), full_box, layout, frame_rate)]
    half_width, half_height = width // 4 * 2, height // 4 * 2  # even, for YUV 4:2:0
    if height > width:
        halves = (0, 0, width, half_height), (0, half_height, width, height)
    else:
        halves = (0, 0, half_width, height), (half_width, 0, width, height)
    return [
        _build_pane((person,), boxes[None], half, layout, frame_rate)
        for (person, boxes), half in zip(faces, halves, strict=True)
    ]


def _build_pane(
    people: tuple[str, ...],
    face_boxes: np.ndarray,
    outer_box: PixelBox,
    layout: FrameLayout,
    frame_rate: float,
) -> Pane:
    """Return the pane at `outer_box` that frames all of the (faces, frames, 4) `face_boxes`."""
    enclosing_boxes = compute_enclosing_box(face_boxes)
    max_face_heights = (face_boxes[..., 3] - face_boxes[..., 1]).max(axis=0)
    width, height = np.subtract(outer_box[2:], outer_box[:2])
    windows = compute_portrait_windows(
        enclosing_boxes,
        face_height=float(np.quantile(max_face_heights, _FACE_HEIGHT_QUANTILE)),
        region=layout.find_region(enclosing_boxes),
        aspect_ratio=width / height,
        min_height=height / _MAX_UPSCALE_FACTOR,
        frame_rate=frame_rate,
    )
    return Pane(people, windows, _fit_window(windows[0], outer_box), outer_box)


def _should_share_pane(
    boxes_by_face: tuple[np.ndarray, ...], layout: FrameLayout, aspect_ratio: float
) -> bool:
    """Return whether two heads are so close that separate panes would each show both."""
    first_region, second_region = (layout.find_region(boxes) for boxes in boxes_by_face)
    pair_boxes = compute_enclosing_box(add_head_margins(np.array(boxes_by_face)))
    pair_size = (pair_boxes[:, 2:] - pair_boxes[:, :2]).max(axis=0)
    max_face_height = max((boxes[:, 3] - boxes[:, 1]).max() for boxes in boxes_by_face)
    max_window_size = compute_inscribed_size(first_region, aspect_ratio)
    return bool(
        np.array_equal(first_region, second_region)
        and (pair_size * _PAIR_MARGIN_SCALE <= max_window_size).all()
        and pair_size.max() < _MAX_PAIR_EXTENT * max_face_height
    )


def _fit_window(window: np.ndarray, outer_box: PixelBox) -> PixelBox:
    """Return the largest box with the window's aspect ratio that is centred in `outer_box`."""
    x1, y1, x2, y2 = outer_box
    window_width, window_height = window[2:] - window[:2]
    size = compute_inscribed_size(np.array(outer_box), window_width / window_height)
    free_space = np.array([x2 - x1, y2 - y1]) - size
    margin_x, margin_y = ((free_space + 1) // 4 * 2).astype(int).tolist()  # even, for YUV 4:2:0
    return x1 + margin_x, y1 + margin_y, x2 - margin_x, y2 - margin_y
