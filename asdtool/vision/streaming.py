"""The streaming pass over a video: decoding, shot detection, resampling and face tracking."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from asdtool.media.frames import Frame
from asdtool.media.video_decoding import VideoReader
from asdtool.utils.concurrency import prefetch_items
from asdtool.vision.config import DEFAULT_VISION_CONFIG, VisionConfig
from asdtool.vision.resampling import FrameResampler, ResampledFrame
from asdtool.vision.shot_detection import detect_shot_boundaries
from asdtool.vision.tracking import FaceTracker, TrackedFrame


@contextmanager
def stream_tracked_frames(
    reader: VideoReader,
    tracker: FaceTracker,
    resampler: FrameResampler,
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    *,
    is_mirrored: bool = False,
    config: VisionConfig = DEFAULT_VISION_CONFIG,
) -> Iterator[Iterator[TrackedFrame]]:
    """Decode and track a video in two background threads, which stop when the block exits.

    Args:
        reader: The open video.
        tracker: Adds the faces to each frame, such as `track_faces` with a detector.
        resampler: A new resampler, which afterwards provides the video's `FrameIndex`.
        start_seconds: The start of the range. None: the start of the video.
        end_seconds: The end of the range. None: the end of the video.
        is_mirrored: Whether to flip every frame horizontally.
        config: The shot detection parameters and queue sizes.

    Yields:
        An iterator over the tracked frames. Errors in either thread are raised during iteration.
    """
    frames: Iterator[Frame] = reader.read_frames(start_seconds, end_seconds)
    if is_mirrored:
        frames = map(_mirror_frame, frames)
    steps = resampler.resample_frames(detect_shot_boundaries(frames, config.shot_detection))
    prefetch, batch_size = config.prefetch, config.prefetch.batch_timesteps
    batch_count = prefetch.max_pixels // (batch_size * max(reader.pixel_count, 1))
    decoded_queue_size = int(np.clip(batch_count, prefetch.min_batches, prefetch.max_batches))
    tracked_queue_size = math.ceil(decoded_queue_size * prefetch.tracked_queue_fraction)
    with (
        prefetch_items(steps, batch_size, decoded_queue_size) as decoded_steps,
        prefetch_items(tracker(decoded_steps), batch_size, tracked_queue_size) as tracked_frames,
    ):
        yield tracked_frames


def resample_video(
    frames: Iterator[Frame], config: VisionConfig = DEFAULT_VISION_CONFIG
) -> Iterator[ResampledFrame]:
    """Resample `frames` to timesteps as the analysis does, in the calling thread."""
    shot_frames = detect_shot_boundaries(frames, config.shot_detection)
    return FrameResampler(config.resampling).resample_frames(shot_frames)


def _mirror_frame(frame: Frame) -> Frame:
    display = replace(frame.display, is_flipped_x=not frame.display.is_flipped_x)
    return Frame(frame.av_frame, display, frame.index, frame.time_seconds)
