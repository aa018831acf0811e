"""Shared fixtures. Every test runs offline, with a temporary model cache."""

import os
import tempfile
from pathlib import Path

import pytest

import asdtool

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

# The test processes already occupy the cores. With more threads than cores, OpenMP's busy waiting
# makes training several times slower.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ASDTOOL_OFFLINE"] = "1"
os.environ.pop("ASDTOOL_WEIGHTS", None)
if "ASDTOOL_CACHE" not in os.environ:
    _cache_directory = tempfile.TemporaryDirectory(prefix="asdtool-tests-")
    os.environ["ASDTOOL_CACHE"] = _cache_directory.name

# These modules use signals, terminals, named pipes and bash.
collect_ignore = ["batch/test_workers.py", "cli/test_annotate.py"] if os.name == "nt" else []


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of pretrained weights, real clips and reference outputs beside the checkout."""
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("needs the pretrained weights and real clips in ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def bundled_annotator():
    return asdtool.Annotator(model="mini")


@pytest.fixture(scope="session")
def pretrained_annotator(shared_directory):
    return asdtool.Annotator(model="ensemble", weights_dir=shared_directory / "weights")


@pytest.fixture(scope="session", params=["bundled", "pretrained"])
def any_annotator(request):
    """An annotator with each of the two model sets in turn."""
    return request.getfixturevalue(f"{request.param}_annotator")
