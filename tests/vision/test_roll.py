"""Greyscale crops of a rolled face, or of a face in a rotated video, are upright."""

import cv2
import numpy as np
import pytest
from support.example_video import read_excerpt

from asdtool.asd.crops import crop_face
from asdtool.media.frames import Frame
from asdtool.vision.detections import Detection
from asdtool.vision.streaming import resample_video
from asdtool.vision.tracking import track_faces


def rotate_image(image, clockwise_degrees):
    height, width, _ = image.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -clockwise_degrees, 1)
    return cv2.warpAffine(image, matrix, (width, height))


def track_still_image(annotator, image, frame_count=3):
    """Return the last frame and its faces."""
    frames = [Frame.from_bgr(image) for _ in range(frame_count)]
    for index, frame in enumerate(frames):
        frame.index, frame.time_seconds = index, index / 25
    steps = resample_video(iter(frames))
    *_, (step, faces) = track_faces(steps, annotator.loaded_models.face_detector)
    return step.frame, list(faces.values())


@pytest.mark.parametrize("roll_degrees", [-35, 120])
def test_crop_face_undoes_roll(roll_degrees):
    image = cv2.resize(np.random.default_rng(0).integers(0, 255, (12, 12, 3), np.uint8), (300, 300))
    box, landmarks = np.array([100, 100, 200, 200]), np.zeros((5, 2))
    expected = crop_face("mouth", Frame.from_bgr(image), Detection.from_box(box))
    frame = Frame.from_bgr(rotate_image(image, roll_degrees))
    crop = crop_face("mouth", frame, Detection(box, landmarks, np.float32(1), roll_degrees))
    assert cv2.absdiff(crop, expected).mean() < 2


@pytest.mark.parametrize(("roll_degrees", "tolerance"), [(0, 0), (-35, 15), (35, 15)])
def test_tracker_measures_roll_only_beyond_training_range(any_annotator, roll_degrees, tolerance):
    image = rotate_image(read_excerpt(10, 1)[0][0], roll_degrees)
    _, (face,) = track_still_image(any_annotator, image)
    assert face.roll_degrees == pytest.approx(roll_degrees, abs=tolerance)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_tracker_finds_face_in_rotated_video(any_annotator, quarter_turns):
    image = read_excerpt(10, 1)[0][0]
    upright_frame, (upright_face,) = track_still_image(any_annotator, image)
    frame, (face,) = track_still_image(any_annotator, np.rot90(image, -quarter_turns))
    x1, y1, x2, y2 = upright_face.box_xyxy.round().astype(int)
    box_mask = np.zeros(image.shape[:2], bool)
    box_mask[y1:y2, x1:x2] = True
    rows, columns = np.rot90(box_mask, -quarter_turns).nonzero()
    expected_box = [columns.min(), rows.min(), columns.max(), rows.max()]
    assert face.box_xyxy == pytest.approx(expected_box, abs=0.03 * (y2 - y1))
    expected_crop = crop_face("mouth", upright_frame, upright_face)
    assert np.corrcoef(crop_face("mouth", frame, face).ravel(), expected_crop.ravel())[0, 1] > 0.8
