"""Line-oriented transcripts: tables, console output, SBV, LRC and Audacity labels."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import dropwhile, product
from pathlib import Path

from asdtool.errors import InputError
from asdtool.formats.transcripts.cues import (
    Cue,
    build_segments,
    convert_milliseconds,
    describe_timing_errors,
    find_speaker_prefixes,
    has_possible_milliseconds,
)
from asdtool.formats.transcripts.transcript import Transcript
from asdtool.timebase import parse_timestamp
from asdtool.utils.table import normalize_keyword

_TIMESTAMP = r"\d{1,4}:[\d:]{2,5}(?:[.,]\d{1,6})?"
_DECIMAL = r"\d{1,9}[.,]\d{1,20}"
_LINE_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"\[(?P<start>[\d.]{1,12})s *-> *(?P<end>[\d.]{1,12})s\](?P<text>.*)",  # faster-whisper
        # The console output of Whisper and whisper.cpp.
        r"\[(?P<start>[^\s\]]{1,20}) *-+> *(?P<end>[^\s\]]{1,20})\](?P<text>.*)",
        r"(?P<start>\d+:\d+:[\d.]{1,9}),(?P<end>\d+:\d+:[\d.]{1,9})(?P<text>)",  # YouTube's SBV
        rf"(?P<start>{_DECIMAL})\t(?P<end>{_DECIMAL})\t(?P<text>.*)",  # Audacity's labels
        rf"\[(?P<start>{_TIMESTAMP})\](?P<text>.*)",  # LRC
        rf"(?P<start>{_TIMESTAMP})(?P<text>(?:\s.*)?)",  # copied from YouTube's page
    )
]
_REQUIRED_COLUMNS = {"start", "end", "text"}
_LRC_TAG = re.compile(r"\[[a-z]{2,6}:[^\]]*\]")
_ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")
_DETECTION_CHARACTER_COUNT = 20_000
_MAX_LINES_PER_ROW = 100


def parse_timed_lines(text: str, path: Path) -> Transcript:
    """Parse `text`, the content of `path`, as a table with a header or else as lines with times.

    Raises:
        InputError: There is no header, and no pattern matches a quarter of the first lines.
    """
    first_lines = [line for _, line in _iter_lines(text[:_DETECTION_CHARACTER_COUNT])]
    for line, delimiter in product(first_lines, "\t,;"):
        if _REQUIRED_COLUMNS.issubset(map(normalize_keyword, _split_fields(line, delimiter))):
            cues, may_be_milliseconds = _parse_table_cues(text, line, delimiter)
            break
    else:
        pattern, may_be_milliseconds = _detect_line_pattern(first_lines, path), False
        cues = _parse_line_cues(text, pattern)
    prefixes = find_speaker_prefixes([cue.text for cue in cues])
    cues = [
        cue._replace(text=cue.text.removeprefix(prefix.text), speaker=cue.speaker or prefix.name)
        for cue, prefix in zip(cues, prefixes, strict=True)
    ]

    def build_transcript(cues: list[Cue]) -> Transcript:
        warnings = describe_timing_errors(cues, path)
        return Transcript(path=path, segments=build_segments(cues), warnings=warnings)

    transcript = build_transcript(cues)
    if not may_be_milliseconds:
        return transcript
    return replace(build_transcript(list(map(convert_milliseconds, cues))), in_seconds=transcript)


def _iter_lines(text: str) -> Iterator[tuple[str, str]]:
    """Yield the location and the content of each line that has more than delimiters."""
    lines = _ANSI_COLOR.sub("", text).replace("\xa0", " ").split("\n")
    for line_number, line in enumerate(lines, 1):
        if line.strip(" \t,;"):
            yield f"line {line_number}", line


def _detect_line_pattern(first_lines: list[str], path: Path) -> re.Pattern[str]:
    match_counts = [
        sum(bool(pattern.fullmatch(line.strip())) for line in first_lines)
        for pattern in _LINE_PATTERNS
    ]
    if 4 * max(match_counts) < max(len(first_lines), 1):
        raise InputError(
            f"{path}: not a transcript with times. Give SRT, WebVTT, a speech recogniser's JSON, "
            "or a table with the columns start, end and text."
        )
    return _LINE_PATTERNS[match_counts.index(max(match_counts))]


def _parse_line_cues(text: str, pattern: re.Pattern[str]) -> list[Cue]:
    """Start a cue at each line that matches `pattern`. Any other line continues the last cue."""
    cues: list[tuple[Cue, list[str]]] = []
    for location, line in _iter_lines(text):
        if match := pattern.fullmatch(line.strip()):
            end = _parse_time(match["end"]) if "end" in pattern.groupindex else None
            cues.append((Cue(location, _parse_time(match["start"]), end, ""), [match["text"]]))
        elif cues:
            cues[-1][1].append(line)
        elif not _LRC_TAG.fullmatch(line):
            cues.append((Cue(location, math.nan, None, ""), [line]))
    return [cue._replace(text=" ".join(lines).strip()) for cue, lines in cues]


def _parse_table_cues(text: str, header: str, delimiter: str) -> tuple[list[Cue], bool]:
    """Return the rows below `header`, and whether their times could be whole milliseconds."""
    headings = _split_fields(header.rstrip(f" {delimiter}"), delimiter)
    columns, last_index = [normalize_keyword(heading) for heading in headings], len(headings) - 1

    def parse_row(line: str) -> dict[str, str]:
        fields = _split_fields(line, delimiter)
        # Surplus fields come from unquoted delimiters in the text.
        fields[last_index:] = [delimiter.join(fields[last_index:]).rstrip(delimiter)]
        return defaultdict(str, zip(columns, fields, strict=False))

    def has_times(line: str) -> bool:
        row = parse_row(line)
        return not math.isnan(_parse_time(row["start"]) + _parse_time(row["end"]))

    lines = list(dropwhile(lambda item: item[1] != header, _iter_lines(text)))
    cues, has_timestamps = [], False
    for location, line in _join_quoted_lines(lines, delimiter, has_times):
        row = parse_row(line)
        start, end = _parse_time(row["start"]), _parse_time(row["end"])
        has_timestamps |= ":" in row["start"] and not math.isnan(start)
        if line != header:
            cue_text = line if math.isnan(start) and math.isnan(end) else row["text"]
            cues.append(Cue(location, start, end, cue_text.strip(), speaker=row["speaker"]))
    return cues, not has_timestamps and has_possible_milliseconds(cues)


def _join_quoted_lines(
    lines: list[tuple[str, str]], delimiter: str, has_times: Callable[[str], bool]
) -> Iterator[tuple[str, str]]:
    """Yield each row's location and text, joining the lines of a quoted field with line breaks.

    Whisper does no quoting, so a row's unbalanced quote must not consume the next row.
    """
    index = 0
    while index < len(lines):
        location, row = lines[index]
        index += 1
        if _parse_csv_row(row, delimiter) is None:
            joined_row = row
            for line_count, (_, line) in enumerate(lines[index : index + _MAX_LINES_PER_ROW], 1):
                if has_times(row) and has_times(line):
                    break
                joined_row += f" {line}"
                if _parse_csv_row(joined_row, delimiter) is not None:
                    row, index = joined_row, index + line_count
                    break
        yield location, row


def _split_fields(line: str, delimiter: str) -> list[str]:
    return _parse_csv_row(line, delimiter) or line.split(delimiter)


def _parse_csv_row(line: str, delimiter: str) -> list[str] | None:
    """Return the fields of `line`, or None if its quoting is invalid."""
    try:
        escaped = line.replace('\\"', '""')  # some whisper.cpp releases escape with a backslash
        return next(csv.reader([escaped], delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        return None


def _parse_time(text: str) -> float:
    try:
        return float("".join(text.split()).replace(",", "."))
    except ValueError:
        return parse_timestamp(text)
