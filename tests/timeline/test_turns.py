from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support.result_samples import FRAME_RATE, get_turn_tuples, make_face, make_result

from asdtool.intervals import Turn
from asdtool.result import OFFSCREEN
from asdtool.timeline.turns import MAX_PAUSE_SECONDS, apply_threshold, compute_turns


def test_compute_turns_fills_short_pause_and_splits_at_long_one():
    result = make_result(make_face("a", 0, 10, (1, 2), (2.28, 3), (3.6, 5)))
    assert get_turn_tuples(result) == [(1, 3, "a", True), (3.6, 5, "a", True)]


def test_compute_turns_discards_series_of_80_ms_activations():
    activations = [(time, time + 0.08) for time in np.arange(1, 5, 0.28)]
    assert make_result(make_face("a", 0, 10, *activations)).turns == []


def test_compute_turns_fills_repeated_score_dropouts():
    activations = [(time, time + 0.08) for time in np.arange(1, 2, 0.12)]
    assert get_turn_tuples(make_result(make_face("a", 0, 10, *activations))) == [
        (1, 2.04, "a", True)
    ]


def test_compute_turns_keeps_short_overlapping_backchannel():
    result = make_result(
        make_face("a", 0, 10, (1, 8)), make_face("b", 0, 10, (4, 4.2)), speech=[(1, 8)]
    )
    assert get_turn_tuples(result) == [(1, 8, "a", True), (4, 4.2, "b", True)]


def test_compute_turns_never_assigns_voice_to_visibly_silent_face():
    person, first_frame, scores = make_face("a", 0, 12, (1, 3))
    scores[3 * FRAME_RATE : 5 * FRAME_RATE], scores[5 * FRAME_RATE :] = 0.3, 0.02
    voices = [Turn(1, 5, "a"), Turn(8, 10, "a")]
    result = make_result((person, first_frame, scores), speech=[(1, 5), (8, 10)], voices=voices)
    assert get_turn_tuples(result) == [
        (1, 3, "a", True),
        (3, 5, "a", False),
        (8, 10, OFFSCREEN, False),
    ]


def test_compute_turns_marks_speech_after_last_frame_as_audio_only():
    result = make_result(
        make_face("a", 0, 4, (1, 4)), seconds=4, speech=[(1, 7)], voices=[Turn(1, 7, "a")]
    )
    extended_result = compute_turns(replace(result, source=replace(result.source, end=7.0)))
    assert get_turn_tuples(extended_result) == [(1, 4, "a", True), (4, 7, "a", False)]


def test_compute_turns_assigns_isolated_word_to_briefly_active_face():
    result = make_result(make_face("a", 0, 10, (4.12, 4.2)), speech=[(4, 4.4)])
    assert get_turn_tuples(result) == [(4, 4.4, "a", True)]


def test_compute_turns_keeps_speech_offscreen_when_face_is_active_for_80_ms():
    result = make_result(make_face("a", 0, 10, (4.12, 4.2)), speech=[(2, 7)])
    assert get_turn_tuples(result) == [(2, 7, OFFSCREEN, False)]


def test_compute_turns_continues_turn_across_shot_boundary():
    result = make_result(make_face("a", 0, 4, (1, 4)), make_face("a", 4, 8, (4.12, 6)))
    assert get_turn_tuples(result) == [(1, 6, "a", True)]


def test_compute_turns_assigns_remaining_speech_to_known_voice_or_offscreen():
    result = make_result(
        make_face("a", 0, 4, (1, 4)), speech=[(1, 7), (9, 12)], voices=[Turn(0, 6.8, "a")]
    )
    assert get_turn_tuples(result) == [
        (1, 4, "a", True),
        (4, 7, "a", False),
        (9, 12, OFFSCREEN, False),
    ]


def test_compute_turns_assigns_boundary_gaps_to_adjacent_turns():
    result = make_result(
        make_face("a", 0, 10, (1, 3)), make_face("b", 0, 10, (3.6, 6)), speech=[(0.7, 6.3)]
    )
    assert get_turn_tuples(result) == [(0.7, 3.3, "a", True), (3.3, 6.3, "b", True)]


def test_compute_turns_keeps_short_reply_of_another_voice_in_boundary_gap():
    result = make_result(
        make_face("a", 0, 10, (1, 3)), speech=[(1, 3.3)], voices=[Turn(3, 3.3, "b")]
    )
    assert get_turn_tuples(result) == [(1, 3, "a", True), (3, 3.3, "b", False)]


def test_compute_turns_prefers_face_to_voice_unless_two_voices_overlap():
    voices = [Turn(1, 3, "b"), Turn(3, 8, "a"), Turn(5, 6, "b")]
    result = make_result(make_face("a", 0, 10, (1, 8)), speech=[(1, 8)], voices=voices)
    assert get_turn_tuples(result) == [(1, 8, "a", True), (5, 6, "b", False)]


def test_apply_threshold_recomputes_turns():
    result = make_result(make_face("a", 0, 10, (1, 3), score=0.6), speech=[(1, 3)])
    assert get_turn_tuples(result) == [(1, 3, "a", True)]
    high_threshold_result = apply_threshold(result, 0.7)
    assert get_turn_tuples(high_threshold_result) == [(1, 3, OFFSCREEN, False)]


def test_compute_turns_uses_source_times_for_range_with_variable_frame_rate():
    result = make_result(make_face("a", 0, 0.2, (0.08, 0.2)), seconds=0.2)
    partial_result = replace(
        result,
        source=replace(result.source, start=60.0, end=62.5),
        first_frame=900,
        frame_times=np.array([60, 60.1, 60.15, 61, 62]),
        tracks=[replace(result.tracks[0], first_frame=900)],
    )
    assert get_turn_tuples(compute_turns(partial_result)) == [(60.15, 62.5, "a", True)]


@pytest.mark.parametrize("seed", range(25))
def test_compute_turns_covers_all_speech_without_overlap_within_one_person(seed):
    rng = np.random.default_rng(seed)

    def sample_intervals(count):
        return (
            np.sort(rng.choice(20 * FRAME_RATE, 2 * count, replace=False)).reshape(-1, 2)
            / FRAME_RATE
        )

    speech = (sample_intervals(12) + rng.uniform(0, 0.03)).round(3).tolist()
    voices = [
        Turn(*interval, person) for person in "ac" for interval in sample_intervals(3).tolist()
    ]
    faces = [make_face(person, 0, 20, *sample_intervals(rng.integers(1, 30))) for person in "ab"]
    for _, _, scores in faces:
        scores += np.repeat(rng.uniform(-0.3, 0.3, 20), FRAME_RATE)
    turns = make_result(*faces, speech=speech, voices=voices).turns

    assert turns == sorted(turns)
    assert all(0 <= turn.start < turn.end <= 20 for turn in turns)
    for start, end in speech:
        for time in np.arange(start + 0.0005, end, 0.011):
            assert any(turn.start <= time <= turn.end for turn in turns)
    for person in ("a", "b", "c", OFFSCREEN):
        for first, second in pairwise(turn for turn in turns if turn.person == person):
            gap = second.start - first.end
            assert gap > MAX_PAUSE_SECONDS or (gap == 0 and first.seen != second.seen)
