"""The example conversation in memory, for building videos whose labels are known."""

from functools import cache
from pathlib import Path

import av
import numpy as np

from asdtool.formats.rttm import read_rttm
from asdtool.media.encoding import write_video

EXAMPLE_VIDEO = Path(__file__).parents[2] / "examples" / "conversation.mp4"
EXAMPLE_TURNS = read_rttm(EXAMPLE_VIDEO.with_suffix(".rttm"))["conversation"]
SAMPLE_RATE = 16_000
FRAME_RATE = 25
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE


@cache
def decode_video(path=EXAMPLE_VIDEO):
    """Return the BGR images and the mono samples of `path`, decoded without asdtool."""
    with av.open(path) as container:
        images = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    with av.open(path) as container:
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        blocks = [*resampler.resample(frame) for frame in container.decode(audio=0)]
    return images, np.concatenate([block.to_ndarray()[0] for block in blocks])


def read_excerpt(start_seconds, duration_seconds, path=EXAMPLE_VIDEO):
    """Return the images and samples of a time range of `path`, which must have `FRAME_RATE`."""
    images, samples = decode_video(path)
    start = round(start_seconds * FRAME_RATE)
    stop = start + round(duration_seconds * FRAME_RATE)
    return images[start:stop], samples[start * SAMPLES_PER_FRAME : stop * SAMPLES_PER_FRAME]


def delay_samples(samples, seconds):
    """Shift `samples` later by `seconds`, which may be negative, and keep their length."""
    shift = round(seconds * SAMPLE_RATE)
    padded = np.pad(samples, abs(shift))
    return padded[abs(shift) - shift :][: len(samples)]


def write_test_video(path, images, samples=None):
    """Encode `images` and `samples` at the example's rates, and return `path`."""
    write_video(path, images, FRAME_RATE, samples, SAMPLE_RATE)
    return path


def compute_speaking_fraction(result, track=None):
    """Return the fraction of the frames of `track`, or of all tracks, that are speaking."""
    tracks = result.tracks if track is None else [track]
    return np.concatenate([result.speaking(track) for track in tracks]).mean()


def get_reference_speaking_mask(person, times):
    """Return a mask of the `times` at which `person` speaks, according to `EXAMPLE_TURNS`."""
    turns = [turn for turn in EXAMPLE_TURNS if turn.person == person]
    return np.any([(turn.start <= times) & (times < turn.end) for turn in turns], axis=0)
