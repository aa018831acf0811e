"""The pose metrics must detect an injected bias, and must not report one where there is none."""

import numpy as np
import pytest

from asdtool import AsdError
from asdtool.audit.pose import PoseObservations, check_pose_coverage, compute_pose_metrics


def make_observations(seed, left_error_rate, right_error_rate):
    """Make 300 segments of 10 frames. Labels and errors are constant within each, as in video."""
    rng = np.random.default_rng(seed)
    yaw, labels = rng.normal(0, 25, 300), rng.random(300) < 0.5
    predictions = labels ^ (rng.random(300) < np.where(yaw < 0, left_error_rate, right_error_rate))
    columns = (labels, yaw, np.arange(300), predictions, predictions)
    return PoseObservations(*(np.repeat(column, 10) for column in columns))


def test_pose_metrics_detect_injected_gap_with_few_false_positives():
    for seed in range(5):
        metrics = compute_pose_metrics(make_observations(seed, 0.3, 0.05))
        low, high = metrics["gap"]["interval"]
        assert metrics["biased"]
        assert low < 25 < high
    unbiased = [compute_pose_metrics(make_observations(seed, 0.15, 0.15)) for seed in range(12)]
    assert sum(metrics["biased"] for metrics in unbiased) <= 2


@pytest.mark.parametrize(
    ("labels", "yaw", "expected_message"),
    [
        ([True, False] * 20, [30, 30, -30, -30] * 10, "too few labels"),
        ([True] * 400, [30, -30] * 200, "no face is silent"),
        ([True, False] * 200, [30] * 400, "turned to the left of the frame"),
    ],
)
def test_check_pose_coverage_names_missing_data(labels, yaw, expected_message):
    with pytest.raises(AsdError, match=expected_message):
        check_pose_coverage(np.array(labels), np.array(yaw), "clips")
