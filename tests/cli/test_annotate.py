"""`asdtool annotate`: its outputs, messages and exit statuses."""

import csv
import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from support.batch_runs import FAULTY_DECODER_DIRECTORY, get_statuses, read_files, run_annotate
from support.synthetic_media import SyntheticAudio, make_beeps, write_media_file, write_minimal_clip

from asdtool.batch.task import TaskResult
from asdtool.batch.worker import Worker
from asdtool.cli.summary import format_video_summary

UNUSUAL_STEMS = ["-dash", "take:1", 'it\'s "a" talk', "談話", "two\nlines", os.fsdecode(b"caf\xe9")]
SUBTITLES = "1\n00:00:00,000 --> 00:00:00,100\nHello\n"


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A directory with valid and invalid inputs, and the first run on it."""
    directory = tmp_path_factory.mktemp("first")
    for index, stem in enumerate(UNUSUAL_STEMS):
        write_minimal_clip(directory / "in" / "names" / f"{stem}.mp4", first_number=index)
    write_minimal_clip(directory / "in" / "talk.mp4")
    bad_directory = directory / "in" / "bad"
    os.truncate(write_minimal_clip(bad_directory / "header.mp4"), 100)
    truncated_path = write_minimal_clip(bad_directory / "cut.mkv", 100)
    os.truncate(truncated_path, truncated_path.stat().st_size // 2)
    write_media_file(bad_directory / "audio.mp4", SyntheticAudio(make_beeps(1, [(0, 1)])))
    (bad_directory / "empty.mp4").touch()
    os.mkfifo(bad_directory / "pipe.mp4")
    inputs = [directory / "in", directory / "missing.mp4"]
    return directory, run_annotate(*inputs, "-o", directory / "out", "--json", "--jobs", 1)


@pytest.fixture
def rerun_arguments(first_run, tmp_path, monkeypatch):
    """The arguments for one finished video, in a working copy of the first run's directory."""
    directory, _ = first_run
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("pipe*"))
    monkeypatch.chdir(tmp_path)
    return ["in/talk.mp4", "-o", "out", "--json"]


def test_invalid_inputs_fail_independently_and_report_their_cause(first_run):
    directory, run = first_run
    causes = {
        "header.mp4": "header is corrupt",
        "empty.mp4": "is empty",
        "pipe.mp4": "not a regular file",
        "missing.mp4": "no such file",
    }
    expected = {f"{stem}.mp4": "done" for stem in [*UNUSUAL_STEMS, "talk", "audio"]}
    assert get_statuses(run) == expected | dict.fromkeys(causes, "failed") | {"cut.mkv": "partial"}
    assert run.exit_code == 1
    assert "13 inputs: 8 done, 1 read only in part, 4 failed." in run.stderr
    error_lines = run.stderr.splitlines()[-5:]
    for name, cause in (causes | {"cut.mkv": "truncated at"}).items():
        assert sum(name in line and cause in line for line in error_lines) == 1
    output_directory = directory / "out" / "bad"
    assert {name.split(".")[0] for name in read_files(output_directory)} == {"cut", "audio"}
    partial_result = json.loads((output_directory / "cut.asd.json").read_text())
    assert "truncated" in partial_result["source"]["damage"]


def test_video_without_faces_succeeds_with_valid_empty_outputs(first_run):
    directory, run = first_run
    assert "talk.mp4: no speaker was found" in run.stderr
    assert "No face was found" in run.stderr
    for base in ["talk", *(f"names/{stem}" for stem in UNUSUAL_STEMS)]:
        with (directory / "out" / f"{base}.asd.csv").open() as file:
            assert [row[:2] for row in csv.reader(file)] == [["frame", "time"]]
        assert json.loads((directory / "out" / f"{base}.asd.json").read_bytes())["tracks"] == []


def test_notice_common_to_all_videos_is_printed_once(first_run):
    _, run = first_run
    assert run.stderr.count("Pretrained models are missing") == 1


def test_rerun_skips_without_heavy_imports(rerun_arguments):
    files_before = read_files(Path("out"))
    command = [sys.executable, "-X", "importtime", "-m", "asdtool", "annotate", "-o", "out/names"]
    path_list = b"\0".join(map(os.fsencode, Path("in/names").iterdir()))
    run = subprocess.run(command, input=path_list, capture_output=True, check=True)
    assert [line.rpartition(b": ")[2] for line in run.stdout.splitlines()] == [b"already done"] * 6
    imported_modules = {line.rpartition(b"|")[2].strip() for line in run.stderr.splitlines()}
    assert b"click" in imported_modules
    assert not imported_modules & {b"av", b"openvino", b"torch", b"rich", b"distributed"}
    assert read_files(Path("out")) == files_before


def test_rerun_processes_only_changed_inputs_and_missing_outputs(rerun_arguments):
    write_minimal_clip(Path("in/talk.mp4"), frame_count=10)
    Path("out/names/take:1.asd.csv").unlink()
    result_paths = [Path("out/names/take:1.asd.json"), Path("out/bad/cut.asd.json")]
    modification_times = [path.stat().st_mtime_ns for path in result_paths]
    statuses = get_statuses(run_annotate("in", "-o", "out", "--json", "--jobs", 1))
    processed = {name: status for name, status in statuses.items() if status in ("done", "partial")}
    assert processed == {"talk.mp4": "done", "take:1.mp4": "done", "cut.mkv": "partial"}
    assert Path("out/names/take:1.asd.csv").exists()
    assert [path.stat().st_mtime_ns for path in result_paths] == modification_times


def test_audio_file_gets_timelines_when_video_outputs_are_requested(rerun_arguments):
    arguments = ["in/bad/audio.mp4", "-o", "out/bad", "--json", "-f", "vtt,html", "--video"]
    first, second = (json.loads(run_annotate(*arguments).stdout) for _ in range(2))
    assert [Path(path).name for path in first["outputs"]] == ["audio.asd.vtt"]
    assert "No report or annotated video" in first["warnings"][-1]
    assert (first["status"], second["status"]) == ("done", "skipped")


def test_separate_run_does_not_overwrite_result_of_video_with_same_name(rerun_arguments):
    run = run_annotate(write_minimal_clip(Path("day2/talk.mp4"), first_number=50), "-o", "out")
    assert (run.exit_code, run.stdout) == (1, "day2/talk.mp4: failed\n")
    assert "the result of another video" in run.stderr


def test_time_range_supports_video_report_diarization_and_transcript(rerun_arguments):
    Path("words.srt").write_text(SUBTITLES)
    Path("voices.rttm").write_text("SPEAKER talk 1 0.0 5.0 <NA> <NA> A <NA> <NA>\n")
    options = ["--video", "--transcript", "words.srt", "--diarization", "voices.rttm"]
    arguments = [*rerun_arguments, "--end", "0:00.16", "-f", "HTML, rttm", *options]
    task_result = json.loads(run_annotate(*arguments).stdout)
    expected = {f"talk.0-0.16.asd.{suffix}" for suffix in ("html", "rttm", "mp4", "srt")}
    assert {Path(path).name for path in task_result["outputs"]} == expected
    assert task_result["offscreen_seconds"] == 0.16
    assert "[A]: Hello" in Path("out/talk.0-0.16.asd.srt").read_text()
    rerun = run_annotate(*arguments, "out/talk.0-0.16.asd.mp4")  # as the glob `*.mp4` would add it
    assert get_statuses(rerun) == {"talk.mp4": "skipped"}


def test_output_errors_are_detected_before_analysis(rerun_arguments, monkeypatch):
    monkeypatch.delattr(Worker, "run_task")
    monkeypatch.setitem(sys.modules, "opentimelineio", None)
    Path("out/talk.asd.srt").write_text(SUBTITLES)
    for options, cause in [
        (["-f", "otio"], 'pip install ".[otio]"'),
        (["-o", "in/talk.mp4"], "cannot write the outputs"),
        (["--transcript", "out/talk.asd.srt", "--force"], "would replace this transcript"),
    ]:
        run = run_annotate(*rerun_arguments, *options)
        assert run.exit_code == 1
        assert cause in run.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        [""],
        ["in", "-f", "csv,doc"],
        ["in", "--threshold", "2"],
        ["in", "--start", "5", "--end", "0:03"],
        ["in", "--start", "soon"],
        ["in", "--device", "gpu"],
        ["in", "--jobs", "0"],
        ["in", "--audio", "in/bad/audio.mp4"],
        ["in/talk.mp4", "--audio", "nowhere.wav"],
    ],
)
def test_usage_error_exits_with_status_2(rerun_arguments, arguments):
    run = run_annotate(*arguments)
    assert (run.exit_code, run.stdout) == (2, "")


def test_verbose_prints_traceback_from_worker_process(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FAULTY_DECODER_DIRECTORY)
    run = run_annotate("-v", write_minimal_clip(tmp_path / "bug.mp4"), "--model", "mini")
    lines = run.stderr.splitlines()
    assert run.exit_code == 1
    assert "Traceback (most recent call last):" in lines
    assert "KeyError: 'surprise'" in lines
    assert lines[-1].startswith("Error: ") and "unexpected KeyError" in lines[-1]


def test_video_summary_lists_speakers_first_and_counts_background_faces_separately():
    background_people = [f"person_{number}" for number in range(3, 73)]
    task_result = TaskResult(
        Path("a.mp4"),
        "done",
        [Path("a.asd.csv")],
        seconds=20,
        people={"person_1": 1.25, "Ada": 7.0, "person_2": 0} | dict.fromkeys(background_people, 0),
        unseen={"offscreen_1": 3.0, "offscreen": 0.5},
        background=background_people,
        offset_seconds=-0.32,
        models={"identity": "a network", "voices": "another"},
        warnings=["A new warning.", "A printed warning."],
        analysed=True,
    )

    def format_lines(**changes):
        lines = format_video_summary(replace(task_result, **changes), {"A printed warning."})
        return [line.strip() for line in lines]

    assert format_lines() == [
        "a.mp4: 3 speakers in 20.0 s.",
        "Ada speaks for 7.0 s.",
        "offscreen_1 speaks for 3.0 s, off screen.",
        "person_1 speaks for 1.2 s.",
        "0.5 s of speech is not assigned to a speaker.",
        "Visible but silent: 1 listener and 70 brief or background faces.",
        "The audio is 0.32 s early.",
        "A new warning.",
        "Wrote a.asd.csv",
    ]
    without_offset = [line for line in format_lines() if "audio" not in line]
    assert format_lines(offset_seconds=0.04) == format_lines(offset_seconds=None) == without_offset
    assert format_lines(unseen={"offscreen": 0.04}) == format_lines(unseen={})
    fallback_lines = format_lines(models={"identity": "appearance", "voices": "none"})
    (added_line,) = set(fallback_lines) - set(format_lines())
    assert "matched by appearance only" in added_line


PROGRESS_BAR_PROGRAM = """
import time
from asdtool.cli import terminal

terminal._PROGRESS_BAR_DELAY_SECONDS = 0
with terminal.show_progress() as progress:
    for completed in range(4):
        progress("Analysing [x]", completed, 100 + completed)
        time.sleep(0.01)
    terminal.print_output("talk.mp4: done")
"""


@pytest.mark.parametrize("tty_streams", [[], ["stderr"], ["stdout", "stderr"]])
def test_progress_bar_appears_only_on_terminal_and_leaves_stdout_intact(tty_streams):
    controller_descriptor, terminal_descriptor = pty.openpty()
    streams = {
        name: terminal_descriptor if name in tty_streams else subprocess.PIPE
        for name in ("stdout", "stderr")
    }
    environment = os.environ | {"TERM": "xterm"}
    run = subprocess.run([sys.executable, "-c", PROGRESS_BAR_PROGRAM], env=environment, **streams)
    os.close(terminal_descriptor)
    terminal_output = b""
    # Linux reports the end of a pseudo-terminal's output as an OSError.
    with os.fdopen(controller_descriptor, "rb") as file, suppress(OSError):
        while chunk := file.read1():
            terminal_output += chunk
    assert (run.returncode, run.stderr or b"") == (0, b"")
    assert run.stdout == b"talk.mp4: done\n" or b"talk.mp4: done" in terminal_output
    assert (run.stdout is None) == (b"talk.mp4" in terminal_output)
    for bar_text in ("Analysing [x]", "× real time"):
        assert (bar_text in terminal_output.decode()) == bool(tty_streams)
