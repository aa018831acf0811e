"""Clustering, naming and trimming synthetic tracks with known identities."""

import numpy as np
import pytest

from asdtool.asd.duplicate_faces import find_cannot_link_pairs
from asdtool.asd.tracks import EncodedTrack
from asdtool.utils.arrays import l2_normalize
from asdtool.vision.detections import Detections
from asdtool.vision.face_clustering import EnrolledFace, cluster_tracks, name_clusters
from asdtool.vision.tracks import trim_reacquired_tracks

PERSON_EMBEDDINGS = np.random.default_rng(0).normal(size=(12, 64))
MIN_SIMILARITY = 0.45


def make_track(person, start_timestep, rng=None, length=10, left=0):
    noise = rng.normal(0, 0.4, 64) if rng else 0
    boxes = np.tile([left, 0, left + 50, 50], (length, 1))
    return EncodedTrack(
        track_id=0,
        shot_index=0,
        start_timestep=start_timestep,
        detections=Detections.from_boxes(boxes, np.ones(length)),
        face_embedding=l2_normalize(PERSON_EMBEDDINGS[person] + noise),
        quality=0.0,
        lip_embeddings={},
        visual_logits={},
        mouth_statistics=None,
    )


def compute_labels(tracks, cluster_count=None):
    cannot_link_pairs = find_cannot_link_pairs(tracks, MIN_SIMILARITY)
    return cluster_tracks(tracks, cannot_link_pairs, MIN_SIMILARITY, cluster_count)


@pytest.mark.parametrize("block_size", [4000, 40])
@pytest.mark.parametrize("seed", range(5))
def test_cluster_tracks_labels_people_by_first_appearance(seed, block_size, monkeypatch):
    monkeypatch.setattr("asdtool.utils.clustering._BLOCK_SIZE", block_size)
    rng = np.random.default_rng(seed)
    people = rng.integers(0, 12, 200).tolist()
    order = list(dict.fromkeys(people))
    tracks = [make_track(person, 10 * index, rng) for index, person in enumerate(people)]
    assert compute_labels(tracks).tolist() == [order.index(person) for person in people]


@pytest.mark.parametrize("cluster_count", [None, 1])
@pytest.mark.parametrize("block_size", [4000, 8])
def test_cluster_tracks_separates_concurrent_identical_faces(
    cluster_count, block_size, monkeypatch
):
    monkeypatch.setattr("asdtool.utils.clustering._BLOCK_SIZE", block_size)
    tracks = [make_track(0, start) for start in (0, 5, *range(20, 320, 10))]
    labels = compute_labels(tracks, cluster_count)
    assert labels[0] != labels[1]
    assert labels.max() == 1


@pytest.mark.parametrize("cluster_count", [1, 2, 5])
def test_cluster_tracks_returns_requested_cluster_count(cluster_count):
    rng = np.random.default_rng(0)
    tracks = [make_track(index % 3, 10 * index, rng) for index in range(9)]
    assert compute_labels(tracks, cluster_count).max() == cluster_count - 1


def test_name_clusters_shares_enrolled_name_only_among_nonconcurrent_clusters():
    tracks = [make_track(1, 0), make_track(0, 10), make_track(0, 20), make_track(0, 25)]
    enrolled_faces = [EnrolledFace("person_1", l2_normalize(PERSON_EMBEDDINGS[0]))]
    names = name_clusters(tracks, np.arange(4), enrolled_faces, MIN_SIMILARITY)
    assert names[:2] == ["person_2", "person_1"]
    assert sorted(names[2:]) == ["person_1", "person_3"]


@pytest.mark.parametrize(
    ("second_person", "second_left", "overlap_timesteps", "expected_count"),
    [(0, 5, 2, 1), (1, 5, 2, 2), (0, 200, 2, 2), (0, 5, 20, 2)],
    ids=["reacquired", "different face", "different position", "long overlap"],
)
def test_trim_reacquired_tracks_lets_reacquired_face_cluster_as_one_person(
    second_person, second_left, overlap_timesteps, expected_count
):
    tracks = [
        make_track(0, 0, length=40),
        make_track(second_person, 40 - overlap_timesteps, length=40, left=second_left),
    ]
    first, second = trim_reacquired_tracks(tracks, MIN_SIMILARITY)
    assert compute_labels([first, second]).max() + 1 == expected_count
    assert first.stop_timestep == (second.start_timestep if expected_count == 1 else 40)
    assert len(second.detections) == 40
