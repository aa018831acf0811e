"""The records of a batch: its request, and the task and task result of each video."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from asdtool.config import Settings
from asdtool.models.model_set import ModelSet
from asdtool.pipeline.output_request import UNRELIABLE_SPEAKERS_MESSAGE, OutputRequest
from asdtool.storage.paths import format_range_label
from asdtool.storage.store import OutputStore
from asdtool.storage.summary import ResultSummary

DEFAULT_TIMEOUT_SECONDS = 120.0

# "partial": decoding failed before the end. "skipped": an earlier run completed the video.
# "degraded": models are missing, so the speakers are unreliable and have no timeline.
type TaskStatus = Literal["done", "partial", "degraded", "skipped", "failed"]


@dataclass(frozen=True)
class BatchRequest:
    """The options of a batch. Its paths are absolute, so that it is valid in any process.

    Attributes:
        settings: The analysis and runtime options.
        output_request: The files to write for each video.
        diarization: An RTTM file whose turns are applied as a correction.
        force: Whether to analyse completed videos again, without their stored options.
        timeout_seconds: How long a video may go without progress before it fails.
        explicit_options: The fields of `settings` that the user set. For the other fields, a
            stored result retains its values.
    """

    settings: Settings
    output_request: OutputRequest
    diarization: Path | None = None
    force: bool = False
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    explicit_options: frozenset[str] = frozenset()

    @property
    def range_label(self) -> str:
        """The `format_range_label` of the requested time range."""
        return format_range_label(self.settings.start, self.settings.end)

    @property
    def explicit_threshold(self) -> float | None:
        """The threshold if the user set one, and otherwise None."""
        return self.settings.threshold if "threshold" in self.explicit_options else None


@dataclass(frozen=True)
class VideoTask:
    """The work for one video, as it is sent to a worker.

    Attributes:
        video: The path as the user gave it. `store.source` is the absolute path.
        size_bytes: The video's file size, which estimates the amount of work.
        request: The options of the batch.
        store: The video's outputs.
        models: Selected by the parent, so that no worker downloads or selects different models.
        settings: The request's settings, with the options that the stored result retains.
        recorded_options: The value of `Result.asked`, with the present paths of the inputs.
        needs_analysis: False if the outputs can be derived from the stored result.
    """

    video: Path
    size_bytes: int
    request: BatchRequest
    store: OutputStore
    models: ModelSet
    settings: Settings
    recorded_options: dict[str, Any]
    needs_analysis: bool = True


@dataclass(frozen=True)
class TaskResult:
    """The report on one input. The field names are the keys of `asdtool annotate --json`.

    Attributes:
        video: The path as the user gave it.
        status: Whether the video was completed, and by which run.
        outputs: The files that were written, or the requested files of a skipped video.
        error: Why the task failed, is degraded, or where decoding stopped. It names the file.
        seconds: The duration of the analysed range.
        people: The seconds of speech of each visible person.
        offscreen_seconds: The sum of `unseen`.
        offset_seconds: The audio-video offset, positive when audio is late.
        models: `Result.models`.
        warnings: The result's warnings, followed by the messages from writing the outputs.
        unseen: The seconds of speech of each off-screen speaker.
        background: The `people` who are silent, and either briefly visible or distant.
        analysed: Whether this run analysed the video.
    """

    video: Path
    status: TaskStatus
    outputs: list[Path] = field(default_factory=list)
    error: str | None = None
    seconds: float | None = None
    people: dict[str, float] | None = None
    offscreen_seconds: float | None = None
    offset_seconds: float | None = None
    models: dict[str, str] | None = None
    warnings: list[str] = field(default_factory=list)
    unseen: dict[str, float] | None = None
    background: list[str] | None = None
    analysed: bool = False


def build_task_result(
    video: Path,
    status: TaskStatus,
    summary: ResultSummary,
    output_paths: list[Path],
    messages: Sequence[str] = (),
) -> TaskResult:
    """Report on a video that has a result. A decode error or missing models override `status`."""
    causes = []
    if summary.damage:
        status = "partial"
        causes.append(f"read only in part: {summary.damage}.")
    if summary.unreliable_speakers:
        status = "degraded"
        causes.append(f"no speaker timeline was written: {UNRELIABLE_SPEAKERS_MESSAGE}")
    return TaskResult(
        video,
        status,
        output_paths,
        error=f"{video}: {' Also, '.join(causes)}" if causes else None,
        seconds=round(summary.end - summary.start, 3),
        people=summary.people,
        offscreen_seconds=round(sum(summary.unseen.values(), 0.0), 3),
        offset_seconds=summary.offset_seconds,
        models=summary.models,
        warnings=[*summary.warnings, *messages],
        unseen=summary.unseen,
        background=summary.background,
    )


def build_failure(video: Path, message: str) -> TaskResult:
    """Report a failed `video`, prefixing its path to `message` unless that already names it."""
    error = message if video.name in message else f"{video}: {message}"
    return TaskResult(video, "failed", error=error)


def describe_exception(error: Exception) -> str:
    """Return one line about an `error` that is not an expected failure."""
    if isinstance(error, MemoryError):
        return "out of memory (try fewer --jobs)"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"unexpected {type(error).__name__} in {location}: {error} (-v shows the traceback)"
