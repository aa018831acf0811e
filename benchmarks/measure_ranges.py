"""Write the pretrained checkpoints' activation ranges, which int8 needs, to weights/ranges.json.

python benchmarks/measure_ranges.py VIDEO...
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

from asdtool import Annotator
from asdtool.asd.crops import crop_face
from asdtool.media.video_decoding import VideoReader
from asdtool.models.architectures.serialization import load_network
from asdtool.training.tasks.base import measure_activation_ranges
from asdtool.vision.resampling import FrameResampler
from asdtool.vision.streaming import stream_tracked_frames
from asdtool.vision.tracking import track_faces

OUTPUT_PATH = Path(__file__).parents[1] / "weights" / "ranges.json"
START_SECONDS, END_SECONDS = 1, 3
MAX_CLIP_TIMESTEPS = 30


def read_first_track(path, detector):
    """Return the initial (frame, face) pairs of track id 0; none if the video has no face."""
    tracker = partial(track_faces, detector=detector)
    with (
        VideoReader(path) as reader,
        stream_tracked_frames(
            reader, tracker, FrameResampler(), START_SECONDS, END_SECONDS
        ) as frames,
    ):
        return [(step.frame, faces[0]) for step, faces in frames if 0 in faces][:MAX_CLIP_TIMESTEPS]


def main():
    models = Annotator(model="ensemble").loaded_models
    clips = {model.name: [] for model in models.asd_models}
    for path in map(Path, sys.argv[1:]):
        if track := read_first_track(path, models.face_detector):
            for model in models.asd_models:
                crops = [crop_face(model.crop_type, frame, face) for frame, face in track]
                clips[model.name].append(np.stack(crops))
    ranges = {
        model.name: measure_activation_ranges(
            load_network(model.checkpoint.path).visual, clips[model.name]
        )
        for model in models.asd_models
    }
    OUTPUT_PATH.write_text(json.dumps(ranges) + "\n")


if __name__ == "__main__":
    main()
