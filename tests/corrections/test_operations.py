"""Editing turns, undoing corrections, and transferring them to another analysis."""

import cProfile
import json
import pstats
import re
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from random import Random

import numpy as np
import pytest
from support.result_samples import FRAME_RATE, get_turn_tuples, make_face, make_result

import asdtool
from asdtool.corrections.history import get_history
from asdtool.corrections.operations import transfer_corrections
from asdtool.corrections.redaction import redact_names, restore_names, serialize_replaced_names
from asdtool.errors import InputError, SettingsError
from asdtool.intervals import Turn, merge_intervals
from asdtool.result import OFFSCREEN
from asdtool.timeline.turns import compute_turns
from asdtool.utils.logs import forward_logs

SPEECH = [(1, 4), (5, 8), (11, 13), (15, 17)]
COLUMN_PIXELS = 150


def make_analysis(*faces, voices=(), left_inset=0):
    """Each face is the index of its column in the frame, and then the arguments of `make_face`."""
    result = make_result(*(make_face(*arguments) for _, *arguments in faces), speech=SPEECH)
    tracks = []
    for track, (column, *_) in zip(result.tracks, faces, strict=True):
        left = float(COLUMN_PIXELS * column)
        boxes = np.tile([left + left_inset, 20, left + 100, 140], (len(track.scores), 1))
        tracks.append(replace(track, boxes=boxes))
    voices = [Turn(*voice, seen=False) for voice in voices]
    return compute_turns(replace(result, tracks=tracks, voices=voices))


# The person in column 0 has two identities, before and after a cut. Column 2 is a poster.
FIRST_ANALYSIS = make_analysis(
    (0, "person_1", 0, 10, (1, 4)),
    (1, "person_2", 0, 10, (5, 8)),
    (2, "person_3", 0, 14),
    (0, "person_4", 10, 14, (11, 13)),
    voices=[(15, 17, "offscreen_1")],
)
# The same video with other names and boxes, one fragmented track, and shifted turn boundaries.
SECOND_ANALYSIS = make_analysis(
    (2, "person_1", 0, 14),
    (1, "person_2", 0, 6, (4.88, 6)),
    (0, "person_4", 0, 10, (1, 4)),
    (1, "person_2", 6, 10, (6, 8.12)),
    (0, "person_3", 10, 14, (11, 13)),
    voices=[(15, 17, "offscreen_2")],
    left_inset=12,
)


def get_state(result):
    """Return everything that corrections can change, in a comparable form."""
    tracks = sorted(
        (
            track.id,
            track.person,
            track.first_frame,
            track.scores.tolist(),
            result.speaking(track).tolist(),
        )
        for track in result.tracks
    )
    return result.turns, tracks, result.corrections


def sum_speaking_seconds(result, person):
    tracks = [track for track in result.tracks if track.person == person]
    return sum(result.speaking(track).sum() for track in tracks) / FRAME_RATE


def get_columns(result):
    """Return the (column, person) pairs of the tracks."""
    return {(int(track.boxes[0, 0] // COLUMN_PIXELS), track.person) for track in result.tracks}


def write_and_read(result, directory):
    """Return `result` after a round trip through its JSON and its replaced names."""
    stored = asdtool.read_result(asdtool.write(redact_names(result), directory / "talk.asd.json"))
    return restore_names(stored, serialize_replaced_names(result) or "")


def test_assign_gives_interval_to_person_or_nobody_and_updates_frames():
    result = asdtool.correct(FIRST_ANALYSIS, assign=[(3, 6, "person_3"), (11, 12, None)])
    assert get_turn_tuples(result)[:4] == [
        (1, 3, "person_1", True),
        (3, 6, "person_3", True),
        (6, 8, "person_2", True),
        (12, 13, "person_4", True),
    ]
    seconds = [sum_speaking_seconds(result, f"person_{number}") for number in (1, 2, 3, 4)]
    assert seconds == [2, 2, 3, 1]


def test_adding_or_dropping_turn_does_not_affect_other_speakers():
    result = asdtool.correct(
        FIRST_ANALYSIS, add_turns=[(2, 6, "Host")], drop_turns=[(0, 6, "person_2")]
    )
    assert get_turn_tuples(result)[:3] == [
        (1, 4, "person_1", True),
        (2, 6, "Host", False),
        (6, 8, "person_2", True),
    ]


def get_speech(result, *people):
    return merge_intervals(turn for turn in result.turns if turn.person in people)


def test_identity_corrections_keep_stored_turns_that_recomputing_would_change():
    turns = [Turn(2, 4, "person_1"), Turn(5, 7, "person_2"), Turn(12, 13, "person_4")]
    turns += [Turn(15, 16, "person_1", seen=False), Turn(16, 17, OFFSCREEN, seen=False)]
    result = replace(FIRST_ANALYSIS, turns=turns)
    for correction, expected_names in (
        ({"merge": {"person_3": "person_1"}}, {}),
        ({"drop_people": ["person_3"]}, {}),
        ({"merge": {"person_4": "person_2"}}, {"person_4": "person_2"}),
        ({"move": {3: "Cy"}}, {"person_4": "Cy"}),
        ({"rename": {OFFSCREEN: "Host"}}, {OFFSCREEN: "Host"}),
    ):
        expected = [
            replace(turn, person=expected_names.get(turn.person, turn.person)) for turn in turns
        ]
        assert asdtool.correct(result, **correction).turns == expected
    dropped = asdtool.correct(result, drop_tracks=[1])
    assert dropped.turns == [turns[0], Turn(5, 7, OFFSCREEN, seen=False), *turns[2:]]


def test_merge_keeps_turn_of_target_where_turn_of_merged_person_was_deleted():
    result = asdtool.correct(FIRST_ANALYSIS, drop_turns=[(0, 6, "person_2")])
    merged = asdtool.correct(result, merge={"person_2": "person_1"})
    assert get_speech(merged, "person_1") == [(1, 4), (6, 8)]
    assert not merged.is_edited(merged.turns[0])


def test_new_correction_keeps_stored_turns_that_replaying_the_history_would_change():
    result = asdtool.correct(FIRST_ANALYSIS, merge={"person_4": "person_1"})
    result = replace(result, turns=[replace(result.turns[0], start=1.2), *result.turns[1:]])
    assert asdtool.correct(result, assign=[(15, 17, None)]).turns == result.turns[:-1]


def test_assigning_whole_turn_keeps_short_remainder_of_overlapping_turn():
    result = replace(FIRST_ANALYSIS, turns=[Turn(1, 5.2, "person_1"), Turn(5, 5.4, "person_2")])
    assigned = asdtool.correct(result, assign=[(1, 5.2, "person_1")])
    assert get_speech(assigned, "person_2") == [(5.2, 5.4)]


def test_undoing_first_turn_of_new_speaker_keeps_their_later_turn():
    result = asdtool.correct(FIRST_ANALYSIS, assign=[(15, 17, "Host"), (1, 2, "Host")])
    assert get_speech(asdtool.undo(result, 1), "Host") == [(1, 2)]


def test_merge_finds_target_who_has_only_assigned_turns_left():
    result = asdtool.correct(FIRST_ANALYSIS, assign=[(5, 8, "person_2")], drop_tracks=[1])
    merged = asdtool.correct(result, merge={"person_1": "person_2"})
    assert get_speech(merged, "person_2") == [(1, 4), (5, 8)]


def test_turn_with_short_unedited_part_is_not_edited():
    turn = Turn(1, 5, "person_1")
    result = replace(FIRST_ANALYSIS, turns=[turn])
    result = asdtool.correct(
        result, assign=[(1, 2.1, "person_1")], add_turns=[(2.9, 5, "person_1")]
    )
    assert result.turns == [turn] and not result.is_edited(turn)
    assert asdtool.correct(result, add_turns=[(2.1, 2.9, "person_1")]).is_edited(turn)


def test_split_and_undo_keep_landmarks():
    landmarks = np.arange(250 * 10.0).reshape(250, 5, 2)
    first_track, *other_tracks = FIRST_ANALYSIS.tracks
    tracks = [replace(first_track, landmarks=landmarks), *other_tracks]
    result = asdtool.correct(replace(FIRST_ANALYSIS, tracks=tracks), split=[(0, 2.4, None)])
    assert np.array_equal(result.tracks[-1].landmarks, landmarks[60:])
    assert np.array_equal(asdtool.undo(result).tracks[0].landmarks, landmarks)


def test_number_of_function_calls_is_linear_in_number_of_assignments():
    def count_calls(assignment_count):
        people = cycle(["person_1", "offscreen_1", "Host", None])
        times = np.linspace(0, 20, 2 * assignment_count).reshape(-1, 2).tolist()
        assignments = [(start, end, next(people)) for start, end in times]
        with cProfile.Profile() as profile:
            result = asdtool.correct(FIRST_ANALYSIS, assign=assignments)
            asdtool.undo(result, 1)
        return pstats.Stats(profile).total_calls

    assert count_calls(600) < 2.1 * count_calls(300)


def test_split_moves_later_frames_and_their_speech_to_target():
    result = asdtool.correct(FIRST_ANALYSIS, split=[(0, 2.4, "Cy")])
    assert get_turn_tuples(result)[:2] == [(1, 2.4, "person_1", True), (2.4, 4, "Cy", True)]
    assert [(track.id, track.first_frame, track.end_frame) for track in result.tracks[::4]] == [
        (0, 0, 60),
        (4, 60, 250),
    ]


@pytest.mark.parametrize(
    ("correction", "first_name", "second_name"),
    [
        ({"rename": {"offscreen_1": "Host"}}, "Host", "Host"),
        ({"merge": {"offscreen_1": "person_1"}}, "person_1", "person_4"),
    ],
)
def test_offscreen_speaker_is_renamed_or_merged_in_both_analyses(
    correction, first_name, second_name
):
    result = asdtool.correct(FIRST_ANALYSIS, **correction)
    assert get_turn_tuples(result)[-1] == (15, 17, first_name, False)
    transferred = asdtool.apply_corrections(SECOND_ANALYSIS, result)
    assert get_turn_tuples(transferred)[-1] == (15, 17, second_name, False)


def test_transfer_matches_faces_by_anchor(tmp_path):
    result = asdtool.correct(
        FIRST_ANALYSIS,
        merge={"person_4": "person_1"},
        rename={"person_2": "Bo"},
        drop_people=["person_3"],
    )
    result = asdtool.correct(result, assign=[(5, 8, "person_1")])
    result = asdtool.correct(result, rename={"person_1": "Ada"})
    transferred, unapplied = transfer_corrections(write_and_read(result, tmp_path), SECOND_ANALYSIS)
    assert get_columns(transferred) == {(0, "Ada"), (1, "Bo")} and not unapplied
    assert [turn[:3] for turn in get_turn_tuples(transferred)[:3]] == [
        (1, 4, "Ada"),
        (5, 8, "Ada"),
        (11, 13, "Ada"),
    ]
    assert sum_speaking_seconds(transferred, "Bo") == 0
    assert get_state(asdtool.undo(transferred, "all")) == get_state(SECOND_ANALYSIS)
    assert get_state(asdtool.apply_corrections(FIRST_ANALYSIS, transferred)) == get_state(result)


def test_transfer_separates_two_named_people_that_analysis_clusters_as_one():
    result = asdtool.correct(FIRST_ANALYSIS, rename={"person_1": "Ada", "person_4": "Cy"})
    analysis = make_analysis((0, "person_1", 0, 14, (1, 4), (11, 13)))
    tracks = asdtool.apply_corrections(analysis, result).tracks
    assert [(track.person, track.first_frame) for track in tracks] == [("Ada", 0), ("Cy", 250)]


def test_transferred_drop_keeps_speaker_that_analysis_clusters_with_poster():
    result = asdtool.correct(FIRST_ANALYSIS, drop_people=["person_3"])
    analysis = make_analysis((2, "person_1", 0, 14), (0, "person_1", 10, 14, (11, 13)))
    assert get_columns(asdtool.apply_corrections(analysis, result)) == {(0, "person_1")}


def test_unmatched_correction_is_reported_and_kept_for_next_analysis():
    result, messages = asdtool.correct(FIRST_ANALYSIS, rename={"person_2": "Bo"}), []
    analysis = make_analysis((0, "person_2", 0, 10, (1, 4)))
    with forward_logs(messages.append):
        transferred, unapplied = transfer_corrections(result, analysis)
    assert transferred.people == ["person_2"] and len(unapplied) == 1
    assert messages == [
        "Not applied, because nothing in this analysis matches its anchor: rename person_2 to Bo."
    ]
    assert (1, "Bo") in get_columns(asdtool.apply_corrections(SECOND_ANALYSIS, transferred))


def test_corrections_of_another_video_are_rejected():
    other_source = replace(SECOND_ANALYSIS.source, fingerprint="1" * 32)
    with pytest.raises(InputError, match="different content"):
        asdtool.apply_corrections(replace(SECOND_ANALYSIS, source=other_source), FIRST_ANALYSIS)


def test_undoing_early_correction_keeps_later_ones():
    result = asdtool.correct(FIRST_ANALYSIS, rename={"person_2": "Bo"})
    result = asdtool.correct(result, assign=[(1, 4, "Bo")])
    assert get_turn_tuples(asdtool.undo(result, 1))[0] == (1, 4, "person_2", True)
    with pytest.raises(SettingsError, match="no correction 3"):
        asdtool.undo(result, 3)


def test_redacted_result_has_only_current_names_and_can_be_corrected_and_replayed(tmp_path):
    result = make_analysis(
        (0, "Enrolled", 0, 10, (1, 4)),
        (1, "person_2", 0, 10, (5, 8)),
        (2, "person_3", 0, 14),
        (0, "person_4", 10, 14, (11, 13)),
        voices=[(1, 4, "Enrolled"), (15, 17, "offscreen_1")],
    )
    for correction in (
        {"rename": {"person_2": "Renamed", "person_3": "Dropped", "person_4": "Merged"}},
        {"assign": [(15, 16, "Renamed")], "drop_turns": [(0, 9, "Dropped")]},
        {"add_turns": [(18, 19, "Deleted")]},
        {"assign": [(18, 19, None)], "drop_people": ["Dropped"], "merge": {"Merged": "Enrolled"}},
        {"rename": {"Enrolled": "P01", "Renamed": "Interim"}},
        {"rename": {"Interim": "P02"}},
    ):
        result = asdtool.correct(result, **correction)
    path = asdtool.write(redact_names(result), tmp_path / "copy.asd.json")
    assert not re.search("Enrolled|Renamed|Interim|Dropped|Merged|Deleted", path.read_text())

    copy = asdtool.read_result(path)
    assert redact_names(copy) is copy
    history = [str(correction) for correction in get_history(copy)]
    assert {"rename person_2 to P02", "give 15.0-16.0 s to P02"} < set(history)
    assert history[-1] == "rename a former name to P02"
    assert get_state(asdtool.apply_corrections(asdtool.undo(copy, "all"), copy)) == get_state(copy)
    assert get_columns(asdtool.apply_corrections(SECOND_ANALYSIS, copy)) == {(0, "P01"), (1, "P02")}
    assert asdtool.correct(copy, rename={"P01": "P03"}).people == ["P03", "P02"]
    with pytest.raises(SettingsError, match=r"only in \.asdtool/"):
        asdtool.undo(copy)

    replaced_names = serialize_replaced_names(result)
    assert asdtool.undo(restore_names(copy, replaced_names)).people == ["P01", "Interim"]
    changed = asdtool.correct(copy, assign=[(1, 2, None)])
    assert restore_names(changed, replaced_names) is changed


def read_as_version_1(result, records, directory):
    """Store `result` as format version 1, with unanchored `records` as its history, and read it."""
    path = asdtool.write(result, directory / "old.asd.json")
    document = json.loads(path.read_text()) | {"format_version": 1, "corrections": records}
    del document["uncorrected"]
    path.write_text(json.dumps(document))
    return asdtool.read_result(path)


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_version_1_corrections_are_anchored_except_for_drop(is_saved_again, tmp_path):
    outcome = asdtool.correct(
        FIRST_ANALYSIS,
        rename={"person_1": "Bo", "person_2": "Ada"},
        merge={"person_4": "person_1"},
        drop_people=["person_3"],
    )
    records = [
        {"action": "drop", "person": "person_3"},
        {"action": "move", "track": 3, "to": "person_1"},
        {"action": "rename", "person": "person_1", "to": "Ada"},
        {"action": "rename", "person": "Ada", "to": "Bo"},
        {"action": "rename", "person": "person_2", "to": "Ada"},
    ]
    migrated = read_as_version_1(outcome, records, tmp_path)
    if is_saved_again:  # in the current format, with one correction that can be undone
        extended = write_and_read(asdtool.correct(migrated, assign=[(1, 2, None)]), tmp_path)
        assert extended.uncorrected.fixed == len(records)
        migrated = write_and_read(asdtool.undo(extended), tmp_path)
    with pytest.raises(SettingsError, match="Annotate the video again"):
        asdtool.undo(migrated)
    transferred, unapplied = transfer_corrections(migrated, SECOND_ANALYSIS)
    assert get_columns(transferred) == {(0, "Bo"), (1, "Ada"), (2, "person_1")}
    assert [record["action"] for record in unapplied] == ["drop"]

    outcome = asdtool.correct(FIRST_ANALYSIS, merge={"person_4": "person_1"})
    record = {"action": "merge", "person": "person_4", "to": "person_1"}
    migrated = read_as_version_1(outcome, [record], tmp_path)
    transferred, unapplied = transfer_corrections(migrated, SECOND_ANALYSIS)
    assert get_columns(transferred) == {(0, "person_4"), (1, "person_2"), (2, "person_1")}
    assert not unapplied


def sample_correction(result, rng):
    """Return random keyword arguments for `asdtool.correct`. They may be invalid for `result`."""
    people = sorted({*result.people, *result.speakers}) or ["Ada"]
    person, track_id = rng.choice(people), rng.choice(result.tracks or FIRST_ANALYSIS.tracks).id
    target = rng.choice([*people, "Ada", "Bo", "person_9"])
    start = rng.randrange(45) * 0.4
    end = start + rng.randrange(1, 9) * 0.4
    return rng.choice(
        [
            {"rename": {person: target}},
            {"merge": {person: target}},
            {"move": {track_id: target}},
            {"split": [(track_id, start, rng.choice([target, None]))]},
            {"drop_tracks": [track_id]},
            {"drop_people": [person]},
            {"assign": [(start, end, rng.choice([target, None]))]},
            {"add_turns": [(start, end, target)]},
            {"drop_turns": [(start, end, person)]},
            {"turns": [*result.turns[1:], Turn(start, end, target)]},
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_corrections_can_be_stored_undone_and_transferred(seed, tmp_path):
    rng, result = Random(seed), FIRST_ANALYSIS
    for _ in range(7):
        previous, correction = result, sample_correction(result, rng)
        with suppress(SettingsError):
            result = write_and_read(asdtool.correct(previous, **correction), tmp_path)
            for start, end, person in correction.get("assign", ()):
                speakers = {
                    turn.person
                    for turn in result.turns
                    if turn.start < end - 0.01 and start + 0.01 < turn.end
                }
                assert speakers == {person} - {None}
            for person, target in (correction.get("merge") or correction.get("rename", {})).items():
                assert get_speech(result, target) == get_speech(previous, person, target)
                for other in set(previous.speakers) - {person, target}:
                    assert get_speech(result, other) == get_speech(previous, other)
        if result.corrections != previous.corrections:
            assert get_state(asdtool.undo(result)) == get_state(previous)
    assert get_state(asdtool.apply_corrections(FIRST_ANALYSIS, result)) == get_state(result)
    redacted = redact_names(result)
    assert get_state(asdtool.apply_corrections(FIRST_ANALYSIS, redacted)) == get_state(redacted)
    transferred = write_and_read(asdtool.apply_corrections(SECOND_ANALYSIS, result), tmp_path)
    assert get_state(asdtool.undo(transferred, "all")) == get_state(SECOND_ANALYSIS)

    def get_named_columns(result):
        return {(column, name) for column, name in get_columns(result) if name in ("Ada", "Bo")}

    assert get_named_columns(transferred) == get_named_columns(result)
    assert OFFSCREEN not in transferred.people
