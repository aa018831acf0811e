"""Matching labelled boxes and panel speakers to the faces of a result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asdtool.datasets.labeled_tracks import LabeledTrack
from asdtool.datasets.panels import Panel
from asdtool.errors import InputError
from asdtool.evaluation.metrics import (
    ScoredFaces,
    compute_f1,
    compute_track_seconds,
    count_faces_per_frame,
)
from asdtool.intervals import Interval
from asdtool.result import Result
from asdtool.utils.arrays import find_nearest_indices
from asdtool.utils.boxes import (
    compute_areas,
    compute_centers,
    compute_intersection_areas,
    compute_iou,
    to_squares,
)

# Maps (n, 4) detected boxes and their (n, 4) labelled boxes to (n,) overlaps. Higher is better.
type OverlapFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MAX_TIME_DIFFERENCE_SECONDS = 0.025  # or half a frame, if that is longer
_MIN_IOU = 0.3
_MIN_CONTAINMENT = 0.5
_OFF_CENTER_PENALTY_PER_PIXEL = 1e-9


class BoxMatches(NamedTuple):
    """For each labelled box: whether a face matches it, and that face's score, or else 0."""

    is_matched: np.ndarray
    scores: np.ndarray


def match_boxes(
    result: Result,
    times: np.ndarray,
    boxes: np.ndarray,
    compute_overlap: OverlapFunction,
    min_overlap: float,
) -> BoxMatches:
    """Match each labelled box to the face with the highest overlap in the nearest frame.

    Args:
        result: The result whose faces are the candidates.
        times: (n,) times of the labelled boxes, in seconds.
        boxes: (n, 4) x1, y1, x2, y2 in pixels.
        compute_overlap: The overlap measure.
        min_overlap: The overlap that a match must exceed.
    """
    matches = BoxMatches(np.zeros(len(times), bool), np.zeros(len(times)))
    if not result.tracks:
        return matches
    face_times = np.concatenate([result.times(track) for track in result.tracks])
    face_boxes = np.concatenate([track.boxes for track in result.tracks])
    face_scores = np.concatenate([track.scores for track in result.tracks])
    time_order = np.argsort(face_times, kind="stable")
    frame_times, frame_starts, face_counts = np.unique(
        face_times[time_order], return_index=True, return_counts=True
    )

    frame_indices = find_nearest_indices(frame_times, times)
    tolerance_seconds = max(_MAX_TIME_DIFFERENCE_SECONDS, 0.5 / result.source.frame_rate)
    box_indices = np.flatnonzero(np.abs(frame_times[frame_indices] - times) <= tolerance_seconds)
    best_overlaps = np.full(len(times), min_overlap)
    for index_in_frame in range(face_counts.max()):
        box_indices = box_indices[face_counts[frame_indices[box_indices]] > index_in_frame]
        face_indices = time_order[frame_starts[frame_indices[box_indices]] + index_in_frame]
        overlaps = compute_overlap(face_boxes[face_indices], boxes[box_indices])
        is_better = overlaps > best_overlaps[box_indices]
        improved_indices = box_indices[is_better]
        best_overlaps[improved_indices] = overlaps[is_better]
        matches.is_matched[improved_indices] = True
        matches.scores[improved_indices] = face_scores[face_indices[is_better]]
    return matches


def get_requested_range(result: Result) -> Interval:
    """Return the time range in `result.settings`.

    Unlike the range in `result.source`, it includes anything that could not be decoded, so that
    the labels there count as missed.
    """
    return Interval(result.settings.start or 0, result.settings.end or np.inf)


def _is_in_requested_range(result: Result, times: np.ndarray) -> np.ndarray:
    start, end = get_requested_range(result)
    return (times >= start) & (times < end)


def match_tracks(result: Result, tracks: Sequence[LabeledTrack]) -> ScoredFaces:
    """Match by IoU the faces of `tracks` that lie in the requested range. There may be none."""
    track_times = [track.times for track in tracks]
    times = np.concatenate(track_times)
    is_in_range = _is_in_requested_range(result, times)
    frame_size = result.source.width, result.source.height
    boxes = np.concatenate([track.to_pixel_boxes(*frame_size) for track in tracks])[is_in_range]
    is_matched, scores = match_boxes(result, times[is_in_range], boxes, compute_iou, _MIN_IOU)
    return ScoredFaces(
        labels=np.concatenate([track.speaking for track in tracks])[is_in_range],
        scores=scores,
        predictions=scores >= result.threshold,
        is_matched=is_matched,
        faces_per_frame=count_faces_per_frame(track_times)[is_in_range],
        widths=boxes[:, 2] - boxes[:, 0],
        track_seconds=compute_track_seconds(track_times)[is_in_range],
    )


def score_panel(result: Result, panel: Panel) -> dict[str, Any]:
    """Compute each panel speaker's F1. A speaker without a matching face counts as silent.

    Returns:
        The `panel` object of the JSON report, with metrics in percent.

    Raises:
        InputError: No label lies in the requested range of `result`.
    """
    metrics_by_speaker, averaged_f1_scores = {}, []
    for speaker in panel.speakers:
        times = speaker.frame_indices / (panel.frame_rate or result.source.frame_rate)
        is_in_range = _is_in_requested_range(result, times)
        if not is_in_range.any():
            continue
        labels, boxes = speaker.speaking[is_in_range], speaker.boxes[is_in_range] * panel.box_scale
        is_matched, scores = match_boxes(
            result, times[is_in_range], boxes, _compute_containment, _MIN_CONTAINMENT
        )
        f1 = 100 * compute_f1(labels, scores >= result.threshold)
        is_in_mean = speaker.is_in_mean and not np.isnan(f1)
        metrics_by_speaker[speaker.name] = {
            "faces": len(labels),
            "speaking": 100 * float(labels.mean()),
            "found": 100 * float(is_matched.mean()),
            "f1": f1,
            "in_mean": is_in_mean,
        }
        if is_in_mean:
            averaged_f1_scores.append(f1)
    if not metrics_by_speaker:
        raise InputError(f"{result.source.path}: no label lies in the analysed range.")
    mean_f1 = float(np.mean(averaged_f1_scores)) if averaged_f1_scores else np.nan
    return {"data_set": panel.name, "mean_f1": mean_f1, "by_speaker": metrics_by_speaker}


def _compute_containment(face_boxes: np.ndarray, label_boxes: np.ndarray) -> np.ndarray:
    """Return the fraction of each face's bounding square that lies inside its labelled box.

    An upper-body box can also contain a neighbour's face, so the more central face wins a tie.
    """
    squares = to_squares(face_boxes)
    x_distances = np.abs(compute_centers(squares) - compute_centers(label_boxes))[:, 0]
    intersections = compute_intersection_areas(squares, label_boxes)
    fractions = intersections / np.maximum(compute_areas(squares), 1)
    return fractions - _OFF_CENTER_PENALTY_PER_PIXEL * x_distances
