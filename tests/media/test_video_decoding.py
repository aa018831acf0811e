"""`VideoReader` gives each frame its correct index, time and orientation, in any kind of file."""

import os
import re
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
import pytest
from av.stream import Disposition
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_beeps,
    make_numbered_images,
    read_frame_number,
    write_media_file,
)

from asdtool.errors import InputError, NoVideoStreamError
from asdtool.media.video_decoding import VideoReader

FRAME_COUNT = 50
FRAME_TIMES = np.arange(FRAME_COUNT) / 25
COVER_ART = {"codec": "png", "pixel_format": "rgb24", "disposition": Disposition.attached_pic}


class DecodedVideo(NamedTuple):
    indices: list[int]
    numbers: list[int]  # that the frames show
    times: list[float]
    decode_error: str | None


def decode_video(path, start_seconds=None, end_seconds=None):
    with VideoReader(path, 2) as reader:
        frames = reader.read_frames(start_seconds, end_seconds)
        rows = [(frame.index, read_frame_number(frame), frame.time_seconds) for frame in frames]
    return DecodedVideo(*map(list, zip(*rows, strict=True)), reader.decode_error)


def assert_decodes_fully(path, expected_times, tolerance=0.0011):
    indices, numbers, times, decode_error = decode_video(path)
    assert indices == numbers == list(range(len(expected_times)))
    assert times == pytest.approx(list(expected_times), abs=tolerance)
    assert decode_error is None


def make_video(frame_count=FRAME_COUNT, **options):
    return SyntheticVideo(make_numbered_images(frame_count), **options)


def make_tone(duration_seconds=2.0, codec="pcm_s16le"):
    return SyntheticAudio(make_beeps(duration_seconds, [(0, duration_seconds)]), codec=codec)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mp4", "libx265", "yuv420p10le"),
        ("a.mp4", "libsvtav1", "yuv420p"),
        ("a.mov", "prores", "yuv422p10le"),
        ("a.mkv", "libx264", "yuv444p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj422p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.m2ts", "libx264", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
        ("a.flv", "libx264", "yuv420p"),
        ("a.wmv", "wmv2", "yuv420p"),
        ("no-timestamps.h264", "libx264", "yuv420p"),
        ("no-timestamps.hevc", "libx265", "yuv420p"),
    ],
)
def test_read_frames_decodes_each_container_and_codec(tmp_path, name, codec, pixel_format):
    path = write_media_file(tmp_path / name, make_video(codec=codec, pixel_format=pixel_format))
    assert_decodes_fully(path, FRAME_TIMES)
    indices, numbers, times, decode_error = decode_video(path, 1.0, 1.5)
    assert indices == numbers == list(range(25, 38))
    assert (times[0], decode_error) == (1.0, None)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264"])
@pytest.mark.parametrize("frame_rate", [12, Fraction(24000, 1001), Fraction(30000, 1001), 60])
def test_frame_times_follow_the_frame_rate(tmp_path, name, frame_rate):
    path = write_media_file(tmp_path / name, make_video(frame_rate=frame_rate))
    assert_decodes_fully(path, np.arange(FRAME_COUNT) / float(frame_rate))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_range_of_variable_rate_video_matches_full_decode(tmp_path, name):
    rng = np.random.default_rng(1)
    all_times = np.cumsum([0, *rng.choice([0.017, 0.033, 0.1, 0.7], 79, p=[0.4, 0.4, 0.15, 0.05])])
    options = {"x264-params": "keyint=12:open-gop=1:b-adapt=0"}
    path = write_media_file(tmp_path / name, make_video(80, times=all_times, options=options))
    assert_decodes_fully(path, all_times)
    for start in rng.uniform(0, all_times[-2], 12).round(3) + 0.0005:
        indices, numbers, times, decode_error = decode_video(path, start, start + 1)
        is_in_range = (all_times >= start) & (all_times < start + 1)
        assert indices == numbers == np.flatnonzero(is_in_range).tolist()
        assert times == pytest.approx(all_times[indices], abs=0.0011)
        assert decode_error is None


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"x264-params": "keyint=12:b-adapt=0"}),
        ("a.mkv", "libx264", {"x264-params": "keyint=12:open-gop=1:b-adapt=0"}),
        ("a.ts", "libx264", {"x264-params": "keyint=20:b-adapt=0:bframes=7"}),
        ("a.mp4", "libx265", {"g": "12"}),
        ("a.mov", "mpeg4", {"g": "12"}),
    ],
)
def test_pts_in_decoding_order_are_repaired(tmp_path, name, codec, options):
    video = make_video(codec=codec, options=options, has_decode_order_pts=True)
    path = write_media_file(tmp_path / name, video)
    with av.open(path) as container:
        assert np.diff([frame.pts for frame in container.decode()]).min() < 0
    assert_decodes_fully(path, FRAME_TIMES)
    for first in range(1, FRAME_COUNT - 5, 3):
        indices, numbers, times, _ = decode_video(path, first / 25 - 0.01, (first + 5) / 25 - 0.01)
        assert indices == numbers == list(range(first, first + 5))
        assert times == pytest.approx(FRAME_TIMES[numbers].tolist(), abs=0.0011)


def test_swapped_pts_of_remuxed_xvid_are_repaired(tmp_path):
    video = make_video(FRAME_COUNT - 1, codec="mpeg4", options={"g": "12"})
    source_path, path = write_media_file(tmp_path / "a.mp4", video), tmp_path / "swapped.mkv"
    with av.open(source_path) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        for reference, last_b_frame in zip(packets[1::3], packets[3::3], strict=True):
            reference.pts, last_b_frame.pts = last_b_frame.pts, reference.pts
        for packet in packets:
            packet.stream = stream
            output.mux(packet)
    assert_decodes_fully(path, FRAME_TIMES[:-1])
    for first in (11, 12, 13, 25):
        indices, numbers, *_ = decode_video(path, first / 25 - 0.01, (first + 5) / 25 - 0.01)
        assert indices == numbers == list(range(first, first + 5))


def test_real_file_with_pts_in_decoding_order_has_constant_frame_duration(shared_directory):
    with VideoReader(shared_directory / "clips/groups/012.mp4") as reader:
        times = [frame.time_seconds for frame in reader.read_frames(end_seconds=3)]
    assert times == pytest.approx((np.arange(72) * 1001 / 24000).tolist(), abs=1e-5)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv"])
def test_start_time_of_one_hour_is_subtracted(tmp_path, name):
    path = write_media_file(tmp_path / name, make_video(), retime=lambda time: time + 3600)
    assert_decodes_fully(path, FRAME_TIMES)
    assert decode_video(path, 1.0).indices[0] == 25
    with VideoReader(path) as reader:
        assert reader.header_duration_seconds == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("name", "expected_jump"), [("a.ts", 0), ("a.mkv", 500), ("a.mp4", 500)])
def test_timestamp_jump_is_removed_only_in_broadcast_format(tmp_path, name, expected_jump):
    video = make_video(options={"bf": "0"})
    path = write_media_file(tmp_path / name, video, retime=lambda time: time + 500 * (time >= 1))
    assert_decodes_fully(path, FRAME_TIMES + expected_jump * (FRAME_TIMES >= 1))


@pytest.mark.parametrize("name", ["a.ts", "a.mpg"])
def test_concatenated_recordings_keep_continuous_times_and_first_size(tmp_path, name):
    codec = "libx264" if name == "a.ts" else "mpeg2video"
    videos = [
        make_video(25, codec=codec),
        SyntheticVideo(make_numbered_images(25, 25, 256, 128), codec=codec),
    ]
    path = tmp_path / f"concatenated-{name}"
    path.write_bytes(b"".join(write_media_file(tmp_path / name, v).read_bytes() for v in videos))
    _, numbers, times, decode_error = decode_video(path)
    assert len(numbers) >= FRAME_COUNT - 1  # FFmpeg's MPEG-2 decoder drops a frame at a size change
    assert times == pytest.approx(FRAME_TIMES[numbers].tolist(), abs=0.0011)
    assert decode_error is None
    with VideoReader(path) as reader:
        assert {(f.display.width, f.display.height) for f in reader.read_frames()} == {(128, 64)}


@pytest.mark.parametrize("b_frame_count", ["0", "2"])
@pytest.mark.parametrize("bit_index", [16, 19, 25])  # 0.7 s, 5.8 s and 6 minutes
def test_one_corrupt_timestamp_shifts_no_frame(tmp_path, b_frame_count, bit_index):
    path = write_media_file(tmp_path / "a.ts", make_video(options={"bf": b_frame_count}))
    content = path.read_bytes()
    header_offset = [match.start() for match in re.finditer(b"\0\0\1\xe0", content)][21]
    has_dts = content[header_offset + 7] & 0x40
    # A 5-byte field has bits 29 to 15 in its second and third byte, above a marker bit.
    for field_offset in (9, 14) if has_dts else (9,):
        corrupt_content = bytearray(content)
        byte_offset, bit = divmod(bit_index - 14, 8)
        corrupt_content[header_offset + field_offset + 2 - byte_offset] ^= 1 << bit
        path.write_bytes(corrupt_content)
        assert_decodes_fully(path, FRAME_TIMES)


def test_repeated_pts_are_treated_as_missing(tmp_path):
    video = make_video(options={"bf": "0"})
    path = write_media_file(tmp_path / "a.mkv", video, retime=lambda _: 0)
    assert_decodes_fully(path, FRAME_TIMES)


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_video_within_longer_audio_keeps_its_times(tmp_path, name):
    path = write_media_file(tmp_path / name, make_video(times=FRAME_TIMES + 7), make_tone(12))
    assert_decodes_fully(path, FRAME_TIMES + 7)


def test_video_gap_with_continuing_audio_is_not_a_discontinuity(tmp_path):
    times = FRAME_TIMES + 15 * (FRAME_TIMES >= 1)
    video = make_video(times=times, options={"bf": "0"})
    path = write_media_file(tmp_path / "a.ts", video, make_tone(17, "mp2"))
    assert_decodes_fully(path, times, tolerance=0.04)  # encoder delay starts the audio early


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mkv", {"live": "1"}), ("a.mp4", {"movflags": "frag_keyframe+delay_moov"})],
)
def test_file_without_duration_or_frame_count_is_decoded(tmp_path, name, options):
    video = make_video(options={"g": "10"})
    path = write_media_file(tmp_path / name, video, make_tone(), options=options)
    assert_decodes_fully(path, FRAME_TIMES)
    assert decode_video(path, 1.0).numbers == list(range(25, FRAME_COUNT))


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_rotation_and_mirroring_are_applied(tmp_path, degrees, is_mirrored):
    expected = np.zeros((96, 64, 3), np.uint8)
    expected[8:40, 8:24] = 255
    stored = np.rot90(expected[:, ::-1] if is_mirrored else expected, -degrees // 90)
    video = SyntheticVideo([stored] * 2, rotation=(degrees, is_mirrored))
    with VideoReader(write_media_file(tmp_path / "a.mp4", video)) as reader:
        frame = next(reader.read_frames())
        assert (frame.display.width, frame.display.height) == (64, 96)
        assert np.abs(frame.to_gray((64, 96)) - expected[..., 0].astype(int)).mean() < 3
        assert frame.to_gray((8, 8), np.array([10, 10, 22, 38])).min() > 230


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_pixel_aspect_ratio_scales_display_width(tmp_path, name):
    attributes = {"sample_aspect_ratio": Fraction(4, 3)}
    video = SyntheticVideo(make_numbered_images(25, width=96), codec_attributes=attributes)
    with VideoReader(write_media_file(tmp_path / name, video)) as reader:
        assert next(reader.read_frames()).display.width == 128


@pytest.mark.parametrize(
    "video",
    [
        SyntheticVideo(make_numbered_images(3, 0, 131, 67), codec="libvpx-vp9"),
        SyntheticVideo(make_numbered_images(3, 0, 3840, 2160), options={"preset": "ultrafast"}),
        make_video(3, codec="mpeg2video", options={"flags": "+ildct+ilme"}),
        make_video(3, codec="ffv1", pixel_format="gray16le"),
        make_video(3, codec="ffv1", pixel_format="bgr0"),
    ],
    ids=["odd", "4K", "interlaced", "gray", "rgb"],
)
def test_read_frames_decodes_each_size_and_pixel_format(tmp_path, video):
    path = write_media_file(tmp_path / "a.mkv", video)
    assert_decodes_fully(path, FRAME_TIMES[:3])
    with VideoReader(path) as reader:
        display = next(reader.read_frames()).display
    assert (display.height, display.width) == video.images[0].shape[:2]


@pytest.mark.parametrize(
    ("name", "cover_options"),
    [
        ("a.mp4", COVER_ART),
        (
            "a.mkv",
            {"codec": "mjpeg", "pixel_format": "yuvj420p", "disposition": Disposition.default},
        ),
        ("a.mp4", {}),
    ],
)
def test_stream_selection_skips_larger_cover_art(tmp_path, name, cover_options):
    cover = SyntheticVideo(make_numbered_images(1, 200, 512, 512), **cover_options)
    assert_decodes_fully(write_media_file(tmp_path / name, cover, make_video()), FRAME_TIMES)


@pytest.mark.parametrize(("disposition", "first_number"), [(None, 100), (Disposition.default, 0)])
def test_stream_selection_prefers_default_and_then_larger(tmp_path, disposition, first_number):
    small = make_video(5, disposition=disposition)
    large = SyntheticVideo(make_numbered_images(5, 100, 256, 128))
    path = write_media_file(tmp_path / "a.mkv", small, large)
    assert decode_video(path).numbers[0] == first_number


def test_tags_with_invalid_utf8_are_accepted(tmp_path):
    path = write_media_file(tmp_path / "a.mkv", make_video(tags={"title": "cafe-title"}))
    path.write_bytes(path.read_bytes().replace(b"cafe-title", b"caf\xe9-title"))
    assert_decodes_fully(path, FRAME_TIMES)


@pytest.mark.parametrize(
    "name", ['it\'s "a" talk', "take:1", "-dash", "談話 разговор", "100%d", os.fsdecode(b"caf\xe9")]
)
def test_file_name_with_special_characters_is_opened(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = write_media_file(tmp_path / "a.mp4", make_video(3)).rename(f"{name}.mp4")
    assert_decodes_fully(path, FRAME_TIMES[:3])


def write_noisy_file(path, options=None):
    """Write 100 frames that compress poorly, so that most corrupted bytes belong to the video."""
    rng = np.random.default_rng(0)
    images = [i + rng.integers(0, 40, i.shape, np.uint8) for i in make_numbered_images(100)]
    codec = {".mpg": "mpeg2video", ".avi": "mpeg4"}.get(path.suffix, "libx264")
    video = SyntheticVideo(images, codec=codec, options={"g": "10", "bf": "0"})
    audio = SyntheticAudio(make_beeps(4, [(0, 4)], 44_100), 44_100, codec="libmp3lame")
    return write_media_file(path, video, audio, options=options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mov", {"movflags": "faststart", "write_tmcd": "1"}),
        ("a.mkv", None),
        ("a.avi", None),
        ("a.ts", None),
        ("a.mpg", None),
        ("a.flv", None),
    ],
)
@pytest.mark.parametrize("fraction", [0.55, 0.97])
def test_truncated_file_yields_its_frames_and_reports_the_end(tmp_path, name, options, fraction):
    path = write_noisy_file(tmp_path / name, options)
    assert decode_video(path).decode_error is None
    os.truncate(path, int(path.stat().st_size * fraction) | 1)
    _, numbers, times, decode_error = decode_video(path)
    assert numbers[:-1] == list(range(len(numbers) - 1))
    assert times[-1] == pytest.approx(4 * fraction, abs=0.3)
    reported_seconds = float(re.search(r"(?:near|at) ([\d.]+) s", decode_error)[1])
    assert reported_seconds == pytest.approx(times[-1], abs=0.3)
    assert decode_video(path, end_seconds=1.0).decode_error is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.mpg"])
def test_corrupt_block_is_reported_and_later_frames_keep_their_times(tmp_path, name):
    path = write_noisy_file(tmp_path / name)
    last_time = decode_video(path).times[-1]
    data = bytearray(path.read_bytes())
    start, stop = len(data) * 45 // 100, len(data) * 50 // 100
    data[start:stop] = bytes(stop - start)
    path.write_bytes(data)
    _, numbers, times, decode_error = decode_video(path)
    assert "corrupt near" in decode_error
    assert numbers[-1] == 99
    assert times[-1] == pytest.approx(last_time)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_scattered_corruption_is_reported_and_most_frames_are_recovered(tmp_path, name):
    """Six reads of 100 frames, each with 300 random bytes: about three in every frame."""
    path = write_noisy_file(tmp_path / name)
    expected_times = np.array(decode_video(path).times)
    original, rng = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(2)
    read_count = correct_time_count = correct_index_count = correct_image_count = 0
    for _ in range(6):
        data = original.copy()
        data[rng.integers(0, len(data), 300)] = rng.integers(0, 256, 300)
        path.write_bytes(data.tobytes())
        try:
            indices, numbers, times, decode_error = decode_video(path)
        except InputError as error:  # the header was corrupted
            assert name in str(error)
            continue
        assert (np.diff(times) > 0).all()
        assert indices == list(range(len(indices)))
        assert "corrupt near" in decode_error
        # (decoded, original) frames that have the same time.
        rows, original_indices = np.nonzero(abs(np.subtract.outer(times, expected_times)) < 0.0011)
        read_count += 1
        correct_time_count += len(rows)
        correct_index_count += (np.take(indices, rows) == original_indices).sum()
        correct_image_count += (np.take(numbers, rows) == original_indices).sum()
    # The lowest measured counts are 5, 490, 226 and 79. A lost frame lowers all later indices,
    # and a corrupt frame spoils the images up to the next keyframe.
    assert read_count >= 4
    assert correct_time_count >= 350
    assert correct_index_count >= 120
    assert correct_image_count >= 50


def test_unusable_files_raise_errors_that_name_the_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 100)
    os.mkfifo(tmp_path / "pipe.mp4")
    os.truncate(write_noisy_file(tmp_path / "header.mp4", {"movflags": "faststart"}), 300)
    write_media_file(tmp_path / "audio.mp4", make_tone(1, "aac"))
    causes = {
        "missing": "no such file",
        "empty": "is empty",
        "text": "not a video",
        "pipe": "not a regular file",
        "header": "header is corrupt",
        "audio": "no video stream",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.mp4: .*{cause}"):
            decode_video(tmp_path / f"{name}.mp4")


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "libmp3lame"), ("a.mp4", "aac")])
def test_audio_with_cover_art_has_no_video_stream(tmp_path, name, codec):
    path = write_media_file(tmp_path / name, make_tone(1, codec), make_video(1, **COVER_ART))
    with pytest.raises(NoVideoStreamError):
        VideoReader(path)


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlist_cannot_open_another_file(tmp_path, name, playlist):
    write_media_file(tmp_path / "other.ts", make_video(25))
    (tmp_path / name).write_text(playlist)
    with av.open(str(tmp_path / name)) as unrestricted:
        assert unrestricted.streams.video
    with pytest.raises(InputError, match="supported format"):
        decode_video(tmp_path / name)


def test_frame_size_above_8k_is_rejected_on_opening(tmp_path):
    path = tmp_path / "a.y4m"
    path.write_bytes(b"YUV4MPEG2 W12000 H8000 F25:1 C420\nFRAME\n")
    with pytest.raises(InputError, match="12000×8000; the limit"):
        VideoReader(path)


def test_duration_above_24_hours_is_rejected_unless_a_range_is_selected(tmp_path):
    def delay_last_frame(time):
        return time + 90_000 * (time > 0.05)

    video = make_video(3, options={"bf": "0"})
    path = write_media_file(tmp_path / "a.mkv", video, retime=delay_last_frame)
    with pytest.raises(InputError, match=r"25\.0 hours; the limit"):
        decode_video(path)
    assert decode_video(path, end_seconds=60).numbers == [0, 1]
    live_path = write_media_file(
        tmp_path / "b.mkv", video, retime=delay_last_frame, options={"live": "1"}
    )
    _, numbers, _, decode_error = decode_video(live_path)
    assert (numbers, decode_error) == ([0, 1], "reading stopped at the limit of 24 hours")
