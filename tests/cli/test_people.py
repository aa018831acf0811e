"""`asdtool people` and `match_people`, on videos of the example's two people."""

import csv
import io
import os
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from support.example_video import EXAMPLE_TURNS, read_excerpt, write_test_video
from support.result_samples import HOSTILE_NAMES, make_conversation, make_face, make_result

import asdtool
from asdtool.cli.main import main
from asdtool.corrections.operations import undo_corrections
from asdtool.errors import InputError, SettingsError
from asdtool.intervals import Interval, Turn

LEFT, RIGHT = "person_1", "person_2"  # in the example, and therefore in first.mp4
# The second video is mirrored, so each person has the other's number in its result.
TURNS_BY_VIDEO = {
    "first": [Turn(0.0, 1.5, LEFT), Turn(1.0, 2.0, RIGHT)],
    "second": [Turn(0.0, 0.5, RIGHT), Turn(0.5, 0.7, LEFT), Turn(1.0, 2.0, RIGHT)],
}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory, bundled_annotator):
    directory = tmp_path_factory.mktemp("people")
    for name, start_seconds, column_step in ("first", 3.0, 1), ("second", 15.7, -1):
        images, samples = read_excerpt(start_seconds, 2)
        images = [image[:, ::column_step] for image in images]
        video_path = write_test_video(directory / f"{name}.mp4", images, samples)
        result = bundled_annotator.annotate(video_path)
        assert list_people_left_to_right(result) == [LEFT, RIGHT]
        asdtool.export(replace(result, turns=TURNS_BY_VIDEO[name]))
    return directory


@pytest.fixture
def working_directory(template_directory, tmp_path, monkeypatch):
    """The current directory, with copies of both videos and their results."""
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_people(*arguments, exit_code=0):
    arguments = ["people", "--model", "mini", *arguments]
    run = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert run.exit_code == exit_code, run.output
    return run


def parse_csv(text, *columns):
    return [tuple(row[column] for column in columns) for row in csv.DictReader(io.StringIO(text))]


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_people_left_to_right(result):
    return [track.person for track in sorted(result.tracks, key=lambda track: track.boxes[0, 0])]


def test_people_prints_totals_and_writes_only_csv_and_contact_sheet(working_directory):
    files_before = read_all_files(working_directory)
    run = run_people(".", "first.asd.json", "--csv", "people.csv")
    assert [line.split() for line in run.stdout.splitlines()[1:]] == [
        ["person_1", "3.0", "71.4%", "3", "0.5", "4.0", "2"],
        ["person_2", "1.2", "28.6%", "2", "0.5", "4.0", "2"],
    ]
    table = Path("people.csv").read_text()
    assert table.startswith("video,person,speech_seconds,")
    assert parse_csv(table, "video", "person", "speech_seconds", "share", "name_in_result") == [
        ("first.mp4", "person_1", "1.5", "0.6", "person_1"),
        ("first.mp4", "person_2", "1.0", "0.4", "person_2"),
        ("second.mp4", "person_1", "1.5", "0.8824", "person_2"),
        ("second.mp4", "person_2", "0.2", "0.1176", "person_1"),
    ]
    files_after = read_all_files(working_directory)
    new_names = {path.name for path in files_after.keys() - files_before}
    manifest_names = {"people.csv.receipt", "people.asd.jpg.receipt"}
    assert new_names == {"people.csv", "people.asd.jpg"} | manifest_names
    assert files_after.items() >= files_before.items()
    # Each person's two tiles are adjacent, and only the second person has a blue background.
    tiles = np.split(cv2.imread("people.asd.jpg")[40:100].astype(int), 4, axis=1)
    is_blue = [(tile[..., 0] > tile[..., 2] + 60).mean() > 0.1 for tile in tiles]
    assert is_blue == [False, False, True, True]
    assert run_people(".", "--csv", "-").stdout == table


def test_unrelated_csv_and_image_are_backed_up_but_earlier_outputs_are_not(working_directory):
    contents_by_name = {"labels.csv": b"start,label\n0,a\n", "photo.png": b"a photo"}
    for name, content in contents_by_name.items():
        Path(name).write_bytes(content)
    options = "--csv", "labels.csv", "--sheet", "photo.png"
    assert run_people(".", *options).stderr.count("backed up in") == 2
    assert Path("labels.csv").read_text().startswith("video,person,")
    assert "backed up" not in run_people("first.asd.json", *options).stderr
    backups = read_all_files(Path(".asdtool/replaced"))
    assert sorted((path.name, content) for path, content in backups.items()) == [
        *contents_by_name.items()
    ]


def test_apply_stores_photo_names_as_undoable_corrections(working_directory):
    (working_directory / "photos").mkdir()
    cv2.imwrite("photos/Ada.png", read_excerpt(0, 1)[0][0][:, :320])
    run_people(".", "--names", "photos")
    assert list_people_left_to_right(asdtool.read_result("second.asd.json")) == [LEFT, RIGHT]
    assert "in 2 results" in run_people(".", "--names", "photos", "--apply").stderr
    first, second = (asdtool.read_result(f"{name}.asd.json") for name in TURNS_BY_VIDEO)
    assert list_people_left_to_right(first) == ["Ada", "person_1"]
    assert list_people_left_to_right(second) == ["person_1", "Ada"]
    assert " Ada " in Path("first.asd.rttm").read_text()
    assert undo_corrections(second, None).people == [LEFT, RIGHT]
    files_before = read_all_files(working_directory)
    assert "in 0 results" in run_people(".", "--apply", "--sheet", "again.png").stderr
    changed_files = files_before.items() - read_all_files(working_directory).items()
    # Only the records of the sheets that have a result's names list one more.
    assert {path.name for path, _ in changed_files} == {
        f"{name}.asd.people.receipt" for name in TURNS_BY_VIDEO
    }


def test_invalid_inputs_are_reported_and_valid_ones_are_counted(working_directory):
    shutil.rmtree(".asdtool")  # it refers to the videos in the template directory
    (working_directory / "second.mp4").write_bytes(b"another video")
    (working_directory / "broken.asd.json").write_text('{"format_version": 2')
    (working_directory / "empty").mkdir()
    run = run_people(".", "empty", "first.asd.csv", "absent.asd.json", "--csv", "-", exit_code=1)
    errors = [line for line in run.stderr.splitlines() if line.startswith("Error:")]
    for name in "empty", "broken.asd.json", "second.mp4", "first.asd.csv", "absent.asd.json":
        assert sum(f"{name}: " in line for line in errors) == 1
    assert len(set(parse_csv(run.stdout, "person"))) == 4
    with pytest.raises(InputError, match="missing or has changed"):
        asdtool.match_people("second.asd.json", model="mini")


@pytest.mark.parametrize("csv_path", ["first.asd.json", "first.asd.csv", "first.mp4", "."])
def test_csv_does_not_overwrite_videos_or_their_outputs(working_directory, csv_path):
    files_before = read_all_files(working_directory)
    run = run_people("--csv", csv_path, "second.asd.json", exit_code=1)
    assert f"{csv_path} was not replaced" in run.stderr
    assert read_all_files(working_directory) == files_before


def test_csv_overwrites_an_earlier_people_table(working_directory):
    run_people(".", "--csv", "people.asd.csv")
    run_people("first.asd.json", "--csv", "people.asd.csv")
    assert len(Path("people.asd.csv").read_text().splitlines()) == 3


def test_ranges_of_one_video_are_summed_and_duplicates_are_skipped(
    working_directory, bundled_annotator
):
    full, messages = asdtool.read_result("first.asd.json"), []
    halves = [
        replace(
            bundled_annotator.annotate("first.mp4", start=start, end=start + 1),
            turns=[Turn(start, start + 0.5, LEFT)],
        )
        for start in (0, 1)
    ]
    table = asdtool.match_people(halves, model="mini").table()
    assert table["speech_seconds"].tolist() == [1.0, 0.0]
    assert table["screen_seconds"].tolist() == [2.0, 2.0]
    cast = asdtool.match_people([*halves, full], model="mini", notify=messages.append)
    assert [person.speech_seconds for person in cast.people] == [1.5, 1.0]
    assert sum("is skipped" in message for message in messages) == 2
    os.link("first.mp4", "copy.mp4")
    copy = replace(full, source=replace(full.source, path=working_directory / "copy.mp4"))
    assert asdtool.match_people([full, copy], model="mini").people[0].videos == 1


def test_corrected_result_of_a_video_is_counted_once_and_hidden_results_are_found(
    working_directory,
):
    result = asdtool.read_result("first.asd.json")
    asdtool.write(asdtool.correct(result, rename={LEFT: "Ada"}), "first.mp4.asd.json")
    shutil.copy("first.mp4", "first - Copy.mp4")
    asdtool.export(replace(result, source=replace(result.source, path=Path("first - Copy.mp4"))))
    Path("second.asd.json").rename(".asdtool/second.asd.json")
    run = run_people(str(working_directory), "--csv", "-")
    assert run.stderr.count("is skipped") == 2
    assert set(parse_csv(run.stdout, "result")) == {
        ("first.mp4.asd.json",),
        (".asdtool/second.asd.json",),
    }


def test_stale_result_of_renamed_video_is_skipped(working_directory):
    result = asdtool.read_result("first.asd.json")
    source = replace(result.source, path=working_directory / "old-name.mp4")
    asdtool.write(replace(result, source=source), "a.asd.json")
    run = run_people(".", "--csv", "-")
    assert "a.asd.json is skipped" in run.stderr
    assert set(parse_csv(run.stdout, "video")) == {("first.mp4",), ("second.mp4",)}


def test_face_occluded_in_first_views_is_sampled_again(working_directory):
    images, samples = read_excerpt(0, 3.2)
    images = [image * (index > 32) for index, image in enumerate(images)]
    video_path = write_test_video(working_directory / "occluded.mp4", images, samples)
    first = asdtool.read_result("first.asd.json")
    occluded = make_result(make_face(RIGHT, 0, 3.2), seconds=3.2, video=video_path)
    boxes = np.tile(next(t for t in first.tracks if t.person == LEFT).boxes[0], (80, 1))
    yaw = 55.0 * (np.arange(80) > 32)  # the occluded frames get the highest scores
    occluded = replace(occluded, tracks=[replace(occluded.tracks[0], boxes=boxes, yaw=yaw)])
    assert asdtool.match_people([first, occluded], model="mini").named(occluded).people == [LEFT]


def test_unedited_table_and_sheet_are_withdrawn_when_one_of_their_names_is_replaced(
    working_directory,
):
    def rename(old_name, new_name):
        result = asdtool.correct(asdtool.read_result("first.asd.json"), rename={old_name: new_name})
        asdtool.export(result, stored="first.asd.json")

    rename(LEFT, "Alice")
    cast = asdtool.match_people("first.asd.json", model="mini")
    paths = [cast.write_csv("tables/people.csv"), cast.write_sheet("sheet.png")]
    cast.write_csv("edited.csv").write_text("Alice, edited")
    rename(RIGHT, "Bertha")
    assert all(map(Path.exists, paths))
    rename("Alice", "P01")
    assert not any(map(Path.exists, paths)) and Path("edited.csv").exists()
    assert "Alice" in Path("tables/.asdtool/replaced/people.csv.1/people.csv").read_text()


def test_faces_of_untagged_sideways_video_are_matched_with_upright_ones(working_directory):
    images = [np.rot90(image, -1).copy() for image in read_excerpt(3, 2)[0]]
    video_path = write_test_video(working_directory / "sideways.mp4", images)
    first = asdtool.read_result("first.asd.json")
    sideways = make_result(make_face(RIGHT, 0, 2), seconds=2, video=video_path)
    x1, y1, x2, y2 = next(track for track in first.tracks if track.person == LEFT).boxes[0]
    width, height = first.source.height, first.source.width
    landmarks = [[9, 2], [9, 8], [5, 5], [1, 3], [1, 7]]  # only their roll is used
    track = replace(
        sideways.tracks[0],
        boxes=np.tile([width - y2, x1, width - y1, x2], (50, 1)),
        landmarks=np.tile(landmarks, (50, 1, 1)),
    )
    source = replace(sideways.source, width=width, height=height)
    sideways = replace(sideways, source=source, tracks=[track])
    assert asdtool.match_people([first, sideways], model="mini").named(sideways).people == [LEFT]


def test_name_propagates_between_results_in_memory(working_directory):
    first, second = (asdtool.read_result(f"{name}.asd.json") for name in TURNS_BY_VIDEO)
    renamed = asdtool.correct(first, rename={RIGHT: "Bo"})
    cast = asdtool.match_people([renamed, second], model="mini")
    assert {(t.boxes[0, 0] < 320, t.person) for t in cast.named(second).tracks} >= {(True, "Bo")}
    with pytest.raises(InputError, match="not one that was matched"):
        cast.named(first)
    with pytest.raises(SettingsError, match="requires stored results"):
        cast.apply()
    with pytest.raises(SettingsError, match="threshold is a setting of the analysis"):
        asdtool.match_people(first, threshold=0.3)


def test_special_characters_in_names_are_escaped(tmp_path):
    results = []
    for index, name in enumerate(HOSTILE_NAMES):
        (video := tmp_path / f"={index},.mp4").write_text(name)
        results.append(make_conversation(name, "Bo", video=video))
        video.unlink()
    cast = asdtool.match_people(results, model="mini", on_error=lambda _: None)
    rows = parse_csv(cast.csv(), "video", "person")
    assert len(rows) == 2 * len(HOSTILE_NAMES)
    assert {'"Bo", the second; O\'Neil', "张伟", "'=1+1"} <= {person for _, person in rows}
    assert not any(value.startswith("=") for row in rows for value in row)
    assert cv2.imread(str(cast.write_sheet(tmp_path / "sheet.png"))).std() > 0
    assert cast.people[0].name == "Bo" and cast.people[0].videos == len(HOSTILE_NAMES)


def test_result_without_people_gives_header_only_csv(tmp_path):
    asdtool.write(make_result(), tmp_path / "talk.asd.json")
    run = run_people(str(tmp_path), "--csv", "-")
    assert run.stdout.count("\n") == 1 and run.stdout.startswith("video,")


def test_close_up_without_audio_and_voice_without_face_are_matched(
    tmp_path, shared_directory, pretrained_annotator
):
    both_path = write_test_video(tmp_path / "both.mp4", *read_excerpt(2, 5))
    both = pretrained_annotator.annotate(both_path)
    turns = [
        replace(turn, start=max(turn.start - 2, 0), end=min(turn.end - 2, 5))
        for turn in EXAMPLE_TURNS[:2]
    ]
    face_path = write_test_video(tmp_path / "face.mp4", read_excerpt(10, 1)[0])
    face_only = pretrained_annotator.annotate(face_path, visual_only=True)
    images, samples = read_excerpt(12.8, 2.4)
    voice_path = write_test_video(tmp_path / "voice.mp4", [image * 0 for image in images], samples)
    voice_only = make_result(speech=[Interval(0, 2.4)], seconds=2.4, video=voice_path)
    results = [
        replace(both, turns=turns),
        replace(face_only, turns=[]),
        replace(voice_only, turns=[Turn(0, 2.4, "offscreen_1", False)]),
    ]
    table = asdtool.match_people(results, weights_dir=shared_directory / "weights").table()
    assert table["video"].tolist() == ["both.mp4", "both.mp4", "face.mp4", "voice.mp4"]
    names = dict(zip(table["name_in_result"][:2], table["person"][:2], strict=True))
    assert names[LEFT] != names[RIGHT]
    assert table["person"][2:].tolist() == [names[LEFT], names[RIGHT]]
