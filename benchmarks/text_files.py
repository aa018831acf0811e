"""Time the rejection of invalid text files under a memory limit, and transcript labelling at scale.

python benchmarks/text_files.py WORK [refusals] [scaling]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import asdtool
from asdtool.intervals import Turn

VIDEO = Path(__file__).resolve().parents[1] / "examples/conversation.mp4"
ADDRESS_SPACE_LIMIT_BYTES = 2 * 10**9
INVALID_FILE_BYTES = 49 * 10**6  # just below the size limit of transcripts and timelines
WORDS_PER_LINE, LINE_SECONDS = 10, 4


class Measurement(NamedTuple):
    """The resource usage and the outcome of one command."""

    cpu_seconds: float
    peak_megabytes: int
    exit_status: int
    last_output_line: str


def measure_command(*arguments: object, stdin: Path | None = None) -> Measurement:
    """Run `asdtool` with `arguments` under the address space limit."""

    def limit_address_space() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT_BYTES,) * 2)

    with (stdin or Path(os.devnull)).open("rb") as stdin_file:
        process = subprocess.Popen(
            [sys.executable, "-m", "asdtool", *map(str, arguments)],
            stdin=stdin_file,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=limit_address_space,
        )
    output = process.stdout.read()
    _, wait_status, usage = os.wait4(process.pid, 0)
    return Measurement(
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_megabytes=usage.ru_maxrss // 1000,
        exit_status=os.waitstatus_to_exitcode(wait_status),
        last_output_line=output.decode(errors="replace").strip().rpartition("\n")[2],
    )


def print_measurement(name: str, measurement: Measurement) -> None:
    """Print one row of the results table."""
    seconds, megabytes, status, line = measurement
    print(f"{name:32} {seconds:5.2f} s {megabytes:5} MB  exit {status}  {line[-90:]}", flush=True)


def generate_invalid_files(work_directory: Path, suffix: str) -> Iterator[tuple[str, Path]]:
    """Yield a description and a path for each type of invalid content, reusing one file."""
    path = work_directory / f"wrong{suffix}"
    with path.open("wb") as file:
        file.write(b"text\n" * 300_000)
        file.truncate(8 * 10**9)
    yield "8 GB", path
    for description, pattern in (
        ("a video", VIDEO.read_bytes()),
        ("prose", b"Nothing here has a time, or a name.\n"),
        ("one line", b"a"),
        ("brackets", b"[{"),
    ):
        path.write_bytes(pattern * (INVALID_FILE_BYTES // len(pattern)))
        yield description, path
    path.unlink()


def benchmark_rejections(result_path: Path, work_directory: Path) -> None:
    """Pass each invalid file to each option that reads text."""
    export, evaluate = ["export", result_path], ["evaluate", result_path]
    annotate = ["annotate", VIDEO, "-o", work_directory / "out", "--model", "mini"]
    for option, suffix, arguments in (
        ("--transcript", ".srt", [*export, "--transcript"]),
        ("--diarization", ".rttm", [*export, "--diarization"]),
        ("--turns", ".TextGrid", [*export, "--turns"]),
        ("--turns", ".eaf", [*export, "--turns"]),
        ("--turns", ".csv", [*export, "--turns"]),
        ("--corrections", ".json", [*export, "--corrections"]),
        ("a result", ".json", ["export"]),
        ("--labels", ".csv", [*evaluate, "--labels"]),
        ("--uem", ".uem", [*evaluate, "--labels", VIDEO.with_suffix(".rttm"), "--uem"]),
        ("--boxes", ".csv", [*annotate, "--boxes"]),
    ):
        for description, path in generate_invalid_files(work_directory, suffix):
            measurement = measure_command(*arguments, path)
            print_measurement(f"{option} {suffix}, {description}", measurement)
    for description, stdin in (("a video", VIDEO), ("endless zeros", Path("/dev/zero"))):
        measurement = measure_command("annotate", "-", stdin=stdin)
        print_measurement(f"annotate -, {description}", measurement)


def make_whisper_segment(start: int) -> dict[str, object]:
    """Return a segment of Whisper's JSON, with word times, that begins at `start` seconds."""
    word_seconds = LINE_SECONDS / WORDS_PER_LINE
    return {
        "start": start,
        "end": start + LINE_SECONDS,
        "text": " word" * WORDS_PER_LINE,
        "words": [
            {
                "word": " word",
                "start": start + index * word_seconds,
                "end": start + (index + 1) * word_seconds,
            }
            for index in range(WORDS_PER_LINE)
        ],
    }


def benchmark_scaling(result: asdtool.Result, work_directory: Path) -> None:
    """Export Whisper transcripts of up to ten hours in each format that includes a transcript."""
    for hours in (0.01, 1, 10):
        starts = range(0, round(hours * 3600), LINE_SECONDS)
        turns = [
            Turn(start, start + LINE_SECONDS, f"person_{1 + index % 2}")
            for index, start in enumerate(starts)
        ]
        long_result = replace(result, turns=turns, source=replace(result.source, end=turns[-1].end))
        result_path = asdtool.write(long_result, work_directory / f"{hours}.asd.json")
        transcript_path = work_directory / "words.json"
        transcript_path.write_text(json.dumps({"segments": [*map(make_whisper_segment, starts)]}))
        for formats in ("srt,vtt,txt", "textgrid,eaf"):
            arguments = "export", result_path, "--transcript", transcript_path, "-f", formats
            measurement = measure_command(*arguments)._replace(last_output_line="")
            print_measurement(f"{hours} h as {formats}", measurement)
        start_time = time.process_time()
        asdtool.label_transcript(long_result, transcript_path)
        print(f"{f'{hours} h, label_transcript':32} {time.process_time() - start_time:5.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=["refusals", "scaling"])
    options = parser.parse_args()
    result_path = options.work / "conversation.asd.json"
    command = [sys.executable, "-m", "asdtool", "annotate", VIDEO, "--model", "mini", "-o"]
    subprocess.run([*command, options.work], check=True, capture_output=True)
    if "refusals" in options.parts:
        benchmark_rejections(result_path, options.work)
    if "scaling" in options.parts:
        benchmark_scaling(asdtool.read_result(result_path), options.work)


if __name__ == "__main__":
    main()
