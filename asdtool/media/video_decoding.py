"""Sequential decoding of a video's frames, each with its index, time and display geometry."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Self

import av
from av.video.stream import VideoStream

from asdtool.errors import InputError
from asdtool.media.container import (
    MAX_DURATION_SECONDS,
    PacketReader,
    check_frame_size,
    get_crop_margins,
    open_container,
    select_video_stream,
)
from asdtool.media.frames import DisplayGeometry, Frame
from asdtool.media.timestamps import (
    FrameWithPts,
    PresentationOrderDecoder,
    StreamClock,
    can_have_discontinuities,
    to_fraction,
)
from asdtool.timebase import FRAME_TIME_DECIMALS
from asdtool.utils.environment import get_cpu_count

_MIN_FRAME_SECONDS = 0.001
_DEFAULT_FRAME_RATE = 25
_MAX_DEFAULT_THREAD_COUNT = 16
_SEEKABLE_FORMATS = ("mov", "matroska")  # each frame is one packet with a reliable timestamp
_MAX_REORDER_SECONDS = 2.0


class VideoReader:
    """Decodes a file's video stream. Use it as a context manager, and call `read_frames` once.

    Args:
        path: The video file.
        threads: The number of decoder threads. Zero: one more than the available cores.
        skip_loop_filter: Whether to skip the deblocking of non-reference frames.

    Attributes:
        pixel_count: The pixels per frame according to the header. Zero if it states no size.
        has_audio: Whether the file has an audio stream.
        nominal_frame_rate: The frames per second according to the header.
        header_duration_seconds: The stated duration, or else FFmpeg's estimate, or else None.
        decode_error: Where and why decoding failed. It is final once `read_frames` is exhausted.

    Raises:
        InputError: The file cannot be opened, has no usable video stream, or exceeds 8K.
    """

    def __init__(self, path: Path, threads: int = 0, skip_loop_filter: bool = False) -> None:
        self.path = path
        self.decode_error: str | None = None
        with ExitStack() as on_failure:
            self._container = on_failure.enter_context(open_container(path))
            self._stream = select_video_stream(self._container, path)
            codec = self._stream.codec_context
            check_frame_size(path, codec.width, codec.height)
            on_failure.pop_all()
        self.pixel_count = codec.width * codec.height
        self.has_audio = bool(self._container.streams.audio)
        codec.thread_type = "AUTO"
        codec.thread_count = threads or min(get_cpu_count() + 1, _MAX_DEFAULT_THREAD_COUNT)
        if skip_loop_filter:
            codec.options = {"skip_loop_filter": "noref"}
        self._clock = StreamClock(self._container, self._stream)
        self._display_resolver = DisplayResolver(path, self._stream)
        self._packets = PacketReader(self._container, self._stream, path)
        rate = to_fraction(self._stream.guessed_rate) or to_fraction(self._stream.average_rate)
        self.nominal_frame_rate = float(rate or _DEFAULT_FRAME_RATE)
        estimated_seconds = (self._container.duration or 0) / av.time_base
        self.header_duration_seconds = self._packets.header_duration_seconds or (
            estimated_seconds if 0 < estimated_seconds <= MAX_DURATION_SECONDS else None
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def read_frames(
        self, start_seconds: float | None = None, end_seconds: float | None = None
    ) -> Iterator[Frame]:
        """Yield the frames with `start_seconds <= time < end_seconds`, at increasing times.

        Raises:
            InputError: During iteration, if the range is too long or contains no frame.
        """
        self._packets.limit_duration(start_seconds, end_seconds)
        is_seekable = self._packets.format_name in _SEEKABLE_FORMATS
        leading_pts = self._seek_before(start_seconds) if start_seconds and is_seekable else []
        display, index, time, has_yielded = None, 0, -1.0, False
        for av_frame, pts in self._decode_packets(start_seconds or 0):
            display = self._display_resolver.resolve_frame(av_frame)
            if not has_yielded:
                index = max(index, bisect_left(leading_pts, pts or 0))
            duration = (av_frame.duration or 0) * self._clock.time_base if pts is None else 0
            clock_time = self._clock.assign_time(pts, duration or 1 / self.nominal_frame_rate)
            time = round(max(clock_time, time + _MIN_FRAME_SECONDS, 0.0), FRAME_TIME_DECIMALS)
            if end_seconds is not None and time >= end_seconds:
                break
            if time >= (start_seconds or 0):
                has_yielded = True
                if av_frame.is_corrupt:
                    self._record_corruption(time)
                yield Frame(av_frame, display, index, time)
            index += 1
        errors = filter(None, [self.decode_error, self._packets.decode_error])
        self.decode_error = "; ".join(errors) or None
        if display is None:
            raise InputError(f"{self.path}: no frame can be decoded.")
        if not has_yielded:
            raise InputError(
                f"{self.path}: no frame lies between start={start_seconds} and end={end_seconds}."
            )

    def _seek_before(self, start_seconds: float) -> list[int]:
        """Seek to a keyframe before `start_seconds`.

        Returns:
            The sorted timestamps up to just past that time. A frame's position among them is its
            source frame index.
        """
        self._display_resolver.probe_first_frame()
        all_pts, keyframe_pts = [], []
        for packet in self._packets:
            if packet.pts is not None and not packet.is_discard:
                time = self._clock.to_seconds(packet.pts)
                all_pts.append(packet.pts)
                if packet.is_keyframe and time <= start_seconds:
                    keyframe_pts.append(packet.pts)
                if time > start_seconds + _MAX_REORDER_SECONDS:
                    break
        codec = self._stream.codec_context
        if codec.has_b_frames and (all_pts == sorted(all_pts) or codec.name == "mpeg4"):
            keyframe_pts = keyframe_pts[:-1]  # timestamps in decoding order need a pre-roll
        # Seek to a keyframe's own pts: one that is stored before the start may be shown after it.
        target_pts = keyframe_pts[-1] if keyframe_pts else min(all_pts, default=0)
        try:
            self._container.seek(target_pts, stream=self._stream)
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path}: cannot seek to {start_seconds} s. Omit --start."
            ) from error
        self._packets.reset()
        return sorted(all_pts)

    def _decode_packets(self, start_seconds: float) -> Iterator[FrameWithPts]:
        """Yield every decodable frame, and record the first failure from `start_seconds` on."""
        decoder = PresentationOrderDecoder(self._stream)
        # A broadcast recording starts at an arbitrary byte, so it may begin with partial frames.
        has_started = not can_have_discontinuities(self._container)
        for packet in chain(self._packets, [None]):
            try:
                frames = decoder.decode_packet(packet)
            except av.FFmpegError:
                if has_started and self._packets.position_seconds >= start_seconds:
                    self._record_corruption(self._packets.position_seconds)
                continue
            has_started = has_started or bool(frames)
            yield from frames

    def _record_corruption(self, time_seconds: float) -> None:
        if self.decode_error is None:
            self.decode_error = f"the video stream is corrupt near {time_seconds:.2f} s"


class DisplayResolver:
    """Crops every frame of `stream`, and fits it into the display size of the file's first frame.

    Create it before any frame is decoded.
    """

    def __init__(self, path: Path, stream: VideoStream) -> None:
        self._path, self._codec = path, stream.codec_context
        self._crop_margins = get_crop_margins(stream)
        self._container_aspect_ratio = to_fraction(stream.sample_aspect_ratio)
        self._has_aspect_override = bool(self._container_aspect_ratio) and (
            self._container_aspect_ratio != to_fraction(self._codec.sample_aspect_ratio)
        )
        self._first_geometry: DisplayGeometry | None = None
        self._size, self._aspect_and_rotation = (0, 0), (Fraction(0), 0)
        self._geometry = DisplayGeometry(0, 0)

    def probe_first_frame(self) -> None:
        """Read the size of the first frame. Call it before a seek, so that all ranges agree."""
        with open_container(self._path) as container, suppress(av.FFmpegError, StopIteration):
            stream = select_video_stream(container, self._path)
            resolver = DisplayResolver(self._path, stream)
            self._first_geometry = resolver.resolve_frame(next(container.decode(stream)))

    def resolve_frame(self, av_frame: av.VideoFrame) -> DisplayGeometry:
        """Crop `av_frame`, the most recently decoded frame, in place. Return its geometry.

        Raises:
            InputError: Its stored or displayed size exceeds 8K.
        """
        if any(self._crop_margins):
            _crop_frame(av_frame, *self._crop_margins)
        size, aspect_and_rotation = (av_frame.width, av_frame.height), self._aspect_and_rotation
        if size != self._size or av_frame.key_frame:
            aspect_and_rotation = self._get_pixel_aspect_ratio(), av_frame.rotation
        if (size, aspect_and_rotation) != (self._size, self._aspect_and_rotation):
            geometry = DisplayGeometry.from_frame(av_frame, aspect_and_rotation[0])
            check_frame_size(self._path, *size)
            check_frame_size(self._path, geometry.width, geometry.height)
            self._first_geometry = self._first_geometry or geometry
            self._size, self._aspect_and_rotation = size, aspect_and_rotation
            self._geometry = geometry.fit_into(self._first_geometry)
        return self._geometry

    def _get_pixel_aspect_ratio(self) -> Fraction:
        """Return the container's override, or else the codec's ratio, which can change mid-file."""
        if self._has_aspect_override:
            return self._container_aspect_ratio
        return to_fraction(self._codec.sample_aspect_ratio) or self._container_aspect_ratio


def _crop_frame(av_frame: av.VideoFrame, top: int, bottom: int, left: int, right: int) -> None:
    """Remove these margins without copying, unless they would leave no pixels."""
    if top + bottom < av_frame.height and left + right < av_frame.width:
        av_frame.crop_top, av_frame.crop_bottom = top, bottom
        av_frame.crop_left, av_frame.crop_right = left, right
        av_frame.apply_cropping(unaligned=True)
