"""The behaviour that all commands share: `--verbose`, `--help` and time values."""

import logging
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from support.result_samples import make_conversation

import asdtool
from asdtool.cli.main import main
from asdtool.cli.options import TIME

TRACEBACK_HEADER = "Traceback (most recent call last):"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def logging_models_command(monkeypatch):
    """Replace the work of `asdtool models` with one log record of each kind."""

    def log_records(_settings):
        logger = logging.getLogger("asdtool.models")
        logger.debug("first\x1b[2J\nsecond")
        logger.warning("two\nlines.mp4")

    monkeypatch.setattr("asdtool.cli.models._print_models", log_records)


def run_command(command_line):
    return CliRunner().invoke(main, command_line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    "command_line",
    ["-v models", "models -v", "models -v list", "models list --verbose", "-v models -v verify -v"],
)
def test_verbose_prints_each_debug_line_once_and_escaped(logging_models_command, command_line):
    run = run_command(command_line)
    assert (run.exit_code, run.stdout) == (0, "")
    assert run.stderr.splitlines() == ["first\\x1b[2J", "second", "two\\x0alines.mp4"]


def test_debug_records_are_hidden_without_verbose(logging_models_command):
    run_command("-v models")  # the flag must not persist in the process
    assert run_command("models list").stderr == "two\\x0alines.mp4\n"


@pytest.mark.parametrize(
    ("arguments", "exit_code"), [("export missing.asd.json", 1), ("export x --threshold 2", 2)]
)
def test_verbose_adds_one_traceback_to_fatal_error(arguments, exit_code):
    quiet_run = run_command(arguments)
    assert quiet_run.exit_code == exit_code and len(quiet_run.stderr.splitlines()) == 1
    for verbose_run in map(run_command, (f"-v {arguments}", f"{arguments} -v")):
        assert verbose_run.exit_code == exit_code
        assert verbose_run.stderr.endswith(quiet_run.stderr)
        assert verbose_run.stderr.count("Error raised:\n") == 1
        assert TRACEBACK_HEADER in verbose_run.stderr.splitlines()


def test_verbose_adds_traceback_to_failure_of_one_result():
    asdtool.write(make_conversation(), "good.asd.json")
    Path("bad.asd.json").write_text("{")
    quiet_run, verbose_run = run_command("export . -f rttm"), run_command("export . -f rttm -v")
    assert (verbose_run.exit_code, verbose_run.stdout) == (1, quiet_run.stdout)
    assert TRACEBACK_HEADER in verbose_run.stderr and TRACEBACK_HEADER not in quiet_run.stderr
    assert verbose_run.stderr.count("\nError: bad.asd.json") == 1


HELP_PROGRAM = """
import sys
from asdtool.cli.main import main

for command in main.list_commands(None):
    main([command, "--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


def test_help_lists_verbose_and_imports_no_heavy_library():
    command = [sys.executable, "-c", HELP_PROGRAM]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert run.stdout.count("-v, --verbose") == run.stdout.count("Usage: ") == 8
    heavy_modules = {"av", "cv2", "numpy", "openvino", "requests", "rich", "torch"}
    assert not heavy_modules & set(run.stderr.split())


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (".5", 0.5), ("1:30", 90), ("75:00", 4500), ("1:00:01.5", 3601.5)],
)
def test_time_type_accepts_seconds_and_timestamps(text, seconds):
    assert TIME.convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["", "soon", "nan", "-1", "-0:30", "1:75", "1:2:3:4"])
def test_time_type_rejects_invalid_values(text):
    with pytest.raises(click.BadParameter, match="is not a time"):
        TIME.convert(text, None, None)
