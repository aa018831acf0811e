"""WebVTT captions that show the speaker's name during each turn."""

import html
from pathlib import Path

from asdtool.formats.fields import encode_speaker_names, mark_visibility
from asdtool.result import Result
from asdtool.utils.text import sanitize_name, write_text


def write_webvtt(result: Result, path: Path) -> None:
    """Write one cue for each turn of `result` to `path`."""
    names = encode_speaker_names(result, escape_vtt_text)
    cues = [
        f"\n{format_vtt_timing(turn.start, turn.end)}\n"
        f"<v {names[turn.person]}>{mark_visibility(names[turn.person], turn)}</v>\n"
        for turn in sorted(result.turns)
    ]
    write_text(path, ["WEBVTT\n", *cues])


def escape_vtt_text(text: str) -> str:
    """Escape the markup in `text`, and collapse whitespace as parsers do within a voice tag."""
    return html.escape(" ".join(sanitize_name(text).split()), quote=False)


def format_vtt_timing(start: float, end: float) -> str:
    """Return the timing line of a cue from `start` to `end`, in seconds.

    >>> format_vtt_timing(1.5, 3725)
    '00:00:01.500 --> 01:02:05.000'
    """
    return f"{_format_timestamp(start)} --> {_format_timestamp(end)}"


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
