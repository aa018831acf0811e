"""Running a batch: from the user's inputs to a task result for each video."""

import logging
import threading
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from asdtool.batch.inputs import find_videos
from asdtool.batch.planner import Planner, create_output_store
from asdtool.batch.task import BatchRequest, TaskResult, VideoTask, build_failure
from asdtool.batch.worker import Worker
from asdtool.errors import InputError, SettingsError
from asdtool.storage.manifest import get_manifest_path, is_output_file
from asdtool.storage.store import OutputStore
from asdtool.utils.files import HASHING_STAGE
from asdtool.utils.progress import ProgressCallback, ignore_progress
lazy from asdtool.batch.cluster import run_cluster_tasks
lazy from asdtool.batch.local import allocate_workers, run_local_tasks
lazy from asdtool.formats.rttm import read_rttm

logger = logging.getLogger(__name__)

_LONGEST_STAGE = "Analysing"


def run_batch(
    inputs: Sequence[Path],
    output_directory: Path | None,
    request: BatchRequest,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Generator[TaskResult]:
    """Annotate every video in `inputs`. Closing the generator stops the work.

    Messages are logged in the context of the code that iterates. Each worker and each video logs
    its own, so identical messages can repeat.

    Args:
        inputs: Media files, and directories to search.
        output_directory: The root of the outputs. None: beside each video.
        request: The options.
        jobs: The number of local worker processes. None: choose by cores and memory.
        cluster: The address of a Dask scheduler to use instead of local workers.
        progress: Receives the progress of the whole batch, in seconds of video.

    Yields:
        The task result of each input, in order of completion.

    Raises:
        AsdError: An option, model or scheduler is unusable for the whole batch.
    """
    bases = yield from _find_bases(_exclude_outputs(inputs), output_directory, request)
    with closing(Worker()) as first_worker:
        has_new_videos = any(
            video.is_file() and not get_manifest_path(base).exists()
            for video, base in bases.items()
        )
        if bases and (request.force or has_new_videos) and cluster is None:
            first_worker.start()  # it imports its libraries during the hashing and the planning
        stores = yield from _create_stores(bases, output_directory, request, progress)
        if not stores:
            return
        tasks = yield from _plan_tasks(stores, request, progress)
        if not tasks:
            return
        request.output_request.validate_formats()
        batch_progress = BatchProgress(tasks, progress)
        if cluster is None:
            sizes = [task.size_bytes for task in tasks]
            worker_settings = allocate_workers(request.settings, sizes, jobs)
            task_results = run_local_tasks(
                tasks, worker_settings, first_worker, batch_progress.update_video
            )
        else:
            task_results = run_cluster_tasks(tasks, cluster)
        with closing(task_results):
            for task_result in task_results:
                batch_progress.finish_video(task_result)
                yield task_result


def _exclude_outputs(inputs: Sequence[Path]) -> Sequence[Path]:
    """Drop the annotated videos that `*.mp4` matches on a rerun, unless no other input remains."""
    user_files = [path for path in inputs if not is_output_file(path)]
    if 0 < len(user_files) < len(inputs):
        logger.info("Inputs ignored as asdtool's own outputs: %d.", len(inputs) - len(user_files))
    return user_files or inputs


def _find_bases(
    inputs: Sequence[Path], output_directory: Path | None, request: BatchRequest
) -> Generator[TaskResult, None, dict[Path, Path]]:
    """Yield a failure for each unusable directory, and return the base of each video."""
    failures: list[TaskResult] = []

    def record_failure(directory: Path, message: str) -> None:
        failures.append(build_failure(directory, message))

    bases = find_videos(inputs, output_directory, record_failure, include_audio=True)
    if len(bases) > 1 and (option := _find_single_video_option(request)):
        raise SettingsError(f"{option} belongs to one video, but {len(bases)} were given.")
    yield from failures
    return {video: base.with_name(base.name + request.range_label) for video, base in bases.items()}


def _create_stores(
    bases: dict[Path, Path],
    output_directory: Path | None,
    request: BatchRequest,
    progress: ProgressCallback,
) -> Generator[TaskResult, None, dict[Path, OutputStore]]:
    """Yield a failure for each unreadable video, and return the store of each other one."""
    stores = {}
    for video, base in bases.items():
        try:
            stores[video] = create_output_store(video, base, output_directory, request, progress)
        except InputError as error:
            logger.debug("%s cannot be read.", video, exc_info=True)
            yield build_failure(video, str(error))
    return stores


def _plan_tasks(
    stores: dict[Path, OutputStore], request: BatchRequest, progress: ProgressCallback
) -> Generator[TaskResult, None, list[VideoTask]]:
    """Yield the result of each skipped or failed video, and return the tasks of the others."""
    planner = Planner(request, progress)
    tasks = []
    for video, store in stores.items():
        if isinstance(plan := planner.plan_video(video, store), TaskResult):
            yield plan
        else:
            tasks.append(plan)
    return tasks


def _find_single_video_option(request: BatchRequest) -> str | None:
    if request.settings.audio is not None:
        return "--audio"
    if request.output_request.transcript is not None:
        return "--transcript"
    if request.diarization is not None and len(read_rttm(request.diarization)) == 1:
        return "The one recording in --diarization"
    return None


class _VideoProgress(NamedTuple):
    completed_seconds: float = 0
    total_seconds: float = 0


class BatchProgress:
    """Combines the progress of `tasks` into seconds of video, and reports it to `progress`.

    Until a video is opened, its duration is estimated from its file size. It is thread-safe.
    """

    def __init__(self, tasks: Sequence[VideoTask], progress: ProgressCallback) -> None:
        self._progress = progress
        self._task_count = len(tasks)
        self._unfinished_sizes = {task.video: task.size_bytes for task in tasks}
        self._unfinished_bytes = sum(self._unfinished_sizes.values())
        self._finished_bytes = 0
        self._finished_seconds = 0.0
        self._running: dict[Path, _VideoProgress] = {}
        self._lock = threading.Lock()

    def update_video(self, video: Path, stage: str, completed: float, total: float | None) -> None:
        """Record a progress report of `video`. In a batch of one, it is passed on unchanged."""
        with self._lock:
            if self._task_count == 1:
                self._progress(stage, completed, total)
                return
            # Each stage counts from zero, so the batch's progress follows only the longest stage.
            previous = self._running.get(video, _VideoProgress())
            completed_seconds = previous.completed_seconds
            if stage == HASHING_STAGE:  # it counts bytes
                return
            if stage == _LONGEST_STAGE:
                completed_seconds = max(completed, completed_seconds)
            total_seconds = max(completed_seconds, total or previous.total_seconds)
            self._running[video] = _VideoProgress(completed_seconds, total_seconds)
            self._report_progress()

    def finish_video(self, task_result: TaskResult) -> None:
        """Record that the task of `task_result` has ended."""
        with self._lock:
            self._running.pop(task_result.video, None)
            size_bytes = self._unfinished_sizes.pop(task_result.video)
            self._unfinished_bytes -= size_bytes
            if task_result.seconds:
                self._finished_bytes += size_bytes
                self._finished_seconds += task_result.seconds
            if self._task_count > 1:
                self._report_progress()

    def _report_progress(self) -> None:
        running = self._running.values()
        completed = self._finished_seconds + sum(video.completed_seconds for video in running)
        known_seconds = self._finished_seconds + sum(video.total_seconds for video in running)
        running_bytes = sum(self._unfinished_sizes[video] for video in self._running)
        known_bytes = self._finished_bytes + running_bytes
        total_bytes = self._finished_bytes + self._unfinished_bytes
        total = known_seconds * total_bytes / known_bytes if known_bytes else None
        finished_count = self._task_count - len(self._unfinished_sizes)
        self._progress(f"{finished_count} of {self._task_count} videos", completed, total)
