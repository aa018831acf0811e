"""The inputs of fusion: the features of each face track, and the speech of the whole video.

Fusion works in *steps* of `STEP_TIMESTEPS` timesteps, on the audio clock.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asdtool.asd.mouth_statistics import MOUTH_STATISTICS
from asdtool.audio.speaker_embedding import SpeakerFeatures
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import compute_moving_sum, sigmoid

STEP_TIMESTEPS = 2
STEP_SECONDS = STEP_TIMESTEPS / TIMESTEPS_PER_SECOND
# The columns of `Observations.features`. Each is scaled to a magnitude of about 1.
OBSERVATION_FEATURES = (
    *("is_visible", "asd_log_odds", "visual_log_odds", "lip_probability"),
    *("sync_weight", "sync_similarity", "weighted_sync", "pooled_sync_weight", "pooled_sync"),
    *("mouth_visibility", "yaw", "area_fraction", "cut_density"),
    *MOUTH_STATISTICS,
)
_TYPICAL_MOUTH_STATISTICS = np.array([-3.3, -3.5, -0.2, -2.5, -3.2])
_SYNC_RADIUS_TIMESTEPS = 3 * TIMESTEPS_PER_SECOND


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackFeatures:
    """The features of one face track. Arrays are (timesteps,) unless stated otherwise.

    Attributes:
        face_cluster_id: The track's cluster of similar faces.
        face_embedding: A unit vector.
        face_quality: The reliability of `face_embedding`, from 0 to 1.
        cut_density: How frequent cuts are around the track, from 0 to 1.
        start_timestep: The first timestep, on the video clock.
        av_offsets: The audio-video offset in timesteps, positive when audio is late.
        asd_log_odds: The calibrated log odds of speaking, from the face and any audio.
        visual_log_odds: The log odds from the face only. With audio they are always the mini
            model's, on which fusion was fitted.
        sync_similarity: The similarity of lip and audio embeddings; about 0 for unrelated audio.
        mouth_visibility: How large and frontal the mouth is, from 0 to 1.
        mouth_statistics: (timesteps, 5) `MOUTH_STATISTICS`; 0 where the face was not encoded.
        yaw_degrees: The head's yaw; 0 without landmarks.
        area_fractions: The face's fraction of the total face area. Editors favour the speaker.
    """

    face_cluster_id: int
    face_embedding: np.ndarray
    face_quality: float
    cut_density: float
    start_timestep: int
    av_offsets: np.ndarray
    asd_log_odds: np.ndarray
    visual_log_odds: np.ndarray
    sync_similarity: np.ndarray
    mouth_visibility: np.ndarray
    mouth_statistics: np.ndarray
    yaw_degrees: np.ndarray
    area_fractions: np.ndarray

    @cached_property
    def audio_timesteps(self) -> np.ndarray:
        """The timestep on the audio clock that corresponds to each timestep of the track."""
        return self.start_timestep + np.arange(len(self.av_offsets)) + self.av_offsets

    @cached_property
    def speaking_probability(self) -> np.ndarray:
        """`asd_log_odds` as probabilities."""
        return sigmoid(self.asd_log_odds)


@dataclass(frozen=True, eq=False)
class Observations:
    """One row for each track and each step of the audio at which it is visible, sorted by step.

    Attributes:
        steps: (rows,) step indices.
        track_indices: (rows,) indices of `FusionInputs.tracks`.
        features: (rows, features) the `OBSERVATION_FEATURES`.
    """

    steps: np.ndarray
    track_indices: np.ndarray
    features: np.ndarray

    def get_columns(self, *names: str) -> np.ndarray:
        """Return the (rows, len(names)) features with these names."""
        return self.features[:, [OBSERVATION_FEATURES.index(name) for name in names]]


@dataclass(frozen=True, eq=False)
class FusionInputs:
    """All features of one video.

    Attributes:
        tracks: The features of each face track.
        cannot_link_pairs: (pairs, 2) indices of tracks that cannot be the same person.
        speech: The speech segments and their speaker embeddings.
        face_similarity_range: The face embedder's cosine similarities below which two faces are
            different people, and above which they are one.
    """

    tracks: list[TrackFeatures]
    cannot_link_pairs: np.ndarray
    speech: SpeakerFeatures
    face_similarity_range: tuple[float, float]

    @property
    def step_count(self) -> int:
        """The length of the audio."""
        return -(-self.speech.segments.timestep_count // STEP_TIMESTEPS)

    @cached_property
    def face_cluster_ids(self) -> np.ndarray:
        """The (tracks,) cluster of each track."""
        return np.array([track.face_cluster_id for track in self.tracks], int)

    @cached_property
    def observations(self) -> Observations:
        """The tracks' features, resampled to steps."""
        step_parts = [np.zeros(0, int)]
        feature_parts = [np.zeros((0, len(OBSERVATION_FEATURES)), np.float32)]
        for track in self.tracks:
            steps, rows = np.unique(track.audio_timesteps // STEP_TIMESTEPS, return_index=True)
            is_in_audio = (steps >= 0) & (steps < self.step_count)
            features, rows = self._compute_track_features(track), rows[is_in_audio]
            step_parts.append(steps[is_in_audio])
            feature_parts.append((features[rows] + features.take(rows + 1, 0, mode="clip")) / 2)
        steps = np.concatenate(step_parts)
        track_indices = np.repeat(np.arange(-1, len(self.tracks)), list(map(len, step_parts)))
        order = steps.argsort(kind="stable")
        return Observations(steps[order], track_indices[order], np.vstack(feature_parts)[order])

    def _compute_track_features(self, track: TrackFeatures) -> np.ndarray:
        """Return the (timesteps, features) `OBSERVATION_FEATURES` of `track`."""
        count_probabilities = self.speech.segments.count_probabilities
        speech, overlap = count_probabilities.take(track.audio_timesteps, 0, mode="clip").T
        # Sync similarity is informative where visible lips move while one person speaks.
        sync_weights = track.speaking_probability * track.mouth_visibility * (speech - overlap)
        sync_similarity = 4 * track.sync_similarity
        sync_terms = np.column_stack([sync_weights, sync_weights * sync_similarity])
        sync_sums = compute_moving_sum(sync_terms, _SYNC_RADIUS_TIMESTEPS) / TIMESTEPS_PER_SECOND
        is_encoded = track.mouth_statistics.any(axis=1, keepdims=True)
        columns = [
            np.ones(len(speech)),
            track.asd_log_odds.clip(-6, 6) / 3,
            track.visual_log_odds.clip(-4, 4) / 2,
            track.speaking_probability,
            sync_weights,
            sync_similarity,
            sync_terms[:, 1],
            summarize_sync(sync_sums),
            track.mouth_visibility,
            np.abs(track.yaw_degrees) / 45,
            track.area_fractions,
            np.full(len(speech), track.cut_density),
            (track.mouth_statistics - _TYPICAL_MOUTH_STATISTICS) * is_encoded * 1.5,
        ]
        return np.column_stack(columns).astype(np.float32)


def summarize_sync(sums: np.ndarray) -> np.ndarray:
    """Convert (..., 2) sums of `sync_weight` and `weighted_sync`, in seconds, to two features.

    They are a confidence from 0 to 1, and the mean similarity, shrunk for little evidence.
    """
    seconds = sums[..., 0].clip(0)
    return np.stack([saturate_seconds(seconds), sums[..., 1] / (seconds + 0.3)], axis=-1)


def saturate_seconds(seconds: np.ndarray) -> np.ndarray:
    """Map durations to the range from 0 to 1, so that an hour resembles the minute that was fitted.

    >>> saturate_seconds(np.array([0, 3, 27]))
    array([0. , 0.5, 0.9])
    """
    return seconds / (seconds + 3)
