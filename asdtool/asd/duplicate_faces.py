"""Cannot-link constraints for face clustering, which exempt one person who is shown twice."""

from collections.abc import Sequence

import numpy as np

from asdtool.asd.config import DEFAULT_ASD_CONFIG, DuplicateFaceConfig
from asdtool.asd.tracks import SYNC_MODEL_KEY, EncodedTrack
from asdtool.utils.arrays import l2_normalize
from asdtool.vision.tracks import find_concurrent_pairs


def find_cannot_link_pairs(
    tracks: Sequence[EncodedTrack],
    min_similarity: float,
    config: DuplicateFaceConfig = DEFAULT_ASD_CONFIG.duplicate_faces,
) -> np.ndarray:
    """Find the concurrent tracks, except those with both the same face and the same lip motion.

    Args:
        tracks: The tracks, sorted by start.
        min_similarity: The lowest cosine similarity between the face embeddings of one person.
        config: The comparison of lip motion.

    Returns:
        (pairs, 2) indices of tracks that are different people.
    """
    pairs = find_concurrent_pairs(tracks)
    is_duplicate = [
        tracks[first].face_embedding @ tracks[second].face_embedding >= min_similarity
        and _has_same_lip_motion(tracks[first], tracks[second], config)
        for first, second in pairs.tolist()
    ]
    return pairs[~np.array(is_duplicate, bool)]


def _has_same_lip_motion(
    first: EncodedTrack, second: EncodedTrack, config: DuplicateFaceConfig
) -> bool:
    if SYNC_MODEL_KEY not in first.lip_embeddings:
        return False
    overlaps = [
        (max(first_start, second_start), min(first_stop, second_stop))
        for first_start, first_stop in first.get_encoded_runs(SYNC_MODEL_KEY)
        for second_start, second_stop in second.get_encoded_runs(SYNC_MODEL_KEY)
    ]
    start, stop = max(overlaps, key=lambda overlap: overlap[1] - overlap[0], default=(0, 0))
    if stop - start < config.min_overlap_timesteps:
        return False
    stop, max_lag = min(stop, start + config.max_overlap_timesteps), config.max_lag_timesteps
    first_lips = first.lip_embeddings[SYNC_MODEL_KEY].read(start, stop)
    second_lips = second.lip_embeddings[SYNC_MODEL_KEY].read(start - max_lag, stop + max_lag)
    # Motionless lips have a constant embedding, so only deviations from the mean are compared.
    first_motion = l2_normalize((first_lips - first_lips.mean(axis=0)).ravel())
    second_motion = second_lips - second_lips.mean(axis=0)
    max_similarity = max(
        first_motion @ l2_normalize(second_motion[shift : shift + stop - start].ravel())
        for shift in range(2 * max_lag + 1)
    )
    return bool(max_similarity > config.min_lip_similarity)
