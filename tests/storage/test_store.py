"""Outputs are written all or none, and replace only asdtool's unedited files."""

import errno
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from support.batch_runs import read_backups, read_files
from support.permissions import create_inaccessible_directory

from asdtool.errors import InputError, OutputError
from asdtool.storage.backups import write_with_backup
from asdtool.storage.manifest import ManifestEntry
from asdtool.storage.staging import discard_orphaned_files
from asdtool.storage.store import OutputStore
from asdtool.utils.files import compute_fingerprint
from asdtool.utils.logs import forward_logs

OLD_FILES = {"talk.asd.csv": b"old", "talk.asd.json": b"old"}
NEW_FILES = dict.fromkeys(OLD_FILES, b"new")


def make_writers(text, suffixes=(".csv", ".json")):
    return dict.fromkeys(suffixes, lambda path: path.write_text(text))


def make_entries(build_key):
    return dict.fromkeys((".csv", ".json"), ManifestEntry(recipe=build_key))


def make_store(video, output_directory, content=None):
    video.parent.mkdir(parents=True, exist_ok=True)
    video.write_text(content or str(video))
    return OutputStore(output_directory / "talk", video, compute_fingerprint(video))


def get_build_keys(store, *suffixes):
    return {suffix: entry.recipe for suffix, entry in store.get_entries(suffixes).items()}


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "tree" / "out"


@pytest.fixture
def store(output_directory):
    """A store that contains `OLD_FILES`."""
    store = make_store(output_directory.parent / "talk.mp4", output_directory)
    store.write_files(make_writers("old"), make_entries("old-key"))
    return store


def test_unedited_outputs_are_replaced_without_backup(store, output_directory):
    assert get_build_keys(store, ".csv", ".rttm") == {".csv": "old-key"}
    assert store.write_files(make_writers("new")) == [output_directory / name for name in NEW_FILES]
    assert (read_files(output_directory), read_backups(output_directory)) == (NEW_FILES, [])


def test_all_outputs_of_overwritten_video_are_backed_up(store, output_directory):
    store.write_files(make_writers("old", [".mp4", ".clips/1.mp4"]))
    old_files, messages = read_files(output_directory), []
    with forward_logs(messages.append):
        make_store(store.source, output_directory, "second video").write_files(make_writers("new"))
    assert read_files(output_directory) == NEW_FILES
    assert read_backups(output_directory) == [old_files]
    assert "talk.mp4 has changed, or another video had its name" in messages[0]


@pytest.mark.parametrize(
    ("modify_directory", "cause"),
    [
        (lambda directory: (directory / "talk.asd.json").write_text("edited"), "corrected by hand"),
        (lambda directory: shutil.rmtree(directory / ".asdtool"), "no record"),
        (lambda directory: (directory / ".asdtool/talk.receipt").write_text("[1"), "no record"),
    ],
)
def test_edited_or_unrecorded_file_requires_force(store, output_directory, modify_directory, cause):
    modify_directory(output_directory)
    original_files = read_files(output_directory)
    for operation in (store.check_writable, store.write_files):
        with pytest.raises(OutputError, match=f"{cause}.*--force"):
            operation(make_writers("new"))
    assert read_files(output_directory) == original_files
    replace(store, force=True).write_files(make_writers("new"))
    assert read_files(output_directory) == NEW_FILES
    (backup,) = read_backups(output_directory)
    assert backup["talk.asd.json"] == original_files["talk.asd.json"]


def test_outputs_of_another_existing_video_require_force(store, output_directory, tmp_path):
    other_store = make_store(tmp_path / "day2" / "talk.mp4", output_directory)
    assert get_build_keys(other_store, ".csv") == {}
    with pytest.raises(OutputError, match=r"another video, .*tree.talk\.mp4.*--force"):
        other_store.write_files(make_writers("new"))
    replace(other_store, force=True).write_files(make_writers("new"))
    assert read_files(output_directory) == NEW_FILES
    assert read_backups(output_directory) == [OLD_FILES]


def test_edited_result_is_replaced_only_by_outputs_derived_from_it(store):
    derived_store = replace(store, origin_path=store.get_path(".json"))
    store.get_path(".json").write_text("Ada")
    derived_store.write_files(make_writers("Ada, at another threshold"))
    with pytest.raises(OutputError, match=r"asd\.json was not replaced: it was corrected by hand"):
        store.write_files(make_writers("new"))


def test_edit_made_during_write_is_preserved(store):
    def write_during_edit(path):
        store.get_path(".csv").write_text("edited")
        path.write_text("new")

    with pytest.raises(OutputError, match="corrected by hand"):
        store.write_files(make_writers("new") | {".mp4": write_during_edit})
    assert store.get_path(".csv").read_text() == "edited"


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), OutputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_failed_write_leaves_only_previous_files(store, output_directory, error, expected_type):
    def write_and_raise(path):
        path.write_text("incomplete")
        raise error

    with pytest.raises(expected_type):
        store.write_files(make_writers("new") | {".clips/1.mp4": write_and_raise})
    assert read_files(output_directory) == OLD_FILES
    assert get_build_keys(store, ".csv") == {".csv": "old-key"}


def test_manifest_identifies_both_versions_after_kill_between_renames(store, monkeypatch):
    def replace_or_interrupt(path, target):
        if target.suffix == ".csv":
            raise KeyboardInterrupt
        os.replace(path, target)  # noqa: PTH105

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_interrupt)
        store.write_files(make_writers("new"), make_entries("new-key"))
    assert get_build_keys(store, ".csv", ".json") == {".csv": "old-key", ".json": "new-key"}
    store.check_writable([".csv", ".json"])


def test_exactly_one_concurrent_write_to_same_base_succeeds(tmp_path, output_directory):
    successful_names = []

    def write_outputs(name):
        with suppress(OutputError):
            store = make_store(tmp_path / name / "talk.mp4", output_directory)
            store.write_files(make_writers(name))
            successful_names.append(name)

    threads = [threading.Thread(target=write_outputs, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    contents = set(read_files(output_directory).values())
    assert [contents] == [{name.encode()} for name in successful_names]


def test_superseded_files_are_deleted_unless_edited(store, output_directory):
    store.write_files(make_writers("old", [".clips/1.mp4", ".clips/2.mp4", ".clips/3.mp4"]))
    store.get_path(".clips/3.mp4").write_text("edited")
    store.write_files(make_writers("new", [".clips/1.mp4"]), superseded_prefix=".clips/")
    expected_clips = {"talk.asd.clips/1.mp4": b"new", "talk.asd.clips/3.mp4": b"edited"}
    assert read_files(output_directory) == OLD_FILES | expected_clips


def test_check_writable_rejects_invalid_path_and_creates_nothing(store, output_directory, tmp_path):
    for name in ("talk.asd.csv/nested/talk", "x" * 250):
        with pytest.raises(OutputError, match="cannot write the outputs"):
            replace(store, base=output_directory / name).check_writable([".csv"])
    store.get_path(".vtt").mkdir()
    with pytest.raises(OutputError, match="a directory exists at this output path"):
        replace(store, force=True).check_writable([".vtt"])
    replace(store, base=tmp_path / "new" / "talk").check_writable([".csv"])
    assert not (tmp_path / "new").exists()


def test_check_writable_rejects_path_below_inaccessible_directory(store, tmp_path, monkeypatch):
    create_inaccessible_directory(monkeypatch, tmp_path / "private")
    with pytest.raises(OutputError, match=r"cannot write the outputs.*Permission denied"):
        replace(store, base=tmp_path / "private/nested/talk").check_writable([".csv"])


def test_discard_orphaned_files_skips_files_of_active_run(store, output_directory):
    def write_during_cleanup(path):
        path.write_text("new")
        cleanup_thread = threading.Thread(target=discard_orphaned_files, args=(store.base,))
        cleanup_thread.start()
        cleanup_thread.join()

    store.write_files(dict.fromkeys([".csv", ".json"], write_during_cleanup))
    assert read_files(output_directory) == NEW_FILES


def test_video_is_not_published_if_source_changes_during_rendering(store, output_directory):
    def render_while_source_changes(path):
        path.write_text("frames of both videos")
        store.source.write_text("another video")

    with pytest.raises(InputError, match="changed while it was being read"):
        store.write_files({".mp4": render_while_source_changes})
    assert read_files(output_directory) == OLD_FILES


def test_write_with_backup_backs_up_only_edited_file(output_directory):
    path, messages = output_directory / "audit.html", []

    def write_report(text):
        with forward_logs(messages.append), write_with_backup(path) as temporary_path:
            temporary_path.write_text(text)

    write_report("first")
    write_report("second")
    path.write_text("edited")
    write_report("third")
    assert path.read_text() == "third"
    assert read_backups(output_directory) == [{"audit.html": b"edited"}]
    assert len(messages) == 1
