"""Training the clip classifier. Every target of a clip is its class index."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asdtool.asd.crops import resize_crops
from asdtool.models.architectures.lr_asd import ClipClassifier
from asdtool.models.metadata import CheckpointMetadata
from asdtool.training.augmentation import apply_lr_asd_augmentation
from asdtool.training.examples import Example
from asdtool.training.sampling import MAX_WINDOW_TIMESTEPS, Window, batch_by_length
from asdtool.training.tasks.base import ValidationResult, to_tensors


class ClassificationTask:
    """The `TrainingTask` "classify". It uses the central `MAX_WINDOW_TIMESTEPS` of each clip."""

    metric_name = "UAR"

    def __init__(
        self,
        network: ClipClassifier,
        metadata: CheckpointMetadata,
        training: Sequence[Example],
        validation: Sequence[Example],
        batch_timesteps: int,
    ) -> None:
        self.network = self.trainable_module = network
        self._metadata = metadata
        self._training_windows = list(map(_get_central_window, training))
        self._validation_windows = list(map(_get_central_window, validation))
        self._batch_timesteps = batch_timesteps
        self._input_size = metadata.shape.input_size

    def plan_batches(self, epoch: int, rng: np.random.Generator) -> list[list[Window]]:
        return batch_by_length(self._training_windows, self._batch_timesteps, rng)

    def load_batch(self, batch_plan: list[Window], rng: np.random.Generator) -> list[np.ndarray]:
        clips = (
            apply_lr_asd_augmentation(window.read_stored_crops(), rng) for window in batch_plan
        )
        crops = np.stack([resize_crops(clip, self._input_size) for clip in clips])
        return [crops, _get_class_indices(batch_plan)]

    def compute_loss(self, batch: Sequence[Tensor]) -> Tensor:
        crops, class_indices = batch
        return functional.cross_entropy(self.network(crops), class_indices.long())

    def run_validation(self) -> ValidationResult:
        logits = torch.cat([self._predict_logits(window) for window in self._validation_windows])
        labels = _get_class_indices(self._validation_windows)
        loss = functional.cross_entropy(logits, torch.from_numpy(labels)).item()
        uar, war = compute_average_recalls(labels, logits.argmax(dim=1).numpy())
        return ValidationResult(loss, 100 * uar, {"WAR": 100 * war})

    def _predict_logits(self, window: Window) -> Tensor:
        crops = resize_crops(window.read_stored_crops(), self._input_size)
        return self.network(*to_tensors([crops[None]], self.network)).cpu()

    def build_metadata(self) -> CheckpointMetadata:
        return self._metadata


def compute_average_recalls(labels: np.ndarray, predictions: np.ndarray) -> tuple[float, float]:
    """Return the unweighted and the weighted average recall (UAR, WAR) of (clips,) class indices.

    UAR weights every class equally, and WAR every clip.
    """
    is_correct = labels == predictions
    recalls = [is_correct[labels == label].mean() for label in np.unique(labels)]
    return float(np.mean(recalls)), float(is_correct.mean())


def _get_central_window(clip: Example) -> Window:
    length = min(len(clip.targets), MAX_WINDOW_TIMESTEPS)
    return Window(clip, (len(clip.targets) - length) // 2, length)


def _get_class_indices(windows: list[Window]) -> np.ndarray:
    return np.array([window.example.targets[0] for window in windows], np.int64)
