"""Backups of files that are about to be replaced and cannot be regenerated."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from asdtool.storage.manifest import (
    ManifestEntry,
    compute_output_digest,
    read_manifest,
    write_manifest,
)
from asdtool.utils.files import (
    BACKUP_DIRECTORY_NAME,
    STATE_DIRECTORY_NAME,
    prepare_output_directory,
    write_atomically,
)

logger = logging.getLogger(__name__)


def create_backup_directory(base: Path) -> Path:
    """Create a new numbered directory for files of `base`, so that no backup is overwritten."""
    parent = base.parent / STATE_DIRECTORY_NAME / BACKUP_DIRECTORY_NAME
    for number in count(1):
        directory = parent / f"{base.name}.{number}"
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
    return directory


def back_up_files(
    paths: Iterable[Path], base: Path, directory: Path | None = None, *, move: bool = False
) -> Path:
    """Copy or `move` files of `base` to a backup `directory` (None: a new one), and return it.

    Copying is the default because a file then exists at every moment until it is replaced.
    """
    directory = directory or create_backup_directory(base)
    for path in paths:
        backup_path = directory / path.relative_to(base.parent)
        backup_path.parent.mkdir(exist_ok=True)
        if move:
            path.rename(backup_path)
        else:
            shutil.copyfile(path, backup_path)
    return directory


@contextmanager
def write_with_backup(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, an output of no single video.

    An existing file that is not in the manifest is first copied to a backup directory.

    Raises:
        OutputError: The directory cannot be written.
    """
    with (
        prepare_output_directory(path.parent / STATE_DIRECTORY_NAME),
        write_atomically(path) as temporary_path,
    ):
        yield temporary_path
        new_entry = ManifestEntry(compute_output_digest(temporary_path))
        entries = [new_entry, *read_manifest(path).get(path.suffix, [])]
        known_digests = {entry.digest for entry in entries}
        if path.is_file() and compute_output_digest(path) not in known_digests:
            message = "%s was edited or was not written by asdtool, so it is backed up in %s"
            logger.warning(message, path, back_up_files([path], path))
        write_manifest(path, {path.suffix: [new_entry]})
