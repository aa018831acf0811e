"""Applying corrections to an analysis in order, resolving each name and track by its anchors."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from heapq import nlargest
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

from asdtool.corrections.anchors import (
    ANCHOR_SAMPLE_SIZE,
    AnchorMatcher,
    TrackMatches,
    create_face_anchor,
    sample_anchors,
)
from asdtool.corrections.history import serialize_corrections
from asdtool.corrections.schema import Anchor, AnchorsByName, Correction
from asdtool.corrections.timeline import CorrectedTimeline
from asdtool.corrections.turn_index import TurnIndex, clip_turn
from asdtool.intervals import (
    Interval,
    IntervalLike,
    Turn,
    merge_intervals,
    select_overlapping,
    subtract_intervals,
)
from asdtool.result import OFFSCREEN, Result, Track, UncorrectedState, is_generated_name
from asdtool.timebase import TIME_TOLERANCE_SECONDS, TURN_TIME_DECIMALS
from asdtool.timeline.diarization import merge_diarization
from asdtool.timeline.turns import compute_turns

# Placeholders during a rename or a swap. A valid name has no line break.
_TEMPORARY_NAME, _SECOND_TEMPORARY_NAME = "\n", "\n\n"
_MAX_VOICE_BOUNDARY_ERROR_SECONDS = 0.5  # between two analyses
# A person is reassigned as a whole if the anchors match more than this fraction of their screen
# time. Dropping needs more: an analysis may cluster a poster with a speaker, who must be kept.
_MIN_REASSIGNED_FRACTION = 0.5
_MIN_DROPPED_FRACTION = 0.9


class CorrectionApplier:
    """The state of an analysis after the corrections that have been applied to it so far.

    Attributes:
        analysis: The analysis before those corrections.
        tracks: The corrected tracks, by id.
    """

    def __init__(self, analysis: Result) -> None:
        self.analysis = analysis
        self.tracks = {track.id: track for track in analysis.tracks}
        self._history: list[Correction] = []  # including those whose anchors matched nothing
        self._matcher = AnchorMatcher(analysis, analysis.tracks)
        self._new_track_ids = count(max(self.tracks, default=-1) + 1)
        self._original_track_ids: dict[int, int] = {}  # of the tracks that splits created
        self._dropped_tracks: list[Track] = []
        self._track_counts = Counter(track.person for track in analysis.tracks)
        self._speech, self._voices = analysis.speech, TurnIndex(analysis.voices)
        self._timeline = CorrectedTimeline(analysis.turns)
        # Caches by name, which keep a run of assignments linear. A change of identity clears them.
        self._anchor_samples: dict[str, list[Anchor]] = {}
        self._resolved_people: dict[str, tuple[list[Anchor] | None, str]] = {}
        self._user_names: set[str] = set()  # these identify a person without an anchor
        self._analysed_range = Interval(
            round(analysis.source.start, TURN_TIME_DECIMALS),
            round(analysis.source.end, TURN_TIME_DECIMALS),
        )

    def apply_correction(self, correction: Correction) -> bool:
        """Apply and record `correction`. Return False if nothing in this analysis matches it."""
        is_matched = self._dispatch_action(correction)
        self._history.append(correction)
        if correction.action != "assign":
            self._clear_caches()
        return is_matched

    def restore_turns(self, stored_turns: list[Turn]) -> None:
        """Continue from `stored_turns` if the replay differs, as for a result of an old release."""
        if self._history and self._build_timeline().turns != stored_turns:
            self._timeline.replace_computed_turns(stored_turns)

    def build_result(self) -> Result:
        """Return the corrected result, with its history and the state needed to undo it."""
        analysis = self.analysis
        if not self._history:
            return analysis
        return replace(
            self._build_timeline(),
            corrections=[*analysis.corrections, *serialize_corrections(self._history)],
            uncorrected=UncorrectedState(
                speech=analysis.speech,
                voices=analysis.voices,
                turns=analysis.turns,
                owners={track.id: track.person for track in analysis.tracks},
                parts=dict(self._original_track_ids),
                dropped=list(self._dropped_tracks),
                fixed=len(analysis.corrections),
            ),
        )

    def list_people(self) -> list[str]:
        """Return the names of the visible people, then of the other speakers except `OFFSCREEN`."""
        names = dict.fromkeys(name for people in self._list_name_sets() for name in people)
        return [name for name in names if name != OFFSCREEN]

    def has_person(self, name: str) -> bool:
        """Return whether any track, voice or turn has `name`."""
        return any(name in people for people in self._list_name_sets())

    def create_anchors(self, person: str) -> list[Anchor]:
        """Return anchors for the tracks of `person`, or for their speech if they have no track."""
        if tracks := self._list_tracks(person):
            return [create_face_anchor(self.analysis, track) for track in tracks]
        return [Anchor(*interval) for interval in self._find_speech(person)]

    def sample_anchors(self, person: str) -> list[Anchor]:
        """Return the longest few anchors of the tracks or else the voice of `person`."""
        if person not in self._anchor_samples:
            tracks = self._list_tracks(person)
            tracks = nlargest(ANCHOR_SAMPLE_SIZE, tracks, key=lambda track: len(track.scores))
            voice = merge_intervals(self._voices.get_turns(person))
            self._anchor_samples[person] = [
                create_face_anchor(self.analysis, track) for track in tracks
            ] or sample_anchors([Anchor(*interval) for interval in voice])
        if self._anchor_samples[person] or person in self._user_names:
            return self._anchor_samples[person]
        # The user's turns lie on other people's voices, so they are only the last resort.
        turns = self._timeline.user_turns.get_turns(person, ANCHOR_SAMPLE_SIZE)
        return [Anchor(turn.start, turn.end) for turn in turns]

    def has_name_conflict(self, person: str, new_name: str, anchors: AnchorsByName) -> bool:
        """Return whether the user has already given `new_name` to somebody other than `person`."""
        return self._is_user_name(new_name) and new_name not in self._match_people(person, anchors)

    # Actions. Each returns whether this analysis has a match for the correction.

    def _dispatch_action(self, correction: Correction) -> bool:
        anchors = correction.anchors
        match correction:
            case Correction("rename", str(person), to=str(new_name)):
                return self._apply_rename(person, new_name, anchors)
            case Correction("swap", str(first), to=str(second)):
                return self._apply_swap(first, second, anchors)
            case Correction("merge", str(person), to=str(target)):
                return self._apply_merge(person, target, anchors)
            case Correction("move", to=str(target)):
                return self._apply_move(correction.face_anchor, target, anchors)
            case Correction("split", start=time) if time is not None:
                return self._apply_split(correction.face_anchor, time)
            case Correction("drop"):
                return self._apply_drop(correction.person, correction.face_anchor, anchors)
            case Correction("assign", start=start, end=end) if (
                start is not None and end is not None
            ):
                return self._apply_assign(correction, self._clip_interval(start, end))
            case Correction("turns"):
                return self._apply_turns([Turn(*row) for row in correction.turns], anchors)
            case Correction("diarization"):
                turns = [Turn(start, end, person) for start, end, person, _ in correction.turns]
                return self._apply_diarization(turns, correction.threshold)
        raise ValueError(f"Invalid correction: {correction!r}.")

    def _apply_rename(self, person: str, new_name: str, anchors: AnchorsByName) -> bool:
        if not self._reassign_matches(person, anchors, _TEMPORARY_NAME):
            return False
        self._rename_person(_TEMPORARY_NAME, self._register_name(new_name))
        return True

    def _apply_swap(self, first: str, second: str, anchors: AnchorsByName) -> bool:
        is_first_matched = self._reassign_matches(first, anchors, _TEMPORARY_NAME)
        is_second_matched = self._reassign_matches(second, anchors, _SECOND_TEMPORARY_NAME)
        self._rename_person(_TEMPORARY_NAME, self._register_name(second))
        self._rename_person(_SECOND_TEMPORARY_NAME, self._register_name(first))
        return is_first_matched and is_second_matched

    def _apply_merge(self, person: str, target: str, anchors: AnchorsByName) -> bool:
        if resolved_target := self._resolve_person(target, anchors):
            return self._reassign_matches(person, anchors, resolved_target)
        return self._apply_rename(person, target, anchors)

    def _apply_move(self, face_anchor: Anchor | None, target: str, anchors: AnchorsByName) -> bool:
        if matches := self._match_face(face_anchor):
            target = self._resolve_target(target, anchors)
            for track_id, intervals in matches.items():
                self._move_track(self._extract_matched_part(track_id, intervals), target)
        return bool(matches)

    def _apply_split(self, face_anchor: Anchor | None, time: float) -> bool:
        matches = self._match_face(face_anchor)
        for track_id in matches:
            self._split_track(track_id, time)
        return bool(matches)

    def _apply_drop(
        self, person: str | None, face_anchor: Anchor | None, anchors: AnchorsByName
    ) -> bool:
        if person is not None:
            self._reassign_matches(person, anchors, None)
        for track_id, intervals in self._match_face(face_anchor).items():
            self._move_track(self._extract_matched_part(track_id, intervals), None)
        # An anchored drop also succeeds if this analysis does not have the false detection.
        return bool(face_anchor or anchors)

    def _apply_assign(self, correction: Correction, interval: Interval) -> bool:
        if interval.end <= interval.start:
            return False
        person, target, anchors = correction.person, correction.to, correction.anchors
        if target is not None:
            target = self._resolve_target(target, anchors)
        if person is not None:
            person = self._resolve_person(person, anchors) or target
            if person is None:
                return False
        self._timeline.assign_interval(interval, person, target, correction.is_whole_turn)
        return True

    def _apply_turns(self, turns: list[Turn], anchors: AnchorsByName) -> bool:
        speakers = list(dict.fromkeys(turn.person for turn in turns))
        # New names are registered first, because that can renumber another person.
        for speaker in speakers:
            self._resolve_target(speaker, anchors)
        people: dict[str, str] = {}
        for speaker in speakers:
            person = self._resolve_person(speaker, anchors) or speaker
            if person in people.values():  # this analysis has clustered two speakers as one
                person = self._find_unused_name(speaker)
                self._reassign_matches(speaker, anchors, person, distinct_from=people.values())
            people[speaker] = person
        turns = [
            Turn(*self._clip_interval(turn.start, turn.end), people[turn.person], turn.seen)
            for turn in turns
        ]
        self._timeline.replace_turns(turns, self._analysed_range)
        return True

    def _apply_diarization(self, turns: list[Turn], threshold: float | None) -> bool:
        if not turns:
            return False
        settings = replace(self.analysis.settings, threshold=threshold or self.analysis.threshold)
        current = compute_turns(replace(self._build_snapshot(), settings=settings))
        merged = merge_diarization(current, turns)
        self._speech, self._voices = merged.speech, TurnIndex(merged.voices)
        self._timeline.replace_computed_turns(compute_turns(self._build_snapshot()).turns)
        # The diarizer's voices have replaced the previous ones, so restore the user's names.
        for previous in self._history:
            match previous:
                case Correction("rename" | "merge", str(person), to=str(target)):
                    if _is_voice(previous.anchors.get(person, [])):
                        self._apply_merge(person, target, previous.anchors)
        return True

    # Resolving names and anchors

    def _resolve_person(self, name: str, anchors: AnchorsByName) -> str | None:
        """Return the current name of the person who had `name` when `anchors` were created."""
        if name == OFFSCREEN or self._is_user_name(name):
            return name
        if (cached := self._resolved_people.get(name)) and cached[0] == anchors.get(name):
            return cached[1]
        if seconds := self._match_people(name, anchors):
            person = max(seconds, key=seconds.__getitem__)
            self._resolved_people[name] = anchors.get(name), person
            return person
        return name if not is_generated_name(name) and self.has_person(name) else None

    def _resolve_target(self, name: str, anchors: AnchorsByName) -> str:
        """Resolve `name`, or else register it as a new person."""
        return self._resolve_person(name, anchors) or self._register_name(name)

    def _is_user_name(self, name: str) -> bool:
        return name in self._user_names and self.has_person(name)

    def _register_name(self, name: str) -> str:
        """Record `name` as the user's choice, and renumber any person it was generated for."""
        if is_generated_name(name) and name not in self._user_names and self.has_person(name):
            self._rename_person(name, self._find_unused_name(name))
        self._user_names.add(name)
        return name

    def _find_unused_name(self, name: str) -> str:
        used_names = {*self.list_people(), *self._user_names}
        if name not in used_names:
            return name
        stem = name.rpartition("_")[0] if is_generated_name(name) else name
        candidates = (f"{stem}_{number}" for number in count(1))
        return next(candidate for candidate in candidates if candidate not in used_names)

    def _match_face(self, anchor: Anchor | None) -> TrackMatches:
        return self._matcher.match_anchors([anchor] if anchor else [])

    def _match_people(self, name: str, anchors: AnchorsByName) -> dict[str, float]:
        """Return the seconds for which each face, or else each voice, matches `anchors[name]`."""
        name_anchors = anchors.get(name, [])
        face_seconds = self._sum_by_person(self._matcher.match_anchors(name_anchors))
        return face_seconds or self._match_voices(name, name_anchors)

    def _sum_by_person(self, matches: TrackMatches) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        for track_id, intervals in matches.items():
            seconds[self.tracks[track_id].person] += _sum_durations(intervals)
        return seconds

    def _match_voices(self, name: str, anchors: list[Anchor]) -> dict[str, float]:
        """Return the seconds for which each person speaks within the voice `anchors` of `name`."""
        intervals = merge_intervals(anchor for anchor in anchors if not anchor.boxes)
        seconds: dict[str, float] = defaultdict(float)
        for interval in intervals:
            indexes = self._voices, self._timeline.user_turns
            for turn in TurnIndex([*index.find_turns(interval) for index in indexes]):
                if turn.person != OFFSCREEN:
                    seconds[turn.person] += _sum_durations([clip_turn(turn, interval)])
        # An overlapping speaker matches equally well, so prefer the person with the same name.
        if name in seconds and seconds[name] > _sum_durations(intervals) / 2:
            return {name: seconds[name]}
        return seconds

    # Changing identities. A `target` of None drops the faces, and makes their voice `OFFSCREEN`.

    def _reassign_matches(
        self,
        name: str,
        anchors: AnchorsByName,
        target: str | None,
        distinct_from: Collection[str] = (),
    ) -> bool:
        """Give `target` everything that matches the anchors of `name`, and return whether any does.

        A person who matches for most of their screen time is reassigned as a whole, unless the user
        named them or they are in `distinct_from`. Otherwise only the matching parts are.
        """
        name_anchors = anchors.get(name, [])
        protected_names = {*self._user_names, *distinct_from} - {target}
        matches = self._matcher.match_anchors(name_anchors)
        matched_seconds = self._sum_by_person(matches)
        # After an undo, or in a file from an outdated report, the name may be another person's.
        is_same_person = name in matched_seconds or not matched_seconds
        if self._is_user_name(name) and name not in distinct_from and is_same_person:
            self._rename_person(name, target)
            return True
        if _is_voice(name_anchors):
            self._reassign_voice(name, name_anchors, target, protected_names)
            return True
        screen_seconds = self._sum_by_person(
            {track_id: [self._matcher.track_intervals[track_id]] for track_id in self.tracks}
        )
        min_fraction = _MIN_DROPPED_FRACTION if target is None else _MIN_REASSIGNED_FRACTION
        for person, seconds in matched_seconds.items():
            if seconds > min_fraction * screen_seconds[person] and person not in protected_names:
                self._rename_person(person, target)
        for track_id, intervals in matches.items():
            if track_id in self.tracks and self.tracks[track_id].person != target:
                self._move_track(self._extract_matched_part(track_id, intervals), target)
        return bool(matches)

    def _reassign_voice(
        self, name: str, anchors: list[Anchor], target: str | None, protected_names: Collection[str]
    ) -> None:
        """Give `target` each speaker who mostly matches `anchors`, then the remaining intervals."""
        speaker, timeline = target or OFFSCREEN, self._timeline
        anchored_intervals = merge_intervals(anchors)
        # Unassigned speech can lie on a known person's voice, who must not be reassigned with it.
        unassigned = self._find_speech(OFFSCREEN) if name == OFFSCREEN else []
        remaining = subtract_intervals(anchored_intervals, unassigned)
        unassigned_intervals = subtract_intervals(anchored_intervals, remaining)
        anchored_seconds = _sum_durations(anchored_intervals)
        matched_seconds = self._match_voices(name, [Anchor(*interval) for interval in remaining])
        for person in sorted(matched_seconds, key=lambda person: -matched_seconds[person]):
            speech = self._find_speech(person)
            uncovered = subtract_intervals(remaining, speech)
            covered_seconds = _sum_durations(remaining) - _sum_durations(uncovered)
            # If this analysis associates the voice with a face, the face is reassigned with it,
            # but is never dropped.
            is_visible = person in self._track_counts
            reference_seconds = _sum_durations(speech)
            if not is_visible:
                reference_seconds = min(reference_seconds, anchored_seconds)
            is_protected = person in protected_names or (is_visible and target is None)
            if not is_protected and covered_seconds > reference_seconds / 2:
                self._rename_person(person, target)
                remaining = [
                    interval
                    for interval in uncovered
                    if interval.end - interval.start > _MAX_VOICE_BOUNDARY_ERROR_SECONDS
                ]
        for interval in remaining:
            self._voices.extract_turns(interval)
            for person in {turn.person for turn in timeline.computed_turns.find_turns(interval)}:
                timeline.reassign_interval(interval, person, speaker, lambda turn: not turn.seen)
        for interval in remaining + unassigned_intervals:
            self._voices.extract_turns(interval, OFFSCREEN)
            self._voices.insert_turns([Turn(*interval, speaker, seen=False)])
            timeline.reassign_interval(interval, OFFSCREEN, speaker)

    def _rename_person(self, person: str, target: str | None) -> None:
        """Rename `person` everywhere. If `target` already exists, they get the turns of both."""
        if person == target:
            return
        for track in self._list_tracks(person):
            self._set_track_person(track, target)
        self._voices.give_turns(self._voices.extract_person(person), target or OFFSCREEN)
        if target is None:
            self._recompute_turns(self._timeline.computed_turns.extract_person(person))
        self._timeline.rename_person(person, target or OFFSCREEN)
        self._user_names.discard(person)
        self._clear_caches()

    def _move_track(self, track_id: int, target: str | None) -> None:
        """Move a track with the voice during its speech; a person's last track, with all of it."""
        track, interval = self.tracks[track_id], self._matcher.track_intervals[track_id]
        if track.person == target:
            return
        times, is_speaking = self.analysis.times(track), track.scores >= self.analysis.threshold

        def is_mostly_speaking(turn: Turn) -> bool:
            boundaries = np.array([turn.start, turn.end]) - TIME_TOLERANCE_SECONDS
            start_index, stop_index = times.searchsorted(boundaries)
            return bool(2 * is_speaking[start_index:stop_index].sum() > stop_index - start_index)

        self._set_track_person(track, target)
        person, computed_turns = track.person, self._timeline.computed_turns
        is_last_track = person not in self._track_counts
        if target is None and is_last_track:  # the user's turns keep their name
            self._voices.give_turns(self._voices.extract_person(person), OFFSCREEN)
            self._recompute_turns(computed_turns.extract_person(person))
        elif target is None:
            self._recompute_turns(
                computed_turns.extract_turns(interval, person, attrgetter("seen"))
            )
        elif is_last_track:
            self._rename_person(person, target)
        else:
            voice = self._voices.extract_turns(interval, person, is_mostly_speaking)
            self._voices.give_turns(voice, target)
            self._timeline.reassign_interval(interval, person, target, is_mostly_speaking)

    def _recompute_turns(self, removed_turns: list[Turn]) -> None:
        """Recompute the turns within the `removed_turns` of a dropped face, and nowhere else."""
        if not removed_turns:
            return
        intervals = merge_intervals(removed_turns)
        track_intervals = self._matcher.track_intervals
        nearby = set(select_overlapping(track_intervals.values(), intervals))
        speech = select_overlapping(self._speech, intervals)
        excerpt = replace(
            self.analysis,
            tracks=[track for track in self.tracks.values() if track_intervals[track.id] in nearby],
            speech=speech,
            voices=sorted(select_overlapping(self._voices, speech)),
        )
        turns = TurnIndex(compute_turns(excerpt).turns)
        self._timeline.add_computed_turns([*turns.extract_turns(part) for part in intervals])

    def _set_track_person(self, track: Track, target: str | None) -> None:
        self._clear_caches()
        self._track_counts[track.person] -= 1
        if not self._track_counts[track.person]:
            del self._track_counts[track.person]
        if target is None:
            self._dropped_tracks.append(self.tracks.pop(track.id))
            self._matcher.remove_track(track.id)
        else:
            self.tracks[track.id] = replace(track, person=target)
            self._track_counts[target] += 1

    def _extract_matched_part(self, track_id: int, intervals: list[Interval]) -> int:
        """Return the id of a track that spans only `intervals`, splitting `track_id` if needed.

        If `intervals` cover more than half of the track, it is not split.
        """
        track_seconds = _sum_durations([self._matcher.track_intervals[track_id]])
        if _sum_durations(intervals) > track_seconds / 2:
            return track_id
        # The end is split off first, because the earlier part of a split keeps `track_id`.
        self._split_track(track_id, max(interval.end for interval in intervals))
        return self._split_track(track_id, min(interval.start for interval in intervals))

    def _split_track(self, track_id: int, time: float) -> int:
        """Return the id of the part from `time` on, or `track_id` if `time` is not inside it."""
        track = self.tracks[track_id]
        index = int(self.analysis.times(track).searchsorted(time - TIME_TOLERANCE_SECONDS))
        if not 0 < index < len(track.scores):
            return track_id
        tail = replace(
            _slice_track(track, slice(index, None)),
            id=next(self._new_track_ids),
            first_frame=track.first_frame + index,
        )
        self._original_track_ids[tail.id] = self._original_track_ids.get(track_id, track_id)
        self.tracks |= {track_id: _slice_track(track, slice(index)), tail.id: tail}
        self._track_counts[track.person] += 1
        self._matcher = AnchorMatcher(self.analysis, self.tracks.values())
        return tail.id

    # Views of the current state

    def _build_snapshot(self) -> Result:
        """Return the analysis with the corrected tracks, speech and voices, but its own turns."""
        tracks, voices = list(self.tracks.values()), sorted(self._voices)
        return replace(self.analysis, tracks=tracks, speech=self._speech, voices=voices)

    def _build_timeline(self) -> Result:
        """Return the snapshot with the corrected turns, but without the history."""
        return self._timeline.apply_to(self._build_snapshot())

    def _clear_caches(self) -> None:
        self._anchor_samples.clear()
        self._resolved_people.clear()

    def _list_tracks(self, person: str) -> list[Track]:
        return [track for track in self.tracks.values() if track.person == person]

    def _find_speech(self, person: str) -> list[Interval]:
        """Return the union of the turns and, except for `OFFSCREEN`, the voice of `person`."""
        voice = [] if person == OFFSCREEN else self._voices.get_turns(person)
        return merge_intervals(voice + self._timeline.get_turns(person))

    def _list_name_sets(self) -> list[Collection[str]]:
        indexes = self._voices, self._timeline.user_turns, self._timeline.computed_turns
        return [self._track_counts, *(index.people for index in indexes)]

    def _clip_interval(self, start: float, end: float) -> Interval:
        return Interval(max(start, self._analysed_range.start), min(end, self._analysed_range.end))


def _is_voice(anchors: list[Anchor]) -> bool:
    return bool(anchors) and not anchors[0].boxes


def _sum_durations(intervals: Iterable[IntervalLike]) -> float:
    return sum(interval.end - interval.start for interval in intervals)


def _slice_track(track: Track, frames: slice) -> Track:
    arrays: dict[str, Any] = {name: array[frames] for name, array in track.frame_arrays.items()}
    return replace(track, **arrays)
