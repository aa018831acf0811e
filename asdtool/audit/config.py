"""The options of the pose study. `--help` imports this module, so it must not import numpy."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from asdtool.errors import SettingsError
from asdtool.models.metadata import COLOR_CROP_TYPES

# "stretches" keeps the frames of each 2 s segment in one split; "frames" is the paper's method.
SPLIT_UNITS = ("stretches", "frames")
NO_AUGMENTATION = "original"


class Trial(NamedTuple):
    """One network that the study trains. The field names are keys in its JSON files.

    Attributes:
        zoom: One of `COLOR_CROP_TYPES`.
        motion: One of `MOTION_MODES`.
        partition: The yaw of the training frames: "negative", "positive", or "full" for any.
        augment: One of `AUGMENTATIONS`, or `NO_AUGMENTATION`.
        fold: The index of the random split.
    """

    zoom: str
    motion: str
    partition: str
    augment: str
    fold: int

    @property
    def name(self) -> str:
        """The prefix of the trial's file names."""
        return "-".join(map(str, self))


@dataclass(frozen=True, kw_only=True)
class StudyConfig:
    """The experiment to run; by default, the paper's. The field names are keys in audit.json.

    Attributes:
        zooms: The crop types to compare.
        motions: The motion modes to compare.
        augments: The augmentations to compare with none, when training on one side.
        folds: The number of random splits.
        epochs: The number of epochs per network. It is doubled with mirroring.
        input_size: The side of the input crop, in pixels.
        every: The stride between the frames that are used.
        split: One of `SPLIT_UNITS`.
        imagenet: Whether the networks start from ImageNet weights.
        seed: The seed of the splits and of training.
    """

    zooms: tuple[str, ...] = COLOR_CROP_TYPES
    motions: tuple[str, ...] = ("static", "dynamic")
    augments: tuple[str, ...] = ("mirror",)
    folds: int = 10
    epochs: int = 25
    input_size: int = 224
    every: int = 1
    split: str = "stretches"
    imagenet: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("folds", "epochs", "every"):
            if (value := getattr(self, name)) < 1:
                raise SettingsError(f"{name} must be 1 or more, not {value}.")

    def list_trials(self) -> list[Trial]:
        """Return every network to train, in training order."""
        one_sided = product(("negative", "positive"), (NO_AUGMENTATION, *self.augments))
        conditions = [("full", NO_AUGMENTATION), *one_sided]
        return [
            Trial(zoom, motion, partition, augment, fold)
            for zoom, motion, fold in product(self.zooms, self.motions, range(self.folds))
            for partition, augment in conditions
        ]
