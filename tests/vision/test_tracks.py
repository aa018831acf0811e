"""Removing false tracks, and splitting tracks at identity switches."""

from types import SimpleNamespace

import numpy as np
import pytest

from asdtool.vision.config import DEFAULT_VISION_CONFIG
from asdtool.vision.detections import Detections
from asdtool.vision.track_segments import TrackSegment, split_identity_switches
from asdtool.vision.tracks import FaceTrack, filter_tracks

PERSON_EMBEDDINGS = np.eye(3)


def make_track(person, start_timestep, confidence, side=100, nose_x=0.5, length=10):
    landmarks = side * np.array([[0.3, 0.4], [0.7, 0.4], [nose_x, 0.6], [0.35, 0.8], [0.65, 0.8]])
    detections = Detections(
        np.tile([0, 0, side, side], (length, 1)),
        np.tile(landmarks, (length, 1, 1)),
        np.full(length, confidence),
    )
    return FaceTrack(
        track_id=start_timestep,
        shot_index=0,
        start_timestep=start_timestep,
        detections=detections,
        face_embedding=PERSON_EMBEDDINGS[person],
        quality=confidence,
    )


@pytest.mark.parametrize(
    ("other_confidence", "options", "is_kept"),
    [
        pytest.param(0.93, {"person": 1}, False, id="hand"),
        pytest.param(0.93, {"person": 1, "nose_x": 0.8}, True, id="profile"),
        pytest.param(0.93, {"person": 1, "side": 25}, True, id="small face"),
        pytest.param(0.93, {"person": 0}, True, id="obscured known face"),
        pytest.param(0.75, {"person": 1}, True, id="degraded video"),
    ],
)
def test_filter_tracks_removes_unexplained_low_confidence(other_confidence, options, is_kept):
    tracks = [
        make_track(0, 0, other_confidence),
        make_track(start_timestep=20, confidence=0.76, **options),
    ]
    detector = SimpleNamespace(**vars(DEFAULT_VISION_CONFIG.yunet))
    kept_tracks = filter_tracks(tracks, detector, DEFAULT_VISION_CONFIG.reid_embedding)
    assert kept_tracks == (tracks if is_kept else tracks[:1])


def test_pretrained_models_track_no_hand_or_shoulder(pretrained_annotator, shared_directory):
    path = shared_directory / "clips/conversations/iianet-video.mp4"
    result = pretrained_annotator.annotate(path, start=6, end=9, visual_only=True)
    assert len(result.tracks) == 2


def test_mixture_of_two_people_in_dissolve_is_no_third_person():
    segments = [
        TrackSegment(start_timestep, PERSON_EMBEDDINGS[person], 0.9)
        for start_timestep, person in [(0, 0), (50, 2), (63, 1)]
    ]
    first, second = split_identity_switches(make_track(0, 0, 0.9, length=100), segments, 0.22)
    assert (first.stop_timestep, second.start_timestep, second.stop_timestep) == (50, 50, 100)
    assert second.face_embedding == pytest.approx(PERSON_EMBEDDINGS[1])
