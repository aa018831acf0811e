"""Atomic writes, relative paths, the cache directory and content fingerprints."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import uuid
lazy from urllib.parse import quote

lazy import xxhash
lazy from platformdirs import user_cache_path

from asdtool.errors import InputError, OutputError
from asdtool.utils.progress import ProgressCallback, ignore_progress

STATE_DIRECTORY_NAME = ".asdtool"  # holds the manifests, locks and backups of an output directory
BACKUP_DIRECTORY_NAME = "replaced"
TEMPORARY_PREFIX = ".partial-"
HASHING_STAGE = "Hashing"  # it counts bytes

_HIDDEN_DIRECTORY = re.compile(
    r"/(\.asdtool|(\.partial-\w+|\.asdtool/replaced/[^/]+)(/\.asdtool)?)$"
)
_FINGERPRINT_PREFIX = "xxh128-"
_HASHED_BLOCK_BYTES = 1 << 20
_SAMPLE_COUNT = 16
_SAMPLE_BYTES = 65_536
# A file system gives two writes within this time the same timestamp.
_FINE_TIMESTAMP_NANOSECONDS = 20_000_000
_COARSE_TIMESTAMP_NANOSECONDS = 2_000_000_000

# The latest cache entry of each resolved path, which also serves if the cache is not writable.
_fingerprint_entries: dict[Path, str] = {}


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path with the suffix of `path`, and rename it to `path` on success.

    If the block raises, the temporary file is deleted and `path` is unchanged.
    """
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def prepare_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and convert any `OSError` in the block to an `OutputError`."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OutputError(f"{error.filename or directory}: {error.strerror}.") from error


def to_path(value: object) -> Path:
    """Convert a caller's argument to a `Path`. Any other type, such as an array, is an error.

    Raises:
        InputError: `value` is neither a string nor path-like.
    """
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"Expected a file path, not a value of type {type(value).__name__}.")
    return Path(value)


def get_cache_directory() -> Path:
    """Return `ASDTOOL_CACHE`, or else the platform's cache directory for this user."""
    if directory := os.environ.get("ASDTOOL_CACHE"):
        return Path(directory).expanduser()
    return user_cache_path("asdtool")


def get_link_origin(directory: Path) -> Path:
    """Return the resolved directory to which the links of a file in `directory` are relative.

    For a staged, hidden or backed-up file, that is the output directory to which it belongs.
    """
    return Path(_HIDDEN_DIRECTORY.sub("/", directory.absolute().as_posix(), count=1)).resolve()


def get_relative_path(path: Path, directory: Path) -> str:
    """Return a link with forward slashes to `path`, for a file in `directory`.

    If `path` is a symbolic link, it names the link and not its destination. It is absolute only
    for another Windows drive.
    """
    path = path.parent.resolve() / path.name
    with suppress(ValueError):
        path = Path(os.path.relpath(path, get_link_origin(directory)))
    return path.as_posix()


def resolve_relative_path(link: str, directory: Path) -> Path:
    """Invert `get_relative_path`."""
    return Path(os.path.normpath(get_link_origin(directory) / link))


def get_relative_url(target: Path, document: Path) -> str:
    """Return the percent-encoded `get_relative_path` from the file `document` to `target`."""
    return quote(os.fsencode(get_relative_path(target, document.parent)))


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the whole file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(path: Path, progress: ProgressCallback = ignore_progress) -> str:
    """Return the XXH3-128 hash of the whole file. Stored results contain this value.

    The file is not read if its size, inode and timestamps are those of a cached hash.
    """
    path, status = path.resolve(), path.stat()
    state = f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns} "
    entry_name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    entry_path = get_cache_directory() / "fingerprints" / entry_name
    with suppress(OSError, ValueError):
        if not (entry := _fingerprint_entries.get(path, "")).startswith(state):
            entry = entry_path.read_text("ascii")
        if entry.startswith(state) and entry.endswith("\n"):
            return entry.removeprefix(state).strip()
    has_settled = _has_settled_timestamps(status)
    digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(_HASHED_BLOCK_BYTES))
    with path.open("rb", buffering=0) as file:
        while byte_count := file.readinto(buffer):
            digest.update(buffer[:byte_count])
            progress(HASHING_STAGE, file.tell(), status.st_size)
    fingerprint = _FINGERPRINT_PREFIX + digest.hexdigest()
    if has_settled:
        _fingerprint_entries[path] = entry = f"{state}{fingerprint}\n"
        with suppress(OSError):  # an unwritable cache costs only time
            entry_path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(entry_path) as temporary_path:
                temporary_path.write_text(entry, "ascii")
    return fingerprint


def _has_settled_timestamps(status: os.stat_result) -> bool:
    """Return whether any later write to the file would change the timestamps in `status`."""
    return all(
        abs(time.time_ns() - timestamp)
        > (_FINE_TIMESTAMP_NANOSECONDS if timestamp % 10**9 else _COARSE_TIMESTAMP_NANOSECONDS)
        for timestamp in (status.st_mtime_ns, status.st_ctime_ns)
    )


def compute_sampled_fingerprint(path: Path) -> str:
    """Return the fingerprint of format versions 1 and 2: a hash of the size and 16 samples."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    last_offset = max(0, size - _SAMPLE_BYTES)
    with path.open("rb") as file:
        for sample_index in range(_SAMPLE_COUNT):
            file.seek(last_offset * sample_index // (_SAMPLE_COUNT - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]


def is_sampled_fingerprint(fingerprint: str) -> bool:
    """Return whether `fingerprint` is a `compute_sampled_fingerprint`, which misses some edits."""
    return not fingerprint.startswith(_FINGERPRINT_PREFIX)


def has_fingerprint(path: Path, fingerprint: str) -> bool:
    """Return whether `path` is a readable file with `fingerprint`, which may be of either kind."""
    is_sampled = is_sampled_fingerprint(fingerprint)
    try:
        compute = compute_sampled_fingerprint if is_sampled else compute_fingerprint
        return path.is_file() and compute(path) == fingerprint
    except OSError:
        return False


def compute_input_digest(
    path: Path, compute_file_digest: Callable[[Path], str] = compute_fingerprint
) -> str:
    """Return a digest of the content of the file, or the directory of photos, at `path`.

    Raises:
        InputError: A file cannot be read.
    """
    try:
        if not path.is_dir():
            return compute_file_digest(path)
        files = filter(Path.is_file, sorted(path.rglob("[!.]*")))
        return compute_json_digest(
            {file.relative_to(path).as_posix(): compute_file_digest(file) for file in files}
        )
    except OSError as error:
        raise InputError(f"{error.filename or path}: {str(error.strerror).lower()}.") from error


def find_input(candidates: Sequence[Path], fingerprint: str | None = None) -> Path:
    """Return the likeliest of the `candidates` for a file that may have moved.

    That is the first one with `fingerprint`, or else that exists, or else the first one. No file
    is read if only one exists.
    """
    paths = [path for path in dict.fromkeys(candidates) if os.access(path, os.R_OK)]
    if len(paths) > 1 and fingerprint:
        return next((path for path in paths if has_fingerprint(path, fingerprint)), paths[0])
    return (paths or candidates)[0]


def compute_json_digest(value: object) -> str:
    """Return 16 hexadecimal digits that hash `value` as JSON. Other types are hashed as `str`."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


@contextmanager
def ensure_unchanged(path: Path | None) -> Iterator[None]:
    """Raise `InputError` if the file at `path` is modified, replaced or deleted during the block.

    Nothing is checked if `path` is None or is not a regular file when the block starts.
    """

    def get_state() -> tuple[int, str] | None:
        with suppress(OSError):
            if path and path.is_file():
                return path.stat().st_mtime_ns, compute_fingerprint(path)
        return None

    def check_state() -> None:
        if initial_state and (state := get_state()) != initial_state:
            cause = "changed" if state else "was removed"
            raise InputError(f"{path}: the file {cause} while it was being read. Try again.")

    initial_state = get_state()
    try:
        yield
    except Exception:
        check_state()  # a modified file is the root cause of whatever the block raised
        raise
    check_state()
