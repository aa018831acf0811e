"""A writable frame in the encoder's pixel format, with drawing operations."""

from functools import cache
from typing import Self

import cv2
import numpy as np
from av import VideoFrame

from asdtool.media.color import ColorTags, get_yuv_matrix

type Size = tuple[int, int]  # width, height
type PixelBox = tuple[int, int, int, int]  # x1, y1, x2, y2, all even
type BgrColor = tuple[int, int, int]

_WHITE_LUMA = 235
_BICUBIC_RADIUS_PIXELS = 2


def round_down_to_even(width: float, height: float) -> Size:
    """Return the largest valid 4:2:0 frame size within `width` and `height`, at least 2×2."""
    return max(2, int(width) // 2 * 2), max(2, int(height) // 2 * 2)


def get_plane_views(av_frame: VideoFrame) -> list[np.ndarray]:
    """Return (height, width) uint8 views of the Y, U and V planes of an 8-bit planar frame."""
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in av_frame.planes
    ]


class YuvFrame:
    """An upright, limited-range, 8-bit 4:2:0 frame. Its pixels start uninitialized.

    Args:
        size: The width and height, both even.
        color_tags: The colour metadata of the pixels.
    """

    def __init__(self, size: Size, color_tags: ColorTags) -> None:
        self.width, self.height = size
        self.color_tags = color_tags
        self.av_frame = VideoFrame(*size, "yuv420p")
        self.planes = get_plane_views(self.av_frame)

    @classmethod
    def from_bgr(cls, image: np.ndarray) -> Self:
        """Convert a (height, width, 3) uint8 `image`, dropping an odd last row or column."""
        width, height = round_down_to_even(image.shape[1], image.shape[0])
        frame = cls((width, height), ColorTags())
        matrix = get_yuv_matrix(frame.color_tags.matrix)
        channels = cv2.split(cv2.transform(image[:height, :width], matrix))
        for plane, channel in zip(frame.planes, channels, strict=True):
            plane[:] = cv2.resize(channel, plane.shape[::-1], interpolation=cv2.INTER_AREA)
        return frame

    def get_region(self, x1: int, y1: int, x2: int, y2: int) -> list[np.ndarray]:
        """Return views of the Y, U and V planes within a rectangle given in luma pixels."""
        luma, *chroma = self.planes
        return [luma[y1:y2, x1:x2], *(c[y1 // 2 : y2 // 2, x1 // 2 : x2 // 2] for c in chroma)]

    def paste_region(self, source: YuvFrame, source_box: np.ndarray, target_box: PixelBox) -> None:
        """Scale the (4,) `source_box` of `source`, which may be fractional, into `target_box`."""
        # Scaling the enclosing whole pixels and then cropping costs a tenth as much as a warp.
        target_size = np.subtract(target_box[2:], target_box[:2])
        source_size = np.array([source.width, source.height])
        # The box can exceed `source` by the odd last row or column that was dropped.
        box_size = np.minimum(source_box[2:] - source_box[:2], source_size)
        top_left = source_box[:2].clip(0, source_size - box_size)
        start = (top_left // 2 * 2 - _BICUBIC_RADIUS_PIXELS).clip(min=0).astype(int)
        stop = (top_left + box_size) // 2 * 2 + 2 + _BICUBIC_RADIUS_PIXELS
        stop = stop.clip(max=source_size).astype(int)
        padded = YuvFrame(tuple((stop - start).tolist()), self.color_tags)
        for target, plane in zip(padded.planes, source.get_region(*start, *stop), strict=True):
            target[:] = plane
        scaled_size = ((stop - start) * target_size / box_size / 2).round().astype(int) * 2
        width, height = scaled_size.tolist()
        scaled = padded.av_frame.reformat(width, height, interpolation="BICUBIC", threads=1)
        offset = ((top_left - start) * target_size / box_size).round().astype(int)
        x, y = offset.clip(max=scaled_size - target_size)
        planes = zip(self.get_region(*target_box), get_plane_views(scaled), (1, 2, 2), strict=True)
        for target, plane, subsampling in planes:
            cropped = plane[y // subsampling :, x // subsampling :]
            target[:] = cropped[: target.shape[0], : target.shape[1]]

    def fill_rectangle(self, x1: int, y1: int, x2: int, y2: int, color: BgrColor) -> None:
        """Fill a rectangle, clipped to the frame. Even coordinates avoid chroma bleeding."""
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), max(x2, 0), max(y2, 0)
        yuv = _to_yuv(color, self.color_tags.matrix)
        for plane, value in zip(self.get_region(x1, y1, x2, y2), yuv, strict=True):
            plane[:] = value

    def blend_white(self, x: int, y: int, mask: np.ndarray) -> None:
        """Blend white in with a 2-D uint8 alpha `mask` whose top left, (x, y), is in the frame.

        Only luma changes, because the chroma resolution is too low for fine shapes such as text.
        """
        luma = self.planes[0][y : y + mask.shape[0], x : x + mask.shape[1]]
        alpha = mask[: luma.shape[0], : luma.shape[1]] / np.float32(255)
        luma[:] = luma + (np.float32(_WHITE_LUMA) - luma) * alpha


@cache
def _to_yuv(color: BgrColor, matrix: int) -> list[int]:
    return (get_yuv_matrix(matrix) @ [*color, 1]).round().astype(int).tolist()
