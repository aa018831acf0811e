"""Fit the calibration of each bundled and pretrained checkpoint. See docs/scoring.md.

python benchmarks/fit_calibration.py CLIPS_DIRECTORY WORK_DIRECTORY [MODEL...]

It rewrites weights/calibration.json and the calibration in mini.safetensors. Fusion is fitted on
calibrated log odds, so delete WORK_DIRECTORY/*/scores and run fit_fusion.py afterwards.
"""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from feature_cache import load_features, load_models
from safetensors.numpy import load_file, save_file

from asdtool.asd.calibration import CalibrationExample, fit_calibration
from asdtool.datasets.labeled_tracks import read_labeled_tracks
from asdtool.fusion.config import DEFAULT_FUSION_CONFIG
from asdtool.models.checkpoints import load_calibrations
from asdtool.pipeline.track_scoring import score_tracks
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.boxes import compute_iou

WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"
# For each pattern of clips: their total sample weight, and the time up to which each is used.
# MSDWild's clips are only for measuring.
TRAINING_CLIPS = {
    "edited/drama.mp4": (4, 148.7),  # its first two episodes
    "groups/011.mp4": (2, np.inf),
    "labelled/grid/[bl]*.mpg": (0.5, np.inf),
    "talkers/celebv-dub-0*.mp4": (1, np.inf),
}
MIN_LABEL_IOU = 0.3


def read_track_labels(features, video_path):
    """Yield (timesteps,) 1 for speaking, 0 for silent and NaN for unknown, for each track.

    In a clip without a label file, the face speaks wherever there is speech.
    """
    if not video_path.with_suffix(".csv").exists():
        for track in features.tracks:
            timesteps = np.arange(track.start_timestep, track.stop_timestep)
            yield np.where(features.speech.segments.find_indices(timesteps) >= 0, 1, np.nan)
        return
    references = read_labeled_tracks(video_path.with_suffix(".csv"))
    display = features.frame_index.display
    times = np.concatenate([reference.times for reference in references])
    timesteps = (times * TIMESTEPS_PER_SECOND).round().astype(int)
    boxes = np.vstack(
        [reference.to_pixel_boxes(display.width, display.height) for reference in references]
    )
    is_speaking = np.concatenate([reference.speaking for reference in references])
    for track in features.tracks:
        positions = timesteps - track.start_timestep
        rows = np.flatnonzero((positions >= 0) & (timesteps < track.stop_timestep))
        ious = compute_iou(track.detections.boxes_xyxy[positions[rows]], boxes[rows])
        rows = rows[ious > MIN_LABEL_IOU]
        labels = np.full(len(track.detections), np.nan)
        labels[positions[rows]] = is_speaking[rows]
        yield labels


def iterate_examples(video_path, work_directory, model_name, end_seconds):
    """Yield an example of the last model's logits for each track. Its weights are 0 or 1."""
    features = load_features(video_path, work_directory, model_name)
    scores = score_tracks(features, load_models(model_name))
    radius = DEFAULT_FUSION_CONFIG.activity.max_pause_timesteps
    for track, logits, labels in zip(
        scores.track_features, scores.logits, read_track_labels(features, video_path), strict=True
    ):
        is_used = np.isfinite(labels) & (track.audio_timesteps < end_seconds * TIMESTEPS_PER_SECOND)
        is_used &= features.speech.segments.is_near_speech(track.audio_timesteps, radius)
        yield CalibrationExample(logits[-1], track.sync_similarity, labels, is_used)


def store_calibration(checkpoint, calibration):
    if checkpoint.registry_name == "mini":
        details = checkpoint.metadata.details | {"calibration": asdict(calibration)}
        metadata = replace(checkpoint.metadata, details=details).to_safetensors_metadata()
        save_file(load_file(checkpoint.path), WEIGHTS_DIRECTORY / "mini.safetensors", metadata)
        return
    path = WEIGHTS_DIRECTORY / "calibration.json"
    stored = json.loads(path.read_text()) | {checkpoint.registry_name: asdict(calibration)}
    lines = (f"  {json.dumps(key)}: {json.dumps(stored[key])}" for key in sorted(stored))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    load_calibrations.cache_clear()


def main(clips_directory, work_directory, model_names):
    # mini comes first, because the default model set uses its calibration.
    for model_name in model_names or ("mini", "auto", "ava", "talkset"):
        examples = []
        for pattern, (weight, end_seconds) in TRAINING_CLIPS.items():
            group = [
                *iterate_examples(path, work_directory, model_name, end_seconds)
                for path in sorted(clips_directory.glob(pattern))
            ]
            scale = weight / sum(example.weights.sum() for example in group)
            examples += [example._replace(weights=scale * example.weights) for example in group]
        checkpoint = load_models(model_name).model_set.scorers[-1]
        store_calibration(checkpoint, calibration := fit_calibration(examples))
        print(checkpoint.registry_name, calibration)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
