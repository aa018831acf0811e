"""CPU inference with OpenVINO. Each network is compiled once and then loaded from the cache."""

import logging
import os
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue

import numpy as np

from asdtool.errors import SettingsError
from asdtool.models.backends.base import ModelFile
from asdtool.models.cache import get_compiled_directory, load_or_build
from asdtool.models.metadata import CROP_SIZE, CheckpointMetadata
from asdtool.utils.environment import is_x86_64
from asdtool.utils.files import compute_sha256
lazy from asdtool.models.architectures.submodules import build_submodule

# OpenVINO sends telemetry when it is imported, unless this is set first.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# OpenVINO is correct on older processors, but returns zeros or crashes when these variables
# restrict the instruction set of oneDNN alone.
os.environ.pop("ONEDNN_MAX_CPU_ISA", None)
os.environ.pop("DNNL_MAX_CPU_ISA", None)

import openvino as ov
lazy from openvino.tools.ovc import convert_model

logger = logging.getLogger(__name__)

_MAX_STREAM_COUNT = 4  # each stream has its own working memory
# The source files that determine a compiled model. Their digests are part of the cache key.
_DEFINITION_PATHS = [Path(__file__), *sorted(Path(__file__).parents[1].glob("architectures/*.py"))]
_conversion_lock = threading.Lock()  # `torch.export` is not thread-safe


@dataclass(frozen=True)
class _ResourceProfile:
    """The cores and memory that a network may use.

    Attributes:
        streams_per_thread: Inference streams per CPU thread, with a minimum of one stream. Each
            stream adds load time and memory.
        kernel_cache_size: OpenVINO generates a kernel for each layer and input shape. Its default
            of 5,000 kernels would take about 100 MB per network.
    """

    streams_per_thread: float
    kernel_cache_size: int


_SUBMODULE_PROFILES = {
    "head": _ResourceProfile(0, 96),  # it receives tracks of every length
    "visual": _ResourceProfile(0.5, 400),  # enough for the bucket lengths that tracks are padded to
    "voice": _ResourceProfile(0.5, 1200),  # a deep network with a few input lengths
}
_LARGE_ENCODER_PROFILE = _ResourceProfile(1, 400)
_STATIC_SHAPE_PROFILE = _ResourceProfile(0.5, 256)
_DEFAULT_PROFILE = _ResourceProfile(0, 256)


@cache
def _get_core() -> ov.Core:
    return ov.Core()


class _OpenVinoSession:
    """A compiled model with a pool of inference requests, one for each concurrent call."""

    def __init__(self, compiled_model: ov.CompiledModel, blob: np.ndarray) -> None:
        self._compiled_model = compiled_model
        self._blob = blob  # an imported model references its weights in this buffer
        self._input_dtypes = [port.element_type.to_dtype() for port in compiled_model.inputs]
        self._idle_requests: SimpleQueue[ov.InferRequest] = SimpleQueue()

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        try:
            request = self._idle_requests.get_nowait()
        except Empty:
            request = self._compiled_model.create_infer_request()
        # The request borrows these arrays without owning them: the list keeps them alive.
        inputs = list(map(np.ascontiguousarray, arrays, self._input_dtypes, strict=False))
        for index, array in enumerate(inputs):
            request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))
        outputs = list(request.infer().values())
        self._idle_requests.put(request)
        return outputs


def _add_image_input(model: ov.Model) -> ov.Model:
    """Make `model` accept uint8 NHWC. Its kernels are channels-last, so this saves a transpose."""
    processor = ov.preprocess.PrePostProcessor(model)
    processor.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    processor.input().model().set_layout(ov.Layout("NCHW"))
    return processor.build()


class OpenVinoBackend:
    """An `InferenceBackend` for the CPU.

    Args:
        precision: One of `config.PRECISIONS`.
        thread_count: The number of CPU threads to use.

    Raises:
        SettingsError: The processor does not support `precision`.
    """

    def __init__(self, precision: str, thread_count: int) -> None:
        self.concurrency = min(thread_count, _MAX_STREAM_COUNT)
        self._core = _get_core()
        self._thread_count = thread_count
        self._precision = precision
        self._has_logged_compilation = False
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        required_capability = {"bf16": "BF16", "f16": "FP16"}.get(precision)
        if required_capability and required_capability not in capabilities:
            raise SettingsError(
                f"This processor does not support precision={precision}; use auto, int8 or f32."
            )
        native_type = self._core.get_property("CPU", "INFERENCE_PRECISION_HINT")
        use_bf16 = precision == "bf16" or (precision == "auto" and native_type == ov.Type.bf16)
        self._reduced_precision = "bf16" if use_bf16 else "f32"
        version, processor = ov.get_version(), self._core.get_property("CPU", "FULL_DEVICE_NAME")
        # A compiled model is valid only for the library, processor and code that produced it.
        source_digests = [compute_sha256(path) for path in _DEFINITION_PATHS]
        self._environment_key = version, processor, capabilities, source_digests
        logger.debug(
            "Backend: OpenVINO %s on %s, with precision=%s and threads=%d.",
            version,
            processor,
            precision,
            thread_count,
        )

    def load_submodule(
        self, name: str, path: Path, metadata: CheckpointMetadata | None = None
    ) -> _OpenVinoSession:
        """Implement `InferenceBackend.load_submodule`. Only a cache miss imports torch."""
        is_visual = name == "visual"
        ranges = metadata.ranges if metadata else None
        precision = self._select_visual_precision(ranges) if is_visual else "f32"
        is_int8 = precision == "int8"
        is_small = is_int8 and metadata and metadata.shape.input_size < CROP_SIZE
        if is_visual and not is_small:
            profile = _LARGE_ENCODER_PROFILE
        else:
            profile = _SUBMODULE_PROFILES.get(name, _DEFAULT_PROFILE)

        def convert_submodule() -> ov.Model:
            with warnings.catch_warnings(action="ignore"):
                submodule = build_submodule(name, path, metadata, is_int8)
                input_shape = ov.PartialShape(list(submodule.input_shape))
                return convert_model(submodule.export_program(), input=[input_shape])

        model_key = compute_sha256(path), is_int8, metadata if is_visual else None
        return self._load_session(
            f"{path.stem}-{name}", model_key, convert_submodule, precision, profile
        )

    def load_file(self, model_file: ModelFile) -> _OpenVinoSession:
        """Implement `InferenceBackend.load_file`."""
        path, input_shape = model_file.path, model_file.input_shape

        def read_model() -> ov.Model:
            model = self._core.read_model(path, model_file.weights_path or "")
            if input_shape:
                model.reshape({0: list(input_shape)})
            return _add_image_input(model) if model_file.has_image_input else model

        digests = [compute_sha256(file) for file in (path, model_file.weights_path) if file]
        return self._load_session(
            path.stem,
            (digests, input_shape, model_file.has_image_input),
            read_model,
            self._reduced_precision if model_file.allow_bf16 else "f32",
            _STATIC_SHAPE_PROFILE if input_shape else _DEFAULT_PROFILE,
        )

    def _select_visual_precision(self, activation_ranges: list[float] | None) -> str:
        if self._precision == "auto" and not (activation_ranges and is_x86_64()):
            return self._reduced_precision
        if self._precision in ("auto", "int8"):
            return "int8" if activation_ranges else "f32"
        return self._precision

    def _load_session(
        self,
        name: str,
        model_key: object,
        build_model: Callable[[], ov.Model],
        precision: str,
        profile: _ResourceProfile,
    ) -> _OpenVinoSession:
        # Concurrent calls use the cores better than one call that is split among them.
        stream_count = int(self._thread_count * profile.streams_per_thread)
        stream_count = min(max(stream_count, 1), _MAX_STREAM_COUNT)
        threads_per_stream = max(1, self._thread_count // _MAX_STREAM_COUNT)
        config = {
            # The quantization of an int8 model is part of its graph.
            "INFERENCE_PRECISION_HINT": "f32" if precision == "int8" else precision,
            "NUM_STREAMS": stream_count,
            "INFERENCE_NUM_THREADS": stream_count * threads_per_stream,
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": profile.kernel_cache_size,
        }
        logger.debug("Loading %s: precision %s, streams: %d.", name, precision, stream_count)
        compiled_model = None

        def compile_model() -> bytes:
            nonlocal compiled_model
            with _conversion_lock:
                self._log_compilation()
                model = build_model()
            compiled_model = self._core.compile_model(model, "CPU", config)
            return compiled_model.export_model().getvalue()

        blob = load_or_build(name, (self._environment_key, model_key, precision), compile_model)
        if compiled_model is None:
            blob_tensor = ov.Tensor(blob, shared_memory=True)
            compiled_model = self._core.import_model(blob_tensor, "CPU", config)
        return _OpenVinoSession(compiled_model, blob)

    def _log_compilation(self) -> None:
        if not self._has_logged_compilation:
            self._has_logged_compilation = True
            directory = get_compiled_directory()
            logger.info("Compiling the models for this processor, once, into %s", directory)
