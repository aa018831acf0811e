"""Training LR-ASD on labels, as in sections 3.5, 4.2 and 4.3 of its paper."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from asdtool.asd.calibration import AsdLogits, CalibrationExample, fit_calibration
from asdtool.asd.crops import resize_crops
from asdtool.asd.heads import blend_visual_logits
from asdtool.audio.features import compute_mfcc_block
from asdtool.evaluation.metrics import compute_average_precision
from asdtool.models.architectures.lr_asd import LRASD
from asdtool.models.metadata import Calibration, CheckpointMetadata
from asdtool.training.augmentation import apply_lr_asd_augmentation, mix_at_snr
from asdtool.training.examples import Example
from asdtool.training.sampling import (
    Window,
    batch_by_length,
    read_window_samples,
    split_into_windows,
    subsample_windows,
)
from asdtool.training.tasks.base import (
    STATISTICS_WINDOW_COUNT,
    STATISTICS_WINDOW_TIMESTEPS,
    ValidationResult,
    collate_samples,
    measure_example_ranges,
    to_speaking_logits,
    to_tensors,
)

_VISUAL_LOSS_WEIGHT = 0.5
_INTERFERENCE_CANDIDATE_COUNT = 20  # examples drawn to find one from another video
_VALIDATION_WINDOW_TIMESTEPS = 125  # the longest window that an analysis runs
_MAX_CALIBRATION_WINDOWS = 200  # ample for nine coefficients


class SupervisedTask:
    """The `TrainingTask` "labels". Its checkpoints include a calibration and int8 ranges."""

    metric_name = "AP"

    def __init__(
        self,
        network: LRASD,
        metadata: CheckpointMetadata,
        training: Sequence[Example],
        validation: Sequence[Example],
        batch_timesteps: int,
    ) -> None:
        self.network = network
        self.trainable_module: nn.Module = network
        self._metadata = metadata
        self._training = training
        self._validation_windows = split_into_windows(validation, _VALIDATION_WINDOW_TIMESTEPS)
        self._batch_timesteps = batch_timesteps
        self._input_size = metadata.shape.input_size

    def plan_batches(self, epoch: int, rng: np.random.Generator) -> list[list[Window]]:
        return batch_by_length(split_into_windows(self._training), self._batch_timesteps, rng)

    def load_batch(self, batch_plan: list[Window], rng: np.random.Generator) -> list[np.ndarray]:
        return collate_samples(self._load_window(window, rng) for window in batch_plan)

    def _load_window(self, window: Window, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return augmented crops, MFCCs and targets. Half the windows get interfering audio."""
        crops = apply_lr_asd_augmentation(window.read_stored_crops(), rng)
        samples = read_window_samples(window.example, window.start, window.length)
        indices = rng.integers(len(self._training), size=_INTERFERENCE_CANDIDATE_COUNT)
        candidates = (self._training[index] for index in indices)
        video_id = window.example.video_id
        interferer = next((example for example in candidates if example.video_id != video_id), None)
        if rng.random() < 0.5 and interferer is not None:
            start = int(rng.integers(max(1, len(interferer.targets) - window.length)))
            interference = read_window_samples(interferer, start, window.length)
            samples = mix_at_snr(samples, interference, rng.uniform(-5, 5))
        return resize_crops(crops, self._input_size), compute_mfcc_block(samples), window.targets

    def compute_loss(self, batch: Sequence[Tensor]) -> Tensor:
        crops, mfcc, targets = batch
        logits, visual_logits = self.network(crops, mfcc)
        return compute_lr_asd_loss(logits, visual_logits, targets, targets)

    def run_validation(self) -> ValidationResult:
        window_logits, window_targets = [], []
        for window in self._validation_windows:
            class_logits, _ = self.network(*self._load_inference_inputs(window))
            window_logits.append(to_speaking_logits(class_logits)[0].cpu())
            window_targets.append(torch.from_numpy(window.targets))
        logits, targets = torch.cat(window_logits), torch.cat(window_targets)
        loss = binary_cross_entropy_with_logits(logits, targets).item()
        average_precision = compute_average_precision(targets.numpy() >= 0.5, logits.numpy())
        return ValidationResult(loss, 100 * average_precision)

    def build_metadata(self) -> CheckpointMetadata:
        ranges = measure_example_ranges(self.network.visual, self._training, self._input_size)
        details: dict[str, Any] = {}
        if (mean_speech_embedding := self._compute_mean_speech_embedding()) is not None:
            details["usual_speech"] = mean_speech_embedding
        details["calibration"] = asdict(self._fit_calibration(mean_speech_embedding))
        return replace(self._metadata, ranges=ranges, details=details)

    def _load_inference_inputs(self, window: Window) -> list[Tensor]:
        """Return the crops and the MFCCs of `window` without augmentation, as a batch of one."""
        crops = window.read_inference_crops(self._input_size)
        return to_tensors([crops[None], window.read_mfcc()[None]], self.network)

    @torch.inference_mode()
    def _compute_mean_speech_embedding(self) -> list[float] | None:
        """Return None if the network has no audio encoder, or no window is entirely speech."""
        windows = split_into_windows(self._training, STATISTICS_WINDOW_TIMESTEPS)
        speech_windows = [window for window in windows if window.targets.min() > 0.5]
        if self.network.audio is None or not speech_windows:
            return None
        embeddings = [
            self.network.audio(*to_tensors([window.read_mfcc()[None]], self.network))[0]
            for window in subsample_windows(speech_windows, STATISTICS_WINDOW_COUNT)
        ]
        return torch.cat(embeddings).mean(dim=0).tolist()

    @torch.inference_mode()
    def _fit_calibration(self, mean_speech_embedding: list[float] | None) -> Calibration:
        """Fit on the validation set, with the logits that an analysis will compute."""
        network, examples = self.network, []
        for window in subsample_windows(self._validation_windows, _MAX_CALIBRATION_WINDOWS):
            crops, mfcc = self._load_inference_inputs(window)
            lip_embeddings = network.visual(crops)
            audiovisual_logits, visual_logits = map(
                _to_logit_array, network.classify_embeddings(lip_embeddings, mfcc)
            )
            if network.audio is None:
                visual_logits = audiovisual_logits
            elif mean_speech_embedding is not None:
                speech = lip_embeddings.new_tensor(mean_speech_embedding).expand_as(lip_embeddings)
                class_logits = network.head(
                    network.detector(torch.cat([speech, lip_embeddings], dim=2))
                )
                visual_logits = blend_visual_logits(visual_logits, _to_logit_array(class_logits))
            examples.append(
                CalibrationExample(
                    AsdLogits(visual_logits, audiovisual_logits),
                    sync_similarity=np.zeros(window.length),
                    targets=window.targets,
                    weights=np.ones(window.length),
                )
            )
        labels = np.concatenate([example.targets for example in examples]) >= 0.5
        # A single class does not determine a decision boundary.
        return fit_calibration(examples) if labels.any() and not labels.all() else Calibration()


def _to_logit_array(class_logits: Tensor) -> np.ndarray:
    return to_speaking_logits(class_logits)[0].cpu().numpy()


def compute_lr_asd_loss(
    logits: Tensor, visual_logits: Tensor, targets: Tensor, visual_targets: Tensor
) -> Tensor:
    """Return the paper's loss: the main head's cross-entropy plus half the visual head's.

    Args:
        logits: (batch, timesteps, 2) output of the audio-visual head.
        visual_logits: (batch, timesteps, 2) output of the visual head.
        targets: (batch, timesteps) probability of speaking audibly.
        visual_targets: (batch, timesteps) probability of speaking visibly.
    """
    loss = binary_cross_entropy_with_logits(to_speaking_logits(logits), targets)
    visual_loss = binary_cross_entropy_with_logits(
        to_speaking_logits(visual_logits), visual_targets
    )
    return loss + _VISUAL_LOSS_WEIGHT * visual_loss
