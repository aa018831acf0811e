"""The input of the association network: features of each pair of groups of clusters.

A *group* is a set of face clusters and speaker clusters that is assumed to be one person.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from asdtool.fusion.activity import Activity
from asdtool.fusion.features import (
    STEP_SECONDS,
    STEP_TIMESTEPS,
    FusionInputs,
    TrackFeatures,
    saturate_seconds,
    summarize_sync,
)
from asdtool.timebase import SEGMENTATION_WINDOW_TIMESTEPS, TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import find_best_alternatives, sum_by_label

NO_GROUP = -1
_EPSILON = 1e-6
_MIN_CLEAR_QUALITY = 0.8
_SPEAKING_TERM = 6  # the column of `Evidence.link_terms` for the face's probability of speaking


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupStatistics:
    """Sums over the members of each group, which add up when groups merge.

    Attributes:
        voice_sums: (groups, dimensions) speaker embeddings, weighted by their seconds.
        voice_moments: (groups, 2) the seconds of the segments, and their squares.
        face_sums: (groups, dimensions) face embeddings, weighted by their quality.
        face_moments: (groups, 3) the qualities of the tracks, their squares, and their seconds.
        local_seconds: (groups, windows, 3) the speech of each local speaker.
        conflicts: (groups, groups) the number of cannot-link pairs of tracks.
        links: (groups, groups, 8) the `Evidence.link_terms` of the first group's face during the
            second group's speech.
    """

    voice_sums: np.ndarray
    voice_moments: np.ndarray
    face_sums: np.ndarray
    face_moments: np.ndarray
    local_seconds: np.ndarray
    conflicts: np.ndarray
    links: np.ndarray

    @property
    def has_face(self) -> np.ndarray:
        """(groups,) whether each group has a face."""
        return self.face_moments[:, 2] > 0

    @property
    def has_voice(self) -> np.ndarray:
        """(groups,) whether each group has a voice."""
        return self.voice_moments[:, 0] > 0

    def find_distinct_faces(self, max_similarity: float) -> np.ndarray:
        """Return a (groups, groups) mask of clear faces whose cosine is below `max_similarity`."""
        qualities, quality_squares, _ = self.face_moments.T
        is_clear = quality_squares > _MIN_CLEAR_QUALITY * qualities
        cosines, _, _ = _compare_embeddings(self.face_sums, qualities, quality_squares)
        return np.outer(is_clear, is_clear) & (cosines < max_similarity)

    def merge_groups(self, labels: np.ndarray) -> Self:
        """Return the statistics after merging the groups that have equal (groups,) `labels`."""
        membership = np.eye(labels.max() + 1, dtype=np.float32)[:, labels]
        sums = {name: np.tensordot(membership, values, 1) for name, values in vars(self).items()}
        sums["conflicts"] = sums["conflicts"] @ membership.T
        sums["links"] = membership @ sums["links"]
        return type(self)(**sums)


class Evidence:
    """The terms of `GroupStatistics` for each track and segment of a video.

    Args:
        inputs: The features of the video, with speaker embeddings.
        activity: The output of the face activity network.

    Attributes:
        segment_seconds: (segments,) durations.
        track_speaking_seconds: (tracks,) the expected duration of each face's speech.
        link_terms: (links, 8) sums, in seconds, over the steps at which a track is visible during a
            segment: two of sync, the duration, and five whose means describe the face.
    """

    def __init__(self, inputs: FusionInputs, activity: Activity) -> None:
        assert inputs.speech.embeddings is not None
        self.inputs, segments, observations = inputs, inputs.speech.segments, inputs.observations
        self.segment_seconds = seconds = segments.lengths / TIMESTEPS_PER_SECOND
        self._voice_terms = np.column_stack(
            [seconds, seconds**2, inputs.speech.embeddings * seconds[:, None]]
        )
        face_terms = list(map(_compute_face_terms, inputs.tracks))
        self._face_terms = np.array(face_terms) if face_terms else np.zeros((0, 3))
        self.track_speaking_seconds = STEP_SECONDS * np.bincount(
            observations.track_indices, activity.face_probabilities, len(inputs.tracks)
        )

        segment_indices = segments.find_indices(observations.steps * STEP_TIMESTEPS)
        names = "sync_weight", "weighted_sync", "is_visible", "lip_probability", "cut_density"
        terms = [
            observations.get_columns(*names, "mouth_visibility"),
            activity.face_probabilities,
            activity.occlusion_probabilities,
        ]
        self._link_tracks, self._link_segments, self.link_terms = _sum_by_segment(
            np.column_stack(terms) * STEP_SECONDS, observations.track_indices, segment_indices
        )

        timesteps = np.add.outer(segments.window_starts, np.arange(SEGMENTATION_WINDOW_TIMESTEPS))
        window_indices = np.arange(len(timesteps))[:, None]
        activity_seconds = segments.local_activity.reshape(-1, 3) / TIMESTEPS_PER_SECOND
        self._local_windows, self._local_segments, self._local_terms = _sum_by_segment(
            activity_seconds, window_indices, segments.find_indices(timesteps)
        )

    def compute_speaking_fractions(self, is_selected: np.ndarray) -> np.ndarray:
        """Return the fraction of each segment in which the (tracks,) selected faces speak."""
        is_used = is_selected[self._link_tracks] & (self._link_segments >= 0)
        terms, segment_count = self.link_terms[is_used, _SPEAKING_TERM], len(self.segment_seconds)
        return (
            np.bincount(self._link_segments[is_used], terms, segment_count) / self.segment_seconds
        )

    def compute_statistics(
        self, track_groups: np.ndarray, segment_groups: np.ndarray
    ) -> GroupStatistics:
        """Sum the terms by group. Tracks and segments in `NO_GROUP` are ignored."""
        count = max(track_groups.max(initial=-1), segment_groups.max(initial=-1)) + 1

        def sum_terms(terms: np.ndarray, *labels: np.ndarray, width: int = count) -> np.ndarray:
            is_used = np.all([values != NO_GROUP for values in labels], axis=0)
            shape = (count, width)[: len(labels)]
            indices = np.ravel_multi_index([values[is_used] for values in labels], shape)
            sums = sum_by_label(terms[is_used], indices, int(np.prod(shape)))
            return sums.reshape(shape + terms.shape[1:]).astype(np.float32)

        voices = sum_terms(self._voice_terms, segment_groups)
        faces = sum_terms(self._face_terms, track_groups)
        segment_groups = np.append(segment_groups, NO_GROUP)  # for the index -1, between segments
        pairs = track_groups[self.inputs.cannot_link_pairs]
        conflicts = sum_terms(np.ones(len(pairs)), *pairs.T)
        window_count = len(self.inputs.speech.segments.window_starts)
        local_labels = segment_groups[self._local_segments], self._local_windows
        return GroupStatistics(
            voice_sums=voices[:, 2:],
            voice_moments=voices[:, :2],
            face_sums=faces[:, 3:],
            face_moments=faces[:, :3],
            local_seconds=sum_terms(self._local_terms, *local_labels, width=window_count),
            conflicts=conflicts + conflicts.T,
            links=sum_terms(
                self.link_terms,
                track_groups[self._link_tracks],
                segment_groups[self._link_segments],
            ),
        )


def _sum_by_segment(
    terms: np.ndarray, labels: np.ndarray, segment_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the label, the segment index (or -1) and the sum of `terms` of each distinct pair."""
    stride = segment_indices.max(initial=0) + 2
    keys, inverse = np.unique((labels * stride + segment_indices + 1).ravel(), return_inverse=True)
    return keys // stride, keys % stride - 1, sum_by_label(terms, inverse)


def _compute_face_terms(track: TrackFeatures) -> np.ndarray:
    quality, seconds = track.face_quality, len(track.av_offsets) / TIMESTEPS_PER_SECOND
    return np.r_[quality, quality**2, seconds, quality * track.face_embedding]


def compute_pair_features(
    statistics: GroupStatistics, face_similarity_range: tuple[float, float]
) -> np.ndarray:
    """Return the (groups, groups, features) features of each ordered pair of groups."""
    voice_seconds, voice_squares = statistics.voice_moments.T
    qualities, quality_squares, face_seconds = statistics.face_moments.T
    has_face, links, indices = statistics.has_face, statistics.links, np.arange(len(qualities))

    voice_cosines, voice_means, voice_cohesion = _compare_embeddings(
        statistics.voice_sums, voice_seconds, voice_squares
    )
    face_cosines, face_means, _ = _compare_embeddings(
        statistics.face_sums, qualities, quality_squares
    )
    low, high = face_similarity_range
    face_similarities = (np.stack([face_cosines, face_means], axis=-1) - low) / (high - low)
    face_similarities = face_similarities.clip(-2, 3) * np.outer(has_face, has_face)[..., None]

    local_seconds = statistics.local_seconds.reshape(len(indices), -1)
    window_seconds = statistics.local_seconds.sum(axis=2)
    comparable = window_seconds @ window_seconds.T  # squared seconds in common windows

    link_features = _summarize_links(links, voice_seconds)
    speaking_fractions = links[..., _SPEAKING_TERM] / (voice_seconds + _EPSILON)
    np.fill_diagonal(speaking_fractions, 0)
    unary = np.column_stack(
        [
            has_face,
            saturate_seconds(face_seconds),
            face_seconds / (face_seconds.sum() + _EPSILON),
            quality_squares / (qualities + _EPSILON),
            saturate_seconds(3 * qualities),
            statistics.has_voice,
            saturate_seconds(voice_seconds),
            voice_seconds / (voice_seconds.sum() + _EPSILON),
            voice_squares / (voice_seconds + _EPSILON),
            3 * voice_cohesion,
            link_features[indices, indices],
        ]
    )
    # Each of these describes the pair from the side of its first group.
    directed = np.dstack(
        [
            np.broadcast_to(unary[:, None], (len(unary), *unary.shape)),
            link_features,
            summarize_sync(links[..., :2].sum(axis=1, keepdims=True) - links[..., :2]),
            find_best_alternatives(speaking_fractions),  # another face with the second's voice
            3 * find_best_alternatives(voice_cosines).T,
            find_best_alternatives(face_similarities[..., 0]).T,
        ]
    )
    return np.dstack(
        [
            directed,
            directed.transpose(1, 0, 2),
            3 * voice_cosines,
            3 * voice_means,
            face_similarities,
            saturate_seconds(comparable),
            (2 * local_seconds @ local_seconds.T - comparable) / (comparable + 0.1),
        ]
    ).astype(np.float32)


def _compare_embeddings(
    sums: np.ndarray, weights: np.ndarray, squared_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare groups, given the weighted `sums` of their unit embeddings.

    Returns:
        The (groups, groups) cosines between their centroids, and the mean cosines between their
        members, both with a zero diagonal; and the (groups,) mean cosine within each group.
    """
    products = sums @ sums.T
    squared_norms = products.diagonal().copy()
    np.fill_diagonal(products, 0)
    return (
        products / np.sqrt(np.outer(squared_norms, squared_norms) + _EPSILON),
        products / (np.outer(weights, weights) + _EPSILON),
        (squared_norms - squared_weights) / (weights**2 - squared_weights + 0.01),
    )


def _summarize_links(links: np.ndarray, voice_seconds: np.ndarray) -> np.ndarray:
    """Return (groups, groups, features) of the first group's face during the second's speech."""
    visible_seconds = links[..., 2]
    return np.dstack(
        [
            summarize_sync(links[..., :2]),
            saturate_seconds(visible_seconds),
            visible_seconds / (voice_seconds + _EPSILON),
            links[..., 3:] / (visible_seconds[..., None] + 0.1),
        ]
    )
