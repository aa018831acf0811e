"""The hardware and the optional dependencies that are available to this process."""

import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from asdtool.errors import AsdError

_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_cpu_count() -> int:
    """Return the number of cores that this process may run on, or a container's lower quota."""
    counts = [os.process_cpu_count() or 1]
    for directory in iter_cgroup_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, v1
            with suppress(OSError, ValueError):  # the files are absent, or the quota is "max"
                text = " ".join((directory / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    counts.append(math.ceil(quota / period))
    return min(counts)


def iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of the Linux cgroups whose limits for `controller` may apply here."""
    try:
        lines = os.fsdecode(_CGROUP_MEMBERSHIP_PATH.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # v2 lists none
            cgroup = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / group for group in (cgroup, *cgroup.parents))


def is_x86_64() -> bool:
    """Return whether the processor architecture is x86-64."""
    return platform.machine().lower() in ("x86_64", "amd64")


def resolve_device(device: str) -> str:
    """Resolve "auto" to "cpu", because inference has not been validated on any GPU."""
    return "cpu" if device == "auto" else device


def import_extra(module_name: str, extra: str) -> Any:
    """Import and return an optional dependency.

    Args:
        module_name: The module to import.
        extra: The name of asdtool's extra that installs it.

    Raises:
        AsdError: The module is missing or cannot be loaded. The message gives the remedy.
    """
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise AsdError(
            f"{module_name} is not installed. "
            f'In asdtool\'s source directory, run: pip install ".[{extra}]"'
        ) from error
    except RuntimeError as error:  # timm imports torchvision, which may be built for another torch
        raise AsdError(
            f"{module_name} cannot be imported ({error}). "
            "Install matching builds of torch and torchvision."
        ) from error
