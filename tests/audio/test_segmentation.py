"""Averaging overlapping windows, and splitting the speech into segments."""

import numpy as np
import pytest

from asdtool.audio.segmentation import POWERSET_CLASSES, list_window_starts, segment_windows
from asdtool.timebase import SEGMENTATION_WINDOW_TIMESTEPS


def segment_activity(activity, rng, levels=None):
    """Segment (timesteps, 3) true `activity`, with the local speakers shuffled in each window."""
    starts = list_window_starts(len(activity))
    padded = np.pad(activity, ((0, SEGMENTATION_WINDOW_TIMESTEPS), (0, 0)))
    windows = [
        padded[start:][:SEGMENTATION_WINDOW_TIMESTEPS, rng.permutation(3)] for start in starts
    ]
    classes = (np.array(windows)[:, :, None] == POWERSET_CLASSES).all(axis=-1).astype(np.float32)
    return segment_windows(starts, classes, rng.random(len(activity)) if levels is None else levels)


def count_speakers(segments):
    indices = segments.find_indices(np.arange(segments.timestep_count))
    return np.append(1 + segments.is_overlap, 0)[indices]


@pytest.mark.parametrize("seed", range(10))
def test_segments_cover_all_speech_once_with_constant_speakers_within_embedder_limit(seed):
    rng = np.random.default_rng(seed)
    activity = np.repeat(POWERSET_CLASSES[rng.integers(5, size=40)], rng.integers(10, 90, 40), 0)
    segments = segment_activity(activity, rng)
    assert (count_speakers(segments) == activity.sum(axis=1)).all()
    assert 0 < segments.lengths.min() <= segments.lengths.max() <= 50
    assert (segments.bounds[1:, 0] >= segments.bounds[:-1, 1]).all()
    for start, stop in segments.bounds:
        assert (activity[start:stop] == activity[start]).all()


def test_segmentation_fills_short_pause_and_ignores_overlap_at_speaker_change():
    activity = np.zeros((100, 3))
    activity[10:30, 0] = activity[36:52, 0] = activity[50:80, 1] = 1
    segments = segment_activity(activity, np.random.default_rng(0))
    assert count_speakers(segments).tolist() == [0] * 10 + [1] * 70 + [0] * 20


def test_long_run_is_split_at_quietest_timestep():
    levels = np.ones(70)
    levels[38:41] = 0
    segments = segment_activity(np.tile([1, 0, 0], (70, 1)), np.random.default_rng(0), levels)
    assert segments.bounds.tolist() == [[0, 39], [39, 70]]


def test_prediction_at_window_center_outweighs_prediction_at_window_edge():
    classes = np.zeros((2, SEGMENTATION_WINDOW_TIMESTEPS, len(POWERSET_CLASSES)), np.float32)
    classes[0, :, 1] = classes[1, :, 0] = 1  # the windows disagree from timestep 150 to 250
    segments = segment_windows([0, 150], classes, np.ones(400))
    assert count_speakers(segments).tolist() == [1] * 200 + [0] * 200


@pytest.mark.parametrize("timestep_count", [1, 250, 251, 400, 401, 90_000])
def test_windows_cover_audio_with_overlap_and_without_padding(timestep_count):
    starts = list_window_starts(timestep_count)
    assert (starts[0], starts[-1]) == (0, max(timestep_count - SEGMENTATION_WINDOW_TIMESTEPS, 0))
    assert all(0 < hop <= 150 for hop in np.diff(starts))


def test_is_near_speech_matches_distance_to_nearest_segment():
    rng = np.random.default_rng(0)
    is_speech = np.repeat(rng.random(30) < 0.3, 20)
    segments = segment_activity(np.outer(is_speech, [1, 0, 0]), rng)
    timesteps = np.arange(-30, 630)
    distances = np.abs(timesteps[:, None] - np.flatnonzero(is_speech)).min(axis=1)
    assert (segments.is_near_speech(timesteps, 12) == (distances <= 12)).all()
