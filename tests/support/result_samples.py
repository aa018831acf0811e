"""Synthetic results, built from a few intervals, for the tests of turns, formats and export."""

from pathlib import Path

import numpy as np

from asdtool.config import StoredSettings
from asdtool.intervals import Interval
from asdtool.result import Result, Shot, Source, Track
from asdtool.timeline.turns import compute_turns
from asdtool.utils.files import compute_fingerprint

FRAME_RATE = 25
VIDEO_PATH = Path("/videos/talk.mp4").absolute()
# Names that need escaping in some format, or that collide after a naive conversion.
HOSTILE_NAMES = [
    "Ada Lovelace",
    "Ada_Lovelace",
    "Ada  Lovelace",
    '"Bo", the second; O\'Neil',
    "<script>alert(1)</script> & -->",
    "=1+1",
    "'=1+1",
    "张伟",
    "مریم‌بانو",
    "NA",
    "two\nlines\x01",
    "default",
]


def make_face(person, start, end, *speaking, score=0.9):
    """Return a face for `make_result`, as (person, first frame, scores).

    It is visible from `start` to `end` seconds, and scores `score` in each (start, end) of
    `speaking` and 0.1 elsewhere.
    """
    first_frame = round(start * FRAME_RATE)
    scores = np.full(round(end * FRAME_RATE) - first_frame, 0.1)
    for interval in speaking:
        start_index, stop_index = (round(time * FRAME_RATE) - first_frame for time in interval)
        scores[start_index:stop_index] = score
    return person, first_frame, scores


def make_result(*faces, speech=None, voices=(), seconds=20.0, video=VIDEO_PATH):
    """Return a result with one track per face. `speech` defaults to none, as with --visual-only."""
    frame_count = round(seconds * FRAME_RATE)
    tracks = [
        Track(
            id=index,
            shot=0,
            person=person,
            first_frame=first_frame,
            boxes=np.tile([10.5 + index, 20.0, 110.0, 140.2], (len(scores), 1)),
            scores=scores,
        )
        for index, (person, first_frame, scores) in enumerate(faces)
    ]
    fingerprint = compute_fingerprint(video) if video.exists() else "0" * 32
    return compute_turns(
        Result(
            source=Source(video, fingerprint, 640, 360, float(FRAME_RATE), 0.0, seconds, True),
            models={"scorer": "mini"},
            settings=StoredSettings(threshold=0.5),
            first_frame=0,
            frame_times=(np.arange(frame_count) / FRAME_RATE).round(6),
            shots=[Shot(0, frame_count)],
            speech=[Interval(*interval) for interval in speech or []],
            tracks=tracks,
            voices=list(voices),
        )
    )


def make_conversation(first="person_1", second="person_2", **options):
    """Return a result in which two people overlap once, followed by off-screen speech."""
    return make_result(
        make_face(first, 0, 10, (1, 4)),
        make_face(second, 0, 10, (3, 6), score=0.6),
        make_face(first, 10, 14, (11, 13)),
        speech=[(1, 6), (11, 13), (15, 17.5)],
        **options,
    )


def get_turn_tuples(result):
    """Return the turns of `result` as (start, end, person, seen)."""
    return [(turn.start, turn.end, turn.person, turn.seen) for turn in result.turns]
