"""Detection of conflicting sources: a dub, a commentary or a song alongside the original speech.

The microphones of one conversation either alternate or record the same words. Two sources conflict
if they do neither.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asdtool.audio.config import DEFAULT_AUDIO_CONFIG, SourceConflictConfig
from asdtool.audio.sources import AudioSource
from asdtool.audio.speaker_embedding import SpeakerEmbedder
from asdtool.timebase import SAMPLE_RATE, TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import compute_moving_average, dilate_mask, l2_normalize

# For each conflicting pair of sources, the sampled seconds in which their speech differs.
type _ConflictSeconds = dict[tuple[AudioSource, AudioSource], list[int]]


def group_conflicting_sources(
    sources: Sequence[AudioSource],
    embedder: SpeakerEmbedder | None,
    config: SourceConflictConfig = DEFAULT_AUDIO_CONFIG.source_conflicts,
) -> tuple[list[list[AudioSource]], list[np.ndarray]]:
    """Partition the conflicting `sources` into groups that have no internal conflict.

    Args:
        sources: The sources of one file that contain speech.
        embedder: Decides ambiguous seconds. With None, only clearly different speech conflicts.
        config: The thresholds.

    Returns:
        The groups, in the order of `sources` and without the sources that have no conflict; and
        for each of a few short excerpts, the timesteps at which the groups differ. Both lists are
        empty if there is no conflict.
    """
    comparator = _SourceComparator(sources, embedder, config)
    conflicts = {
        pair: seconds
        for pair in combinations(sources, 2)
        if (seconds := comparator.find_conflict_seconds(*pair))
    }
    groups: list[list[AudioSource]] = []
    for source in sources:
        if not any(source in pair for pair in conflicts):
            continue
        for group in groups:
            if not any((member, source) in conflicts for member in group):
                group.append(source)
                break
        else:
            groups.append([source])
    return groups, list(comparator.select_excerpts(conflicts))


class _SourceComparator:
    """Compares sources second by second, and caches their spectrograms and speaker embeddings."""

    def __init__(
        self,
        sources: Sequence[AudioSource],
        embedder: SpeakerEmbedder | None,
        config: SourceConflictConfig,
    ) -> None:
        self._config = config
        self._embed_second = cache(partial(_embed_second, embedder)) if embedder else None
        self._compute_harmonics = lru_cache(config.spectrogram_cache_size)(
            partial(_compute_harmonics, config=config)
        )
        self._timestep_seconds = np.arange(len(sources[0].speech_mask)) // TIMESTEPS_PER_SECOND
        self._active_masks = {source: _find_active_seconds(source, config) for source in sources}

    def find_conflict_seconds(self, first: AudioSource, second: AudioSource) -> list[int]:
        """Return sampled seconds of differing speech, or none if a conversation explains them."""
        config = self._config
        active_masks = np.array([self._active_masks[first], self._active_masks[second]])
        simultaneous = np.flatnonzero(active_masks.all(axis=0))
        # All pairs sample their seconds in the same order, so that cached embeddings are reused.
        sort_keys = np.random.default_rng(0).random(size=len(active_masks[0]))
        sampled = simultaneous[sort_keys[simultaneous].argsort()[: config.max_compared_seconds]]
        similarities = {
            time: self._compute_similarity(first, second, time) for time in sampled.tolist()
        }
        if min(similarities.values(), default=1) > config.different_speech_similarity:
            return []  # most files return here, and so need no speaker embeddings
        differing = [
            time
            for time, similarity in similarities.items()
            if self._is_different_speech(first, second, time, similarity)
        ]
        conflict_seconds = len(differing) * len(simultaneous) / max(len(sampled), 1)
        active_seconds = active_masks.sum(axis=1)
        min_solo_seconds, max_solo_seconds = sorted(active_seconds - len(simultaneous))
        # If one source contains the other, as a commentary track may contain the original audio,
        # its turns are the speech that it adds.
        is_contained = len(simultaneous) - conflict_seconds > min_solo_seconds
        turn_seconds = max_solo_seconds if is_contained else min_solo_seconds
        base_tolerance = max(
            config.min_conflict_seconds, config.tolerated_speech_fraction * active_seconds.min()
        )
        tolerance = base_tolerance + config.tolerated_turn_fraction * turn_seconds
        return differing if conflict_seconds >= tolerance else []

    def select_excerpts(self, conflicts: _ConflictSeconds) -> Iterator[np.ndarray]:
        """Yield the timesteps around the densest conflicts, except where all pairs are alike."""
        duration = self._config.excerpt_seconds
        remaining_counts = np.bincount([*times for times in conflicts.values()])
        for _ in range(self._config.max_excerpt_count):
            if not remaining_counts.any():
                return
            stop = int(np.convolve(remaining_counts, np.ones(duration)).argmax()) + 1
            excerpt = range(max(stop - duration, 0), max(stop, duration))
            remaining_counts[excerpt.start : excerpt.stop] = 0
            differing = [
                time
                for time in excerpt
                if any(
                    self._compute_similarity(*pair, time) < self._config.same_speech_similarity
                    for pair in conflicts
                )
            ]
            yield np.flatnonzero(np.isin(self._timestep_seconds, differing))

    def _compute_similarity(
        self, first: AudioSource, second: AudioSource, start_seconds: int
    ) -> float:
        """Return the peak cross-correlation of the harmonics, which is robust to reverberation."""
        products = (
            self._compute_harmonics(first, start_seconds)
            @ self._compute_harmonics(second, start_seconds).T
        )
        frames = np.arange(len(products))
        correlations = np.bincount((frames[:, None] + frames[::-1]).ravel(), products.ravel())
        zero_delay_index, max_delay = frames[-1], self._config.max_delay_frames
        return float(correlations[zero_delay_index - max_delay :][: 2 * max_delay + 1].max())

    def _is_different_speech(
        self, first: AudioSource, second: AudioSource, start_seconds: int, similarity: float
    ) -> bool:
        config, embed_second = self._config, self._embed_second
        is_ambiguous = (
            config.different_speech_similarity < similarity < config.same_speech_similarity
        )
        if embed_second is None or not is_ambiguous:
            return similarity <= config.different_speech_similarity
        cosine = embed_second(first, start_seconds) @ embed_second(second, start_seconds)
        return bool(cosine < config.same_speaker_similarity)


def _find_active_seconds(source: AudioSource, config: SourceConflictConfig) -> np.ndarray:
    """Return a (seconds,) mask of the seconds that close-miked speech almost fills."""
    is_close = source.speech_mask & (source.relative_levels > config.min_relative_level)
    dilated = dilate_mask(is_close, config.dilation_radius_timesteps)
    padded = np.pad(dilated, (0, -len(dilated) % TIMESTEPS_PER_SECOND))
    return padded.reshape(-1, TIMESTEPS_PER_SECOND).mean(axis=1) > config.min_active_fraction


def _read_second(source: AudioSource, start_seconds: int) -> np.ndarray:
    return source.waveform.read(start_seconds * SAMPLE_RATE, (start_seconds + 1) * SAMPLE_RATE)


def _embed_second(embedder: SpeakerEmbedder, source: AudioSource, start_seconds: int) -> np.ndarray:
    return embedder.embed_samples(_read_second(source, start_seconds))


def _compute_harmonics(
    source: AudioSource, start_seconds: int, config: SourceConflictConfig
) -> np.ndarray:
    """Return a unit-norm (frames, bins) spectrogram minus its temporal mean and its envelope."""
    emphasized = np.diff(_read_second(source, start_seconds))
    frames = sliding_window_view(emphasized, config.window_samples)[:: config.hop_samples]
    spectra = np.fft.rfft(frames * np.hanning(config.window_samples))
    magnitudes = np.abs(spectra)[:, slice(*config.speech_bins)]
    magnitudes -= magnitudes.mean(axis=0)
    envelope = compute_moving_average(magnitudes.T, config.envelope_radius_bins).T
    return l2_normalize(magnitudes - envelope).astype(np.float32)
