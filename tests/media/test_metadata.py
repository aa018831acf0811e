"""Reading the start times of audio streams."""

import numpy as np
import pytest
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_numbered_images,
    write_media_file,
)

from asdtool.media.metadata import read_audio_starts


@pytest.mark.parametrize(
    ("name", "starts"), [("a.mp4", []), ("a.mp4", [0]), ("a.mkv", [0, 2.5]), ("a.ts", [40])]
)
def test_read_audio_starts_returns_only_late_streams(tmp_path, name, starts):
    video = SyntheticVideo(make_numbered_images(45), frame_rate=1)
    streams = [SyntheticAudio(np.zeros(8000), start_seconds=start) for start in starts]
    path = write_media_file(tmp_path / name, video, *streams)
    expected = [start for start in starts if start]
    assert read_audio_starts(path) == pytest.approx(expected, abs=0.07)  # one AAC frame
