"""Conversion of times and speaker turns to ranges of frames.

Throughout `rendering`, a `frame_range` holds indices into `result.frame_times`. Adding
`result.first_frame` converts them to source frame indices, which are named `source_frames`.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from asdtool.result import Result, Track
from asdtool.timebase import TIME_TOLERANCE_SECONDS
from asdtool.utils.boxes import compute_areas


class SpeakerSegment(NamedTuple):
    """The consecutive frames of a turn in which one track shows the speaker."""

    turn_index: int  # into `sorted(result.turns)`
    track: Track
    source_frames: range


def find_frame_range(result: Result, start_seconds: float, end_seconds: float) -> range:
    """Return the indices into `result.frame_times` of the frames that start in the interval."""
    bounds = np.array([start_seconds, end_seconds]) - TIME_TOLERANCE_SECONDS
    return range(*result.frame_times.searchsorted(bounds))


def iterate_speaker_segments(result: Result) -> Iterator[SpeakerSegment]:
    """Yield the segments of every turn in which the speaker has a face track, in time order.

    Where a person has two tracks in the same frame, the larger face is used.
    """
    tracks_by_person = defaultdict(list)
    for track in result.tracks:
        tracks_by_person[track.person].append(track)
    bounds_by_person = {
        person: np.array([(track.first_frame, track.end_frame) for track in tracks]).T
        for person, tracks in tracks_by_person.items()
    }
    for turn_index, turn in enumerate(sorted(result.turns)):
        frame_range = find_frame_range(result, turn.start, turn.end)
        if turn.person not in bounds_by_person or not frame_range:
            continue
        first_frame = result.first_frame + frame_range.start
        end_frame = result.first_frame + frame_range.stop
        track_starts, track_ends = bounds_by_person[turn.person]
        overlaps_turn = (track_starts < end_frame) & (track_ends > first_frame)
        tracks = [tracks_by_person[turn.person][index] for index in np.flatnonzero(overlaps_turn)]
        tracks.sort(
            key=lambda track: compute_areas(track.boxes[max(first_frame - track.first_frame, 0)])
        )
        track_indices = np.full(len(frame_range), -1)
        for track_index, track in enumerate(tracks):  # larger faces overwrite smaller ones
            start = max(track.first_frame - first_frame, 0)
            track_indices[start : track.end_frame - first_frame] = track_index
        change_points = (np.flatnonzero(np.diff(track_indices)) + 1).tolist()
        for start, stop in pairwise([0, *change_points, len(frame_range)]):
            if track_indices[start] >= 0:
                source_frames = range(first_frame + start, first_frame + stop)
                yield SpeakerSegment(turn_index, tracks[track_indices[start]], source_frames)


def find_visible_turns(result: Result) -> list[list[SpeakerSegment]]:
    """Return the segments of each turn whose speaker is visibly speaking, in time order."""
    turns = sorted(result.turns)
    segments_by_turn = groupby(iterate_speaker_segments(result), attrgetter("turn_index"))
    return [list(segments) for turn_index, segments in segments_by_turn if turns[turn_index].seen]
