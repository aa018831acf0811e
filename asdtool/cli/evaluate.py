"""`asdtool evaluate`: evaluate results, videos or timelines against reference labels."""

import json
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from asdtool.cli.base import BaseCommand
from asdtool.cli.options import EXISTING_PATH, add_settings_options
from asdtool.cli.terminal import print_output, show_progress
from asdtool.config import Settings
from asdtool.evaluation.options import ANALYSIS_SETTINGS
lazy from asdtool.api.evaluation import evaluate
lazy from asdtool.datasets.preprocessed_ava import is_preprocessed_ava
lazy from asdtool.evaluation.report import format_tables


def _parse_frame_counts(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...]:
    counts = (text or "").replace(",", " ").split()
    if not all(count.isdecimal() and int(count) for count in counts):
        raise click.BadParameter(f"{text!r} is not a list of frame counts, such as 1,5,25.")
    return tuple(sorted(set(map(int, counts))))


@click.command("evaluate", cls=BaseCommand)
@click.argument("inputs", nargs=-1, required=True, type=EXISTING_PATH, metavar="INPUT...")
@click.option(
    "--labels",
    multiple=True,
    type=EXISTING_PATH,
    help="File or directory of reference labels: AVA-style CSV, Columbia or RealVAD, or turns as "
    "RTTM, TextGrid, EAF or CSV. Repeatable.  [default: talk.csv, talk.rttm and so on, next to "
    "talk.mp4]",
)
@click.option("--json", "prints_json", is_flag=True, help="Print JSON instead of tables.")
@click.option(
    "--plots",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Directory for precision-recall and calibration plots.",
)
@click.option(
    "--protocol",
    type=click.Choice(["pipeline", "paper"]),
    help="pipeline: evaluate the output of annotate. paper: evaluate one checkpoint on whole "
    "labelled tracks, without gating.  [default: pipeline; paper for preprocessed AVA]",
)
@click.option(
    "--input-frames",
    metavar="LIST",
    callback=_parse_frame_counts,
    help="Paper protocol: also score tracks in chunks of these frame counts, such as 1,5,25.",
)
@click.option("--split", metavar="NAME", help="Split of preprocessed AVA to use.  [default: val]")
@click.option(
    "--box-scale",
    type=float,
    metavar="X",
    help="Scale factor from label coordinates to video pixels.  [default: 1; 2 for Columbia]",
)
@click.option(
    "--uem",
    multiple=True,
    type=EXISTING_PATH,
    help="UEM file or directory with the regions in which turns are scored. Repeatable.",
)
@click.option(
    "--collar",
    type=float,
    metavar="SECONDS",
    help="Time on each side of a reference turn boundary that DER does not score, as in md-eval.  "
    "[default: 0]",
)
@click.option("--skip-overlap", is_flag=True, help="Exclude overlapping speech from DER.")
@add_settings_options(
    "threshold", *ANALYSIS_SETTINGS, "device", "threads", "offline", "weights_dir"
)
def evaluate_command(
    inputs: tuple[Path, ...], prints_json: bool, settings: Settings, **options: Any
) -> None:
    """Compute AP, AUC, F1 and DER against reference labels.

    INPUT is a stored .asd.json result, a video, a directory of either, a preprocessed AVA
    directory, or a timeline from any tool. In a directory, a stored result is used instead of its
    video, unless an option such as --model requires a new analysis.

    \b
    asdtool evaluate labelled/
    asdtool evaluate results/ --labels ava_activespeaker_test_v1.0/ --plots plots/
    asdtool evaluate AVA/ --protocol paper --model ava
    asdtool evaluate system.rttm --labels reference.rttm --collar 0.25
    """
    context = click.get_current_context()
    explicit_options = {
        name: value
        for name, value in (vars(settings) | options).items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    counts_faces = options["protocol"] == "paper" or any(map(is_preprocessed_ava, inputs))
    with show_progress(counts_seconds=not counts_faces) as progress:
        metrics = evaluate(inputs, progress=progress, **explicit_options)
    for line in [json.dumps(metrics)] if prints_json else format_tables(metrics):
        print_output(line)
    if metrics["errors"]:
        sys.exit(1)
