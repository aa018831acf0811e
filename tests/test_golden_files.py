"""Compatibility with the files that release 0.3.0 wrote. See golden/README.md."""

import json
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from safetensors import safe_open
from safetensors.numpy import save_file
from support.example_video import EXAMPLE_VIDEO
from support.optional_formats import list_available_formats, skip_if_format_unavailable

import asdtool
from asdtool.cli.main import main
from asdtool.formats.registry import FORMATS
from asdtool.models.architectures.serialization import build_network, load_network, save_network
from asdtool.models.metadata import read_metadata
from asdtool.storage.manifest import compute_output_digest, get_manifest_path
from asdtool.storage.paths import get_output_path
from asdtool.utils.files import compute_fingerprint

GOLDEN_DIRECTORY = Path(__file__).parent / "golden" / "0.3.0"
RESULT = "results/conversation.asd.json"
ANNOTATE_ARGUMENTS = ("annotate", "conversation.mp4", "-o", "results", "--model", "mini")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A copy of the directory in which the golden files were written."""
    shutil.copytree(GOLDEN_DIRECTORY / "results", tmp_path / "results")
    shutil.copy(EXAMPLE_VIDEO, tmp_path)
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    """Run the CLI, assert that it succeeds, and return its stdout."""
    run = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert run.exit_code == 0, run.output
    return run.stdout


def normalize_output(text):
    """Replace the working directory with the original one, and remove EAF's creation date."""
    directory = Path.cwd()
    text = text.replace(directory.as_uri(), "file:///videos")
    text = text.replace(json.dumps(str(directory))[1:-1], "/videos").replace("\\\\", "/")
    return re.sub(r' DATE="[^"]*"', "", text)


def read_output(path):
    return normalize_output(Path(path).read_text("utf-8"))


def read_golden(name):
    return read_output(GOLDEN_DIRECTORY / name)


@pytest.mark.parametrize("format_name", sorted(FORMATS.keys() - {"json", "eaf", "fcp"}))
def test_export_reproduces_golden_file(format_name):
    skip_if_format_unavailable(format_name)
    name = f"conversation.asd{FORMATS[format_name].suffix}"
    run_command("export", RESULT, "-f", format_name, "-o", "exported")
    assert read_output(f"exported/{name}") == read_golden(f"results/{name}")


def select_keys(value, template):
    """Return the JSON `value` without the object keys, at any depth, that `template` lacks."""
    if isinstance(template, dict):
        return {key: select_keys(value[key], template[key]) for key in template}
    if isinstance(template, list):
        return list(map(select_keys, value, template, strict=True))
    return value


def test_migration_from_format_2_keeps_every_value_but_shares_no_replaced_name():
    run_command("export", RESULT, "-f", "json")
    expected = json.loads(read_golden(RESULT)) | {"format_version": 3}
    expected["source"]["path"] = "../conversation.mp4"
    corrections = expected.pop("corrections")
    assert select_keys(json.loads(read_output(RESULT)), expected) == expected
    assert asdtool.read_result(RESULT).corrections == corrections
    assert '"Cy"' in read_golden(RESULT) and '"Cy"' not in read_output(RESULT)


def test_hidden_result_of_format_2_finds_its_video():
    text = read_golden(RESULT).replace('"../conversation.mp4"', '"../../conversation.mp4"')
    Path("results/.asdtool/conversation.asd.json").write_text(text, "utf-8")
    Path(RESULT).unlink()
    assert asdtool.read_result(RESULT).source.path == Path("conversation.mp4").resolve()


def test_anonymized_golden_result_has_no_name_and_replays_to_the_same_turns():
    (path,) = asdtool.export(asdtool.read_result(RESULT), "shared", "json", anonymize=True)
    assert not re.search(
        "Zo|Ada|Bo\\b|Cy|Di\\b|Narrator|conversation|rttm", path.read_text("utf-8")
    )
    stored, anonymized = asdtool.read_result(RESULT), asdtool.read_result(path)
    replayed = asdtool.apply_corrections(asdtool.undo(anonymized, "all"), anonymized)
    assert sorted(replayed.turns) == sorted(anonymized.turns)
    assert len(anonymized.speakers) == len(stored.speakers)


@pytest.mark.parametrize("suffix", [".srt", ".txt"])
def test_export_reproduces_golden_transcript(suffix):
    transcript = EXAMPLE_VIDEO.with_suffix(".srt")
    run_command("export", RESULT, "--transcript", transcript, "-f", "srt,txt", "-o", "exported")
    name = f"conversation.asd{suffix}"
    assert read_output(f"exported/{name}") == read_golden(f"results/{name}")


def test_export_lists_golden_history():
    assert run_command("export", RESULT, "--history") == read_golden("history.txt")


def test_undo_restores_the_analysis_and_rewrites_unedited_timelines():
    formats = ",".join(list_available_formats())
    run_command("export", RESULT, "-f", formats, "--undo", "all")
    assert read_output("results/conversation.asd.rttm") == read_golden("uncorrected.rttm")
    assert asdtool.read_result(RESULT).corrections == []


def test_replaying_golden_corrections_reproduces_the_result():
    stored = asdtool.read_result(RESULT)
    replayed = asdtool.apply_corrections(asdtool.undo(stored, "all"), stored)
    asdtool.write(replayed, "replayed.csv", "csv")
    assert (replayed.turns, replayed.corrections) == (stored.turns, stored.corrections)
    assert read_output("replayed.csv") == read_golden("results/conversation.asd.csv")


def test_annotate_upgrades_golden_fingerprint_and_keeps_corrections():
    previous, formats = asdtool.read_result(RESULT), ",".join(list_available_formats())
    summary = json.loads(run_command(*ANNOTATE_ARGUMENTS, "-f", formats, "--json"))
    result = asdtool.read_result(RESULT)
    assert summary["analysed"] and list(summary) == list(json.loads(read_golden("annotate.jsonl")))
    assert result.source.fingerprint == compute_fingerprint(EXAMPLE_VIDEO)
    assert (result.people, result.speakers) == (previous.people, previous.speakers)
    assert len(result.corrections) == len(previous.corrections)
    assert "already done" in run_command(*ANNOTATE_ARGUMENTS, "-f", formats)
    Path("conversation.mp4").unlink()
    run_command("export", RESULT)
    assert Path("results/conversation.asd.srt").exists()  # it is still this video's
    # A file that a report saved before the upgrade still applies.
    (path := Path("old.jsonl")).write_text(
        read_golden("report.corrections.jsonl").splitlines()[0]
        + '\n{"action": "rename", "person": "Ada", "to": "Eve"}'
    )
    assert "Eve" in asdtool.apply_corrections(result, path).people


def test_files_of_format_2_are_withdrawn_if_they_may_hold_a_replaced_name():
    base = Path("results/conversation")
    (clip_path := get_output_path(base, ".clips/0001-Ada.asd.mp4")).parent.mkdir()
    clip_path.write_text("video")
    manifest = json.loads(get_manifest_path(base).read_text())
    clip_entry = manifest[".srt"][0] | {"digest": compute_output_digest(clip_path), "recipe": ""}
    manifest[".clips/0001-Ada.asd.mp4"] = [clip_entry]
    get_manifest_path(base).write_text(json.dumps(manifest))
    run_command("export", RESULT, "--rename", "Narrator=N")
    assert not clip_path.exists() and get_output_path(base, ".srt").exists()
    run_command("export", RESULT, "--rename", "Ada=P01")
    assert not [path for path in base.parent.glob("*.asd.*") if "Ada" in path.read_text("utf-8")]
    assert list(base.parent.glob(".asdtool/replaced/*/*.srt"))


def test_golden_corrections_file_gives_the_first_two_stored_corrections():
    stored = asdtool.read_result(RESULT)
    corrections_path = GOLDEN_DIRECTORY / "report.corrections.jsonl"
    result = asdtool.apply_corrections(asdtool.undo(stored, "all"), corrections_path)
    assert result.corrections == stored.corrections[:2]


def test_people_reproduces_golden_csv():
    run_command("people", "results", "--model", "mini", "--csv", "people.csv")
    assert read_output("people.csv").replace("\\", "/") == read_golden("people.csv")


def test_clips_reproduces_golden_index_and_windows():
    run_command("clips", RESULT, "--size", 32)
    run_command("clips", RESULT, "--reframe", "9:16", "--size", 64, "--start", 4, "--end", 6)
    index = read_output("results/conversation.asd.clips/index.csv")
    windows = read_output("results/conversation.asd.9x16.4-6.windows.csv")
    assert (index, windows) == (read_golden("clips.index.csv"), read_golden("reframe.windows.csv"))


def read_checkpoint_content(path):
    with safe_open(path, framework="numpy") as file:
        names = file.keys()
        return file.metadata(), {name: file.get_tensor(name).tolist() for name in names}


def test_golden_checkpoint_is_unchanged_by_loading_and_saving():
    path = GOLDEN_DIRECTORY / "lr-asd.safetensors"
    save_network(load_network(path), read_metadata(path), Path("saved.safetensors"))
    assert read_checkpoint_content("saved.safetensors") == read_checkpoint_content(path)


@pytest.mark.parametrize("line_index", range(4), ids=["lr-asd", "sync", "frames", "classify"])
def test_architecture_has_golden_metadata_and_tensor_shapes(line_index):
    lines = (GOLDEN_DIRECTORY / "architectures.jsonl").read_text().splitlines()
    golden = json.loads(lines[line_index])
    save_file({}, "empty.safetensors", golden["metadata"])
    metadata = read_metadata(Path("empty.safetensors"))
    tensors = build_network(metadata).state_dict()
    assert metadata.to_safetensors_metadata() == golden["metadata"]
    assert {name: list(tensor.shape) for name, tensor in tensors.items()} == golden["tensors"]


def test_format_3_directory_opens_exports_and_undoes():
    golden_directory = GOLDEN_DIRECTORY.with_name("format-3")
    shutil.rmtree("results")
    shutil.copytree(golden_directory / "results", "results")
    result = asdtool.read_result(RESULT)
    assert result.people == ["Zoë", "person_2"]
    assert all(track.landmarks is not None for track in result.tracks)
    assert result.voice_confidences
    rttm_path = Path("results/conversation.asd.rttm")
    run_command("export", RESULT, "-f", "rttm", "-o", "copy")
    assert read_output("copy/conversation.asd.rttm") == read_output(rttm_path)
    run_command("export", RESULT, "--undo", "all")
    assert read_output(rttm_path) == read_output(golden_directory / "uncorrected.rttm")
