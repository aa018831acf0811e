"""Selecting windows and single frames from examples, and grouping them into batches."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from asdtool.asd.crops import (
    POOLED_TIMESTEPS,
    build_frame_input,
    center_crop,
    get_pooling_indices,
    resize_crops,
)
from asdtool.audio.features import LEFT_CONTEXT_SAMPLES, RIGHT_CONTEXT_SAMPLES, compute_mfcc_block
from asdtool.timebase import SAMPLES_PER_TIMESTEP
from asdtool.training.examples import Example

MAX_WINDOW_TIMESTEPS = 250  # AVA's tracks last up to ten seconds
MIN_WINDOW_TIMESTEPS = 2  # batch normalization needs two values


def read_window_samples(
    example: Example, start_timestep: float, timestep_count: int, speed: float = 1.0
) -> np.ndarray:
    """Return the audio of a window, with the context that `compute_mfcc_block` needs.

    Args:
        example: The source of the audio.
        start_timestep: The window's start, which may be fractional or outside the track.
        timestep_count: The window's length after resampling.
        speed: The playback speed, which also scales the pitch.
    """
    stop_sample = timestep_count * SAMPLES_PER_TIMESTEP + RIGHT_CONTEXT_SAMPLES
    offsets = np.arange(-LEFT_CONTEXT_SAMPLES, stop_sample)
    positions = start_timestep * SAMPLES_PER_TIMESTEP + offsets * speed
    first_sample = int(np.floor(positions[0]))
    samples = example.read_samples(first_sample, int(positions[-1]) + 2)
    return np.interp(positions - first_sample, np.arange(len(samples)), samples)


@dataclass(frozen=True, eq=False)
class Window:
    """`length` consecutive timesteps of `example`, from the index `start`."""

    example: Example
    start: int
    length: int

    @property
    def timesteps(self) -> np.ndarray:
        """(length,) indices into the example."""
        return np.arange(self.start, self.start + self.length)

    @property
    def targets(self) -> np.ndarray:
        """(length,) targets of the example."""
        return self.example.targets[self.timesteps]

    def read_stored_crops(self) -> np.ndarray:
        """Return the crops at their stored size, including any margin for augmentation."""
        return self.example.read_crops(self.timesteps)

    def read_inference_crops(self, side: int) -> np.ndarray:
        """Return (length, side, side) crops as an analysis extracts them."""
        return resize_crops(center_crop(self.read_stored_crops()), side)

    def read_mfcc(self, margin_timesteps: int = 0) -> np.ndarray:
        """Return the MFCC frames of the window, extended by `margin_timesteps` on each side."""
        start, length = self.start - margin_timesteps, self.length + 2 * margin_timesteps
        return compute_mfcc_block(read_window_samples(self.example, start, length))


def split_into_windows(
    examples: Sequence[Example], max_length: int = MAX_WINDOW_TIMESTEPS
) -> list[Window]:
    """Partition each example into the fewest equal windows of up to `max_length` timesteps."""
    windows = []
    for example in examples:
        length = len(example.targets)
        for timesteps in np.array_split(np.arange(length), -(-length // max_length)):
            windows.append(Window(example, int(timesteps[0]), len(timesteps)))
    return windows


def subsample_windows(windows: list[Window], max_count: int) -> list[Window]:
    """Return up to `max_count` evenly spaced `windows`."""
    return windows[:: -(-len(windows) // max_count)]


def batch_by_length(
    windows: list[Window], batch_timesteps: int, rng: np.random.Generator
) -> list[list[Window]]:
    """Group `windows` of similar length into shuffled batches of up to `batch_timesteps`.

    Every window is cropped at a random offset to the shortest length in its batch. A window that
    exceeds `batch_timesteps` forms a batch alone.
    """
    shuffled = [windows[index] for index in rng.permutation(len(windows))]
    remaining = sorted(shuffled, key=lambda window: window.length)
    batches = []
    while remaining:
        batch_size = max(1, batch_timesteps // remaining[-1].length)
        batch, remaining[-batch_size:] = remaining[-batch_size:], []
        batches.append([_crop_window(window, batch[0].length, rng) for window in batch])
    return [batches[index] for index in rng.permutation(len(batches))]


def _crop_window(window: Window, length: int, rng: np.random.Generator) -> Window:
    offset = int(rng.integers(window.length - length + 1))
    return Window(window.example, window.start + offset, length)


class WindowSampler:
    """Samples random windows. A video's weight grows only with the square root of its length.

    Otherwise one long video would dominate a small data set.

    Args:
        examples: The examples to sample from.
        compute_weights: Maps (timesteps,) targets to each timestep's weight as a window centre.
        min_length: Examples with fewer timesteps are excluded.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        compute_weights: Callable[[np.ndarray], np.ndarray],
        min_length: int,
    ) -> None:
        self._examples = [example for example in examples if len(example.targets) >= min_length]
        self._lengths = np.array([len(example.targets) for example in self._examples])
        self._timestep_weights = [
            compute_weights(example.targets) + 1e-6 for example in self._examples
        ]
        video_lengths: Counter[str] = Counter()
        for example in self._examples:
            video_lengths[example.video_id] += len(example.targets)
        self._total_timesteps = video_lengths.total()
        self._example_weights = np.array(
            [
                weights.sum() / np.sqrt(video_lengths[example.video_id])
                for example, weights in zip(self._examples, self._timestep_weights, strict=True)
            ]
        )

    def sample_epoch(
        self, window_lengths: Sequence[int], batch_timesteps: int, rng: np.random.Generator
    ) -> list[list[Window]]:
        """Return batches of `batch_timesteps` that total about as many timesteps as the examples.

        The windows of each batch have one length, drawn from `window_lengths`.
        """
        window_lengths = [min(length, self._lengths.max()) for length in window_lengths]
        batch_count = max(1, self._total_timesteps // batch_timesteps)
        return [
            self._sample_batch(length, max(1, batch_timesteps // length), rng)
            for length in rng.choice(window_lengths, batch_count).tolist()
        ]

    def _sample_batch(self, length: int, batch_size: int, rng: np.random.Generator) -> list[Window]:
        weights = self._example_weights * (self._lengths >= length)
        windows = []
        for index in rng.choice(len(weights), batch_size, p=weights / weights.sum()):
            center_weights = self._timestep_weights[index].astype(np.float64)
            center = rng.choice(len(center_weights), p=center_weights / center_weights.sum())
            start = int(np.clip(center - length // 2, 0, len(center_weights) - length))
            windows.append(Window(self._examples[index], start, length))
        return windows


@dataclass(frozen=True, eq=False)
class FrameSet:
    """Single timesteps selected from `examples`, for the frame detector. Indexing gives a subset.

    Attributes:
        examples: The source examples.
        indices: (frames, 2) example index and timestep.
    """

    examples: Sequence[Example]
    indices: np.ndarray

    @classmethod
    def from_examples(cls, examples: Sequence[Example], stride: int = 1) -> Self:
        """Select every `stride`-th timestep of each of `examples`."""
        indices = [
            (example_index, timestep)
            for example_index, example in enumerate(examples)
            for timestep in range(0, len(example.targets), stride)
        ]
        return cls(examples, np.array(indices, int).reshape(-1, 2))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        return replace(self, indices=self.indices[selection])

    @property
    def labels(self) -> np.ndarray:
        """(frames,) mask of the frames in which the face is speaking."""
        return np.array(
            [self.examples[index].targets[timestep] >= 0.5 for index, timestep in self.indices]
        )

    def gather_values(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return each frame's element of `arrays`, which has one (timesteps,) array per example."""
        starts = np.cumsum([0, *map(len, arrays)])
        return np.concatenate(arrays)[starts[self.indices[:, 0]] + self.indices[:, 1]]

    def iter_crops(self, motion: str) -> Iterator[np.ndarray]:
        """Yield each frame's (POOLED_TIMESTEPS, side, side, 3) crops; repeats if "static"."""
        for example_index, timestep in self.indices:
            example = self.examples[example_index]
            if motion == "static":
                yield example.read_crops(np.full(POOLED_TIMESTEPS, timestep))
            else:
                yield example.read_crops(get_pooling_indices(timestep, len(example.targets)))

    def read_inputs(self, motion: str) -> np.ndarray:
        """Return the (frames, side, side, channels) input of a frame detector with `motion`."""
        return np.stack([build_frame_input(crops, motion) for crops in self.iter_crops(motion)])
