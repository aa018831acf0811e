"""Conversion of stream timestamps to the playback clock, and repair of invalid timestamps.

The playback clock counts seconds from the start of the file, as a player displays them. A `pts` is
a presentation timestamp in units of its stream's time base.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer
from av.format import Flags
from av.video.frame import PictureType
from av.video.stream import VideoStream

# Broadcast formats can reset their timestamps anywhere. As in FFmpeg, a longer jump is a reset.
_MAX_FORWARD_JUMP_SECONDS = 10.0
_MAX_BACKWARD_JUMP_SECONDS = 0.5
_MAX_INTERLEAVE_SECONDS = 1.5  # how far one stream's packets may lag behind another's
_LOOKAHEAD_FRAME_COUNT = 8  # a reordered frame is normally presented within this many packets
_MAX_LOOKAHEAD_PACKET_COUNT = 1000  # of all streams

type FrameWithPts = tuple[av.VideoFrame, int | None]


def to_fraction(rational: Any) -> Fraction:
    """Convert a PyAV rational to a `Fraction`, which is zero if the value is unset."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


def can_have_discontinuities(container: InputContainer) -> bool:
    """Return whether the format of `container` allows its timestamps to reset mid-file."""
    return Flags.ts_discont in Flags(container.format.flags) or container.format.name == "flv"


class StreamClock:
    """Maps the timestamps of `stream` to the playback clock that all streams of a file share."""

    def __init__(self, container: InputContainer, stream: av.stream.Stream) -> None:
        self.time_base = float(to_fraction(stream.time_base))
        self._origin_seconds = (container.start_time or 0) / av.time_base
        self._expected_seconds: float | None = None
        self._last_pts: int | None = None

    def to_seconds(self, pts: int) -> float:
        """Convert `pts` to seconds on the playback clock."""
        return pts * self.time_base - self._origin_seconds

    def to_pts(self, seconds: float) -> int:
        """Convert `seconds` on the playback clock to the nearest timestamp."""
        return round((seconds + self._origin_seconds) / self.time_base)

    def assign_time(self, pts: int | None, duration_seconds: float) -> float:
        """Return the time in seconds of the next frame. Call it for every frame, in order.

        A frame whose `pts` is missing or repeated starts where the previous frame ended.
        """
        expected = self._expected_seconds
        if pts is None or pts == self._last_pts:
            time = expected or 0.0
        else:
            time, self._last_pts = self.to_seconds(pts), pts
        if expected is not None and time < expected - duration_seconds - _MAX_BACKWARD_JUMP_SECONDS:
            self._origin_seconds += time - expected  # recordings were concatenated byte by byte
            time = expected
        self._expected_seconds = time + duration_seconds
        return time


def repair_isolated_timestamps(
    packets: Iterable[av.Packet], stream: av.stream.Stream
) -> Iterator[av.Packet]:
    """Yield `packets`, and repair each of `stream` whose timestamps fit neither neighbour's.

    One flipped bit would otherwise look like a reset, and shift every later frame.
    """
    tolerance = _MAX_BACKWARD_JUMP_SECONDS / to_fraction(stream.time_base)
    queue: deque[av.Packet] = deque()
    queued_dts: deque[int] = deque()  # of the packets of `stream` in `queue`
    previous_dts: int | None = None

    def pop_packet() -> av.Packet:
        nonlocal previous_dts
        packet = queue.popleft()
        if packet.stream_index != stream.index or packet.dts is None:
            return packet
        dts = queued_dts.popleft()
        if previous_dts is not None and queued_dts:
            has_continuous_neighbours = 0 < queued_dts[0] - previous_dts <= tolerance
            if has_continuous_neighbours and abs(dts - previous_dts) > tolerance:
                packet.dts = dts = (previous_dts + queued_dts[0]) // 2
        if packet.pts is not None and len(queued_dts) == _LOOKAHEAD_FRAME_COUNT:
            # At a variable rate, a long delay is valid if the following packets reach that time.
            max_pts = max(dts + tolerance, max(queued_dts))
            if not dts - tolerance <= packet.pts <= max_pts:
                packet.pts = None  # its frame then starts where the previous one ends
        previous_dts = dts
        return packet

    try:
        for packet in packets:
            queue.append(packet)
            if packet.stream_index == stream.index and packet.dts is not None:
                queued_dts.append(packet.dts)
            while (
                len(queued_dts) > _LOOKAHEAD_FRAME_COUNT or len(queue) > _MAX_LOOKAHEAD_PACKET_COUNT
            ):
                yield pop_packet()
    except av.FFmpegError:
        yield from queue
        raise
    while queue:
        yield pop_packet()


class DiscontinuityCorrector:
    """Removes timestamp resets from a file. It must receive every packet, in file order.

    All streams are shifted by the same amount, which keeps audio and video synchronized. A gap in
    one stream while another continues is not a reset.
    """

    def __init__(self) -> None:
        self._latest_shift_seconds = 0.0
        self._shift_seconds_by_stream: dict[int, float] = {}
        self._end_seconds_by_stream: dict[int, float] = {}  # of the last packet, corrected

    def correct_packet(self, packet: av.Packet, clock: StreamClock) -> None:
        """Shift the `pts` and `dts` of `packet` in place. `clock` belongs to its stream."""
        if packet.dts is None:
            return
        stream_index, time = packet.stream_index, clock.to_seconds(packet.dts)
        ends = self._end_seconds_by_stream
        shift = self._shift_seconds_by_stream.get(stream_index, self._latest_shift_seconds)
        if stream_index in ends:
            stream_end, file_end = ends[stream_index], max(ends.values())
            min_time = stream_end - _MAX_BACKWARD_JUMP_SECONDS
            if not min_time <= time + shift <= file_end + _MAX_FORWARD_JUMP_SECONDS:
                is_known_reset = shift != self._latest_shift_seconds and (
                    abs(time + self._latest_shift_seconds - file_end) <= _MAX_FORWARD_JUMP_SECONDS
                )
                if not is_known_reset:  # this is the first stream to reach it
                    is_interleaved = file_end - stream_end < _MAX_INTERLEAVE_SECONDS
                    self._latest_shift_seconds = (stream_end if is_interleaved else file_end) - time
                shift = self._latest_shift_seconds
        self._shift_seconds_by_stream[stream_index] = shift
        ends[stream_index] = time + shift + (packet.duration or 0) * clock.time_base
        if shift:
            shift_pts = round(shift / clock.time_base)
            packet.dts += shift_pts
            packet.pts = None if packet.pts is None else packet.pts + shift_pts


class PresentationOrderDecoder:
    """Decodes a video stream and repairs timestamps that were assigned in decoding order.

    AVI assigns timestamps in decoding order, and so does any file muxed from a raw stream. The
    packets' timestamps then increase monotonically while the decoder reorders the frames, so the
    nth output frame is presented at the nth timestamp. Create a new instance after a seek.
    """

    def __init__(self, stream: VideoStream) -> None:
        self._codec = stream.codec_context
        self._is_avi = stream.container.format.name == "avi"
        self._is_monotonic = True
        self._last_packet_pts: int | None = None
        self._pending_pts: deque[int] = deque()  # of the packets whose frames are not yet output
        self._unassigned_pts: deque[int] = deque()
        self._buffered_frames: list[FrameWithPts] = []
        self._last_output_pts = 0  # of the frame before the buffered one

    def decode_packet(self, packet: av.Packet | None) -> list[FrameWithPts]:
        """Return the frames that are ready. None or an empty `packet` flushes the decoder."""
        is_final = packet is None or not packet.size
        if packet is not None:
            self._record_packet(packet)
        frames = [(frame, self._assign_pts(frame)) for frame in self._codec.decode(packet)]
        return self._repair_packed_pts(frames, is_final) if self._codec.name == "mpeg4" else frames

    def skip_if_before(self, min_pts: int, packet: av.Packet) -> None:
        """Make the decoder skip `packet` if it is a non-reference frame before `min_pts`."""
        # Monotonic timestamps may be in decoding order, and HEVC's layers depend on such frames.
        can_skip = not self._is_monotonic and self._codec.name == "h264"
        should_skip = can_skip and packet.pts is not None and packet.pts < min_pts
        self._codec.skip_frame = "NONREF" if should_skip else "DEFAULT"

    def _record_packet(self, packet: av.Packet) -> None:
        if self._is_avi:
            packet.pts = packet.dts  # AVI stores no pts, and FFmpeg's estimates are unreliable
        if self._is_monotonic and packet.pts is not None:
            self._is_monotonic = self._last_packet_pts is None or packet.pts > self._last_packet_pts
            self._last_packet_pts = packet.pts
            if not packet.is_discard:
                self._pending_pts.append(packet.pts)
                self._unassigned_pts.append(packet.pts)

    def _assign_pts(self, frame: av.VideoFrame) -> int | None:
        if not self._is_monotonic or frame.pts is None or frame.pts not in self._pending_pts:
            return frame.pts
        # Only a B-frame is output ahead of earlier packets. For any other, those were corrupt.
        if not self._codec.has_b_frames or frame.pict_type != PictureType.B:
            while self._pending_pts[0] != frame.pts:
                self._pending_pts.popleft()
                self._unassigned_pts.popleft()
        self._pending_pts.remove(frame.pts)
        return self._unassigned_pts.popleft()

    def _repair_packed_pts(self, frames: list[FrameWithPts], is_final: bool) -> list[FrameWithPts]:
        """Reorder the pts of DivX and Xvid packed B-frames, which remuxing from AVI swaps."""
        frames = self._buffered_frames + frames
        for index in range(len(frames) - 1):
            (frame, pts), (next_frame, next_pts) = frames[index : index + 2]
            if pts and next_pts and self._last_output_pts < next_pts < pts:
                frames[index : index + 2] = (frame, next_pts), (next_frame, pts)
            self._last_output_pts = frames[index][1] or 0
        self._buffered_frames = [] if is_final else frames[-1:]
        return frames if is_final else frames[:-1]
