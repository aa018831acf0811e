"""The table of output formats.

The CLI imports this module at start-up, so each writer is imported only when it is first used.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from asdtool.utils.environment import import_extra
lazy from asdtool.formats.ava_predictions import write_ava_predictions
lazy from asdtool.formats.eaf import write_eaf
lazy from asdtool.formats.fcp_xml import write_fcp_xml
lazy from asdtool.formats.frames_csv import write_frames_csv
lazy from asdtool.formats.otio import write_otio
lazy from asdtool.formats.result_json import write_result_json
lazy from asdtool.formats.rttm import write_rttm
lazy from asdtool.formats.textgrid import write_textgrid
lazy from asdtool.formats.turns_csv import write_turns_csv
lazy from asdtool.formats.webvtt import write_webvtt
lazy from asdtool.result import Result
lazy from asdtool.timeline.attribution import Segment


@dataclass(frozen=True)
class OutputFormat:
    """A file format in which a result can be written.

    Attributes:
        suffix: What follows `talk.asd` in the file name.
        get_writer: Returns the function `writer(result, path)`. The indirection defers the lazy
            import, which any reference to the writer's name resolves.
        dependencies: The optional modules that the writer needs.
        extra: The name of asdtool's extra that installs `dependencies`.
        includes_transcript: Whether the writer takes transcript segments as a third argument.
    """

    suffix: str
    get_writer: Callable[[], Callable[..., None]]
    dependencies: tuple[str, ...] = ()
    extra: str = ""
    includes_transcript: bool = False

    def check_dependencies(self) -> None:
        """Raise `AsdError` if an optional dependency is missing. Call it before long work."""
        for module_name in self.dependencies:
            import_extra(module_name, self.extra)

    def write(self, result: Result, path: Path, segments: Sequence[Segment] = ()) -> None:
        """Write `result` in this format.

        Args:
            result: The result to write.
            path: A path in the file's final directory, because links to the video are relative.
            segments: A transcript with speakers. Ignored unless `includes_transcript`.
        """
        self.check_dependencies()
        if self.includes_transcript:
            self.get_writer()(result, path, segments)
        else:
            self.get_writer()(result, path)


FORMATS = {
    "csv": OutputFormat(".csv", lambda: write_frames_csv),
    "json": OutputFormat(".json", lambda: write_result_json),
    "rttm": OutputFormat(".rttm", lambda: write_rttm),
    "turns": OutputFormat(".turns.csv", lambda: write_turns_csv),
    "vtt": OutputFormat(".vtt", lambda: write_webvtt),
    "textgrid": OutputFormat(
        ".TextGrid",
        lambda: write_textgrid,
        dependencies=("praatio.textgrid",),
        extra="formats",
        includes_transcript=True,
    ),
    "eaf": OutputFormat(
        ".eaf",
        lambda: write_eaf,
        dependencies=("pympi.Elan",),
        extra="formats",
        includes_transcript=True,
    ),
    "otio": OutputFormat(
        ".otio", lambda: write_otio, dependencies=("opentimelineio",), extra="otio"
    ),
    "fcp": OutputFormat(".xml", lambda: write_fcp_xml),
    "ava": OutputFormat(".ava.csv", lambda: write_ava_predictions),
}
DEFAULT_FORMATS = ("csv", "json", "rttm")

# The suffix of each format to which any transcript converts. Plain `.vtt` is the file of turns.
TRANSCRIPT_FORMATS = {"srt": ".srt", "vtt": ".transcript.vtt", "txt": ".txt"}
# Only a transcript that was read from JSON can be written as JSON.
TRANSCRIPT_SUFFIXES = TRANSCRIPT_FORMATS | {"json": ".transcript.json"}
