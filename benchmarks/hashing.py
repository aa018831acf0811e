"""The cost of content identity: hashing in a first run, and the reads of a rerun that skips.

python benchmarks/hashing.py WORK_DIRECTORY [VIDEO...]
"""

import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import asdtool
from asdtool.utils.files import compute_fingerprint

EXAMPLE_VIDEO = Path(__file__).parents[1] / "examples" / "conversation.mp4"
VIDEO_COUNT = 1000
# Runs the command, then prints how many videos it opened and its processor time.
COUNTING_PROGRAM = """
import sys, time
from asdtool.cli.main import main
paths = set()
sys.addaudithook(lambda event, values: event == "open" and paths.add(str(values[0])))
main(standalone_mode=False)
video_count = sum(path.endswith(".mp4") for path in paths)
print(f"{video_count} videos opened, {time.process_time():.2f} processor seconds")
"""


def measure_first_run(video: Path, work_directory: Path, annotator: asdtool.Annotator) -> None:
    """Compare the processor time of hashing a new copy of `video` with that of analysing it."""
    copy = Path(shutil.copy(video, work_directory))
    time.sleep(2)  # the hash of a file that was just written is not cached
    start = time.process_time()
    compute_fingerprint(copy)
    hashing_seconds = time.process_time() - start
    annotator.annotate(copy)
    fraction = hashing_seconds / (time.process_time() - start - hashing_seconds)
    megabytes = copy.stat().st_size / 1e6
    print(f"{video.name}, {megabytes:.0f} MB: {hashing_seconds:.3f} s, which adds {fraction:.2%}")


def measure_rerun(directory: Path, annotator: asdtool.Annotator) -> None:
    """Store one result for `VIDEO_COUNT` distinct files, and run `annotate` on them twice."""
    result = annotator.annotate(EXAMPLE_VIDEO, end=2)
    result = replace(result, settings=replace(result.settings, end=None))
    directory.mkdir(exist_ok=True)
    for index in range(VIDEO_COUNT):
        (video := directory / f"{index}.mp4").write_text(str(index))
        source = replace(result.source, path=video, fingerprint=compute_fingerprint(video))
        asdtool.export(replace(result, source=source))
    command = [sys.executable, "-P", "-c", COUNTING_PROGRAM, "annotate", directory, "--model=mini"]
    for label in ("Rerun without cached hashes", "Rerun"):
        run = subprocess.run(command, capture_output=True, text=True, check=True)
        *statuses, counts = run.stdout.splitlines()
        print(f"{label}: {sum('already done' in line for line in statuses)} skipped, {counts}")


if __name__ == "__main__":
    work_directory, *videos = map(Path, sys.argv[1:])
    work_directory.mkdir(parents=True, exist_ok=True)
    bundled_annotator = asdtool.Annotator(model="mini")  # the cheapest analysis
    measure_rerun(work_directory.absolute() / "rerun", bundled_annotator)
    for video in videos:
        measure_first_run(video, work_directory, bundled_annotator)
