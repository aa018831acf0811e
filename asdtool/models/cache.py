"""The cache directory, which holds downloaded models and the artifacts built from them."""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import time

lazy import numpy as np

from asdtool.errors import OutputError
from asdtool.utils.files import get_cache_directory, write_atomically

logger = logging.getLogger(__name__)

_DIGEST_BYTES = 32
_SECONDS_PER_DAY = 86_400
# An entry with an unknown key may belong to another installation, or to another machine that shares
# the cache. So entries expire by their last use, which is their modification time to within a day.
_MAX_UNUSED_DAYS = 30
# `ASDTOOL_CACHE` may contain other files, so only these names are ever deleted.
_COMPILED_NAME = re.compile(r".+-[0-9a-f]{20}\.blob|\.partial-.+")
_EXAMPLES_NAME = re.compile(r"[0-9a-f]{24}")
_DOWNLOAD_STATE_NAME = re.compile(r"\.(partial|timeout)-.+")


def get_download_directory() -> Path:
    """Return the directory of downloaded pretrained models."""
    return get_cache_directory() / "models"


def get_compiled_directory() -> Path:
    """Return the directory in which `load_or_build` stores its entries."""
    return get_cache_directory() / "compiled"


def get_examples_directory() -> Path:
    """Return the directory of the face crops that training extracts, by video."""
    return get_cache_directory() / "examples"


def clean_cache() -> int:
    """Delete compiled models, training examples and unfinished downloads. Return their bytes.

    Raises:
        OutputError: An entry cannot be deleted.
    """
    byte_count = 0
    try:
        for path in [
            *_list_entries(get_compiled_directory(), _COMPILED_NAME),
            *_list_entries(get_examples_directory(), _EXAMPLES_NAME),
            *_list_entries(get_download_directory(), _DOWNLOAD_STATE_NAME),
        ]:
            files = filter(Path.is_file, [path, *path.rglob("*")])
            byte_count += sum(file.stat().st_size for file in files)
            shutil.rmtree(path) if path.is_dir(follow_symlinks=False) else path.unlink()
    except OSError as error:
        raise OutputError(f"{error.filename}: cannot be deleted: {error.strerror}.") from error
    return byte_count


def load_or_build(name: str, key: object, build: Callable[[], bytes]) -> np.ndarray:
    """Load an artifact from the cache, or build and store it if it is missing or corrupt.

    Other entries that have not been used for `_MAX_UNUSED_DAYS` are deleted.

    Args:
        name: The prefix of the entry's file name.
        key: A value whose `repr` covers everything that the artifact depends on.
        build: Returns the artifact.

    Returns:
        The artifact as a writable (bytes,) uint8 array.
    """
    key_digest = hashlib.sha256(repr(key).encode()).hexdigest()[:20]
    path = get_compiled_directory() / f"{name}-{key_digest}.blob"
    with suppress(OSError):
        digest, cached_data = np.split(np.fromfile(path, np.uint8), [_DIGEST_BYTES])
        if hashlib.sha256(cached_data.data).digest() == digest.tobytes():
            if _get_age_days(path) > 1:
                _mark_used_and_prune(path)
            return cached_data
        logger.debug("%s: wrong checksum; rebuilding the cache entry.", path)
    data = build()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(data).digest() + data)
    except OSError:  # an unwritable cache costs only time
        logger.debug("%s: cannot write the cache entry.", path, exc_info=True)
    _mark_used_and_prune(path)
    return np.frombuffer(bytearray(data), np.uint8)


def _mark_used_and_prune(used_path: Path) -> None:
    with suppress(OSError):  # the cache is read-only, or another run is pruning it
        os.utime(used_path)
        for path in _list_entries(used_path.parent, _COMPILED_NAME):
            if _get_age_days(path) > _MAX_UNUSED_DAYS:
                path.unlink()


def _get_age_days(path: Path) -> float:
    return (time() - path.stat().st_mtime) / _SECONDS_PER_DAY


def _list_entries(directory: Path, name_pattern: re.Pattern[str]) -> list[Path]:
    paths = directory.iterdir() if directory.is_dir() else ()
    return [path for path in paths if name_pattern.fullmatch(path.name)]
