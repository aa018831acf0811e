"""Merging and splitting voices, to reach a number of speakers that the user has specified."""

from math import inf

import numpy as np

from asdtool.fusion.activity import NO_SPEAKER, Activity, BlockLogits
from asdtool.fusion.activity_features import BlockBuilder, People
from asdtool.fusion.association import PairScorer, select_groups
from asdtool.fusion.features import STEP_TIMESTEPS
from asdtool.fusion.pair_features import NO_GROUP, Evidence
from asdtool.utils.arrays import sigmoid, sum_by_label

_MAX_MERGED_SPEAKERS = 40  # merging is cubic, so any with less speech are only silenced
_MIN_SPLIT_SEGMENTS = 3
# Halves that are more similar than this are one voice. Splitting it would misassign much more
# speech than a missed speaker has.
_MAX_SPLIT_SIMILARITY = 0.85


def merge_speakers(
    evidence: Evidence, score_pairs: PairScorer, people: People, speaker_ids: np.ndarray, count: int
) -> tuple[People, np.ndarray]:
    """Give the voices of the sorted `speaker_ids` to each other until `count` speakers remain.

    Each merge is the one that is expected to misassign the least speech. Faces never merge.

    Returns:
        The people, and the remaining speakers.
    """
    track_ids, segment_ids = people.track_person_ids, people.segment_person_ids.copy()
    voice_seconds = sum_by_label(evidence.segment_seconds, segment_ids, people.person_count + 1)
    order = np.argsort(-voice_seconds[speaker_ids], kind="stable")
    speaker_ids = np.sort(speaker_ids[order[: count + _MAX_MERGED_SPEAKERS]])
    while len(speaker_ids) > count:
        groups = select_groups(People(track_ids, segment_ids), speaker_ids)
        statistics = evidence.compute_statistics(*groups)
        has_group = groups.track_person_ids != NO_GROUP
        face_seconds = sum_by_label(
            evidence.track_speaking_seconds[has_group],
            groups.track_person_ids[has_group],
            len(speaker_ids),
        )
        seconds = np.maximum(statistics.voice_moments[:, 0], face_seconds)
        costs = np.minimum.outer(seconds, seconds) * sigmoid(-score_pairs(statistics, groups))
        np.fill_diagonal(costs, inf)
        pair = np.unravel_index(costs.argmin(), costs.shape)
        source, target = sorted(
            pair, key=lambda index: (statistics.has_face[index], seconds[index])
        )
        segment_ids[segment_ids == speaker_ids[source]] = speaker_ids[target]
        speaker_ids = np.delete(speaker_ids, source)
    return People(track_ids, segment_ids), speaker_ids


def split_speakers(
    evidence: Evidence, people: People, speaker_ids: np.ndarray, count: int
) -> tuple[People, np.ndarray]:
    """Bisect the least uniform voices of `speaker_ids` until there are `count` speakers.

    Fewer remain if all voices are uniform.

    Returns:
        The people, and the ids of both halves of each split voice. One half is off-screen.
    """
    people = People(people.track_person_ids, people.segment_person_ids.copy())
    split_ids: list[int] = []
    for new_id in range(people.person_count, people.person_count + count - len(speaker_ids)):
        candidate_ids = sorted({*speaker_ids.tolist(), *split_ids})
        splits = [_propose_split(evidence, people, person_id) for person_id in candidate_ids]
        if not (valid_splits := [split for split in splits if split]):
            break
        _, indices = min(valid_splits, key=lambda split: split[0])
        split_ids += [int(people.segment_person_ids[indices[0]]), new_id]
        people.segment_person_ids[indices] = new_id
    return people, np.array(split_ids, int)


def _propose_split(
    evidence: Evidence, people: People, person_id: int
) -> tuple[float, np.ndarray] | None:
    """Return the similarity of the halves of a voice, and the segments of its off-screen half.

    None: they are too similar, or the person's face speaks in both.
    """
    embeddings = evidence.inputs.speech.embeddings
    indices = np.flatnonzero(people.segment_person_ids == person_id)
    if embeddings is None or len(indices) < _MIN_SPLIT_SEGMENTS:
        return None
    similarity, is_first = _bisect_embeddings(
        embeddings[indices], evidence.segment_seconds[indices]
    )
    fractions = evidence.compute_speaking_fractions(people.track_person_ids == person_id)
    offscreen = min(indices[is_first], indices[~is_first], key=lambda half: fractions[half].mean())
    is_valid = similarity < _MAX_SPLIT_SIMILARITY and fractions[offscreen].mean() < 0.5
    return (similarity, offscreen) if is_valid else None


def enforce_voices(
    builder: BlockBuilder, block: BlockLogits, split_ids: np.ndarray, previous: Activity
) -> BlockLogits:
    """Correct `block` for voices that were merged or split, on which the network was not fitted.

    It would give both halves of a split voice to the larger, and may take the speech of an
    implausible merge for silence. So each of `split_ids` gets its own segments, and the speech of
    the `previous` activity remains speech.
    """
    steps, segments = np.array(block.steps), builder.inputs.speech.segments
    segment_owners = np.append(builder.people.segment_person_ids, NO_SPEAKER)
    owner_ids = segment_owners[segments.find_indices(steps * STEP_TIMESTEPS)]
    best_logits = block.speaking.max(axis=0)
    owner_logits = np.where(block.person_ids[:, None] == owner_ids, best_logits, -inf)
    was_speech = (previous.speaker_ids[steps] != NO_SPEAKER).any(axis=1)
    count_logits = block.speaker_count.copy()
    count_logits[was_speech, 0] = np.maximum(count_logits[:, 0], 1 - best_logits)[was_speech]
    return block._replace(
        speaking=np.where(np.isin(owner_ids, split_ids), owner_logits, block.speaking),
        speaker_count=count_logits,
    )


def _bisect_embeddings(embeddings: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Split unit `embeddings` along their first principal component.

    Returns:
        The mean cosine between the halves, relative to that within them; and a mask of one half.
    """
    centered = (embeddings - np.average(embeddings, 0, weights)) * np.sqrt(weights)[:, None]
    is_first = np.linalg.svd(centered, full_matrices=False).U[:, 0] > 0
    halves = np.array([is_first, ~is_first]) * weights
    products, pair_weights = (
        sums @ sums.T for sums in (halves @ embeddings, halves.sum(1)[:, None])
    )
    within = (products.trace() - weights @ weights) / (pair_weights.trace() - weights @ weights)
    return products[0, 1] / pair_weights[0, 1] / max(within, 1e-3), is_first
