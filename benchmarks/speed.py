"""Measure each feature's time and memory against two baselines.

The floor is the time to decode the video. The recipe is LR-ASD as its paper runs it.

python benchmarks/speed.py CLIPS_DIRECTORY WORK_DIRECTORY [CASE...] [--device cuda]
"""

import argparse
import compileall
import csv
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from footage import loop_video, read_duration_seconds, transcode_video
from timing import (
    TABLE_HEADER,
    build_script_command,
    measure_command,
    measure_interleaved,
    print_row,
)

ASDTOOL = Path(sys.executable).with_name("asdtool")
API_PROGRAM = "import sys, asdtool; asdtool.annotate(sys.argv[1], device=sys.argv[2])"
CROWD_CLIP = "conversations/av-speakerbench-video_130-160.mp4"
DRAMA_CLIP = "edited/drama.mp4"
RECIPE_SAMPLE_SECONDS = 6  # the recipe's longest window


@dataclass(frozen=True)
class Context:
    """The command-line options, and the inputs and commands that depend on them."""

    clips_directory: Path
    work_directory: Path
    device: str
    rounds: int

    @property
    def output_directory(self):
        return self.work_directory / "out"

    def build_annotate_command(self, video_path, *options, force=True):
        options = ("-o", self.output_directory, "--device", self.device, *options)
        return ASDTOOL, "annotate", video_path, *options, *("--force",) * force

    def build_api_command(self, video_path):
        return sys.executable, "-c", API_PROGRAM, video_path, self.device

    def loop_clip(self, clip, name, duration_seconds):
        return loop_video(self.clips_directory / clip, self.work_directory / name, duration_seconds)

    def make_meeting_video(self, duration_seconds):
        name = f"meeting{duration_seconds}.mp4"
        return self.loop_clip("labelled/meetings/00001.mp4", name, duration_seconds)

    def transcode_clip(self, clip, name, *encoder_settings):
        # In a subprocess, or every later child would inherit the encoder's peak memory.
        paths = self.clips_directory / clip, self.work_directory / name
        with get_context("fork").Pool(1) as pool:
            return pool.apply(transcode_video, (*paths, *encoder_settings))

    def estimate_recipe_seconds(self, video_path, target_seconds=None):
        """Extrapolate the recipe's time from the start of the video; an hour would take two."""
        startup_seconds, sample_seconds = measure_recipe_sample(video_path, self.device)
        duration_seconds = read_duration_seconds(video_path)
        scale = (target_seconds or duration_seconds) / min(duration_seconds, RECIPE_SAMPLE_SECONDS)
        return startup_seconds + sample_seconds * scale


@cache
def measure_recipe_sample(video_path, device):
    """Return the recipe's seconds for start-up, and for `RECIPE_SAMPLE_SECONDS` of the video."""
    command = build_script_command("plain_recipe.py", video_path, device, RECIPE_SAMPLE_SECONDS)
    run = measure_command(command)
    return run.seconds - float(run.stdout), float(run.stdout)


def build_decode_command(*video_paths):
    return build_script_command("baselines.py", "decode", *video_paths)


def format_scaling(short_run, long_run):
    time_ratio = long_run.seconds / short_run.seconds
    memory_ratio = long_run.megabytes / short_run.megabytes
    return f"{time_ratio:.1f} × the time, {memory_ratio:.2f} × the memory"


def format_overhead(run, floor):
    return f"{run.seconds - floor.seconds:.2f} s over the floor"


def benchmark_edited_video(context):
    video_path = context.clips_directory / DRAMA_CLIP
    commands = {
        "720p30 drama, 274 s": context.build_annotate_command(video_path),
        "  bundled models": context.build_annotate_command(video_path, "--model", "mini"),
        "  Python API": context.build_api_command(video_path),
    }
    floor, *runs = measure_interleaved(
        build_decode_command(video_path), *commands.values(), rounds=context.rounds
    )
    for name, run in zip(commands, runs, strict=True):
        print_row(name, run, floor)


def benchmark_edited_scaling(context):
    short_path = context.clips_directory / DRAMA_CLIP
    long_seconds = 10 * read_duration_seconds(short_path)
    long_path = context.loop_clip(DRAMA_CLIP, "drama-tenfold.mp4", long_seconds)
    commands = map(context.build_annotate_command, (short_path, long_path))
    short_run, long_run = measure_interleaved(*commands, rounds=1)
    print_row("720p30 drama, ten times over", long_run, note=format_scaling(short_run, long_run))


def benchmark_targets(context):
    video_paths = {
        "720p25, three faces, 2 min": context.make_meeting_video(120),
        "720p25, three faces, 5 s": context.make_meeting_video(5),
        "360p24, many faces and cuts, 30 s": context.clips_directory / CROWD_CLIP,
    }
    for name, path in video_paths.items():
        commands = build_decode_command(path), context.build_annotate_command(path)
        floor, run = measure_interleaved(*commands, rounds=3)
        print_row(name, run, floor, note=format_overhead(run, floor))


def benchmark_options(context):
    video_path = context.make_meeting_video(120)
    commands = {
        "720p25, three faces, 2 min": context.build_annotate_command(video_path),
        "  bundled models": context.build_annotate_command(video_path, "--model", "mini"),
        "  Python API": context.build_api_command(video_path),
        "  --visual-only": context.build_annotate_command(video_path, "--visual-only"),
        "  --precision f32": context.build_annotate_command(video_path, "--precision", "f32"),
    }
    floor, *runs = measure_interleaved(
        build_decode_command(video_path), *commands.values(), rounds=context.rounds
    )
    for name, run in zip(commands, runs, strict=True):
        note = f"{120 * 25 / run.seconds:.0f} frames a second"
        print_row(name, run, floor, context.estimate_recipe_seconds(video_path), note)


def benchmark_stages(context):
    video_path = context.clips_directory / DRAMA_CLIP
    for model in ("auto", "mini"):
        print(f"720p30 drama, --model {model}, by stage on one core:")
        command = build_script_command("stages.py", video_path, model, context.device)
        print(measure_command(command).stdout, end="")


def benchmark_rendering(context):
    video_path = context.make_meeting_video(120)
    result_path = context.output_directory / "meeting120.asd.json"
    subcommands = {
        "  export, three formats": ("export", "--threshold", "0.6"),
        "  export -f html": ("export", "-f", "html"),
        "  clips": ("clips",),
        "  clips --reframe 9:16": ("clips", "--reframe", "9:16"),
    }
    floor, transcode_run, analysis_run, overlay_run, *runs = measure_interleaved(
        build_decode_command(video_path),
        build_script_command("baselines.py", "reencode", video_path),
        context.build_annotate_command(video_path),
        context.build_annotate_command(video_path, "--video"),
        *((ASDTOOL, *arguments, result_path, "--force") for arguments in subcommands.values()),
        rounds=1,
    )
    ratio = overlay_run.seconds / (analysis_run.seconds + transcode_run.seconds)
    recipe_seconds = context.estimate_recipe_seconds(video_path) + transcode_run.seconds
    note = f"{ratio:.2f} × (analysis + re-encode)"
    print_row("720p25, three faces, 2 min, --video", overlay_run, floor, recipe_seconds, note)
    for name, run in zip(subcommands, runs, strict=True):
        print_row(name, run, floor)


def benchmark_other_clips(context):
    no_face = "no-face/synchformer-3qesirWAGt4_20000_30000.mp4"
    one_face, two_faces = "one-face/fsgan-shinzo_abe.mp4", "conversations/iianet-video.mp4"
    four_faces, transcode_clip = "conversations/avobjects-demo.mp4", context.transcode_clip
    video_paths = {
        "360p25, no face, 10 s": context.clips_directory / no_face,
        "720p25, four faces, 1 min": context.loop_clip(four_faces, "four.mp4", 60),
        "1080p60, one face, 20 s": transcode_clip(one_face, "1080p60.mp4", 1080, 60, 20, 12_000),
        "1080p60, two faces, 13 s": transcode_clip(two_faces, "two.mp4", 1080, 60, 13, 12_000),
        "4K25, one face, 20 s": transcode_clip(one_face, "4k.mp4", 2160, 25, 20, 35_000),
    }
    for name, path in video_paths.items():
        commands = build_decode_command(path), context.build_annotate_command(path)
        floor, run = measure_interleaved(*commands, rounds=context.rounds)
        recipe_seconds = context.estimate_recipe_seconds(path)
        print_row(name, run, floor, recipe_seconds, format_overhead(run, floor))


def benchmark_duration_scaling(context):
    paths = context.make_meeting_video(48), context.make_meeting_video(480)
    short_floor, long_floor, short_run, long_run = measure_interleaved(
        *map(build_decode_command, paths), *map(context.build_annotate_command, paths), rounds=1
    )
    recipe_path = context.make_meeting_video(120)
    recipe_seconds = context.estimate_recipe_seconds(recipe_path, 48)
    print_row("720p25, three faces, 48 s", short_run, short_floor, recipe_seconds)
    recipe_seconds = context.estimate_recipe_seconds(recipe_path, 480)
    note = format_scaling(short_run, long_run)
    print_row("  ten times as long", long_run, long_floor, recipe_seconds, note)


def benchmark_one_hour(context):
    video_path = context.make_meeting_video(3600)
    result_path = context.output_directory / "meeting3600.asd.json"
    floor, analysis_run, export_run = measure_interleaved(
        build_decode_command(video_path),
        context.build_annotate_command(video_path),
        (ASDTOOL, "export", result_path, "--threshold", "0.6", "--force"),
        rounds=1,
    )
    recipe_seconds = context.estimate_recipe_seconds(context.make_meeting_video(120), 3600)
    print_row("720p25, three faces, 1 h", analysis_run, floor, recipe_seconds)
    print_row("  export, three formats", export_run, floor)


def benchmark_batch(context):
    clip_path = context.loop_clip("labelled/closeups/speaking_2.mp4", "clip.mp4", 3)
    (batch_directory := context.work_directory / "batch").mkdir(exist_ok=True)
    copies = [shutil.copy(clip_path, batch_directory / f"{index}.mp4") for index in range(200)]
    long_path = loop_video(clip_path, context.work_directory / "whole.mp4", 600)
    floor, single_run, batch_run, rerun = measure_interleaved(
        build_decode_command(*copies),
        context.build_annotate_command(long_path),
        context.build_annotate_command(batch_directory),
        context.build_annotate_command(batch_directory, force=False),
        rounds=1,
    )
    note = f"{batch_run.seconds / single_run.seconds:.2f} × one video as long"
    recipe_seconds = context.estimate_recipe_seconds(clip_path, 600)
    print_row("200 close-ups of 3 s", batch_run, floor, recipe_seconds, note)
    print_row("  again", rerun, floor)


def benchmark_research_commands(context):
    dataset, device_options = context.clips_directory / "labelled", ("--device", context.device)
    run_directory, audit_directory = (
        context.work_directory / "run",
        context.work_directory / "audit",
    )
    results = [context.output_directory / name for name in ("closeups", "grid", "meetings")]
    train_options = (*device_options, "--init", "mini", "--epochs", "1", "--batch-frames", "400")
    commands = {
        "25 labelled clips": context.build_annotate_command(dataset),
        "  evaluate, from the results": (ASDTOOL, "evaluate", *results, "--labels", dataset),
        "  evaluate, from the videos": (ASDTOOL, "evaluate", dataset, *device_options),
        "  audit": (ASDTOOL, "audit", dataset, "-o", audit_directory, *device_options),
        "  train, one epoch of mini": (
            ASDTOOL,
            "train",
            dataset,
            "-o",
            run_directory,
            *train_options,
        ),
    }
    shutil.rmtree(run_directory, ignore_errors=True)
    floor, *runs = measure_interleaved(
        build_decode_command(*dataset.rglob("*.mp[4g]")), *commands.values(), rounds=1
    )
    for name, run in zip(commands, runs, strict=True):
        print_row(name, run, floor)


def benchmark_network(context):
    print(measure_command(build_script_command("network_rate.py", context.device)).stdout, end="")

    def compute_decisions(*options):
        measure_command(context.build_annotate_command(context.make_meeting_video(48), *options))
        with (context.output_directory / "meeting48.asd.csv").open() as file:
            return {(row["frame"], row["person"], row["speaking"]) for row in csv.DictReader(file)}

    decisions = compute_decisions()
    reference = compute_decisions("--device", "cpu", "--precision", "f32")
    equal_fraction = len(decisions & reference) / len(reference)
    print(f"Decisions equal to those of the CPU at f32: {equal_fraction:.1%}")


def benchmark_startup(_):
    commands = (sys.executable, "-c", "import click"), (ASDTOOL, "--help")
    click_run, run = measure_interleaved(*commands, rounds=9)
    print_row("--help", run, note=f"{run.seconds / click_run.seconds:.2f} × importing click")


CASES = {
    "edited": benchmark_edited_video,
    "edited_length": benchmark_edited_scaling,
    "targets": benchmark_targets,
    "two_minutes": benchmark_options,
    "stages": benchmark_stages,
    "rendering": benchmark_rendering,
    "other_clips": benchmark_other_clips,
    "length": benchmark_duration_scaling,
    "hour": benchmark_one_hour,
    "batch": benchmark_batch,
    "research": benchmark_research_commands,
    "network": benchmark_network,
    "start_up": benchmark_startup,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of the shorter cases")
    arguments = parser.parse_args()
    context = Context(
        arguments.clips_directory, arguments.work_directory, arguments.device, arguments.rounds
    )
    context.work_directory.mkdir(parents=True, exist_ok=True)
    # An installed package has bytecode, which a checkout lacks under PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(Path(__file__).parents[1] / "asdtool", quiet=1)
    # Fill the cache of compiled models.
    for options in ((), ("--model", "mini"), ("--precision", "f32")):
        measure_command(context.build_annotate_command(context.make_meeting_video(24), *options))
    print(TABLE_HEADER)
    for name in arguments.cases or CASES:
        CASES[name](context)


if __name__ == "__main__":
    main()
