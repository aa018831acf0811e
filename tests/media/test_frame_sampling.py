"""Keyframe lookup, decode costs, and decoding of selected frames."""

from dataclasses import replace

import av
import numpy as np
import pytest
from support.result_samples import make_result
from support.synthetic_media import (
    SyntheticVideo,
    make_numbered_images,
    read_frame_number,
    write_media_file,
)

from asdtool.media.frame_sampling import FrameSampler, decode_frames_at, read_keyframe_times
from asdtool.media.video_decoding import VideoReader


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "mpeg2video")]
)
def test_decode_frames_at_yields_the_requested_frames(tmp_path, name, codec):
    video = SyntheticVideo(make_numbered_images(60), codec=codec, options={"g": "12"})
    path = write_media_file(tmp_path / name, video)
    frames = decode_frames_at(path, {index: index / 25 for index in (59, 0, 30, 23)})
    numbers = {frame.index: read_frame_number(frame) for frame in frames}
    assert numbers == {index: index for index in (0, 23, 30, 59)}


@pytest.mark.parametrize("seed", range(3))
def test_decode_frames_at_equals_full_decode_despite_skipped_frames(tmp_path, seed):
    options = {"g": "30", "bf": "3", "b_strategy": "0"}
    video = SyntheticVideo(make_numbered_images(60), options=options)
    path = write_media_file(tmp_path / "a.mp4", video)
    with VideoReader(path) as reader:
        expected = [frame.av_frame.to_ndarray() for frame in reader.read_frames()]
    indices = sorted(np.random.default_rng(seed).choice(60, 12, replace=False).tolist())
    frames = list(decode_frames_at(path, {index: index / 25 for index in indices}))
    assert [frame.index for frame in frames] == indices
    assert all((frame.av_frame.to_ndarray() == expected[frame.index]).all() for frame in frames)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_decode_frames_at_repairs_pts_in_decoding_order(tmp_path, name):
    options = {"g": "12", "b_strategy": "0"}
    video = SyntheticVideo(make_numbered_images(30), options=options, has_decode_order_pts=True)
    path = write_media_file(tmp_path / name, video)
    frames = decode_frames_at(path, {index: index / 25 for index in range(10, 20)})
    assert [read_frame_number(frame) for frame in frames] == list(range(10, 20))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_read_keyframe_times_matches_the_decoder(tmp_path, suffix):
    with av.open(path := tmp_path / f"clip{suffix}", "w") as output:
        stream = output.add_stream("libx264", 25, {"g": "10"}, width=64, height=64)
        for level in range(45):
            image = np.full((64, 64, 3), 100 + level, np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        output.mux(stream.encode(None))
    with av.open(path) as container:
        expected = [frame.time for frame in container.decode(video=0) if frame.key_frame]
        assert len(expected) > 3 and container.streams.video[0].codec_context.has_b_frames
    assert read_keyframe_times(path) == pytest.approx(expected)


def test_frame_sampler_indices_are_relative_to_the_analysed_range(tmp_path):
    options = {"x264-params": "keyint=10:min-keyint=10:scenecut=0"}
    video = SyntheticVideo(make_numbered_images(30), options=options)
    result = make_result(video=write_media_file(tmp_path / "a.mp4", video))
    sampler = FrameSampler(replace(result, first_frame=16, frame_times=np.arange(16, 24) / 25))
    assert sampler.keyframe_indices.tolist() == [0, 4]
    assert sampler.estimate_decode_costs(100) == pytest.approx(
        [106, 107, 108, 109, *range(100, 104)]
    )
    assert sampler.create_plan(100).costs.tolist() == [*range(100, 104)] * 2
    numbers = [
        (index, read_frame_number(frame)) for index, frame in sampler.decode_frames([5, 1, 5])
    ]
    assert numbers == [(1, 17), (5, 21)]
