"""Corrections of who speaks when. Each function returns a new result and writes no file."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from asdtool.api.arguments import to_tuple, validate_result
from asdtool.config import PathLike, validate_threshold
from asdtool.corrections import operations
from asdtool.corrections.schema import Assignment, CorrectionRequest, Split
from asdtool.errors import InputError, SettingsError
from asdtool.formats.corrections_file import read_corrections_file
from asdtool.formats.rttm import read_diarization
from asdtool.formats.timelines import read_timeline
from asdtool.intervals import Turn
from asdtool.result import Result, Source
from asdtool.storage.finder import load_result
from asdtool.utils.files import has_fingerprint, is_sampled_fingerprint, to_path
from asdtool.utils.logs import MessageCallback, forward_logs


def correct(
    result: Result,
    *,
    rename: Mapping[str, str] | None = None,
    merge: Mapping[str, str] | None = None,
    move: Mapping[int, str] | None = None,
    drop_tracks: Iterable[int] = (),
    drop_people: Iterable[str] = (),
    split: Iterable[tuple[int, float, str | None]] = (),
    assign: Iterable[tuple[float, float, str | None]] = (),
    add_turns: Iterable[tuple[float, float, str]] = (),
    drop_turns: Iterable[tuple[float, float, str]] = (),
    turns: PathLike | Iterable[Turn] | None = None,
    threshold: float | None = None,
    notify: MessageCallback | None = None,
) -> Result:
    """Apply corrections and record them in the result's history, as `asdtool export` does.

    All times are seconds from the start of the video.

    Args:
        result: The result to correct.
        rename: Maps a person to their new name.
        merge: Maps a person to the person into whom they are merged.
        move: Maps a track id to an existing or a new person.
        drop_tracks: The ids of the tracks to remove.
        drop_people: The people whose tracks to remove.
        split: `(track id, time, person)` for each track to split. `person` receives the later
            part; None keeps the track's person.
        assign: `(start, end, person)` for each interval in which only `person` speaks. None means
            that nobody speaks.
        add_turns: `(start, end, person)` for each turn to add. Other speakers are unchanged.
        drop_turns: `(start, end, person)` for each interval in which `person` does not speak.
        turns: A replacement for the whole timeline: `Turn` objects, or the path of an RTTM,
            TextGrid, EAF or turns CSV file.
        threshold: A new score threshold, above 0 and at most 1. None keeps the result's.
        notify: Receives each notice or warning as one line of text.

    Returns:
        The corrected result.

    Raises:
        SettingsError: An argument is invalid, or names an unknown person or track.
        InputError: `result` is not a `Result`, or the `turns` file cannot be read.
    """
    validate_result(result)
    if threshold is not None:
        validate_threshold(threshold)
    with forward_logs(notify):
        turns_path = to_path(turns) if isinstance(turns, str | os.PathLike) else None
        if turns_path is not None:
            turns = read_timeline(turns_path, result.source.path, result)
        request = CorrectionRequest(
            rename=_to_name_mapping(rename, str, "rename"),
            merge=_to_name_mapping(merge, str, "merge"),
            move={
                int(track_id): person
                for track_id, person in _to_name_mapping(move, numbers.Integral, "move").items()
            },
            drop_tracks=tuple(map(int, to_tuple(drop_tracks, numbers.Integral, "drop_tracks"))),
            drop_people=to_tuple(drop_people, str, "drop_people"),
            split=tuple(
                Split(int(track_id), seconds, person)
                for track_id, seconds, person in _to_triples(
                    split, "split", first_type=numbers.Integral, person_type=str | None
                )
            ),
            assign=_build_assignments(drop_turns, assign, add_turns),
            turns=None if turns is None else to_tuple(turns, Turn, "turns"),
            turns_file=None if turns_path is None else turns_path.name,
        )
        return operations.apply_request(result, request, threshold)


def apply_corrections(
    result: Result,
    corrections: PathLike | Result,
    *,
    force: bool = False,
    notify: MessageCallback | None = None,
) -> Result:
    """Apply the corrections of a corrections file, or of another analysis of the same video.

    Args:
        result: The result to correct.
        corrections: The path of a file that the HTML report saved, or a corrected `Result` or its
            `.asd.json` file.
        force: Whether to accept a result of other content, such as the video before an edit.
        notify: Receives each notice as one line of text, such as a correction that was skipped.

    Returns:
        The corrected result.

    Raises:
        InputError: The file is invalid, or the corrections belong to another video.
    """
    validate_result(result)
    with forward_logs(notify):
        if not isinstance(corrections, Result) and to_path(corrections).name.endswith(".asd.json"):
            corrections = load_result(corrections)
        if not isinstance(corrections, Result):
            corrections_file = read_corrections_file(to_path(corrections))
            if corrections_file.fingerprint == result.source.former_fingerprint:
                corrections_file = corrections_file._replace(fingerprint=None)
            return operations.apply_corrections_file(result, corrections_file)
        if not (force or _is_same_video(corrections.source, result.source)):
            raise InputError(
                f"{corrections.source.path} and {result.source.path} were analysed with different "
                "content, so the corrections of one do not apply to the other. If the recording "
                "was edited without changing its times, use --force."
            )
        corrected_result, _ = operations.transfer_corrections(corrections, result)
        return corrected_result


def undo(
    result: Result,
    which: Literal["last", "all"] | int | Iterable[int] = "last",
    *,
    notify: MessageCallback | None = None,
) -> Result:
    """Remove corrections from a result.

    Args:
        result: A corrected result.
        which: "last" for the corrections of the latest call or command, "all", or one-based
            indices into `result.corrections`.
        notify: Receives one line of text for each correction that is undone.

    Returns:
        The result with only the remaining corrections applied.

    Raises:
        SettingsError: `which` is invalid, or a selected correction cannot be undone.
        InputError: `result` is not a `Result`.
    """
    validate_result(result)
    correction_numbers: Sequence[int] | None
    if isinstance(which, str) and which in ("last", "all"):
        correction_numbers = range(1, len(result.corrections) + 1) if which == "all" else None
    else:
        correction_numbers = to_tuple(which, numbers.Integral, "which")
    with forward_logs(notify):
        return operations.undo_corrections(result, correction_numbers)


def apply_diarization(result: Result, rttm: PathLike) -> Result:
    """Associate the speakers of an external audio diarization with the faces of a result.

    Args:
        result: The result whose faces to use.
        rttm: The path of an RTTM file for the same video.

    Returns:
        The result with the diarization applied and recorded as a correction.

    Raises:
        InputError: `result` is not a `Result`, or `rttm` is invalid or for another video.
    """
    validate_result(result)
    rttm_path = to_path(rttm)
    turns = read_diarization(rttm_path, result.source.path, result.source.recording_id)
    return operations.apply_diarization(result, turns, rttm_path.name)


def _is_same_video(previous: Source, current: Source) -> bool:
    """Compare the fingerprints, of which `previous` may have the sampled kind."""
    if previous.fingerprint in (current.fingerprint, current.former_fingerprint):
        return True
    return is_sampled_fingerprint(previous.fingerprint) and has_fingerprint(
        current.path, previous.fingerprint
    )


def _build_assignments(drop_turns: Any, assign: Any, add_turns: Any) -> tuple[Assignment, ...]:
    """Convert the three interval arguments of `correct`, in the order in which they apply."""
    dropped = _to_triples(drop_turns, "drop_turns")
    assigned = _to_triples(assign, "assign", person_type=str | None)
    added = _to_triples(add_turns, "add_turns")
    return (
        *(Assignment(start, end, to=None, person=person) for start, end, person in dropped),
        *(Assignment(start, end, to=person) for start, end, person in assigned),
        *(Assignment(start, end, to=person, person=person) for start, end, person in added),
    )


def _to_name_mapping(
    mapping: Mapping[Any, str] | None, key_type: type, parameter_name: str
) -> dict[Any, str]:
    """Return `mapping` as a dictionary, after checking for `key_type` keys and string values."""
    if not isinstance(mapping, Mapping | None):
        raise SettingsError(f"{parameter_name} must be a dictionary, not {mapping!r:.60}.")
    mapping = mapping or {}
    keys = to_tuple(mapping.keys(), key_type, parameter_name)
    names = to_tuple(mapping.values(), str, parameter_name)
    return dict(zip(keys, names, strict=True))


def _to_triples(
    values: Any, parameter_name: str, *, first_type: Any = numbers.Real, person_type: Any = str
) -> list[tuple[float, float, Any]]:
    """Return `values` as `(float, float, person)` tuples, after checking their types."""
    triples = list(values) if isinstance(values, Iterable) else [values]
    expected_types = first_type, numbers.Real, person_type
    for triple in triples:
        has_three_items = isinstance(triple, Sequence) and len(triple) == 3
        if not has_three_items or not all(map(isinstance, triple, expected_types, strict=True)):
            raise SettingsError(
                f"{parameter_name} must be a list of (number, seconds, name), "
                f"but it contains {triple!r:.60}."
            )
    return [(float(first), float(seconds), person) for first, seconds, person in triples]
