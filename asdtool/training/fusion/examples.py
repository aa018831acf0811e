"""The features of a conversation with their labels, and the targets of each network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from asdtool.fusion.activity import MAX_SPEAKERS, Activity
from asdtool.fusion.activity_features import UNKNOWN_SPEAKER, Block, People
from asdtool.fusion.features import STEP_TIMESTEPS, FusionInputs
from asdtool.pipeline.feature_extraction import VideoFeatures
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.training.fusion.cameras import UNIDENTIFIED, FaceLabel
from asdtool.training.fusion.simulation import ConversationLabels
from asdtool.utils.arrays import sum_by_label
from asdtool.utils.boxes import compute_iou

UNLABELED = UNIDENTIFIED - 1  # the identity of a track that matches no labelled face
_MIN_LABEL_IOU = 0.3
_MIN_MATCHED_FRACTION = 0.4
_NO_FACE = FaceLabel(-1, np.zeros(4), 0, is_mouth_hidden=False)
# The weight of a second of face, relative to a second of voice, in the identity of a group.
_FACE_WEIGHT = 100


@dataclass(frozen=True, eq=False)
class Example:
    """The features of one conversation. An *identity* is an index of the true people.

    Attributes:
        inputs: The features.
        is_speaking: (identities, timesteps) who is audible.
        track_identities: (tracks,) identities, `UNIDENTIFIED` or `UNLABELED`.
        is_mouth_hidden: (identities, timesteps) whose mouth is occluded.
    """

    inputs: FusionInputs
    is_speaking: np.ndarray
    track_identities: np.ndarray
    is_mouth_hidden: np.ndarray

    def compute_identity_seconds(self, people: People) -> tuple[np.ndarray, np.ndarray]:
        """Return the (people, identities) seconds of each person's faces, and of their voice."""
        identities = np.arange(len(self.is_speaking))
        lengths = np.array([len(track.av_offsets) for track in self.inputs.tracks])
        track_timesteps = (self.track_identities[:, None] == identities) * lengths[:, None]
        cumulative = np.pad(self.is_speaking.cumsum(axis=1), ((0, 0), (1, 0))).T
        starts, stops = self.inputs.speech.segments.bounds.T
        face_seconds, voice_seconds = (
            sum_by_label(timesteps / TIMESTEPS_PER_SECOND, ids, people.person_count + 1)[:-1]
            for timesteps, ids in zip(
                (track_timesteps, cumulative[stops] - cumulative[starts]), people, strict=True
            )
        )
        return face_seconds, voice_seconds


class ActivityTargets(NamedTuple):
    """The targets for one `Block`.

    Attributes:
        is_speaker: (candidates, steps) at most `MAX_SPEAKERS` per step.
        is_mouth_hidden: (candidates, steps).
        is_labeled: (steps,) False where the unknown speaker may be an unlabelled face.
    """

    is_speaker: np.ndarray
    is_mouth_hidden: np.ndarray
    is_labeled: np.ndarray


def label_features(
    features: VideoFeatures, inputs: FusionInputs, labels: ConversationLabels
) -> Example:
    """Give each track of `features` the identity of the labelled faces that it overlaps."""
    timesteps, boxes, people, is_hidden = map(
        np.array, zip(*labels.faces or [_NO_FACE], strict=True)
    )
    identities = []
    for track in features.tracks:
        rows = np.flatnonzero(
            (timesteps >= track.start_timestep) & (timesteps < track.stop_timestep)
        )
        track_boxes = track.detections.boxes_xyxy[timesteps[rows] - track.start_timestep]
        matches = people[rows[compute_iou(track_boxes, boxes[rows]) > _MIN_LABEL_IOU]]
        identities.append(np.bincount(matches - UNLABELED, minlength=1).argmax() + UNLABELED)
    timestep_count = inputs.step_count * STEP_TIMESTEPS
    is_speaking = np.pad(labels.is_speaking, ((0, 0), (0, timestep_count)))
    is_mouth_hidden = np.zeros_like(is_speaking)
    is_mouth_hidden[people[is_hidden], timesteps[is_hidden]] = True
    return Example(
        inputs,
        is_speaking[:, :timestep_count],
        np.array(identities, int),
        is_mouth_hidden[:, :timestep_count],
    )


def compute_pair_targets(example: Example, groups: People) -> np.ndarray:
    """Return the (groups, groups) probability that two groups are one person.

    It is 0 for a face of unknown identity. Blurred faces and profiles of different people resemble
    each other, and would otherwise be merged for lack of counterexamples.
    """
    face_seconds, voice_seconds = example.compute_identity_seconds(groups)
    seconds = _FACE_WEIGHT * face_seconds + voice_seconds
    fractions = seconds / (seconds.sum(axis=1, keepdims=True) + 1e-6)
    return fractions @ fractions.T


def compute_verification_targets(
    example: Example, activity: Activity, speaker_ids: np.ndarray
) -> np.ndarray:
    """Return whether each of `speaker_ids` is the main representative of a true speaker."""
    all_ids, step_counts = activity.count_steps()
    is_chosen = (activity.speaker_ids == all_ids[:, None, None]).any(axis=2)
    common_steps = is_chosen @ example.is_speaking[:, ::STEP_TIMESTEPS].T.astype(float)
    rows, columns = linear_sum_assignment(common_steps, maximize=True)
    is_real = common_steps[rows, columns] > _MIN_MATCHED_FRACTION * step_counts[rows]
    return np.isin(speaker_ids, all_ids[rows[is_real]])


def compute_activity_targets(example: Example, people: People, block: Block) -> ActivityTargets:
    """Choose the candidate of `block` that represents each true speaker, at each step.

    Among those of the speaker's identity, the preferences are: having both a face and a voice,
    being visible, and having the most speech. Without any, it is the unknown speaker.
    """
    observations, steps = example.inputs.observations, block.steps
    face_seconds, voice_seconds = example.compute_identity_seconds(people)
    seconds = _FACE_WEIGHT * face_seconds + voice_seconds
    identities = np.append(np.where(seconds.any(axis=1), seconds.argmax(axis=1), -1), -1)
    has_linked_face = face_seconds.any(axis=1) & voice_seconds.any(axis=1)
    priorities = np.append(1e7 * has_linked_face + voice_seconds.max(axis=1), 0)[block.person_ids]
    identities = identities[block.person_ids]

    rows = slice(*observations.steps.searchsorted([steps.start, steps.stop]))
    track_indices, columns = (
        observations.track_indices[rows],
        observations.steps[rows] - steps.start,
    )
    candidates = block.person_ids.searchsorted(people.track_person_ids[track_indices])
    track_identities = np.full(block.is_eligible.shape, UNLABELED - 1)  # not visible
    track_identities[candidates, columns] = example.track_identities[track_indices]
    is_visible = track_identities >= UNLABELED
    # A labelled track keeps its identity even if its face cluster is impure.
    cell_identities = np.where(track_identities >= 0, track_identities, identities[:, None])

    timesteps = np.array(steps) * STEP_TIMESTEPS
    is_speaker, is_labeled = np.zeros(is_visible.shape, bool), np.ones(len(steps), bool)
    for identity, is_speaking in enumerate(example.is_speaking[:, timesteps]):
        is_match = (cell_identities == identity) & block.is_eligible
        best = np.where(is_match, 1e6 * is_visible + priorities[:, None], -1).argmax(axis=0)
        is_counted = is_speaking & (is_speaker.sum(axis=0) < MAX_SPEAKERS)
        is_speaker[best[is_counted], is_counted] = True
        is_unclear = (track_identities == UNLABELED) & (cell_identities < 0)
        is_unclear &= ~is_match.any(axis=0)
        is_contradicted = is_match & (track_identities == UNIDENTIFIED)
        is_labeled &= ~(is_speaking & (is_unclear | is_contradicted).any(axis=0))
    assert block.person_ids[0] == UNKNOWN_SPEAKER  # `argmax` selects it where nobody matches
    is_hidden = example.is_mouth_hidden[track_identities.clip(0), timesteps] & (
        track_identities >= 0
    )
    return ActivityTargets(is_speaker, is_hidden, is_labeled)
