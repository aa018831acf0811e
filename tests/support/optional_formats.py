"""Skipping of the output formats that need the `otio` extra, which the `test` extra omits."""

from importlib.util import find_spec

import pytest

from asdtool.formats.registry import FORMATS


def skip_if_format_unavailable(name):
    """Skip the current test if the format `name` needs the `otio` extra, and it is missing."""
    for module_name in _list_otio_dependencies(name):
        pytest.importorskip(module_name, reason=f"-f {name} needs {module_name} (the otio extra)")


def list_available_formats():
    """Return the keys of `FORMATS`, without those that `skip_if_format_unavailable` skips."""
    return [name for name in FORMATS if all(map(find_spec, _list_otio_dependencies(name)))]


def _list_otio_dependencies(name):
    return FORMATS[name].dependencies if name in FORMATS and FORMATS[name].extra == "otio" else ()
