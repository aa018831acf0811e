"""What the formats share: the parsed turn record, and the encoding of names and numbers as text."""

import re
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from asdtool.intervals import Turn
from asdtool.result import OFFSCREEN, Result
from asdtool.utils.text import sanitize_name

NOT_VISIBLE_MARKER = "(not seen)"
_FORMULA_PREFIXES = ("=", "+", "-", "@")

type NameEncoder = Callable[[str], str]


class TurnRecord(NamedTuple):
    """A turn as parsed from a timeline file, before validation. Times are seconds."""

    line_number: int
    start: float
    end: float
    person: str
    is_visible: bool = True
    recording: str = ""  # empty if the file does not name the recording


def escape_csv_formula(text: str) -> str:
    """Sanitize `text`, and prefix an apostrophe if a spreadsheet would evaluate it as a formula."""
    text = sanitize_name(text)
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def unescape_csv_formula(text: str) -> str:
    """Remove the apostrophe that `escape_csv_formula` added to `text`, if any."""
    return text[1:] if text[:1] == "'" and text.startswith(_FORMULA_PREFIXES, 1) else text


def format_csv_field(text: str) -> str:
    """Apply `escape_csv_formula` to `text`, and quote it if it contains a quote or a delimiter."""
    text = escape_csv_formula(text)
    # In many locales, spreadsheets split fields at semicolons.
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",;]', text) else text


def encode_speaker_names(
    result: Result, encode_name: NameEncoder = sanitize_name
) -> dict[str, str]:
    """Encode the names in `result` with `encode_name`, and resolve collisions with a number.

    Returns:
        The unique encoded name of each person. Visible people come first, in order of appearance,
        then identified off-screen speakers, and `OFFSCREEN` last.
    """
    speakers = sorted(result.speakers, key=lambda person: person == OFFSCREEN)
    names = {person: encode_name(person) for person in [*result.people, *speakers]}
    used_names = {OFFSCREEN} | {person for person, name in names.items() if name == person}
    for person, name in names.items():
        if name != person:
            numbered_names = (encode_name(f"{person}_{number}") for number in count(2))
            while name in used_names:
                name = next(numbered_names)
            names[person] = name
            used_names.add(name)
    return names


def mark_visibility(label: str, turn: Turn) -> str:
    """Append `NOT_VISIBLE_MARKER` to `label` if the speaker of `turn` is not visibly speaking."""
    return label if turn.seen else f"{label} {NOT_VISIBLE_MARKER}"


def format_json_array(values: np.ndarray, decimals: int) -> str:
    """Return `values`, rounded to `decimals`, as a compact JSON array."""
    rounded = values.astype(np.float64).round(decimals) + 0.0  # adding zero turns -0.0 into 0.0
    return msgspec.json.encode(rounded.tolist()).decode()


def format_csv_numbers(values: np.ndarray, decimals: int) -> list[str]:
    """Return one comma-separated string per row of non-empty (rows,) or (rows, columns) `values`.

    >>> format_csv_numbers(np.array([[1.26, 2], [3, -0.01]]), decimals=1)
    ['1.3,2.0', '3.0,0.0']
    """
    text = format_json_array(values, decimals)
    return text[1:-1].split(",") if values.ndim == 1 else text[2:-2].split("],[")
