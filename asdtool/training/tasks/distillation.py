"""Distilling a teacher into LR-ASD, on unlabelled videos."""

from collections.abc import Sequence
from functools import partial
from typing import override

import numpy as np
from torch import Tensor, nn

from asdtool.audio.features import compute_mfcc_block
from asdtool.models.architectures.lr_asd import LRASD
from asdtool.models.metadata import CheckpointMetadata
from asdtool.training.augmentation import (
    SpeedPerturbedWindow,
    augment_audio,
    generate_noise,
    sample_speech,
)
from asdtool.training.examples import CachedExample
from asdtool.training.sampling import Window, WindowSampler
from asdtool.training.tasks.supervised import SupervisedTask, compute_lr_asd_loss

MIN_DISTILLATION_TIMESTEPS = 24
_WINDOW_LENGTHS = (MIN_DISTILLATION_TIMESTEPS, 32, 40, 40, 48, 60, 80)

# The fractions of windows that become each type of synthetic negative.
_FROZEN_FRACTION = 0.07
_MUTED_FRACTION = 0.04
_DUBBED_FRACTION = 0.04
# A window with a lower mean target shows a listener, whose audio may be replaced by other speech.
_MAX_LISTENER_TARGET = 0.15
_VOICE_OVER_PROBABILITY = 0.6

# With strong image augmentation from the first epoch, the network stays at chance level. Its
# probability therefore rises linearly from zero.
_MAX_STRONG_AUGMENTATION_PROBABILITY = 0.8
_AUGMENTATION_WARMUP_EPOCHS = 14

_FEATURE_LOSS_WEIGHT = 0.5
# A window's mean embedding also encodes identity, so this fraction of its error is ignored.
_MEAN_ERROR_DISCOUNT = 0.8


class FeatureDistiller(nn.Module):
    """A loss that regresses a linear projection of student features onto teacher embeddings.

    With only minutes of video, one target per timestep is too weak a training signal.

    Args:
        student_dim: The dimension of the student's features.
        example: Any example, which determines the dimension of the teacher's embeddings.
    """

    def __init__(self, student_dim: int, example: CachedExample) -> None:
        super().__init__()
        # The attribute name is a key in state.pt.
        self.translate = nn.Linear(student_dim, example.load_array("embeddings").shape[1])
        nn.init.zeros_(self.translate.weight)

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return the mean squared error, relative to the teacher's variance within each window.

        Args:
            student: (batch, timesteps, student_dim) features.
            teacher: (batch, timesteps, dimensions) embeddings. Rows of zeros are ignored.
        """
        mask = (teacher.abs().sum(dim=2, keepdim=True) > 0).float()
        counts = mask.sum(dim=1, keepdim=True).clamp(min=1)
        batch_mean = teacher.sum(dim=(0, 1)) / counts.sum()
        error = (self.translate(student) + batch_mean - teacher) * mask
        error = error - _MEAN_ERROR_DISCOUNT * error.sum(dim=1, keepdim=True) / counts
        deviations = (teacher - teacher.sum(dim=1, keepdim=True) / counts) * mask
        return (error * mask).square().mean() / deviations.square().mean().clamp(min=1e-3)


class DistillationTask(SupervisedTask):
    """The `TrainingTask` "distil": soft targets, feature distillation and synthetic negatives."""

    def __init__(
        self,
        network: LRASD,
        metadata: CheckpointMetadata,
        training: Sequence[CachedExample],
        validation: Sequence[CachedExample],
        batch_timesteps: int,
    ) -> None:
        super().__init__(network, metadata, training, validation, batch_timesteps)
        self._speech_examples = training
        self._strong_augmentation_probability = 0.0
        # Unlabelled video mostly shows people speaking, so sampling balances the two classes.
        prior = np.concatenate([example.targets for example in training]).mean().clip(0.2, 0.8)
        self._sampler = WindowSampler(
            training,
            lambda targets: targets / prior + (1 - targets) / (1 - prior),
            MIN_DISTILLATION_TIMESTEPS,
        )
        self._distiller = FeatureDistiller(metadata.shape.widths[-1], training[0])
        self.trainable_module = nn.ModuleList([network, self._distiller])

    @override
    def plan_batches(self, epoch: int, rng: np.random.Generator) -> list[list[Window]]:
        warmup = min((epoch - 1) / _AUGMENTATION_WARMUP_EPOCHS, 1)
        self._strong_augmentation_probability = _MAX_STRONG_AUGMENTATION_PROBABILITY * warmup
        return self._sampler.sample_epoch(_WINDOW_LENGTHS, self._batch_timesteps, rng)

    @override
    def _load_window(self, window: Window, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return crops, MFCCs, audio-visual targets, visual targets and teacher embeddings."""
        perturbed = SpeedPerturbedWindow(window, rng)
        sample_other_speech = partial(sample_speech, self._speech_examples, window.length, rng)
        samples, visual_targets = perturbed.read_samples(), perturbed.targets
        negative_draw = rng.random()
        is_frozen = negative_draw < _FROZEN_FRACTION
        if is_frozen:
            perturbed.timesteps[:] = rng.choice(perturbed.timesteps)
            visual_targets = np.zeros_like(visual_targets)
        targets = visual_targets
        if _FROZEN_FRACTION <= negative_draw < _FROZEN_FRACTION + _MUTED_FRACTION:
            samples = generate_noise(len(samples), rng) * 0.01 * rng.random()
            targets = np.zeros_like(visual_targets)
        elif negative_draw > 1 - _DUBBED_FRACTION:
            samples, targets = sample_other_speech(), np.zeros_like(visual_targets)
        elif (
            visual_targets.mean() < _MAX_LISTENER_TARGET and rng.random() < _VOICE_OVER_PROBABILITY
        ):
            samples = sample_other_speech()
        samples = augment_audio(samples, sample_other_speech, rng)
        is_strong = rng.random() < self._strong_augmentation_probability
        crops = perturbed.read_augmented_crops(self._input_size, rng, is_strong)
        teacher_embeddings = perturbed.teacher_embeddings * (not is_frozen)
        return crops, compute_mfcc_block(samples), targets, visual_targets, teacher_embeddings

    @override
    def compute_loss(self, batch: Sequence[Tensor]) -> Tensor:
        crops, mfcc, targets, visual_targets, teacher_embeddings = batch
        lip_embeddings = self.network.visual(crops)
        logits, visual_logits = self.network.classify_embeddings(lip_embeddings, mfcc)
        loss = compute_lr_asd_loss(logits, visual_logits, targets, visual_targets)
        return loss + _FEATURE_LOSS_WEIGHT * self._distiller(lip_embeddings, teacher_embeddings)
