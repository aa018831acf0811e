"""The RESULTS argument of `export` and `clips`, and running a command on each result."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import click

from asdtool.cli.terminal import log_traceback, print_message
from asdtool.errors import InputError, OutputError, SettingsError
from asdtool.storage.finder import find_results
from asdtool.storage.paths import get_result_base, resolve_base_collisions

results_argument = click.argument(
    "inputs", metavar="RESULTS...", nargs=-1, required=True, type=click.Path(path_type=Path)
)


class Destination(NamedTuple):
    """Where the outputs of one result go.

    Attributes:
        directory: The output directory. None: next to the result.
        name: The base name, if the result's own would collide with another's.
    """

    directory: Path | None = None
    name: str | None = None


def find_destinations(
    inputs: tuple[Path, ...],
    output_directory: Path | None,
    single_result_options: Mapping[str, object],
    select_results: Callable[[list[Path]], list[Path]] = list,
) -> dict[Path, Destination]:
    """Expand `inputs` to distinct result files, and choose a distinct destination for each.

    Args:
        inputs: Result files, their videos, and directories to search recursively.
        output_directory: The root under which each input directory's tree is mirrored, or None.
        single_result_options: The values of the options that apply to only one result, by flag.
        select_results: Filters the result files, if there are several.

    Raises:
        InputError: A directory or a video has no results.
        SettingsError: There are several results, and one of `single_result_options` is set.
    """
    unique_results: dict[Path, tuple[Path, Path | None]] = {}
    for input_path in inputs:
        paths = find_results(input_path, output_directory)
        if (
            output_directory
            and input_path.resolve() in (root := output_directory.resolve()).parents
        ):
            # Those are the copies that the same command wrote before.
            paths = [path for path in paths if root not in path.resolve().parents] or paths
        for path in paths:
            directory, parent = output_directory, get_result_base(path).parent
            if directory and input_path.is_dir():
                directory /= os.path.relpath(parent, input_path)
            elif directory and path != input_path and parent != input_path.parent:
                directory = parent  # the result of a video, found below `output_directory`
            unique_results.setdefault(path.resolve(), (path, directory))
    directories = dict(unique_results.values())
    if len(directories) > 1:
        directories = {path: directories[path] for path in select_results(list(directories))}
    for flag, value in single_result_options.items():
        if value and len(directories) > 1:
            raise SettingsError(
                f"{flag} applies to only one result, but {len(directories)} were given."
            )
    bases = {path: get_result_base(path, directory) for path, directory in directories.items()}
    return {
        path: Destination(directories[path], None if base == bases[path] else base.name)
        for path, base in (resolve_base_collisions(bases) if output_directory else bases).items()
    }


def process_results(
    results: Mapping[Path, Destination], process_result: Callable[[Path, Destination], None]
) -> None:
    """Call `process_result(result_path, destination)` for each item of `results`.

    A failure does not stop the other results, but the process then exits with status 1. The error
    of a single result propagates.
    """
    has_failed = False
    for result_path, destination in results.items():
        try:
            process_result(result_path, destination)
        except (InputError, OutputError, SettingsError) as error:
            if len(results) == 1:
                raise
            log_traceback(error)
            # The other errors already name their file.
            prefix = f"{result_path}: " if isinstance(error, SettingsError) else ""
            print_message(f"Error: {prefix}{error}")
            has_failed = True
    if has_failed:
        sys.exit(1)
