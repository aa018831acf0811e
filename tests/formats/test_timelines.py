"""Timelines are written, edited with third-party libraries, and read back."""

import codecs
import csv
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from praatio import textgrid
from pympi import Eaf
from support.label_samples import write_file
from support.result_samples import HOSTILE_NAMES, make_conversation, make_result

from asdtool.errors import InputError
from asdtool.formats.registry import FORMATS
from asdtool.formats.timelines import read_timeline
from asdtool.intervals import Turn
from asdtool.utils.logs import forward_logs

VIDEO = Path("/videos/talk.mp4")
TURNS = [
    Turn(1, 4, "Ada L"),
    Turn(3, 6, "Zoë"),
    Turn(11, 13, "Ada L"),
    Turn(15, 17.5, "offscreen", False),
]
EDITED_TURNS = [
    Turn(1, 3.25, "Ada L"),
    Turn(3, 6, "Bo"),
    Turn(7.125, 9, 'Cy "C"'),
    Turn(15, 17.5, "offscreen", False),
]


def write_timeline(format_name, directory, turns=TURNS):
    result = replace(make_result(), turns=sorted(turns))
    path = directory / f"talk.asd{FORMATS[format_name].suffix}"
    FORMATS[format_name].write(result, path)
    return result, path


def read_with_messages(path, video):
    messages = []
    with forward_logs(messages.append):
        return read_timeline(path, video), messages


@pytest.mark.parametrize("format_name", ["rttm", "turns", "textgrid", "eaf"])
@pytest.mark.parametrize("seed", range(3))
def test_read_timeline_round_trips_random_turns_and_hostile_names(format_name, seed, tmp_path):
    rng = random.Random(seed)
    people = [*HOSTILE_NAMES, "words", "Ada - words", "speaker", "item [1]", "! 5", "# 1", "007"]
    turns = [
        Turn(start / 1000, end / 1000, person, format_name == "rttm" or rng.random() < 0.7)
        for person in people
        for edges in [sorted(rng.sample(range(20_000), 6))]
        for start, end in zip(edges[::2], edges[1::2], strict=True)
    ]
    result, path = write_timeline(format_name, tmp_path, turns)
    assert read_timeline(path, VIDEO, result) == sorted(turns)


@pytest.mark.parametrize("format_name", ["turns", "textgrid", "eaf"])
def test_read_timeline_round_trips_audio_only_result(format_name, tmp_path):
    turns = [Turn(1, 2, "offscreen_1", False), Turn(2, 20.04, "offscreen_2", False)]
    result = replace(make_result(), turns=turns, shots=[], frame_times=np.zeros(0))
    result = replace(result, source=replace(result.source, width=0, height=0, frame_rate=0))
    path = tmp_path / f"talk{FORMATS[format_name].suffix}"
    FORMATS[format_name].write(result, path)
    assert read_timeline(path, VIDEO, result) == turns


@pytest.mark.parametrize(
    ("format_name", "person"), [("rttm", "NA"), ("rttm", "_a"), ("turns", "=1+1")]
)
def test_read_timeline_unescapes_names_without_original_result(format_name, person, tmp_path):
    _, path = write_timeline(format_name, tmp_path, [Turn(1, 2, person)])
    assert read_timeline(path, VIDEO) == [Turn(1, 2, person)]


@pytest.mark.parametrize("textgrid_format", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_read_timeline_reads_textgrid_edited_with_praatio(textgrid_format, encoding, tmp_path):
    _, path = write_timeline("textgrid", tmp_path)
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
    grid.replaceTier("Ada L", textgrid.IntervalTier("Ada L", [(1, 3.25, "speaking")], 0, 20))
    grid.renameTier("Zoë", "Bo")
    grid.addTier(textgrid.IntervalTier('Cy "C"', [(7.125, 9, 'said "5"\nxmin = 2')], 0, 20))
    grid.addTier(textgrid.IntervalTier("Zoë - words", [(3, 4, "hello")], 0, 20))
    grid.addTier(textgrid.PointTier("claps", [(2, "clap")], 0, 20))
    grid.save(str(path), textgrid_format, includeBlankSpaces=True)
    bom = (
        codecs.BOM_UTF16_BE if encoding != "utf-8" else b""
    )  # Praat saves non-ASCII text as UTF-16
    path.write_bytes(bom + path.read_text(encoding="utf-8").encode(encoding))
    assert read_timeline(path, VIDEO) == EDITED_TURNS


def test_read_timeline_reads_chronological_textgrid_with_names_as_labels(tmp_path):
    text = """"Praat chronological TextGrid text file"
        0 20   ! Time domain.
        2   ! Number of tiers.
        "IntervalTier" "speaker" 0 20
        "TextTier" "claps" 0 20
        ! speaker:
        1 0 1 ""
        1 1 4 "Ada"
        2 2 "clap"
        1 4 20 "Bo"
    """
    path = write_file(tmp_path / "talk.txt", text)
    assert read_timeline(path, VIDEO) == [Turn(1, 4, "Ada"), Turn(4, 20, "Bo")]


def test_read_timeline_reads_eaf_edited_with_pympi(tmp_path):
    _, path = write_timeline("eaf", tmp_path)
    document = Eaf(str(path))
    document.remove_all_annotations_from_tier("Ada L")
    document.add_annotation("Ada L", 1000, 3250, "speaking")
    document.rename_tier("Zoë", "Bo")
    document.add_tier('Cy "C"')
    document.add_annotation('Cy "C"', 7125, 9000)
    document.add_tier("gloss", parent="Bo")
    document.add_annotation("gloss", 3000, 4000, "hello")
    document.to_file(str(path))
    assert read_timeline(path, VIDEO) == EDITED_TURNS

    document.media_descriptors[0]["TIME_ORIGIN"] = 500
    path.unlink()  # otherwise pympi renames it over its previous backup
    document.to_file(str(path))
    assert read_timeline(path, VIDEO)[0] == Turn(1.5, 3.75, "Ada L")


@pytest.mark.parametrize(
    "text",
    [
        'start,end,duration,person,seen\n1.5,62,60.5,Ada,1\n70,71,1,"L, Bo",0\n',
        "\ufeffsep=;\r\nStart;End;Speaker;Seen\r\n70;71;L, Bo;FALSE\r\n1,5;62,0;Ada;TRUE\r\n;;;",
        "Our turns\n\nperson\tnote\tend\tstart\tseen\nAda\tx\t1:02\t0:00:01.5\nL, Bo\t\t71\t70\tno",
        'start,end,duration,person,seen,video\n1.5,62,,Ada\n70,71,1,"L, Bo",0,talk.mp4\n',
    ],
)
def test_read_timeline_accepts_csv_variants_from_spreadsheets(text, tmp_path):
    turns, messages = read_with_messages(write_file(tmp_path / "a.csv", text), VIDEO)
    assert (turns, messages) == ([Turn(1.5, 62, "Ada"), Turn(70, 71, "L, Bo", False)], [])


@pytest.mark.parametrize("name", ["Ada\xa0L", "\xa0Ada \u202fL\xa0", "Ada L\u200b"])
def test_read_timeline_normalizes_whitespace_and_unicode_in_names(name, tmp_path):
    result, path = write_timeline("turns", tmp_path)
    text = path.read_text(encoding="utf-8").replace("Ada L", name, 1).replace("ë", "e\u0308")
    write_file(path, text)
    assert read_timeline(path, VIDEO, result) == read_timeline(path, VIDEO) == TURNS


@pytest.mark.parametrize("text", ["", "\n", ";; no speech was found\n"])
def test_read_timeline_rejects_empty_rttm_unless_result_has_no_turns(text, tmp_path):
    result, path = write_timeline("rttm", tmp_path)
    path.write_text(text)
    with pytest.raises(InputError, match=r"talk\.asd\.rttm: it has no SPEAKER lines"):
        read_timeline(path, VIDEO, result)
    assert read_timeline(path, VIDEO, replace(result, turns=[])) == []


def test_read_timeline_selects_recording_by_video_name(tmp_path):
    _, path = write_timeline("turns", tmp_path)
    with path.open(newline="", encoding="utf-8") as file:
        assert {row["video"] for row in csv.DictReader(file)} == {"talk.mp4"}
    turns, (message,) = read_with_messages(path, Path("renamed.mp4"))
    assert turns == TURNS
    assert "those of talk.mp4" in message
    with path.open("a") as file:
        file.write("1,2,5,Di,1,talk.mov\n")
    turns, messages = read_with_messages(path, Path("talk.mov"))
    assert turns == [Turn(1, 2, "Di")]
    assert "line 6: the duration" in messages[0] and "talk.mp4" in messages[1]
    with pytest.raises(InputError, match="none of its 2 recordings"):
        read_timeline(path, Path("renamed.mp4"))


@pytest.mark.parametrize(
    ("format_name", "old", "new", "cause"),
    [
        ("turns", "11.000,", "soon,", "start is 'soon'"),
        ("turns", "11.000,", "14,", "ends .* before it starts"),
        ("turns", "11.000,", "-1,", "starts before"),
        ("turns", ",Zoë,", ",,", "no name"),
        ("turns", "11.000,13.000,2.000", "11000,13000,2000", "talk.mp4 ends at 20 s"),
        ("rttm", "11.000", "11,0", "onset must be seconds"),
        ("textgrid", "xmin = 11", "xmin = soon", "expected a time"),
        ("textgrid", "xmin = 11", "xmin = 14", "before it starts"),
        ("textgrid", '"speaking (not seen)"', "speaking", "a label in quotes"),
        ("eaf", 'TIME_VALUE="11000"', 'TIME_VALUE="11.0"', "whole milliseconds"),
        ("eaf", 'TIME_SLOT_REF2="ts', 'TIME_SLOT_REF2="x', "no time slot"),
        ("eaf", "(not seen)", "& unseen", "invalid XML"),
        ("eaf", "<ANNOTATION_DOC", '<!DOCTYPE a [<!ENTITY b "c">]><ANNOTATION_DOC', "entities"),
    ],
)
def test_read_timeline_reports_line_of_invalid_content(format_name, old, new, cause, tmp_path):
    result, path = write_timeline(format_name, tmp_path)
    text = path.read_text(encoding="utf-8")
    line_number = text[: text.index(old)].count("\n") + 1
    write_file(path, text.replace(old, new, 1))
    with pytest.raises(InputError, match=f"{path.name}, line {line_number}: .*{cause}"):
        read_timeline(path, VIDEO, result)


@pytest.mark.parametrize("format_name", ["textgrid", "eaf"])
def test_read_timeline_rejects_truncated_file(format_name, tmp_path):
    path = tmp_path / f"talk{FORMATS[format_name].suffix}"
    FORMATS[format_name].write(make_conversation(), path)
    lines = path.read_text().rstrip().split("\n")
    assert len(lines) > 20
    for line_count in range(len(lines)):
        path.write_text("\n".join(lines[:line_count]))
        with pytest.raises(InputError, match=r"line \d+"):
            read_timeline(path, VIDEO)
