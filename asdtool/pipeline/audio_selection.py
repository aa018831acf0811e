"""The first stage: selecting the audio, with lip sync deciding between conflicting sources."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from asdtool.asd.audio_encoder import AudioEncoder
from asdtool.asd.av_sync import AV_OFFSETS, IS_COMMON_OFFSET, iterate_offset_similarities
from asdtool.asd.cascade import Cascade
from asdtool.asd.track_builder import TrackBuilder
from asdtool.asd.tracks import SYNC_MODEL_KEY, EncodedTrack
from asdtool.audio.source_selection import (
    SourceConflict,
    mix_selected_sources,
    open_audio_candidates,
)
from asdtool.config import AnalysisConfig
from asdtool.errors import InputError, NoVideoStreamError
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import Waveform
from asdtool.pipeline.config import DEFAULT_PIPELINE_CONFIG, PipelineConfig
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.concurrency import BoundedThreadPool
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore
from asdtool.vision.resampling import FrameResampler
from asdtool.vision.streaming import stream_tracked_frames
from asdtool.vision.tracking import track_faces

logger = logging.getLogger(__name__)


def select_audio(
    path: Path,
    models: LoadedModels,
    settings: AnalysisConfig,
    store: TemporaryStore,
    progress: ProgressCallback = ignore_progress,
    config: PipelineConfig = DEFAULT_PIPELINE_CONFIG,
) -> Waveform | None:
    """Return the audio to analyse for the video at `path`, held in `store`; None without any."""
    if settings.visual_only:
        return None
    detector, embedder = models.voice_activity_detector, models.speaker_embedder
    with open_audio_candidates(
        path, settings, store, detector, embedder, progress, config.audio
    ) as candidates:
        conflict = candidates.conflict
        is_selected = select_sources_by_lip_sync(path, models, conflict, config) if conflict else []
        return mix_selected_sources(candidates, store, is_selected, config.audio.source_selection)


def select_sources_by_lip_sync(
    video_path: Path,
    models: LoadedModels,
    conflict: SourceConflict,
    config: PipelineConfig = DEFAULT_PIPELINE_CONFIG,
) -> list[bool]:
    """Compare the faces in the excerpts of `conflict` with each group of sources.

    Returns:
        For each group, whether some face is clearly better synchronized with it than with the
        others. All are True if `video_path` has no video stream, because then none is a dub.
    """
    thresholds = config.lip_sync_selection
    is_selected = np.zeros(len(conflict.waveforms), bool)
    for timesteps in conflict.excerpts:
        try:
            scores = _score_excerpt(video_path, models, conflict.waveforms, timesteps, config)
        except NoVideoStreamError:
            return [True] * len(is_selected)
        except InputError:  # the excerpt has no frames; the main pass reports any decode error
            continue
        logger.debug("Lip sync scores by face and source group: %s", scores.round(1).tolist())
        second_best = np.sort(scores)[:, -2:-1]
        min_scores = np.maximum(second_best + thresholds.min_margin, thresholds.min_sync_score)
        is_selected |= (scores >= min_scores).any(axis=0)
        if is_selected.all():
            break
    return is_selected.tolist()


def _score_excerpt(
    video_path: Path,
    models: LoadedModels,
    waveforms: Sequence[Waveform],
    timesteps: np.ndarray,
    config: PipelineConfig,
) -> np.ndarray:
    """Return (tracks, waveforms) sync scores over the sorted `timesteps`."""
    excerpt, sync_models = (
        range(timesteps[0], timesteps[-1] + 1),
        {SYNC_MODEL_KEY: models.sync_model},
    )
    with TemporaryStore() as store:
        tracks = _encode_tracks(video_path, models, excerpt, store, config)
        scores = np.zeros((len(tracks), len(waveforms)))
        for column, waveform in enumerate(waveforms):
            encoder = AudioEncoder(
                waveform, excerpt.stop, sync_models, store, config.asd.audio_encoder
            )
            encoder.encode_around(SYNC_MODEL_KEY, excerpt)
            embeddings = encoder.embeddings[SYNC_MODEL_KEY]
            scores[:, column] = [
                _compute_sync_score(track, embeddings, timesteps, config) for track in tracks
            ]
    return scores


def _encode_tracks(
    video_path: Path,
    models: LoadedModels,
    excerpt: range,
    store: TemporaryStore,
    config: PipelineConfig,
) -> list[EncodedTrack]:
    time_range = excerpt.start / TIMESTEPS_PER_SECOND, excerpt.stop / TIMESTEPS_PER_SECOND
    tracker = partial(track_faces, detector=models.face_detector, config=config.vision)
    resampler = FrameResampler(config.vision.resampling)
    with (
        VideoReader(video_path, models.thread_count) as reader,
        BoundedThreadPool(models.backend.concurrency) as pool,
        stream_tracked_frames(
            reader, tracker, resampler, *time_range, config=config.vision
        ) as tracked_frames,
    ):
        cascade = Cascade({SYNC_MODEL_KEY: models.sync_model}, None, config=config.asd)
        builder = TrackBuilder(
            cascade, models.face_embedder, pool, store, config.vision.track_segments
        )
        return builder.build_tracks(tracked_frames, split_identities=False)


def _compute_sync_score(
    track: EncodedTrack,
    audio_embeddings: DiskBackedArray,
    timesteps: np.ndarray,
    config: PipelineConfig,
) -> float:
    """Return the total similarity at the best offset, scaled to have a constant noise level."""
    blocks = [np.zeros((0, len(AV_OFFSETS)))]
    for block_timesteps, _, similarities in iterate_offset_similarities(
        track, audio_embeddings, config.asd.av_sync
    ):
        blocks.append(similarities[np.isin(block_timesteps, timesteps)])
    similarities = np.vstack(blocks)
    length = len(similarities) + config.lip_sync_selection.shrinkage_timesteps
    return float(similarities.sum(axis=0)[IS_COMMON_OFFSET].max() / np.sqrt(length))
