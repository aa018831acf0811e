"""The options of a training run. `--help` imports this module, so it must not import numpy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asdtool.errors import SettingsError
from asdtool.models.metadata import COLOR_CROP_TYPES, GRAY_CROP_TYPES, MOTION_MODES

AUGMENTATIONS = ("mirror", "homography")
_LR_ASD_DEFAULTS = {"epochs": 40, "decay": 0.95, "weight_decay": 0.01, "batch_frames": 2000}
TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "labels": _LR_ASD_DEFAULTS,
    "distil": _LR_ASD_DEFAULTS | {"batch_frames": 400},
    "sync": _LR_ASD_DEFAULTS | {"batch_frames": 512},
    "frames": {"epochs": 25, "decay": 1.0, "weight_decay": 0.0, "batch_frames": 64},
    "classify": _LR_ASD_DEFAULTS,
}
_MIRRORED_EPOCH_COUNT = 50  # Stefanov et al. train for twice as many epochs with mirroring
_TASK_CROP_TYPES = {
    "labels": GRAY_CROP_TYPES,
    "distil": ("mouth",),
    "sync": ("mouth",),
    "frames": COLOR_CROP_TYPES,
}


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The options of `asdtool train`. The defaults follow the papers; None selects the task's.

    The names, order and values of the fields are hashed into the identity of a run, which must
    match for the run to resume. See `trainer.compute_run_identity` before changing them.

    Attributes:
        task: A key of `TASK_DEFAULTS`.
        inputs: Videos, or one directory in the preprocessed AVA layout.
        validation: The validation videos. Empty: hold out a fraction of `inputs`.
        labels: Label files and directories. Empty: look for labels beside each video.
        init: The name or path of a checkpoint to fine-tune. It fixes the architecture.
        crop: The crop type that the network receives.
        widths: The channel counts of LR-ASD's three encoder stages.
        input_size: The side of the input crop, in pixels.
        audio: Whether LR-ASD has an audio encoder.
        bidirectional: Whether LR-ASD's GRU runs in both directions.
        motion: One of `MOTION_MODES`. Only for the frame detector.
        imagenet: Whether to start from ImageNet weights. Only for the frame detector.
        augment: Any of `AUGMENTATIONS`. Only for the frame detector.
        epochs: The total number of epochs, including those of a resumed run.
        decay: The factor by which the learning rate is multiplied after each epoch.
        weight_decay: AdamW's weight decay.
        batch_frames: The number of frames per batch, over all its windows.
        learning_rate: The learning rate of the first epoch.
        seed: The seed of initialization, splitting, sampling and augmentation.

    Raises:
        SettingsError: A value is out of range, or does not apply to `task`.
    """

    task: str = "labels"
    inputs: tuple[Path, ...]
    validation: tuple[Path, ...] = ()
    labels: tuple[Path, ...] = ()
    init: str | None = None
    crop: str | None = None
    widths: tuple[int, ...] | None = None
    input_size: int | None = None
    audio: bool = True
    bidirectional: bool = True
    motion: str | None = None
    imagenet: bool = True
    augment: tuple[str, ...] = ()
    epochs: int = None  # type: ignore[assignment]
    decay: float = None  # type: ignore[assignment]
    weight_decay: float = None  # type: ignore[assignment]
    batch_frames: int = None  # type: ignore[assignment]
    learning_rate: float = 0.001
    seed: int = 0

    def __post_init__(self) -> None:
        if self.task not in TASK_DEFAULTS:
            raise SettingsError(
                f"task must be one of {', '.join(TASK_DEFAULTS)}, not {self.task!r}."
            )
        mirror_defaults = {"epochs": _MIRRORED_EPOCH_COUNT} if "mirror" in self.augment else {}
        for name, default in (TASK_DEFAULTS[self.task] | mirror_defaults).items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        self._validate_architecture()
        for name, is_valid, requirement in (
            ("epochs", self.epochs >= 1, "1 or more"),
            ("batch_frames", self.batch_frames >= 1, "1 or more"),
            ("learning_rate", self.learning_rate > 0, "above 0"),
            ("decay", 0 < self.decay <= 1, "above 0 and at most 1"),
            ("weight_decay", self.weight_decay >= 0, "0 or more"),
            ("seed", self.seed >= 0, "0 or more"),
        ):
            if not is_valid:
                raise SettingsError(f"{name} must be {requirement}, not {getattr(self, name)}.")

    def _validate_architecture(self) -> None:
        is_frame_task = self.task == "frames"
        has_layer_options = self.widths or not (self.audio and self.bidirectional)
        has_fixed_architecture = self.init or self.task == "sync"
        if has_fixed_architecture and (has_layer_options or self.input_size or self.motion):
            cause = f"init={self.init!r}" if self.init else "task='sync'"
            raise SettingsError(
                f"{cause} fixes the architecture, so widths, input_size, audio, bidirectional and "
                "motion cannot be set."
            )
        if is_frame_task and has_layer_options:
            raise SettingsError("widths, audio and bidirectional do not apply to task='frames'.")
        if not is_frame_task and (self.motion or self.augment or not self.imagenet):
            raise SettingsError(
                f"motion, augment and imagenet apply only to task='frames', not {self.task!r}."
            )
        if self.motion not in (None, *MOTION_MODES):
            raise SettingsError(
                f"motion must be one of {', '.join(MOTION_MODES)}, not {self.motion!r}."
            )
        if not set(self.augment) <= set(AUGMENTATIONS):
            raise SettingsError(
                f"augment may contain only {' and '.join(AUGMENTATIONS)}, not {self.augment!r}."
            )
        if self.crop not in (None, *_TASK_CROP_TYPES.get(self.task, ())):
            raise SettingsError(f"task={self.task!r} cannot use crop={self.crop!r}.")
        if self.widths and (
            len(self.widths) != 3 or any(width < 2 or width % 2 for width in self.widths)
        ):
            raise SettingsError(
                "widths must be three even numbers, such as 16,32,64, "
                f"not {','.join(map(str, self.widths))}."
            )
        max_size = 448 if is_frame_task else 112
        if self.input_size is not None and not 16 <= self.input_size <= max_size:
            raise SettingsError(f"input_size must be from 16 to {max_size}, not {self.input_size}.")
