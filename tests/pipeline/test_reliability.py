"""The speakers of a result are unreliable only where it needed the missing embeddings."""

from dataclasses import replace

import pytest
from support.result_samples import make_conversation, make_face, make_result

from asdtool.pipeline.reliability import has_unreliable_speakers

PRETRAINED_MODELS = {"identity": "face-reidentification-retail-0095", "voices": "cam++"}


def make_montage():
    result = make_result(*(make_face(f"person_{index}", index, index + 1) for index in range(20)))
    return replace(result, tracks=[replace(track, shot=track.id) for track in result.tracks])


@pytest.mark.parametrize(
    ("result", "expected"),
    [(make_conversation(), False), (make_montage(), True), (make_result(speech=[(0, 20)]), True)],
    ids=["one shot", "many shots", "off-screen speech"],
)
def test_only_fallback_embeddings_make_speakers_unreliable(result, expected):
    assert has_unreliable_speakers(result) == expected
    assert not has_unreliable_speakers(replace(result, models=PRETRAINED_MODELS))
