"""Audio sources (streams and channels): which contain speech, which are duplicates, their gains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asdtool.audio.config import DEFAULT_AUDIO_CONFIG, SourceSelectionConfig
from asdtool.media.waveform import SILENCE_RMS, MixInput, Waveform
from asdtool.result import Microphone
from asdtool.utils.arrays import compute_moving_average, dilate_mask


@dataclass(frozen=True, eq=False)
class AudioSource:
    """The downmix of a stream, or one of its channels.

    The arrays start at time zero, and have the same length for all sources of one recording.

    Attributes:
        waveform: The decoded audio.
        speech_probabilities: (timesteps,) voice activity.
        levels: (timesteps,) RMS levels as recorded.
        config: The thresholds of the derived properties.
    """

    waveform: Waveform
    speech_probabilities: np.ndarray
    levels: np.ndarray
    config: SourceSelectionConfig = DEFAULT_AUDIO_CONFIG.source_selection

    @property
    def microphone(self) -> Microphone:
        """The stream and channel indices."""
        return self.waveform.microphones[0]

    @property
    def stream_key(self) -> tuple[int, int]:
        """The file and stream indices, which the channels of one stream share."""
        return self.microphone.file, self.microphone.stream

    @cached_property
    def speech_mask(self) -> np.ndarray:
        """(timesteps,) True where speech is detected."""
        return self.speech_probabilities > self.config.speech_threshold

    @cached_property
    def speech_level(self) -> float:
        """The RMS level of loud speech."""
        return _compute_percentile(self.levels[self.speech_mask], self.config.loud_percentile)

    @cached_property
    def noise_floor(self) -> float:
        """The RMS level of the background noise."""
        return _compute_percentile(self.levels[self.levels > 0], self.config.noise_percentile)

    @cached_property
    def relative_levels(self) -> np.ndarray:
        """(timesteps,) levels relative to `speech_level`."""
        return self.levels / self.speech_level

    @cached_property
    def smoothed_levels(self) -> np.ndarray:
        """(timesteps,) `relative_levels` over a few syllables: robust to delay and echo."""
        power = np.square(self.relative_levels)
        return np.sqrt(compute_moving_average(power, self.config.delay_radius_timesteps).clip(0))

    def compute_dynamic_range(self, speech_mask: np.ndarray) -> float:
        """Return the amplitude ratio of syllables to the gaps between them in `speech_mask`."""
        levels = self.levels[dilate_mask(speech_mask, self.config.fade_radius_timesteps)]
        loud_level = _compute_percentile(levels, self.config.loud_percentile)
        return loud_level / _compute_percentile(levels, self.config.noise_percentile)


def _compute_percentile(levels: np.ndarray, percentile: int) -> float:
    return max(float(np.percentile(levels, percentile)) if len(levels) else 0.0, SILENCE_RMS)


def select_speech_sources(
    sources: Sequence[AudioSource],
    config: SourceSelectionConfig = DEFAULT_AUDIO_CONFIG.source_selection,
) -> list[AudioSource]:
    """Return the `sources` with confident speech, or else the one with the most speech, or none."""
    if confident_sources := [source for source in sources if _has_confident_speech(source, config)]:
        return confident_sources
    best_source = max(sources, key=lambda source: source.speech_mask.sum())
    return [best_source] if best_source.speech_mask.sum() >= config.min_speech_timesteps else []


def _has_confident_speech(source: AudioSource, config: SourceSelectionConfig) -> bool:
    confident_count = (source.speech_probabilities > config.confident_speech_threshold).sum()
    loud_count = (source.relative_levels > config.level_tolerance).sum()
    min_count = max(config.min_speech_timesteps, config.min_confident_fraction * loud_count)
    return bool(confident_count >= min_count)


def remove_duplicate_sources(
    sources: Sequence[AudioSource],
    config: SourceSelectionConfig = DEFAULT_AUDIO_CONFIG.source_selection,
) -> list[AudioSource]:
    """Return the `sources`, cleanest first, that record some speech better than cleaner ones."""

    def compute_quality(source: AudioSource) -> float:
        return min(source.compute_dynamic_range(source.speech_mask), config.max_dynamic_range)

    distinct: list[AudioSource] = []
    for source in sorted(sources, key=compute_quality, reverse=True):
        if not distinct or _is_significant(
            _find_unique_speech(source, distinct, config), source.speech_mask, config
        ):
            distinct.append(source)
    return distinct


def can_replace_channels(
    downmix: AudioSource,
    channels: Sequence[AudioSource],
    config: SourceSelectionConfig = DEFAULT_AUDIO_CONFIG.source_selection,
) -> bool:
    """Return whether a stream's `downmix` has the speech of its `channels`, about as cleanly."""

    def find_degraded_speech(channel: AudioSource) -> np.ndarray:
        channel_range = channel.compute_dynamic_range(channel.speech_mask)
        min_range = min(config.min_downmix_range_ratio * channel_range, config.max_dynamic_range)
        if downmix.compute_dynamic_range(channel.speech_mask) >= min_range:
            return _find_unique_speech(channel, [downmix], config)
        return channel.speech_mask

    degraded_mask = np.any([find_degraded_speech(channel) for channel in channels], axis=0)
    speech_mask = np.any([channel.speech_mask for channel in channels], axis=0)
    return not _is_significant(degraded_mask, speech_mask, config)


def _find_unique_speech(
    source: AudioSource, others: Sequence[AudioSource], config: SourceSelectionConfig
) -> np.ndarray:
    """Return a (timesteps,) mask of the speech that is absent or much quieter in all `others`."""
    radius = config.delay_radius_timesteps
    other_levels = np.max(
        [other.smoothed_levels * dilate_mask(other.speech_mask, radius) for other in others], axis=0
    )
    is_above_noise = config.level_tolerance * source.levels > source.noise_floor
    is_louder = config.level_tolerance * source.smoothed_levels > other_levels
    return source.speech_mask & ((other_levels == 0) | (is_above_noise & is_louder))


def _is_significant(
    mask: np.ndarray, speech_mask: np.ndarray, config: SourceSelectionConfig
) -> bool:
    """Return whether `mask` covers more of `speech_mask` than the detector's errors explain."""
    min_count = max(config.min_speech_timesteps, config.min_unique_fraction * speech_mask.sum())
    return bool(mask.sum() >= min_count)


def build_mix_inputs(
    sources: Sequence[AudioSource],
    config: SourceSelectionConfig = DEFAULT_AUDIO_CONFIG.source_selection,
) -> list[MixInput]:
    """Amplify each of `sources` to the loudest one's speech level, and gate it by voice activity.

    The first source's gate is also open wherever no source has speech.
    """
    target_level = max(source.speech_level for source in sources)
    radius = config.delay_radius_timesteps
    gates = np.array(
        [
            dilate_mask(source.speech_probabilities > config.gate_threshold, radius)
            for source in sources
        ]
    )
    gates[0] |= ~gates.any(axis=0)
    mix_inputs = []
    for source, gate in zip(sources, gates, strict=True):
        gain = target_level / max(source.speech_level, source.noise_floor / config.max_noise_ratio)
        envelope = compute_moving_average(gate, config.fade_radius_timesteps)
        mix_inputs.append(MixInput(source.waveform, min(max(gain, 1.0), config.max_gain), envelope))
    return mix_inputs
