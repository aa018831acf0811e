"""NumPy operations on masks, sequences and vectors."""

from collections.abc import Sequence

import numpy as np

_NEWTON_ITERATION_COUNT = 15


def find_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and exclusive stop index of each run of True in a 1-D `mask`.

    >>> find_runs(np.array([True, True, False, True]))
    [(0, 2), (3, 4)]
    """
    padded = np.concatenate([[False], mask, [False]])
    edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def fill_gaps(mask: np.ndarray, max_gap: int) -> np.ndarray:
    """Return a 1-D `mask` with each interior run of up to `max_gap` False values set to True.

    >>> fill_gaps(np.array([0, 1, 0, 1, 0, 0, 1], bool), 1).astype(int).tolist()
    [0, 1, 1, 1, 0, 0, 1]
    """
    filled = mask.copy()
    for start, stop in find_runs(~mask):
        filled[start:stop] = start > 0 and stop < len(mask) and stop - start <= max_gap
    return filled


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return a mask that is True within `radius` indices of a True in `mask`, along axis 0."""
    return compute_moving_sum(mask, radius) > 0


def remove_short_runs(mask: np.ndarray, min_length: int) -> np.ndarray:
    """Clear each run along axis 0 that is shorter than the odd `min_length`.

    A run at either end may continue beyond it, and needs only half that length.

    >>> remove_short_runs(np.array([0, 1, 1, 0, 1, 1, 1, 0], bool), 3).astype(int).tolist()
    [0, 0, 0, 0, 1, 1, 1, 0]
    """
    return dilate_mask(~dilate_mask(~mask, min_length // 2), min_length // 2)


def compute_moving_sum(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the sums over centred windows of `2 * radius + 1` along axis 0, zero-padded."""
    length, window_length = len(values), 2 * radius + 1
    padded = np.zeros((length + window_length, *values.shape[1:]))
    padded[radius + 1 : radius + 1 + length] = values
    cumulative = padded.cumsum(axis=0)
    return cumulative[window_length:] - cumulative[:length]


def compute_moving_average(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the means over centred windows of `2 * radius + 1` along axis 0, cut at the ends."""
    counts = compute_moving_sum(np.ones(len(values)), radius)
    return (compute_moving_sum(values, radius).T / counts).T


def split_range(start: int, stop: int, length: int) -> list[range]:
    """Split `range(start, stop)` into ranges of `length`. The last one may be shorter.

    >>> split_range(0, 5, 2)
    [range(0, 2), range(2, 4), range(4, 5)]
    """
    return [range(first, min(first + length, stop)) for first in range(start, stop, length)]


def pad_to_bucket(values: np.ndarray, bucket_lengths: Sequence[int]) -> np.ndarray:
    """Mirror-pad the end of axis 0 to the smallest sufficient one of the sorted `bucket_lengths`.

    An array that is longer than every bucket keeps its length.

    >>> pad_to_bucket(np.arange(5), (4, 8, 16)).tolist()
    [0, 1, 2, 3, 4, 4, 3, 2]
    """
    length = next((length for length in bucket_lengths if length >= len(values)), len(values))
    return values[np.pad(np.arange(len(values)), (0, length - len(values)), "symmetric")]


def find_nearest_indices(sorted_values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of `sorted_values` for each query. Ties take the lower.

    >>> find_nearest_indices(np.array([0, 10, 20]), np.array([-3, 5, 6, 99])).tolist()
    [0, 0, 1, 2]
    """
    upper = np.searchsorted(sorted_values, queries).clip(max=len(sorted_values) - 1)
    lower = (upper - 1).clip(min=0)
    return np.where(queries - sorted_values[lower] <= sorted_values[upper] - queries, lower, upper)


def find_best_alternatives(values: np.ndarray) -> np.ndarray:
    """Return, for each element of (n, m) `values`, the maximum of 0 and the rest of its column."""
    second, best = np.sort(np.vstack([values, np.zeros_like(values[:1])]), axis=0)[-2:]
    return np.where(values == best, second, best)


def interpolate_rows(queries: np.ndarray, positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Interpolate linearly between rows, and hold the first and last row beyond the ends.

    Args:
        queries: (m,) positions at which to interpolate.
        positions: (n,) increasing positions of `rows`.
        rows: (n, columns) values.

    Returns:
        (m, columns) values.
    """
    return np.stack([np.interp(queries, positions, column) for column in rows.T], axis=-1)


def sum_by_label(
    values: np.ndarray, labels: np.ndarray, label_count: int | None = None
) -> np.ndarray:
    """Sum the (n, ...) `values` that have each of the (n,) non-negative integer `labels`.

    Returns:
        (label_count, ...) sums. `label_count` defaults to the largest label plus one.
    """
    if label_count is None:
        label_count = labels.max(initial=-1) + 1
    sums = np.zeros((label_count, *values.shape[1:]))
    np.add.at(sums, labels, values)
    return sums


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Convert `logits` to probabilities. The tanh form cannot overflow."""
    return (1 + np.tanh(logits / 2)) / 2


def l2_normalize(vector: np.ndarray) -> np.ndarray:
    """Scale `vector` to an L2 norm of 1 over all its elements. A zero vector stays zero."""
    return vector / max(float(np.linalg.norm(vector)), 1e-9)


def decode_viterbi(
    log_likelihoods: np.ndarray,
    transition_costs: np.ndarray,
    initial_costs: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, float]:
    """Find the state sequence with the highest total log likelihood minus costs.

    Args:
        log_likelihoods: (steps, states) emission scores.
        transition_costs: (states, states) costs, indexed by the next and then the previous state.
        initial_costs: (states,) costs of starting in each state.

    Returns:
        The (steps,) state indices, and their total score.
    """
    scores, backpointers = log_likelihoods[0] - initial_costs, []
    for emission in log_likelihoods[1:]:
        candidates = scores - transition_costs
        backpointers.append(candidates.argmax(axis=1))
        scores = candidates.max(axis=1) + emission
    states = [int(scores.argmax())]
    for previous_states in reversed(backpointers):
        states.append(int(previous_states[states[-1]]))
    return np.array(states[::-1]), float(scores.max())


def fit_logistic_regression(
    features: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray | None = None,
    l2_penalty: float = 1e-3,
) -> np.ndarray:
    """Fit an L2-regularized logistic regression by Newton's method.

    Args:
        features: (samples, features). Include a constant column for an intercept.
        targets: (samples,) labels or probabilities, from 0 to 1.
        sample_weights: (samples,) relative weights. None: equal weights.
        l2_penalty: The penalty on the coefficients, relative to the mean log loss.

    Returns:
        (features,) coefficients.
    """
    weights = np.ones(len(targets)) if sample_weights is None else sample_weights
    weights = weights / weights.sum()
    coefficients, penalty = np.zeros(features.shape[1]), l2_penalty * np.eye(features.shape[1])
    for _ in range(_NEWTON_ITERATION_COUNT):
        predictions = sigmoid(features @ coefficients)
        gradient = features.T @ (weights * (predictions - targets)) + penalty @ coefficients
        hessian = (features.T * (weights * predictions * (1 - predictions))) @ features + penalty
        coefficients -= np.linalg.solve(hessian, gradient)
    return coefficients
