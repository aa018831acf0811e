"""Decoding a few frames from anywhere in a video, and estimating what each one costs to decode.

Decoding must start at a keyframe, so a frame costs as much as all frames since the previous one.
Costs are measured in decoded frames. Each caller weighs them against its own criterion of quality.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from asdtool.errors import InputError
from asdtool.media.container import open_container, select_video_stream, skip_other_streams
from asdtool.media.frames import Frame
from asdtool.media.timestamps import (
    FrameWithPts,
    PresentationOrderDecoder,
    StreamClock,
    can_have_discontinuities,
)
from asdtool.media.video_decoding import DisplayResolver, VideoReader
from asdtool.result import Result
from asdtool.timebase import TIME_TOLERANCE_SECONDS
from asdtool.utils.arrays import find_nearest_indices

_PTS_PRECISION_SECONDS = 0.001  # the coarsest common time base, which is Matroska's


class FrameSampler:
    """Random access to the analysed frames of a result. Indices refer to `result.frame_times`.

    Args:
        result: A result with at least one frame.
        keyframe_times: (keyframes,) sorted seconds. None: read them from the result's video.

    Raises:
        InputError: The video cannot be opened.
    """

    def __init__(self, result: Result, keyframe_times: np.ndarray | None = None) -> None:
        self._source, self._first_frame = result.source, result.first_frame
        self._frame_times = result.frame_times
        if keyframe_times is None:
            keyframe_times = read_keyframe_times(result.source.path)
        self._keyframe_times = keyframe_times

    @cached_property
    def keyframe_indices(self) -> np.ndarray:
        """The sorted, unique indices of the analysed frames that are nearest to a keyframe."""
        return np.unique(find_nearest_indices(self._frame_times, self._keyframe_times))

    def estimate_decode_costs(self, seek_cost: int = 0) -> np.ndarray:
        """Return the (frames,) cost of decoding each frame on its own, including `seek_cost`.

        It is estimated from the time since the previous keyframe, which may precede the analysed
        range.
        """
        keyframe_times = np.append(0, self._keyframe_times)
        previous = keyframe_times.searchsorted(self._frame_times + TIME_TOLERANCE_SECONDS) - 1
        elapsed_seconds = self._frame_times - keyframe_times[previous.clip(min=0)]
        return elapsed_seconds.clip(min=0) * self._source.frame_rate + seek_cost

    def create_plan(self, seek_cost: int = 0) -> DecodePlan:
        """Return an empty plan, in which starting to decode at a keyframe costs `seek_cost`."""
        times = self._frame_times
        is_before_end = self._keyframe_times <= times[-1] + TIME_TOLERANCE_SECONDS
        keyframe_indices = find_nearest_indices(times, self._keyframe_times[is_before_end])
        return DecodePlan(len(times), keyframe_indices, seek_cost)

    def decode_frames(self, indices: Iterable[int]) -> Iterator[tuple[int, Frame]]:
        """Yield `(index, frame)` once for each of `indices`, in the order of `decode_frames_at`."""
        times = {self._first_frame + index: float(self._frame_times[index]) for index in indices}
        for frame in decode_frames_at(self._source.path, times) if times else ():
            yield frame.index - self._first_frame, frame


class DecodePlan:
    """The marginal decode costs of a growing selection of frames, which share decoding work.

    Attributes:
        costs: (frames,) the number of additional frames to decode if each one is added next.

    >>> plan = DecodePlan(6, np.array([0, 4]), seek_cost=10)
    >>> plan.add_frame(1)
    >>> plan.costs.tolist()
    [0, 0, 1, 2, 10, 11]
    """

    def __init__(self, frame_count: int, keyframe_indices: np.ndarray, seek_cost: int) -> None:
        self._gop_edges = np.union1d(keyframe_indices, [0, frame_count])  # groups of pictures
        gop_starts = np.repeat(self._gop_edges[:-1], np.diff(self._gop_edges))
        self.costs = np.arange(frame_count) - gop_starts + seek_cost

    def add_frame(self, index: int) -> None:
        """Select frame `index`. In its GOP, earlier frames become free and later ones cheaper."""
        end = self._gop_edges.searchsorted(index, "right")
        gop_costs = self.costs[self._gop_edges[end - 1] : self._gop_edges[end]]
        gop_costs[:] = np.maximum(gop_costs - self.costs[index], 0)


def read_keyframe_times(path: Path) -> np.ndarray:
    """Return the (keyframes,) sorted times in seconds, up to any read error, without decoding.

    The result is empty for a format whose timestamps can reset, which allows no seeking.
    """
    times = []
    with open_container(path) as container:
        if can_have_discontinuities(container):
            return np.zeros(0)
        stream = select_video_stream(container, path)
        clock = StreamClock(container, stream)
        # Discarding this stream's non-keyframes too would give an MP4's keyframes wrong times.
        skip_other_streams(container, stream)
        with suppress(av.FFmpegError):
            for packet in container.demux(stream):
                if not packet.size:
                    break
                pts = packet.dts if packet.pts is None else packet.pts
                if packet.is_keyframe and pts is not None:
                    times.append(clock.to_seconds(pts))
    return np.sort(times)


def decode_frames_at(path: Path, times_by_index: Mapping[int, float]) -> Iterator[Frame]:
    """Decode selected frames of the video at `path`, by seeking where possible.

    Args:
        path: The video file.
        times_by_index: The time in seconds of each frame, by source frame index.

    Yields:
        The frames that seeking finds, by index, and then those that need sequential decoding.
        Corrupt frames may be missing.
    """
    remaining = dict(times_by_index)
    for frame in _seek_frames(path, times_by_index):
        del remaining[frame.index]
        yield frame
    if remaining:
        with VideoReader(path) as reader, suppress(InputError):
            start, end = min(remaining.values()), max(remaining.values()) + _PTS_PRECISION_SECONDS
            yield from (f for f in reader.read_frames(start, end) if f.index in remaining)


def _seek_frames(path: Path, times_by_index: Mapping[int, float]) -> Iterator[Frame]:
    with open_container(path) as container:
        stream = select_video_stream(container, path)
        if can_have_discontinuities(container):
            return  # one timestamp can belong to several frames
        clock, display_resolver = StreamClock(container, stream), DisplayResolver(path, stream)
        display_resolver.probe_first_frame()
        decoder, decoded_pts = _ForwardDecoder(container, stream), None
        for index, time in sorted(times_by_index.items()):
            # The position stays unknown if this frame fails, which makes the next one seek.
            position_pts, decoded_pts = decoded_pts, None
            with suppress(av.FFmpegError, StopIteration):
                target_pts, entries = clock.to_pts(time), stream.index_entries
                entry = entries.search_timestamp(target_pts)
                # Without a keyframe in between, a seek would only decode the same frames again.
                if position_pts is None or entry < 0 or entries[entry].timestamp > position_pts:
                    container.seek(target_pts, stream=stream)
                    decoder = _ForwardDecoder(container, stream)
                min_pts = clock.to_pts(time - _PTS_PRECISION_SECONDS)
                av_frame, decoded_pts = decoder.decode_until(min_pts)
                if clock.to_seconds(decoded_pts) < time + _PTS_PRECISION_SECONDS:
                    yield Frame(av_frame, display_resolver.resolve_frame(av_frame), index, time)


class _ForwardDecoder:
    """Decodes `stream` from the current position of `container`."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self._packets, self._decoder = container.demux(stream), PresentationOrderDecoder(stream)
        self._decoded_frames: deque[FrameWithPts] = deque()

    def decode_until(self, min_pts: int) -> tuple[av.VideoFrame, int]:
        """Return the next frame at or after `min_pts` and its pts, or raise `StopIteration`."""
        while True:
            while self._decoded_frames:
                av_frame, pts = self._decoded_frames.popleft()
                if (pts or 0) >= min_pts:
                    return av_frame, pts or 0
            packet = next(self._packets)
            self._decoder.skip_if_before(min_pts, packet)
            self._decoded_frames.extend(self._decoder.decode_packet(packet))
