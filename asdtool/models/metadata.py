"""Checkpoint metadata and model input sizes, readable without importing torch.

The field names of these dataclasses are part of the checkpoint format.
"""

import json
import stat
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

lazy from safetensors import SafetensorError, safe_open

from asdtool.errors import ModelError

FORMAT_VERSION = 1
_METADATA_KEY = "asdtool"

CROP_SIZE = 112  # the side of a grayscale crop, in pixels
GRAY_CROP_TYPES = ("face", "mouth")  # the inputs of LR-ASD
COLOR_CROP_TYPES = ("frames", "aligned", "faces", "lips")  # the inputs of the frame detector
MOTION_MODES = ("static", "dynamic", "stacked")  # how the frame detector's input encodes motion
CONTEXT_TIMESTEPS = 9  # the radius of the encoders' temporal receptive field

MFCC_COEFFICIENT_COUNT = 26
FBANK_BIN_COUNT = 80
SPEAKER_EMBEDDING_DIM = 192


@dataclass(frozen=True)
class ArchitectureConfig:
    """The hyperparameters of an LR-ASD network. The defaults are the paper's.

    Attributes:
        widths: The output channels of each encoder block. The last is the embedding dimension.
        input_size: The side of an input crop, in pixels.
        audio: Whether the network has an audio encoder.
        bidirectional: Whether the GRU is bidirectional.
        standardise: Whether each crop is normalized in brightness and contrast, an invariance that
            a small training set cannot teach.
    """

    widths: tuple[int, ...] = (32, 64, 128)
    input_size: int = CROP_SIZE
    audio: bool = True
    bidirectional: bool = True
    standardise: bool = False


@dataclass(frozen=True)
class Calibration:
    """Linear coefficients that map smoothed logits to log odds; see `asd.calibration`.

    The defaults average the smoothed logits without rescaling them.

    Attributes:
        audible: The coefficients for a video with audio.
        visual: The coefficients for a video without audio.
    """

    audible: tuple[float, ...] = (0.5, 0.5, 0.0, 0.0, 0.0, 0.0)
    visual: tuple[float, ...] = (0.5, 0.5, 0.0)


@dataclass(frozen=True)
class CheckpointMetadata:
    """The description of a network that its checkpoint stores.

    Attributes:
        kind: The architecture: "lr-asd", "sync", "frames" or "classify".
        shape: The architecture's hyperparameters.
        crop: The crop type that the network was trained on.
        ranges: The maximum input activation of each visual convolution, measured on real faces.
            Quantization to int8 requires them.
        details: Values that are specific to `kind`.
    """

    kind: str = "lr-asd"
    shape: ArchitectureConfig = ArchitectureConfig()
    crop: str = "face"
    ranges: list[float] | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def to_safetensors_metadata(self) -> dict[str, str]:
        """Serialize this record for the header of a safetensors file."""
        return {_METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}


def is_safetensors(path: Path) -> bool:
    """Return whether `path` has asdtool's format. Any other is assumed to be LR-ASD's original."""
    return path.suffix.lower() == ".safetensors"


def is_model_file(path: Path) -> bool:
    """Return whether `path` is a regular file.

    Raises:
        ModelError: Access is denied, which `Path.is_file` would report as a missing file.
    """
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except PermissionError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}.") from error
    except OSError, ValueError:
        return False


def read_metadata(path: Path) -> CheckpointMetadata:
    """Read the metadata of the checkpoint at `path`. LR-ASD's original files get the defaults.

    Raises:
        ModelError: The file is missing or corrupt, or has a newer format version.
    """
    if not is_model_file(path):
        raise ModelError(f"{path}: no such checkpoint.")
    if not is_safetensors(path):
        return CheckpointMetadata()
    try:
        with safe_open(path, framework="numpy") as file:
            values = json.loads((file.metadata() or {})[_METADATA_KEY])
        if values.pop("format_version") > FORMAT_VERSION:
            raise ModelError(f"{path}: the checkpoint is from a newer asdtool; upgrade to use it.")
        shape = values.pop("shape")
        architecture = ArchitectureConfig(**{**shape, "widths": tuple(shape["widths"])})
        return CheckpointMetadata(shape=architecture, **values)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: not an asdtool checkpoint, or corrupt.") from error
