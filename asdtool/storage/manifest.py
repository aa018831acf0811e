"""The records in `.asdtool/`: a manifest for each base, and an index of results by fingerprint.

A manifest lets a later run distinguish asdtool's outputs from edited or unrelated files.
"""

import json
import logging
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec

from asdtool.config import map_option_paths
from asdtool.errors import InputError
from asdtool.storage.paths import (
    RESULT_SUFFIX,
    RESULT_SUFFIXES,
    get_file_mode,
    get_output_path,
    get_state_path,
    is_output_name,
    split_output_path,
)
from asdtool.storage.summary import ResultSummary, summarize_result
from asdtool.utils.files import (
    STATE_DIRECTORY_NAME,
    compute_sampled_fingerprint,
    compute_sha256,
    get_relative_path,
    resolve_relative_path,
    write_atomically,
)
lazy from asdtool.formats.result_json import read_result

logger = logging.getLogger(__name__)

_MAX_INDEXED_BASE_COUNT = 8


@dataclass(frozen=True)
class ManifestEntry:
    """One version of one output file. The field names are part of the manifest format.

    Attributes:
        digest: The file's `compute_output_digest`.
        source: The video's path. Like every link in an entry, it is relative to the outputs.
        fingerprint: The video's fingerprint.
        recipe: The build key, which identifies the file's inputs; see `OutputRequest`.
        corrected: Whether the file may contain manual edits that exist nowhere else.
        directory: The output directory at the time of writing, in case only the outputs move.
        transcript: A link to the transcript that the file includes.
        summary: The summary, if the file is a result.
        replaced_names: What the file omits, if it is a result; see `corrections.redaction`.
    """

    digest: str = ""
    source: str = ""
    fingerprint: str = ""
    recipe: str = ""
    corrected: bool = False
    directory: str = ""
    transcript: str | None = None
    summary: ResultSummary | None = None
    replaced_names: str | None = None

    def resolve_link(self, link: str, base: Path) -> list[Path]:
        """Return the target of `link` from the present `base`, and from the former directory."""
        directories = [base.parent, Path(self.directory or base.parent)]
        return [resolve_relative_path(link, directory) for directory in directories]


# The entries of each suffix, newest first. The previous version is listed too until the file has
# been replaced, because a run can be killed before that.
type Manifest = dict[str, list[ManifestEntry]]
# The current entry of each existing file, by suffix. None: the file is not in the manifest.
type ExistingFiles = dict[str, ManifestEntry | None]
# Files are moved by suffix, so a suffix must not be able to escape the output directory.
_SafeSuffix = Annotated[str, msgspec.Meta(pattern=r"^\.[^/\\\0]+(/[^./\\\0][^/\\\0]*)?$")]


def get_manifest_path(base: Path) -> Path:
    """Return the path of the manifest of `base`."""
    return get_state_path(base, ".receipt")


def read_manifest(base: Path) -> Manifest:
    """Read the manifest of `base`. A missing or corrupt one is empty, so no file is trusted."""
    path = get_manifest_path(base)
    try:
        return dict(_parse_manifest(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except OSError, ValueError, RecursionError, msgspec.ValidationError:
        logger.debug("%s: ignoring the unreadable manifest.", path, exc_info=True)
        return {}


@lru_cache(maxsize=1)
def _parse_manifest(content: bytes) -> Manifest:
    return msgspec.convert(json.loads(content), dict[_SafeSuffix, list[ManifestEntry]])


def write_manifest(base: Path, manifest: Manifest) -> None:
    """Replace the manifest of `base` atomically."""
    with write_atomically(get_manifest_path(base)) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, default=vars), encoding="ascii")


def compute_output_digest(path: Path) -> str:
    """Return 32 hexadecimal digits that identify the content of the output file at `path`."""
    if path.suffix == ".mp4":  # too large to hash on every run, and never edited in place
        return compute_sampled_fingerprint(path)
    return compute_sha256(path)[:32]


def is_output_file(path: Path) -> bool:
    """Return whether asdtool wrote `path`. A user's file may be named like an output."""
    if (parts := split_output_path(path)) is None:
        return False
    base, suffix = parts
    has_result = get_output_path(base, RESULT_SUFFIX).exists()
    manifest = read_manifest(base)
    return suffix in manifest or (has_result and not manifest) or is_output_name(path.parent.name)


def to_relative_summary(summary: ResultSummary, base: Path) -> ResultSummary:
    """Return `summary` as the manifest of `base` stores it: with links instead of paths."""
    options = map_option_paths(
        summary.options, lambda path: get_relative_path(Path(path), base.parent)
    )
    return replace(summary, options=options)


def scan_outputs(base: Path, suffixes: Iterable[str]) -> ExistingFiles:
    """Match the files of `base` with these `suffixes` against the manifest, by their content.

    An edited file gets `corrected=True`. A valid result gets an entry even if the manifest has
    none, because it identifies its own video.

    Raises:
        OSError: A path is inaccessible.
    """
    existing_suffixes = [
        suffix for suffix in suffixes if stat.S_ISREG(get_file_mode(get_output_path(base, suffix)))
    ]
    manifest = read_manifest(base) if existing_suffixes else {}
    return {
        suffix: _match_entry(base, suffix, manifest.get(suffix, [])) for suffix in existing_suffixes
    }


def _match_entry(base: Path, suffix: str, entries: list[ManifestEntry]) -> ManifestEntry | None:
    path = get_output_path(base, suffix)
    digest = compute_output_digest(path)
    entry = next((entry for entry in entries if entry.digest == digest), None)
    if suffix in RESULT_SUFFIXES and not (entry and entry.summary):
        try:
            video, summary = _read_result_summary(path.absolute(), digest)
        except InputError:
            logger.debug("%s: not a valid result.", path, exc_info=True)
        else:
            source = get_relative_path(video, base.parent)
            entry = entry or ManifestEntry(digest, source, summary.fingerprint, corrected=True)
            return replace(entry, summary=to_relative_summary(summary, base))
    if entry is None and entries:
        return replace(entries[0], digest=digest, corrected=True, summary=None)
    return entry


@lru_cache(maxsize=4)
def _read_result_summary(path: Path, _digest: str) -> tuple[Path, ResultSummary]:
    """Return a result's video path and summary. `_digest` only keys the cache."""
    result = read_result(path)
    return result.source.path, summarize_result(result)


class ResultIndex:
    """The bases below `directory` at which one video's result has been stored.

    It finds the result of a renamed video in one read, however many results `directory` holds.

    Args:
        directory: The root of the indexed tree.
        fingerprint: The video's fingerprint.
        range_label: The `format_range_label` of the analysed range.
    """

    def __init__(self, directory: Path, fingerprint: str, range_label: str) -> None:
        self._directory = directory
        self._path = directory / STATE_DIRECTORY_NAME / f"{fingerprint}{range_label}.places"

    def read_bases(self) -> list[Path]:
        """Return the bases, most recent first. A missing or corrupt index is empty."""
        with suppress(OSError, ValueError, TypeError):
            return [self._directory / name for name in json.loads(self._path.read_bytes())]
        return []

    def record_write(self, base: Path) -> None:
        """Make `base` the most recent location."""
        if (bases := self.read_bases())[:1] != [base]:
            self._write_bases([base, *bases])

    def record_move(self, old_base: Path, new_base: Path) -> None:
        """Insert `new_base` before `old_base`. Call it before the move, which may then fail."""
        bases = self.read_bases()
        bases.insert(bases.index(old_base) if old_base in bases else len(bases), new_base)
        self._write_bases(bases)

    def _write_bases(self, bases: list[Path]) -> None:
        names = [base.relative_to(self._directory).as_posix() for base in dict.fromkeys(bases)]
        self._path.parent.mkdir(exist_ok=True)
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_text(json.dumps(names[:_MAX_INDEXED_BASE_COUNT]), encoding="ascii")
