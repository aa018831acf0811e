"""The rest of the second phase: fusion, and the conversion from timesteps to a `Result`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdtool.asd.av_sync import OffsetCurve
from asdtool.audio.segmentation import SpeechSegments
from asdtool.config import AnalysisConfig, to_stored_settings
from asdtool.fusion.activity import NO_SPEAKER
from asdtool.fusion.activity_features import UNKNOWN_SPEAKER
from asdtool.fusion.assignment import KnownCounts, SpeakerAssignment, assign_speakers
from asdtool.fusion.features import STEP_TIMESTEPS, FusionInputs, TrackFeatures
from asdtool.intervals import Interval, Turn
from asdtool.media.metadata import read_audio_starts
from asdtool.pipeline.config import DEFAULT_PIPELINE_CONFIG, PipelineConfig, ResultBuildingConfig
from asdtool.pipeline.feature_extraction import VideoFeatures
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.pipeline.track_scoring import TrackScores
from asdtool.pipeline.warnings import generate_warnings
from asdtool.result import (
    BOX_DECIMALS,
    LANDMARK_COUNT,
    OFFSCREEN,
    SCORE_DECIMALS,
    Result,
    ScoredInterval,
    Shot,
    Source,
    SyncOffsets,
    Track,
)
from asdtool.timebase import (
    FRAME_TIME_DECIMALS,
    MAX_AV_OFFSET_TIMESTEPS,
    MAX_STREAM_OVERHANG_SECONDS,
    TIMESTEPS_PER_SECOND,
)
from asdtool.timeline.turns import compute_turns
from asdtool.utils.arrays import find_runs, interpolate_rows
from asdtool.utils.files import compute_fingerprint
from asdtool.vision.alignment import estimate_yaw_degrees
from asdtool.vision.face_clustering import EnrolledFace, name_clusters
from asdtool.vision.resampling import FrameIndex
from asdtool.vision.tracks import FaceTrack

_FRAME_RATE_DECIMALS = 3
_OFFSET_DECIMALS = 2


class _SpeechTimeline(NamedTuple):
    """The fields of `Result` with these names."""

    speech: list[Interval]
    overlap: list[Interval]
    voices: list[Turn]
    voice_confidences: list[ScoredInterval]


def build_result(
    path: Path,
    features: VideoFeatures,
    track_scores: TrackScores,
    models: LoadedModels,
    settings: AnalysisConfig,
    enrolled_faces: Sequence[EnrolledFace] = (),
    config: PipelineConfig = DEFAULT_PIPELINE_CONFIG,
) -> Result:
    """Fuse the track scores with the speech, and resample them to the source's frames.

    Args:
        path: The analysed file.
        features: The result of `extract_features`.
        track_scores: The result of `score_tracks`.
        models: The models that produced both.
        settings: The options of the analysis.
        enrolled_faces: The names and face embeddings of the enrolment photos.
        config: The parameters of all stages.
    """
    frame_index, waveform = features.frame_index, features.waveform
    track_features, video_curve = track_scores.track_features, track_scores.video_offset_curve
    assignment, timeline = None, _SpeechTimeline([], [], [], [])
    person_ids = np.array([track.face_cluster_id for track in track_features], int)
    scores = [track.speaking_probability for track in track_features]
    if features.speech is not None:
        counts = KnownCounts(
            faces=settings.people,
            min_speakers=settings.speakers or settings.min_speakers or 0,
            max_speakers=settings.speakers or settings.max_speakers or np.inf,
        )
        inputs = build_fusion_inputs(features, track_scores, models)
        assignment = assign_speakers(inputs, models.fusion_parameters, counts, config.fusion)
        person_ids, scores = assignment.people.track_person_ids, assignment.list_track_scores()
        if not models.model_set.scorers[-1].registry_name:
            # Fusion was not fitted on a user's checkpoint, so it must not overrule its negatives.
            pairs = zip(scores, track_features, strict=True)
            scores = [np.minimum(values, track.speaking_probability) for values, track in pairs]
    min_similarity = models.face_embedder.same_person_similarity
    names = name_clusters(features.tracks, person_ids, enrolled_faces, min_similarity)

    tracks = []
    for index, face_track in enumerate(features.tracks):
        sync = None
        if features.speech is not None:
            sync = _summarize_sync(
                track_features[index],
                scores[index],
                track_scores.offset_curves[index],
                features.speech.segments,
                config.result_building,
            )
        name = names[person_ids[index]]
        tracks.append(_resample_track(frame_index, face_track, index, name, scores[index], sync))
    if assignment:
        timeline = _build_speech_timeline(assignment, names, video_curve)

    model_set = models.model_set
    result = Result(
        source=_build_source(path, features, settings, timeline.speech),
        models=model_set.component_models,
        settings=replace(
            to_stored_settings(settings), model=model_set.name, visual_only=assignment is None
        ),
        first_frame=frame_index.first_frame_index,
        frame_times=np.array(frame_index.times),
        shots=_build_shots(frame_index),
        speech=timeline.speech,
        tracks=tracks,
        voices=timeline.voices,
        voice_confidences=timeline.voice_confidences,
        overlap=timeline.overlap,
        microphones=list(waveform.microphones) if waveform else [],
        sync=SyncOffsets(
            _to_offset_seconds(video_curve.median_offset),
            waveform.recorder_shift_seconds if waveform else None,
            read_audio_starts(path),
        ),
    )
    enrolled_names = {name for name, _ in enrolled_faces}
    result = compute_turns(result)
    hidden_names = [
        names[index] for index in _find_hidden_mouths(assignment, config.result_building)
    ]
    warnings = generate_warnings(result, features, settings, enrolled_names, hidden_names, config)
    return replace(result, warnings=[*model_set.warnings, *warnings])


def build_fusion_inputs(
    features: VideoFeatures, track_scores: TrackScores, models: LoadedModels
) -> FusionInputs:
    """Collect what fusion needs from `features`, which must have speech, and `track_scores`."""
    assert features.speech is not None
    embedder = models.face_embedder
    return FusionInputs(
        track_scores.track_features,
        track_scores.cannot_link_pairs,
        features.speech,
        (embedder.different_person_similarity, embedder.same_person_similarity),
    )


def _find_hidden_mouths(
    assignment: SpeakerAssignment | None, config: ResultBuildingConfig
) -> list[int]:
    """Return the people whose mouth is hidden for most of the speech during which they appear."""
    if assignment is None:
        return []
    observations, activity = assignment.inputs.observations, assignment.activity
    is_speech = (activity.speaker_ids[observations.steps] != NO_SPEAKER).any(axis=1)
    person_ids = assignment.people.track_person_ids[observations.track_indices]
    is_hidden = is_speech & (activity.occlusion_probabilities > config.min_occlusion_probability)
    hidden_steps, speech_steps = (np.bincount(person_ids, mask) for mask in (is_hidden, is_speech))
    min_steps = config.min_occlusion_timesteps / STEP_TIMESTEPS
    return np.flatnonzero(hidden_steps > np.maximum(speech_steps / 2, min_steps)).tolist()


def _summarize_sync(
    track: TrackFeatures,
    scores: np.ndarray,
    offset_curve: OffsetCurve,
    segments: SpeechSegments,
    config: ResultBuildingConfig,
) -> tuple[float, float | None] | None:
    """Return a track's sync confidence and offset in seconds; None if it speaks too little.

    The confidence is the mean of its `scores` while its lips move during speech.
    """
    is_moving = track.speaking_probability > 0.5
    weights = (
        track.speaking_probability * is_moving * (segments.find_indices(track.audio_timesteps) >= 0)
    )
    if weights.sum() < config.min_sync_timesteps:
        return None
    confidence = float(np.average(scores, weights=weights))
    has_offset = offset_curve.median_offset is not None
    offset = float(np.average(track.av_offsets, weights=weights)) if has_offset else None
    return round(confidence, SCORE_DECIMALS), _to_offset_seconds(offset)


def _to_offset_seconds(timesteps: float | None) -> float | None:
    if timesteps is None:
        return None
    return round(timesteps / TIMESTEPS_PER_SECOND, _OFFSET_DECIMALS) + 0.0  # never -0.0


def _resample_track(
    frame_index: FrameIndex,
    track: FaceTrack,
    track_id: int,
    person: str,
    scores: np.ndarray,
    sync: tuple[float, float | None] | None,
) -> Track:
    """Interpolate `track` and its (timesteps,) `scores` at the times of the source's frames."""
    frames = _find_frame_range(frame_index, track)
    positions = np.frombuffer(frame_index.times)[frames.start : frames.stop] * TIMESTEPS_PER_SECOND
    timesteps = np.arange(track.start_timestep, track.stop_timestep)
    boxes = interpolate_rows(positions, timesteps, track.detections.boxes_xyxy)
    max_coordinates = [frame_index.display.width, frame_index.display.height] * 2
    yaw = np.interp(positions, timesteps, estimate_yaw_degrees(track.detections.landmarks))
    points = track.detections.landmarks.reshape(len(timesteps), -1)
    landmarks = interpolate_rows(positions, timesteps, points).reshape(-1, LANDMARK_COUNT, 2)
    sync_confidence, offset_seconds = sync or (None, None)
    return Track(
        id=track_id,
        shot=track.shot_index,
        person=person,
        first_frame=frame_index.first_frame_index + frames.start,
        boxes=boxes.clip(0, max_coordinates).round(BOX_DECIMALS),
        scores=np.interp(positions, timesteps, scores).round(SCORE_DECIMALS),
        yaw=None if np.isnan(yaw).any() else yaw.round(),
        sync_confidence=sync_confidence,
        offset_seconds=offset_seconds,
        given_id=track.given_id,
        landmarks=None if np.isnan(landmarks).any() else landmarks.round(BOX_DECIMALS),
    )


def _find_frame_range(frame_index: FrameIndex, track: FaceTrack) -> range:
    """Return the non-empty range of `frame_index.times` that is nearest to the track's timesteps.

    A track that reaches the first or last timestep of its shot also reaches that frame.
    """
    shot_starts, next_shot = frame_index.shot_start_indices, track.shot_index + 1
    shot_start = shot_starts[track.shot_index]
    shot_stop = shot_starts[next_shot] if next_shot < len(shot_starts) else len(frame_index.times)
    times = np.frombuffer(frame_index.times)[shot_start:shot_stop]
    edges = (np.array([track.start_timestep, track.stop_timestep]) - 0.5) / TIMESTEPS_PER_SECOND
    start, stop = times.searchsorted(edges).tolist()
    shot_timesteps = frame_index.shot_timesteps[track.shot_index]
    start = 0 if track.start_timestep == shot_timesteps.start else min(start, len(times) - 1)
    stop = len(times) if track.stop_timestep == shot_timesteps.stop else max(stop, start + 1)
    return range(shot_start + start, shot_start + stop)


def _build_speech_timeline(
    assignment: SpeakerAssignment, names: list[str], offset_curve: OffsetCurve
) -> _SpeechTimeline:
    """Convert the speakers of each step to intervals on the video clock."""
    activity, segments = assignment.activity, assignment.inputs.speech.segments
    timestep_count = segments.timestep_count
    video_timesteps = np.arange(timestep_count + MAX_AV_OFFSET_TIMESTEPS)
    audio_timesteps = video_timesteps + offset_curve.get_offsets(video_timesteps)
    is_in_audio = (audio_timesteps >= 0) & (audio_timesteps < timestep_count)
    steps = audio_timesteps.clip(0, timestep_count - 1) // STEP_TIMESTEPS
    speaker_ids = np.where(is_in_audio[:, None], activity.speaker_ids[steps], NO_SPEAKER)
    is_speaker = speaker_ids != NO_SPEAKER

    # Sorted by person and then by time, the cells of each run are consecutive.
    timesteps, person_ids = is_speaker.nonzero()[0], speaker_ids[is_speaker]
    order = person_ids.argsort(kind="stable")
    timesteps, person_ids = timesteps[order], person_ids[order]
    probabilities = activity.speaker_probabilities[steps][is_speaker][order]
    is_first = (np.diff(timesteps, prepend=-2) != 1) | (
        np.diff(person_ids, prepend=NO_SPEAKER) != 0
    )
    runs = [
        (
            int(timesteps[first]),
            stop - first,
            int(person_ids[first]),
            probabilities[first:stop].mean(),
        )
        for first, stop in pairwise([*np.flatnonzero(is_first).tolist(), len(timesteps)])
    ]
    names_by_id = dict(enumerate(names)) | {UNKNOWN_SPEAKER: OFFSCREEN}
    offscreen_names = (
        name for number in count(1) if (name := f"{OFFSCREEN}_{number}") not in names
    )
    voices, confidences = [], []
    for start, length, person_id, probability in sorted(runs):
        if person_id not in names_by_id:
            names_by_id[person_id] = next(offscreen_names)
        interval = _to_interval(start, start + length)
        voices.append(Turn(*interval, names_by_id[person_id], seen=False))
        confidences.append(ScoredInterval(*interval, round(float(probability), SCORE_DECIMALS)))
    speech = [_to_interval(*run) for run in find_runs(is_speaker.any(axis=1))]
    # A second voice counts even if it is too uncertain for a turn.
    is_detected = np.append(segments.is_overlap, False)[segments.find_indices(audio_timesteps)]
    is_overlap = is_speaker.all(axis=1) | (is_detected & is_speaker.any(axis=1))
    overlap = [_to_interval(*run) for run in find_runs(is_overlap)]
    return _SpeechTimeline(speech, overlap, voices, confidences)


def _to_interval(start_timestep: int, stop_timestep: int) -> Interval:
    return Interval(start_timestep / TIMESTEPS_PER_SECOND, stop_timestep / TIMESTEPS_PER_SECOND)


def _build_source(
    path: Path, features: VideoFeatures, settings: AnalysisConfig, speech: list[Interval]
) -> Source:
    """Describe the file. The analysed range covers the frames, and any speech beyond them."""
    times, display = features.frame_index.times, features.frame_index.display
    frame_rate = features.nominal_frame_rate
    min_start, max_end = settings.start or 0.0, settings.end or np.inf
    if len(times) > 1:
        frame_rate = (len(times) - 1) / (times[-1] - times[0])
    if times:
        start, end = times[0], times[-1] + min(1 / frame_rate, 1 / features.nominal_frame_rate)
    else:
        assert features.speech is not None
        audio_seconds = features.speech.segments.timestep_count / TIMESTEPS_PER_SECOND
        start, end = min_start, min(audio_seconds, max_end)
    if speech:
        speech_start, speech_end = max(speech[0].start, min_start), min(speech[-1].end, max_end)
        if speech_start < start - MAX_STREAM_OVERHANG_SECONDS:
            start = speech_start
        if speech_end > end + MAX_STREAM_OVERHANG_SECONDS:
            end = speech_end
    return Source(
        path=path.absolute(),
        fingerprint=compute_fingerprint(path),
        width=display.width,
        height=display.height,
        frame_rate=round(frame_rate, _FRAME_RATE_DECIMALS),
        start=start,
        end=round(end, FRAME_TIME_DECIMALS),
        has_audio=features.waveform is not None,
        damage=features.decode_error,
    )


def _build_shots(frame_index: FrameIndex) -> list[Shot]:
    edges = [*frame_index.shot_start_indices, len(frame_index.times)]
    return [
        Shot(frame_index.first_frame_index + start, stop - start) for start, stop in pairwise(edges)
    ]
