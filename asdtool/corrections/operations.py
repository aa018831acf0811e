"""Applying, undoing and transferring corrections.

A result is an analysis plus a history of corrections. Each operation restores the analysis and
replays the history, and returns a new result.
"""

import logging
from collections.abc import Collection
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from msgspec import structs

from asdtool.corrections.applier import CorrectionApplier
from asdtool.corrections.history import (
    get_history,
    get_next_step,
    restore_analysis,
    serialize_corrections,
)
from asdtool.corrections.schema import Correction, CorrectionRequest, CorrectionsFile
from asdtool.corrections.transaction import CorrectionTransaction
from asdtool.errors import InputError, ParseError, SettingsError
from asdtool.intervals import Turn
from asdtool.result import Result
from asdtool.timeline.turns import apply_threshold

logger = logging.getLogger(__name__)


def apply_request(
    result: Result, request: CorrectionRequest, threshold: float | None = None
) -> Result:
    """Return `result` with `request` applied and recorded, after changing to any `threshold`.

    Corrections that have already been applied are skipped.

    Raises:
        SettingsError: A correction is invalid for this result.
    """
    if threshold is not None:
        result = change_threshold(result, threshold)
    if request == CorrectionRequest():
        return result
    transaction = CorrectionTransaction(result, _replay_history(result))
    transaction.apply_request(request)
    return transaction.commit()


def apply_corrections_file(result: Result, corrections_file: CorrectionsFile) -> Result:
    """Return `result` with `corrections_file` applied, except for ids already in its history.

    A correction that has been undone since is skipped too, unless the file adds nothing after it.

    Raises:
        InputError: The file is for another video, or a line is invalid for this result.
    """
    path = corrections_file.path
    if corrections_file.fingerprint not in (None, result.source.fingerprint):
        raise InputError(
            f"{path}: the corrections are for another video, {corrections_file.video_name}. "
            f"Its fingerprint does not match {result.source.path.name}."
        )
    history = get_history(result)
    undone_numbers = [
        number
        for number, correction in enumerate(history, start=1)
        if correction.id in corrections_file.undone_ids
    ]
    if undone_numbers:
        result = undo_corrections(result, undone_numbers)
    applied_ids = {correction.id for correction in history} - {None}
    stale_ids = _find_stale_ids(corrections_file, set(result.undone_ids))
    transaction = CorrectionTransaction(result, _replay_history(result))
    for line_number, correction in corrections_file.corrections_by_line.items():
        try:
            if correction.id in stale_ids:
                logger.warning("Not applied again, because it has been undone: %s.", correction)
            elif correction.id not in applied_ids:
                transaction.apply_file_entry(correction)
        except SettingsError as error:
            raise ParseError(path, line_number, str(error).rstrip(".")) from error
    return _update_undone_ids(transaction.commit(), added_ids=[])


def apply_diarization(result: Result, turns: list[Turn], file_name: str) -> Result:
    """Return `result` with an external diarizer's `turns` merged in, recorded as a correction.

    Nothing changes if the latest diarization in the history has the same turns.
    """
    rows = [(turn.start, turn.end, turn.person, False) for turn in turns]
    previous = [entry for entry in get_history(result) if entry.action == "diarization"]
    if previous and previous[-1].turns == rows:
        return result
    applier = _replay_history(result)
    applier.apply_correction(
        Correction(
            "diarization",
            file=file_name,
            threshold=result.threshold,
            step=get_next_step(result),
            turns=rows,
        )
    )
    return applier.build_result()


def undo_corrections(result: Result, numbers: Collection[int] | None) -> Result:
    """Return `result` without some of its corrections.

    Args:
        result: The corrected result.
        numbers: Positions in the history, counted from 1. None: those of the last transaction.

    Raises:
        SettingsError: There is no such correction, or it cannot be undone.
    """
    history = dict(enumerate(get_history(result), start=1))
    if not history:
        raise SettingsError("There is no correction to undo.")
    if numbers is None:
        last_step = history[len(history)].step
        numbers = [number for number, correction in history.items() if correction.step == last_step]
    applier, undoable = _create_applier(result)
    fixed_count = len(history) - len(undoable)
    for number in numbers:
        if number not in history:
            raise SettingsError(f"There is no correction {number}: the last is {len(history)}.")
        if number <= fixed_count:
            raise SettingsError(
                f"Correction {number} ({history[number]}) cannot be undone, because the values "
                "that it replaced were not stored. Annotate the video again, and then undo it."
            )
    if numbers and all(history[number].is_redacted_rename for number in numbers):
        raise SettingsError(
            f"Correction {min(numbers)} ({history[min(numbers)]}) cannot be undone in this copy, "
            "because the former name is stored only in .asdtool/ beside the original result. "
            "Rename the person instead."
        )
    for number in sorted(set(numbers)):
        logger.info("Undone: %s.", history[number])
    retained = [
        correction
        for number, correction in enumerate(undoable, start=fixed_count + 1)
        if number not in numbers
    ]
    _apply_with_warnings(applier, retained)
    undone_ids = [correction_id for number in numbers if (correction_id := history[number].id)]
    return _update_undone_ids(applier.build_result(), undone_ids)


def change_threshold(result: Result, threshold: float) -> Result:
    """Return `result` with its turns recomputed at `threshold`, and its corrections reapplied."""
    if threshold == result.threshold:
        return result
    return _replay_history(result, threshold).build_result()


def transfer_corrections(previous: Result, analysis: Result) -> tuple[Result, list[dict[str, Any]]]:
    """Apply the corrections of `previous` to another `analysis` of the same video.

    A correction that matches nothing stays in the history for the next analysis. One that has no
    anchor can never match, and is discarded. Both are logged as warnings.

    Returns:
        The corrected analysis, and the serialized corrections that were not applied.
    """
    applier, analysis_history = _create_applier(analysis)
    history = get_history(previous)
    unanchored = [correction for correction in history if not _is_transferable(correction)]
    for correction in unanchored:
        logger.warning("Not applied again, because it has no anchor: %s.", correction)
    # Corrections that `analysis` already has, such as a diarization, are newer and go last.
    requests = [correction.strip_metadata() for correction in history]
    newer = [
        structs.replace(correction, step=get_next_step(previous))
        for correction in analysis_history
        if correction.strip_metadata() not in requests
    ]
    unmatched = _apply_with_warnings(applier, [*filter(_is_transferable, history), *newer])
    result = _update_undone_ids(applier.build_result(), previous.undone_ids)
    return result, serialize_corrections(unanchored + unmatched)


def _find_stale_ids(corrections_file: CorrectionsFile, undone_ids: set[str]) -> set[str | None]:
    """Return the `undone_ids` that a page has saved again because it predates the undo.

    Those at the end of the file are what it was saved for, so applying it again restores them.
    """
    ids = [correction.id for correction in corrections_file.corrections_by_line.values()]
    if not corrections_file.undone_ids:
        ids = list(dropwhile(undone_ids.__contains__, reversed(ids)))
    return set(ids) & undone_ids


def _update_undone_ids(result: Result, added_ids: list[str]) -> Result:
    """Add `added_ids` to `result.undone_ids`, and remove the ids that are in its history."""
    applied_ids = {record.get("id") for record in result.corrections}
    undone_ids = sorted({*result.undone_ids, *added_ids} - applied_ids)
    return result if undone_ids == result.undone_ids else replace(result, undone_ids=undone_ids)


def _is_transferable(correction: Correction) -> bool:
    """Return whether anchors or times locate `correction` in the video."""
    is_timed = correction.action in ("assign", "turns")
    return bool(is_timed or correction.face_anchor or correction.anchors or correction.turns)


def _create_applier(
    result: Result, threshold: float | None = None
) -> tuple[CorrectionApplier, list[Correction]]:
    """Return an applier for the analysis of `result`, and the corrections that produce `result`."""
    analysis = apply_threshold(restore_analysis(result), threshold or result.threshold)
    return CorrectionApplier(analysis), get_history(result)[len(analysis.corrections) :]


def _replay_history(result: Result, threshold: float | None = None) -> CorrectionApplier:
    applier, corrections = _create_applier(result, threshold)
    for correction in corrections:
        applier.apply_correction(correction)
    if threshold is None:
        applier.restore_turns(result.turns)
    return applier


def _apply_with_warnings(
    applier: CorrectionApplier, corrections: list[Correction]
) -> list[Correction]:
    """Apply `corrections`, and log and return those that match nothing."""
    unmatched = [entry for entry in corrections if not applier.apply_correction(entry)]
    for correction in unmatched:
        logger.warning("%s", correction.format_unmatched_warning())
    return unmatched
