"""The output files of one video: ownership checks, and all-or-nothing writes.

A file belongs to a video's fingerprint, not to its path. A file that cannot be regenerated is
backed up before it is replaced.
"""

import logging
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
lazy import uuid

from asdtool.errors import OutputError
from asdtool.storage.backups import back_up_files, create_backup_directory
from asdtool.storage.manifest import (
    ExistingFiles,
    ManifestEntry,
    ResultIndex,
    compute_output_digest,
    read_manifest,
    scan_outputs,
    to_relative_summary,
    write_manifest,
)
from asdtool.storage.paths import (
    HIDDEN_RESULT_SUFFIX,
    RESULT_SUFFIX,
    RESULT_SUFFIXES,
    get_file_mode,
    get_output_path,
    get_result_base,
)
from asdtool.storage.staging import lock_outputs, stage_outputs
from asdtool.storage.summary import ResultSummary
from asdtool.utils.files import (
    STATE_DIRECTORY_NAME,
    TEMPORARY_PREFIX,
    compute_sampled_fingerprint,
    ensure_unchanged,
    find_input,
    get_relative_path,
    has_fingerprint,
    is_sampled_fingerprint,
)

logger = logging.getLogger(__name__)

type FileWriter = Callable[[Path], object]


@dataclass(frozen=True)
class StoredResult:
    """A result file, with its suffix (one of `RESULT_SUFFIXES`), manifest entry and summary."""

    path: Path
    suffix: str
    entry: ManifestEntry
    summary: ResultSummary

    @property
    def base(self) -> Path:
        """The base of the result's outputs."""
        return get_result_base(self.path)

    def find_video(self) -> Path | None:
        """Return the analysed video, or None if it is missing or has changed."""
        return _find_video(self.entry, self.base)

    def create_store(self) -> OutputStore:
        """Return the store of the outputs that are derived from this result."""
        video = find_input(self.entry.resolve_link(self.entry.source, self.base))
        return OutputStore(self.base, video, self.entry.fingerprint, origin_path=self.path)


@dataclass(frozen=True)
class OutputStore:
    """The files `{base}.asd{suffix}`. A suffix may include a subdirectory: `.clips/001.mp4`.

    Attributes:
        base: The base path of the outputs.
        source: The video.
        fingerprint: The video's fingerprint.
        force: Whether to back up and replace any conflicting file, instead of raising an error.
        origin_path: The stored result from which the new outputs are derived. They include its
            edits, so it may be replaced.
        corrections: The `ResultSummary.corrections` of the new outputs. An unedited result that
            has no others may be replaced.
        back_up_edited: Whether edited outputs are backed up and replaced even without `force`.
        replaceable_paths: Resolved paths that are backed up and replaced even without `force`.
        root: The top of an output tree, within which the result of a moved video is found.
    """

    base: Path
    source: Path
    fingerprint: str
    force: bool = False
    origin_path: Path | None = None
    corrections: Collection[str] = ()
    back_up_edited: bool = False
    replaceable_paths: Collection[Path] = ()
    root: Path | None = None

    @property
    def relative_source(self) -> str:
        """The video's path relative to the output directory."""
        return get_relative_path(self.source, self.base.parent)

    def get_path(self, suffix: str) -> Path:
        """Return the path of the output with `suffix`."""
        return get_output_path(self.base, suffix)

    def get_entries(self, suffixes: Iterable[str]) -> dict[str, ManifestEntry]:
        """Return the entry of each of `suffixes` whose file exists and belongs to this video."""
        with self._wrap_os_errors():
            existing = scan_outputs(self.base, suffixes)
        return {suffix: entry for suffix, entry in existing.items() if entry and self.owns(entry)}

    def find_result(self, range_label: str) -> StoredResult | None:
        """Find this video's result for `range_label` at `base`, a former base or a backup."""
        local = self.find_local_result(range_label)
        latest = next(self.iter_indexed_results(range_label, local), local)
        return local if local and latest and not self.is_superseded(local, latest) else latest

    def find_local_result(self, range_label: str) -> StoredResult | None:
        """Return this video's result for `range_label` if it is at `base`."""
        for suffix, entry in self.get_entries(RESULT_SUFFIXES).items():
            if entry.summary is not None and entry.summary.range_label == range_label:
                return StoredResult(self.get_path(suffix), suffix, entry, entry.summary)
        return None

    def iter_indexed_results(
        self, range_label: str, local: StoredResult | None = None
    ) -> Iterator[StoredResult]:
        """Yield the results of this content, most recent first. `local` is the one at `base`."""

        def iter_fingerprints() -> Iterator[str]:
            yield self.fingerprint
            if local is None or is_sampled_fingerprint(local.entry.fingerprint):
                yield self._sampled_fingerprint

        for fingerprint in iter_fingerprints():
            for index in self._get_result_indexes(fingerprint, range_label):
                for base in index.read_bases():
                    if local and base == self.base:
                        yield local
                    elif stored := replace(self, base=base).find_local_result(range_label):
                        yield stored

    def is_source(self, video: Path) -> bool:
        """Return whether `video` is the path of `source`. A link to it is a separate video."""
        return get_relative_path(video, self.base.parent) == self.relative_source

    def is_superseded(self, older: StoredResult, newer: StoredResult) -> bool:
        """Return whether `newer` continues `older` under another name, and is not of a copy."""
        videos = filter(None, (stored.find_video() for stored in (older, newer)))
        return (
            older.summary != newer.summary
            and set(older.summary.corrections) <= set(newer.summary.corrections)
            and all(map(self.is_source, videos))
        )

    def check_writable(self, suffixes: Collection[str]) -> None:
        """Raise, before any long work, the `OutputError` that `write_files` would raise.

        It leaves no file or directory behind.
        """
        with self._wrap_os_errors():
            self._scan_and_check_ownership(suffixes)
            nearest_directory = next(filter(get_file_mode, self.base.absolute().parents))
            # Not `tempfile`, which on Windows responds to "access denied" by trying other names.
            probe_path = nearest_directory / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}"
            probe_path.touch(exist_ok=False)
            probe_path.unlink()

    def write_files(
        self,
        writers: Mapping[str, FileWriter],
        entries: Mapping[str, ManifestEntry] = {},
        *,
        backup_suffixes: Collection[str] = (),
        superseded_prefix: str | None = None,
    ) -> list[Path]:
        """Call each writer on a staging path, and publish the files once all have succeeded.

        Args:
            writers: The function that writes each file, by suffix.
            entries: What to record about the content of each file, such as its build key.
            backup_suffixes: The files to back up even if they are unedited.
            superseded_prefix: This video's other unedited files whose suffixes start with it are
                deleted.

        Returns:
            The written paths in the order of `writers`, without a hidden result.

        Raises:
            OutputError: A file cannot be written, or must not be replaced.
            InputError: The video changed while an MP4 was rendered from it.
        """
        with self._wrap_os_errors(), stage_outputs(self.base) as staging_base:
            staging_paths = {suffix: get_output_path(staging_base, suffix) for suffix in writers}
            self._scan_and_check_ownership(writers)
            reads_source = any(suffix.endswith(".mp4") for suffix in writers)
            with ensure_unchanged(self.source if reads_source else None):
                for suffix, path in staging_paths.items():
                    path.parent.mkdir(exist_ok=True)
                    writers[suffix](path)
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())  # a full network disk may fail only here
            # Check again, because rendering a video can take minutes.
            existing = self._scan_and_check_ownership(writers)
            new_entries = self._build_entries(staging_paths, existing, entries)
            replacements = dict(new_entries)
            if RESULT_SUFFIX in new_entries:  # a visible result also replaces the hidden one
                replacements[HIDDEN_RESULT_SUFFIX] = new_entries[RESULT_SUFFIX]
            self._move_other_videos_files(existing, replacements)
            self._back_up_irreplaceable_files(existing, replacements, backup_suffixes)
            self._publish_files(staging_paths, existing, new_entries, superseded_prefix)
        return [self.get_path(suffix) for suffix in writers if suffix != HIDDEN_RESULT_SUFFIX]

    def withdraw_files(self, suffixes: Iterable[str], directory: Path | None = None) -> Path:
        """Move files and their entries to a backup `directory` (None: a new one), and return it."""
        with self._wrap_os_errors(), lock_outputs(self.base):
            directory = directory or create_backup_directory(self.base)
            manifest = read_manifest(self.base)
            moved_entries = {suffix: manifest.pop(suffix, []) for suffix in suffixes}
            (directory / STATE_DIRECTORY_NAME).mkdir()
            write_manifest(directory / self.base.name, moved_entries)
            paths = list(map(self.get_path, moved_entries))
            back_up_files(paths, self.base, directory, move=True)
            for parent in {self.get_path(key).parent for key in moved_entries if "/" in key}:
                if not any(parent.iterdir()):
                    parent.rmdir()
            write_manifest(self.base, manifest)
        return directory

    def owns(self, entry: ManifestEntry) -> bool:
        """Return whether the file of `entry` belongs to this video."""
        return entry.fingerprint == self.fingerprint or (
            is_sampled_fingerprint(entry.fingerprint)
            and not is_sampled_fingerprint(self.fingerprint)
            and entry.fingerprint == self._sampled_fingerprint
        )

    @cached_property
    def _sampled_fingerprint(self) -> str:
        """The fingerprint under which format versions 1 and 2 recorded this video."""
        with suppress(OSError):
            return compute_sampled_fingerprint(self.source)
        return self.fingerprint

    def _scan_and_check_ownership(self, suffixes: Collection[str]) -> ExistingFiles:
        """Scan `suffixes`, the result, and the files of any other video that used this base."""
        other_suffixes = [
            suffix
            for suffix, entries in read_manifest(self.base).items()
            if not all(map(self.owns, entries))
        ]
        existing = scan_outputs(self.base, {*suffixes, *RESULT_SUFFIXES, *other_suffixes})
        for suffix in suffixes:
            path = self.get_path(suffix)
            if stat.S_ISDIR(get_file_mode(path)):
                raise OutputError(f"{path}: a directory exists at this output path.")
            if suffix not in existing:
                continue
            if self.source.exists() and path.samefile(self.source):
                raise OutputError(f"{path}: an output cannot replace its own source.")
            if not self.force and (cause := self._describe_conflict(suffix, existing)):
                raise OutputError(
                    f"{path} was not replaced: {cause}. "
                    "Use --force to back it up and replace it, or -o for another directory."
                )
        return existing

    def _describe_conflict(self, suffix: str, existing: ExistingFiles) -> str | None:
        """Return why replacing an existing file requires `force`, or None if it does not."""
        if self._is_origin(suffix) or self.get_path(suffix).resolve() in self.replaceable_paths:
            return None
        if suffix == HIDDEN_RESULT_SUFFIX and not existing[suffix]:
            return None
        # A file that was copied without its manifest belongs to the video of the result beside it.
        entry = (
            existing[suffix] or existing.get(RESULT_SUFFIX) or existing.get(HIDDEN_RESULT_SUFFIX)
        )
        if entry is None:
            return "there is no record that asdtool wrote it"
        if not self.owns(entry):
            if self.source.exists() and not _find_video(entry, self.base):
                return None  # this video has taken the place of the other
            other_video, *_ = entry.resolve_link(entry.source, self.base)
            return f"it is the result of another video, {other_video}"
        corrections = set(entry.summary.corrections if entry.summary and entry.recipe else ())
        is_continued = corrections and corrections.issubset(self.corrections)
        if existing[suffix] and entry.corrected and not (self.back_up_edited or is_continued):
            return "it was corrected by hand"
        return None

    def _build_entries(
        self,
        staging_paths: Mapping[str, Path],
        existing: ExistingFiles,
        templates: Mapping[str, ManifestEntry],
    ) -> dict[str, ManifestEntry]:
        source = self.relative_source
        directory = str(self.base.parent.resolve()) if self.source.exists() else ""
        entries = {}
        for suffix, path in staging_paths.items():
            entry = replace(
                templates.get(suffix, ManifestEntry()),
                digest=compute_output_digest(path),
                source=source,
                fingerprint=self.fingerprint,
                directory=directory,
            )
            # Manual edits are not listed as corrections, but a derived result inherits them.
            if self._is_origin(suffix) and (previous := existing.get(suffix)):
                entry = replace(entry, corrected=previous.corrected)
            if summary := entry.summary:
                is_corrected = entry.corrected or bool(summary.corrections)
                summary = to_relative_summary(summary, self.base)
                entry = replace(entry, corrected=is_corrected, summary=summary)
            entries[suffix] = entry
        return entries

    def _move_other_videos_files(
        self, existing: ExistingFiles, replaced_suffixes: Collection[str]
    ) -> None:
        """Move the files of missing or conflicting videos to backups, and out of `existing`."""
        others = {
            suffix: entry for suffix, entry in existing.items() if entry and not self.owns(entry)
        }
        evicted_fingerprints = {
            entry.fingerprint
            for suffix, entry in others.items()
            if suffix in replaced_suffixes or not _find_video(entry, self.base)
        }
        for fingerprint in evicted_fingerprints:
            entries = {
                key: entry for key, entry in others.items() if entry.fingerprint == fingerprint
            }
            directory = create_backup_directory(self.base)
            for suffix, entry in entries.items():
                del existing[suffix]
                if entry.summary:
                    for index in self._get_result_indexes(fingerprint, entry.summary.range_label):
                        index.record_move(self.base, directory / self.base.name)
            self.withdraw_files(entries, directory)
            message = "%s has changed, or another video had its name. The outputs were moved to %s"
            if any(entry.summary and entry.summary.corrections for entry in entries.values()):
                message += ". To reuse its corrections: export --force --corrections OLD_JSON"
            logger.warning(message, self.source.name, directory)

    def _back_up_irreplaceable_files(
        self,
        existing: ExistingFiles,
        replacements: Mapping[str, ManifestEntry],
        backup_suffixes: Collection[str],
    ) -> None:
        def should_back_up(suffix: str) -> bool:
            previous, new = existing[suffix], replacements[suffix]
            if compute_output_digest(self.get_path(suffix)) == new.digest:
                return False
            if previous and previous.summary and new.summary and self._is_origin(suffix):
                return not set(previous.summary.corrections) <= set(new.summary.corrections)
            return previous is None or previous.corrected or suffix in backup_suffixes

        suffixes = filter(should_back_up, (key for key in replacements if key in existing))
        if paths := list(map(self.get_path, suffixes)):
            directory, names = back_up_files(paths, self.base), ", ".join(p.name for p in paths)
            logger.warning("Replaced, with a backup in %s: %s", directory, names)

    def _publish_files(
        self,
        staging_paths: Mapping[str, Path],
        existing: ExistingFiles,
        new_entries: Mapping[str, ManifestEntry],
        superseded_prefix: str | None,
    ) -> None:
        """Delete the superseded files, and rename the staged ones between two manifest updates."""
        manifest = read_manifest(self.base)
        superseded_suffixes = [
            suffix
            for suffix in manifest.keys() - new_entries
            if superseded_prefix and suffix.startswith(superseded_prefix)
        ]
        for suffix, entry in self.get_entries(superseded_suffixes).items():
            if not entry.corrected:
                self.get_path(suffix).unlink()
        for suffix in superseded_suffixes:
            if not self.get_path(suffix).exists():
                del manifest[suffix]
        manifest |= {
            suffix: [entry] for suffix, entry in existing.items() if entry and entry.summary
        }
        for suffix, entries in manifest.items():  # a sampled fingerprint is upgraded
            if all(self.owns(entry) and not entry.summary for entry in entries):
                manifest[suffix] = [replace(old, fingerprint=self.fingerprint) for old in entries]
        pending_entries = {
            suffix: [entry, *filter(None, [existing.get(suffix)])]
            for suffix, entry in new_entries.items()
        }
        write_manifest(self.base, manifest | pending_entries)
        # The result is published first: after a kill, the other files can be derived from it.
        for suffix in sorted(new_entries, key=lambda suffix: suffix not in RESULT_SUFFIXES):
            self.get_path(suffix).parent.mkdir(exist_ok=True)
            staging_paths[suffix].replace(self.get_path(suffix))
            manifest[suffix] = [new_entries[suffix]]
            if summary := new_entries[suffix].summary:
                for index in self._get_result_indexes(self.fingerprint, summary.range_label):
                    index.record_write(self.base)
        if RESULT_SUFFIX in new_entries and HIDDEN_RESULT_SUFFIX in existing:
            self.get_path(HIDDEN_RESULT_SUFFIX).unlink()
            manifest.pop(HIDDEN_RESULT_SUFFIX, None)
        write_manifest(self.base, manifest)

    def _get_result_indexes(self, fingerprint: str, range_label: str) -> list[ResultIndex]:
        directories = dict.fromkeys([self.root or self.base.parent, self.base.parent])
        return [ResultIndex(directory, fingerprint, range_label) for directory in directories]

    def _is_origin(self, suffix: str) -> bool:
        origin_path = self.origin_path
        return origin_path is not None and origin_path.resolve() == self.get_path(suffix).resolve()

    @contextmanager
    def _wrap_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"{self.base.parent}: cannot write the outputs of {self.source.name} there: "
                f"{error.strerror or error}."
            ) from error


def _find_video(entry: ManifestEntry, base: Path) -> Path | None:
    path = find_input(entry.resolve_link(entry.source, base))
    return path if has_fingerprint(path, entry.fingerprint) else None


def lock_result(
    result_path: Path, output_directory: Path | None = None
) -> AbstractContextManager[None]:
    """Return the lock to hold from reading `result_path` to rewriting it, so no update is lost.

    Nothing is locked if `output_directory` is another directory, because the result's may be
    read-only.
    """
    base = get_result_base(result_path, output_directory)
    is_in_place = result_path.is_file() and base.resolve() == get_result_base(result_path).resolve()
    return lock_outputs(base) if is_in_place else nullcontext()
