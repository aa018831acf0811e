"""Rerunning `annotate` never loses or downgrades a result, and never repeats current work."""

import json
import os
import random
import shutil
import threading
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from support.batch_runs import (
    edit_in_place,
    kill_after_renames,
    read_backups,
    read_files,
    run_annotate,
)
from support.example_video import EXAMPLE_VIDEO
from support.fake_analysis import (
    LEFT_FACE_X,
    RIGHT_FACE_X,
    FakeAnalysis,
    get_person_at,
    rename_person_at,
    run_export,
)
from support.synthetic_media import write_minimal_clip

import asdtool
from asdtool import read_result
from asdtool.batch.execution import run_task
from asdtool.batch.planner import Planner
from asdtool.batch.task import BatchRequest
from asdtool.cli.main import main
from asdtool.config import SPEAKER_COUNT_FIELDS, Settings
from asdtool.formats.rttm import read_rttm
from asdtool.pipeline.output_request import OutputRequest
from asdtool.storage.store import OutputStore
from asdtool.utils.files import HASHING_STAGE, compute_fingerprint, compute_sampled_fingerprint

OUTPUT_DIRECTORY = Path("out")
RESULT_PATH, RTTM_PATH = OUTPUT_DIRECTORY / "talk.asd.json", OUTPUT_DIRECTORY / "talk.asd.rttm"


@pytest.fixture
def analysis(tmp_path, monkeypatch):
    """A `FakeAnalysis`, in a working directory that contains `in/talk.mp4`."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/talk.mp4").write_text("first video")
    return FakeAnalysis(monkeypatch)


@pytest.fixture
def corrected_analysis(analysis):
    """`analysis`, after the video was annotated and its left face was renamed to Ada."""
    annotate_video()
    rename_person_at(RESULT_PATH, LEFT_FACE_X, "Ada")
    analysis.calls.clear()
    return analysis


@pytest.fixture
def proxy_paths(monkeypatch):
    """Replace the report's writers, and record each path to which a proxy video is written."""
    paths = []

    def write_proxy(path):
        path.touch()
        paths.append(path)

    writers = {".html": Path.touch, ".web.mp4": write_proxy}
    target = "asdtool.pipeline.output_request.create_report_writers"
    monkeypatch.setattr(target, lambda *_, **__: writers)
    return paths


def annotate_video(*options, inputs="in", out=OUTPUT_DIRECTORY):
    """Return the --json record of the only video, with the run's standard error as "stderr"."""
    run = run_annotate(inputs, *(["-o", out] if out else []), "--json", *options)
    assert run.exit_code == 0, run.output
    return json.loads(run.stdout) | {"stderr": run.stderr}


def read_speakers(rttm_path=RTTM_PATH):
    return [turn.person for turns in read_rttm(rttm_path).values() for turn in turns]


def test_fallback_result_is_upgraded_but_never_downgraded(analysis):
    analysis.has_pretrained_models = False
    assert annotate_video()["models"]["faces"] == "mtcnn"
    analysis.has_pretrained_models = True
    assert annotate_video()["models"]["faces"] == "yunet"
    upgraded_files = read_files(OUTPUT_DIRECTORY)
    analysis.has_pretrained_models = False
    analysis.set_version(3)
    record = annotate_video()
    assert (record["status"], len(analysis.calls)) == ("skipped", 2)
    assert read_files(OUTPUT_DIRECTORY) == upgraded_files
    assert "made with the missing models are kept" in record["stderr"]
    assert "better models" in annotate_video("--people", 2)["stderr"]
    expected_backup = {RESULT_PATH.name: upgraded_files[RESULT_PATH.name]}
    assert read_backups(OUTPUT_DIRECTORY)[-1] == expected_backup


@pytest.mark.parametrize("moved", ["in", "out"])
def test_moving_input_or_output_directory_updates_only_links(corrected_analysis, moved):
    annotate_video("-f", "eaf")
    Path("far").mkdir()
    directories = {"in": "in", "out": "out", moved: Path(moved).rename(f"far/{moved}")}
    record = annotate_video("-f", "csv,eaf", inputs=directories["in"], out=directories["out"])
    assert (record["status"], corrected_analysis.calls) == ("skipped", [])
    assert "Ada" in record["people"]
    video = Path(directories["in"], "talk.mp4").absolute()
    assert read_result(Path(directories["out"], RESULT_PATH.name)).source.path == video
    expected_link = {"in": "../far/in/talk.mp4", "out": "../../in/talk.mp4"}[moved]
    assert expected_link in Path(directories["out"], "talk.asd.eaf").read_text()


@pytest.mark.parametrize("new_name", ["chat", "day2/talk"])
def test_result_follows_video_that_is_renamed_and_renamed_back(corrected_analysis, new_name):
    Path("in/day2").mkdir()
    video = Path("in/talk.mp4").rename(f"in/{new_name}.mp4")
    assert "Ada" in annotate_video()["people"]
    rename_person_at(OUTPUT_DIRECTORY / f"{new_name}.asd.json", RIGHT_FACE_X, "Bo")
    video.rename("in/talk.mp4")
    annotate_video()
    assert (read_speakers(), corrected_analysis.calls) == (["Ada", "Bo"], [])


@pytest.mark.parametrize(
    ("version", "options"),
    [(3, []), (2, ["--force"]), (2, ["--visual-only"]), (2, ["--model=talkset"])],
)
def test_corrections_are_transferred_to_new_analysis(corrected_analysis, version, options):
    run_export(RESULT_PATH, "-f", "vtt")
    previous_result = RESULT_PATH.read_bytes()
    corrected_analysis.set_version(version)
    annotate_video(*options)
    assert len(corrected_analysis.calls) == 1
    assert (get_person_at(RESULT_PATH, LEFT_FACE_X), read_speakers()[0]) == ("Ada", "Ada")
    backups = read_backups(OUTPUT_DIRECTORY)
    assert backups in ([], [{RESULT_PATH.name: previous_result}])
    assert backups or RESULT_PATH.read_bytes() == previous_result
    assert annotate_video("-f", "csv,vtt")["status"] == "skipped"


def test_threshold_is_retained_and_changes_without_analysis(corrected_analysis):
    annotate_video("-f", "rttm", "--threshold", 0.7)
    assert read_speakers() == ["Ada", "offscreen"]
    assert annotate_video()["status"] == "skipped"
    assert (read_result(RESULT_PATH).threshold, corrected_analysis.calls) == (0.7, [])
    corrected_analysis.set_version(3)
    annotate_video()
    assert read_speakers() == ["Ada", "offscreen"]
    annotate_video("--threshold", 0.5)
    assert "offscreen" not in read_speakers()
    assert len(corrected_analysis.calls) == 1


def test_export_at_other_threshold_is_current_unless_threshold_is_explicit(corrected_analysis):
    run_export(RESULT_PATH, "-f", "rttm", "--threshold", 0.7)
    assert (annotate_video()["status"], read_speakers()[1]) == ("skipped", "offscreen")
    assert annotate_video("--threshold", 0.5)["status"] == "done"
    assert read_speakers()[1] == "person_2"


def test_formats_are_derived_from_hidden_result_when_json_was_not_requested(analysis):
    annotate_video("-f", "rttm")
    assert read_files(OUTPUT_DIRECTORY).keys() == {RTTM_PATH.name}
    annotate_video("-f", "vtt", "--threshold", 0.7)
    annotate_video()
    assert (read_speakers(), len(analysis.calls)) == (["person_1", "offscreen"], 1)
    assert list(OUTPUT_DIRECTORY.rglob("*.json")) == [RESULT_PATH]


def test_stored_options_are_retained_until_overridden_or_forced(analysis):
    Path("photos").mkdir()
    Path("photos/Ada.jpg").write_text("a face")
    annotate_video("--names", "photos", "--people", 2, "--model", "talkset")
    assert "keeps its earlier --model, --people, --names" in annotate_video()["stderr"]
    shutil.copytree("photos", "copy")
    assert annotate_video("--names", "copy")["status"] == "skipped"
    analysis.set_version(3)
    assert annotate_video()["models"]["scorer"].startswith("talkset")
    Path("photos/Bo.jpg").write_text("another face")
    annotate_video("--names", "photos")
    shutil.rmtree("photos")
    analysis.set_version(4)
    assert "A stored result is kept unchanged" in annotate_video()["stderr"]
    assert run_annotate("in", "-o", OUTPUT_DIRECTORY, "--people", 3).exit_code == 1
    annotate_video("--force")
    used_options = [(call["people"], call["names"] is not None) for call in analysis.calls]
    assert used_options == [(2, True)] * 3 + [(None, False)]


def test_speaker_count_and_speaker_bounds_replace_each_other(analysis):
    for options in (["--min-speakers", 2], ["--max-speakers", 4], [], ["--speakers", 3], []):
        annotate_video(*options)
    annotate_video("--max-speakers", 2)
    counts = [tuple(call[name] for name in SPEAKER_COUNT_FIELDS) for call in analysis.calls]
    assert counts == [(None, 2, None), (None, 2, 4), (3, None, None), (None, None, 2)]


def test_verbose_explains_why_video_is_analysed_or_skipped(analysis):
    assert "will be analysed: it has no stored result" in annotate_video("-v")["stderr"]
    assert "talk.mp4 is skipped" in annotate_video("-v")["stderr"]
    assert "again: --people changed" in annotate_video("-v", "--people", 2)["stderr"]
    analysis.set_version(3)
    assert "again: analysis version 2 is older than 3" in annotate_video("-v")["stderr"]


def test_identical_message_from_several_videos_is_shown_once(analysis):
    Path("in/zoo.mp4").write_text("second video")
    run_annotate("in", "-j", 1, "--people", 2)
    assert run_annotate("in").stderr.count("keeps its earlier --people") == 1


def test_diarization_needs_no_analysis_and_survives_one(corrected_analysis):
    line = "SPEAKER talk 1 {} {} <NA> <NA> A <NA> <NA>\n"
    Path("speakers.rttm").write_text(line.format(0.4, 1.6) + line.format(3.6, 0.4))
    statuses = [annotate_video("--diarization", "speakers.rttm")["status"] for _ in range(2)]
    assert (statuses, corrected_analysis.calls) == (["done", "skipped"], [])
    corrected_analysis.set_version(3)
    annotate_video()
    actions = [correction["action"] for correction in read_result(RESULT_PATH).corrections]
    assert actions == ["rename", "diarization"]


@pytest.mark.parametrize("out", [OUTPUT_DIRECTORY, None])
@pytest.mark.parametrize("options", [[], ["--force"]])
def test_result_is_restored_after_another_video_used_same_path(analysis, out, options):
    directory = out or Path("in")
    annotate_video(out=out)
    rename_person_at(directory / RESULT_PATH.name, LEFT_FACE_X, "Ada")
    first_outputs = {name: data for name, data in read_files(directory).items() if ".asd." in name}
    Path("in/talk.mp4").write_text("second video")
    assert "Ada" not in annotate_video(*options, out=out)["people"]
    assert read_backups(directory) == [first_outputs]
    Path("in/talk.mp4").write_text("first video")
    assert "Ada" in annotate_video(out=out)["people"]
    assert len(analysis.calls) == 2


def test_edit_between_the_samples_of_release_0_3_is_noticed(analysis):
    (video := Path("in/talk.mp4")).write_bytes(bytes(100_000) + b"word" + bytes(3_000_000))
    annotate_video()
    sampled_fingerprint = compute_sampled_fingerprint(video)
    edit_in_place(video, b"word", b"beep")
    assert compute_sampled_fingerprint(video) == sampled_fingerprint
    assert [annotate_video()["status"] for _ in range(2)] == ["done", "skipped"]


def test_corrections_of_an_edited_video_can_be_reused(corrected_analysis):
    edit_in_place(Path("in/talk.mp4"), b"first", b"muted")
    assert "--force --corrections" in annotate_video()["stderr"]
    arguments = RESULT_PATH, "--corrections", "out/.asdtool/replaced/talk.1/talk.asd.json"
    assert "different content" in run_export(*arguments, exit_code=1).stderr
    run_export(*arguments, "--force")
    assert get_person_at(RESULT_PATH, LEFT_FACE_X) == "Ada"


def test_rerun_reads_no_untouched_input(analysis, monkeypatch):
    monkeypatch.setattr("asdtool.utils.files._has_settled_timestamps", lambda _: True)
    Path("r.wav").write_text("audio")
    annotate_video("--audio", "r.wav")
    monkeypatch.setattr("asdtool.utils.files._fingerprint_entries", {})  # as in a new process
    opened_suffixes, open_path = set(), Path.open

    def record_open(path, *arguments, **keywords):
        opened_suffixes.add(path.suffix)
        return open_path(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", record_open)
    assert annotate_video()["status"] == "skipped"
    run_export("out", "--rename", "person_1=Ada")
    assert ".json" in opened_suffixes and opened_suffixes.isdisjoint({".mp4", ".wav"})


def test_transcript_edited_in_place_updates_every_output_with_its_words(analysis):
    (transcript := Path("t.srt")).write_text("1\n00:00:01,000 --> 00:00:02,000\nHello Alice\n")
    annotate_video("-f", "txt,textgrid", "--transcript", transcript)
    edit_in_place(transcript, b"Alice", b"XXXXX")
    assert [annotate_video()["status"] for _ in range(2)] == ["done", "skipped"]
    files = read_files(OUTPUT_DIRECTORY)
    assert sum(b"Hello XXXXX" in content for content in files.values()) == 3


@pytest.mark.parametrize("repeats_option", [False, True])
def test_edited_audio_file_renews_the_proxy_and_withdraws_the_video(
    corrected_analysis, proxy_paths, monkeypatch, repeats_option
):
    target = "asdtool.pipeline.output_request.write_annotated_video"
    monkeypatch.setattr(target, lambda _, path, **__: path.write_text("a word"))
    (audio := Path("r.wav")).write_text("a word")
    annotate_video("--audio", audio, "-f", "html", "--video")
    edit_in_place(audio, b"word", b"beep")
    record = annotate_video(*["--audio", audio] * repeats_option)
    assert (record["analysed"], "Ada" in record["people"], len(proxy_paths)) == (True, True, 2)
    assert "talk.asd.mp4" in read_backups(OUTPUT_DIRECTORY)[-1]
    assert "talk.asd.mp4" not in read_files(OUTPUT_DIRECTORY)


def test_audio_files_are_verified_and_found_again(analysis):
    for name in ("a.wav", "b.wav"):
        Path(name).write_text(name)
    annotate_video("--audio", "a.wav", "--audio", "b.wav")
    assert analysis.calls[0]["audio"] == (Path.cwd() / "a.wav", Path.cwd() / "b.wav")
    Path("b.wav").rename("in/b.wav")
    assert read_result(RESULT_PATH).settings.audio_paths[1] == Path("in/b.wav").absolute()
    Path("in/b.wav").rename("c.wav")
    assert (
        "b.wav: the analysed audio file is no longer"
        in run_export("out", "--video", exit_code=1).stderr
    )
    assert annotate_video("--audio", "a.wav", "--audio", "c.wav")["status"] == "skipped"
    edit_in_place(Path("c.wav"), b"b", b"x")
    with pytest.raises(asdtool.AsdError, match=r"c\.wav: the audio file has changed"):
        asdtool.cut_clips(read_result(RESULT_PATH))
    assert len(analysis.calls) == 1


def test_relative_model_path_is_found_from_another_directory(analysis, monkeypatch):
    Path("m.safetensors").touch()
    annotate_video("--model", "m.safetensors")
    model_path = Path("m.safetensors").absolute()
    monkeypatch.chdir("in")
    analysis.set_version(3)
    record = annotate_video(inputs="talk.mp4", out="../out")
    assert record["analysed"] and record["models"]["scorer"].startswith(str(model_path))


def test_bug_in_planner_is_reported_as_such_with_a_traceback(corrected_analysis, monkeypatch):
    monkeypatch.setattr("asdtool.batch.planner.find_pending_work", None)
    run = run_annotate("in", "-o", OUTPUT_DIRECTORY, "-v")
    assert "unexpected TypeError in planner.py" in run.stderr and "Traceback" in run.stderr


@pytest.mark.parametrize("remedy", ["download", "mini"])
def test_unreliable_speakers_are_degraded_until_models_arrive_or_are_waived(analysis, remedy):
    analysis.has_pretrained_models, analysis.is_hard_footage = False, True
    for _ in range(2):
        run = run_annotate("in", "-o", OUTPUT_DIRECTORY, "-f", "csv,rttm,vtt")
        assert (run.exit_code, run.stdout) == (1, "in/talk.mp4: degraded\n")
        assert "asdtool models download" in run.stderr and "--model mini" in run.stderr
    assert "no speaker timeline" in run_export("out").stderr
    assert "--force" in run_export("out", "-f", "rttm", exit_code=1).stderr
    assert read_files(OUTPUT_DIRECTORY).keys() == {"talk.asd.csv", "talk.asd.json"}
    assert json.loads(RESULT_PATH.read_text())["unreliable_speakers"]
    analysis.has_pretrained_models = remedy == "download"
    record = annotate_video(*["--model", "mini"] * (remedy == "mini"))
    assert (record["status"], record["analysed"]) == ("done", remedy == "download")
    assert len(read_speakers()) == 2 and annotate_video()["status"] == "skipped"


def test_result_of_release_0_3_is_kept_while_its_models_are_missing(corrected_analysis):
    video, result = Path("in/talk.mp4"), read_result(RESULT_PATH)
    shutil.rmtree(OUTPUT_DIRECTORY)
    source = replace(result.source, fingerprint=compute_sampled_fingerprint(video))
    asdtool.export(replace(result, source=source), OUTPUT_DIRECTORY)
    corrected_analysis.has_pretrained_models = False
    assert [annotate_video("-f", "vtt")["status"] for _ in range(2)] == ["done", "skipped"]
    rename_person_at(RESULT_PATH, RIGHT_FACE_X, "Bo")
    assert corrected_analysis.calls == []
    video.rename("in/chat.mp4")
    corrected_analysis.has_pretrained_models = True
    record = annotate_video()
    assert (record["analysed"], list(record["people"])) == (True, ["Ada", "Bo"])


def test_videos_with_one_stem_get_distinct_rttm_file_ids(analysis):
    Path("in2").mkdir()
    Path("in2/talk.mp4").write_text("second video")
    run_annotate("in", "in2", "-o", OUTPUT_DIRECTORY, "-j", 1)
    file_ids = [*read_rttm(path) for path in sorted(OUTPUT_DIRECTORY.glob("*.rttm"))]
    assert file_ids == ["in2_talk", "in_talk"]


def test_edited_output_is_kept_while_current_and_backed_up_when_stale(corrected_analysis):
    RTTM_PATH.write_text("edited")
    assert (annotate_video()["status"], RTTM_PATH.read_text()) == ("skipped", "edited")
    assert "Replaced, with a backup in" in annotate_video("--threshold", 0.6)["stderr"]
    assert read_speakers()[0] == "Ada"
    assert read_backups(OUTPUT_DIRECTORY) == [{RTTM_PATH.name: b"edited"}]


def extend_video(video):
    os.truncate(video, video.stat().st_size + 100)


def replace_video(video):
    write_minimal_clip(video.with_name("new.mp4"), first_number=9).replace(video)


@pytest.mark.parametrize(
    ("modify_video", "cause"),
    [(extend_video, "changed"), (replace_video, "changed"), (Path.unlink, "was removed")],
)
def test_task_fails_if_video_changes_during_analysis(
    tmp_path, bundled_annotator, modify_video, cause
):
    video = write_minimal_clip(tmp_path / "talk.mp4")
    store = OutputStore(tmp_path / "out/talk", video, compute_fingerprint(video))
    task = Planner(BatchRequest(Settings(), OutputRequest())).plan_video(video, store)
    modify_once = cache(lambda: modify_video(video))
    task_result = run_task(
        task, bundled_annotator, lambda stage, *_: stage == HASHING_STAGE or modify_once()
    )
    assert (task_result.status, read_files(tmp_path / "out")) == ("failed", {})
    assert f"talk.mp4: the file {cause} while it was being read" in task_result.error


def test_video_that_changes_while_queued_is_stored_with_new_fingerprint(analysis):
    Path("in/zoo.mp4").write_text("before")
    analysis.during_next_analysis = lambda: Path("in/zoo.mp4").write_text("after")
    assert run_annotate("in", "-j", 1).exit_code == 0
    assert run_annotate("in").stdout.count("already done") == 2


def test_correction_made_during_analysis_is_preserved(corrected_analysis):
    def rename_right_face():
        renames = {get_person_at(RESULT_PATH, RIGHT_FACE_X): "Bo"}
        result = asdtool.correct(read_result(RESULT_PATH), rename=renames)
        asdtool.export(result, stored=RESULT_PATH)

    corrected_analysis.during_next_analysis = rename_right_face
    annotate_video("--force")
    assert read_speakers() == ["Ada", "Bo"]


def test_concurrent_corrections_are_both_preserved(analysis, monkeypatch):
    annotate_video()
    write_outputs = OutputRequest.write_outputs

    def write_outputs_slowly(*arguments, **options):
        time.sleep(0.2)  # without the lock, both threads would read the result in this time
        return write_outputs(*arguments, **options)

    monkeypatch.setattr(OutputRequest, "write_outputs", write_outputs_slowly)
    threads = [
        threading.Thread(
            target=main,
            args=(["export", str(RESULT_PATH), "--rename", rename],),
            kwargs={"standalone_mode": False},
        )
        for rename in ("person_1=Ada", "person_2=Bo")
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert read_speakers() == ["Ada", "Bo"]


def test_exporting_stale_result_backs_up_newer_correction(analysis):
    annotate_video()
    stale_result = asdtool.correct(read_result(RESULT_PATH), rename={"person_2": "Bo"})
    rename_person_at(RESULT_PATH, LEFT_FACE_X, "Ada")
    asdtool.export(stale_result, stored=RESULT_PATH)
    assert b"Ada" in read_backups(OUTPUT_DIRECTORY)[0][RESULT_PATH.name]


INVALID_MANIFESTS = [
    None,
    b"",
    b"[1",
    b"[]",
    b"\xff\xfe",
    b'{".csv": 3}',
    b'{".csv": []}',
    b"[" * 10**5,
    b'{".csv": [{"digest": 1, "source": null}]}',
    b'{"/../x": [{"digest": "1"}]}',
]


@pytest.mark.parametrize("manifest", INVALID_MANIFESTS, ids=range(len(INVALID_MANIFESTS)))
def test_result_with_invalid_manifest_is_correctable_and_not_analysed_again(
    corrected_analysis, manifest
):
    if manifest is None:
        shutil.rmtree(OUTPUT_DIRECTORY / ".asdtool")
    else:
        (OUTPUT_DIRECTORY / ".asdtool/talk.receipt").write_bytes(manifest)
    copy_directory = shutil.copytree(OUTPUT_DIRECTORY, Path("copy"))
    rename_person_at(copy_directory / RESULT_PATH.name, RIGHT_FACE_X, "Bo")
    assert read_speakers(copy_directory / RTTM_PATH.name) == ["Ada", "Bo"]
    annotate_video()
    assert annotate_video()["status"] == "skipped"
    assert (corrected_analysis.calls, read_backups(OUTPUT_DIRECTORY)) == ([], [])


def test_invalid_stored_options_fail_only_that_video(corrected_analysis):
    RESULT_PATH.write_text(RESULT_PATH.read_text().replace('"asked":{}', '"asked":{"names":3}'))
    Path("in/zoo.mp4").write_text("another video")
    corrected_analysis.set_version(3)
    run = run_annotate("in", "-o", OUTPUT_DIRECTORY)
    assert run.stdout == "in/talk.mp4: failed\nin/zoo.mp4: done\n"
    assert "Ada" in annotate_video("--force", inputs="in/talk.mp4")["people"]


def test_proxy_video_is_encoded_again_only_when_missing(corrected_analysis, proxy_paths):
    annotate_video("-f", "html")
    annotate_video("-f", "html", "--threshold", 0.6)
    assert len(proxy_paths) == 1
    (proxy_path := OUTPUT_DIRECTORY / "talk.asd.web.mp4").unlink()
    assert [annotate_video("-f", "html")["status"] for _ in range(2)] == ["done", "skipped"]
    assert (proxy_path.exists(), corrected_analysis.calls) == (True, [])


def test_skipped_video_reports_stored_summary(analysis):
    first, second = annotate_video(), annotate_video()
    assert first["people"] == {"person_1": 1.6, "person_2": 1.2}
    assert second == first | {"status": "skipped", "analysed": False, "stderr": second["stderr"]}


def test_output_directory_of_release_0_2_is_upgraded(tmp_path):
    """In it, tracks 3 and 5 were moved and merged, person_1 was renamed and track 4 was dropped."""
    directory = shutil.copytree(Path(__file__).with_name("written_by_0_2"), tmp_path / "out")
    video = shutil.copy(EXAMPLE_VIDEO, tmp_path)
    (directory / "conversation.asd.rttm").write_text("edited")
    expected_backup = read_files(directory)
    del expected_backup["conversation.asd.turns.csv"]  # unedited, and derived from the JSON
    record = annotate_video(inputs=video, out=directory)
    result = read_result(directory / "conversation.asd.json")
    assert (record["status"], result.analysis_version > 1) == ("done", True)
    tracks = sorted(result.tracks, key=lambda track: (track.shot, track.boxes[0, 0]))
    assert [track.person for track in tracks] == ["Ada", "person_2", "Ada", "Cy", "Ada", "Cy"]
    assert "Cy" in (directory / "conversation.asd.turns.csv").read_text()
    assert any("drop track 4" in warning for warning in record["warnings"])
    assert read_backups(directory) == [expected_backup]
    assert annotate_video(inputs=video, out=directory)["status"] == "skipped"


class StoreStateMachine:
    """Applies random user operations, and checks each result against a model of its state."""

    def __init__(self, analysis, seed, monkeypatch):
        self.analysis, self.rng, self.monkeypatch = analysis, random.Random(seed), monkeypatch
        self.video, self.output_directory = Path("in/talk.mp4"), OUTPUT_DIRECTORY
        # The expected state, by the content of the video.
        self.names, self.thresholds, self.person_counts = {}, {}, {}
        self.provenance = {}  # (analysis version, whether the pretrained models were used)
        self.replaced_names = set()
        self.is_annotated = False
        self.step_index = 0

    @property
    def content(self):
        return self.video.read_text()

    @property
    def result_path(self):
        return self.output_directory / f"{self.video.stem}.asd.json"

    def run_annotate(self, *options, requires_analysis=False):
        analysis, content = self.analysis, self.content
        version, used_pretrained = self.provenance.get(content, (0, False))
        current_provenance = analysis.version, analysis.has_pretrained_models
        is_outdated = current_provenance != (version, used_pretrained)
        is_downgrade = used_pretrained and not analysis.has_pretrained_models
        should_analyse = requires_analysis or (is_outdated and not is_downgrade)
        call_count = len(analysis.calls)
        record = annotate_video(*options, inputs=self.video, out=self.output_directory)
        assert len(analysis.calls) - call_count == record["analysed"] == should_analyse
        if should_analyse:
            self.provenance[content] = current_provenance
            assert analysis.calls[-1]["people"] == self.person_counts.get(content)
        self.is_annotated = True
        self.check_result()

    def check_result(self):
        result = read_result(self.result_path)
        assert result.threshold == self.thresholds.get(self.content, 0.5)
        renamed_tracks = [track for track in result.tracks if "person_" not in track.person]
        names = {track.boxes[0, 0]: track.person for track in renamed_tracks}
        assert names == self.names.get(self.content, {})
        expected_speakers = [turn.person for turn in result.turns]
        assert read_speakers(self.result_path.with_suffix(".rttm")) == expected_speakers
        for name, content in read_files(self.output_directory).items():
            if not name.startswith(".partial-"):
                leaked_names = [old for old in self.replaced_names if old.encode() in content]
                assert not leaked_names and os.fsencode(Path.cwd()) not in content, name

    def rename_person(self, rename_count=None):
        """Rename a face. With `rename_count`, the same command is first run and killed."""
        if self.is_annotated:
            face_x, name = self.rng.choice([LEFT_FACE_X, RIGHT_FACE_X]), f"Name{self.step_index}x"
            rename = f"{get_person_at(self.result_path, face_x)}={name}"
            if rename_count is not None:
                with kill_after_renames(self.monkeypatch, rename_count):
                    run_export(self.result_path, "--rename", rename)
            run_export(self.result_path, "--rename", rename)
            names = self.names.setdefault(self.content, {})
            self.replaced_names |= {names[face_x]} if face_x in names else set()
            names[face_x] = name
            self.check_result()

    def rename_person_after_kill(self):
        self.rename_person(self.rng.randrange(6))

    def export_with_threshold(self):
        if self.is_annotated:
            self.thresholds[self.content] = threshold = self.rng.choice([0.4, 0.7])
            run_export(self.result_path, "--threshold", threshold, "-f", "json,vtt")
            self.check_result()

    def annotate_with_threshold(self):
        self.thresholds[self.content] = threshold = self.rng.choice([0.5, 0.8])
        self.run_annotate("--threshold", threshold)

    def annotate_with_person_count(self):
        previous_count = self.person_counts.get(self.content)
        self.person_counts[self.content] = count = self.rng.choice([2, 3])
        self.run_annotate("--people", count, requires_analysis=count != previous_count)

    def annotate_with_force(self):
        self.person_counts[self.content] = None
        self.run_annotate("--force", requires_analysis=True)

    def advance_version(self):
        self.analysis.set_version(self.analysis.version + 1)

    def flip_model_availability(self):
        self.analysis.has_pretrained_models = not self.analysis.has_pretrained_models

    def move_outputs(self):
        if self.output_directory.exists():
            self.output_directory = self.output_directory.rename(f"out{self.step_index}")

    def move_video(self):
        directory = self.video.parent.rename(f"in{self.step_index}")
        name = self.rng.choice(["talk.mp4", "chat.mp4"])
        self.video = (directory / self.video.name).rename(directory / name)
        self.is_annotated = False

    def replace_video(self):
        self.video.write_text(self.rng.choice(["first video", "second video", "third video"]))
        self.is_annotated = False

    def edit_video_in_place(self):
        edit_in_place(self.video, *(b"deo", b"***")[:: 1 if "deo" in self.content else -1])
        self.is_annotated = False

    def simulate_kill(self):
        """Kill a forced run before a random one of its file renames, without any cleanup."""
        person_count = self.person_counts.get(self.content)
        options = ["--force", *(["--people", person_count] if person_count else [])]
        with kill_after_renames(self.monkeypatch, self.rng.randrange(10)):
            annotate_video(*options, inputs=self.video, out=self.output_directory)
        # The killed run may or may not have stored its analysis.
        base = self.output_directory / self.video.stem
        if stored := OutputStore(base, self.video, compute_fingerprint(self.video)).find_result(""):
            used_pretrained = stored.summary.models["faces"] == "yunet"
            self.provenance[self.content] = stored.summary.analysis_version, used_pretrained
        self.is_annotated = False

    def run_steps(self, step_count):
        operations = [
            *[self.run_annotate, self.rename_person] * 3,
            *[self.simulate_kill, self.rename_person_after_kill] * 2,
            self.replace_video,
            self.edit_video_in_place,
            self.export_with_threshold,
            self.annotate_with_threshold,
            self.annotate_with_person_count,
            self.annotate_with_force,
            self.advance_version,
            self.flip_model_availability,
            self.move_outputs,
            self.move_video,
        ]
        for self.step_index in range(step_count):
            self.rng.choice(operations)()
        for content in self.names:
            self.video.write_text(content)
            self.run_annotate()


@pytest.mark.parametrize("seed", range(8))
def test_random_operations_lose_no_correction_and_repeat_no_analysis(analysis, seed, monkeypatch):
    StoreStateMachine(analysis, seed, monkeypatch).run_steps(40)
