"""Migration of results from older versions of the result JSON, applied when they are read.

Format version 2 has absolute paths, which are read like relative ones, and sampled fingerprints,
which only a new analysis replaces.

Format version 1 also has no `overlap`, and stores only the outcome of corrections, without anchors
or the values that they replaced. Its migration can leave two states that the rest of the package
handles in general, and that can be saved in the current format:

- Corrections that cannot be undone: those of a result without `uncorrected`, and later the first
  `UncorrectedState.fixed`.
- Corrections without an anchor, which cannot be transferred to another analysis.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from asdtool.config import MODEL_NAMES
from asdtool.corrections.anchors import create_face_anchor, sample_anchors
from asdtool.corrections.history import get_history, serialize_corrections
from asdtool.corrections.schema import Anchor, Correction
from asdtool.intervals import Interval, merge_intervals, sweep_intervals
from asdtool.result import Result
from asdtool.timebase import TURN_TIME_DECIMALS


def migrate_result(result: Result, format_version: int) -> Result:
    """Return `result`, decoded from a file of `format_version`, in the current representation."""
    if format_version < 2:
        result = _migrate_version_1(result)
    return _migrate_version_2(result) if format_version < 3 else result


def _migrate_version_2(result: Result) -> Result:
    settings, options, warnings = result.settings, result.asked, result.warnings
    if options and options.get("model", "auto") not in MODEL_NAMES:
        options = options | {"model": settings.model}  # it was relative to the working directory
    if settings.names:
        warnings = [text.replace(settings.names, Path(settings.names).name) for text in warnings]
    match options:
        case {"audio": {"content": str(fingerprint)}}:
            source = replace(result.source, audio_fingerprints=(fingerprint,))
        case _:
            source = result.source
    return replace(result, source=source, asked=options, warnings=warnings)


def _migrate_version_1(result: Result) -> Result:
    overlap = merge_intervals(
        Interval(start, end)
        for start, end, (speakers,) in sweep_intervals(result.turns)
        if len(speakers) > 1
    )
    history = get_history(result)
    corrections = [
        structs.replace(_infer_anchors(result, history, index), step=index + 1)
        for index in range(len(history))
    ]
    return replace(
        result, overlap=overlap, corrections=serialize_corrections(corrections), analysis_version=1
    )


def _infer_anchors(result: Result, history: list[Correction], index: int) -> Correction:
    """Anchor `history[index]` to its outcome in `result`. A dropped face has left no outcome."""
    correction = history[index]
    if correction.action == "diarization":
        return _recover_diarization(result, correction)
    if correction.action == "move":
        track = next((track for track in result.tracks if track.id == correction.track), None)
        if track is not None:
            moved_ids = {entry.track for entry in history if entry.action == "move"}
            anchors = _create_person_anchors(result, track.person, excluded_ids=moved_ids)
            return structs.replace(
                correction,
                to=track.person,
                face_anchor=create_face_anchor(result, track),
                anchors={track.person: sample_anchors(anchors)},
            )
    if correction.person is None or correction.to is None:
        return correction
    people, final_name = set(result.people), correction.to
    for later in history[index + 1 :]:
        if final_name not in people and later.person == final_name:
            final_name = later.to or final_name
    if final_name not in people:
        return correction
    anchors = _create_person_anchors(result, final_name)
    target_anchors = {final_name: sample_anchors(anchors)} if correction.action == "merge" else {}
    return structs.replace(
        correction, to=final_name, anchors=target_anchors | {correction.person: anchors}
    )


def _recover_diarization(result: Result, correction: Correction) -> Correction:
    """Recover the diarizer's turns, on the audio's clock, from the voices that they became."""
    av_offset = result.sync.offset_seconds or 0.0
    turns = [
        (
            round(voice.start + av_offset, TURN_TIME_DECIMALS),
            round(voice.end + av_offset, TURN_TIME_DECIMALS),
            voice.person,
            False,
        )
        for voice in result.voices
    ]
    return structs.replace(correction, turns=turns, threshold=result.threshold)


def _create_person_anchors(
    result: Result, person: str, excluded_ids: Collection[int | None] = ()
) -> list[Anchor]:
    return [
        create_face_anchor(result, track)
        for track in result.tracks
        if track.person == person and track.id not in excluded_ids
    ]
