"""Encoding of widely playable MP4: 8-bit 4:2:0 H.264 and AAC, with the index at the start."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from math import inf
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.video.reformatter import ColorRange

from asdtool.media.audio_decoding import downmix_channels
from asdtool.media.yuv_frame import YuvFrame
from asdtool.utils.environment import get_cpu_count

VIDEO_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20"}
# Upscaled video has no fine detail for motion search. This halves the time for 2 to 6% more bytes.
UPSCALED_VIDEO_ENCODER_OPTIONS = VIDEO_ENCODER_OPTIONS | {
    "x264-params": "partitions=i8x8:me=dia:subme=1:weightp=0"
}
AUDIO_ENCODER_OPTIONS = {"aac_coder": "fast"}
AAC_SAMPLE_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
AAC_BITS_PER_SAMPLE = 1.75  # per channel: 168 kbit/s for stereo at 48 kHz
_MAX_AAC_BITS_PER_SAMPLE = 4  # 64 kbit/s at 16 kHz
_TIME_BASE = Fraction(1, 120_000)  # gives integer durations at all common rates, including NTSC
_MIN_FRAME_RATE = 0.01
_AUDIO_BLOCK_SECONDS = 1


@dataclass(frozen=True)
class Soundtrack:
    """The audio for an output video. Sample `n` plays at `n / sample_rate` seconds.

    Attributes:
        read: Maps sample indices (start, stop) to (samples, channels) floats from -1 to 1.
        sample_rate: Samples per second.
        channel_count: 1 or 2.
        end_seconds: The end of the last sample.
    """

    read: Callable[[int, int], np.ndarray]
    sample_rate: int
    channel_count: int
    end_seconds: float


class VideoWriter:
    """Encodes frames of one size at increasing times. Leaving its `with` block finishes the file.

    The audio lasts until the end of the last frame, or longer if `write_audio_until` extends it.

    Args:
        path: The MP4 file to create.
        frame_rate: The nominal frames per second, which also gives the last frame's duration.
        soundtrack: The audio. None: the file has no audio stream.
        audio_start_seconds: The time in `soundtrack` that becomes time 0 of the file.
        mono_sample_rate: If given, the audio is downmixed to mono at this sample rate.
        is_upscaled: Whether the frames were upscaled, which allows faster encoder settings.
    """

    def __init__(
        self,
        path: Path,
        frame_rate: float,
        soundtrack: Soundtrack | None = None,
        audio_start_seconds: float = 0.0,
        mono_sample_rate: int | None = None,
        is_upscaled: bool = False,
    ) -> None:
        self._container = av.open(
            str(path.absolute()), "w", format="mp4", container_options={"movflags": "+faststart"}
        )
        rate = Fraction(max(frame_rate, _MIN_FRAME_RATE)).limit_denominator(1001)
        options = UPSCALED_VIDEO_ENCODER_OPTIONS if is_upscaled else VIDEO_ENCODER_OPTIONS
        self._video_stream = self._container.add_stream("libx264", rate, options)
        self._video_stream.time_base = self._video_stream.codec_context.time_base = _TIME_BASE
        self._frame_duration_pts = round(1 / rate / _TIME_BASE)
        self._last_pts = -1
        self._soundtrack = soundtrack
        if soundtrack is not None:
            sample_rate = soundtrack.sample_rate
            channel_count = 1 if mono_sample_rate else soundtrack.channel_count
            self._layout = "mono" if channel_count == 1 else "stereo"
            # The encoder resamples its input.
            self._audio_stream = self._container.add_stream(
                "aac", mono_sample_rate or sample_rate, AUDIO_ENCODER_OPTIONS, layout=self._layout
            )
            max_bit_rate = _MAX_AAC_BITS_PER_SAMPLE * (mono_sample_rate or inf)
            channel_bit_rate = min(AAC_BITS_PER_SAMPLE * sample_rate, max_bit_rate)
            self._audio_stream.codec_context.bit_rate = round(channel_bit_rate * channel_count)
            self._first_sample = round(audio_start_seconds * sample_rate)
            self._written_sample_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.abort()

    def close(self) -> None:
        """Write the remaining audio, flush the encoders and finish the file."""
        try:
            self.write_audio_until(float((self._last_pts + self._frame_duration_pts) * _TIME_BASE))
            self._encode_frame(None)
            if self._soundtrack is not None:
                self._container.mux(self._audio_stream.encode(None))
            self._container.close()
        finally:
            self.abort()

    def abort(self) -> None:
        """Release the file without finishing it, and without masking an exception in progress."""
        with suppress(av.FFmpegError):
            self._container.close()

    def write_frame(self, frame: YuvFrame, time_seconds: float) -> None:
        """Encode `frame` for display from `time_seconds`. Do not modify it afterwards."""
        if self._last_pts < 0:
            self._configure_encoder(frame)
        self._last_pts = max(round(time_seconds / _TIME_BASE), self._last_pts + 1)
        frame.av_frame.pts, frame.av_frame.time_base = self._last_pts, _TIME_BASE
        self._encode_frame(frame.av_frame)
        self.write_audio_until(time_seconds // _AUDIO_BLOCK_SECONDS * _AUDIO_BLOCK_SECONDS)

    def write_audio_until(self, end_seconds: float) -> None:
        """Encode the audio up to `end_seconds` of the file. Call it only after the first frame."""
        if self._soundtrack is None:
            return
        sample_rate = self._soundtrack.sample_rate
        stop = round(end_seconds * sample_rate)
        while self._written_sample_count < stop:
            count = min(stop - self._written_sample_count, _AUDIO_BLOCK_SECONDS * sample_rate)
            start = self._first_sample + self._written_sample_count
            samples = self._soundtrack.read(start, start + count)
            channels = np.ascontiguousarray(samples.T, np.float32)
            if self._layout == "mono" and len(channels) > 1:
                channels = downmix_channels(channels, ["FL", "FR"])[None]
            frame = av.AudioFrame.from_ndarray(channels.clip(-1, 1), "fltp", self._layout)
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = self._written_sample_count
            self._container.mux(self._audio_stream.encode(frame))
            self._written_sample_count += count

    def _configure_encoder(self, frame: YuvFrame) -> None:
        codec = self._video_stream.codec_context
        codec.width, codec.height, codec.pix_fmt = frame.width, frame.height, "yuv420p"
        codec.sample_aspect_ratio = Fraction(1)
        codec.colorspace, codec.color_primaries, codec.color_trc = frame.color_tags
        codec.color_range = ColorRange.MPEG
        codec.thread_type = "FRAME"
        codec.thread_count = get_cpu_count() * 3 // 2  # x264's default, which ignores CPU quotas

    def _encode_frame(self, av_frame: av.VideoFrame | None) -> None:
        for packet in self._video_stream.encode(av_frame):
            # Only the last packet's duration is used. Without it, players drop that frame.
            packet.duration = self._frame_duration_pts
            self._container.mux(packet)


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    frame_rate: float = 25,
    samples: np.ndarray | None = None,
    sample_rate: int = 16_000,
) -> None:
    """Write BGR images and their audio as an MP4 with a constant frame rate.

    For a variable frame rate, use `VideoWriter` with `YuvFrame.from_bgr`.

    Args:
        path: The MP4 file to create.
        frames: (height, width, 3) uint8 images of one size. It may be a generator.
        frame_rate: Frames per second.
        samples: (samples,) or (samples, 2) floats from -1 to 1 that start with the first frame.
            They are trimmed or zero-padded to end with the last. None: no audio stream.
        sample_rate: Samples per second.
    """
    soundtrack = None
    if samples is not None:
        rows = samples.reshape(len(samples), -1)

        def read_samples(start: int, stop: int) -> np.ndarray:
            block = rows[start:stop]
            return np.pad(block, ((0, stop - start - len(block)), (0, 0)))

        soundtrack = Soundtrack(read_samples, sample_rate, rows.shape[1], len(rows) / sample_rate)
    with VideoWriter(path, frame_rate, soundtrack) as writer:
        for index, image in enumerate(frames):
            writer.write_frame(YuvFrame.from_bgr(image), index / frame_rate)
