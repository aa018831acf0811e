"""The scripts in examples/, on the example video."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import pytest
from support.example_video import EXAMPLE_TURNS, EXAMPLE_VIDEO, decode_video

pytestmark = pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")


@pytest.fixture(scope="module")
def run_script(tmp_path_factory):
    """Runs a script and returns its output directory. All scripts share it, and one analysis."""
    directory = tmp_path_factory.mktemp("examples")
    (directory / "my videos").mkdir()
    shutil.copy(EXAMPLE_VIDEO, directory / "my videos/a talk.mp4")
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run_in_directory(name, *arguments, **variables):
        command = ["sh", EXAMPLE_VIDEO.with_name(name), *arguments]
        environment = os.environ | variables | {"PATH": search_path}
        subprocess.run(command, cwd=directory, env=environment, check=True)
        return directory / "out"

    return run_in_directory


def test_label_transcript_script_applies_names_in_a_second_run(run_script):
    arguments = "my videos/a talk.mp4", EXAMPLE_VIDEO.with_suffix(".srt"), "out"
    run_script("label_transcript.sh", *arguments)
    output_directory = run_script("label_transcript.sh", *arguments, "--rename", "person_2=Grace")
    names = re.findall(
        r"^\[(.*)\]: ", (output_directory / "a talk.asd.srt").read_text(), re.MULTILINE
    )
    assert names == [turn.person.replace("person_2", "Grace") for turn in EXAMPLE_TURNS]
    assert "Grace" in (output_directory / "a talk.asd.html").read_text()


def test_vertical_cut_script_frames_each_speaker_of_the_two_shot(run_script):
    output_directory = run_script("vertical_cut.sh", "out", "my videos", HEIGHT="64")
    with av.open(output_directory / "a talk.asd.9x16.mp4") as reframed:
        assert [(f.width, f.height) for f in reframed.decode(video=0)] == [(36, 64)] * len(
            decode_video()[0]
        )
    rows = list(
        csv.DictReader((output_directory / "a talk.asd.9x16.windows.csv").read_text().splitlines())
    )
    for frame, is_on_left in (("60", True), ("160", False)):
        (row,) = (row for row in rows if row["frame"] == frame)
        assert (float(row["x1"]) + float(row["x2"]) < 640) == is_on_left


def test_face_data_set_script_writes_clips_within_reference_turns(run_script):
    clips_directory = run_script("face_data_set.sh", "my videos", "out") / "a talk.asd.clips"
    with (clips_directory / "index.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) >= 3
    for row in rows:
        start, end = float(row["start"]), float(row["end"])
        assert any(turn.start - 0.5 < start < end < turn.end + 0.5 for turn in EXAMPLE_TURNS)
        with av.open(clips_directory / row["file"]) as clip:
            assert [f.width for f in clip.decode(video=0)] == [224] * int(row["clip_frames"])
