"""Speaker assignment and scoring with the bundled parameters, on synthetic features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from support.synthetic_features import (
    FACE_EMBEDDINGS,
    make_inputs,
    make_long_conversation,
    make_speech,
    make_track,
)

from asdtool.fusion.activity import NO_SPEAKER
from asdtool.fusion.assignment import KnownCounts, SpeakerAssignment, assign_speakers
from asdtool.fusion.config import FusionParameters
from asdtool.fusion.features import STEP_TIMESTEPS
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.clustering import normalize_labels

PARAMETERS = FusionParameters.load_file()


class FusionOutput(NamedTuple):
    assignment: SpeakerAssignment
    speaker_ids: list  # the most probable speaker of each second
    speaking_fractions: list  # of each track


def get_speakers_by_second(assignment):
    centers = np.arange(12, assignment.inputs.speech.segments.timestep_count, TIMESTEPS_PER_SECOND)
    return assignment.activity.speaker_ids[centers // STEP_TIMESTEPS]


def run_fusion(tracks, speech, cannot_link_pairs=(), **counts):
    inputs = make_inputs(tracks, speech, cannot_link_pairs)
    assignment = assign_speakers(inputs, PARAMETERS, KnownCounts(**counts))
    fractions = [np.mean(scores >= 0.5) for scores in assignment.list_track_scores()]
    return FusionOutput(assignment, get_speakers_by_second(assignment)[:, 0].tolist(), fractions)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def test_assignment_keeps_speaker_during_reaction_shot(rng):
    tracks = [make_track(0, 0, [1] * 4), make_track(1, 4, [0, 0, 0, 1, 1, 1])]
    output = run_fusion(tracks, make_speech([0] * 7 + [1] * 3, rng))
    assert output.speaker_ids == [0] * 7 + [1] * 3
    assert output.speaking_fractions == pytest.approx([1, 0.5], abs=0.06)


def test_assignment_separates_offscreen_speakers_from_each_other_and_from_silent_face(rng):
    reference = [5, 5, 5, 6, 6, 6, 5, 5, 6, 6]
    output = run_fusion([make_track(0, 0, [0] * 10)], make_speech(reference, rng))
    assert output.speaker_ids == [speaker_id - 4 for speaker_id in reference]
    assert output.speaking_fractions == [0]


def test_association_merges_profile_and_frontal_tracks_with_same_speaker(rng):
    profile_embedding = FACE_EMBEDDINGS[0] + 3 * FACE_EMBEDDINGS[1]
    profile = make_track(1, 5, [1] * 5, embedding=profile_embedding, quality=0.4)
    output = run_fusion([make_track(0, 0, [1] * 5), profile], make_speech([0] * 10, rng))
    assert output.assignment.people.track_person_ids.tolist() == [0, 0]


def test_association_keeps_dissimilar_faces_separate_despite_similar_speakers(rng):
    tracks = [make_track(0, 0, [1] * 5), make_track(1, 5, [1] * 5)]
    output = run_fusion(tracks, make_speech([0] * 10, rng))
    assert output.assignment.people.track_person_ids.tolist() == [0, 1]
    assert min(output.speaking_fractions) > 0.9


def test_assignment_distinguishes_covisible_twins_by_lip_motion(rng):
    twins = [
        make_track(0, 0, [1] * 5 + [0] * 5),
        make_track(1, 0, [0] * 5 + [1] * 5, embedding=FACE_EMBEDDINGS[0]),
    ]
    output = run_fusion(twins, make_speech([0] * 10, rng), cannot_link_pairs=[(0, 1)])
    assert output.speaker_ids == [0] * 5 + [1] * 5
    assert output.speaking_fractions == pytest.approx([0.5, 0.5], abs=0.06)


def test_assignment_prefers_synchronized_face_when_two_mouths_move(rng):
    tracks = [make_track(0, 0, [1] * 8, sync_similarity=0.02), make_track(1, 0, [1] * 8)]
    output = run_fusion(tracks, make_speech([0] * 8, rng), cannot_link_pairs=[(0, 1)])
    assert (output.speaker_ids, output.speaking_fractions) == ([1] * 8, [0, 1])


@pytest.mark.parametrize(("seconds", "expected_fraction"), [(1, 1), (12, 0)])
def test_unsynchronized_lips_are_silent_only_with_long_evidence(rng, seconds, expected_fraction):
    tracks = [make_track(0, 0, [1] * seconds, sync_similarity=0.08)]
    output = run_fusion(tracks, make_speech([0] * seconds, rng))
    assert output.speaking_fractions == [expected_fraction]


def test_assignment_separates_interpreter_from_original_speaker(rng):
    tracks = [make_track(0, 0, [1] * 6), make_track(0, 6, [1] * 20, sync_similarity=0.02)]
    output = run_fusion(tracks, make_speech([0] * 6 + [1] * 20, rng))
    assert output.speaker_ids == [0] * 6 + [1] * 20
    assert output.speaking_fractions == pytest.approx([1, 0], abs=0.02)


def test_assignment_gives_second_voice_in_overlap_to_its_speaker(rng):
    speech = make_speech([1] * 3 + [0] * 7, rng, secondary=[(6, 1), (7, 1)])
    output = run_fusion([make_track(0, 0, [1] * 3), make_track(1, 3, [1] * 7)], speech)
    speakers = [set(ids) - {NO_SPEAKER} for ids in get_speakers_by_second(output.assignment)]
    assert speakers == [{0}] * 3 + [{1}] * 3 + [{0, 1}] * 2 + [{1}] * 2


def test_assignment_is_accurate_for_long_conversation_of_twenty_half_visible_speakers():
    inputs, reference = make_long_conversation(60, 20, np.random.default_rng(0))
    speaker_ids = get_speakers_by_second(assign_speakers(inputs, PARAMETERS, KnownCounts()))[:, 0]
    assert np.mean(speaker_ids == reference) > 0.99


def test_face_scores_agree_with_chosen_speakers(rng):
    motion = rng.random((2, 30)) < 0.5
    tracks = [make_track(index, 0, motion[index], sync_similarity=0.15) for index in range(2)]
    output = run_fusion(tracks, make_speech(rng.integers(3, size=30).tolist(), rng), [(0, 1)])
    speaker_ids = np.repeat(output.assignment.activity.speaker_ids, STEP_TIMESTEPS, axis=0)
    for person_id, scores in enumerate(output.assignment.list_track_scores()):
        assert ((scores >= 0.5) == (speaker_ids == person_id).any(axis=1)).all()


def test_face_beyond_both_ends_of_audio_scores_zero(rng):
    track = make_track(0, 0, [1] * 6)
    track = replace(track, av_offsets=track.av_offsets - TIMESTEPS_PER_SECOND)
    (scores,) = run_fusion([track], make_speech([0] * 4, rng)).assignment.list_track_scores()
    assert not scores[:25].any()
    assert scores[30:120].min() > 0.5
    assert not scores[125:].any()


def test_satisfied_counts_leave_assignment_unchanged(rng):
    tracks = [make_track(0, 0, [1] * 4), make_track(1, 4, [0] * 3 + [1] * 3)]
    speech = make_speech([0] * 4 + [2] * 3 + [1] * 3, rng)
    expected = run_fusion(tracks, speech).assignment.activity
    actual = run_fusion(tracks, speech, faces=2, min_speakers=3, max_speakers=3).assignment.activity
    assert np.array_equal(actual.speaker_ids, expected.speaker_ids)
    assert np.array_equal(actual.face_probabilities, expected.face_probabilities)


@pytest.mark.parametrize("has_embeddings", [True, False])
def test_max_speakers_keeps_main_speakers_and_all_speech(rng, has_embeddings):
    tracks = [make_track(0, 0, [1] * 5 + [0] * 7), make_track(1, 0, [0] * 7 + [1] * 5)]
    speech = make_speech([0] * 5 + [2] * 2 + [1] * 5, rng)
    speech = speech if has_embeddings else replace(speech, embeddings=None)
    assert len(set(run_fusion(tracks, speech, [(0, 1)]).speaker_ids)) == 3
    speaker_ids = run_fusion(tracks, speech, [(0, 1)], max_speakers=2).speaker_ids
    assert (speaker_ids[:5], speaker_ids[7:], set(speaker_ids)) == ([0] * 5, [1] * 5, {0, 1})


def test_min_speakers_separates_similar_voices(rng):
    speech = make_speech([0] * 12, rng)
    other_embeddings = make_speech([1] * 6, rng).embeddings
    speech.embeddings[6:] = 0.75 * speech.embeddings[6:] + 0.66 * other_embeddings
    assert len(set(run_fusion([], speech).speaker_ids)) == 1
    speaker_ids = run_fusion([], speech, min_speakers=2).speaker_ids
    assert normalize_labels(np.array(speaker_ids)).tolist() == [0] * 6 + [1] * 6


def test_face_count_merges_silent_profile_instead_of_two_speakers(rng):
    host, guest = make_track(0, 0, [1] * 6), make_track(1, 6, [1] * 8)
    profile = make_track(2, 6, [0] * 8, quality=0.4)
    speech = make_speech([0] * 6 + [1] * 8, rng)
    output = run_fusion([host, guest, profile], speech, [(1, 2)], faces=2)
    assert output.assignment.people.track_person_ids.tolist() == [0, 1, 0]
    assert output.speaker_ids == [0] * 6 + [1] * 8
