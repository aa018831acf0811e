"""The public functions, compared with the CLI's outputs and the example's reference turns."""

import json
import shutil

import av
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from support.example_video import EXAMPLE_TURNS, EXAMPLE_VIDEO
from support.optional_formats import skip_if_format_unavailable
from support.result_samples import make_conversation, make_result
from support.synthetic_media import write_minimal_clip

import asdtool
from asdtool.cli.main import main
from asdtool.formats.registry import FORMATS


@pytest.fixture(scope="module")
def result(bundled_annotator):
    return bundled_annotator.annotate(EXAMPLE_VIDEO, end=8)


def run_command(*arguments):
    run = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert run.exit_code == 0, run.stderr
    return run.stdout


def test_annotate_overrides_apply_to_one_call_without_reloading_models():
    annotator = asdtool.Annotator(model="mini", end=1)
    loaded_models = annotator.loaded_models
    overridden = annotator.annotate(EXAMPLE_VIDEO, start=5, end=6, threshold=0.7)
    default = annotator.annotate(EXAMPLE_VIDEO)
    assert (overridden.source.start, overridden.source.end) == (5, 6)
    assert overridden.settings.threshold == 0.7
    assert (default.source.start, default.source.end, default.settings["threshold"]) == (0, 1, 0.5)
    assert annotator.loaded_models is loaded_models


def test_annotator_reads_photos_again_only_when_they_change(
    tmp_path, monkeypatch, bundled_annotator
):
    contents = []
    monkeypatch.setattr(
        "asdtool.pipeline.annotator.read_enrolment",
        lambda directory, *_: contents.append((directory / "Ada.jpg").read_text()) or [],
    )
    (photo := tmp_path / "photos/Ada.jpg").parent.mkdir()
    clip = write_minimal_clip(tmp_path / "talk.mp4")
    for content in ("first", "first", "other"):
        photo.write_text(content)
        bundled_annotator.annotate(clip, names=photo.parent)
    assert contents == ["first", "other"]


# An EAF file contains its creation time, so two of them differ.
@pytest.mark.parametrize("format_name", sorted(FORMATS.keys() - {"eaf"}))
def test_write_matches_export_command(tmp_path, format_name):
    skip_if_format_unavailable(format_name)
    result_path = asdtool.write(make_conversation(), tmp_path / "talk.asd.json")
    renamed = asdtool.correct(asdtool.read_result(result_path), rename={"person_1": "Ada"})
    run_command("export", result_path, "-f", format_name, "--rename", "person_1=Ada")
    suffix = FORMATS[format_name].suffix
    written_path = asdtool.write(renamed, tmp_path / f"written{suffix}")
    assert written_path.read_bytes() == (tmp_path / f"talk.asd{suffix}").read_bytes()


def test_export_names_outputs_and_refuses_to_replace_user_file(tmp_path):
    written_paths = asdtool.export(make_conversation(), tmp_path, "rttm,vtt")
    assert [path.name for path in written_paths] == ["talk.asd.rttm", "talk.asd.vtt"]
    (tmp_path / "talk.asd.csv").write_text("user content")
    with pytest.raises(asdtool.AsdError, match="was not replaced"):
        asdtool.export(make_conversation(), tmp_path)


def test_notify_receives_messages_of_its_call_only(capsys):
    messages = []
    corrected = asdtool.correct(make_conversation(), rename={"person_1": "Ada"})
    asdtool.undo(corrected, notify=messages.append)
    asdtool.undo(corrected)
    assert messages == ["Undone: rename person_1 to Ada."]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("sample", [make_conversation(), make_result()])
def test_tables_match_csv_files(tmp_path, sample):
    for build_table, name in ((asdtool.frame_table, "a.csv"), (asdtool.turn_table, "a.turns.csv")):
        actual = pd.DataFrame(build_table(sample))
        expected = pd.read_csv(asdtool.write(sample, tmp_path / name))
        assert actual.to_dict("list") == expected.to_dict("list")


def test_label_transcript_uses_applied_diarization(result, tmp_path):
    diarized = asdtool.apply_diarization(result, EXAMPLE_VIDEO.with_suffix(".rttm"))
    transcript = asdtool.label_transcript(diarized, str(EXAMPLE_VIDEO.with_suffix(".srt")))
    expected_people = [turn.person for turn in EXAMPLE_TURNS[:2]]
    assert [segment.person for segment in transcript.segments[:2]] == expected_people
    transcript.write(str(tmp_path / "a.srt"))
    assert "[person_2]: " in (tmp_path / "a.srt").read_text()


def test_rendering_functions_write_videos_of_requested_size(result, tmp_path):
    _, *clip_paths = asdtool.cut_clips(result, tmp_path, size=64, people="person_1")
    annotated_path = asdtool.render_video(result, tmp_path / "a.mp4")
    reframed_path = asdtool.reframe(result, tmp_path, "1:1", size=90)
    shapes = []
    for path in [annotated_path, reframed_path, *clip_paths]:
        with av.open(path) as container:
            shapes.append(next(container.decode(video=0)).to_ndarray(format="gray").shape)
    assert shapes == [(360, 640), (90, 90), (64, 64)]


def test_writers_refuse_to_replace_source_video(tmp_path):
    video_path = shutil.copy(EXAMPLE_VIDEO, tmp_path)
    copy_result = asdtool.annotate(video_path, model="mini", end=0.2)
    with pytest.raises(asdtool.AsdError, match="its own source"):
        asdtool.render_video(copy_result, video_path)
    with pytest.raises(asdtool.AsdError, match="its own source"):
        asdtool.write(copy_result, video_path, "csv")


def test_evaluate_matches_evaluate_command(result, tmp_path):
    label_path = EXAMPLE_VIDEO.with_suffix(".rttm")
    result_path = asdtool.write(result, tmp_path / "a.asd.json")
    stdout = run_command("evaluate", result_path, "--labels", label_path, "--collar", 0.2, "--json")
    expected = json.loads(stdout)
    assert asdtool.evaluate(result, label_path, collar=0.2) == expected
    assert expected["diarization"]["all"]["der"] < 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: asdtool.annotate(np.zeros((9, 9, 3))), "path, not a value of type ndarray"),
        (lambda: asdtool.annotate(EXAMPLE_VIDEO, start="1:30"), "start must be a number"),
        (lambda: asdtool.annotate(EXAMPLE_VIDEO, treshold=0.4), "Unknown setting 'treshold'"),
        (lambda: asdtool.Annotator("mini"), "must be an asdtool.Settings"),
        (lambda: asdtool.Annotator().annotate(EXAMPLE_VIDEO, model="ava"), "pass it to Annotator"),
        (lambda: asdtool.read_result(7), "type int"),
        (lambda: asdtool.write("talk.asd.json", "a.csv"), "load one with asdtool.read_result"),
        (lambda: asdtool.write(make_conversation(), "a.xls"), "Set format to one of"),
        (lambda: asdtool.correct(make_conversation(), rename="a=b"), "must be a dictionary"),
        (lambda: asdtool.correct(make_conversation(), move={"2": "a"}), "move does not accept '2'"),
        (lambda: asdtool.frame_table(None), "Expected a Result"),
        (lambda: asdtool.evaluate([1]), "inputs does not accept 1"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(asdtool.AsdError, match=message):
        call()
