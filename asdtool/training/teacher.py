"""Pseudo-labelling of unlabelled videos with teacher models, and screening of their sync."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from asdtool.asd.av_sync import AV_OFFSETS, IS_COMMON_OFFSET, compute_centered_similarities
from asdtool.asd.calibration import AsdLogits, compute_asd_log_odds
from asdtool.asd.crops import compute_crop_box
from asdtool.asd.tracks import EncodedTrack
from asdtool.config import Settings
from asdtool.fusion.config import DEFAULT_FUSION_CONFIG
from asdtool.media.frames import Frame
from asdtool.models.loading import LoadedCheckpoint
from asdtool.models.metadata import CROP_SIZE
from asdtool.pipeline.feature_extraction import extract_features
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.pipeline.track_scoring import score_tracks
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.examples import (
    CachedExample,
    CropRecorder,
    load_cached_examples,
    read_track_samples,
    save_arrays,
)
from asdtool.training.sampling import split_into_windows
from asdtool.utils.arrays import interpolate_rows, sigmoid
from asdtool.utils.boxes import compute_centers, compute_max_sides
from asdtool.utils.temporary_store import TemporaryStore
from asdtool.vision.detections import Detection
from asdtool.vision.mtcnn import Mtcnn
from asdtool.vision.tracking import TrackedFrame

logger = logging.getLogger(__name__)

_CROP_TYPE = "mouth"
_STORED_CROP_SCALE = 1.25  # the margin lets augmentation shift and rotate the crop
_STORED_CROP_SIZE = (round(CROP_SIZE * _STORED_CROP_SCALE),) * 2
_SECOND_DETECTOR_INTERVAL_TIMESTEPS = 5

_MIN_SYNC_SPEECH_TIMESTEPS = 2 * TIMESTEPS_PER_SECOND  # a track with less speech is not screened
_MAX_CORRECTABLE_OFFSET_TIMESTEPS = 3
# The best similarity at a correctable offset must reach this fraction of the best at any offset.
_MIN_RELATIVE_SIMILARITY = 0.8


class Teacher:
    """Labels the faces in unlabelled videos with the active speaker models in `models`."""

    def __init__(self, models: LoadedModels) -> None:
        self._models = models

    def load_examples(self, video: Path) -> list[CachedExample]:
        """Return one example per face track of `video`, or none if it has no audio."""
        components = self._models.model_set.component_models
        key = (components["scorer"], components["faces"], _CROP_TYPE)
        write_examples = partial(self._write_examples, video)
        return load_cached_examples(video, key, _STORED_CROP_SIZE, write_examples)

    @cached_property
    def _second_detector(self) -> Mtcnn:
        return Mtcnn(self._models.backend)

    def _write_examples(self, video: Path, directory: Path) -> None:
        recorder = CropRecorder(directory, _crop_with_margin)
        # By track id: rows of a timestep followed by the output of `_compute_detector_offset`.
        offset_rows: dict[int, list[np.ndarray]] = defaultdict(list)

        def record_frames(tracked_frames: Iterator[TrackedFrame]) -> Iterator[TrackedFrame]:
            for tracked_frame in recorder.record_crops(tracked_frames):
                step, faces = tracked_frame
                if step.timestep % _SECOND_DETECTOR_INTERVAL_TIMESTEPS == 0:
                    for track_id, face in faces.items():
                        refined = self._second_detector.refine_boxes(
                            step.frame, face.box_xyxy[None]
                        )
                        for box_xyxy in refined.boxes_xyxy:
                            offset = _compute_detector_offset(face.box_xyxy, box_xyxy)
                            offset_rows[track_id].append(np.append(step.timestep, offset))
                yield tracked_frame

        with TemporaryStore() as store:
            features = extract_features(
                video,
                self._models,
                Settings(),
                store,
                inspect_detections=record_frames,
                keep_tracks_whole=True,
            )
            if features.speech is None:
                return  # the teacher cannot label speech without audio
            scores = score_tracks(features, self._models)
            for track, track_features, logits in zip(
                features.tracks, scores.track_features, scores.logits, strict=True
            ):
                timesteps = recorder.timesteps[track.track_id]
                log_odds = self._average_log_odds(logits, track_features.sync_similarity)
                is_near_speech = features.speech.segments.is_near_speech(
                    track_features.audio_timesteps,
                    DEFAULT_FUSION_CONFIG.activity.max_pause_timesteps,
                )
                offsets = np.array(offset_rows[track.track_id] or [np.zeros(4)])
                save_arrays(
                    directory,
                    track.track_id,
                    targets=sigmoid(log_odds) * is_near_speech,
                    samples=read_track_samples(features.waveform, timesteps),
                    moves=interpolate_rows(np.array(timesteps), offsets[:, 0], offsets[:, 1:]),
                    embeddings=self._read_embeddings(track),
                )

    def _average_log_odds(
        self, logits: Sequence[AsdLogits], sync_similarity: np.ndarray | None
    ) -> np.ndarray:
        log_odds = [
            compute_asd_log_odds([model_logits], [calibration], sync_similarity)
            for model_logits, calibration in zip(logits, self._models.calibrations, strict=True)
        ]
        return np.mean(log_odds, axis=0)

    def _read_embeddings(self, track: EncodedTrack) -> np.ndarray:
        arrays = [track.lip_embeddings[model.name] for model in self._models.asd_models]
        return np.hstack(
            [array.read(track.start_timestep, track.stop_timestep) for array in arrays]
        )


def _crop_with_margin(frame: Frame, face: Detection) -> np.ndarray:
    crop_box = compute_crop_box(_CROP_TYPE, face.box_xyxy, _STORED_CROP_SCALE)
    return frame.to_gray(_STORED_CROP_SIZE, crop_box)


def _compute_detector_offset(first_box: np.ndarray, second_box: np.ndarray) -> np.ndarray:
    """Return the x and y shift, in crop sides, and the log scale between two face boxes' crops."""
    first, second = (compute_crop_box(_CROP_TYPE, box) for box in (first_box, second_box))
    side = compute_max_sides(first)
    shift = (compute_centers(second) - compute_centers(first)) / side
    return np.append(shift, np.log(compute_max_sides(second) / side))


def select_synchronized_examples(
    examples: Sequence[CachedExample], sync_model: LoadedCheckpoint
) -> list[CachedExample]:
    """Return `examples` with small audio-video offsets corrected, as `sync_model` measures them.

    An example is dropped, with a warning, if its offset is larger or if no offset fits.
    """
    is_correctable = np.abs(AV_OFFSETS) <= _MAX_CORRECTABLE_OFFSET_TIMESTEPS
    selected = []
    for example in examples:
        if example.targets.sum() < _MIN_SYNC_SPEECH_TIMESTEPS:
            selected.append(example)
            continue
        similarities = _sum_sync_similarities(example, sync_model)
        min_similarity = _MIN_RELATIVE_SIMILARITY * similarities[IS_COMMON_OFFSET].max()
        if similarities[is_correctable].max() >= min_similarity:
            offset = AV_OFFSETS[is_correctable][similarities[is_correctable].argmax()]
            selected.append(replace(example, av_offset_timesteps=int(offset)))
    if len(selected) < len(examples):
        logger.warning(
            "Skipped %d of %d tracks whose lip motion is not synchronized with the audio.",
            len(examples) - len(selected),
            len(examples),
        )
    return selected


def _sum_sync_similarities(example: CachedExample, sync_model: LoadedCheckpoint) -> np.ndarray:
    """Return the similarity at each of `AV_OFFSETS`, summed with the targets as weights."""
    totals = np.zeros(len(AV_OFFSETS))
    for window in split_into_windows([example]):
        crops = window.read_inference_crops(sync_model.input_size)
        mfcc = window.read_mfcc(margin_timesteps=AV_OFFSETS[-1])
        lip_embeddings = sync_model.visual(crops[None])[0][0]
        audio_embeddings = sync_model.audio(mfcc[None])[0][0]
        totals += window.targets @ compute_centered_similarities(lip_embeddings, audio_embeddings)
    return totals
