"""Agglomerative merging of face clusters and speaker clusters into people, by a fitted score."""

from collections.abc import Callable
from functools import partial

import numpy as np

from asdtool.fusion.activity_features import UNKNOWN_SPEAKER, People
from asdtool.fusion.config import DEFAULT_FUSION_CONFIG, AssociationConfig, Ensemble
from asdtool.fusion.features import FusionInputs
from asdtool.fusion.networks import average_perceptrons
from asdtool.fusion.pair_features import NO_GROUP, Evidence, GroupStatistics, compute_pair_features
from asdtool.utils.arrays import split_range, sum_by_label
from asdtool.utils.clustering import cluster_vectors, normalize_labels

_DISTINCT_FACES_LOG_ODDS = -3

# Maps the groups' statistics, and the group of each track and segment, to the (groups, groups)
# log odds that two groups are one person.
type PairScorer = Callable[[GroupStatistics, People], np.ndarray]


def create_pair_scorer(inputs: FusionInputs, ensemble: Ensemble) -> PairScorer:
    """Return the scorer that runs an `ensemble` of association networks."""

    def score_pairs(statistics: GroupStatistics, _groups: People) -> np.ndarray:
        features = compute_pair_features(statistics, inputs.face_similarity_range)
        logits = average_perceptrons(ensemble, features)
        log_odds = logits + logits.T
        # No two simulated people share a voice, so the network would let a voice outweigh this.
        is_distinct = statistics.find_distinct_faces(inputs.face_similarity_range[0])
        return np.where(is_distinct, log_odds.clip(max=_DISTINCT_FACES_LOG_ODDS), log_odds)

    return score_pairs


def split_shared_voices(
    evidence: Evidence,
    score_pairs: PairScorer,
    people: People,
    config: AssociationConfig = DEFAULT_FUSION_CONFIG.association,
) -> People:
    """Separate two people whose voices are so similar that only their faces keep them apart.

    A face that matches another person's voice gets the segments in which it visibly speaks.
    """
    seconds = np.bincount(people.track_person_ids, evidence.track_speaking_seconds)
    selected = np.sort(np.argsort(-seconds, kind="stable")[: config.batch_size])
    selected = selected[seconds[selected] > config.min_shared_voice_seconds]
    if (count := len(selected)) < 2:
        return people
    faces, voices = select_groups(people, selected)
    groups = People(faces, np.where(voices == NO_GROUP, NO_GROUP, voices + count))
    is_match = score_pairs(evidence.compute_statistics(*groups), groups)[:count, count:] > 0
    segment_ids = people.segment_person_ids.copy()
    for face_id, voice_id in selected[np.argwhere(is_match)].tolist():
        face_fractions, owner_fractions = (
            evidence.compute_speaking_fractions(people.track_person_ids == person_id)
            for person_id in (face_id, voice_id)
        )
        is_claimed = face_fractions - owner_fractions > 0.5
        segment_ids[(people.segment_person_ids == voice_id) & is_claimed] = face_id
    return People(people.track_person_ids, segment_ids)


def select_groups(people: People, person_ids: np.ndarray) -> People:
    """Number the sorted `person_ids` from 0, and put everybody else in `NO_GROUP`."""
    return People(
        *(
            np.where(np.isin(ids, person_ids), person_ids.searchsorted(ids), NO_GROUP)
            for ids in people
        )
    )


def associate_clusters(
    evidence: Evidence,
    score_pairs: PairScorer,
    face_count: int | None = None,
    config: AssociationConfig = DEFAULT_FUSION_CONFIG.association,
) -> People:
    """Merge clusters, the most probable pairs first, for as long as they are probably one person.

    Args:
        evidence: The evidence of the video.
        score_pairs: From `create_pair_scorer`.
        face_count: The number of people with a face, if it is known. Faces that are visible
            together stay separate even if that leaves more.
        config: The initial clusters and the batching.

    Returns:
        The people. Those with a face come first, in order of appearance.
    """
    inputs, segments = evidence.inputs, evidence.inputs.speech.segments
    track_count = len(inputs.tracks)
    # The group of each track, followed by that of each segment.
    groups = _create_initial_groups(inputs, config)
    starts = np.r_[[track.start_timestep for track in inputs.tracks], segments.bounds[:, 0]]
    is_grouped = groups != NO_GROUP
    time_order = np.flatnonzero(is_grouped)[starts[is_grouped].argsort(kind="stable")]
    groups[time_order] = normalize_labels(groups[time_order])
    speech_seconds = np.r_[evidence.track_speaking_seconds, evidence.segment_seconds]

    merge_selected = partial(_merge_groups, evidence, score_pairs, groups, config)
    retained = np.zeros(0, int)
    for batch in split_range(0, groups.max(initial=-1) + 1, config.batch_size):
        remaining = merge_selected(np.union1d(retained, batch), face_count)
        seconds = sum_by_label(speech_seconds[is_grouped], groups[is_grouped])[remaining]
        retained = remaining[np.argsort(-seconds, kind="stable")[: config.max_retained_groups]]
    if face_count is not None and len(face_groups := np.unique(groups[:track_count])) > face_count:
        merge_selected(face_groups, face_count, is_forced=True)
    groups[is_grouped] = normalize_labels(groups[is_grouped])
    return People(groups[:track_count], np.where(is_grouped, groups, UNKNOWN_SPEAKER)[track_count:])


def _create_initial_groups(inputs: FusionInputs, config: AssociationConfig) -> np.ndarray:
    """Return each track's face cluster, and then each segment's speaker cluster or `NO_GROUP`."""
    segments, embeddings = inputs.speech.segments, inputs.speech.embeddings
    assert embeddings is not None
    is_clustered = embeddings.any(axis=1) & ~segments.is_overlap
    segment_groups = np.full(len(segments), NO_GROUP)
    segment_groups[is_clustered] = len(inputs.tracks) + cluster_vectors(
        embeddings[is_clustered],
        config.min_speaker_similarity,
        weights=segments.lengths[is_clustered],
    )
    return np.append(inputs.face_cluster_ids, segment_groups)


def _merge_groups(
    evidence: Evidence,
    score_pairs: PairScorer,
    groups: np.ndarray,
    config: AssociationConfig,
    selected: np.ndarray,
    face_count: int | None,
    *,
    is_forced: bool = False,
) -> np.ndarray:
    """Merge among the sorted `selected` groups, update `groups`, and return those that remain.

    If `is_forced`, merging continues at any log odds until there are `face_count` faces.
    """
    track_count, is_selected = len(evidence.inputs.tracks), np.isin(groups, selected)
    members = np.where(is_selected, selected.searchsorted(groups), NO_GROUP)
    statistics = evidence.compute_statistics(*np.split(members, [track_count]))
    excess_faces = (
        np.inf if face_count is None else len(np.unique(groups[:track_count])) - face_count
    )
    while len(selected) > 1:
        log_odds = score_pairs(statistics, People(*np.split(members, [track_count])))
        is_face_pair = np.outer(statistics.has_face, statistics.has_face)
        is_allowed = np.triu(statistics.conflicts == 0, 1) & (is_forced | (log_odds > 0))
        first, second = np.nonzero(is_allowed)
        labels, merged = np.arange(len(selected)), set[int]()
        max_merged_count = 2 * max(len(selected) // config.groups_per_merge, 1)
        for index in np.argsort(-log_odds[first, second], kind="stable"):
            pair = int(first[index]), int(second[index])
            if merged.isdisjoint(pair) and (excess_faces > 0 or not is_face_pair[pair]):
                labels[pair[1]], excess_faces = pair[0], excess_faces - is_face_pair[pair]
                merged.update(pair)
                if is_forced or len(merged) == max_merged_count:
                    break
        if not merged:
            break
        kept, labels = np.unique(labels, return_inverse=True)
        selected, statistics = selected[kept], statistics.merge_groups(labels)
        members[is_selected] = labels[members[is_selected]]
    groups[is_selected] = selected[members[is_selected]]
    return selected
