"""The options and parameter types that several commands share."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, override

import click

from asdtool.config import DEFAULT_THRESHOLD, MODEL_NAMES, PRECISIONS, Settings
from asdtool.pipeline.output_request import FORMAT_SUFFIXES
from asdtool.timebase import FRAME_TIME_DECIMALS, parse_timestamp

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_DEVICE_NAMES = "auto, cpu, cuda, cuda:N or mps"

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


class _TimeType(click.ParamType):
    """A non-negative time, given as seconds, `M:SS` or `H:MM:SS` and converted to seconds."""

    name = "time"

    @override
    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text, seconds = str(value), math.nan
        with suppress(ValueError):
            seconds = parse_timestamp(text) if ":" in text else float(text)
        if math.isnan(seconds) or "-" in text:
            self.fail(f"{value!r} is not a time such as 90, 1:30 or 0:01:30.5.", param, ctx)
        return round(seconds, FRAME_TIME_DECIMALS)


TIME = _TimeType()


def _validate_device(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise click.BadParameter(f"{name!r} is not one of {_DEVICE_NAMES}.")
    return name


# The keyword arguments of `click.option` for each field of `Settings`.
_SETTINGS_OPTIONS: dict[str, dict[str, Any]] = {
    "model": {
        "metavar": "NAME|FILE",
        "help": f"Model name ({', '.join(MODEL_NAMES)}) or checkpoint file.  [default: auto]",
    },
    "threshold": {
        "type": float,
        "metavar": "P",
        "help": "Minimum score for a face to count as speaking.  "
        f"[default: {DEFAULT_THRESHOLD}, or that of a stored result]",
    },
    "start": {"type": TIME, "help": "Start of the range to analyse, such as 90 or 1:30."},
    "end": {
        "type": TIME,
        "help": "End of the range to analyse. Output times stay relative to the whole video.",
    },
    "visual_only": {"is_flag": True, "help": "Ignore the audio."},
    "boxes": {
        "type": EXISTING_FILE,
        "help": "Face tracks to score instead of detecting faces (AVA, MSDWild or asdtool CSV).",
    },
    "people": {"type": int, "metavar": "N", "help": "Number of visible people, if known."},
    "speakers": {
        "type": int,
        "metavar": "N",
        "help": "Number of people who speak, visible or not, if known.",
    },
    "min_speakers": {"type": int, "metavar": "N", "help": "Minimum number of people who speak."},
    "max_speakers": {"type": int, "metavar": "N", "help": "Maximum number of people who speak."},
    "names": {
        "type": EXISTING_DIRECTORY,
        "metavar": "DIR",
        "help": "Directory of photos that name people, such as DIR/Ada.jpg.",
    },
    "audio": {
        "type": EXISTING_FILE,
        "multiple": True,
        "help": "External recording to use as the audio. Repeat it for each microphone's file.",
    },
    "audio_stream": {
        "type": int,
        "metavar": "N",
        "help": "Zero-based index of the audio stream to use.  [default: mix all microphones]",
    },
    "device": {
        "metavar": "NAME",
        "callback": _validate_device,
        "help": f"Compute device: {_DEVICE_NAMES}.  [default: auto]",
    },
    "precision": {
        "type": click.Choice(PRECISIONS),
        "help": "Numeric precision of model inference.  [default: auto]",
    },
    "threads": {
        "type": int,
        "metavar": "N",
        "help": "CPU threads per process.  [default: all cores, divided among any parallel jobs]",
    },
    "offline": {"is_flag": True, "help": "Disable downloads. Also set by ASDTOOL_OFFLINE=1."},
    "weights_dir": {
        "type": EXISTING_DIRECTORY,
        "metavar": "DIR",
        "help": "Directory to search for model files before the cache. Also set by "
        "ASDTOOL_WEIGHTS.",
    },
}


def to_flag(name: str) -> str:
    """Return the command-line flag of the parameter `name`, such as `--min-face` for `min_face`."""
    return f"--{name.replace('_', '-')}"


def get_explicit_settings() -> frozenset[str]:
    """Return the `Settings` fields on the current command line, even those set to their default."""
    return frozenset(
        name
        for name, value in click.get_current_context().params.items()
        if name in _SETTINGS_OPTIONS and value not in (None, ()) and value is not False
    )


def add_settings_options(*names: str) -> Decorator:
    """Add an option for each of these `Settings` fields (default: all), passed as `settings`."""
    names = names or tuple(_SETTINGS_OPTIONS)

    def add_options(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call_with_settings(**options: Any) -> Any:
            values = {name: options.pop(name) for name in names}
            # An omitted option keeps its default in `Settings`, which may read the environment.
            overrides = {name: values[name] for name in get_explicit_settings() if name in values}
            return function(settings=Settings(**overrides), **options)

        command: Callable[..., Any] = call_with_settings
        for name in reversed(names):
            command = click.option(to_flag(name), **_SETTINGS_OPTIONS[name])(command)
        return command

    return add_options


def _parse_format_names(
    _: click.Context, __: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    names = " ".join(values).lower().replace(",", " ").split()
    for name in names or values:  # a value without any name, such as "", is invalid too
        if name not in FORMAT_SUFFIXES:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(FORMAT_SUFFIXES)}.")
    return tuple(dict.fromkeys(names))


def add_format_option(default_text: str) -> Decorator:
    """Add `-f`, passed as the tuple `formats`. It is empty by default; the help shows the text."""
    return click.option(
        "-f",
        "--format",
        "formats",
        metavar="LIST",
        multiple=True,
        callback=_parse_format_names,
        help=f"Comma-separated output formats: {', '.join(FORMAT_SUFFIXES)}.  "
        f"[default: {default_text}]",
    )


def add_output_option(default_text: str) -> Decorator:
    """Add `-o`, passed as `output_directory`. It is None by default; the help shows the text."""
    return click.option(
        "-o",
        "--out",
        "output_directory",
        type=click.Path(readable=False, path_type=Path),
        metavar="DIR",
        callback=lambda _, __, path: path and path.expanduser(),  # shells do not expand --out=~/x
        help=f"Output directory.  [default: {default_text}]",
    )


def add_required_output_option(help_text: str) -> Decorator:
    """Add a required `-o`, passed as `output_directory`."""
    directory_type = click.Path(file_okay=False, path_type=Path)
    return click.option(
        "-o", "--out", "output_directory", required=True, type=directory_type, help=help_text
    )


labels_option = click.option(
    "--labels",
    multiple=True,
    type=EXISTING_PATH,
    help="AVA-style label file or directory. Repeatable.  [default: next to each video]",
)
video_option = click.option("--video", is_flag=True, help="Also write the annotated video.")
force_option = click.option(
    "--force",
    is_flag=True,
    help="Back up and replace outputs that were edited or belong to another video, and accept "
    "the speakers of a degraded result.",
)
diarization_option = click.option(
    "--diarization",
    type=EXISTING_FILE,
    help="RTTM file from an audio diarizer, whose speakers are associated with the faces.",
)
transcript_option = click.option(
    "--transcript",
    type=EXISTING_FILE,
    help="Transcript to label with speakers. It is written in its original format and in any of "
    "-f srt,vtt,txt. TextGrid and EAF outputs include its words.",
)
