"""Running one task inside a worker: the analysis, the user's corrections, and the output files."""

import logging
import platform
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
lazy import ctypes

from asdtool.batch.planner import find_pending_work
from asdtool.batch.task import TaskResult, TaskStatus, VideoTask, build_failure, build_task_result
from asdtool.config import INPUT_PATH_FIELDS, VideoOverrides, to_stored_settings
from asdtool.corrections.operations import apply_diarization, change_threshold, transfer_corrections
from asdtool.errors import AsdError, InputError
from asdtool.formats.source import locate_inputs
from asdtool.intervals import Turn
from asdtool.pipeline.annotator import Annotator
from asdtool.pipeline.output_request import FORMAT_SUFFIXES, VIDEO_SUFFIX, load_transcript
from asdtool.result import Result
from asdtool.storage.finder import load_result
from asdtool.storage.paths import HIDDEN_RESULT_SUFFIX, RESULT_SUFFIX, RESULT_SUFFIXES
from asdtool.storage.staging import lock_outputs
from asdtool.storage.store import OutputStore, StoredResult
from asdtool.storage.summary import DIARIZATION_KEY, summarize_result
from asdtool.utils.files import (
    compute_fingerprint,
    compute_input_digest,
    compute_json_digest,
    has_fingerprint,
    is_sampled_fingerprint,
)
from asdtool.utils.logs import forward_logs
from asdtool.utils.progress import ProgressCallback
lazy from asdtool.formats.rttm import read_diarization

logger = logging.getLogger(__name__)


def run_task(task: VideoTask, annotator: Annotator, progress: ProgressCallback) -> TaskResult:
    """Bring the result and outputs of `task` up to date. An `AsdError` becomes a failed result.

    Args:
        task: The video and its options.
        annotator: Has the task's models, and loads them only if the video needs an analysis.
        progress: Receives the progress of each stage.
    """
    store, request = task.store, task.request
    messages: list[str] = []
    turns: list[Turn] = []
    try:
        # The diarization is read first, so that an invalid file fails before the analysis.
        if request.diarization:
            with forward_logs(messages.append):
                turns = read_diarization(request.diarization, store.source, store.base.name)
        with suppress(OSError):  # this reports progress if the cache lacks the fingerprint
            compute_fingerprint(store.source, progress)
        analysis = None
        # The task may start hours after it was planned, so the plan's premises are checked again.
        if (
            task.needs_analysis
            or not has_fingerprint(store.source, store.fingerprint)
            or store.find_result(request.range_label) is None
        ):
            analysis = _analyse_video(task, annotator, progress)
            store = replace(store, fingerprint=analysis.source.fingerprint)
        # Corrections are read only now, so that one made during the analysis is not lost.
        with (
            lock_outputs(store.base, lambda: progress("Waiting for another run", 0, None)),
            forward_logs(messages.append),
        ):
            status, result, output_paths = _update_outputs(task, store, analysis, turns, progress)
        summary = summarize_result(result)
        task_result = build_task_result(task.video, status, summary, output_paths, messages)
        return replace(task_result, analysed=analysis is not None)
    except AsdError as error:
        logger.debug("The task failed.", exc_info=True)
        return build_failure(task.video, str(error).replace(str(store.source), str(task.video)))


def _analyse_video(task: VideoTask, annotator: Annotator, progress: ProgressCallback) -> Result:
    overrides = {name: getattr(task.settings, name) for name in VideoOverrides.__annotations__}
    result = annotator.annotate(task.store.source, progress, **overrides)
    return replace(result, asked=task.recorded_options)


def _update_outputs(
    task: VideoTask,
    store: OutputStore,
    analysis: Result | None,
    diarization_turns: list[Turn],
    progress: ProgressCallback,
) -> tuple[TaskStatus, Result, list[Path]]:
    """Write the outputs that are not current. Return the status, the result and its files."""
    request, stored = task.request, store.find_result(task.request.range_label)
    pending = None
    if stored is not None and analysis is None:
        # This extends the timeout for a long result.
        progress("Writing", 0, stored.summary.end - stored.summary.start)
        pending = find_pending_work(task, store, stored)
        store = replace(store, origin_path=stored.path)
    result = _merge_results(task, stored, analysis)
    store = replace(store, fingerprint=result.source.fingerprint)
    if request.diarization is not None:
        result = _apply_diarization_file(result, diarization_turns, request.diarization)
    changes_result = pending is None or pending.changes_result
    if (transcript := request.output_request.transcript) and not result.unreliable_speakers:
        unnamed_result, result = result, load_transcript(transcript).name_people(result)
        changes_result |= result is not unnamed_result
    summary, output_request = summarize_result(result), request.output_request
    if not summary.has_video and output_request != output_request.drop_visual_outputs():
        logger.warning("No report or annotated video is written: the file has no video frames.")
    output_request = output_request.restrict_to(summary)
    requested_suffixes = output_request.get_suffixes(store)
    status: TaskStatus = "done"
    if pending is None or changes_result:
        is_visible = RESULT_SUFFIX in requested_suffixes or store.get_entries([RESULT_SUFFIX])
        suffixes = [*requested_suffixes, RESULT_SUFFIX if is_visible else HIDDEN_RESULT_SUFFIX]
    else:
        suffixes = [*pending.stale_suffixes, *pending.relink_suffixes]
        if not (pending.stale_suffixes or pending.has_leaking_outputs):
            status = "skipped"
    # An earlier analysis cannot be regenerated. If it was not stored, its exports are its record.
    backup_suffixes = [*RESULT_SUFFIXES, *([] if stored else FORMAT_SUFFIXES.values())]
    if VIDEO_SUFFIX in suffixes:
        locate_inputs(result)
        _release_free_memory()
    paths = output_request.write_outputs(
        result, store, suffixes, progress, backup_suffixes=backup_suffixes
    )
    if status == "skipped":
        paths = list(map(store.get_path, requested_suffixes))
    return status, result, paths


def _merge_results(task: VideoTask, stored: StoredResult | None, analysis: Result | None) -> Result:
    """Return `analysis`, or else the stored result, with the user's threshold and corrections."""
    threshold, video = task.request.explicit_threshold, task.store.source
    previous = load_result(stored.path) if stored else None
    if previous is None:
        if analysis is None:
            raise InputError(f"{video}: its stored result was removed during the run. Try again.")
        result = analysis
    elif analysis is None:
        result = change_threshold(_relink_inputs(previous, task), threshold or previous.threshold)
    else:
        result = change_threshold(analysis, threshold or previous.threshold)
        result, _ = transfer_corrections(previous, result)
        former_fingerprint = previous.source.former_fingerprint
        if is_sampled_fingerprint(previous.source.fingerprint):
            former_fingerprint = previous.source.fingerprint
        result = replace(
            result, source=replace(result.source, former_fingerprint=former_fingerprint)
        )
        if task.models.is_downgrade_from(previous.models):
            logger.warning("The earlier result was made with better models, which are missing now.")
    name = task.store.base.name.removesuffix(task.request.range_label)
    recording_id = None if name in (video.stem, video.name) else name
    return replace(
        result,
        source=replace(result.source, path=video, recording_id=recording_id),
        unreliable_speakers=result.unreliable_speakers and task.request.settings.model != "mini",
    )


def _relink_inputs(result: Result, task: VideoTask) -> Result:
    """Return `result` with the present paths of the inputs of `task`, whose content is the same."""
    if not (names := task.recorded_options.keys() & INPUT_PATH_FIELDS):
        return result
    settings = to_stored_settings(task.settings)
    return replace(
        result,
        settings=replace(result.settings, **{name: settings[name] for name in names}),
        asked=summarize_result(result).options
        | {name: task.recorded_options[name] for name in sorted(names)},
    )


def _apply_diarization_file(result: Result, turns: list[Turn], path: Path) -> Result:
    """Apply the `turns` of `path`, and record their digests so that a rerun can skip this step."""
    result = apply_diarization(result, turns, path.name)
    *_, correction = (record for record in result.corrections if record["action"] == "diarization")
    digests = {"content": compute_input_digest(path), "correction": compute_json_digest(correction)}
    return replace(result, asked=summarize_result(result).options | {DIARIZATION_KEY: digests})


def _release_free_memory() -> None:
    """Return freed heap memory to the system, so that the video encoder's does not add to it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
