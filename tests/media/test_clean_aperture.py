"""A container's crop is applied, as in a player."""

import struct

import numpy as np
import pytest
from support.synthetic_media import SyntheticVideo, write_media_file

from asdtool.media.frame_sampling import decode_frames_at
from asdtool.media.metadata import is_browser_compatible
from asdtool.media.video_decoding import VideoReader


def insert_clean_aperture(path, width, height, x_offset, y_offset):
    """Add a `clap` box to an MP4 whose `moov` is last. Offsets are from the frame's centre."""
    data = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, y_offset, 1)
    position = data.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        position = data.index(name, position)
        size = int.from_bytes(data[position - 4 : position])
        data[position - 4 : position] = (size + len(box)).to_bytes(4)
    end = position - 4 + size
    path.write_bytes(data[:end] + box + data[end:])


@pytest.mark.parametrize(
    ("rotation", "pixel_format"), [(None, "yuv420p"), ((90, False), "yuv420p10le")]
)
def test_frames_contain_only_the_clean_aperture(tmp_path, rotation, pixel_format):
    image = np.zeros((64, 128, 3), np.uint8)
    image[22:, 70:] = 200  # the aperture, in the bottom right corner
    video = SyntheticVideo([image] * 3, rotation=rotation, pixel_format=pixel_format)
    path = write_media_file(tmp_path / "a.mp4", video)
    insert_clean_aperture(path, 58, 42, 35, 11)
    with VideoReader(path) as reader:
        frames = [*reader.read_frames(), *decode_frames_at(path, {2: 0.08})]
    assert len(frames) == 4
    for frame in frames:
        size = frame.display.width, frame.display.height
        assert size == ((42, 58) if rotation else (58, 42))
        assert frame.to_bgr(size).min() > 185 and frame.to_yuv().planes[0].min() > 170
    assert not is_browser_compatible(path)
