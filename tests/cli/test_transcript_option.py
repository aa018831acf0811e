"""The `--transcript` option of `asdtool export`."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.result_samples import make_conversation

from asdtool.cli.main import main
from asdtool.formats.registry import FORMATS

# The second chunk ends before it starts, so it cannot be assigned to a speaker.
CHUNKS = [{"timestamp": [1, 3], "text": " Tea?"}, {"timestamp": [5, 4], "text": " Please."}]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FORMATS["json"].write(make_conversation("Ada", "Bo"), Path("talk.asd.json"))
    Path("words.json").write_text(json.dumps({"chunks": CHUNKS}))


def run_export(options, exit_code=0):
    """Run the command, check its exit code, and return its stderr."""
    arguments = ["export", "talk.asd.json", *options.split()]
    run = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert run.exit_code == exit_code, run.output
    return run.stderr


def read_output(suffix):
    return Path(f"talk.asd{suffix}").read_text()


def test_transcript_is_written_to_every_format_that_includes_words():
    stderr = run_export("--transcript words.json -f srt,vtt,txt,textgrid,eaf")
    assert stderr.count("words.json, segment 2: this cue is kept without a speaker") == 1
    assert read_output(".txt") == "Ada: Tea?\n\n(unknown): Please.\n"
    assert "[Ada]: Tea?" in read_output(".srt")
    assert "<v Ada>Tea?</v>" in read_output(".transcript.vtt")
    assert json.loads(read_output(".transcript.json"))["chunks"][0]["speaker"] == "Ada"
    assert "Tea?" in read_output(".TextGrid") and "Tea?" in read_output(".eaf")
    assert "Tea?" not in read_output(".vtt")


def test_correction_without_transcript_keeps_words_in_existing_outputs():
    run_export("--transcript words.json -f txt,textgrid")
    run_export("--rename Ada=Cy")
    assert "Tea?" in read_output(".TextGrid") and read_output(".txt").startswith("Cy: Tea?")
    Path("words.json").rename("moved.json")
    stderr = run_export("--assign 15-16=Cy")
    assert "talk.asd.TextGrid, talk.asd.txt" in stderr and "--transcript again" in stderr
    assert "Tea?" in read_output(".TextGrid")
    run_export("--rename Cy=Di --transcript moved.json")
    assert '"Di - words"' in read_output(".TextGrid")


def test_names_in_transcript_reach_every_output_until_they_are_replaced():
    FORMATS["json"].write(make_conversation("P01"), Path("talk.asd.json"))
    cues = "00:01.000 --> 00:03.000\n<v Zed>Tea?\n\n00:04.000 --> 00:06.000\n<v Yvonne>Please.\n"
    Path("teams.vtt").write_text(f"WEBVTT\n\n{cues}")
    assert "person_2 is Yvonne" in run_export("--transcript teams.vtt -f txt,rttm")
    assert read_output(".txt") == "P01: Tea?\n\nYvonne: Please.\n"
    assert "Yvonne" in read_output(".rttm") and "Yvonne" in read_output(".json")
    run_export("--rename Yvonne=P02")
    texts = [path.read_text() for path in Path().glob("talk.asd.*")]
    assert "<v P02>" in read_output(".transcript.vtt")
    assert not any(name in text for name in ("Zed", "Yvonne") for text in texts)


def test_transcript_only_format_requires_transcript():
    assert "-f txt needs --transcript" in run_export("-f txt", exit_code=2)
