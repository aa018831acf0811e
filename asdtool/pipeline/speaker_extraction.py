"""Speech segmentation and speaker embedding in background threads, while the video is decoded."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from itertools import cycle
from typing import Self

import numpy as np

from asdtool.audio.segmentation import (
    SpeechSegmenter,
    SpeechSegments,
    compute_speech_mask,
    count_timesteps,
    list_window_starts,
    segment_windows,
)
from asdtool.audio.speaker_embedding import (
    SpeakerEmbedder,
    SpeakerFeatures,
    embed_segment,
)
from asdtool.media.waveform import Waveform
from asdtool.models.metadata import SPEAKER_EMBEDDING_DIM
from asdtool.pipeline.config import DEFAULT_PIPELINE_CONFIG, PipelineConfig
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.timebase import SEGMENTATION_WINDOW_TIMESTEPS, TIMESTEPS_PER_SECOND
from asdtool.utils.concurrency import ContextThreadPool
from asdtool.utils.progress import ProgressCallback, ignore_progress


class SpeakerFeatureExtractor:
    """Starts extraction when constructed. Leaving its `with` block cancels the remaining jobs.

    Args:
        waveform: The audio to analyse.
        models: Without a segmenter, voice activity detection finds the speech.
        is_audio_only: Whether no video is processed meanwhile. The idle cores then run a second
            instance of each model for long audio.
        config: The audio parameters, and the length from which audio is long.
    """

    def __init__(
        self,
        waveform: Waveform,
        models: LoadedModels,
        *,
        is_audio_only: bool = False,
        config: PipelineConfig = DEFAULT_PIPELINE_CONFIG,
    ) -> None:
        self._waveform = waveform
        self._config = config.audio
        self._timestep_count = count_timesteps(waveform)
        self._is_long = self._timestep_count > config.extraction.long_audio_timesteps
        replicas = [models]
        if is_audio_only and models.thread_count > 1 and self._is_long:
            replicas.append(models.create_replica())
        self._embedders = [item.speaker_embedder for item in replicas if item.speaker_embedder]
        self._pool = ContextThreadPool(models.backend.concurrency)
        if waveform.samples.get_written_runs():
            for embedder in self._embedders:
                self._pool.submit(embedder.session.load)
        segmenters = [item.speech_segmenter for item in replicas if item.speech_segmenter]
        self._window_starts = (
            list_window_starts(self._timestep_count, self._config.segmentation)
            if segmenters
            else []
        )
        self._window_jobs = self._submit_round_robin(
            segmenters, self._predict_classes, self._window_starts
        )
        self._segmentation_job = (
            self._pool.submit(self._segment_windows)
            if segmenters
            else self._pool.submit(
                models.voice_activity_detector.detect_speech, waveform, self._config
            )
        )
        self._embedding_jobs = self._pool.submit(self._submit_embeddings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def has_speech(self, start_timestep: int, stop_timestep: int) -> bool:
        """Return whether a range contains speech, blocking until its windows are processed."""
        start, stop = max(start_timestep, 0), min(stop_timestep, self._timestep_count)
        if start >= stop:
            return False
        if not self._window_jobs:
            starts, stops = self._segmentation_job.result().bounds.T
            return bool(starts.searchsorted(stop) > stops.searchsorted(start, "right"))
        first_index = bisect_right(self._window_starts, start - SEGMENTATION_WINDOW_TIMESTEPS)
        for index in range(first_index, bisect_left(self._window_starts, stop)):
            window_start, classes = self._window_starts[index], self._window_jobs[index].result()
            in_range = classes[max(start - window_start, 0) : stop - window_start]
            if compute_speech_mask(in_range, self._config.segmentation).any():
                return True
        return False

    def collect_features(self, progress: ProgressCallback = ignore_progress) -> SpeakerFeatures:
        """Wait for all jobs and return their result. `progress` is called only while waiting."""
        self._wait_for_jobs("Detecting speech", self._window_jobs, self._window_starts, progress)
        segments = self._segmentation_job.result()
        if not self._embedders:
            return SpeakerFeatures(segments, None)
        jobs, starts = self._embedding_jobs.result(), segments.bounds[:, 0].tolist()
        rows = self._wait_for_jobs("Embedding speakers", jobs, starts, progress)
        embeddings = np.array(rows, np.float32).reshape(-1, SPEAKER_EMBEDDING_DIM)
        return SpeakerFeatures(segments, embeddings)

    def _predict_classes(self, segmenter: SpeechSegmenter, start_timestep: int) -> np.ndarray:
        return segmenter.predict_classes(self._waveform, start_timestep)

    def _segment_windows(self) -> SpeechSegments:
        classes = np.array([job.result() for job in self._window_jobs])
        levels = np.resize(self._waveform.compute_rms_levels(), self._timestep_count)
        return segment_windows(self._window_starts, classes, levels, self._config.segmentation)

    def _submit_embeddings(self) -> list[Future[np.ndarray]]:
        segments = self._segmentation_job.result()
        embed = partial(
            embed_segment, segments, self._waveform, config=self._config.speaker_embedding
        )
        return self._submit_round_robin(self._embedders, embed, range(len(segments)))

    def _submit_round_robin[Model: (SpeechSegmenter, SpeakerEmbedder)](
        self,
        models: list[Model],
        function: Callable[[Model, int], np.ndarray],
        indices: Iterable[int],
    ) -> list[Future[np.ndarray]]:
        """Submit `function(model, index)` for each index, cycling through `models`, if any."""
        jobs = [self._pool.submit(function, *pair) for pair in zip(cycle(models), indices)]

        def unload_models() -> None:
            wait(jobs)
            for model in models:
                model.session.unload()

        if self._is_long:
            self._pool.submit(unload_models)
        return jobs

    def _wait_for_jobs(
        self,
        stage: str,
        jobs: list[Future[np.ndarray]],
        start_timesteps: Sequence[int],
        progress: ProgressCallback,
    ) -> list[np.ndarray]:
        total_seconds, results = self._timestep_count / TIMESTEPS_PER_SECOND, []
        for start_timestep, job in zip(start_timesteps, jobs, strict=True):
            if not job.done():
                progress(stage, start_timestep / TIMESTEPS_PER_SECOND, total_seconds)
            results.append(job.result())
        return results
