"""The face detectors against their reference implementations, and the detection records."""

import cv2
import numpy as np
import pytest
from support.example_video import read_excerpt
lazy from facenet_pytorch import MTCNN

from asdtool.media.frames import Frame
from asdtool.utils.boxes import compute_iou
from asdtool.vision.detections import Detection, Detections
from asdtool.vision.mtcnn import build_pyramid_atlases

SEARCH_SIZE = (384, 216)


def detect_confident_faces(annotator, image):
    """Return the faces that would start a track, from left to right."""
    detector = annotator.loaded_models.face_detector
    faces = detector.detect_faces(Frame.from_bgr(image), None, SEARCH_SIZE)
    faces = faces[faces.confidences >= detector.track_init_threshold]
    return faces[faces.boxes_xyxy[:, 0].argsort()]


def assert_faces_match(faces, expected_boxes, expected_landmarks):
    order = expected_boxes[:, 0].argsort()
    face_height = expected_boxes[0, 3] - expected_boxes[0, 1]
    assert len(faces) == len(expected_boxes) > 0
    assert (compute_iou(faces.boxes_xyxy, expected_boxes[order]) > 0.8).all()
    assert np.abs(faces.landmarks - expected_landmarks[order]).max() < 0.06 * face_height


@pytest.mark.parametrize("time_seconds", [1, 10, 14])
def test_mtcnn_matches_facenet_pytorch(monkeypatch, bundled_annotator, time_seconds):
    try:
        reference_class = MTCNN
    except ImportError, RuntimeError:
        pytest.skip("facenet-pytorch's MTCNN needs a torchvision that matches torch")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # its files predate safe loading
    image = read_excerpt(time_seconds, 1)[0][0]
    rgb_image = image[..., ::-1].copy()
    boxes, confidences, landmarks = reference_class().detect(rgb_image, landmarks=True)
    is_confident = confidences > 0.95
    assert_faces_match(
        detect_confident_faces(bundled_annotator, image),
        boxes[is_confident].astype(float),
        landmarks[is_confident].astype(float),
    )


@pytest.mark.parametrize("time_seconds", [1, 14])
def test_yunet_matches_opencv(pretrained_annotator, shared_directory, time_seconds):
    image = read_excerpt(time_seconds, 1)[0][0]
    model_path = shared_directory / "weights/yunet_n_dynamic.onnx"
    reference = cv2.FaceDetectorYN.create(model_path, "", SEARCH_SIZE, 0.7)
    rows = reference.detect(cv2.resize(image, SEARCH_SIZE))[1] / 0.6
    assert_faces_match(
        detect_confident_faces(pretrained_annotator, image),
        np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]),
        rows[:, 4:14].reshape(-1, 5, 2),
    )


@pytest.mark.parametrize("seed", range(10))
def test_pyramid_atlas_tiles_are_complete_aligned_and_disjoint(seed):
    image_height, image_width = np.random.default_rng(seed).integers(12, 700, 2)
    image, min_sides = np.ones((image_height, image_width, 3), np.uint8), []
    for atlas, tiles in build_pyramid_atlases(image, 12):
        assert atlas[..., 0].sum() == sum(tile.width * tile.height for tile in tiles)
        for x, y, width, height in tiles:
            assert x % 2 == y % 2 == 0
            assert atlas[y : y + height, x : x + width].all()
            min_sides.append(min(width, height))
    assert min_sides[0] == min(image_height, image_width)
    assert 12 <= min_sides[-1] <= 18


def test_detection_records_reject_mismatched_shapes():
    with pytest.raises(ValueError, match=r"not \(\(3, 4\), \(2, 5, 2\), \(2,\)\)"):
        Detections(np.zeros((3, 4)), np.zeros((2, 5, 2)), np.zeros(2))
    with pytest.raises(ValueError, match=r"not \(4,\) and \(10,\)"):
        Detection(np.zeros(4), np.zeros(10), np.float32(1))
