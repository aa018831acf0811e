"""`asdtool export`: write other formats, change the threshold or correct stored results."""

import logging
import re
from contextlib import nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import click

from asdtool.cli import options
from asdtool.cli.base import BaseCommand
from asdtool.cli.correction_options import (
    CorrectionOptions,
    add_correction_options,
    find_single_result_options,
    parse_corrections,
)
from asdtool.cli.result_inputs import (
    Destination,
    find_destinations,
    process_results,
    results_argument,
)
from asdtool.cli.terminal import print_message, print_output, show_progress
from asdtool.config import validate_threshold
from asdtool.errors import InputError
from asdtool.formats.registry import DEFAULT_FORMATS
from asdtool.pipeline.output_request import UNRELIABLE_SPEAKERS_MESSAGE, OutputRequest
from asdtool.storage.finder import load_result, remove_duplicates
from asdtool.storage.paths import (
    RESULT_SUFFIX,
    get_output_path,
    get_result_base,
)
from asdtool.storage.store import lock_result
from asdtool.utils.logs import forward_logs
lazy from asdtool.api.corrections import apply_corrections, apply_diarization, correct, undo
lazy from asdtool.api.outputs import export
lazy from asdtool.corrections.history import get_history
lazy from asdtool.formats.source import relocate_source
lazy from asdtool.rendering.report.locations import find_report_result
lazy from asdtool.result import Result

logger = logging.getLogger(__name__)

_SINGLE_RESULT_OPTIONS = ("turns", "corrections", "undo", "diarization", "transcript", "source")


def _parse_undo(_: click.Context, __: click.Parameter, text: str | None) -> str | list[int] | None:
    if text is None or text in ("last", "all"):
        return text
    if not re.fullmatch(r"\d{1,9}(, *\d{1,9})*", text):
        raise click.BadParameter(f"{text!r} is not last, all, or correction numbers such as 2,5.")
    return [int(number) for number in text.split(",")]


@click.command("export", cls=BaseCommand)
@results_argument
@options.add_output_option("next to each result")
@options.add_format_option(",".join(DEFAULT_FORMATS))
@options.video_option
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="Minimum score for a face to count as speaking.  [default: as stored in the result]",
)
@add_correction_options
@click.option(
    "--turns",
    type=options.EXISTING_FILE,
    help="Replace the timeline with an edited RTTM, TextGrid, EAF or turns CSV file.",
)
@click.option(
    "--corrections",
    type=options.EXISTING_FILE,
    help="Apply a corrections file saved from the HTML report, or those of another .asd.json.",
)
@click.option("--history", is_flag=True, help="List the stored corrections with their numbers.")
@click.option(
    "--undo",
    is_flag=False,
    flag_value="last",
    metavar="[N,...|all]",
    callback=_parse_undo,
    help="Undo the last command's corrections, those with these numbers, or all.",
)
@options.diarization_option
@options.transcript_option
@click.option(
    "--source",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Path of the video, if it has moved. It is stored in the result.",
)
@click.option(
    "--anonymize",
    is_flag=True,
    help="Write to -o without the names of people and files, thumbnails, and a transcript's own "
    "speaker labels.",
)
@options.force_option
def export_command(inputs: tuple[Path, ...], output_directory: Path | None, **values: Any) -> None:
    """Convert or correct stored results, without running a model.

    RESULTS are .asd.json files, their videos, or directories to search. Each correction option is
    repeatable. Corrections are stored in the JSON, and `annotate` reapplies them to any new
    analysis. Existing timelines and reports are updated unless they were edited.

    \b
    asdtool export results/ -f vtt,textgrid --threshold 0.6
    asdtool export talk.asd.json --rename person_1=Ada --merge person_3=person_1
    asdtool export talk.asd.json --assign 1:02-1:05.5=Ada
    asdtool export talk.asd.json --turns talk.asd.TextGrid
    """
    if values["threshold"] is not None:
        validate_threshold(values["threshold"])
    field_names = {field.name for field in fields(_Exporter)} & values.keys()
    export_options = {name: values[name] for name in field_names}
    correction_options = {name: value for name, value in values.items() if name not in field_names}
    single_result_options = {options.to_flag(name): values[name] for name in _SINGLE_RESULT_OPTIONS}
    single_result_options |= find_single_result_options(correction_options)
    if values["corrections"] is not None and len(inputs) == 1:
        inputs = (find_report_result(inputs[0], values["corrections"]),)
    results = find_destinations(
        inputs,
        output_directory,
        single_result_options,
        remove_duplicates if values["anonymize"] else list,
    )
    if values["anonymize"]:  # the names of subdirectories are not mirrored
        results = dict.fromkeys(results, Destination(output_directory))
    given_names = {name for name, value in values.items() if value}
    exporter = _Exporter(
        **export_options,
        correction_options=correction_options,
        is_batch=len(results) > 1,
        only_lists=given_names - {"force"} == {"history"},
    )
    process_results(results, exporter.export_result)


@dataclass(frozen=True, kw_only=True)
class _Exporter:
    """Applies the command's options to each result. Most fields are named after their option."""

    formats: tuple[str, ...]
    video: bool
    threshold: float | None
    turns: Path | None
    corrections: Path | None
    history: bool
    undo: Literal["last", "all"] | list[int] | None
    diarization: Path | None
    transcript: Path | None
    source: Path | None
    anonymize: bool
    force: bool
    correction_options: CorrectionOptions
    is_batch: bool  # whether there are several results
    only_lists: bool  # whether --history is the only option, so that nothing is written

    def export_result(self, result_path: Path, destination: Destination) -> None:
        """Read, correct and write one result while holding its lock."""
        prefix = f"{result_path}: " if self.is_batch else ""
        with nullcontext() if self.only_lists else lock_result(result_path, destination.directory):
            original = load_result(result_path)
            with forward_logs(lambda message: print_message(prefix + message)):
                result = self._apply_changes(original)
            if not self.only_lists:
                self._write_outputs(result, original, result_path, destination)
        if self.history:
            for number, correction in enumerate(get_history(result), start=1):
                print_output(f"{prefix}{number}. {correction}")
            if not result.corrections:
                print_message(f"{result_path} has no corrections.")

    def _apply_changes(self, result: Result) -> Result:
        """Return the changed result, or the same object if nothing changes."""
        if self.source is not None:
            result = relocate_source(result, self.source)
        if self.undo is not None:
            result = undo(result, self.undo)
        if self.corrections is not None:
            result = apply_corrections(result, self.corrections, force=self.force)
        people = {*result.people, *result.speakers}
        keywords = parse_corrections(self.correction_options, people)
        if self.is_batch:  # a person need not appear in every video
            keywords = _remove_absent_people(keywords, people)
        result = correct(result, threshold=self.threshold, turns=self.turns, **keywords)
        return result if self.diarization is None else apply_diarization(result, self.diarization)

    def _write_outputs(
        self, result: Result, original: Result, result_path: Path, destination: Destination
    ) -> None:
        formats, (output_directory, name) = self.formats, destination
        if not formats:
            base = get_result_base(result_path, output_directory)
            replaces_input = get_output_path(base, RESULT_SUFFIX).resolve() == result_path.resolve()
            is_json_current = replaces_input and result is original and self.threshold is None
            formats = tuple(key for key in DEFAULT_FORMATS if key != "json" or not is_json_current)
        if result.unreliable_speakers and not self.force:
            formats = self._drop_timelines(formats, result_path)
        if result.corrections != original.corrections or result.source != original.source:
            formats = (*formats, "json")
        with show_progress() as progress:
            written_paths = export(
                result,
                output_directory,
                formats,
                video=self.video,
                transcript=self.transcript,
                stored=result_path,
                name=name,
                anonymize=self.anonymize,
                keep=[self.diarization] if self.diarization else [],
                replacing=[self.turns] if self.turns else [],
                force=self.force,
                progress=progress,
            )
        print_output(f"{result_path}: wrote {', '.join(map(str, written_paths))}")

    def _drop_timelines(self, formats: tuple[str, ...], result_path: Path) -> tuple[str, ...]:
        """Omit the default timelines of unreliable speakers, and reject any that was requested."""
        request = OutputRequest(self.formats, transcript=self.transcript)
        message = f"{result_path}: no speaker timeline is written: {UNRELIABLE_SPEAKERS_MESSAGE}"
        if request.drop_timelines() != request:
            raise InputError(f"{message} With export, --force writes them.")
        if not self.formats:
            logger.warning(message)
        return OutputRequest(formats).drop_timelines().formats


def _remove_absent_people(keywords: dict[str, Any], people: set[str]) -> dict[str, Any]:
    """Remove the arguments of `correct` that name a person outside `people`, with a warning."""
    rename, merge, drop_people = keywords["rename"], keywords["merge"], keywords["drop_people"]
    for person in sorted({*rename, *merge, *drop_people} - people):
        logger.warning("This result has no person named %s.", person)
    return keywords | {
        "rename": {person: name for person, name in rename.items() if person in people},
        "merge": {person: target for person, target in merge.items() if person in people},
        "drop_people": people.intersection(drop_people),
    }
