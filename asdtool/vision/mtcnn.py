"""The MTCNN face detector: P-Net proposals on an image pyramid, refined by R-Net and O-Net."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from asdtool.media.frames import Frame
from asdtool.media.yuv_frame import Size
from asdtool.models.backends.base import InferenceBackend, InferenceSession, LazySession
from asdtool.models.registry import get_package_file
from asdtool.utils.boxes import compute_centers, to_squares
from asdtool.vision.config import DEFAULT_VISION_CONFIG, MtcnnConfig
from asdtool.vision.detections import (
    LANDMARK_COUNT,
    NO_DETECTIONS,
    Detections,
    suppress_nested,
    suppress_non_maxima,
)
from asdtool.vision.face_detection import (
    FULL_FRAME_MASK,
    normalize_brightness,
    to_frame_coordinates,
)

_PNET_CELL_PIXELS = 12
_PNET_STRIDE = 2
_RNET_INPUT_SIZE = (24, 24)
_ONET_INPUT_SIZE = (48, 48)


class AtlasTile(NamedTuple):
    """The position of one pyramid level within an atlas, in pixels."""

    x: int
    y: int
    width: int
    height: int


class Mtcnn:
    """A `FaceDetector` that uses the weights in the facenet-pytorch package."""

    def __init__(
        self, backend: InferenceBackend, config: MtcnnConfig = DEFAULT_VISION_CONFIG.mtcnn
    ) -> None:
        self.min_face_pixels = config.min_face_pixels
        self.track_init_threshold = config.track_init_threshold
        self.track_keep_threshold = config.track_keep_threshold
        self.clear_face_threshold = config.clear_face_threshold
        self._config = config
        self._pnet, self._rnet, self._onet = (
            LazySession(
                backend.load_submodule,
                "mtcnn",
                get_package_file("facenet_pytorch", "data", file_name),
            )
            for file_name in ("pnet.pt", "rnet.pt", "onet.pt")
        )

    def detect_faces(
        self,
        frame: Frame,
        region_xyxy: np.ndarray | None,
        size: Size,
        roi_mask: np.ndarray = FULL_FRAME_MASK,
    ) -> Detections:
        """See `FaceDetector.detect_faces`."""
        config = self._config
        # R-Net's input is twice the size of P-Net's cell, so its crops need twice the resolution.
        image_size = (2 * size[0], 2 * size[1])
        image = frame.to_bgr(image_size, region_xyxy)
        pnet_input = normalize_brightness(cv2.resize(image, size), config.brightness)
        proposals = Detections.concatenate([*self._generate_proposals(pnet_input, image_size)])
        frame_boxes = to_frame_coordinates(proposals, frame, region_xyxy, image_size).boxes_xyxy
        proposals = proposals[_is_in_roi(frame_boxes, frame, roi_mask)]
        proposals = suppress_non_maxima(proposals, config.pnet_nms_iou)

        crop_window = partial(_crop_rnet_input, image)
        faces = self._run_stage(
            self._rnet, crop_window, proposals.boxes_xyxy, config.rnet_threshold
        )
        faces = suppress_non_maxima(faces, config.rnet_nms_iou)
        faces = to_frame_coordinates(faces, frame, region_xyxy, image_size)
        return suppress_nested(self.refine_boxes(frame, faces.boxes_xyxy))

    def refine_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """See `FaceDetector.refine_boxes`."""
        crop_window = partial(frame.to_bgr, _ONET_INPUT_SIZE)
        return self._run_stage(self._onet, crop_window, boxes_xyxy, self._config.onet_threshold)

    def verify_boxes(self, frame: Frame, boxes_xyxy: np.ndarray) -> Detections:
        """See `FaceDetector.verify_boxes`."""
        faces = self.refine_boxes(frame, boxes_xyxy)
        return faces[faces.confidences >= self.track_init_threshold]

    def _generate_proposals(self, image: np.ndarray, output_size: Size) -> Iterator[Detections]:
        """Yield each pyramid level's proposals, in pixels of `image` scaled to `output_size`."""
        for atlas, tiles in build_pyramid_atlases(image, _PNET_CELL_PIXELS, self._config):
            confidence_map, box_deltas = (output[0] for output in self._pnet(atlas[None]))
            for x, y, width, height in tiles:
                rows, columns = _get_output_slice(y, height), _get_output_slice(x, width)
                boxes, confidences = self._decode_peaks(
                    confidence_map[rows, columns], box_deltas[:, rows, columns]
                )
                scales = [output_size[0] / width, output_size[1] / height] * 2
                yield Detections.from_boxes(boxes * scales, confidences)

    def _decode_peaks(
        self, confidence_map: np.ndarray, box_deltas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes and confidences at local maxima. NMS would drop the other cells."""
        is_peak = confidence_map >= cv2.dilate(confidence_map, np.ones((3, 3)))
        rows, columns = np.nonzero(is_peak & (confidence_map > self._config.pnet_threshold))
        top_left = np.column_stack([columns, rows]) * _PNET_STRIDE
        cells = np.hstack([top_left, top_left + _PNET_CELL_PIXELS])
        boxes = (cells + box_deltas[:, rows, columns].T * _PNET_CELL_PIXELS).astype(np.float32)
        confidences = confidence_map[rows, columns]
        order = np.argsort(-confidences)[: self._config.max_proposals_per_level]
        return boxes[order], confidences[order]

    def _run_stage(
        self,
        session: InferenceSession,
        crop_window: Callable[[np.ndarray], np.ndarray],
        boxes_xyxy: np.ndarray,
        min_confidence: float,
    ) -> Detections:
        """Refine `boxes_xyxy` with R-Net or O-Net, and keep those above `min_confidence`."""
        if not len(boxes_xyxy):
            return NO_DETECTIONS
        windows, brightness = to_squares(boxes_xyxy), self._config.brightness
        images = np.stack([normalize_brightness(crop_window(box), brightness) for box in windows])
        batch_outputs = []
        for batch_size in self._config.batch_sizes:
            while len(images) >= batch_size:
                batch_outputs.append(session(images[:batch_size]))
                images = images[batch_size:]
        confidences, box_deltas, *onet_outputs = map(
            np.concatenate, zip(*batch_outputs, strict=True)
        )
        sides = windows[:, 2:3] - windows[:, :1]
        boxes = (windows + box_deltas * sides).astype(np.float32)
        if onet_outputs:
            fractions = onet_outputs[0].reshape(-1, 2, LANDMARK_COUNT).transpose(0, 2, 1)
            landmarks = windows[:, None, :2] + fractions * sides[:, None]
            faces = Detections(boxes, landmarks.astype(np.float32, order="C"), confidences)
        else:
            faces = Detections.from_boxes(boxes, confidences)
        return faces[confidences > min_confidence]


def build_pyramid_atlases(
    image: np.ndarray, min_side: int, config: MtcnnConfig = DEFAULT_VISION_CONFIG.mtcnn
) -> Iterator[tuple[np.ndarray, list[AtlasTile]]]:
    """Pack an image pyramid into at most two atlases, so that P-Net runs at most twice.

    Args:
        image: (height, width, 3) uint8, the first level.
        min_side: The shortest side of any level, in pixels.
        config: The scale between levels, and the height of an atlas.

    Yields:
        An atlas and its tiles: first `image` alone, then all smaller levels. Every tile starts at
        an even x and y, which aligns it with P-Net's stride.
    """
    levels = []
    while min(image.shape[:2]) >= min_side:
        levels.append(image)
        image = cv2.resize(image, (0, 0), fx=config.pyramid_scale, fy=config.pyramid_scale)
    for atlas_levels in filter(None, (levels[:1], levels[1:])):
        tiles = _pack_columns(atlas_levels, config.max_atlas_height * len(atlas_levels[0]))
        atlas_width = max(tile.x + tile.width for tile in tiles)
        atlas_height = max(tile.y + tile.height for tile in tiles)
        atlas = np.zeros((atlas_height, atlas_width, 3), np.uint8)
        for level, (x, y, width, height) in zip(atlas_levels, tiles, strict=True):
            atlas[y : y + height, x : x + width] = level
        yield atlas, tiles


def _pack_columns(levels: list[np.ndarray], max_height: float) -> list[AtlasTile]:
    tiles, x, y, next_column_x = [], 0, 0, 0
    for level in levels:
        height, width, _ = level.shape
        if y + height > max_height:
            x, y = next_column_x, 0
        tiles.append(AtlasTile(x, y, width, height))
        y += height + height % 2
        next_column_x = max(next_column_x, x + width + width % 2)
    return tiles


def _get_output_slice(start: int, length: int) -> slice:
    """Return the P-Net output cells that cover `length` input pixels from `start`."""
    return slice(
        start // _PNET_STRIDE, (start + length - _PNET_CELL_PIXELS + 1) // _PNET_STRIDE + 1
    )


def _is_in_roi(boxes_xyxy: np.ndarray, frame: Frame, roi_mask: np.ndarray) -> np.ndarray:
    fractions = compute_centers(boxes_xyxy) / [frame.display.width, frame.display.height]
    columns, rows = (fractions.clip(0, 0.999) * roi_mask.shape[::-1]).astype(int).T
    return roi_mask[rows, columns]


def _crop_rnet_input(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    side = max(round(window[2] - window[0]), 1)
    crop = cv2.getRectSubPix(image, (side, side), (compute_centers(window) - 0.5).tolist())
    return cv2.resize(crop, _RNET_INPUT_SIZE)
