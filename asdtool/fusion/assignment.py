"""The whole of fusion: face activity, association, person activity and speaker verification."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from asdtool.fusion.activity import (
    Activity,
    BlockLogits,
    clip_to_decisions,
    decode_activity,
    predict_logits,
)
from asdtool.fusion.activity_features import UNKNOWN_SPEAKER, BlockBuilder, People
from asdtool.fusion.association import associate_clusters, create_pair_scorer, split_shared_voices
from asdtool.fusion.config import DEFAULT_FUSION_CONFIG, FusionConfig, FusionParameters
from asdtool.fusion.features import STEP_TIMESTEPS, FusionInputs
from asdtool.fusion.pair_features import Evidence
from asdtool.fusion.speaker_counts import enforce_voices, merge_speakers, split_speakers
from asdtool.fusion.verification import list_verified_speakers
from asdtool.utils.arrays import compute_moving_average

_SCORE_RADIUS_TIMESTEPS = 12


@dataclass(frozen=True, kw_only=True)
class KnownCounts:
    """What the user has said about the numbers of people.

    Attributes:
        faces: The number of visible people. None: unknown.
        min_speakers: The lowest number of people who speak.
        max_speakers: The highest such number.
    """

    faces: int | None = None
    min_speakers: int = 0
    max_speakers: float = inf


@dataclass(frozen=True, eq=False)
class SpeakerAssignment:
    """The people of the video with these `inputs`, and who speaks when."""

    inputs: FusionInputs
    people: People
    activity: Activity

    def list_track_scores(self) -> list[np.ndarray]:
        """Return for each track the (timesteps,) probability that it is speaking audibly."""
        observations, scores = self.inputs.observations, []
        order = observations.track_indices.argsort(kind="stable")
        edges = observations.track_indices[order].searchsorted(range(len(self.inputs.tracks) + 1))
        for track, start, stop in zip(self.inputs.tracks, edges, edges[1:], strict=False):
            rows, steps = order[start:stop], track.audio_timesteps // STEP_TIMESTEPS
            # Timesteps beyond the audio have no observation, and select the appended 0.
            indices = np.where(steps < 0, -1, observations.steps[rows].searchsorted(steps))
            values = np.append(self.activity.face_probabilities[rows], 0)[indices]
            # A person who is recognised by voice is a less certain speaker while the lips rest.
            lips = track.speaking_probability * compute_moving_average(
                values, _SCORE_RADIUS_TIMESTEPS
            )
            scores.append(clip_to_decisions((values + lips) / 2, values > 0.5) * (values > 0))
        return scores


def create_face_builder(
    inputs: FusionInputs, config: FusionConfig = DEFAULT_FUSION_CONFIG
) -> BlockBuilder:
    """Return the input of the face activity network: each face cluster, without a voice."""
    people = People(inputs.face_cluster_ids, np.full(len(inputs.speech.segments), UNKNOWN_SPEAKER))
    lip_probabilities = inputs.observations.get_columns("lip_probability")[:, 0]
    return BlockBuilder(inputs, people, lip_probabilities, config.activity)


def assign_speakers(
    inputs: FusionInputs,
    parameters: FusionParameters,
    counts: KnownCounts,
    config: FusionConfig = DEFAULT_FUSION_CONFIG,
) -> SpeakerAssignment:
    """Identify the people in `inputs`, and assign each part of the speech to them.

    A count changes the assignment only if the assignment would otherwise violate it.
    """
    builder = create_face_builder(inputs, config)
    logits = predict_logits(builder, parameters.face_activity)
    activity = decode_activity(builder, logits)
    if inputs.speech.embeddings is None:
        speaker_ids, step_counts = activity.count_steps()
        if len(speaker_ids) > counts.max_speakers:
            main_ids = speaker_ids[np.argsort(-step_counts)[: int(counts.max_speakers)]]
            activity = decode_activity(builder, logits, main_ids)
        return SpeakerAssignment(inputs, builder.people, activity)

    evidence = Evidence(inputs, activity)
    score_pairs = create_pair_scorer(inputs, parameters.association)
    people = associate_clusters(evidence, score_pairs, counts.faces, config.association)
    people = split_shared_voices(evidence, score_pairs, people, config.association)
    builder = BlockBuilder(inputs, people, activity.face_probabilities, config.activity)
    logits = predict_logits(builder, parameters.person_activity)
    activity = _decode_verified(builder, logits, parameters, counts)
    speaker_ids = activity.count_steps()[0]
    target_count = int(np.clip(len(speaker_ids), counts.min_speakers, counts.max_speakers))
    if len(speaker_ids) != target_count:
        is_too_few = len(speaker_ids) < target_count
        speaker_ids = np.setdiff1d(speaker_ids, UNKNOWN_SPEAKER)
        people, speaker_ids = merge_speakers(
            evidence, score_pairs, people, speaker_ids, target_count
        )
        people, split_ids = split_speakers(evidence, people, speaker_ids, target_count)
        if is_too_few and not len(split_ids):
            return SpeakerAssignment(inputs, builder.people, activity)
        builder = replace(builder, people=people)
        logits = [
            enforce_voices(builder, block, split_ids, activity)
            for block in predict_logits(builder, parameters.person_activity)
        ]
        activity = decode_activity(builder, logits, np.union1d(speaker_ids, split_ids))
    return SpeakerAssignment(inputs, people, activity)


def _decode_verified(
    builder: BlockBuilder,
    logits: list[BlockLogits],
    parameters: FusionParameters,
    counts: KnownCounts,
) -> Activity:
    """Decode `logits` without the spurious speakers, unless that leaves too few."""
    activity = decode_activity(builder, logits)
    speaker_ids = list_verified_speakers(builder, activity, parameters.verification)
    if counts.min_speakers <= len(speaker_ids) < len(activity.count_steps()[0]):
        return decode_activity(builder, logits, speaker_ids)
    return activity
