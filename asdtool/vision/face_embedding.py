"""Face embedders: a pretrained re-identification model, and a hand-crafted fallback."""

from functools import cache
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from asdtool.media.frames import PADDING_GRAY, Frame
from asdtool.models.backends.base import InferenceBackend, LazySession, ModelFile
from asdtool.utils.arrays import l2_normalize
from asdtool.vision.alignment import align_face
from asdtool.vision.config import DEFAULT_VISION_CONFIG, FaceEmbeddingConfig
from asdtool.vision.detections import Detection

_REID_INPUT_PIXELS = 128

# The template of the appearance descriptor. Regions are slices of its aligned crop.
_APPEARANCE_CROP_PIXELS = 96
_APPEARANCE_ZOOM_OUT = 3.0
_TEXTURE_REGION = np.s_[30:68, 34:62]
_TEXTURE_WEIGHT = 1.5
_COLOR_REGIONS_AND_WEIGHTS = (
    (np.s_[72:94:2, 24:72:2], 1.0),  # clothes
    (np.s_[22:38:2, 36:60:2], 0.7),  # hair
    (np.s_[42:64:2, 38:58:2], 0.5),  # skin
)
# For each Lab channel: the histogram's bin centres, and the standard deviation of its kernel.
_LAB_BINS = (
    (np.linspace(10, 240, 6), 30),
    (np.linspace(92, 172, 7), 8),
    (np.linspace(88, 178, 7), 9),
)


class FaceEmbedder(Protocol):
    """Maps a face to a vector whose cosine similarity indicates identity.

    Attributes:
        same_person_similarity: The lowest similarity between two tracks of one person.
        different_person_similarity: Below this, two high-quality crops show different people.
        crops_per_segment: The number of crops whose embeddings are averaged for a track segment.
    """

    same_person_similarity: float
    different_person_similarity: float
    crops_per_segment: int

    def crop_face(self, frame: Frame, face: Detection) -> np.ndarray:
        """Return the input of `embed_crop`. This must be cheap, because most crops are dropped."""

    def embed_crop(self, crop: np.ndarray) -> np.ndarray:
        """Return the (dimensions,) embedding of `crop`, which need not be normalized."""

    def load_model(self) -> None:
        """Load what the first `embed_crop` would otherwise wait for."""


class ReidEmbedder:
    """A `FaceEmbedder` that runs Intel's face-reidentification-retail-0095."""

    def __init__(
        self,
        backend: InferenceBackend,
        model_path: Path,
        weights_path: Path,
        config: FaceEmbeddingConfig = DEFAULT_VISION_CONFIG.reid_embedding,
    ) -> None:
        self.same_person_similarity = config.same_person_similarity
        self.different_person_similarity = config.different_person_similarity
        self.crops_per_segment = config.crops_per_segment
        model_file = ModelFile(model_path, weights_path, has_image_input=True, allow_bf16=True)
        self._session = LazySession(backend.load_file, model_file)

    def crop_face(self, frame: Frame, face: Detection) -> np.ndarray:
        """Return the aligned face: (128, 128, 3) BGR."""
        return align_face(frame, face, _REID_INPUT_PIXELS)

    def embed_crop(self, crop: np.ndarray) -> np.ndarray:
        """See `FaceEmbedder.embed_crop`."""
        return self._session(crop[None])[0].ravel()

    def load_model(self) -> None:
        """See `FaceEmbedder.load_model`."""
        self._session.load()


class AppearanceEmbedder:
    """A `FaceEmbedder` without a model: facial texture, and colours of clothes, hair and skin."""

    def __init__(
        self, config: FaceEmbeddingConfig = DEFAULT_VISION_CONFIG.appearance_embedding
    ) -> None:
        self.same_person_similarity = config.same_person_similarity
        self.different_person_similarity = config.different_person_similarity
        self.crops_per_segment = config.crops_per_segment

    def crop_face(self, frame: Frame, face: Detection) -> np.ndarray:
        """Return the aligned head and shoulders: (96, 96, 3) BGR."""
        return align_face(frame, face, _APPEARANCE_CROP_PIXELS, _APPEARANCE_ZOOM_OUT)

    def embed_crop(self, crop: np.ndarray) -> np.ndarray:
        """See `FaceEmbedder.embed_crop`."""
        lab = cv2.cvtColor(crop, cv2.COLOR_BGR2Lab)
        is_in_frame = cv2.inRange(crop, (PADDING_GRAY - 1,) * 3, (PADDING_GRAY + 1,) * 3) == 0
        histograms = (
            weight * _compute_color_histogram(lab[region][is_in_frame[region]])
            for region, weight in _COLOR_REGIONS_AND_WEIGHTS
        )
        return np.hstack([_TEXTURE_WEIGHT * _compute_texture_descriptor(crop), *histograms])

    def load_model(self) -> None:
        """See `FaceEmbedder.load_model`."""
        _build_bin_weights()


def _compute_texture_descriptor(crop: np.ndarray) -> np.ndarray:
    """Return a difference of Gaussians that is invariant to illumination and to mirroring."""
    log_luma = np.log(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) + 10.0)
    band_pass = cv2.GaussianBlur(log_luma, (0, 0), 0.8) - cv2.GaussianBlur(log_luma, (0, 0), 3)
    texture = band_pass[_TEXTURE_REGION]
    texture = texture + texture[:, ::-1]
    return l2_normalize(np.tanh(texture / (texture.std() + 1e-6)).ravel())


def _compute_color_histogram(lab_pixels: np.ndarray) -> np.ndarray:
    """Return the square root of a soft 3-D histogram, so that cosines measure overlap."""
    l_weights, a_weights, b_weights = (
        table[values] for table, values in zip(_build_bin_weights(), lab_pixels.T, strict=True)
    )
    return l2_normalize(np.sqrt((l_weights.T[:, None] * a_weights.T) @ b_weights).ravel())


@cache
def _build_bin_weights() -> list[np.ndarray]:
    """Return a (256, bins) soft assignment of values to bins for each Lab channel."""
    values = np.arange(256)[:, None]
    tables = [np.exp(-(((values - centers) / std) ** 2) / 2) + 1e-30 for centers, std in _LAB_BINS]
    return [table / table.sum(axis=1, keepdims=True) for table in tables]
