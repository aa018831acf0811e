"""Yaw estimation and alignment on the projected landmarks of a 3-D head."""

import cv2
import numpy as np
import pytest

from asdtool.media.frames import Frame
from asdtool.vision.alignment import align_face, estimate_roll_degrees, estimate_yaw_degrees
from asdtool.vision.detections import Detection

# x, y and depth towards the camera, in millimetres.
HEAD_LANDMARKS = np.array([[-31.5, 0, 0], [31.5, 0, 0], [0, 35, 29], [-25, 68, 0], [25, 68, 0]])


def project_landmarks(yaw_degrees, roll_degrees):
    x, y, depth = HEAD_LANDMARKS.T
    yaw, roll = np.radians(yaw_degrees), np.radians(roll_degrees)
    points = (x * np.cos(yaw) + depth * np.sin(yaw) + 1j * y) * np.exp(1j * roll) + 150 + 120j
    return np.column_stack([points.real, points.imag])


@pytest.mark.parametrize("yaw_degrees", [-60, -20, 0, 35])
@pytest.mark.parametrize("roll_degrees", [-25, 0, 40])
def test_pose_estimates_recover_yaw_and_roll(yaw_degrees, roll_degrees):
    landmarks = project_landmarks(yaw_degrees, roll_degrees)
    assert estimate_yaw_degrees(landmarks) == pytest.approx(yaw_degrees, abs=1)
    assert estimate_roll_degrees(landmarks) == pytest.approx(roll_degrees, abs=1)


def test_align_face_maps_rolled_eye_to_template_position():
    face = Detection(np.array([0, 0, 1, 1]), project_landmarks(0, 30), np.float32(1))
    image = np.zeros((300, 300, 3), np.uint8)
    cv2.circle(image, face.landmarks[0].round().astype(int).tolist(), 4, (255, 255, 255), -1)
    y, x = np.nonzero(align_face(Frame.from_bgr(image), face, 128)[..., 1] > 200)
    assert (x.mean(), y.mean()) == pytest.approx((0.3156 * 128, 0.4616 * 128), abs=3)
