import os

import pytest
from support.label_samples import write_file

from asdtool import AsdError
from asdtool.utils import environment
from asdtool.utils.environment import get_cpu_count, import_extra


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "400000 100000\n"}, 4),
        ("0::/\n", {"cpu.max": "9000000 100000\n"}, 64),
        ("2:cpu,cpuacct:/docker/1\n1:cpuset:/\n", {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n"}, 1),
        ("2:cpu,cpuacct:/\n", {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 64),
        (None, {}, 64),
    ],
)
def test_get_cpu_count_respects_cgroup_quota(
    tmp_path, monkeypatch, membership, files, expected_count
):
    files = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n", "cgroup": membership, **files}
    for name, text in files.items():
        if text:
            write_file(tmp_path / name, text)
    monkeypatch.setattr(environment, "_CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(environment, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert get_cpu_count() == expected_count


def test_import_extra_names_the_install_command_for_a_missing_module():
    with pytest.raises(AsdError, match=r'pip install "\.\[audit\]"'):
        import_extra("absent", "audit")


def test_import_extra_explains_a_module_built_for_another_torch(tmp_path, monkeypatch):
    (tmp_path / "mismatched.py").write_text("raise RuntimeError('operator nms does not exist')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AsdError, match=r"nms.*matching"):
        import_extra("mismatched", "audit")
