"""The LR-ASD paper's protocol: its clips, its MFCCs, its scores and the model's cost."""

import numpy as np
import pytest
import torch
from support.label_samples import add_preprocessed_track, format_ava_rows, write_file
from support.synthetic_media import SyntheticAudio, SyntheticVideo, make_beeps, write_media_file

from asdtool.config import Settings
from asdtool.datasets.preprocessed_ava import read_preprocessed_ava
from asdtool.errors import InputError
from asdtool.evaluation import clips
from asdtool.evaluation.clips import LabeledClip, extract_video_clips, read_preprocessed_clips
from asdtool.evaluation.metrics import compute_model_cost
from asdtool.evaluation.paper_protocol import PaperScorer, compute_clip_mfcc
from asdtool.models.architectures.serialization import build_network, load_network, save_network
from asdtool.models.checkpoints import read_checkpoint
from asdtool.models.metadata import ArchitectureConfig, CheckpointMetadata
from asdtool.pipeline.label_pairing import pair_labels

CPU_SETTINGS = Settings(device="cpu")


def create_random_checkpoint(directory, architecture):
    torch.manual_seed(0)
    metadata = CheckpointMetadata(shape=architecture)
    network = build_network(metadata)
    for parameter in network.parameters():  # so that the scores depend measurably on the input
        parameter.data *= 2.5
    save_network(network, metadata, directory / "random.safetensors")
    return read_checkpoint(directory / "random.safetensors")


def test_model_cost_of_default_architecture_matches_paper(tmp_path):
    cost = compute_model_cost([create_random_checkpoint(tmp_path, ArchitectureConfig())])
    assert cost["parameters"] == 836_640 + 2 * 258  # including both heads
    assert cost["flops"] == pytest.approx(0.51e9, rel=0.03)


@pytest.mark.parametrize("input_length", [120, 70, 7, 1])
def test_score_clip_equals_one_forward_pass_per_chunk(tmp_path, input_length):
    architecture = ArchitectureConfig(widths=(4, 8, 8), input_size=16)
    checkpoint = create_random_checkpoint(tmp_path, architecture)
    rng, frame_count = np.random.default_rng(0), 120
    network_crops = rng.integers(0, 255, (frame_count, 16, 16))
    crops = network_crops.repeat(7, axis=1).repeat(7, axis=2).astype(np.uint8)
    samples = rng.normal(0, 0.1, 16_000 * (frame_count - 1) // 30)
    zeros = np.zeros(frame_count)
    clip = LabeledClip(np.arange(frame_count) / 30, 30, zeros, zeros, crops, samples)
    _, scores = PaperScorer(checkpoint, CPU_SETTINGS).score_clip(clip, [input_length])

    network = load_network(checkpoint.path)
    crop_chunks = torch.tensor(network_crops).float()[None].split(input_length, dim=1)
    mfcc = torch.tensor(compute_clip_mfcc(samples, frame_count, 30)).float()
    chunks = zip(crop_chunks, mfcc[None].split(4 * input_length, dim=1), strict=True)
    with torch.no_grad():
        logits = torch.cat([network(*chunk)[0][0] for chunk in chunks])
    assert scores.std() > 1e-3
    np.testing.assert_allclose(scores, logits.softmax(1)[:, 1], atol=1e-5)


def test_clip_mfcc_follows_frame_rate_and_wraps_around():
    mfcc = compute_clip_mfcc(make_beeps(2, [(1, 1.5)]), frame_count=61, frame_rate=30)
    loud_indices = np.flatnonzero(mfcc[:, 0] > 0)
    assert mfcc.shape == (244, 13)
    assert (loud_indices[0], loud_indices[-1]) == pytest.approx((4 * 30, 4 * 45), abs=2)
    np.testing.assert_array_equal(mfcc[239:], mfcc[:5])
    assert compute_clip_mfcc(np.zeros(0), frame_count=1, frame_rate=10).shape == (4, 13)


def test_video_clips_contain_labeled_box_and_its_audio(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "MAX_CLIP_FRAMES", 20)
    images = np.zeros((75, 64, 128, 3), np.uint8)
    images[:, :, 64:] = 3 * np.arange(75)[:, None, None, None]
    audio = SyntheticAudio(make_beeps(3, [(2, 3)], amplitude=0.01), codec="pcm_s16le")
    video = write_media_file(tmp_path / "talk.mkv", SyntheticVideo(images), audio)
    right_box = (0.6, 0.25, 1.2, 0.75)
    rows = format_ava_rows("talk", 0, 0.4, box=right_box)
    rows += format_ava_rows("talk", 2, 3, (2, 2.4), box=right_box)
    write_file(tmp_path / "talk.csv", rows + format_ava_rows("talk", 0, 0.2, entity_index=1))

    early, late, remainder, other_track = extract_video_clips(*pair_labels([video]))
    assert [len(clip.times) for clip in (early, late, remainder, other_track)] == [10, 20, 5, 5]
    np.testing.assert_allclose(late.crops.mean(axis=(1, 2)), 3 * np.arange(50, 70), atol=1.4)
    assert other_track.crops.max() < 3
    assert (late.speaking.sum(), late.widths[0], late.frame_rate) == (10, 52, pytest.approx(25))
    assert len(late.samples) == pytest.approx(19 * 640, abs=1)
    assert (early.samples.max(), late.samples.max()) == pytest.approx((0, 0.01), abs=1e-3)


def test_video_clips_reject_video_without_audio(tmp_path):
    images = np.zeros((5, 64, 64, 3), np.uint8)
    video = write_media_file(tmp_path / "talk.mkv", SyntheticVideo(images))
    write_file(tmp_path / "talk.csv", format_ava_rows("talk", 0, 0.2))
    with pytest.raises(InputError, match="no audio"):
        list(extract_video_clips(*pair_labels([video])))


def test_preprocessed_clips_split_long_track_with_its_audio(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "MAX_CLIP_FRAMES", 4)
    faces, samples = np.zeros((6, 9, 7), np.uint8), np.arange(5 * 640)
    add_preprocessed_track(tmp_path, "abcdefghijk_1:1", faces, [0] * 6, samples)
    first, second = read_preprocessed_clips(read_preprocessed_ava(tmp_path, "val"))
    assert (len(first.crops), second.widths.tolist()) == (4, [7, 7])
    np.testing.assert_array_equal(first.samples * 32768, samples[: 4 * 640])
    np.testing.assert_array_equal(second.samples * 32768, samples[4 * 640 :])


def test_score_clip_matches_reference_implementation(shared_directory):
    reference = np.load(shared_directory / "reference/lr-asd.npz")
    indices = np.arange(100)
    clip = LabeledClip(
        indices / 25, 25, indices, indices, reference["face_crops"], reference["samples"] / 32768
    )
    checkpoint = read_checkpoint(shared_directory / "weights/pretrain_AVA.model")
    (scores,) = PaperScorer(checkpoint, CPU_SETTINGS).score_clip(clip)
    expected = torch.tensor(reference["ava_logits"]).softmax(1)[:, 1]
    np.testing.assert_allclose(scores, expected, atol=1e-4)
