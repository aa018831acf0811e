"""Writing the report's page, and a proxy video if browsers cannot play the source."""

import hashlib
import html
import json
import logging
import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from asdtool.errors import InputError
from asdtool.formats.source import locate_source
from asdtool.media.encoding import VideoWriter
from asdtool.media.frames import Frame
from asdtool.media.metadata import is_browser_compatible
from asdtool.media.video_decoding import VideoReader
from asdtool.media.yuv_frame import YuvFrame
from asdtool.rendering.report.locations import record_result_path
from asdtool.rendering.report.page_data import build_page_data, encode_base64
from asdtool.rendering.source_media import get_origin_seconds, open_soundtrack, transcode_video
from asdtool.result import Result, Source
from asdtool.storage.paths import get_result_base
from asdtool.timeline.attribution import Segment
from asdtool.utils.files import get_relative_url
from asdtool.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

PAGE_SUFFIX = ".html"
PROXY_SUFFIX = ".web.mp4"
# The scripts in page/. They are concatenated in this order, and share one global scope.
_SCRIPT_NAMES = (
    "common",
    "preview",
    "draft",
    "shell",
    "editing",
    "picker",
    "overlay",
    "media_file",
    "thumbnails",
    "timeline",
    "transcript",
    "panel",
    "player",
    "commands",
    "main",
)
_PLAYABLE_AUDIO_SUFFIXES = (".wav", ".mp3", ".flac")
_SIGNATURE_SAMPLE_COUNT = 16
_SIGNATURE_SAMPLE_BYTES = 24


def create_report_writers(
    result: Result,
    page_path: Path,
    transcript: Sequence[Segment] = (),
    progress: ProgressCallback = ignore_progress,
    *,
    result_path: Path | None = None,
    has_media: bool = True,
) -> dict[str, Callable[[Path], None]]:
    """Return a function for each file of the report, which writes it to the path it is given.

    An existing page can be renewed without the video, so that it never keeps a replaced name.

    Args:
        result: The result to show.
        page_path: The page's final location, to which its links are relative.
        transcript: The segments to show beside the video, with their speakers.
        progress: Receives the progress of encoding the proxy video.
        result_path: The result JSON that the page's export command names. The default is the
            JSON beside the page.
        has_media: If False, the video is not read, and the page has no thumbnails.

    Returns:
        The writers by suffix, to be called in order: `PROXY_SUFFIX` if browsers cannot play the
        source as it was analysed, and then `PAGE_SUFFIX`.

    Raises:
        InputError: The video is missing or has changed, and there is no page at `page_path`.
    """
    proxy_path = page_path.with_suffix(PROXY_SUFFIX)
    previous_data = _read_fallback_data(result.source, page_path) if has_media else {}
    if previous_data is None:
        needs_proxy = not _is_source_playable(result)
    else:
        needs_proxy = has_media and proxy_path.is_file()
    media_path = proxy_path if needs_proxy else result.source.path
    default_result_path = page_path.with_suffix(".json")
    if result_path is None:
        result_path = default_result_path
    else:  # `export` finds a hidden result by the path that it would have if it were visible
        result_path = get_result_base(result_path).parent / result_path.name
    links: dict[str, Any] = {
        "mediaStart": _get_proxy_start(result) if needs_proxy else 0.0,
        "resultUrl": get_relative_url(result_path, page_path),
        "isBesideResult": result_path.resolve() == default_result_path.resolve(),
    }
    if previous_data is not None:
        links["mediaFile"] = previous_data.get("mediaFile", {"name": media_path.name})

    def write_proxy(path: Path) -> None:
        _write_proxy(result, path, progress)
        links["mediaFile"] = _compute_signature(path, media_path.name, has_video=True)

    def write_page(path: Path) -> None:
        if "mediaFile" not in links:
            has_video = needs_proxy or len(result.frame_times) > 0
            links["mediaFile"] = _compute_signature(media_path, media_path.name, has_video)
        links["reportId"] = record_result_path(result_path) if has_media else None
        page_data = build_page_data(result, transcript, previous_data) | links
        _write_page(page_data, get_relative_url(media_path, page_path), path)

    return ({PROXY_SUFFIX: write_proxy} if needs_proxy else {}) | {PAGE_SUFFIX: write_page}


def _read_fallback_data(source: Source, page_path: Path) -> dict[str, Any] | None:
    """Return None if `source` is readable, and else what the page at `page_path` knows of it."""
    try:
        locate_source(source)
    except InputError as error:
        if not page_path.is_file():
            raise
        logger.warning("%s is rewritten without the video. %s", page_path.name, error)
    else:
        return None
    text = page_path.read_text("utf-8", errors="replace")
    match = re.search(r'<script id="page-data" type="application/json">(.*?)</script>', text)
    try:
        page_data = json.loads(match[1]) if match else {}
    except ValueError:
        return {}
    is_same_video = page_data.get("fingerprint") in (source.fingerprint, source.former_fingerprint)
    return page_data if is_same_video else {}


def _is_source_playable(result: Result) -> bool:
    """Return whether a browser plays the source with the frames and audio that were analysed."""
    source = result.source
    # The unused channel of a stereo pair may carry linear timecode, which plays as loud noise.
    is_single_channel = [microphone.channel for microphone in result.microphones] in ([0], [1])
    if result.settings.audio is not None or source.damage or is_single_channel:
        return False
    if len(result.frame_times):
        return is_browser_compatible(source.path)
    return source.path.suffix.lower() in _PLAYABLE_AUDIO_SUFFIXES


def _get_proxy_start(result: Result) -> float:
    return get_origin_seconds(result) if len(result.frame_times) else result.source.start


def _write_proxy(result: Result, path: Path, progress: ProgressCallback) -> None:
    """Transcode the analysed range. An audio file gets black video at one frame per second."""
    if len(result.frame_times):
        transcode_video(result, path, Frame.to_yuv, progress, "Making a playable copy")
        return
    start, end = result.source.start, result.source.end
    black_frame = YuvFrame.from_bgr(np.zeros((36, 64, 3), np.uint8))
    with (
        open_soundtrack(result, start, end) as soundtrack,
        VideoWriter(path, 1, soundtrack, start) as writer,
    ):
        for time_seconds in np.arange(end - start):
            writer.write_frame(black_frame, float(time_seconds))


def _compute_signature(path: Path, name: str, has_video: bool) -> dict[str, Any]:
    """Return the size, sampled bytes and duration by which the page recognises its media file."""
    byte_count, samples, duration_seconds = path.stat().st_size, [], None
    with path.open("rb") as file:
        for sample_index in range(_SIGNATURE_SAMPLE_COUNT):
            offset = byte_count * sample_index // _SIGNATURE_SAMPLE_COUNT
            file.seek(offset)
            samples.append([offset, encode_base64(file.read(_SIGNATURE_SAMPLE_BYTES))])
    if has_video:
        with VideoReader(path) as reader:
            duration_seconds = reader.header_duration_seconds
    return {
        "name": name,
        "byteCount": byte_count,
        "samples": samples,
        "durationSeconds": duration_seconds,
    }


def _write_page(page_data: dict[str, Any], media_url: str, path: Path) -> None:
    script = "\n".join(_read_asset(f"{name}.js") for name in _SCRIPT_NAMES)
    text = Template(_read_asset("page.html")).substitute(
        title=html.escape(page_data["videoName"]),
        media_url=media_url,
        style=_read_asset("style.css"),
        script=script,
        script_hash=encode_base64(hashlib.sha256(script.encode()).digest()),
        # With "<" escaped, no name can close the script element that contains the data.
        page_data=json.dumps(page_data, separators=(",", ":")).replace("<", "\\u003c"),
    )
    path.write_text(text, encoding="utf-8", errors="replace", newline="\n")


def _read_asset(name: str) -> str:
    return (files("asdtool.rendering.report") / "page" / name).read_text(encoding="utf-8")
