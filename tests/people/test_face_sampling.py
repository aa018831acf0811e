"""Selection of the face views that are decoded, and of the thumbnail."""

from dataclasses import replace

import numpy as np
from support.result_samples import make_face, make_result

from asdtool.media.frame_sampling import FrameSampler
from asdtool.people.face_sampling import FaceSamples, select_views


def test_select_views_prefers_keyframes_and_frontal_faces():
    result = make_result(make_face("a", 0, 20), make_face("b", 0, 20))
    yaw = np.where(np.arange(500) // 25 == 7, 0.0, 80.0)  # frontal only from 7 to 8 s
    result = replace(result, tracks=[result.tracks[0], replace(result.tracks[1], yaw=yaw)])
    views = select_views(result, FrameSampler(result, np.arange(0, 20, 5.0)), ())
    indices = {person: [v.frame_index for v in views if v.person == person] for person in "ab"}
    assert len(set(indices["a"])) == 4 and set(indices["a"]) <= {0, 250, 375, *range(125, 200)}
    assert indices["b"] and all(175 <= index < 200 for index in indices["b"])


def test_select_views_omits_optional_person_beyond_decode_budget():
    result = make_result(make_face("a", 15, 17), make_face("b", 19, 20))
    sampler = FrameSampler(result, keyframe_times=np.zeros(1))
    assert {view.person for view in select_views(result, sampler, [])} == {"a", "b"}
    assert {view.person for view in select_views(result, sampler, ["b"])} == {"a"}


def test_select_thumbnail_returns_most_typical_view():
    embeddings = list(np.array([[1, 0], [0.3, 0.9], [0, 1], [0, 0.9]]))
    assert FaceSamples(embeddings, [b"outlier", b"a", b"b", b"c"]).select_thumbnail() == b"a"
    assert FaceSamples(fallback_thumbnails=[b"profile"]).select_thumbnail() == b"profile"
