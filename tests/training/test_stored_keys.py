"""The digests that locate cached examples and resume runs, against those that 0.3.0 computed."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from asdtool.models.metadata import ArchitectureConfig, CheckpointMetadata
from asdtool.pipeline.label_pairing import LabeledVideo
from asdtool.training.config import TrainingConfig
from asdtool.training.examples import load_clip_example, load_labeled_examples
from asdtool.training.teacher import Teacher
from asdtool.training.trainer import compute_run_identity
from asdtool.utils.files import compute_sampled_fingerprint
from asdtool.vision.mtcnn import Mtcnn
from asdtool.vision.yunet import YuNet

GOLDEN = json.loads(Path(__file__).with_name("stored_keys_0.3.0.json").read_text())


@pytest.mark.parametrize("case", GOLDEN["identities"], ids=lambda case: case["options"]["task"])
def test_run_identity_matches_0_3_0(case):
    options = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in case["options"].items()
    }
    config = TrainingConfig(inputs=(Path("any.mp4"),), **options)
    assert compute_run_identity(config, [np.arange(3, dtype="<f4")]) == case["identity"]


def test_examples_load_from_cache_directories_of_0_3_0(tmp_path, monkeypatch):
    monkeypatch.setenv("ASDTOOL_CACHE", str(tmp_path))
    # Only the video's fingerprint differs from the key of 0.3.0.
    monkeypatch.setattr(
        "asdtool.training.examples.compute_fingerprint", compute_sampled_fingerprint
    )
    for name in GOLDEN["cache_directories"].values():
        (directory := tmp_path / "examples" / name).mkdir(parents=True)
        (directory / "tracks.json").write_text("[0]")
        np.save(directory / "0.targets.npy", np.zeros(2))
    (video := tmp_path / "talk.mp4").write_bytes(b"undecodable, so a cache miss fails")
    (label_path := tmp_path / "talk.csv").write_bytes(b"labels")
    labeled = LabeledVideo(video, label_path, [])
    aligned = CheckpointMetadata(shape=ArchitectureConfig(input_size=32), crop="aligned")
    model_set = SimpleNamespace(component_models={"scorer": "teacher", "faces": "detector"})

    examples = {
        "labels": load_labeled_examples(labeled, CheckpointMetadata())[0],
        "yunet": load_labeled_examples(labeled, aligned, object.__new__(YuNet))[0],
        "mtcnn": load_labeled_examples(labeled, aligned, object.__new__(Mtcnn))[0],
        "clip": load_clip_example(video, 1),
        "teacher": Teacher(SimpleNamespace(model_set=model_set)).load_examples(video)[0],
    }
    directories = {name: example.path_stem.parent.name for name, example in examples.items()}
    assert directories == GOLDEN["cache_directories"]
