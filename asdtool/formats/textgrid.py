"""Praat's TextGrid format, with one tier per speaker."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

lazy from praatio.textgrid import IntervalTier, Textgrid

from asdtool.errors import ParseError
from asdtool.formats.fields import TurnRecord
from asdtool.formats.tiers import Annotation, build_tiers, extract_tier_turns
from asdtool.result import Result
from asdtool.timeline.attribution import Segment

PRAAT_SIGNATURE = re.compile(r'\s*(File type\s*=\s*)?"(ooTextFile|Praat chronological)')
# Each of Praat's text formats is a sequence of strings and numbers. The unnamed alternatives match
# the comments, indices and keys between them, which carry no data.
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"]++|"")*+")|![^\n]*|\[[^\]\n]{0,20}\]
    |=[ \t]*+(?P<assigned>[^\s"]+)|(?P<number>[-+.\d]\S*)|[^\s="\[]+|(?P<unclosed>")""",
    re.VERBOSE,
)


class _Tier(NamedTuple):
    name: str
    has_intervals: bool  # False for a point tier
    annotations: list[tuple[int, Annotation]]  # with their line numbers


def write_textgrid(result: Result, path: Path, segments: Sequence[Segment] = ()) -> None:
    """Write the turns of `result` and the words of `segments` to `path`, in the long format."""
    tiers = build_tiers(result, segments)
    end = max([result.source.end, *(item.end for tier in tiers.values() for item in tier)])
    # Start at zero even for a partial analysis, so that Praat aligns it with the whole recording.
    textgrid = Textgrid(0, end)
    for name, annotations in tiers.items():
        textgrid.addTier(IntervalTier(name, list(map(tuple, annotations)), 0, end))
    textgrid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def parse_textgrid(text: str, path: Path) -> list[TurnRecord]:
    """Parse `text`, the content of `path`, in the long, short or chronological format.

    Each interval with a non-empty label is a turn. praatio's parser is not used, because its errors
    have no line number and it truncates a tier at a label such as `item [1]`.

    Raises:
        ParseError: The text is not a complete TextGrid.
    """
    if not PRAAT_SIGNATURE.match(text):
        raise ParseError(path, 1, 'not a TextGrid in text form: it lacks File type = "ooTextFile"')
    reader = _TokenReader(text, path)
    is_chronological = "chronological" in reader.read_string("the file's type")
    if not is_chronological and reader.read_string("the object's class") != "TextGrid":
        raise ParseError(path, reader.line_number, "this Praat file is not a TextGrid")
    reader.skip_time_range()

    tiers = []
    for _ in range(reader.read_count("the number of tiers")):
        tier_class = reader.read_string("a tier's class")
        if tier_class not in ("IntervalTier", "TextTier"):
            raise reader.make_error("a tier's class", tier_class)
        tier = _Tier(reader.read_string("a tier's name"), tier_class == "IntervalTier", [])
        tiers.append(tier)
        reader.skip_time_range()
        for _ in range(0 if is_chronological else reader.read_count("the tier's size")):
            _read_entry(reader, tier)
    while not reader.is_at_end:
        if not is_chronological:
            cause = "the file has more entries than its size fields declare"
            raise ParseError(path, reader.next_line_number, cause)
        if not 0 < (tier_number := reader.read_count("a tier's number")) <= len(tiers):
            raise ParseError(path, reader.line_number, f"there is no tier {tier_number}")
        _read_entry(reader, tiers[tier_number - 1])
    return [*extract_tier_turns(tier.name, tier.annotations) for tier in tiers]


def _read_entry(reader: _TokenReader, tier: _Tier) -> None:
    """Read one interval or point, and append it to `tier` if it is a labelled interval."""
    start, line_number = reader.read_number("a time in seconds"), reader.line_number
    end = reader.read_number("an interval's end in seconds") if tier.has_intervals else None
    label = reader.read_string("a label in quotes").strip()
    if label and end is not None:
        tier.annotations.append((line_number, Annotation(start, end, label)))


class _TokenReader:
    """Reads a TextGrid's values in sequence. Each `expected` describes a value for `ParseError`.

    Attributes:
        line_number: The line of the value that was read last.
    """

    def __init__(self, text: str, path: Path) -> None:
        self._text, self._path = text, path
        self._tokens = (token for token in _TOKEN.finditer(text) if token.lastgroup)
        self._next_token = next(self._tokens, None)
        self._position = 0
        self.line_number = 1

    @property
    def is_at_end(self) -> bool:
        return self._next_token is None

    @property
    def next_line_number(self) -> int:
        stop = len(self._text.rstrip()) if self._next_token is None else self._next_token.start()
        return self.line_number + self._text.count("\n", self._position, stop)

    def read_string(self, expected: str) -> str:
        value = self._read_token(expected)
        if len(value) < 2 or value[0] != '"':
            raise self.make_error(expected, value)
        return value[1:-1].replace('""', '"')

    def read_number(self, expected: str) -> float:
        value = self._read_token(expected)
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.make_error(expected, value)
        return number

    def read_count(self, expected: str) -> int:
        value = self._read_token(expected)
        if not value.isdecimal() or len(value) > 9:
            raise self.make_error(expected, value)
        return int(value)

    def skip_time_range(self) -> None:
        self.read_number("a start in seconds")
        self.read_number("an end in seconds")

    def make_error(self, expected: str, value: str) -> ParseError:
        return ParseError(self._path, self.line_number, f"expected {expected}, not {value!r:.40}")

    def _read_token(self, expected: str) -> str:
        token, self.line_number = self._next_token, self.next_line_number
        if token is None:
            cause = f"expected {expected}, not the end of the file"
            raise ParseError(self._path, self.line_number, cause)
        self._position, self._next_token = token.start(), next(self._tokens, None)
        return token[token.lastgroup or 0]
