"""Writing of face clips, of one video's clip index, and of the combined index of a directory."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdtool.errors import InputError
from asdtool.formats.fields import encode_speaker_names, escape_csv_formula, format_csv_field
from asdtool.media.encoding import Soundtrack, VideoWriter
from asdtool.media.yuv_frame import round_down_to_even
from asdtool.rendering.clip_planning import FaceClip
from asdtool.rendering.source_media import read_analysed_frames
from asdtool.result import Result
from asdtool.storage.backups import write_with_backup
from asdtool.storage.manifest import read_manifest
from asdtool.storage.paths import OUTPUT_MARKER
from asdtool.utils.arrays import find_nearest_indices
from asdtool.utils.progress import ProgressCallback, ignore_progress
from asdtool.utils.text import TextFileType, read_text, write_text

_INDEX_FILE_NAME = "index.csv"
CLIP_DIRECTORY_SUFFIX = ".clips/"
CLIP_INDEX_SUFFIX = CLIP_DIRECTORY_SUFFIX + _INDEX_FILE_NAME

_INDEX_FILE_TYPE = TextFileType("a clip index", 100)
_INDEX_HEADER = (
    "file,source,person,start,end,duration,first_frame,frames,tracks,"
    "score,face_pixels,sync_confidence,offset_seconds,overlap_seconds,yaw,clip_frames"
)
_NUMERIC_FIELD = re.compile(r"-?[\d.]*")


@dataclass(frozen=True)
class ClipFormat:
    """The encoding of face clips.

    Attributes:
        side_pixels: The width and height, which are rounded down to an even number.
        frame_rate: A constant frame rate. None: the source's frames with their timestamps.
        sample_rate: The sample rate of mono audio. None: 48 kHz, in stereo if the source is.
    """

    side_pixels: int
    frame_rate: float | None = None
    sample_rate: int | None = None

    def resample_frames(self, result: Result, clip: FaceClip) -> tuple[np.ndarray, np.ndarray]:
        """Return each output frame's index into `clip.windows`, and its time in the clip."""
        start = clip.first_frame - result.first_frame
        source_times = result.frame_times[start : start + len(clip.windows)] - clip.start_seconds
        if self.frame_rate is None:
            return np.arange(len(source_times)), source_times
        frame_count = max(round((clip.end_seconds - clip.start_seconds) * self.frame_rate), 1)
        output_times = np.arange(frame_count) / self.frame_rate
        return find_nearest_indices(source_times, output_times), output_times


class _OpenClip(NamedTuple):
    writer: VideoWriter
    window_indices: np.ndarray
    output_times: np.ndarray


def write_clips(
    result: Result,
    clips: list[FaceClip],
    directory: Path,
    clip_format: ClipFormat,
    soundtrack: Soundtrack | None,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Write each clip as a square MP4, in one pass over the source.

    Args:
        result: The result for which the clips were planned.
        clips: The clips, which may overlap in time.
        directory: The existing directory in which each clip's `file_name` is created.
        clip_format: The size, frame rate and sample rate.
        soundtrack: The source's audio, which is shifted to correct each clip's offset.
        progress: Receives seconds of video.
    """
    if not clips:
        return
    pending_clips = sorted(clips, key=lambda clip: clip.first_frame, reverse=True)
    first_frame, end_frame = pending_clips[-1].first_frame, max(clip.end_frame for clip in clips)
    frame_range = range(first_frame - result.first_frame, end_frame - result.first_frame)
    size = round_down_to_even(clip_format.side_pixels, clip_format.side_pixels)
    frame_rate = clip_format.frame_rate or result.source.frame_rate
    open_clips: dict[FaceClip, _OpenClip] = {}
    try:
        for frame in read_analysed_frames(result, frame_range, progress, "Cutting clips"):
            while pending_clips and pending_clips[-1].first_frame == frame.index:
                clip = pending_clips.pop()
                writer = VideoWriter(
                    directory / clip.file_name,
                    frame_rate,
                    soundtrack,
                    audio_start_seconds=clip.start_seconds + clip.offset_seconds,
                    mono_sample_rate=clip_format.sample_rate,
                )
                open_clips[clip] = _OpenClip(writer, *clip_format.resample_frames(result, clip))
            for clip, (writer, window_indices, output_times) in list(open_clips.items()):
                index = frame.index - clip.first_frame
                # Resampling may drop this frame or repeat it.
                start, stop = window_indices.searchsorted([index, index + 1])
                for time in output_times[start:stop].tolist():
                    writer.write_frame(frame.crop_to_yuv(size, clip.windows[index]), time)
                if frame.index == clip.end_frame - 1:
                    open_clips.pop(clip).writer.close()
    finally:
        for open_clip in open_clips.values():
            open_clip.writer.abort()


def write_clip_index(
    result: Result, clips: list[FaceClip], clip_format: ClipFormat, path: Path
) -> None:
    """Write the CSV file `path`, with one row for each of one video's `clips`."""
    source_name = format_csv_field(result.source.path.name)
    names = encode_speaker_names(result, format_csv_field)

    def format_row(clip: FaceClip) -> str:
        _, output_times = clip_format.resample_frames(result, clip)
        values = (
            clip.file_name,
            source_name,
            names[clip.person],
            f"{clip.start_seconds:.3f}",
            f"{clip.end_seconds:.3f}",
            f"{clip.end_seconds - clip.start_seconds:.3f}",
            clip.first_frame,
            len(clip.windows),
            clip.track_id,
            clip.mean_score,
            clip.face_pixels,
            clip.sync_confidence,
            f"{clip.offset_seconds:.3f}",
            f"{clip.overlap_seconds:.3f}",
            clip.max_yaw_degrees,
            len(output_times),
        )
        return ",".join("" if value is None else str(value) for value in values) + "\n"

    write_text(path, [f"{_INDEX_HEADER}\n", *map(format_row, clips)])


def write_combined_index(directory: Path) -> Path:
    """Write and return `directory/index.csv`, with the rows of every clip index below `directory`.

    The `file` column becomes relative to `directory`. Rows of deleted clips are omitted.

    Raises:
        InputError: A clip index is invalid.
    """
    columns, path = _INDEX_HEADER.split(","), directory / _INDEX_FILE_NAME
    lines = (
        _format_csv_line(row.get(column) or "" for column in columns)
        for row in _read_index_rows(directory)
    )
    with write_with_backup(path) as temporary_path:
        write_text(temporary_path, chain([f"{_INDEX_HEADER}\n"], lines))
    return path


def update_combined_indexes(directory: Path) -> None:
    """Rewrite each index that `write_combined_index` wrote in or above `directory`."""
    for parent in (directory := directory.resolve(), *directory.parents):
        if (path := parent / _INDEX_FILE_NAME).is_file() and read_manifest(path):
            write_combined_index(parent)


def _format_csv_line(fields: Iterable[str]) -> str:
    """Apply formula escaping only to text, so that a negative offset remains a number."""
    escaped = (
        field if _NUMERIC_FIELD.fullmatch(field) else format_csv_field(field) for field in fields
    )
    return ",".join(escaped) + "\n"


def _read_index_rows(directory: Path) -> Iterator[dict[str, str]]:
    for index_path in sorted(directory.rglob(f"*{OUTPUT_MARKER}{CLIP_INDEX_SUFFIX}")):
        subdirectory = index_path.parent.relative_to(directory)
        if any(name.startswith(".") for name in subdirectory.parts):  # temporary, or a backup
            continue
        try:
            for row in csv.DictReader(io.StringIO(read_text(index_path, _INDEX_FILE_TYPE))):
                if (index_path.parent / row["file"]).is_file():
                    clip_path = (subdirectory / row["file"]).as_posix()
                    # The apostrophe that escapes a formula would make the path invalid.
                    is_formula = escape_csv_formula(clip_path) != clip_path
                    yield row | {"file": f"./{clip_path}" if is_formula else clip_path}
        except (KeyError, TypeError, csv.Error) as error:
            raise InputError(
                f"{index_path}: not a clip index, which is comma-separated and has a `file` "
                "column. Cut that video's clips again with --force."
            ) from error
