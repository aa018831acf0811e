"""Build keys, which say what an output was made from, and the outputs whose key is outdated.

A key consists of space-separated tokens: its version, the digest of the result, its threshold and
its `personal_tokens`, and the fingerprint of any transcript that the file includes.
"""

import logging
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
lazy import html

from asdtool.errors import OutputError
from asdtool.storage.backups import back_up_files
from asdtool.storage.manifest import (
    ManifestEntry,
    compute_output_digest,
    read_manifest,
    scan_outputs,
    write_manifest,
)
from asdtool.storage.paths import RESULT_SUFFIXES, get_output_path, get_result_base
from asdtool.storage.staging import lock_outputs
from asdtool.storage.store import OutputStore
from asdtool.storage.summary import ResultSummary
from asdtool.utils.files import (
    compute_input_digest,
    compute_json_digest,
    get_link_origin,
    get_relative_path,
    prepare_output_directory,
)

logger = logging.getLogger(__name__)

PROXY_SUFFIX = ".web.mp4"  # the report's copy of the video, which corrections do not affect
_NAMELESS_SUFFIXES = (PROXY_SUFFIX, ".ava.csv")
_KEY_VERSION = "v2"  # the keys of 0.3.0 have none, and no `personal_tokens`
# A second manifest beside a result's lists the outputs of `people`. Each `source` links to one.
_PEOPLE_SUFFIX = ".people"
_WITHDRAWAL_MESSAGE = "Outputs with a replaced name or replaced audio were moved to %s: %s."


def create_entry(
    summary: ResultSummary, store: OutputStore, suffix: str, transcript: Path | None = None
) -> ManifestEntry:
    """Return what the manifest records about the inputs of the new file with `suffix`."""
    tokens = _list_required_tokens(summary, summary.threshold, transcript)
    if suffix not in _NAMELESS_SUFFIXES:
        tokens += summary.personal_tokens
    elif suffix == PROXY_SUFFIX:
        tokens += [token for token in summary.personal_tokens if token.startswith("audio=")]
    return ManifestEntry(
        recipe=" ".join([_KEY_VERSION, *tokens]),
        transcript=get_relative_path(transcript, store.base.parent) if transcript else None,
        summary=summary if suffix in RESULT_SUFFIXES else None,
    )


def is_current(
    entry: ManifestEntry, summary: ResultSummary, threshold: float | None, transcript: Path | None
) -> bool:
    """Return whether a file was made from these inputs. None accepts any threshold or words."""
    return set(_list_required_tokens(summary, threshold, transcript)) <= set(entry.recipe.split())


def find_recorded_transcript(entry: ManifestEntry | None, store: OutputStore) -> Path | None:
    """Return the transcript that the file of `entry` includes, if it still exists."""
    paths = entry.resolve_link(entry.transcript, store.base) if entry and entry.transcript else []
    return next(filter(Path.is_file, paths), None)


def find_outdated_outputs(
    store: OutputStore,
    summary: ResultSummary,
    suffixes: Collection[str],
    include_unrecorded: bool = False,
) -> dict[str, ManifestEntry | None]:
    """Return the entry of each file with one of `suffixes` that predates a change of its inputs.

    Only files that the manifest lists as outdated are read. One without a build key counts if
    `include_unrecorded`.
    """

    def is_outdated(suffix: str, entry: ManifestEntry | None) -> bool:
        if entry is None or not entry.recipe:
            return include_unrecorded and suffix not in RESULT_SUFFIXES
        if suffix == PROXY_SUFFIX:
            return _has_removed_content(entry, summary)
        return not is_current(entry, summary, None, find_recorded_transcript(entry, store))

    manifest = read_manifest(store.base)
    candidates = [
        suffix
        for suffix in suffixes
        if any(is_outdated(suffix, entry) for entry in manifest.get(suffix, ()))
        or (include_unrecorded and suffix not in manifest)
    ]
    return {
        suffix: entry
        for suffix, entry in scan_outputs(store.base, candidates).items()
        if is_outdated(suffix, entry) and (entry is None or store.owns(entry))
    }


def find_leaking_outputs(
    store: OutputStore, summary: ResultSummary, *, include_result: bool = False
) -> list[str]:
    """Return the unedited files that hold a name or external audio that `summary` no longer has."""

    def is_leaking(suffix: str, entry: ManifestEntry) -> bool:
        if _KEY_VERSION in entry.recipe.split() or suffix in _NAMELESS_SUFFIXES:
            return _has_removed_content(entry, summary)
        return _may_hold_names(store, suffix, summary.replaced_names)

    suffixes = [
        suffix
        for suffix, entries in read_manifest(store.base).items()
        if any(is_leaking(suffix, entry) for entry in entries)
    ]
    return [
        suffix
        for suffix, entry in store.get_entries(suffixes).items()
        if (include_result if entry.summary else not entry.corrected) and is_leaking(suffix, entry)
    ]


def record_people_output(result_path: Path, path: Path, names: Iterable[str]) -> None:
    """Record beside a result, if that is writable, that the table or sheet `path` has `names`."""
    base = get_output_path(get_result_base(result_path), _PEOPLE_SUFFIX)
    link = get_relative_path(path, base.parent)
    if recipe := " ".join(map(compute_json_digest, names)):
        entry = ManifestEntry(compute_output_digest(path), link, recipe=recipe)
        with suppress(OutputError, OSError), lock_outputs(base):
            entries = read_manifest(base).get(_PEOPLE_SUFFIX, [])
            others = [other for other in entries if other.source != link]
            write_manifest(base, {_PEOPLE_SUFFIX: [entry, *others]})


def withdraw_leaking_outputs(store: OutputStore, summary: ResultSummary) -> list[str]:
    """Move `find_leaking_outputs` to backups, also at former bases. Return the suffixes."""
    suffixes_by_base = {store.base: find_leaking_outputs(store, summary)}
    if current := store.find_local_result(summary.range_label):
        for other in store.iter_indexed_results(summary.range_label, current):
            is_backup = get_link_origin(other.base.parent) != other.base.parent.resolve()
            if other is not current and not is_backup and store.is_superseded(other, current):
                other_store = replace(store, base=other.base)
                suffixes = find_leaking_outputs(other_store, summary, include_result=True)
                suffixes_by_base[other.base] = suffixes
    for base, suffixes in suffixes_by_base.items():
        if suffixes:
            logger.warning(
                _WITHDRAWAL_MESSAGE,
                (other_store := replace(store, base=base)).withdraw_files(suffixes),
                format_output_names(other_store, suffixes),
            )
    _withdraw_people_outputs(store.base, summary.replaced_names)
    return [*suffixes for suffixes in suffixes_by_base.values()]


def format_output_names(store: OutputStore, suffixes: Iterable[str]) -> str:
    """Return the names of these files, with a directory's name in place of its files'."""
    names = (store.get_path(suffix.partition("/")[0]).name for suffix in suffixes)
    return ", ".join(dict.fromkeys(names))


def _list_required_tokens(
    summary: ResultSummary, threshold: float | None, transcript: Path | None
) -> list[str]:
    tokens = [summary.digest]
    if threshold is not None:
        tokens.append(f"threshold={float(threshold)}")
    if transcript is not None:
        tokens.append(f"transcript={compute_input_digest(transcript)}")
    return tokens


def _has_removed_content(entry: ManifestEntry, summary: ResultSummary) -> bool:
    tokens = set(entry.recipe.split()).difference(summary.personal_tokens)
    return any(token.startswith(("name=", "audio=")) for token in tokens)


def _may_hold_names(store: OutputStore, suffix: str, names: list[str]) -> bool:
    """Search a file whose key lists no names. Videos and their tables cannot be searched."""
    if not names or not (path := store.get_path(suffix)).is_file():
        return False
    if "/" in suffix or suffix.endswith((".mp4", ".windows.csv")):
        return True
    text = html.unescape(path.read_text("utf-8", errors="replace"))
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in names)


def _withdraw_people_outputs(base: Path, replaced_names: list[str]) -> None:
    tokens = set(map(compute_json_digest, replaced_names))
    for entry in read_manifest(get_output_path(base, _PEOPLE_SUFFIX)).get(_PEOPLE_SUFFIX, []):
        path, *_ = entry.resolve_link(entry.source, base)
        is_leaking = not tokens.isdisjoint(entry.recipe.split()) and path.is_file()
        if is_leaking and compute_output_digest(path) == entry.digest:
            with prepare_output_directory(path.parent):
                directory = back_up_files([path], path, move=True)
            logger.warning(_WITHDRAWAL_MESSAGE, directory, path.name)
