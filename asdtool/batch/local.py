"""Running tasks on this machine: the number of workers, and the cores and GPU of each."""

import logging
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue

lazy import torch

from asdtool.batch.task import TaskResult, VideoTask
from asdtool.batch.worker import Worker
from asdtool.config import Settings
from asdtool.utils.concurrency import ContextThreadPool
from asdtool.utils.environment import get_cpu_count, iter_cgroup_directories, resolve_device

logger = logging.getLogger(__name__)

_WORKER_MEMORY_BYTES = 1 << 30
_CORES_PER_JOB = 2
_JOBS_PER_GPU = 4  # a single job is limited by decoding, not by the GPU


def run_local_tasks(
    tasks: Sequence[VideoTask],
    worker_settings: Sequence[Settings],
    first_worker: Worker,
    progress: Callable[[Path, str, float, float | None], None],
) -> Generator[TaskResult]:
    """Run `tasks` in worker processes. Closing the generator kills the workers immediately.

    Args:
        tasks: The videos to process.
        worker_settings: The `threads` and `device` of each worker.
        first_worker: A worker that may already have started.
        progress: Receives a video's path, followed by the arguments of a `ProgressCallback`.

    Yields:
        The task results, in order of completion.
    """
    workers = [first_worker, *(Worker() for _ in worker_settings[1:])]
    idle_workers: SimpleQueue[tuple[Worker, Settings]] = SimpleQueue()
    for worker, settings in zip(workers, worker_settings, strict=True):
        idle_workers.put((worker, settings))
    logger.debug("Tasks: %d. Worker processes: %d.", len(tasks), len(workers))

    def run_task(task: VideoTask) -> TaskResult:
        worker, allocation = idle_workers.get()
        try:
            settings = replace(task.settings, threads=allocation.threads, device=allocation.device)
            return worker.run_task(replace(task, settings=settings), partial(progress, task.video))
        finally:
            idle_workers.put((worker, allocation))

    if len(workers) > 1:  # largest first, so that no long video starts last and then runs alone
        tasks = sorted(tasks, key=lambda task: -task.size_bytes)
    with ContextThreadPool(len(workers)) as pool:
        try:
            for future in as_completed([pool.submit(run_task, task) for task in tasks]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()


def allocate_workers(settings: Settings, sizes: Sequence[int], jobs: int | None) -> list[Settings]:
    """Return the settings of each worker, with its portion of this machine's cores and GPUs.

    Args:
        settings: The settings of the batch.
        sizes: The file size of each video, in bytes.
        jobs: The maximum number of workers. None: choose by cores, memory and `sizes`.
    """
    if len(sizes) == 1 or jobs == 1:
        return [settings]
    devices = [resolve_device(settings.device)]
    if devices == ["cuda"]:
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())] or devices
    core_count = get_cpu_count()
    if jobs is None:
        jobs = choose_job_count(sizes, core_count, _get_memory_limit_bytes(), settings.threads)
        if devices != ["cpu"]:
            jobs = min(jobs, _JOBS_PER_GPU * len(devices))
    return split_resources(settings, min(jobs, len(sizes)), core_count, devices)


def choose_job_count(
    sizes: Sequence[int], core_count: int, memory_bytes: int, threads_per_job: int | None
) -> int:
    """Return the number of workers for videos with these file `sizes`.

    Several workers keep the cores busy between videos. Their number is limited so that the largest
    video does not end up running alone on a fraction of the cores.
    """
    if threads_per_job:
        core_limit = core_count // threads_per_job
    else:
        core_limit = max(core_count // _CORES_PER_JOB, min(core_count, 2))
    balance_limit = round(sum(sizes) / max(*sizes, 1))
    return max(1, min(core_limit, balance_limit, memory_bytes // _WORKER_MEMORY_BYTES))


def split_resources(
    settings: Settings, job_count: int, core_count: int, devices: Sequence[str]
) -> list[Settings]:
    """Divide `core_count` cores evenly among `job_count` workers, and assign `devices` in turn."""
    return [
        replace(
            settings,
            threads=settings.threads or max(1, (core_count + job_index) // job_count),
            device=devices[job_index % len(devices)] if len(devices) > 1 else settings.device,
        )
        for job_index in range(job_count)
    ]


def _get_memory_limit_bytes() -> int:
    """Return the physical memory, or the lower cgroup limit of a container or SLURM job."""
    limits = []
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for directory in iter_cgroup_directories("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):  # cgroup v2 and v1
            with suppress(OSError, ValueError):  # the file is absent, or contains "max"
                limits.append(int((directory / name).read_text()))
    return min(limits, default=4 * _WORKER_MEMORY_BYTES)
