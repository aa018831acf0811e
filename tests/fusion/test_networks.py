"""The networks and the decoder, against brute force and across array libraries."""

from itertools import combinations

import numpy as np
import pytest
import torch

from asdtool.fusion.activity import decode_speakers
from asdtool.fusion.config import FusionParameters
from asdtool.fusion.networks import CONTEXT_STEPS, run_activity_network

WEIGHTS = FusionParameters.load_file().person_activity[0]


def make_features(rng, step_count):
    shape = 4, step_count + 2 * CONTEXT_STEPS, len(WEIGHTS["input"])
    return rng.normal(0, 0.5, shape).astype(np.float32)


@pytest.mark.parametrize("person_count", [1, 2, 5])
def test_decode_speakers_matches_enumeration_of_all_sets(person_count):
    rng = np.random.default_rng(person_count)
    logits, count_logits = rng.normal(0, 3, (person_count, 200)), rng.normal(size=(200, 2))
    sets = [set(ids) for size in range(3) for ids in combinations(range(person_count), size)]
    is_member = np.array([[person in ids for person in range(person_count)] for ids in sets])
    potentials = np.exp(
        is_member @ logits + np.pad(count_logits, ((0, 0), (1, 0))).T[is_member.sum(1)]
    )
    posteriors = potentials / potentials.sum(axis=0)
    errors = np.array([[max(len(a), len(b)) - len(a & b) for b in sets] for a in sets])

    probabilities, is_speaker = decode_speakers(logits, count_logits)
    np.testing.assert_allclose(probabilities, is_member.T @ posteriors, atol=1e-9)
    np.testing.assert_array_equal(is_speaker.T, is_member[(errors @ posteriors).argmin(axis=0)])


def test_activity_network_is_equivariant_to_order_of_people():
    features, order = make_features(np.random.default_rng(0), 20), [2, 0, 3, 1]
    logits, _, count_logits = run_activity_network(WEIGHTS, features)
    permuted_logits, _, permuted_count_logits = run_activity_network(WEIGHTS, features[order])
    np.testing.assert_allclose(permuted_logits, logits[order], atol=1e-3)
    np.testing.assert_allclose(permuted_count_logits, count_logits, atol=1e-3)


def test_activity_network_gives_same_logits_in_blocks_and_in_torch():
    features = make_features(np.random.default_rng(0), 50)
    expected = run_activity_network(WEIGHTS, features)[0]
    tensors = {name: torch.from_numpy(values) for name, values in WEIGHTS.items()}
    actual = run_activity_network(tensors, torch.from_numpy(features[:, 30:]), torch)[0]
    np.testing.assert_allclose(actual, expected[:, 30:], atol=1e-3)
