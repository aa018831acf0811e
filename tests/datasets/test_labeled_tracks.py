"""Reading face tracks from AVA-style labels, MSDWild boxes and the per-frame CSV."""

import re

import numpy as np
import pytest
from support.label_samples import write_file
from support.result_samples import make_conversation

from asdtool.datasets.labeled_tracks import read_labeled_tracks
from asdtool.errors import InputError
from asdtool.formats.registry import FORMATS

HEADER = (
    "video_id,frame_timestamp,entity_box_x1,entity_box_y1,entity_box_x2,entity_box_y2,"
    "label,entity_id\n"
)
AVA = (
    "007,900.00,0.1,0.2,0.3,0.4,SPEAKING_AUDIBLE,007:1\n"
    "007,900.00,0.5,0.2,0.7,0.4,NOT_SPEAKING,007:2\n"
    "007,900.04,0.1,0.25,0.3,0.45,SPEAKING_NOT_AUDIBLE,007:1\n"
)
MSDWILD = "0,face,3,725,181,795,276,0\n50,face,3,726,181,796,276,0\n"


def read_tracks_from_text(tmp_path, text):
    return read_labeled_tracks(write_file(tmp_path / "labels.csv", text))


def map_lines(text, transform):
    return "".join(f"{transform(line)}\n" for line in text.splitlines())


AVA_VARIANTS = {
    "plain": AVA,
    "header": HEADER + AVA,
    "title case header": HEADER.replace("_", " ").title() + AVA,
    "unknown header": "video,when,a,b,c,d,what,who\n" + AVA,
    "byte order mark": "\ufeff" + AVA,
    "byte order mark and header": "\ufeff" + HEADER + AVA,
    "crlf": AVA.replace("\n", "\r\n"),
    "cr": AVA.replace("\n", "\r"),
    "semicolons": (HEADER + AVA).replace(",", ";"),
    "decimal commas": AVA.replace(",", ";").replace(".", ","),
    "tabs": AVA.replace(",", "\t"),
    "padding": AVA.replace(",", " , "),
    "blank lines": "\n" + AVA.replace("\n", "\n\n,,,,,,,\n  \n"),
    "no last newline": AVA.rstrip(),
    "title": "sep=,\nMy labels\n" + HEADER + AVA,
    "comment": AVA.replace("\n", "\n# checked, take 2\n", 1),
    "concatenated files": HEADER + AVA.replace("\n", "\n" + HEADER, 1),
    "quoted": map_lines(AVA, lambda line: '"' + line.replace(",", '","') + '"'),
    "trailing commas": map_lines(AVA, lambda line: line + ",,,"),
    "preprocessed": map_lines(AVA, lambda line: line + ",0,007:1:0"),
    "reordered": map_lines(HEADER + AVA, lambda line: ",".join(reversed(line.split(",")))),
    "other spelling": AVA.replace("G_AUD", "G_AND_AUD").replace("G_NOT", "G_BUT_NOT"),
    "lower case": AVA.lower(),
}


@pytest.mark.parametrize("variant", AVA_VARIANTS)
def test_read_labeled_tracks_gives_same_tracks_for_every_ava_variant(tmp_path, variant):
    first, second = read_tracks_from_text(tmp_path, AVA_VARIANTS[variant])
    assert (first.name, first.video_id, second.name) == ("007:1", "007", "007:2")
    assert first.times.tolist() == [900, 900.04]
    assert first.to_pixel_boxes(100, 200).tolist() == [[10, 40, 30, 80], [10, 50, 30, 90]]
    assert (first.speaking.tolist(), second.speaking.tolist()) == ([True, False], [False])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("007,soon,0.1,0.2,0.3,0.4,NOT_SPEAKING,a", "frame_timestamp is 'soon'"),
        ("007,nan,0.1,0.2,0.3,0.4,NOT_SPEAKING,a", "frame_timestamp is 'nan'"),
        ("007,-1,0.1,0.2,0.3,0.4,NOT_SPEAKING,a", "negative"),
        ("007,1,0.1,,0.3,0.4,NOT_SPEAKING,a", "y1 is ''"),
        ("007,1,0.3,0.2,0.1,0.4,NOT_SPEAKING,a", "x2, y2 must be greater than"),
        ("007,1,10,20,30,40,NOT_SPEAKING,a", "mixes boxes in pixels"),
        ("007,1,0.1,0.2,0.3,0.4,SPEKING,a", "label is 'SPEKING'"),
        ("007,1,0.1,0.2,0.3,0.4,NOT_SPEAKING,", "entity_id is empty"),
        ("007,1,0.1,0.2,0.3", "expected 8 columns, found 5"),
        ("007,1,5,0.1,0.2,0.3,0.4,NOT_SPEAKING,a", "expected 8 columns, found 9"),
        ("007,900.0,0.1,0.2,0.3,0.4,NOT_SPEAKING,007:2", "same entity_id and time"),
    ],
)
def test_read_labeled_tracks_reports_file_and_line_of_invalid_row(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"labels\.csv, line 6: .*{re.escape(cause)}"):
        read_tracks_from_text(tmp_path, f"{HEADER}{AVA}\n{row}\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (AVA.encode("utf-16-le"), "line 1: .*save it as UTF-8"),
        (b"name,notes\nAda,late\n", "not AVA-style labels"),
        (b"1,2,3\n", "line 1: not a row of AVA-style labels"),
        (
            (
                HEADER.replace("entity_box_x2", "w").replace("_y2", "_h").replace("video_id,", "")
                + AVA.replace("007,", "")
            ).encode(),
            "header lacks x2, y2",
        ),
        (MSDWILD.replace("50,", "1.050,").encode(), "line 2: frame must be plain digits"),
    ],
)
def test_read_labeled_tracks_rejects_unsupported_content(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_labeled_tracks(tmp_path / "labels.csv")


def test_read_labeled_tracks_names_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"missing\.csv: .*No such file"):
        read_labeled_tracks(tmp_path / "missing.csv")


@pytest.mark.parametrize("text", ["", "\n\n", HEADER])
def test_read_labeled_tracks_returns_no_tracks_for_file_without_rows(tmp_path, text):
    assert read_tracks_from_text(tmp_path, text) == []


def test_read_labeled_tracks_accepts_ava_boxes_in_pixels(tmp_path):
    (track,) = read_tracks_from_text(tmp_path, "v,0,10,20,30,40,NOT_SPEAKING,a\n")
    assert track.to_pixel_boxes(640, 360).tolist() == [[10, 20, 30, 40]]


@pytest.mark.parametrize("header", ["", "frame,kind,id,left,top,right,bottom,flag\n"])
def test_read_labeled_tracks_reads_msdwild_boxes_without_speaking_labels(tmp_path, header):
    (track,) = read_tracks_from_text(tmp_path, header + MSDWILD)
    assert (track.name, track.video_id, track.speaking) == ("3", "", None)
    assert track.times.tolist() == [0, 2]
    assert track.to_pixel_boxes(1280, 720)[1].tolist() == [726, 181, 796, 276]


@pytest.mark.parametrize("skipped_line_count", [0, 1])
def test_read_labeled_tracks_round_trips_frames_csv(tmp_path, skipped_line_count):
    result = make_conversation('"Bo", the second; O\'Neil')
    FORMATS["csv"].write(result, tmp_path / "frames.csv")
    lines = (tmp_path / "frames.csv").read_text().splitlines(keepends=True)
    tracks = read_tracks_from_text(tmp_path, "".join(lines[skipped_line_count:]))
    assert len(tracks) == 3
    for track, original in zip(tracks, result.tracks, strict=True):
        np.testing.assert_allclose(track.times, result.times(original))
        np.testing.assert_allclose(track.boxes, original.boxes)
        assert track.speaking.tolist() == result.speaking(original).tolist()


def test_read_labeled_tracks_groups_shuffled_rows_by_video_and_entity(tmp_path):
    rng = np.random.default_rng(1)
    rows = [(video, entity, time) for video in "abc" for entity in range(7) for time in range(60)]
    text = "".join(
        f"{video},{time},0,0,0.{entity + 1},1,{'NOT_SPEAKING' if time % 3 else 'SPEAKING_AUDIBLE'},"
        f"face{entity}\n"
        for video, entity, time in (rows[index] for index in rng.permutation(len(rows)))
    )
    tracks = read_tracks_from_text(tmp_path, text)
    assert len({(track.video_id, track.name) for track in tracks}) == len(tracks) == 21
    for track in tracks:
        assert track.times.tolist() == list(range(60))
        assert np.flatnonzero(track.speaking).tolist() == list(range(0, 60, 3))
        assert set(track.boxes[:, 2]) == {(int(track.name[-1]) + 1) / 10}
    with pytest.raises(InputError, match="line 1261"):
        read_tracks_from_text(tmp_path, text + "a,x,0,0,1,1,NOT_SPEAKING,face0\n")


def test_published_msdwild_boxes_equal_their_ava_conversion(shared_directory):
    msdwild_tracks = read_labeled_tracks(shared_directory / "samples/msdwild-00001.csv")
    ava_tracks = read_labeled_tracks(shared_directory / "clips/labelled/meetings/00001.csv")
    assert [len(track.times) for track in msdwild_tracks] == [607] * 3
    for msdwild, ava in zip(msdwild_tracks, ava_tracks, strict=True):
        np.testing.assert_allclose(msdwild.times, ava.times)
        np.testing.assert_allclose(msdwild.boxes, ava.to_pixel_boxes(1280, 720), atol=0.1)
