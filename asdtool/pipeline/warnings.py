"""The warnings of a result, which explain why an analysis found less than the user may expect."""

from collections.abc import Iterator, Sequence, Set

import numpy as np

from asdtool.config import AnalysisConfig
from asdtool.pipeline.config import PipelineConfig
from asdtool.pipeline.feature_extraction import VideoFeatures
from asdtool.result import Result

_VISUAL_ONLY_HINT = "--visual-only ignores the audio."


def generate_warnings(
    result: Result,
    features: VideoFeatures,
    settings: AnalysisConfig,
    enrolled_names: Set[str],
    hidden_names: Sequence[str],
    config: PipelineConfig,
) -> Iterator[str]:
    """Yield the warnings for `result`.

    `enrolled_names` are those of the enrolment photos, and `hidden_names` those of the people whose
    mouth is mostly hidden.
    """
    if features.waveform:
        yield from features.waveform.warnings
    if cause := _find_audio_only_cause(result, features, config.track_scoring.min_frame_rate):
        yield f"{cause}, so the turns are based on audio only."
    elif not result.tracks:
        yield "No face was found."
    elif features.waveform is None and not settings.visual_only:
        yield "The video has no audio, so speaking was scored from the video only."
    elif features.speech is not None and not result.speech:
        yield (
            "No speech was detected in the audio, so no face is speaking audibly. "
            f"{_VISUAL_ONLY_HINT}"
        )
    elif _is_dubbed(result):
        yield (
            "Lip motion is not synchronized with the audio: it is dubbed, a voice-over or offset "
            f"by more than three seconds. {_VISUAL_ONLY_HINT}"
        )
    if hidden_names:
        # Warnings hold no names, because renaming a person must remove their name everywhere.
        first_track = next(track for track in result.tracks if track.person in hidden_names)
        yield (
            f"A mouth is hidden (first in track {first_track.id}, at "
            f"{result.times(first_track)[0]:.1f} s), so whether that face speaks is uncertain."
        )
    max_faces = config.vision.tracking.max_faces
    if (limit_seconds := _find_face_limit_time(result, max_faces)) is not None:
        yield (
            f"The limit of {max_faces} simultaneous faces is reached at {limit_seconds:.1f} s: "
            "only the largest are tracked."
        )
    if result.tracks and settings.people not in (None, len(result.people)):
        yield (
            f"people={settings.people} cannot be satisfied: "
            f"the nearest possible count is {len(result.people)}."
        )
    speaker_count = len(result.speakers)
    if not (
        (settings.speakers or settings.min_speakers or 0)
        <= speaker_count
        <= (settings.speakers or settings.max_speakers or speaker_count)
    ):
        yield f"The requested number of speakers cannot be satisfied: {speaker_count} were found."
    if settings.names and result.tracks and enrolled_names.isdisjoint(result.people):
        yield f"No face matches a photo in {settings.names.name}."


def _find_audio_only_cause(
    result: Result, features: VideoFeatures, min_frame_rate: float
) -> str | None:
    """Return why lip motion cannot be measured, or None if it can or there is no need."""
    if not len(result.frame_times):
        return "The file has no video stream"
    if not result.speech:
        return None
    if features.frame_index.is_static and not _has_speaking_face(result):
        return "The video is a still image"
    if (frame_rate := result.source.frame_rate) < min_frame_rate:
        return f"The frame rate of {frame_rate:.2g} fps is too low to measure lip motion"
    return None


def _is_dubbed(result: Result) -> bool:
    confidences = [track.sync_confidence for track in result.tracks]
    has_unsynchronized_track = any(value is not None and value < 0.5 for value in confidences)
    return has_unsynchronized_track and not _has_speaking_face(result)


def _has_speaking_face(result: Result) -> bool:
    return any(result.speaking(track).any() for track in result.tracks)


def _find_face_limit_time(result: Result, max_faces: int) -> float | None:
    """Return the time in seconds of the first frame with `max_faces` tracks, if there is one."""
    face_counts = np.zeros(len(result.frame_times), int)
    for track in result.tracks:
        start_index = track.first_frame - result.first_frame
        face_counts[start_index : start_index + len(track.scores)] += 1
    times = result.frame_times[face_counts >= max_faces]
    return float(times[0]) if len(times) else None
