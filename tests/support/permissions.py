"""Simulated permission errors, because mode bits restrict neither root nor Windows."""

import errno
import os
from pathlib import Path


def create_inaccessible_directory(monkeypatch, directory):
    """Create `directory`, and make `os.stat` fail with EACCES for every path below it."""
    directory.mkdir()
    original_stat = os.stat

    def stat_or_raise(path, **options):
        if isinstance(path, str | Path) and directory in Path(path).parents:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return original_stat(path, **options)

    monkeypatch.setattr(os, "stat", stat_or_raise)
