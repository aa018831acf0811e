"""LR-ASD and its preprocessing against the outputs of the authors' implementation."""

import numpy as np
import pytest

from asdtool import Settings
from asdtool.asd.crops import crop_face
from asdtool.audio.features import LEFT_CONTEXT_SAMPLES, compute_mfcc_block
from asdtool.media.video_decoding import VideoReader
from asdtool.models.architectures.serialization import load_network
from asdtool.models.checkpoints import resolve_checkpoint
from asdtool.models.loading import LoadedCheckpoint, create_backend
from asdtool.vision.detections import Detection

LOGIT_DIFFERENCE = np.array([-1, 1])  # reduces two class logits to one logit of speaking


@pytest.fixture(scope="module")
def reference(shared_directory):
    return dict(np.load(shared_directory / "reference/lr-asd.npz"))


def run_model(name, shared_directory, reference, **options):
    settings = Settings(weights_dir=shared_directory / "weights", **options)
    model = LoadedCheckpoint(resolve_checkpoint(name, settings), create_backend(settings))
    visual = model.visual(reference[f"{model.crop_type}_crops"][None])[0]
    audio = model.audio(np.pad(reference["mfcc"], ((0, 0), (0, 13)))[None])[0]
    return {
        "visual_embedding": visual[0],
        "audio_embedding": audio[0],
        "logits": model.head(np.concatenate([audio, visual], axis=2))[0][0],
        "visual_logits": model.visual_head(visual[0])[0],
    }


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", ["talkset", "ava"])
def test_backend_matches_reference_at_f32(shared_directory, reference, name, device):
    outputs = run_model(name, shared_directory, reference, device=device, precision="f32")
    for key, actual in outputs.items():
        expected = reference[f"{name}_{key}"]
        expected = expected @ LOGIT_DIFFERENCE if "logits" in key else expected
        np.testing.assert_allclose(actual, expected, atol=0.001, rtol=0)


@pytest.mark.parametrize("name", ["talkset", "ava"])
def test_default_precision_preserves_decisions(shared_directory, reference, name):
    actual = run_model(name, shared_directory, reference, device="cpu")["logits"]
    expected = reference[f"{name}_logits"] @ LOGIT_DIFFERENCE
    assert ((actual > 0) == (expected > 0)).mean() >= 0.98


def test_parameter_count_matches_paper(shared_directory):
    network = load_network(shared_directory / "weights/pretrain_AVA.model")
    sizes = [value.numel() for name, value in network.named_parameters() if "head" not in name]
    assert sum(sizes) == 836_640


def test_mfcc_matches_reference(reference):
    mfcc = compute_mfcc_block(np.pad(reference["samples"] / 32_768, (LEFT_CONTEXT_SAMPLES, 0)))
    np.testing.assert_allclose(mfcc[:, :13], reference["mfcc"], atol=0.001, rtol=0)


@pytest.mark.parametrize("crop_type", ["face", "mouth"])
def test_crop_matches_reference(shared_directory, reference, crop_type):
    with VideoReader(shared_directory / "clips/labelled/meetings/00001.mp4") as reader:
        frame = next(reader.read_frames(start_seconds=(reference["first_frame"] + 50) / 25))
        crop = crop_face(crop_type, frame, Detection.from_box(reference["boxes"][50]))
    expected = reference[f"{crop_type}_crops"][50]
    assert np.corrcoef(crop.ravel(), expected.ravel())[0, 1] > 0.95
    assert crop.mean() == pytest.approx(expected.mean(), abs=4)
