"""Audio-visual sync: the similarity of lips and audio, and the offset between them over time.

Offsets are in timesteps, and are positive when the audio is late. Every `audio_embeddings` and
`lip_embeddings` in this module is an output of the sync model.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asdtool.asd.config import DEFAULT_ASD_CONFIG, AvSyncConfig, OffsetPrior
from asdtool.asd.tracks import SYNC_MODEL_KEY, EncodedTrack
from asdtool.timebase import MAX_AV_OFFSET_TIMESTEPS, MAX_COMMON_AV_OFFSET_TIMESTEPS
from asdtool.utils.arrays import decode_viterbi, find_nearest_indices, split_range
from asdtool.utils.temporary_store import DiskBackedArray

# The candidate offsets. They index the last axis of every per-offset array.
AV_OFFSETS = np.arange(-MAX_AV_OFFSET_TIMESTEPS - 2, MAX_AV_OFFSET_TIMESTEPS + 3)
IS_COMMON_OFFSET = np.abs(AV_OFFSETS) <= MAX_COMMON_AV_OFFSET_TIMESTEPS + 2

# For each block index, the (offsets,) log odds that lips and audio are synchronized.
type OffsetEvidence = dict[int, np.ndarray]


@dataclass(frozen=True, eq=False)
class OffsetCurve:
    """A piecewise-constant audio-video offset.

    Attributes:
        center_timesteps: (blocks,) increasing centres of the blocks that have evidence.
        offsets: (blocks,) integer offsets.
        median_offset: The evidence-weighted median. None if the evidence is insufficient.
    """

    center_timesteps: np.ndarray
    offsets: np.ndarray
    median_offset: float | None

    def get_offsets(self, timesteps: np.ndarray) -> np.ndarray:
        """Return the offset of the nearest block for each of `timesteps`."""
        return self.offsets[find_nearest_indices(self.center_timesteps, timesteps)]


ZERO_OFFSET_CURVE = OffsetCurve(np.zeros(1), np.zeros(1, int), None)


def expand_by_offsets(timesteps: range) -> tuple[int, int]:
    """Return the start and stop of the audio that matches these video `timesteps` at any offset."""
    return timesteps.start + AV_OFFSETS[0], timesteps.stop + AV_OFFSETS[-1]


def compute_centered_similarities(
    lip_embeddings: np.ndarray, audio_embeddings: np.ndarray
) -> np.ndarray:
    """Compare each lip embedding with the audio at every offset.

    The mean over the common offsets is subtracted, so that unrelated audio scores zero on average.

    Args:
        lip_embeddings: (timesteps, dimensions), L2-normalized.
        audio_embeddings: (timesteps + offsets - 1, dimensions) over `expand_by_offsets`,
            L2-normalized. A zero row marks missing audio, and scores zero.

    Returns:
        (timesteps, offsets) centred cosine similarities.
    """
    audio_windows = sliding_window_view(audio_embeddings, len(AV_OFFSETS), axis=0)
    similarities = (lip_embeddings[:, None] @ audio_windows)[:, 0]
    has_audio = sliding_window_view(audio_embeddings.any(axis=1), len(AV_OFFSETS))
    valid_counts = np.maximum(has_audio[:, IS_COMMON_OFFSET].sum(axis=1), 1)
    means = similarities[:, IS_COMMON_OFFSET].sum(axis=1) / valid_counts
    return (similarities - means[:, None]) * has_audio


def iterate_offset_similarities(
    track: EncodedTrack,
    audio_embeddings: DiskBackedArray,
    config: AvSyncConfig = DEFAULT_ASD_CONFIG.av_sync,
) -> Iterator[tuple[np.ndarray, slice, np.ndarray]]:
    """Compare the encoded parts of `track` with `audio_embeddings`, one chunk at a time.

    Yields:
        The chunk's timesteps, their slice of the track, and (timesteps, offsets) similarities.
    """
    for start, stop in track.get_encoded_runs(SYNC_MODEL_KEY):
        for chunk in split_range(start, stop, config.chunk_timesteps):
            similarities = compute_centered_similarities(
                track.lip_embeddings[SYNC_MODEL_KEY].read(chunk.start, chunk.stop),
                audio_embeddings.read(*expand_by_offsets(chunk)),
            )
            yield np.array(chunk), track.get_slice(chunk.start, chunk.stop), similarities


def compute_sync_similarity(
    track: EncodedTrack,
    audio_embeddings: DiskBackedArray,
    av_offsets: np.ndarray,
    config: AvSyncConfig = DEFAULT_ASD_CONFIG.av_sync,
) -> np.ndarray:
    """Return the (timesteps,) similarity at the (timesteps,) `av_offsets`; 0 where not encoded."""
    sync_similarity = np.zeros(len(track.detections), np.float32)
    for _, indices, similarities in iterate_offset_similarities(track, audio_embeddings, config):
        columns = av_offsets[indices] - AV_OFFSETS[0]
        sync_similarity[indices] = similarities[np.arange(len(similarities)), columns]
    return sync_similarity


def accumulate_offset_evidence(
    evidence: OffsetEvidence,
    track: EncodedTrack,
    audio_embeddings: DiskBackedArray,
    speaking_probability: np.ndarray,
    mouth_visibility: np.ndarray,
    config: AvSyncConfig = DEFAULT_ASD_CONFIG.av_sync,
) -> None:
    """Add the log odds of `track` for each offset to `evidence`, in place.

    Args:
        evidence: The evidence of the track's person so far.
        track: The track to add.
        audio_embeddings: The embeddings of the video's audio.
        speaking_probability: (timesteps,) visual-only probability, which weights each timestep.
        mouth_visibility: (timesteps,) from 0 to 1. Low values weaken the evidence both ways.
        config: The evidence model and the block length.
    """
    chunks = iterate_offset_similarities(track, audio_embeddings, config)
    for timesteps, indices, similarities in chunks:
        visibility = mouth_visibility[indices, None]
        weights = config.evidence_weight * speaking_probability[indices, None] * visibility
        log_odds = weights * (similarities - config.similarity_threshold * visibility)
        blocks, starts = np.unique(timesteps // config.block_timesteps, return_index=True)
        for block, total in zip(blocks.tolist(), np.add.reduceat(log_odds, starts), strict=True):
            evidence[block] = evidence.get(block, 0) + total


def estimate_offset_curves(
    evidence_by_person: dict[int, OffsetEvidence], config: AvSyncConfig = DEFAULT_ASD_CONFIG.av_sync
) -> tuple[OffsetCurve, dict[int, OffsetCurve]]:
    """Estimate the video's offset curve, and then each person's deviation from it.

    Returns:
        The video's curve, and a curve for each key of `evidence_by_person`.
    """
    video_evidence: OffsetEvidence = defaultdict(lambda: np.zeros(len(AV_OFFSETS)))
    for evidence in evidence_by_person.values():
        for block, log_odds in _clip_evidence(evidence, config).items():
            video_evidence[block] += log_odds
    video_curve = _decode_curve(video_evidence, ZERO_OFFSET_CURVE, config.video_prior, config)
    return video_curve, {
        person: _decode_curve(
            _clip_evidence(evidence, config), video_curve, config.person_prior, config
        )
        for person, evidence in evidence_by_person.items()
    }


def _clip_evidence(evidence: OffsetEvidence, config: AvSyncConfig) -> OffsetEvidence:
    floor = -config.max_negative_evidence
    return {block: np.logaddexp(log_odds, floor) for block, log_odds in evidence.items()}


def _decode_curve(
    evidence: OffsetEvidence, reference: OffsetCurve, prior: OffsetPrior, config: AvSyncConfig
) -> OffsetCurve:
    """Decode an HMM whose states are deviations from `reference`, so its drift costs nothing."""
    if not evidence:
        return OffsetCurve(reference.center_timesteps, reference.offsets, None)
    blocks, offset_count = np.array(sorted(evidence)), len(AV_OFFSETS)
    center_timesteps = (blocks + 0.5) * config.block_timesteps
    reference_offsets = reference.get_offsets(center_timesteps)
    columns = np.arange(offset_count) + reference_offsets[:, None]
    log_odds = np.array([evidence[block] for block in blocks])
    log_likelihoods = np.take_along_axis(log_odds, columns.clip(0, offset_count - 1), axis=1)
    log_likelihoods[(columns < 0) | (columns >= offset_count)] = -np.inf

    is_small = np.abs(AV_OFFSETS) <= config.max_small_offset_timesteps
    small_costs = prior.small_cost_per_timestep * np.abs(AV_OFFSETS)
    rare_costs = np.where(IS_COMMON_OFFSET, 0, config.rare_offset_cost)
    initial_costs = np.where(is_small, small_costs, prior.large_cost + rare_costs)
    step_costs = config.step_cost * np.abs(AV_OFFSETS[:, None] - AV_OFFSETS)
    transition_costs = np.minimum(step_costs, config.jump_cost + rare_costs[:, None])
    states, total_evidence = decode_viterbi(log_likelihoods, transition_costs, initial_costs)

    if total_evidence < config.min_evidence:
        # This is too weak to report or to justify a large shift. The best small constant shift is
        # still applied, because an error of one timestep already halves the sync similarity.
        scores = np.where(is_small, log_likelihoods.sum(axis=0) - initial_costs, -np.inf)
        offsets = reference.offsets + AV_OFFSETS[scores.argmax()]
        offsets = offsets.clip(AV_OFFSETS[0], AV_OFFSETS[-1])
        return OffsetCurve(reference.center_timesteps, offsets, None)
    offsets = reference_offsets + AV_OFFSETS[states]
    weights = log_likelihoods[np.arange(len(blocks)), states].clip(0)
    histogram = np.bincount(offsets - AV_OFFSETS[0], weights, offset_count)
    median_index = np.searchsorted(histogram.cumsum(), histogram.sum() / 2)
    return OffsetCurve(center_timesteps, offsets, float(AV_OFFSETS[median_index]))
