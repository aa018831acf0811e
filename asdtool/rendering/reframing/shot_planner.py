"""Selection of the faces that a reframed video shows at each time: one, two or none.

A view is the part of the reframed video between two of its cuts.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from asdtool.rendering.frame_ranges import iterate_speaker_segments
from asdtool.result import Result, Track, compute_frame_edges
from asdtool.utils.arrays import interpolate_rows
from asdtool.utils.boxes import compute_areas, compute_iou

_MIN_VIEW_SECONDS = 1.0
_MIN_LINK_IOU = 0.15  # between the last box of a track and the first box of its successor
_LEAD_SECONDS = 0.2  # an editor cuts shortly before the first word
_CHUNK_SECONDS = 60
_LOOKAHEAD_SECONDS = 10
_MAX_SILENT_CANDIDATE_COUNT = 3

# The unit of costs and rewards is one second of an active speaker on screen.
_CUT_COST = 0.1
_SPLIT_SCREEN_COST_PER_SECOND = 0.1
_INVISIBLE_TARGET_COST_PER_SECOND = 0.15
_NO_TARGET_COST_PER_SECOND = 0.05
_CURRENT_SPEAKER_REWARD_PER_SECOND = 0.02  # keeps the most recent speaker in view during a pause
_PROMINENCE_REWARD_PER_SECOND = 0.005


class TrackOverlap(NamedTuple):
    """The frames that a track has in common with a frame range."""

    track: Track
    range_slice: slice  # relative to the start of the frame range
    track_slice: slice  # relative to the start of the track


@dataclass(eq=False)
class FramingTarget:
    """A position for the virtual camera: consecutive tracks at the same location in one shot.

    Attributes:
        first_frame: `Result.first_frame`, to which frame ranges are relative.
        tracks: The tracks, in time order.
    """

    first_frame: int
    tracks: list[Track] = field(default_factory=list)

    def iterate_overlaps(self, frame_range: range) -> Iterator[TrackOverlap]:
        """Yield the overlap of `frame_range` with each track that is visible in it."""
        for track in self.tracks:
            track_start = track.first_frame - self.first_frame
            start = max(track_start, frame_range.start)
            stop = min(track_start + len(track.scores), frame_range.stop)
            if start < stop:
                range_slice = slice(start - frame_range.start, stop - frame_range.start)
                track_slice = slice(start - track_start, stop - track_start)
                yield TrackOverlap(track, range_slice, track_slice)

    def interpolate_boxes(self, frame_range: range) -> np.ndarray:
        """Return (frames, 4) face boxes for `frame_range`, interpolated between the tracks."""
        boxes = np.full((len(frame_range), 4), np.nan)
        for track, range_slice, track_slice in self.iterate_overlaps(frame_range):
            boxes[range_slice] = track.boxes[track_slice]
        visible_indices = np.flatnonzero(~np.isnan(boxes[:, 0]))
        if not len(visible_indices):
            return np.tile(self.tracks[0].boxes[0], (len(frame_range), 1))
        return interpolate_rows(np.arange(len(boxes)), visible_indices, boxes[visible_indices])

    def get_person(self, frame_range: range) -> str:
        """Return the person of the longest track in `frame_range`, or "" if there is no track."""
        lengths_and_people = [
            (range_slice.stop - range_slice.start, track.person)
            for track, range_slice, _ in self.iterate_overlaps(frame_range)
        ]
        return max(lengths_and_people)[1] if lengths_and_people else ""

    def compute_prominence(self, frame_range: range) -> float:
        """Return the sum of the face areas in `frame_range`, weighted by speaking score."""
        return sum(
            float(compute_areas(track.boxes[track_slice]) @ (0.1 + track.scores[track_slice]))
            for track, _, track_slice in self.iterate_overlaps(frame_range)
        )


@dataclass(frozen=True)
class TargetSelection:
    """The zero, one or two targets of one view."""

    frame_range: range
    targets: tuple[FramingTarget, ...]


class ShotPlanner:
    """Divides a shot into views of at least one second that show the most speech with few cuts.

    Args:
        result: The result to reframe.
        people: In a shot that contains any of these people, no other person is selected.
    """

    def __init__(self, result: Result, people: Collection[str] = ()) -> None:
        self._result, self._people = result, people
        self._frame_edges = compute_frame_edges(result)
        self._tracks_by_shot = defaultdict(list)
        for track in sorted(result.tracks, key=lambda track: track.first_frame):
            self._tracks_by_shot[track.shot].append(track)
        self._speaking_masks = {
            track.id: np.zeros(len(track.scores), bool) for track in result.tracks
        }
        for _, track, source_frames in iterate_speaker_segments(result):
            start = source_frames.start - track.first_frame
            self._speaking_masks[track.id][start : start + len(source_frames)] = True

    def select_targets(self, shot_index: int, frame_range: range) -> list[TargetSelection]:
        """Return consecutive selections that cover `frame_range`, which is within the shot."""
        tracks = self._tracks_by_shot[shot_index]
        requested_tracks = [track for track in tracks if track.person in self._people]
        targets = _link_tracks(requested_tracks or tracks, self._result.first_frame)
        selections: list[TargetSelection] = []
        start = frame_range.start
        while start < frame_range.stop:
            previous_targets = selections[-1].targets if selections else ()
            for selection in self._plan_chunk(targets, start, frame_range.stop, previous_targets):
                if selections and selections[-1].targets == selection.targets:
                    merged = range(selections.pop().frame_range.start, selection.frame_range.stop)
                    selection = TargetSelection(merged, selection.targets)
                selections.append(selection)
            start = selections[-1].frame_range.stop
        return selections

    def _plan_chunk(
        self,
        targets: list[FramingTarget],
        start: int,
        stop: int,
        previous_targets: Collection[FramingTarget],
    ) -> Iterator[TargetSelection]:
        """Yield the selections of the chunk at `start`. A bounded lookahead bounds the memory."""
        edges = self._frame_edges
        horizons = np.array([_CHUNK_SECONDS, _CHUNK_SECONDS + _LOOKAHEAD_SECONDS])
        chunk_stop, last_lookahead_index = edges.searchsorted(edges[start + 1] + horizons).tolist()
        search_range = range(start, min(last_lookahead_index + 1, stop))
        for selection in self._optimize_selections(targets, search_range, previous_targets):
            view_start = selection.frame_range.start
            if search_range.stop == stop or selection.frame_range.stop <= chunk_stop:
                yield selection
            elif edges[chunk_stop] - edges[view_start] >= _MIN_VIEW_SECONDS:
                yield TargetSelection(range(view_start, chunk_stop), selection.targets)

    def _optimize_selections(
        self,
        targets: list[FramingTarget],
        frame_range: range,
        previous_targets: Collection[FramingTarget],
    ) -> Iterator[TargetSelection]:
        """Yield the best selections. `previous_targets` are in view just before `frame_range`."""
        edges = self._frame_edges[frame_range.start : frame_range.stop + 1]
        prominence = {target: target.compute_prominence(frame_range) for target in targets}
        prominent = sorted(targets, key=prominence.__getitem__)[-_MAX_SILENT_CANDIDATE_COUNT:]
        candidates = [
            target
            for target in targets
            if (target in (*prominent, *previous_targets) and prominence[target])
            or self._has_speech(target, frame_range)
        ]
        is_visible, is_speaking = np.zeros((2, len(frame_range), len(candidates)), bool)
        for column, target in enumerate(candidates):
            for track, range_slice, track_slice in target.iterate_overlaps(frame_range):
                is_visible[range_slice, column] = True
                is_speaking[range_slice, column] = self._speaking_masks[track.id][track_slice]

        was_in_view = [target in previous_targets for target in candidates]
        is_current_speaker = _find_current_speakers(is_speaking, edges, was_in_view)
        single_rewards = (
            is_speaking
            - _INVISIBLE_TARGET_COST_PER_SECOND * ~is_visible
            + _CURRENT_SPEAKER_REWARD_PER_SECOND * is_current_speaker
        )
        max_prominence = max([1.0, *prominence.values()])
        single_rewards += [
            _PROMINENCE_REWARD_PER_SECOND * prominence[target] / max_prominence
            for target in candidates
        ]
        pairs = _find_concurrent_pairs(is_speaking, edges)
        pair_rewards = [
            single_rewards[:, first] + single_rewards[:, second] - _SPLIT_SCREEN_COST_PER_SECOND
            for first, second in pairs
        ]
        empty_rewards = np.full(len(frame_range), -_NO_TARGET_COST_PER_SECOND)
        rewards = np.column_stack([empty_rewards, single_rewards, *pair_rewards])
        columns_by_state = [(), *((column,) for column in range(len(candidates))), *pairs]
        for start, stop, state in _decode_views(rewards, edges):
            selected = tuple(candidates[column] for column in columns_by_state[state])
            yield TargetSelection(frame_range[start:stop], selected)

    def _has_speech(self, target: FramingTarget, frame_range: range) -> bool:
        return any(
            self._speaking_masks[track.id][track_slice].any()
            for track, _, track_slice in target.iterate_overlaps(frame_range)
        )


def _link_tracks(tracks: list[Track], first_frame: int) -> list[FramingTarget]:
    """Group time-ordered `tracks` by location, so that a reacquired face causes no cut."""
    targets: list[FramingTarget] = []
    last_boxes, end_frames = np.zeros((len(tracks), 4)), np.full(len(tracks), np.inf)
    for track in tracks:
        ious = compute_iou(last_boxes, track.boxes[0]) * (end_frames <= track.first_frame)
        target_index = int(ious.argmax())
        if ious[target_index] < _MIN_LINK_IOU:
            target_index = len(targets)
            targets.append(FramingTarget(first_frame))
        targets[target_index].tracks.append(track)
        last_boxes[target_index], end_frames[target_index] = track.boxes[-1], track.end_frame
    return targets


def _find_current_speakers(
    is_speaking: np.ndarray, edges: np.ndarray, was_in_view: list[bool]
) -> np.ndarray:
    """Return a (frames, targets) mask of the most recent speakers, `_LEAD_SECONDS` ahead.

    Before the first speech it marks the targets that were in view, or else the first speakers.
    """
    speech_indices = np.flatnonzero(is_speaking.any(axis=1))
    if len(speech_indices) and not any(was_in_view):
        initial = is_speaking[speech_indices[0]]
    else:
        initial = np.array(was_in_view, bool)
    latest = edges[speech_indices].searchsorted(edges[:-1] + _LEAD_SECONDS, side="right")
    return np.vstack([initial, is_speaking[speech_indices]])[latest]


def _find_concurrent_pairs(is_speaking: np.ndarray, edges: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of targets that speak within `_MIN_VIEW_SECONDS` of each other."""
    counts = np.pad(is_speaking.cumsum(axis=0), ((1, 0), (0, 0)))
    window_stops = edges.searchsorted(edges[:-1] + _MIN_VIEW_SECONDS).clip(max=len(is_speaking))
    speaks_in_window = (counts[window_stops] > counts[:-1]).astype(np.float32)
    cooccurrence = speaks_in_window.T @ speaks_in_window
    return [pair for pair in combinations(range(is_speaking.shape[1]), 2) if cooccurrence[pair]]


def _decode_views(rewards: np.ndarray, edges: np.ndarray) -> list[tuple[int, int, int]]:
    """Run a Viterbi search in which each view lasts `_MIN_VIEW_SECONDS`, unless it is the only one.

    Args:
        rewards: (frames, states) reward per second.
        edges: (frames + 1,) frame edges in seconds.

    Returns:
        The start index, stop index and state of each view.
    """
    state_count = rewards.shape[1]
    cumulative = np.pad((rewards * np.diff(edges)[:, None]).cumsum(axis=0), ((1, 0), (0, 0)))
    latest_starts = edges.searchsorted(edges - _MIN_VIEW_SECONDS + 1e-6, side="right") - 1
    # For each edge: the best score of a path that ends there, and its last view's start and state.
    best_scores = np.full(len(edges), -np.inf)
    best_scores[0] = 0
    backpointers = [(0, int(cumulative[-1].argmax()))] * len(edges)
    # For each state: the best start so far, and its score minus the cumulative reward before it.
    entry_starts, entry_scores = np.zeros(state_count, int), np.full(state_count, -np.inf)
    next_start = 0
    for stop, latest_start in enumerate(latest_starts.tolist()):
        while next_start <= latest_start:
            scores = best_scores[next_start] - _CUT_COST - cumulative[next_start]
            entry_starts[scores > entry_scores] = next_start
            entry_scores = np.maximum(scores, entry_scores)
            next_start += 1
        if next_start:
            state = int((entry_scores + cumulative[stop]).argmax())
            best_scores[stop] = entry_scores[state] + cumulative[stop, state]
            backpointers[stop] = int(entry_starts[state]), state
    views, stop = [], len(rewards)
    while stop:
        start, state = backpointers[stop]
        views.append((start, stop, state))
        stop = start
    return views[::-1]
