"""The interface of an inference backend, and lazy loading of its sessions."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from asdtool.models.metadata import CheckpointMetadata

# A loaded network, which maps input arrays to output arrays. It is thread-safe.
type InferenceSession = Callable[..., list[np.ndarray]]


@dataclass(frozen=True)
class ModelFile:
    """A model in ONNX or OpenVINO IR format, with its calling convention.

    Attributes:
        path: The .onnx or .xml file.
        weights_path: The .bin file of an IR model.
        input_shape: A static shape for the first input. None keeps its dynamic dimensions.
        has_image_input: Whether callers pass (batch, height, width, 3) uint8, not NCHW floats.
        allow_bf16: Whether bf16 is accurate enough for this model.
    """

    path: Path
    weights_path: Path | None = None
    input_shape: tuple[int, ...] | None = None
    has_image_input: bool = False
    allow_bf16: bool = False


class InferenceBackend(Protocol):
    """Loads networks for inference on one device.

    Attributes:
        concurrency: The number of concurrent calls that saturates the device.
    """

    concurrency: int

    def load_submodule(
        self, name: str, path: Path, metadata: CheckpointMetadata | None = None
    ) -> InferenceSession:
        """Load a network that `architectures` defines. Only "visual" runs below 32-bit precision.

        The arguments are those of `architectures.submodules.build_submodule`.
        """

    def load_file(self, model_file: ModelFile) -> InferenceSession:
        """Load a network whose graph is stored in `model_file`."""


class LazySession:
    """An `InferenceSession` that is created by `load(*arguments)` on first use."""

    def __init__(self, load: Callable[..., InferenceSession], *arguments: object) -> None:
        self._load, self._arguments = load, arguments
        self._session: InferenceSession | None = None
        self._lock = threading.Lock()

    def load(self) -> InferenceSession:
        """Return the session, loading it if necessary. Another thread may call this to preload."""
        with self._lock:
            if self._session is None:
                self._session = self._load(*self._arguments)
            return self._session

    def unload(self) -> None:
        """Release the session's memory. The next call loads it again."""
        with self._lock:
            self._session = None

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self.load()(*arrays)
