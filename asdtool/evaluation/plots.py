"""The precision-recall curve and the calibration plot."""

from pathlib import Path
from typing import Any

import numpy as np

from asdtool.evaluation.metrics import (
    CALIBRATION_BIN_COUNT,
    ScoredFaces,
    compute_average_precision,
    compute_calibration_error,
    compute_f1,
    compute_precision_recall,
    compute_reliability_curve,
)
from asdtool.evaluation.report import EvaluationReport
from asdtool.storage.backups import write_with_backup
from asdtool.utils.environment import import_extra
from asdtool.utils.files import prepare_output_directory

_AXIS_LIMITS = (0, 1.02)


class PlotWriter:
    """Writes an evaluation's plots to `directory`.

    Construct it before evaluating, so that a missing matplotlib or a directory that cannot be
    created raises `AsdError` before any work is done.
    """

    def __init__(self, directory: Path) -> None:
        self._figure_class = import_extra("matplotlib.figure", "evaluate").Figure
        self._directory = directory
        with prepare_output_directory(directory):
            pass

    def write_plots(self, report: EvaluationReport) -> list[Path]:
        """Plot `report.faces` and return the paths. Backing up a file adds a report warning."""
        faces, paths = report.pool_faces(), []
        plots = {"precision-recall": _plot_precision_recall, "calibration": _plot_calibration}
        for name, draw_plot in plots.items():
            figure = self._figure_class(figsize=(5.5, 5.5), dpi=150, layout="constrained")
            draw_plot(figure, faces)
            path = self._directory / f"{name}.asd.png"
            with report.capture_warnings(), write_with_backup(path) as temporary_path:
                figure.savefig(temporary_path)
            paths.append(path)
        return paths


def _plot_precision_recall(figure: Any, faces: ScoredFaces) -> None:
    axes = figure.subplots()
    axes.set(xlabel="Recall", ylabel="Precision", xlim=_AXIS_LIMITS, ylim=_AXIS_LIMITS)
    axes.grid(alpha=0.3)
    if not faces.labels.any():
        axes.set_title("No labelled face is speaking")
        return
    average_precision = 100 * compute_average_precision(faces.labels, faces.scores)
    axes.set_title(f"Precision and recall of {len(faces.labels):,} faces")
    precision, recall = compute_precision_recall(faces.labels, faces.scores)
    curve = np.append(0, recall), np.append(precision[0], precision)
    axes.step(*curve, where="pre", label=f"AP {average_precision:.2f}")
    axes.axhline(faces.labels.mean(), color="gray", linestyle="--", label="Random classifier")
    if faces.predictions.any():
        true_positives = (faces.labels & faces.predictions).sum()
        f1 = 100 * compute_f1(faces.labels, faces.predictions)
        point = true_positives / faces.labels.sum(), true_positives / faces.predictions.sum()
        axes.plot(*point, "o", label=f"At the threshold: F1 {f1:.2f}")
    axes.legend(loc="lower left")


def _plot_calibration(figure: Any, faces: ScoredFaces) -> None:
    curve_axes, histogram_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    curve = compute_reliability_curve(faces.labels, faces.scores)
    error = compute_calibration_error(faces.labels, faces.scores)
    curve_axes.set(title=f"Calibration error {error:.3f}", ylabel="Fraction labelled speaking")
    curve_axes.plot((0, 1), (0, 1), color="gray", linestyle="--", label="Perfect")
    curve_axes.plot(curve.mean_scores, curve.positive_fractions, "o-", label="Measured")
    curve_axes.legend(loc="upper left")
    curve_axes.grid(alpha=0.3)
    histogram_axes.hist(faces.scores, bins=CALIBRATION_BIN_COUNT, range=(0, 1), rwidth=0.9)
    histogram_axes.set(xlabel="Score", ylabel="Faces")
