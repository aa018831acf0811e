"""Reading named face embeddings from a directory of enrolment photos."""

from pathlib import Path

import numpy as np

from asdtool.errors import InputError
from asdtool.media.frames import read_image
from asdtool.result import OFFSCREEN
from asdtool.utils.arrays import l2_normalize
from asdtool.utils.boxes import compute_areas
from asdtool.vision.config import DEFAULT_VISION_CONFIG, EnrolmentConfig
from asdtool.vision.face_clustering import EnrolledFace
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.face_embedding import FaceEmbedder

# HEIC cannot be decoded. It is listed so that such a file causes an error and is not skipped.
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic")


def read_enrolment(
    directory: Path,
    detector: FaceDetector,
    embedder: FaceEmbedder,
    config: EnrolmentConfig = DEFAULT_VISION_CONFIG.enrolment,
) -> list[EnrolledFace]:
    """Embed each photo in `directory`. Both `Ada.jpg` and `Ada/any.jpg` enrol a person named Ada.

    Returns:
        One entry per photo, sorted by path. Hidden files and directories are skipped.

    Raises:
        InputError: There are no photos, a name is reserved, or a photo is unreadable or does not
            show exactly one dominant face.
    """
    paths = [
        path
        for path in sorted([*directory.glob("*"), *directory.glob("*/*")])
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    if not paths:
        raise InputError(
            f"{directory}: no enrolment photos found. "
            "Name each photo after its person, such as Ada.jpg."
        )
    enrolled_faces = []
    for path in paths:
        name = (path.stem if path.parent == directory else path.parent.name).strip()
        if name in ("", OFFSCREEN):
            raise InputError(f"{path}: {name!r} cannot be a person's name.")
        enrolled_faces.append(EnrolledFace(name, _embed_photo(path, detector, embedder, config)))
    return enrolled_faces


def _embed_photo(
    path: Path, detector: FaceDetector, embedder: FaceEmbedder, config: EnrolmentConfig
) -> np.ndarray:
    frame = read_image(path)
    sides = np.array([frame.display.width, frame.display.height])
    width, height = np.ceil(sides * config.search_pixels / sides.max()).astype(int).tolist()
    candidates = detector.detect_faces(frame, None, (width, height))
    faces = detector.refine_boxes(frame, candidates.boxes_xyxy)
    faces = faces[faces.confidences >= detector.track_init_threshold]
    if not len(faces):
        raise InputError(f"{path}: no face was found in the photo.")
    areas = compute_areas(faces.boxes_xyxy)
    if (areas > config.max_background_face_fraction * areas.max()).sum() > 1:
        raise InputError(f"{path}: the photo shows several faces; crop it to one.")
    return l2_normalize(embedder.embed_crop(embedder.crop_face(frame, faces[areas.argmax()])))
