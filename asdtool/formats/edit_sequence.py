"""A video editor's sequence, independent of its file format: tracks of clips, and markers.

Editors count in whole frames at a constant rate. Frame ranges exclude their end.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdtool.errors import InputError
from asdtool.formats.fields import encode_speaker_names
from asdtool.formats.source import locate_source
from asdtool.intervals import Interval, Turn, merge_turns, sweep_intervals
from asdtool.media.metadata import AudioFormat, MediaHeader, Timecode, read_media_header
from asdtool.result import Result
from asdtool.utils.text import sanitize_name

_NO_SPEECH_CLIP_NAME = "(no speech)"
_NTSC_FRAME_RATES = tuple(base * 1000 / 1001 for base in (24, 30, 48, 60, 120))
_AUDIO_ONLY_FRAME_RATE = 25.0
_MAX_RELATIVE_FRAME_RATE_ERROR = 0.1  # of the header's rate, against the measured rate


@dataclass(frozen=True)
class MediaFile:
    """A file as a video editor links to it.

    Attributes:
        path: The absolute path.
        size: The display width and height in pixels. None for an audio file.
        audio_streams: The format of each audio stream.
        frame_rate: Frames per second.
        timecode_offset: The timecode of the first frame, as a frame count.
        is_drop_frame: Whether the timecode is drop-frame.
        start_seconds: The time of the first frame, on the playback clock.
        end_seconds: The end of the file, on the playback clock.
    """

    path: Path
    size: tuple[int, int] | None
    audio_streams: tuple[AudioFormat, ...]
    frame_rate: float
    timecode_offset: int
    is_drop_frame: bool
    start_seconds: float
    end_seconds: float

    def to_frame_index(self, seconds: float) -> int:
        """Return the zero-based index of the frame that starts nearest to `seconds`."""
        return round((seconds - self.start_seconds) * self.frame_rate)

    def count_frames(self, frame_rate: float) -> int:
        """Return the file's duration in frames at `frame_rate`."""
        return max(round((self.end_seconds - self.start_seconds) * frame_rate), 1)


class Clip(NamedTuple):
    """The frames `start` to `end` of a sequence, taken from `media` at `source_start` frames."""

    name: str
    media: MediaFile
    start: int
    end: int
    source_start: int

    @property
    def source_end(self) -> int:
        """The end of the clip within `media`."""
        return self.source_start + self.end - self.start


@dataclass(frozen=True)
class EditSequence:
    """Tracks of clips from any number of files. All frame counts are at `frame_rate`.

    Attributes:
        name: The name in the editor.
        frame_rate: Frames per second.
        timecode_offset: The timecode of the first frame, as a frame count.
        is_drop_frame: Whether the timecode is drop-frame.
        size: The width and height in pixels. None without video.
        video_tracks: The sorted, disjoint clips of each track, from the bottom track up.
        audio_tracks: Likewise. A track carries all audio channels of its clips, whose files must
            have the same streams. Equal clips on several tracks are linked.
        markers: The turns, with times in frames and with the names to display.
    """

    name: str
    frame_rate: float
    timecode_offset: int
    is_drop_frame: bool
    size: tuple[int, int] | None
    video_tracks: list[list[Clip]]
    audio_tracks: list[list[Clip]]
    markers: list[Turn]


def read_media_file(result: Result) -> MediaFile:
    """Describe the source of `result` from its header.

    If the file is missing or has changed, the frame rate is estimated from the result's frame
    times, the timecode starts at zero, and any audio is assumed to be mono.
    """
    source, times = result.source, result.frame_times
    measured_rate = _estimate_frame_rate(times)
    start_seconds = float(times[0]) - result.first_frame / measured_rate if len(times) else 0.0
    audio_streams = (AudioFormat(),) * source.has_audio
    header = MediaHeader(measured_rate, Timecode(), start_seconds, source.end, audio_streams)
    with suppress(InputError):
        header = read_media_header(locate_source(source))
    # Some headers give the field rate, or the time base of a variable frame rate.
    is_header_plausible = (
        len(times) < 2
        or abs(header.frame_rate / measured_rate - 1) < _MAX_RELATIVE_FRAME_RATE_ERROR
    )
    frame_rate = _round_frame_rate((is_header_plausible and header.frame_rate) or measured_rate)
    end_seconds = _get_analysed_end(result, frame_rate)
    if result.settings.end is not None:
        end_seconds = max(end_seconds, header.end_seconds)
    return MediaFile(
        path=source.path.absolute(),
        size=(source.width, source.height) if len(times) else None,
        audio_streams=header.audio_streams,
        frame_rate=frame_rate,
        timecode_offset=header.timecode.to_frame_count(frame_rate),
        is_drop_frame=header.timecode.is_drop_frame,
        start_seconds=header.start_seconds if result.first_frame else start_seconds,
        end_seconds=end_seconds,
    )


def build_sequence(result: Result, media: MediaFile) -> EditSequence:
    """Cut the analysed range of `media`, the source of `result`, wherever the speakers change.

    Returns:
        A sequence on the timecode of `media`, with a marker for each turn, and with a video and an
        audio track if `media` has those streams.
    """
    names, times = encode_speaker_names(result), result.frame_times
    end_frame = media.count_frames(media.frame_rate)
    if result.settings.end is not None:
        analysed_end = media.to_frame_index(_get_analysed_end(result, media.frame_rate))
        end_frame = min(end_frame, max(analysed_end, 1))
    first_frame = media.to_frame_index(times[0] if len(times) else result.source.start)
    first_frame = min(first_frame, end_frame - 1)
    frame_count = end_frame - first_frame

    markers = []
    for turn in sorted(result.turns):
        start = media.to_frame_index(turn.start) - first_frame
        end = max(media.to_frame_index(turn.end) - first_frame, start + 1)
        start, end = max(start, 0), min(end, frame_count)
        if start < end:
            markers.append(replace(turn, start=start, end=end, person=names[turn.person]))
    runs = sweep_intervals(merge_turns(markers), [Interval(0, frame_count)])
    clips = [
        Clip(
            " + ".join(sorted(speakers)) or _NO_SPEECH_CLIP_NAME,
            media,
            int(start),
            int(end),
            source_start=first_frame + int(start),
        )
        for start, end, (speakers, _) in runs
    ]
    return EditSequence(
        name=sanitize_name(media.path.stem),
        frame_rate=media.frame_rate,
        timecode_offset=media.timecode_offset + first_frame,
        is_drop_frame=media.is_drop_frame,
        size=media.size,
        video_tracks=[clips] if media.size else [],
        audio_tracks=[clips] if media.audio_streams else [],
        markers=markers,
    )


def _get_analysed_end(result: Result, frame_rate: float) -> float:
    times = result.frame_times
    return float(times[-1]) + 1 / frame_rate if len(times) else result.source.end


def _estimate_frame_rate(times: np.ndarray) -> float:
    """Return the mean frame rate, ignoring the gaps that dropped frames leave."""
    if len(times) < 2:
        return _AUDIO_ONLY_FRAME_RATE
    durations = np.diff(times)
    median = np.quantile(durations, 0.5, method="lower")
    return float(1 / durations[abs(durations - median) < median / 2].mean())


def _round_frame_rate(frame_rate: float) -> float:
    """Return the nearest integer or NTSC frame rate.

    >>> round(_round_frame_rate(29.954), 3), _round_frame_rate(24.997), _round_frame_rate(11.936)
    (29.97, 25.0, 12.0)
    """
    candidates = float(max(round(frame_rate), 1)), *_NTSC_FRAME_RATES
    return min(candidates, key=lambda candidate: abs(candidate - frame_rate))
