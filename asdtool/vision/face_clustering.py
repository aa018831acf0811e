"""Clustering face tracks into people, and naming the clusters."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from asdtool.utils.arrays import l2_normalize, sum_by_label
from asdtool.utils.clustering import cluster_vectors
from asdtool.vision.config import DEFAULT_VISION_CONFIG, FaceClusteringConfig
from asdtool.vision.tracks import FaceTrack


class EnrolledFace(NamedTuple):
    """A person's name, and the L2-normalized face embedding of one photo of them."""

    name: str
    embedding: np.ndarray


def cluster_tracks(
    tracks: Sequence[FaceTrack],
    cannot_link_pairs: np.ndarray,
    min_similarity: float,
    cluster_count: int | None = None,
    config: FaceClusteringConfig = DEFAULT_VISION_CONFIG.face_clustering,
) -> np.ndarray:
    """Cluster `tracks` by their face embeddings.

    Args:
        tracks: The tracks, sorted by start.
        cannot_link_pairs: (pairs, 2) indices of tracks that are different people. They stay
            separate even if that leaves more than `cluster_count` clusters.
        min_similarity: The lowest cosine similarity between the tracks of one person.
        cluster_count: The number of people. None: estimate it.
        config: The margin for merging centroids.

    Returns:
        (tracks,) cluster labels, numbered from 0 in order of first appearance.
    """
    if not tracks:
        return np.zeros(0, int)
    embeddings = np.array([track.face_embedding for track in tracks])
    labels = cluster_vectors(
        embeddings, min_similarity, cannot_link_pairs, cluster_count=cluster_count
    )
    if cluster_count is not None:
        return labels
    # Centroids are less noisy than tracks, so a second pass can merge profile and frontal views.
    weighted_embeddings = embeddings * [[track.quality] for track in tracks]
    centroids = np.array([l2_normalize(row) for row in sum_by_label(weighted_embeddings, labels)])
    min_centroid_similarity = min_similarity + config.centroid_margin
    merged_labels = cluster_vectors(
        centroids, min_centroid_similarity, labels[cannot_link_pairs], np.bincount(labels)
    )
    return merged_labels[labels]


def name_clusters(
    tracks: Sequence[FaceTrack],
    labels: np.ndarray,
    enrolled_faces: Sequence[EnrolledFace],
    min_similarity: float,
) -> list[str]:
    """Name each cluster after its most similar enrolled face, or else `person_N`.

    Names are assigned in order of similarity. Clusters share a name only if their tracks are never
    concurrent.

    Args:
        tracks: The clustered tracks.
        labels: (tracks,) cluster labels, numbered from 0 without gaps.
        enrolled_faces: The named faces; there may be none.
        min_similarity: The lowest cosine similarity between a cluster and its enrolled face.

    Returns:
        The name of each cluster, indexed by label.
    """
    tracks_by_label: dict[int, list[FaceTrack]] = defaultdict(list)
    for track, label in zip(tracks, labels.tolist(), strict=True):
        tracks_by_label[label].append(track)
    matches = [
        (*_find_best_match(members, enrolled_faces), label)
        for label, members in tracks_by_label.items()
        if enrolled_faces
    ]
    names: dict[int, str] = {}
    tracks_by_name: dict[str, list[FaceTrack]] = defaultdict(list)
    for similarity, name, label in sorted(matches, reverse=True):
        members = tracks_by_label[label]
        if similarity >= min_similarity and not _has_overlap(members + tracks_by_name[name]):
            names[label] = name
            tracks_by_name[name] += members
    default_names = (name for n in count(1) if (name := f"person_{n}") not in tracks_by_name)
    return [names.get(label) or next(default_names) for label in range(len(tracks_by_label))]


def _find_best_match(
    tracks: list[FaceTrack], enrolled_faces: Sequence[EnrolledFace]
) -> tuple[float, str]:
    centroid = l2_normalize(np.sum([track.face_embedding for track in tracks], axis=0))
    return max((float(centroid @ embedding), name) for name, embedding in enrolled_faces)


def _has_overlap(tracks: list[FaceTrack]) -> bool:
    ordered = sorted(tracks, key=lambda track: track.start_timestep)
    return any(later.start_timestep < earlier.stop_timestep for earlier, later in pairwise(ordered))
