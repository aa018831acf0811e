"""Deciding what work each video needs. It has no heavy imports, so that a rerun is quick."""

import logging
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from asdtool.batch.task import (
    BatchRequest,
    TaskResult,
    VideoTask,
    build_failure,
    build_task_result,
    describe_exception,
)
from asdtool.config import INPUT_PATH_FIELDS, Settings, apply_overrides, map_option_paths
from asdtool.errors import AsdError, InputError, OutputError, SettingsError
from asdtool.models.model_set import ModelSet, select_models
from asdtool.pipeline.output_request import FORMAT_SUFFIXES, VIDEO_LINKING_FORMATS, OutputRequest
from asdtool.storage.build_keys import find_leaking_outputs
from asdtool.storage.paths import RESULT_SUFFIXES
from asdtool.storage.staging import discard_orphaned_files
from asdtool.storage.store import OutputStore, StoredResult
from asdtool.storage.summary import DIARIZATION_KEY, ResultSummary, get_non_default_options
from asdtool.utils.files import (
    compute_fingerprint,
    compute_input_digest,
    compute_sampled_fingerprint,
    find_input,
    get_relative_path,
    is_sampled_fingerprint,
)
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.version import ANALYSIS_VERSION

logger = logging.getLogger(__name__)

# For each option, the stored options that are dropped when the user sets it.
_CONFLICTING_OPTIONS = {
    "visual_only": ("audio", "audio_stream"),
    "audio": ("visual_only", "audio_stream"),
    "audio_stream": ("visual_only",),
    "speakers": ("min_speakers", "max_speakers"),
    "min_speakers": ("speakers",),
    "max_speakers": ("speakers",),
}


def create_output_store(
    video: Path,
    base: Path,
    output_directory: Path | None,
    request: BatchRequest,
    progress: ProgressCallback = ignore_progress,
) -> OutputStore:
    """Fingerprint `video`, and return the store at `base`.

    Raises:
        InputError: `video` is not a readable regular file.
    """
    try:
        if not stat.S_ISREG(video.stat().st_mode):  # reading a pipe could block for ever
            raise InputError(f"{video}: not a regular file.")
        fingerprint = compute_fingerprint(video, progress)
    except OSError as error:
        raise InputError(f"{video}: {str(error.strerror).lower()}.") from error
    return OutputStore(
        base.absolute(),
        video.absolute(),
        fingerprint,
        request.force,
        back_up_edited=True,
        root=output_directory and output_directory.absolute(),
    )


@dataclass(frozen=True)
class PendingWork:
    """The updates that a stored result and its outputs need, other than a new analysis.

    Attributes:
        output_request: The requested outputs that are possible for this result.
        changes_result: Whether the result gets another threshold, diarization or base, or is
            accepted with its unreliable speakers.
        stale_suffixes: The outputs that are missing, or outdated and can be rewritten.
        has_leaking_outputs: Whether an output holds a replaced name, as after a killed run.
        relink_suffixes: The outputs that are current except for their links to the inputs.
    """

    output_request: OutputRequest
    changes_result: bool
    stale_suffixes: list[str]
    has_leaking_outputs: bool
    relink_suffixes: list[str]


def find_pending_work(task: VideoTask, store: OutputStore, stored: StoredResult) -> PendingWork:
    """Compare the request of `task` with the result `stored` and the files in `store`."""
    request, summary = task.request, stored.summary
    store = replace(store, origin_path=stored.path)
    output_request = request.output_request.restrict_to(summary)
    diarization = summary.options.get(DIARIZATION_KEY, {})
    is_applied = diarization.get("correction") in summary.corrections
    applied_digest = diarization.get("content") if is_applied else None
    changes_result = (
        stored.path != store.get_path(stored.suffix)
        or request.explicit_threshold not in (None, summary.threshold)
        or (summary.unreliable_speakers and request.settings.model == "mini")
        or (
            request.diarization is not None
            and compute_input_digest(request.diarization) != applied_digest
        )
    )
    linking_formats = VIDEO_LINKING_FORMATS.intersection(output_request.formats)
    linking_suffixes = {FORMAT_SUFFIXES[name] for name in linking_formats} - {stored.suffix}
    source, entries = store.relative_source, store.get_entries(linking_suffixes)
    relink_suffixes = {
        suffix
        for suffix, entry in (entries | {stored.suffix: stored.entry}).items()
        if entry.source != source and (suffix == stored.suffix or not entry.corrected)
    }
    links = map_option_paths(
        task.recorded_options, lambda path: get_relative_path(Path(path), store.base.parent)
    )
    if any(links[name] != summary.options.get(name) for name in links.keys() & INPUT_PATH_FIELDS):
        relink_suffixes.add(stored.suffix)
    return PendingWork(
        output_request,
        changes_result,
        output_request.find_stale_suffixes(store, stored, request.explicit_threshold)
        + output_request.find_renewable_suffixes(store, summary),
        bool(find_leaking_outputs(store, summary)),
        sorted(relink_suffixes),
    )


class Planner:
    """Turns each video of a batch into a task, or skips it.

    A video with a stored result is analysed again only for a newer `ANALYSIS_VERSION`, for better
    models, or for a changed option.

    Args:
        request: The options of the batch.
        progress: Receives the progress of model downloads.

    Raises:
        AsdError: A model or input file that `request` names is unavailable.
    """

    def __init__(self, request: BatchRequest, progress: ProgressCallback = ignore_progress) -> None:
        self._request = request
        self._get_input_digest = cache(compute_input_digest)
        self._get_models = cache(
            lambda name: select_models(replace(request.settings, model=name), progress)
        )
        self._options = self._add_input_digests(get_non_default_options(request.settings))
        explicit_options = request.explicit_options | self._options.keys()
        self._overridden_options = explicit_options.union(
            *(_CONFLICTING_OPTIONS.get(name, ()) for name in explicit_options)
        )
        self._default_models: ModelSet = self._get_models(request.settings.model)

    def plan_video(self, video: Path, store: OutputStore) -> VideoTask | TaskResult:
        """Return the task for `video`, or its task result if it is skipped or cannot succeed."""
        try:
            return self._plan_video(video, store)
        except Exception as error:
            logger.debug("%s: planning failed.", video, exc_info=True)
            if isinstance(error, AsdError | OSError):
                return build_failure(video, str(error))
            return build_failure(video, f"{video}: {describe_exception(error)}.")

    def _plan_video(self, video: Path, store: OutputStore) -> VideoTask | TaskResult:
        request = self._request
        discard_orphaned_files(store.base)
        stored = None if request.force else store.find_result(request.range_label)
        size_bytes, models = video.stat().st_size, self._default_models
        task = VideoTask(video, size_bytes, request, store, models, request.settings, self._options)
        if stored is None:
            reason = "--force is set" if request.force else "it has no stored result"
            logger.debug("%s will be analysed: %s.", video, reason)
        else:
            task = self._apply_stored_options(task, stored)
        if stored is None or task.needs_analysis:
            store.check_writable([*request.output_request.get_suffixes(store), *RESULT_SUFFIXES])
            return task
        pending = find_pending_work(task, store, stored)
        suffixes = pending.output_request.get_suffixes(store)
        if pending.changes_result:
            logger.debug("%s: %s gets a new threshold, diarization or name.", video, stored.path)
            store.check_writable([*suffixes, *RESULT_SUFFIXES])
            return task
        if pending.stale_suffixes or pending.has_leaking_outputs:
            logger.debug("%s: missing or stale: %s.", video, ", ".join(pending.stale_suffixes))
            store.check_writable(pending.stale_suffixes)
            return task
        if pending.relink_suffixes:
            logger.debug("%s has moved: relinking %s.", video, ", ".join(pending.relink_suffixes))
            try:
                store.check_writable(pending.relink_suffixes)
                return task
            except OutputError:  # results in a read-only archive still count as complete
                logger.debug("%s: the outputs cannot be relinked.", video, exc_info=True)
        logger.debug("%s is skipped: %s and its outputs are current.", video, stored.path)
        output_paths = list(map(store.get_path, suffixes))
        return build_task_result(video, "skipped", stored.summary, output_paths)

    def _apply_stored_options(self, task: VideoTask, stored: StoredResult) -> VideoTask:
        """Decide whether `task` needs an analysis, and add the options that `stored` retains."""
        summary, stored_options = stored.summary, _locate_stored_options(stored, task.store.source)
        retained = {
            name: value
            for name, value in stored_options.items()
            if name not in self._overridden_options
            and value != "mini"  # the bundled models give way to the pretrained ones
        }
        present = {
            name: value
            for name, value in retained.items()
            if name in INPUT_PATH_FIELDS and all(map(Path.exists, _list_paths(value)))
        }
        options = retained | self._add_input_digests(present) | self._options
        changed_options = _find_changed_options(options, stored_options, summary)
        try:
            models = self._get_models(retained.get("model", task.settings.model))
            values = _to_settings_values(retained)
            settings = apply_overrides(task.settings, values) if values else task.settings
            task = replace(task, settings=settings, models=models, recorded_options=options)
            if reason := _describe_analysis_reason(changed_options, models, summary):
                logger.debug("%s will be analysed again: %s.", task.video, reason)
                self._add_input_digests(retained)  # raises if a file is missing
            elif models.is_downgrade_from(summary.models):
                logger.info("Results that were made with the missing models are kept.")
        except AsdError as error:
            message = (
                f"{error} The stored result was made with {_format_flags(retained)}; "
                "--force ignores stored options."
            )
            if changed_options:
                raise InputError(message) from error
            logger.debug("%s: a stored option is unusable.", task.video, exc_info=True)
            logger.warning("A stored result is kept unchanged. %s", message)
            return replace(task, needs_analysis=False)
        if retained:
            logger.info(
                "A stored result keeps its earlier %s; --force ignores stored options.",
                _format_flags(retained),
            )
        return replace(task, needs_analysis=reason is not None)

    def _add_input_digests(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return dict(options) | {
            name: value | {"content": " ".join(map(self._get_input_digest, _list_paths(value)))}
            for name, value in options.items()
            if name in INPUT_PATH_FIELDS
        }


def _list_paths(option: Mapping[str, Any]) -> list[Path]:
    return list(map(Path, paths if isinstance(paths := option["path"], list) else [paths]))


def _to_settings_values(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value["path"] if name in INPUT_PATH_FIELDS else value
        for name, value in options.items()
    }


def _locate_stored_options(stored: StoredResult, video: Path) -> dict[str, Any]:
    """Return the options of `stored`, with the absolute path at which each input is now.

    Raises:
        InputError: The options are invalid, as after a manual edit.
    """

    def find_path(link: str) -> str:
        candidates = stored.entry.resolve_link(link, stored.base)
        return str(find_input([*candidates, video.parent / candidates[0].name]))

    if not (options := map_option_paths(stored.summary.options, find_path)):
        return options
    options.pop(DIARIZATION_KEY, None)
    try:
        apply_overrides(Settings(), _to_settings_values(options))
    except (SettingsError, LookupError, TypeError) as error:
        raise InputError(
            f"{stored.path}: the options in `asked` are invalid ({str(error).rstrip('.')}); "
            "--force ignores them."
        ) from error
    return options


def _find_changed_options(
    options: Mapping[str, Any], stored: Mapping[str, Any], summary: ResultSummary
) -> list[str]:
    """Compare all options but the model. Files are compared by content if that was recorded."""

    def is_unchanged(name: str, value: Any, stored_value: Any) -> bool:
        if name not in INPUT_PATH_FIELDS or not (value and stored_value):
            return bool(value == stored_value)
        key = "content" if "content" in stored_value else "path"
        return value[key] == stored_value[key] or (
            is_sampled_fingerprint(summary.fingerprint)
            and compute_input_digest(_list_paths(value)[0], compute_sampled_fingerprint)
            == stored_value[key]
        )

    names = sorted((options.keys() | stored.keys()) - {"model"})
    return [name for name in names if not is_unchanged(name, options.get(name), stored.get(name))]


def _describe_analysis_reason(
    changed_options: list[str], models: ModelSet, summary: ResultSummary
) -> str | None:
    """Return why the result of `summary` must be analysed again, or None if it need not be."""
    if changed_options:
        return f"{_format_flags(changed_options)} changed"
    if models.should_replace(summary.models):
        return f"the models are {models.component_models}, but the result has {summary.models}"
    if models.is_downgrade_from(summary.models):
        return None
    if summary.analysis_version < ANALYSIS_VERSION:
        return f"analysis version {summary.analysis_version} is older than {ANALYSIS_VERSION}"
    if is_sampled_fingerprint(summary.fingerprint):
        return "its fingerprint covers only samples of the file"
    return None


def _format_flags(option_names: Iterable[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in option_names)
