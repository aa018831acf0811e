"""LR-ASD as its paper runs it, in our torch code: f32, detection in every frame, and six passes.

python benchmarks/plain_recipe.py VIDEO DEVICE SECONDS

Analyses the first SECONDS of VIDEO, and prints the elapsed seconds, excluding start-up.
The face detector is ours, which is much cheaper than the authors' S3FD.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from asdtool import Annotator
from asdtool.asd.crops import crop_face
from asdtool.audio.features import read_mfcc
from asdtool.media.video_decoding import VideoReader
from asdtool.media.waveform import read_waveform
from asdtool.models.architectures.serialization import load_network
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import split_range
from asdtool.utils.boxes import compute_iou
from asdtool.utils.environment import resolve_device
from asdtool.utils.temporary_store import TemporaryStore
from asdtool.vision.streaming import resample_video

SEARCH_HEIGHT_PIXELS = 360
MIN_TRACK_IOU = 0.5
WINDOW_SECONDS = range(1, 7)


class TrackEntry(NamedTuple):
    timestep: int
    box_xyxy: np.ndarray
    mouth_crop: np.ndarray


def build_tracks(frames, detector):
    """Detect faces at every timestep, and link them by IoU into lists of `TrackEntry`."""
    tracks = []
    for step in resample_video(frames):
        display = step.frame.display
        size = (SEARCH_HEIGHT_PIXELS * display.width // display.height, SEARCH_HEIGHT_PIXELS)
        faces = detector.detect_faces(step.frame, None, size)
        for face in faces[faces.confidences >= detector.track_init_threshold]:
            matching_tracks = (
                track
                for track in tracks
                if track[-1].timestep == step.timestep - 1
                and compute_iou(track[-1].box_xyxy, face.box_xyxy) > MIN_TRACK_IOU
            )
            if (track := next(matching_tracks, None)) is None:
                tracks.append(track := [])
            crop = crop_face("mouth", step.frame, face)
            track.append(TrackEntry(step.timestep, face.box_xyxy, crop))
    return tracks


@torch.inference_mode()
def score_track(track, waveform, network, device):
    """Return the (timesteps,) speaking logits, averaged over one pass per window length."""
    passes = []
    for window_seconds in WINDOW_SECONDS:
        logits = []
        for window in split_range(0, len(track), window_seconds * TIMESTEPS_PER_SECOND):
            timesteps, _, crops = zip(*track[window.start : window.stop], strict=True)
            inputs = np.stack(crops), read_mfcc(waveform, timesteps[0], timesteps[-1] + 1)
            tensors = (torch.from_numpy(array)[None].to(device).float() for array in inputs)
            class_logits, _ = network(*tensors)
            logits.append(class_logits[0, :, 1].cpu())
        passes.append(torch.cat(logits))
    return torch.stack(passes).mean(dim=0)


def main():
    path, device, end_seconds = Path(sys.argv[1]), resolve_device(sys.argv[2]), float(sys.argv[3])
    annotator = Annotator(model="ava", device="reference" if device == "cpu" else device)
    detector = annotator.loaded_models.face_detector
    network = load_network(annotator.models.scorers[0].path).to(device)

    start_time = time.perf_counter()
    with VideoReader(path) as reader, TemporaryStore() as store:
        waveform = read_waveform(path, store, end_seconds=end_seconds)
        for track in build_tracks(reader.read_frames(end_seconds=end_seconds), detector):
            score_track(track, waveform, network, device)
    print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main()
