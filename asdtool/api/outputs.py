"""Conversion of a result to files, tables and speaker-labelled transcripts."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from asdtool.api.arguments import (
    create_output_store,
    to_tuple,
    validate_output_path,
    validate_result,
)
from asdtool.config import PathLike
from asdtool.errors import InputError, SettingsError
from asdtool.formats.registry import DEFAULT_FORMATS, FORMATS
from asdtool.formats.source import locate_inputs, locate_source
from asdtool.pipeline.output_request import (
    FORMAT_SUFFIXES,
    REPORT_FORMAT,
    TRANSCRIPT_ONLY_FORMATS,
    UNRELIABLE_SPEAKERS_MESSAGE,
    VIDEO_LINKING_FORMATS,
    OutputRequest,
    load_transcript,
)
from asdtool.result import Result
from asdtool.storage.paths import get_result_base
from asdtool.storage.store import FileWriter
from asdtool.timebase import TURN_TIME_DECIMALS
from asdtool.utils.files import prepare_output_directory, to_path, write_atomically
from asdtool.utils.logs import MessageCallback, forward_logs
from asdtool.utils.progress import ProgressCallback, ignore_progress
lazy from asdtool.formats.anonymization import anonymize_result
lazy from asdtool.formats.frames_csv import FrameRows, iter_frame_rows
lazy from asdtool.formats.transcripts.reader import read_transcript
lazy from asdtool.formats.transcripts.transcript import Transcript
lazy from asdtool.rendering.report.writer import create_report_writers

logger = logging.getLogger(__name__)


def write(result: Result, path: PathLike, format: str | None = None) -> Path:
    """Write a result to exactly `path`, replacing any existing file.

    Args:
        result: The result to write.
        path: The output file. Missing directories are created.
        format: A format name of `asdtool export -f`. None: infer it from the suffix of `path`.
            "html" also writes a playable copy of the video next to `path` if browsers need one.

    Returns:
        `path`.

    Raises:
        SettingsError: The format is unknown, or it requires a transcript.
        InputError: `result` is not a `Result`, or "html" cannot read the video.
        OutputError: `path` is the analysed video, or cannot be written.
        AsdError: The format requires an extra that is not installed.
    """
    validate_result(result)
    path = to_path(path)
    (format_name,) = _parse_format_names([format or _infer_format_name(path)])
    if format_name in TRANSCRIPT_ONLY_FORMATS:
        raise SettingsError(
            f"{path}: the format {format_name!r} requires a transcript. "
            "Use label_transcript(...).write."
        )
    for output_path, write_file in _create_writers(result, path, format_name).items():
        validate_output_path(output_path, result.source.path)
        with (
            prepare_output_directory(output_path.parent),
            write_atomically(output_path) as temporary_path,
        ):
            write_file(temporary_path)
    return path


def export(
    result: Result,
    out: PathLike | None = None,
    formats: str | Iterable[str] = DEFAULT_FORMATS,
    *,
    video: bool = False,
    transcript: PathLike | None = None,
    stored: PathLike | None = None,
    name: str | None = None,
    anonymize: bool = False,
    renew: bool = True,
    keep: Iterable[PathLike] = (),
    replacing: Iterable[PathLike] = (),
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: MessageCallback | None = None,
) -> list[Path]:
    """Write outputs named like `talk.asd.csv`, as `asdtool export` does: either all or none.

    Args:
        result: The result to export.
        out: The output directory. None: the directory of `stored`, or else of the video.
        formats: Format names, as an iterable or separated by commas.
        video: Whether to write the annotated video too.
        transcript: The path of a transcript to label with speakers and write with the outputs.
        stored: The JSON file from which `result` was read. The outputs are named after it, and it
            may be replaced.
        name: What precedes `.asd` in the file names, and the RTTM file id. None: the usual one.
        anonymize: Whether to omit the names of people and files, thumbnails, and a transcript's
            own speaker labels. It requires `out`.
        renew: Whether to also rewrite the unedited outputs that predate a change of the result.
        keep: Files that must not be replaced.
        replacing: Files that may be replaced even if they were edited. They are backed up first.
        force: Whether to back up and replace outputs that were edited or belong to another video.
        progress: Called with `(stage, completed, total)`, in seconds of video.
        notify: Receives each notice or warning as one line of text.

    Returns:
        The paths of the written files.

    Raises:
        SettingsError: A format is unknown, requires `transcript`, or cannot be anonymized.
        InputError: The transcript is invalid, a required video is missing or has changed, or an
            output would replace a file in `keep`.
        OutputError: An output cannot be written, or would replace a protected file.
        AsdError: A format requires an extra that is not installed.
    """
    validate_result(result)
    format_names, protected_paths = _parse_format_names(formats), _resolve_paths(keep)
    transcript_path = None if transcript is None else to_path(transcript)
    with forward_logs(notify):
        if anonymize:
            directory = _validate_anonymous_export(result, out, stored, format_names, video)
            result, stored, name = anonymize_result(result, directory), None, None
        else:
            _check_source_video(result, format_names, video)
        if transcript_path and not anonymize:
            unnamed_result, result = result, load_transcript(transcript_path).name_people(result)
            format_names += ("json",) if result is not unnamed_result else ()
        if name is not None:
            result = replace(result, source=replace(result.source, recording_id=name))
        store = create_output_store(result, out, stored, name, force)
        store = replace(store, replaceable_paths=_resolve_paths(replacing))
        request = OutputRequest(format_names, video, transcript_path, anonymize)
        if result.unreliable_speakers and request.drop_timelines() != request:
            logger.warning("%s: %s", result.source.path.name, UNRELIABLE_SPEAKERS_MESSAGE)
        request.validate_formats()
        suffixes = request.get_suffixes(store)
        store.check_writable(suffixes)
        for path in map(store.get_path, suffixes):
            if path.resolve() in protected_paths:
                raise InputError(
                    f"{path}: an output would replace this file. Use -o for another directory."
                )
        return request.write_outputs(
            result, store, suffixes, progress, renew=renew, protected_paths=protected_paths
        )


def frame_table(result: Result) -> dict[str, np.ndarray]:
    """Return the columns of the per-frame CSV, in a form that `pandas.DataFrame` accepts.

    Args:
        result: The result to convert.

    Returns:
        Arrays with one element for each face in each frame: `frame` (source frame index), `time`
        (seconds), `shot`, `track`, `person`, `x1`, `y1`, `x2`, `y2` (display pixels), `score`
        (from 0 to 1) and `speaking` (bool).

    Raises:
        InputError: `result` is not a `Result`.
    """
    validate_result(result)
    # This gives the columns their dtypes if the result has no faces.
    empty_rows = FrameRows(
        frame_indices=np.zeros(0, int),
        times=np.zeros(0),
        track_indices=np.zeros(0, int),
        boxes=np.zeros((0, 4)),
        scores=np.zeros(0),
        speaking=np.zeros(0, bool),
    )
    rows = FrameRows(*map(np.concatenate, zip(empty_rows, *iter_frame_rows(result), strict=True)))
    tracks = result.tracks
    return {
        "frame": rows.frame_indices,
        "time": rows.times,
        "shot": np.array([track.shot for track in tracks], int)[rows.track_indices],
        "track": np.array([track.id for track in tracks], int)[rows.track_indices],
        "person": np.array([track.person for track in tracks], object)[rows.track_indices],
        **dict(zip(("x1", "y1", "x2", "y2"), rows.boxes.T, strict=True)),
        "score": rows.scores,
        "speaking": rows.speaking,
    }


def turn_table(result: Result) -> dict[str, np.ndarray]:
    """Return the columns of the turns CSV, in a form that `pandas.DataFrame` accepts.

    Args:
        result: The result to convert.

    Returns:
        Arrays with one element for each turn, in time order: `start`, `end` and `duration`
        (seconds), `person`, `seen` (whether the speaker is visible) and `video` (the file name).

    Raises:
        InputError: `result` is not a `Result`.
    """
    validate_result(result)
    turns = sorted(result.turns)
    starts, ends = np.array([(turn.start, turn.end) for turn in turns], float).reshape(-1, 2).T
    return {
        "start": starts,
        "end": ends,
        "duration": (ends - starts).round(TURN_TIME_DECIMALS),
        "person": np.array([turn.person for turn in turns], object),
        "seen": np.array([turn.seen for turn in turns], bool),
        "video": np.full(len(turns), result.source.path.name, object),
    }


def label_transcript(result: Result, transcript: PathLike) -> Transcript:
    """Read a transcript and assign a speaker to each of its segments.

    Args:
        result: The result whose turns to use.
        transcript: The path of a timed transcript of the same video, such as SRT, WebVTT or JSON.

    Returns:
        The transcript. Its `segments` have `start` and `end` (seconds), `text`, `person` and
        `words`. Its `warnings` name the segments without a speaker, and `write(path)` saves it.

    Raises:
        InputError: `result` is not a `Result`, or the transcript cannot be read.
    """
    validate_result(result)
    return read_transcript(to_path(transcript)).assign_speakers(result)


def _create_writers(result: Result, path: Path, format_name: str) -> dict[Path, FileWriter]:
    """Return the writers of `path` and of any file that the format needs next to it."""
    if format_name != REPORT_FORMAT:
        return {path: partial(FORMATS[format_name].write, result)}
    locate_inputs(result)
    return {
        path if suffix == FORMAT_SUFFIXES[REPORT_FORMAT] else path.with_suffix(suffix): writer
        for suffix, writer in create_report_writers(result, path).items()
    }


def _infer_format_name(path: Path) -> str:
    """Return the format with the longest matching suffix, so that `.turns.csv` beats `.csv`."""
    matches = [
        (len(suffix), format_name)
        for format_name, suffix in FORMAT_SUFFIXES.items()
        if path.name.lower().endswith(suffix.lower())
    ]
    if not matches:
        raise SettingsError(
            f"{path}: the format cannot be inferred from the suffix. "
            f"Set format to one of {', '.join(FORMAT_SUFFIXES)}."
        )
    return max(matches)[1]


def _parse_format_names(formats: str | Iterable[str]) -> tuple[str, ...]:
    names = " ".join(to_tuple(formats, str, "formats")).lower().replace(",", " ").split()
    if unknown_names := set(names) - FORMAT_SUFFIXES.keys():
        raise SettingsError(
            f"The format {min(unknown_names)!r} is not one of {', '.join(FORMAT_SUFFIXES)}."
        )
    return tuple(dict.fromkeys(names))


def _resolve_paths(paths: Iterable[PathLike]) -> set[Path]:
    return {to_path(path).resolve() for path in paths}


def _validate_anonymous_export(
    result: Result,
    output_directory: PathLike | None,
    result_path: PathLike | None,
    format_names: tuple[str, ...],
    renders_video: bool,
) -> Path:
    """Return the absolute output directory, which must not hold the video or its result."""
    if renders_video or {"otio", "fcp"}.intersection(format_names):
        raise SettingsError(
            "anonymize cannot be combined with video, which shows the faces, or with the formats "
            "otio and fcp, which need the video's path."
        )
    private_directories = [result.source.path.parent.resolve()]
    if result_path is not None:
        private_directories.append(get_result_base(to_path(result_path)).parent.resolve())
    directory = to_path(output_directory).expanduser().resolve() if output_directory else None
    if not directory or directory in private_directories:
        raise SettingsError(
            "anonymize requires an output directory (-o) without the video and its result."
        )
    return directory


def _check_source_video(result: Result, format_names: tuple[str, ...], renders_video: bool) -> None:
    """Require the video only for outputs that decode it, so that timelines work without it."""
    if renders_video or REPORT_FORMAT in format_names:
        locate_inputs(result)
    elif (VIDEO_LINKING_FORMATS - {"json"}).intersection(format_names):
        try:
            locate_source(result.source)
        except InputError as error:
            logger.warning("The link to the video will not work. %s", error)
