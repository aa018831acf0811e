"""The annotated video: the source with a box and a label drawn on every face."""

from pathlib import Path

import numpy as np

from asdtool.media.frames import Frame
from asdtool.media.yuv_frame import PixelBox, YuvFrame
from asdtool.rendering.source_media import transcode_video
from asdtool.rendering.text import find_font, render_text, to_printable
from asdtool.result import Result, Track
from asdtool.utils.progress import ProgressCallback, ignore_progress

# BGR colours. A label is darker than its box, for contrast with the white text.
SPEAKING_COLOR, SILENT_COLOR = (70, 220, 30), (45, 45, 240)
_SPEAKING_LABEL_COLOR, _SILENT_LABEL_COLOR = (40, 125, 10), (30, 30, 150)

# Fractions of the frame's shorter side.
_LINE_WIDTH_FRACTION = 1 / 400
_FONT_SIZE_FRACTION = 1 / 34

_MIN_FONT_SIZE = 11
_SPEAKING_LINE_MULTIPLIER = 3  # makes the two states distinguishable without colour vision
_MAX_NAME_LENGTH = 32


def write_annotated_video(
    result: Result, path: Path, progress: ProgressCallback = ignore_progress
) -> None:
    """Write the analysed range to the MP4 file `path`. `progress` receives seconds of video."""
    transcode_video(result, path, _FaceOverlay(result).render_frame, progress, "Drawing boxes")


class _FaceOverlay:
    """Draws the faces of a result on frames that arrive in increasing order."""

    def __init__(self, result: Result) -> None:
        self._speaking_masks = {track.id: result.speaking(track) for track in result.tracks}
        self._pending_tracks = sorted(
            result.tracks, key=lambda track: track.first_frame, reverse=True
        )
        self._active_tracks: list[Track] = []
        self._labels = {
            person: _format_label(person, number)
            for number, person in enumerate(result.people, start=1)
        }
        shorter_side = min(result.source.width, result.source.height)
        self._line_width = max(2, _round_to_even(shorter_side * _LINE_WIDTH_FRACTION))
        self._font_size = max(_MIN_FONT_SIZE, round(shorter_side * _FONT_SIZE_FRACTION))

    def render_frame(self, frame: Frame) -> YuvFrame:
        """Return `frame` with the boxes and labels of its faces."""
        while self._pending_tracks and self._pending_tracks[-1].first_frame <= frame.index:
            self._active_tracks.append(self._pending_tracks.pop())
        self._active_tracks = [
            track for track in self._active_tracks if frame.index < track.end_frame
        ]
        faces = []
        for track in self._active_tracks:
            index = frame.index - track.first_frame
            is_speaking = self._speaking_masks[track.id][index]
            faces.append((is_speaking, track.scores[index], track.boxes[index], track.person))
        image = frame.to_yuv()
        # The speaker is drawn last, so that no other box covers theirs.
        for is_speaking, score, box, person in sorted(faces, key=lambda face: face[:2]):
            outline = self._draw_box(image, box, is_speaking)
            self._draw_label(image, outline, (self._labels[person], f"{score:.2f}"), is_speaking)
        return image

    def _draw_box(self, image: YuvFrame, box: np.ndarray, is_speaking: bool) -> PixelBox:
        """Draw the outline of `box`, and return the outline's outer edges."""
        line_width = self._line_width * (_SPEAKING_LINE_MULTIPLIER if is_speaking else 1)
        # The line is outside the box, so that a small face stays visible, but inside the frame.
        x1, y1, x2, y2 = map(_round_to_even, box.tolist())
        x1, y1 = max(x1 - line_width, 0), max(y1 - line_width, 0)
        x2, y2 = min(x2 + line_width, image.width), min(y2 + line_width, image.height)
        for edge in (
            (x1, y1, x2, y1 + line_width),
            (x1, y2 - line_width, x2, y2),
            (x1, y1, x1 + line_width, y2),
            (x2 - line_width, y1, x2, y2),
        ):
            image.fill_rectangle(*edge, SPEAKING_COLOR if is_speaking else SILENT_COLOR)
        return x1, y1, x2, y2

    def _draw_label(
        self, image: YuvFrame, outline: PixelBox, texts: tuple[str, str], is_speaking: bool
    ) -> None:
        """Draw the name and the score above `outline`, or below it if there is no space."""
        x1, y1, _, y2 = outline
        # Separate masks keep a right-to-left name from being reordered with its score.
        masks = [render_text(text, self._font_size) for text in texts]
        padding = self._font_size // 3
        width = _round_to_even(sum(mask.shape[1] + padding for mask in masks) + padding)
        height = _round_to_even(masks[0].shape[0])
        x = max(min(x1, image.width - width), 0)
        y = y1 - height if y1 >= height else max(min(y2, image.height - height), 0)
        color = _SPEAKING_LABEL_COLOR if is_speaking else _SILENT_LABEL_COLOR
        image.fill_rectangle(x, y, x + width, y + height, color)
        for mask in masks:
            image.blend_white(x + padding, y, mask)
            x += padding + mask.shape[1]


def _format_label(person: str, person_number: int) -> str:
    name = to_printable(person)
    if len(name) > _MAX_NAME_LENGTH:
        name = name[: _MAX_NAME_LENGTH - 1] + "…"
    # Without a font, all names of the same length would render as the same question marks.
    return name if name and find_font(name) else f"#{person_number}"


def _round_to_even(value: float) -> int:
    """Round to a multiple of 2, the size of a chroma sample in YUV 4:2:0."""
    return round(value / 2) * 2
