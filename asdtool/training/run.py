"""A complete training run: the initial network, the examples, the task and the learning curves."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from asdtool.config import Settings
from asdtool.errors import ModelError
from asdtool.models.architectures.serialization import build_network, load_network
from asdtool.models.architectures.sync import SYNC_METADATA
from asdtool.models.backends.torch_backend import prepare_device
from asdtool.models.checkpoints import resolve_checkpoint
from asdtool.models.loading import LoadedCheckpoint
from asdtool.models.metadata import ArchitectureConfig, CheckpointMetadata
from asdtool.models.model_set import select_models
from asdtool.models.registry import IMAGENET_FILE, fetch_pretrained_file
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.config import TrainingConfig
from asdtool.training.examples import Example
from asdtool.training.sampling import FrameSet
from asdtool.training.splits import (
    Splits,
    finalize_splits,
    load_classification_splits,
    load_labeled_splits,
    load_video_examples,
)
from asdtool.training.tasks.base import TrainingTask
from asdtool.training.tasks.classification import ClassificationTask
from asdtool.training.tasks.distillation import MIN_DISTILLATION_TIMESTEPS, DistillationTask
from asdtool.training.tasks.frame_detector import FrameDetectorTask
from asdtool.training.tasks.supervised import SupervisedTask
from asdtool.training.tasks.sync import SYNC_WINDOW_TIMESTEPS, SyncTask
from asdtool.training.teacher import Teacher, select_synchronized_examples
from asdtool.training.trainer import EpochRecord, Trainer, compute_run_identity, select_best_epoch
from asdtool.utils.environment import import_extra
from asdtool.utils.files import prepare_output_directory, write_atomically
from asdtool.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

CURVES_FILE_NAME = "curves.png"

# The tasks that train on windows. Their constructors take the same arguments.
_WINDOW_TASK_CLASSES: dict[str, Any] = {
    "labels": SupervisedTask,
    "distil": DistillationTask,
    "sync": SyncTask,
    "classify": ClassificationTask,
}
_DEFAULT_METADATA = {
    "labels": CheckpointMetadata(),
    "distil": CheckpointMetadata(
        shape=ArchitectureConfig(widths=(16, 32, 64), input_size=56, standardise=True), crop="mouth"
    ),
    "sync": SYNC_METADATA,
    "frames": CheckpointMetadata(
        kind="frames",
        shape=ArchitectureConfig(widths=(128,), input_size=224, audio=False),
        crop="frames",
        details={"motion": "static"},
    ),
    "classify": CheckpointMetadata(kind="classify", shape=ArchitectureConfig(audio=False)),
}


def train_model(
    config: TrainingConfig,
    output_directory: Path,
    settings: Settings | None = None,
    progress: ProgressCallback = ignore_progress,
) -> list[EpochRecord]:
    """Train a model into `output_directory`, or resume the run that it contains.

    Args:
        config: The task, the data and the hyperparameters.
        output_directory: Receives the checkpoints, the history, the curves and the resume state.
        settings: Selects the device and the teacher model. None: the defaults.
        progress: Reports prepared videos, and then the steps of each epoch.

    Returns:
        The record of every epoch, from epoch 0.
    """
    settings = settings or Settings()
    import_extra("matplotlib", "train")  # fail before training, not when plotting the curves
    network, metadata = initialize_network(config, settings)
    with prepare_output_directory(output_directory):
        splits = _load_splits(config, metadata, settings, progress)
        durations = [
            sum(len(example.targets) for example in split) / TIMESTEPS_PER_SECOND
            for split in splits
        ]
        logger.info("Training on %.0f s of faces, validating on %.0f s.", *durations)
        task = _create_task(config, network, metadata, splits)
        task.trainable_module.to(next(network.parameters()).device)
        targets = [example.targets for split in splits for example in split]
        trainer = Trainer(task, config, output_directory, compute_run_identity(config, targets))
        history = trainer.run_epochs(progress)
        _plot_learning_curves(history, task.metric_name, output_directory / CURVES_FILE_NAME)
    return history


def build_initial_metadata(config: TrainingConfig) -> CheckpointMetadata:
    """Return the metadata of a new network: the task's defaults, overridden by `config`."""
    default = _DEFAULT_METADATA[config.task]
    architecture = replace(
        default.shape,
        widths=config.widths or default.shape.widths,
        input_size=config.input_size or default.shape.input_size,
        audio=config.audio and default.shape.audio,
        bidirectional=config.bidirectional,
    )
    details = {"motion": config.motion} if config.motion else default.details
    if config.task == "classify":
        details = {"classes": sorted({video.absolute().parent.name for video in config.inputs})}
    return replace(default, shape=architecture, crop=config.crop or default.crop, details=details)


def initialize_network(
    config: TrainingConfig, settings: Settings
) -> tuple[Any, CheckpointMetadata]:
    """Seed torch, and build a new network or load `config.init`.

    Returns:
        The network on `settings.device`, and its metadata.

    Raises:
        ModelError: `config.init` cannot be loaded, or is the wrong type of model for the task.
    """
    device = prepare_device(settings)
    torch.manual_seed(config.seed)
    metadata = build_initial_metadata(config)
    if config.init is None:
        network = build_network(metadata)
        if config.task == "frames" and config.imagenet:
            network.visual.load_imagenet_weights(fetch_pretrained_file(IMAGENET_FILE, settings))
        return network.to(device), metadata
    checkpoint = resolve_checkpoint(config.init, settings)
    pretrained_metadata = checkpoint.metadata
    if config.task == "classify" and pretrained_metadata.kind in ("lr-asd", "classify"):
        metadata = replace(metadata, shape=pretrained_metadata.shape)
        network = build_network(metadata)
        network.visual.load_state_dict(load_network(checkpoint.path).visual.state_dict())
        return network.to(device), metadata
    if pretrained_metadata.kind != metadata.kind:
        raise ModelError(
            f"{checkpoint.path}: the checkpoint is a {pretrained_metadata.kind} network, but "
            f"task={config.task!r} needs {metadata.kind}."
        )
    crop_type = config.crop or (metadata if config.task == "distil" else pretrained_metadata).crop
    return load_network(checkpoint.path).to(device), replace(pretrained_metadata, crop=crop_type)


def _load_splits(
    config: TrainingConfig,
    metadata: CheckpointMetadata,
    settings: Settings,
    progress: ProgressCallback,
) -> Splits[Example]:
    if config.task == "classify":
        return load_classification_splits(config, metadata.details["classes"], progress)
    if config.task == "labels":
        return load_labeled_splits(config, metadata, None, progress)
    models = LoadedModels(select_models(settings, progress, full_ensemble=True), settings)
    if config.task == "frames":
        return load_labeled_splits(config, metadata, models.face_detector, progress)
    sync_model, min_timesteps = models.sync_model, MIN_DISTILLATION_TIMESTEPS
    if config.task == "sync":
        min_timesteps = SYNC_WINDOW_TIMESTEPS
        if config.init:
            sync_model = LoadedCheckpoint(resolve_checkpoint(config.init, settings), models.backend)
    splits = load_video_examples(config, Teacher(models).load_examples, progress)
    training, validation = (select_synchronized_examples(split, sync_model) for split in splits)
    return finalize_splits(config, training, validation, min_timesteps)


def _create_task(
    config: TrainingConfig, network: Any, metadata: CheckpointMetadata, splits: Splits[Example]
) -> TrainingTask:
    if config.task == "frames":
        training, validation = map(FrameSet.from_examples, splits)
        return FrameDetectorTask(
            network, metadata, training, validation, config.batch_frames, config.augment
        )
    return _WINDOW_TASK_CLASSES[config.task](network, metadata, *splits, config.batch_frames)


def _plot_learning_curves(history: list[EpochRecord], metric_name: str, path: Path) -> None:
    figure = import_extra("matplotlib.figure", "train").Figure((9, 3.6), layout="constrained")
    loss_axes, metric_axes = figure.subplots(1, 2)
    epochs, best = [record.number for record in history], select_best_epoch(history)
    training_losses = [record.training_loss for record in history[1:]]
    loss_axes.plot(epochs[1:], training_losses, ".-", label="training")
    loss_axes.plot(epochs, [record.validation_loss for record in history], ".-", label="validation")
    loss_axes.set(xlabel="epoch", ylabel="loss")
    metric_axes.plot(epochs, [record.metric for record in history], ".-", color="C1")
    metric_axes.plot(best.number, best.metric, "o", color="C2", label=f"best: {best.metric:.2f}")
    metric_axes.set(xlabel="epoch", ylabel=f"validation: {metric_name}")
    for axes in (loss_axes, metric_axes):
        axes.legend()
        axes.locator_params(axis="x", integer=True)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
