"""MFCCs and audio embeddings, computed on demand and shared by all faces."""

import threading
from collections.abc import Callable
from functools import partial

from asdtool.asd.av_sync import expand_by_offsets
from asdtool.asd.config import DEFAULT_ASD_CONFIG, AudioEncoderConfig
from asdtool.audio.features import read_mfcc
from asdtool.media.waveform import Waveform
from asdtool.models.loading import LoadedCheckpoint
from asdtool.models.metadata import CONTEXT_TIMESTEPS, MFCC_COEFFICIENT_COUNT
from asdtool.timebase import MFCC_FRAMES_PER_TIMESTEP
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore


class _ChunkedJob:
    """Calls `process_chunk` at most once for each chunk of timesteps, from any thread."""

    def __init__(
        self, process_chunk: Callable[[range], None], timestep_count: int, chunk_timesteps: int
    ) -> None:
        self._process_chunk = process_chunk
        self._timesteps = range(timestep_count)
        self._chunk_timesteps = chunk_timesteps
        self._finished_starts: set[int] = set()
        self._lock = threading.Lock()

    def process_range(self, start_timestep: int, stop_timestep: int) -> None:
        """Block until every chunk that overlaps the range has been processed."""
        timesteps, length = (
            self._timesteps[max(start_timestep, 0) : stop_timestep],
            self._chunk_timesteps,
        )
        chunk_starts = {timestep - timestep % length for timestep in timesteps}
        with self._lock:
            for start in chunk_starts - self._finished_starts:
                self._process_chunk(self._timesteps[start : start + length])
                self._finished_starts.add(start)


class AudioEncoder:
    """Runs the audio encoder of each model that has one. It is thread-safe.

    Args:
        waveform: The audio to encode.
        timestep_count: The length of the audio. Later timesteps are never encoded.
        models: The models, by key.
        store: The backing file of the outputs.
        config: The chunk length.

    Attributes:
        embeddings: (timesteps, embedding_dim) for each model key, filled by `encode_around`.
        mfcc: (MFCC frames, coefficients), the input of all those encoders.
    """

    def __init__(
        self,
        waveform: Waveform,
        timestep_count: int,
        models: dict[str, LoadedCheckpoint],
        store: TemporaryStore,
        config: AudioEncoderConfig = DEFAULT_ASD_CONFIG.audio_encoder,
    ) -> None:
        audio_models = {key: model for key, model in models.items() if model.has_audio_encoder}
        self.embeddings = {
            key: DiskBackedArray(store, model.embedding_dim) for key, model in audio_models.items()
        }
        self.mfcc = DiskBackedArray(store, MFCC_COEFFICIENT_COUNT)
        self._waveform = waveform
        self._timestep_count = timestep_count
        self._mfcc_job = _ChunkedJob(self._write_mfcc, timestep_count, config.chunk_timesteps)
        self._encoder_jobs = {
            key: _ChunkedJob(
                partial(self._encode_chunk, model, self.embeddings[key]),
                timestep_count,
                config.chunk_timesteps,
            )
            for key, model in audio_models.items()
        }

    def encode_around(self, key: str, timesteps: range) -> None:
        """Encode, with model `key`, the audio that these video `timesteps` need at any offset."""
        if key in self._encoder_jobs:
            self._encoder_jobs[key].process_range(*expand_by_offsets(timesteps))

    def _write_mfcc(self, timesteps: range) -> None:
        mfcc = read_mfcc(self._waveform, timesteps.start, timesteps.stop)
        self.mfcc.write(timesteps.start * MFCC_FRAMES_PER_TIMESTEP, mfcc)

    def _encode_chunk(
        self, model: LoadedCheckpoint, output: DiskBackedArray, timesteps: range
    ) -> None:
        """Encode a chunk with its context, so that the chunks equal one pass over the audio."""
        start = max(timesteps.start - CONTEXT_TIMESTEPS, 0)
        stop = min(timesteps.stop + CONTEXT_TIMESTEPS, self._timestep_count)
        self._mfcc_job.process_range(start, stop)
        mfcc = self.mfcc.read(start * MFCC_FRAMES_PER_TIMESTEP, stop * MFCC_FRAMES_PER_TIMESTEP)
        embeddings = model.audio(mfcc[None])[0][0]
        output.write(timesteps.start, embeddings[timesteps.start - start : timesteps.stop - start])
