"""Terminal output: messages and progress go to stderr, and output for scripts goes to stdout."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TextIO
lazy import logging

import click

from asdtool.utils.progress import ProgressCallback, ignore_progress
lazy from asdtool.cli.progress_bar import ProgressBar
lazy from asdtool.utils.logs import forward_logs

# A job that finishes sooner shows no progress bar, and avoids the cost of importing rich.
_PROGRESS_BAR_DELAY_SECONDS = 0.5
_CONTROL_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}

_stdout_errors: list[OSError] = []


def print_message(message: str) -> None:
    """Print `message` as one line on stderr, above the progress bar if there is one."""
    _print_line(_escape_text(message), sys.stderr)


def print_output(line: str) -> None:
    """Print one line on stdout, for scripts to read."""
    # Unlike stderr, stdout raises on a character that it cannot encode. Its `encoding` is None
    # while the progress bar redirects it.
    encoding = sys.stdout.encoding or "utf-8"
    text = _escape_text(line).encode(encoding, "backslashreplace").decode(encoding)
    # A reader such as `head` may close the pipe early. Windows reports that as EINVAL.
    if (error := _print_line(text, sys.stdout)) and error.errno not in (errno.EPIPE, errno.EINVAL):
        _stdout_errors.append(error)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or the regular plural of `noun`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def log_traceback(error: BaseException) -> None:
    """Log the traceback of `error` as a DEBUG record, which `--verbose` prints."""
    logging.getLogger(__name__).debug("%s raised:", type(error).__name__, exc_info=error)


@contextmanager
def forward_logs_to_stderr(*, is_verbose: bool) -> Iterator[None]:
    """Print the block's INFO and WARNING records, and if `is_verbose` its DEBUG records too."""
    # The inner callback takes the user messages, so only DEBUG records reach the outer one.
    debug_callback = _print_debug_record if is_verbose else None
    with forward_logs(debug_callback, logging.DEBUG), forward_logs(print_message):
        yield


@contextmanager
def tolerate_stream_errors() -> Iterator[None]:
    """Run the block even if a standard stream is closed or its disk is full.

    If any output for stdout was lost, exit with status 1 afterwards.
    """
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            # The stream is closed, so its descriptor is the lowest free one, which `open` reuses.
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))
    try:
        yield
    finally:
        if _stdout_errors:
            cause = _stdout_errors.pop().strerror
            print_message(f"Error: standard output could not be written: {cause}.")
            sys.exit(1)


@contextmanager
def show_progress(*, counts_seconds: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar if stderr is a terminal, and otherwise nothing.

    Args:
        counts_seconds: Whether the work is measured in seconds of video. If so, the speed is shown
            as a multiple of real time.
    """
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    bar: ProgressBar | None = None
    deadline = monotonic() + _PROGRESS_BAR_DELAY_SECONDS

    def report_progress(stage: str, completed: float, total: float | None) -> None:
        nonlocal bar
        if bar is None and monotonic() >= deadline:
            bar = ProgressBar(counts_seconds)
        if bar is not None:
            bar.update(_escape_text(stage), completed, total)

    try:
        yield report_progress
    finally:
        if bar is not None:
            bar.close()


def _print_debug_record(text: str) -> None:
    """Print `text`, which may be a traceback, with its line breaks kept and each line escaped."""
    _print_line("\n".join(map(_escape_text, text.rstrip("\n").split("\n"))), sys.stderr)


def _print_line(line: str, stream: TextIO) -> OSError | None:
    """Print `line`. On failure, redirect `stream` to the null device and return the error."""
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        # Otherwise, flushing the stream's buffer would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


def _escape_text(text: str) -> str:
    """Escape the line breaks, terminal control codes and undecodable bytes of file names."""
    return click.format_filename(text).translate(_CONTROL_ESCAPES)
