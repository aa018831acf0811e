"""Inference with PyTorch: on GPUs, and on the CPU as the reference (`device="reference"`)."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from asdtool.config import Settings
from asdtool.errors import SettingsError
from asdtool.models.architectures.submodules import build_submodule
from asdtool.models.backends.base import InferenceSession, ModelFile
from asdtool.models.backends.openvino_backend import OpenVinoBackend
from asdtool.models.metadata import CheckpointMetadata
from asdtool.utils.environment import get_cpu_count, resolve_device

logger = logging.getLogger(__name__)

_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
_CUDA_STREAM_COUNT = 3
_CUDA_CONCURRENCY = 12


def prepare_device(settings: Settings) -> torch.device:
    """Apply `settings.threads` and return `settings.device`, for code that calls torch directly.

    Raises:
        SettingsError: The device is unusable.
    """
    torch.set_num_threads(settings.threads or min(torch.get_num_threads(), get_cpu_count()))
    return _probe_device(resolve_device(settings.device))


def _probe_device(name: str) -> torch.device:
    """Run a convolution on the device: a GPU too old for this torch build still holds tensors."""
    try:
        ones = torch.ones(1, 1, 3, 3, device="cpu" if name == "reference" else name)
        functional.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise SettingsError(
            f"The device {name!r} cannot be used here ({cause}). "
            "The choices are auto, cpu, cuda, cuda:N and mps."
        ) from error
    if ones.device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # TF32 would reduce f32 to a 10-bit mantissa
    return ones.device


@cache
def _get_device_executor(device: torch.device, thread_count: int) -> Executor:
    """Return the only threads that use `device`. They live as long as the process.

    cuDNN caches execution plans per thread and never frees them, and each video starts new threads.
    """

    def initialize_thread() -> None:
        torch.set_num_threads(thread_count)
        if device.type == "cuda":  # with a stream per thread, transfers overlap with computation
            torch.cuda.set_device(device)
            torch.cuda.set_stream(torch.cuda.Stream(device))

    # MPS is not thread-safe, and on the CPU one call already uses every thread.
    worker_count = _CUDA_STREAM_COUNT if device.type == "cuda" else 1
    return ThreadPoolExecutor(worker_count, initializer=initialize_thread)


class TorchBackend:
    """An `InferenceBackend` for any torch device.

    Args:
        device: A torch device name, or "reference" for the CPU.
        precision: "f32", "bf16", "f16", or "auto", which is f16 on CUDA and f32 elsewhere.
        thread_count: The number of CPU threads to use. None: one per available core.

    Raises:
        SettingsError: The device is unusable, or `precision` is "int8".
    """

    def __init__(self, device: str, precision: str, thread_count: int | None = None) -> None:
        thread_count = thread_count or get_cpu_count()
        self._device = _probe_device(device)
        self._is_cuda = self._device.type == "cuda"
        if precision == "auto":
            precision = "f16" if self._is_cuda else "f32"
        if precision not in _DTYPES:
            raise SettingsError(f"precision={precision} requires device=cpu, not {device}.")
        logger.debug(
            "Backend: PyTorch %s on %s, with precision=%s and threads=%d.",
            torch.__version__,
            self._device,
            precision,
            thread_count,
        )
        self.concurrency = min(thread_count, _CUDA_CONCURRENCY if self._is_cuda else 2)
        self._visual_dtype = _DTYPES[precision]
        self._executor = _get_device_executor(self._device, thread_count)
        self._cpu_backend = OpenVinoBackend("f32", thread_count)

    def load_submodule(
        self, name: str, path: Path, metadata: CheckpointMetadata | None = None
    ) -> InferenceSession:
        """Implement `InferenceBackend.load_submodule`."""
        dtype = self._visual_dtype if name == "visual" else torch.float32
        module = build_submodule(name, path, metadata).module
        self._executor.submit(self._move_to_device, module, dtype).result()
        return DynamicBatcher(partial(self._run_module, module, dtype), self._executor)

    def load_file(self, model_file: ModelFile) -> InferenceSession:
        """Load `model_file` into OpenVINO: these models are small, and torch cannot read them."""
        return self._cpu_backend.load_file(model_file)

    def _move_to_device(self, module: nn.Module, dtype: torch.dtype) -> None:
        module.to(self._device, dtype)
        if self._is_cuda:  # the other threads' streams do not wait for this one
            torch.cuda.synchronize(self._device)

    @torch.inference_mode()
    def _run_module(
        self, module: nn.Module, dtype: torch.dtype, array: np.ndarray
    ) -> list[np.ndarray]:
        # Images are transferred as uint8, and converted to floating point on the device.
        tensor = torch.from_numpy(array)
        if self._is_cuda:
            tensor = tensor.pin_memory().to(self._device, non_blocking=True)
        outputs = module(tensor.to(self._device, dtype))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return [output.float().cpu().numpy() for output in outputs]


class DynamicBatcher:
    """An `InferenceSession` that merges the pending calls of one input shape into a batch.

    No call waits for a batch to fill: batches grow only while the device is busy.

    Args:
        run_batch: Maps a (batch, ...) array to a list of (batch, ...) arrays.
        executor: The threads that call `run_batch`.
    """

    def __init__(
        self, run_batch: Callable[[np.ndarray], list[np.ndarray]], executor: Executor
    ) -> None:
        self._run_batch, self._executor = run_batch, executor
        self._pending_inputs: dict[Future[list[np.ndarray]], np.ndarray] = {}
        self._lock = threading.Lock()

    def __call__(self, array: np.ndarray) -> list[np.ndarray]:
        future: Future[list[np.ndarray]] = Future()
        with self._lock:
            self._pending_inputs[future] = array
        self._executor.submit(self._run_pending_calls, array.shape).result()
        return future.result()

    def _run_pending_calls(self, shape: tuple[int, ...]) -> None:
        with self._lock:
            pending = self._pending_inputs
            futures = [future for future, array in pending.items() if array.shape == shape]
            arrays = [pending.pop(future) for future in futures]
        if not futures:  # an earlier batch included this call
            return
        try:
            batch_outputs = self._run_batch(np.concatenate(arrays))
            split_outputs = [np.split(output, len(futures)) for output in batch_outputs]
        except BaseException as error:
            for future in futures:
                future.set_exception(error)
            return
        for future, *outputs in zip(futures, *split_outputs, strict=True):
            future.set_result(outputs)
