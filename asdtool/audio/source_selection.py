"""Selection and mixing of the audio to analyse: the video's streams, or external recordings.

Selection has two steps, because audio alone cannot tell a dub from the original.
`open_audio_candidates` decodes the sources and reports any conflict between them. The caller may
resolve it from the video, and `mix_selected_sources` then produces one waveform.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdtool.audio.config import DEFAULT_AUDIO_CONFIG, AudioConfig, SourceSelectionConfig
from asdtool.audio.source_conflicts import group_conflicting_sources
from asdtool.audio.sources import (
    AudioSource,
    build_mix_inputs,
    can_replace_channels,
    remove_duplicate_sources,
    select_speech_sources,
)
from asdtool.audio.speaker_embedding import SpeakerEmbedder
from asdtool.audio.voice_activity import VoiceActivityDetector
from asdtool.config import AnalysisConfig
from asdtool.errors import InputError
from asdtool.media.audio_alignment import estimate_waveform_shift
from asdtool.media.audio_decoding import AudioReader
from asdtool.media.metadata import group_audio_streams
from asdtool.media.waveform import (
    MixInput,
    Waveform,
    mix_waveforms,
    read_stream_channels,
    read_stream_downmix,
)
from asdtool.timebase import SAMPLE_RATE, SAMPLES_PER_TIMESTEP
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.utils.temporary_store import TemporaryStore

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class SourceConflict:
    """Groups of sources that contain different speech at the same time.

    Attributes:
        groups: The sources of each group. The first group contains a source of the main stream.
        waveforms: The mix of each group.
        excerpts: For each of a few short excerpts, the timesteps at which the groups differ.
    """

    groups: list[list[AudioSource]]
    waveforms: list[Waveform]
    excerpts: list[np.ndarray]


class ExternalAlignment(NamedTuple):
    """The seconds to add to an external recording's times, and a warning if that is a default."""

    shift_seconds: float
    warnings: tuple[str, ...] = ()


class _AudioFile(NamedTuple):
    path: Path
    shift_seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class AudioCandidates:
    """The audio that may be analysed, on the video's clock. The default instance is no audio.

    Attributes:
        waveform: The audio, if there is nothing to select: the file has one stream with equivalent
            channels, or no speech. Otherwise None.
        speech_sources: The channels and streams that contain speech, if a selection is needed.
        downmixes: The downmix of each stream that was considered for `speech_sources`.
        conflict: The conflict among `speech_sources`, if there is one.
        alignment: The alignment of the first external recording. None for the video's audio.
    """

    waveform: Waveform | None = None
    speech_sources: Sequence[AudioSource] = ()
    downmixes: Sequence[AudioSource] = ()
    conflict: SourceConflict | None = None
    alignment: ExternalAlignment | None = None


@contextmanager
def open_audio_candidates(
    video_path: Path,
    settings: AnalysisConfig,
    store: TemporaryStore,
    detector: VoiceActivityDetector,
    embedder: SpeakerEmbedder | None,
    progress: ProgressCallback = ignore_progress,
    config: AudioConfig = DEFAULT_AUDIO_CONFIG,
) -> Iterator[AudioCandidates]:
    """Decode the audio that `settings` selects, and find the sources that contain speech.

    The two models run only for a file whose streams or channels differ.

    Args:
        video_path: The analysed file.
        settings: The time range, the external audio files and the stream index.
        store: Holds `AudioCandidates.waveform`.
        detector: Finds the speech in each source.
        embedder: Improves conflict detection, if the model set has one.
        progress: Receives the progress of decoding and of voice activity detection.
        config: The thresholds.

    Yields:
        The candidates. Their sources are readable only until the block exits.

    Raises:
        InputError: The selected audio is missing or cannot be decoded.
    """
    reader = _CandidateReader(
        store, detector, embedder, progress, config, settings.start, settings.end
    )
    files, alignment = [_AudioFile(video_path)], None
    if paths := settings.audio_paths:
        for path in paths:
            if not group_audio_streams(path, settings.audio_stream):
                raise InputError(f"{path}: the file has no audio stream.")
        files, warnings = _align_external_audio(paths, video_path, detector, progress, config)
        alignment = ExternalAlignment(files[0].shift_seconds, tuple(warnings))
    with reader.open_files(files, settings.audio_stream) as candidates:
        yield replace(candidates, alignment=alignment)


def mix_selected_sources(
    candidates: AudioCandidates,
    store: TemporaryStore,
    is_group_selected: Sequence[bool] = (),
    config: SourceSelectionConfig = DEFAULT_AUDIO_CONFIG.source_selection,
) -> Waveform | None:
    """Mix the candidates into the waveform to analyse.

    Args:
        candidates: The open result of `open_audio_candidates`.
        store: Holds the mix.
        is_group_selected: For each group of `candidates.conflict`, whether to include it. If none
            is selected, the groups of the main stream are included, as in a media player.
        config: The thresholds.

    Returns:
        The waveform, with a warning for each excluded source. None if there is no audio.
    """
    waveform = candidates.waveform
    if candidates.speech_sources:
        included, excluded = _select_sources(candidates, is_group_selected, config)
        warnings = dict.fromkeys(_format_exclusion_warning(source, included) for source in excluded)
        mix = mix_waveforms(build_mix_inputs(included, config), store)
        logger.debug("Mixed audio sources: %s", mix.microphones)
        waveform = replace(mix, warnings=tuple(warnings))
    if waveform is None or candidates.alignment is None:
        return waveform
    return replace(
        waveform,
        recorder_shift_seconds=candidates.alignment.shift_seconds,
        warnings=(*candidates.alignment.warnings, *waveform.warnings),
    )


@dataclass(frozen=True)
class _CandidateReader:
    """Decodes one time range of a file, and finds the streams and channels that contain speech."""

    store: TemporaryStore
    detector: VoiceActivityDetector
    embedder: SpeakerEmbedder | None
    progress: ProgressCallback
    config: AudioConfig
    start_seconds: float | None = None
    end_seconds: float | None = None

    @contextmanager
    def open_files(
        self, files: Sequence[_AudioFile], stream_index: int | None = None
    ) -> Iterator[AudioCandidates]:
        """Yield the first stream group that has speech, or else the downmix of the first group.

        The groups of several `files` are joined by rank. Their sources never conflict, because the
        user has named each file as a microphone.
        """
        groups_by_file = [group_audio_streams(file.path, stream_index) for file in files]
        is_single_stream = sum(len(group) for groups in groups_by_file for group in groups) == 1
        time_range, fallback = (self.start_seconds, self.end_seconds), None

        def set_file(waveform: Waveform, index: int) -> Waveform:
            shift_seconds = files[index].shift_seconds if index else None
            microphone = replace(waveform.microphones[0], file=index, shift_seconds=shift_seconds)
            return replace(waveform, microphones=(microphone,))

        for groups in zip_longest(*groups_by_file, fillvalue=()):
            with TemporaryStore() as scratch_store:
                store = self.store if is_single_stream else scratch_store
                waveforms, downmixes = [], []
                for file_index, (path, shift_seconds) in enumerate(files):
                    for index in groups[file_index]:
                        reader = AudioReader(path, index, shift_seconds, self.progress)
                        channels = [downmix := read_stream_downmix(reader, store, *time_range)]
                        if reader.has_distinct_channels:
                            channels = read_stream_channels(reader, scratch_store, *time_range)
                        elif is_single_stream:
                            yield AudioCandidates(waveform=downmix)
                            return
                        waveforms += [set_file(channel, file_index) for channel in channels]
                        downmixes.append(set_file(downmix, file_index))
                if candidates := self._find_candidates(
                    waveforms, downmixes, scratch_store, can_conflict=len(files) == 1
                ):
                    yield candidates
                    return
                if fallback is None:
                    fallback = mix_waveforms([*map(MixInput, downmixes)], self.store)
        yield AudioCandidates(waveform=fallback)

    def read_full_mix(self, path: Path) -> Waveform | None:
        """Return the mix of all speech sources of `path`, including those that conflict."""
        with self.open_files([_AudioFile(path)]) as candidates:
            group_count = len(candidates.conflict.groups) if candidates.conflict else 0
            return mix_selected_sources(
                candidates, self.store, [True] * group_count, self.config.source_selection
            )

    def _find_candidates(
        self,
        waveforms: list[Waveform],
        downmixes: list[Waveform],
        scratch_store: TemporaryStore,
        can_conflict: bool,
    ) -> AudioCandidates | None:
        """Return None if `waveforms`, the distinct channels or else the downmixes, lack speech."""
        config = self.config.source_selection
        sources = self._measure_sources([*waveforms, *downmixes])
        speech_sources = select_speech_sources([sources[item] for item in waveforms], config)
        if not speech_sources:
            return None
        groups, excerpts = (
            group_conflicting_sources(speech_sources, self.embedder, self.config.source_conflicts)
            if can_conflict
            else ([], [])
        )
        group_inputs = (
            build_mix_inputs(remove_duplicate_sources(group, config), config) for group in groups
        )
        group_mixes = [mix_waveforms(mix_inputs, scratch_store) for mix_inputs in group_inputs]
        return AudioCandidates(
            speech_sources=speech_sources,
            downmixes=[sources[downmix] for downmix in downmixes],
            conflict=SourceConflict(groups, group_mixes, excerpts) if groups else None,
        )

    def _measure_sources(self, waveforms: list[Waveform]) -> dict[Waveform, AudioSource]:
        sample_count = max(1, *(waveform.samples.stop for waveform in waveforms))
        timestep_count = -(-sample_count // SAMPLES_PER_TIMESTEP)
        total_seconds = sample_count / SAMPLE_RATE
        distinct_waveforms, sources = dict.fromkeys(waveforms), {}
        for index, waveform in enumerate(distinct_waveforms):
            completed_seconds = total_seconds * index / len(distinct_waveforms)
            self.progress("Selecting audio sources", completed_seconds, total_seconds)
            arrays = self.detector.compute_probabilities(waveform), waveform.compute_rms_levels()
            probabilities, levels = (
                np.pad(values, (0, timestep_count - len(values))) for values in arrays
            )
            sources[waveform] = AudioSource(
                waveform, probabilities, levels, self.config.source_selection
            )
        return sources


def _align_external_audio(
    audio_paths: Sequence[Path],
    video_path: Path,
    detector: VoiceActivityDetector,
    progress: ProgressCallback,
    config: AudioConfig,
) -> tuple[list[_AudioFile], list[str]]:
    """Cross-correlate the speech sources of each file with the video's, over their whole duration.

    Returns:
        The files with their shifts, and a warning for each file that cannot be aligned.
    """
    shifts: dict[Path, float] = {}
    with TemporaryStore() as store:
        reader = _CandidateReader(store, detector, None, progress, config)
        camera_audio = None
        with suppress(InputError):  # undecodable audio is one reason for an external recording
            camera_audio = reader.read_full_mix(video_path)
        for path in audio_paths:
            if camera_audio and (external_audio := reader.read_full_mix(path)):
                shift_seconds = estimate_waveform_shift(external_audio, camera_audio)
                if shift_seconds is not None:
                    shifts[path] = shift_seconds
    is_audible = camera_audio is not None and camera_audio.level
    cause = "does not clearly contain the same audio" if is_audible else "has no audio"
    # The files of a multitrack recorder start together.
    reference, default_shift = next(iter(shifts.items()), (video_path, 0.0))
    warnings = [
        f"{path.name} cannot be aligned with the video, which {cause}. "
        f"It is assumed to start with {reference.name}."
        for path in audio_paths
        if path not in shifts
    ]
    return [_AudioFile(path, shifts.get(path, default_shift)) for path in audio_paths], warnings


def _select_sources(
    candidates: AudioCandidates, is_group_selected: Sequence[bool], config: SourceSelectionConfig
) -> tuple[list[AudioSource], list[AudioSource]]:
    """Return the sources to mix, and the sources of the conflict groups that are not selected."""
    groups = candidates.conflict.groups if candidates.conflict else []
    selected_groups = [*compress(groups, is_group_selected)] or [
        group for group in groups if group[0].microphone.stream == groups[0][0].microphone.stream
    ]
    excluded = [*group for group in groups if group not in selected_groups]
    ungrouped = [
        source
        for source in candidates.speech_sources
        if not any(source in group for group in groups)
    ]
    included = [
        *remove_duplicate_sources(group + ungrouped, config) for group in selected_groups or [[]]
    ]
    included = list(dict.fromkeys(included))
    # Prefer a stream's downmix to its channels, so that an ordinary stereo or surround mix is
    # analysed as it was produced.
    for downmix in candidates.downmixes:
        channels = [source for source in included if source.stream_key == downmix.stream_key]
        has_exclusion = any(source.stream_key == downmix.stream_key for source in excluded)
        if channels and not has_exclusion and can_replace_channels(downmix, channels, config):
            replaced = (downmix if source in channels else source for source in included)
            included = list(dict.fromkeys(replaced))
    return included, excluded


def _format_exclusion_warning(source: AudioSource, included: list[AudioSource]) -> str:
    stream, channel = source.microphone.stream, source.microphone.channel
    reason = "was excluded: it overlaps the selected speech, like a dub, a commentary or a song."
    if any(other.microphone.stream == stream for other in included):
        return f"Channel {channel} of audio stream {stream} {reason}"
    return f"Audio stream {stream} {reason} --audio-stream {stream} selects it instead."
