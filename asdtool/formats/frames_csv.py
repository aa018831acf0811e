"""The per-frame CSV, with one row for each face in each source frame."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdtool.formats.fields import encode_speaker_names, format_csv_field, format_csv_numbers
from asdtool.result import BOX_DECIMALS, SCORE_DECIMALS, Result
from asdtool.timebase import FRAME_TIME_DECIMALS
from asdtool.utils.text import write_text

HEADER = "frame,time,shot,track,person,x1,y1,x2,y2,score,speaking"

_BATCH_FRAMES = 4096


class FrameRows(NamedTuple):
    """A batch of per-frame rows, stored as columns.

    Attributes:
        frame_indices: (rows,) source frame indices.
        times: (rows,) seconds.
        track_indices: (rows,) indices into `Result.tracks`.
        boxes: (rows, 4) x1, y1, x2, y2 in display pixels.
        scores: (rows,) probabilities of speaking.
        speaking: (rows,) the values of `Result.speaking`.
    """

    frame_indices: np.ndarray
    times: np.ndarray
    track_indices: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    speaking: np.ndarray


def iter_frame_rows(result: Result) -> Iterator[FrameRows]:
    """Yield the rows of `result` in non-empty batches, sorted by frame and then by track id."""
    first_frames = np.array([track.first_frame for track in result.tracks])
    end_frames = np.array([track.end_frame for track in result.tracks])
    track_ids = np.array([track.id for track in result.tracks])
    speaking_masks = [result.speaking(track) for track in result.tracks]
    end_frame = result.first_frame + len(result.frame_times)
    for start in range(result.first_frame, end_frame, _BATCH_FRAMES):
        stop = start + _BATCH_FRAMES
        track_batches = []
        for track_index in np.flatnonzero((first_frames < stop) & (end_frames > start)):
            track = result.tracks[track_index]
            frame_indices = np.arange(max(start, track.first_frame), min(stop, track.end_frame))
            offsets = frame_indices - track.first_frame
            track_batches.append(
                FrameRows(
                    frame_indices,
                    result.frame_times[frame_indices - result.first_frame],
                    np.full(len(frame_indices), track_index),
                    track.boxes[offsets],
                    track.scores[offsets],
                    speaking_masks[track_index][offsets],
                )
            )
        if track_batches:
            rows = FrameRows(*map(np.concatenate, zip(*track_batches, strict=True)))
            order = np.lexsort((track_ids[rows.track_indices], rows.frame_indices))
            yield FrameRows(*(column[order] for column in rows))


def write_frames_csv(result: Result, path: Path) -> None:
    """Write the per-frame CSV of `result` to `path`."""
    write_text(path, _format_csv_chunks(result))


def _format_csv_chunks(result: Result) -> Iterator[str]:
    yield f"{HEADER}\n"
    names = encode_speaker_names(result, format_csv_field)
    track_fields = np.array(
        [f"{track.shot},{track.id},{names[track.person]}" for track in result.tracks], object
    )
    for rows in iter_frame_rows(result):
        columns = (
            map(str, rows.frame_indices.tolist()),
            format_csv_numbers(rows.times, FRAME_TIME_DECIMALS),
            track_fields[rows.track_indices].tolist(),
            format_csv_numbers(rows.boxes, BOX_DECIMALS),
            format_csv_numbers(rows.scores, SCORE_DECIMALS),
            np.where(rows.speaking, "1\n", "0\n").tolist(),
        )
        yield "".join(map(",".join, zip(*columns, strict=True)))
