"""AVA as LR-ASD and TalkNet preprocess it: a track list, a JPEG per face and a WAV per track."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
lazy import cv2

from asdtool.errors import InputError, ParseError
from asdtool.models.metadata import CROP_SIZE
from asdtool.utils.table import TableSchema, read_table

_YOUTUBE_ID_LENGTH = 11
_TRACK_LIST_SCHEMA = TableSchema(
    columns=("entity_id", "frames", "fps", "labels"),
    numeric_columns=("frames", "fps"),
    text_columns=("entity_id", "labels"),
    delimiters="\t;",  # commas separate the labels within their field
)


@dataclass(frozen=True, eq=False)
class PreprocessedTrack:
    """One face track. Its images are listed and read on demand.

    Attributes:
        name: AVA's entity id.
        video_id: The YouTube id of the video.
        frame_rate: Frames per second.
        speaking: (frames,) True where the face speaks audibly.
        image_directory: Contains one `<seconds>.jpg` for each frame.
        audio_path: A 16 kHz WAV file that spans the first frame to the last.
    """

    name: str
    video_id: str
    frame_rate: float
    speaking: np.ndarray
    image_directory: Path
    audio_path: Path

    @property
    def times(self) -> np.ndarray:
        """The (frames,) times in the video, in seconds."""
        return self._image_stems.astype(float)

    def iter_faces(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield the greyscale images of the frames `start:stop`, at their size in the video."""
        for stem in self._image_stems[start:stop]:
            path = self.image_directory / f"{stem}.jpg"
            image = cv2.imread(str(path))
            if image is None:
                raise InputError(f"{path}: not a readable image.")
            yield cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)

    def read_crops(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return the frames `start:stop` as (frames, CROP_SIZE, CROP_SIZE) uint8 model input."""
        return np.stack([resize_face_crop(face) for face in self.iter_faces(start, stop)])

    @cached_property
    def _image_stems(self) -> np.ndarray:
        directory, label_count = self.image_directory, len(self.speaking)
        stems = [path.stem for path in directory.glob("*.jpg") if not path.name.startswith(".")]
        if len(stems) < label_count:
            raise InputError(f"{directory}: {len(stems)} images for {label_count} labels.")
        try:
            return np.array(sorted(stems, key=float)[:label_count])
        except ValueError as error:
            raise InputError(f"{directory}: an image's name is not a time in seconds.") from error


def resize_face_crop(face: np.ndarray) -> np.ndarray:
    """Resize `face` to a `CROP_SIZE` square without antialiasing, as LR-ASD's data loader does."""
    return cv2.resize(face, (CROP_SIZE, CROP_SIZE))


def is_preprocessed_ava(root: Path) -> bool:
    """Return whether the directory `root` has the layout of preprocessed AVA."""
    return (root / "clips_videos").is_dir() and (root / "csv").is_dir()


def read_preprocessed_ava(root: Path, split: str) -> Iterator[PreprocessedTrack]:
    """Yield the tracks under `root` in list order. `split` is "train", "val" or "test".

    Raises:
        InputError: During iteration, if the track list is missing or invalid.
    """
    path = root / "csv" / f"{split}_loader.csv"
    description = "a list of tracks (entity id, frames, fps, labels)"
    table = read_table(path, [_TRACK_LIST_SCHEMA], description)
    table.reject_rows(table.numeric_columns["fps"] <= 0, "fps must be above 0")
    for line_number, name, frame_count, frame_rate, label_list in zip(
        table.line_numbers,
        table.get_strings("entity_id"),
        table.numeric_columns["frames"],
        table.numeric_columns["fps"],
        table.get_strings("labels"),
        strict=True,
    ):
        labels = label_list.strip("[]").replace(",", " ").split()
        if not labels or len(labels) != frame_count:
            raise ParseError(path, line_number, f"{len(labels)} labels for {frame_count:g} frames")
        if not set(labels) <= {"0", "1", "2"}:
            raise ParseError(path, line_number, "a label is not 0, 1 (audible) or 2 (not audible)")
        video_id = name[:_YOUTUBE_ID_LENGTH]
        yield PreprocessedTrack(
            name=name,
            video_id=video_id,
            frame_rate=float(frame_rate),
            speaking=np.array(labels) == "1",
            image_directory=root / "clips_videos" / split / video_id / name,
            audio_path=root / "clips_audios" / split / video_id / f"{name}.wav",
        )
