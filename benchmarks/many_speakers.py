"""Measure the time and memory of fusion with twenty speakers, on long synthetic features.

python benchmarks/many_speakers.py
"""

import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np

from asdtool.fusion.assignment import KnownCounts, assign_speakers
from asdtool.fusion.config import FusionParameters

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.synthetic_features import make_long_conversation

SPEAKER_COUNT = 20


def run_fusion(inputs, parameters):
    """Score every track without cached observations, and return the number of speakers."""
    assignment = assign_speakers(replace(inputs), parameters, KnownCounts())
    assignment.list_track_scores()
    return len(assignment.activity.count_steps()[0])


def main(durations_minutes=(6, 60, 240)):
    rng, parameters = np.random.default_rng(0), FusionParameters.load_file()
    for minutes in durations_minutes:
        inputs, _ = make_long_conversation(minutes, SPEAKER_COUNT, rng)
        start_time = time.process_time()
        speaker_count = run_fusion(inputs, parameters)
        seconds = time.process_time() - start_time
        tracemalloc.start()
        run_fusion(inputs, parameters)
        megabytes = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(
            f"{minutes:4} minutes: {speaker_count} speakers, {seconds:5.2f} s, {megabytes:4.0f} MB"
        )


if __name__ == "__main__":
    main()
