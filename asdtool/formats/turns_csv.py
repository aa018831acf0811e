"""The turns CSV, with one row for each turn, for editing in a spreadsheet."""

import io
import logging
from pathlib import Path

import numpy as np

from asdtool.formats.fields import (
    TurnRecord,
    encode_speaker_names,
    escape_csv_formula,
    format_csv_field,
    unescape_csv_formula,
)
from asdtool.result import Result
from asdtool.utils.table import BOOLEAN_VALUES, TableSchema, has_header, parse_table
from asdtool.utils.text import write_text

logger = logging.getLogger(__name__)

_DURATION_TOLERANCE_SECONDS = 0.02  # a spreadsheet that shows two decimals also saves only two
_ALIASES_BY_COLUMN = {
    "start": ("begin", "onset", "start_time", "begin_time", "start_seconds", "start_(s)"),
    "end": ("stop", "end_time", "end_seconds", "end_(s)"),
    "person": ("speaker",),
}
_SCHEMA = TableSchema(
    columns=("start", "end", "duration", "person", "seen", "video"),
    numeric_columns=("start", "end", "duration"),
    text_columns=("person", "seen", "video"),
    optional_columns=("duration", "seen", "video"),
    aliases={alias: name for name, aliases in _ALIASES_BY_COLUMN.items() for alias in aliases},
    matches_row=lambda _: False,  # without a header, the second column could be end or duration
    allows_timestamps=True,
)


def write_turns_csv(result: Result, path: Path) -> None:
    """Write the turns of `result` to `path`, in time order."""
    names = encode_speaker_names(result, escape_csv_formula)
    video_field = format_csv_field(result.source.path.name)
    rows = [
        f"{turn.start:.3f},{turn.end:.3f},{turn.end - turn.start:.3f},"
        f"{format_csv_field(names[turn.person])},{turn.seen:d},{video_field}\n"
        for turn in sorted(result.turns)
    ]
    write_text(path, [",".join(_SCHEMA.columns) + "\n", *rows])


def is_turns_csv(path: Path) -> bool:
    """Return whether `path` is named `*.turns.csv`, or is a CSV or TSV with a header for turns."""
    name = path.name.lower()
    return name.endswith(".turns.csv") or (
        name.endswith((".csv", ".tsv")) and has_header(path, _SCHEMA)
    )


def parse_turns_csv(text: str, path: Path) -> list[TurnRecord]:
    """Parse `text`, the content of `path`. Its header must name start, end and person.

    Raises:
        InputError: The header is missing, or a row is invalid.
    """
    description = "a table of turns under the header start,end,person"
    table = parse_table(io.StringIO(text), path, [_SCHEMA], description)
    starts, ends = table.numeric_columns["start"], table.numeric_columns["end"]
    durations = table.numeric_columns.get("duration", np.nan)
    is_inconsistent = np.abs(ends - starts - durations) > _DURATION_TOLERANCE_SECONDS
    if is_inconsistent.any():
        logger.warning(
            "%s, line %s: the duration does not equal end - start. Only start and end are used.",
            path,
            table.line_numbers[is_inconsistent.argmax()],
        )
    is_visible = np.ones(table.row_count, bool)
    if "seen" in table.text_columns:
        is_visible = table.parse_booleans("seen", BOOLEAN_VALUES | {"": True})
    return list(
        map(
            TurnRecord,
            table.line_numbers.tolist(),
            starts.tolist(),
            ends.tolist(),
            table.get_strings("person"),
            is_visible.tolist(),
            map(unescape_csv_formula, table.get_strings("video")),
            strict=True,
        )
    )
