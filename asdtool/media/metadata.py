"""Information from a file's headers and tags: audio stream roles, timecode and browser support."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self, override

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from asdtool.errors import InputError, NoVideoStreamError
from asdtool.media.container import get_crop_margins, open_container, select_video_stream
from asdtool.media.timestamps import StreamClock, to_fraction
from asdtool.timebase import TIMESTEPS_PER_SECOND, TURN_TIME_DECIMALS
lazy from asdtool.media.frames import DisplayGeometry

_VOICE_OVER_DISPOSITIONS = (
    Disposition.dub
    | Disposition.comment
    | Disposition.visual_impaired
    | Disposition.descriptions
    | Disposition.karaoke
)
_VOICE_OVER_TITLE = re.compile(
    r"\b(commentary|dub|dubbed|descripti(on|ve)|voice.?over|translation|interpret(er|ation))\b",
    re.IGNORECASE,
)
_UNSPECIFIED_LANGUAGES = (None, "und", "zxx", "mul", "mis")  # ISO 639-2's special codes

_TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})")
_PCM_CODEC = re.compile(r"pcm_[suf](\d+)")

# By suffix: the container format, and the video and audio codecs that all current browsers play.
_BROWSER_FORMATS = {
    **dict.fromkeys((".mp4", ".m4v", ".mov"), ("mov", ("h264",), ("aac", "mp3", "mp3float"))),
    ".webm": ("matroska", ("vp8", "vp9"), ("opus", "vorbis")),
}
_BROWSER_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
_MAX_BROWSER_START_SECONDS = 0.02  # browsers map a later start time to their clocks differently


def group_audio_streams(path: Path, stream_index: int | None = None) -> list[list[int]]:
    """Group the audio streams of `path` that may be mixed together, according to their tags.

    Args:
        path: A media file.
        stream_index: A zero-based index among the audio streams, to use only that stream.

    Returns:
        Groups of audio stream indices: first the main stream's language, then each other language,
        then each dub, commentary or audio description alone. Empty if the file has no audio.

    Raises:
        InputError: `stream_index` is out of range, or no decoder supports the audio.
    """
    with open_container(path) as container:
        all_streams = list(container.streams.audio)
        if stream_index is not None and stream_index >= len(all_streams):
            raise InputError(
                f"{path}: audio_stream={stream_index} is out of range: the file has "
                f"{len(all_streams)} audio stream{'s' * (len(all_streams) != 1)}, indexed from 0."
            )
        streams = {
            index: stream
            for index, stream in enumerate(all_streams)
            if stream.codec_context is not None and stream_index in (None, index)
        }
        if all_streams and not streams:
            raise InputError(f"{path}: the audio codec is not supported. Try --visual-only.")
        ranked_indices = sorted(streams, key=lambda index: _rank_stream(streams[index]))
        languages = {
            index: streams[index].language
            for index in ranked_indices
            if index == ranked_indices[0] or not _is_voice_over(streams[index])
        }
    groups: dict[str | None, list[int]] = {}
    for index, language in languages.items():
        main_language = languages[ranked_indices[0]]
        is_main = language in _UNSPECIFIED_LANGUAGES or main_language in _UNSPECIFIED_LANGUAGES
        groups.setdefault(main_language if is_main else language, []).append(index)
    return [*groups.values(), *([index] for index in ranked_indices if index not in languages)]


def _rank_stream(stream: AudioStream) -> tuple[bool, bool, bool]:
    return (
        _is_voice_over(stream),
        not stream.disposition & Disposition.original,
        not stream.disposition & Disposition.default,
    )


def _is_voice_over(stream: AudioStream) -> bool:
    titles = " ".join(
        text
        for tag, text in stream.metadata.items()
        if tag.lower() in ("title", "name", "handler_name")
    )
    return bool(stream.disposition & _VOICE_OVER_DISPOSITIONS or _VOICE_OVER_TITLE.search(titles))


@dataclass(frozen=True)
class Timecode:
    """The SMPTE timecode of a file's first frame."""

    hours: int = 0
    minutes: int = 0
    seconds: int = 0
    frames: int = 0
    is_drop_frame: bool = False

    @classmethod
    def from_frame_count(cls, frame_count: int, frame_rate: float, is_drop_frame: bool) -> Self:
        """Invert `to_frame_count`.

        >>> print(Timecode.from_frame_count(1800, 29.97, is_drop_frame=True))
        00:01:00;02
        """
        nominal_rate = round(frame_rate)
        dropped = nominal_rate // 15 if is_drop_frame else 0
        period_count, remainder = divmod(frame_count, 600 * nominal_rate - 9 * dropped)
        short_minutes = max(remainder - dropped, 0) // (60 * nominal_rate - dropped)
        frame_number = frame_count + dropped * (9 * period_count + short_minutes)
        seconds, frames = divmod(frame_number, nominal_rate)
        return cls(seconds // 3600, seconds // 60 % 60, seconds % 60, frames, is_drop_frame)

    @override
    def __str__(self) -> str:
        separator = ";" if self.is_drop_frame else ":"
        return f"{self.hours:02}:{self.minutes:02}:{self.seconds:02}{separator}{self.frames:02}"

    def to_frame_count(self, frame_rate: float) -> int:
        """Return the number of frames between 00:00:00:00 and this timecode at `frame_rate`.

        >>> Timecode(1).to_frame_count(29.97), Timecode(1, is_drop_frame=True).to_frame_count(29.97)
        (108000, 107892)
        """
        nominal_rate, minutes = round(frame_rate), 60 * self.hours + self.minutes
        # Drop-frame skips two of 30 frame numbers at the start of each minute, except every tenth.
        dropped_count = nominal_rate // 15 * (minutes - minutes // 10) if self.is_drop_frame else 0
        return (60 * minutes + self.seconds) * nominal_rate + self.frames - dropped_count


class AudioFormat(NamedTuple):
    """The format of an audio stream. Editors treat compressed audio as 16-bit."""

    channel_count: int = 1
    sample_rate: int = 48_000
    bit_depth: int = 16


@dataclass(frozen=True)
class MediaHeader:
    """The properties by which a video editor links to a file.

    Attributes:
        frame_rate: Frames per second. Zero if the file does not state it, or has no video.
        timecode: The timecode of the first frame.
        start_seconds: The time of the first frame.
        end_seconds: The end time of the video stream, or else of the file.
        audio_streams: The format of each audio stream.
    """

    frame_rate: float
    timecode: Timecode
    start_seconds: float
    end_seconds: float
    audio_streams: tuple[AudioFormat, ...]


def read_media_header(path: Path) -> MediaHeader:
    """Return the header of the video or audio file at `path`, or raise `InputError`."""
    with open_container(path) as container:
        audio_streams = tuple(_get_audio_format(s) for s in _list_audio_streams(container))
        file_end = (container.duration or 0) / av.time_base
        try:
            stream = select_video_stream(container, path)
        except NoVideoStreamError:
            return MediaHeader(0.0, Timecode(), 0.0, file_end, audio_streams)
        clock = StreamClock(container, stream)
        start = 0.0 if stream.start_time is None else clock.to_seconds(stream.start_time)
        duration = (stream.duration or 0) * clock.time_base
        # MOV stores the timecode in a data stream, MXF in the container, and Matroska in capitals.
        stream_tags = [other.metadata for other in container.streams]
        matches = (
            _TIMECODE.fullmatch(value.strip())
            for tags in (stream.metadata, container.metadata, *stream_tags)
            for key, value in tags.items()
            if key.lower() == "timecode"
        )
        timecode = Timecode()
        if match := next(filter(None, matches), None):
            hours, minutes, seconds, separator, frames = match.groups()
            is_drop_frame = separator != ":"
            timecode = Timecode(int(hours), int(minutes), int(seconds), int(frames), is_drop_frame)
        frame_rate = float(to_fraction(stream.guessed_rate))
        end = start + duration if duration else file_end
        return MediaHeader(frame_rate, timecode, start, end, audio_streams)


def read_audio_starts(path: Path) -> tuple[float, ...]:
    """Return the distinct start times, in seconds, of the audio streams of `path` that start late.

    Raises:
        InputError: The file cannot be opened.
    """
    starts: dict[int, float] = {}
    with open_container(path) as container, suppress(av.FFmpegError):
        streams = container.streams.audio
        # A header's start time is wrong for a stream that begins beyond FFmpeg's initial probe.
        for packet in container.demux(streams) if streams else ():
            if packet.pts is not None and packet.stream_index not in starts:
                clock = StreamClock(container, container.streams[packet.stream_index])
                seconds = clock.to_seconds(packet.pts)
                starts[packet.stream_index] = round(seconds, TURN_TIME_DECIMALS)
            if len(starts) == len(streams) or (packet.pts is None and not packet.size):
                break
    return tuple(sorted({start for start in starts.values() if start > 1 / TIMESTEPS_PER_SECOND}))


def _list_audio_streams(container: InputContainer) -> list[AudioStream]:
    return [stream for stream in container.streams.audio if stream.codec_context is not None]


def _get_audio_format(stream: AudioStream) -> AudioFormat:
    codec = stream.codec_context
    pcm_match = _PCM_CODEC.match(codec.name)
    if not codec.channels:  # the stream begins beyond FFmpeg's initial probe
        return AudioFormat()
    return AudioFormat(codec.channels, codec.sample_rate, int(pcm_match[1]) if pcm_match else 16)


def is_browser_compatible(path: Path) -> bool:
    """Return whether every browser plays `path` with the video, audio and timing that we decode."""
    if path.suffix.lower() not in _BROWSER_FORMATS:
        return False
    format_name, video_codecs, audio_codecs = _BROWSER_FORMATS[path.suffix.lower()]
    with open_container(path) as container, suppress(av.FFmpegError, StopIteration):
        video_stream, audio_streams = select_video_stream(container, path), container.streams.audio
        frame = next(container.decode(video_stream))
        display = DisplayGeometry.from_frame(frame, to_fraction(video_stream.sample_aspect_ratio))
        is_mirrored = display.is_transposed ^ display.is_flipped_x ^ display.is_flipped_y
        return (
            container.format.name.startswith(format_name)
            and abs(container.start_time or 0) < _MAX_BROWSER_START_SECONDS * av.time_base
            and video_stream.index == container.streams.video[0].index
            and video_stream.codec_context.name in video_codecs
            and frame.format.name in _BROWSER_PIXEL_FORMATS
            and not (frame.interlaced_frame or is_mirrored)
            and not any(get_crop_margins(video_stream))  # browsers differ in applying them
            and len(audio_streams) <= 1  # a browser plays only one of several audio streams
            and all(s.codec_context and s.codec_context.name in audio_codecs for s in audio_streams)
        )
    return False
