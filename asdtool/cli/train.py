"""`asdtool train`: train, fine-tune or distil a model."""

from pathlib import Path
from typing import Any

import click

from asdtool.batch.inputs import find_required_videos
from asdtool.cli.base import BaseCommand
from asdtool.cli.options import (
    EXISTING_PATH,
    add_required_output_option,
    add_settings_options,
    labels_option,
)
from asdtool.cli.terminal import print_message, print_output, show_progress
from asdtool.config import Settings
from asdtool.models.metadata import COLOR_CROP_TYPES, GRAY_CROP_TYPES, MOTION_MODES
from asdtool.training.config import AUGMENTATIONS, TASK_DEFAULTS, TrainingConfig
lazy from asdtool.datasets.preprocessed_ava import is_preprocessed_ava
lazy from asdtool.training.run import CURVES_FILE_NAME, train_model
lazy from asdtool.training.trainer import BEST_CHECKPOINT_NAME, select_best_epoch


def _parse_widths(
    _: click.Context, __: click.Parameter, text: str | None
) -> tuple[int, ...] | None:
    try:
        return tuple(map(int, text.split(","))) if text else None
    except ValueError:
        raise click.BadParameter(f"{text!r} is not three integers such as 16,32,64.") from None


@click.command("train", cls=BaseCommand)
@click.argument("inputs", nargs=-1, required=True, type=EXISTING_PATH)
@add_required_output_option("Run directory. Repeating the same command resumes the run.")
@click.option(
    "--task",
    type=click.Choice(list(TASK_DEFAULTS)),
    default=TrainingConfig.task,
    show_default=True,
    help="labels: LR-ASD from labels. distil: a small LR-ASD with --model as the teacher. sync: "
    "the audio-video sync model. frames: the frame detector from labels. classify: a face clip "
    "classifier, from one directory per class.",
)
@labels_option
@click.option(
    "--validation",
    multiple=True,
    type=EXISTING_PATH,
    help="Validation video or directory. Repeatable.  [default: 15% of the videos]",
)
@click.option(
    "--init",
    metavar="NAME|FILE",
    help="Model to fine-tune: ava, talkset, mini, sync or a checkpoint file.",
)
@click.option(
    "--widths",
    metavar="N,N,N",
    callback=_parse_widths,
    help="Channel counts of the three encoder blocks.  [default: 32,64,128; distil 16,32,64]",
)
@click.option(
    "--input-size",
    type=int,
    help="Side of the model input, in pixels.  [default: 112; distil 56; frames 224]",
)
@click.option(
    "--crop",
    "--zoom",
    type=click.Choice([*GRAY_CROP_TYPES, *COLOR_CROP_TYPES]),
    help=f"Crop type: {' or '.join(GRAY_CROP_TYPES)} for LR-ASD, the others for --task frames.  "
    "[default: face; frames for --task frames]",
)
@click.option(
    "--audio/--no-audio", default=True, help="Include the audio encoder.  [default: audio]"
)
@click.option(
    "--bidirectional/--forward-only",
    default=True,
    help="Direction of the GRU.  [default: bidirectional]",
)
@click.option(
    "--motion",
    type=click.Choice(MOTION_MODES),
    help="Motion representation for --task frames.  [default: static]",
)
@click.option(
    "--augment",
    type=click.Choice(AUGMENTATIONS),
    multiple=True,
    help="Augmentation for --task frames. Repeatable.",
)
@click.option(
    "--imagenet/--no-imagenet",
    default=True,
    help="Initialize the ResNet of --task frames with ImageNet weights.  [default: imagenet]",
)
@click.option(
    "--epochs",
    type=int,
    help="Total number of epochs. A higher value continues a finished run.  "
    "[default: 40; frames 25, or 50 with --augment mirror]",
)
@click.option(
    "--learning-rate",
    default=TrainingConfig.learning_rate,
    show_default=True,
    help="Initial learning rate.",
)
@click.option(
    "--decay", type=float, help="Learning rate multiplier per epoch.  [default: 0.95; frames 1]"
)
@click.option("--weight-decay", type=float, help="AdamW weight decay.  [default: 0.01; frames 0]")
@click.option(
    "--batch-frames",
    type=int,
    help="Frames per batch.  [default: 2000; distil 400; sync 512; frames 64]",
)
@click.option(
    "--seed",
    default=TrainingConfig.seed,
    show_default=True,
    help="Random seed. Runs on a CPU are deterministic.",
)
@add_settings_options("model", "device", "threads", "offline", "weights_dir")
def train_command(
    inputs: tuple[Path, ...],
    validation: tuple[Path, ...],
    output_directory: Path,
    settings: Settings,
    **options: Any,
) -> None:
    """Train, fine-tune or distil a model.

    INPUTS are videos, directories of videos, or one directory in the preprocessed AVA layout. The
    path of the best checkpoint is printed, for use with `asdtool annotate --model`.
    """
    is_preprocessed = len(inputs) == 1 and is_preprocessed_ava(inputs[0])
    config = TrainingConfig(
        inputs=inputs if is_preprocessed else find_required_videos(inputs),
        validation=find_required_videos(validation),
        **options,
    )
    with show_progress(counts_seconds=False) as progress:
        history = train_model(config, output_directory, settings, progress)
    best_epoch, curves_path = select_best_epoch(history), output_directory / CURVES_FILE_NAME
    print_message(f"Kept epoch {best_epoch.number}. The training curves are in {curves_path}")
    print_output(str(output_directory / BEST_CHECKPOINT_NAME))
