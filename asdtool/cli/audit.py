"""`asdtool audit`: measure a model's dependence on head pose."""

from pathlib import Path
from typing import Any

import click

from asdtool.audit.config import SPLIT_UNITS, StudyConfig
from asdtool.batch.inputs import find_required_videos
from asdtool.cli.base import BaseCommand
from asdtool.cli.options import (
    EXISTING_PATH,
    Decorator,
    add_required_output_option,
    add_settings_options,
    labels_option,
    to_flag,
)
from asdtool.cli.terminal import print_message, print_output, show_progress
from asdtool.config import Settings
from asdtool.models.metadata import COLOR_CROP_TYPES, MOTION_MODES
from asdtool.training.config import AUGMENTATIONS
lazy from asdtool.audit.report import format_verdict
lazy from asdtool.audit.run import PAGE_FILE_NAME, run_audit


def _add_choices_option(name: str, choices: tuple[str, ...], description: str) -> Decorator:
    """Add a repeatable option for the `StudyConfig` field that is the plural of `name`."""
    field_name = f"{name}s"
    default_text = ", ".join(getattr(StudyConfig, field_name))
    return click.option(
        to_flag(name),
        field_name,
        type=click.Choice(choices),
        multiple=True,
        help=f"Study: {description} Repeatable.  [default: {default_text}]",
    )


def _add_integer_option(field_name: str, description: str) -> Decorator:
    help_text = f"Study: {description}  [default: {getattr(StudyConfig, field_name)}]"
    return click.option(to_flag(field_name), type=int, help=help_text)


@click.command("audit", cls=BaseCommand)
@click.argument("inputs", nargs=-1, required=True, type=EXISTING_PATH)
@add_required_output_option(
    "Directory for audit.html and audit.json. An interrupted study resumes from it."
)
@labels_option
@click.option(
    "--study",
    "runs_study",
    is_flag=True,
    help="Also run the experiment of Stefanov et al., which trains frame detectors.",
)
@_add_choices_option("zoom", COLOR_CROP_TYPES, "crop type to compare.")
@_add_choices_option("motion", MOTION_MODES, "motion representation to compare.")
@_add_choices_option("augment", AUGMENTATIONS, "augmentation to compare.")
@_add_integer_option("folds", "number of random splits.")
@_add_integer_option("epochs", "training epochs per model.")
@_add_integer_option("input_size", "side of the model input, in pixels.")
@_add_integer_option("every", "frame stride; use every nth frame.")
@_add_integer_option("seed", "random seed for splitting and training.")
@click.option(
    "--split",
    type=click.Choice(SPLIT_UNITS),
    help="Study: unit of the random splits, 2 s segments (stretches) or single frames as in the "
    "paper.  [default: stretches]",
)
@click.option(
    "--imagenet/--no-imagenet",
    default=None,
    help="Study: initialize the ResNet with ImageNet weights.  [default: imagenet]",
)
@add_settings_options(
    "model", "threshold", "visual_only", "device", "threads", "offline", "weights_dir"
)
def audit_command(
    inputs: tuple[Path, ...],
    labels: tuple[Path, ...],
    output_directory: Path,
    runs_study: bool,
    settings: Settings,
    **study_options: Any,
) -> None:
    """Measure how much a model depends on head pose.

    INPUTS are labelled videos, or directories of them. The path of the report is printed.
    """
    overrides = {name: value for name, value in study_options.items() if value not in (None, ())}
    if overrides and not runs_study:
        raise click.UsageError("The study options require --study.")
    study_config = StudyConfig(**overrides) if runs_study else None
    video_paths = find_required_videos(inputs)
    with show_progress(counts_seconds=False) as progress:
        report = run_audit(video_paths, labels, output_directory, settings, study_config, progress)
    pose_metrics = report["pose"]
    print_message(format_verdict(pose_metrics))
    agreement_percent = pose_metrics["mirror_agreement"]
    print_message(
        f"Mirroring the video leaves {agreement_percent:.1f}% of the decisions unchanged."
    )
    print_output(str(output_directory / PAGE_FILE_NAME))
