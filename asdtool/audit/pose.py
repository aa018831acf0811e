"""A model's F1 as a function of yaw, and its agreement with itself on mirrored video.

Yaw is in degrees, and is positive when the face is turned to the right of the image.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from asdtool.errors import InputError
from asdtool.evaluation.matching import match_tracks
from asdtool.pipeline.annotator import Annotator
from asdtool.pipeline.label_pairing import LabeledVideo
from asdtool.result import Result
from asdtool.utils.progress import ProgressCallback

_SEGMENT_SECONDS = 2  # the frames within a segment are too correlated to be independent samples
_MIN_SIDE_YAW_DEGREES = 5  # below this magnitude, the sign of the yaw is detector noise
_YAW_BIN_EDGES = (-90, -45, -25, -_MIN_SIDE_YAW_DEGREES, _MIN_SIDE_YAW_DEGREES, 25, 45, 90)

_MIN_FACE_COUNT = 200
_MIN_FACES_PER_CLASS_AND_SIDE = 25

_BOOTSTRAP_SAMPLE_COUNT = 1000
_MIN_SPEECH_SEGMENT_COUNT = 3  # with fewer, a bootstrap interval understates the uncertainty


@dataclass(frozen=True, eq=False)
class PoseObservations:
    """The labelled faces that the model matched. Each array has one element per face and frame.

    Attributes:
        labels: Whether the face is labelled as speaking.
        yaw: The estimated yaw, in degrees.
        segment_ids: The output of `assign_segment_ids`.
        predictions: Whether the model classifies the face as speaking.
        mirrored_predictions: The same, when the whole video is mirrored.
        unmatched_count: The number of labelled faces that were not detected, and so have no yaw.
    """

    labels: np.ndarray
    yaw: np.ndarray
    segment_ids: np.ndarray
    predictions: np.ndarray
    mirrored_predictions: np.ndarray
    unmatched_count: int = 0


def compute_side_masks(yaw: np.ndarray) -> dict[str, np.ndarray]:
    """Return the masks of clearly "negative" and "positive" `yaw`. Frontal faces are in neither."""
    return {"negative": yaw <= -_MIN_SIDE_YAW_DEGREES, "positive": yaw >= _MIN_SIDE_YAW_DEGREES}


def assign_segment_ids(track_indices: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (n,) ids from 0, one for each 2 s segment of each track. `times` is in seconds."""
    keys = np.column_stack([track_indices, times // _SEGMENT_SECONDS])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def check_pose_coverage(labels: np.ndarray, yaw: np.ndarray, source_name: str) -> None:
    """Require enough speaking and silent faces on both sides in the (n,) `labels` and `yaw`.

    Raises:
        InputError: Some are missing. The message starts with `source_name` and says which.
    """
    if len(labels) < _MIN_FACE_COUNT:
        raise InputError(
            f"{source_name}: too few labels: {len(labels)} labelled faces were detected, "
            f"and an audit needs {_MIN_FACE_COUNT}."
        )
    class_masks = {"speaking": labels, "silent": ~labels}
    for class_name, class_mask in class_masks.items():
        if not class_mask.any():
            raise InputError(
                f"{source_name}: the labels have only one class; no face is {class_name}."
            )
    for side_mask, side in zip(compute_side_masks(yaw).values(), ("left", "right"), strict=True):
        for class_name, class_mask in class_masks.items():
            if (count := int((side_mask & class_mask).sum())) < _MIN_FACES_PER_CLASS_AND_SIDE:
                raise InputError(
                    f"{source_name}: only {count} {class_name} faces are turned to the {side} of "
                    f"the frame; an audit needs {_MIN_FACES_PER_CLASS_AND_SIDE} on each side."
                )


def collect_observations(
    annotator: Annotator, labeled_videos: Sequence[LabeledVideo], progress: ProgressCallback
) -> PoseObservations:
    """Analyse each of `labeled_videos` twice, once mirrored, and match both to its labels."""
    video_columns, track_count = [], 0
    for video_index, labeled in enumerate(labeled_videos):
        progress("Analysing original and mirrored videos", video_index, len(labeled_videos))
        tracks = labeled.tracks
        result = annotator.annotate(labeled.video)
        faces = match_tracks(result, tracks)
        mirrored_result = _flip_boxes(annotator.annotate(labeled.video, mirrored=True))
        # Matching copies each face's score, so substituting the yaw looks up the yaw.
        yaw_tracks = [replace(track, scores=track.yaw) for track in result.tracks]  # type: ignore[arg-type]
        track_lengths = [len(track.times) for track in tracks]
        video_columns.append(
            (
                faces.is_matched,
                faces.labels,
                match_tracks(replace(result, tracks=yaw_tracks), tracks).scores,
                faces.predictions,
                match_tracks(mirrored_result, tracks).predictions,
                track_count + np.repeat(np.arange(len(tracks)), track_lengths),
                np.concatenate([track.times for track in tracks]),
            )
        )
        track_count += len(tracks)
    is_matched, *columns = map(np.concatenate, zip(*video_columns, strict=True))
    labels, yaw, predictions, mirrored_predictions, track_indices, times = (
        column[is_matched] for column in columns
    )
    segment_ids = assign_segment_ids(track_indices, times)
    unmatched_count = int((~is_matched).sum())
    return PoseObservations(
        labels, yaw, segment_ids, predictions, mirrored_predictions, unmatched_count
    )


def _flip_boxes(result: Result) -> Result:
    """Mirror the boxes of `result` horizontally."""
    scale, shift = [-1, 1, -1, 1], [result.source.width, 0] * 2
    tracks = [
        replace(track, boxes=track.boxes[:, [2, 1, 0, 3]] * scale + shift)
        for track in result.tracks
    ]
    return replace(result, tracks=tracks)


def compute_pose_metrics(observations: PoseObservations) -> dict[str, Any]:
    """Return the `pose` object of audit.json, in percent.

    Each estimate has a `value` and a central 95% bootstrap `interval`, which are None if undefined.
    `gap` is the F1 at positive yaw minus the F1 at negative yaw.
    """
    face_count = len(observations.labels)
    bin_indices = np.digitize(observations.yaw, _YAW_BIN_EDGES[1:-1])
    side_masks = compute_side_masks(observations.yaw)
    side_f1 = {side: _bootstrap_f1(observations, mask) for side, mask in side_masks.items()}
    gap = _summarize_bootstrap(side_f1["positive"] - side_f1["negative"])
    gap_low, gap_high = gap["interval"] or (0, 0)
    mirror_agreement = np.mean(observations.predictions == observations.mirrored_predictions)
    return {
        "faces": face_count,
        "faces_not_found": observations.unmatched_count,
        "f1": _summarize_bootstrap(_bootstrap_f1(observations, np.ones(face_count, bool))),
        "by_side": {
            side: {"faces": int(mask.sum()), **_summarize_bootstrap(side_f1[side])}
            for side, mask in side_masks.items()
        },
        "by_yaw": [
            {
                "degrees": edges,
                "faces": int((bin_indices == index).sum()),
                **_summarize_bootstrap(_bootstrap_f1(observations, bin_indices == index)),
            }
            for index, edges in enumerate(pairwise(_YAW_BIN_EDGES))
        ],
        "gap": gap,
        "biased": bool(gap_low > 0 or gap_high < 0),
        "mirror_agreement": round(100 * float(mirror_agreement), 2),
    }


def _bootstrap_f1(observations: PoseObservations, mask: np.ndarray) -> np.ndarray:
    """Return the F1 of the faces in `mask`, followed by the F1 of each resample of the segments.

    Every call draws the same resamples, so the difference of two calls is a paired bootstrap.
    """
    labels, predictions = observations.labels, observations.predictions
    segment_count = observations.segment_ids.max() + 1
    true_positives, positives, predicted_positives = (
        np.bincount(observations.segment_ids, flags & mask, segment_count)
        for flags in (labels & predictions, labels, predictions)
    )
    rng, f1 = np.random.default_rng(0), np.full(_BOOTSTRAP_SAMPLE_COUNT + 1, np.nan)
    can_bootstrap = np.count_nonzero(positives) >= _MIN_SPEECH_SEGMENT_COUNT
    for index in range(len(f1) if can_bootstrap else 1):
        sample = rng.integers(segment_count, size=segment_count) if index else slice(None)
        if positives[sample].any():
            denominator = positives[sample].sum() + predicted_positives[sample].sum()
            f1[index] = 200 * true_positives[sample].sum() / denominator
    return f1


def _summarize_bootstrap(values: np.ndarray) -> dict[str, Any]:
    estimate, samples = values[0], values[1:][~np.isnan(values[1:])]
    return {
        "value": None if np.isnan(estimate) else round(float(estimate), 2),
        "interval": np.percentile(samples, [2.5, 97.5]).round(2).tolist() if len(samples) else None,
    }
