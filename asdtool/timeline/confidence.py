"""A confidence score for each turn, so that a user can review the least confident ones first."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from asdtool.intervals import Turn
from asdtool.result import OFFSCREEN, SCORE_DECIMALS, Result, Track

_MAX_SHORT_TURN_SECONDS = 0.6


class TurnConfidence(NamedTuple):
    """The confidence in one turn.

    Attributes:
        score: The probability that fusion gave its speaker, if the result stores one.
        reason: What makes such a turn uncertain. Empty if nothing is notable.
    """

    score: float
    reason: str


def compute_turn_confidences(result: Result) -> dict[Turn, TurnConfidence]:
    """Return the confidence in each turn of `result` that no correction covers."""
    rows = sorted((item.start, item.end, item.probability) for item in result.voice_confidences)
    starts, ends, probabilities = np.reshape(rows, (-1, 3)).T
    latest_ends, confidences = np.maximum.accumulate(ends), {}
    tracks_by_person = defaultdict(list)
    for track in result.tracks:
        tracks_by_person[track.person].append(track)
    for turn in result.turns:
        if result.is_edited(turn):
            continue
        if turn.person == OFFSCREEN:
            confidences[turn] = TurnConfidence(0.0, "unknown speaker")
            continue
        nearby = slice(latest_ends.searchsorted(turn.start, "right"), starts.searchsorted(turn.end))
        overlaps = np.minimum(ends[nearby], turn.end) - np.maximum(starts[nearby], turn.start)
        duration = turn.end - turn.start
        # In overlapped speech, the interval that coincides best with the turn is its speaker's.
        ious = overlaps.clip(0) / (duration + ends[nearby] - starts[nearby] - overlaps)
        if ious.any():
            score = float(np.average(probabilities[nearby], weights=ious))
        else:  # from an earlier release or a diarizer, for which short turns are less reliable
            face_score = _compute_mean_score(result, tracks_by_person[turn.person], turn)
            score = face_score * duration / (duration + 1)
        confidences[turn] = TurnConfidence(round(score, SCORE_DECIMALS), _describe_risk(turn))
    return confidences


def _compute_mean_score(result: Result, tracks: list[Track], turn: Turn) -> float:
    """Return the mean score of `tracks` during `turn`, or 0.5 if it has no visible speaker."""
    start, stop = result.frame_times.searchsorted([turn.start, turn.end]) + result.first_frame
    scores = [
        track.scores[max(start - track.first_frame, 0) : stop - track.first_frame]
        for track in tracks
        if turn.seen and max(start, track.first_frame) < min(stop, track.end_frame)
    ]
    return float(np.concatenate(scores).mean()) if scores else 0.5


def _describe_risk(turn: Turn) -> str:
    if turn.end - turn.start <= _MAX_SHORT_TURN_SECONDS:
        return "very short turn"
    return "" if turn.seen else "identified from audio only"
