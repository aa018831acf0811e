import json
import os
import shutil
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from support.result_samples import (
    HOSTILE_NAMES,
    get_turn_tuples,
    make_conversation,
    make_face,
    make_result,
)

from asdtool.config import Settings, to_stored_settings
from asdtool.errors import InputError
from asdtool.formats.result_json import read_result, write_result_json
from asdtool.formats.source import locate_source
from asdtool.intervals import Interval, Turn
from asdtool.result import SyncOffsets
from asdtool.storage.summary import get_non_default_options

# Never regenerate this file: it stands for the results that users have stored.
VERSION_1_PATH = Path(__file__).parent / "data" / "version-1.json"


def write_result(result, directory):
    directory.mkdir(exist_ok=True)
    write_result_json(result, directory / "talk.asd.json")
    return directory / "talk.asd.json"


@pytest.mark.parametrize("face_count", [0, len(HOSTILE_NAMES)])
def test_result_json_round_trips_every_field(face_count, tmp_path):
    rng = np.random.default_rng(1)
    result = make_result(
        *(make_face(name, 0, 2, (0, 1)) for name in HOSTILE_NAMES[:face_count]),
        speech=[(0, 5)],
        voices=[Turn(3, 4, "NA", seen=False)],
    )
    tracks = [
        replace(
            track,
            boxes=rng.uniform(-5, 4000, (50, 4)).round(1),
            scores=rng.random(50).round(3),
            yaw=rng.uniform(-90, 90, 50).round() if track.id % 2 else None,
            sync_confidence=np.float32(0.5),
            offset_seconds=-0.04,
            given_id="x:1",
            landmarks=rng.uniform(-5, 4000, (50, 5, 2)).round(1) if track.id % 3 else None,
        )
        for track in result.tracks
    ]
    result = replace(
        result,
        source=replace(result.source, damage="truncated"),
        frame_times=(np.arange(500) * 1001 / 30000).round(6),
        tracks=tracks,
        sync=SyncOffsets(0.12),
        warnings=["one", "two"],
        corrections=[{"action": "drop", "track": 40}],
    )
    path = write_result(result, tmp_path)
    np.testing.assert_equal(asdict(read_result(path)), asdict(result))
    assert json.loads(path.read_bytes())["format_version"] == 3


def test_read_result_derives_overlap_of_version_1_from_turns(tmp_path):
    document = json.loads(VERSION_1_PATH.read_text())
    document["turns"].append({"start": 2.2, "end": 2.3, "person": "offscreen", "seen": False})
    (path := tmp_path / "old.asd.json").write_text(json.dumps(document))
    assert read_result(path).overlap == [Interval(2.2, 2.3)]


def test_read_result_reads_version_1():
    result = read_result(VERSION_1_PATH)
    assert (result.people, result.threshold, result.sync) == (["Ada"], 0.5, SyncOffsets(0.04))
    assert result.speech == [Interval(2.04, 2.32)]
    assert get_turn_tuples(result) == [(2.04, 2.32, "Ada", True)]
    (track,) = result.tracks
    assert result.times(track).tolist() == [2.04, 2.08, 2.12, 2.16]
    assert track.scores.tolist() == [0.5, 0.912, 0.98, 0.731]
    assert track.boxes[-1].tolist() == [103.5, 50, 183.5, 150.2]


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ('"format_version":1', '"format_version":4', "format version 4.*Upgrade"),
        ('"format_version":1,', "", "not a result of asdtool"),
        ('"tracks":[', '"tracks":', "truncated or invalid JSON"),
        ('"frame_times"', '"times"', "missing required field `frame_times`"),
        ('"person":"Ada","first', '"person":7,"first', r"tracks\[0\].person"),
        ("0.912,", "", "3 scores for 4 boxes"),
        ("0.912", "null", "array of numbers"),
        ("0.912", '"high"', "invalid result"),
        ("0.912", "9.12", "scores outside"),
        ("[103.5,50.0,", "[103.5,", "invalid result"),
        ('"first_frame":51', '"first_frame":57', "outside frame_times"),
        ('"threshold":0.5', '"threshold":"0.5"', "threshold"),
        ('"width":640', '"width":0', "size"),
        ('"end":2.32,"person":"Ada","seen":true', '"end":1,"person":"Ada"', "from 2.04 to 1"),
        ('"turns":[', '"turns":[{"start":2,"end":2.1,"person":"Ada"},', "overlaps"),
        ("[2.04,2.32]", "[2.32,2.04]", "speech runs from"),
        ("2.08,2.12", "2.12,2.08", "must increase"),
    ],
)
def test_read_result_names_file_and_cause_of_invalid_content(
    original, replacement, message, tmp_path
):
    text = VERSION_1_PATH.read_text()
    assert original in text
    path = tmp_path / "bad.json"
    path.write_text(text.replace(original, replacement))
    with pytest.raises(InputError, match=f"bad.json: .*{message}"):
        read_result(path)


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"\xff\xfe{\0", b"frame,time\n", b'{"a":' * 100_000], ids=len
)
def test_read_result_rejects_other_files(data, tmp_path):
    (tmp_path / "other.json").write_bytes(data)
    with pytest.raises(InputError, match="other"):
        read_result(tmp_path / "other.json")


def test_read_result_accepts_reformatted_file_with_bom_and_crlf(tmp_path):
    path = tmp_path / "edited.json"
    text = json.dumps(json.loads(VERSION_1_PATH.read_text()), indent=2, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_result(path).turns == read_result(VERSION_1_PATH).turns


@pytest.fixture
def project_directory(tmp_path):
    """A directory with `talk.mp4`, and its result in `out`."""
    video = tmp_path / "project" / "talk.mp4"
    video.parent.mkdir()
    video.write_bytes(b"content")
    write_result(make_conversation(video=video), video.parent / "out")
    return video.parent


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_read_result_finds_video_in_moved_or_copied_directory(transfer, project_directory):
    destination = Path(transfer(project_directory, project_directory.with_name("new")))
    source = read_result(destination / "out/talk.asd.json").source
    assert locate_source(source) == destination / "talk.mp4"


def test_read_result_skips_different_video_with_same_name(project_directory):
    shutil.move(project_directory / "out", project_directory.parent / "out")
    (project_directory.parent / "talk.mp4").write_bytes(b"another")
    path = project_directory.parent / "out/talk.asd.json"
    source = read_result(path, former_directory=project_directory / "out").source
    assert locate_source(source) == project_directory / "talk.mp4"


def test_every_path_is_stored_relative_and_resolved_after_a_move(project_directory):
    def make_result_in(directory):
        names = {"boxes": "b.csv", "names": "photos", "model": "m.safetensors"}
        options = {key: directory / name for key, name in names.items()}
        settings = Settings(audio=[directory / "a.wav", directory / "b.wav"], **options)
        result = make_conversation(video=directory / "talk.mp4")
        asked = get_non_default_options(settings)
        return replace(result, settings=to_stored_settings(settings), asked=asked)

    path = write_result(make_result_in(project_directory), project_directory / "out")
    assert project_directory.name not in path.read_text()
    assert json.loads(path.read_text())["settings"]["audio"] == ["../a.wav", "../b.wav"]
    directory = project_directory.rename(project_directory.with_name("new"))
    result, expected = read_result(directory / "out/talk.asd.json"), make_result_in(directory)
    assert (result.source, result.asked) == (expected.source, expected.asked)
    assert dict(result.settings) == dict(expected.settings)


def test_migration_from_format_2_records_audio_content_and_removes_absolute_paths(tmp_path):
    document = json.loads(VERSION_1_PATH.read_text())
    paths = {"audio": "r.wav", "names": "photos", "model": "m.safetensors"}
    document["settings"] |= {key: str(tmp_path / name) for key, name in paths.items()}
    document |= {
        "format_version": 2,
        "asked": {"model": "x/../m.safetensors", "audio": {"path": "r.wav", "content": "12ab"}},
        "warnings": [f"No face matches a photo in {tmp_path / 'photos'}."],
    }
    (path := tmp_path / "old.asd.json").write_text(json.dumps(document))
    result = read_result(path)
    assert result.source.audio_fingerprints == ("12ab",)
    assert result.asked["model"] == result.settings["model"] == str(tmp_path / "m.safetensors")
    assert result.settings["speakers"] is None
    assert tmp_path.name not in write_result(result, tmp_path).read_text()


def test_locate_source_reports_moved_or_changed_video(project_directory):
    source = read_result(project_directory / "out/talk.asd.json").source
    moved_video = (project_directory / "talk.mp4").rename(project_directory / "renamed.mp4")
    with pytest.raises(InputError, match=r"no longer there.*--source"):
        locate_source(source)
    assert locate_source(source, moved_video) == moved_video
    (project_directory / "talk.mp4").write_bytes(b"CONTENT")
    with pytest.raises(InputError, match="has changed"):
        locate_source(source)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
def test_read_result_finds_video_with_non_utf8_name(tmp_path):
    video = tmp_path / os.fsdecode(b"caf\xe9.mp4")
    video.write_bytes(b"content")
    assert read_result(write_result(make_conversation(video=video), tmp_path)).source.path == video
