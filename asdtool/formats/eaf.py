"""ELAN's annotation format (EAF), with one tier per speaker and a link to the video."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

lazy from pympi import Elan

from asdtool.errors import ParseError
from asdtool.formats.fields import TurnRecord
from asdtool.formats.tiers import (
    UNASSIGNED_WORD_TIER,
    WORD_TIER_SUFFIX,
    Annotation,
    build_tiers,
    extract_tier_turns,
)
from asdtool.result import Result, Source
from asdtool.timeline.attribution import Segment
from asdtool.utils.files import get_relative_path
from asdtool.utils.text import sanitize_name, write_text

XML_SIGNATURE = re.compile(r"\s*<")
# The types that ELAN knows. It plays a file as audio only if its type is audio/x-wav or audio/*.
_MIME_TYPES = {
    ".wav": "audio/x-wav",
    ".mp4": "video/mp4",
    ".m4v": "video/mp4",
    ".mov": "video/quicktime",
    ".mpg": "video/mpeg",
    ".mpeg": "video/mpeg",
}


def write_eaf(result: Result, path: Path, segments: Sequence[Segment] = ()) -> None:
    """Write the turns of `result` and the words of `segments` to `path`."""
    document = Elan.Eaf(author="asdtool")
    document.remove_tier("default")
    # ELAN looks for the file at RELATIVE_MEDIA_URL if there is none at MEDIA_URL.
    link = _get_media_link(result.source.path, path)
    document.add_linked_file(link, relpath=link, mimetype=_get_mime_type(result.source))
    for name, annotations in build_tiers(result, segments).items():
        participant = None if name == UNASSIGNED_WORD_TIER else name.removesuffix(WORD_TIER_SUFFIX)
        document.add_tier(name, part=participant)
        for start, end, label in annotations:
            document.add_annotation(name, round(start * 1000), round(end * 1000), label)
    # pympi's `to_file` would rename an existing file to .bak.
    write_text(path, ['<?xml version="1.0" encoding="UTF-8"?>\n', Elan.to_string(document)])


def _get_media_link(media_path: Path, document_path: Path) -> str:
    """Return the relative path in ELAN's form, which is never percent-encoded."""
    link = get_relative_path(media_path, document_path.parent)
    return sanitize_name(link if link.startswith("../") or Path(link).drive else f"./{link}")


def _get_mime_type(source: Source) -> str:
    media_type = "video" if source.width else "audio"
    mime_type = _MIME_TYPES.get(source.path.suffix.lower(), "")
    return mime_type if mime_type.startswith(media_type) else f"{media_type}/*"


def parse_eaf(text: str, path: Path) -> list[TurnRecord]:
    """Parse `text`, the content of `path`.

    Each annotation on a tier without a parent is a turn, even if its label is empty.

    Raises:
        ParseError: The text is not a valid ELAN document.
    """
    root, line_numbers = _parse_xml(text, path)

    def parse_milliseconds(element: Element, key: str, default: str = "") -> int:
        value = element.get(key, default).strip()
        if not value.removeprefix("-").isdecimal() or len(value) > 12:
            cause = f"{key} must be whole milliseconds, not {value!r:.40}"
            raise ParseError(path, line_numbers[element], cause)
        return int(value)

    for header in root.iterfind("HEADER"):
        if (units := header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
            cause = f"TIME_UNITS must be milliseconds, not {units!r:.40}"
            raise ParseError(path, line_numbers[header], cause)
    # Times are relative to the video's TIME_ORIGIN, which ELAN sets when it synchronizes media.
    descriptors = root.findall("HEADER/MEDIA_DESCRIPTOR")
    descriptors.sort(key=lambda element: not element.get("MIME_TYPE", "").startswith("video"))
    origin_ms = parse_milliseconds(descriptors[0], "TIME_ORIGIN", "0") if descriptors else 0
    slots = {slot.get("TIME_SLOT_ID"): slot for slot in root.iterfind("TIME_ORDER/TIME_SLOT")}

    def resolve_time(element: Element, key: str) -> float:
        if (slot_id := element.get(key, "")) not in slots:
            raise ParseError(path, line_numbers[element], f"there is no time slot {slot_id!r:.40}")
        return (origin_ms + parse_milliseconds(slots[slot_id], "TIME_VALUE")) / 1000

    def parse_annotation(element: Element) -> tuple[int, Annotation]:
        start = resolve_time(element, "TIME_SLOT_REF1")
        end = resolve_time(element, "TIME_SLOT_REF2")
        label = element.findtext("ANNOTATION_VALUE", "")
        return line_numbers[element], Annotation(start, end, label)

    records = []
    for tier in root.iterfind("TIER"):
        if not tier.get("PARENT_REF"):
            elements = tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION")
            records += extract_tier_turns(tier.get("TIER_ID", ""), map(parse_annotation, elements))
    return records


def _parse_xml(text: str, path: Path) -> tuple[Element, dict[Element, int]]:
    """Return the root and each element's line number, which pympi and ElementTree discard."""
    if not XML_SIGNATURE.match(text):
        raise ParseError(path, 1, "not an ELAN document: expected XML")
    parser, builder = expat.ParserCreate(), TreeBuilder()
    line_numbers: dict[Element, int] = {}

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        if not line_numbers and tag != "ANNOTATION_DOCUMENT":
            raise ParseError(path, parser.CurrentLineNumber, "this XML is not an ELAN document")
        line_numbers[builder.start(tag, attributes)] = parser.CurrentLineNumber

    def reject_entity(*_: object) -> None:
        cause = "an ELAN document must not declare entities"
        raise ParseError(path, parser.CurrentLineNumber, cause)

    parser.StartElementHandler, parser.EndElementHandler = start_element, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, reject_entity
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        cause = f"invalid XML: {expat.ErrorString(error.code)}"
        raise ParseError(path, error.lineno, cause) from error
    return builder.close(), line_numbers
