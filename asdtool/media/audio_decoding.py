"""Decoding, resampling and downmixing of one audio stream, aligned to the playback clock."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import av
import numpy as np

from asdtool.media.container import PacketReader, open_container
from asdtool.media.timestamps import StreamClock
from asdtool.timebase import SAMPLE_RATE
from asdtool.utils.progress import ProgressCallback, ignore_progress

_PROGRESS_INTERVAL_SECONDS = 30  # of the file
_BLOCK_SECONDS = 5
_MAX_JITTER_SECONDS = 0.03  # a timestamp this close to the sample count is rounded, not a gap
_PRE_ROLL_SECONDS = 1  # decoded before the requested start, so that the decoder's state converges
_CENTER_WEIGHT = 3  # surround mixes have dialogue in the centre channel, and noise in the others
_MIN_CHANNEL_SIMILARITY = 0.7  # above this, neither of two channels can mask the other

type AudioBlock = tuple[int, np.ndarray]  # the index of the first sample, and float32 samples


class AudioReader:
    """Decodes one audio stream. Sample `n` plays at `n / sample_rate` seconds.

    Args:
        path: The media file.
        stream_index: A zero-based index among the file's audio streams.
        shift_seconds: Added to the file's times. Requested ranges are on the shifted clock.
        progress: Receives the seconds read.

    Attributes:
        decode_error: Where and why decoding failed. It is final once the blocks are exhausted.
        channel_names: The channels of the latest block, such as FL, FR and FC.
    """

    def __init__(
        self,
        path: Path,
        stream_index: int,
        shift_seconds: float = 0.0,
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self.path = path
        self.stream_index = stream_index
        self.shift_seconds = shift_seconds
        self._progress = progress
        self.decode_error: str | None = None
        self.channel_names: list[str] = []
        self._channel_similarities: list[float] = []  # one for each non-silent block

    def read_blocks(
        self, sample_rate: int, start_seconds: float | None = None, end_seconds: float | None = None
    ) -> Iterator[AudioBlock]:
        """Yield (channels, samples) blocks at `sample_rate` that cover about the given range.

        The blocks are in order and never overlap. Gaps in the stream are not filled.
        """
        stop = 0
        for start, channels in self._resample_frames(sample_rate, start_seconds, end_seconds):
            overlap = max(0, stop - start)
            if overlap < channels.shape[1]:
                stop = start + channels.shape[1]
                yield start + overlap, channels[:, overlap:]

    def read_mono_blocks(
        self, start_seconds: float | None = None, end_seconds: float | None = None
    ) -> Iterator[AudioBlock]:
        """Yield the blocks of `read_blocks` at `SAMPLE_RATE`, downmixed to (samples,)."""
        for start, channels in self.read_blocks(SAMPLE_RATE, start_seconds, end_seconds):
            if len(channels) == 1:
                yield start, channels[0]
                continue
            if (gram_matrix := channels @ channels.T).any():
                self._channel_similarities.append(_compute_min_similarity(gram_matrix))
            yield start, _compute_downmix_weights(gram_matrix, self.channel_names) @ channels

    @property
    def has_distinct_channels(self) -> bool:
        """Whether the channels that `read_mono_blocks` has read carry mostly different signals."""
        similarities = self._channel_similarities
        return sum(similarities) < _MIN_CHANNEL_SIMILARITY * len(similarities)

    def _resample_frames(
        self, sample_rate: int, start_seconds: float | None, end_seconds: float | None
    ) -> Iterator[AudioBlock]:
        resampler: _ContiguousResampler | None = None
        file_start = max(0.0, (start_seconds or 0) - self.shift_seconds)
        file_end = None if end_seconds is None else end_seconds - self.shift_seconds
        for frame, file_time in self._decode_frames(file_start, file_end):
            time = file_time + self.shift_seconds
            if resampler is None or not resampler.is_continuation(frame, time):
                if resampler is not None:
                    yield from resampler.flush(is_final=True)
                resampler = _ContiguousResampler(frame, time, sample_rate)
                self.channel_names = [channel.name for channel in frame.layout.channels]
            yield from resampler.add_frame(frame)
        if resampler is not None:
            yield from resampler.flush(is_final=True)

    def _decode_frames(
        self, start_seconds: float, end_seconds: float | None
    ) -> Iterator[tuple[av.AudioFrame, float]]:
        with open_container(self.path) as container:
            stream = container.streams.audio[self.stream_index]
            clock = StreamClock(container, stream)
            packets = PacketReader(container, stream, self.path)
            packets.limit_duration(start_seconds, end_seconds)
            total_seconds = (container.duration or 0) / av.time_base
            total_seconds = min(total_seconds, np.inf if end_seconds is None else end_seconds)
            next_report: float = _PROGRESS_INTERVAL_SECONDS
            # Trimming leaves a partial frame at each end, so only errors in between are reported.
            has_started, error_time = False, None
            for packet in chain(packets, [None]):
                if (position := packets.position_seconds) > next_report:
                    self._progress("Reading audio", position, max(total_seconds, position))
                    next_report = position + _PROGRESS_INTERVAL_SECONDS
                if 0 < position < start_seconds - _PRE_ROLL_SECONDS:
                    continue
                try:
                    frames = stream.codec_context.decode(packet)
                except av.FFmpegError:
                    error_time = position if error_time is None else error_time
                    continue
                for frame in frames:
                    if has_started and error_time is not None and error_time >= start_seconds:
                        self._record_corruption(error_time)
                    has_started, error_time = True, None
                    time = clock.assign_time(frame.pts, frame.samples / frame.sample_rate)
                    if end_seconds is not None and time > end_seconds:
                        return
                    yield frame, time
            if error_time is not None and position - error_time > _PRE_ROLL_SECONDS / 2:
                self._record_corruption(error_time)
            self.decode_error = packets.decode_error or self.decode_error

    def _record_corruption(self, time_seconds: float) -> None:
        if self.decode_error is None:
            self.decode_error = f"the audio stream is corrupt near {time_seconds:.2f} s"


def downmix_channels(channels: np.ndarray, channel_names: list[str]) -> np.ndarray:
    """Average (channels, samples) to (samples,), inverting any channel opposed to the loudest."""
    return _compute_downmix_weights(channels @ channels.T, channel_names) @ channels


def _compute_downmix_weights(gram_matrix: np.ndarray, channel_names: list[str]) -> np.ndarray:
    norms = np.sqrt(gram_matrix.diagonal())
    loudest = norms.argmax()
    is_inverted = gram_matrix[loudest] < -0.5 * norms[loudest] * norms
    weights = np.array([_CENTER_WEIGHT if n == "FC" else 1 for n in channel_names], np.float32)
    weights /= weights.sum()
    # The first channel keeps its polarity, so that consecutive blocks join without a click.
    return np.where(is_inverted == is_inverted[0], weights, -weights)


def _compute_min_similarity(gram_matrix: np.ndarray) -> float:
    """Return the lowest fraction of energy that two channels share: 1 for copies, even negated."""
    energies = gram_matrix.diagonal()[:, None] + gram_matrix.diagonal()
    energies = np.maximum(energies, np.finfo(energies.dtype).tiny)
    return float((2 * np.abs(gram_matrix) / energies).min())


def _get_frame_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.format.name, frame.layout.name


class _ContiguousResampler:
    """Resamples a run of audio frames that have one format and no gap between them."""

    def __init__(self, first_frame: av.AudioFrame, start_seconds: float, sample_rate: int) -> None:
        self._format = _get_frame_format(first_frame)
        self._fifo = av.AudioFifo()  # resampling each frame separately costs several times more
        self._resampler = av.AudioResampler("fltp", first_frame.layout, sample_rate)
        self._next_sample = round(start_seconds * sample_rate)
        self._end_seconds = start_seconds

    def is_continuation(self, frame: av.AudioFrame, time_seconds: float) -> bool:
        return (
            _get_frame_format(frame) == self._format
            and abs(time_seconds - self._end_seconds) < _MAX_JITTER_SECONDS
        )

    def add_frame(self, frame: av.AudioFrame) -> Iterator[AudioBlock]:
        frame.pts = None
        self._fifo.write(frame)
        self._end_seconds += frame.samples / frame.sample_rate
        if self._fifo.samples > _BLOCK_SECONDS * frame.sample_rate:
            yield from self.flush(is_final=False)

    def flush(self, is_final: bool) -> Iterator[AudioBlock]:
        buffered = self._fifo.read()
        frames = self._resampler.resample(buffered) if buffered else []
        for frame in frames + (self._resampler.resample(None) if is_final else []):
            samples = frame.to_ndarray()
            yield self._next_sample, np.where(np.isfinite(samples), samples, np.float32(0))
            self._next_sample += frame.samples
