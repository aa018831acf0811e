"""AVA-ActiveSpeaker predictions: a CSV without a header, whose label is always SPEAKING_AUDIBLE."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

import numpy as np

from asdtool.datasets.labeled_tracks import LabeledTrack, read_labeled_tracks
from asdtool.formats.fields import format_csv_field, format_csv_numbers
from asdtool.formats.frames_csv import iter_frame_rows
from asdtool.result import SCORE_DECIMALS, Result
from asdtool.timebase import FRAME_TIME_DECIMALS
from asdtool.utils.text import write_text

_LABEL = "SPEAKING_AUDIBLE"
_NORMALIZED_BOX_DECIMALS = 4
_REFERENCE_DECIMALS = 12  # the official scorer requires the reference boxes, to within 1e-9


def write_ava_predictions(result: Result, path: Path) -> None:
    """Write the scores of `result` to `path`.

    If the `boxes` setting names an AVA label file, the output has one row for each of its rows in
    the analysed range. Otherwise it has one row for each face in each frame.
    """
    if references := _read_reference_tracks(result):
        write_text(path, _format_reference_rows(result, references))
    else:
        write_text(path, _format_frame_rows(result))


def _read_reference_tracks(result: Result) -> list[LabeledTrack]:
    """Return this video's tracks in the `boxes` file, if it exists and has normalized boxes."""
    entity_ids = {track.given_id for track in result.tracks} - {None}
    path = Path(result.settings.boxes or "")
    if not entity_ids or not path.is_file():
        return []
    references = [track for track in read_labeled_tracks(path) if track.is_normalized]
    video_ids = {track.video_id for track in references if track.name in entity_ids}
    if result.source.path.stem in video_ids:
        video_ids = {result.source.path.stem}
    return [track for track in references if track.video_id in video_ids]


def _format_reference_rows(result: Result, references: list[LabeledTrack]) -> Iterator[str]:
    tracks_by_entity = defaultdict(list)  # a shot boundary splits a reference track
    for track in sorted(result.tracks, key=lambda track: track.first_frame):
        tracks_by_entity[track.given_id].append(track)
    start, end = result.settings.start or 0, result.settings.end or math.inf
    for reference in references:
        is_in_range = (reference.times >= start) & (reference.times < end)
        times, scores = reference.times[is_in_range], np.zeros(is_in_range.sum())
        if not len(times):
            continue
        if tracks := tracks_by_entity.get(reference.name):
            frame_times = np.concatenate([result.times(track) for track in tracks])
            frame_scores = np.concatenate([track.scores for track in tracks])
            scores = np.interp(times, frame_times, frame_scores)
        yield _format_lines(
            reference.video_id or result.source.path.stem,
            format_csv_numbers(times, _REFERENCE_DECIMALS),
            format_csv_numbers(reference.boxes[is_in_range], _REFERENCE_DECIMALS),
            [_format_id(reference.name)] * len(times),
            scores,
        )


def _format_frame_rows(result: Result) -> Iterator[str]:
    source = result.source
    entity_ids = [track.given_id or f"{source.path.stem}:{track.id}" for track in result.tracks]
    entity_fields = np.array([_format_id(entity_id) for entity_id in entity_ids], object)
    for rows in iter_frame_rows(result):
        normalized_boxes = (rows.boxes / ([source.width, source.height] * 2)).clip(0, 1)
        yield _format_lines(
            source.path.stem,
            format_csv_numbers(rows.times, FRAME_TIME_DECIMALS),
            format_csv_numbers(normalized_boxes, _NORMALIZED_BOX_DECIMALS),
            entity_fields[rows.track_indices].tolist(),
            rows.scores,
        )


def _format_lines(
    video_id: str,
    time_fields: list[str],
    box_fields: list[str],
    entity_fields: list[str],
    scores: np.ndarray,
) -> str:
    video_fields, labels = repeat(_format_id(video_id)), repeat(_LABEL)
    score_fields = format_csv_numbers(scores, SCORE_DECIMALS)
    rows = zip(
        video_fields, time_fields, box_fields, labels, entity_fields, score_fields, strict=False
    )
    return "\n".join(map(",".join, rows)) + "\n"


def _format_id(identifier: str) -> str:
    """Leave an AVA id unescaped: it can start with a minus sign, and the scorer joins on it."""
    return identifier if re.fullmatch(r"[\w.:-]+", identifier) else format_csv_field(identifier)
