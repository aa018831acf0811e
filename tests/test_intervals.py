"""Seeded properties of the interval operations, checked against sets of whole seconds."""

from itertools import pairwise
from random import Random

import pytest

from asdtool.intervals import (
    Interval,
    Turn,
    merge_intervals,
    merge_turns,
    select_overlapping,
    subtract_intervals,
)


def make_turns(rng):
    starts = [rng.randrange(60) for _ in range(12)]
    return [Turn(start, start + rng.randint(1, 6), rng.choice("AB")) for start in starts]


def to_seconds(intervals):
    return {*range(interval.start, interval.end) for interval in intervals}


@pytest.mark.parametrize("seed", range(10))
def test_interval_operations_match_set_operations(seed):
    rng = Random(seed)
    first, second = make_turns(rng), make_turns(rng)
    union = merge_intervals(first)
    assert to_seconds(union) == to_seconds(first)
    assert all(earlier.end < later.start for earlier, later in pairwise(union))
    assert to_seconds(subtract_intervals(first, second)) == to_seconds(first) - to_seconds(second)
    expected = [turn for turn in first if to_seconds([turn]) & to_seconds(second)]
    assert select_overlapping(first, second) == expected


@pytest.mark.parametrize("seed", range(10))
def test_merge_turns_fills_gaps_within_each_person(seed):
    turns = make_turns(Random(seed))
    merged = merge_turns(turns, max_gap=2)
    assert [turn.start for turn in merged] == sorted(turn.start for turn in merged)
    for person in "AB":
        seconds = sorted(to_seconds(turn for turn in turns if turn.person == person))
        gaps = [Interval(a, b) for a, b in pairwise(seconds) if b - a <= 3]
        person_turns = [turn for turn in merged if turn.person == person]
        assert to_seconds(person_turns) == {*seconds} | to_seconds(gaps)
        assert all(later.start - earlier.end > 2 for earlier, later in pairwise(person_turns))
