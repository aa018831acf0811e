"""`asdtool audit` on a real labelled video."""

import json

from click.testing import CliRunner
from support.batch_runs import read_backups

from asdtool.cli.main import main


def test_audit_writes_self_contained_page_and_json_with_backup(shared_directory, tmp_path):
    video = shared_directory / "clips/labelled/meetings/00001.mp4"
    (tmp_path / "audit.json").write_text("an unrelated file")
    outcome = CliRunner().invoke(main, ["audit", str(video), "-o", tmp_path, "--model", "mini"])
    assert read_backups(tmp_path) == [{"audit.json": b"an unrelated file"}]
    assert outcome.stdout == f"{tmp_path / 'audit.html'}\n"
    pose = json.loads((tmp_path / "audit.json").read_text())["pose"]
    assert pose["faces"] + pose["faces_not_found"] == 1821
    assert pose["mirror_agreement"] > 90
    page = (tmp_path / "audit.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') == 3
