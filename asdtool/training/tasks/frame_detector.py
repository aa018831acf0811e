"""Training the frame detector on single frames, as Stefanov et al. (2020) do."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asdtool.asd.crops import build_frame_input
from asdtool.evaluation.metrics import compute_f1
from asdtool.models.architectures.frame_detector import FrameDetector
from asdtool.models.metadata import CheckpointMetadata
from asdtool.training.augmentation import apply_random_homography
from asdtool.training.sampling import FrameSet
from asdtool.training.tasks.base import ValidationResult, to_speaking_logits, to_tensors

_INFERENCE_BATCH_SIZE = 64


class FrameDetectorTask:
    """The `TrainingTask` "frames". `augmentations` holds any of `config.AUGMENTATIONS`."""

    metric_name = "F1"

    def __init__(
        self,
        network: FrameDetector,
        metadata: CheckpointMetadata,
        training: FrameSet,
        validation: FrameSet,
        batch_size: int,
        augmentations: Sequence[str] = (),
    ) -> None:
        self.network = self.trainable_module = network
        self._metadata = metadata
        self._training, self._validation = training, validation
        self._batch_size = batch_size
        self._augmentations = augmentations
        self._motion = metadata.details["motion"]

    def plan_batches(self, epoch: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Return frame indices. With mirroring, `len(training) + i` is frame `i` mirrored."""
        count = len(self._training) * (2 if "mirror" in self._augmentations else 1)
        return np.array_split(rng.permutation(count), max(1, count // max(2, self._batch_size)))

    def load_batch(self, batch_plan: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        mirror_flags, indices = np.divmod(batch_plan, len(self._training))
        frames, images = self._training[indices], []
        for crops, is_mirrored in zip(frames.iter_crops(self._motion), mirror_flags, strict=True):
            if "homography" in self._augmentations and rng.random() < 0.5:
                crops = apply_random_homography(crops, rng)
            images.append(
                build_frame_input(crops[:, :, ::-1] if is_mirrored else crops, self._motion)
            )
        return [np.stack(images), frames.labels]

    def compute_loss(self, batch: Sequence[Tensor]) -> Tensor:
        images, labels = batch
        logits = to_speaking_logits(self.network(images))
        return functional.binary_cross_entropy_with_logits(logits, labels)

    def run_validation(self) -> ValidationResult:
        logits = predict_frame_logits(self.network, self._validation, self._motion)
        labels = self._validation.labels
        loss = np.logaddexp(0, np.where(labels, -logits, logits)).mean()
        f1 = np.nan_to_num(compute_f1(labels, logits > 0))
        return ValidationResult(float(loss), 100 * float(f1))

    def build_metadata(self) -> CheckpointMetadata:
        return self._metadata


@torch.inference_mode()
def predict_frame_logits(network: FrameDetector, frames: FrameSet, motion: str) -> np.ndarray:
    """Return the (frames,) log odds of speaking from a `network` whose input mode is `motion`."""
    logits = []
    for start in range(0, len(frames), _INFERENCE_BATCH_SIZE):
        images = frames[start : start + _INFERENCE_BATCH_SIZE].read_inputs(motion)
        logits.append(to_speaking_logits(network(*to_tensors([images], network))).cpu().numpy())
    return np.concatenate(logits)
