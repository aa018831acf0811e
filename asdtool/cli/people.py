"""`asdtool people`: match people across videos, and total their speaking time."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click
lazy from rich.cells import cell_len

from asdtool.cli.base import BaseCommand
from asdtool.cli.options import add_settings_options
from asdtool.cli.terminal import (
    format_count,
    log_traceback,
    print_message,
    print_output,
    show_progress,
)
from asdtool.config import Settings
from asdtool.errors import AsdError, OutputError
from asdtool.storage.paths import get_output_path
lazy from asdtool.api.people import Cast, match_people, validate_csv_path, validate_sheet_path

_TABLE_HEADER = ("person", "speech (s)", "share", "turns", "overlap (s)", "on screen (s)", "videos")
_ANY_PATH = click.Path(readable=False, path_type=Path)


@click.command("people", cls=BaseCommand)
@click.argument("inputs", metavar="RESULTS...", nargs=-1, required=True, type=_ANY_PATH)
@click.option(
    "--csv",
    "csv_path",
    type=_ANY_PATH,
    metavar="FILE",
    help="Write a CSV with one row per video and person. Use - for standard output.",
)
@click.option(
    "--sheet",
    "sheet_path",
    type=_ANY_PATH,
    metavar="FILE",
    help="Path of the contact sheet.  [default: people.asd.jpg, in the directory of the first of "
    "RESULTS]",
)
@click.option(
    "--apply", "stores_names", is_flag=True, help="Store the names in the results, as corrections."
)
@add_settings_options("names", "model", "device", "threads", "offline", "weights_dir")
def people_command(
    inputs: tuple[Path, ...],
    csv_path: Path | None,
    sheet_path: Path | None,
    stores_names: bool,
    settings: Settings,
) -> None:
    """Match people across videos by face and voice, and total their speaking time.

    RESULTS are .asd.json files, their videos, or directories to search. A few frames and seconds of
    audio are decoded from each video. A name assigned in one result applies to that person in all
    of them. Results are modified only with --apply.

    \b
    asdtool people results --csv people.csv
    asdtool people results --names photos --apply
    """
    prints_csv = csv_path == Path("-")
    directory = inputs[0] if inputs[0].is_dir() else inputs[0].parent
    default_sheet_path = get_output_path(directory / "people", ".jpg")
    sheet_path = sheet_path.expanduser() if sheet_path else default_sheet_path
    validate_sheet_path(sheet_path)
    if csv_path and not prints_csv:
        validate_csv_path(csv_path := csv_path.expanduser())
    errors: list[AsdError] = []
    with show_progress(counts_seconds=False) as progress:
        cast = match_people(inputs, settings, progress=progress, on_error=errors.append)

    def write_file(write: Callable[[Path], Path], path: Path) -> None:
        try:
            print_message(f"Wrote {write(path)}")
        except OutputError as error:
            errors.append(error)

    if cast.people or not errors:
        print_table_line = print_message if prints_csv else print_output
        for line in _format_table(cast):
            print_table_line(line)
        if prints_csv:
            click.echo(cast.csv().encode(errors="replace"), nl=False)
        elif csv_path:
            write_file(cast.write_csv, csv_path)
        write_file(cast.write_sheet, sheet_path)
        if stores_names:
            changed_paths = cast.apply(on_error=errors.append)
            print_message(f"Stored the names in {format_count(len(changed_paths), 'result')}.")
    for error in errors:
        log_traceback(error)
        print_message(f"Error: {error}")
    if errors:
        sys.exit(1)


def _format_table(cast: Cast) -> Iterator[str]:
    """Yield the lines of the totals table. `cell_len` aligns names with wide characters."""
    rows = [_TABLE_HEADER] + [
        (
            person.name,
            f"{person.speech_seconds:.1f}",
            f"{person.share:.1%}",
            str(person.turns),
            f"{person.overlap_seconds:.1f}",
            f"{person.screen_seconds:.1f}",
            str(person.videos),
        )
        for person in cast.people
        if not person.background
    ]
    name_width, *value_widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    for name, *values in rows:
        padded_name = name + " " * (name_width - cell_len(name))
        yield "  ".join([padded_name, *map(str.rjust, values, value_widths, strict=True)])
    if background_count := sum(person.background for person in cast.people):
        yield f"Not listed: {format_count(background_count, 'silent face')} in the background."
    if cast.untold_seconds:
        yield f"Speech whose speaker cannot be told: {cast.untold_seconds:.1f} s."
