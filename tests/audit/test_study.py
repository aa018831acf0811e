"""The pose study: its stratified splits, its detection of an injected bias, and resuming."""

import numpy as np
import pytest

from asdtool import Settings
from asdtool.audit.config import StudyConfig
from asdtool.audit.report import plot_study_results
from asdtool.audit.study import (
    PoseStudy,
    group_box_plot_data,
    split_stratified,
    summarize_conditions,
)
from asdtool.training.examples import CachedExample, save_arrays
from asdtool.utils.logs import forward_logs

# The names that 0.3.0 gave the results of the study below. A study resumes only if they match.
RESULT_FILE_NAMES = [
    "frames-static-full-original-0-1ccb86bc8c.json",
    "frames-static-negative-original-0-1ccb86bc8c.json",
    "frames-static-positive-original-0-1ccb86bc8c.json",
]


def write_color_examples(directory, is_biased):
    """Speaking faces are red and silent ones blue. A bias swaps the colours at negative yaw."""
    directory.mkdir()
    rng, examples = np.random.default_rng(0), []
    for track_id, yaw in enumerate((-30, 30)):
        speaking = rng.random(330) < 0.5
        crops = rng.integers(0, 40, (len(speaking), 16, 16, 3), np.uint8)
        crops[np.arange(len(crops)), :, :, 2 * (speaking ^ (is_biased and yaw < 0))] += 200
        crops.tofile(directory / f"{track_id}.crops")
        save_arrays(directory, track_id, yaw=np.full(len(crops), yaw))
        examples.append(CachedExample("", directory / str(track_id), (16, 16, 3), speaking * 1.0))
    return examples


@pytest.mark.parametrize("seed", range(3))
def test_split_stratified_preserves_proportions_yaw_distribution_and_units(seed):
    rng = np.random.default_rng(seed)
    unit_ids, yaw = np.repeat(np.arange(2000), 5), np.repeat(rng.normal(10, 30, 2000), 5)
    split_ids = split_stratified(unit_ids, yaw, rng)
    assert (np.bincount(split_ids) / len(split_ids)).tolist() == [0.8, 0.05, 0.15]
    assert (split_ids.reshape(-1, 5).std(axis=1) == 0).all()
    expected_quartiles = np.percentile(yaw, [25, 50, 75])
    for split_id in range(3):
        quartiles = np.percentile(yaw[split_ids == split_id], [25, 50, 75])
        assert quartiles == pytest.approx(expected_quartiles, abs=1.5)


@pytest.mark.parametrize("is_biased", [True, False])
def test_study_detects_only_injected_bias_and_resumes(tmp_path, is_biased):
    examples = write_color_examples(tmp_path / "examples", is_biased)
    config = StudyConfig(
        zooms=("frames",),
        motions=("static",),
        augments=(),
        input_size=16,
        folds=1,
        epochs=2,
        split="frames",
        imagenet=False,
    )
    study, messages = PoseStudy(config, lambda _: examples, Settings(), "examples"), []
    with forward_logs(messages.append):
        results = study.run_trials(tmp_path / "study")
    (condition,) = summarize_conditions(results)
    assert "3 of 3 networks to train: about" in messages[0]
    assert min(condition["matched"]) > 90
    assert condition["gap"]["value"] > 80 if is_biased else abs(condition["gap"]["value"]) < 5
    assert sorted(path.name for path in (tmp_path / "study").iterdir()) == RESULT_FILE_NAMES
    with forward_logs(pytest.fail):
        assert study.run_trials(tmp_path / "study") == results
    assert plot_study_results(group_box_plot_data(results, "static")).startswith(b"\x89PNG")
