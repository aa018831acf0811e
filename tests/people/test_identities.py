"""The cannot-link pairs and the user-given names of one result."""

from dataclasses import replace

from support.result_samples import make_conversation, make_face, make_result

import asdtool
from asdtool.corrections.operations import apply_request
from asdtool.corrections.schema import CorrectionRequest
from asdtool.intervals import Turn
from asdtool.people.identities import collect_result_people


def get_cannot_link_names(result):
    people = collect_result_people(result)
    names = [identity.name for identity in people.identities]
    return {tuple(sorted(names[index] for index in pair)) for pair in people.cannot_link_pairs}


def test_people_visible_or_speaking_simultaneously_cannot_link():
    result = make_result(make_face("a", 0, 5), make_face("b", 4, 8), make_face("c", 8, 12))
    result = replace(result, turns=[Turn(9, 11, "c"), Turn(10, 12, "offscreen_1", False)])
    assert get_cannot_link_names(result) == {("a", "b"), ("c", "offscreen_1")}


def test_moved_track_cannot_link_to_its_original_person_after_rename():
    result = make_result(
        make_face("person_1", 0, 4), make_face("person_1", 5, 9), make_face("person_2", 10, 12)
    )
    assert not get_cannot_link_names(result)
    moved = asdtool.correct(result, move={1: "person_3"})
    renamed = asdtool.correct(moved, rename={"person_3": "person_8"})
    assert get_cannot_link_names(renamed) == {("person_1", "person_8")}


def test_diarizer_labels_are_not_user_names_unless_chosen_by_the_user():
    labels = ["SPEAKER_00", "spk1", "B", "Ada", "P07", "offscreen_2"]
    turns = [Turn(start, start + 1, label, False) for start, label in enumerate(labels)]
    result = apply_request(make_conversation(second="speaker_a"), CorrectionRequest(turns=turns))
    result = asdtool.correct(result, rename={"spk1": "Speaker 9"})
    identities = collect_result_people(result).identities
    user_names = {identity.name for identity in identities if identity.is_user_named}
    assert user_names == {"speaker_a", "Speaker 9", "Ada", "P07"}
