"""Disk-backed 16 kHz mono waveforms on the playback clock, with level normalization and mixing.

A range in seconds is approximate, and None is the start or end of the file.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from asdtool.media.audio_decoding import AudioReader
from asdtool.media.metadata import group_audio_streams
from asdtool.result import Microphone
from asdtool.timebase import SAMPLE_RATE, SAMPLES_PER_TIMESTEP
from asdtool.utils.arrays import split_range
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore

SILENCE_RMS = 1e-5
_BLOCK_SAMPLES = 5 * SAMPLE_RATE
_LEVEL_PERCENTILE = 95
_TARGET_LEVEL = 0.1
_MAX_GAIN = 200.0


@dataclass(frozen=True)
class Waveform:
    """Mono audio in which sample `n` plays at `n / SAMPLE_RATE` seconds.

    Attributes:
        samples: (samples, 1) as recorded. Gaps and indices out of range read as silence.
        level: The 95th percentile of the RMS of the non-silent timesteps. Full scale is 1.
        decode_error: Where and why decoding failed, if it did.
        recorder_shift_seconds: What was added to the times of external audio. None without it.
        warnings: Messages about how the audio was selected and aligned.
        microphones: The sources that were mixed.
    """

    samples: DiskBackedArray
    level: float
    decode_error: str | None = None
    recorder_shift_seconds: float | None = None
    warnings: tuple[str, ...] = ()
    microphones: tuple[Microphone, ...] = ()

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return (stop - start,) float32 samples, with a gain that normalizes `level` to 0.1."""
        gain = min(_TARGET_LEVEL / max(self.level, SILENCE_RMS), _MAX_GAIN)
        return self.samples.read(start, stop)[:, 0] * np.float32(gain)

    def compute_rms_levels(self, window_samples: int = SAMPLES_PER_TIMESTEP) -> np.ndarray:
        """Return the (windows,) RMS of consecutive windows from time 0, before normalization."""
        levels = np.zeros(-(-self.samples.stop // window_samples), np.float32)
        windows_per_block = _BLOCK_SAMPLES // window_samples
        for start, stop in self.samples.get_written_runs():
            first_window, stop_window = start // window_samples, -(-stop // window_samples)
            for block in split_range(first_window, stop_window, windows_per_block):
                rows = self.samples.read(block.start * window_samples, block.stop * window_samples)
                levels[block.start : block.stop] = _compute_rms(rows[:, 0], window_samples)
        return levels


class _WaveformBuilder:
    """Stores blocks of mono samples and measures their level."""

    def __init__(self, store: TemporaryStore, dtype: type = np.float32) -> None:
        self._samples, self._levels = DiskBackedArray(store, 1, dtype), [np.zeros(0)]

    def write_block(self, start: int, samples: np.ndarray) -> None:
        self._samples.write(start, samples)
        self._levels.append(_compute_rms(samples, SAMPLES_PER_TIMESTEP))

    def build_waveform(self, decode_error: str | None, *microphones: Microphone) -> Waveform:
        levels = np.concatenate(self._levels)
        levels = levels[levels > SILENCE_RMS]
        level = float(np.percentile(levels, _LEVEL_PERCENTILE)) if len(levels) else 0.0
        return Waveform(self._samples, level, decode_error, microphones=microphones)


def _compute_rms(samples: np.ndarray, window_samples: int) -> np.ndarray:
    full_windows = samples[: len(samples) // window_samples * window_samples]
    return np.sqrt(np.square(full_windows).reshape(-1, window_samples).mean(axis=1))


def read_waveform(
    path: Path,
    store: TemporaryStore,
    stream_index: int | None = None,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    shift_seconds: float = 0.0,
) -> Waveform | None:
    """Read the sum of a file's main audio streams, or return None if it has no audio stream.

    Args:
        path: The media file.
        store: Holds the samples.
        stream_index: The only audio stream to read. None: the first of `group_audio_streams`.
        start_seconds: The start of the range, on the shifted clock.
        end_seconds: The end of the range, on the shifted clock.
        shift_seconds: Added to the file's times.
    """
    if not (groups := group_audio_streams(path, stream_index)):
        return None
    readers = [AudioReader(path, index, shift_seconds) for index in groups[0]]
    waveforms = [read_stream_downmix(r, store, start_seconds, end_seconds) for r in readers]
    if len(waveforms) == 1:
        return waveforms[0]
    return mix_waveforms([MixInput(waveform) for waveform in waveforms], store)


def read_stream_downmix(
    reader: AudioReader,
    store: TemporaryStore,
    start_seconds: float | None,
    end_seconds: float | None,
) -> Waveform:
    """Read a range of the stream of `reader` into `store`, with all its channels downmixed."""
    builder = _WaveformBuilder(store)
    for start, samples in reader.read_mono_blocks(start_seconds, end_seconds):
        builder.write_block(start, samples)
    return builder.build_waveform(reader.decode_error, Microphone(reader.stream_index))


def read_stream_channels(
    reader: AudioReader,
    store: TemporaryStore,
    start_seconds: float | None,
    end_seconds: float | None,
) -> list[Waveform]:
    """Read a range of the stream of `reader` into `store`, as one waveform per channel."""
    builders: list[_WaveformBuilder] = []
    for start, channels in reader.read_blocks(SAMPLE_RATE, start_seconds, end_seconds):
        builders += [_WaveformBuilder(store, np.float16) for _ in channels[len(builders) :]]
        for builder, samples in zip(builders, channels, strict=False):
            if samples.any():  # cameras store many empty channels
                builder.write_block(start, samples)
    return [
        builder.build_waveform(reader.decode_error, Microphone(reader.stream_index, channel))
        for channel, builder in enumerate(builders)
    ]


@dataclass(frozen=True, eq=False)
class MixInput:
    """One input of a mix.

    Attributes:
        waveform: The source, which is mixed at its recorded level.
        gain: A constant linear gain.
        envelope: (timesteps,) gains from 0 to 1, starting at time 0. None: always 1.
    """

    waveform: Waveform
    gain: float = 1.0
    envelope: np.ndarray | None = None

    def read(self, sample_range: range) -> np.ndarray:
        """Return the (samples,) values in `sample_range`, with the gain and envelope applied."""
        start, stop = sample_range.start, sample_range.stop
        samples = self.waveform.samples.read(start, stop)[:, 0] * np.float32(self.gain)
        if self.envelope is None:
            return samples
        timesteps = np.arange(start // SAMPLES_PER_TIMESTEP, stop // SAMPLES_PER_TIMESTEP + 2)
        gains = np.take(self.envelope, timesteps, mode="clip")
        return samples * np.interp(np.arange(start, stop), timesteps * SAMPLES_PER_TIMESTEP, gains)


def mix_waveforms(inputs: Sequence[MixInput], store: TemporaryStore) -> Waveform:
    """Sum one or more `inputs` into `store`, keeping their microphones and first decode error."""
    builder, arrays = _WaveformBuilder(store), [item.waveform.samples for item in inputs]
    first_sample = min((run[0] for array in arrays for run in array.get_written_runs()), default=0)
    for block in split_range(first_sample, max(array.stop for array in arrays), _BLOCK_SAMPLES):
        builder.write_block(block.start, np.sum([item.read(block) for item in inputs], axis=0))
    microphones = [
        replace(microphone, gain=round(microphone.gain * item.gain, 3))
        for item in inputs
        for microphone in item.waveform.microphones
    ]
    decode_error = next(filter(None, (item.waveform.decode_error for item in inputs)), None)
    return builder.build_waveform(decode_error, *microphones)
