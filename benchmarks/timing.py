"""Measuring whole processes, and printing them beside their baselines. Needs Linux or macOS."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

TABLE_HEADER = f"{'':<42}{'seconds':>8}{'MB':>6}{'× floor':>9}{'× faster than the recipe':>26}"


class Measurement(NamedTuple):
    """A command's wall time, the peak memory of its largest process, and its output."""

    seconds: float
    megabytes: float
    stdout: str


def build_script_command(name, *arguments):
    """Return the command that runs the benchmark script `name` with `arguments`."""
    return sys.executable, Path(__file__).with_name(name), *map(str, arguments)


def measure_command(command, working_directory=None):
    """Run `command` once and return its `Measurement`. Exit if it fails."""
    start_time = time.perf_counter()
    with subprocess.Popen(
        command, cwd=working_directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        stdout = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)
    return Measurement(time.perf_counter() - start_time, megabytes, stdout)


def measure_interleaved(*commands, rounds=3):
    """Return each command's median time and peak memory over `rounds`.

    The commands alternate, so that background load affects all of them equally.
    """
    measurements_by_round = [
        [measure_command(command) for command in commands] for _ in range(rounds)
    ]
    return [
        Measurement(median(run.seconds for run in runs), max(run.megabytes for run in runs), "")
        for runs in zip(*measurements_by_round, strict=True)
    ]


def print_row(name, measurement, floor=None, recipe_seconds=None, note=""):
    """Print a row under `TABLE_HEADER`.

    Args:
        name: The row's label.
        measurement: The `Measurement` to report.
        floor: The `Measurement` of only decoding the same video.
        recipe_seconds: The time that plain_recipe.py takes for it.
        note: Text after the last column.
    """
    seconds, megabytes, _ = measurement
    floor_ratio = f"{seconds / floor.seconds:.2f}" if floor else ""
    speedup = f"{recipe_seconds / seconds:.1f}" if recipe_seconds else ""
    row = f"{name:<42}{seconds:8.2f}{megabytes:6.0f}{floor_ratio:>9}{speedup:>26}  {note}"
    print(row.rstrip(), flush=True)
