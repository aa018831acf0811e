"""Reading and writing text files, with a size limit for each file type, and sanitizing names."""

import io
import re
import unicodedata
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

lazy import webencodings

from asdtool.errors import InputError, ParseError

_MEGABYTE = 1_000_000
# Line breaks, control characters, and the code points that are invalid in XML or UTF-8.
_UNSAFE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# They come with pasted text. The joiners U+200C and U+200D are not among them: they are spelling.
_ZERO_WIDTH_SPACES = re.compile("[\u200b\u2060\ufeff]")


class TextFileType(NamedTuple):
    """A type of text file: its description in error messages, and its size limit."""

    description: str
    max_megabytes: int


TRANSCRIPT_FILE = TextFileType("a transcript", 50)  # one hour with token timestamps is 3 MB
TIMELINE_FILE = TextFileType("a timeline", 50)  # one hour of turns and words is 3 MB as EAF
LABEL_FILE = TextFileType("a label table", 1000)  # AVA's 3.65 million rows are about 500 MB
RESULT_FILE = TextFileType("a result", 500)  # one hour with three faces is 11 MB
CORRECTIONS_FILE = TextFileType("a corrections file", 10)
PATH_LIST_FILE = TextFileType("a list of videos", 100)  # a million paths


def read_text(path: Path, file_type: TextFileType) -> str:
    """Return the whole text of `path`, as `decode_text` decodes it.

    Raises:
        InputError: The file is unreadable, is not text, or exceeds the limit of `file_type`.
    """
    return "".join(_read_blocks(path, file_type))


def read_lines(path: Path, file_type: TextFileType) -> Generator[str]:
    """Yield the lines of `read_text` with their line endings, without loading the whole file.

    Raises:
        InputError: As in `read_text`, or a line is longer than about a million characters.
    """
    remainder, line_count = "", 0
    for block in _read_blocks(path, file_type):
        *lines, remainder = (remainder + block).split("\n")
        line_count += len(lines)
        yield from (f"{line}\n" for line in lines)
        if len(remainder) > _MEGABYTE:
            cause = f"too long for a line of {file_type.description}"
            raise ParseError(path, line_count + 1, cause)
    if remainder:
        yield remainder


def decode_text(file: BinaryIO, source: object, file_type: TextFileType) -> Iterator[str]:
    """Decode `file` as UTF-8, or as UTF-16 if it starts with that byte order mark.

    Args:
        file: A binary stream.
        source: Its name in error messages.
        file_type: Its description and size limit.

    Yields:
        Blocks of text, without the byte order mark and with universal newlines.

    Raises:
        InputError: The stream is not text in those encodings, or exceeds the size limit.
    """
    decoder = webencodings.IncrementalDecoder("utf-8", errors="strict")
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    line_number, size, is_final = 1, 0, False
    while not is_final:
        data = file.read(_MEGABYTE)
        size, is_final = size + len(data), not data
        _check_size(size, source, file_type)  # the size of a pipe is unknown until it is read
        try:
            text = decoder.decode(data, is_final)
        except UnicodeDecodeError as error:
            text = error.object[: error.start].decode(error.encoding) + "\0"
        text = newline_decoder.decode(text, is_final)
        # NUL occurs in media files and in UTF-16 without a byte order mark, but never in text.
        valid_text, nul, _ = text.partition("\0")
        line_number += valid_text.count("\n")
        if nul:
            cause = f"not UTF-8 text. If it is {file_type.description}, save it as UTF-8"
            raise ParseError(source, line_number, cause)
        yield text


def _read_blocks(path: Path, file_type: TextFileType) -> Iterator[str]:
    try:
        _check_size(path.stat().st_size, path, file_type)
        with path.open("rb") as file:
            yield from decode_text(file, path, file_type)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


def _check_size(size: int, source: object, file_type: TextFileType) -> None:
    description, max_megabytes = file_type
    if size > max_megabytes * _MEGABYTE:
        raise InputError(
            f"{source}: too large for {description}: the limit is {max_megabytes:,} MB."
        )


def write_text(path: Path, chunks: Iterable[str]) -> None:
    """Write `chunks` as UTF-8. Surrogates, which undecodable file names contain, become `?`."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(chunks)


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC form. macOS can store file names decomposed."""
    return unicodedata.normalize("NFC", text)


def sanitize_name(name: str) -> str:
    """Replace unsafe characters in `name` with spaces and strip it. An empty name becomes `_`."""
    return _UNSAFE_CHARACTERS.sub(" ", name).strip() or "_"


def normalize_whitespace(text: str) -> str:
    """Strip `text`, and replace each run of whitespace or unsafe characters with one space."""
    return " ".join(_UNSAFE_CHARACTERS.sub(" ", text).split())


def normalize_name(name: str) -> str:
    """Return the form in which two typed names are compared: NFC, with plain single spaces."""
    return normalize_unicode(normalize_whitespace(_ZERO_WIDTH_SPACES.sub("", name)))
