"""The output of each writer is checked with an independent reader."""

import csv
import html
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from praatio import textgrid
from pympi import Eaf
from support.optional_formats import skip_if_format_unavailable
from support.result_samples import HOSTILE_NAMES, make_conversation, make_face, make_result

from asdtool.formats.registry import FORMATS
from asdtool.formats.result_json import read_result
from asdtool.formats.rttm import read_rttm
from asdtool.timeline.attribution import Segment

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden" / "0.3.0" / "results"


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def read_with_csv(path):
    return [(float(start), float(end), name) for start, end, _, name, *_ in read_csv_rows(path)[1:]]


def read_with_pyannote(path):
    pyannote_util = pytest.importorskip("pyannote.database.util")
    return [
        (segment.start, segment.end, name)
        for annotation in pyannote_util.load_rttm(path).values()
        for segment, _, name in annotation.itertracks(yield_label=True)
    ]


def read_with_ffmpeg(path):
    with av.open(str(path)) as container:
        cues = [
            (packet.pts, packet.duration, bytes(packet).decode())
            for packet in container.demux()
            if packet.size
        ]
    return [
        (start / 1000, (start + duration) / 1000, html.unescape(text[3 : text.index(">")]))
        for start, duration, text in cues
    ]


def read_with_praatio(path):
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
    return [(start, end, tier.name) for tier in grid.tiers for start, end, _ in tier.entries]


def read_with_pympi(path):
    document = Eaf(str(path))
    return [
        (start / 1000, end / 1000, name)
        for name in document.get_tier_names()
        for start, end, _ in document.get_annotation_data_for_tier(name)
    ]


READERS = {
    "turns": read_with_csv,
    "rttm": read_with_pyannote,
    "vtt": read_with_ffmpeg,
    "textgrid": read_with_praatio,
    "eaf": read_with_pympi,
}


def write_format(result, format_name, directory):
    path = directory / f"talk.asd{FORMATS[format_name].suffix}"
    FORMATS[format_name].write(result, path)
    return path


def round_trip_turns(result, format_name, directory):
    turns = READERS[format_name](write_format(result, format_name, directory))
    return sorted((round(start, 3), round(end, 3), person) for start, end, person in turns)


@pytest.mark.parametrize("format_name", READERS)
def test_writer_round_trips_turns(format_name, tmp_path):
    assert round_trip_turns(make_conversation(), format_name, tmp_path) == [
        (1, 4, "person_1"),
        (3, 6, "person_2"),
        (11, 13, "person_1"),
        (15, 17.5, "offscreen"),
    ]


@pytest.mark.parametrize("format_name", READERS)
def test_writer_keeps_milliseconds_beyond_one_hour(format_name, tmp_path):
    result = make_result(speech=[(3599.999, 3725.001)], seconds=3800)
    assert round_trip_turns(result, format_name, tmp_path) == [(3599.999, 3725.001, "offscreen")]


@pytest.mark.parametrize("format_name", READERS)
def test_writer_keeps_hostile_names_literal_and_distinct(format_name, tmp_path):
    result = make_result(
        *(make_face(name, 0, 20, (index, index + 1)) for index, name in enumerate(HOSTILE_NAMES))
    )
    names = [person for _, _, person in round_trip_turns(result, format_name, tmp_path)]
    assert len(set(names)) == len(names) == len(HOSTILE_NAMES)
    assert all(isinstance(person, str) for person in names)
    assert {"Ada_Lovelace", "张伟", "مریم‌بانو"} <= set(names)
    if format_name != "rttm":
        assert names[3:5] == HOSTILE_NAMES[3:5]
    if format_name == "turns":
        assert not any(person.startswith("=") for person in names)


@pytest.mark.parametrize("format_name", [name for name in READERS if name != "rttm"])
def test_writer_produces_valid_file_for_empty_result(format_name, tmp_path):
    assert round_trip_turns(make_result(), format_name, tmp_path) == []


def test_rttm_has_ten_fields_when_names_contain_spaces(tmp_path):
    path = write_format(make_conversation("Ada L", video=Path("/v/my talk.mp4")), "rttm", tmp_path)
    first = path.read_text().splitlines()[0]
    assert first == "SPEAKER my_talk 1 1.000 3.000 <NA> <NA> Ada_L <NA> <NA>"
    assert len(read_rttm(path)["my_talk"]) == 4


def test_turns_csv_marks_offscreen_turns(tmp_path):
    rows = read_csv_rows(write_format(make_conversation(), "turns", tmp_path))
    assert [row[4] for row in rows] == ["seen", *"1110"]


@pytest.mark.parametrize("format_name", ["vtt", "textgrid", "eaf", "otio", "fcp"])
def test_writer_marks_offscreen_turns(format_name, tmp_path):
    skip_if_format_unavailable(format_name)
    assert (
        write_format(make_conversation(), format_name, tmp_path).read_text().count("(not seen)")
        == 1
    )


@pytest.mark.parametrize(
    ("link", "width", "mime_type"),
    [
        ("./Entrevista José 1.MP4", 640, "video/mp4"),
        ("../día 1/50% & more.ts", 640, "video/*"),
        ("./audio/talk.wav", 0, "audio/x-wav"),
        ("./talk.mp3", 0, "audio/*"),
        ("./talk.mp4", 0, "audio/*"),
    ],
)
def test_eaf_has_unencoded_relative_link_and_leaves_no_backup(tmp_path, link, width, mime_type):
    result = make_conversation(video=(tmp_path / link).resolve())
    result = replace(result, source=replace(result.source, width=width))
    write_format(result, "eaf", tmp_path)
    (media,) = Eaf(str(write_format(result, "eaf", tmp_path))).media_descriptors
    assert media == {"MEDIA_URL": link, "RELATIVE_MEDIA_URL": link, "MIME_TYPE": mime_type}
    assert [path.name for path in tmp_path.iterdir()] == ["talk.asd.eaf"]


def test_eaf_has_the_turns_of_golden_file(tmp_path):
    path = write_format(read_result(GOLDEN_DIRECTORY / "conversation.asd.json"), "eaf", tmp_path)
    assert read_with_pympi(path) == read_with_pympi(GOLDEN_DIRECTORY / "conversation.asd.eaf")


@pytest.mark.skipif(not shutil.which("praat"), reason="needs the program praat")
def test_praat_reads_textgrid_with_hostile_names_and_words(tmp_path):
    result = make_result(
        *(make_face(name, 0, 20, (index, index + 1)) for index, name in enumerate(HOSTILE_NAMES))
    )
    segments = [Segment(0.25, 0.75, 'Say "né" ! item [1]', HOSTILE_NAMES[0])]
    FORMATS["textgrid"].write(result, tmp_path / "talk.TextGrid", segments)
    (tmp_path / "list.praat").write_text(
        'Read from file: "talk.TextGrid"\nList: "no", 3, "yes", "no"\n'
    )
    command = ["praat", "--no-pref-files", "--utf8", "--run", tmp_path / "list.praat"]
    _, *lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    first, words, *others = (line.split("\t") for line in lines)
    assert words == ["0.250", "Ada Lovelace - words", segments[0].text, "0.750"]
    rows = [(float(start), float(end), name) for start, name, _, end in [first, *others]]
    assert rows == round_trip_turns(result, "textgrid", tmp_path)


def test_frames_csv_has_one_row_per_face_per_frame_in_order(tmp_path):
    rng = np.random.default_rng(0)
    faces = [
        make_face(name, 13 * index, 150 + 9 * index)
        for index, name in enumerate(["=a,b", "c", "d"])
    ]
    result = make_result(*faces, seconds=200)
    tracks = [
        replace(
            track,
            id=9 - track.id,
            scores=rng.random(len(track.scores)).round(3),
            boxes=rng.uniform(0, 640, track.boxes.shape).round(1),
        )
        for track in result.tracks
    ]
    names = {"=a,b": "'=a,b"}
    expected = sorted(
        [
            track.first_frame + index,
            track.id,
            names.get(track.person, track.person),
            *box,
            score,
            score >= 0.5,
        ]
        for track in tracks
        for index, (box, score) in enumerate(
            zip(track.boxes.tolist(), track.scores.tolist(), strict=True)
        )
    )
    header, *rows = read_csv_rows(write_format(replace(result, tracks=tracks), "csv", tmp_path))
    assert ",".join(header) == "frame,time,shot,track,person,x1,y1,x2,y2,score,speaking"
    assert [[int(row[0]), int(row[3]), row[4], *map(float, row[5:])] for row in rows] == expected
    assert all(float(row[1]) == int(row[0]) / 25 for row in rows)


def test_ava_predictions_normalize_boxes_and_keep_entity_ids(tmp_path):
    result = make_result(make_face("a", 1, 1.04, (1, 1.04)), make_face("b", 1, 1.04))
    result.tracks[1] = replace(result.tracks[1], given_id="-5KQ_0900:1")
    assert write_format(result, "ava", tmp_path).read_text().splitlines() == [
        "talk,1.0,0.0164,0.0556,0.1719,0.3894,SPEAKING_AUDIBLE,talk:0,0.9",
        "talk,1.0,0.018,0.0556,0.1719,0.3894,SPEAKING_AUDIBLE,-5KQ_0900:1,0.1",
    ]


def test_ava_predictions_match_label_rows_on_official_scorer_keys(tmp_path):
    label_path = tmp_path / "labels.csv"
    times = ["0.97", "1.03", "1.50", "2.53"]
    lines = [
        f"{video_id},{time},0.123457,0.2,0.3,0.4,NOT_SPEAKING,{video_id}:1\n"
        for video_id in "xy"
        for time in times
    ]
    label_path.write_text("".join(lines))
    result = make_result(make_face("a", 1, 2, (1, 2)), make_face("a", 2, 3))
    result = replace(
        result,
        settings=replace(result.settings, boxes=str(label_path)),
        tracks=[replace(track, given_id="x:1") for track in result.tracks],
    )
    rows = read_csv_rows(write_format(result, "ava", tmp_path))

    def get_join_keys(rows):
        return [(row[0], *map(float, row[1:6]), row[7]) for row in rows]

    assert get_join_keys(rows) == get_join_keys(read_csv_rows(label_path)[:4])
    assert [float(row[8]) for row in rows] == [0.9, 0.9, 0.9, 0.1]
