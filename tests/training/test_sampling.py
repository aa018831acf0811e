"""Batching windows, and building the frame detector's input."""

import numpy as np
import pytest

from asdtool.asd.crops import build_frame_input, compute_rank_pooling_weights
from asdtool.training.examples import CachedExample
from asdtool.training.sampling import batch_by_length, split_into_windows


@pytest.mark.parametrize("seed", range(5))
def test_batch_by_length_uses_each_track_once_within_budget(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 250, 80)
    examples = [CachedExample("", None, (), np.zeros(length)) for length in lengths]
    batches = batch_by_length(split_into_windows(examples), 2000, rng)
    example_ids = [id(window.example) for batch in batches for window in batch]
    assert sorted(example_ids) == sorted(map(id, examples))
    for batch in batches:
        assert len({window.length for window in batch}) == 1
        assert len(batch) * batch[0].length <= 2000
        assert all(window.start + window.length <= len(window.example.targets) for window in batch)


def test_dynamic_image_uses_published_rank_pooling_weights():
    expected_weights = [-5.15, -0.15, 1.35, 1.68, 1.43, 0.83]
    assert compute_rank_pooling_weights() == pytest.approx(expected_weights, abs=0.01)
    crops = np.full((6, 4, 4, 3), 90, np.uint8)
    assert (build_frame_input(crops, "dynamic") == 127).all()
    crops[:, 0, 0], crops[:, 1, 1] = np.arange(6)[:, None], np.arange(6)[::-1, None]
    stacked = build_frame_input(crops, "stacked")
    assert (stacked[..., :3] == crops[3]).all()
    assert (stacked[0, 0, 3], stacked[1, 1, 3]) == pytest.approx((255, 0), abs=1)
