"""Seeded properties of the array helpers, checked against naive implementations."""

import numpy as np
import pytest

from asdtool.utils.arrays import compute_moving_average, find_best_alternatives, find_runs
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore


@pytest.mark.parametrize("seed", range(10))
def test_disk_backed_array_matches_in_memory_array(seed):
    rng = np.random.default_rng(seed)
    expected = np.zeros((220, 3), np.float32)
    edges = np.unique(rng.integers(10, 200, 16))
    with TemporaryStore() as store:
        array = DiskBackedArray(store, 3)
        for index in rng.permutation(len(edges) - 1)[:9]:
            start, stop = edges[index : index + 2]
            expected[start:stop] = rng.uniform(1, 2, (stop - start, 3))
            array.write(start, expected[start:stop])
        assert array.get_written_runs() == find_runs(expected.any(axis=1))
        for start, stop in np.sort(rng.integers(0, 220, (30, 2))):
            assert (array.read(start, stop) == expected[start:stop]).all()


@pytest.mark.parametrize("radius", range(10))
def test_compute_moving_average_matches_slice_means(radius):
    values = np.random.default_rng(radius).random(30)
    expected = [values[max(0, index - radius) : index + radius + 1].mean() for index in range(30)]
    assert compute_moving_average(values, radius) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_find_best_alternatives_matches_exhaustive_search(seed):
    values = np.random.default_rng(seed).integers(-2, 4, (1 + seed % 4, 30))
    expected = [np.delete(values, row, 0).max(axis=0, initial=0) for row in range(len(values))]
    np.testing.assert_array_equal(find_best_alternatives(values), expected)
