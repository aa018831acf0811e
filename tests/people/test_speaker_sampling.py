"""Selection of the speech that is embedded, and of its audio sources."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.result_samples import make_face, make_result
from support.synthetic_media import SyntheticAudio, make_beeps, write_media_file

from asdtool.intervals import Interval, Turn
from asdtool.people.speaker_sampling import sample_speakers, select_speech_intervals
from asdtool.result import Microphone, SyncOffsets


@pytest.mark.parametrize("seed", range(10))
def test_select_speech_intervals_uses_only_single_speaker_speech(seed):
    starts = np.sort(np.random.default_rng(seed).uniform(0, 50, 12)).round(2).tolist()
    people = ["a", "b", "offscreen_1", "offscreen"] * 3
    turns = [Turn(start, start + 4, person) for start, person in zip(starts, people, strict=True)]
    result = make_result(speech=[(5, 60)], seconds=60)
    selected = select_speech_intervals(replace(result, turns=turns, overlap=[Interval(20, 25)]))
    assert selected and "offscreen" not in selected
    for person, intervals in selected.items():
        assert 1 <= sum(end - start for start, end in intervals) <= 6.001
        for time in np.hstack([np.linspace(*interval) for interval in intervals]):
            assert {turn.person for turn in turns if turn.start <= time < turn.end} == {person}
            assert time > 5 and not 20 < time < 25


def find_peak_frequency(samples):
    return np.fft.rfftfreq(len(samples), 1 / 16_000)[abs(np.fft.rfft(samples)).argmax()]


@pytest.mark.parametrize(
    ("microphones", "sync", "expected_hz"),
    [
        ([Microphone(0)], SyncOffsets(), 300),
        ([Microphone(1, 1)], SyncOffsets(), 700),
        ([Microphone(0), Microphone(1, 0, gain=3.0)], SyncOffsets(), 500),
        ([Microphone(0)], SyncOffsets(offset_seconds=2.0), 900),
        ([Microphone(0)], SyncOffsets(recorder_shift_seconds=-2.0), 900),
        ([], SyncOffsets(offset_seconds=2.0), 900),  # no microphones: the sum of the main streams
    ],
)
def test_sample_speakers_reads_the_analysed_audio(tmp_path, microphones, sync, expected_hz):
    mono = make_beeps(4, [(0, 2)], frequency_hz=300) + make_beeps(4, [(2, 4)], frequency_hz=900)
    stereo = np.array([make_beeps(4, [(0, 4)], frequency_hz=hz) for hz in (500, 700)])
    path = write_media_file(tmp_path / "two.mkv", SyntheticAudio(mono), SyntheticAudio(stereo))
    result = make_result(make_face("a", 0, 2, (0, 2)), speech=[(0, 2)], video=path)
    fake_embedder = SimpleNamespace(embed_samples=find_peak_frequency)
    embeddings = sample_speakers(replace(result, microphones=microphones, sync=sync), fake_embedder)
    assert embeddings == {"a": [pytest.approx(expected_hz, abs=2)]}
