"""The trimming and splitting of turns by clip filters."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support.result_samples import make_face, make_result

from asdtool.intervals import Interval, Turn
from asdtool.media.encoding import Soundtrack
from asdtool.rendering.clip_planning import ClipFilter, plan_clips
from asdtool.result import SyncOffsets

FRAME_TIMES = np.arange(500) / 25


def make_monologue(speech=((1, 18),), **track_fields):
    """Return a result with one turn, from 1 to 18 s."""
    result = make_result(make_face("A", 0, 20, (1, 18)))
    return replace(
        result,
        tracks=[replace(result.tracks[0], **track_fields)],
        speech=[Interval(*interval) for interval in speech],
        turns=[Turn(1, 18, "A")],
    )


def plan_intervals(result, soundtrack=None, **filters):
    clips = plan_clips(result, ClipFilter(**filters), range(500), soundtrack)
    return [(clip.start_seconds, clip.end_seconds) for clip in clips]


def make_noise(*quiet_times):
    """Return 21 s of noise at 1 kHz, attenuated for 120 ms around each of `quiet_times`."""
    samples = np.random.default_rng(0).normal(0, 0.1, (21_000, 1))
    for time in quiet_times:
        samples[round(time * 1000) - 60 : round(time * 1000) + 60] /= 10
    return Soundtrack(lambda start, stop: samples[start:stop], 1000, 1, 21)


def test_max_length_splits_at_pause_or_else_at_lowest_power():
    assert plan_intervals(make_monologue(), make_noise(9.2), max_length=10) == [(1, 9.2), (9.2, 18)]
    with_pause = make_monologue([(1, 10), (10.2, 18)])
    (_, split_time), _ = plan_intervals(with_pause, make_noise(9.2), max_length=10)
    assert 10 <= split_time <= 10.2


@pytest.mark.parametrize("seed", range(10))
def test_splitting_covers_whole_turn_when_limits_allow(seed):
    rng = np.random.default_rng(seed)
    min_length = rng.uniform(0.5, 3)
    max_length = min_length * rng.uniform(1.5, 4)
    soundtrack = make_noise(*rng.uniform(1, 18, 6))
    intervals = plan_intervals(
        make_monologue(), soundtrack, min_length=min_length, max_length=max_length
    )
    assert (intervals[0][0], intervals[-1][1]) == (1, 18)
    assert all(previous[1] == following[0] for previous, following in pairwise(intervals))
    assert all(min_length - 0.001 <= end - start <= max_length + 0.001 for start, end in intervals)


def test_max_overlap_removes_overlap_detected_only_in_audio():
    result = replace(make_monologue(), overlap=[Interval(5, 5.4), Interval(9, 12)])
    assert plan_intervals(result, max_overlap=0) == [(1, 5), (5.4, 9), (12, 18)]
    assert plan_intervals(result, max_overlap=0.5) == [(1, 9), (12, 18)]
    assert plan_intervals(result) == [(1, 18)]


def test_max_yaw_removes_turned_head_but_ignores_jitter():
    yaw = np.where((FRAME_TIMES >= 6) & (FRAME_TIMES < 9), -60.0, 0)
    yaw[300], yaw[350] = 80, np.nan
    first, second = plan_intervals(make_monologue(yaw=yaw), max_yaw=30)
    assert (*first, *second) == pytest.approx((1, 6, 9, 18), abs=0.1)
    assert plan_intervals(make_monologue(), max_yaw=30) == []


def test_min_score_keeps_high_scoring_part_of_turn():
    result = make_monologue(scores=np.where(FRAME_TIMES < 8, 0.95, 0.55))
    (interval,) = plan_intervals(result, min_score=0.8)
    assert interval == pytest.approx((1, 8), abs=0.15)


def test_track_without_offset_uses_video_offset_but_fails_min_sync():
    unmeasured = replace(make_monologue(sync_confidence=0.9), sync=SyncOffsets(0.2))
    (clip,) = plan_clips(unmeasured, ClipFilter(), range(500))
    assert clip.offset_seconds == 0.2
    assert plan_intervals(unmeasured, min_sync=0.5) == []
    measured = make_monologue(sync_confidence=0.9, offset_seconds=0.0)
    assert plan_intervals(measured, min_sync=0.5) == [(1, 18)]
