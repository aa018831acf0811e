"""Reading RTTM and UEM files."""

import pytest

from asdtool.errors import InputError
from asdtool.formats.rttm import read_rttm, read_uem
from asdtool.intervals import Interval, Turn

LINE = "SPEAKER 007 1 1.5 2 <NA> <NA> NA <NA> <NA>\n"
# For each sample file: its file id, turn count, speaker count, total seconds and earliest turn.
PUBLISHED_RTTM = {
    "ami-diarization-setup-ES2004a.rttm": ("ES2004a", 260, 4, 923.43, Turn(0.37, 1.76, "MEO015")),
    "ami-diarization-setup-IS1009a.rttm": ("IS1009a", 195, 4, 695.9, Turn(54.95, 60.85, "FIE088")),
    "dscore-ref.rttm": ("FILE1", 13, 2, 31.046, Turn(0.0, 0.558, "speaker1")),
    "dscore-sys.rttm": ("FILE1", 11, 2, 28.363, Turn(0.101, 0.601, "speaker2")),
    "pyannote-audio-sample.rttm": ("sample", 10, 2, 24.35, Turn(6.69, 7.12, "speaker90")),
    "voxconverse-abjxc.rttm": ("abjxc", 2, 1, 62.6, Turn(0.4, 7.04, "spk00")),
    "voxconverse-afjiv.rttm": ("afjiv", 28, 5, 123.64, Turn(5.28, 34.52, "spk03")),
    "voxconverse-ahnss.rttm": ("ahnss", 87, 4, 723.08, Turn(0.04, 19.04, "spk03")),
}
PUBLISHED_UEM = {
    "ami-diarization-setup-ES2004a.uem": {"ES2004a": [Interval(0, 1049.354687)]},
    "ami-diarization-setup-IS1009a.uem": {"IS1009a": [Interval(0, 838.833313)]},
    "dscore-test_load.uem": {
        "FILE1": [Interval(0, 15), Interval(25, 30.4)],
        "FILE2": [Interval(4.5, 13.24)],
    },
}


def write_sample(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "file.txt"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        "\ufeff" + LINE.replace("\n", "\r\n"),
        "\n;; note\n  " + LINE.replace(" ", "\t ") + "\n\n",
        "SPKR-INFO 007 1 <NA> <NA> <NA> unknown NA <NA> <NA>\n" + LINE,
        "SPEAKER 007 0 1.5 2 <NA> <NA> NA 0.93",
        "SPEAKER 007 0 1.5 2 <NA> <NA> NA",
        LINE + LINE.replace(" 2 ", " 0.000 "),
    ],
)
def test_read_rttm_accepts_variants_from_tools_and_editors(text, tmp_path):
    assert read_rttm(write_sample(tmp_path, text)) == {"007": [Turn(1.5, 3.5, "NA")]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE.replace("1.5", "1,5"), "onset must be seconds"),
        (LINE.replace("1.5", "nan"), "onset must be seconds"),
        (LINE.replace(" 2 ", " -2 "), "duration must be seconds"),
        (LINE.replace(" NA ", " Ada L "), "space"),
        ("SPEAKER 007 1 1.5 2 <NA> <NA> Ada L <NA>", "space"),
        (LINE.replace(" NA ", " "), "must name the speaker"),
        ("start,end,person", "not an RTTM line"),
    ],
)
def test_read_rttm_reports_line_of_invalid_record(line, message, tmp_path):
    with pytest.raises(InputError, match=f"file.txt, line 2: .*{message}"):
        read_rttm(write_sample(tmp_path, LINE + line))


@pytest.mark.parametrize("encoding", ["utf-16-le", "cp1252"])
def test_read_rttm_rejects_unsupported_encoding(encoding, tmp_path):
    with pytest.raises(InputError, match=r"line 1: .*save it as UTF-8"):
        read_rttm(write_sample(tmp_path, LINE.replace(" NA ", " Zoë "), encoding))


def test_read_uem_sorts_regions_and_rejects_invalid_lines(tmp_path):
    path = write_sample(tmp_path, "a 1 25 30.4\r\n; A comment.\r\na 1 0 15\r\nb 1 4.5 13")
    assert read_uem(path) == {"a": [Interval(0, 15), Interval(25, 30.4)], "b": [Interval(4.5, 13)]}
    with pytest.raises(InputError, match="before the start"):
        read_uem(write_sample(tmp_path, "a 1 25 5"))
    with pytest.raises(InputError, match="not a UEM line"):
        read_uem(write_sample(tmp_path, LINE))


@pytest.mark.parametrize("name", PUBLISHED_RTTM)
def test_read_rttm_gives_known_values_for_published_file(name, shared_directory):
    file_id, turn_count, speaker_count, total_seconds, first_turn = PUBLISHED_RTTM[name]
    turns_by_id = read_rttm(shared_directory / "samples" / name)
    assert list(turns_by_id) == [file_id]
    turns = turns_by_id[file_id]
    assert (len(turns), len({turn.person for turn in turns})) == (turn_count, speaker_count)
    assert sum(turn.end - turn.start for turn in turns) == pytest.approx(total_seconds)
    assert turns[0] == first_turn


@pytest.mark.parametrize("name", PUBLISHED_UEM)
def test_read_uem_gives_known_values_for_published_file(name, shared_directory):
    assert read_uem(shared_directory / "samples" / name) == PUBLISHED_UEM[name]


def test_read_rttm_matches_pyannote_on_published_files(shared_directory):
    pyannote_util = pytest.importorskip("pyannote.database.util")
    paths = list((shared_directory / "samples").glob("*.rttm"))
    assert {path.name for path in paths} >= PUBLISHED_RTTM.keys()
    for path in paths:
        expected = {
            file_id: sorted(
                Turn(round(segment.start, 6), round(segment.end, 6), name)
                for segment, _, name in annotation.itertracks(yield_label=True)
            )
            for file_id, annotation in pyannote_util.load_rttm(path).items()
        }
        assert read_rttm(path) == expected
