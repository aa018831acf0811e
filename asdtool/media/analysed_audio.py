"""Reading the audio sources of a result again: as a waveform for models, or for an output video."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdtool.media.audio_alignment import estimate_recorder_shift
from asdtool.media.audio_decoding import AudioReader
from asdtool.media.encoding import Soundtrack
from asdtool.media.metadata import group_audio_streams
from asdtool.media.waveform import (
    MixInput,
    Waveform,
    mix_waveforms,
    read_stream_channels,
    read_stream_downmix,
)
from asdtool.result import Microphone, Result
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore

_SOUNDTRACK_SAMPLE_RATE = 48_000
_SIDE_WEIGHTS = {"L": (1.0, 0.0), "R": (0.0, 1.0)}  # by the last letter of a channel's name
_CENTER_WEIGHTS = (0.707, 0.707)
_MAX_BALANCED_GAIN = 2.0  # channels within 6 dB of each other need no level correction


class _AudioSources(NamedTuple):
    paths: tuple[Path, ...]
    microphones: list[Microphone]
    shift_seconds: float
    is_default: bool  # the microphones are the file's main streams, and not from the result

    def create_reader(self, stream: Microphone) -> AudioReader:
        shift = self.shift_seconds if stream.shift_seconds is None else stream.shift_seconds
        return AudioReader(self.paths[stream.file], stream.stream, shift)


def _resolve_audio_sources(result: Result) -> _AudioSources:
    """Return the sources of `result`, deriving any microphones or shift that it does not record."""
    settings, video_path = result.settings, result.source.path
    paths = settings.audio_paths or (video_path,)
    microphones, shift_seconds = result.microphones, result.sync.recorder_shift_seconds
    if is_default := not microphones:
        groups = group_audio_streams(paths[0], settings.audio_stream)
        microphones = [Microphone(index) for group in groups[:1] for index in group]
    if shift_seconds is None and settings.audio:
        shift_seconds = estimate_recorder_shift(paths[0], video_path)
    return _AudioSources(paths, microphones, shift_seconds or 0.0, is_default)


def _get_stream(microphone: Microphone) -> Microphone:
    """Return the whole stream of `microphone`, at its recorded level."""
    return replace(microphone, channel=None, gain=1.0)


def read_analysed_waveform(
    result: Result, store: TemporaryStore, start_seconds: float, end_seconds: float
) -> Waveform | None:
    """Mix the microphones of `result` into `store`, over about the given range.

    Returns:
        The waveform, or None if there is no audio source.

    Raises:
        InputError: The audio file cannot be read.
    """
    sources = _resolve_audio_sources(result)

    @cache
    def read_channels(stream: Microphone) -> list[Waveform]:
        reader = sources.create_reader(stream)
        return read_stream_channels(reader, store, start_seconds, end_seconds)

    inputs = []
    for microphone in sources.microphones:
        if (channel := microphone.channel) is None:
            reader = sources.create_reader(microphone)
            waveforms = [read_stream_downmix(reader, store, start_seconds, end_seconds)]
        else:  # empty if the stream ends before the range
            waveforms = read_channels(_get_stream(microphone))[channel : channel + 1]
        inputs += [MixInput(waveform, microphone.gain) for waveform in waveforms]
    if sources.is_default and len(inputs) == 1:
        return inputs[0].waveform
    return mix_waveforms(inputs, store) if inputs else None


def read_analysed_soundtrack(
    result: Result, store: TemporaryStore, start_seconds: float, end_seconds: float | None
) -> Soundtrack | None:
    """Read the microphones of `result` into `store` at 48 kHz, over about the given range.

    Returns:
        A mono or stereo soundtrack, or None if the range has no audio.

    Raises:
        InputError: The audio file cannot be read.
    """
    sources = _resolve_audio_sources(result)
    stems = []  # one for each stream
    for stream in dict.fromkeys(map(_get_stream, sources.microphones)):
        microphones = [m for m in sources.microphones if _get_stream(m) == stream]
        reader, stem = sources.create_reader(stream), None
        blocks = reader.read_blocks(_SOUNDTRACK_SAMPLE_RATE, start_seconds, end_seconds)
        for first_sample, channels in blocks:
            names = reader.channel_names
            if stem is None:
                microphones = _select_playback_microphones(microphones, names)
                channel_count = min(len(channels), 2) if microphones[0].channel is None else 1
                stems.append(stem := DiskBackedArray(store, channel_count, np.float16))
            weights = sum(_compute_mix_weights(m, names, stem.width) for m in microphones)
            stem.write(first_sample, channels.T @ weights)
    if not stems:
        return None
    return Soundtrack(
        lambda start, stop: np.asarray(sum(stem.read(start, stop) for stem in stems)),
        _SOUNDTRACK_SAMPLE_RATE,
        max(stem.width for stem in stems),
        max(stem.stop for stem in stems) / _SOUNDTRACK_SAMPLE_RATE,
    )


def _select_playback_microphones(
    microphones: list[Microphone], channel_names: list[str]
) -> list[Microphone]:
    """Replace the channels of a produced mix with its whole stream, so that its music is kept."""
    channels = [microphone.channel for microphone in microphones]
    is_surround = "FC" in channel_names and channel_names.index("FC") in channels
    is_balanced = (
        len(microphones) == len(channel_names) > 1
        and max(microphone.gain for microphone in microphones) < _MAX_BALANCED_GAIN
    )
    return [_get_stream(microphones[0])] if is_surround or is_balanced else microphones


def _compute_mix_weights(
    microphone: Microphone, channel_names: list[str], output_count: int
) -> np.ndarray:
    """Return weights that broadcast to (channels, outputs). A single channel is centred."""
    if microphone.channel is None:
        return microphone.gain * _compute_downmix_matrix(channel_names, output_count)
    is_selected = np.arange(len(channel_names))[:, None] == microphone.channel
    return np.float32(microphone.gain) * is_selected


def _compute_downmix_matrix(channel_names: list[str], output_count: int) -> np.ndarray:
    """Return (channels, outputs) weights, normalized so that the output cannot clip."""
    if len(channel_names) == 2:  # left and right, even if the file does not name them
        channel_names = ["L", "R"]
    rows = [_SIDE_WEIGHTS.get(name[-1], _CENTER_WEIGHTS) for name in channel_names]
    weights = np.array(rows, np.float32)
    if output_count == 1:
        weights = weights.sum(axis=1, keepdims=True)
    return weights / weights.sum(axis=0).max()
