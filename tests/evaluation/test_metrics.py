"""The classification metrics, against their definitions."""

import math

import numpy as np
import pytest

from asdtool.evaluation.metrics import (
    compute_average_precision,
    compute_calibration_error,
    compute_f1,
    compute_roc_auc,
)


def compute_official_ap(ranked_labels):
    """Compute AP as AVA's official scorer does, one sample at a time."""
    true_positives = np.cumsum(ranked_labels)
    precision = [0, *(true_positives / np.arange(1, len(true_positives) + 1)), 0]
    recall = [0, *(true_positives / true_positives[-1]), 1]
    return sum(
        (recall[index] - recall[index - 1]) * max(precision[index:])
        for index in range(1, len(recall))
    )


def test_ap_and_f1_match_worked_example():
    labels, scores = np.array([1, 0, 1, 1]), np.array([0.9, 0.8, 0.7, 0.6])
    assert compute_average_precision(labels, scores) == pytest.approx(0.8333, abs=1e-4)
    assert compute_f1(labels, scores > 0.75) == pytest.approx(0.4)


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("seed", range(4))
def test_ap_and_auc_match_definitions_with_and_without_ties(seed, decimals):
    rng = np.random.default_rng(seed)
    labels = rng.random(200) < 0.3
    scores = (rng.random(200) * 0.8 + 0.2 * labels).round(decimals)
    ranked_negatives_first = labels[np.lexsort((labels, -scores))]
    expected_ap = compute_official_ap(ranked_negatives_first)
    assert compute_average_precision(labels, scores) == pytest.approx(expected_ap)
    margins = scores[labels][:, None] - scores[~labels]
    assert compute_roc_auc(labels, scores) == pytest.approx((np.sign(margins).mean() + 1) / 2)


def test_calibration_error_weights_bins_by_count():
    labels, scores = np.array([1, 0, 0, 1]) > 0, np.array([1.0, 0.92, 0.93, 0.25])
    assert compute_calibration_error(labels, scores) == pytest.approx((1.85 + 0.75) / 4)


def test_metrics_are_nan_when_labels_have_one_class():
    negatives, scores = np.zeros(3, bool), np.array([0.1, 0.2, 0.3])
    assert math.isnan(compute_average_precision(negatives, scores))
    assert math.isnan(compute_roc_auc(~negatives, scores))
    assert math.isnan(compute_f1(negatives, negatives))
