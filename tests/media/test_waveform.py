"""Audio of any kind of file is read at the correct time and level, from the correct streams."""

import os

import av
import numpy as np
import pytest
from av.stream import Disposition
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_beeps,
    make_numbered_images,
    write_media_file,
)

from asdtool.errors import InputError, NoVideoStreamError
from asdtool.media.audio_alignment import estimate_recorder_shift
from asdtool.media.metadata import group_audio_streams
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import read_waveform
from asdtool.utils.arrays import find_runs
from asdtool.utils.temporary_store import TemporaryStore

BEEPS = [(0.5, 1.0), (2.0, 2.6)]
MAIN_BEEPS, OTHER_BEEPS = [(0.5, 2.0), (6.0, 7.0)], [(3.0, 5.0)]


def assert_has_beeps(path, intervals, delay_seconds=0.0, **options):
    boundaries, decode_error = detect_beeps(path, **options)
    assert boundaries == to_approximate_boundaries(intervals, delay_seconds)
    assert decode_error is None


def detect_beeps(path, **options):
    """Return the start and end times of all beeps, and the decode error. Check their level too."""
    with TemporaryStore() as store:
        waveform = read_waveform(path, store, **options)
        windows = waveform.read(0, waveform.samples.stop // 160 * 160).reshape(-1, 160)
    levels = np.sqrt(np.square(windows).mean(axis=1))
    assert np.median(levels[levels > 0.06]) == pytest.approx(0.1, abs=0.015)
    return [index / 100 for run in find_runs(levels > 0.06) for index in run], waveform.decode_error


def to_approximate_boundaries(intervals, delay_seconds=0.0):
    return pytest.approx([time + delay_seconds for pair in intervals for time in pair], abs=0.021)


def make_pcm_audio(samples, **options):
    return SyntheticAudio(samples, codec="pcm_s16le", **options)


def make_video(frame_count, **options):
    return SyntheticVideo(make_numbered_images(frame_count), **options)


def read_first_frame_time(path):
    with VideoReader(path) as reader:
        return next(reader.read_frames()).time_seconds


@pytest.mark.parametrize(
    ("name", "codec", "sample_rate"),
    [
        ("a.mp4", "aac", 8_000),
        ("a.mp4", "aac", 96_000),
        ("a.mov", "pcm_s24le", 48_000),
        ("a.mkv", "libopus", 48_000),
        ("a.mkv", "flac", 22_050),
        ("a.avi", "pcm_u8", 11_025),
        ("a.ts", "ac3", 48_000),
        ("a.mpg", "mp2", 44_100),
    ],
)
def test_each_codec_and_sample_rate_is_synchronized_with_video(tmp_path, name, codec, sample_rate):
    video = make_video(75, codec="mpeg2video", options={"bf": "0"})
    audio = SyntheticAudio(make_beeps(3, BEEPS, sample_rate), sample_rate, codec=codec)
    path = write_media_file(tmp_path / name, video, audio)
    delay_seconds = read_first_frame_time(path)
    assert_has_beeps(path, BEEPS, delay_seconds)
    assert_has_beeps(path, BEEPS[1:], delay_seconds, start_seconds=2.4, end_seconds=2.9)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "pcm_s16le"),
        ("a.mp3", "libmp3lame"),
        ("a.m4a", "aac"),
        ("a.flac", "flac"),
        ("a.ogg", "libopus"),
        ("a.aiff", "pcm_s16be"),
    ],
)
def test_audio_only_file_is_read_and_has_no_video_stream(tmp_path, name, codec):
    path = write_media_file(tmp_path / name, SyntheticAudio(make_beeps(3, BEEPS), codec=codec))
    with av.open(path) as container:
        # LAME delays audio by 1105 samples, and some FFmpeg versions write less into the header.
        delay_seconds = 1105 / 16_000 - container.start_time / av.time_base if "mp3" in name else 0
    assert_has_beeps(path, BEEPS, delay_seconds)
    with pytest.raises(NoVideoStreamError, match=name):
        VideoReader(path)


@pytest.mark.parametrize(
    ("layout", "gains"),
    [
        ("stereo", [0, 1]),
        ("stereo", [1, -1]),
        ("stereo", [0.03, 0.03]),
        ("5.1", [0, 0, 1, 0, 0, 0]),
        ("5.1", [1, 1, 0, 0, 0, 0]),
        ("hexadecagonal", [0] * 15 + [1]),
    ],
)
def test_downmix_keeps_signal_of_any_channel_gain_and_polarity(tmp_path, layout, gains):
    audio = make_pcm_audio(np.outer(gains, make_beeps(3, BEEPS)), layout=layout)
    assert_has_beeps(write_media_file(tmp_path / "a.mkv", audio), BEEPS)


def test_surround_noise_does_not_mask_center_channel(tmp_path):
    samples = np.random.default_rng(0).normal(0, 0.08, (6, 48_000))
    samples[2] = make_beeps(3, BEEPS)
    assert_has_beeps(write_media_file(tmp_path / "a.wav", make_pcm_audio(samples)), BEEPS)


def test_non_finite_samples_become_silence(tmp_path):
    samples = make_beeps(3, BEEPS)
    samples[[100, 200]] = np.nan, np.inf
    path = write_media_file(tmp_path / "a.wav", SyntheticAudio(samples, codec="pcm_f32le"))
    assert_has_beeps(path, BEEPS)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(("start_seconds", "gap"), [(7, None), (0, (1.2, 1.8))])
def test_late_start_or_gap_does_not_shift_audio(tmp_path, name, start_seconds, gap):
    audio = SyntheticAudio(make_beeps(3, BEEPS), start_seconds=start_seconds, gap=gap)
    path = write_media_file(tmp_path / name, make_video(250), audio, retime=lambda t: t + 3600)
    assert_has_beeps(path, BEEPS, start_seconds + read_first_frame_time(path))


def test_audio_gap_with_continuing_video_is_not_a_discontinuity(tmp_path):
    beeps = [(0.5, 1), (15, 15.5)]
    audio = SyntheticAudio(make_beeps(16, beeps), gap=(2, 14))
    path = write_media_file(tmp_path / "a.ts", make_video(80, frame_rate=5), audio)
    assert_has_beeps(path, beeps, read_first_frame_time(path))


def test_concatenated_recordings_with_different_audio_formats_stay_synchronized(tmp_path):
    """In each recording, the audio is also shorter than the video."""
    audio_streams = [
        SyntheticAudio(np.tile(make_beeps(1.2, [(0.4, 0.8)], rate), (channel_count, 1)), rate)
        for rate, channel_count in [(48_000, 1), (44_100, 2), (48_000, 2)]
    ]
    video, path = make_video(50), tmp_path / "concatenated.ts"
    recordings = (write_media_file(tmp_path / "a.ts", video, audio) for audio in audio_streams)
    path.write_bytes(b"".join(recording.read_bytes() for recording in recordings))
    with VideoReader(path) as reader:
        times = [frame.time_seconds for frame in reader.read_frames()]
    assert len(times) == 150
    assert_has_beeps(path, [(times[first + 10], times[first + 20]) for first in (0, 50, 100)])


def test_corrupt_audio_is_reported_and_later_samples_keep_their_times(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.003, 48_000)
    path = write_media_file(tmp_path / "a.m4a", SyntheticAudio(make_beeps(3, BEEPS) + noise))
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    data[middle - 900 : middle] = bytes(900)
    path.write_bytes(data)
    boundaries, decode_error = detect_beeps(path)
    assert boundaries == to_approximate_boundaries(BEEPS)
    assert decode_error.startswith("the audio stream is corrupt near 1.")


def test_truncated_audio_is_reported(tmp_path):
    path = write_media_file(tmp_path / "a.wav", make_pcm_audio(make_beeps(3, BEEPS)))
    os.truncate(path, path.stat().st_size // 2)
    boundaries, decode_error = detect_beeps(path)
    assert boundaries == to_approximate_boundaries(BEEPS[:1])
    assert decode_error == "the file is truncated at 1.50 s"


@pytest.mark.parametrize(
    "metadata",
    [
        {"disposition": Disposition.comment},
        {"disposition": Disposition.dub | Disposition.default},
        {"disposition": Disposition.visual_impaired},
        {"tags": {"title": "Director's Commentary"}},
    ],
)
def test_tagged_commentary_or_dub_is_excluded_even_if_first(tmp_path, metadata):
    voice_over = make_pcm_audio(make_beeps(8, OTHER_BEEPS), **metadata)
    main_audio = make_pcm_audio(make_beeps(8, MAIN_BEEPS))
    path = write_media_file(tmp_path / "a.mkv", voice_over, main_audio)
    assert_has_beeps(path, MAIN_BEEPS)
    assert_has_beeps(path, OTHER_BEEPS, stream_index=0)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_group_audio_streams_separates_languages(tmp_path, name):
    streams = [
        SyntheticAudio(make_beeps(8, beeps), tags={"language": language})
        for beeps, language in [(MAIN_BEEPS, "eng"), (OTHER_BEEPS, "fra")]
    ]
    assert group_audio_streams(write_media_file(tmp_path / name, *streams)) == [[0], [1]]


def test_file_without_audio_gives_none_and_rejects_stream_index(tmp_path):
    path = write_media_file(tmp_path / "a.mp4", make_video(3))
    with TemporaryStore() as store:
        assert read_waveform(path, store) is None
        with pytest.raises(InputError, match="audio_stream=1 is out of range: the file has 0"):
            read_waveform(path, store, 1)


def make_syllables(seed, duration_seconds=12):
    boundaries = np.cumsum(np.random.default_rng(seed).uniform(0.05, 0.25, 16 * duration_seconds))
    return make_beeps(duration_seconds, boundaries.reshape(-1, 2))


def test_estimate_recorder_shift_is_zero_unless_audio_matches(tmp_path):
    def write_wav(name, samples):
        return write_media_file(tmp_path / f"{name}.wav", make_pcm_audio(samples))

    speech, noise = make_syllables(0), np.random.default_rng(0).normal(0, 0.02, 96_000)
    full_path = write_wav("full", speech)
    excerpt_path = write_wav("excerpt", speech[52_000:148_000] / 2 + noise)
    assert estimate_recorder_shift(full_path, excerpt_path) == pytest.approx(-3.25, abs=0.011)
    assert estimate_recorder_shift(excerpt_path, full_path) == pytest.approx(3.25, abs=0.011)
    for camera_path in (
        write_wav("unrelated", make_syllables(1)),
        write_wav("noise", noise),
        write_wav("silence", noise * 0),
        write_media_file(tmp_path / "no-audio.mp4", make_video(3)),
    ):
        assert estimate_recorder_shift(full_path, camera_path) == 0


@pytest.mark.parametrize(("shift", "beeps"), [(-1.5, [(0.5, 1.1)]), (4, [(4.5, 5), (6, 6.6)])])
def test_read_waveform_applies_shift(tmp_path, shift, beeps):
    path = write_media_file(tmp_path / "a.wav", make_pcm_audio(make_beeps(3, BEEPS)))
    assert_has_beeps(path, beeps, shift_seconds=shift)
    assert_has_beeps(path, beeps, shift_seconds=shift, start_seconds=beeps[0][0], end_seconds=7)
