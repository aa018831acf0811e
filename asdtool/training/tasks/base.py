"""The interface between a task and the `Trainer`, and the helpers that tasks share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from asdtool.models.architectures.layers import get_conv_units
from asdtool.models.metadata import CheckpointMetadata
from asdtool.training.examples import Example
from asdtool.training.sampling import split_into_windows, subsample_windows

# Activation statistics are measured on at most this many windows of at most this length.
STATISTICS_WINDOW_COUNT = 24
STATISTICS_WINDOW_TIMESTEPS = 30
# A range is this percentile of the per-clip maxima, not of all activations: the encoder ends in
# max pooling, so quantization must not clip the peaks.
_RANGE_PERCENTILE = 75


@dataclass(frozen=True)
class ValidationResult:
    """The loss and the metrics on the validation set. `secondary_metrics` are only reported."""

    loss: float
    metric: float
    secondary_metrics: dict[str, float] = field(default_factory=dict)


class TrainingTask(Protocol):
    """A network with its data, its loss and its validation."""

    metric_name: str  # of the validation metric, which is stored in history.json; higher is better

    @property
    def network(self) -> nn.Module:
        """The module that is saved as the checkpoint."""

    @property
    def trainable_module(self) -> nn.Module:
        """`network`, together with any auxiliary layers that only training uses."""

    def plan_batches(self, epoch: int, rng: np.random.Generator) -> Sequence[Any]:
        """Select the contents of each batch of `epoch`, counted from 1, without reading data."""

    def load_batch(self, batch_plan: Any, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """Read and augment one element of `plan_batches`. This runs in a background thread."""

    def compute_loss(self, batch: Sequence[Tensor]) -> Tensor:
        """Return the scalar loss of `batch`, the arrays of `load_batch` as float32 tensors."""

    def run_validation(self) -> ValidationResult:
        """Evaluate the network on the validation set."""

    def build_metadata(self) -> CheckpointMetadata:
        """Return the metadata to save with the network's current weights."""


def to_tensors(arrays: Iterable[np.ndarray], network: nn.Module) -> list[Tensor]:
    """Convert `arrays` to float32 tensors on the device of `network`."""
    device = next(network.parameters()).device
    return [torch.from_numpy(np.ascontiguousarray(array)).to(device).float() for array in arrays]


def collate_samples(samples: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Stack the corresponding arrays of `samples` along a new batch axis."""
    return [np.stack(arrays) for arrays in zip(*samples, strict=True)]


def to_speaking_logits(class_logits: Tensor) -> Tensor:
    """Convert (..., 2) logits of silent and speaking to (...) log odds of speaking."""
    return class_logits[..., 1] - class_logits[..., 0]


def measure_activation_ranges(encoder: nn.Module, clips: Iterable[np.ndarray]) -> list[float]:
    """Measure the input range of each convolution in `encoder`, for int8 quantization.

    Args:
        encoder: A visual encoder, which is left in evaluation mode.
        clips: (timesteps, side, side) crops.

    Returns:
        One range per convolution. The first is 0, because its input is signed and stays f32.
    """
    units = get_conv_units(encoder)
    maxima: list[float] = []
    hooks = [
        unit.register_forward_pre_hook(lambda _, inputs: maxima.append(float(inputs[0].max())))
        for unit in units
    ]
    device = next(encoder.parameters()).device
    with torch.inference_mode():
        for crops in clips:
            encoder.eval()(torch.from_numpy(crops[None]).float().to(device))
    for hook in hooks:
        hook.remove()
    ranges = np.percentile(np.reshape(maxima, (-1, len(units))), _RANGE_PERCENTILE, axis=0)
    return [0.0, *ranges[1:].round(3).tolist()]


def measure_example_ranges(
    encoder: nn.Module, examples: Sequence[Example], input_size: int
) -> list[float]:
    """Apply `measure_activation_ranges` to evenly spaced windows of `examples` at `input_size`."""
    windows = split_into_windows(examples, STATISTICS_WINDOW_TIMESTEPS)
    windows = subsample_windows(windows, STATISTICS_WINDOW_COUNT)
    clips = (window.read_inference_crops(input_size) for window in windows)
    return measure_activation_ranges(encoder, clips)
