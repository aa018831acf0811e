"""Lazy imports and optional dependencies of the output formats."""

import re
import subprocess
import sys

import pytest
from support.result_samples import make_conversation

from asdtool.errors import AsdError
from asdtool.formats.registry import FORMATS

OPTIONAL_MODULES = ("opentimelineio", "praatio.textgrid", "pympi.Elan")


def test_registry_imports_only_the_requested_writer():
    program = (
        "import sys\n"
        "from asdtool.formats.registry import FORMATS\n"
        "FORMATS['rttm'].check_dependencies()\n"
        "assert 'numpy' not in sys.modules\n"
        "FORMATS['rttm'].get_writer()\n"
        "print(*sorted(name for name in sys.modules if name.startswith('asdtool.formats.')))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == [f"asdtool.formats.{name}" for name in ("fields", "registry", "rttm")]


@pytest.mark.parametrize(
    ("format_name", "module_name", "extra"),
    [
        ("otio", "opentimelineio", "otio"),
        ("textgrid", "praatio.textgrid", "formats"),
        ("eaf", "pympi.Elan", "formats"),
    ],
)
def test_missing_dependency_names_its_extra(format_name, module_name, extra, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module_name, None)
    remedy = re.escape(f'pip install ".[{extra}]"')
    with pytest.raises(AsdError, match=remedy):
        FORMATS[format_name].check_dependencies()
    with pytest.raises(AsdError, match=remedy):
        FORMATS[format_name].write(make_conversation(), tmp_path / "output")


@pytest.mark.parametrize("format_name", ["csv", "json", "rttm", "turns", "vtt", "ava"])
def test_core_format_needs_no_extra(format_name, monkeypatch, tmp_path):
    for module_name in OPTIONAL_MODULES:
        monkeypatch.setitem(sys.modules, module_name, None)
    FORMATS[format_name].write(make_conversation(), tmp_path / "output")
    assert (tmp_path / "output").stat().st_size
