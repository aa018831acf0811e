"""`asdtool annotate`: analyse videos, and write their scores, timelines and renderings."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from asdtool.batch.task import DEFAULT_TIMEOUT_SECONDS, BatchRequest, TaskResult
from asdtool.cli import options, summary
from asdtool.cli.base import BaseCommand
from asdtool.cli.terminal import print_message, print_output, show_progress
from asdtool.config import Settings, resolve_paths
from asdtool.formats.registry import DEFAULT_FORMATS
from asdtool.pipeline.output_request import OutputRequest
from asdtool.utils.logs import forward_logs
lazy from asdtool.batch.inputs import read_path_list
lazy from asdtool.batch.runner import run_batch


@click.command("annotate", cls=BaseCommand)
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@options.add_output_option("next to each video")
@options.add_format_option(",".join(DEFAULT_FORMATS))
@options.video_option
@options.diarization_option
@options.transcript_option
@options.add_settings_options()
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Number of videos to analyse in parallel.  [default: based on cores and memory]",
)
@click.option("--cluster", metavar="ADDRESS", help="Address of a Dask scheduler to run on.")
@click.option(
    "--timeout",
    "timeout_seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_TIMEOUT_SECONDS,
    metavar="SECONDS",
    show_default=True,
    help="Fail a video after this time without progress.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Reanalyse finished videos, ignoring their stored options. Corrections are kept.",
)
@click.option("--json", "prints_json", is_flag=True, help="Print one JSON object per video.")
def annotate_command(
    inputs: tuple[str, ...],
    output_directory: Path | None,
    formats: tuple[str, ...],
    video: bool,
    diarization: Path | None,
    transcript: Path | None,
    settings: Settings,
    jobs: int | None,
    cluster: str | None,
    timeout_seconds: float,
    force: bool,
    prints_json: bool,
) -> None:
    """Detect, for every face in every frame, whether that person is speaking.

    INPUT is a video, an audio file, a directory to search recursively, or - to read a list of
    paths from standard input. talk.mp4 produces talk.asd.csv, talk.asd.json and so on. Videos
    whose outputs are up to date are skipped.

    Exit status: 0 on success, 1 if any input failed, was read only in part or is degraded by
    missing models, 2 for a usage error.
    """
    if cluster is not None and jobs is not None:
        raise click.UsageError(
            "--jobs cannot be combined with --cluster: the Dask workers set the parallelism."
        )
    if settings.visual_only and (settings.audio or settings.audio_stream is not None):
        raise click.UsageError("--visual-only cannot be combined with --audio or --audio-stream.")
    input_paths = list(_iterate_input_paths(inputs))
    request = BatchRequest(
        resolve_paths(settings),
        OutputRequest(formats or DEFAULT_FORMATS, video, transcript and transcript.absolute()),
        diarization=diarization and diarization.absolute(),
        force=force,
        timeout_seconds=timeout_seconds,
        explicit_options=options.get_explicit_settings(),
    )
    format_result = summary.format_json_line if prints_json else summary.format_status_line
    printer = _DeduplicatingPrinter()
    task_results: list[TaskResult] = []
    try:
        with forward_logs(printer.print_message), show_progress() as progress:
            batch = run_batch(
                input_paths,
                output_directory,
                request,
                jobs=jobs,
                cluster=cluster,
                progress=progress,
            )
            with closing(batch):
                for task_result in batch:
                    task_results.append(task_result)
                    for line in summary.format_video_summary(task_result, printer.messages):
                        print_message(line)
                    print_output(format_result(task_result))
    except (KeyboardInterrupt, SystemExit) as interruption:
        print_message("Interrupted. Finished videos are kept; run the same command to resume.")
        sys.exit(getattr(interruption, "code", 128 + signal.SIGINT))
    finally:
        for line in summary.format_batch_summary(task_results):
            print_message(line)
    if any(task_result.error is not None for task_result in task_results):
        sys.exit(1)


class _DeduplicatingPrinter:
    """Prints each distinct message once, because all workers log the same notices."""

    def __init__(self) -> None:
        self.messages: set[str] = set()
        self._lock = threading.Lock()

    def print_message(self, message: str) -> None:
        with self._lock:
            if message not in self.messages:
                self.messages.add(message)
                print_message(message)


def _iterate_input_paths(inputs: tuple[str, ...]) -> Iterator[Path]:
    """Yield `inputs` as paths. "-", or no inputs at all, reads a list from standard input."""
    if not inputs:
        is_piped = sys.stdin is not None and not sys.stdin.isatty()
        listed_paths = read_path_list(sys.stdin.buffer) if is_piped else []
        if not listed_paths:
            raise click.UsageError(
                "Missing INPUT. Pass a video or a directory, or pipe in a list of paths."
            )
        yield from listed_paths
    for argument in inputs:
        if not argument:  # probably an unset shell variable; Path("") is the working directory
            raise click.UsageError("An INPUT is empty.")
        if argument != "-":
            yield Path(argument)
        elif listed_paths := read_path_list(sys.stdin.buffer):
            yield from listed_paths
        else:
            print_message("The list on standard input is empty.")
