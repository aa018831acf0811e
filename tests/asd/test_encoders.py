"""Chunked and batched encoding equals a single pass, wherever the chunk boundaries fall."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from python_speech_features import mfcc

from asdtool import Annotator
from asdtool.asd.audio_encoder import AudioEncoder
from asdtool.asd.config import DEFAULT_ASD_CONFIG
from asdtool.asd.crops import resize_crops
from asdtool.asd.heads import compute_windowed_logits
from asdtool.asd.lip_encoder import CropChunk, CropChunker
from asdtool.media.waveform import Waveform
from asdtool.models.checkpoints import get_bundled_checkpoint
from asdtool.utils.arrays import pad_to_bucket, split_range
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore


@pytest.fixture(scope="module", params=["asd", "sync"])
def model(request):
    models = Annotator(model="mini", precision="f32").loaded_models
    return models.sync_model if request.param == "sync" else models.asd_models[0]


@pytest.mark.parametrize("side", [17, 56, 80])
def test_resize_crops_matches_resizing_each_crop(side):
    crops = np.random.default_rng(side).integers(0, 255, (118, 112, 112), np.uint8)
    expected = [cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA) for crop in crops]
    assert np.abs(resize_crops(crops, side).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("length", [1, 218, 219, 440])
def test_chunked_lip_embeddings_match_single_pass(model, length):
    crops = np.random.default_rng(length).integers(0, 255, (length, 56, 56), np.uint8)
    chunks = []
    chunker = CropChunker(chunks.append)
    for timestep, crop in enumerate(crops, start=7):
        chunker.add_crops(timestep, {"mouth": crop})
    chunker.flush()
    assert [*chunk.output_timesteps for chunk in chunks] == list(range(7, 7 + length))
    embeddings = np.vstack(
        [chunk.encode_timesteps(model, chunk.output_timesteps) for chunk in chunks]
    )
    # The last chunk is mirror-padded to a bucket length, so the single pass needs the same padding.
    last_crops = chunks[-1].crops["mouth"]
    padded_crops = pad_to_bucket(last_crops, DEFAULT_ASD_CONFIG.lip_encoder.bucket_lengths)
    full_input = np.vstack([crops, padded_crops[len(last_crops) :]])
    np.testing.assert_allclose(embeddings, model.visual(full_input[None])[0][0, :length], atol=1e-4)


def test_lip_encoder_uses_few_input_lengths_with_little_padding():
    input_lengths = []

    def record_input(crops):
        input_lengths.append(crops.shape[1])
        return [np.zeros((*crops.shape[:2], 1))]

    fake_model = SimpleNamespace(
        visual=record_input,
        motion_mode=None,
        input_size=56,
        crop_type="mouth",
        checkpoint=get_bundled_checkpoint("mini"),
    )
    track_lengths = range(1, DEFAULT_ASD_CONFIG.lip_encoder.chunk_timesteps + 1)
    for length in track_lengths:
        chunk = CropChunk(0, {"mouth": np.zeros((length, 56, 56), np.uint8)}, range(length))
        assert len(chunk.encode_timesteps(fake_model, range(length))) == length
    assert len(set(input_lengths)) <= 16
    assert sum(input_lengths) < 1.15 * sum(track_lengths)


def test_chunked_mfcc_and_audio_embeddings_match_single_pass(model):
    length = 2 * DEFAULT_ASD_CONFIG.audio_encoder.chunk_timesteps + 20
    samples = np.random.default_rng(0).normal(0, 0.1, length * 640 + 240).astype(np.float32)
    with TemporaryStore() as store:
        waveform = Waveform(DiskBackedArray(store, 1), level=0.1)
        waveform.samples.write(0, samples)
        encoder = AudioEncoder(waveform, length, {"key": model}, store)
        for timesteps in reversed(split_range(0, length, 23)):
            encoder.encode_around("key", timesteps)
        coefficients = encoder.mfcc.read(0, 4 * length)
        embeddings = encoder.embeddings["key"].read(0, length)
    np.testing.assert_allclose(coefficients, mfcc(samples * 32_768, numcep=26), atol=1e-3)
    np.testing.assert_allclose(embeddings, model.audio(coefficients[None])[0][0], atol=1e-4)


@pytest.mark.parametrize("length", [1, 49, 126, 750, 751, 1620])
def test_windowed_logits_cover_every_timestep_with_short_windows(length):
    def run_identity_head(windows):
        assert windows.shape[1] <= 125
        return [windows[..., 0]]

    def read_timesteps(start, stop):
        return np.arange(start, stop, dtype=float)[:, None]

    logits = compute_windowed_logits(run_identity_head, read_timesteps, 5, 5 + length)
    np.testing.assert_allclose(logits, np.arange(5, 5 + length))
