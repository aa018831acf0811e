"""`asdtool clips`: face clips, their indexes, and `--reframe`."""

import csv
import os
import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
from click.testing import CliRunner
from support.result_samples import HOSTILE_NAMES
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_beeps,
    make_numbered_images,
    write_media_file,
)
from support.synthetic_scenes import (
    SyntheticFace,
    decode_video,
    detect_beeps,
    find_color_box,
    make_gray_frames,
    make_result,
    read_frame_numbers,
)

import asdtool
from asdtool.cli.main import main
from asdtool.formats.registry import FORMATS
from asdtool.storage.paths import is_output_name

WHITE = (255, 255, 255)
LEFT_BOX, RIGHT_BOX = (40, 60, 80, 100), (230, 70, 260, 100)


def run_clips(input_path, *options, exit_code=0):
    run = CliRunner().invoke(main, ["clips", str(input_path), *map(str, options)])
    assert run.exit_code == exit_code, run.output
    assert not isinstance(run.exception, Exception)
    return run


def write_result(result):
    path = result.source.path.with_name("talk.asd.json")
    FORMATS["json"].write(result, path)
    return path


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_index(directory):
    return read_csv_rows(directory / "talk.asd.clips" / "index.csv")


def get_clip_path(directory, row):
    return directory / "talk.asd.clips" / row["file"]


def draw_white_boxes(*boxes_by_frame):
    images = [image.copy() for image in make_gray_frames(len(boxes_by_frame), level=60)]
    for image, boxes in zip(images, boxes_by_frame, strict=True):
        for x1, y1, x2, y2 in boxes:
            image[y1:y2, x1:x2] = 255
    return images


@pytest.fixture(scope="module")
def dialogue_path(tmp_path_factory):
    """A result with overlapping turns. The audio is 0.2 s late, but 0.1 s early for Bo."""
    video_path = write_media_file(
        tmp_path_factory.mktemp("dialogue") / "talk.mp4",
        SyntheticVideo(draw_white_boxes(*[[LEFT_BOX, RIGHT_BOX]] * 100)),
        SyntheticAudio(make_beeps(4, [(0.8, 0.9), (2.5, 2.6)])),
    )
    ada = SyntheticFace("Ada", LEFT_BOX, [(0.4, 2.0), (3.2, 4)], offset=0.2, confidence=0.9)
    bo = SyntheticFace("Bo", RIGHT_BOX, [(1.6, 2.8)], score=0.6, offset=-0.1)
    return write_result(make_result(video_path, ada, bo, offset=0.2))


def test_each_turn_becomes_one_clip_with_corrected_av_offset(dialogue_path, tmp_path):
    assert "3 of 3 turns" in run_clips(dialogue_path, "-o", tmp_path, "--size", 68).stdout
    rows = read_index(tmp_path)
    assert [",".join(row.values()) for row in rows] == [
        "0001-Ada.asd.mp4,talk.mp4,Ada,0.400,2.000,1.600,10,40,0,0.9,40,0.9,0.200,0.400,,40",
        "0002-Bo.asd.mp4,talk.mp4,Bo,1.600,2.800,1.200,40,30,1,0.6,30,,-0.100,0.400,,30",
        "0003-Ada.asd.mp4,talk.mp4,Ada,3.200,4.000,0.800,80,20,0,0.9,40,0.9,0.200,0.000,,20",
    ]
    for row, expected_beep in zip(rows, ([0.2, 0.3], [1.0, 1.1], []), strict=True):
        times, images = decode_video(clip_path := get_clip_path(tmp_path, row))
        assert times == pytest.approx(np.arange(int(row["frames"])) / 25)
        assert find_color_box(images[5], WHITE) == pytest.approx((14, 14, 54, 54), abs=1)
        assert detect_beeps(clip_path) == pytest.approx(expected_beep, abs=0.02)


@pytest.mark.parametrize(
    ("options", "turn_numbers"),
    [
        (["--min-length", 1.6], "1"),
        (["--max-length", 0.8], "11223"),
        (["--min-score", 0.9, "--max-length", 1.5], "113"),
        (["--start", 2.5, "--end", 3.5], "23"),
        (["--min-face", 41], ""),
        (["--min-sync", 0.9, "--min-face", 40], "13"),
        (["--person", "Bo"], "2"),
    ],
)
def test_filters_select_expected_turns(dialogue_path, tmp_path, options, turn_numbers):
    run_clips(dialogue_path, "-o", tmp_path, "--size", 32, *options)
    assert "".join(row["file"][3] for row in read_index(tmp_path)) == turn_numbers
    assert len(list(tmp_path.rglob("*.mp4"))) == len(turn_numbers)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--person", "Cy"], "Ada, Bo"),
        (["--min-length", 2, "--max-length", 1], "max_length=1.0"),
        (["--min-score", 80], "range"),
        (["--min-score", "nan"], "number"),
        (["--reframe", "tall"], "9:16"),
        (["--reframe", "9:0"], "9:16"),
        (["--reframe", "9:16", "--min-face", 0], "--min-face applies to face clips"),
        (["--sample-rate", 16], "16000"),
        (["--fps", 0], "from 1 to 240"),
        (["--start", 2, "--end", 1], "must be greater than start"),
    ],
)
def test_usage_error_names_cause_and_writes_nothing(dialogue_path, tmp_path, options, cause):
    assert cause in run_clips(dialogue_path, "-o", tmp_path, *options, exit_code=2).stderr
    assert not list(tmp_path.iterdir())


def test_rerun_replaces_only_unedited_outputs(dialogue_path, tmp_path):
    options = ("-o", tmp_path, "--size", 32)
    run_clips(dialogue_path, *options)
    first_clip, second_clip, _ = (get_clip_path(tmp_path, row) for row in read_index(tmp_path))
    user_file, index_path = first_clip.with_name("notes.txt"), first_clip.with_name("index.csv")
    user_file.write_text("user content")
    first_clip.write_bytes(b"edited clip")
    assert "--force" in run_clips(dialogue_path, *options, exit_code=1).stderr
    run_clips(dialogue_path, *options, "--person", "Bo")
    assert set(first_clip.parent.iterdir()) == {first_clip, second_clip, user_file, index_path}
    assert first_clip.read_bytes() == b"edited clip"
    run_clips(dialogue_path, *options, "--force")
    assert len(decode_video(first_clip)[0]) == 40


def test_moved_or_changed_source_fails_until_source_option_is_given(dialogue_path, tmp_path):
    video_path = tmp_path / "talk.mp4"
    shutil.copy(dialogue_path.with_name("talk.mp4"), video_path)
    result_path = write_result(make_result(video_path))
    moved_path = video_path.rename(tmp_path / "moved.mp4")
    assert "--source" in run_clips(result_path, exit_code=1).stderr
    video_path.write_bytes(moved_path.read_bytes() + b"\0")
    assert "has changed" in run_clips(result_path, "--reframe", "1:1", exit_code=1).stderr
    assert "no turn has a visible speaker" in run_clips(result_path, "--source", moved_path).stderr
    assert read_index(tmp_path) == []


def test_hostile_names_cause_no_formula_injection_or_path_traversal(tmp_path):
    names = [*HOSTILE_NAMES, "../../up", "C:\\con", "語" * 200]
    video_path = write_media_file(tmp_path / "=talk.mp4", SyntheticVideo(make_gray_frames(5)))
    faces = [SyntheticFace(name, LEFT_BOX, [(0, 1)]) for name in names]
    run_clips(write_result(make_result(video_path, *faces)), "--size", 32)
    rows = read_index(tmp_path)
    assert {path.name for path in tmp_path.glob("*/*.mp4")} == {row["file"] for row in rows}
    assert len({row["person"] for row in rows}) == len(names)
    assert {"张伟", "../../up", '"Bo", the second; O\'Neil'} < {row["person"] for row in rows}
    assert not any(row[column].startswith("=") for row in rows for column in ("person", "source"))
    assert all(is_output_name(row["file"]) for row in rows)
    assert any("张伟" in row["file"] for row in rows)


def test_turn_is_split_at_shot_boundary(tmp_path):
    images = draw_white_boxes(*[[LEFT_BOX]] * 10, *[[RIGHT_BOX]] * 10)
    video_path = write_media_file(tmp_path / "talk.mp4", SyntheticVideo(images))
    faces = [
        SyntheticFace("Ada", LEFT_BOX, [(0, 1)], range(10)),
        SyntheticFace("Ada", RIGHT_BOX, [(0, 1)], range(10, 20)),
    ]
    run_clips(write_result(make_result(video_path, *faces, cuts=[10])), "--size", 68)
    rows = read_index(tmp_path)
    assert [(row["file"], row["first_frame"], row["frames"], row["tracks"]) for row in rows] == [
        ("0001-Ada-001.asd.mp4", "0", "10", "0"),
        ("0001-Ada-002.asd.mp4", "10", "10", "1"),
    ]
    clip_images = [*decode_video(get_clip_path(tmp_path, row))[1] for row in rows]
    face_boxes = np.array([find_color_box(image, WHITE) for image in clip_images])
    assert abs(face_boxes - (14, 14, 54, 54)).max() <= 1


def test_clip_of_variable_frame_rate_range_keeps_source_frames_and_times(tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.05], 89)]).round(2)
    video = SyntheticVideo(make_numbered_images(90, 0, 64, 64), times=times)
    video_path = write_media_file(tmp_path / "talk.mp4", video)
    face = SyntheticFace("Ada", (0, 0, 64, 64), [(times[50], times[70])])
    run_clips(write_result(make_result(video_path, face, start=1)), "--size", 64)
    clip_times, images = decode_video(get_clip_path(tmp_path, *read_index(tmp_path)))
    assert read_frame_numbers(images) == list(range(50, 70))
    assert clip_times == pytest.approx(times[50:70] - times[50], abs=1e-4)


def test_fps_and_sample_rate_give_constant_frame_rate_and_mono_audio(tmp_path):
    stereo_samples = np.stack([make_beeps(2, [(1.0, 1.2)], 48_000)] * 2)
    video_path = write_media_file(
        tmp_path / "talk.mp4",
        SyntheticVideo(make_numbered_images(60, 0, 64, 64), 30),
        SyntheticAudio(stereo_samples, 48_000),
    )
    face = SyntheticFace("Ada", (0, 0, 64, 64), [(0.5, 1.7)])
    result_path = write_result(make_result(video_path, face))
    run_clips(result_path, "--size", 64, "--fps", 25, "--sample-rate", 16_000)
    (row,) = read_index(tmp_path)
    times, images = decode_video(clip_path := get_clip_path(tmp_path, row))
    assert (row["frames"], row["clip_frames"]) == ("36", "30")
    assert times == pytest.approx(np.arange(30) / 25)
    assert read_frame_numbers(images) == [15 + round(1.2 * index) for index in range(30)]
    with av.open(clip_path) as container:
        audio_codec = container.streams.audio[0].codec_context
        assert (audio_codec.sample_rate, audio_codec.channels) == (16_000, 1)
    assert detect_beeps(clip_path) == pytest.approx([0.5, 0.7], abs=0.02)


def test_reframed_video_matches_windows_csv_and_is_synchronized(dialogue_path, tmp_path):
    run_clips(dialogue_path, "-o", tmp_path, "--reframe", "9:16", "--size", 320)
    times, images = decode_video(path := tmp_path / "talk.asd.9x16.mp4")
    assert images.shape == (100, 320, 180, 3)
    assert times == pytest.approx(np.arange(100) / 25)
    assert detect_beeps(path) == pytest.approx([0.6, 0.7, 2.3, 2.4], abs=0.02)
    rows = read_csv_rows(path.with_suffix(".windows.csv"))
    people_by_frame = [
        [row["person"] for row in rows if int(row["frame"]) == frame_index]
        for frame_index in (15, 45, 95)
    ]
    assert people_by_frame == [["Ada"], ["Ada", "Bo"], ["Ada"]]
    for row in rows[::7]:
        window, target_box = (
            np.array([float(row[prefix + name]) for name in ("x1", "y1", "x2", "y2")]).reshape(2, 2)
            for prefix in ("", "to_")
        )
        face_box = np.reshape(LEFT_BOX if row["person"] == "Ada" else RIGHT_BOX, (2, 2))
        expected = (face_box - window[0]) * np.ptp(target_box, axis=0) / np.ptp(window, axis=0)
        x1, y1, x2, y2 = target_box.astype(int).flat
        actual = find_color_box(images[int(row["frame"]), y1:y2, x1:x2], WHITE)
        assert actual == pytest.approx(expected.ravel(), abs=1.5)


def test_reframed_video_name_includes_person_and_time_range(dialogue_path, tmp_path):
    options = "--reframe", "1:1", "--size", 68, "--person", "Bo", "--start", 2, "--end", 3
    run_clips(dialogue_path, "-o", tmp_path, *options)
    times, _ = decode_video(path := tmp_path / "talk.asd.1x1.Bo.2-3.mp4")
    assert times == pytest.approx(np.arange(25) / 25)
    assert detect_beeps(path) == pytest.approx([0.3, 0.4], abs=0.02)
    rows = read_csv_rows(path.with_suffix(".windows.csv"))
    assert [(int(row["frame"]), row["person"]) for row in rows] == [
        (frame_index, "Bo") for frame_index in range(50, 75)
    ]


@pytest.mark.parametrize("prefix", ["Participant of the second study group, ", "A"])
def test_reframed_videos_of_similar_names_coexist(dialogue_path, tmp_path, prefix):
    names = {"Ada": f"{prefix}.B", "Bo": f"{prefix}-b"}
    result = asdtool.correct(asdtool.read_result(dialogue_path), rename=names)
    paths = [asdtool.reframe(result, tmp_path, size=64, people=name) for name in names.values()]
    assert paths[0].name.casefold() != paths[1].name.casefold()
    for path, name in zip(paths, names.values(), strict=True):
        rows = read_csv_rows(path.with_suffix(".windows.csv"))
        assert {row["person"] for row in rows} == {name}


@pytest.mark.parametrize(
    ("options", "shape"),
    [(["9:16"], (1920, 1080)), (["4:1"], (480, 1920)), (["9x16", "--size", 64], (64, 36))],
)
def test_reframe_output_size_follows_aspect_ratio_and_size(tmp_path, options, shape):
    video_path = write_media_file(tmp_path / "talk.mp4", SyntheticVideo(make_gray_frames(2)))
    result_path = write_result(make_result(video_path))
    assert "no face" in run_clips(result_path, "--reframe", *options).stderr
    _, images = decode_video(next(tmp_path.glob("*.asd.*.mp4")))
    assert images.shape[1:3] == shape


def test_overlapping_speech_is_measured_and_removed_by_max_overlap(dialogue_path, tmp_path):
    run_clips(dialogue_path, "-o", tmp_path)
    assert [row["overlap_seconds"] for row in read_index(tmp_path)] == ["0.400", "0.400", "0.000"]
    run_clips(dialogue_path, "-o", tmp_path, "--max-overlap", 0)
    assert [(row["start"], row["end"]) for row in read_index(tmp_path)] == [
        ("0.400", "1.600"),
        ("2.000", "2.800"),
        ("3.200", "4.000"),
    ]


def test_correction_names_clips_as_stale_and_withdraws_those_with_a_replaced_name(
    dialogue_path, tmp_path
):
    directory, messages = shutil.copytree(dialogue_path.parent, tmp_path / "in"), []
    run_clips(directory, "--size", 32, "--person", "Bo")

    def correct_stored_result(**corrections):
        result = asdtool.correct(
            asdtool.read_result(path := directory / "talk.asd.json"), **corrections
        )
        asdtool.export(result, formats="json", stored=path, notify=messages.append)

    correct_stored_result(assign=[(1.6, 2, None)])
    assert "Stale outputs" in messages[-1] and "talk.asd.clips" in messages[-1]
    correct_stored_result(rename={"Bo": "P01"})
    assert "replaced name" in messages[-1] and not (directory / "talk.asd.clips").exists()
    assert read_csv_rows(directory / "index.csv") == []
    assert len(list(directory.glob(".asdtool/replaced/*/talk.asd.clips/*Bo*"))) == 1


def test_directory_tree_is_mirrored_and_invalid_result_fails_independently(dialogue_path, tmp_path):
    input_directory, output_directory = tmp_path / "results", tmp_path / "out"
    for name in ("day1", "day2", "empty"):
        (input_directory / name).mkdir(parents=True)
    assert "contains no results" in run_clips(input_directory, exit_code=1).stderr

    (input_directory / "day1/bad.asd.json").write_text("{")
    for day in ("day1", "day2"):
        shutil.copytree(dialogue_path.parent, input_directory / day, dirs_exist_ok=True)
    shutil.copy(dialogue_path, input_directory / "day2/former name.asd.json")
    os.utime(input_directory / "day2/former name.asd.json", (0, 0))
    run = run_clips(input_directory, "-o", output_directory, "--person", "Bo", exit_code=1)
    assert "bad.asd.json" in run.stderr and "former name.asd.json is skipped" in run.stderr
    assert [len(read_index(output_directory / day)) for day in ("day1", "day2")] == [1, 1]
    assert read_csv_rows(output_directory / "index.csv") == [
        row | {"file": f"{day}/talk.asd.clips/{row['file']}"}
        for day in ("day1", "day2")
        for row in read_index(output_directory / day)
    ]

    (output_directory / "index.csv").write_text("user content")
    run = run_clips(input_directory / "day2", "-o", output_directory, "--size", 32)
    assert "is backed up in" in run.stderr
    backup_paths = output_directory.glob(".asdtool/replaced/*/index.csv")
    assert [path.read_text() for path in backup_paths] == ["user content"]
    run = run_clips(input_directory, "--source", dialogue_path, exit_code=2)
    assert "--source applies to only one result" in run.stderr


def test_unreliable_speakers_are_not_cut_by_person_without_force(dialogue_path, tmp_path):
    result = replace(asdtool.read_result(dialogue_path), unreliable_speakers=True)
    path = asdtool.write(result, tmp_path / "talk.asd.json")
    for options in ([], ["--reframe", "1:1", "--person", "Ada"]):
        assert "models download" in run_clips(path, *options, exit_code=1).stderr
    assert not list(tmp_path.rglob("*.mp4"))
    run_clips(path, "--force", "--size", 32, "--end", 1)
    assert len(read_index(tmp_path)) == 1
