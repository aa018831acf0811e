"""Average-linkage clustering, checked against SciPy."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from asdtool.utils.clustering import cluster_vectors, normalize_labels


def make_unit_vectors(seed, count=60):
    vectors = np.random.default_rng(seed).normal(size=(count, 5))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(10))
def test_cluster_vectors_matches_scipy(seed):
    vectors = make_unit_vectors(seed)
    tree = linkage(vectors, "average", "cosine")
    expected_by_distance = normalize_labels(fcluster(tree, 0.6, "distance"))
    expected_by_count = normalize_labels(fcluster(tree, 7, "maxclust"))
    assert (cluster_vectors(vectors, 0.4) == expected_by_distance).all()
    assert (cluster_vectors(vectors, 0.4, cluster_count=7) == expected_by_count).all()


@pytest.mark.parametrize("seed", range(5))
def test_cluster_vectors_treats_weights_as_copies(seed):
    vectors, copy_counts = make_unit_vectors(seed), np.random.default_rng(seed).integers(1, 4, 60)
    expected = cluster_vectors(np.repeat(vectors, copy_counts, axis=0), 0.3)
    labels = cluster_vectors(vectors, 0.3, weights=copy_counts)
    assert (np.repeat(labels, copy_counts) == expected).all()


@pytest.mark.parametrize("cluster_count", [None, 1])
def test_cluster_vectors_separates_cannot_link_pairs(cluster_count):
    pairs = np.random.default_rng(0).permutation(60).reshape(-1, 2)
    labels = cluster_vectors(make_unit_vectors(0), -1, pairs, cluster_count=cluster_count)[pairs]
    assert (labels[:, 0] != labels[:, 1]).all()


def test_cluster_vectors_accepts_empty_input():
    assert cluster_vectors(np.zeros((0, 4)), 0.5).tolist() == []
