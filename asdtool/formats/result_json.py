"""The result JSON: a complete `Result`, from which every other output can be regenerated."""

import json
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
import numpy as np

from asdtool.config import PathLike
from asdtool.corrections.history import get_history
from asdtool.corrections.redaction import redact_names
from asdtool.errors import InputError
from asdtool.formats.fields import format_json_array
from asdtool.formats.migrations import migrate_result
from asdtool.formats.source import map_input_paths, resolve_links
from asdtool.result import BOX_DECIMALS, LANDMARK_COUNT, SCORE_DECIMALS, Result, Source, Track
from asdtool.timebase import FRAME_TIME_DECIMALS, TURN_TIME_DECIMALS
from asdtool.utils.files import (
    STATE_DIRECTORY_NAME,
    find_input,
    get_relative_path,
    get_relative_url,
    resolve_relative_path,
    to_path,
)
from asdtool.utils.text import RESULT_FILE, read_text, write_text
from asdtool.version import VERSION

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
_TRACK_ARRAY_DECIMALS = {"boxes": BOX_DECIMALS, "scores": SCORE_DECIMALS, "yaw": 1}
# Landmarks are stored as integer differences between frames, which takes less than half the space.
_LANDMARK_SCALE = 10**BOX_DECIMALS


# Partial schemas, for the keys of the document that are not fields of `Result`.
class _VersionDocument(msgspec.Struct):
    format_version: int


class _SourceLink(msgspec.Struct):
    relative_url: str = ""


class _SourceLinkDocument(msgspec.Struct):
    source: _SourceLink


def read_result(path: PathLike, former_directory: Path | None = None) -> Result:
    """Read a result JSON of the current or an older format version.

    Args:
        path: The file.
        former_directory: The directory in which the file was written. Inputs that have not moved
            with the file are found from there.

    Returns:
        The result, with the absolute paths at which its inputs are now.

    Raises:
        InputError: The file is unreadable, is not a valid result, or has a newer format version.
    """
    path = to_path(path)
    text = _read_json_text(path)
    format_version = _parse_format_version(text, path)
    try:
        result = msgspec.json.decode(text, type=Result, dec_hook=_decode_value)
        _validate_result(result)
        url = msgspec.json.decode(text, type=_SourceLinkDocument).source.relative_url
        if format_version < 3 and path.parent.name == STATE_DIRECTORY_NAME:
            url = url.removeprefix("../")  # it was not relative to the output directory
        result = migrate_result(result, format_version)
        directories = [path.resolve().parent, *([former_directory] if former_directory else [])]
        video_path = _find_video(result.source, url, directories)
        result = resolve_links(result, video_path, directories)
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(f"{path}: invalid result: {str(error).rstrip('.')}.") from error
    logger.debug("Read %s: format version %d, source %s", path, format_version, video_path)
    return result


def write_result_json(result: Result, path: Path) -> None:
    """Write `result` to `path`, with only its current names and with relative paths."""
    result = map_input_paths(result, lambda target: get_relative_path(Path(target), path.parent))
    write_text(path, _serialize_result(redact_names(result), path))


# Reading


def _read_json_text(path: Path) -> str:
    message = f"{path}: not a result. Expected an .asd.json file written by annotate."
    try:
        text = read_text(path, RESULT_FILE)
    except InputError as error:
        if path.suffix.lower() != ".json" and path.is_file():
            raise InputError(message) from error
        raise
    if not re.match(r"\s*{", text):
        raise InputError(message)
    return text


def _parse_format_version(text: str, path: Path) -> int:
    try:
        version = msgspec.json.decode(text, type=_VersionDocument).format_version
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a result of asdtool: it has no format_version.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: truncated or invalid JSON: {error}.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: written in format version {version}, and asdtool {VERSION} reads only up to "
            f"version {FORMAT_VERSION}. Upgrade asdtool."
        )
    return version


def _find_video(source: Source, url: str, directories: list[Path]) -> Path:
    """Search at the stored links, and then beside the result. `url` encodes any file name."""
    links = filter(None, [os.fsdecode(unquote_to_bytes(url)), str(source.path)])
    candidates = [resolve_relative_path(link, origin) for link in links for origin in directories]
    candidates.append(resolve_relative_path(candidates[0].name, directories[0]))
    return find_input(candidates, source.fingerprint)


def _decode_value(expected_type: type, value: Any) -> object:
    """Decode a path or an array. Converting each array as it is parsed limits peak memory."""
    if expected_type is Path:
        return Path(value)
    if isinstance(value, dict):
        deltas = _decode_array(value.get("deltas")).reshape(-1, LANDMARK_COUNT, 2)
        return deltas.cumsum(axis=0) / _LANDMARK_SCALE
    return _decode_array(value)


def _decode_array(value: Any) -> np.ndarray:
    array = np.array(value, dtype=np.float64)
    if not array.ndim or not np.isfinite(array).all():
        raise ValueError("Expected an array of numbers")
    return array


def _validate_result(result: Result) -> None:
    """Raise `ValueError` unless the invariants hold that writers assume and types cannot state."""
    source, times = result.source, result.frame_times
    if not 0 < result.threshold <= 1:
        raise ValueError(
            f"settings.threshold must be above 0 and at most 1, not {result.threshold}"
        )
    video_properties = [source.width, source.height, source.frame_rate] if times.size else []
    if min([*video_properties, source.end - source.start]) <= 0:
        raise ValueError("the source's size, frame rate and duration must be above 0")
    if times.ndim != 1 or (np.diff(times) <= 0).any():
        raise ValueError("frame_times must increase")
    _validate_tracks(result)
    get_history(result)  # validates `result.corrections`
    _validate_timeline(result)


def _validate_tracks(result: Result) -> None:
    state = result.uncorrected
    tracks = result.tracks + (state.dropped if state else [])
    if len({track.id for track in tracks}) < len(tracks):
        raise ValueError("two tracks have the same id")
    if state and {state.parts.get(track.id, track.id) for track in tracks} != state.owners.keys():
        raise ValueError("the track ids do not match those in `uncorrected`")
    end_frame = result.first_frame + len(result.frame_times)
    for track in tracks:
        if track.first_frame < result.first_frame or track.end_frame > end_frame:
            raise ValueError(f"track {track.id} is outside frame_times")
        if not 0 <= track.shot < len(result.shots):
            raise ValueError(f"track {track.id} is in shot {track.shot}, which is not listed")
        if track.scores.ndim != 1 or track.scores.min() < 0 or track.scores.max() > 1:
            raise ValueError(f"track {track.id} has scores outside 0 to 1")


def _validate_timeline(result: Result) -> None:
    for intervals in (result.speech, result.voices, result.overlap):
        for interval in intervals:
            if interval.end < interval.start:
                raise ValueError(
                    f"an interval of speech runs from {interval.start} to {interval.end}"
                )
    previous_ends: dict[str, float] = {}
    for turn in sorted(result.turns):
        start, end = round(turn.start, TURN_TIME_DECIMALS), round(turn.end, TURN_TIME_DECIMALS)
        if not previous_ends.get(turn.person, 0) <= start < end:
            raise ValueError(
                f"{turn.person}'s turn from {turn.start} to {turn.end} is empty, starts before 0 "
                "or overlaps their previous turn"
            )
        previous_ends[turn.person] = end


# Writing


def _serialize_result(result: Result, path: Path) -> Iterator[str]:
    """Yield one key or list item per line, with long arrays last so that `head` shows the rest."""
    video_path = result.source.path.absolute()
    values = _get_fields(result)
    values["source"] = _get_fields(result.source) | {
        "path": get_relative_path(video_path, path.parent),
        "relative_url": get_relative_url(video_path, path),
    }
    del values["frame_times"], values["tracks"], values["uncorrected"]
    yield f'{{\n"format_version":{FORMAT_VERSION},\n"asdtool_version":"{VERSION}",\n'
    for name, value in sorted(values.items(), key=lambda item: isinstance(item[1], list)):
        yield f'"{name}":'
        if isinstance(value, list):
            yield from _format_list(map(_serialize_value, value))
        else:
            yield _serialize_value(value)
        yield ",\n"
    yield f'"frame_times":{format_json_array(result.frame_times, FRAME_TIME_DECIMALS)},\n"tracks":'
    yield from _format_list(map(_serialize_track, result.tracks))
    yield f',\n"uncorrected":{_serialize_value(result.uncorrected)}\n}}\n'


def _format_list(serialized_items: Iterator[str]) -> Iterator[str]:
    yield "["
    for index, item in enumerate(serialized_items):
        yield ",\n " if index else "\n "
        yield item
    yield "]"


def _serialize_track(track: Track) -> str:
    values = _get_fields(track)
    arrays = [
        f'"{name}":{format_json_array(values.pop(name), decimals)}'
        for name, decimals in _TRACK_ARRAY_DECIMALS.items()
        if values[name] is not None
    ]
    if track.landmarks is not None:
        scaled = (values.pop("landmarks") * _LANDMARK_SCALE).round().astype(int)
        deltas = np.diff(scaled.reshape(-1, 2 * LANDMARK_COUNT), axis=0, prepend=0)
        arrays.append(f'"landmarks":{msgspec.json.encode({"deltas": deltas.tolist()}).decode()}')
    return f"{_serialize_value(values).removesuffix('}')},{','.join(arrays)}}}"


def _serialize_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_to_builtin)


def _to_builtin(value: object) -> object:
    if isinstance(value, Track):
        return json.loads(_serialize_track(value))
    return value.item() if isinstance(value, np.generic) else _get_fields(value)


def _get_fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}
