"""Pruning and cleaning the cache directory."""

import os
import time

import pytest
from click.testing import CliRunner
from support.label_samples import write_file

from asdtool.cli.main import main
from asdtool.models.cache import load_or_build


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ASDTOOL_CACHE", str(tmp_path))


def list_files(directory):
    return sorted(p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file())


@pytest.mark.parametrize("loaded_name", ["used", "new"])
def test_entries_unused_for_a_month_are_pruned(tmp_path, loaded_name):
    ages_in_days = {"recent": 20, "old": 40, "used": 40, "notes": 40}
    for name in ("recent", "old", "used"):
        load_or_build(name, 1, lambda: b"stored")
    write_file(tmp_path / "compiled" / "notes-1.txt", "")
    for path in (tmp_path / "compiled").iterdir():
        os.utime(path, (time.time() - ages_in_days[path.name.split("-")[0]] * 86_400,) * 2)
    data = load_or_build(loaded_name, 1, lambda: b"built").tobytes()
    assert data == (b"stored" if loaded_name == "used" else b"built")
    names = {name.split("-")[0] for name in list_files(tmp_path / "compiled")}
    assert names == {"recent", "notes", loaded_name}


def test_models_clean_deletes_only_what_can_be_made_again(tmp_path):
    kept_names = ["examples/demo/talk.mp4", "models/pretrain_AVA.model"]
    for name in [*kept_names, f"examples/{'0a' * 12}/0.crops", "models/.partial-0a"]:
        write_file(tmp_path / name, "x" * 100_000)
    load_or_build("mini", 1, lambda: bytes(100_000))
    for expected in ("0.3 MB", "0.0 MB"):
        run = CliRunner().invoke(main, ["models", "clean"], catch_exceptions=False)
        assert (run.exit_code, run.stdout) == (0, f"Deleted {expected} from {tmp_path}\n")
        assert list_files(tmp_path) == kept_names
