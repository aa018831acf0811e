"""The input of an activity network: the features of each candidate speaker in a block of steps."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asdtool.audio.segmentation import WINDOW_WEIGHTS
from asdtool.fusion.config import DEFAULT_FUSION_CONFIG, ActivityConfig
from asdtool.fusion.features import (
    STEP_SECONDS,
    STEP_TIMESTEPS,
    FusionInputs,
    saturate_seconds,
    summarize_sync,
)
from asdtool.fusion.networks import CONTEXT_STEPS
from asdtool.timebase import SEGMENTATION_WINDOW_TIMESTEPS, TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import dilate_mask, find_best_alternatives, sum_by_label

UNKNOWN_SPEAKER = -1  # the person id of speech that belongs to no known person
# A person without a voice can be the speaker this long before and after being visible.
_VISIBILITY_MARGIN_STEPS = 5
_MIN_SQUARED_NORM = 1e-4


class People(NamedTuple):
    """The faces and the voice of each person. Those with a face have the lowest ids.

    Attributes:
        track_person_ids: (tracks,) the person of each track.
        segment_person_ids: (segments,) the person whose voice each segment defines, or
            `UNKNOWN_SPEAKER`.
    """

    track_person_ids: np.ndarray
    segment_person_ids: np.ndarray

    @property
    def person_count(self) -> int:
        """The number of people."""
        return int(max(ids.max(initial=-1) for ids in self)) + 1


class Block(NamedTuple):
    """The input for some consecutive steps.

    Attributes:
        steps: The steps to predict.
        person_ids: (candidates,) sorted, starting with `UNKNOWN_SPEAKER`.
        features: (candidates, steps + 2 * CONTEXT_STEPS, features).
        is_eligible: (candidates, steps) whether there is any evidence for the person.
    """

    steps: range
    person_ids: np.ndarray
    features: np.ndarray
    is_eligible: np.ndarray


@dataclass(frozen=True, eq=False)
class BlockBuilder:
    """Builds the blocks of one video. Each per-person array ends with the unknown speaker's row.

    Attributes:
        inputs: The features of the video.
        people: The faces and the voice of each person.
        face_probabilities: For each observation, an earlier estimate that the face is speaking.
        config: The number of candidates.
    """

    inputs: FusionInputs
    people: People
    face_probabilities: np.ndarray
    config: ActivityConfig = DEFAULT_FUSION_CONFIG.activity

    def build_block(self, steps: range) -> Block:
        """Return the input for `steps`, whose candidates are visible or have a similar voice."""
        observations, segments = self.inputs.observations, self.inputs.speech.segments
        start, stop = steps.start - CONTEXT_STEPS, steps.stop + CONTEXT_STEPS
        timesteps = np.arange(start, stop) * STEP_TIMESTEPS
        segment_indices, inverse = np.unique(segments.find_indices(timesteps), return_inverse=True)
        owner_ids = self._segment_person_ids[segment_indices]
        similarities, confidences = self._compare_voices(segment_indices)
        rows = slice(*observations.steps.searchsorted([start, stop]))
        visible_ids = self.people.track_person_ids[observations.track_indices[rows]]
        nearest_ids = np.argsort(-similarities, axis=0)[: self.config.candidates_per_segment]
        nearest_ids = nearest_ids[np.take_along_axis(similarities, nearest_ids, 0) > 0]
        person_ids = np.unique(np.r_[UNKNOWN_SPEAKER, visible_ids, owner_ids, nearest_ids])

        shape = len(person_ids), len(timesteps)
        face_features = np.zeros((*shape, observations.features.shape[1] + 1), np.float32)
        face_features[person_ids.searchsorted(visible_ids), observations.steps[rows] - start] = (
            np.column_stack([observations.features[rows], self.face_probabilities[rows]])
        )
        is_visible, face_probabilities = face_features[..., 0], face_features[..., -1]
        is_owner = (person_ids[:, None] == owner_ids) & (owner_ids != UNKNOWN_SPEAKER)
        similarities, confidences = similarities[person_ids], confidences[person_ids]
        margins = (similarities - find_best_alternatives(similarities)) * (confidences > 0)
        voice_features = np.stack([is_owner, 3 * similarities, 3 * margins, confidences], axis=-1)
        parts = [
            face_features,
            voice_features[:, inverse],
            self._spread_over_local_speakers(timesteps, is_owner[:, inverse], face_probabilities),
            self.person_features[person_ids, None],
            self._compute_speech_features(timesteps, segment_indices[inverse])[None],
        ]
        features = np.concatenate(
            [np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts],
            axis=-1,
            dtype=np.float32,
        )
        is_eligible = dilate_mask(is_visible.T, _VISIBILITY_MARGIN_STEPS).T
        is_eligible[(self._voice_seconds[person_ids] > 0) | (person_ids == UNKNOWN_SPEAKER)] = True
        return Block(steps, person_ids, features, is_eligible[:, CONTEXT_STEPS:-CONTEXT_STEPS])

    # Each per-segment array ends with an empty segment, which the index -1 selects.
    @cached_property
    def _segment_person_ids(self) -> np.ndarray:
        return np.append(self.people.segment_person_ids, UNKNOWN_SPEAKER)

    @cached_property
    def _segment_seconds(self) -> np.ndarray:
        return np.append(self.inputs.speech.segments.lengths, 0) / TIMESTEPS_PER_SECOND

    @cached_property
    def _embeddings(self) -> np.ndarray:
        embeddings = self.inputs.speech.embeddings
        if embeddings is None or (self.people.segment_person_ids == UNKNOWN_SPEAKER).all():
            return np.zeros((len(self._segment_seconds), 0))
        return np.pad(embeddings, ((0, 1), (0, 0)))

    @cached_property
    def _voice_seconds(self) -> np.ndarray:
        return self._sum_by_person(self._segment_seconds, self._segment_person_ids)

    @cached_property
    def _voice_sums(self) -> np.ndarray:
        weighted_embeddings = self._embeddings * self._segment_seconds[:, None]
        return self._sum_by_person(weighted_embeddings, self._segment_person_ids)

    def _sum_by_person(self, values: np.ndarray, person_ids: np.ndarray) -> np.ndarray:
        sums = sum_by_label(values, person_ids, self.people.person_count + 1)
        sums[UNKNOWN_SPEAKER] = 0
        return sums

    def _compare_voices(self, segment_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compare segments with each person's voice, leaving the segment itself out of the voice.

        Returns:
            (people + 1, segments) cosine similarities, and their confidences from 0 to 1.
        """
        embeddings, sums = self._embeddings[segment_indices], self._voice_sums
        is_owner = np.arange(len(sums))[:, None] == self._segment_person_ids[segment_indices]
        self_seconds, products = (
            is_owner * self._segment_seconds[segment_indices],
            sums @ embeddings.T,
        )
        squared_norms = np.square(sums).sum(axis=1, keepdims=True)
        squared_norms = squared_norms - 2 * self_seconds * products + self_seconds**2
        similarities = (products - self_seconds) / np.sqrt(squared_norms.clip(_MIN_SQUARED_NORM))
        other_seconds = (self._voice_seconds[:, None] - self_seconds).clip(0)
        return similarities, saturate_seconds(other_seconds * embeddings.any(axis=1))

    @cached_property
    def person_features(self) -> np.ndarray:
        """(people + 1, features) statistics of each person over the whole video."""
        observations, segments = self.inputs.observations, self.inputs.speech.segments
        person_ids = self.people.track_person_ids[observations.track_indices]
        segment_indices = segments.find_indices(observations.steps * STEP_TIMESTEPS)
        is_owner = self._segment_person_ids[segment_indices] == person_ids
        terms = STEP_SECONDS * np.column_stack(
            [
                observations.get_columns("sync_weight", "weighted_sync", "is_visible"),
                self.face_probabilities,
            ]
        )
        sums = self._sum_by_person(terms, person_ids)
        owner_sums = self._sum_by_person(terms[is_owner], person_ids[is_owner])
        coherence = np.linalg.norm(self._voice_sums, axis=1) / self._voice_seconds.clip(min=1e-3)
        return np.column_stack(
            [
                np.arange(len(sums)) == len(sums) - 1,
                summarize_sync(sums[:, :2]),
                summarize_sync(owner_sums[:, :2]),
                summarize_sync(sums.sum(axis=0)[:2] - sums[:, :2]),  # of the other people
                saturate_seconds(np.column_stack([sums[:, 2:], owner_sums[:, 2]])),
                owner_sums[:, 3] / (owner_sums[:, 2] + 0.3),
                saturate_seconds(self._voice_seconds),
                coherence,
            ]
        )

    def _compute_speech_features(
        self, timesteps: np.ndarray, segment_indices: np.ndarray
    ) -> np.ndarray:
        """Return the (steps, features) that are the same for every person."""
        segments = self.inputs.speech.segments
        covered = timesteps[:, None] + np.arange(STEP_TIMESTEPS)
        probabilities = segments.count_probabilities.take(covered, 0, mode="clip").mean(axis=1)
        probabilities[(timesteps < 0) | (timesteps >= segments.timestep_count)] = 0
        edges = np.append(timesteps, timesteps[-1] + STEP_TIMESTEPS)
        return np.column_stack(
            [
                probabilities,
                np.log(probabilities + 0.01) / 3 + 1,
                np.diff(segments.change_timesteps.searchsorted(edges)).clip(max=1),
                segment_indices >= 0,
                np.diff(segment_indices, prepend=-1) != 0,
                self._segment_seconds[segment_indices],
                np.full(len(timesteps), len(segments.window_starts) > 0),
            ]
        )

    def _spread_over_local_speakers(self, timesteps: np.ndarray, *values: np.ndarray) -> np.ndarray:
        """Average each (people, steps) array over the speech of the active local speakers.

        This carries the identity of a local speaker into short and overlapped speech.

        Returns:
            (people, steps, len(values)) averages.
        """
        segments, stacked = self.inputs.speech.segments, np.stack(values, axis=1)
        sums, weight_sums = np.zeros(stacked.shape), np.full(len(timesteps), 1e-6)
        limits = timesteps[0] - SEGMENTATION_WINDOW_TIMESTEPS, timesteps[-1]
        for index in range(*segments.window_starts.searchsorted(limits, "right")):
            positions = timesteps - segments.window_starts[index]
            steps = slice(*positions.searchsorted([0, SEGMENTATION_WINDOW_TIMESTEPS]))
            activity = segments.local_activity[index, positions[steps]]
            weights = WINDOW_WEIGHTS[positions[steps]]
            solo_activity = activity * (2.1 - activity.sum(axis=1, keepdims=True))
            means = stacked[..., steps] @ solo_activity / (solo_activity.sum(axis=0) + 1)
            sums[..., steps] += means @ activity.T * weights
            weight_sums[steps] += weights
        return (sums / weight_sums).transpose(0, 2, 1)
