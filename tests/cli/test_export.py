"""`asdtool export`: formats, thresholds, corrections and the protection of edited files."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
from click.testing import CliRunner
from praatio import textgrid
from pympi import Elan
from support.batch_runs import kill_after_renames, read_backups
from support.optional_formats import list_available_formats
from support.result_samples import get_turn_tuples, make_conversation

import asdtool
from asdtool import read_result
from asdtool.cli.main import main
from asdtool.errors import OutputError
from asdtool.formats.registry import FORMATS

RESULT_NAME = "talk.asd.json"
SUBTITLES = "1\n00:00:01,000 --> 00:00:03,000\nHello\n"
EDITED_TURNS = [(1, 3.5, "person_1"), (3, 6, "person_2"), (7, 9.25, "Zoë Q"), (11, 13, "person_2")]
RENAME_LINE = '{"action": "rename", "person": "person_1", "to": "Ada"}'


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The working directory, with the outputs of `asdtool annotate talk.mp4`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "talk.mp4").write_bytes(b"video")
    simulate_annotate(tmp_path)
    return tmp_path


def simulate_annotate(directory):
    asdtool.export(make_conversation(video=directory / "talk.mp4"), directory)


def run_export(*arguments, exit_code=0):
    run = CliRunner().invoke(main, ["export", RESULT_NAME, *arguments], catch_exceptions=False)
    assert run.exit_code == exit_code, run.output
    return run


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def read_rttm_speakers(path):
    return [line.split()[7] for line in path.read_text().splitlines()]


def read_turns(directory):
    return [turn[:3] for turn in get_turn_tuples(read_result(directory / RESULT_NAME))]


def test_every_format_is_written_without_source_video(directory):
    files_before, format_names = read_files(directory), list_available_formats()
    (directory / "talk.mp4").unlink()
    run = run_export("-o", "out", "-f", ",".join(format_names))
    outputs = read_files(directory / "out")
    assert outputs.keys() == {f"talk.asd{FORMATS[name].suffix}" for name in format_names}
    assert all(outputs[name] == files_before[name] for name in ("talk.asd.csv", "talk.asd.rttm"))
    assert len(run.stdout.splitlines()) == 1
    assert "link to the video will not work" in run.stderr


def test_threshold_is_stored_only_when_json_is_written(directory):
    run_export("--threshold", "0.7", "-f", "rttm")
    assert read_rttm_speakers(directory / "talk.asd.rttm") == ["person_1", "offscreen"] * 2
    assert read_result(directory / RESULT_NAME).threshold == 0.5
    run_export("--threshold", "0.7")
    assert read_result(directory / RESULT_NAME).threshold == 0.7


def test_corrections_accumulate_and_are_protected_from_overwriting(directory):
    run_export("--rename", "person_1==Ada = A", "-f", "vtt")
    run_export("--move", "2=Cy", "--drop-person", "person_2")
    run_export("--merge", "=Ada = A=Cy", "--drop-track", "2")
    run_export("--threshold", "0.4")
    result = read_result(directory / RESULT_NAME)
    actions = [correction["action"] for correction in result.corrections]
    assert actions == ["rename", "move", "drop", "drop", "merge"]
    assert read_rttm_speakers(directory / "talk.asd.rttm") == ["Cy", *["offscreen"] * 3]
    with pytest.raises(OutputError, match=r"corrected by hand.*--force"):
        simulate_annotate(directory)


def test_correction_updates_every_unedited_timeline(directory):
    run_export("-f", "vtt,turns")
    (directory / "talk.asd.turns.csv").write_text("user content")
    run = run_export("--rename", "person_1=Ada", "-f", "json", "--force")
    for suffix in ("csv", "rttm", "vtt"):
        assert "Ada" in (directory / f"talk.asd.{suffix}").read_text()
    assert (directory / "talk.asd.turns.csv").read_text() == "user content"
    assert "were not rewritten: talk.asd.turns.csv." in run.stderr


def test_edited_output_requires_force_and_failure_changes_nothing(directory):
    (directory / "talk.asd.rttm").write_text("user content")
    files_before = read_files(directory)
    assert "--force" in run_export("--rename", "person_1=Ada", exit_code=1).stderr
    assert read_files(directory) == files_before
    run_export("--rename", "person_1=Ada", "--force")
    assert read_rttm_speakers(directory / "talk.asd.rttm")[0] == "Ada"


def test_diarization_is_stored_in_result(directory):
    line = "SPEAKER audio 1 {} {} <NA> <NA> S0 <NA> <NA>\n"
    (directory / "talk.rttm").write_text(line.format(4, 2) + line.format(15, 2.5))
    run_export("--diarization", "talk.rttm")
    (directory / "talk.rttm").unlink()
    run_export("--rename", "person_2=Bo")
    assert read_rttm_speakers(directory / "talk.asd.rttm") == ["person_1", "Bo", "person_1", "Bo"]


def test_transcript_and_diarization_inputs_are_never_replaced(directory):
    (directory / "talk.srt").write_text(SUBTITLES)
    run_export("--transcript", "talk.srt", "--rename", "person_1=Ada")
    assert (directory / "talk.srt").read_text() == SUBTITLES
    assert (directory / "talk.asd.srt").read_text() == SUBTITLES.replace("Hello", "[Ada]: Hello")
    for flag, name in (("--transcript", "talk.asd.srt"), ("--diarization", "talk.asd.rttm")):
        assert "would replace" in run_export(flag, name, "--force", exit_code=1).stderr


@pytest.mark.parametrize("options", [["--video"], ["-f", "html"]])
def test_rendered_outputs_require_unchanged_source_video(options, directory):
    (directory / "talk.mp4").rename(directory / "moved.mp4")
    assert "--source" in run_export(*options, exit_code=1).stderr
    (directory / "talk.mp4").write_bytes(b"edited")
    assert "has changed" in run_export(*options, exit_code=1).stderr
    assert "not the video" in run_export(*options, "--source", "talk.mp4", exit_code=1).stderr


def test_source_option_is_stored_in_result(directory):
    moved_path = (directory / "talk.mp4").rename(directory / "moved.mp4")
    run_export("--source", "moved.mp4", "-f", "eaf")
    assert read_result(directory / RESULT_NAME).source.path == moved_path


@pytest.mark.parametrize(
    "arguments",
    [
        ["--threshold", "50"],
        ["--threshold", "nan"],
        ["--rename", "person_1"],
        ["--rename", "person_1= "],
        ["--rename", "person_9=Ada"],
        ["--rename", "person_1=Ada", "--rename", "person_1=Bo"],
        ["--move", "person_1=person_2"],
        ["--assign", "5=Ada"],
        ["--assign", "5-2=Ada"],
        ["--assign", "1-nan=Ada"],
        ["--drop-turn", "1-2=Cy"],
        ["--split", "0@15"],
        ["--undo"],
        ["-f", "docx"],
    ],
)
def test_usage_error_changes_nothing(arguments, directory):
    files_before = read_files(directory)
    run_export(*arguments, exit_code=2)
    assert read_files(directory) == files_before


def test_export_imports_no_inference_or_video_library(directory):
    command = [sys.executable, "-X", "importtime", "-m", "asdtool", "export", RESULT_NAME]
    run = subprocess.run([*command, "--threshold", "0.6"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    imported_modules = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "numpy" in imported_modules
    assert not imported_modules & {"av", "cv2", "openvino", "scipy", "torch"}


def test_interval_corrections_are_listed_in_history_and_can_be_undone(directory):
    run_export("-f", "json")  # converts the sample's integer times to floats
    original_files = read_files(directory)
    run_export(
        "--assign", "0:02-0:05.5=Cy", "--assign", "16 – 18=nobody", "--split", "2@12=person_2"
    )
    run_export("--add-turn", "1-2=person_2", "--drop-turn", "5-7=person_2")
    run_export("--rename", "offscreen=Host")
    assert read_turns(directory) == [
        (1, 2, "person_1"),
        (1, 2, "person_2"),
        (2, 5.5, "Cy"),
        (11, 12, "person_1"),
        (12, 13, "person_2"),
        (15, 16, "Host"),
    ]
    corrected_files = read_files(directory)
    assert run_export("--history").stdout.splitlines() == [
        "1. give 2.0-5.5 s to Cy",
        "2. give 16.0-18.0 s to nobody",
        "3. split track 2 at 12.0 s",
        "4. move track 3 to person_2",
        "5. drop a turn of person_2, 5.0-7.0 s",
        "6. add a turn of person_2, 1.0-2.0 s",
        "7. rename offscreen to Host",
    ]
    assert read_files(directory) == corrected_files
    assert "Undone: rename offscreen to Host." in run_export("--undo").stderr
    run_export("--undo", "1,5")
    assert (3, 6, "person_2") in read_turns(directory)
    run_export("--undo", "all")
    assert read_files(directory) == original_files


def write_edited_textgrid(path):
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
    first_tier, second_tier = grid.getTier("person_1"), grid.getTier("person_2")
    for entry in list(first_tier.entries):
        first_tier.deleteEntry(entry)
    first_tier.insertEntry((1, 3.5, "yes"))
    second_tier.insertEntry((11, 13, "speaking"))
    grid.removeTier("offscreen")
    grid.addTier(textgrid.IntervalTier("Zoë Q", [(7, 9.25, "x")], 0, grid.maxTimestamp))
    grid.save(str(path), "short_textgrid", includeBlankSpaces=True)


def write_edited_eaf(path):
    document = Elan.Eaf(str(path))
    document.remove_all_annotations_from_tier("person_1")
    document.remove_tier("offscreen")
    document.add_tier("Zoë Q")
    for start, end, person in (EDITED_TURNS[0], *EDITED_TURNS[2:]):
        document.add_annotation(person, round(start * 1000), round(end * 1000), "")
    document.to_file(str(path))


def write_edited_csv(path):
    rows = [{"start": start, "end": end, "person": person} for start, end, person in EDITED_TURNS]
    pd.DataFrame(rows, columns=pd.read_csv(path).columns).to_csv(path, index=False)


@pytest.mark.parametrize(
    ("format_name", "write_edited"),
    [("textgrid", write_edited_textgrid), ("eaf", write_edited_eaf), ("turns", write_edited_csv)],
)
def test_turns_option_imports_edited_timeline_exactly(directory, format_name, write_edited):
    run_export("-f", format_name)
    path = directory / f"talk.asd{FORMATS[format_name].suffix}"
    write_edited(path)
    edited_content = path.read_bytes()
    assert "Zoë Q is a new speaker" in run_export("--turns", path.name).stderr
    assert read_turns(directory) == EDITED_TURNS and path.read_bytes() == edited_content
    speaking_rows = pd.read_csv(directory / "talk.asd.csv").query("speaking == 1")
    time_bounds = speaking_rows.groupby("person").time.agg(["min", "max"])
    assert time_bounds.to_numpy().tolist() == [[1, 3.48], [3, 5.96]]
    run_export("--rename", "person_2=Bo")
    run_export("--turns", path.name, "--threshold", "0.95")  # the file still has the old name
    assert read_turns(directory) == [
        (start, end, person.replace("person_2", "Bo")) for start, end, person in EDITED_TURNS
    ]


def test_rttm_edited_in_place_is_updated_by_later_corrections(directory):
    path = directory / "talk.asd.rttm"
    path.write_text(path.read_text().replace("offscreen", "person_2"))
    run_export("--turns", path.name)
    run_export("--rename", "person_2=Bo")
    assert read_rttm_speakers(path) == ["person_1", "Bo", "person_1", "Bo"]


def test_handwritten_corrections_file_is_idempotent(directory):
    lines = [RENAME_LINE, "", '{"action": "assign", "start": 15, "end": 17.5, "to": "Ada"}']
    (directory / "edits.jsonl").write_text("\r\n".join(lines), "utf-16")
    run_export("--corrections", "edits.jsonl")
    files_after_first_run = read_files(directory)
    run_export("--corrections", "edits.jsonl")
    assert read_files(directory) == files_after_first_run
    assert read_rttm_speakers(directory / "talk.asd.rttm") == ["Ada", "person_2", "Ada", "Ada"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (RENAME_LINE[:-9], "invalid JSON"),
        ("[1]", "Expected `object`"),
        ('{"action": "erase"}', "`action` must be one of"),
        ('{"action": "rename", "person": "person_2"}', "needs `to`"),
        ('{"action": "rename", "person": "person_2", "to": "Ada"}', "Two people"),
        ('{"action": "rename", "person": "person_2", "to": "a\\nb"}', "one line"),
        ('{"action": "merge", "person": "Bo", "to": "Ada", "id": "x"}', "Unknown person 'Bo'"),
        ('{"action": "drop", "track": 9}', "no track 9"),
        ('{"action": "assign", "start": 1, "end": 2, "too": "Ada"}', "unknown field `too`"),
        ('{"action": "assign", "start": 2, "end": 1, "id": "x"}', "must end after it starts"),
        ('{"action": "assign", "start": 90, "end": 91}', "outside the analysed range"),
        ('{"action": "assign", "start": "1", "end": 2}', "Expected `float"),
        ('{"asdtool_corrections": 2}', "Upgrade asdtool"),
    ],
)
def test_invalid_corrections_file_is_rejected_with_line_number(directory, line, cause):
    (directory / "edits.jsonl").write_text(f"{RENAME_LINE}\n{line}\n")
    files_before = read_files(directory)
    stderr = run_export("--corrections", "edits.jsonl", exit_code=1).stderr
    assert "edits.jsonl, line 2: " in stderr and cause in stderr
    assert read_files(directory) == files_before


def test_corrections_of_other_video_and_invalid_timeline_change_nothing(directory):
    header = '{"asdtool_corrections": 1, "video": "b.mp4", "fingerprint": "0"}'
    (directory / "edits.jsonl").write_text(f"{header}\n{RENAME_LINE}\n")
    (directory / "turns.csv").write_text("start,end,person\n1,2,Ada\n4,3,Bo\n")
    files_before = read_files(directory)
    assert "another video, b.mp4" in run_export("--corrections", "edits.jsonl", exit_code=1).stderr
    assert "turns.csv, line 3" in run_export("--turns", "turns.csv", exit_code=1).stderr
    assert read_files(directory) == files_before


def test_several_results_share_name_corrections_and_reject_single_result_options(directory):
    run_export("--rename", "person_1=Ada")
    for day, person in (("day 1", "Ada"), ("day 2", "Bo")):
        video_path = directory / "more" / day / "talk.mp4"
        video_path.parent.mkdir(parents=True)
        video_path.write_text(day)
        asdtool.export(make_conversation(person, video=video_path))
    (directory / "more/broken.asd.json").write_text("{")
    options = "-o", "out", "-f", "rttm", "--rename", "Ada=Ada_L"
    run = run_export("more", RESULT_NAME, *options, exit_code=1)
    assert len(run.stdout.splitlines()) == 3 and "broken.asd.json" in run.stderr
    assert run.stderr.count("talk.asd.json: This result has no person named Ada.") == 1
    rttm_paths = [directory / "out" / name / "talk.asd.rttm" for name in (".", "day 1", "day 2")]
    assert [read_rttm_speakers(path)[0] for path in rttm_paths] == ["Ada_L", "Ada_L", "Bo"]
    for option in (["--rename", "person_2=Cy"], ["--assign", "1-2=Ada"], ["--undo"]):
        assert "applies to only one result" in run_export("more", *option, exit_code=2).stderr


def invoke_export(*arguments):
    return CliRunner().invoke(main, ["export", *arguments], catch_exceptions=False)


def list_files_with(directory, pattern):
    """Return the files below `directory`, hidden ones too, whose path or content matches."""
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*")}
    return [
        name
        for name, path in paths.items()
        if path.is_file() and re.search(pattern, name + path.read_text("utf-8", "replace"))
    ]


def test_no_output_holds_a_replaced_name_and_only_the_original_can_undo_it(directory):
    (directory / "talk.srt").write_text(SUBTITLES)
    run_export(
        "--rename",
        "person_1=Alice",
        "--rename",
        "person_2=Bertha",
        "-f",
        "vtt,eaf,txt",
        "--transcript",
        "talk.srt",
    )
    run_export("--assign", "15-16=Alice", "-o", "sent")
    run_export("-o", "sent2")
    run_export("--rename", "Alice=P01", "--drop-person", "Bertha", "-f", "json")
    run_export("-o", "sent2", "-f", "csv")
    leaking_files = list_files_with(directory, "Alice|Bertha")
    assert [
        name for name in leaking_files if not re.match(r"sent/|(sent2/)?\.asdtool/", name)
    ] == []
    assert "P01: Hello" in (directory / "talk.asd.txt").read_text()
    (directory / "copy").mkdir()
    copy_path = shutil.copy(RESULT_NAME, "copy")
    assert invoke_export(copy_path, "--assign", "15-16=P01").exit_code == 0
    assert ".asdtool" in invoke_export(copy_path, "--undo", "4").stderr
    run_export("--undo")
    assert read_result(RESULT_NAME).people == ["Alice", "Bertha"]


@pytest.mark.parametrize("rename_count", range(1, 6))
def test_repeating_a_killed_correction_completes_every_timeline(
    directory, monkeypatch, rename_count
):
    run_export("-f", "vtt,turns")
    with kill_after_renames(monkeypatch, rename_count):
        run_export("--rename", "person_1=Ada")
    run_export("--rename", "person_1=Ada")
    assert [name for name in list_files_with(directory, "person_1") if "/" not in name] == [
        RESULT_NAME
    ]
    assert not list(directory.glob(".partial*")) and not read_backups(directory)


def test_anonymize_drops_names_of_people_and_files_and_transcript_labels(directory):
    private_directory = directory / "patients" / "Carol"
    private_directory.mkdir(parents=True)
    (video := private_directory / "Carol at home.mp4").write_text("another video")
    result = asdtool.correct(make_conversation("Alice", video=video), rename={"person_2": "Bertha"})
    settings = replace(result.settings, names=str(private_directory / "Carol's photos"))
    asdtool.export(replace(result, settings=settings, warnings=["Carol.wav is late."]))
    (directory / "Carol.vtt").write_text(
        "WEBVTT\n\nNOTE Carol\n\n00:01.000 --> 00:03.000\n<v Daisy>Hello\n\n"
        "00:19.000 --> 00:19.500\nEdith: Bye\n"
    )
    options = "patients", "--anonymize", "--transcript", "Carol.vtt"
    for _ in range(2):
        run = invoke_export(
            *options, "-o", "public", "-f", "csv,json,rttm,turns,eaf,textgrid,ava,html,txt"
        )
        assert run.exit_code == 0, run.output
    pattern = f"Alice|Bertha|Carol|Daisy|Edith|patients|{directory.name}|thumbnailJpeg.:"
    assert list_files_with(directory / "public", pattern) == []
    assert len(list_files_with(directory / "public", "Hello")) == 5
    for invalid_options in ([], ["-o", str(private_directory)], ["-o", "public", "--video"]):
        assert invoke_export(*options, *invalid_options).exit_code == 2


def test_results_with_one_name_get_distinct_files_and_ids_without_their_videos(directory):
    for day in ("day1", "day2"):
        (video := directory / day / "talk.mp4").parent.mkdir()
        video.write_text(day)
        asdtool.export(make_conversation(video=video))
        video.unlink()
    assert invoke_export("day1", "day2", "-o", "out").exit_code == 0
    file_ids = {path.name: path.read_text().split()[1] for path in directory.glob("out/*.rttm")}
    assert file_ids == {f"{day}_talk.asd.rttm": f"{day}_talk" for day in ("day1", "day2")}
    exit_codes = [invoke_export(day, "-o", "separate").exit_code for day in ("day1", "day2")]
    assert exit_codes == [0, 1]


def test_video_stands_for_its_result_and_hidden_results_are_found(directory):
    (directory / "talk.asd.json").rename(directory / ".asdtool/talk.asd.json")
    assert invoke_export(".", "-o", "out", "-f", "vtt").exit_code == 0
    assert (directory / "out/talk.asd.vtt").exists()
    assert invoke_export("talk.mp4", "--rename", "person_1=Ada").exit_code == 0
    assert "Ada" in read_result(RESULT_NAME).people
    (directory / "talk.mp4").write_text("other")
    assert "no result of this file" in invoke_export("talk.mp4").stderr


def test_history_writes_nothing(directory):
    run_export("--rename", "person_1=Ada")
    shutil.rmtree(directory / ".asdtool")
    (directory / ".asdtool").touch()  # no lock can be created, as in a read-only directory
    assert run_export("--history").stdout == "1. rename person_1 to Ada\n"


def test_directory_search_skips_a_hidden_result_that_a_corrected_one_supersedes(directory):
    result = read_result(RESULT_NAME)
    (directory / RESULT_NAME).rename(directory / ".asdtool" / RESULT_NAME)
    asdtool.export(asdtool.correct(result, rename={"person_1": "Ada"}), name="talk.mp4")
    assert invoke_export(".", "-f", "vtt").exit_code == 0
    assert [path.name for path in directory.glob("*.vtt")] == ["talk.mp4.asd.vtt"]
