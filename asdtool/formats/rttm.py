"""RTTM, which lists speaker turns, and UEM, which lists the regions to score."""

import io
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

from asdtool.errors import InputError, ParseError
from asdtool.formats.fields import TurnRecord, encode_speaker_names
from asdtool.intervals import Interval, Turn
from asdtool.result import Result
from asdtool.timebase import FRAME_TIME_DECIMALS
from asdtool.utils.text import (
    TIMELINE_FILE,
    normalize_unicode,
    read_text,
    sanitize_name,
    write_text,
)

logger = logging.getLogger(__name__)

# What diarizers write as the file id of audio that they got from memory or a temporary file.
_PLACEHOLDER_FILE_ID = re.compile(r"<NA>|audio|waveform|stream|tmp\w+", re.IGNORECASE)
# pyannote reads RTTM with pandas, which parses these as missing values.
_MISSING_VALUE = re.compile(r"-?nan|#?n/?a|<na>|null|none|-?1\.#(ind|qnan)", re.IGNORECASE)
# The record types other than SPEAKER, none of which describes a turn.
_IGNORED_RECORD_TYPE = re.compile(
    r"SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P"
)
_CONFIDENCE = re.compile(r"<NA>|N/?A|[-+.\de]+\*?|", re.IGNORECASE)
_LINE_SYNTAX = "SPEAKER file 1 onset duration <NA> <NA> name <NA> <NA>"


def encode_rttm_field(text: str) -> str:
    """Replace whitespace with `_`, and prefix `_` if pandas would see a quote or a missing value.

    >>> encode_rttm_field("Ada L"), encode_rttm_field("NA")
    ('Ada_L', '_NA')
    """
    field = "_".join(sanitize_name(text).split())
    return f"_{field}" if field.startswith('"') or _MISSING_VALUE.fullmatch(field) else field


def decode_rttm_field(field: str) -> str:
    """Remove the prefix that `encode_rttm_field` added. Whitespace cannot be restored."""
    is_prefixed = len(field) > 1 and field[0] == "_" and field == encode_rttm_field(field[1:])
    return field[1:] if is_prefixed else field


def get_file_id(video: Path) -> str:
    """Return the RTTM file id of `video`: its stem, encoded as one field."""
    return encode_rttm_field(video.stem)


def list_recording_names(video: Path) -> list[str]:
    """Return the names by which a label file can refer to `video`, in order of priority."""
    names = video.name, video.stem, get_file_id(video)
    return [*names, *map(normalize_unicode, names)]


def write_rttm(result: Result, path: Path) -> None:
    """Write the turns of `result` to `path`, in time order."""
    names = encode_speaker_names(result, encode_rttm_field)
    file_id = encode_rttm_field(result.source.recording_id or result.source.path.stem)
    lines = (
        f"SPEAKER {file_id} 1 {turn.start:.3f} {turn.end - turn.start:.3f} "
        f"<NA> <NA> {names[turn.person]} <NA> <NA>\n"
        for turn in sorted(result.turns)
    )
    write_text(path, lines)


def parse_rttm(text: str, path: Path) -> Iterator[TurnRecord]:
    """Yield the SPEAKER records in `text`, the content of `path`, or raise `ParseError`."""
    for line_number, fields in _iter_records(text):
        record_type = fields[0].upper()
        if _IGNORED_RECORD_TYPE.fullmatch(record_type):
            continue
        if record_type != "SPEAKER" or len(fields) < 8:
            raise ParseError(path, line_number, f"not an RTTM line. Expected: {_LINE_SYNTAX}")
        if len(fields) > 10 or not _CONFIDENCE.fullmatch("".join(fields[8:9])):
            cause = "too many fields. Write any space in a file's or speaker's name as _"
            raise ParseError(path, line_number, cause)
        if fields[7] == "<NA>":
            cause = f"the eighth field must name the speaker: {_LINE_SYNTAX}"
            raise ParseError(path, line_number, cause)
        start, end = _parse_record_times(fields, path, line_number)
        yield TurnRecord(line_number, start, end, person=fields[7], recording=fields[1])


def read_unscored_regions(path: Path) -> dict[str, list[Interval]]:
    """Return the regions of the NOSCORE records in `path` by file id, or raise `ParseError`."""
    regions_by_id: dict[str, list[Interval]] = {}
    for line_number, fields in _iter_records(read_text(path, TIMELINE_FILE)):
        if fields[0].upper() == "NOSCORE":
            if len(fields) < 5:
                raise ParseError(path, line_number, "expected: NOSCORE file 1 onset duration")
            region = _parse_record_times(fields, path, line_number)
            regions_by_id.setdefault(fields[1], []).append(region)
    return regions_by_id


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """Return the sorted turns in `path` by file id, without those of zero duration."""
    turns_by_id: dict[str, list[Turn]] = {}
    for record in parse_rttm(read_text(path, TIMELINE_FILE), path):
        turns = turns_by_id.setdefault(record.recording, [])
        if record.end > record.start:
            turns.append(Turn(record.start, record.end, record.person))
    return {file_id: sorted(turns) for file_id, turns in turns_by_id.items()}


def read_diarization(path: Path, video: Path, recording_id: str | None = None) -> list[Turn]:
    """Return the sorted turns of `video` from an external diarizer's RTTM file at `path`.

    A file with one recording may have any file id. One that names another file logs a warning.
    `recording_id` is the video's `Source.recording_id`.

    Raises:
        InputError: The file is invalid or empty, or none of its several recordings is `video`.
    """
    turns_by_id = read_rttm(path)
    if not turns_by_id:
        raise InputError(f"{path}: it has no SPEAKER lines.")
    for name in [encode_rttm_field(recording_id or video.name), *list_recording_names(video)]:
        if name in turns_by_id:
            return turns_by_id[name]
    first_id = next(iter(turns_by_id))
    if len(turns_by_id) > 1:
        raise InputError(
            f"{path}: none of its {len(turns_by_id)} recordings is called {get_file_id(video)}. "
            f"The first is {first_id}."
        )
    if not _PLACEHOLDER_FILE_ID.fullmatch(first_id):
        logger.warning(
            "%s: the turns are those of %s, and are used for %s.", path, first_id, video.name
        )
    return turns_by_id[first_id]


def read_uem(path: Path) -> dict[str, list[Interval]]:
    """Return the sorted regions in `path` by file id, or raise `ParseError` at an invalid line."""
    regions_by_id: dict[str, list[Interval]] = {}
    for line_number, fields in _iter_records(read_text(path, TIMELINE_FILE)):
        if len(fields) != 4:
            raise ParseError(path, line_number, "not a UEM line. Expected: file 1 start end")
        start = _parse_seconds(fields[2], "start", path, line_number)
        end = _parse_seconds(fields[3], "end", path, line_number)
        if end < start:
            raise ParseError(path, line_number, f"the end ({end}) is before the start ({start})")
        regions_by_id.setdefault(fields[0], []).append(Interval(start, end))
    return {file_id: sorted(regions) for file_id, regions in regions_by_id.items()}


def _iter_records(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the NFC fields of each line that is neither blank nor a comment."""
    for line_number, line in enumerate(io.StringIO(normalize_unicode(text)), 1):
        # Concatenated files have a byte order mark at the start of each part.
        fields = line.lstrip("\ufeff").split(maxsplit=10)
        if fields and not fields[0].startswith((";", "#")):
            yield line_number, fields


def _parse_record_times(fields: list[str], path: Path, line_number: int) -> Interval:
    onset = _parse_seconds(fields[3], "onset", path, line_number)
    duration = _parse_seconds(fields[4], "duration", path, line_number)
    return Interval(onset, round(onset + duration, FRAME_TIME_DECIMALS))


def _parse_seconds(field: str, field_name: str, path: Path, line_number: int) -> float:
    try:
        seconds = float(field)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        cause = f"the {field_name} must be seconds, such as 12.5, not {field!r:.40}"
        raise ParseError(path, line_number, cause)
    return seconds
