"""The base classes of all commands: `--verbose`, log forwarding and error reporting."""

from typing import Any, override

import click

from asdtool.cli.terminal import forward_logs_to_stderr, log_traceback
from asdtool.errors import AsdError, SettingsError

_VERBOSE_KEY = "asdtool.verbose"  # in `Context.meta`, which nested contexts share


def _store_verbose(context: click.Context, _: click.Parameter, is_verbose: bool) -> None:
    if is_verbose:
        context.meta[_VERBOSE_KEY] = True


class BaseCommand(click.Command):
    """A command that accepts `--verbose`, and prints log messages and each `AsdError` to stderr.

    A `SettingsError` exits with status 2, and any other `AsdError` with status 1.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(
            click.Option(
                ["-v", "--verbose"],
                is_flag=True,
                expose_value=False,
                callback=_store_verbose,
                help="Print debug messages and tracebacks to stderr.",
            )
        )

    @override
    def invoke(self, ctx: click.Context) -> Any:
        with forward_logs_to_stderr(is_verbose=_VERBOSE_KEY in ctx.meta):
            try:
                return super().invoke(ctx)
            except AsdError as error:
                log_traceback(error)
                if isinstance(error, SettingsError):
                    raise click.UsageError(str(error)) from error
                raise click.ClickException(str(error)) from error


class BaseGroup(BaseCommand, click.Group):
    """A group that behaves as a `BaseCommand`, as do the subcommands that it defines."""

    command_class = BaseCommand
