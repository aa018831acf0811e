"""Writing of a reframed video, and of its crop windows as CSV."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asdtool.formats.fields import encode_speaker_names, format_csv_field
from asdtool.media.frames import Frame
from asdtool.media.yuv_frame import PixelBox, Size, YuvFrame
from asdtool.rendering.crop_windows import compute_inscribed_window
from asdtool.rendering.reframing.views import Pane, View
from asdtool.rendering.source_media import transcode_video
from asdtool.result import Result
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.utils.text import write_text

_WINDOWS_HEADER = "frame,time,view,person,x1,y1,x2,y2,to_x1,to_y1,to_x2,to_y2\n"
_BLUR_SIDE_PIXELS = 8  # a background is blurred by scaling it down to this size and up again


def write_reframed_video(
    result: Result,
    views: list[View],
    output_size: Size,
    path: Path,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Write `views` as an MP4, with the measured audio-video offset corrected.

    Args:
        result: The result for which the views were planned.
        views: The consecutive views from `plan_views`.
        output_size: The width and height for which they were planned.
        path: The output file.
        progress: Receives seconds of video.
    """
    view_starts = np.array([view.frame_range.start for view in views])

    def render_frame(frame: Frame) -> YuvFrame:
        index = frame.index - result.first_frame
        view = views[view_starts.searchsorted(index, side="right") - 1]
        return compose_frame(frame, view.panes, index - view.frame_range.start, output_size)

    transcode_video(
        result,
        path,
        render_frame,
        progress,
        "Reframing",
        correct_av_offset=True,
        frame_range=range(views[0].frame_range.start, views[-1].frame_range.stop),
        is_upscaled=True,
    )


def write_windows_csv(result: Result, views: list[View], path: Path) -> None:
    """Write one row per frame and pane to `path`, with the source window and its output box."""
    names = encode_speaker_names(result)

    def format_people(pane: Pane) -> str:
        text = " + ".join(names[person] for person in pane.people if person)
        return text and format_csv_field(text)

    def iterate_lines() -> Iterator[str]:
        yield _WINDOWS_HEADER
        for view_number, view in enumerate(views, start=1):
            people_fields = [format_people(pane) for pane in view.panes]
            for window_index, index in enumerate(view.frame_range):
                frame_fields = f"{result.first_frame + index},{result.frame_times[index]:.6f}"
                for pane, people in zip(view.panes, people_fields, strict=True):
                    window = "{:.1f},{:.1f},{:.1f},{:.1f}".format(*pane.windows[window_index])
                    target_box = ",".join(map(str, pane.target_box))
                    yield f"{frame_fields},{view_number},{people},{window},{target_box}\n"

    write_text(path, iterate_lines())


def compose_frame(
    frame: Frame, panes: list[Pane], window_index: int, output_size: Size
) -> YuvFrame:
    """Return one output frame, which shows `pane.windows[window_index]` of `frame` in each pane."""
    source = frame.to_yuv()
    # Players infer a missing colour matrix from the frame size, which reframing changes.
    color_tags = source.color_tags.infer_matrix(frame.av_frame.width, frame.av_frame.height)
    output = YuvFrame(output_size, color_tags)
    for pane in panes:
        if pane.target_box != pane.outer_box:
            _draw_blurred_background(output, source, pane.windows[window_index], pane.outer_box)
        output.paste_region(source, pane.windows[window_index], pane.target_box)
    return output


def _draw_blurred_background(
    output: YuvFrame, source: YuvFrame, window: np.ndarray, outer_box: PixelBox
) -> None:
    """Fill `outer_box` of `output` with a blurred centre crop of `window` of `source`."""
    x1, y1, x2, y2 = outer_box
    center_crop = compute_inscribed_window(window, (x2 - x1) / (y2 - y1))
    thumbnail = YuvFrame((_BLUR_SIDE_PIXELS, _BLUR_SIDE_PIXELS), output.color_tags)
    thumbnail_box = (0, 0, _BLUR_SIDE_PIXELS, _BLUR_SIDE_PIXELS)
    thumbnail.paste_region(source, center_crop, thumbnail_box)
    output.paste_region(thumbnail, np.array(thumbnail_box), outer_box)
