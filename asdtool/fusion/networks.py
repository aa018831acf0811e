"""The networks of fusion. They take NumPy arrays for inference, or torch tensors for fitting."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

type Array = Any  # a NumPy array or a torch tensor, according to `xp`

DILATIONS = (1, 2, 4, 8, 16, 1)
CONTEXT_STEPS = sum(DILATIONS)  # consumed on each side of the activity network's input
_MIN_LOGIT, _MAX_LOGIT = -30, 20


def run_activity_network(
    weights: Mapping[str, Array], features: Array, xp: ModuleType = np
) -> tuple[Array, Array, Array]:
    """Run dilated convolutions over time, in which each person also sees the maximum over all.

    The order and the number of the people are arbitrary.

    Args:
        weights: The network's parameters.
        features: (people, steps + 2 * CONTEXT_STEPS, features).
        xp: The array library.

    Returns:
        (people, steps) speaking logits, (people, steps) logits that the mouth is hidden, and
        (steps, 2) logits for one and for two speakers.
    """
    hidden = (features @ weights["input"] + weights["input_bias"]).clip(min=0)
    for index, dilation in enumerate(DILATIONS):
        center = hidden[:, dilation:-dilation]
        taps = xp.concatenate([hidden[:, : -2 * dilation], center, hidden[:, 2 * dilation :]], -1)
        context = xp.amax(center, 0) @ weights[f"{index}.context"] + weights[f"{index}.bias"]
        activations = (taps @ weights[f"{index}.taps"] + context).clip(min=0)
        hidden = center + activations @ weights[f"{index}.projection"]
    logits = hidden @ weights["output"] + weights["output_bias"]
    return logits[..., 0], logits[..., 1], xp.amax(hidden, 0) @ weights["count"]


def compute_count_potentials(
    speaking_logits: Array, count_logits: Array, xp: ModuleType = np
) -> tuple[Array, Array]:
    """Weigh every set of zero, one or two speakers, at each step.

    The potential of a set is the exponential of its members' logits plus the logit for its size.
    That of the empty set is 1.

    Returns:
        The (people, steps) exponentials of `speaking_logits`, and the (steps, 2) total potentials
        of the sets of one and of two.
    """
    odds = xp.exp(speaking_logits.clip(_MIN_LOGIT, _MAX_LOGIT))
    pair_sums = (odds[1:] * xp.cumsum(odds, 0)[:-1]).sum(0)
    return odds, xp.stack([odds.sum(0), pair_sums], -1) * xp.exp(count_logits)


def average_perceptrons(ensemble: Sequence[Mapping[str, Array]], features: Array) -> Array:
    """Return the mean of `run_perceptron` over the members of `ensemble`, in NumPy."""
    return np.mean([run_perceptron(weights, features) for weights in ensemble], axis=0)


def run_perceptron(weights: Mapping[str, Array], features: Array) -> Array:
    """Return the (...) output of a perceptron with two hidden layers, for (..., n) `features`."""
    hidden = (features @ weights["input"] + weights["input_bias"]).clip(min=0)
    hidden = hidden + (hidden @ weights["hidden"] + weights["hidden_bias"]).clip(min=0)
    return (hidden @ weights["output"] + weights["output_bias"])[..., 0]
