"""Decoding and re-encoding of the frames and audio that a result describes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from asdtool.errors import InputError
from asdtool.media.analysed_audio import read_analysed_soundtrack
from asdtool.media.encoding import Soundtrack, VideoWriter
from asdtool.media.frames import Frame
from asdtool.media.video_decoding import VideoReader
from asdtool.media.yuv_frame import YuvFrame
from asdtool.result import Result
from asdtool.timebase import MAX_AV_OFFSET_TIMESTEPS, TIME_TOLERANCE_SECONDS, TIMESTEPS_PER_SECOND
from asdtool.utils.progress import ProgressCallback
from asdtool.utils.temporary_store import TemporaryStore

_AUDIO_MARGIN_SECONDS = 2 * MAX_AV_OFFSET_TIMESTEPS / TIMESTEPS_PER_SECOND


def get_origin_seconds(result: Result) -> float:
    """Return the source time that becomes time zero in a video of the analysed range."""
    return float(result.frame_times[0]) if result.settings.start else 0.0


def transcode_video(
    result: Result,
    path: Path,
    render_frame: Callable[[Frame], YuvFrame],
    progress: ProgressCallback,
    stage: str,
    *,
    correct_av_offset: bool = False,
    frame_range: range | None = None,
    is_upscaled: bool = False,
) -> None:
    """Write an MP4 of the analysed range, with the source's frame timing and the analysed audio.

    Args:
        result: The result whose source to read.
        path: The output file.
        render_frame: Converts each source frame to an output frame.
        progress: Receives seconds of video.
        stage: The stage name for `progress`.
        correct_av_offset: Whether to remove the measured audio-video offset. It is always removed
            from external audio, which has no original alignment to preserve.
        frame_range: The indices into `result.frame_times` to write. None: all of them.
        is_upscaled: Whether to use the faster encoder options for upscaled content.
    """
    times = result.frame_times
    frame_range = frame_range or range(len(times))
    start = float(times[frame_range.start]) if frame_range.start else get_origin_seconds(result)
    end = float(times[frame_range.stop]) if frame_range.stop < len(times) else result.settings.end
    has_external_audio = result.settings.audio is not None
    audio_end = (end or result.source.end) if has_external_audio else end
    is_shifted = has_external_audio or correct_av_offset
    av_offset = (result.sync.offset_seconds or 0.0) if is_shifted else 0.0
    with (
        open_soundtrack(result, start, audio_end) as soundtrack,
        VideoWriter(
            path, result.source.frame_rate, soundtrack, start + av_offset, is_upscaled=is_upscaled
        ) as writer,
    ):
        for frame in read_analysed_frames(result, frame_range, progress, stage):
            writer.write_frame(render_frame(frame), frame.time_seconds - start)
        # Audio after the last frame is kept, except external audio, which may continue for hours.
        if soundtrack is not None and not has_external_audio:
            available_end = soundtrack.end_seconds
            writer.write_audio_until(min(available_end - av_offset, end or available_end) - start)


def read_analysed_frames(
    result: Result, frame_range: range, progress: ProgressCallback, stage: str
) -> Iterator[Frame]:
    """Yield one frame for each index into `result.frame_times` in `frame_range`.

    Which frames of a corrupt file can be decoded depends on the decoder's thread count. For such a
    file, a frame that is now missing is replaced by the previous one.

    Args:
        result: The result whose source to read.
        frame_range: A non-empty range.
        progress: Receives seconds of video.
        stage: The stage name for `progress`.

    Raises:
        InputError: The timestamps of an intact file differ from `result.frame_times`.
    """
    source, times = result.source, result.frame_times[frame_range.start : frame_range.stop].tolist()
    start = result.settings.start if source.damage else max(times[0] - TIME_TOLERANCE_SECONDS, 0)
    with VideoReader(source.path) as reader:
        frames = reader.read_frames(start, times[-1] + TIME_TOLERANCE_SECONDS)
        frame = next(frames)
        next_frame = next(frames, None)
        for frame_index, time in enumerate(times, result.first_frame + frame_range.start):
            while (
                next_frame is not None and next_frame.time_seconds < time + TIME_TOLERANCE_SECONDS
            ):
                frame, next_frame = next_frame, next(frames, None)
            if abs(frame.time_seconds - time) > TIME_TOLERANCE_SECONDS and not source.damage:
                raise InputError(
                    f"{source.path}: the frame timestamps differ from those that were analysed, "
                    f"at {time:.3f} s. Annotate it again."
                )
            progress(stage, time - times[0], times[-1] - times[0])
            yield Frame(frame.av_frame, frame.display, frame_index, time)


@contextmanager
def open_soundtrack(
    result: Result, start_seconds: float, end_seconds: float | None
) -> Iterator[Soundtrack | None]:
    """Decode the analysed audio of a time range, with a margin for correcting an offset.

    Args:
        result: The result whose audio to read.
        start_seconds: The start of the range.
        end_seconds: The end of the range. None: the end of the audio.

    Yields:
        The soundtrack, which is readable until the block exits, or None if there is no audio.
    """
    start = max(start_seconds - _AUDIO_MARGIN_SECONDS, 0)
    end = end_seconds and end_seconds + _AUDIO_MARGIN_SECONDS
    with TemporaryStore() as store:
        try:
            soundtrack = read_analysed_soundtrack(result, store, start, end)
        except InputError:
            if not result.settings.visual_only:  # `visual_only` is the workaround for bad audio
                raise
            soundtrack = None
        yield soundtrack
