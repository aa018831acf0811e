"""Single-speaker clips in memory, from which videos with known labels are composed."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from asdtool.media.encoding import write_video
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import read_waveform
from asdtool.timebase import SAMPLE_RATE, SAMPLES_PER_TIMESTEP, TIMESTEPS_PER_SECOND
from asdtool.utils.temporary_store import TemporaryStore
from asdtool.vision.streaming import resample_video

SIDE_PIXELS = 360
_MAX_DURATION_SECONDS = 12


@dataclass(frozen=True, eq=False)
class Talker:
    """One person's clip. Its length is in timesteps.

    Attributes:
        images: (timesteps, SIDE_PIXELS, SIDE_PIXELS, 3) BGR.
        samples: The mono audio of those timesteps, at `SAMPLE_RATE`.
    """

    images: np.ndarray
    samples: np.ndarray

    def __len__(self):
        return len(self.images)

    def slice_frames(self, start, stop):
        """Return the video and audio from timestep `start` to `stop`."""
        samples = self.samples[start * SAMPLES_PER_TIMESTEP : stop * SAMPLES_PER_TIMESTEP]
        return Talker(self.images[start:stop], samples)


@cache
def read_talker(path: Path) -> Talker:
    """Read a square crop: central in a landscape video, and near the top in a portrait one."""
    with VideoReader(path) as reader, TemporaryStore() as store:
        images = []
        for step in resample_video(reader.read_frames(end_seconds=_MAX_DURATION_SECONDS)):
            sides = np.array([step.frame.display.width, step.frame.display.height])
            top_left = (sides - sides.min()) * [0.5, 0.1]
            box = np.append(top_left, top_left + sides.min())
            images.append(step.frame.to_bgr((SIDE_PIXELS, SIDE_PIXELS), box))
        stop_sample = (step.timestep + 1) * SAMPLES_PER_TIMESTEP
        start_sample = stop_sample - len(images) * SAMPLES_PER_TIMESTEP
        samples = read_waveform(path, store).read(start_sample, stop_sample)
    return Talker(np.array(images), samples / 2)


def write_cached_video(path: Path, images, samples) -> Path:
    """Write a video unless `path` exists, so that several models can share one work directory."""
    if not path.exists():
        write_video(path, images, TIMESTEPS_PER_SECOND, samples, SAMPLE_RATE)
    return path
