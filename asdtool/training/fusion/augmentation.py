"""Random degradation of cached features, towards what harder footage produces.

The source clips are frontal and well synchronized, and each has its own recording, so their faces
and voices are easier to tell apart than those of people in one room.
"""

from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from asdtool.audio.speaker_embedding import SpeakerFeatures
from asdtool.fusion.features import TrackFeatures
from asdtool.training.fusion.examples import Example
from asdtool.utils.arrays import compute_moving_average, l2_normalize
from asdtool.utils.clustering import normalize_labels

_EXCERPT_PROBABILITY = 0.25
_UNCERTAIN_SPEECH_PROBABILITY = 0.35
_UNINFORMED_SPEECH_PROBABILITY = 0.3  # what the segmentation model outputs when it cannot tell
_AUDIO_ONLY_PROBABILITY = 0.1
_HIDDEN_PERSON_PROBABILITY = 0.15
_OCCLUSION_PROBABILITY = 0.12  # divided by the number of speakers
_MISSED_TRACK_PROBABILITY = 0.05
_TURNED_HEAD_PROBABILITY = 0.12
_RESTLESS_PROBABILITY = 0.3
_MAX_BUNDLED_SEVERITY = 0.1  # the bundled models' lip evidence is weak already
_TIMESTEP_FIELDS = [
    field.name
    for field in fields(TrackFeatures)
    if field.type is np.ndarray and field.name != "face_embedding"
]
_SYNC_NOISE = 0.22  # the standard deviation of the sync similarity of unrelated audio


class _LipDefects(NamedTuple):
    """How one person's lip evidence is degraded.

    Attributes:
        sync_scale: The factor on the sync similarity.
        log_odds_scale: The factor on the log odds.
        log_odds_biases: The terms that are added to the ASD log odds and to the visual log odds.
        noise_scale: The standard deviation of smooth noise in the log odds.
        is_restless: Whether the mouth also moves in silence, as in smiling or chewing.
    """

    sync_scale: float
    log_odds_scale: float
    log_odds_biases: np.ndarray
    noise_scale: float
    is_restless: bool


def augment_example(example: Example, rng: np.random.Generator) -> Example:
    """Return a copy of `example` with less footage, fewer faces, and weaker evidence."""
    if rng.random() < _EXCERPT_PROBABILITY:
        example = _crop_excerpt(example, rng)
    if rng.random() < _UNCERTAIN_SPEECH_PROBABILITY:
        example = _weaken_speech_detection(example, rng)
    speakers = np.flatnonzero(example.is_speaking.any(axis=1))
    if len(speakers) and rng.random() < _OCCLUSION_PROBABILITY / len(speakers):
        example = _occlude_mouth(example, int(rng.choice(speakers)), rng)
    inputs, identities = example.inputs, example.track_identities
    is_kept = rng.random(len(identities)) >= _MISSED_TRACK_PROBABILITY * (len(identities) > 5)
    if rng.random() < _HIDDEN_PERSON_PROBABILITY:
        is_kept &= identities != rng.integers(len(example.is_speaking))
    is_kept &= rng.random() >= _AUDIO_ONLY_PROBABILITY

    cluster_count = inputs.face_cluster_ids.max(initial=-1) + 1
    max_severity = _MAX_BUNDLED_SEVERITY if inputs.speech.embeddings is None else 1
    defects = _sample_lip_defects(cluster_count, max_severity, rng)
    tracks = []
    for index in np.flatnonzero(is_kept):
        cluster_id = inputs.face_cluster_ids[index]
        track = _degrade_lips(inputs.tracks[index], defects[cluster_id], rng)
        is_repeated = (inputs.face_cluster_ids == cluster_id).sum() > 1
        if is_repeated and rng.random() < _TURNED_HEAD_PROBABILITY:
            track = _turn_head(track, cluster_count + index, inputs.face_similarity_range, rng)
        tracks.append(track)
    return _replace_features(example, tracks, is_kept, _degrade_voices(example, rng))


def _crop_excerpt(example: Example, rng: np.random.Generator) -> Example:
    """Keep only a few consecutive segments, as in a clip that starts and ends in mid-speech."""
    inputs, segments = example.inputs, example.inputs.speech.segments
    if not len(segments):
        return example
    indices = range(len(segments))[rng.integers(len(segments)) :][: rng.integers(2, 10)]
    start, stop = segments.bounds[indices[0], 0], segments.bounds[indices[-1], 1]
    tracks, is_kept = [], np.zeros(len(inputs.tracks), bool)
    for index, track in enumerate(inputs.tracks):
        rows = np.flatnonzero((track.audio_timesteps >= start) & (track.audio_timesteps < stop))
        if len(rows):
            arrays: dict[str, Any] = {name: getattr(track, name)[rows] for name in _TIMESTEP_FIELDS}
            tracks.append(replace(track, start_timestep=track.start_timestep + rows[0], **arrays))
            is_kept[index] = True
    gains = np.zeros(example.is_speaking.shape[1], bool)
    gains[start:stop] = True
    probabilities = segments.count_probabilities * gains[: segments.timestep_count, None]
    speech = _select_segments(inputs.speech, np.array(indices), probabilities)
    example = replace(example, is_speaking=example.is_speaking & gains)
    return _replace_features(example, tracks, is_kept, speech)


def _weaken_speech_detection(example: Example, rng: np.random.Generator) -> Example:
    """Make the segmentation undecided in places, as in noise, except where only it can decide."""
    segments = example.inputs.speech.segments
    timestep_count = segments.timestep_count
    is_visible = np.zeros_like(example.is_speaking)
    for track, identity in zip(example.inputs.tracks, example.track_identities, strict=True):
        if identity >= 0:
            is_visible[identity, track.audio_timesteps.clip(0, timestep_count - 1)] = True
    is_offscreen = (example.is_speaking & ~is_visible).any(axis=0)[:timestep_count]
    weights = (0.3 + 0.5 * _sample_smooth_noise(timestep_count, rng, radius=20)).clip(0, 1)
    weights *= compute_moving_average(~is_offscreen, 5)
    probabilities = segments.count_probabilities * (1 - weights[:, None])
    probabilities[:, 0] += weights * _UNINFORMED_SPEECH_PROBABILITY
    is_detected = [probabilities[start:stop, 0].mean() > 0.5 for start, stop in segments.bounds]
    speech = _select_segments(example.inputs.speech, np.flatnonzero(is_detected), probabilities)
    return replace(example, inputs=replace(example.inputs, speech=speech))


def _occlude_mouth(example: Example, identity: int, rng: np.random.Generator) -> Example:
    """Give one person the features of a covered mouth. Unlike a drawn cover, it has texture."""
    log_odds, gradient = rng.normal(-2.4, 0.7), rng.uniform(-5, -3.5)
    means = [
        rng.normal(-4.3, 0.35),
        rng.uniform(-4.2, -2.8),
        rng.uniform(-1.7, 0.4),
        *[gradient] * 2,
    ]
    tracks = list(example.inputs.tracks)
    for index in np.flatnonzero(example.track_identities == identity):
        track, length = tracks[index], len(tracks[index].av_offsets)
        noise = 0.6 * _sample_smooth_noise(length, rng)
        statistics = means + rng.normal(0, [0.3, 0.3, 0.03, 0.2, 0.2], (length, len(means)))
        tracks[index] = replace(
            track,
            asd_log_odds=log_odds + noise,
            visual_log_odds=log_odds + noise / 2,
            sync_similarity=_scale_signal(track.sync_similarity, rng.uniform(0, 0.15), rng),
            mouth_statistics=statistics * (track.mouth_statistics != 0),
        )
    is_hidden = example.is_mouth_hidden.copy()
    is_hidden[identity] = True
    return replace(
        example, inputs=replace(example.inputs, tracks=tracks), is_mouth_hidden=is_hidden
    )


def _select_segments(
    speech: SpeakerFeatures, indices: np.ndarray, count_probabilities: np.ndarray
) -> SpeakerFeatures:
    segments = replace(
        speech.segments,
        count_probabilities=count_probabilities,
        bounds=speech.segments.bounds[indices],
        is_overlap=speech.segments.is_overlap[indices],
    )
    return SpeakerFeatures(
        segments, None if speech.embeddings is None else speech.embeddings[indices]
    )


def _replace_features(
    example: Example, tracks: list[TrackFeatures], is_kept: np.ndarray, speech: SpeakerFeatures
) -> Example:
    """Return `example` with `speech`, and with `tracks` in place of those that are kept."""
    cluster_ids = normalize_labels(np.array([track.face_cluster_id for track in tracks], int))
    pairs = example.inputs.cannot_link_pairs
    inputs = replace(
        example.inputs,
        tracks=[
            replace(track, face_cluster_id=cluster_id)
            for track, cluster_id in zip(tracks, cluster_ids.tolist(), strict=True)
        ],
        cannot_link_pairs=(is_kept.cumsum() - 1)[pairs[is_kept[pairs].all(axis=1)]],
        speech=speech,
    )
    return replace(example, inputs=inputs, track_identities=example.track_identities[is_kept])


def _sample_lip_defects(
    person_count: int, max_severity: float, rng: np.random.Generator
) -> list[_LipDefects]:
    """Sample each person's defects. Most of their severity is common to the whole video."""
    severity, biases = max_severity * rng.random() ** 2, rng.normal(0, 0.3, 2)
    return [
        _LipDefects(
            sync_scale=(1 - 0.65 * severity) * rng.uniform(0.75, 1.1),
            log_odds_scale=1 - severity * rng.uniform(0, 0.6),
            log_odds_biases=biases + rng.normal(0, 0.4) + severity * rng.normal([0, -0.5], 0.5),
            noise_scale=rng.uniform(0, 0.5 + severity),
            is_restless=rng.random() < _RESTLESS_PROBABILITY,
        )
        for _ in range(person_count)
    ]


def _degrade_lips(
    track: TrackFeatures, defects: _LipDefects, rng: np.random.Generator
) -> TrackFeatures:
    length, is_encoded = len(track.av_offsets), track.mouth_statistics != 0
    log_odds = np.column_stack([track.asd_log_odds, track.visual_log_odds])
    statistics = track.mouth_statistics + rng.normal(0, [0.25, 0.25, 0.05, 0.15, 0.15])
    if defects.is_restless:
        motion = rng.uniform(-3, 0.5) + 1.5 * _sample_smooth_noise(length, rng, radius=15)
        log_odds = np.maximum(log_odds, np.outer(motion, [1, 0.6]) + rng.normal([0, -0.5], 0.4))
        statistics[:, :2] = np.maximum(
            statistics[:, :2], rng.uniform(-3.3, -2) + 0.2 * motion[:, None]
        )
    noise = defects.noise_scale * np.outer(_sample_smooth_noise(length, rng), [1, 0.5])
    log_odds = log_odds * defects.log_odds_scale + defects.log_odds_biases + noise
    return replace(
        track,
        asd_log_odds=log_odds[:, 0],
        visual_log_odds=log_odds[:, 1],
        sync_similarity=_scale_signal(track.sync_similarity, defects.sync_scale, rng),
        mouth_statistics=statistics * is_encoded,
    )


def _sample_smooth_noise(length: int, rng: np.random.Generator, radius: int = 10) -> np.ndarray:
    """Return (length,) unit-variance noise that is correlated over about `radius` timesteps."""
    noise = compute_moving_average(rng.normal(size=length + 2 * radius), radius)
    return noise[radius:-radius] * np.sqrt(2 * radius + 1)


def _scale_signal(similarity: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
    """Scale the mean of a sync `similarity`, and restore the noise of unrelated audio."""
    noise = _SYNC_NOISE * _sample_smooth_noise(len(similarity), rng, radius=1) * (similarity != 0)
    return scale * similarity + np.sqrt(max(1 - scale**2, 0)) * noise


def _turn_head(
    track: TrackFeatures,
    cluster_id: int,
    similarity_range: tuple[float, float],
    rng: np.random.Generator,
) -> TrackFeatures:
    """Return `track` as a profile, which face clustering fails to recognise."""
    low, high = similarity_range
    similarity = rng.uniform(low - (high - low) / 2, high * 1.15)
    direction = l2_normalize(rng.normal(size=len(track.face_embedding)))
    severity = rng.uniform(0.4, 0.9)
    return replace(
        track,
        face_cluster_id=cluster_id,
        face_embedding=l2_normalize(
            similarity * track.face_embedding + np.sqrt(1 - similarity**2) * direction
        ),
        face_quality=track.face_quality * rng.uniform(0.2, 0.5 + 0.4 * similarity / high),
        asd_log_odds=track.asd_log_odds * (severity + 0.1),
        visual_log_odds=track.visual_log_odds * (severity + 0.1),
        sync_similarity=_scale_signal(track.sync_similarity, severity - 0.2, rng),
        mouth_visibility=track.mouth_visibility * severity,
        yaw_degrees=np.abs(track.yaw_degrees) * severity + 80 * (1 - severity),
    )


def _degrade_voices(example: Example, rng: np.random.Generator) -> SpeakerFeatures:
    """Add a common room, noise, and a manner of speaking that changes, to the embeddings."""
    speech = example.inputs.speech
    if speech.embeddings is None or rng.random() < 0.3:
        return speech
    count, dimension = speech.embeddings.shape
    shared, independent = rng.normal(size=dimension), rng.normal(size=(count, dimension))
    is_change = rng.random(count) < rng.uniform(0.05, 0.3)
    identities = example.is_speaking[:, speech.segments.bounds.sum(axis=1) // 2].argmax(axis=0)
    manner_ids = normalize_labels(np.cumsum(is_change) * len(example.is_speaking) + identities)
    drifting = rng.normal(size=(count, dimension))[manner_ids]
    scales = rng.uniform(0, [0.4, 0.3, 0.7]) / np.sqrt(dimension)
    embeddings = (
        speech.embeddings + scales[0] * shared + scales[1] * independent + scales[2] * drifting
    )
    embeddings *= speech.embeddings.any(axis=1, keepdims=True) / np.linalg.norm(
        embeddings, axis=1, keepdims=True
    )
    return replace(speech, embeddings=embeddings.astype(np.float32))
