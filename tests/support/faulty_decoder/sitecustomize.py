"""Makes `av.open` crash, raise, print or hang, depending on the video's file name.

Python imports this module at start-up in any worker that has this directory on its search path.
"""

import ctypes
import os
import resource
import time
from pathlib import Path

import av

_original_open = av.open


def _simulate_hang(path):
    """Write the ids of this process and its parent to a .pids file, which prevents another hang."""
    path.with_suffix(".new").write_text(f"{os.getpid()} {os.getppid()}")
    path.with_suffix(".new").rename(path.with_suffix(".pids"))
    time.sleep(600)


def _open_with_faults(file, *arguments, **options):
    path = Path(file)
    if path.stem == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    if path.stem == "bug":
        raise KeyError("surprise")
    if path.stem == "chatty":
        os.write(1, b"output from a native library\n")
    if path.stem == "hang" and not path.with_suffix(".pids").exists():
        _simulate_hang(path)
    if path.stem == "writing" and not path.with_suffix(".pids").exists():
        os.fsync = lambda _: _simulate_hang(path)
    return _original_open(file, *arguments, **options)


av.open = _open_with_faults
