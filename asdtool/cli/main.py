"""The `asdtool` entry point, which imports a subcommand's module only when it is used."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, override
lazy from glob import glob

import click

from asdtool.cli.base import BaseGroup
from asdtool.cli.terminal import tolerate_stream_errors
from asdtool.version import VERSION
lazy from asdtool.cli.annotate import annotate_command
lazy from asdtool.cli.audit import audit_command
lazy from asdtool.cli.clips import clips_command
lazy from asdtool.cli.evaluate import evaluate_command
lazy from asdtool.cli.export import export_command
lazy from asdtool.cli.models import models_command
lazy from asdtool.cli.people import people_command
lazy from asdtool.cli.train import train_command

# The loader and summary of each command. The lambdas keep the lazy imports unresolved.
_COMMANDS: dict[str, tuple[Callable[[], click.Command], str]] = {
    "annotate": (lambda: annotate_command, "Detect active speakers in videos or directories."),
    "export": (lambda: export_command, "Convert or correct stored results."),
    "clips": (lambda: clips_command, "Cut face clips, or reframe a video to follow the speaker."),
    "people": (lambda: people_command, "Match people across videos and total their speaking time."),
    "evaluate": (lambda: evaluate_command, "Compute AP, AUC, F1 and DER against reference labels."),
    "train": (lambda: train_command, "Train, fine-tune or distil a model."),
    "audit": (lambda: audit_command, "Measure how much a model depends on head pose."),
    "models": (lambda: models_command, "List, download and verify model files."),
}


class _MainGroup(BaseGroup):
    @override
    def main(self, args: Sequence[str] | None = None, *positional: Any, **keywords: Any) -> Any:
        # Windows shells expand no wildcard. Click would, but also variables, and in existing paths.
        if args is None and os.name == "nt":
            args = _expand_wildcards(sys.argv[1:])
        return super().main(args, *positional, **keywords)

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        load_command, _ = _COMMANDS[cmd_name]
        return load_command()

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    @override
    def invoke(self, ctx: click.Context) -> Any:
        with tolerate_stream_errors(), _handle_termination_signals():
            return super().invoke(ctx)


def _expand_wildcards(arguments: Sequence[str]) -> list[str]:
    """Expand `~`, and the wildcards of each argument that is not an existing path."""
    return [
        *([word] if os.path.lexists(word) else glob(word, recursive=True) or [word])  # noqa: PTH207
        for word in map(os.path.expanduser, arguments)
    ]


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Convert SIGTERM and SIGHUP to `SystemExit`, so that cleanup runs as it does for Ctrl-C."""
    handled_signals = []
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, `nohup` ignores it, and only the main thread may set a handler.
        with suppress(AttributeError, ValueError):
            if signal.getsignal(signal_number := getattr(signal, name)) == signal.SIG_DFL:
                signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
                handled_signals.append(signal_number)
    try:
        yield
    finally:
        for signal_number in handled_signals:
            signal.signal(signal_number, signal.SIG_DFL)


@click.group("asdtool", cls=_MainGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="asdtool")
def main() -> None:
    """Active speaker detection: for every face in every frame of a video, is it speaking?"""
