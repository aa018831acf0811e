"""`asdtool clips`: cut face clips of the turns, or reframe a video to follow the speaker."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from asdtool.cli.base import BaseCommand
from asdtool.cli.options import EXISTING_FILE, TIME, add_output_option, force_option, to_flag
from asdtool.cli.result_inputs import (
    Destination,
    find_destinations,
    process_results,
    results_argument,
)
from asdtool.cli.terminal import format_count, print_output, show_progress
from asdtool.errors import InputError, SettingsError
from asdtool.pipeline.output_request import UNRELIABLE_SPEAKERS_MESSAGE
from asdtool.storage.finder import load_result, remove_duplicates
lazy from asdtool.api.rendering import cut_clips, index_clips, reframe
lazy from asdtool.formats.source import relocate_source
lazy from asdtool.rendering.frame_ranges import find_visible_turns
lazy from asdtool.result import Result

_PROBABILITY = click.FloatRange(0, 1)
_REFRAME_OPTIONS = {"people", "start", "end", "size"}


@click.command("clips", cls=BaseCommand)
@results_argument
@add_output_option("next to each result")
@click.option(
    "--person",
    "people",
    metavar="NAME",
    multiple=True,
    help="Cut only this person's turns; with --reframe, follow this person. Repeatable.",
)
@click.option("--start", type=TIME, help="Start of the range to use, such as 90 or 1:30.")
@click.option("--end", type=TIME, help="End of the range to use.")
@click.option("--min-length", type=TIME, help="Minimum clip duration. Shorter clips are dropped.")
@click.option(
    "--max-length", type=TIME, help="Maximum clip duration. Longer turns are split at pauses."
)
@click.option("--min-score", type=_PROBABILITY, metavar="P", help="Minimum mean speaking score.")
@click.option(
    "--min-face", type=click.IntRange(0), metavar="PIXELS", help="Minimum face size in the source."
)
@click.option(
    "--max-yaw",
    type=click.FloatRange(0, 90),
    metavar="DEGREES",
    help="Maximum head yaw, in either direction.",
)
@click.option(
    "--min-sync",
    type=_PROBABILITY,
    metavar="P",
    help="Minimum confidence that lip motion and audio are synchronized.",
)
@click.option(
    "--max-overlap",
    type=TIME,
    help="Maximum duration of overlapping speech per clip. 0 keeps only single-speaker parts.",
)
@click.option(
    "--size",
    type=int,
    metavar="PIXELS",
    help="Output height.  [default: 256; with --reframe, the largest that fits in full HD]",
)
@click.option(
    "--fps", type=float, metavar="N", help="Constant frame rate.  [default: the source's timing]"
)
@click.option(
    "--sample-rate", type=int, metavar="HZ", help="Write mono audio at this rate, such as 16000."
)
@click.option(
    "--reframe",
    "aspect_ratio",
    metavar="W:H",
    help="Instead of face clips, write one video that follows the speaker, with an aspect ratio "
    "such as 9:16.",
)
@click.option(
    "--source", "source_path", type=EXISTING_FILE, help="Path of the video, if it has moved."
)
@force_option
def clips_command(
    inputs: tuple[Path, ...],
    output_directory: Path | None,
    aspect_ratio: str | None,
    source_path: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Cut face clips of the speaking turns, with synchronized audio and a CSV index.

    RESULTS are .asd.json files, their videos, or directories to search, which also get a combined
    index. Filters trim each turn to the parts that satisfy them. A result that fails does not stop
    the others.
    """
    options = {name: value for name, value in options.items() if value not in (None, ())}
    if aspect_ratio is not None and (clip_options := options.keys() - _REFRAME_OPTIONS):
        raise SettingsError(
            f"{to_flag(min(clip_options))} applies to face clips, and cannot be combined with "
            "--reframe."
        )
    results = find_destinations(
        inputs,
        output_directory,
        {"--source": source_path},
        partial(remove_duplicates, keep_copies=True),
    )
    finished_paths = []

    def process_result(result_path: Path, destination: Destination) -> None:
        result, (directory, name) = load_result(result_path), destination
        if result.unreliable_speakers and not force and (not aspect_ratio or "people" in options):
            raise InputError(
                f"{result_path}: nothing is cut by person: {UNRELIABLE_SPEAKERS_MESSAGE} "
                "With clips, --force cuts them as they are."
            )
        if source_path is not None:
            result = relocate_source(result, source_path)
        if len(results) == 1:
            _validate_people(result, options.get("people", ()))
        with show_progress() as progress:
            keywords: dict[str, Any] = {
                "stored": result_path,
                "name": name,
                "force": force,
                "progress": progress,
            }
            if aspect_ratio is None:
                index_path, *clip_paths = cut_clips(result, directory, **options, **keywords)
                status = f"{_summarize_clips(result, clip_paths)}; see {index_path}"
            else:
                status = f"wrote {reframe(result, directory, aspect_ratio, **options, **keywords)}"
        print_output(f"{result.source.path}: {status}")
        finished_paths.append(result_path)

    try:
        process_results(results, process_result)
    finally:  # the finished clips are indexed even if another result failed
        if finished_paths and aspect_ratio is None:
            _write_combined_indexes(inputs, output_directory, len(results))


def _validate_people(result: Result, people: Iterable[str]) -> None:
    for person in people:
        if person not in result.people:
            visible_people = ", ".join(result.people) or "none"
            raise SettingsError(
                f"No visible person is named {person!r}. Visible people: {visible_people}."
            )


def _summarize_clips(result: Result, clip_paths: list[Path]) -> str:
    turn_numbers = {path.name.partition("-")[0] for path in clip_paths}
    turn_count, clip_count = len(find_visible_turns(result)), len(clip_paths)
    return f"{len(turn_numbers)} of {turn_count} turns cut, into {format_count(clip_count, 'clip')}"


def _write_combined_indexes(
    inputs: tuple[Path, ...], output_directory: Path | None, result_count: int
) -> None:
    """Index each input directory, or else the output directory that the results share."""
    directories = [path for path in inputs if path.is_dir()]
    if output_directory:
        directories = [output_directory] if directories or result_count > 1 else []
    for directory in dict.fromkeys(directories):
        print_output(f"{directory}: every clip is listed in {index_clips(directory)}")
