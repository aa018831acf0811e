"""Creating anchors for faces and voices, and matching face anchors to the tracks of an analysis."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from asdtool.corrections.schema import Anchor
from asdtool.intervals import Interval
from asdtool.result import Result, Track, compute_frame_edges
from asdtool.timebase import TIME_TOLERANCE_SECONDS, TURN_TIME_DECIMALS
from asdtool.utils.arrays import interpolate_rows
from asdtool.utils.boxes import compute_iou

MAX_ANCHOR_BOXES = 16  # the anchor of a shorter track has one box per second
ANCHOR_SAMPLE_SIZE = 3  # this many of a person's longest anchors are enough to identify them
# Two detectors' boxes for one face have an IoU of 0.5 to 0.8, and adjacent faces barely overlap.
_MIN_IOU = 0.3

# The intervals in which each track matches an anchor, by track id.
type TrackMatches = dict[int, list[Interval]]


def get_video_end(result: Result) -> float:
    """Return the end of the last frame, in seconds. The audio may continue long after it."""
    if not len(result.frame_times):
        return result.source.start
    return float(compute_frame_edges(result)[-1].round(TURN_TIME_DECIMALS))


def get_track_interval(result: Result, track: Track) -> Interval:
    """Return the interval from the start of the first frame of `track` to the end of its last."""
    times, stop_index = result.frame_times, track.end_frame - result.first_frame
    start = times[track.first_frame - result.first_frame]
    end = times[stop_index] if stop_index < len(times) else get_video_end(result)
    return Interval(round(float(start), TURN_TIME_DECIMALS), round(float(end), TURN_TIME_DECIMALS))


def create_face_anchor(result: Result, track: Track) -> Anchor:
    """Return an anchor with evenly spaced boxes of `track`, rounded to pixels."""
    start, end = get_track_interval(result, track)
    box_count = min(int(end - start) + 1, MAX_ANCHOR_BOXES, len(track.scores))
    indices = ((np.arange(box_count) + 0.5) * len(track.scores) / box_count).astype(int)
    times = result.times(track)[indices].round(TURN_TIME_DECIMALS).tolist()
    boxes = track.boxes[indices].round().tolist()
    timed_boxes = [(time, *box) for time, box in zip(times, boxes, strict=True)]
    return Anchor(start, end, track.id, timed_boxes)


def sample_anchors(anchors: list[Anchor]) -> list[Anchor]:
    """Return the `ANCHOR_SAMPLE_SIZE` longest of `anchors`, longest first."""
    return sorted(anchors, key=lambda anchor: anchor.start - anchor.end)[:ANCHOR_SAMPLE_SIZE]


class AnchorMatcher:
    """Matches face anchors to `tracks`, which are on the frames of `result`, by time and IoU.

    Attributes:
        track_intervals: The interval of each track that can still match, by track id.
    """

    def __init__(self, result: Result, tracks: Iterable[Track]) -> None:
        self._result, self._tracks = result, list(tracks)
        self.track_intervals = {
            track.id: get_track_interval(result, track) for track in self._tracks
        }
        self._starts, self._ends = np.array(list(self.track_intervals.values())).reshape(-1, 2).T
        # Many corrections repeat the anchors of one person.
        self._cache: dict[object, list[tuple[int, Interval]]] = {}

    def remove_track(self, track_id: int) -> None:
        """Exclude a track from later matches."""
        del self.track_intervals[track_id]
        self._cache.clear()

    def match_anchors(self, anchors: Iterable[Anchor]) -> TrackMatches:
        """Return the intervals in which each track matches one of the face `anchors`."""
        matches = defaultdict(list)
        for anchor in anchors:
            key = anchor.start, anchor.end, anchor.track, *anchor.boxes
            if key not in self._cache:
                self._cache[key] = self._match_anchor(anchor) if anchor.boxes else []
            for track_id, interval in self._cache[key]:
                matches[track_id].append(interval)
        return dict(matches)

    def _match_anchor(self, anchor: Anchor) -> list[tuple[int, Interval]]:
        starts, ends = np.maximum(self._starts, anchor.start), np.minimum(self._ends, anchor.end)
        shorter_durations = np.minimum(self._ends - self._starts, anchor.end - anchor.start)
        candidates = []
        for index in np.flatnonzero(ends - starts > shorter_durations / 2):
            track, overlap = self._tracks[index], Interval(float(starts[index]), float(ends[index]))
            iou = round(self._compute_mean_iou(anchor, track, overlap), 1)
            if iou >= _MIN_IOU and track.id in self.track_intervals:
                candidates.append((iou, track.id == anchor.track, track.id, overlap))
        # Only the best track matches at any one time, but several can match in succession.
        matches: list[tuple[int, Interval]] = []
        for *_, track_id, overlap in sorted(candidates, reverse=True):
            if all(
                overlap.end <= other.start or other.end <= overlap.start for _, other in matches
            ):
                matches.append((track_id, overlap))
        return matches

    def _compute_mean_iou(self, anchor: Anchor, track: Track, interval: Interval) -> float:
        """Compare the boxes at the anchor's sample times in `interval`, or else at its midpoint."""
        samples = np.array(anchor.boxes)
        sample_times, sample_boxes = samples[:, 0], samples[:, 1:]
        times = sample_times[(interval.start <= sample_times) & (sample_times < interval.end)]
        if not len(times):
            times = np.array([(interval.start + interval.end) / 2])
        indices = self._result.times(track).searchsorted(times + 2 * TIME_TOLERANCE_SECONDS) - 1
        anchor_boxes = interpolate_rows(times, sample_times, sample_boxes)
        return float(compute_iou(anchor_boxes, track.boxes[indices.clip(min=0)]).mean())
