"""The throughput of the whole LR-ASD network, in face-frames per second, on a saturated backend.

python benchmarks/network_rate.py DEVICE
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from asdtool import Annotator
from asdtool.models.metadata import CROP_SIZE, MFCC_COEFFICIENT_COUNT
from asdtool.timebase import MFCC_FRAMES_PER_TIMESTEP

INPUT_TIMESTEPS = 250
DURATION_SECONDS = 4


def main():
    models = Annotator(model="ava", device=sys.argv[1]).loaded_models
    (model,), thread_count = models.asd_models, models.backend.concurrency
    rng = np.random.default_rng(0)
    crops = rng.integers(0, 255, (1, INPUT_TIMESTEPS, CROP_SIZE, CROP_SIZE), np.uint8)
    mfcc_shape = (1, INPUT_TIMESTEPS * MFCC_FRAMES_PER_TIMESTEP, MFCC_COEFFICIENT_COUNT)
    mfcc = rng.normal(0, 10, mfcc_shape).astype(np.float32)

    def infer_until(deadline):
        frame_count = 0
        while time.perf_counter() < deadline:
            model.head(np.concatenate([model.audio(mfcc)[0], model.visual(crops)[0]], axis=2))
            frame_count += INPUT_TIMESTEPS
        return frame_count

    with ThreadPoolExecutor(thread_count) as pool:
        for _ in ("warm-up", "measurement"):
            start_time = time.perf_counter()
            frame_count = sum(pool.map(infer_until, [start_time + DURATION_SECONDS] * thread_count))
    frames_per_second = frame_count / (time.perf_counter() - start_time)
    print(f"The whole LR-ASD network: {frames_per_second:,.0f} face-frames a second")


if __name__ == "__main__":
    main()
