"""Sample rates, time precision and timestamp parsing.

A timestep is one step of the 25 Hz grid on which every model runs, whatever the source frame rate.
"""

import math
import re

TIMESTEPS_PER_SECOND = 25
SAMPLE_RATE = 16_000
HOP_SAMPLES = 160  # between consecutive MFCC or filter bank frames
SAMPLES_PER_TIMESTEP = SAMPLE_RATE // TIMESTEPS_PER_SECOND
MFCC_FRAMES_PER_TIMESTEP = SAMPLES_PER_TIMESTEP // HOP_SAMPLES

MAX_AV_OFFSET_TIMESTEPS = 3 * TIMESTEPS_PER_SECOND  # the largest detectable audio-video offset
MAX_COMMON_AV_OFFSET_TIMESTEPS = TIMESTEPS_PER_SECOND  # larger offsets are rare
SEGMENTATION_WINDOW_TIMESTEPS = 10 * TIMESTEPS_PER_SECOND  # the segmentation model's input length
# The audio and video streams of an ordinary file start and end up to this far apart.
MAX_STREAM_OVERHANG_SECONDS = 0.3

TURN_TIME_DECIMALS = 3  # milliseconds, the precision of most timeline formats
FRAME_TIME_DECIMALS = 6
# The largest difference that rounding can cause between a turn boundary and its frame's time.
TIME_TOLERANCE_SECONDS = (10.0**-TURN_TIME_DECIMALS + 10.0**-FRAME_TIME_DECIMALS) / 2

_TIMESTAMP = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]?\d)(?:[,.](\d{1,9}))?")


def parse_timestamp(text: str) -> float:
    """Parse `M:SS` or `H:MM:SS`, with an optional fraction after a period or a comma.

    Returns:
        Seconds, or NaN if `text` is not a timestamp.

    >>> parse_timestamp("1:02:03,5"), parse_timestamp("75:00"), parse_timestamp("1:75")
    (3723.5, 4500.0, nan)
    """
    if not (match := _TIMESTAMP.fullmatch(text.strip())):
        return math.nan
    hours, minutes, seconds, fraction = match.groups("0")
    total_seconds = int(hours) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}")
    return round(total_seconds, FRAME_TIME_DECIMALS)
