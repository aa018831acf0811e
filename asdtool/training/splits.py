"""Loading a run's examples, and splitting them into training and validation sets."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np

from asdtool.datasets.preprocessed_ava import is_preprocessed_ava, read_preprocessed_ava
from asdtool.errors import InputError
from asdtool.models.metadata import CheckpointMetadata
from asdtool.pipeline.label_pairing import (
    LabeledVideo,
    check_labels_fit_video,
    format_truncated_list,
    pair_labels,
)
from asdtool.training.config import TrainingConfig
from asdtool.training.examples import (
    CachedExample,
    Example,
    PreprocessedExample,
    load_clip_example,
    load_labeled_examples,
)
from asdtool.training.sampling import MIN_WINDOW_TIMESTEPS
from asdtool.utils.progress import ProgressCallback
from asdtool.vision.face_detection import FaceDetector

logger = logging.getLogger(__name__)

# The training examples, and the validation examples.
type Splits[ExampleT: Example] = tuple[Sequence[ExampleT], Sequence[ExampleT]]

_VALIDATION_FRACTION = 0.15


def find_labeled_videos(
    videos: Sequence[Path], label_paths: Sequence[Path]
) -> dict[Path, LabeledVideo]:
    """Pair `videos` with speaking labels, and log a warning about those that have none.

    Raises:
        InputError: No video has labels, or some labels do not fit their video.
    """
    labels_by_video = {labeled.video: labeled for labeled in pair_labels(videos, label_paths)}
    if not labels_by_video:
        raise InputError(
            f"{format_truncated_list(videos)}: no speaking labels found. "
            "Put talk.csv beside talk.mp4, or pass --labels."
        )
    if unlabeled := [video for video in videos if video not in labels_by_video]:
        logger.warning("Skipped videos without labels: %s.", format_truncated_list(unlabeled))
    for labeled in labels_by_video.values():
        check_labels_fit_video(labeled)
    return labels_by_video


def load_labeled_splits(
    config: TrainingConfig,
    metadata: CheckpointMetadata,
    detector: FaceDetector | None,
    progress: ProgressCallback,
) -> Splits[Example]:
    """Load the splits of labelled videos or of preprocessed AVA.

    `metadata` and `detector` are passed to `load_labeled_examples`.
    """
    if is_preprocessed_ava(root := config.inputs[0]):
        if metadata.crop != "face":
            raise InputError(
                f"{root}: preprocessed AVA has only the face crop, not crop={metadata.crop!r}. "
                "Pass --crop face."
            )
        training, validation = (
            [PreprocessedExample(track) for track in read_preprocessed_ava(root, split_name)]
            for split_name in ("train", "val")
        )
        return finalize_splits(config, training, validation, MIN_WINDOW_TIMESTEPS)
    videos = list(dict.fromkeys([*config.inputs, *config.validation]))
    labels_by_video = find_labeled_videos(videos, config.labels)

    def load_examples(video: Path) -> list[CachedExample]:
        labeled = labels_by_video.get(video)
        return load_labeled_examples(labeled, metadata, detector) if labeled else []

    splits = load_video_examples(config, load_examples, progress)
    return finalize_splits(config, *splits, MIN_WINDOW_TIMESTEPS)


def load_classification_splits(
    config: TrainingConfig, class_names: list[str], progress: ProgressCallback
) -> Splits[CachedExample]:
    """Load the splits of face clips. A clip's directory is named after one of `class_names`."""
    input_names = format_truncated_list(config.inputs)
    if len(class_names) < 2:
        raise InputError(f"{input_names}: there must be two or more classes, one per directory.")

    def load_examples(video: Path) -> list[CachedExample]:
        if (class_name := video.absolute().parent.name) not in class_names:
            raise InputError(f"{video}: no training clip has the class {class_name!r}.")
        clip = load_clip_example(video, class_names.index(class_name))
        if len(clip.targets) < MIN_WINDOW_TIMESTEPS:
            raise InputError(f"{video}: a clip needs at least {MIN_WINDOW_TIMESTEPS} frames.")
        return [clip]

    training, validation = load_video_examples(config, load_examples, progress)
    if not validation:
        training, validation = _split_by_video(
            training, lambda clips: clips[0].targets[0], config.seed
        )
    if not (training and validation):
        raise InputError(f"{input_names}: too few clips to hold out a validation set.")
    return training, validation


def load_video_examples(
    config: TrainingConfig,
    load_examples: Callable[[Path], list[CachedExample]],
    progress: ProgressCallback,
) -> Splits[CachedExample]:
    """Apply `load_examples` to `config.inputs` and to `config.validation`, which may be empty.

    A video that is in both is used only for validation.
    """
    validation_paths = {video.resolve() for video in config.validation}
    videos = [video for video in config.inputs if video.resolve() not in validation_paths]
    videos += config.validation
    training: list[CachedExample] = []
    validation: list[CachedExample] = []
    for index, video in enumerate(videos):
        progress("Preparing videos", index, len(videos))
        split = validation if video.resolve() in validation_paths else training
        split.extend(load_examples(video))
    return training, validation


def finalize_splits[ExampleT: Example](
    config: TrainingConfig,
    training: Sequence[ExampleT],
    validation: Sequence[ExampleT],
    min_timesteps: int,
) -> Splits[ExampleT]:
    """Drop training examples under `min_timesteps`, and hold out videos if none were given.

    Raises:
        InputError: Either split has no speaking face.
    """
    input_names = format_truncated_list(config.inputs)
    training = [example for example in training if len(example.targets) >= min_timesteps]
    if not training:
        raise InputError(f"{input_names}: no usable face track to train on.")
    if not validation and not config.validation:
        training, validation = _split_by_video(training, _has_speaking_face, config.seed)
        if not _has_speaking_face(validation):
            raise InputError(
                f"{input_names}: training needs two videos with a speaking face, "
                "one of them for validation."
            )
    for paths, examples in ((config.inputs, training), (config.validation, validation)):
        if not _has_speaking_face(examples):
            raise InputError(
                f"{format_truncated_list(paths or config.inputs)}: no face is speaking."
            )
    return training, validation


def _has_speaking_face(examples: Sequence[Example]) -> bool:
    return any(example.targets.max() >= 0.5 for example in examples)


def _split_by_video[ExampleT: Example](
    examples: Sequence[ExampleT], get_stratum: Callable[[Sequence[ExampleT]], Hashable], seed: int
) -> Splits[ExampleT]:
    """Hold out whole videos: at least one from each stratum that has two or more."""
    examples_by_video = defaultdict(list)
    for example in examples:
        examples_by_video[example.video_id].append(example)
    videos_by_stratum = defaultdict(list)
    for video_id, video_examples in examples_by_video.items():
        videos_by_stratum[get_stratum(video_examples)].append(video_id)
    rng, validation_ids = np.random.default_rng(seed), set()
    for video_ids in videos_by_stratum.values():
        count = max(round(_VALIDATION_FRACTION * len(video_ids)), int(len(video_ids) > 1))
        validation_ids.update(rng.permutation(video_ids)[:count].tolist())
    logger.debug("Held out for validation: %s.", ", ".join(sorted(validation_ids)))
    return (
        [example for example in examples if example.video_id not in validation_ids],
        [example for example in examples if example.video_id in validation_ids],
    )
