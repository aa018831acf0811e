"""Opening and demuxing media files safely, with size limits and detection of truncation."""

import struct
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream
from av.video.stream import VideoStream

from asdtool.errors import InputError, NoVideoStreamError
from asdtool.media.timestamps import (
    DiscontinuityCorrector,
    StreamClock,
    can_have_discontinuities,
    repair_isolated_timestamps,
)

MAX_PIXELS = 8192 * 4352  # 8K
MAX_DURATION_HOURS = 24
MAX_DURATION_SECONDS = MAX_DURATION_HOURS * 3600

# Only self-contained formats: playlists and scripts could open other files or URLs.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,nut,ivf,yuv4mpegpipe,gif,"
    "rm,wtv,h264,hevc,m4v,obu,wav,w64,aiff,caf,flac,mp3,aac,ac3,eac3"
)
_DEMUXER_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": _ALLOWED_FORMATS,
    "fflags": "+sortdts",  # reads an AVI by its index, so that corruption shifts no later frame
}
_IMAGE_CODECS = ("png", "mjpeg")  # next to another video stream, these are covers or thumbnails

_MAX_MISSING_SECONDS = 0.5  # headers are seldom exact; a larger shortfall means truncation
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
# Matroska's demuxer skips corrupt data silently. It shows as missing frames with skipped bytes.
_MAX_MISSING_FRAME_COUNT = 4
_MAX_SKIPPED_BYTES = 1024
# Recorders that cannot seek back to the header write these values, or larger ones.
_UNKNOWN_AVI_FRAME_COUNT = 1 << 30
_UNKNOWN_RIFF_SIZE = 0x7FFF_0000
_MATROSKA_MAGIC, _MATROSKA_SEGMENT_ID = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def check_frame_size(path: Path, width: int, height: int) -> None:
    """Raise an `InputError` that names `path` if `width * height` exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{path}: the frame size is {width}×{height}; the limit is 8K (8192×4352)."
        )


def open_container(path: Path) -> InputContainer:
    """Open the local media file at `path` for reading.

    Raises:
        InputError: The file is missing, empty, unreadable or not in an allowed format.
    """
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty.")
    try:
        return av.open(str(path.absolute()), "r", container_options=_DEMUXER_OPTIONS)
    except PermissionError as error:
        raise InputError(f"{path}: no permission to read it.") from error
    except av.FFmpegError as error:
        raise InputError(
            f"{path}: not a video or audio file in a supported format, or its header is corrupt."
        ) from error


def select_video_stream(container: InputContainer, path: Path) -> VideoStream:
    """Return the stream that a player shows: the default one, else the largest, never cover art.

    Raises:
        NoVideoStreamError: The file at `path` has only audio.
        InputError: It has neither video nor audio, or no decoder supports its video.
    """
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams and container.streams.audio:
        raise NoVideoStreamError(f"{path}: the file has no video stream.")
    if not streams:
        raise InputError(f"{path}: the file has no video stream, or its header is corrupt.")
    streams = [stream for stream in streams if stream.codec_context is not None]
    if not streams:
        raise InputError(f"{path}: the video codec is not supported.")
    return max(
        streams,
        key=lambda stream: (
            stream.frames != 1 and stream.codec_context.name not in _IMAGE_CODECS,
            bool(stream.disposition & Disposition.default),
            stream.codec_context.width * stream.codec_context.height,
        ),
    )


def get_crop_margins(stream: VideoStream) -> tuple[int, ...]:
    """Return the pixels that the container hides at the top, bottom, left and right of `stream`.

    They come from MP4's clean aperture or Matroska's pixel crop, which decoders do not apply.
    """
    side_data = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
    return struct.unpack("<4I", side_data)


def skip_other_streams(container: InputContainer, stream: Stream) -> None:
    """Make the demuxer of `container` discard the packets of every stream except `stream`."""
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all


class PacketReader:
    """Iterates over the non-empty packets of `stream` in file order, with timestamp resets removed.

    Attributes:
        format_name: The demuxer's first name, such as "mov" or "matroska".
        header_duration_seconds: The duration that the header states. None if it states none.
        position_seconds: The latest end time among the packets read so far.
        decode_error: Where the file is truncated or corrupt. It is final after iteration.
    """

    def __init__(self, container: InputContainer, stream: Stream, path: Path) -> None:
        self.format_name = container.format.name.split(",")[0]
        self._container, self._stream, self._path = container, stream, path
        self._clocks = {s.index: StreamClock(container, s) for s in container.streams}
        self._stream_types = {s.index: s.type for s in container.streams}
        self._corrector = DiscontinuityCorrector() if can_have_discontinuities(container) else None
        self._max_position_seconds = float(MAX_DURATION_SECONDS)
        self.header_duration_seconds = self._read_header_duration()
        if self.format_name == "mov":  # with its index, the other streams' bytes are never read
            skip_other_streams(container, stream)
        self.reset()

    def reset(self) -> None:
        """Clear the read position and any error. Call it after a seek."""
        self.decode_error: str | None = None
        self.position_seconds = 0.0
        self._file_position_seconds = 0.0  # as `position_seconds`, over all streams
        self._position_bytes = 0
        self._skipped_bytes = 0  # the longest skipped run since this stream's last packet

    def limit_duration(self, start_seconds: float | None, end_seconds: float | None) -> None:
        """Apply `MAX_DURATION_SECONDS` to the range to be read. None is the file's start or end.

        If the header states no duration, iteration stops at the limit and sets `decode_error`.

        Raises:
            InputError: The header shows that the range exceeds the limit.
        """
        header_seconds = self.header_duration_seconds or 0
        seconds = min(end_seconds or header_seconds, header_seconds) - (start_seconds or 0)
        if seconds > MAX_DURATION_SECONDS:
            raise InputError(
                f"{self._path}: the duration is {seconds / 3600:.1f} hours; "
                f"the limit is {MAX_DURATION_HOURS}. Select a range with --start and --end."
            )
        self._max_position_seconds = (start_seconds or 0) + MAX_DURATION_SECONDS

    def __iter__(self) -> Iterator[av.Packet]:
        packets = self._demux_packets()
        if self.format_name == "mpegts" and self._stream.type == "video":
            packets = repair_isolated_timestamps(packets, self._stream)
        try:
            for packet in packets:
                self._process_packet(packet)
                if self.position_seconds > self._max_position_seconds:
                    self.decode_error = (
                        f"reading stopped at the limit of {MAX_DURATION_HOURS} hours"
                    )
                    return
                if packet.stream_index == self._stream.index:
                    yield packet
        except av.FFmpegError:
            self.decode_error = self._describe_truncation()
        if self._is_truncated():
            self.decode_error = self._describe_truncation()

    def _demux_packets(self) -> Iterator[av.Packet]:
        for packet in self._container.demux():
            if packet.size:
                yield packet
            elif packet.dts is None and packet.pts is None:
                return  # PyAV's flush packets fail if a stream was added mid-file

    def _process_packet(self, packet: av.Packet) -> None:
        """Correct the timestamps of a packet of any stream, and advance the read positions."""
        clock = self._clocks[packet.stream_index]
        stream_type = self._stream_types[packet.stream_index]
        if self._corrector is not None and stream_type in ("video", "audio"):
            self._corrector.correct_packet(packet, clock)
        if self.format_name == "matroska" and packet.pos is not None:
            if self._position_bytes:
                self._skipped_bytes = max(self._skipped_bytes, packet.pos - self._position_bytes)
            # Packets that are laced into one block all report the block's position.
            self._position_bytes = max(packet.pos, self._position_bytes) + packet.size
        pts = packet.dts if packet.pts is None else packet.pts
        if pts is None or stream_type == "data":  # a timecode's only packet spans the whole file
            return
        time, duration = clock.to_seconds(pts), (packet.duration or 0) * clock.time_base
        self._file_position_seconds = max(self._file_position_seconds, time + duration)
        if packet.stream_index == self._stream.index:
            position = self.position_seconds
            has_gap = position and time - position > _MAX_MISSING_FRAME_COUNT * duration > 0
            if has_gap and self._skipped_bytes > _MAX_SKIPPED_BYTES:
                self.decode_error = (
                    self.decode_error or f"the file is corrupt near {position:.2f} s"
                )
            self.position_seconds, self._skipped_bytes = max(position, time + duration), 0

    def _read_header_duration(self) -> float | None:
        """Return the stated duration in seconds, and never FFmpeg's estimate from the bit rate."""
        container, stream = self._container, self._stream
        if self.format_name == "avi":  # FFmpeg shortens a truncated file's duration, not its count
            has_count = stream.type == "video" and 0 < stream.frames < _UNKNOWN_AVI_FRAME_COUNT
            return stream.frames * self._clocks[stream.index].time_base if has_count else None
        if not container.duration:
            return None
        if self.format_name in ("matroska", "flv", "asf"):
            # Some muxers measure the duration from zero, and others from the first timestamp.
            start = container.start_time or 0
            duration = container.duration - (start if 0 < start < container.duration else 0)
            is_unfinished = self.format_name == "matroska" and not _read_header_size(self._path)
            return None if is_unfinished else duration / av.time_base
        return container.duration / av.time_base if self.format_name in ("mov", "mxf") else None

    def _is_truncated(self) -> bool:
        size = self._container.size or 0
        if self.format_name == "mov":
            return any(entry.pos + entry.size > size for entry in self._stream.index_entries[-1:])
        if self.format_name == "mpegts":
            return all(size % packet_bytes for packet_bytes in _TRANSPORT_PACKET_BYTES)
        missing_seconds = (self.header_duration_seconds or 0) - self._file_position_seconds
        return missing_seconds > _MAX_MISSING_SECONDS or size < _read_header_size(self._path)

    def _describe_truncation(self) -> str:
        total = f" of {self.header_duration_seconds:.2f} s" if self.header_duration_seconds else ""
        return f"the file is truncated at {self.position_seconds:.2f} s{total}"


def _read_header_size(path: Path) -> int:
    """Return the size in bytes that an AVI, WAV or Matroska header states, and otherwise zero."""
    with path.open("rb") as file:
        header = file.read(128)
    if header.startswith(b"RIFF"):
        size = int.from_bytes(header[4:8], "little")
        return size if size < _UNKNOWN_RIFF_SIZE else 0  # many muxers miscount the first 8 bytes
    _, _, segment = header.partition(_MATROSKA_SEGMENT_ID)
    if not header.startswith(_MATROSKA_MAGIC) or not segment:
        return 0
    # An EBML integer: the first byte's leading zeros give its length, and all ones mean "unknown".
    byte_count = 9 - segment[0].bit_length()
    all_ones = (1 << 7 * byte_count) - 1
    size = int.from_bytes(segment[:byte_count]) & all_ones
    return 0 if size == all_ones else len(header) - len(segment) + byte_count + size
