"""Identifying checkpoints and reading their fitted parameters, without importing torch."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from asdtool.config import RuntimeConfig
from asdtool.models.metadata import Calibration, CheckpointMetadata, read_metadata
from asdtool.models.registry import PRETRAINED_FILES, fetch_pretrained_file, get_package_file
from asdtool.utils.files import compute_sha256

BUNDLED_MODEL_NAMES = ("mini", "sync")
# The crop type that each of LR-ASD's pretrained checkpoints expects. The files do not record it.
PRETRAINED_CROP_TYPES = {"ava": "face", "talkset": "mouth"}
_WEIGHTS_PACKAGE = "asdtool_weights"


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file whose weights have not been loaded.

    Attributes:
        name: The display name.
        path: The file.
        digest: The file's hexadecimal SHA-256 digest.
        metadata: The network's architecture and input.
        registry_name: The name of the pretrained or bundled model that has this digest, or "".
        is_gated: Whether it is a second stage, which runs only where the first is uncertain.
    """

    name: str
    path: Path
    digest: str
    metadata: CheckpointMetadata
    registry_name: str = ""
    is_gated: bool = False

    @property
    def label(self) -> str:
        """The identifier that `Result.models` stores."""
        return f"{self.name}@{self.digest[:12]}"


def resolve_checkpoint(name: str, config: RuntimeConfig) -> Checkpoint:
    """Return the pretrained or bundled checkpoint called `name`, or else the one at that path.

    A pretrained checkpoint is downloaded if necessary and if `config` allows it.
    """
    if name in PRETRAINED_CROP_TYPES:
        return read_checkpoint(fetch_pretrained_file(PRETRAINED_FILES[name], config))
    if name in BUNDLED_MODEL_NAMES:
        return get_bundled_checkpoint(name)
    return read_checkpoint(Path(name).expanduser())


def get_bundled_checkpoint(name: str) -> Checkpoint:
    """Return the checkpoint called `name`, which is one of `BUNDLED_MODEL_NAMES`."""
    return read_checkpoint(_get_bundled_path(name))


def read_checkpoint(path: Path) -> Checkpoint:
    """Describe the file at `path`. Known models are recognised by digest, not by file name.

    Raises:
        ModelError: The file is missing or is not a supported checkpoint.
    """
    metadata, digest = read_metadata(path), compute_sha256(path)
    for name, crop_type in PRETRAINED_CROP_TYPES.items():
        if digest == PRETRAINED_FILES[name].sha256:
            metadata = replace(metadata, crop=crop_type, ranges=_read_bundled_json("ranges")[name])
            return Checkpoint(name, path, digest, metadata, registry_name=name)
    for name in BUNDLED_MODEL_NAMES:
        if digest == compute_sha256(_get_bundled_path(name)):
            return Checkpoint(name, path, digest, metadata, registry_name=name)
    return Checkpoint(path.stem, path, digest, metadata)


@cache
def load_calibrations() -> dict[str, Any]:
    """Return `weights/calibration.json`, which `benchmarks/fit_calibration.py` writes."""
    return _read_bundled_json("calibration")


def get_calibration(checkpoint: Checkpoint) -> Calibration:
    """Return the calibration that `checkpoint` stores, or else the one for its `registry_name`."""
    coefficients = checkpoint.metadata.details.get("calibration")
    if not coefficients:
        coefficients = load_calibrations().get(checkpoint.registry_name, {})
    return Calibration(**{name: tuple(values) for name, values in coefficients.items()})


def _get_bundled_path(name: str) -> Path:
    return get_package_file(_WEIGHTS_PACKAGE, f"{name}.safetensors")


def _read_bundled_json(name: str) -> dict[str, Any]:
    return json.loads(get_package_file(_WEIGHTS_PACKAGE, f"{name}.json").read_bytes())
