"""Validating and applying the corrections of one request."""

import pytest
from support.result_samples import get_turn_tuples, make_conversation

from asdtool.corrections.operations import apply_request
from asdtool.corrections.schema import Assignment, CorrectionRequest
from asdtool.errors import SettingsError
from asdtool.intervals import Turn
from asdtool.result import OFFSCREEN
from asdtool.utils.logs import forward_logs

RESULT = make_conversation("a", "b", voices=[Turn(15, 17.5, "b")])


def get_corrected_speakers(**corrections):
    """Return the speaker of each turn after applying `corrections` to `RESULT`."""
    return [turn.person for turn in apply_request(RESULT, CorrectionRequest(**corrections)).turns]


def test_rename_applies_to_audio_only_turns_and_can_swap_names():
    assert get_corrected_speakers() == ["a", "b", "a", "b"]
    assert get_corrected_speakers(rename={"a": "b", "b": "a"}) == ["b", "a", "b", "a"]


@pytest.mark.parametrize("target", ["a", "Ada"])
def test_merge_joins_turns_and_warns_of_simultaneous_faces(target):
    messages = []
    with forward_logs(messages.append):
        merged = apply_request(RESULT, CorrectionRequest(merge={"b": target}, rename={"a": "Ada"}))
    assert get_turn_tuples(merged) == [
        (1, 6, "Ada", True),
        (11, 13, "Ada", True),
        (15, 17.5, "Ada", False),
    ]
    assert messages == ["Ada now has two faces on screen at once, first at 0.00 s."]


def test_move_reassigns_track_and_warns_of_new_person():
    assert get_corrected_speakers(move={2: "b"}) == ["a", "b", "b", "b"]
    messages = []
    with forward_logs(messages.append):
        moved = apply_request(RESULT, CorrectionRequest(move={1: "Cy"}))
    assert [turn.person for turn in moved.turns] == ["a", "Cy", "a", "Cy"]
    assert messages == ["Cy is a new person."]


def test_drop_keeps_speech_as_offscreen():
    assert get_corrected_speakers(drop_people=("b",)) == ["a", OFFSCREEN, "a", OFFSCREEN]
    assert get_corrected_speakers(drop_tracks=(2,)) == ["a", "b", OFFSCREEN, "b"]


def test_name_with_no_break_space_refers_to_same_person():
    result = apply_request(RESULT, CorrectionRequest(rename={"a": "Ada L"}))
    assigned = apply_request(result, CorrectionRequest(assign=(Assignment(7, 8, "Ada\xa0L"),)))
    assert assigned.speakers == ["Ada L", "b"]
    with pytest.raises(SettingsError, match="use --merge"):
        apply_request(result, CorrectionRequest(rename={"b": "Ada\xa0L"}))


def test_repeated_request_changes_nothing():
    request = CorrectionRequest(rename={"b": "Bo"}, move={2: "b"}, drop_tracks=(0,))
    once = apply_request(RESULT, request)
    twice = apply_request(once, request)
    assert (twice.turns, twice.corrections) == (once.turns, once.corrections)


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        ({"rename": {"c": "Cy"}}, "Unknown person 'c'. Known people: a, b."),
        ({"rename": {"a": "b"}}, "use --merge"),
        ({"rename": {"a": OFFSCREEN}}, "speech without a face"),
        ({"rename": {"a": "two\nlines"}}, "one line"),
        ({"merge": {"a": "c"}}, "Unknown person 'c'"),
        ({"merge": {"a": "b", "b": "a"}}, "cycle"),
        ({"merge": {"a": "b"}, "rename": {"a": "Ada"}}, "both merged and renamed"),
        ({"move": {9: "a"}}, "no track 9"),
        ({"drop_people": ("c",)}, "Unknown person"),
    ],
)
def test_invalid_request_raises_settings_error(corrections, message):
    with pytest.raises(SettingsError, match=message):
        apply_request(RESULT, CorrectionRequest(**corrections))


def test_stored_correction_has_stable_keys_in_stable_order():
    request = CorrectionRequest(move={2: "b"}, assign=(Assignment(1, 4, "b", "a"),))
    assign, move = apply_request(RESULT, request).corrections
    assert list(assign) == [
        "action",
        "person",
        "start",
        "end",
        "to",
        "whole_turn",
        "step",
        "places",
    ]
    assert list(move) == ["action", "track", "to", "step", "face", "places"]
    assert list(move["face"]) == ["start", "end", "track", "boxes"]
