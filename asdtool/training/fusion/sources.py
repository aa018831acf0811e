"""The model-labelled single-speaker clips from which conversations are simulated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asdtool.config import Settings
from asdtool.datasets.labeled_tracks import LabeledTrack
from asdtool.intervals import Turn
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import Waveform, read_waveform
from asdtool.pipeline.feature_extraction import extract_features
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.pipeline.track_scoring import score_tracks
from asdtool.timebase import SAMPLES_PER_TIMESTEP, TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import fill_gaps, sigmoid
from asdtool.utils.boxes import compute_areas, to_squares
from asdtool.utils.temporary_store import TemporaryStore
from asdtool.vision.streaming import resample_video

FRAME_SIZE = (512, 288)  # the width and height of a scene, and of a simulated video
SPEECH_LEVEL = 0.08  # the RMS level of each clip's loud speech
_TALKER_SIDE = 256
_TALKER_CROP_SCALE = 2.0  # relative to the face box
_MAX_TALKER_SECONDS = 20
_MAX_SCENE_FACES = 8
_MAX_PAUSE_TIMESTEPS = 11  # a pause this short counts as speaking, as in most published labels
# A talker is rejected if the lips hardly move during its speech, or if a second voice overlaps it.
_MIN_SPEAKING_PROBABILITY = 0.3
_MAX_OVERLAP_FRACTION = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceClip:
    """Footage with at most one audible speaker.

    Attributes:
        person: The speaker's name, or that of the main face if nobody speaks.
        images_path: A NumPy file of (timesteps, height, width, 3) BGR images.
        timesteps: The rows of that file that belong to this clip.
        samples: (timesteps, SAMPLES_PER_TIMESTEP) audio, synchronized with the images.
        is_speech: (timesteps,) whether `person` speaks.
        boxes: (timesteps, faces, 4) in pixels, or NaN. The first face is that of `person`, and the
            others are silent.
        face_embedding: The unit embedding of the first face. None for a scene.
    """

    person: str
    images_path: Path
    timesteps: range
    samples: np.ndarray
    is_speech: np.ndarray
    boxes: np.ndarray
    face_embedding: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.timesteps)

    def load_images(self) -> np.ndarray:
        """Return the clip's images, memory-mapped."""
        images = np.asarray(np.load(self.images_path, mmap_mode="r"))
        return images[self.timesteps.start : self.timesteps.stop]


def prepare_talker(video: Path, images_path: Path, models: LoadedModels) -> SourceClip | None:
    """Crop the main face of `video` into `images_path`, and detect its speech.

    Returns:
        None if `video` has no face, or speech that does not come from that face alone.
    """
    with TemporaryStore() as store:
        features = extract_features(video, models, Settings(end=_MAX_TALKER_SECONDS), store)
        if not features.tracks:
            return None
        index = np.argmax([compute_areas(t.detections.boxes_xyxy).sum() for t in features.tracks])
        track, scored = features.tracks[index], score_tracks(features, models).track_features[index]
        audio_timesteps = np.arange(track.start_timestep, track.stop_timestep)
        audio_timesteps += int(np.median(scored.av_offsets))
        samples = np.zeros((len(audio_timesteps), SAMPLES_PER_TIMESTEP), np.float32)
        is_speech = np.zeros(len(audio_timesteps), bool)
        if features.waveform and features.speech and len(segments := features.speech.segments):
            is_speech = segments.find_indices(audio_timesteps) >= 0
            if (
                not is_speech.any()
                or sigmoid(scored.asd_log_odds[is_speech]).mean() < _MIN_SPEAKING_PROBABILITY
                or segments.lengths @ segments.is_overlap > _MAX_OVERLAP_FRACTION * is_speech.sum()
            ):
                return None
            # With a second detector, the labels can correct the segmentation model's misses.
            detected = models.voice_activity_detector.detect_speech(features.waveform)
            is_speech |= detected.find_indices(audio_timesteps) >= 0
            samples = _read_samples(features.waveform, audio_timesteps[0], len(audio_timesteps))
    boxes = track.detections.boxes_xyxy
    region = to_squares(np.median(boxes, axis=0), _TALKER_CROP_SCALE)
    timesteps = range(track.start_timestep, track.stop_timestep)
    _write_images(video, images_path, timesteps, (_TALKER_SIDE, _TALKER_SIDE), region)
    return SourceClip(
        person=video.stem,
        images_path=images_path,
        timesteps=range(len(timesteps)),
        samples=samples,
        is_speech=fill_gaps(is_speech, _MAX_PAUSE_TIMESTEPS),
        boxes=((boxes - np.tile(region[:2], 2)) * _TALKER_SIDE / (region[2] - region[0]))[:, None],
        face_embedding=track.face_embedding,
    )


def prepare_scenes(
    video: Path,
    images_path: Path,
    scenes: Sequence[Turn],
    turns: Sequence[Turn],
    faces: Sequence[LabeledTrack],
) -> Iterator[SourceClip]:
    """Yield a clip for each of the single-speaker `scenes` of `video`.

    Args:
        video: Edited footage.
        images_path: The file that receives its images.
        scenes: The extent and the speaker of each scene, in time order.
        turns: The speech.
        faces: The faces with speaking labels. A face that is unclear need not be among them.
    """
    timestep_count = int(scenes[-1].end * TIMESTEPS_PER_SECOND)
    _write_images(video, images_path, range(timestep_count), FRAME_SIZE)
    times = (np.arange(timestep_count) + 0.5) / TIMESTEPS_PER_SECOND
    is_speech = np.any([(turn.start <= times) & (times < turn.end) for turn in turns], axis=0)
    boxes = np.full((timestep_count, _MAX_SCENE_FACES, 4), np.nan)
    for face in faces:
        assert face.speaking is not None
        timesteps = (face.times * TIMESTEPS_PER_SECOND).round().astype(int)
        timesteps, rows = np.unique(timesteps.clip(max=timestep_count - 1), return_index=True)
        slots = 0 if face.speaking.any() else 1 + np.isnan(boxes[timesteps, 1:, 0]).argmax(axis=1)
        boxes[timesteps, slots] = face.to_pixel_boxes(*FRAME_SIZE)[rows]
    with TemporaryStore() as store:
        waveform = read_waveform(video, store)
        assert waveform is not None
        for scene in scenes:
            # The timesteps at both ends may show the adjacent scene.
            start, stop = times.searchsorted([scene.start, scene.end]) + np.array([1, -1])
            yield SourceClip(
                person=scene.person,
                images_path=images_path,
                timesteps=range(start, stop),
                samples=_read_samples(waveform, start, stop - start),
                is_speech=fill_gaps(is_speech[start:stop], _MAX_PAUSE_TIMESTEPS),
                boxes=boxes[start:stop],
            )


def _read_samples(waveform: Waveform, start_timestep: int, timestep_count: int) -> np.ndarray:
    start, stop = (np.array([0, timestep_count]) + start_timestep) * SAMPLES_PER_TIMESTEP
    samples = waveform.read(start, stop).reshape(timestep_count, -1)
    return (samples * SPEECH_LEVEL / np.percentile(samples.std(axis=1), 90)).astype(np.float32)


def _write_images(
    video: Path,
    images_path: Path,
    timesteps: range,
    size: tuple[int, int],
    region: np.ndarray | None = None,
) -> None:
    images = np.lib.format.open_memmap(
        images_path, "w+", np.uint8, (len(timesteps), *size[::-1], 3)
    )
    with VideoReader(video) as reader:
        frames = reader.read_frames(end_seconds=(timesteps.stop + 1) / TIMESTEPS_PER_SECOND)
        for step in resample_video(frames):
            if step.timestep in timesteps:
                images[step.timestep - timesteps.start] = step.frame.to_bgr(size, region)
    images.flush()
