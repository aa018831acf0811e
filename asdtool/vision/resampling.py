"""Resampling source frames, at any constant or variable frame rate, to the timestep grid."""

import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from asdtool.media.frames import DisplayGeometry, Frame
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.vision.config import DEFAULT_VISION_CONFIG, ResamplingConfig
from asdtool.vision.shot_detection import ShotFrame


@dataclass(frozen=True, slots=True, eq=False)
class ResampledFrame:
    """The source frame that is nearest to one timestep.

    Attributes:
        timestep: The index on the timestep grid, counted from time zero.
        shot_index: The shot, counted from the first decoded frame.
        frame: The source frame, which consecutive timesteps may share.
        thumbnail: That frame in BGR at `THUMBNAIL_SIZE`.
    """

    timestep: int
    shot_index: int
    frame: Frame
    thumbnail: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameIndex:
    """The decoded frames and shots of a video, for mapping timesteps back to source frames.

    Attributes:
        first_frame_index: The source frame index of `times[0]`.
        display: The geometry of the first frame; 0 by 0 if there are no frames.
        times: (frames,) presentation times in seconds.
        shot_start_indices: The index into `times` of each shot's first frame.
        shot_timesteps: The timesteps of each shot, by shot index. A very short shot may have none.
        is_static: Whether every frame is nearly identical to the first.
    """

    first_frame_index: int
    display: DisplayGeometry
    times: array[float]
    shot_start_indices: list[int]
    shot_timesteps: dict[int, range]
    is_static: bool


class FrameResampler:
    """Resamples the frames of one video, and records them for its `FrameIndex`."""

    def __init__(self, config: ResamplingConfig = DEFAULT_VISION_CONFIG.resampling) -> None:
        self._config = config
        self._first_frame_index = 0
        self._display = DisplayGeometry(0, 0)
        self._times = array("d")
        self._shot_start_indices: list[int] = []
        self._shot_timesteps: dict[int, range] = {}
        self._is_static = True

    def resample_frames(self, frames: Iterator[ShotFrame]) -> Iterator[ResampledFrame]:
        """Yield a frame for each timestep. Timesteps are consecutive within a shot."""
        current = next(frames, None)
        if current is None:
            return
        self._first_frame_index, self._display = current.frame.index, current.frame.display
        first_thumbnail, timestep = (
            current.thumbnail,
            _round_to_timestep(current.frame.time_seconds),
        )
        while current is not None:
            following = next(frames, None)
            self._record_frame(current, first_thumbnail)
            shot_index = len(self._shot_start_indices) - 1
            start, stop = self._get_timestep_bounds(current, following)
            timestep = max(timestep, start)
            while timestep < stop:
                recorded = self._shot_timesteps.get(shot_index)
                shot_start = recorded.start if recorded else timestep
                self._shot_timesteps[shot_index] = range(shot_start, timestep + 1)
                yield ResampledFrame(timestep, shot_index, current.frame, current.thumbnail)
                timestep += 1
            current = following

    def build_index(self) -> FrameIndex:
        """Return the index of the resampled frames. Call it after the stream has ended."""
        return FrameIndex(
            first_frame_index=self._first_frame_index,
            display=self._display,
            times=self._times,
            shot_start_indices=self._shot_start_indices,
            shot_timesteps=self._shot_timesteps,
            is_static=self._is_static,
        )

    def _record_frame(self, current: ShotFrame, first_thumbnail: np.ndarray) -> None:
        if current.is_shot_start:
            self._shot_start_indices.append(len(self._times))
        self._times.append(current.frame.time_seconds)
        if self._is_static:
            difference = cv2.norm(current.thumbnail, first_thumbnail, cv2.NORM_INF)
            self._is_static = difference <= self._config.max_static_difference

    def _get_timestep_bounds(
        self, current: ShotFrame, following: ShotFrame | None
    ) -> tuple[int, int]:
        """Return the start and stop of the timesteps that may show `current`."""
        seconds, max_lead_seconds = current.frame.time_seconds, self._config.max_lead_seconds
        start = min(_round_up_to_timestep(seconds - max_lead_seconds), _round_to_timestep(seconds))
        if following is None:
            return start, _round_to_timestep(seconds) + 1
        next_seconds = following.frame.time_seconds
        switch_seconds = max((seconds + next_seconds) / 2, next_seconds - max_lead_seconds)
        return start, _round_up_to_timestep(
            min(switch_seconds, seconds + self._config.max_hold_seconds)
        )


def _round_up_to_timestep(seconds: float) -> int:
    return math.ceil(seconds * TIMESTEPS_PER_SECOND - 1e-6)


def _round_to_timestep(seconds: float) -> int:
    return round(seconds * TIMESTEPS_PER_SECOND)
