"""Rejecting spurious speakers: those whose little speech more probably belongs to others."""

import numpy as np

from asdtool.fusion.activity import NO_SPEAKER, Activity
from asdtool.fusion.activity_features import BlockBuilder
from asdtool.fusion.config import Ensemble
from asdtool.fusion.features import STEP_SECONDS, saturate_seconds
from asdtool.fusion.networks import average_perceptrons

# Rejecting a speaker with more speech than this would misassign too much if it were wrong.
MAX_SPURIOUS_SECONDS = 3.0


def compute_speaker_features(
    builder: BlockBuilder, activity: Activity
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted ids of the speakers who may be spurious, and their (speakers, n) features.

    The speaker with the most speech is never among them.
    """
    is_speaker = activity.speaker_ids != NO_SPEAKER
    speaker_ids, step_counts = activity.count_steps()
    seconds = step_counts * STEP_SECONDS
    labels = speaker_ids.searchsorted(activity.speaker_ids[is_speaker])
    probabilities = activity.speaker_probabilities[is_speaker]
    is_overlap = is_speaker.all(axis=1)[is_speaker.nonzero()[0]]
    max_probabilities = np.zeros(len(speaker_ids))
    np.maximum.at(max_probabilities, labels, probabilities)
    features = np.column_stack(
        [
            np.log(seconds),
            np.bincount(labels, 4 * (probabilities - 0.5)) / step_counts,
            4 * (max_probabilities - 0.5),
            np.bincount(labels, is_overlap) / step_counts,
            np.full(len(seconds), saturate_seconds(seconds.sum() / 5)),
            builder.person_features[speaker_ids],
        ]
    )
    is_minor = seconds < min(MAX_SPURIOUS_SECONDS, seconds.max(initial=0))
    return speaker_ids[is_minor], features[is_minor].astype(np.float32)


def list_verified_speakers(
    builder: BlockBuilder, activity: Activity, ensemble: Ensemble
) -> np.ndarray:
    """Return the sorted ids of the speakers in `activity` that `ensemble` does not reject."""
    minor_ids, features = compute_speaker_features(builder, activity)
    logits = average_perceptrons(ensemble, features)
    return np.setdiff1d(activity.count_steps()[0], minor_ids[logits < 0])
