"""Training examples, and the on-disk cache that holds them.

An example is one face track, resampled to timesteps. The cache has one directory for each video and
each set of extraction options. For every track id N in its `tracks.json`, it holds `N.crops` (raw
uint8) and float16 arrays named `N.<name>.npy`:

    targets     (timesteps,) probability of speaking, or the class index of a clip
    samples     the audio, with `_AUDIO_MARGIN_SAMPLES` before and after the track
    yaw         (timesteps,) degrees; labelled videos only
    moves       (timesteps, 3) offsets to a second detector's crops; unlabelled videos only
    embeddings  (timesteps, dimensions) the teacher's lip embeddings; unlabelled videos only

These names and the cache keys are those of existing caches, so changing one invalidates them.
"""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from asdtool.asd.crops import crop_face, get_crop_shape
from asdtool.datasets.preprocessed_ava import PreprocessedTrack
from asdtool.media.frames import Frame
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import Waveform, read_waveform
from asdtool.models.cache import get_examples_directory
from asdtool.models.metadata import CROP_SIZE, CheckpointMetadata
from asdtool.pipeline.label_pairing import LabeledVideo
from asdtool.timebase import (
    MAX_COMMON_AV_OFFSET_TIMESTEPS,
    SAMPLES_PER_TIMESTEP,
    TIMESTEPS_PER_SECOND,
)
from asdtool.utils.files import compute_fingerprint, compute_sha256, write_atomically
from asdtool.utils.temporary_store import TemporaryStore
from asdtool.vision.alignment import estimate_yaw_degrees
from asdtool.vision.detections import Detection
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.given_boxes import GivenBoxes, add_landmarks
from asdtool.vision.resampling import FrameResampler
from asdtool.vision.streaming import resample_video, stream_tracked_frames
from asdtool.vision.tracking import TrackedFrame

logger = logging.getLogger(__name__)

_CACHE_LAYOUT_VERSION = 1
_AUDIO_MARGIN_SAMPLES = 2 * MAX_COMMON_AV_OFFSET_TIMESTEPS * SAMPLES_PER_TIMESTEP


class Example(Protocol):
    """One face track with its audio and its training targets."""

    @property
    def video_id(self) -> str:
        """The source video. All examples of one video stay on the same side of a split."""

    @property
    def targets(self) -> np.ndarray:
        """(timesteps,) probability of speaking audibly."""

    def read_crops(self, timesteps: np.ndarray) -> np.ndarray:
        """Return (len(timesteps), side, side) uint8 crops. Colour crops add a channel axis."""

    def read_samples(self, start: int, stop: int) -> np.ndarray:
        """Return (stop - start,) samples, indexed from timestep 0. Missing samples are zero."""


@dataclass(frozen=True, eq=False)
class CachedExample:
    """An `Example` that reads memory-mapped files in the cache.

    Attributes:
        video_id: See `Example`.
        path_stem: The common path of the track's files, without a suffix.
        crop_shape: The shape of one stored crop.
        targets: See `Example`.
        av_offset_timesteps: The delay of the audio, which `read_samples` compensates.
    """

    video_id: str
    path_stem: Path
    crop_shape: tuple[int, ...]
    targets: np.ndarray
    av_offset_timesteps: int = 0

    def read_crops(self, timesteps: np.ndarray) -> np.ndarray:
        return _map_file(self.path_stem, ".crops").reshape(-1, *self.crop_shape)[timesteps]

    def read_samples(self, start: int, stop: int) -> np.ndarray:
        shift = _AUDIO_MARGIN_SAMPLES + self.av_offset_timesteps * SAMPLES_PER_TIMESTEP
        stored = self.load_array("samples")
        samples = np.zeros(stop - start, np.float32)
        first, last = np.clip([start + shift, stop + shift], 0, len(stored))
        samples[first - start - shift : last - start - shift] = stored[first:last]
        return samples

    def load_array(self, name: str) -> np.ndarray:
        """Return the read-only float16 array that `save_arrays` stored under `name`."""
        return _map_file(self.path_stem, f".{name}.npy")


@lru_cache(maxsize=200)  # each memory map holds a file descriptor
def _map_file(path_stem: Path, suffix: str) -> np.ndarray:
    path = path_stem.with_suffix(suffix)
    return np.asarray(np.memmap(path, np.uint8, "r") if suffix == ".crops" else np.load(path, "r"))


class PreprocessedExample:
    """An `Example` that reads `track` from the preprocessed AVA layout, which needs no cache."""

    def __init__(self, track: PreprocessedTrack) -> None:
        self._track = track
        self.video_id = track.video_id
        frame_count = len(track.speaking)
        timesteps = np.arange(max(1, int(frame_count * TIMESTEPS_PER_SECOND / track.frame_rate)))
        frame_indices = (timesteps * track.frame_rate / TIMESTEPS_PER_SECOND).round().astype(int)
        self._frame_indices = frame_indices.clip(max=frame_count - 1)
        self.targets = track.speaking[self._frame_indices].astype(np.float32)

    def read_crops(self, timesteps: np.ndarray) -> np.ndarray:
        indices = self._frame_indices[timesteps]
        return self._track.read_crops(indices.min(), indices.max() + 1)[indices - indices.min()]

    def read_samples(self, start: int, stop: int) -> np.ndarray:
        with TemporaryStore() as store:
            waveform = read_waveform(self._track.audio_path, store)
            return waveform.read(start, stop) if waveform else np.zeros(stop - start, np.float32)


class CropRecorder:
    """Writes each track's crops to its file in `directory` while the frames stream through.

    Args:
        directory: The video's cache directory.
        extract_crop: Returns the uint8 crop of one face in one frame.

    Attributes:
        timesteps: The recorded range of timesteps, by track id.
    """

    def __init__(
        self, directory: Path, extract_crop: Callable[[Frame, Detection], np.ndarray]
    ) -> None:
        self._directory = directory
        self._extract_crop = extract_crop
        self.timesteps: dict[int, range] = {}

    def record_crops(self, tracked_frames: Iterator[TrackedFrame]) -> Iterator[TrackedFrame]:
        """Yield `tracked_frames` unchanged, after writing the crops of each."""
        files: dict[int, BinaryIO] = {}
        try:
            for tracked_frame in tracked_frames:
                step, faces = tracked_frame
                for track_id in files.keys() - faces.keys():
                    files.pop(track_id).close()
                for track_id, face in faces.items():
                    if track_id not in files:
                        files[track_id] = (self._directory / f"{track_id}.crops").open("wb")
                        self.timesteps[track_id] = range(step.timestep, step.timestep)
                    files[track_id].write(self._extract_crop(step.frame, face).tobytes())
                    start_timestep = self.timesteps[track_id].start
                    self.timesteps[track_id] = range(start_timestep, step.timestep + 1)
                yield tracked_frame
        finally:
            for file in files.values():
                file.close()


def read_track_samples(waveform: Waveform | None, timesteps: range) -> np.ndarray:
    """Return the `samples` array to cache for a track, margins included; one zero without audio."""
    if not waveform:
        return np.zeros(1)
    start, stop = timesteps.start * SAMPLES_PER_TIMESTEP, timesteps.stop * SAMPLES_PER_TIMESTEP
    return waveform.read(start - _AUDIO_MARGIN_SAMPLES, stop + _AUDIO_MARGIN_SAMPLES)


def save_arrays(directory: Path, track_id: int, **arrays: np.ndarray) -> None:
    """Save each of `arrays` as float16 in `directory`, under `track_id` and its keyword."""
    for name, array in arrays.items():
        np.save(directory / f"{track_id}.{name}.npy", array.astype(np.float16))


def load_cached_examples(
    video: Path,
    options_key: tuple[object, ...],
    crop_shape: tuple[int, ...],
    write_examples: Callable[[Path], None],
) -> list[CachedExample]:
    """Return the examples of `video`, extracting them only if they are not cached.

    Args:
        video: The source video, which is identified by its content and its stem.
        options_key: Every other input of `write_examples`. Its `repr` is hashed.
        crop_shape: The shape of one stored crop.
        write_examples: Writes the files of all tracks into the directory that it receives.
    """
    key = repr((_CACHE_LAYOUT_VERSION, compute_fingerprint(video), video.stem, options_key))
    directory = get_examples_directory() / hashlib.sha256(key.encode()).hexdigest()[:24]
    index_path = directory / "tracks.json"  # written last, so an interrupted extraction is redone
    if not index_path.is_file():
        logger.debug("Extracting the examples of %s into %s.", video, directory)
        directory.mkdir(parents=True, exist_ok=True)
        write_examples(directory)
        track_ids = sorted(int(path.name.split(".")[0]) for path in directory.glob("*.targets.npy"))
        with write_atomically(index_path) as temporary_path:
            temporary_path.write_text(json.dumps(track_ids))
    return [
        CachedExample(
            str(video),
            directory / str(track_id),
            crop_shape,
            np.load(directory / f"{track_id}.targets.npy").astype(np.float32),
        )
        for track_id in json.loads(index_path.read_text())
    ]


def load_labeled_examples(
    labeled: LabeledVideo, metadata: CheckpointMetadata, detector: FaceDetector | None = None
) -> list[CachedExample]:
    """Return the examples for the labelled tracks of one video.

    Args:
        labeled: The video and its labels.
        metadata: Supplies the crop type and the input size.
        detector: Finds landmarks in the labelled boxes, for aligned crops and yaw. Its class name
            is part of the cache key. None: yaw is NaN.
    """
    crop_shape = get_crop_shape(metadata.crop, metadata.shape.input_size)

    def write_examples(directory: Path) -> None:
        given_boxes, landmarks = GivenBoxes(labeled.tracks), defaultdict(list)
        recorder = CropRecorder(directory, partial(crop_face, metadata.crop, side=crop_shape[0]))
        with (
            VideoReader(labeled.video) as reader,
            stream_tracked_frames(reader, given_boxes.track_faces, FrameResampler()) as frames,
        ):
            tracked_frames = add_landmarks(frames, detector) if detector else frames
            for _, faces in recorder.record_crops(tracked_frames):
                for track_id, face in faces.items():
                    landmarks[track_id].append(face.landmarks)
        with TemporaryStore() as store:
            waveform = read_waveform(labeled.video, store)
            for track_id, timesteps in recorder.timesteps.items():
                track = given_boxes.source_tracks[track_id]
                assert track.speaking is not None
                times = np.array(timesteps) / TIMESTEPS_PER_SECOND
                save_arrays(
                    directory,
                    track_id,
                    targets=np.interp(times, track.times, track.speaking) >= 0.5,
                    samples=read_track_samples(waveform, timesteps),
                    yaw=estimate_yaw_degrees(np.array(landmarks[track_id])),
                )

    key = (compute_sha256(labeled.label_path), metadata.crop, crop_shape, type(detector).__name__)
    return load_cached_examples(labeled.video, key, crop_shape, write_examples)


def load_clip_example(video: Path, class_index: int) -> CachedExample:
    """Return the example for a `video` that is already cropped to one face of `class_index`."""
    crop_size = (CROP_SIZE, CROP_SIZE)

    def write_examples(directory: Path) -> None:
        timestep_count = 0
        with VideoReader(video) as reader, (directory / "0.crops").open("wb") as file:
            for step in resample_video(reader.read_frames()):
                file.write(step.frame.to_gray(crop_size).tobytes())
                timestep_count += 1
        save_arrays(directory, 0, targets=np.full(timestep_count, class_index))

    return load_cached_examples(video, ("clip", class_index), crop_size, write_examples)[0]
