"""Device selection, and the GPU code path. No test here needs or uses a GPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from asdtool import AsdError, Settings
from asdtool.models.architectures.submodules import build_submodule
from asdtool.models.backends import torch_backend
from asdtool.models.backends.openvino_backend import OpenVinoBackend
from asdtool.models.backends.torch_backend import DynamicBatcher, TorchBackend, prepare_device
from asdtool.models.checkpoints import get_bundled_checkpoint
from asdtool.models.loading import create_backend

MINI_PATH = get_bundled_checkpoint("mini").path


def make_embeddings(rng, row_count):
    return rng.uniform(0, 1, (row_count, 64)).astype(np.float32)


def run_visual_head(arrays):
    """Return the logits of mini's visual head for each of `arrays`, directly from torch."""
    module = build_submodule("visual_head", MINI_PATH).module
    with torch.no_grad():
        return [module(torch.from_numpy(array)).numpy() for array in arrays]


def test_auto_device_runs_on_cpu_even_if_gpu_is_available(monkeypatch, tmp_path):
    """The GPU's presence is simulated. Backend selection, compilation and inference are real."""
    embeddings = make_embeddings(np.random.default_rng(0), 5)
    (expected,) = run_visual_head([embeddings])
    cuda_calls = []
    # Any allocation or kernel launch on a GPU goes through `_lazy_init`.
    for name in ("_lazy_init", "init", "set_device", "set_stream", "Stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name, **__: cuda_calls.append(name))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("shutil.which", lambda name: name)  # as if nvidia-smi were installed
    monkeypatch.setenv("ASDTOOL_CACHE", str(tmp_path))

    backend = create_backend(Settings())
    (actual,) = backend.load_submodule("visual_head", MINI_PATH)(embeddings)
    training_device = prepare_device(Settings())

    assert cuda_calls == []
    assert isinstance(backend, OpenVinoBackend)
    assert training_device.type == "cpu"
    np.testing.assert_allclose(actual, expected, atol=0.001)


def test_create_backend_names_absent_device():
    with pytest.raises(AsdError, match="cuda:99"):
        create_backend(Settings(device="cuda:99"))


def test_create_backend_rejects_device_that_allocates_but_cannot_compute(monkeypatch):
    def raise_missing_kernel(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider")

    monkeypatch.setattr(torch.nn.functional, "conv2d", raise_missing_kernel)
    with pytest.raises(AsdError, match=r"\(CUDA error: no kernel image is available\)"):
        create_backend(Settings(device="reference"))


def test_device_thread_is_reused_across_videos_and_backends(monkeypatch):
    calls = []

    class SpyModule(torch.nn.Module):
        def forward(self, x):
            calls.append((threading.current_thread(), torch.get_num_threads()))
            return x

    submodule = SimpleNamespace(module=SpyModule())
    monkeypatch.setattr(torch_backend, "build_submodule", lambda *_: submodule)
    original_thread_count = torch.get_num_threads()
    for _ in range(3):
        with ThreadPoolExecutor(1) as video_thread:
            session = TorchBackend("cpu", "f32", thread_count=3).load_submodule("head", MINI_PATH)
            video_thread.submit(session, np.ones((1, 2))).result()
    torch.set_num_threads(original_thread_count)
    assert calls == [(calls[0][0], 3)] * 3


@dataclass(frozen=True, eq=False)
class FakeStream:
    device: torch.device


class FakeCuda:
    """Simulates CUDA's per-thread current device and stream. Tensors really stay on the CPU.

    Attributes:
        operations: For each copy to a device and each forward pass: the thread, its current device
            and stream, and the device that holds the tensor.
    """

    def __init__(self, monkeypatch):
        self.operations = []
        self._state = threading.local()
        original_to = torch.Tensor.to

        def copy_to_device(tensor, device=None, dtype=None, non_blocking=False):
            copy = original_to(tensor, dtype or tensor.dtype, copy=True)
            if device is not None:
                copy.fake_device = device
                self.record_operation(copy)
            return copy

        monkeypatch.setattr(torch.Tensor, "to", copy_to_device)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        monkeypatch.setattr(torch.cuda, "Stream", FakeStream)
        monkeypatch.setattr(torch.cuda, "set_device", partial(setattr, self._state, "device"))
        monkeypatch.setattr(torch.cuda, "set_stream", partial(setattr, self._state, "stream"))
        monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
        monkeypatch.setattr(torch_backend, "_probe_device", torch.device)

    def record_operation(self, tensor):
        self.operations.append(
            SimpleNamespace(
                thread=threading.current_thread(),
                device=getattr(self._state, "device", None),
                stream=getattr(self._state, "stream", None),
                tensor_device=getattr(tensor, "fake_device", None),
            )
        )


def test_each_device_thread_runs_inputs_on_its_gpu_and_private_stream(monkeypatch, request):
    """CUDA is simulated by `FakeCuda`. The backend, its threads, batching and network are real."""
    stream_count, rng = torch_backend._CUDA_STREAM_COUNT, np.random.default_rng(0)
    # Inputs of different shapes are never batched, so each occupies one device thread.
    inputs = [make_embeddings(rng, row_count + 1) for row_count in range(2 * stream_count)]
    expected_outputs = run_visual_head(inputs)
    cuda, barrier = FakeCuda(monkeypatch), threading.Barrier(stream_count, timeout=30)
    request.addfinalizer(torch_backend._get_device_executor.cache_clear)

    def record_forward_pass(module, arguments):
        barrier.wait()  # all of the device's threads are now running an input at the same time
        cuda.record_operation(*arguments)

    def build_monitored_submodule(*arguments):
        submodule = build_submodule(*arguments)
        submodule.module.register_forward_pre_hook(record_forward_pass)
        return submodule

    monkeypatch.setattr(torch_backend, "build_submodule", build_monitored_submodule)
    for device in map(torch.device, ("cuda:1", "cuda:0")):
        cuda.operations.clear()
        backend = create_backend(Settings(device=str(device), threads=torch.get_num_threads()))
        session = backend.load_submodule("visual_head", MINI_PATH)
        with ThreadPoolExecutor(len(inputs)) as callers:
            outputs = list(callers.map(session, inputs))

        for (actual,), expected in zip(outputs, expected_outputs, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-6)
        for operation in cuda.operations:
            assert operation.device == operation.tensor_device == device
            assert operation.stream is not None and operation.stream.device == device
        pairs = {(operation.thread, operation.stream) for operation in cuda.operations}
        threads, streams = map(set, zip(*pairs, strict=True))
        assert len(pairs) == len(threads) == len(streams) == stream_count


def test_dynamic_batcher_merges_pending_calls_and_splits_outputs():
    device_free, batch_shapes = threading.Event(), []

    def run_batch(array):
        batch_shapes.append(array.shape)
        if array.shape[1] == 9:
            raise MemoryError
        return [array * 2, array.sum(axis=1)]

    inputs = [np.full((1, width), value) for value, width in enumerate([3, 5, 3, 3, 9, 9])]
    with ThreadPoolExecutor(1) as device_thread, ThreadPoolExecutor(len(inputs)) as callers:
        batcher = DynamicBatcher(run_batch, device_thread)
        device_thread.submit(device_free.wait)
        futures = [callers.submit(batcher, array) for array in inputs]
        while len(batcher._pending_inputs) < len(inputs):
            time.sleep(0.001)
        device_free.set()
        for array, future in zip(inputs[:4], futures, strict=False):
            expected = [(array * 2).tolist(), [array.sum()]]
            assert [output.tolist() for output in future.result()] == expected
        assert all(isinstance(future.exception(), MemoryError) for future in futures[4:])
    assert sorted(batch_shapes) == [(1, 5), (2, 9), (3, 3)]
