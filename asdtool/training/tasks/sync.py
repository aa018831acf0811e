"""Contrastive training of the audio-visual sync model, on unlabelled videos.

The positive is the simultaneous audio, and the negatives are the same audio at nearby offsets.
Other speakers are not used as negatives: with few speakers, the network would learn which face has
which voice instead of how lips move.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from asdtool.audio.features import compute_mfcc_block
from asdtool.errors import InputError
from asdtool.models.architectures.sync import LIP_FEATURE_DIM, SYNC_INPUT_SIZE, SyncNet
from asdtool.models.metadata import CheckpointMetadata
from asdtool.training.augmentation import SpeedPerturbedWindow, augment_audio, sample_speech
from asdtool.training.examples import CachedExample
from asdtool.training.sampling import Window, WindowSampler, split_into_windows
from asdtool.training.tasks.base import (
    ValidationResult,
    collate_samples,
    measure_example_ranges,
    to_tensors,
)
from asdtool.training.tasks.distillation import FeatureDistiller

SYNC_WINDOW_TIMESTEPS = 32
_MAX_OFFSET_TIMESTEPS = 15  # in each direction
_OFFSET_COUNT = 2 * _MAX_OFFSET_TIMESTEPS + 1
_LOSS_POOLING_LENGTHS = (3, 9)  # in timesteps
_LOGIT_SCALE = 3.0  # the inverse temperature of the softmax over offsets, for one timestep

# Validation estimates an offset from each second of video, and accepts an error up to a tolerance.
_VALIDATION_POOLING_TIMESTEPS = 25
_VALIDATION_STRIDE_TIMESTEPS = 5
_VALIDATION_TOLERANCE_TIMESTEPS = 2


class SyncTask:
    """The `TrainingTask` "sync"."""

    metric_name = "offsets found in 1 s (%)"

    def __init__(
        self,
        network: SyncNet,
        metadata: CheckpointMetadata,
        training: Sequence[CachedExample],
        validation: Sequence[CachedExample],
        batch_timesteps: int,
    ) -> None:
        self.network = network
        self._distiller = FeatureDistiller(LIP_FEATURE_DIM, training[0])
        self.trainable_module = nn.ModuleList([network, self._distiller])
        self._metadata = metadata
        self._training, self._validation = training, validation
        self._batch_timesteps = batch_timesteps
        self._sampler = WindowSampler(
            training, lambda targets: (targets > 0.5) * 1.0, SYNC_WINDOW_TIMESTEPS
        )

    def plan_batches(self, epoch: int, rng: np.random.Generator) -> list[list[Window]]:
        return self._sampler.sample_epoch([SYNC_WINDOW_TIMESTEPS], self._batch_timesteps, rng)

    def load_batch(self, batch_plan: list[Window], rng: np.random.Generator) -> list[np.ndarray]:
        return collate_samples(self._load_window(window, rng) for window in batch_plan)

    def _load_window(self, window: Window, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return crops, MFCCs with a margin for every offset, targets and teacher embeddings."""
        perturbed = SpeedPerturbedWindow(window, rng)
        audio_length = window.length + 2 * _MAX_OFFSET_TIMESTEPS
        sample_other_speech = partial(sample_speech, self._training, audio_length, rng)
        samples = perturbed.read_samples(_MAX_OFFSET_TIMESTEPS)
        mfcc = compute_mfcc_block(augment_audio(samples, sample_other_speech, rng))
        crops = perturbed.read_augmented_crops(SYNC_INPUT_SIZE, rng)
        return crops, mfcc, perturbed.targets, perturbed.teacher_embeddings

    def compute_loss(self, batch: Sequence[Tensor]) -> Tensor:
        crops, mfcc, targets, teacher_embeddings = batch
        features = self.network.visual.extract_features(crops)
        similarities = self._compute_similarities(self.network.visual.in_time(features), mfcc)
        loss = _compute_contrastive_loss(similarities, targets)
        return loss + self._distiller(features.transpose(1, 2), teacher_embeddings)

    def _compute_similarities(self, lip_embeddings: Tensor, mfcc: Tensor) -> Tensor:
        """Return (batch, offsets, timesteps) cosine similarities between the lips and the audio."""
        audio_embeddings = self.network.audio(mfcc).unfold(1, _OFFSET_COUNT, 1)
        return torch.einsum("btw,btws->bst", lip_embeddings, audio_embeddings)

    def run_validation(self) -> ValidationResult:
        losses, is_correct = [], []
        for window in split_into_windows(self._validation, 4 * _VALIDATION_POOLING_TIMESTEPS):
            if window.length < _VALIDATION_POOLING_TIMESTEPS or window.targets.mean() < 0.5:
                continue
            arrays = (
                window.read_inference_crops(SYNC_INPUT_SIZE)[None],
                window.read_mfcc(_MAX_OFFSET_TIMESTEPS)[None],
                window.targets[None],
            )
            crops, mfcc, targets = to_tensors(arrays, self.network)
            similarities = self._compute_similarities(self.network.visual(crops), mfcc)
            losses.append(_compute_contrastive_loss(similarities, targets).item())
            pooled = functional.avg_pool1d(
                similarities, _VALIDATION_POOLING_TIMESTEPS, _VALIDATION_STRIDE_TIMESTEPS
            )
            offsets = pooled.argmax(dim=1) - _MAX_OFFSET_TIMESTEPS
            is_correct += (offsets.abs() <= _VALIDATION_TOLERANCE_TIMESTEPS).flatten().tolist()
        if not is_correct:
            raise InputError("No face in the validation videos speaks for a whole second.")
        return ValidationResult(float(np.mean(losses)), 100 * float(np.mean(is_correct)))

    def build_metadata(self) -> CheckpointMetadata:
        ranges = measure_example_ranges(self.network.visual, self._training, SYNC_INPUT_SIZE)
        return replace(self._metadata, ranges=ranges)


def _compute_contrastive_loss(similarities: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy over offsets, weighted by the (batch, timesteps) `targets`."""
    # Recordings are seldom synchronized to the frame, so the label is smoothed over ±1 timestep.
    zero_index = _MAX_OFFSET_TIMESTEPS
    offset_labels = similarities.new_zeros(_OFFSET_COUNT, 1)
    offset_labels[zero_index - 1 : zero_index + 2, 0] = similarities.new_tensor([0.1, 0.8, 0.1])
    losses = []
    for length in _LOSS_POOLING_LENGTHS:
        logits = functional.avg_pool1d(similarities, length, 1) * _LOGIT_SCALE * length**0.5
        weights = functional.avg_pool1d(targets, length, 1)
        cross_entropy = -(logits.log_softmax(dim=1) * offset_labels).sum(dim=1)
        losses.append((cross_entropy * weights).sum() / weights.sum().clamp(min=1))
    return torch.stack(losses).mean()
