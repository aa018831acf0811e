"""Distinguishing photos from live faces, on synthetic crops of the example's first speaker."""

import cv2
import numpy as np
import pytest
from support.example_video import read_excerpt

from asdtool.media.frames import Frame
from asdtool.vision.config import StillFaceConfig
from asdtool.vision.detections import Detection, Detections
from asdtool.vision.resampling import ResampledFrame
from asdtool.vision.still_faces import StillFaceFilter
from asdtool.vision.tracking import TrackedFrame
from asdtool.vision.tracks import FaceTrack

FACE_BOX = np.array([120, 42, 200, 140])
TRACK_TIMESTEPS = 80


def make_images(kind):
    images = [image[::2, ::2] for image in read_excerpt(9.2, TRACK_TIMESTEPS / 25)[0]]
    if kind == "live":
        return images
    if kind == "frozen at first":
        return [images[0]] * 60 + images[60:]
    # A hand-held camera with a drifting exposure films a photo.
    matrices = (cv2.getRotationMatrix2D((90, 60), np.sin(index / 7), 1) for index in range(80))
    warped_images = (cv2.warpAffine(images[0], matrix, (320, 180)) for matrix in matrices)
    return [cv2.convertScaleAbs(image, alpha=1 - i / 800) for i, image in enumerate(warped_images)]


@pytest.mark.parametrize(
    ("specifications", "expected_ids"),
    [
        pytest.param([("live", 0, 0), ("photo", 1, 0)], [0], id="poster beside person"),
        pytest.param([("live", 0, 0), ("photo", 0, 0)], [0], id="poster of that person"),
        pytest.param([("live", 0, 0), ("photo", 0, 100)], [0, 1], id="freeze frame in other shot"),
        pytest.param([("live", 0, 0), ("frozen at first", 1, 0)], [0, 1], id="frozen caller"),
        pytest.param([("photo", 0, 0)], [0], id="no live face"),
    ],
)
def test_still_face_filter_removes_only_photos(specifications, expected_ids):
    still_filter, tracks = StillFaceFilter(StillFaceConfig(min_track_timesteps=75)), []
    face = Detection.from_box(FACE_BOX)
    for track_id, (kind, person, start_timestep) in enumerate(specifications):
        tracked_frames = (
            TrackedFrame(
                ResampledFrame(timestep, 0, Frame.from_bgr(image), image), {track_id: face}
            )
            for timestep, image in enumerate(make_images(kind), start_timestep)
        )
        faces = [faces[track_id] for _, faces in still_filter.observe_frames(tracked_frames)]
        tracks.append(
            FaceTrack(
                track_id=track_id,
                shot_index=0,
                start_timestep=start_timestep,
                detections=Detections.stack(faces),
                face_embedding=np.eye(2)[person],
                quality=1,
            )
        )
    kept_tracks = still_filter.remove_still_tracks(tracks, min_similarity=0.5)
    assert [track.track_id for track in kept_tracks] == expected_ids
