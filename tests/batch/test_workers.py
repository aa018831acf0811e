"""A batch survives failures of its workers, and its results survive an interrupted batch."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.batch_runs import (
    FAULTY_DECODER_DIRECTORY,
    get_statuses,
    has_exited,
    read_files,
    run_annotate,
    wait_for_hung_processes,
    wait_until,
)
from support.synthetic_media import write_minimal_clip

from asdtool.batch.planner import Planner
from asdtool.batch.task import BatchRequest
from asdtool.batch.worker import Worker
from asdtool.config import Settings
from asdtool.pipeline.output_request import OutputRequest
from asdtool.storage.store import OutputStore
from asdtool.utils.logs import forward_logs
from asdtool.utils.progress import ignore_progress


@pytest.fixture(autouse=True)
def _faulty_decoder(monkeypatch):
    monkeypatch.syspath_prepend(FAULTY_DECODER_DIRECTORY)


def write_clips(directory, *stems):
    return [
        write_minimal_clip(directory / f"{stem}.mp4", first_number=index)
        for index, stem in enumerate(stems)
    ]


def get_output_names(*stems):
    return {f"{stem}.asd.{extension}" for stem in stems for extension in ("csv", "json", "rttm")}


def plan_task(video):
    planner = Planner(BatchRequest(Settings(), OutputRequest()))
    return planner.plan_video(video, OutputStore(video.with_suffix(""), video, "fingerprint"))


def test_crash_or_exception_fails_only_that_video(tmp_path):
    write_clips(tmp_path / "in", "bug", "chatty", "crash", "good")
    run = run_annotate(tmp_path / "in", "-o", tmp_path / "out", "--jobs", 2, "--json")
    assert get_statuses(run) == {
        "bug.mp4": "failed",
        "chatty.mp4": "done",
        "crash.mp4": "failed",
        "good.mp4": "done",
    }
    assert run.exit_code == 1
    assert "crash.mp4: the analysis crashed: Segmentation fault" in run.stderr
    assert "bug.mp4: unexpected KeyError in sitecustomize.py" in run.stderr
    assert "-v shows the traceback" in run.stderr and "Traceback" not in run.stderr
    assert read_files(tmp_path / "out").keys() == get_output_names("chatty", "good")


def test_worker_traceback_is_logged_only_at_debug_level(tmp_path, capfd):
    task = plan_task(*write_clips(tmp_path, "bug"))
    debug_messages, user_messages = [], []
    with (
        forward_logs(debug_messages.append, logging.DEBUG),
        forward_logs(user_messages.append),
        closing(Worker()) as worker,
    ):
        assert worker.run_task(task, ignore_progress).status == "failed"
    assert "Traceback" in debug_messages[-1] and "_open_with_faults" in debug_messages[-1]
    assert "Traceback" not in "".join(user_messages) + capfd.readouterr().err


def test_hung_task_times_out_and_worker_recovers(tmp_path):
    (video,) = write_clips(tmp_path, "hang")
    task = plan_task(video)
    short_timeout_task = replace(task, request=replace(task.request, timeout_seconds=1))
    with closing(Worker()) as worker:
        task_result = worker.run_task(short_timeout_task, ignore_progress)
        assert "hang.mp4: the analysis hung" in task_result.error
        video.with_suffix(".pids").touch()
        assert worker.run_task(task, ignore_progress).status == "done"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_batch_leaves_no_worker_or_staged_file_and_resumes(tmp_path, signal_number):
    _, hanging_video = write_clips(tmp_path / "in", "first", "writing")
    arguments = [tmp_path / "in", "-o", tmp_path / "out", "--jobs", "1"]
    is_kill = signal_number == signal.SIGKILL
    with subprocess.Popen(
        [sys.executable, "-m", "asdtool", "annotate", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    ) as batch_process:
        worker_process, _ = wait_for_hung_processes(hanging_video)
        assert any(name.startswith(".partial") for name in read_files(tmp_path / "out"))
        # Ctrl-C and a scheduler's time limit signal the process group, and `kill` only one process.
        (os.kill if is_kill else os.killpg)(batch_process.pid, signal_number)
        stderr = batch_process.stderr.read()
    assert batch_process.returncode == (-signal_number if is_kill else 128 + signal_number)
    assert "Traceback" not in stderr
    wait_until(lambda: has_exited(worker_process))
    assert read_files(tmp_path / "out").keys() == get_output_names("first")
    assert get_statuses(run_annotate(*arguments, "--json")) == {
        "first.mp4": "skipped",
        "writing.mp4": "done",
    }


def test_timeout_is_reset_by_progress_and_extended_for_long_video(monkeypatch):
    """A fake worker reports progress for longer than the timeout, and then reports none."""
    program = """
import pickle, sys, time
for message in [("progress", "Reading audio", 0.0, None)] * 4 + [
    ("progress", "Reading audio", 60.0, 86400.0), ("progress", "Detecting speech", 0.0, None)
]:
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.flush()
    time.sleep(0.3)
time.sleep(1.5)
pickle.dump(("result", "finished"), sys.stdout.buffer)
"""
    monkeypatch.setattr("asdtool.batch.worker._PROGRAM", program)
    monkeypatch.setattr(sys, "path", [])
    task = SimpleNamespace(request=SimpleNamespace(timeout_seconds=1))
    with closing(Worker()) as worker:
        assert worker.run_task(task, ignore_progress) == "finished"


def test_import_error_fails_every_video_without_restarting_worker(tmp_path, monkeypatch):
    write_clips(tmp_path / "in", "a", "b", "c")
    attempts_path = tmp_path / "attempts"
    (tmp_path / "cv2.py").write_text(
        f"open({str(attempts_path)!r}, 'a').write('x'); raise ImportError('no libGL')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run = run_annotate(tmp_path / "in", "--jobs", 1, "--timeout", 3600)
    assert (run.exit_code, attempts_path.read_text()) == (1, "x")
    assert run.stderr.count("cannot load its libraries (ImportError: no libGL)") == 3


@pytest.mark.parametrize(
    ("redirection", "exit_status"), [("2>&1 | true", 0), (">&- 2>&- <&-", 0), ("> /dev/full", 1)]
)
def test_batch_completes_when_standard_streams_are_unwritable(tmp_path, redirection, exit_status):
    write_clips(tmp_path, "a", "b")
    (tmp_path / "c.mp4").symlink_to("b.mp4")
    script = f'set -o pipefail; "$0" -m asdtool annotate "$1" -j 1 {redirection}'
    run = subprocess.run(["bash", "-c", script, sys.executable, tmp_path], capture_output=True)
    assert run.returncode == exit_status, run.stderr
    assert get_output_names("a", "b", "c") <= read_files(tmp_path).keys()
    assert (b"standard output could not be written" in run.stderr) == bool(exit_status)


def test_cluster_batch_completes_after_dask_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    stems = ["a", "b", "hang", "c"]
    hanging_video = write_clips(tmp_path / "in", *stems)[2]
    (tmp_path / "in" / "empty.mp4").touch()
    hung_processes = []

    def kill_dask_worker():
        hung_processes.extend(wait_for_hung_processes(hanging_video))
        hung_processes[1].kill()

    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        local_directory=tmp_path / "dask",
    ) as cluster:
        dask_worker_pids = {nanny.pid for nanny in cluster.workers.values()}
        threading.Thread(target=kill_dask_worker, daemon=True).start()
        arguments = [tmp_path / "in", "-o", tmp_path / "out", "--json"]
        run = run_annotate(*arguments, "--cluster", cluster.scheduler_address, "-v")
    assert get_statuses(run) == {f"{stem}.mp4": "done" for stem in stems} | {"empty.mp4": "failed"}
    assert "empty.mp4: The task failed.\nTraceback" in run.stderr  # forwarded from the node
    assert read_files(tmp_path / "out").keys() == get_output_names(*stems)
    worker_process, dask_worker_process = hung_processes
    assert dask_worker_process.pid in dask_worker_pids
    wait_until(lambda: has_exited(worker_process))
    (tmp_path / "in" / "empty.mp4").unlink()
    assert set(get_statuses(run_annotate(*arguments)).values()) == {"skipped"}
