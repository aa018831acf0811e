"""Outputs that are being written: their lock, their staging directory, and their cleanup."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock, Timeout

from asdtool.errors import OutputError
from asdtool.storage.paths import get_state_path
from asdtool.utils.files import TEMPORARY_PREFIX, compute_json_digest, prepare_output_directory

_LOCK_POLL_SECONDS = 0.1

_active_directories: list[Path] = []  # those in which this process is staging files


@contextmanager
def lock_outputs(base: Path, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold the inter-process lock on the outputs of `base`. It is reentrant within a thread.

    Args:
        base: The base path of the outputs.
        on_wait: Called ten times a second while another run holds the lock.

    Raises:
        OutputError: The lock file cannot be created.
    """
    path = get_state_path(base, ".lock")
    with prepare_output_directory(path.parent):
        lock = FileLock(path.resolve(), is_singleton=True)
        while True:
            with suppress(Timeout):
                lock.acquire(timeout=_LOCK_POLL_SECONDS)
                break
            if on_wait:
                on_wait()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def stage_outputs(base: Path) -> Iterator[Path]:
    """Lock `base`, and yield a base of the same name in a hidden directory that is then deleted."""
    with lock_outputs(base):
        directory = _get_staging_directory(base)
        _delete_directory(directory)
        _active_directories.append(directory)
        try:
            directory.mkdir(exist_ok=True)
            yield directory / base.name
        finally:
            _delete_directory(directory)
            _active_directories.remove(directory)


def discard_orphaned_files(base: Path) -> None:
    """Delete the staged files of a killed run, unless another run holds the lock on `base`."""

    def raise_locked() -> None:
        raise OutputError

    if (directory := _get_staging_directory(base)).exists():
        with suppress(OutputError), lock_outputs(base, on_wait=raise_locked):
            _delete_directory(directory)


def discard_active_files() -> None:
    """Delete this process's staged files. Any thread may call it just before the process exits."""
    for directory in list(_active_directories):
        _delete_directory(directory)


def _get_staging_directory(base: Path) -> Path:
    return base.with_name(TEMPORARY_PREFIX + compute_json_digest(base.name))


def _delete_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
