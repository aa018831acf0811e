"""The main loop of a worker process. `batch.worker` describes its protocol."""

import gc
import logging
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from time import monotonic

from asdtool.batch.task import VideoTask, describe_exception
from asdtool.batch.worker import receive_messages
from asdtool.storage.staging import discard_active_files
from asdtool.utils.logs import forward_logs
lazy from asdtool.batch.execution import run_task
lazy from asdtool.pipeline.annotator import Annotator

logger = logging.getLogger(__name__)

_PROGRESS_INTERVAL_SECONDS = 0.1
_EXECUTION_MODULE = "asdtool.batch.execution"  # it imports the whole analysis pipeline
_CONVERTER_MODULE = "openvino.tools.ovc"


class _ParentConnection:
    """The pipes to the parent process, moved off the standard file descriptors."""

    def __init__(self) -> None:
        # On Windows, no DLL can be loaded while a thread is blocked on reading descriptor 0.
        self.task_pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        self._message_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # library output would corrupt messages
        self._lock = threading.Lock()
        self._interval_deadline = 0.0
        self._reported_stages: set[str] = set()  # in the current interval

    def send_message(self, *message: object) -> None:
        """Send one tuple of the protocol. Any thread may call it."""
        with self._lock:
            pickle.dump(message, self._message_pipe)
            self._message_pipe.flush()

    def report_progress(self, stage: str, completed: float, total: float | None) -> None:
        """Send at most one progress message per stage in each `_PROGRESS_INTERVAL_SECONDS`."""
        if monotonic() >= self._interval_deadline:
            self._interval_deadline = monotonic() + _PROGRESS_INTERVAL_SECONDS
            self._reported_stages = set()
        if stage not in self._reported_stages:
            self._reported_stages.add(stage)
            self.send_message("progress", stage, float(completed), total and float(total))


def run_worker_loop() -> None:
    """Run the tasks that arrive on stdin, and exit when the parent closes it or is killed."""
    parent = _ParentConnection()
    tasks: SimpleQueue[VideoTask | None] = SimpleQueue()

    def receive_tasks() -> None:
        receive_messages(parent.task_pipe, tasks)
        # Neither the work nor its staged files may outlive the parent.
        discard_active_files()
        os._exit(0)

    threading.Thread(target=receive_tasks).start()
    # Messages for the user reach the inner block, and only DEBUG records reach the outer one.
    with (
        forward_logs(partial(parent.send_message, "debug"), logging.DEBUG),
        forward_logs(partial(parent.send_message, "info")),
    ):
        try:
            with _optimize_imports():  # now, so that they overlap with the parent's planning
                import_module(_EXECUTION_MODULE)
        except Exception as error:
            logger.debug("An import failed.", exc_info=True)
            parent.send_message("import_error", f"{type(error).__name__}: {error}")
            return
        _run_tasks(tasks, parent)


def _run_tasks(tasks: SimpleQueue[VideoTask | None], parent: _ParentConnection) -> None:
    """Run each task, and reuse the loaded models while their configuration stays the same."""
    annotator, annotator_key = None, None
    while (task := tasks.get()) is not None:
        try:
            settings = task.settings
            task_key = task.models, settings.device, settings.precision, settings.threads
            if annotator is None or annotator_key != task_key:
                annotator, annotator_key = Annotator(settings), task_key
                annotator.models = task.models
            parent.send_message("result", run_task(task, annotator, parent.report_progress))
        except BrokenPipeError:
            break
        except Exception as error:
            logger.debug("The task raised an unexpected exception.", exc_info=True)
            parent.send_message("error", describe_exception(error))


@contextmanager
def _optimize_imports() -> Iterator[None]:
    """Speed up the imports in the block.

    They create no garbage, so the collector is disabled. OpenVINO's optional import of its
    converter is blocked, because only a run that compiles models needs it.
    """
    gc.disable()
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[_CONVERTER_MODULE]
        gc.freeze()
        gc.enable()
