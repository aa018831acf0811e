"""Only the streams and channels that contain the speech are selected."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import av
import numpy as np
import pytest
from support.example_video import (
    EXAMPLE_TURNS,
    EXAMPLE_VIDEO,
    SAMPLE_RATE,
    decode_video,
    delay_samples,
    get_reference_speaking_mask,
    read_excerpt,
)
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_numbered_images,
    write_media_file,
)

from asdtool.audio.source_selection import mix_selected_sources, open_audio_candidates
from asdtool.config import Settings, to_stored_settings
from asdtool.errors import InputError
from asdtool.media.analysed_audio import read_analysed_soundtrack
from asdtool.pipeline.audio_selection import select_sources_by_lip_sync
from asdtool.result import Microphone, SyncOffsets
from asdtool.utils.progress import ignore_progress
from asdtool.utils.temporary_store import TemporaryStore

DURATION_SECONDS = 8  # in this part of the example, each of its two people has one turn
TIMES = np.arange(DURATION_SECONDS * SAMPLE_RATE) / SAMPLE_RATE


def make_noise(level, seed=0):
    return np.random.default_rng(seed).normal(0, level, len(TIMES))


def make_music():
    frequencies = 220 * 2 ** (TIMES * 4 // 1 * 5 % 12 / 12)
    melody = np.exp(-3 * (TIMES % 0.25)) * (2 * (frequencies * TIMES % 1) - 1)
    return 0.3 * melody + make_noise(0.2) * np.exp(-20 * (TIMES % 0.5))


def make_timecode():
    """Return biphase mark code at 2000 bit/s, as a linear timecode generator produces it."""
    bits = np.random.default_rng(0).integers(2, size=2000 * DURATION_SECONDS)
    transitions = np.ravel([(1, bit) for bit in bits])
    return 0.5 * (-1.0) ** transitions.cumsum()[(TIMES * 4000).astype(int)]


def make_hum():
    return 0.3 * sum(np.sin(2 * np.pi * 50 * order * TIMES) / order for order in (1, 3, 5, 7))


def read_speech():
    return read_excerpt(0, DURATION_SECONDS)[1]


def read_dubbed_speech():
    """Return later turns of the example, timed so that each speaker dubs the other's lips."""
    return np.concatenate([read_excerpt(12.8, 2.4)[1]] * 2 + [read_excerpt(9.1, 3.2)[1]])


def make_pcm_stream(samples, **options):
    return SyntheticAudio(samples, codec="pcm_f32le", **options)


def write_streams(directory, *sources):
    return write_media_file(directory / "streams.mkv", *map(make_pcm_stream, sources))


def write_channels(directory, *sources):
    return write_media_file(directory / "channels.mkv", make_pcm_stream(np.array(sources)))


def compute_correlation(samples, expected):
    return np.corrcoef(samples, expected)[0, 1]


with_streams_and_channels = pytest.mark.parametrize(
    "write_sources", [write_streams, write_channels]
)


@pytest.fixture
def read_selection(bundled_annotator):
    """A function that returns a file's selected samples and their `Waveform`.

    A conflict is resolved by lip sync only if `face_video` is given.
    """
    models = bundled_annotator.loaded_models

    def read_selection(path, face_video=None, progress=ignore_progress, **overrides):
        settings, detector = (
            replace(bundled_annotator.settings, **overrides),
            models.voice_activity_detector,
        )
        with (
            TemporaryStore() as store,
            open_audio_candidates(path, settings, store, detector, None, progress) as candidates,
        ):
            is_selected = []
            if face_video and candidates.conflict:
                is_selected = select_sources_by_lip_sync(face_video, models, candidates.conflict)
            waveform = mix_selected_sources(candidates, store, is_selected)
            return waveform.read(0, len(TIMES)), waveform

    return read_selection


@with_streams_and_channels
@pytest.mark.parametrize(
    "make_interference",
    [make_music, make_timecode, make_hum, partial(make_noise, 0.1), partial(make_noise, 0)],
)
def test_selection_excludes_louder_source_without_speech(
    tmp_path, read_selection, write_sources, make_interference
):
    path = write_sources(tmp_path, make_interference(), read_speech() / 8)
    samples, waveform = read_selection(path)
    assert compute_correlation(samples, read_speech()) > 0.999
    assert not waveform.warnings


def test_selection_finds_single_speech_channel_among_many_streams(tmp_path, read_selection):
    speech = read_speech()
    stereo = [make_music(), make_hum()]
    surround = [
        make_timecode(),
        make_hum(),
        make_noise(0),
        make_noise(0.01),
        speech / 20,
        make_music(),
    ]
    streams = (make_pcm_stream(np.array(channels)) for channels in (stereo, surround))
    path = write_media_file(tmp_path / "a.mkv", *streams)
    samples, waveform = read_selection(path, start=1, end=7)
    assert waveform.microphones == (Microphone(1, 4),)
    analysed = slice(SAMPLE_RATE, 7 * SAMPLE_RATE)
    assert compute_correlation(samples[analysed], speech[analysed]) > 0.999


@with_streams_and_channels
@pytest.mark.parametrize("crosstalk", [0, 0.15])
def test_selection_amplifies_quiet_microphone(tmp_path, read_selection, write_sources, crosstalk):
    is_first_turn = np.less(TIMES, EXAMPLE_TURNS[0].end + 0.2)
    host, guest = read_speech() * is_first_turn, read_speech() * ~is_first_turn
    path = write_sources(tmp_path, host + crosstalk * guest, (guest + crosstalk * host) / 10)
    samples, waveform = read_selection(path)
    level_ratio = samples[~is_first_turn].std() / samples[is_first_turn].std()
    assert level_ratio == pytest.approx(1, abs=0.35)
    assert compute_correlation(samples, read_speech()) > 0.95
    assert not waveform.warnings


def test_selection_excludes_delayed_duplicate(tmp_path, read_selection):
    duplicate = delay_samples(read_speech(), 0.05) + make_noise(0.02)
    samples, _ = read_selection(write_streams(tmp_path, duplicate, read_speech()))
    assert compute_correlation(samples, read_speech()) > 0.999


def test_selection_uses_downmix_of_wide_stereo(tmp_path, read_selection):
    left, right = (read_speech() + make_noise(read_speech().std(), seed) for seed in (1, 2))
    _, waveform = read_selection(write_channels(tmp_path, left, right))
    assert waveform.microphones == (Microphone(0),)


def test_selection_runs_no_model_for_plain_stereo(tmp_path, bundled_annotator):
    path = write_channels(tmp_path, read_speech() + make_noise(0.001), 0.8 * read_speech())
    with (
        TemporaryStore() as store,
        open_audio_candidates(path, bundled_annotator.settings, store, None, None) as candidates,
    ):
        waveform = mix_selected_sources(candidates, store)
    assert waveform.microphones == (Microphone(0),)


def test_selection_mixes_all_streams_when_none_has_speech(tmp_path, read_selection):
    samples, _ = read_selection(write_streams(tmp_path, make_music(), make_hum()))
    assert compute_correlation(samples, make_music() + make_hum()) > 0.999


@pytest.mark.parametrize("tags", [{"language": "fra"}, {"title": "Commentary"}])
def test_selection_uses_tagged_stream_when_main_stream_has_no_speech(
    tmp_path, read_selection, tags
):
    main_stream = make_pcm_stream(make_music(), tags={"language": "eng"})
    tagged_stream = make_pcm_stream(read_speech(), tags=tags)
    _, waveform = read_selection(write_media_file(tmp_path / "a.mkv", main_stream, tagged_stream))
    assert waveform.microphones == (Microphone(1),)


@pytest.mark.parametrize(
    ("write_sources", "original_gain", "expected_warning"),
    [
        (write_streams, 0, "--audio-stream 0 selects it"),
        (write_channels, 0.2, "Channel 0 of audio stream 0"),
    ],
)
def test_lip_sync_excludes_untagged_dub_or_commentary(
    tmp_path, read_selection, write_sources, original_gain, expected_warning
):
    dub = read_dubbed_speech() + original_gain * read_speech()
    path = write_sources(tmp_path, dub, read_speech())
    samples, waveform = read_selection(path, face_video=EXAMPLE_VIDEO)
    assert compute_correlation(samples, read_speech()) > 0.999
    assert [expected_warning in warning for warning in waveform.warnings] == [True]


def test_conflict_selects_main_stream_without_faces_and_all_without_video(tmp_path, read_selection):
    path = write_streams(tmp_path, read_dubbed_speech(), read_speech())
    faceless_video = write_media_file(
        tmp_path / "faceless.mp4", SyntheticVideo(make_numbered_images(DURATION_SECONDS), 1)
    )
    assert read_selection(path, face_video=faceless_video)[1].microphones == (Microphone(0),)
    assert len(read_selection(path, face_video=path)[1].microphones) == 2
    assert read_selection(path, audio_stream=1)[1].microphones == (Microphone(1),)


def test_visual_only_tolerates_unsupported_audio_codec(tmp_path, bundled_annotator):
    video = SyntheticVideo(make_numbered_images(3))
    path = write_media_file(tmp_path / "a.mkv", video, make_pcm_stream(make_hum()))
    path.write_bytes(path.read_bytes().replace(b"A_PCM/FLOAT", b"A_NEW/FLOAT"))
    with pytest.raises(InputError, match="codec is not supported"):
        bundled_annotator.annotate(path)
    result = bundled_annotator.annotate(path, visual_only=True)
    assert (len(result.frame_times), result.source.has_audio) == (3, True)


def test_visual_only_ignores_damaged_audio(tmp_path, bundled_annotator):
    video, audio = SyntheticVideo(make_numbered_images(5)), SyntheticAudio(make_noise(0.1)[:16000])
    path = write_media_file(tmp_path / "a.mkv", video, audio)
    with av.open(path) as container:
        packet = bytes(list(container.demux(audio=0))[2])
    path.write_bytes(path.read_bytes().replace(packet, b"\xff" * len(packet)))
    assert bundled_annotator.annotate(path).source.damage
    assert bundled_annotator.annotate(path, visual_only=True).source.damage is None


def test_several_audio_files_are_aligned_separately_and_mixed(tmp_path, read_selection):
    speech = read_speech()
    is_first_turn = EXAMPLE_TURNS[1].start - 0.2 > TIMES
    camera_path = write_channels(tmp_path, speech / 5 + make_noise(0.002))
    microphones = speech * is_first_turn, (speech * ~is_first_turn)[2 * SAMPLE_RATE :]
    paths = [
        write_media_file(tmp_path / f"{index}.wav", make_pcm_stream(samples))
        for index, samples in enumerate(microphones)
    ]
    samples, waveform = read_selection(camera_path, audio=paths)
    shifts = {microphone.file: microphone.shift_seconds for microphone in waveform.microphones}
    assert shifts == {0: None, 1: pytest.approx(2, abs=0.006)} and waveform.warnings == ()
    assert compute_correlation(samples[: len(speech)], speech) > 0.95
    result = SimpleNamespace(
        settings=to_stored_settings(Settings(audio=paths)),
        source=SimpleNamespace(path=camera_path),
        microphones=waveform.microphones,
        sync=SyncOffsets(None, waveform.recorder_shift_seconds),
    )
    with TemporaryStore() as store:
        soundtrack = read_analysed_soundtrack(result, store, 0, None)
        assert compute_correlation(soundtrack.read(0, 3 * len(speech))[::3, 0], speech) > 0.95


@pytest.mark.parametrize(
    ("channel_gains", "selected_channels", "expected_gains"),
    [
        ([1, 2], [0], [1]),
        ([1, 2], [0, 1], [1, 2]),
        ([2, 0, 1, 0, 0, 0], [2], [2.707 / 3.414, 0.707 / 3.414]),
    ],
)
def test_soundtrack_isolates_single_channel_but_keeps_stereo_and_surround_mix(
    tmp_path, channel_gains, selected_channels, expected_gains
):
    stream = make_pcm_stream(np.outer(channel_gains, [0.1] * SAMPLE_RATE))
    result = SimpleNamespace(
        settings=to_stored_settings(Settings()),
        source=SimpleNamespace(path=write_media_file(tmp_path / "a.wav", stream)),
        microphones=[Microphone(0, channel) for channel in selected_channels],
        sync=SyncOffsets(None),
    )
    with TemporaryStore() as store:
        samples = read_analysed_soundtrack(result, store, 0, None).read(24_000, 24_001)[0]
    assert samples * 10 == pytest.approx(expected_gains, abs=0.01)


def test_external_audio_is_aligned_despite_timecode_channels(tmp_path, read_selection):
    camera_speech = read_excerpt(2, DURATION_SECONDS)[1] / 5 + make_noise(0.002)
    camera_path = write_channels(tmp_path, make_timecode(), camera_speech)
    external_stream = make_pcm_stream(np.array([read_speech() / 5, make_timecode()[::-1]]))
    external_path = write_media_file(tmp_path / "r.wav", external_stream)
    samples, waveform = read_selection(camera_path, audio=external_path)
    assert waveform.recorder_shift_seconds == pytest.approx(-2, abs=0.006)
    assert waveform.warnings == ()
    expected = read_speech()[2 * SAMPLE_RATE :]
    assert compute_correlation(samples[: 6 * SAMPLE_RATE], expected) > 0.999


@pytest.mark.parametrize(
    ("camera_generators", "cause"),
    [([], "has no audio"), ([make_music], "does not clearly contain the same")],
)
def test_external_audio_warns_when_alignment_fails(
    tmp_path, read_selection, camera_generators, cause
):
    streams = [make_pcm_stream(generate()) for generate in camera_generators]
    video = SyntheticVideo(make_numbered_images(3))
    camera_path = write_media_file(tmp_path / "c.mkv", video, *streams)
    external_path = write_media_file(tmp_path / "r.wav", make_pcm_stream(read_speech()))
    _, waveform = read_selection(camera_path, audio=external_path)
    assert waveform.recorder_shift_seconds == 0
    assert waveform.warnings[0].startswith(f"r.wav cannot be aligned with the video, which {cause}")


@pytest.mark.parametrize("start", [None, 190])
def test_reading_reports_progress_before_start(tmp_path, read_selection, start):
    stream = SyntheticAudio(np.zeros(200 * 8000), 8000, codec="pcm_u8")
    path, reports = write_media_file(tmp_path / "a.wav", stream), []
    read_selection(path, progress=lambda *report: reports.append(report), start=start)
    stages, completed, totals = zip(*reports, strict=True)
    assert (set(stages), set(totals)) == ({"Reading audio"}, {200})
    increments = np.diff([0, *completed, 200])
    assert 0 < increments.min() <= increments.max() < 35


def test_annotate_selects_speech_and_stores_enough_to_replay_external_audio(
    tmp_path, bundled_annotator
):
    images = [image[::2, ::2] for image in decode_video()[0][: DURATION_SECONDS * 25]]
    streams = make_pcm_stream(make_music()), make_pcm_stream(read_speech() / 8)
    camera_path = write_media_file(tmp_path / "a.mkv", SyntheticVideo(images), *streams)
    external_channels = np.array([make_hum(), read_excerpt(0.25, DURATION_SECONDS)[1]])
    external_path = write_media_file(tmp_path / "r.wav", make_pcm_stream(external_channels))

    result = bundled_annotator.annotate(camera_path)
    assert result.microphones == [Microphone(1)]
    for person in ("person_1", "person_2"):
        (track,) = (track for track in result.tracks if track.person == person)
        times = result.frame_times[track.first_frame : track.end_frame]
        assert (result.speaking(track) == get_reference_speaking_mask(person, times)).mean() > 0.9

    result = bundled_annotator.annotate(camera_path, audio=external_path, end=1)
    assert result.sync.recorder_shift_seconds == pytest.approx(0.24, abs=0.006)
    camera_path.unlink()
    with TemporaryStore() as store:
        soundtrack = read_analysed_soundtrack(result, store, 0, None)
        samples = soundtrack.read(0, 48_000 * DURATION_SECONDS)[::3, 0]
    assert compute_correlation(samples, read_speech()) > 0.99
