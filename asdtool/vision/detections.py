"""Records of detected faces, and the suppression of duplicates among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import cv2
import numpy as np

from asdtool.utils.boxes import is_nested

LANDMARK_COUNT = 5


@dataclass(frozen=True, slots=True, eq=False)
class Detection:
    """One face, in display pixels.

    Attributes:
        box_xyxy: (4,) x1, y1, x2, y2.
        landmarks: (5, 2) x and y of the eyes, the nose and the mouth corners. The one further left
            in the upright face comes first. NaN where unknown.
        confidence: The detector's score, from 0 to 1.
        roll_degrees: The clockwise rotation that greyscale crops undo. The tracker sets it.
    """

    box_xyxy: np.ndarray
    landmarks: np.ndarray
    confidence: np.float32
    roll_degrees: float = 0.0

    def __post_init__(self) -> None:
        if self.box_xyxy.shape != (4,) or self.landmarks.shape != (LANDMARK_COUNT, 2):
            raise ValueError(
                f"box_xyxy and landmarks must have shapes (4,) and ({LANDMARK_COUNT}, 2), "
                f"not {self.box_xyxy.shape} and {self.landmarks.shape}."
            )

    @staticmethod
    def from_box(box_xyxy: np.ndarray) -> Detection:
        """Return a face at the (4,) `box_xyxy`, with unknown landmarks and a confidence of 1."""
        return Detection(box_xyxy, np.full((LANDMARK_COUNT, 2), np.nan, np.float32), np.float32(1))


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Several faces: those of one frame, or one face at consecutive timesteps.

    Iteration and an integer index give a `Detection`. A slice, mask or index array gives a subset.

    Attributes:
        boxes_xyxy: (faces, 4) float32.
        landmarks: (faces, 5, 2) float32, ordered as in `Detection`.
        confidences: (faces,) float32.
    """

    boxes_xyxy: np.ndarray
    landmarks: np.ndarray
    confidences: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.confidences)
        shapes = self.boxes_xyxy.shape, self.landmarks.shape, self.confidences.shape
        if shapes != (expected := ((count, 4), (count, LANDMARK_COUNT, 2), (count,))):
            raise ValueError(
                f"boxes_xyxy, landmarks and confidences must have shapes {expected}, not {shapes}."
            )

    @staticmethod
    def from_boxes(boxes_xyxy: np.ndarray, confidences: np.ndarray) -> Detections:
        """Return faces with unknown landmarks, from (faces, 4) boxes and (faces,) confidences."""
        return Detections(
            boxes_xyxy.astype(np.float32),
            np.full((len(boxes_xyxy), LANDMARK_COUNT, 2), np.nan, np.float32),
            confidences.astype(np.float32),
        )

    @staticmethod
    def stack(faces: Sequence[Detection]) -> Detections:
        """Combine any number of single `faces`, in order."""
        if not faces:
            return NO_DETECTIONS
        return Detections(
            np.array([face.box_xyxy for face in faces]),
            np.array([face.landmarks for face in faces]),
            np.array([face.confidence for face in faces]),
        )

    @staticmethod
    def concatenate(groups: Sequence[Detections]) -> Detections:
        """Combine the faces of any number of `groups`, in order."""
        if not groups:
            return NO_DETECTIONS
        return Detections(
            np.concatenate([group.boxes_xyxy for group in groups]),
            np.concatenate([group.landmarks for group in groups]),
            np.concatenate([group.confidences for group in groups]),
        )

    def __len__(self) -> int:
        return len(self.confidences)

    def __iter__(self) -> Iterator[Detection]:
        return map(Detection, self.boxes_xyxy, self.landmarks, self.confidences, strict=True)

    @overload
    def __getitem__(self, index: int | np.integer) -> Detection: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> Detections: ...

    def __getitem__(self, index: int | np.integer | slice | np.ndarray) -> Detection | Detections:
        if isinstance(index, (slice, np.ndarray)):
            return Detections(
                self.boxes_xyxy[index], self.landmarks[index], self.confidences[index]
            )
        return Detection(self.boxes_xyxy[index], self.landmarks[index], self.confidences[index])


NO_DETECTIONS = Detections.from_boxes(np.zeros((0, 4)), np.zeros(0))


def suppress_non_maxima(detections: Detections, max_iou: float) -> Detections:
    """Keep only the most confident of faces whose IoU exceeds `max_iou`, sorted by confidence."""
    boxes = detections.boxes_xyxy
    boxes_xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    kept_indices = cv2.dnn.NMSBoxes(boxes_xywh, detections.confidences.tolist(), 0, max_iou)
    return detections[np.array(kept_indices, int)]


def suppress_nested(detections: Detections) -> Detections:
    """Drop each face that is nested with a more confident one, and sort the rest by confidence.

    The IoU of such a pair is too low for `suppress_non_maxima`.
    """
    order = np.argsort(-detections.confidences, kind="stable")
    boxes = detections.boxes_xyxy[order]
    is_suppressed = np.triu(is_nested(boxes[:, None], boxes), 1).any(axis=0)
    return detections[order[~is_suppressed]]
