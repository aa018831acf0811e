"""Time intervals and speaker turns, with set operations on them.

All times are in seconds, and every interval is half-open: it includes `start` and excludes `end`.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

from asdtool.timebase import TURN_TIME_DECIMALS


class IntervalLike(Protocol):
    """Any record with a start and an end, such as an `Interval` or a `Turn`."""

    @property
    def start(self) -> float: ...

    @property
    def end(self) -> float: ...


class Interval(NamedTuple):
    """A time interval. It is serialized as `[start, end]`."""

    start: float
    end: float


@dataclass(frozen=True, order=True)
class Turn:
    """An interval in which one person speaks. The field names are part of the result JSON.

    Attributes:
        start: Seconds from the start of the video.
        end: Seconds from the start of the video, exclusive.
        person: The speaker's name.
        seen: True if the speaker is visibly speaking, False if identified from audio only.
    """

    start: float
    end: float
    person: str
    seen: bool = True


def compute_duration(start: float, end: float) -> float:
    """Return `end - start` rounded to milliseconds, so that equal durations compare equal."""
    return round(end - start, TURN_TIME_DECIMALS)


def merge_intervals(intervals: Iterable[IntervalLike], max_gap: float = 0.0) -> list[Interval]:
    """Return the union of `intervals`, sorted, with gaps of up to `max_gap` seconds filled.

    Empty intervals are dropped.

    >>> merge_intervals([Interval(3, 4), Interval(0, 1), Interval(1.2, 2)], max_gap=0.5)
    [Interval(start=0, end=2), Interval(start=3, end=4)]
    """
    merged: list[Interval] = []
    for start, end in sorted((item.start, item.end) for item in intervals if item.end > item.start):
        if merged and compute_duration(merged[-1].end, start) <= max_gap:
            merged[-1] = Interval(merged[-1].start, max(merged[-1].end, end))
        else:
            merged.append(Interval(start, end))
    return merged


def merge_turns(turns: Iterable[Turn], max_gap: float = 0.0) -> list[Turn]:
    """Apply `merge_intervals` to each person's turns.

    Returns:
        The merged turns, sorted by start, all with `seen=True`. Turns that start together are
        ordered by the end of their first constituent turn, and then by person.
    """
    non_empty = sorted((turn for turn in turns if turn.end > turn.start), key=_get_sort_key)
    turns_by_person = defaultdict(list)
    for turn in non_empty:
        turns_by_person[turn.person].append(turn)
    merged_ends = {
        (person, start): end
        for person, person_turns in turns_by_person.items()
        for start, end in merge_intervals(person_turns, max_gap)
    }
    return [
        Turn(turn.start, end, turn.person)
        for turn in non_empty
        if (end := merged_ends.pop((turn.person, turn.start), None)) is not None
    ]


def _get_sort_key(turn: Turn) -> tuple[float, float, str]:
    return turn.start, turn.end, turn.person


def sweep_intervals(
    *layers: Iterable[IntervalLike],
) -> Iterator[tuple[float, float, list[set[str]]]]:
    """Split the timeline at every boundary in any layer, and report what is active in between.

    Yields:
        `(start, end, labels)` in time order, gaps included. `labels` has one set per layer: the
        person of each active `Turn`, and `""` for any other active interval.

    >>> list(sweep_intervals([Turn(0, 2, "Ada")], [Interval(1, 2)]))
    [(0, 1, [{'Ada'}, set()]), (1, 2, [{'Ada'}, {''}])]
    """
    events = defaultdict(list)
    for layer_index, intervals in enumerate(layers):
        for interval in intervals:
            label = interval.person if isinstance(interval, Turn) else ""
            events[interval.start].append((layer_index, label, 1))
            events[interval.end].append((layer_index, label, -1))
    active_counts: list[Counter[str]] = [Counter() for _ in layers]
    for start, end in pairwise(sorted(events)):
        for layer_index, label, increment in events[start]:
            active_counts[layer_index][label] += increment
            if not active_counts[layer_index][label]:
                del active_counts[layer_index][label]
        yield start, end, [set(counts) for counts in active_counts]


def subtract_intervals(
    intervals: Iterable[IntervalLike], excluded: Iterable[IntervalLike]
) -> list[Interval]:
    """Return the merged parts of `intervals` that no interval in `excluded` covers.

    >>> subtract_intervals([Interval(0, 5)], [Interval(1, 2)])
    [Interval(start=0, end=1), Interval(start=2, end=5)]
    """
    return merge_intervals(
        Interval(start, end)
        for start, end, (is_included, is_excluded) in sweep_intervals(intervals, excluded)
        if is_included and not is_excluded
    )


def select_overlapping[T: IntervalLike](
    items: Iterable[T], intervals: Iterable[IntervalLike]
) -> list[T]:
    """Return the `items` that overlap any of `intervals`, in their original order."""
    union = merge_intervals(intervals)
    starts, ends = [start for start, _ in union], [end for _, end in union]
    return [
        item for item in items if bisect_left(starts, item.end) > bisect_right(ends, item.start)
    ]
