"""All readers of text files accept the same encodings, and report the same errors."""

import codecs
import io
import json

import pytest
from support.label_samples import format_ava_rows

from asdtool.datasets.labeled_tracks import read_labeled_tracks
from asdtool.errors import InputError
from asdtool.formats.rttm import read_rttm, read_uem
from asdtool.formats.timelines import read_timelines
from asdtool.formats.transcripts.reader import read_transcript
from asdtool.utils.text import TextFileType, decode_text


def read_segments(path):
    return read_transcript(path).segments


def read_track_times(path):
    return [(track.video_id, track.times.tolist()) for track in read_labeled_tracks(path)]


# The reader and the content of each file. The first non-ASCII character is on line 3.
READERS = {
    "a.srt": (read_segments, "1\n00:00:01,000 --> 00:00:02,000\ncafé\n"),
    "a.json": (
        read_segments,
        json.dumps([{"text": "café", "start": 1}], indent=1, ensure_ascii=False),
    ),
    "a.tsv": (read_segments, "start\tend\ttext\n0\t900\tthe\n900\t2000\tcafé\n"),
    "a.rttm": (read_rttm, ";; a\n\nSPEAKER a 1 0 1 <NA> <NA> René <NA> <NA>\n"),
    "a.uem": (read_uem, "a 1 0 1\n\ncafé 1 0 2\n"),
    "a.turns.csv": (read_timelines, "start,end,person\n0,1,Ada\n1,2,René\n"),
    "a.csv": (read_track_times, format_ava_rows("a", 0, 0.08) + format_ava_rows("café", 0, 0.08)),
}
parametrize_readers = pytest.mark.parametrize("file_name", READERS)


@parametrize_readers
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_reader_detects_encoding_from_byte_order_mark(file_name, newline, encoding, tmp_path):
    (read_file, text), path = READERS[file_name], tmp_path / file_name
    path.write_bytes(text.encode())
    expected = read_file(path)
    assert "é" in repr(expected)
    path.write_bytes(("\ufeff" + text.replace("\n", newline)).encode(encoding))
    assert read_file(path) == expected


@parametrize_readers
@pytest.mark.parametrize(("encoding", "line_number"), [("cp1252", 3), ("utf-16-le", 1)])
def test_reader_reports_line_of_undecodable_byte(file_name, encoding, line_number, tmp_path):
    (read_file, text), path = READERS[file_name], tmp_path / file_name
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    with pytest.raises(InputError, match=f"{file_name}, line {line_number}: not UTF-8"):
        read_file(path)


def test_read_transcript_reports_line_of_invalid_byte_in_sample_file(shared_directory):
    with pytest.raises(InputError, match=r"stray-byte\.srt, line 7: not UTF-8"):
        read_transcript(shared_directory / "samples/transcripts/stray-byte.srt")


@pytest.mark.parametrize(
    ("bom", "encoding", "invalid_bytes"),
    [
        (b"", "utf-8", b"\xc3\n"),
        (codecs.BOM_UTF8, "utf-8", b"\xff"),
        (codecs.BOM_UTF16_LE, "utf-16-le", b"\x00\xd8a\x00"),
    ],
)
def test_decode_text_counts_lines_across_blocks(bom, encoding, invalid_bytes):
    data = bom + ("é€\r\n" * 300_000).encode(encoding) + invalid_bytes
    with pytest.raises(InputError, match="line 300001:"):
        list(decode_text(io.BytesIO(data), "file", TextFileType("a test", 5)))


@parametrize_readers
def test_reader_rejects_file_above_size_limit(file_name, tmp_path):
    (read_file, text), path = READERS[file_name], tmp_path / file_name
    with path.open("wb") as file:
        file.write(text.encode())
        file.truncate(1_000_000_001 if file_name == "a.csv" else 50_000_001)  # a sparse file
    with pytest.raises(InputError, match=f"{file_name}: too large for .*the limit is"):
        read_file(path)


def test_decode_text_stops_infinite_stream_at_size_limit():
    class InfiniteStream(io.BytesIO):
        def read(self, size):
            return b"a" * size

    with pytest.raises(InputError, match="the limit is 3 MB"):
        list(decode_text(InfiniteStream(), "stdin", TextFileType("a test", 3)))


def test_read_labeled_tracks_rejects_prose_before_end_of_file(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"only words\n" * 200_000 + b"\xff")
    with pytest.raises(InputError, match="not AVA-style labels"):
        read_labeled_tracks(tmp_path / "a.csv")
