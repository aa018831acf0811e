"""`asdtool evaluate` on stored results, videos and timelines."""

import errno
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.label_samples import (
    UNMATCHED_BOX,
    add_preprocessed_track,
    format_ava_rows,
    write_file,
)
from support.result_samples import make_face, make_result
from support.synthetic_media import write_minimal_clip

from asdtool.cli.main import main
from asdtool.evaluation import pipeline_protocol
from asdtool.formats.registry import FORMATS
from asdtool.intervals import Turn
from asdtool.pipeline.annotator import Annotator


def format_rttm(recording_id, *turns):
    """Format `turns`, each a tuple of speaker, start and end."""
    return "".join(
        f"SPEAKER {recording_id} 1 {start} {end - start} <NA> <NA> {speaker} <NA> <NA>\n"
        for speaker, start, end in turns
    )


def store_result(stem="talk", **overrides):
    """Store one face that scores 0.6 from 1 to 4 s, and return the result without `overrides`."""
    face = make_face("person_1", 0, 10, (1, 4), score=0.6)
    result = make_result(face, video=Path(f"{stem}.mp4"))
    FORMATS["json"].write(replace(result, **overrides), Path(f"{stem}.asd.json"))
    return result


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A directory with a stored result, and labels in which its face speaks from 1 to 5 s."""
    monkeypatch.chdir(tmp_path)
    store_result()
    write_file(Path("talk.csv"), format_ava_rows("talk", 0, 10, (1, 5)))
    return tmp_path


def run_evaluate(*arguments, exit_code=0):
    outcome = CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert outcome.exit_code == exit_code, outcome.output
    return outcome


def get_report(*arguments, exit_code=0):
    return json.loads(run_evaluate(*arguments, "--json", exit_code=exit_code).stdout)


def test_stored_result_is_scored_against_sidecar_labels():
    write_file(Path("talk.rttm"), format_rttm("talk", ("Ada", 1, 5)))
    report = get_report(".")
    assert report["faces"]["all"] == pytest.approx(
        {
            "faces": 250,
            "speaking": 40,
            "found": 100,
            "ap": 75 + 25 * 0.4,
            "auc": 87.5,
            "f1": 600 / 7,
            "calibration_error": (75 * 0.4 + 25 - 17.5) / 250,
        }
    )
    assert report["diarization"]["all"]["der"] == pytest.approx(25)
    assert report["warnings"] == report["errors"] == []
    rows = [line.split() for line in run_evaluate("talk.asd.json").stdout.splitlines()]
    assert ["all", "250", "40.0", "100.0", "85.00", "87.50", "85.71", "0.150"] in rows
    assert ["all", "4.0", "25.00", "25.00", "0.00", "0.00", "25.00"] in rows


def test_threshold_option_changes_predictions_and_turns():
    write_file(Path("talk.rttm"), format_rttm("talk", ("Ada", 1, 5)))
    report = get_report(".", "--threshold", 0.7)
    assert (report["faces"]["all"]["f1"], report["diarization"]["all"]["der"]) == (0, 100)


def test_low_match_rate_causes_warning():
    write_file(Path("talk.csv"), format_ava_rows("talk", 0, 10, (1, 5), box=UNMATCHED_BOX))
    assert "Few labelled faces were matched in talk.mp4 (0%)" in run_evaluate(".").stderr


def test_warnings_name_skipped_labels_and_videos():
    store_result("unlabeled")
    rows = format_ava_rows("talk", 0, 10, (1, 5)) + format_ava_rows("missing", 0, 1)
    write_file(Path("all.csv"), rows)
    label_warning, video_warning = get_report(".", "--labels", "all.csv")["warnings"]
    assert "missing" in label_warning and "unlabeled.mp4" in video_warning


def test_invalid_inputs_do_not_affect_other_inputs():
    write_file(Path("corrupt.asd.json"), "{")
    store_result("short")
    write_file(Path("short.csv"), format_ava_rows("short", 900, 901))
    report = get_report(".", exit_code=1)
    assert list(report["faces"]["by_video"]) == ["talk.mp4"]
    result_error, label_error = report["errors"]
    assert "corrupt.asd.json" in result_error and "labels run to 900.96 s" in label_error


def test_labels_after_decode_error_count_as_missed():
    store_result(source=replace(store_result().source, damage="the file is truncated at 20 s"))
    write_file(Path("talk.csv"), format_ava_rows("talk", 0, 40, (1, 5)))
    assert get_report(".", exit_code=1)["faces"]["all"]["found"] == 25


def test_invalid_label_row_error_names_file_and_line():
    write_file(Path("talk.csv"), format_ava_rows("talk", 0, 1).replace("0.08", "soon"))
    assert "talk.csv, line 3" in run_evaluate(".", exit_code=1).stderr


def test_missing_labels_error_suggests_labels_option():
    Path("talk.csv").unlink()
    assert "pass --labels" in run_evaluate(".", exit_code=1).stderr


def test_undefined_metrics_are_null():
    write_file(Path("talk.csv"), format_ava_rows("talk", 0, 1))
    report = get_report(".", "--plots", "plots")
    assert report["faces"]["all"]["ap"] is None
    assert "No labelled face is speaking" in report["warnings"][0]


def test_plots_overwrite_previous_plots_and_back_up_other_files():
    write_file(Path("plots/calibration.asd.png"), "a user's file")
    stderr = run_evaluate(".", "--plots", "plots").stderr
    assert "calibration.asd.png was edited or was not written by asdtool" in stderr
    assert get_report(".", "--plots", "plots", "--threshold", 0.7)["warnings"] == []
    plots = sorted(Path("plots").glob("[!.]*"))
    assert [plot.name for plot in plots] == ["calibration.asd.png", "precision-recall.asd.png"]
    assert all(plot.read_bytes().startswith(b"\x89PNG") for plot in plots)
    backups = Path("plots/.asdtool").rglob("*.png")
    assert [backup.read_text() for backup in backups] == ["a user's file"]


def test_columbia_labels_give_mean_f1_and_box_scale_warning():
    rows = "".join(f"{frame}\t0\t0\t75\t{int(30 <= frame < 120)}\n" for frame in range(15, 290, 30))
    write_file(Path("col_labels/fusion/bell.txt"), rows)
    assert run_evaluate(".", "--labels", "col_labels").stdout.split()[-2:] == ["mean", "100.00"]
    assert "--box-scale" in run_evaluate(".", "--labels", "col_labels", "--box-scale", 0.5).stderr


@pytest.mark.parametrize(
    ("options", "expected_der"),
    [
        ([], 100 * 3 / 12),
        (["--collar", 0.25], 100 * (0.75 + 1.5) / (9 + 1.5)),
        (["--skip-overlap"], 100 * 1 / 8),
        (["--uem", "first.uem"], 100 * 1 / 5),
    ],
)
def test_der_of_timeline_respects_scoring_options(options, expected_der):
    write_file(Path("reference.rttm"), format_rttm("talk", ("a", 0, 10), ("a", 2, 3), ("b", 8, 10)))
    write_file(Path("system.rttm"), format_rttm("talk", ("x", 1, 10)))
    write_file(Path("first.uem"), "talk 1 0 5\n")
    report = get_report("system.rttm", "--labels", "reference.rttm", *options)
    assert report["diarization"]["all"]["der"] == pytest.approx(expected_der)


def test_der_weights_recordings_by_speech_duration():
    durations = {"a": 9, "b": 1, "c": 1}
    rttm = "".join(format_rttm(name, ("x", 0, seconds)) for name, seconds in durations.items())
    write_file(Path("reference.rttm"), rttm)
    write_file(Path("a.rttm"), format_rttm("a", ("y", 0, 9)))
    write_file(Path("b.asd.rttm"), "")
    arguments = ["a.rttm", "b.asd.rttm", "--labels", "reference.rttm"]
    report = get_report(*arguments)
    metrics = report["diarization"]["all"]
    assert [metrics["der"], metrics["jer"]] == pytest.approx([200 / 11, 200 / 3])
    assert report["warnings"] == ["Recordings without hypothesis turns count as missed: c."]
    uem = write_file(Path("a.uem"), "a 1 0 9\n")
    assert "no region is listed for b" in run_evaluate(*arguments, "--uem", uem, exit_code=1).stderr


def test_uem_selects_recordings_of_reference():
    rttm = format_rttm("a", ("x", 0, 9)) + format_rttm("b", ("x", 0, 1))
    reference = write_file(Path("reference.rttm"), rttm)
    hypothesis = write_file(Path("a.rttm"), format_rttm("a", ("y", 0, 9)))
    uem = write_file(Path("a.uem"), "a 1 0 9\n")
    report = get_report(hypothesis, "--labels", reference, "--uem", uem)
    assert report["diarization"]["all"]["der"] == 0
    assert "no region in the UEM: b" in report["warnings"][0]
    unrelated = write_file(Path("c.rttm"), format_rttm("c", ("y", 0, 9)))
    outcome = run_evaluate(unrelated, "--labels", reference, exit_code=1)
    assert "no recording has a reference" in outcome.stderr


@pytest.mark.parametrize("input_name", ["talk.asd.json", "system.rttm"])
def test_noscore_regions_of_reference_are_excluded(input_name):
    write_file(Path("system.rttm"), format_rttm("talk", ("x", 1, 4)))
    records = [
        f"NOSCORE {name} 1 {start} 1 <NA> <NA> <NA> <NA>\n"
        for name, start in [("talk", 4), ("other", 1)]
    ]
    reference = write_file(Path("a.rttm"), format_rttm("talk", ("Ada", 1, 5)) + "".join(records))
    metrics = get_report(input_name, "--labels", reference)["diarization"]["all"]
    assert [metrics[name] for name in ("speech_seconds", "der", "jer")] == [3, 0, 0]


@pytest.mark.parametrize("option", ["--collar=0.25", "--skip-overlap"])
def test_jer_ignores_collar_and_scores_overlap(option):
    reference = write_file(Path("a.rttm"), format_rttm("talk", ("Ada", 1, 5), ("Bo", 4, 6)))
    report = get_report("talk.asd.json", "--labels", reference, option)
    assert report["diarization"]["all"]["jer"] == pytest.approx((25 + 100) / 2)


def test_directory_that_cannot_be_listed_is_an_error(monkeypatch):
    def scan_or_raise(path=".", scan=os.scandir):
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scan(path)

    Path("locked").mkdir()
    monkeypatch.setattr(os, "scandir", scan_or_raise)
    message = "locked: cannot be listed: Permission denied."
    report = get_report(".", exit_code=1)
    (error,) = report["errors"]
    assert error.endswith(message) and report["faces"]["all"]["faces"] == 250
    assert message in run_evaluate("talk.asd.json", "--labels", ".", exit_code=1).stderr


def test_result_without_turns_or_frames_counts_as_missed():
    source = replace(store_result().source, width=0, height=0, frame_rate=0)
    store_result(source=source, turns=[], tracks=[], shots=[], frame_times=np.zeros(0))
    write_file(Path("talk.rttm"), format_rttm("talk", ("Ada", 1, 5)))
    report = get_report(".", exit_code=1)
    assert [report["diarization"]["all"][name] for name in ("missed", "jer")] == [100, 100]
    assert "faces cannot be evaluated" in report["errors"][0]


@pytest.mark.parametrize("input_name", ["talk.asd.json", "system.rttm"])
@pytest.mark.parametrize("rttm", ["", ";; comment\n", format_rttm("talk", ("Ada", 1, 1))])
def test_reference_without_speech_is_rejected(input_name, rttm):
    write_file(Path("system.rttm"), format_rttm("talk", ("x", 1, 4)))
    reference = write_file(Path("reference.rttm"), rttm)
    outcome = run_evaluate(input_name, "--labels", reference, exit_code=1)
    assert "reference.rttm: the reference has no turns" in outcome.stderr and not outcome.stdout


def test_silent_reference_among_others_adds_false_alarms():
    store_result("silent")
    write_file(Path("silent.rttm"), "")
    write_file(Path("talk.rttm"), format_rttm("talk", ("Ada", 1, 5)))
    report = get_report(".")
    assert report["diarization"]["all"]["false_alarm"] == pytest.approx(75)
    assert "silent.rttm: the reference has no turns" in report["warnings"][0]


@pytest.mark.parametrize("format_name", ["rttm", "turns", "textgrid", "eaf"])
@pytest.mark.parametrize("stem", ["talk", "my talk.v2"])
def test_every_timeline_format_is_accepted_as_reference(format_name, stem):
    Path("talk.csv").unlink()
    Path("talk.asd.json").unlink()
    result, suffix = store_result(stem), FORMATS[format_name].suffix
    reference = replace(result, turns=[Turn(1, 5, "Ada L"), Turn(16, 20, "offscreen_1", False)])
    Path("references").mkdir()
    sidecar_path, output_path = Path(stem + suffix), Path(f"{stem}.asd{suffix}")
    for path in (sidecar_path, Path("references", stem + suffix), output_path):
        FORMATS[format_name].write(reference, path)
    FORMATS["rttm"].write(result, Path("system.rttm"))
    for arguments in (
        [f"{stem}.asd.json"],
        [".", "--labels", "references"],
        [".", "--labels", output_path],
        ["system.rttm", "--labels", sidecar_path],
    ):
        report = get_report(*arguments)
        assert (report["diarization"]["all"]["der"], report["warnings"]) == (62.5, [])
    assert get_report(output_path, "--labels", sidecar_path)["diarization"]["all"]["der"] == 0


def test_warnings_name_ignored_timeline_and_turns_after_video_end():
    write_file(Path("talk.rttm"), format_rttm("talk", ("Ada", 1000, 5000)))
    FORMATS["eaf"].write(store_result(), Path("talk.eaf"))
    for arguments in ([], ["--labels", "."]):
        timeline_warning, overrun_warning = get_report(".", *arguments)["warnings"]
        assert "talk.eaf" in timeline_warning and "the turns run to 5000.00 s" in overrun_warning


def test_box_scale_multiplies_pixel_boxes():
    rows = [f"talk,{frame / 25},5,10,55,70,SPEAKING_AUDIBLE,a\n" for frame in range(25, 75)]
    write_file(Path("talk.csv"), "".join(rows))
    assert get_report(".")["faces"]["all"]["found"] == 0
    assert get_report(".", "--box-scale", 2)["faces"]["all"]["found"] == 100


def test_der_matches_dscore_on_its_example(shared_directory):
    samples = shared_directory / "samples"
    report = get_report(samples / "dscore-sys.rttm", "--labels", samples / "dscore-ref.rttm")
    assert report["diarization"]["all"]["der"] == pytest.approx(26.39, abs=0.005)


def test_missing_pyannote_is_warning_for_sidecar_rttm_and_error_for_explicit_rttm(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyannote.metrics.diarization", None)
    write_file(Path("talk.rttm"), format_rttm("talk", ("Ada", 1, 5)))
    assert "pip install" in get_report(".")["warnings"][0]
    assert "pip install" in run_evaluate(".", "--labels", "talk.rttm", exit_code=1).stderr


def test_video_is_analysed_only_around_its_labels(monkeypatch):
    monkeypatch.setattr(pipeline_protocol, "_LABEL_MARGIN_SECONDS", 0.4)
    time_ranges, annotate = [], Annotator.annotate

    def record_time_range(annotator, *arguments, start, end):
        time_ranges.append((start, end))
        return annotate(annotator, *arguments, start=start, end=end)

    monkeypatch.setattr(Annotator, "annotate", record_time_range)
    write_minimal_clip(Path("talk.mp4"), frame_count=75)
    write_file(Path("talk.csv"), format_ava_rows("talk", 1, 2, (1, 1.4)))
    report = get_report(".", "--model", "mini")
    assert time_ranges == [pytest.approx((0.6, 2.36))]
    assert [report["faces"]["all"][name] for name in ("faces", "found")] == [25, 0]
    assert report["cost"]["parameters"] > 10_000


def test_paper_protocol_scores_video_at_each_input_length():
    write_minimal_clip(Path("talk.mp4"), frame_count=10)
    write_file(Path("talk.csv"), format_ava_rows("talk", 0, 0.4, (0, 0.2)))
    report = get_report(".", "--protocol", "paper", "--model", "mini", "--input-frames", "5,1")
    assert (report["protocol"], report["faces"]["all"]["faces"]) == ("paper", 10)
    assert list(report["faces"]["by_input_frames"]) == ["1", "5"]


def test_preprocessed_ava_counts_faces_per_frame_within_each_video():
    frame_counts = {"abcdefghijk_1:1": 6, "abcdefghijk_1:2": 2, "other_video_1:1": 3}
    for entity_id, frame_count in frame_counts.items():
        faces, labels = np.zeros((frame_count, 80, 70), np.uint8), [1] + [0] * (frame_count - 1)
        add_preprocessed_track(Path("AVA"), entity_id, faces, labels, np.zeros(999))
    breakdowns = get_report("AVA", "--model", "mini")["faces"]
    counts = {name: metrics["faces"] for name, metrics in breakdowns["by_faces_per_frame"].items()}
    assert counts == {"1": 7, "2": 4}
    assert list(breakdowns["by_face_width"]) == ["64 to 128 px"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("talk.asd.json --model ava", "requires the video"),
        ("talk.asd.json --protocol paper", "requires the video"),
        (". --input-frames 5", "requires protocol=paper"),
        (". --input-frames 0", "not a list of frame counts"),
        (". --protocol paper --visual-only", "does not apply to the paper protocol"),
        (". --split val", "preprocessed AVA"),
        (". --collar -1", "collar must be"),
        ("talk.asd.json talk.csv", "Labels go after --labels"),
        ("talk.asd.json copy.json", "results of the same video"),
        (". --box-scale 2", "normalized from 0 to 1"),
        (". --protocol paper --box-scale 2", "normalized from 0 to 1"),
        (". --labels system.rttm --box-scale 2", "labels with boxes"),
        ("system.rttm --labels system.rttm --box-scale 2", "labels with boxes"),
        ("system.rttm --labels system.rttm --labels talk.csv", "talk.csv is not a timeline"),
        (". --protocol paper --labels system.rttm", "evaluates faces, not turns"),
        ("system.rttm", "--labels REFERENCE.rttm"),
    ],
)
def test_invalid_usage_exits_with_status_2(arguments, expected_message):
    write_file(Path("copy.json"), Path("talk.asd.json").read_text())
    write_file(Path("system.rttm"), "")
    write_file(Path("talk.mp4"), "")
    assert expected_message in run_evaluate(*arguments.split(), exit_code=2).stderr
