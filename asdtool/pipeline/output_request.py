"""The outputs requested for a result: which of them are stale, and writing them.

Every writer is imported lazily, so that a rerun with nothing to write starts quickly.
"""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

from asdtool.errors import AsdError, InputError, OutputError, SettingsError
from asdtool.formats.registry import (
    DEFAULT_FORMATS,
    FORMATS,
    TRANSCRIPT_FORMATS,
    TRANSCRIPT_SUFFIXES,
)
from asdtool.storage.build_keys import (
    PROXY_SUFFIX,
    create_entry,
    find_leaking_outputs,
    find_outdated_outputs,
    find_recorded_transcript,
    format_output_names,
    is_current,
    withdraw_leaking_outputs,
)
from asdtool.storage.finder import read_stored_result
from asdtool.storage.manifest import read_manifest
from asdtool.storage.paths import HIDDEN_RESULT_SUFFIX, RESULT_SUFFIXES
from asdtool.storage.store import FileWriter, OutputStore, StoredResult
from asdtool.storage.summary import ResultSummary, summarize_result
from asdtool.utils.files import (
    compute_input_digest,
    compute_json_digest,
    is_sampled_fingerprint,
)
from asdtool.utils.progress import ProgressCallback, ignore_progress
lazy from asdtool.corrections.redaction import serialize_replaced_names
lazy from asdtool.formats.source import locate_inputs
lazy from asdtool.formats.tiers import has_word_tiers
lazy from asdtool.formats.transcripts.reader import read_transcript
lazy from asdtool.formats.transcripts.transcript import Transcript
lazy from asdtool.rendering.face_clips import update_combined_indexes
lazy from asdtool.rendering.overlay import write_annotated_video
lazy from asdtool.rendering.report.writer import create_report_writers
lazy from asdtool.result import Result

logger = logging.getLogger(__name__)

UNRELIABLE_SPEAKERS_MESSAGE = (
    "the bundled models cannot tell the speakers of this footage apart. Run `asdtool models "
    "download` and annotate again, or annotate with --model mini for the timelines as they are."
)
REPORT_FORMAT = "html"
VIDEO_SUFFIX = ".mp4"
_REPORT_SUFFIX = ".html"
TRANSCRIPT_ONLY_FORMATS = {
    name: suffix for name, suffix in TRANSCRIPT_FORMATS.items() if name not in FORMATS
}
FORMAT_SUFFIXES = {
    **{name: output_format.suffix for name, output_format in FORMATS.items()},
    REPORT_FORMAT: _REPORT_SUFFIX,
    **TRANSCRIPT_ONLY_FORMATS,
}
VIDEO_LINKING_FORMATS = {"json", "eaf", "otio", "fcp", REPORT_FORMAT}  # they store the video's path
_FORMATS_BY_SUFFIX = {output_format.suffix: output_format for output_format in FORMATS.values()}
_FORMATS_BY_SUFFIX[HIDDEN_RESULT_SUFFIX] = FORMATS["json"]
_FRAME_FORMATS = ("csv", "json", "ava", REPORT_FORMAT)  # all others are timelines of speakers
# AVA predictions are not renewed, because they require a label file that may no longer exist.
_FRAME_SUFFIXES = (".csv", *RESULT_SUFFIXES, _REPORT_SUFFIX)
_RENEWABLE_SUFFIXES = (
    *(suffix for name, suffix in FORMAT_SUFFIXES.items() if name not in _FRAME_FORMATS),
    *TRANSCRIPT_SUFFIXES.values(),
    *_FRAME_SUFFIXES,
)
_SUFFIXES_WITH_TRANSCRIPT = {
    *TRANSCRIPT_SUFFIXES.values(),
    *(timeline.suffix for timeline in FORMATS.values() if timeline.includes_transcript),
    _REPORT_SUFFIX,
}


@dataclass(frozen=True)
class OutputRequest:
    """The files to derive from a result.

    Call `validate_formats` and `store.check_writable(request.get_suffixes(store))` before long
    work, and `write_outputs` after it.

    Attributes:
        formats: Keys of `FORMAT_SUFFIXES`.
        video: Whether to render the annotated video.
        transcript: A transcript file to label with speakers.
        is_anonymous: Whether to omit thumbnails, and all of a transcript but its times and words.
    """

    formats: tuple[str, ...] = DEFAULT_FORMATS
    video: bool = False
    transcript: Path | None = None
    is_anonymous: bool = False

    def validate_formats(self) -> None:
        """Raise `AsdError` if a format requires a transcript or an extra that is not installed."""
        for name in self.formats:
            if name in TRANSCRIPT_ONLY_FORMATS and self.transcript is None:
                raise SettingsError(
                    f"-f {name} needs --transcript: asdtool does not transcribe speech."
                )
            if name in FORMATS:
                FORMATS[name].check_dependencies()

    def drop_visual_outputs(self) -> Self:
        """Return this request without the report and the annotated video."""
        formats = tuple(name for name in self.formats if name != REPORT_FORMAT)
        return replace(self, formats=formats, video=False)

    def drop_timelines(self) -> Self:
        """Return this request with the JSON instead of any timeline of speakers or transcript."""
        formats = tuple(name for name in self.formats if name in _FRAME_FORMATS)
        if formats == self.formats and self.transcript is None:
            return self
        return replace(self, formats=tuple(dict.fromkeys([*formats, "json"])), transcript=None)

    def restrict_to(self, summary: ResultSummary) -> Self:
        """Return this request without the outputs that `annotate` does not write for a result."""
        request = self if summary.has_video else self.drop_visual_outputs()
        return request.drop_timelines() if summary.unreliable_speakers else request

    def get_suffixes(self, store: OutputStore) -> list[str]:
        """Return the suffix of every requested file.

        Raises:
            AsdError: The transcript is invalid, or an output in `store` would replace it.
        """
        suffixes = [FORMAT_SUFFIXES[name] for name in self.formats]
        if self.video:
            suffixes.append(VIDEO_SUFFIX)
        if self.transcript is not None:
            transcript = self._strip_transcript(load_transcript(self.transcript))
            suffixes = list(dict.fromkeys([*suffixes, *transcript.list_suffixes(self.formats)]))
            output_paths = (store.get_path(suffix).resolve() for suffix in suffixes)
            if transcript.path.resolve() in output_paths:
                raise OutputError(
                    f"{transcript.path}: an output would replace this transcript. "
                    "Rename it, or use -o for another directory."
                )
        return suffixes

    def find_stale_suffixes(
        self, store: OutputStore, stored: StoredResult, threshold: float | None
    ) -> list[str]:
        """Return the requested suffixes whose files are missing or have an outdated build key.

        Args:
            store: The video's outputs.
            stored: The result that the files must be derived from.
            threshold: The required threshold. None accepts files at any threshold.
        """
        suffixes = [suffix for suffix in self.get_suffixes(store) if suffix != stored.suffix]
        entries, transcripts = store.get_entries(suffixes), self._find_transcripts(store, suffixes)
        return [
            suffix
            for suffix in suffixes
            if suffix not in entries
            or (suffix == _REPORT_SUFFIX and _is_proxy_missing(store))
            or not is_current(entries[suffix], stored.summary, threshold, transcripts.get(suffix))
        ]

    def find_renewable_suffixes(
        self, store: OutputStore, summary: ResultSummary, include_unrecorded: bool = False
    ) -> list[str]:
        """Return those of `find_outdated_outputs` that can be rewritten without losing anything."""
        candidates = _FRAME_SUFFIXES if summary.unreliable_speakers else _RENEWABLE_SUFFIXES
        outdated = find_outdated_outputs(store, summary, candidates, include_unrecorded)
        transcripts = self._find_transcripts(store, outdated)
        strict_store = replace(store, force=False, back_up_edited=False, replaceable_paths=())
        suffixes = []
        for suffix in outdated:
            path, has_words = store.get_path(suffix), suffix in TRANSCRIPT_SUFFIXES.values()
            try:
                strict_store.check_writable([suffix])
                if output_format := _FORMATS_BY_SUFFIX.get(suffix):
                    output_format.check_dependencies()
                    has_words = output_format.includes_transcript and has_word_tiers(path)
                if suffix in transcripts or not has_words:
                    suffixes.append(suffix)
            except AsdError:  # it is edited, or its extra is not installed
                logger.debug("%s cannot be rewritten automatically.", path, exc_info=True)
        return suffixes

    def write_outputs(
        self,
        result: Result,
        store: OutputStore,
        suffixes: Collection[str],
        progress: ProgressCallback = ignore_progress,
        *,
        renew: bool = True,
        protected_paths: Collection[Path] = (),
        backup_suffixes: Collection[str] = (),
    ) -> list[Path]:
        """Write the files of `result` with these `suffixes` to `store`, all or none.

        Args:
            result: The result to write.
            store: The video's outputs.
            suffixes: The files that must be written.
            progress: Receives seconds of video.
            renew: Whether to rewrite, withdraw or report the other outputs that are outdated. It
                applies only if `result` is, or now becomes, the stored result.
            protected_paths: Resolved paths that `renew` must not replace.
            backup_suffixes: The files to back up even if they are unedited.

        Returns:
            The written paths, without a hidden result.
        """
        summary, writes_result = summarize_result(result), _has_result_suffix(suffixes)
        origin = read_stored_result(store.origin_path) if store.origin_path else None
        is_unchanged = origin is not None and origin.summary.digest == summary.digest
        renew &= writes_result or is_unchanged
        if origin and origin.summary.corrections == summary.corrections and not writes_result:
            # A file that is exported at another threshold is still derived from the stored result.
            summary = replace(summary, digest=origin.summary.digest)
        include_unrecorded = writes_result and not is_unchanged
        renewed_suffixes = [
            suffix
            for suffix in (
                self.find_renewable_suffixes(store, summary, include_unrecorded) if renew else ()
            )
            if store.get_path(suffix).resolve() not in protected_paths
            and not (suffix in suffixes or (writes_result and suffix in RESULT_SUFFIXES))
        ]
        all_suffixes = [*suffixes, *renewed_suffixes]
        transcripts = self._find_transcripts(store, all_suffixes)
        writers, has_proxy = self._create_writers(
            result, store, all_suffixes, renewed_suffixes, transcripts, progress
        )
        entries = {}
        for suffix in writers:
            key_summary = summary
            if suffix == PROXY_SUFFIX:
                key_summary = replace(summary, digest=_compute_proxy_digest(result))
            entry = create_entry(key_summary, store, suffix, transcripts.get(suffix))
            replaced_names = serialize_replaced_names(result) if entry.summary else None
            link = None if self.is_anonymous else entry.transcript
            entries[suffix] = replace(entry, replaced_names=replaced_names, transcript=link)
        superseded_prefix = PROXY_SUFFIX if _REPORT_SUFFIX in writers and not has_proxy else None
        paths = store.write_files(
            writers, entries, backup_suffixes=backup_suffixes, superseded_prefix=superseded_prefix
        )
        if renew:
            _handle_outdated_outputs(store, summary, include_unrecorded)
        return paths

    def _create_writers(
        self,
        result: Result,
        store: OutputStore,
        suffixes: Collection[str],
        optional_suffixes: Collection[str],
        transcripts: Mapping[str, Path],
        progress: ProgressCallback,
    ) -> tuple[dict[str, FileWriter], bool]:
        """Return a writer for each of `suffixes`, and whether the report uses a proxy video."""
        labeled, has_proxy = {}, False
        for path in dict.fromkeys(transcripts.values()):
            labeled[path] = self._strip_transcript(
                load_transcript(path).assign_speakers(result, keep_labels=not self.is_anonymous)
            )
            for warning in labeled[path].warnings:
                logger.warning(warning)
        segments = {suffix: labeled[path].segments for suffix, path in transcripts.items()}
        writers: dict[str, FileWriter] = {
            suffix: partial(output_format.write, result, segments=segments.get(suffix, ()))
            for suffix, output_format in _FORMATS_BY_SUFFIX.items()
            if suffix in suffixes
        }
        writers |= {
            suffix: partial(labeled[transcripts[suffix]].write, format=name)
            for name, suffix in TRANSCRIPT_SUFFIXES.items()
            if suffix in suffixes
        }
        if _REPORT_SUFFIX in suffixes:
            try:
                report_writers = create_report_writers(
                    result,
                    store.get_path(_REPORT_SUFFIX),
                    segments.get(_REPORT_SUFFIX, ()),
                    progress,
                    result_path=None if _has_result_suffix(suffixes) else store.origin_path,
                    has_media=not self.is_anonymous,
                )
                has_proxy = PROXY_SUFFIX in report_writers
                if has_proxy and not _can_keep_proxy(result, store):
                    writers[PROXY_SUFFIX] = report_writers[PROXY_SUFFIX]
                writers[_REPORT_SUFFIX] = report_writers[_REPORT_SUFFIX]
            except InputError:
                if _REPORT_SUFFIX not in optional_suffixes:
                    raise
                logger.debug("The report cannot be rewritten automatically.", exc_info=True)
        if VIDEO_SUFFIX in suffixes:
            writers[VIDEO_SUFFIX] = partial(write_annotated_video, result, progress=progress)
        for suffix, entries in read_manifest(store.base).items():
            if suffix in writers.keys() - transcripts.keys() and any(e.transcript for e in entries):
                message = "%s is written without its transcript, which is missing: %s"
                logger.warning(message, store.get_path(suffix).name, entries[0].transcript)
        return writers, has_proxy

    def _strip_transcript(self, transcript: Transcript) -> Transcript:
        """If `is_anonymous`, drop the other content that a transcript's own format would keep."""
        if not self.is_anonymous:
            return transcript
        return Transcript(
            path=transcript.path,
            segments=transcript.segments,
            warnings=transcript.warnings,
            format=transcript.format if transcript.format in TRANSCRIPT_FORMATS else "srt",
            shift_seconds=transcript.shift_seconds,
        )

    def _find_transcripts(self, store: OutputStore, suffixes: Iterable[str]) -> dict[str, Path]:
        """Return the transcript of each file that includes one. A file keeps the one it has."""
        suffixes = _SUFFIXES_WITH_TRANSCRIPT.intersection(suffixes)
        entries, transcripts = store.get_entries(suffixes), {}
        for suffix in suffixes:
            path = find_recorded_transcript(entries.get(suffix), store)
            is_convertible = path is None and suffix != TRANSCRIPT_SUFFIXES["json"]
            if self.transcript and (is_convertible or suffix in self.get_suffixes(store)):
                path = self.transcript
            if path:
                transcripts[suffix] = path
        return transcripts


def has_outdated_outputs(result_path: Path) -> bool:
    """Return whether an output beside a result can be renewed or must be withdrawn."""
    if (stored := read_stored_result(result_path)) is None:
        return False
    store = stored.create_store()
    renewable_suffixes = OutputRequest().find_renewable_suffixes(store, stored.summary)
    return bool(renewable_suffixes or find_leaking_outputs(store, stored.summary))


def load_transcript(path: Path) -> Transcript:
    """Read the transcript at `path`, unless the same content was read last."""
    return _read_cached_transcript(path, compute_input_digest(path) if path.is_file() else None)


@lru_cache(maxsize=1)
def _read_cached_transcript(path: Path, _fingerprint: str | None) -> Transcript:
    return read_transcript(path)


def _handle_outdated_outputs(
    store: OutputStore, summary: ResultSummary, include_unrecorded: bool
) -> None:
    """Withdraw or name the outputs that predate `summary` and could not be rewritten."""
    if any("/" in suffix for suffix in withdraw_leaking_outputs(store, summary)):
        update_combined_indexes(store.base.parent)
    suffixes = dict.fromkeys([*_RENEWABLE_SUFFIXES, VIDEO_SUFFIX, *read_manifest(store.base)])
    if outdated := find_outdated_outputs(store, summary, suffixes, include_unrecorded):
        names = format_output_names(store, outdated)
        message = f"Stale outputs, which predate a change and were not rewritten: {names}."
        if outdated.keys() & TRANSCRIPT_SUFFIXES.values():
            message += " Pass --transcript again to update those that contain words."
        logger.warning(message)


def _has_result_suffix(suffixes: Collection[str]) -> bool:
    return any(suffix in suffixes for suffix in RESULT_SUFFIXES)


def _compute_proxy_digest(result: Result) -> str:
    source, sync = result.source, result.sync
    return compute_json_digest(
        [
            [source.fingerprint, source.audio_fingerprints],
            [sync.offset_seconds, sync.recorder_shift_seconds],
            list(map(vars, result.microphones)),
        ]
    )


def _can_keep_proxy(result: Result, store: OutputStore) -> bool:
    """Return whether a current proxy exists. Otherwise verify the inputs of a new one."""
    proxy = store.get_entries([PROXY_SUFFIX]).get(PROXY_SUFFIX)
    has_same_inputs = proxy is not None and (
        _compute_proxy_digest(result) in proxy.recipe.split()
        or is_sampled_fingerprint(result.source.fingerprint)  # its key has an older form
    )
    if proxy and has_same_inputs and not proxy.corrected:
        return True
    locate_inputs(result)
    return False


def _is_proxy_missing(store: OutputStore) -> bool:
    return PROXY_SUFFIX in read_manifest(store.base) and not store.get_entries([PROXY_SUFFIX])
