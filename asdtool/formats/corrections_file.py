"""The corrections file that the report saves: JSON Lines, with a header and then corrections."""

from pathlib import Path

import msgspec

from asdtool.corrections.schema import Correction, CorrectionsFile
from asdtool.errors import InputError, ParseError
from asdtool.utils.text import CORRECTIONS_FILE, read_text

FORMAT_VERSION = 1
_ACTIONS = ("rename", "merge", "move", "split", "drop", "assign", "undo")


class _LineType(msgspec.Struct):
    """The keys that distinguish a header, an undo and a correction."""

    format_version: int | None = msgspec.field(default=None, name="asdtool_corrections")
    action: str | None = None


class _Header(msgspec.Struct):
    video: str | None = None
    fingerprint: str | None = None
    report: str | None = None


class _Undo(msgspec.Struct):
    id: str


class _StrictCorrection(Correction, frozen=True, forbid_unknown_fields=True):
    """Rejects unknown keys, because a misspelt `to` would silently assign a turn to nobody."""


def read_corrections_file(path: Path) -> CorrectionsFile:
    """Parse the corrections file at `path`, omitting the corrections that it also undoes.

    Raises:
        InputError: The file is unreadable or empty, or has an invalid line.
    """
    text = read_text(path, CORRECTIONS_FILE)
    if not text.strip():
        raise InputError(f"{path}: the file is empty.")
    header, corrections_by_line, undone_ids = _Header(), {}, set()
    for line_number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            match _parse_line(line):
                case _Header() as new_header:
                    if header.fingerprint not in (None, new_header.fingerprint):
                        raise ValueError("the corrections of a second video begin here")
                    header = new_header
                case _Undo(correction_id):
                    undone_ids.add(correction_id)
                case correction:
                    corrections_by_line[line_number] = correction
        except msgspec.ValidationError as error:
            raise ParseError(path, line_number, str(error)) from error
        except (msgspec.DecodeError, RecursionError) as error:
            cause = "invalid JSON. Each correction must be one JSON object on one line"
            raise ParseError(path, line_number, cause) from error
        except ValueError as error:
            raise ParseError(path, line_number, str(error)) from error
    retained = {
        line_number: correction
        for line_number, correction in corrections_by_line.items()
        if correction.id not in undone_ids
    }
    return CorrectionsFile(
        path, header.video, header.fingerprint, retained, undone_ids, header.report
    )


def _parse_line(line: str) -> _Header | _Undo | Correction:
    match msgspec.json.decode(line, type=_LineType):
        case _LineType(int(version)) if version > FORMAT_VERSION:
            raise ValueError(
                f"format version {version} is newer than the supported version {FORMAT_VERSION}. "
                "Upgrade asdtool"
            )
        case _LineType(int()):
            return msgspec.json.decode(line, type=_Header)
        case _LineType(action="undo"):
            return msgspec.json.decode(line, type=_Undo)
        case _LineType(action=action) if action in _ACTIONS:
            correction = msgspec.json.decode(line, type=_StrictCorrection)
            return Correction(**msgspec.structs.asdict(correction))
    raise ValueError(f"`action` must be one of {', '.join(_ACTIONS)}")
