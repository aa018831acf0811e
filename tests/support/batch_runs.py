"""Running `asdtool annotate` in tests, and inspecting its outputs and worker processes."""

import json
import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from click.testing import CliRunner

from asdtool.cli.main import main

FAULTY_DECODER_DIRECTORY = Path(__file__).with_name("faulty_decoder")


def run_annotate(*arguments, stdin=None):
    return CliRunner().invoke(
        main, ["annotate", *map(str, arguments)], input=stdin, catch_exceptions=False
    )


def get_statuses(run):
    """Return each video's status by file name, from a run with --json."""
    records = map(json.loads, run.stdout.splitlines())
    return {Path(record["video"]).name: record["status"] for record in records}


def read_files(directory):
    """Return the content of each file below `directory` by relative path, except `.asdtool/`."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {
        path.as_posix(): (directory / path).read_bytes()
        for path in paths
        if ".asdtool" not in path.parts
    }


def read_backups(directory):
    """Return `read_files` of each backup directory of the output `directory`, oldest first."""
    return [read_files(backup) for backup in sorted(directory.glob(".asdtool/replaced/*"))]


def edit_in_place(path, old, new):
    """Replace bytes by as many others, and restore the modification time."""
    status, content = path.stat(), path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new, 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


class _SimulatedKill(BaseException):
    pass


@contextmanager
def kill_after_renames(monkeypatch, rename_count):
    """End the block before the rename that follows `rename_count` others, without any cleanup."""
    remaining_renames = iter(range(rename_count))

    def wrap_rename(original):
        def rename_or_raise(path, target):
            is_cache_entry = Path(target).parent.name == "fingerprints"
            if not is_cache_entry and next(remaining_renames, None) is None:
                raise _SimulatedKill
            return original(path, target)

        return rename_or_raise

    with monkeypatch.context() as patch, suppress(_SimulatedKill):
        patch.setattr(Path, "replace", wrap_rename(Path.replace))
        patch.setattr(Path, "rename", wrap_rename(Path.rename))
        patch.setattr("asdtool.storage.staging._delete_directory", lambda _: None)
        yield


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_hung_processes(video):
    """Wait until the faulty decoder hangs on `video`, and return its process and its parent."""
    pid_path = video.with_suffix(".pids")
    wait_until(pid_path.exists)
    return [psutil.Process(int(pid)) for pid in pid_path.read_text().split()]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
