"""The OpenVINO backend and its cache of compiled models."""

import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

from asdtool.models import architectures
from asdtool.models.backends import openvino_backend
from asdtool.models.backends.base import LazySession, ModelFile
from asdtool.models.backends.openvino_backend import OpenVinoBackend
from asdtool.models.checkpoints import get_bundled_checkpoint
from asdtool.utils.logs import forward_logs

MINI_PATH = get_bundled_checkpoint("mini").path
COMPILE_PROGRAM = """
from asdtool.models.backends.openvino_backend import OpenVinoBackend
from asdtool.models.checkpoints import get_bundled_checkpoint
OpenVinoBackend("f32", 1).load_submodule("visual_head", get_bundled_checkpoint("mini").path)
"""
DETECT_PROGRAM = """
import sys
from pathlib import Path
import numpy as np
from asdtool.models.backends.base import ModelFile
from asdtool.models.backends.openvino_backend import OpenVinoBackend
session = OpenVinoBackend("f32", 1).load_file(ModelFile(Path(sys.argv[1])))
print(session(np.ones((3, 3, 64, 64)))[0].sum())
"""


def test_compiled_cache_survives_concurrent_first_runs_and_corruption(monkeypatch, tmp_path):
    monkeypatch.setenv("ASDTOOL_CACHE", str(tmp_path))
    processes = [subprocess.Popen([sys.executable, "-c", COMPILE_PROGRAM]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    (blob_path,) = (tmp_path / "compiled").iterdir()

    def infer_and_count_messages():
        messages = []
        with forward_logs(messages.append):
            session = OpenVinoBackend("f32", 1).load_submodule("visual_head", MINI_PATH)
        return session(np.ones((1, 64)))[0], len(messages)

    output, message_count = infer_and_count_messages()
    assert message_count == 0
    blob_path.write_bytes(blob_path.read_bytes()[:-50])
    assert infer_and_count_messages() == (output, 1)


def test_compiled_cache_key_covers_backend_and_every_architecture():
    architecture_paths = Path(architectures.__file__).parent.rglob("*.py")
    expected = {Path(openvino_backend.__file__), *architecture_paths}
    assert set(openvino_backend._DEFINITION_PATHS) == expected


def test_compiled_cache_key_covers_weights_of_ir_model(tmp_path):
    ov, paths = openvino_backend.ov, (tmp_path / "sum.xml", tmp_path / "sum.bin")
    for weight in (1, 2):
        parameter = ov.opset13.parameter([1], np.float32, name="input")
        constant = ov.opset13.constant(np.float32([weight]), name="weight")
        output = ov.opset13.result(ov.opset13.add(parameter, constant, name="sum"), name="output")
        ov.save_model(ov.Model([output], [parameter], "sum"), paths[0], compress_to_fp16=False)
        session = OpenVinoBackend("f32", 1).load_file(ModelFile(*paths))
        assert session(np.zeros(1))[0] == weight


def test_outputs_are_unchanged_when_environment_denies_onednn_avx(shared_directory):
    model_path = shared_directory / "weights/yunet_n_dynamic.onnx"
    command = [sys.executable, "-c", DETECT_PROGRAM, model_path]
    expected, restricted = (
        float(subprocess.check_output(command, env=os.environ | variables))
        for variables in ({}, {"ONEDNN_MAX_CPU_ISA": "SSE41"})
    )
    assert restricted == pytest.approx(expected) != 0


def test_lazy_session_frees_memory_on_unload_and_reloads_when_called():
    session = LazySession(OpenVinoBackend("f32", 1).load_submodule, "visual_head", MINI_PATH)
    expected, session_reference = session(np.ones((1, 64))), weakref.ref(session.load())
    session.unload()
    assert session_reference() is None
    assert session(np.ones((1, 64))) == expected
