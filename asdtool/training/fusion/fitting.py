"""Fitting the four networks of fusion, each on the outputs of the previous ones."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from asdtool.fusion.activity import Activity, decode_activity, iterate_blocks, predict_logits
from asdtool.fusion.activity_features import BlockBuilder, People
from asdtool.fusion.assignment import create_face_builder
from asdtool.fusion.association import associate_clusters, create_pair_scorer
from asdtool.fusion.config import FusionParameters, Weights
from asdtool.fusion.networks import (
    CONTEXT_STEPS,
    DILATIONS,
    compute_count_potentials,
    run_activity_network,
    run_perceptron,
)
from asdtool.fusion.pair_features import Evidence, GroupStatistics, compute_pair_features
from asdtool.fusion.verification import compute_speaker_features
from asdtool.training.fusion.augmentation import augment_example
from asdtool.training.fusion.examples import (
    Example,
    compute_activity_targets,
    compute_pair_targets,
    compute_verification_targets,
)

logger = logging.getLogger(__name__)

type Tensors = dict[str, torch.Tensor]

_INELIGIBLE_LOGIT = -30


@dataclass(frozen=True, kw_only=True)
class FittingConfig:
    """The sizes of the networks and the length of their training.

    Attributes:
        copy_count: The number of augmented copies of each example.
        activity_width: The number of channels in an activity network.
        face_epochs: The number of passes over the copies for the face activity network.
        person_epochs: That number for the person activity network, which starts from the former.
        blocks_per_batch: The batch size of an activity network.
        pair_width: The number of hidden units in the association network.
        pair_epochs: The number of passes over the pairs, in each round.
        pair_rounds: How often the association network is fitted. The first round's pairs come from
            correct merges, and each later round adds those that the network itself produces.
        pairs_per_state: The most pairs that are sampled between two merges.
        verification_width: The number of hidden units in the verification network.
        verification_epochs: The number of passes over the speakers.
        perceptron_batch_size: The batch size of the association and verification networks.
        learning_rate: The peak learning rate of AdamW.
        weight_decay: Its weight decay.
    """

    copy_count: int = 5
    activity_width: int = 24
    face_epochs: int = 3
    person_epochs: int = 5
    blocks_per_batch: int = 4
    pair_width: int = 48
    pair_epochs: int = 6
    pair_rounds: int = 2
    pairs_per_state: int = 10
    verification_width: int = 8
    verification_epochs: int = 50
    perceptron_batch_size: int = 512
    learning_rate: float = 5e-3
    weight_decay: float = 0.1


class _ActivitySample(NamedTuple):
    """A block and its targets, all (candidates, steps + 2 * CONTEXT_STEPS, ...)."""

    features: np.ndarray
    is_eligible: np.ndarray
    is_speaker: np.ndarray
    is_mouth_hidden: np.ndarray
    is_labeled: np.ndarray


class _PerceptronSamples(NamedTuple):
    """(samples, views, features), whose logits are summed over the views; targets; and weights."""

    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def fit_fusion(
    examples: Sequence[Example], rng: np.random.Generator, config: FittingConfig
) -> FusionParameters:
    """Fit all networks. Without speaker embeddings, an example fits only the first."""
    torch.set_flush_denormal(True)
    copies = [augment_example(item, rng) for item in examples for _ in range(config.copy_count)]
    builders = [create_face_builder(copy.inputs) for copy in copies]
    face_weights = fit_activity_network(copies, builders, config.face_epochs, rng, config)

    copies = [copy for copy in copies if copy.inputs.speech.embeddings is not None]
    activities = [_predict_activity(create_face_builder(c.inputs), face_weights) for c in copies]
    evidence = [Evidence(c.inputs, item) for c, item in zip(copies, activities, strict=True)]
    pair_weights = fit_association_network(copies, evidence, rng, config)

    builders = []
    for item, activity in zip(evidence, activities, strict=True):
        people = associate_clusters(item, create_pair_scorer(item.inputs, [pair_weights]))
        builders.append(BlockBuilder(item.inputs, people, activity.face_probabilities))
    epoch_count = config.person_epochs
    person_weights = fit_activity_network(copies, builders, epoch_count, rng, config, face_weights)
    activities = [_predict_activity(builder, person_weights) for builder in builders]
    return FusionParameters(
        face_activity=[face_weights],
        association=[pair_weights],
        person_activity=[person_weights],
        verification=[fit_verification_network(copies, builders, activities, rng, config)],
    )


def _predict_activity(builder: BlockBuilder, weights: Weights) -> Activity:
    return decode_activity(builder, predict_logits(builder, [weights]))


def fit_activity_network(
    examples: Sequence[Example],
    builders: Sequence[BlockBuilder],
    epoch_count: int,
    rng: np.random.Generator,
    config: FittingConfig,
    initial_weights: Weights | None = None,
) -> Weights:
    """Maximize the likelihood of the set of speakers at each step of the `builders`' blocks."""
    samples_by_size = defaultdict(list)
    for example, builder in zip(examples, builders, strict=True):
        for block, is_near_speech in iterate_blocks(builder):
            is_speaker, is_hidden, is_labeled = compute_activity_targets(
                example, builder.people, block
            )
            masks = block.is_eligible, is_speaker, is_hidden, (is_labeled & is_near_speech)[None]
            padded = (np.pad(mask, ((0, 0), (CONTEXT_STEPS,) * 2)) for mask in masks)
            sample = _ActivitySample(block.features.astype(np.float16), *padded)
            samples_by_size[len(block.person_ids)].append(sample)

    def list_batches() -> list[tuple[_ActivitySample, ...]]:
        batches = [
            *batched(_shuffle_items(samples, rng), config.blocks_per_batch, strict=False)
            for samples in samples_by_size.values()
        ]
        return _shuffle_items(batches, rng)

    width = config.activity_width
    shapes = {"input": (sample.features.shape[-1], width), "input_bias": (width,)}
    for index in range(len(DILATIONS)):
        shapes |= {f"{index}.taps": (3 * width, width), f"{index}.bias": (width,)}
        shapes |= {f"{index}.{name}": (width, width) for name in ("context", "projection")}
    shapes |= {"output": (width, 2), "output_bias": (2,), "count": (width, 2)}
    batches = [*list_batches() for _ in range(epoch_count)]
    weights = initial_weights or _initialize_weights(shapes, rng)
    return _minimize_loss(weights, _compute_activity_loss, batches, config)


def _compute_activity_loss(weights: Tensors, batch: Sequence[_ActivitySample]) -> torch.Tensor:
    # Each block has its own context, so blocks with equally many candidates join along time.
    features, *masks = (
        torch.from_numpy(np.concatenate(arrays, axis=1)) for arrays in zip(*batch, strict=True)
    )
    is_eligible, is_speaker, is_hidden, (is_labeled,) = (
        mask[:, CONTEXT_STEPS:-CONTEXT_STEPS] for mask in masks
    )
    logits, occlusion_logits, count_logits = run_activity_network(weights, features.float(), torch)
    logits = logits.masked_fill(~is_eligible, _INELIGIBLE_LOGIT)
    odds, potentials = compute_count_potentials(logits, count_logits, torch)
    is_count = is_speaker.sum(0)[:, None] == torch.tensor([1, 2])
    log_potentials = (odds.log() * is_speaker).sum(0) + (count_logits * is_count).sum(1)
    occlusion_losses = binary_cross_entropy_with_logits(
        occlusion_logits, is_hidden.float(), reduction="none"
    )
    losses = potentials.sum(1).log1p() - log_potentials + occlusion_losses.sum(0) / 4
    return losses[is_labeled].sum() / len(is_labeled)


def fit_association_network(
    examples: Sequence[Example],
    evidence: Sequence[Evidence],
    rng: np.random.Generator,
    config: FittingConfig,
) -> Weights:
    """Fit the probability that two groups are one person, on the pairs that merging produces."""
    samples: list[_PerceptronSamples] = []
    weights: Weights = {}
    for round_index in range(config.pair_rounds):
        for index in range(round_index, len(examples), config.pair_rounds):
            samples += _sample_pairs(examples[index], evidence[index], weights, rng, config)
        weights = _fit_perceptron(samples, config.pair_width, config.pair_epochs, rng, config)
    return weights


def fit_verification_network(
    examples: Sequence[Example],
    builders: Sequence[BlockBuilder],
    activities: Sequence[Activity],
    rng: np.random.Generator,
    config: FittingConfig,
) -> Weights:
    """Fit the probability that a speaker with little speech is real."""
    samples = []
    for example, builder, activity in zip(examples, builders, activities, strict=True):
        speaker_ids, features = compute_speaker_features(builder, activity)
        targets = compute_verification_targets(example, activity, speaker_ids)
        samples.append(_PerceptronSamples(features[:, None], targets, np.ones(len(targets))))
    width, epoch_count = config.verification_width, config.verification_epochs
    return _fit_perceptron(samples, width, epoch_count, rng, config)


def _fit_perceptron(
    samples: Sequence[_PerceptronSamples],
    width: int,
    epoch_count: int,
    rng: np.random.Generator,
    config: FittingConfig,
) -> Weights:
    features, targets, sample_weights = (
        torch.from_numpy(np.concatenate(arrays, dtype=np.float32))
        for arrays in zip(*samples, strict=True)
    )

    def compute_loss(weights: Tensors, rows: np.ndarray) -> torch.Tensor:
        logits = run_perceptron(weights, features[rows]).sum(1)
        return binary_cross_entropy_with_logits(logits, targets[rows], sample_weights[rows])

    shapes: dict[str, tuple[int, ...]] = {
        "input": (features.shape[-1], width),
        "hidden": (width, width),
        "output": (width, 1),
    }
    shapes |= {f"{name}_bias": shape[1:] for name, shape in shapes.items()}
    batch_count = len(targets) // config.perceptron_batch_size + 1
    batches = [
        *np.array_split(rng.permutation(len(targets)), batch_count) for _ in range(epoch_count)
    ]
    return _minimize_loss(_initialize_weights(shapes, rng), compute_loss, batches, config)


def _sample_pairs(
    example: Example,
    evidence: Evidence,
    weights: Weights,
    rng: np.random.Generator,
    config: FittingConfig,
) -> list[_PerceptronSamples]:
    """Merge with the network, or correctly without `weights`, and sample each state's pairs."""
    samples = []

    def score_pairs(statistics: GroupStatistics, groups: People) -> np.ndarray:
        features = compute_pair_features(statistics, example.inputs.face_similarity_range)
        targets = compute_pair_targets(example, groups)
        first, second = np.nonzero(np.triu(statistics.conflicts == 0, 1))
        # Late states have few pairs, and all are kept: they decide the number of people.
        sampled = rng.permutation(len(first))[: config.pairs_per_state]
        first, second = first[sampled], second[sampled]
        seconds = statistics.voice_moments[:, 0] + statistics.face_moments[:, 2] / 2
        importance = np.sqrt(np.minimum(seconds[first], seconds[second]).clip(max=4))
        both_orders = np.stack([features[first, second], features[second, first]], axis=1)
        samples.append(_PerceptronSamples(both_orders, targets[first, second], importance))
        if not weights:
            return (targets > 0.5) * rng.random(targets.shape)
        logits = run_perceptron(weights, features)
        return logits + logits.T

    associate_clusters(evidence, score_pairs)
    return samples


def _initialize_weights(shapes: dict[str, tuple[int, ...]], rng: np.random.Generator) -> Weights:
    return {
        name: rng.normal(0, (len(shape) > 1) * 0.6 / np.sqrt(shape[0]), shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def _minimize_loss[Batch](
    initial_weights: Weights,
    compute_loss: Callable[[Tensors, Batch], torch.Tensor],
    batches: Sequence[Batch],
    config: FittingConfig,
) -> Weights:
    weights = {
        name: torch.tensor(array, requires_grad=True) for name, array in initial_weights.items()
    }
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=config.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config.learning_rate, len(batches), pct_start=0.1
    )
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        losses.append((loss := compute_loss(weights, batch)).item())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
        schedule.step()
    logger.info("%d batches: final loss %.4f", len(losses), np.mean(losses[-len(losses) // 5 :]))
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def _shuffle_items[Item](items: Sequence[Item], rng: np.random.Generator) -> list[Item]:
    return [items[index] for index in rng.permutation(len(items))]
