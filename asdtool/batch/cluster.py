"""Running tasks on a Dask cluster whose nodes share a file system with identical paths."""

import logging
import threading
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from asdtool.batch.task import TaskResult, VideoTask, build_failure
from asdtool.batch.worker import Worker
from asdtool.errors import AsdError
from asdtool.models.model_set import locate_model_set
from asdtool.utils.environment import import_extra
from asdtool.utils.logs import forward_logs
from asdtool.utils.progress import ignore_progress

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10

# On a node: the workers that have loaded their models and are waiting for the next task.
_idle_workers: list[Worker] = []
_idle_workers_lock = threading.Lock()


def run_cluster_tasks(tasks: Sequence[VideoTask], address: str) -> Generator[TaskResult]:
    """Run `tasks` on the Dask scheduler at `address`, and yield their results as they complete.

    Dask reassigns the task of a lost node. Closing the generator cancels the remaining tasks.

    Raises:
        AsdError: Dask is not installed, or the scheduler is unreachable.
    """
    distributed = import_extra("distributed", "cluster")
    # The client logs a traceback when it loses the scheduler, which each failure already reports.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AsdError(f"{address}: cannot reach a Dask scheduler there ({error}).") from error
    with client:
        if not client.nthreads():
            logger.info("Waiting for a worker to join %s.", address)
        largest_first = sorted(tasks, key=lambda task: -task.size_bytes)
        pending_tasks = {
            client.submit(_run_task_with_logs, task, pure=False, priority=-rank): task
            for rank, task in enumerate(largest_first)
        }
        try:
            for future in distributed.as_completed(pending_tasks, loop=client.loop):
                yield _get_task_result(future, pending_tasks.pop(future))
                future.release()  # otherwise Dask recomputes it if the node that holds it is lost
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(_close_idle_workers, on_error="ignore")


def _get_task_result(future: Any, task: VideoTask) -> TaskResult:
    try:
        task_result, messages = future.result()
    except Exception as error:  # any failure on a node or in the transport
        logger.debug("%s: the cluster task failed.", task.video, exc_info=True)
        cause = getattr(error, "reason", None) or f"{type(error).__name__}: {error}"
        return build_failure(task.video, f"{task.video}: the cluster could not run it: {cause}.")
    for message in messages:
        logger.debug(message)
    return task_result


def _run_task_with_logs(task: VideoTask) -> tuple[TaskResult, list[str]]:
    """Run `task` on a node, and also return all its log messages for the client's `--verbose`."""
    messages: list[str] = []
    with forward_logs(messages.append, logging.DEBUG):
        return _run_task_on_node(task), messages


def _run_task_on_node(task: VideoTask) -> TaskResult:
    """Run `task` in a subprocess, so that a crash or a hang does not kill the Dask worker."""
    source = task.store.source
    if not source.exists():
        return build_failure(task.video, f"{source}: a cluster node cannot access this path.")
    # By Dask's convention, each thread of a Dask worker corresponds to one core.
    settings = replace(task.settings, threads=task.settings.threads or 1)
    try:
        models = locate_model_set(task.models, settings)
    except AsdError as error:
        logger.debug("%s: the node does not have the models.", task.video, exc_info=True)
        return build_failure(task.video, str(error))
    with _idle_workers_lock:
        worker = _idle_workers.pop() if _idle_workers else Worker()
    try:
        return worker.run_task(replace(task, settings=settings, models=models), ignore_progress)
    finally:
        with _idle_workers_lock:
            _idle_workers.append(worker)


def _close_idle_workers() -> None:
    with _idle_workers_lock:
        while _idle_workers:
            _idle_workers.pop().close()
