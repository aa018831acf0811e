"""Finding the result of a report that has been moved.

A page contains no absolute path. It has a random id instead, which it copies into each corrections
file, and the user's cache maps that id to the path of the result.
"""

import hashlib
import logging
import os
import secrets
from pathlib import Path

from asdtool.formats.corrections_file import read_corrections_file
from asdtool.storage.paths import resolve_result_path
from asdtool.utils.files import get_cache_directory

logger = logging.getLogger(__name__)


def record_result_path(result_path: Path) -> str | None:
    """Return the id for a page of `result_path`, which is created once. None: it cannot be kept."""
    encoded_path = os.fsencode(result_path.resolve())
    directory = _get_record_directory() / hashlib.sha256(encoded_path).hexdigest()[:32]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        record_path = min(directory.iterdir(), default=directory / secrets.token_hex(8))
        record_path.write_bytes(encoded_path)
    except OSError:  # only a page that is then moved needs the record
        logger.debug("%s: cannot record the path of %s.", directory, result_path, exc_info=True)
        return None
    return record_path.name


def find_report_result(result_path: Path, corrections_path: Path) -> Path:
    """Return `result_path`, or if it is missing, the result for which `corrections_path` was saved.

    Raises:
        InputError: The corrections file is invalid.
    """
    if resolve_result_path(result_path).exists():
        return result_path
    report_id = read_corrections_file(corrections_path).report_id
    recorded_paths = (
        Path(os.fsdecode(record_path.read_bytes()))
        for record_path in _get_record_directory().glob("*/*")
        if record_path.name == report_id
    )
    return next((path for path in recorded_paths if path.name == result_path.name), result_path)


def _get_record_directory() -> Path:
    return get_cache_directory() / "reports"
