"""The text that `asdtool annotate` prints for each video and for the whole batch."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from os.path import commonpath
from pathlib import Path

from asdtool.batch.task import TaskResult, TaskStatus
from asdtool.cli.terminal import format_count
from asdtool.models.model_set import get_fallback_components

_MIN_REPORTED_OFFSET_SECONDS = 0.1
_MAX_LISTED_SPEAKER_COUNT = 10
# A copy of `result.OFFSCREEN`. That module imports NumPy, which a rerun that skips does not load.
_OFFSCREEN = "offscreen"
_STATUS_LABELS: dict[TaskStatus, str] = {
    "done": "done",
    "skipped": "already done",
    "partial": "read only in part",
    "degraded": "degraded",
    "failed": "failed",
}


def format_status_line(task_result: TaskResult) -> str:
    """Return the stdout line for one video."""
    return f"{task_result.video}: {_STATUS_LABELS[task_result.status]}"


def format_json_line(task_result: TaskResult) -> str:
    """Return the stdout line for one video under `--json`."""
    return json.dumps(asdict(task_result), default=str)


def format_video_summary(
    task_result: TaskResult, printed_messages: Collection[str] = ()
) -> Iterator[str]:
    """Yield the stderr lines with one video's speakers, warnings and outputs.

    A skipped or failed video has none. Warnings that are in `printed_messages` are omitted.
    """
    if task_result.people is None or task_result.status == "skipped":
        return
    if task_result.status == "degraded":
        yield f"{task_result.video}: the speakers are unreliable."
    else:
        yield from _format_people(task_result, task_result.people)
    fallback_components = get_fallback_components(task_result.models or {})
    if task_result.people and {"identity", "voices"} <= fallback_components:
        yield "  People are matched by appearance only, so identities may be split or merged."
    offset_seconds = task_result.offset_seconds or 0
    if abs(offset_seconds) >= _MIN_REPORTED_OFFSET_SECONDS:
        direction = "late" if offset_seconds > 0 else "early"
        yield f"  The audio is {abs(offset_seconds):.2f} s {direction}."
    for warning in task_result.warnings:
        if warning not in printed_messages:
            yield f"  {warning}"
    if task_result.status != "done":
        prefix = "The partial results are in"
    else:
        prefix = "Wrote" if task_result.analysed else "From the stored result, wrote"
    yield f"  {prefix} {', '.join(map(_format_path, task_result.outputs))}"


def format_batch_summary(task_results: Sequence[TaskResult]) -> Iterator[str]:
    """Yield the final stderr lines: the totals, and then each error, so that errors come last."""
    status_counts = Counter(task_result.status for task_result in task_results)
    if len(task_results) > 1:
        totals = [
            f"{status_counts[status]} {label}"
            for status, label in _STATUS_LABELS.items()
            if status in status_counts
        ]
        yield f"{len(task_results)} inputs: {', '.join(totals)}."
        paths = [*item.outputs for item in task_results if item.status == "done"]
        if len(paths) > 1 and len({path.anchor for path in paths}) == 1:
            yield f"Wrote {len(paths)} files below {_format_path(Path(commonpath(paths)))}"
    if status_counts["skipped"]:
        yield "The skipped videos are up to date. Use --force to reanalyse them."
    for task_result in task_results:
        if task_result.error is not None:
            yield f"Error: {task_result.error}"


def _format_people(task_result: TaskResult, visible_seconds: dict[str, float]) -> Iterator[str]:
    """Yield the speakers, longest first. `visible_seconds` is each visible person's speech."""
    offscreen_seconds = dict(task_result.unseen or {})
    unassigned_seconds = round(offscreen_seconds.pop(_OFFSCREEN, 0), 1)
    speakers = (+Counter(visible_seconds | offscreen_seconds)).most_common()  # `+` drops zeros
    count_text = format_count(len(speakers), "speaker") if speakers else "no speaker was found"
    yield f"{task_result.video}: {count_text} in {task_result.seconds:.1f} s."
    for person, seconds in speakers[:_MAX_LISTED_SPEAKER_COUNT]:
        visibility = ", off screen" if person in offscreen_seconds else ""
        yield f"  {person} speaks for {seconds:.1f} s{visibility}."
    if unlisted := speakers[_MAX_LISTED_SPEAKER_COUNT:]:
        yield f"  {len(unlisted)} more speak for {sum(seconds for _, seconds in unlisted):.1f} s."
    if unassigned_seconds:
        yield f"  {unassigned_seconds:.1f} s of speech is not assigned to a speaker."
    background_count = len(task_result.background or ())
    listener_count = sum(not seconds for seconds in visible_seconds.values()) - background_count
    silent_counts = {"listener": listener_count, "brief or background face": background_count}
    if groups := [format_count(count, noun) for noun, count in silent_counts.items() if count]:
        yield f"  Visible but silent: {' and '.join(groups)}."


def _format_path(path: Path) -> str:
    """Return `path`, relative to the working directory if it is inside it."""
    working_directory = Path.cwd()
    return str(path.relative_to(working_directory) if working_directory in path.parents else path)
