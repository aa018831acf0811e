"""Speaker activity from pyannote segmentation 3.0, and its split into segments.

The model distinguishes up to three *local* speakers in each window of ten seconds. The windows
overlap, and the local speakers of different windows are unrelated.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from asdtool.audio.config import DEFAULT_AUDIO_CONFIG, SpeechSegmentationConfig
from asdtool.media.waveform import Waveform
from asdtool.models.backends.base import InferenceBackend, LazySession, ModelFile
from asdtool.timebase import SAMPLES_PER_TIMESTEP, SEGMENTATION_WINDOW_TIMESTEPS
from asdtool.utils.arrays import (
    compute_moving_average,
    fill_gaps,
    find_runs,
    interpolate_rows,
    remove_short_runs,
)

_WINDOW_SAMPLES = SEGMENTATION_WINDOW_TIMESTEPS * SAMPLES_PER_TIMESTEP
# The centre of the model's first output frame, and the distance between its frames.
_FIRST_FRAME_SAMPLE = 495
_FRAME_HOP_SAMPLES = 270
# (classes, local speakers): the active speakers in each of the model's powerset classes.
POWERSET_CLASSES = np.array(
    [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32
)
# (classes, 2): whether each class has at least one speaker, and whether it has two.
_CLASS_COUNTS = POWERSET_CLASSES.sum(axis=1, keepdims=True) > [0, 1]
# The weight of each timestep of a window. Predictions near its edges lack context.
WINDOW_WEIGHTS = np.sin(np.linspace(0, np.pi, SEGMENTATION_WINDOW_TIMESTEPS + 2)[1:-1])


@dataclass(frozen=True, eq=False)
class SpeechSegments:
    """The speech of a recording, in short, sorted, disjoint segments, on the audio clock.

    The set of active speakers does not change within a segment.

    Attributes:
        count_probabilities: (timesteps, 2) probabilities of any speech, and of two speakers.
        bounds: (segments, 2) start and stop timesteps.
        is_overlap: (segments,) whether two people speak.
        change_timesteps: (changes,) sorted timesteps at which another local speaker starts.
        window_starts: (windows,) increasing timesteps. Empty without the segmentation model.
        local_activity: (windows, SEGMENTATION_WINDOW_TIMESTEPS, 3) local speaker probabilities.
    """

    count_probabilities: np.ndarray
    bounds: np.ndarray
    is_overlap: np.ndarray
    change_timesteps: np.ndarray
    window_starts: np.ndarray
    local_activity: np.ndarray

    def __len__(self) -> int:
        return len(self.bounds)

    @property
    def timestep_count(self) -> int:
        """The length of the audio."""
        return len(self.count_probabilities)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The (segments,) numbers of timesteps."""
        return self.bounds[:, 1] - self.bounds[:, 0]

    def find_indices(self, timesteps: np.ndarray) -> np.ndarray:
        """Return the index of the segment that contains each of `timesteps`, or -1."""
        indices = self.bounds[:, 1].searchsorted(timesteps, "right")
        return np.where(self.bounds[:, 0].searchsorted(timesteps, "right") > indices, indices, -1)

    def is_near_speech(self, timesteps: np.ndarray, radius: int) -> np.ndarray:
        """Return a mask of the `timesteps` that are within `radius` timesteps of a segment."""
        started_counts = self.bounds[:, 0].searchsorted(timesteps + radius, "right")
        return started_counts > self.bounds[:, 1].searchsorted(timesteps - radius, "right")


def count_timesteps(waveform: Waveform) -> int:
    """Return the number of timesteps from time zero to the end of `waveform`, at least 1."""
    return max(-(-waveform.samples.stop // SAMPLES_PER_TIMESTEP), 1)


def list_window_starts(
    timestep_count: int, config: SpeechSegmentationConfig = DEFAULT_AUDIO_CONFIG.segmentation
) -> list[int]:
    """Return evenly spaced window starts, at most `config.max_hop_timesteps` apart.

    The last window ends with the audio, because zero padding would suppress quiet speech.
    """
    last_start = max(timestep_count - SEGMENTATION_WINDOW_TIMESTEPS, 0)
    hop_count = math.ceil(last_start / config.max_hop_timesteps)
    return np.linspace(0, last_start, hop_count + 1).round().astype(int).tolist()


class SpeechSegmenter:
    """Runs the segmentation model at `path`, which is loaded on first use."""

    def __init__(self, backend: InferenceBackend, path: Path) -> None:
        model_file = ModelFile(path, input_shape=(1, 1, _WINDOW_SAMPLES))
        self.session = LazySession(backend.load_file, model_file)

    def predict_classes(self, waveform: Waveform, start_timestep: int) -> np.ndarray:
        """Predict the `POWERSET_CLASSES` in the window from `start_timestep`.

        Returns:
            (SEGMENTATION_WINDOW_TIMESTEPS, classes) probabilities.
        """
        start_sample = start_timestep * SAMPLES_PER_TIMESTEP
        samples = waveform.read(start_sample, start_sample + _WINDOW_SAMPLES)
        if not samples.any():
            is_silence = ~POWERSET_CLASSES.any(axis=1)
            return np.tile(is_silence.astype(np.float32), (SEGMENTATION_WINDOW_TIMESTEPS, 1))
        probabilities = np.exp(self.session(samples[None, None])[0][0])
        frame_centers = _FIRST_FRAME_SAMPLE + _FRAME_HOP_SAMPLES * np.arange(len(probabilities))
        timestep_centers = (np.arange(SEGMENTATION_WINDOW_TIMESTEPS) + 0.5) * SAMPLES_PER_TIMESTEP
        return interpolate_rows(timestep_centers, frame_centers, probabilities).astype(np.float32)


def compute_speech_mask(
    class_probabilities: np.ndarray,
    config: SpeechSegmentationConfig = DEFAULT_AUDIO_CONFIG.segmentation,
) -> np.ndarray:
    """Return a (timesteps,) mask of any speech, from (timesteps, classes) probabilities."""
    return class_probabilities @ _CLASS_COUNTS[:, 0] > config.activity_threshold


def segment_windows(
    window_starts: Sequence[int],
    class_probabilities: np.ndarray,
    levels: np.ndarray,
    config: SpeechSegmentationConfig = DEFAULT_AUDIO_CONFIG.segmentation,
) -> SpeechSegments:
    """Average the speaker counts of overlapping windows, and split the speech into segments.

    Args:
        window_starts: From `list_window_starts`.
        class_probabilities: (windows, timesteps, classes) from `SpeechSegmenter.predict_classes`.
        levels: (timesteps,) RMS levels of the whole audio.
        config: The thresholds and lengths.
    """
    timestep_count = len(levels)
    timesteps = np.add.outer(window_starts, np.arange(SEGMENTATION_WINDOW_TIMESTEPS)).ravel()
    weights = np.tile(WINDOW_WEIGHTS, len(window_starts))
    window_counts = (class_probabilities @ _CLASS_COUNTS).reshape(-1, 2)
    count_sums = np.column_stack([np.bincount(timesteps, weights * row) for row in window_counts.T])
    count_probabilities = (count_sums / np.bincount(timesteps, weights)[:, None])[:timestep_count]
    local_activity = class_probabilities @ POWERSET_CLASSES
    changes = [
        start + _find_speaker_changes(activity, config)
        for start, activity in zip(window_starts, local_activity, strict=True)
    ]
    change_timesteps = np.sort(np.concatenate(changes))
    change_timesteps = change_timesteps[change_timesteps < timestep_count]
    return SpeechSegments(
        count_probabilities.astype(np.float32),
        *_split_speech(count_probabilities, change_timesteps, levels, config),
        change_timesteps,
        np.array(window_starts),
        local_activity,
    )


def segment_voice_activity(
    probabilities: np.ndarray,
    is_speech: np.ndarray,
    config: SpeechSegmentationConfig = DEFAULT_AUDIO_CONFIG.segmentation,
) -> SpeechSegments:
    """Split the speech that a voice activity detector found. Both arrays are (timesteps,)."""
    no_overlap, no_timesteps = np.zeros(len(is_speech)), np.zeros(0, int)
    return SpeechSegments(
        np.column_stack([probabilities, no_overlap]).astype(np.float32),
        *_split_speech(
            np.column_stack([is_speech, no_overlap]), no_timesteps, probabilities, config
        ),
        change_timesteps=no_timesteps,
        window_starts=no_timesteps,
        local_activity=np.zeros((0, SEGMENTATION_WINDOW_TIMESTEPS, 3), np.float32),
    )


def _find_speaker_changes(activity: np.ndarray, config: SpeechSegmentationConfig) -> np.ndarray:
    """Return the indices in one window at which the only active local speaker is a new one."""
    is_active = activity > config.activity_threshold
    indices = np.flatnonzero(is_active.sum(axis=1) == 1)
    return indices[1:][np.diff(is_active[indices].argmax(axis=1)) != 0]


def _split_speech(
    count_probabilities: np.ndarray,
    change_timesteps: np.ndarray,
    levels: np.ndarray,
    config: SpeechSegmentationConfig,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `SpeechSegments.bounds` and `SpeechSegments.is_overlap`."""
    is_speech, is_overlap = (count_probabilities > config.activity_threshold).T
    is_overlap = remove_short_runs(is_overlap, config.min_segment_timesteps)
    radius, levels = config.boundary_search_timesteps, compute_moving_average(levels, 1)
    bounds: list[tuple[int, int]] = []
    for start, stop in find_runs(fill_gaps(is_speech, config.max_pause_timesteps)):
        overlap_edges = start + 1 + np.flatnonzero(np.diff(is_overlap[start:stop]))
        changes = change_timesteps[slice(*change_timesteps.searchsorted([start, stop]))]
        edges = [start]
        for edge in np.union1d(overlap_edges, changes).tolist():
            if min(edge - edges[-1], stop - edge) >= config.min_segment_timesteps:
                edges.append(edge)
        for first, last in pairwise([*edges, stop]):
            segment_count = math.ceil((last - first) / config.max_segment_timesteps)
            inner = np.linspace(first, last, segment_count + 1)[1:-1].round().astype(int)
            inner += levels[np.add.outer(inner, range(-radius, radius + 1))].argmin(axis=1) - radius
            bounds += pairwise([first, *inner, last])
    table = np.array(bounds, int).reshape(-1, 2)
    return table, is_overlap[table.sum(axis=1) // 2]
