"""A mutable set of turns in which an edit costs a binary search, not a pass over all turns."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, KeysView
from dataclasses import replace
from operator import attrgetter

from asdtool.intervals import IntervalLike, Turn

type TurnPredicate = Callable[[Turn], bool]

_get_start, _get_end = attrgetter("start"), attrgetter("end")


class TurnIndex:
    """Each person's turns, sorted and disjoint. Iteration yields them person by person."""

    def __init__(self, turns: Iterable[Turn] = (), merge_adjacent: bool = False) -> None:
        self._turns_by_person: dict[str, list[Turn]] = {}
        self.insert_turns(sorted(turns), merge_adjacent)

    def __iter__(self) -> Iterator[Turn]:
        return (turn for turns in self._turns_by_person.values() for turn in turns)

    @property
    def people(self) -> KeysView[str]:
        """The people who have a turn."""
        return self._turns_by_person.keys()

    def get_turns(self, person: str, max_count: int | None = None) -> list[Turn]:
        """Return the first `max_count` (None: all) turns of `person`."""
        return self._turns_by_person.get(person, [])[:max_count]

    def find_turns(self, interval: IntervalLike, person: str | None = None) -> list[Turn]:
        """Return the whole turns of `person` (None: everybody) that overlap `interval`."""
        return [
            turn
            for name in (self.people if person is None else self.people & {person})
            for turn in self._turns_by_person[name][self._find_slice(name, interval)]
        ]

    def insert_turns(self, turns: Iterable[Turn], merge_adjacent: bool = False) -> None:
        """Add `turns`, merging one person's that overlap. The union is `seen` if any part is.

        With `merge_adjacent`, turns that share a boundary and the value of `seen` are merged too.
        """
        for turn in (turn for turn in turns if turn.start < turn.end):
            person_turns = self._turns_by_person.setdefault(turn.person, [])
            overlapping = self._find_slice(turn.person, turn)
            start_index, stop_index = overlapping.start, overlapping.stop
            if merge_adjacent and start_index > 0:
                start_index -= _is_continuation(person_turns[start_index - 1], turn)
            if merge_adjacent and stop_index < len(person_turns):
                stop_index += _is_continuation(turn, person_turns[stop_index])
            parts = [turn, *person_turns[start_index:stop_index]]
            start, end = min(map(_get_start, parts)), max(map(_get_end, parts))
            is_seen = any(part.seen for part in parts)
            person_turns[start_index:stop_index] = [Turn(start, end, turn.person, is_seen)]

    def extract_turns(
        self,
        interval: IntervalLike,
        person: str | None = None,
        should_extract: TurnPredicate = lambda _: True,
    ) -> list[Turn]:
        """Remove and return the parts of turns that lie within `interval`.

        Args:
            interval: The interval at whose boundaries the turns are cut.
            person: Whose turns to cut. None: everybody's.
            should_extract: Called with each part. If it returns False, that turn is left whole.
        """
        extracted = []
        for turn in self.find_turns(interval, person):
            part = clip_turn(turn, interval)
            if should_extract(part):
                extracted.append(part)
                remainders = replace(turn, end=part.start), replace(turn, start=part.end)
                person_turns = self._turns_by_person[turn.person]
                person_turns[self._find_slice(turn.person, turn)] = [
                    remainder for remainder in remainders if remainder.start < remainder.end
                ]
                if not person_turns:
                    del self._turns_by_person[turn.person]
        return extracted

    def extract_person(self, person: str) -> list[Turn]:
        """Remove and return all turns of `person`."""
        return self._turns_by_person.pop(person, [])

    def give_turns(self, turns: Iterable[Turn], person: str) -> None:
        """Add `turns` as turns of `person`."""
        self.insert_turns(replace(turn, person=person) for turn in turns)

    def _find_slice(self, person: str, interval: IntervalLike) -> slice:
        turns = self._turns_by_person[person]
        start_index = bisect_right(turns, interval.start, key=_get_end)
        return slice(start_index, bisect_left(turns, interval.end, start_index, key=_get_start))


def clip_turn(turn: Turn, interval: IntervalLike) -> Turn:
    """Return the part of `turn` within `interval`, which it must overlap."""
    return replace(turn, start=max(turn.start, interval.start), end=min(turn.end, interval.end))


def _is_continuation(previous: Turn, turn: Turn) -> bool:
    return (previous.end, previous.seen) == (turn.start, turn.seen)
