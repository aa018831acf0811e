"""Finding the videos that a command's inputs refer to, and a unique output base for each."""

import codecs
import io
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import BinaryIO

from asdtool.errors import InputError
from asdtool.storage.manifest import is_output_file
from asdtool.storage.paths import is_user_file_name, resolve_base_collisions
from asdtool.utils.text import PATH_LIST_FILE, decode_text

logger = logging.getLogger(__name__)

_VIDEO_EXTENSIONS = (
    "3g2 3gp 264 265 asf avi divx dv f4v flv h264 h265 hevc m2t m2ts m2v m4v mkv mod mov mp4 "
    "mpeg mpg mts mxf ogv qt rm rmvb tod ts vob webm wmv wtv y4m"
)
_AUDIO_EXTENSIONS = "aac ac3 aif aiff bwf caf eac3 flac m4a m4b mka mp3 oga ogg opus w64 wav wma"
_VIDEO_SUFFIXES = frozenset(f".{extension}" for extension in _VIDEO_EXTENSIONS.split())
_AUDIO_SUFFIXES = frozenset(f".{extension}" for extension in _AUDIO_EXTENSIONS.split())
_MAX_PATH_BYTES = 4096
_CONTROL_BYTE = re.compile(rb"[\x01-\x08\x0b\x0c\x0e-\x1f]")
_MAX_CONTROL_BYTE_FRACTION = 0.02  # a file name may contain one; compressed media has 11%

# Called with a directory that cannot be used, and an error message that names it.
type ErrorCallback = Callable[[Path, str], None]


def read_path_list(stream: BinaryIO) -> list[Path]:
    """Read paths from standard input's `stream`: one per line, or NUL-terminated (`find -print0`).

    Raises:
        InputError: The stream is binary data, is too large or cannot be decoded.
    """
    head = stream.read(2 * _MAX_PATH_BYTES)
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's default
    if not is_utf16 and _is_binary_data(head):
        raise InputError(
            "Standard input is not a list of paths. A video cannot be piped in, because it is read "
            "more than once: save it to a file, and pass its path."
        )
    max_bytes = PATH_LIST_FILE.max_megabytes * 1_000_000
    data = head + stream.read(max_bytes + 1 - len(head))
    if len(data) > max_bytes:
        raise InputError(
            f"Standard input is too large for {PATH_LIST_FILE.description}: the limit is "
            f"{PATH_LIST_FILE.max_megabytes} MB."
        )
    if is_utf16:
        data = os.fsencode("".join(decode_text(io.BytesIO(data), "Standard input", PATH_LIST_FILE)))
    data = data.removeprefix(codecs.BOM_UTF8)
    names = data.split(b"\0") if b"\0" in data else data.splitlines()
    try:
        return [Path(os.fsdecode(name)) for name in names if name.strip()]
    except UnicodeDecodeError as error:  # only Windows rejects such names
        line_number = names.index(error.object) + 1
        raise InputError(
            f"Standard input, line {line_number}: the name is not UTF-8. Run `chcp 65001` first."
        ) from error


def find_videos(
    inputs: Iterable[Path],
    output_directory: Path | None,
    on_error: ErrorCallback,
    *,
    include_audio: bool = False,
) -> dict[Path, Path]:
    """Expand `inputs` to videos, and assign each a unique base path for its outputs.

    Args:
        inputs: Files, and directories to search recursively.
        output_directory: The root below which input directories are mirrored. None: outputs go
            beside each video.
        on_error: Called for each directory that cannot be listed or contains no videos.
        include_audio: Whether a directory without videos contributes its audio files.

    Returns:
        The base of each video, in input order and without duplicate videos.
    """
    resolve_directory = cache(os.path.realpath)
    directory_by_video: dict[Path, Path] = {}
    visited = set()
    for path in inputs:
        is_directory = path.is_dir()
        for video in _scan_directory(path, on_error, include_audio) if is_directory else [path]:
            key = (resolve_directory(video.parent), video.name)
            if key not in visited:
                visited.add(key)
                subdirectory = video.parent.relative_to(path) if is_directory else Path()
                directory_by_video[video] = (
                    video.parent if output_directory is None else output_directory / subdirectory
                )
    count_stems = cache(_count_stems)
    bases = {
        video: directory / _get_base_name(video, count_stems(video.parent, _is_audio(video)))
        for video, directory in directory_by_video.items()
    }
    return resolve_base_collisions(bases)


def find_required_videos(inputs: Iterable[Path]) -> tuple[Path, ...]:
    """Expand `inputs` as `find_videos` does, but raise `InputError` for an unusable directory."""

    def raise_error(directory: Path, message: str) -> None:
        raise InputError(message)

    return tuple(find_videos(inputs, None, raise_error))


def _is_binary_data(head: bytes) -> bool:
    return (
        b"\0\0" in head
        or len(_CONTROL_BYTE.findall(head)) > 1 + _MAX_CONTROL_BYTE_FRACTION * len(head)
        or max(map(len, re.split(rb"[\0\r\n]", head))) > _MAX_PATH_BYTES
    )


def _scan_directory(directory: Path, on_error: ErrorCallback, include_audio: bool) -> list[Path]:
    errors: list[OSError] = []
    videos: list[Path] = []
    audio_files: list[Path] = []
    for parent, subdirectories, names in os.walk(directory, onerror=errors.append):
        subdirectories[:] = sorted(filter(is_user_file_name, subdirectories))
        paths = [Path(parent, name) for name in sorted(names)]
        videos += filter(_is_video, paths)
        if include_audio:
            audio_files += filter(_is_audio, paths)
    for error in errors:
        on_error(Path(error.filename), f"{error.filename}: cannot be listed: {error.strerror}.")
    if not (videos or audio_files or errors):
        on_error(directory, f"{directory}: the directory contains no videos.")
    # Audio files among videos are usually external recordings, music or extracted soundtracks.
    if videos and audio_files:
        logger.info(
            "%s: audio files ignored: %d. Pass them as inputs to analyse them.",
            directory,
            len(audio_files),
        )
    return videos or audio_files


def _is_video(path: Path) -> bool:
    is_visible_video = path.suffix.lower() in _VIDEO_SUFFIXES and not path.name.startswith(".")
    return is_visible_video and not is_output_file(path)


def _is_audio(path: Path) -> bool:
    return path.suffix.lower() in _AUDIO_SUFFIXES and not path.name.startswith(".")


def _count_stems(directory: Path, include_audio: bool) -> Counter[str]:
    """Count the media files in `directory` by case-folded stem.

    Videos are counted without audio files, so that a video's base does not depend on them.
    """
    try:
        paths = list(directory.iterdir())
    except OSError:  # the video itself will fail with the cause
        return Counter()
    media_paths = (path for path in paths if _is_video(path) or (include_audio and _is_audio(path)))
    return Counter(path.stem.casefold() for path in media_paths)


def _get_base_name(video: Path, stem_counts: Counter[str]) -> str:
    """Return the stem of `video`, or its full name if another file in its directory shares it.

    The name does not depend on the other inputs, so it is the same in every run of a shell loop.
    """
    is_counted = _is_video(video) or _is_audio(video)
    other_count = stem_counts[video.stem.casefold()] - is_counted
    return video.name if other_count > 0 else video.stem
