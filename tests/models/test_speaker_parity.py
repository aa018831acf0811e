"""CAM++ and the segmentation model against the outputs of their authors' implementations."""

from functools import partial

import numpy as np
import pytest

from asdtool import Settings
from asdtool.audio.features import compute_fbank
from asdtool.models.backends.base import ModelFile
from asdtool.models.loading import create_backend
from asdtool.models.registry import PRETRAINED_FILES

assert_close = partial(np.testing.assert_allclose, atol=0.001, rtol=0)


@pytest.fixture(scope="module")
def reference(shared_directory):
    arrays = dict(np.load(shared_directory / "reference/voices.npz"))
    return arrays | {"samples": arrays["samples"] / 32_768}


@pytest.fixture(scope="module")
def embed_speaker(shared_directory, reference):
    """A function that embeds the first `frame_count` frames of the reference audio on `device`."""
    path = shared_directory / "weights" / PRETRAINED_FILES["voices"].file_name
    fbank = compute_fbank(reference["samples"])
    sessions = {
        device: create_backend(Settings(device=device)).load_submodule("voice", path)
        for device in ("reference", "cpu")
    }

    def embed_frames(device, frame_count):
        frames = fbank[:frame_count]
        return sessions[device]((frames - frames.mean(axis=0))[None])[0][0]

    return embed_frames


def test_fbank_matches_reference(reference):
    assert_close(compute_fbank(reference["samples"])[:300], reference["fbank"])


@pytest.mark.parametrize(("seconds", "frame_count"), [(1, 100), (3, 300), (10, None)])
def test_campplus_in_torch_matches_reference(embed_speaker, reference, seconds, frame_count):
    assert_close(embed_speaker("reference", frame_count), reference[f"embedding_{seconds}s"])


def test_campplus_in_openvino_matches_torch_up_to_200_frames(embed_speaker, reference):
    assert_close(embed_speaker("cpu", 100), reference["embedding_1s"])
    for frame_count in (24, 145, 200):
        assert_close(embed_speaker("cpu", frame_count), embed_speaker("reference", frame_count))


def test_segmentation_matches_reference(shared_directory, reference):
    path = shared_directory / "weights" / PRETRAINED_FILES["segmentation"].file_name
    window = reference["samples"][None, None]
    session = create_backend(Settings()).load_file(ModelFile(path, input_shape=window.shape))
    assert_close(session(window)[0][0], reference["segmentation"])
