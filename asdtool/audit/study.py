"""The experiment of Stefanov et al.: train on one sign of yaw, and test on the other."""

import json
import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from scipy import stats

from asdtool.audit.config import NO_AUGMENTATION, StudyConfig, Trial
from asdtool.audit.pose import assign_segment_ids, check_pose_coverage, compute_side_masks
from asdtool.config import Settings
from asdtool.errors import InputError
from asdtool.evaluation.metrics import compute_f1
from asdtool.models.architectures.serialization import load_network
from asdtool.models.metadata import CheckpointMetadata
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.config import TrainingConfig
from asdtool.training.examples import CachedExample
from asdtool.training.run import build_initial_metadata, initialize_network
from asdtool.training.sampling import FrameSet
from asdtool.training.tasks.base import to_tensors
from asdtool.training.tasks.frame_detector import FrameDetectorTask, predict_frame_logits
from asdtool.training.trainer import BEST_CHECKPOINT_NAME, Trainer, compute_run_identity
from asdtool.utils.files import write_atomically
from asdtool.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

# The fields of a `Trial`, and under "f1" its F1 in percent on each partition of the test split.
type TrialResult = dict[str, Any]
# F1 values by plot title, then by series label, then by crop type.
type BoxPlotData = dict[str, dict[str, dict[str, list[float]]]]

_TRAINING, _VALIDATION, _TEST = _SPLIT_IDS = range(3)
_SPLIT_IDS_PER_STRATUM = np.repeat(_SPLIT_IDS, [16, 1, 3])
_MAX_SPLIT_ATTEMPTS = 200
_OPPOSITE_SIDES = {"negative": "positive", "positive": "negative"}


def split_stratified(unit_ids: np.ndarray, yaw: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split frames 80%, 5% and 15%, preserving the distribution of yaw.

    The units are sorted by mean yaw, and every 20 consecutive units are assigned 16, 1 and 3.

    Args:
        unit_ids: (frames,) ids from 0. Frames with the same id stay in one split.
        yaw: (frames,) degrees.
        rng: The source of the random assignment.

    Returns:
        (frames,) 0 for training, 1 for validation and 2 for test.
    """
    order = np.argsort(np.bincount(unit_ids, yaw) / np.bincount(unit_ids), kind="stable")
    strata = [
        rng.permutation(_SPLIT_IDS_PER_STRATUM)
        for _ in range(0, len(order), len(_SPLIT_IDS_PER_STRATUM))
    ]
    split_ids = np.empty(len(order), int)
    split_ids[order] = np.concatenate(strata)[: len(order)]
    return split_ids[unit_ids]


class PoseStudy:
    """Trains and tests one frame detector for each trial of `config`.

    Args:
        config: The trials, and how to split the data.
        load_examples: Returns the examples with the crop type and input size in its argument. The
            tracks must be the same for every crop type.
        settings: Selects the device, and where the ImageNet weights come from.
        source_name: The name of the data in error messages.

    Raises:
        InputError: There are too few speaking or silent faces on one side.
    """

    def __init__(
        self,
        config: StudyConfig,
        load_examples: Callable[[CheckpointMetadata], Sequence[CachedExample]],
        settings: Settings,
        source_name: str,
    ) -> None:
        self._config, self._settings, self._source_name = config, settings, source_name
        self._trials = config.list_trials()

        @cache
        def load_zoom_examples(zoom: str) -> Sequence[CachedExample]:
            training_config = self._build_training_config(self._trials[0]._replace(zoom=zoom))
            return load_examples(build_initial_metadata(training_config))

        self._load_zoom_examples = load_zoom_examples
        examples = load_zoom_examples(config.zooms[0])
        frames = FrameSet.from_examples(examples, config.every)
        yaw = frames.gather_values([example.load_array("yaw") for example in examples])
        has_yaw = ~np.isnan(yaw)
        self._frame_indices, self._labels = frames.indices[has_yaw], frames.labels[has_yaw]
        self._yaw = yaw[has_yaw].astype(np.float32)
        check_pose_coverage(self._labels, self._yaw, source_name)
        self._partition_masks = {
            "full": np.ones(len(self._yaw), bool),
            **compute_side_masks(self._yaw),
        }
        self._split_ids = [self._split_fold(fold) for fold in range(config.folds)]

    @property
    def frame_count(self) -> int:
        """The number of frames in all splits together."""
        return len(self._frame_indices)

    def run_trials(
        self, directory: Path, progress: ProgressCallback = ignore_progress
    ) -> list[TrialResult]:
        """Run each trial that has no result file in `directory`, and return every result.

        An interrupted trial resumes from its training state.
        """
        directory.mkdir(parents=True, exist_ok=True)
        result_paths = {
            trial: directory / f"{trial.name}-{self._compute_identity(trial)[:10]}.json"
            for trial in self._trials
        }
        pending_trials = [trial for trial in self._trials if not result_paths[trial].is_file()]
        if pending_trials:
            logger.info(
                "%d of %d networks to train: about %s (h:m:s).",
                len(pending_trials),
                len(result_paths),
                timedelta(seconds=round(self._estimate_seconds(pending_trials))),
            )
        for index, trial in enumerate(pending_trials):
            progress("Training networks", index, len(pending_trials))
            run_directory = result_paths[trial].with_suffix("")
            f1_by_partition = self._run_trial(trial, run_directory)
            with write_atomically(result_paths[trial]) as temporary_path:
                temporary_path.write_text(json.dumps({**trial._asdict(), "f1": f1_by_partition}))
            shutil.rmtree(run_directory)
            scores = ", ".join(f"{name} {f1:.1f}" for name, f1 in f1_by_partition.items())
            logger.info("%s: F1 %s", trial.name, scores)
        return [json.loads(path.read_bytes()) for path in result_paths.values()]

    def _split_fold(self, fold: int) -> np.ndarray:
        """Return split ids for which every split has a speaking face in every partition."""
        unit_ids = np.arange(self.frame_count)
        if self._config.split == "stretches":
            example_indices, timesteps = self._frame_indices.T
            unit_ids = assign_segment_ids(example_indices, timesteps / TIMESTEPS_PER_SECOND)
        speaking_masks = [mask & self._labels for mask in self._partition_masks.values()]
        rng = np.random.default_rng([self._config.seed, fold])
        for _ in range(_MAX_SPLIT_ATTEMPTS):
            split_ids = split_stratified(unit_ids, self._yaw, rng)
            if all(len(set(split_ids[mask])) == len(_SPLIT_IDS) for mask in speaking_masks):
                return split_ids
        raise InputError(
            f"{self._source_name}: too few labels: the training, validation and test splits cannot "
            "each have a speaking face on both sides."
        )

    def _build_training_config(self, trial: Trial) -> TrainingConfig:
        return TrainingConfig(
            task="frames",
            inputs=(),
            crop=trial.zoom,
            motion=trial.motion,
            augment=() if trial.augment == NO_AUGMENTATION else (trial.augment,),
            input_size=self._config.input_size,
            imagenet=self._config.imagenet,
            epochs=self._config.epochs * (2 if trial.augment == "mirror" else 1),  # as in the paper
            seed=self._config.seed + trial.fold,
        )

    def _compute_identity(self, trial: Trial) -> str:
        arrays = (self._frame_indices, self._yaw, self._labels, self._split_ids[trial.fold])
        # Unlike a training run, a trial has a different identity for each epoch count.
        epoch_count = np.array(self._config.epochs)
        return compute_run_identity(self._build_training_config(trial), [*arrays, epoch_count])

    def _select_frames(self, trial: Trial, split_id: int, partition: str) -> FrameSet:
        mask = (self._split_ids[trial.fold] == split_id) & self._partition_masks[partition]
        return FrameSet(self._load_zoom_examples(trial.zoom), self._frame_indices[mask])

    def _create_task(self, trial: Trial) -> FrameDetectorTask:
        config = self._build_training_config(trial)
        training = self._select_frames(trial, _TRAINING, trial.partition)
        validation = self._select_frames(trial, _VALIDATION, trial.partition)
        network, metadata = initialize_network(config, self._settings)
        return FrameDetectorTask(
            network, metadata, training, validation, config.batch_frames, config.augment
        )

    def _run_trial(self, trial: Trial, run_directory: Path) -> dict[str, float]:
        """Train `trial`, and return the test F1 of its best epoch on each partition."""
        run_directory.mkdir(exist_ok=True)
        task, config = self._create_task(trial), self._build_training_config(trial)
        trainer = Trainer(task, config, run_directory, self._compute_identity(trial))
        trainer.run_epochs(log_level=logging.DEBUG)
        best_network = load_network(run_directory / BEST_CHECKPOINT_NAME)
        task.network.load_state_dict(best_network.state_dict())
        test_frames = self._select_frames(trial, _TEST, "full")
        predictions = predict_frame_logits(task.network.eval(), test_frames, trial.motion) > 0
        is_test, labels = self._split_ids[trial.fold] == _TEST, test_frames.labels
        return {
            partition: round(100 * compute_f1(labels[mask[is_test]], predictions[mask[is_test]]), 2)
            for partition, mask in self._partition_masks.items()
        }

    def _estimate_seconds(self, trials: list[Trial]) -> float:
        """Extrapolate the training time of `trials` from the duration of one step."""
        task, rng = self._create_task(trials[0]), np.random.default_rng(0)
        batch_plan = task.plan_batches(1, rng)[0]
        for _ in range(2):  # only the second step is timed, because the first initializes kernels
            start_time = monotonic()
            loss = task.compute_loss(to_tensors(task.load_batch(batch_plan, rng), task.network))
            loss.backward()
            loss.item()  # synchronizes with a GPU
        # Frame counts are the same for every zoom, so only the first zoom's examples are loaded.
        total_frames = sum(
            len(
                self._select_frames(trial._replace(zoom=trials[0].zoom), _TRAINING, trial.partition)
            )
            * (2 if trial.augment == "mirror" else 1)
            * self._build_training_config(trial).epochs
            for trial in trials
        )
        return (monotonic() - start_time) / len(batch_plan) * total_frames


def summarize_conditions(results: list[TrialResult]) -> list[dict[str, Any]]:
    """Summarize the one-sided trials in `results` for each zoom, motion and augmentation.

    Returns:
        The `conditions` of audit.json. `matched` is each network's F1 on its training side, and
        `mismatched` its F1 on the other side. `gap` is their mean difference, and `biased` is true
        if the gap's 95% interval over the folds lies above zero.
    """
    results_by_condition = defaultdict(list)
    for result in results:
        if result["partition"] != "full":
            results_by_condition[result["zoom"], result["motion"], result["augment"]].append(result)
    conditions = []
    for (zoom, motion, augment), group in results_by_condition.items():
        matched = np.array([result["f1"][result["partition"]] for result in group])
        mismatched = np.array(
            [result["f1"][_OPPOSITE_SIDES[result["partition"]]] for result in group]
        )
        # Averaging a fold's two trials cancels any difference in difficulty between the sides.
        folds = [result["fold"] for result in group]
        gaps = np.bincount(folds, matched - mismatched) / np.bincount(folds)
        interval = None
        if len(gaps) > 1:
            margin = stats.t.ppf(0.975, len(gaps) - 1) * gaps.std(ddof=1) / np.sqrt(len(gaps))
            interval = (gaps.mean() + np.array([-margin, margin])).round(2).tolist()
        conditions.append(
            {
                "zoom": zoom,
                "motion": motion,
                "augment": augment,
                "matched": matched.tolist(),
                "mismatched": mismatched.tolist(),
                "gap": {"value": round(float(gaps.mean()), 2), "interval": interval},
                "biased": interval is not None and interval[0] > 0,
            }
        )
    return conditions


def group_box_plot_data(results: list[TrialResult], motion: str) -> BoxPlotData:
    """Group the F1 values of the `results` with `motion` as in the paper's figures 4 to 6."""
    plots: BoxPlotData = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for result in results:
        if result["motion"] != motion:
            continue
        zoom, training_side, augment = result["zoom"], result["partition"], result["augment"]
        for test_side, f1 in result["f1"].items():
            if training_side == "full":
                plots["Trained on every pose"][f"tested on {test_side}"][zoom].append(f1)
            elif test_side != "full":
                relation = "matched" if test_side == training_side else "mismatched"
                plots["Trained on one side"][f"{augment}, {relation}"][zoom].append(f1)
                if augment == NO_AUGMENTATION:
                    plots["Trained / tested"][f"{training_side} / {test_side}"][zoom].append(f1)
    return plots
