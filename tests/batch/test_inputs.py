"""Finding the videos of a batch, and assigning their output bases."""

import io
import os
import random
from pathlib import Path

import pytest
from support.example_video import EXAMPLE_VIDEO

from asdtool.batch.inputs import find_required_videos, find_videos, read_path_list
from asdtool.cli.main import _expand_wildcards
from asdtool.errors import InputError
from asdtool.storage.store import OutputStore
from asdtool.utils.logs import forward_logs
from asdtool.utils.text import PATH_LIST_FILE


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def find_bases(*inputs, out=None):
    bases = find_videos(map(Path, inputs), out and Path(out), lambda _, cause: pytest.fail(cause))
    return {video.as_posix(): base.as_posix() for video, base in bases.items()}


def test_directory_is_searched_recursively_and_mirrored():
    create_files("in/a.mp4", "in/day/B.MOV", "in/notes.txt", "in/._a.mp4", "in/.trash/c.mp4")
    create_files("in/a.asd.mp4", "in/a.asd.json", "in/a.asd.clips/001.mp4", "in/child.ASD.mp4")
    Path("in/day/loop").symlink_to("..")
    assert find_bases("in", out="out") == {
        "in/a.mp4": "out/a",
        "in/child.ASD.mp4": "out/child.ASD",
        "in/day/B.MOV": "out/day/B",
    }
    assert find_bases("in/day") == {"in/day/B.MOV": "in/day/B"}
    assert find_bases("in/day/B.MOV", out="out") == {"in/day/B.MOV": "out/B"}


def test_only_recorded_outputs_are_skipped_among_names_with_the_marker():
    outputs = [".mp4", ".web.mp4", ".9x16.Ada.4-6.mp4"]
    videos = ["P01.asd.session1.mp4", "P02.asd.mp4", "a.asd.1x1.mp4", "study.asd.2024/b.mp4"]
    create_files(*videos)
    OutputStore(Path("a"), Path("gone.mp4"), "").write_files(dict.fromkeys(outputs, Path.touch))
    assert list(find_bases(".")) == videos


def test_wildcards_for_windows_are_expanded_except_in_existing_paths(monkeypatch):
    create_files("a[1].mp4", "a1.mp4", "in/b.mp4")
    monkeypatch.setenv("NAME", "b")
    arguments = ["a[1].mp4", "a?.mp4", "$NAME.mp4", "%NAME%", "*.mov"]
    assert _expand_wildcards(arguments) == ["a[1].mp4", "a1.mp4", *arguments[2:]]


def test_duplicate_inputs_are_found_once():
    create_files("in/a.mp4")
    inputs = ["in", "in/a.mp4", "in/../in/a.mp4", Path("in/a.mp4").absolute()]
    assert list(find_bases(*inputs)) == ["in/a.mp4"]


def test_base_keeps_extension_if_sibling_file_has_same_stem():
    create_files("talk.mp4", "Talk.mov", "solo.mp4", "solo.rttm", "solo.bin")
    assert find_bases("talk.mp4") == {"talk.mp4": "talk.mp4"}
    assert find_bases("Talk.mov", "solo.mp4") == {"Talk.mov": "Talk.mov", "solo.mp4": "solo"}
    assert find_bases("solo.bin") == {"solo.bin": "solo.bin"}


def test_colliding_bases_are_prefixed_with_directory_names():
    create_files("day1/talk.mp4", "day2/talk.mp4")
    expected = {"day1/talk.mp4": "out/day1_talk", "day2/talk.mp4": "out/day2_talk"}
    assert find_bases(*expected, out="out") == find_bases("day2", "day1", out="out") == expected


def test_bases_are_unique_and_independent_of_input_order():
    rng = random.Random(0)
    names = ["x.mp4", "x.mov", "x.mp4.mov", "a_x.mp4", "x.bin", "x.dat"]
    for trial in range(30):
        videos = {
            "/".join([str(trial), *rng.choices(["a", "b", "a_b"], k=rng.randrange(3)), name])
            for name in rng.choices(names, k=12)
        }
        create_files(*videos)
        bases = find_bases(*sorted(videos), out="out")
        assert len(set(bases.values())) == len(videos)
        assert bases == find_bases(*sorted(videos, reverse=True), out="out")


def test_directory_without_videos_is_reported():
    create_files("in/notes.txt")
    errors = []
    assert find_videos([Path("in")], None, lambda *error: errors.append(error)) == {}
    assert errors == [(Path("in"), "in: the directory contains no videos.")]
    with pytest.raises(InputError, match=r"^in: the directory contains no videos\.$"):
        find_required_videos([Path("in")])


def test_audio_files_are_included_if_explicit_or_directory_has_no_videos():
    create_files("shoot/talk.mp4", "shoot/talk.wav")
    create_files("shows/one.MP3", "shows/two.wav", "shows/two.flac")
    messages = []
    with forward_logs(messages.append):
        bases = find_videos([Path("shoot"), Path("shows")], None, pytest.fail, include_audio=True)
    assert [base.name for base in bases.values()] == ["talk", "one", "two.flac", "two.wav"]
    assert messages == ["shoot: audio files ignored: 1. Pass them as inputs to analyse them."]
    assert find_bases("shoot/talk.wav") == {"shoot/talk.wav": "shoot/talk.wav"}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no names that are not Unicode")
@pytest.mark.parametrize(
    "data",
    [
        b"a b.mp4\ncaf\xe9.mov",
        b"\xef\xbb\xbfa b.mp4\r\n\r\ncaf\xe9.mov\r\n",
        b"a b.mp4\0caf\xe9.mov\0",
    ],
)
def test_read_path_list_accepts_newline_crlf_and_nul_separators(data):
    assert read_path_list(io.BytesIO(data)) == [Path("a b.mp4"), Path(os.fsdecode(b"caf\xe9.mov"))]


def test_read_path_list_accepts_utf16_from_powershell():
    data = "a b.mp4\r\n談話.mov\r\n".encode("utf-16")
    assert read_path_list(io.BytesIO(data)) == [Path("a b.mp4"), Path("談話.mov")]


@pytest.mark.parametrize(
    "data",
    [
        EXAMPLE_VIDEO.read_bytes(),
        random.Random(0).randbytes(100_000),
        b"YUV4MPEG2 W640 H360\nFRAME\n" + b"\x10" * 100_000,
        b"YUV4MPEG2 W640 H360\nFRAME\n" + b"\x80" * 100_000,
    ],
    ids=["mp4", "compressed", "black", "gray"],
)
def test_read_path_list_rejects_piped_video_after_reading_its_start(data):
    stream = io.BytesIO(data)
    with pytest.raises(InputError, match="A video cannot be piped in"):
        read_path_list(stream)
    assert stream.tell() < 10_000


def test_read_path_list_rejects_input_above_size_limit(monkeypatch):
    file_type = PATH_LIST_FILE._replace(max_megabytes=1)
    monkeypatch.setattr("asdtool.batch.inputs.PATH_LIST_FILE", file_type)
    with pytest.raises(InputError, match="the limit is 1 MB"):
        read_path_list(io.BytesIO(b"talk.mp4\n" * 200_000))
