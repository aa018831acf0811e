"""Binary classification metrics, their breakdown over labelled faces, and model cost.

Throughout, `labels` is a (n,) mask of the positives, `scores` is (n,) probabilities, and
`predictions` is a (n,) mask of the predicted positives. An undefined metric is NaN.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from asdtool.models.cache import load_or_build
from asdtool.models.checkpoints import Checkpoint
lazy from asdtool.models.architectures.submodules import count_parameters_and_flops

CALIBRATION_BIN_COUNT = 10

# The exclusive upper edge of each bin of track durations, in seconds.
_TRACK_DURATION_BINS = {
    "under 1 s": 1,
    "1 to 2 s": 2,
    "2 to 4 s": 4,
    "4 to 8 s": 8,
    "8 s or more": np.inf,
}


class ReliabilityCurve(NamedTuple):
    """The points of a reliability diagram, with one element for each non-empty bin of scores."""

    counts: np.ndarray
    mean_scores: np.ndarray
    positive_fractions: np.ndarray


def compute_precision_recall(
    labels: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return precision and recall at each distinct score, descending. `labels` needs a positive."""
    true_positives, false_positives = _count_positives_by_threshold(labels, scores)
    return true_positives / (true_positives + false_positives), true_positives / true_positives[-1]


def compute_average_precision(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the interpolated average precision, which AVA calls mAP.

    Equal scores share one threshold, so the order of the samples does not matter.

    >>> round(compute_average_precision(np.array([1, 0, 1, 1]), np.array([0.9, 0.8, 0.7, 0.6])), 4)
    0.8333
    """
    if not np.any(labels):
        return math.nan
    precision, recall = compute_precision_recall(labels, scores)
    interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
    return float(interpolated_precision @ np.diff(recall, prepend=0))


def compute_roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve, or NaN if `labels` has only one class."""
    if np.all(labels) or not np.any(labels):
        return math.nan
    true_positives, false_positives = (
        np.append(0, counts) for counts in _count_positives_by_threshold(labels, scores)
    )
    return float(
        np.trapezoid(true_positives / true_positives[-1], false_positives / false_positives[-1])
    )


def compute_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the F1 score from 0 to 1, or NaN if neither mask has a positive."""
    positive_count = np.count_nonzero(labels) + np.count_nonzero(predictions)
    true_positive_count = int(np.logical_and(labels, predictions).sum())
    return 2 * true_positive_count / positive_count if positive_count else math.nan


def compute_reliability_curve(labels: np.ndarray, scores: np.ndarray) -> ReliabilityCurve:
    """Group `scores` into `CALIBRATION_BIN_COUNT` bins of equal width, and summarize each bin."""
    bins = np.minimum((scores * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    _, indices, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return ReliabilityCurve(
        counts, np.bincount(indices, scores) / counts, np.bincount(indices, labels) / counts
    )


def compute_calibration_error(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the expected calibration error (ECE), from 0 to 1."""
    curve = compute_reliability_curve(labels, scores)
    errors = np.abs(curve.mean_scores - curve.positive_fractions)
    return float(np.average(errors, weights=curve.counts))


def _count_positives_by_threshold(
    labels: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative true and false positives at each distinct score, descending."""
    _, ranks, counts = np.unique(
        -np.asarray(scores, float), return_inverse=True, return_counts=True
    )
    true_positives = np.bincount(ranks, weights=labels, minlength=len(counts))
    return true_positives.cumsum(), (counts - true_positives).cumsum()


@dataclass(frozen=True, eq=False)
class ScoredFaces:
    """Reference labels and model output. Each array has one element per labelled face and frame.

    Attributes:
        labels: Whether the face is labelled as speaking.
        scores: The probability of speaking; 0 for an unmatched face.
        predictions: Whether the score reaches the threshold.
        is_matched: Whether the result has a face for the labelled box.
        faces_per_frame: The number of labelled faces in the same frame.
        widths: The width of the labelled box, in pixels.
        track_seconds: The duration of the labelled track.
    """

    labels: np.ndarray
    scores: np.ndarray
    predictions: np.ndarray
    is_matched: np.ndarray
    faces_per_frame: np.ndarray
    widths: np.ndarray
    track_seconds: np.ndarray

    @classmethod
    def concatenate(cls, groups: Sequence[Self]) -> Self:
        """Pool one or more `groups` of faces."""
        names = [column.name for column in fields(cls)]
        return cls(*(np.concatenate([getattr(group, name) for group in groups]) for name in names))

    def compute_metrics(self, selection: np.ndarray | slice = slice(None)) -> dict[str, float]:
        """Return the metrics of the selected faces, under their JSON keys.

        All are percentages, except the count `faces` and `calibration_error`.
        """
        labels, scores = self.labels[selection], self.scores[selection]
        return {
            "faces": len(labels),
            "speaking": 100 * float(labels.mean()),
            "found": 100 * float(self.is_matched[selection].mean()),
            "ap": 100 * compute_average_precision(labels, scores),
            "auc": 100 * compute_roc_auc(labels, scores),
            "f1": 100 * compute_f1(labels, self.predictions[selection]),
            "calibration_error": compute_calibration_error(labels, scores),
        }

    def compute_breakdowns(self) -> dict[str, dict[str, dict[str, float]]]:
        """Return the metrics of each non-empty bin, by breakdown name and then by bin name.

        The bins of face count and face width are those of figure 9 in the LR-ASD paper.
        """
        counts, widths = self.faces_per_frame, self.widths
        duration_bins = np.digitize(self.track_seconds, list(_TRACK_DURATION_BINS.values()))
        breakdowns = {
            "by_faces_per_frame": {
                "1": counts == 1,
                "2": counts == 2,
                "3": counts == 3,
                "4 or more": counts > 3,
            },
            "by_face_width": {
                "under 64 px": widths < 64,
                "64 to 128 px": (widths >= 64) & (widths <= 128),
                "over 128 px": widths > 128,
            },
            "by_track_length": {
                name: duration_bins == index for index, name in enumerate(_TRACK_DURATION_BINS)
            },
        }
        return {
            title: {name: self.compute_metrics(mask) for name, mask in masks.items() if mask.any()}
            for title, masks in breakdowns.items()
        }


def count_faces_per_frame(track_times: Sequence[np.ndarray]) -> np.ndarray:
    """Return the number of faces at each time in one video's concatenated `track_times`."""
    _, frame_indices, counts = np.unique(
        np.concatenate(track_times).round(3), return_inverse=True, return_counts=True
    )
    return counts[frame_indices]


def compute_track_seconds(track_times: Sequence[np.ndarray]) -> np.ndarray:
    """Return each track's duration, including its last frame, repeated for each of its times."""
    frame_counts = np.array([len(times) for times in track_times])
    spans = np.array([times[-1] - times[0] for times in track_times])
    durations = spans * frame_counts / np.maximum(frame_counts - 1, 1)
    return np.repeat(durations.round(3), frame_counts)


def compute_model_cost(checkpoints: Sequence[Checkpoint]) -> dict[str, int]:
    """Return the total `parameters` and `flops` of `checkpoints`.

    The counts are cached on disk, because counting imports torch.
    """
    return dict(sum(map(_load_checkpoint_cost, checkpoints), Counter()))


def _load_checkpoint_cost(checkpoint: Checkpoint) -> Counter[str]:
    def serialize_cost() -> bytes:
        return json.dumps(count_parameters_and_flops(checkpoint.path, checkpoint.metadata)).encode()

    key = (checkpoint.digest, checkpoint.metadata.shape)
    data = load_or_build(f"{checkpoint.path.stem}-cost", key, serialize_cost)
    return Counter(json.loads(data.tobytes()))
