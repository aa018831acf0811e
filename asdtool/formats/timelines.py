"""Format detection and validation for timelines: RTTM, TextGrid, EAF and the turns CSV."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from asdtool.errors import InputError, ParseError
from asdtool.formats.eaf import XML_SIGNATURE, parse_eaf
from asdtool.formats.fields import (
    NameEncoder,
    TurnRecord,
    encode_speaker_names,
    escape_csv_formula,
    unescape_csv_formula,
)
from asdtool.formats.rttm import (
    decode_rttm_field,
    encode_rttm_field,
    list_recording_names,
    parse_rttm,
)
from asdtool.formats.textgrid import PRAAT_SIGNATURE, parse_textgrid
from asdtool.formats.tiers import encode_tier_name
from asdtool.formats.turns_csv import is_turns_csv, parse_turns_csv
from asdtool.intervals import Turn
from asdtool.result import Result
from asdtool.timebase import FRAME_TIME_DECIMALS
from asdtool.utils.text import TIMELINE_FILE, normalize_name, normalize_unicode, read_text

logger = logging.getLogger(__name__)

TIMELINE_SUFFIXES = (".rttm", ".csv", ".tsv", ".textgrid", ".eaf")

_RTTM_LINE = re.compile(r"^(SPEAKER|SPKR-INFO)[ \t]+\S+[ \t]+\S+[ \t]+(\d|<NA>)", re.MULTILINE)
_DETECTION_CHARACTER_COUNT = 10_000
_MAX_OVERRUN_SECONDS = 1.0  # Praat and ELAN measure a recording's duration slightly differently


class _NameCodec(NamedTuple):
    """How a format escapes speaker names, and the part of that escaping that can be inverted."""

    encode: NameEncoder
    decode: Callable[[str], str]


_TIER_CODEC = _NameCodec(encode_tier_name, str)
_RTTM_CODEC = _NameCodec(encode_rttm_field, decode_rttm_field)
_CSV_CODEC = _NameCodec(escape_csv_formula, unescape_csv_formula)


def is_timeline(path: Path) -> bool:
    """Return whether `path` is an existing RTTM, TextGrid, EAF or turns CSV file."""
    suffix = path.suffix.lower()
    return path.is_file() and (suffix in (".rttm", ".textgrid", ".eaf") or is_turns_csv(path))


def read_timeline(path: Path, video: Path, original: Result | None = None) -> list[Turn]:
    """Read the turns of one video, detecting the format from the content.

    Args:
        path: The timeline file.
        video: Selects the recording by name. A file with one recording may use any name.
        original: The result that the file was written from, if known. It restores the speaker names
            that the format escaped, and its duration limits the turns.

    Returns:
        The sorted turns, without those of zero duration.

    Raises:
        InputError: The file or a turn is invalid, none of several recordings is `video`, or an
            empty RTTM file would erase the turns of `original`.
    """
    records, codec = _read_records(path)
    records = _select_recording(records, path, video)
    if original is None:
        return _build_turns(records, codec, {})
    # RTTM has no header, so an empty timeline is indistinguishable from a failed write.
    if codec is _RTTM_CODEC and not records and original.turns:
        raise InputError(f"{path}: it has no SPEAKER lines, so it would erase every turn.")
    # The recording's duration is known only if it was analysed to its end.
    if original.settings.end is None and not original.source.damage:
        _check_duration(records, original, path)
    names = encode_speaker_names(original, codec.encode)
    return _build_turns(records, codec, {name: person for person, name in names.items()})


def read_timelines(path: Path) -> dict[str, list[Turn]]:
    """Return the sorted turns in `path` by recording name, which is "" if the file gives none."""
    records, codec = _read_records(path)
    groups = _group_by_recording(records, path)
    return {recording: _build_turns(group, codec, {}) for recording, group in groups.items()}


def _read_records(path: Path) -> tuple[list[TurnRecord], _NameCodec]:
    text, suffix = read_text(path, TIMELINE_FILE), path.suffix.lower()
    if PRAAT_SIGNATURE.match(text) or suffix == ".textgrid":
        records, codec = parse_textgrid(text, path), _TIER_CODEC
    elif XML_SIGNATURE.match(text) or suffix == ".eaf":
        records, codec = parse_eaf(text, path), _TIER_CODEC
    elif suffix == ".rttm" or _RTTM_LINE.search(text, 0, _DETECTION_CHARACTER_COUNT):
        records, codec = list(parse_rttm(text, path)), _RTTM_CODEC
    elif text.strip():
        records, codec = parse_turns_csv(text, path), _CSV_CODEC
    else:
        raise InputError(f"{path}: the file is empty.")
    for line_number, start, end, person, *_ in records:
        if start < 0:
            cause = f"the turn starts before the recording, at {start:g} s"
            raise ParseError(path, line_number, cause)
        if end < start:
            cause = f"the turn ends ({end:g} s) before it starts ({start:g} s)"
            raise ParseError(path, line_number, cause)
        if not normalize_name(person):
            raise ParseError(path, line_number, "the turn's speaker has no name")
    logger.debug("%s: read %d turns.", path, len(records))
    return records, codec


def _group_by_recording(records: list[TurnRecord], path: Path) -> dict[str, list[TurnRecord]]:
    groups = defaultdict(list)
    for record in records:
        groups[normalize_unicode(record.recording)].append(record)
    if "" in groups and len(groups) > 2:
        raise ParseError(path, groups[""][0].line_number, "the row must name its video")
    if "" in groups and len(groups) == 2:  # rows without a video belong to the only named one
        return {max(groups): records}
    return dict(groups)


def _select_recording(records: list[TurnRecord], path: Path, video: Path) -> list[TurnRecord]:
    groups = _group_by_recording(records, path)
    recording = next((name for name in list_recording_names(video) if name in groups), None)
    if recording is not None:
        records = groups.pop(recording)
        if groups:
            logger.warning(
                "%s: only the turns of %s are used, not those of other recordings such as %s.",
                path,
                recording,
                next(iter(groups)),
            )
    elif len(groups) > 1:
        raise InputError(
            f"{path}: none of its {len(groups)} recordings is called {video.stem}. "
            f"The first is {next(iter(groups))}."
        )
    elif recording := next(iter(groups), ""):
        logger.warning(
            "%s: the turns are those of %s, and are used for %s.", path, recording, video.name
        )
    return records


def _check_duration(records: list[TurnRecord], original: Result, path: Path) -> None:
    recording_end = max([original.source.end, *(turn.end for turn in original.turns)])
    for record in records:
        if record.end > recording_end + _MAX_OVERRUN_SECONDS:
            cause = (
                f"the turn runs to {record.end:g} s, but {original.source.path.name} ends at "
                f"{recording_end:g} s. Times must be seconds from its start"
            )
            raise ParseError(path, record.line_number, cause)


def _build_turns(
    records: list[TurnRecord], codec: _NameCodec, people_by_name: dict[str, str]
) -> list[Turn]:
    """Return the sorted non-empty turns. `people_by_name` maps encoded names to known people."""
    # Names that normalize alike are one person, unless `people_by_name` distinguishes them.
    people = {normalize_name(name): person for name, person in people_by_name.items()}
    people |= people_by_name
    for name in {record.person for record in records} - people.keys():
        normalized_name = normalize_name(name)
        people[name] = people.get(normalized_name) or codec.decode(normalized_name)
    return sorted(
        Turn(
            round(record.start, FRAME_TIME_DECIMALS),
            round(record.end, FRAME_TIME_DECIMALS),
            people[record.person],
            record.is_visible,
        )
        for record in records
        if record.end > record.start
    )
