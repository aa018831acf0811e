"""The YuNet face detector (Wu et al., 2023)."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from asdtool.media.frames import Frame
from asdtool.media.yuv_frame import Size
from asdtool.models.backends.base import InferenceBackend, InferenceSession, ModelFile
from asdtool.utils.boxes import compute_iou, to_squares
from asdtool.vision.config import DEFAULT_VISION_CONFIG, YuNetConfig
from asdtool.vision.detections import (
    LANDMARK_COUNT,
    NO_DETECTIONS,
    Detection,
    Detections,
    suppress_non_maxima,
)
from asdtool.vision.face_detection import (
    FULL_FRAME_MASK,
    normalize_brightness,
    to_frame_coordinates,
)
from asdtool.vision.mtcnn import Mtcnn

_STRIDES = (8, 16, 32)


class YuNet:
    """A `FaceDetector` that runs the ONNX model at `path`. It ignores `roi_mask`."""

    def __init__(
        self,
        backend: InferenceBackend,
        path: Path,
        config: YuNetConfig = DEFAULT_VISION_CONFIG.yunet,
    ) -> None:
        self.min_face_pixels = config.min_face_pixels
        self.track_init_threshold = config.track_init_threshold
        self.track_keep_threshold = config.track_keep_threshold
        self.clear_face_threshold = config.clear_face_threshold
        self._config = config
        self._verifier = Mtcnn(backend)
        # Reshaping a session costs more than a small search, so each input size has its own.
        search_model = ModelFile(path, has_image_input=True)
        self._get_search_session = lru_cache(config.cached_session_count)(
            lambda size: backend.load_file(search_model)
        )
        self._refine_session = backend.load_file(
            ModelFile(path, input_shape=(1, 3, *config.refine_size[::-1]), has_image_input=True)
        )

    def detect_faces(
        self,
        frame: Frame,
        region_xyxy: np.ndarray | None,
        size: Size,
        roi_mask: np.ndarray = FULL_FRAME_MASK,
    ) -> Detections:
        """See `FaceDetector.detect_faces`."""
        config, session = self._config, self._get_search_session(_pad_size(size))
        faces = self._predict_candidates(session, frame.to_bgr(size, region_xyxy))
        faces = to_frame_coordinates(faces, frame, region_xyxy, size)
        if min(size) > config.max_face_pixels:
            width, height = (side // config.pyramid_downscale for side in size)
            large_faces = self.detect_faces(frame, region_xyxy, (width, height))
            faces = Detections.concatenate([faces, large_faces])
        return suppress_non_maxima(faces, config.nms_iou)

    def refine_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """See `FaceDetector.refine_boxes`."""
        if not len(boxes_xyxy):
            return NO_DETECTIONS
        windows = to_squares(boxes_xyxy, self._config.refine_window_scale)
        faces = [
            face
            for box, window in zip(boxes_xyxy, windows, strict=True)
            if (face := self._refine_box(frame, box, window)) is not None
        ]
        return Detections.stack(faces)

    def verify_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """See `FaceDetector.verify_boxes`.

        This runs MTCNN's last stage. In a small input, YuNet reports upright landmarks at any roll,
        even for an inverted face.
        """
        return self._verifier.verify_boxes(frame, boxes_xyxy)

    def _refine_box(self, frame: Frame, box: np.ndarray, window: np.ndarray) -> Detection | None:
        config, size = self._config, self._config.refine_size
        candidates = self._predict_candidates(self._refine_session, frame.to_bgr(size, window))
        if not len(candidates):
            return None
        candidates = to_frame_coordinates(candidates, frame, window, size)
        boxes, confidences = candidates.boxes_xyxy, candidates.confidences
        (indices,) = (compute_iou(boxes, box) > config.min_refine_iou).nonzero()
        if not len(indices):
            return None
        # Several cells report the same face, and their mean has less jitter than the best one.
        best_index = indices[confidences[indices].argmax()]
        indices = indices[compute_iou(boxes[indices], boxes[best_index]) > config.min_averaging_iou]
        return Detection(
            boxes[indices].sum(axis=0) / len(indices),
            candidates.landmarks[indices].sum(axis=0) / len(indices),
            confidences[best_index],
        )

    def _predict_candidates(self, session: InferenceSession, image: np.ndarray) -> Detections:
        """Decode every output cell above `min_confidence`, in the pixels of the BGR `image`."""
        height, width, _ = image.shape
        padded_width, padded_height = _pad_size((width, height))
        batch = np.zeros((1, padded_height, padded_width, 3), np.uint8)
        batch[0, :height, :width] = normalize_brightness(image, self._config.brightness)
        outputs = session(batch)  # four kinds of output, each at the three strides
        class_scores, objectness, box_deltas, landmark_deltas = (
            np.concatenate(outputs[start : start + 3], axis=1)[0] for start in (0, 3, 6, 9)
        )
        confidences = np.sqrt(class_scores * objectness)[:, 0]
        (indices,) = (confidences > self._config.min_confidence).nonzero()
        priors, box_deltas = (
            _build_priors(padded_width, padded_height)[indices],
            box_deltas[indices],
        )
        cells, strides = priors[:, :-1], priors[:, -1:]
        centers = (cells[:, :2] + box_deltas[:, :2]) * strides
        half_sizes = np.exp(box_deltas[:, 2:]) * strides / 2
        return Detections(
            np.concatenate([centers - half_sizes, centers + half_sizes], axis=1),
            ((cells + landmark_deltas[indices]) * strides).reshape(-1, LANDMARK_COUNT, 2),
            confidences[indices],
        )


def _pad_size(size: Size) -> Size:
    """Round each side up to a multiple of the largest stride."""
    width, height = (-(-side // _STRIDES[-1]) * _STRIDES[-1] for side in size)
    return width, height


@cache
def _build_priors(width: int, height: int) -> np.ndarray:
    """Return (cells, 11): each cell's x and y, repeated for every landmark, and then its stride."""
    grids = [
        np.indices((height // stride, width // stride))[::-1].reshape(2, -1).T
        for stride in _STRIDES
    ]
    strides = np.repeat(_STRIDES, [len(grid) for grid in grids])
    return np.column_stack([np.tile(np.vstack(grids), LANDMARK_COUNT), strides]).astype(np.float32)
