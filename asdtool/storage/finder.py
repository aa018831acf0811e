"""Finding and loading the stored results that a command's inputs refer to."""

import glob
import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from asdtool.config import PathLike
from asdtool.errors import InputError
from asdtool.storage.manifest import read_manifest, scan_outputs
from asdtool.storage.paths import (
    HIDDEN_RESULT_SUFFIX,
    OUTPUT_MARKER,
    RESULT_SUFFIX,
    RESULT_SUFFIXES,
    get_result_base,
    is_output_name,
    resolve_result_path,
)
from asdtool.storage.store import OutputStore, StoredResult
from asdtool.storage.summary import ResultSummary, summarize_result
from asdtool.utils.files import (
    STATE_DIRECTORY_NAME,
    compute_input_digest,
    has_fingerprint,
    to_path,
)
lazy from asdtool.corrections.redaction import restore_names
lazy from asdtool.formats.result_json import read_result
lazy from asdtool.result import Result

logger = logging.getLogger(__name__)

_RESULT_PATTERN = f"*{OUTPUT_MARKER}{RESULT_SUFFIX}"
_MAX_RANGE_OVERLAP_SECONDS = 0.5  # between adjacent analysed ranges of one video


def load_result(path: PathLike) -> Result:
    """Read a result JSON of the current or an older format version.

    If the `.asdtool` directory is beside the file, its renames can be undone.

    Args:
        path: The file, such as `talk.asd.json`.

    Returns:
        The result, with the absolute paths at which its inputs are now.

    Raises:
        InputError: The file is unreadable, is not a valid result, or has a newer format version.
    """
    path = resolve_result_path(to_path(path))
    manifest = read_manifest(get_result_base(path))
    entries = [*manifest.get(suffix, []) for suffix in RESULT_SUFFIXES]
    result = read_result(path, next((Path(e.directory) for e in entries if e.directory), None))
    for entry in entries:
        if entry.replaced_names:
            result = restore_names(result, entry.replaced_names)
    return result


def find_results(path: Path, output_directory: Path | None = None) -> list[Path]:
    """Return the result files that `path` stands for: a result, a directory or a video.

    The results of a video are searched for beside it, and then below `output_directory`.

    Raises:
        InputError: A directory or a video has no result.
    """
    if path.is_dir():
        if result_paths := find_result_files(path):
            return result_paths
        raise InputError(f"{path}: the directory contains no results. Annotate it first.")
    if not path.is_file() or path.suffix.lower() == RESULT_SUFFIX or _is_json_object(path):
        return [resolve_result_path(path)]
    for directory in filter(None, (path.parent, output_directory)):
        if result_paths := _find_video_results(path, directory):
            return result_paths
    raise InputError(
        f"{path}: not a result, and no result of this file is beside it. "
        "Annotate it first, or pass its .asd.json file."
    )


def find_result_files(directory: Path) -> list[Path]:
    """Return the results below `directory`, visible or hidden, but none that is backed up."""
    paths = (path for path in directory.rglob(_RESULT_PATTERN) if _is_current(path, directory))
    return sorted(paths, key=get_result_base)


def read_stored_result(path: Path) -> StoredResult | None:
    """Return the summary and the manifest entry of a result. None: it is invalid or misnamed."""
    suffix = HIDDEN_RESULT_SUFFIX if path.parent.name == STATE_DIRECTORY_NAME else RESULT_SUFFIX
    with suppress(OSError):
        entries = scan_outputs(get_result_base(path), [suffix]) if is_output_name(path.name) else {}
        if (entry := entries.get(suffix)) and entry.summary:
            return StoredResult(path, suffix, entry, entry.summary)
    return None


def remove_duplicates[T: Path | Result](
    results: Iterable[T], *, keep_copies: bool = False
) -> list[T]:
    """Keep one of the `results` that cover the same time range of the same content, with a note.

    Preferred are, in this order: one whose video exists, a longer, a corrected and a newer one.
    With `keep_copies`, the results of two existing copies of a video are not duplicates.
    """
    results = list(results)
    candidates = sorted(filter(None, map(_describe_candidate, results)), key=lambda item: item.rank)
    kept_by_fingerprint: dict[str, list[_Candidate]] = defaultdict(list)
    for candidate in candidates:
        summary = candidate.summary
        fingerprints = [*filter(None, (summary.fingerprint, summary.former_fingerprint))]
        for kept in (*kept_by_fingerprint[fingerprint] for fingerprint in fingerprints):
            overlap = min(summary.end, kept.summary.end) - max(summary.start, kept.summary.start)
            is_copy = candidate.video not in (None, kept.video)
            if overlap > _MAX_RANGE_OVERLAP_SECONDS and not (keep_copies and is_copy):
                message = "%s is skipped: %s covers the same time range of the same recording."
                logger.warning(message, candidate.name, kept.name)
                results.remove(candidate.result)
                break
        else:
            for fingerprint in fingerprints:
                kept_by_fingerprint[fingerprint].append(candidate)
    return results


class _Candidate(NamedTuple):
    result: Any
    name: str
    summary: ResultSummary
    video: Path | None  # None: missing or changed
    rank: tuple[bool, float, bool, float]  # the lowest is preferred


def _describe_candidate(result: Path | Result) -> _Candidate | None:
    """Return None for an invalid file, which the caller reports when it loads it."""
    if isinstance(result, Path):
        if (stored := read_stored_result(result)) is None:
            return None
        name, summary, mtime = str(result), stored.summary, result.stat().st_mtime
        video = stored.find_video()
    else:
        name, summary, mtime = f"A result of {result.source.path}", summarize_result(result), 0
        path = result.source.path
        video = path if has_fingerprint(path, summary.fingerprint) else None
    rank = video is None, summary.start - summary.end, not summary.corrections, -mtime
    return _Candidate(result, name, summary, video, rank)


def _is_current(path: Path, directory: Path) -> bool:
    """Return whether `path` is on a visible path, or is a hidden result that nothing supersedes."""
    *names, file_name = path.relative_to(directory).parts
    is_hidden = names[-1:] == [STATE_DIRECTORY_NAME]
    if any(name.startswith(".") for name in (*names[: -1 if is_hidden else None], file_name)):
        return False
    if is_hidden and (path.parent.parent / file_name).exists():
        return False
    if is_hidden and (stored := read_stored_result(path)):
        latest = stored.create_store().find_result(stored.summary.range_label) or stored
        return latest.path == path or latest.base.parent != stored.base.parent
    return True


def _is_json_object(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1) == b"{"
    return False


def _find_video_results(video: Path, directory: Path) -> list[Path]:
    """Return the result of the whole `video` in `directory`, or else those of its time ranges."""
    store = OutputStore(directory / video.name, video, compute_input_digest(video))
    for name in (video.name, video.stem):
        if stored := replace(store, base=directory / name).find_local_result(""):
            return [stored.path]
    for stored in store.iter_indexed_results(""):
        is_backup = STATE_DIRECTORY_NAME in stored.base.relative_to(directory).parts
        if not is_backup and (path := stored.find_video()) and store.is_source(path):
            return [stored.path]
    pattern = f"{glob.escape(video.stem)}.{_RESULT_PATTERN}"
    paths = [*directory.glob(pattern), *directory.glob(f"{STATE_DIRECTORY_NAME}/{pattern}")]
    return [
        stored.path
        for stored in map(read_stored_result, sorted(paths))
        if stored and has_fingerprint(video, stored.summary.fingerprint)
    ]
