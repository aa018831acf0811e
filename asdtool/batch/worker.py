"""The parent's handle on a worker process, which is replaced when it crashes or hangs.

A worker is a plain subprocess. Unlike one from `multiprocessing`, it needs no helper process, does
not import the CLI again, and can be started by a Dask worker. It receives pickled tasks on stdin,
and sends these pickled tuples on stdout:

    ("progress", stage, completed, total)
    ("info", text)            a message for the user
    ("debug", text)           a diagnostic for `--verbose`
    ("import_error", text)    the installation is broken, and the worker exits
    ("error", text)           an unexpected exception ended the task
    ("result", task_result)
"""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any
lazy import pickle
lazy import subprocess

from asdtool.batch.task import TaskResult, VideoTask, build_failure
from asdtool.storage.staging import discard_orphaned_files
from asdtool.utils.files import HASHING_STAGE
from asdtool.utils.progress import ProgressCallback

logger = logging.getLogger(__name__)

# Ctrl-C reaches the whole process group, and only the parent should handle it.
_PROGRAM = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from asdtool.batch.worker_process import run_worker_loop; run_worker_loop()"
)
_DEFAULT_ENVIRONMENT = {
    # The cores are already divided among the workers and their inference threads.
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # oneDNN would cache the kernels of 1,024 layer shapes, in addition to OpenVINO's cache.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
}
# Few arenas, whose memory is reused between chunks. These override the inherited environment,
# in which Dask configures the opposite.
_MALLOC_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(2 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(48 << 20),
}
# The timeout grows by this fraction of the video's duration, because the stages after decoding
# report no progress and take longer for a longer video.
_TIMEOUT_DURATION_FRACTION = 0.05
_POLL_SECONDS = 0.5


class _WorkerError(Exception):
    """The process cannot finish its task. The message gives the cause."""


class Worker:
    """Runs tasks one at a time in a subprocess. Another thread may call `close`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: SimpleQueue[Any] = SimpleQueue()  # from the current process
        self._fatal_error: str | None = None  # once set, every further task fails with it
        self._lock = threading.Lock()

    def start(self) -> None:
        """Start the process ahead of the first task, which reports any failure to start."""
        with suppress(_WorkerError):
            self._process = self._spawn_process()

    def run_task(self, task: VideoTask, progress: ProgressCallback) -> TaskResult:
        """Run `task` and log its messages. A crash, a hang or a bug becomes a failed result."""
        try:
            return self._wait_for_result(task, self._send_task(task), progress)
        except _WorkerError as error:
            self._kill_process()
            discard_orphaned_files(task.store.base)
            return build_failure(task.video, f"{task.video}: {error}.")

    def close(self) -> None:
        """Kill the process. The current task and all later ones fail."""
        self._fatal_error = "the run was stopped"
        self._kill_process()

    def _send_task(self, task: VideoTask) -> subprocess.Popen[bytes]:
        if self._process is not None and self._process.poll() is not None:
            self._kill_process()  # it exited while idle, which must not fail this task
        with self._lock:
            if self._fatal_error:
                raise _WorkerError(self._fatal_error)
            process = self._process = self._process or self._spawn_process()
            assert process.stdin is not None
            with suppress(OSError):  # `_wait_for_result` detects that the process has exited
                pickle.dump(task, process.stdin)
                process.stdin.flush()
            return process

    def _spawn_process(self) -> subprocess.Popen[bytes]:
        environment = {**_DEFAULT_ENVIRONMENT, **os.environ, **_MALLOC_ENVIRONMENT}
        # -P with this process's search path: a `random.py` among the videos must not be imported.
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
            )
        except OSError as error:
            logger.debug("%s cannot be started.", sys.executable, exc_info=True)
            raise _WorkerError(f"cannot start a worker: {error.strerror}") from error
        self._messages = SimpleQueue()
        threading.Thread(
            target=receive_messages, args=(process.stdout, self._messages), daemon=True
        ).start()
        return process

    def _wait_for_result(
        self, task: VideoTask, process: subprocess.Popen[bytes], progress: ProgressCallback
    ) -> TaskResult:
        # Polls are counted instead of reading a clock, so that Ctrl-Z or system sleep is no hang.
        idle_seconds, timeout_seconds = 0.0, task.request.timeout_seconds
        while idle_seconds < timeout_seconds:
            try:
                message = self._messages.get(timeout=_POLL_SECONDS)
            except Empty:
                idle_seconds += _POLL_SECONDS
                continue
            idle_seconds = 0.0
            match message:
                case None:
                    raise _WorkerError(_describe_exit_status(process.wait()))
                case ("progress", stage, completed, total):
                    seconds = 0 if stage == HASHING_STAGE else max(completed, total or 0)
                    margin = _TIMEOUT_DURATION_FRACTION * seconds
                    timeout_seconds = max(timeout_seconds, task.request.timeout_seconds + margin)
                    progress(stage, completed, total)
                case ("info", text):
                    logger.info(text)
                case ("debug", text):
                    logger.debug("%s: %s", task.video, text)
                case ("import_error", text):  # a new process would fail in the same way
                    self._fatal_error = f"asdtool cannot load its libraries ({text}). Reinstall it"
                    raise _WorkerError(self._fatal_error)
                case ("error", text):
                    raise _WorkerError(text)
                case ("result", task_result):
                    return task_result
        raise _WorkerError(
            f"the analysis hung, with no progress for {timeout_seconds:.0f} s (see --timeout)"
        )

    def _kill_process(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process is not None and process.stdin is not None:
                process.kill()
                process.wait()
                with suppress(OSError):
                    process.stdin.close()


def receive_messages(pipe: IO[bytes], messages: SimpleQueue[Any]) -> None:
    """Unpickle each message from the trusted `pipe` into `messages`, and put None at its end."""
    with pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(None)


def _describe_exit_status(return_code: int) -> str:
    if return_code >= 0:
        return f"the analysis crashed with exit status {return_code}"
    if -return_code == signal.SIGKILL:
        return "the analysis was killed, perhaps for lack of memory (try fewer --jobs)"
    return f"the analysis crashed: {signal.strsignal(-return_code)}"
