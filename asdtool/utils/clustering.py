"""Agglomerative average-linkage clustering with cannot-link constraints."""

from typing import NamedTuple

import numpy as np

from asdtool.utils.arrays import sum_by_label

# Clustering is quadratic, so more vectors than this are first clustered in consecutive blocks.
_BLOCK_SIZE = 1500
# Blockwise clustering stops after a round that leaves more than this fraction of the clusters.
_MAX_REMAINING_FRACTION = 0.9
_NO_PAIRS = np.zeros((0, 2), int)


class _Merge(NamedTuple):
    similarity: float
    kept_index: int
    absorbed_index: int


def cluster_vectors(
    vectors: np.ndarray,
    min_similarity: float,
    cannot_link_pairs: np.ndarray = _NO_PAIRS,
    weights: np.ndarray | None = None,
    cluster_count: int | None = None,
    dimension_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Cluster `vectors` by the weighted mean dot product between the members of two clusters.

    Args:
        vectors: (n, dimensions), usually L2-normalized.
        min_similarity: The lowest similarity at which two clusters merge.
        cannot_link_pairs: (pairs, 2) indices of vectors that must be in different clusters.
        weights: (n,) weights, each equivalent to that many copies of its vector.
        cluster_count: If given, merge until this many clusters remain, even below
            `min_similarity`. `cannot_link_pairs` can leave more.
        dimension_weights: (dimensions,) factors of the dot product's terms. They may be negative.

    Returns:
        (n,) cluster labels, numbered from 0 in order of first appearance.
    """
    labels = np.arange(len(vectors))
    centroids = vectors.astype(np.float32)
    weights = np.ones(len(vectors)) if weights is None else weights
    while (previous_count := len(centroids)) > _BLOCK_SIZE:
        pairs = labels[cannot_link_pairs]
        new_labels = _cluster_blocks(centroids, weights, dimension_weights, pairs, min_similarity)
        new_weights = np.bincount(new_labels, weights)
        weighted_sums = sum_by_label(centroids * weights[:, None], new_labels)
        centroids = (weighted_sums / new_weights[:, None]).astype(np.float32)
        labels, weights = new_labels[labels], new_weights
        if len(centroids) > _MAX_REMAINING_FRACTION * previous_count:
            if len(centroids) > 2 * _BLOCK_SIZE:
                return labels  # too many distinct clusters for the final, quadratic pass
            break
    pairs = labels[cannot_link_pairs]
    return _cluster_centroids(
        centroids, weights, dimension_weights, pairs, min_similarity, cluster_count
    )[labels]


def normalize_labels(labels: np.ndarray) -> np.ndarray:
    """Renumber (n,) `labels` from 0 in order of first appearance, keeping the partition.

    >>> normalize_labels(np.array([7, 2, 7, 5])).tolist()
    [0, 1, 0, 2]
    """
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]


def _cluster_blocks(
    centroids: np.ndarray,
    weights: np.ndarray,
    dimension_weights: np.ndarray | float,
    cannot_link_pairs: np.ndarray,
    min_similarity: float,
) -> np.ndarray:
    """Cluster each block of `_BLOCK_SIZE` centroids separately, and return (n,) labels."""
    labels = np.zeros(0, int)
    for start in range(0, len(centroids), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        is_in_block = (cannot_link_pairs // _BLOCK_SIZE == start // _BLOCK_SIZE).all(axis=1)
        pairs = cannot_link_pairs[is_in_block] - start
        block_labels = _cluster_centroids(
            centroids[block], weights[block], dimension_weights, pairs, min_similarity
        )
        labels = np.append(labels, block_labels + labels.max(initial=-1) + 1)
    return labels


def _cluster_centroids(
    centroids: np.ndarray,
    weights: np.ndarray,
    dimension_weights: np.ndarray | float,
    cannot_link_pairs: np.ndarray,
    min_similarity: float,
    cluster_count: int | None = None,
) -> np.ndarray:
    similarities = (centroids * np.asarray(dimension_weights, np.float32)) @ centroids.T
    first, second = cannot_link_pairs.T
    similarities[first, second] = similarities[second, first] = -np.inf
    cutoff = min_similarity if cluster_count is None else -1e30
    merges = _find_merges(similarities, weights.astype(float), cutoff)
    merges.sort(key=lambda merge: -merge.similarity)
    if cluster_count is not None:
        merges = merges[: max(len(centroids) - cluster_count, 0)]
    labels = np.arange(len(centroids))
    for merge in merges:
        labels[labels == labels[merge.absorbed_index]] = labels[merge.kept_index]
    return normalize_labels(labels)


def _find_merges(
    similarities: np.ndarray, weights: np.ndarray, min_similarity: float
) -> list[_Merge]:
    """Run the nearest-neighbour chain algorithm, which overwrites both arrays."""
    np.fill_diagonal(similarities, -np.inf)
    merges, active_indices = [], dict.fromkeys(range(len(similarities)))
    chain: list[int] = []
    while active_indices:
        chain = chain or [next(iter(active_indices))]
        index = chain[-1]
        nearest = int(similarities[index].argmax())
        if len(chain) > 1 and similarities[index, chain[-2]] >= similarities[index, nearest]:
            nearest = chain[-2]
        if similarities[index, nearest] >= min_similarity:
            if nearest not in chain:
                chain.append(nearest)
                continue
            merges.append(_Merge(float(similarities[index, nearest]), nearest, index))
            total_weight = weights[nearest] + weights[index]
            similarities[nearest] = similarities[:, nearest] = (
                similarities[nearest] * weights[nearest] + similarities[index] * weights[index]
            ) / total_weight
            weights[nearest] = total_weight
            del chain[chain.index(nearest) :]
        else:
            chain.pop()
        similarities[index] = similarities[:, index] = -np.inf
        del active_indices[index]
    return merges
