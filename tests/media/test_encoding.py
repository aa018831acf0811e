"""Encoded videos keep their frames, times, colours and audio, in a widely playable format."""

import av
import numpy as np
import pytest
from support.synthetic_media import make_beeps, make_numbered_images
from support.synthetic_scenes import (
    decode_video,
    detect_beeps,
    make_gray_frames,
    read_frame_numbers,
)

from asdtool.media.encoding import VideoWriter, write_video
from asdtool.media.yuv_frame import YuvFrame


@pytest.mark.parametrize("frame_rate", [25, 30000 / 1001, 60, 0.5])
def test_write_video_preserves_frame_order_and_rate(tmp_path, frame_rate):
    write_video(tmp_path / "a.mp4", iter(make_numbered_images(20)), frame_rate)
    times, images = decode_video(tmp_path / "a.mp4")
    assert read_frame_numbers(images) == list(range(20))
    assert times == pytest.approx(np.arange(20) / frame_rate, abs=1e-6)
    with av.open(str(tmp_path / "a.mp4")) as container:
        assert container.duration / 1e6 == pytest.approx(20 / frame_rate, abs=0.002)
        assert not container.streams.audio


def test_write_video_uses_h264_aac_and_faststart(tmp_path):
    path = tmp_path / "take:1.mp4"
    write_video(path, make_gray_frames(3, 65, 33), samples=np.zeros(10))
    with av.open(str(path)) as container:
        video, audio = (stream.codec_context for stream in container.streams)
        assert (video.name, video.pix_fmt, audio.name) == ("h264", "yuv420p", "aac")
        assert (video.width, video.height, video.sample_aspect_ratio) == (64, 32, 1)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_write_video_preserves_colors(tmp_path):
    colors = np.random.default_rng(0).integers(0, 256, (12, 3), np.uint8)
    write_video(tmp_path / "a.mp4", [np.tile(color, (32, 32, 1)) for color in colors])
    _, images = decode_video(tmp_path / "a.mp4")
    assert abs(images[:, 16, 16] - colors).max() <= 5


def test_write_video_synchronizes_each_channel_and_trims_audio(tmp_path):
    samples = np.column_stack([make_beeps(3, [(0.2, 0.4)]), make_beeps(3, [(1.1, 1.3), (2.5, 3)])])
    write_video(tmp_path / "a.mp4", make_numbered_images(50), 25, samples)
    assert detect_beeps(tmp_path / "a.mp4", 0) == pytest.approx([0.2, 0.4], abs=0.02)
    assert detect_beeps(tmp_path / "a.mp4", 1) == pytest.approx([1.1, 1.3], abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_video_writer_preserves_variable_frame_times(tmp_path, seed):
    rng = np.random.default_rng(seed)
    expected_times = np.cumsum(rng.choice([0.001, 0.017, 0.04, 0.3, 4], 30)) - (seed % 2) * 0.001
    with VideoWriter(tmp_path / "a.mp4", 25) as writer:
        for image, time in zip(make_numbered_images(30), expected_times, strict=True):
            writer.write_frame(YuvFrame.from_bgr(image), time)
    times, images = decode_video(tmp_path / "a.mp4")
    assert read_frame_numbers(images) == list(range(30))
    assert times == pytest.approx(expected_times, abs=0.0011)


def test_write_video_raises_os_error_for_missing_directory(tmp_path):
    with pytest.raises(OSError):
        write_video(tmp_path / "absent" / "a.mp4", make_numbered_images(3))
