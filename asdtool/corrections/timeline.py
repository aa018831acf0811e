"""The turns of a result under correction. Each operation changes only the turns that it names."""

from collections.abc import Iterable
from dataclasses import replace

from asdtool.corrections.turn_index import TurnIndex, TurnPredicate, clip_turn
from asdtool.intervals import Interval, IntervalLike, Turn, compute_duration, merge_turns
from asdtool.result import EditedInterval, Result
from asdtool.timeline.turns import find_face_intervals

_ALL_PEOPLE = ""  # not a valid name
_MAX_REMAINDER_SECONDS = 0.3  # the boundaries of one turn differ this much between two analyses


class CorrectedTimeline:
    """The turns that were computed from the analysis, and those that the user has set.

    Attributes:
        computed_turns: The computed turns that remain, under their speakers' current names.
        user_turns: The turns that the user has set.
    """

    def __init__(self, turns: list[Turn]) -> None:
        self.computed_turns, self.user_turns = TurnIndex(turns), TurnIndex()
        # The intervals in which only `user_turns` decides whether a person speaks.
        self._edited = TurnIndex()
        self._seen_intervals = {(turn.start, turn.end) for turn in turns if turn.seen}
        self._is_replaced = False

    def replace_turns(self, turns: list[Turn], analysed_range: Interval) -> None:
        """Make `turns` the only turns within `analysed_range`."""
        self.user_turns = TurnIndex(map(self._inherit_visibility, turns))
        self.computed_turns = TurnIndex()
        self._edited = TurnIndex([Turn(*analysed_range, _ALL_PEOPLE)])
        self._is_replaced = True

    def replace_computed_turns(self, turns: Iterable[Turn]) -> None:
        """Replace the computed turns by the parts of `turns` that the user has not edited."""
        self.computed_turns = TurnIndex()
        self.add_computed_turns(turns)

    def add_computed_turns(self, turns: Iterable[Turn]) -> None:
        """Add the parts of `turns` that the user has not edited."""
        for turn in turns:
            parts = TurnIndex([turn])
            for person in (turn.person, _ALL_PEOPLE):
                for interval in self._edited.find_turns(turn, person):
                    parts.extract_turns(interval)
            self.computed_turns.insert_turns(parts)

    def assign_interval(
        self, interval: Interval, person: str | None, target: str | None, is_whole_turn: bool
    ) -> None:
        """Transfer `interval` from `person` (None: everybody) to `target` (None: nobody)."""
        new_turns = [] if target is None else [self._inherit_visibility(Turn(*interval, target))]
        has_shifted_boundaries = is_whole_turn and all(
            (turn.start, turn.end) != interval for turn in self.find_turns(interval)
        )
        for speaker in {person} if target is None else {person, target}:
            if has_shifted_boundaries:
                self._remove_short_remainders(interval, speaker)
            self._clear_interval(interval, speaker)
        self.user_turns.insert_turns(new_turns, merge_adjacent=True)

    def rename_person(self, person: str, target: str) -> None:
        """Give `target` all turns of `person`, in addition to their own."""
        for index in (self.computed_turns, self.user_turns, self._edited):
            index.give_turns(index.extract_person(person), target)
        self._unmark_computed_turns(target)

    def reassign_interval(
        self,
        interval: Interval,
        person: str,
        target: str,
        should_reassign: TurnPredicate = lambda _: True,
    ) -> None:
        """Give `target` the parts of the turns of `person` in `interval` that `should_reassign`."""
        for index in (self.computed_turns, self.user_turns):
            index.give_turns(index.extract_turns(interval, person, should_reassign), target)
        edited = self._edited.find_turns(interval, person)
        self._edited.give_turns((clip_turn(turn, interval) for turn in edited), target)
        self._unmark_computed_turns(target, interval)

    def get_turns(self, person: str) -> list[Turn]:
        """Return the computed and user turns of `person`."""
        return self.computed_turns.get_turns(person) + self.user_turns.get_turns(person)

    def find_turns(self, interval: IntervalLike, person: str | None = None) -> list[Turn]:
        """Return the computed and user turns of `person` (None: everybody) that overlap."""
        indexes = self.computed_turns, self.user_turns
        return [turn for index in indexes for turn in index.find_turns(interval, person)]

    def apply_to(self, result: Result) -> Result:
        """Return `result` with these `turns` and `edited` intervals."""
        turns = [*self.computed_turns, *self._infer_visibility(result)]
        return replace(
            result,
            turns=sorted(TurnIndex(turns, merge_adjacent=not self._is_replaced)),
            edited=[
                EditedInterval(turn.start, turn.end, turn.person or None)
                for turn in merge_turns(self._edited)
            ],
        )

    def _clear_interval(self, interval: Interval, person: str | None) -> None:
        self.computed_turns.extract_turns(interval, person)
        self.user_turns.extract_turns(interval, person)
        self._edited.insert_turns([Turn(*interval, person or _ALL_PEOPLE)])

    def _remove_short_remainders(self, interval: Interval, person: str | None) -> None:
        """Clear the parts of computed turns that extend only slightly beyond `interval`."""
        for turn in self.computed_turns.find_turns(interval, person):
            for remainder in Interval(turn.start, interval.start), Interval(interval.end, turn.end):
                if 0 < compute_duration(*remainder) <= _MAX_REMAINDER_SECONDS:
                    self._clear_interval(remainder, turn.person)

    def _unmark_computed_turns(self, person: str, interval: Interval | None = None) -> None:
        """Exclude from the edited intervals of `person` their computed turns, after a transfer."""
        index = self.computed_turns
        for turn in index.find_turns(interval, person) if interval else index.get_turns(person):
            self._edited.extract_turns(turn, person)

    def _inherit_visibility(self, turn: Turn) -> Turn:
        """Clear `seen` if `turn` only repeats an audio-only turn."""
        audio_only = replace(turn, seen=False)
        return audio_only if audio_only in self.find_turns(turn, turn.person) else turn

    def _infer_visibility(self, result: Result) -> list[Turn]:
        """Return the user's turns, with `seen` cleared where the speaker is not visible.

        They must be on screen for half of a turn, or for any part of one that the analysis saw.
        """
        if not self.user_turns.people:
            return []
        faces, turns = TurnIndex(find_face_intervals(result)), []
        for turn in self.user_turns:
            parts = [clip_turn(face, turn) for face in faces.find_turns(turn, turn.person)]
            visible_seconds = sum(part.end - part.start for part in parts)
            is_visible = 2 * visible_seconds >= turn.end - turn.start or (
                bool(parts) and (turn.start, turn.end) in self._seen_intervals
            )
            turns.append(replace(turn, seen=turn.seen and is_visible))
        return turns
