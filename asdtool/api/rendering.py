"""Rendering of videos from a result: the annotated video, face clips and reframed video."""

import json
import logging
import math
import numbers
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from asdtool.api.arguments import (
    create_output_store,
    to_tuple,
    validate_output_path,
    validate_result,
)
from asdtool.config import PathLike, Settings
from asdtool.errors import InputError, SettingsError
from asdtool.formats.source import locate_inputs
from asdtool.media.encoding import AAC_SAMPLE_RATES
from asdtool.media.yuv_frame import Size, round_down_to_even
from asdtool.rendering.clip_planning import (
    ClipFilter,
    get_measured_sync_confidence,
    plan_clips,
    to_file_name_component,
)
from asdtool.rendering.face_clips import (
    CLIP_DIRECTORY_SUFFIX,
    CLIP_INDEX_SUFFIX,
    ClipFormat,
    write_clip_index,
    write_clips,
    write_combined_index,
)
from asdtool.rendering.frame_ranges import find_frame_range, find_visible_turns
from asdtool.rendering.overlay import write_annotated_video
from asdtool.rendering.reframing.views import plan_views
from asdtool.rendering.reframing.writers import write_reframed_video, write_windows_csv
from asdtool.rendering.source_media import open_soundtrack
from asdtool.result import Result, compute_frame_edges
from asdtool.storage.build_keys import create_entry
from asdtool.storage.paths import format_range_label
from asdtool.storage.store import FileWriter, OutputStore
from asdtool.storage.summary import summarize_result
from asdtool.utils.files import prepare_output_directory, to_path, write_atomically
from asdtool.utils.logs import MessageCallback, forward_logs
from asdtool.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

_SIZE_LIMITS_PIXELS = (32, 4096)
_FRAME_RATE_LIMITS = (1, 240)
_DEFAULT_CLIP_SIDE_PIXELS = 256
_FULL_HD_SHORT_SIDE, _FULL_HD_LONG_SIDE = 1080, 1920
_MAX_PEOPLE_LABEL_LENGTH = 30
_MAX_ASPECT_RATIO = 4


def render_video(
    result: Result, path: PathLike, *, progress: ProgressCallback = ignore_progress
) -> Path:
    """Write the annotated video, which has a box and a label on every face.

    Args:
        result: The result to draw.
        path: The output MP4 file. An existing file is replaced.
        progress: Called with `(stage, completed, total)`, in seconds of video.

    Returns:
        `path`.

    Raises:
        InputError: `result` is not a `Result`, or its video is missing or has changed.
        OutputError: `path` is the analysed video, or cannot be written.
    """
    validate_result(result)
    path = to_path(path)
    locate_inputs(result)
    validate_output_path(path, result.source.path)
    with prepare_output_directory(path.parent), write_atomically(path) as temporary_path:
        write_annotated_video(result, temporary_path, progress)
    return path


def cut_clips(
    result: Result,
    out: PathLike | None = None,
    *,
    size: int | None = None,
    fps: float | None = None,
    sample_rate: int | None = None,
    people: str | Iterable[str] = (),
    start: float | None = None,
    end: float | None = None,
    stored: PathLike | None = None,
    name: str | None = None,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: MessageCallback | None = None,
    **filters: float,
) -> list[Path]:
    """Write square face clips of the visible speakers' turns, and an index, to `talk.asd.clips/`.

    Args:
        result: The result whose turns to cut.
        out: The output directory. None: the directory of `stored`, or else of the video.
        size: The side of each clip, from 32 to 4096 pixels. None: 256.
        fps: A constant frame rate, from 1 to 240. None: the source's frames and timestamps.
        sample_rate: An AAC sample rate in Hz, which also selects mono. None: 48 kHz.
        people: The people whose turns to cut. Empty: everyone.
        start: The start of the range to cut, in seconds of the source.
        end: The end of the range to cut, in seconds of the source.
        stored: The JSON file from which `result` was read. The outputs are named after it.
        name: What precedes `.asd` in the names of the outputs. None: the usual one.
        force: Whether to back up and replace outputs that were edited or belong to another video.
        progress: Called with `(stage, completed, total)`, in seconds of video.
        notify: Receives each notice or warning as one line of text.
        **filters: Limits that trim each turn to the parts that satisfy them: `min_length`,
            `max_length` and `max_overlap` (seconds), `min_score` and `min_sync` (from 0 to 1),
            `min_face` (pixels) and `max_yaw` (degrees).

    Returns:
        The path of the index, followed by the paths of the clips.

    Raises:
        SettingsError: An argument is invalid, or a filter is unknown.
        InputError: The video is missing or has changed, or the range contains no frame.
        OutputError: An output cannot be written, or would replace a protected file.
    """
    validate_result(result)
    locate_inputs(result)
    store = create_output_store(result, out, stored, name, force)
    clip_filter = _create_clip_filter(people, filters)
    clip_format = _create_clip_format(size, fps, sample_rate)
    frame_range = _select_frame_range(result, start, end)
    bounds_seconds = compute_frame_edges(result)[[frame_range.start, frame_range.stop]].tolist()
    with forward_logs(notify):
        _warn_about_excluded_turns(result, clip_filter)
        with open_soundtrack(result, *bounds_seconds) as soundtrack:
            clips = plan_clips(result, clip_filter, frame_range, soundtrack)

            def write_clips_and_index(index_path: Path) -> None:
                write_clips(result, clips, index_path.parent, clip_format, soundtrack, progress)
                write_clip_index(result, clips, clip_format, index_path)

            # All clips come from one pass over the source, so the first writer creates every file.
            writers: dict[str, FileWriter] = {CLIP_INDEX_SUFFIX: write_clips_and_index}
            writers |= {CLIP_DIRECTORY_SUFFIX + clip.file_name: lambda _: None for clip in clips}
            return _write_outputs(result, store, writers, CLIP_DIRECTORY_SUFFIX)


def index_clips(folder: PathLike, *, notify: MessageCallback | None = None) -> Path:
    """Write `index.csv` in a directory, with one row for every face clip below it.

    Args:
        folder: The directory to search recursively.
        notify: Receives a notice if an edited or unrelated `index.csv` is backed up first.

    Returns:
        The path of the index.

    Raises:
        InputError: `folder` is not a directory, or the index of one video is invalid.
        OutputError: The index cannot be written.
    """
    directory = to_path(folder).expanduser()
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory.")
    with forward_logs(notify):
        return write_combined_index(directory)


def reframe(
    result: Result,
    out: PathLike | None = None,
    aspect: str = "9:16",
    *,
    size: int | None = None,
    people: str | Iterable[str] = (),
    start: float | None = None,
    end: float | None = None,
    stored: PathLike | None = None,
    name: str | None = None,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: MessageCallback | None = None,
) -> Path:
    """Write a video of another aspect ratio that follows the speaker, such as `talk.asd.9x16.mp4`.

    The crop window of each frame is written next to it, as `talk.asd.9x16.windows.csv`.

    Args:
        result: The result whose speakers to follow.
        out: The output directory. None: the directory of `stored`, or else of the video.
        aspect: The aspect ratio as "WIDTH:HEIGHT", from 1:4 to 4:1.
        size: The height, from 32 to 4096 pixels. None: the largest that fits in full HD.
        people: In a shot that contains any of these people, no other person is framed.
        start: The start of the range to write, in seconds of the source.
        end: The end of the range to write, in seconds of the source.
        stored: The JSON file from which `result` was read. The outputs are named after it.
        name: What precedes `.asd` in the names of the outputs. None: the usual one.
        force: Whether to back up and replace outputs that were edited or belong to another video.
        progress: Called with `(stage, completed, total)`, in seconds of video.
        notify: Receives each notice or warning as one line of text.

    Returns:
        The path of the video.

    Raises:
        SettingsError: An argument is invalid.
        InputError: The video is missing or has changed, the range contains no frame, or none of
            `people` is visible.
        OutputError: An output cannot be written, or would replace a protected file.
    """
    aspect_width, aspect_height = _parse_aspect_ratio(aspect)
    validate_result(result)
    locate_inputs(result)
    store = create_output_store(result, out, stored, name, force)
    _validate_range("size", size, numbers.Integral, _SIZE_LIMITS_PIXELS)
    names, frame_range = to_tuple(people, str, "people"), _select_frame_range(result, start, end)
    source_path = result.source.path
    if names and set(names).isdisjoint(result.people):
        raise InputError(f"{source_path}: no visible person is named {' or '.join(names)}.")
    output_size = _compute_output_size(aspect_width, aspect_height, size)

    # The name includes the people and the range, so that different selections can coexist.
    label = f".{aspect_width:g}x{aspect_height:g}{_format_people_label(names, result.people)}"
    label += format_range_label(start, end)
    video_suffix, windows_suffix = f"{label}.mp4", f"{label}.windows.csv"
    with forward_logs(notify):
        if not result.tracks:
            logger.warning("%s: no face was found, so a centre crop is used.", source_path)
        store.check_writable([video_suffix, windows_suffix])
        views = list(plan_views(result, output_size, frame_range, names))
        logger.debug("Planned %d views of %d×%d pixels.", len(views), *output_size)
        writers: dict[str, FileWriter] = {
            video_suffix: lambda path: write_reframed_video(
                result, views, output_size, path, progress
            ),
            windows_suffix: lambda path: write_windows_csv(result, views, path),
        }
        return _write_outputs(result, store, writers)[0]


def _write_outputs(
    result: Result,
    store: OutputStore,
    writers: dict[str, FileWriter],
    superseded_prefix: str | None = None,
) -> list[Path]:
    """Write the files with their build key, so that a later change reports them as stale."""
    summary = summarize_result(result)
    entries = {suffix: create_entry(summary, store, suffix) for suffix in writers}
    return store.write_files(writers, entries, superseded_prefix=superseded_prefix)


def _create_clip_filter(people: str | Iterable[str], filters: dict[str, float]) -> ClipFilter:
    filter_names = [field.name for field in fields(ClipFilter)]
    if unknown_names := filters.keys() - filter_names:
        raise SettingsError(
            f"Unknown filter {min(unknown_names)!r}. Valid filters: {', '.join(filter_names)}."
        )
    for name, value in filters.items():
        if not isinstance(value, numbers.Real):
            raise SettingsError(f"{name} must be a number, not {value!r:.60}.")
    return ClipFilter(people=to_tuple(people, str, "people"), **filters)


def _create_clip_format(size: int | None, fps: float | None, sample_rate: int | None) -> ClipFormat:
    _validate_range("size", size, numbers.Integral, _SIZE_LIMITS_PIXELS)
    _validate_range("fps", fps, numbers.Real, _FRAME_RATE_LIMITS)
    if sample_rate not in (None, *AAC_SAMPLE_RATES):
        valid_rates = ", ".join(map(str, AAC_SAMPLE_RATES))
        raise SettingsError(f"sample_rate must be one of {valid_rates}, not {sample_rate!r}.")
    return ClipFormat(
        side_pixels=size or _DEFAULT_CLIP_SIDE_PIXELS,
        frame_rate=fps and float(fps),
        sample_rate=sample_rate and int(sample_rate),
    )


def _validate_range(name: str, value: Any, value_type: type, limits: tuple[int, int]) -> None:
    minimum, maximum = limits
    has_valid_type = isinstance(value, value_type)
    if value is not None and not (has_valid_type and minimum <= value <= maximum):
        raise SettingsError(f"{name} must be from {minimum} to {maximum}, not {value!r}.")


def _select_frame_range(result: Result, start: float | None, end: float | None) -> range:
    """Return the non-empty range of indices into `result.frame_times` from `start` to `end`."""
    Settings(start=start, end=end)  # validates both, as for `annotate`
    source = result.source
    if not len(result.frame_times):
        raise InputError(f"{source.path}: the file has no video stream.")
    if not (frame_range := find_frame_range(result, start or 0, math.inf if end is None else end)):
        raise InputError(
            f"{source.path}: no analysed frame lies between start={start} and end={end}. "
            f"The result covers {source.start:.2f} to {source.end:.2f} s."
        )
    return frame_range


def _warn_about_excluded_turns(result: Result, clip_filter: ClipFilter) -> None:
    """Warn about the turns that a filter excludes because its measurement is missing."""
    tracks_by_turn = [[segment.track for segment in turn] for turn in find_visible_turns(result)]
    if not tracks_by_turn:
        logger.warning("%s: no turn has a visible speaker.", result.source.path)
    unknown_sync_count = sum(
        all(get_measured_sync_confidence(track) is None for track in tracks)
        for tracks in tracks_by_turn
    )
    if clip_filter.min_sync and unknown_sync_count:
        message = "Turns that min_sync=%g excludes because their sync confidence is unknown: %d."
        logger.warning(message, clip_filter.min_sync, unknown_sync_count)
    unknown_yaw_count = sum(all(track.yaw is None for track in tracks) for tracks in tracks_by_turn)
    if clip_filter.max_yaw < math.inf and unknown_yaw_count:
        message = "Turns that max_yaw=%g excludes because their yaw is unknown: %d."
        logger.warning(message, clip_filter.max_yaw, unknown_yaw_count)


def _format_people_label(names: Sequence[str], all_names: Iterable[str]) -> str:
    """Return the file name component for `names`, with their checksum if it would be ambiguous."""
    components = list(map(to_file_name_component, names))
    other_components = {
        to_file_name_component(name).casefold() for name in all_names if name not in names
    }
    label, is_ambiguous = "+".join(components), other_components & {*map(str.casefold, components)}
    if is_ambiguous or len(label) > _MAX_PEOPLE_LABEL_LENGTH:
        checksum = f"-{zlib.crc32(json.dumps(names).encode()):08x}"
        label = label[: _MAX_PEOPLE_LABEL_LENGTH - len(checksum)] + checksum
    return f".{label}" if names else ""


def _parse_aspect_ratio(aspect: str) -> tuple[float, float]:
    """Return the width and height terms of a ratio such as "9:16", "9x16" or "9/16"."""
    match = re.fullmatch(r"(\d*\.?\d+) *[:x/] *(\d*\.?\d+)", str(aspect).strip().lower())
    terms = (float(match[1]), float(match[2])) if match else (0, 0)
    if not 0 < max(terms) <= _MAX_ASPECT_RATIO * min(terms):
        raise SettingsError(
            f"The aspect ratio must be from 1:4 to 4:1, such as 9:16, not {aspect!r}."
        )
    return terms


def _compute_output_size(aspect_width: float, aspect_height: float, height: int | None) -> Size:
    """Return an even width and height. Without `height`, the size fits in full HD."""
    short_term, long_term = sorted((aspect_width, aspect_height))
    scale = min(_FULL_HD_SHORT_SIDE / short_term, _FULL_HD_LONG_SIDE / long_term)
    height = height or round(aspect_height * scale)
    return round_down_to_even(height * aspect_width / aspect_height + 0.5, height)
