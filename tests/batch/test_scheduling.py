"""Dividing the machine among workers, and the progress of a whole batch."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from asdtool.batch.local import choose_job_count, split_resources
from asdtool.batch.runner import BatchProgress
from asdtool.batch.task import TaskResult
from asdtool.config import Settings


@pytest.mark.parametrize(
    ("sizes", "core_count", "gigabytes", "threads_per_job", "expected"),
    [
        ([1] * 200, 1, 16, None, 1),
        ([1] * 200, 2, 16, None, 2),
        ([1] * 200, 16, 64, None, 8),
        ([1] * 200, 16, 3, None, 3),
        ([1] * 200, 16, 64, 8, 2),
        ([1] * 3, 16, 64, None, 3),
        ([100, 1, 1, 1], 16, 64, None, 1),
        ([0, 0], 16, 0, None, 1),
    ],
)
def test_choose_job_count_is_limited_by_cores_memory_and_sizes(
    sizes, core_count, gigabytes, threads_per_job, expected
):
    assert choose_job_count(sizes, core_count, gigabytes << 30, threads_per_job) == expected


def test_split_resources_distributes_cores_and_gpus_evenly():
    workers = split_resources(Settings(), 4, 10, ["cuda:0", "cuda:1"])
    assert sorted(worker.threads for worker in workers) == [2, 2, 3, 3]
    assert [worker.device for worker in workers] == ["cuda:0", "cuda:1"] * 2
    workers = split_resources(Settings(), 3, 2, ["cpu"])
    assert {(worker.threads, worker.device) for worker in workers} == {(1, "auto")}


def test_batch_progress_estimates_unopened_videos_and_never_decreases():
    first, second, third = map(Path, "abc")
    sizes = {first: 100, second: 300, third: 100}
    tasks = [SimpleNamespace(video=video, size_bytes=size) for video, size in sizes.items()]
    reports = []
    progress = BatchProgress(tasks, lambda *report: reports.append(report))
    progress.update_video(first, "Reading audio", 9, 10)
    progress.update_video(first, "Analysing", 4, 10)
    progress.update_video(first, "Drawing boxes", 1, 10)
    progress.finish_video(TaskResult(first, "done", seconds=10))
    progress.finish_video(TaskResult(third, "failed"))
    progress.update_video(second, "Analysing", 5, 20)
    assert reports == [
        ("0 of 3 videos", 0, 50),
        ("0 of 3 videos", 4, 50),
        ("0 of 3 videos", 4, 50),
        ("1 of 3 videos", 10, 50),
        ("2 of 3 videos", 10, 40),
        ("2 of 3 videos", 15, 30),
    ]
