"""Synthetic inputs of fusion, whose speakers are known."""

import numpy as np

from asdtool.audio.segmentation import SpeechSegments
from asdtool.audio.speaker_embedding import SpeakerFeatures
from asdtool.fusion.features import FusionInputs, TrackFeatures
from asdtool.timebase import SEGMENTATION_WINDOW_TIMESTEPS, TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import l2_normalize

FACE_EMBEDDINGS, SPEAKER_EMBEDDINGS = np.random.default_rng(0).normal(size=(2, 24, 192))
# Typical of real faces that talk, and of those that do not.
MOVING_MOUTH, STILL_MOUTH = [-2.7, -3.0, -0.2, -2.1, -2.8], [-3.9, -3.9, -0.2, -2.3, -2.9]


def make_speech(speaker_ids, rng, secondary=()):
    """Build one segment per second of `speaker_ids`. `secondary` has (second, speaker) overlaps.

    The segmentation is perfect, for up to three speakers in a window.
    """
    is_speaking = np.eye(len(SPEAKER_EMBEDDINGS))[speaker_ids]
    for second, speaker_id in secondary:
        is_speaking[second, speaker_id] = 1
    is_overlap, seconds = is_speaking.sum(axis=1) > 1, np.arange(len(speaker_ids))
    activity = np.repeat(is_speaking, TIMESTEPS_PER_SECOND, axis=0)
    window_starts = np.arange(0, len(activity), SEGMENTATION_WINDOW_TIMESTEPS)
    padded = np.pad(activity, ((0, SEGMENTATION_WINDOW_TIMESTEPS), (0, 0)))
    windows = (padded[start:][:SEGMENTATION_WINDOW_TIMESTEPS] for start in window_starts)
    segments = SpeechSegments(
        count_probabilities=np.column_stack([activity.any(axis=1), activity.sum(axis=1) > 1])
        * 0.98,
        bounds=np.column_stack([seconds, seconds + 1]) * TIMESTEPS_PER_SECOND,
        is_overlap=is_overlap,
        change_timesteps=(np.flatnonzero(np.diff(speaker_ids)) + 1) * TIMESTEPS_PER_SECOND,
        window_starts=window_starts,
        local_activity=np.array([w[:, np.argsort(-w.sum(axis=0))[:3]] for w in windows]) * 0.98,
    )
    noise = rng.normal(0, 0.8, (len(seconds), SPEAKER_EMBEDDINGS.shape[1]))
    embeddings = [l2_normalize(row) for row in is_speaking @ SPEAKER_EMBEDDINGS + noise]
    return SpeakerFeatures(segments, np.array(embeddings))


def make_track(
    cluster_id, start_seconds, lip_motion, embedding=None, sync_similarity=0.35, quality=0.9
):
    """Build a track whose lips move in each second for which `lip_motion` is 1."""
    is_moving = np.repeat(np.array(lip_motion, bool), TIMESTEPS_PER_SECOND)
    return TrackFeatures(
        face_cluster_id=cluster_id,
        face_embedding=l2_normalize(
            FACE_EMBEDDINGS[cluster_id] if embedding is None else embedding
        ),
        face_quality=quality,
        cut_density=0.0,
        start_timestep=start_seconds * TIMESTEPS_PER_SECOND,
        av_offsets=np.zeros(len(is_moving), int),
        asd_log_odds=np.where(is_moving, 4.0, -4.0),
        visual_log_odds=np.where(is_moving, 1.5, -3.0),  # typical of the mini model on real faces
        sync_similarity=is_moving * sync_similarity,
        mouth_visibility=np.ones(len(is_moving)),
        mouth_statistics=np.where(is_moving[:, None], MOVING_MOUTH, STILL_MOUTH),
        yaw_degrees=np.full(len(is_moving), 10.0),
        area_fractions=np.ones(len(is_moving)),
    )


def make_inputs(tracks, speech, cannot_link_pairs=()):
    pairs = np.array(cannot_link_pairs, int).reshape(-1, 2)
    return FusionInputs(tracks, pairs, speech, face_similarity_range=(0.22, 0.45))


def make_long_conversation(minutes, speaker_count, rng):
    """Return inputs in which every other 5 s turn shows its speaker, and each second's speaker."""
    later_speakers = rng.integers(0, speaker_count, 12 * minutes - speaker_count)
    turn_speakers = np.append(np.arange(speaker_count), later_speakers)
    tracks = [
        make_track(speaker_id, 5 * index, [1] * 5)
        for index, speaker_id in enumerate(turn_speakers)
        if index < speaker_count or index % 2
    ]
    reference = np.repeat(turn_speakers, 5)
    return make_inputs(tracks, make_speech(reference.tolist(), rng)), reference
