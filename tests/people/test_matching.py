"""Matching and naming of identities whose embeddings have known cosine similarities."""

import unicodedata

import numpy as np
import pytest

from asdtool.people import matching
from asdtool.people.identities import LocalIdentity
from asdtool.people.matching import PRETRAINED_THRESHOLDS, assign_names, match_identities
from asdtool.result import is_generated_name
from asdtool.timeline.statistics import PersonStatistics
from asdtool.utils.arrays import l2_normalize

BASIS = np.eye(8)


def make_embedding(similarity):
    """Return a unit vector with this cosine similarity to `BASIS[0]`, or None for None."""
    if similarity is None:
        return None
    return similarity * BASIS[0] + (1 - similarity**2) ** 0.5 * BASIS[-1]


def make_identity(name="person_1", face=None, voice=None, speech_seconds=1.0):
    is_visible, is_user_named = not name.startswith("offscreen"), not is_generated_name(name)
    totals = PersonStatistics(speech_seconds, 1, 0.0, 5.0 * is_visible, False)
    return LocalIdentity(name, totals, is_visible, is_user_named, b"", face, voice, 3)


def match_and_name(*identities, cannot_link_pairs=(), enrolled_faces=()):
    pairs = np.array(cannot_link_pairs, int).reshape(-1, 2)
    labels = match_identities(identities, pairs, PRETRAINED_THRESHOLDS)
    return assign_names(identities, labels, pairs, enrolled_faces, 0.45)


@pytest.mark.parametrize(
    ("face_similarity", "voice_similarity", "is_same_person"),
    [
        (0.55, None, True),
        (0.45, None, False),
        (None, 0.65, True),
        (None, 0.5, False),
        (0.4, 0.55, True),  # neither is sufficient alone
        (0.7, 0.0, True),  # dubbed in one of the videos
        (0.15, 1.0, False),  # one voice dubbed onto two faces
        (None, None, False),
    ],
)
def test_matching_combines_face_and_voice(face_similarity, voice_similarity, is_same_person):
    first, second = match_and_name(
        make_identity(face=BASIS[0], voice=BASIS[0]),
        make_identity(
            "person_2", make_embedding(face_similarity), make_embedding(voice_similarity)
        ),
    )
    assert (first == second) == is_same_person


def test_face_only_and_voice_only_identities_merge_only_through_one_with_both():
    face_only, voice_only = (
        make_identity(face=BASIS[0]),
        make_identity("offscreen_1", None, BASIS[0]),
    )
    both = make_identity("person_2", BASIS[0], BASIS[0])
    assert match_and_name(face_only, voice_only) == ["person_1", "offscreen_1"]
    assert match_and_name(face_only, voice_only, both) == ["person_1"] * 3


def test_cannot_link_pair_is_not_merged_through_a_third_identity():
    identities = [make_identity(face=make_embedding(similarity)) for similarity in (1, 0.9, 1)]
    names = match_and_name(*identities, cannot_link_pairs=[(0, 1)])
    assert names[0] == names[2] != names[1]


def test_user_names_override_similarity_and_propagate():
    names = match_and_name(
        make_identity("Ada", BASIS[0]),
        make_identity("Bo", make_embedding(0.9)),
        make_identity("Ada", BASIS[1]),
        make_identity("person_1", make_embedding(0.9)),
    )
    assert names == ["Ada", "Bo", "Ada", "Bo"]


def test_composed_and_decomposed_names_are_equal():
    decomposed = unicodedata.normalize("NFD", "Zoë")
    assert match_and_name(make_identity("Zoë"), make_identity(decomposed)) == ["Zoë", "Zoë"]


def test_photo_names_its_best_match_and_never_replaces_a_name():
    names = match_and_name(
        make_identity(face=make_embedding(0.6)),
        make_identity("person_2", make_embedding(0.95)),
        make_identity("Cy", BASIS[1]),
        cannot_link_pairs=[(0, 1)],
        enrolled_faces=[("Ada", BASIS[0]), ("Bo", BASIS[1]), ("Di", BASIS[2])],
    )
    assert names == ["person_1", "Ada", "Cy"]


def test_longest_speaker_keeps_a_conflicting_number():
    identities = [
        make_identity(face=BASIS[axis], speech_seconds=seconds)
        for axis, seconds in enumerate([2, 9, 4])
    ]
    assert match_and_name(*identities) == ["person_3", "person_1", "person_2"]


def test_renumbered_silent_face_does_not_displace_other_numbers():
    identities = [
        make_identity(f"person_{number}", BASIS[axis], speech_seconds=0)
        for axis, number in enumerate([1, 1, 2, 3])
    ]
    assert match_and_name(*identities) == ["person_1", "person_4", "person_2", "person_3"]


def test_number_is_kept_only_with_a_majority():
    identities = [make_identity(f"person_{number}", BASIS[0]) for number in (9, 7, 7)]
    assert match_and_name(*identities) == ["person_7"] * 3
    assert match_and_name(*identities[:2]) == ["person_1"] * 2


@pytest.mark.parametrize("seed", range(5))
def test_matching_recovers_random_people_in_any_order(seed, monkeypatch):
    monkeypatch.setattr(matching, "_MAX_PAIRS_PER_BLOCK", 2000)
    rng = np.random.default_rng(seed)
    faces, voices = rng.normal(size=(2, 30, 200))

    def add_noise(embedding):
        return l2_normalize(embedding + 0.5 * rng.normal(size=200))

    expected_labels, identities = rng.permutation(np.repeat(np.arange(30), 6)).tolist(), []
    for index, label in enumerate(expected_labels):
        # The first identity of each person has both modalities.
        missing = (None, "face", "voice")[rng.integers(3) * (label in expected_labels[:index])]
        face = None if missing == "face" else add_noise(faces[label])
        voice = None if missing == "voice" else add_noise(voices[label])
        identities.append(make_identity(face=face, voice=voice))
    names = match_and_name(*identities)
    assert len(set(names)) == len(set(zip(names, expected_labels, strict=True))) == 30
