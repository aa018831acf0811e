"""Networks compiled from `torch.export` against torch itself, at sizes other than the example's."""

import numpy as np
import pytest
import torch

from asdtool.models.architectures import layers
from asdtool.models.architectures.serialization import build_network, save_network
from asdtool.models.architectures.submodules import build_submodule
from asdtool.models.backends.openvino_backend import OpenVinoBackend
from asdtool.models.checkpoints import get_bundled_checkpoint
from asdtool.models.metadata import ArchitectureConfig, CheckpointMetadata
from asdtool.models.registry import get_package_file
from asdtool.utils.environment import is_x86_64

MINI_PATH, SYNC_PATH = get_bundled_checkpoint("mini").path, get_bundled_checkpoint("sync").path
SUBMODULES = [
    *((name, MINI_PATH) for name in ("visual", "audio", "head", "visual_head")),
    *((name, SYNC_PATH) for name in ("visual", "audio")),
    *(("mtcnn", get_package_file("facenet_pytorch", "data", f"{stage}net.pt")) for stage in "pro"),
]


def assert_compiled_matches_torch(name, path):
    session = OpenVinoBackend("f32", 1).load_submodule(name, path)
    submodule = build_submodule(name, path)
    rng = np.random.default_rng(0)
    for batch_size, dynamic_size in ((1, 12), (3, 44)):
        shape = [
            size if size > 0 else dynamic_size if axis else batch_size
            for axis, size in enumerate(submodule.input_shape)
        ]
        array = rng.uniform(0, 1 if "head" in name else 255, shape).astype(np.float32)
        with torch.no_grad():
            expected_outputs = submodule.module(torch.from_numpy(array))
        if not isinstance(expected_outputs, tuple):
            expected_outputs = (expected_outputs,)
        for actual, expected in zip(session(array), expected_outputs, strict=True):
            np.testing.assert_allclose(actual, expected, atol=0.001, rtol=0.001)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ASDTOOL_CACHE", str(tmp_path))
    monkeypatch.delattr(torch.jit, "trace", raising=False)  # torch 2.16 does not have it


@pytest.mark.parametrize(
    ("name", "path"), SUBMODULES, ids=lambda value: getattr(value, "stem", value)
)
def test_compiled_submodule_accepts_dynamic_sizes(name, path):
    assert_compiled_matches_torch(name, path)


def test_compiled_frame_detector_accepts_any_batch_size(tmp_path):
    architecture = ArchitectureConfig((8,), 32, audio=False)
    metadata = CheckpointMetadata("frames", architecture, details={"motion": "stacked"})
    save_network(build_network(metadata), metadata, tmp_path / "frames.safetensors")
    assert_compiled_matches_torch("visual", tmp_path / "frames.safetensors")


@pytest.mark.parametrize(
    ("name", "path"), [("visual", MINI_PATH), ("audio", MINI_PATH), ("visual", SYNC_PATH)]
)
def test_export_on_arm_uses_only_2d_convolutions(empty_cache, monkeypatch, name, path):
    monkeypatch.setattr(layers, "is_x86_64", lambda: False)
    monkeypatch.setattr(torch.nn.functional, "conv3d", None)
    assert_compiled_matches_torch(name, path)


@pytest.mark.skipif(not is_x86_64(), reason="int8 is the default only on x86")
def test_visual_convolutions_run_in_int8_by_default(empty_cache):
    metadata = get_bundled_checkpoint("mini").metadata
    session = OpenVinoBackend("auto", 1).load_submodule("visual", MINI_PATH, metadata)
    operations = session._compiled_model.get_runtime_model().get_ordered_ops()
    precisions = [
        info["runtimePrecision"].astype(str)
        for info in (operation.get_rt_info() for operation in operations)
        if info["layerType"].astype(str) == "Convolution"
    ]
    assert precisions == ["f32", *["u8"] * 11]
