"""The corrections of one command: validating each, anchoring it, and applying it."""

import logging
import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from asdtool.corrections.anchors import create_face_anchor
from asdtool.corrections.applier import CorrectionApplier
from asdtool.corrections.history import get_history, get_next_step
from asdtool.corrections.schema import Assignment, Correction, CorrectionRequest, Split
from asdtool.errors import SettingsError
from asdtool.intervals import Turn, sweep_intervals
from asdtool.result import OFFSCREEN, Result, Source
from asdtool.timebase import TIME_TOLERANCE_SECONDS, TURN_TIME_DECIMALS
from asdtool.timeline.turns import find_face_intervals
from asdtool.utils.text import normalize_name, sanitize_name

logger = logging.getLogger(__name__)

_MAX_LISTED_PEOPLE = 12  # in the error for an unknown person


class CorrectionTransaction:
    """A group of corrections that succeed or fail together, and are undone together.

    An invalid correction raises `SettingsError`, after which the transaction must be discarded.
    Messages are held back until `commit`.

    Args:
        result: The result to correct. It is not modified.
        applier: An applier to which the history of `result` has been applied.
    """

    def __init__(self, result: Result, applier: CorrectionApplier) -> None:
        self._result, self._applier = result, applier
        self._history, self._step = get_history(result), get_next_step(result)
        self._turn_intervals = {(turn.start, turn.end) for turn in result.turns}
        self._new_corrections: list[Correction] = []
        self._log_levels: dict[str, int] = {}  # by message
        self._request = CorrectionRequest()
        self._correction_id: str | None = None
        self._known_people = list(
            dict.fromkeys([*result.people, *result.speakers, *applier.list_people()])
        )

    def apply_request(self, request: CorrectionRequest) -> None:
        """Apply `request`. Renames come last, so that the rest can use the stored names."""
        self._request = request
        if request.turns is not None:
            self._replace_turns(request.turns)
        for assignment in request.assign:
            self._assign_interval(assignment)
        for split in sorted(request.split, key=lambda split: -split.time):
            self._split_track(split)
        for track_id, target in request.move.items():
            self._move_track(track_id, target)
        for track_id in request.drop_tracks:
            if self._check_track(track_id):
                self._anchor_and_apply(Correction("drop", track=track_id))
        for person in request.drop_people:
            if self._check_person(person, "drop"):
                self._anchor_and_apply(Correction("drop", person))
        for person, target in self._resolve_merges():
            self._anchor_and_apply(Correction("merge", person, to=target))
        self._rename_people()

    def apply_file_entry(self, correction: Correction) -> None:
        """Apply one line of a corrections file.

        A line with an id and anchors may come from another analysis, and is resolved by those
        anchors. Any other line is validated like a request.
        """
        action, person, target = correction.action, correction.person, correction.to
        if action == "assign":
            assert correction.start is not None and correction.end is not None
            _validate_interval(correction.start, correction.end, self._result.source)
        is_anchored = (person is None or person in correction.anchors) and (
            correction.track is None or correction.face_anchor is not None
        )
        if correction.id is None or not is_anchored:
            self._correction_id, self._known_people = correction.id, self._applier.list_people()
            self.apply_request(_to_request(correction))
            return
        if target is not None:
            _validate_name(target, is_face=action != "assign")
        if action == "rename":
            assert person is not None and target is not None
            if self._applier.has_name_conflict(person, target, correction.anchors):
                raise SettingsError(f"The name {target} is already assigned to another person.")
        correction = structs.replace(correction, step=self._step)
        self._new_corrections.append(correction)
        if not self._applier.apply_correction(correction):
            self._log_levels[correction.format_unmatched_warning()] = logging.WARNING

    def commit(self) -> Result:
        """Log the held messages, and return the corrected result.

        If the transaction only repeated earlier corrections and changed nothing, the original
        result is returned, so that running a command twice does not extend the history.
        """
        if not self._new_corrections:
            return self._result
        corrected = self._applier.build_result()
        previous = {repr(correction.strip_metadata()) for correction in self._history}
        is_repeated = all(
            correction.id is None and repr(correction.strip_metadata()) in previous
            for correction in self._new_corrections
        )
        if is_repeated and _get_output_state(corrected) == _get_output_state(self._result):
            return self._result
        for message, level in self._log_levels.items():
            logger.log(level, "%s", message)
        if any(correction.action in ("merge", "move") for correction in self._new_corrections):
            _warn_of_simultaneous_faces(self._result, corrected)
        return corrected

    def _anchor_and_apply(self, correction: Correction) -> None:
        applier, anchors = self._applier, {}
        for name in dict.fromkeys((correction.to, correction.person)):
            # A person whose identity changes needs all anchors. A sample identifies any other.
            is_complete = correction.action == "swap" or (
                name == correction.person and correction.action != "assign"
            )
            if name is not None and is_complete:
                anchors[name] = applier.create_anchors(name)
            elif name is not None and name != OFFSCREEN:
                anchors[name] = applier.sample_anchors(name)
        for name in dict.fromkeys(person for _, _, person, _ in correction.turns):
            anchors[name] = applier.create_anchors(name)
        track = None if correction.track is None else applier.tracks[correction.track]
        correction = structs.replace(
            correction,
            step=self._step,
            id=self._correction_id,
            face_anchor=None if track is None else create_face_anchor(applier.analysis, track),
            anchors={name: name_anchors for name, name_anchors in anchors.items() if name_anchors},
        )
        applier.apply_correction(correction)
        self._new_corrections.append(correction)

    # The parts of a request

    def _replace_turns(self, turns: Sequence[Turn]) -> None:
        source = self._result.source
        for turn in turns:
            if not (math.isfinite(turn.end - turn.start) and turn.start < turn.end):
                _validate_interval(turn.start, turn.end, source)
        outside = [turn for turn in turns if turn.end <= source.start or turn.start >= source.end]
        if outside and len(outside) == len(turns):
            _validate_interval(outside[0].start, outside[0].end, source)
        if outside:
            message = f"{len(outside)} of the turns are outside the analysed range."
            self._log_levels[message] = logging.WARNING
        people = {
            name: self._resolve_target(self._resolve_former_name(name), is_face=False)
            for name in dict.fromkeys(turn.person for turn in turns)
        }
        self._check_renamed_speaker(list(people.values()))
        rows = [
            (_round_time(turn.start), _round_time(turn.end), people[turn.person], bool(turn.seen))
            for turn in turns
        ]
        self._anchor_and_apply(Correction("turns", file=self._request.turns_file, turns=rows))

    def _check_renamed_speaker(self, speakers: list[str]) -> None:
        """Suggest a merge if a timeline lacks a speaker and has a new one, as after a rename."""
        missing = [name for name in self._result.speakers if name not in (*speakers, OFFSCREEN)]
        added = [name for name in speakers if name not in (*self._known_people, OFFSCREEN)]
        if missing and added and missing[0] not in self._request.merge:
            message = (
                f"{missing[0]} no longer speaks. If that is {added[0]}, "
                f"use --merge {shlex.quote(f'{missing[0]}={added[0]}')}."
            )
            self._log_levels[message] = logging.WARNING

    def _assign_interval(self, assignment: Assignment) -> None:
        start, end, target, person = assignment
        _validate_interval(start, end, self._result.source)
        start, end = round(start, TURN_TIME_DECIMALS), round(end, TURN_TIME_DECIMALS)
        if target is not None:
            target = self._resolve_target(target, is_face=False)
        if person is not None:
            stored_name = self._resolve_stored_name(person)
            if stored_name not in (target, OFFSCREEN) and not self._applier.has_person(stored_name):
                raise self._create_unknown_person_error(person)
            person = stored_name
        is_whole_turn = (start, end) in self._turn_intervals
        self._anchor_and_apply(
            Correction(
                "assign", person, start=start, end=end, to=target, is_whole_turn=is_whole_turn
            )
        )

    def _split_track(self, split: Split) -> None:
        track_id, time = split.track, round(split.time, TURN_TIME_DECIMALS)
        correction = Correction("split", track=track_id, start=time)
        if not self._check_track(track_id):
            return
        times = self._result.times(self._applier.tracks[track_id])
        if not times[0] < time - TIME_TOLERANCE_SECONDS <= times[-1]:
            if any(previous.strip_metadata() == correction for previous in self._history):
                return
            raise SettingsError(
                f"Track {track_id} runs from {times[0]:g} to {times[-1]:g} s, "
                f"so it cannot be split at {time:g} s."
            )
        self._anchor_and_apply(correction)
        tail_id = max(self._applier.tracks)
        self._log_levels[f"From {time:g} s on, track {track_id} is track {tail_id}."] = logging.INFO
        if split.to is not None:
            self._move_track(tail_id, split.to)

    def _move_track(self, track_id: int, target: str) -> None:
        target = self._resolve_target(target)
        if self._check_track(track_id) and self._applier.tracks[track_id].person != target:
            self._anchor_and_apply(Correction("move", track=track_id, to=target))

    def _resolve_merges(self) -> Iterator[tuple[str, str]]:
        """Yield each merged person with the final target of their chain of merges."""
        merges = {
            person: self._resolve_stored_name(target)
            for person, target in self._request.merge.items()
            if self._check_person(person, "merge") and person != target
        }
        if conflicts := merges.keys() & self._request.rename.keys():
            raise SettingsError(
                f"{min(conflicts)} is both merged and renamed. Rename the merge target instead."
            )
        for person in merges:
            chain = [person]
            while chain[-1] in merges:
                chain.append(merges[chain[-1]])
                if chain[-1] in chain[:-1]:
                    raise SettingsError(f"The merges form a cycle: {' = '.join(chain)}.")
            target = chain[-1]
            _validate_name(target)
            is_known = target in (*self._applier.list_people(), *self._known_people)
            if not is_known or target in self._request.drop_people:
                raise self._create_unknown_person_error(target)
            yield person, target

    def _rename_people(self) -> None:
        """Apply the renames as if simultaneously. A cycle of renames is recorded as swaps."""
        pending = {}
        for person, new_name in self._request.rename.items():
            _validate_name(new_name)
            if self._check_person(person, "rename") and person != new_name:
                pending[person] = new_name
        people = set(self._applier.list_people())
        final_names = (pending.get(person, person) for person in {*people, *pending})
        duplicates = set(_find_duplicates(map(normalize_name, final_names)))
        if conflicts := duplicates.intersection(map(normalize_name, pending.values())):
            raise SettingsError(
                f"Two people would be named {min(conflicts)}. If they are one person, use --merge."
            )
        while pending:
            unblocked = (person for person in pending if pending[person] not in pending)
            person = next(unblocked, next(iter(pending)))
            new_name = pending.pop(person)
            is_swap = new_name in pending
            self._anchor_and_apply(Correction("swap" if is_swap else "rename", person, to=new_name))
            if is_swap and (next_name := pending.pop(new_name)) != person:
                pending[person] = next_name

    # Resolving and validating names and track ids

    def _resolve_target(self, name: str, is_face: bool = True) -> str:
        _validate_name(name, is_face)
        name = self._resolve_stored_name(name)
        if name != OFFSCREEN and not self._applier.has_person(name):  # possibly a typing error
            message = f"{name} is a new {'person' if is_face else 'speaker'}."
            self._log_levels[message] = logging.WARNING
        return name

    def _resolve_stored_name(self, name: str) -> str:
        """Return the name that the person called `name` has before this request's renames."""
        known_people = self._known_people
        if name in known_people:
            return name
        people_by_normal_form = {
            normalize_name(person): person
            for person in [*self._applier.list_people(), *known_people]
        }
        if (normal_form := normalize_name(name)) in people_by_normal_form:
            return people_by_normal_form[normal_form]
        renames = self._request.rename
        if renames.get(name) in known_people:  # the same command has been run before
            return renames[name]
        return next((old for old in renames if renames[old] == name and old in known_people), name)

    def _resolve_former_name(self, name: str) -> str:
        """Apply earlier renames and merges to `name`, for a timeline exported before them."""
        for previous in self._history:
            is_renamed = previous.action in ("rename", "merge") and previous.person == name
            if is_renamed and name != OFFSCREEN and name not in self._known_people:
                name = previous.to or name
        return name

    def _check_track(self, track_id: int) -> bool:
        """Return whether the track exists, and raise unless a correction has removed it.

        Accepting a removed track lets a command be run twice.
        """
        dropped_tracks = self._result.uncorrected.dropped if self._result.uncorrected else []
        former_ids = {track.id for track in dropped_tracks} | {
            correction.track for correction in [*self._history, *self._new_corrections]
        }
        if track_id not in self._applier.tracks and track_id not in former_ids:
            raise SettingsError(
                f"There is no track {track_id}. The CSV's `track` column lists them."
            )
        return track_id in self._applier.tracks

    def _check_person(self, name: str, action: str) -> bool:
        """Return whether the person exists, and raise unless a correction has removed the name."""
        applier = self._applier
        if applier.create_anchors(name) if name == OFFSCREEN else name in applier.list_people():
            return True
        is_already_applied = any(
            (previous.action, previous.person) == (action, name) for previous in self._history
        )
        if not is_already_applied and name not in self._known_people:
            raise self._create_unknown_person_error(name)
        return False

    def _create_unknown_person_error(self, person: str) -> SettingsError:
        names = ", ".join(self._known_people[:_MAX_LISTED_PEOPLE]) or "none"
        if len(self._known_people) > _MAX_LISTED_PEOPLE:
            names += ", …"
        return SettingsError(f"Unknown person {person!r}. Known people: {names}.")


def _to_request(correction: Correction) -> CorrectionRequest:
    match correction:
        case Correction("rename", str(person), to=str(new_name)):
            return CorrectionRequest(rename={person: new_name})
        case Correction("merge", str(person), to=str(target)):
            return CorrectionRequest(merge={person: target})
        case Correction("move", track=int(track_id), to=str(target)):
            return CorrectionRequest(move={track_id: target})
        case Correction("split", track=int(track_id), start=float(time)):
            return CorrectionRequest(split=(Split(track_id, time, correction.to),))
        case Correction("drop", track=int(track_id)):
            return CorrectionRequest(drop_tracks=(track_id,))
        case Correction("drop", str(person)):
            return CorrectionRequest(drop_people=(person,))
        case Correction("assign", start=float(start), end=float(end)):
            assignment = Assignment(start, end, correction.to, correction.person)
            return CorrectionRequest(assign=(assignment,))
    raise SettingsError(f"A corrections file cannot contain the action `{correction.action}`.")


def _validate_name(name: str, is_face: bool = True) -> None:
    if name != sanitize_name(name):
        raise SettingsError(f"A name must be one line of text, not {name!r}.")
    if name == OFFSCREEN and is_face:
        raise SettingsError(
            f"The name {OFFSCREEN} is reserved for speech without a face. "
            "To remove a face, drop it."
        )


def _validate_interval(start: float, end: float, source: Source) -> None:
    if not (
        math.isfinite(end - start)
        and round(start, TURN_TIME_DECIMALS) < round(end, TURN_TIME_DECIMALS)
    ):
        raise SettingsError(f"An interval must end after it starts, but got {start:g}-{end:g} s.")
    if end <= source.start or round(source.end, TURN_TIME_DECIMALS) <= start:
        raise SettingsError(
            f"{start:g}-{end:g} s is outside the analysed range, {source.start:g}-{source.end:g} s."
        )


def _round_time(seconds: float) -> float:
    return round(float(seconds), TURN_TIME_DECIMALS)


def _get_output_state(result: Result) -> object:
    """Return the parts of `result` through which corrections affect the outputs."""
    return result.turns, result.edited, [(track.id, track.person) for track in result.tracks]


def _warn_of_simultaneous_faces(original: Result, corrected: Result) -> None:
    """Warn of each person who newly has two faces at once: a mirror, or more likely a mistake."""
    known_times = _find_simultaneous_faces(original).values()
    for person, time in _find_simultaneous_faces(corrected).items():
        if time not in known_times:
            logger.warning("%s now has two faces on screen at once, first at %.2f s.", person, time)


def _find_simultaneous_faces(result: Result) -> dict[str, float]:
    """Return the first time at which each person has two tracks."""
    # The sweep reports labels, so each track is labelled with its id.
    person_by_label = {str(track.id): track.person for track in result.tracks}
    labeled_tracks = [replace(track, person=str(track.id)) for track in result.tracks]
    intervals = find_face_intervals(replace(result, tracks=labeled_tracks))
    first_times: dict[str, float] = {}
    for start, _, (labels,) in sweep_intervals(intervals):
        for person in _find_duplicates(person_by_label[label] for label in labels):
            first_times.setdefault(person, start)
    return first_times


def _find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
