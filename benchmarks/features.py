"""Time each feature that works on a stored result, through the CLI and through the Python API.

python benchmarks/features.py WORK_DIRECTORY VIDEO... [--only TEXT]

Each time is that of a whole process, and is compared with a process that only reads the result.
Each video is analysed once.
"""

import argparse
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from footage import read_duration_seconds
from timing import measure_command

ASDTOOL = Path(sys.executable).with_name("asdtool")
PYTHON_PREAMBLE = "import asdtool as a; r = a.read_result('v.asd.json'); "
RENDER_SECONDS = 30  # the duration of clips and reframed videos; encoding time is linear in it
CUE_INTERVAL_SECONDS = 3


class Case(NamedTuple):
    """One feature as CLI arguments, and as a statement that follows `PYTHON_PREAMBLE`."""

    cli_arguments: str
    python_statement: str


def make_export_case(options, result_expression="r", formats="csv,json,rttm", keywords=""):
    """Return the `Case` for `export` with these CLI `options` and their Python equivalent."""
    return Case(
        f"export v.asd.json -f {formats} {options}",
        f"a.export({result_expression}, '.', {formats!r}, stored='v.asd.json', {keywords})",
    )


CASES = {
    "another threshold": make_export_case("--threshold 0.6", "a.correct(r, threshold=0.6)"),
    "turns, vtt": make_export_case("", formats="turns,vtt"),
    "textgrid, eaf": make_export_case("", formats="textgrid,eaf"),
    "otio, fcp": make_export_case("", formats="otio,fcp"),
    "ava": make_export_case("", formats="ava"),
    "html": make_export_case("", formats="html"),
    "rename": make_export_case("--rename person_1=Ada", "a.correct(r, rename={'person_1': 'Ada'})"),
    "merge": make_export_case(
        "--merge person_2=person_1", "a.correct(r, merge={'person_2': 'person_1'})"
    ),
    "assign": make_export_case("--assign 1-3=Ada", "a.correct(r, assign=[(1, 3, 'Ada')])"),
    "edited turns": make_export_case("--turns other.rttm", "a.correct(r, turns='other.rttm')"),
    "diarization": make_export_case(
        "--diarization other.rttm", "a.apply_diarization(r, 'other.rttm')"
    ),
    "transcript": make_export_case("--transcript words.srt", "r", "srt", "transcript='words.srt'"),
    "evaluate turns": Case(
        "evaluate v.asd.json --labels other.rttm", "a.evaluate(r, 'other.rttm')"
    ),
    "evaluate faces": Case("evaluate v.asd.json --labels faces.csv", "a.evaluate(r, 'faces.csv')"),
    "people": Case("people v.asd.json", "a.match_people([r]).write_sheet('people.jpg')"),
    "clips": Case(
        f"clips v.asd.json --end {RENDER_SECONDS}", f"a.cut_clips(r, '.', end={RENDER_SECONDS})"
    ),
    "vertical cut": Case(
        f"clips v.asd.json --reframe 9:16 --end {RENDER_SECONDS}",
        f"a.reframe(r, '.', end={RENDER_SECONDS})",
    ),
}


def prepare_inputs(video_path, directory):
    """Fill `directory` once with the video's result, and a transcript, RTTM and labels for it."""
    if (directory / "words.srt").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(video_path, directory / "v.mp4")
    measure_command((ASDTOOL, "annotate", directory / "v.mp4"))
    shutil.copy(directory / "v.asd.csv", directory / "faces.csv")
    turn_lines = (directory / "v.asd.rttm").read_text().splitlines(keepends=True)
    (directory / "other.rttm").write_text("".join(turn_lines[::2]))
    cue_starts = range(0, int(read_duration_seconds(video_path)), CUE_INTERVAL_SECONDS)
    cues = (
        f"{number}\n{format_srt_time(start)} --> {format_srt_time(start + 2)}\nWords.\n"
        for number, start in enumerate(cue_starts, start=1)
    )
    (directory / "words.srt").write_text("\n".join(cues))


def format_srt_time(seconds):
    """Format whole `seconds` as an SRT timestamp."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},000"


def measure_in_copy(directory, *command):
    """Measure `command` in a fresh copy of `directory`, so that no case affects another."""
    copy_directory = directory.with_name("copy")
    shutil.rmtree(copy_directory, ignore_errors=True)
    shutil.copytree(directory, copy_directory, ignore=shutil.ignore_patterns("v.mp4"))
    (copy_directory / "v.mp4").hardlink_to(directory / "v.mp4")
    return measure_command(command, copy_directory)


def benchmark_video(video_path, directory, name_filter):
    """Print a table of the cases whose name contains `name_filter`."""
    prepare_inputs(video_path, directory)
    read_seconds = min(
        measure_in_copy(directory, sys.executable, "-c", PYTHON_PREAMBLE).seconds for _ in range(3)
    )
    print(f"{video_path.name}: reading its result takes {read_seconds:.2f} s")
    print(
        f"{'':<20}{'command: s':>12}{'× that':>8}{'MB':>6}{'Python: s':>12}{'× that':>8}{'MB':>6}"
    )
    for name, case in CASES.items():
        if name_filter not in name:
            continue
        measurements = (
            measure_in_copy(directory, ASDTOOL, *case.cli_arguments.split()),
            measure_in_copy(
                directory, sys.executable, "-c", PYTHON_PREAMBLE + case.python_statement
            ),
        )
        columns = (
            f"{seconds:12.2f}{seconds / read_seconds:8.1f}{megabytes:6.0f}"
            for seconds, megabytes, _ in measurements
        )
        print(f"{name:<20}{''.join(columns)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument(
        "--only", default="", help="run only features whose name contains this text"
    )
    arguments = parser.parse_args()
    for video_path in arguments.videos:
        benchmark_video(video_path, arguments.work_directory / video_path.stem, arguments.only)


if __name__ == "__main__":
    main()
