"""Clips of labelled tracks as the LR-ASD authors prepare them.

A crop is the unpadded labelled box, and a clip keeps the frame rate of its labels.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asdtool.datasets.preprocessed_ava import PreprocessedTrack, resize_face_crop
from asdtool.errors import InputError
from asdtool.media.frames import Frame
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import read_waveform
from asdtool.models.metadata import CROP_SIZE
from asdtool.pipeline.label_pairing import LabeledVideo, check_labels_fit_video
from asdtool.timebase import SAMPLE_RATE
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore

# One minute at 30 fps. AVA's tracks last up to 10 s; longer tracks are split to bound memory.
MAX_CLIP_FRAMES = 1800
# A track is split at longer gaps, because evenly spaced audio frames would lose synchronization.
_MAX_GAP_SECONDS = 0.5
_DECODE_MARGIN_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class LabeledClip:
    """A contiguous run of frames from one labelled track.

    Attributes:
        times: (frames,) seconds.
        frame_rate: Frames per second.
        speaking: (frames,) reference labels.
        widths: (frames,) width of the face in the source video, in pixels.
        crops: (frames, CROP_SIZE, CROP_SIZE) greyscale values from 0 to 255.
        samples: The audio from the first frame to the last, without level normalization.
    """

    times: np.ndarray
    frame_rate: float
    speaking: np.ndarray
    widths: np.ndarray
    crops: np.ndarray
    samples: np.ndarray


def read_preprocessed_clips(tracks: Iterable[PreprocessedTrack]) -> Iterator[LabeledClip]:
    """Yield the clips of `tracks` from the preprocessed AVA layout."""
    for track in tracks:
        with TemporaryStore() as store:
            samples, times = _read_samples(track.audio_path, store), track.times
            for start in range(0, len(times), MAX_CLIP_FRAMES):
                stop = start + MAX_CLIP_FRAMES
                faces = track.iter_faces(start, stop)
                widths, crops = zip(
                    *((face.shape[1], resize_face_crop(face)) for face in faces), strict=True
                )
                start_sample, stop_sample = (
                    min(round(frame_index / track.frame_rate * SAMPLE_RATE), samples.stop)
                    for frame_index in (start, stop)
                )
                yield LabeledClip(
                    times[start:stop],
                    track.frame_rate,
                    track.speaking[start:stop],
                    np.array(widths),
                    np.stack(crops),
                    samples.read(start_sample, stop_sample)[:, 0],
                )


def extract_video_clips(labeled: LabeledVideo) -> Iterator[LabeledClip]:
    """Yield the clips of every track in `labeled`, after decoding its video once.

    Raises:
        InputError: The video has no audio or is corrupt, or the labels do not fit it.
    """
    check_labels_fit_video(labeled)
    tracks = labeled.tracks
    times = np.concatenate([track.times for track in tracks])
    start_seconds = max(times.min() - _DECODE_MARGIN_SECONDS, 0)
    end_seconds = times.max() + _DECODE_MARGIN_SECONDS
    with TemporaryStore() as store, VideoReader(labeled.video) as reader:
        samples = _read_samples(labeled.video, store, start_seconds, end_seconds)
        crops = DiskBackedArray(store, CROP_SIZE * CROP_SIZE, np.uint8)  # in time order
        widths, boxes = np.zeros(len(times), int), None
        time_order = np.argsort(times, kind="stable")
        crop_indices = np.argsort(time_order)  # for each label
        frames = _iter_nearest_frames(
            reader.read_frames(start_seconds, end_seconds), times[time_order]
        )
        for crop_index, (label_index, frame) in enumerate(zip(time_order, frames, strict=True)):
            if boxes is None:
                frame_size = frame.display.width, frame.display.height
                boxes = np.concatenate([track.to_pixel_boxes(*frame_size) for track in tracks])
            face = _crop_box(frame, boxes[label_index])
            widths[label_index] = face.shape[1]
            crops.write(crop_index, resize_face_crop(face).reshape(1, -1))
        if reader.decode_error:
            raise InputError(f"{labeled.video}: {reader.decode_error}.")

        speaking = np.concatenate([track.speaking for track in tracks])
        for indices in _split_into_clips([track.times for track in tracks]):
            first_time, last_time = times[indices[[0, -1]]]
            frame_rate = reader.nominal_frame_rate
            if len(indices) > 1:
                frame_rate = (len(indices) - 1) / (last_time - first_time)
            yield LabeledClip(
                times[indices],
                frame_rate,
                speaking[indices],
                widths[indices],
                np.stack([_read_crop(crops, index) for index in crop_indices[indices]]),
                samples.read(int(first_time * SAMPLE_RATE), int(last_time * SAMPLE_RATE))[:, 0],
            )


def _read_samples(
    path: Path,
    store: TemporaryStore,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
) -> DiskBackedArray:
    waveform = read_waveform(path, store, start_seconds=start_seconds, end_seconds=end_seconds)
    if waveform is None:
        raise InputError(f"{path}: the file has no audio, which the paper's protocol needs.")
    return waveform.samples


def _iter_nearest_frames(frames: Iterator[Frame], sorted_times: np.ndarray) -> Iterator[Frame]:
    candidates = deque([next(frames)], maxlen=2)
    for time in sorted_times:
        while candidates[-1].time_seconds < time and (frame := next(frames, None)):
            candidates.append(frame)
        yield min(candidates, key=lambda candidate: abs(candidate.time_seconds - time))


def _crop_box(frame: Frame, box_xyxy: np.ndarray) -> np.ndarray:
    """Return the unscaled greyscale pixels of `box_xyxy`, truncated and clipped to the frame."""
    frame_size = np.array([frame.display.width, frame.display.height])
    top_left = box_xyxy[:2].astype(int).clip(0, frame_size - 1)
    bottom_right = box_xyxy[2:].astype(int).clip(top_left + 1, frame_size)
    crop_size = tuple((bottom_right - top_left).tolist())
    return frame.to_gray(crop_size, np.concatenate([top_left, bottom_right]))


def _read_crop(crops: DiskBackedArray, index: int) -> np.ndarray:
    return crops.read(index, index + 1).astype(np.uint8).reshape(CROP_SIZE, CROP_SIZE)


def _split_into_clips(track_times: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each clip's indices into the concatenation of `track_times`."""
    track_start = 0
    for times in track_times:
        indices = track_start + np.arange(len(times))
        for run in np.split(indices, np.flatnonzero(np.diff(times) > _MAX_GAP_SECONDS) + 1):
            yield from np.split(run, range(MAX_CLIP_FRAMES, len(run), MAX_CLIP_FRAMES))
        track_start += len(times)
