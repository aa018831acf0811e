"""The first phase: a single streaming pass that converts a video to features."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asdtool.asd.audio_encoder import AudioEncoder
from asdtool.asd.cascade import Cascade
from asdtool.asd.track_builder import TrackBuilder
from asdtool.asd.tracks import SYNC_MODEL_KEY, EncodedTrack
from asdtool.audio.segmentation import count_timesteps
from asdtool.audio.speaker_embedding import SpeakerFeatures
from asdtool.config import AnalysisConfig
from asdtool.errors import InputError, NoVideoStreamError
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import Waveform
from asdtool.pipeline.audio_selection import select_audio
from asdtool.pipeline.config import DEFAULT_PIPELINE_CONFIG, ExtractionConfig, PipelineConfig
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.pipeline.speaker_extraction import SpeakerFeatureExtractor
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.concurrency import BoundedThreadPool
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore
from asdtool.vision.given_boxes import GivenBoxes, add_landmarks
from asdtool.vision.resampling import FrameIndex, FrameResampler, ResampledFrame
from asdtool.vision.still_faces import StillFaceFilter
from asdtool.vision.streaming import stream_tracked_frames
from asdtool.vision.tracking import TrackedFrame, track_faces
from asdtool.vision.tracks import filter_tracks
lazy from asdtool.datasets.labeled_tracks import LabeledTrack

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class VideoFeatures:
    """Everything that the first phase keeps of a video.

    Attributes:
        frame_index: The frame times and shots. It is empty if the file has no video stream.
        tracks: The face tracks with their lip embeddings, sorted by start.
        waveform: The selected audio. None if there is none.
        speech: The speech segments and speaker embeddings. None for a visual-only analysis.
        audio_embeddings: The output of each model's audio encoder, by model key.
        nominal_frame_rate: The frames per second according to the file's header.
        decode_error: Where and why decoding failed. None if the whole range was decoded.
    """

    frame_index: FrameIndex
    tracks: list[EncodedTrack]
    waveform: Waveform | None
    speech: SpeakerFeatures | None
    audio_embeddings: dict[str, DiskBackedArray]
    nominal_frame_rate: float
    decode_error: str | None


def extract_features(
    path: Path,
    models: LoadedModels,
    settings: AnalysisConfig,
    store: TemporaryStore,
    progress: ProgressCallback = ignore_progress,
    *,
    boxes: list[LabeledTrack] | None = None,
    inspect_detections: Callable[[Iterator[TrackedFrame]], Iterator[TrackedFrame]] = iter,
    mirrored: bool = False,
    keep_tracks_whole: bool = False,
    config: PipelineConfig = DEFAULT_PIPELINE_CONFIG,
) -> VideoFeatures:
    """Decode the file at `path` once, track and encode its faces, and analyse its speech.

    Args:
        path: A video or audio file.
        models: The models to run.
        settings: The time range and the audio options.
        store: Holds the waveform and the embeddings, which are readable while it is open.
        progress: Receives the progress of each stage, in seconds.
        boxes: Face tracks that replace face detection. They are never split or filtered.
        inspect_detections: A pass-through on the tracked frames, for example to record crops.
        mirrored: Whether to flip every frame horizontally.
        keep_tracks_whole: Whether to return the tracks as `inspect_detections` saw them, instead of
            splitting them at identity switches and removing false positives.
        config: The parameters of all stages.

    Raises:
        InputError: The file cannot be decoded, or has nothing to analyse.
    """
    given_boxes = None if boxes is None else GivenBoxes(boxes, config.vision.given_boxes)
    keep_tracks_whole = keep_tracks_whole or given_boxes is not None
    still_filter = StillFaceFilter(config.vision.still_faces)

    # As a generator, this loads the face detector in the background thread that runs it.
    def track_frames(steps: Iterator[ResampledFrame]) -> Iterator[TrackedFrame]:
        if given_boxes:
            yield from given_boxes.track_faces(steps)
        else:
            yield from still_filter.observe_frames(
                track_faces(steps, models.face_detector, config.vision)
            )

    thread_count = min(models.thread_count, config.extraction.max_decoding_threads)
    try:
        reader = VideoReader(path, thread_count, skip_loop_filter=True)
    except NoVideoStreamError:
        if settings.visual_only:
            raise
        return _extract_audio_only(path, models, settings, store, progress, config)
    resampler = FrameResampler(config.vision.resampling)
    with (
        reader,
        BoundedThreadPool(models.backend.concurrency) as pool,
        ExitStack() as audio_stack,
        stream_tracked_frames(
            reader,
            track_frames,
            resampler,
            settings.start,
            settings.end,
            is_mirrored=mirrored,
            config=config.vision,
        ) as tracked_frames,
    ):
        # Decoding and model loading proceed in the background while this thread reads the audio.
        has_audio = reader.has_audio or settings.audio is not None
        _preload_models(models, pool, with_audio=has_audio and not settings.visual_only)
        waveform = select_audio(path, models, settings, store, progress, config)

        lip_models = {model.name: model for model in models.asd_models}
        speaker_extractor = audio_encoder = None
        if waveform is not None and not settings.visual_only:
            lip_models[models.mini_model.name] = models.mini_model
            lip_models[SYNC_MODEL_KEY] = models.sync_model
            speaker_extractor = audio_stack.enter_context(
                SpeakerFeatureExtractor(waveform, models, config=config)
            )
            audio_encoder = AudioEncoder(
                waveform, count_timesteps(waveform), lip_models, store, config.asd.audio_encoder
            )
        if given_boxes and any(model.motion_mode for model in lip_models.values()):
            # A frame-level model aligns its crops by landmarks, which given boxes lack.
            tracked_frames = add_landmarks(tracked_frames, models.face_detector)
        has_speech = speaker_extractor.has_speech if speaker_extractor else None
        cascade = Cascade(lip_models, audio_encoder, has_speech, config.asd)
        builder = TrackBuilder(
            cascade, models.face_embedder, pool, store, config.vision.track_segments
        )
        reported = _report_progress(tracked_frames, reader, settings, progress, config.extraction)
        tracks = builder.build_tracks(
            inspect_detections(reported), split_identities=not keep_tracks_whole
        )
        speech = speaker_extractor.collect_features(progress) if speaker_extractor else None

    if given_boxes:
        tracks = given_boxes.attach_given_ids(tracks)
    elif not keep_tracks_whole:
        tracks = filter_tracks(
            tracks, models.face_detector, models.face_embedder, config.vision.track_filter
        )
        min_similarity = models.face_embedder.same_person_similarity
        tracks = still_filter.remove_still_tracks(tracks, min_similarity)
    segment_count = len(speech.segments) if speech else 0
    logger.debug("%s: %d face tracks, %d speech segments", path, len(tracks), segment_count)
    return VideoFeatures(
        frame_index=resampler.build_index(),
        tracks=tracks,
        waveform=waveform,
        speech=speech,
        audio_embeddings=audio_encoder.embeddings if audio_encoder else {},
        nominal_frame_rate=reader.nominal_frame_rate,
        decode_error=reader.decode_error or (waveform.decode_error if waveform else None),
    )


def _extract_audio_only(
    path: Path,
    models: LoadedModels,
    settings: AnalysisConfig,
    store: TemporaryStore,
    progress: ProgressCallback,
    config: PipelineConfig,
) -> VideoFeatures:
    waveform = select_audio(path, models, settings, store, progress, config)
    if waveform is None or not waveform.samples.get_written_runs():
        raise InputError(f"{path}: the file has neither video nor audio to analyse.")
    with SpeakerFeatureExtractor(waveform, models, is_audio_only=True, config=config) as extractor:
        speech = extractor.collect_features(progress)
    return VideoFeatures(
        frame_index=FrameResampler().build_index(),
        tracks=[],
        waveform=waveform,
        speech=speech,
        audio_embeddings={},
        nominal_frame_rate=TIMESTEPS_PER_SECOND,
        decode_error=waveform.decode_error,
    )


def _preload_models(models: LoadedModels, pool: BoundedThreadPool, *, with_audio: bool) -> None:
    """Load the models that the first crops need, on cores that are still idle."""
    for model in [*models.asd_models, models.sync_model] if with_audio else models.asd_models:
        pool.submit_job(model.load_sessions, with_audio)
    pool.submit_job(models.face_embedder.load_model)


def _report_progress(
    tracked_frames: Iterator[TrackedFrame],
    reader: VideoReader,
    settings: AnalysisConfig,
    progress: ProgressCallback,
    config: ExtractionConfig,
) -> Iterator[TrackedFrame]:
    start_seconds = settings.start or 0
    end_seconds = min(settings.end or np.inf, reader.header_duration_seconds or np.inf)
    total_seconds = end_seconds - start_seconds if start_seconds < end_seconds < np.inf else None
    for tracked_frame in tracked_frames:
        step = tracked_frame.step
        if step.timestep % config.progress_interval_timesteps == 0:
            progress("Analysing", max(0.0, step.frame.time_seconds - start_seconds), total_seconds)
        yield tracked_frame
    if total_seconds:
        progress("Analysing", total_seconds, total_seconds)
