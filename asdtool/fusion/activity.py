"""Each person's probability of speaking at each step, and the choice of up to two speakers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asdtool.fusion.activity_features import UNKNOWN_SPEAKER, Block, BlockBuilder
from asdtool.fusion.config import ActivityConfig, Ensemble
from asdtool.fusion.features import STEP_TIMESTEPS
from asdtool.fusion.networks import compute_count_potentials, run_activity_network
from asdtool.utils.arrays import (
    compute_moving_average,
    dilate_mask,
    remove_short_runs,
    sigmoid,
    split_range,
)

NO_SPEAKER = UNKNOWN_SPEAKER - 1
MAX_SPEAKERS = 2  # at one time
_RESTRICTION_RADIUS_STEPS = 6
_DECISION_MARGIN = 0.01  # between a face's probability and 0.5, which survives rounding


class BlockLogits(NamedTuple):
    """The outputs of `run_activity_network` for a `Block` with these `steps` and `person_ids`.

    The `speaking` logits are minus infinity where a person is not eligible or there is no speech.
    """

    steps: range
    person_ids: np.ndarray
    speaking: np.ndarray
    occlusion: np.ndarray
    speaker_count: np.ndarray


@dataclass(frozen=True, eq=False)
class Activity:
    """Who speaks at each step of a video.

    Attributes:
        speaker_ids: (steps, MAX_SPEAKERS) person ids, `UNKNOWN_SPEAKER` or `NO_SPEAKER`.
        speaker_probabilities: (steps, MAX_SPEAKERS) the probability that each of them speaks.
        face_probabilities: For each observation, the probability that the face speaks. It is above
            0.5 exactly where its person is in `speaker_ids`.
        occlusion_probabilities: For each observation, the probability that the mouth is hidden.
    """

    speaker_ids: np.ndarray
    speaker_probabilities: np.ndarray
    face_probabilities: np.ndarray
    occlusion_probabilities: np.ndarray

    def count_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted ids of those who speak, and the number of steps of each."""
        return np.unique(self.speaker_ids[self.speaker_ids != NO_SPEAKER], return_counts=True)


def iterate_blocks(builder: BlockBuilder) -> Iterator[tuple[Block, np.ndarray]]:
    """Yield each block that has speech, with a (steps,) mask of where somebody may be speaking."""
    config, segments = builder.config, builder.inputs.speech.segments
    for steps in split_range(0, builder.inputs.step_count, config.block_steps):
        timesteps = np.array(steps) * STEP_TIMESTEPS
        is_near_speech = segments.is_near_speech(timesteps, config.max_pause_timesteps)
        if is_near_speech.any():
            yield builder.build_block(steps), is_near_speech


def predict_logits(builder: BlockBuilder, ensemble: Ensemble) -> list[BlockLogits]:
    """Run an `ensemble` of activity networks on the blocks of `builder`."""
    outputs = []
    for block, is_near_speech in iterate_blocks(builder):
        members = [run_activity_network(weights, block.features) for weights in ensemble]
        logits, occlusion_logits, count_logits = (
            np.mean(values, axis=0) for values in zip(*members, strict=True)
        )
        logits = np.where(block.is_eligible & is_near_speech, logits, -np.inf)
        outputs.append(
            BlockLogits(block.steps, block.person_ids, logits, occlusion_logits, count_logits)
        )
    return outputs


def decode_activity(
    builder: BlockBuilder, blocks: list[BlockLogits], allowed_ids: np.ndarray | None = None
) -> Activity:
    """Choose the speakers of each step.

    Args:
        builder: The video and its people.
        blocks: From `predict_logits`.
        allowed_ids: The people who may speak. Where none of them is eligible, the speaker is
            unknown. None: everybody.
    """
    observations, shape = builder.inputs.observations, (builder.inputs.step_count, MAX_SPEAKERS)
    activity = Activity(
        np.full(shape, NO_SPEAKER), np.zeros(shape), *np.zeros((2, len(observations.steps)))
    )
    lip_probabilities = observations.get_columns("lip_probability")[:, 0]
    for block in blocks:
        logits, steps = block.speaking, slice(block.steps.start, block.steps.stop)
        rows = slice(*observations.steps.searchsorted([steps.start, steps.stop]))
        person_ids = builder.people.track_person_ids[observations.track_indices[rows]]
        cells = block.person_ids.searchsorted(person_ids), observations.steps[rows] - steps.start
        if allowed_ids is not None:
            logits = _restrict_logits(logits, np.isin(block.person_ids, allowed_ids))
        lips = np.zeros(logits.shape)
        lips[cells] = lip_probabilities[rows] * np.isfinite(logits[cells])
        probabilities, is_speaker = _smooth_turns(
            *decode_speakers(logits, block.speaker_count), lips, builder.config
        )

        # There may be fewer candidates than `MAX_SPEAKERS`.
        top = np.argsort(-probabilities - is_speaker, axis=0)[:MAX_SPEAKERS].T
        top_cells, columns = (top, np.arange(len(top))[:, None]), slice(top.shape[1])
        top_ids = np.where(is_speaker[top_cells], block.person_ids[top], NO_SPEAKER)
        activity.speaker_ids[steps, columns] = top_ids
        activity.speaker_probabilities[steps, columns] = probabilities[top_cells]
        activity.face_probabilities[rows] = clip_to_decisions(
            probabilities[cells], is_speaker[cells]
        )
        activity.occlusion_probabilities[rows] = sigmoid(block.occlusion[cells])
    return activity


def clip_to_decisions(probabilities: np.ndarray, is_speaking: np.ndarray) -> np.ndarray:
    """Move `probabilities` above 0.5 where `is_speaking`, and below it elsewhere."""
    above, below = 0.5 + _DECISION_MARGIN, 0.5 - _DECISION_MARGIN
    return np.where(is_speaking, probabilities.clip(min=above), probabilities.clip(max=below))


def _smooth_turns(
    probabilities: np.ndarray, is_speaker: np.ndarray, lips: np.ndarray, config: ActivityConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Extend turns into adjacent pauses in which their `lips` move, and remove the shortest.

    Reference labels count such a pause as speaking, but no simulated conversation has one. All
    arrays are (people, steps).
    """
    radius = config.continuation_steps
    continuation = lips * compute_moving_average(probabilities.T, radius).T
    is_continued = dilate_mask(is_speaker.T, radius).T & (lips > config.min_lip_probability)
    is_continued &= ~is_speaker.any(axis=0) & (is_continued.sum(axis=0) == 1)
    is_speaker = remove_short_runs((is_speaker | is_continued).T, config.min_turn_steps).T
    return np.maximum(probabilities, continuation), is_speaker


def decode_speakers(logits: np.ndarray, count_logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose zero, one or two speakers at each step, for the lowest expected diarization error.

    The k-th most probable person is chosen if their speaking is more probable than there being
    fewer than k speakers.

    Args:
        logits: (people, steps) speaking logits.
        count_logits: (steps, 2) logits for one and for two speakers.

    Returns:
        (people, steps) probabilities of speaking, and the (people, steps) mask of those chosen.
    """
    odds, potentials = compute_count_potentials(logits.astype(float), count_logits)
    single_factor, pair_factor = np.exp(count_logits.T)
    totals = 1 + potentials.sum(axis=1)
    probabilities = odds * (single_factor + pair_factor * (odds.sum(axis=0) - odds)) / totals
    probabilities *= np.isfinite(logits)
    ranks = np.argsort(-probabilities, axis=0).argsort(axis=0)
    thresholds = np.select([ranks == 0, ranks == 1], [1, 1 + potentials[:, 0]], np.inf) / totals
    return probabilities, probabilities > thresholds


def _restrict_logits(logits: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
    """Remove the people who are not allowed, and let the best of the others take their place."""
    restricted = np.where(is_allowed[:, None], logits, -np.inf)
    # Without smoothing, the best of several improbable people would change at every step.
    smoothed = compute_moving_average(
        np.nan_to_num(logits.T, neginf=0), _RESTRICTION_RADIUS_STEPS
    ).T
    is_removed = ~is_allowed[logits.argmax(axis=0)]
    # Where all are removed, `argmax` selects the first candidate, the unknown speaker.
    best = np.where(np.isfinite(restricted), smoothed, -np.inf).argmax(axis=0)
    restricted[best[is_removed], is_removed] = np.logaddexp.reduce(logits)[is_removed]
    return restricted
