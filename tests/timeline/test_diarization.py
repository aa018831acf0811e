from dataclasses import replace
from pathlib import Path

import pytest
from support.result_samples import get_turn_tuples, make_face, make_result

from asdtool.errors import InputError
from asdtool.formats.rttm import read_diarization
from asdtool.intervals import Turn
from asdtool.result import SyncOffsets
from asdtool.timeline.attribution import SpeakerAttributor
from asdtool.timeline.diarization import match_speakers, merge_diarization
from asdtool.timeline.turns import apply_threshold
from asdtool.utils.logs import forward_logs


def test_merge_diarization_keeps_matched_person_when_offscreen():
    result = make_result(
        make_face("a", 0, 5, (1, 4)), make_face("b", 5, 10, (6, 9)), speech=[(1, 4), (6, 9)]
    )
    diarization = [Turn(1, 4, "S1"), Turn(6, 9, "S0"), Turn(11, 14, "S1"), Turn(16, 25, "S2")]
    expected = [(1, 4, "a", True), (6, 9, "b", True), (11, 14, "a", False)]
    merged = merge_diarization(result, diarization)
    assert get_turn_tuples(merged) == [*expected, (16, 20, "S2", False)]

    high_threshold_result = apply_threshold(merged, 0.95)
    assert [turn[:3] for turn in get_turn_tuples(high_threshold_result)] == [
        turn[:3] for turn in get_turn_tuples(merged)
    ]


def test_match_speakers_does_not_match_offscreen_interviewer_to_answering_face():
    result = make_result(make_face("a", 0, 20, (3, 19)))
    diarization = [Turn(0, 2, "host"), Turn(3, 19, "guest"), Turn(5, 9, "host")]
    assert match_speakers(result, diarization) == {"host": "host", "guest": "a"}
    assert (5, 9, "host", False) in get_turn_tuples(merge_diarization(result, diarization))


def test_match_speakers_gives_remaining_face_to_speaker_who_always_overlaps():
    result = make_result(make_face("a", 0, 20, (1, 15)), make_face("b", 0, 20, (5, 6)))
    diarization = [Turn(1, 15, "S0"), Turn(5, 6, "S1"), Turn(9, 10, "S2")]
    assert match_speakers(result, diarization) == {"S0": "a", "S1": "b", "S2": "S2"}


def test_match_speakers_maps_two_clusters_of_one_voice_to_one_person():
    result = make_result(make_face("a", 0, 20, (1, 15)))
    assert match_speakers(result, [Turn(1, 8, "S0"), Turn(8, 15, "S1")]) == {"S0": "a", "S1": "a"}


def test_match_speakers_does_not_match_narrator_to_face_active_for_600_ms():
    result = make_result(make_face("a", 5, 5.6, (5, 5.6)))
    assert match_speakers(result, [Turn(0, 20, "S0")]) == {"S0": "S0"}


def test_diarization_and_attribution_compensate_for_av_offset():
    result = replace(
        make_result(make_face("a", 0, 9, (1, 2)), make_face("b", 0, 9, (2, 3))),
        sync=SyncOffsets(0.8),
    )
    merged = merge_diarization(
        result, [Turn(1.8, 2.8, "S0"), Turn(2.8, 3.8, "S1"), Turn(9.8, 11, "S0")]
    )
    assert get_turn_tuples(merged) == [(1, 2, "a", True), (2, 3, "b", True), (9, 10.2, "a", False)]
    assert SpeakerAttributor(merged.turns, 0.8).find_speaker(2.2, 2.7) == "a"


@pytest.mark.parametrize("shift", [0, 2.5], ids=["video", "first audio sample"])
def test_diarization_times_may_use_either_clock(shift):
    result = make_result(make_face("a", 0, 9, (3, 5)), make_face("b", 0, 9, (5, 8)))
    result = replace(result, sync=SyncOffsets(audio_start_seconds=(2.5,)))
    rows = [(3, 5, "S0"), (5, 8, "S1"), (10, 11, "S0")]
    merged = merge_diarization(result, [Turn(a - shift, b - shift, name) for a, b, name in rows])
    assert get_turn_tuples(merged) == [(3, 5, "a", True), (5, 8, "b", True), (10, 11, "a", False)]


@pytest.mark.parametrize(
    ("file_id", "warning_count"), [("Jose\u0301_1", 0), ("waveform", 0), ("other", 1)]
)
def test_read_diarization_warns_about_id_of_another_recording(file_id, warning_count, tmp_path):
    path, messages = tmp_path / "a.rttm", []
    path.write_text(f"SPEAKER {file_id} 1 5 1 <NA> <NA> Zoe\u0308 <NA> <NA>\n", "utf-8")
    with forward_logs(messages.append):
        assert read_diarization(path, Path("José 1.mp4")) == [Turn(5, 6, "Zoë")]
    assert (
        messages
        == [f"{path}: the turns are those of other, and are used for José 1.mp4."] * warning_count
    )


def test_read_diarization_selects_recording_by_video_name(tmp_path):
    path = tmp_path / "all.rttm"
    line = "SPEAKER {} 1 {} 1 <NA> <NA> s <NA> <NA>\n"
    path.write_text(line.format("other", 1) + line.format("my_talk", 5))
    assert read_diarization(path, Path("my talk.mp4")) == [Turn(5, 6, "s")]
    with pytest.raises(InputError, match="none of its 2 recordings is called third"):
        read_diarization(path, Path("third.mp4"))
