"""Decoded frames in display orientation, with cropping, scaling and colour conversion.

A `box` is a (4,) array x1, y1, x2, y2 in display pixels, and a `size` is (width, height).
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import Type
from av.video.reformatter import ColorRange

from asdtool.errors import InputError
from asdtool.media.color import ColorTags, get_bgr_matrix, get_gray_table, get_sdr_conversion
from asdtool.media.yuv_frame import Size, YuvFrame, get_plane_views, round_down_to_even

PADDING_GRAY = 110  # the value beyond the frame's edge in LR-ASD's training crops
# The renditions of one adaptive stream, such as 854×480 and 1280×720, differ by rounding.
_ASPECT_RATIO_TOLERANCE = 0.01
_PLANAR_FORMATS = frozenset(
    f"yuv{color_range}{layout}p" for color_range in ("", "j") for layout in (420, 422, 444)
)


@dataclass(frozen=True)
class DisplayGeometry:
    """How a stored frame is displayed: first transposed, then flipped, then scaled and centred.

    Attributes:
        width: The display width in pixels.
        height: The display height in pixels.
        is_transposed: Whether rows and columns are swapped.
        is_flipped_x: Whether left and right are swapped.
        is_flipped_y: Whether top and bottom are swapped.
        content_fraction: The fraction of the width and of the height that the frame covers.
    """

    width: int
    height: int
    is_transposed: bool = False
    is_flipped_x: bool = False
    is_flipped_y: bool = False
    content_fraction: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def from_frame(cls, av_frame: VideoFrame, pixel_aspect_ratio: Fraction) -> Self:
        """Read the display matrix of `av_frame`. A `pixel_aspect_ratio` of zero means square."""
        width, height = round(av_frame.width * (pixel_aspect_ratio or 1)), av_frame.height
        side_data = av_frame.side_data.get(Type.DISPLAYMATRIX)
        if side_data is None:
            return cls(width, height)
        # The matrix maps a stored (x, y) to (a·x + c·y, b·x + d·y).
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(height, width, True, c < 0, b < 0)
        return cls(width, height, False, a < 0, d < 0)

    def fit_into(self, target: DisplayGeometry) -> Self:
        """Return this geometry at the size of `target`, letterboxed if the aspect ratios differ."""
        relative_aspect = self.width * target.height / (self.height * target.width)
        if abs(relative_aspect - 1) < _ASPECT_RATIO_TOLERANCE:
            relative_aspect = 1.0
        fraction = (min(relative_aspect, 1.0), min(1 / relative_aspect, 1.0))
        return replace(self, width=target.width, height=target.height, content_fraction=fraction)

    def rotate_counterclockwise(self) -> Self:
        """Return the geometry that displays the frame rotated by a further quarter turn."""
        return replace(
            self,
            width=self.height,
            height=self.width,
            is_transposed=not self.is_transposed,
            is_flipped_x=self.is_flipped_y,
            is_flipped_y=not self.is_flipped_x,
            content_fraction=self.content_fraction[::-1],
        )

    @property
    def is_letterboxed(self) -> bool:
        """Whether there are bars above and below the frame, or at its sides."""
        return self.content_fraction != (1.0, 1.0)

    def to_stored_box(self, box: np.ndarray | None) -> tuple[float, float, float, float]:
        """Convert `box`, or the whole display if None, to fractions of the stored frame's size."""
        x1, y1, x2, y2 = (0, 0, self.width, self.height) if box is None else box.tolist()
        x_scale, y_scale = self.content_fraction
        x1, x2 = 0.5 + (x1 / self.width - 0.5) / x_scale, 0.5 + (x2 / self.width - 0.5) / x_scale
        y1, y2 = 0.5 + (y1 / self.height - 0.5) / y_scale, 0.5 + (y2 / self.height - 0.5) / y_scale
        if self.is_flipped_x:
            x1, x2 = 1 - x2, 1 - x1
        if self.is_flipped_y:
            y1, y2 = 1 - y2, 1 - y1
        return (y1, x1, y2, x2) if self.is_transposed else (x1, y1, x2, y2)

    def to_stored_size(self, size: Size) -> Size:
        """Convert `size` from the display orientation to the stored orientation."""
        return (size[1], size[0]) if self.is_transposed else size

    def apply_orientation(self, image: np.ndarray) -> np.ndarray:
        """Transpose and flip `image` from the stored orientation to the display orientation."""
        if self.is_transposed:
            image = cv2.transpose(image)
        if self.is_flipped_x:
            image = cv2.flip(image, 1)
        return cv2.flip(image, 0) if self.is_flipped_y else image


class Frame:
    """A decoded video frame. Only the requested pixels are scaled and converted.

    Attributes:
        av_frame: The frame as stored.
        display: How it is displayed.
        index: Its source frame index, counted from 0 in presentation order.
        time_seconds: Its presentation time on the playback clock.
    """

    def __init__(
        self, av_frame: VideoFrame, display: DisplayGeometry, index: int, time_seconds: float
    ) -> None:
        self.av_frame = av_frame
        self.display = display
        self.index = index
        self.time_seconds = time_seconds

    @classmethod
    def from_bgr(cls, image: np.ndarray) -> Self:
        """Wrap a (height, width, 3) uint8 `image` as frame 0 at time 0."""
        av_frame = VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
        return cls(av_frame, DisplayGeometry(av_frame.width, av_frame.height), 0, 0.0)

    def to_gray(self, size: Size, box: np.ndarray | None = None) -> np.ndarray:
        """Scale `box`, or the whole frame, to `size`, as (height, width) full-range uint8.

        Pixels beyond the frame's edge are `PADDING_GRAY`.
        """
        return self.display.apply_orientation(self._crop_gray(size, box))

    def to_bgr(self, size: Size, box: np.ndarray | None = None) -> np.ndarray:
        """Scale `box`, or the whole frame, to `size`, as (height, width, 3) uint8.

        Pixels beyond the frame's edge are `PADDING_GRAY`.
        """
        _, u, v = self._planes
        chroma = (self._crop_plane(plane, size, box, 128, max_oversampling=1) for plane in (u, v))
        channels = [self._crop_gray(size, box), *chroma]
        tags = self._color_tags.infer_matrix(self.av_frame.width, self.av_frame.height)
        matrix = get_bgr_matrix(self._is_full_range, tags.matrix, self.av_frame.color_trc)
        return self.display.apply_orientation(cv2.transform(cv2.merge(channels), matrix))

    def to_yuv(self) -> YuvFrame:
        """Return a copy to draw on and encode, dropping an odd last row or column."""
        width, height = self.display.width, self.display.height
        if self.display.is_letterboxed:
            size = round_down_to_even(width, height)
            return self.crop_to_yuv(size, np.array([0, 0, *size]))
        planes = []
        for plane, subsampling in zip(self._planes, (1, 2, 2), strict=True):
            size = -(-width // subsampling), -(-height // subsampling)
            size = self.display.to_stored_size(size)
            if plane.shape[::-1] != size:
                plane = cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC)
            planes.append(plane)
        return self._build_yuv_frame(round_down_to_even(width, height), planes)

    def crop_to_yuv(self, size: Size, box: np.ndarray) -> YuvFrame:
        """Scale `box` to the even `size` for encoding. Pixels beyond the frame's edge are black."""
        y, u, v = self._planes
        chroma_size = (size[0] // 2, size[1] // 2)
        padding: tuple[int | None, int | None] = (0 if self._is_full_range else 16, 128)
        inset_box = self.display.to_stored_box(box + np.array([1, 1, -1, -1]))
        if min(inset_box) > 0 and max(inset_box) < 1:
            padding = (None, None)  # black would bleed into the outermost pixels
        planes = [self._crop_plane(y, size, box, padding[0], cv2.INTER_CUBIC)]
        planes += [self._crop_plane(plane, chroma_size, box, padding[1]) for plane in (u, v)]
        return self._build_yuv_frame(size, planes)

    def _build_yuv_frame(self, size: Size, planes: list[np.ndarray]) -> YuvFrame:
        av_frame = self.av_frame
        tags = self._color_tags.to_sdr()
        if size != (av_frame.width, av_frame.height):  # players infer a missing matrix from it
            tags = tags.infer_matrix(av_frame.width, av_frame.height)
        yuv_frame = YuvFrame(size, tags)
        if conversion := get_sdr_conversion(self._is_full_range, av_frame.color_trc):
            luma_table, chroma_matrix = conversion
            chroma = cv2.transform(cv2.merge(planes[1:]), chroma_matrix)
            planes = [cv2.LUT(planes[0], luma_table), *cv2.split(chroma)]
        for target, plane in zip(yuv_frame.planes, planes, strict=True):
            target[:] = self.display.apply_orientation(plane)[: target.shape[0], : target.shape[1]]
        return yuv_frame

    def _crop_gray(self, size: Size, box: np.ndarray | None) -> np.ndarray:
        table, padding_luma = _get_gray_conversion(self._is_full_range, self.av_frame.color_trc)
        return cv2.LUT(self._crop_plane(self._planes[0], size, box, padding_luma), table)

    def _crop_plane(
        self,
        plane: np.ndarray,
        size: Size,
        box: np.ndarray | None,
        padding: int | None,
        interpolation: int = cv2.INTER_LINEAR,
        max_oversampling: int = 2,
    ) -> np.ndarray:
        """Crop and scale in the stored orientation. A `padding` of None replicates the edge."""
        width, height = self.display.to_stored_size(size)
        x1, y1, x2, y2 = self.display.to_stored_box(box)
        plane_height, plane_width = plane.shape
        # 2×2 oversampling reduces aliasing, at a cost that does not depend on the source's size.
        oversampling = max_oversampling if (x2 - x1) * plane_width > 2 * width else 1
        sampled_size = (width * oversampling, height * oversampling)
        if box is None and not self.display.is_letterboxed:
            image = cv2.resize(plane, sampled_size, interpolation=cv2.INTER_LINEAR)
        else:
            step_x = (x2 - x1) * plane_width / sampled_size[0]
            step_y = (y2 - y1) * plane_height / sampled_size[1]
            to_source = [
                [step_x, 0, x1 * plane_width + (step_x - 1) / 2],
                [0, step_y, y1 * plane_height + (step_y - 1) / 2],
            ]
            flags = interpolation | cv2.WARP_INVERSE_MAP
            border = cv2.BORDER_REPLICATE if padding is None else cv2.BORDER_CONSTANT
            image = cv2.warpAffine(
                plane, np.array(to_source), sampled_size, None, flags, border, (padding or 0,)
            )
        if oversampling == 1:
            return image
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)

    @cached_property
    def _planar_frame(self) -> VideoFrame:
        if self.av_frame.format.name in _PLANAR_FORMATS:
            return self.av_frame
        return self.av_frame.reformat(format="yuv420p", threads=1)

    @cached_property
    def _color_tags(self) -> ColorTags:
        av_frame = self.av_frame
        # FFmpeg converts RGB to YUV with BT.601 at any size, which is also how matrix 0 is read.
        matrix = 0 if av_frame.format.is_rgb or av_frame.format.has_palette else av_frame.colorspace
        return ColorTags(matrix, av_frame.color_primaries, av_frame.color_trc)

    @cached_property
    def _is_full_range(self) -> bool:
        av_frame = self._planar_frame
        return av_frame.color_range == ColorRange.JPEG or av_frame.format.name.startswith("yuvj")

    @cached_property
    def _planes(self) -> list[np.ndarray]:
        # The two fields of an interlaced frame were captured at different times, so use only one.
        row_step = 2 if self.av_frame.interlaced_frame else 1
        return [plane[::row_step] for plane in get_plane_views(self._planar_frame)]


@cache
def _get_gray_conversion(is_full_range: bool, transfer: int) -> tuple[np.ndarray, int]:
    """Return the table from stored luma to grey, and the luma that maps to `PADDING_GRAY`."""
    table = get_gray_table(is_full_range, transfer)
    return table, int(table.searchsorted(PADDING_GRAY))


def read_image(path: Path) -> Frame:
    """Decode the image file at `path`, or raise `InputError` if it is unreadable."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except OSError, cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path}: not a readable image; use JPEG, PNG or WebP.")
    return Frame.from_bgr(image)
