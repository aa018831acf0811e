"""The corrections that a result stores, and the analysis that they were applied to."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from asdtool.corrections.schema import Correction
from asdtool.result import Result, Track


def get_history(result: Result) -> list[Correction]:
    """Return the corrections of `result`, oldest first.

    Raises:
        msgspec.ValidationError: An entry of `result.corrections` is invalid.
    """
    return msgspec.convert(result.corrections, list[Correction])


def get_next_step(result: Result) -> int:
    """Return the `Correction.step` of the next transaction on `result`, counted from 1."""
    return max((record.get("step", 0) for record in result.corrections), default=0) + 1


def serialize_corrections(corrections: Iterable[Correction]) -> list[dict[str, Any]]:
    """Convert `corrections` to the form of `Result.corrections`.

    The round trip through JSON makes the records equal to those read from a stored result.
    """
    return json.loads(json.dumps(msgspec.to_builtins(list(corrections))))


def restore_analysis(result: Result) -> Result:
    """Return `result` as it was before every correction that can be undone."""
    state = result.uncorrected
    if state is None:
        return result
    parts_by_track_id = defaultdict(list)
    for track in sorted(result.tracks + state.dropped, key=lambda track: track.first_frame):
        parts_by_track_id[state.parts.get(track.id, track.id)].append(track)
    return replace(
        result,
        tracks=[
            _concatenate_tracks(parts_by_track_id[track_id], person)
            for track_id, person in state.owners.items()
        ],
        speech=state.speech,
        voices=state.voices,
        turns=state.turns,
        corrections=result.corrections[: state.fixed],
        edited=[],
        uncorrected=None,
    )


def _concatenate_tracks(tracks: list[Track], person: str) -> Track:
    if len(tracks) == 1:
        return replace(tracks[0], person=person)
    arrays: dict[str, Any] = {
        name: np.concatenate([track.frame_arrays[name] for track in tracks])
        for name in tracks[0].frame_arrays
    }
    return replace(tracks[0], person=person, **arrays)
