"""Clustering the identities of many results into people, and giving each person one name."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from asdtool.people.identities import LocalIdentity
from asdtool.result import OFFSCREEN
from asdtool.utils.arrays import l2_normalize, split_range, sum_by_label
from asdtool.utils.clustering import cluster_vectors, normalize_labels
from asdtool.utils.text import normalize_unicode

# The face outweighs the voice, so that one voice on two faces, as in a dub, does not merge them.
FACE_WEIGHT = 3.0
_MIN_MATCH_SCORE = 1e-6  # two identities with no modality in common score exactly 0
_MAX_PAIRS_PER_BLOCK = 1 << 22


@dataclass(frozen=True)
class MatchThresholds:
    """The lowest cosine similarities at which two identities are the same person.

    `benchmarks/across_videos.py` measures the similarities between different people.

    Attributes:
        face: Applies if only face embeddings can be compared.
        voice: Applies if only speaker embeddings can be compared.
        combined: Applies to the weighted mean of the two similarities.
    """

    face: float
    voice: float
    combined: float


PRETRAINED_THRESHOLDS = MatchThresholds(face=0.50, voice=0.55, combined=0.42)
BUNDLED_THRESHOLDS = MatchThresholds(face=0.89, voice=0.55, combined=0.76)


def match_identities(
    identities: Sequence[LocalIdentity], cannot_link_pairs: np.ndarray, thresholds: MatchThresholds
) -> np.ndarray:
    """Cluster `identities` into people by average linkage.

    Identities with the same user-given name are always merged, and those with different ones never.

    Args:
        identities: The identities of all results.
        cannot_link_pairs: (pairs, 2) indices of identities that are different people.
        thresholds: The similarity thresholds for the embedding models in use.

    Returns:
        (identities,) person labels, numbered from 0 in order of first appearance.
    """
    if not identities:
        return np.zeros(0, int)
    # A node is one unnamed identity, or all identities that have one user-given name.
    nodes_by_key: dict[str | int, int] = {}
    keys = [
        normalize_unicode(identity.name) if identity.is_user_named else index
        for index, identity in enumerate(identities)
    ]
    nodes = np.array([nodes_by_key.setdefault(key, len(nodes_by_key)) for key in keys])
    is_named = np.array([isinstance(key, str) for key in nodes_by_key])
    node_count = len(nodes_by_key)

    features, feature_weights = _build_features(identities, thresholds)
    sample_counts = np.array([max(identity.sample_count, 0.001) for identity in identities])
    node_weights = sum_by_label(sample_counts, nodes)
    weighted_sums = sum_by_label(features * sample_counts[:, None], nodes)
    centroids = (weighted_sums / node_weights[:, None]).astype(np.float32)
    edges = np.ones(len(cannot_link_pairs)), tuple(nodes[cannot_link_pairs].T)
    cannot_link = coo_array(edges, (node_count, node_count)).tocsr()

    labels = np.arange(node_count)
    for component in _find_components(centroids, feature_weights):
        known_pairs = np.transpose(cannot_link[component][:, component].nonzero())
        named_pairs = np.argwhere(np.triu(np.outer(is_named[component], is_named[component]), 1))
        component_labels = cluster_vectors(
            centroids[component],
            _MIN_MATCH_SCORE,
            np.vstack([known_pairs, named_pairs]),
            node_weights[component],
            dimension_weights=feature_weights,
        )
        labels[component] = component[component_labels]
    return normalize_labels(labels[nodes])


def _build_features(
    identities: Sequence[LocalIdentity], thresholds: MatchThresholds
) -> tuple[np.ndarray, np.ndarray]:
    """Return (identities, dimensions) features and (dimensions,) signed weights.

    The weighted dot product of two rows is their match score. It is positive if the modalities that
    both have (face, voice or the two) exceed the corresponding threshold. It is bilinear, so the
    product of two centroids is the mean score over all pairs.
    """
    faces = _stack_embeddings([identity.face_embedding for identity in identities])
    voices = _stack_embeddings([identity.speaker_embedding for identity in identities])
    has_face, has_voice = faces.any(axis=1), voices.any(axis=1)
    face_cost = FACE_WEIGHT * thresholds.face
    combined_bonus = face_cost + thresholds.voice - (FACE_WEIGHT + 1) * thresholds.combined
    features = np.column_stack([faces, voices, has_face, has_voice, has_face & has_voice])
    embedding_weights = [FACE_WEIGHT] * faces.shape[1] + [1] * voices.shape[1]
    weights = [*embedding_weights, -face_cost, -thresholds.voice, combined_bonus]
    return features, np.array(weights, np.float32)


def _stack_embeddings(embeddings: list[np.ndarray | None]) -> np.ndarray:
    """Return (n, dimensions) embeddings, with zeros for each missing one."""
    zeros = np.zeros(max((len(e) for e in embeddings if e is not None), default=0), np.float32)
    return np.array([zeros if embedding is None else embedding for embedding in embeddings])


def _find_components(centroids: np.ndarray, feature_weights: np.ndarray) -> Iterator[np.ndarray]:
    """Return the indices of each connected component of positive scores that has several nodes.

    In a large collection most nodes are isolated, and need no clustering.
    """
    node_count = len(centroids)
    labels = np.arange(node_count)
    for block in split_range(0, node_count, max(_MAX_PAIRS_PER_BLOCK // node_count, 1)):
        scores = (centroids[block] * feature_weights) @ centroids.T
        first, second = np.nonzero(scores >= _MIN_MATCH_SCORE)
        edges = labels[first + block.start], labels[second]
        graph = coo_array((np.ones(len(first)), edges), (node_count, node_count))
        labels = connected_components(graph, directed=False)[1][labels]
    components = defaultdict(list)
    for node, label in enumerate(labels.tolist()):
        components[label].append(node)
    return (np.array(nodes) for nodes in components.values() if len(nodes) > 1)


def assign_names(
    identities: Sequence[LocalIdentity],
    person_labels: np.ndarray,
    cannot_link_pairs: np.ndarray,
    enrolled_faces: Sequence[tuple[str, np.ndarray]] = (),
    min_photo_similarity: float = 1.0,
) -> list[str]:
    """Name each person: with a user-given name, else after a photo, else with a generated name.

    Args:
        identities: The identities of all results.
        person_labels: (identities,) labels from `match_identities`.
        cannot_link_pairs: (pairs, 2) indices of identities that are different people.
        enrolled_faces: The name and the L2-normalized embedding of each enrolment photo.
        min_photo_similarity: The lowest cosine similarity at which a face matches a photo.

    Returns:
        The name across videos of each of `identities`.
    """
    clusters: dict[int, list[LocalIdentity]] = defaultdict(list)
    names: dict[int, str] = {}
    for identity, label in zip(identities, person_labels.tolist(), strict=True):
        clusters[label].append(identity)
        if identity.is_user_named:
            names.setdefault(label, identity.name)
    label_pairs = person_labels[cannot_link_pairs]
    names = _add_photo_names(clusters, names, label_pairs, enrolled_faces, min_photo_similarity)
    names |= _generate_names({label: clusters[label] for label in clusters if label not in names})
    return [names[label] for label in person_labels.tolist()]


def _add_photo_names(
    clusters: dict[int, list[LocalIdentity]],
    user_names: dict[int, str],
    cannot_link_pairs: np.ndarray,
    enrolled_faces: Sequence[tuple[str, np.ndarray]],
    min_similarity: float,
) -> dict[int, str]:
    """Return `user_names` plus the photo matches, which are assigned in order of similarity.

    Several clusters may get one name, unless their labels are in `cannot_link_pairs`.
    """
    names = dict(user_names)
    if not enrolled_faces:
        return names
    photo_embeddings, matches = np.array([embedding for _, embedding in enrolled_faces]), []
    for label, cluster in clusters.items():
        faces = [item.face_embedding for item in cluster if item.face_embedding is not None]
        if faces and label not in user_names:
            similarities = photo_embeddings @ l2_normalize(np.sum(faces, axis=0))
            matches.append((-similarities.max(), label, enrolled_faces[similarities.argmax()][0]))
    conflicts = defaultdict(set)
    for first, second in cannot_link_pairs.tolist():
        conflicts[first].add(second)
        conflicts[second].add(first)
    spellings = {normalize_unicode(name): name for name in user_names.values()}
    for negative_similarity, label, photo_name in sorted(matches):
        name = spellings.setdefault(normalize_unicode(photo_name), photo_name)
        has_conflict = any(names.get(other) == name for other in conflicts[label])
        if -negative_similarity >= min_similarity and not has_conflict:
            names[label] = name
    return names


def _generate_names(clusters: dict[int, list[LocalIdentity]]) -> dict[int, str]:
    """Number the clusters, longest speaker first: by majority name, or with the lowest free one."""
    name_sequences = {
        prefix: map(f"{prefix}_{{}}".format, count(1)) for prefix in ("person", OFFSCREEN)
    }
    labels_by_name: dict[str, int] = {}

    def get_priority(label: int) -> tuple[float, float]:
        totals = [identity.totals for identity in clusters[label]]
        return sum(t.speech_seconds for t in totals), sum(t.screen_seconds for t in totals)

    def find_free_name(prefix: str) -> str:
        return next(name for name in name_sequences[prefix] if name not in labels_by_name)

    deferred = []  # silent people who need a new number, which must not displace anybody's
    for label in sorted(clusters, key=get_priority, reverse=True):
        cluster = clusters[label]
        prefix = "person" if any(identity.is_visible for identity in cluster) else OFFSCREEN
        votes = Counter(item.name for item in cluster if item.name.startswith(f"{prefix}_"))
        majority_name = next((name for name in votes if 2 * votes[name] > len(cluster)), None)
        if majority_name is not None and majority_name not in labels_by_name:
            labels_by_name[majority_name] = label
        elif any(identity.totals.speech_seconds for identity in cluster):
            labels_by_name[find_free_name(prefix)] = label
        else:
            deferred.append((label, prefix))
    for label, prefix in deferred:
        labels_by_name[find_free_name(prefix)] = label
    return {label: name for name, label in labels_by_name.items()}
