"""Simulating conversations, and fitting fusion on labelled features."""

from itertools import pairwise

import numpy as np
import pytest
from support.example_video import decode_video, read_excerpt, write_test_video
from support.synthetic_features import make_inputs, make_speech, make_track

from asdtool.fusion.assignment import KnownCounts, assign_speakers
from asdtool.fusion.config import FusionParameters
from asdtool.fusion.features import STEP_TIMESTEPS
from asdtool.timebase import SAMPLE_RATE, SAMPLES_PER_TIMESTEP, TIMESTEPS_PER_SECOND
from asdtool.training.fusion.examples import Example
from asdtool.training.fusion.fitting import FittingConfig, fit_fusion
from asdtool.training.fusion.scheduling import TurnTaking, schedule_utterances
from asdtool.training.fusion.simulation import CONVERSATION_KINDS, simulate_conversation
from asdtool.training.fusion.sources import SourceClip, prepare_talker

CLIP_TIMESTEPS, PAUSE_TIMESTEPS, SIDE = 50, 10, 32


@pytest.fixture
def clips(tmp_path):
    """Seven people, each of whom is white and plays a tone of their own while speaking."""
    is_speech = np.arange(CLIP_TIMESTEPS) >= PAUSE_TIMESTEPS
    images = np.broadcast_to(255 * is_speech[:, None, None, None], (CLIP_TIMESTEPS, SIDE, SIDE, 3))
    np.save(tmp_path / "images.npy", images.astype(np.uint8))
    times = (
        np.arange(CLIP_TIMESTEPS * SAMPLES_PER_TIMESTEP).reshape(CLIP_TIMESTEPS, -1) / SAMPLE_RATE
    )
    return [
        SourceClip(
            person=str(index),
            images_path=tmp_path / "images.npy",
            timesteps=range(CLIP_TIMESTEPS),
            samples=0.3 * np.sin(2 * np.pi * (1500 + 200 * index) * times) * is_speech[:, None],
            is_speech=is_speech & (index < 6),
            boxes=np.tile([10.0, 10, 22, 22], (CLIP_TIMESTEPS, 1, 1)),
            face_embedding=np.ones(1),
        )
        for index in range(7)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_schedule_never_reuses_source_or_overlaps_speaker_with_themselves(clips, seed):
    speakers = [clips[:2], clips[2:5], clips[5:6]]
    style = TurnTaking(gap_seconds=(-1, 0.3), backchannel_probability=1)
    utterances = schedule_utterances(speakers, style, np.random.default_rng(seed))
    used = [(item.clip.person, timestep) for item in utterances for timestep in item.source]
    assert len(used) == len(set(used)) > 0
    for speaker in range(3):
        turns = [item for item in utterances if item.speaker == speaker]
        assert all(first.stop <= second.start for first, second in pairwise(turns))


@pytest.mark.parametrize("kind", ["gallery", "interview", "snippet"])
def test_simulated_labels_match_audio_and_video(clips, tmp_path, kind):
    path = tmp_path / f"{kind}.mp4"
    rng = np.random.default_rng(1)
    labels = simulate_conversation(path, CONVERSATION_KINDS[kind], clips[:2], clips, rng)
    images, samples = decode_video(path)
    assert len(images) == labels.is_speaking.shape[1]
    levels = samples[: len(images) * SAMPLES_PER_TIMESTEP].reshape(len(images), -1).std(axis=1)
    assert np.mean((levels > levels.max() / 3) == labels.is_speaking.any(axis=0)) > 0.85
    is_white = []
    for face in labels.faces:
        if labels.is_speaking[face.person, face.timestep]:
            x1, y1, x2, _ = face.box_xyxy.astype(int)
            is_white.append(images[face.timestep][y1, (x1 + x2) // 2].min() > 200)
    assert np.mean(is_white) > 0.85
    assert (0 in {face.person for face in labels.faces}) == (kind != "interview")


def test_prepare_talker_crops_main_face_and_labels_its_speech(bundled_annotator, tmp_path):
    video = write_test_video(tmp_path / "talker.mp4", *read_excerpt(9, 3))
    clip = prepare_talker(video, tmp_path / "images.npy", bundled_annotator.loaded_models)
    assert len(clip.load_images()) == len(clip.samples) == len(clip.is_speech) == len(clip)
    np.testing.assert_allclose(np.median(clip.boxes[:, 0].mean(axis=1)), 128, atol=3)
    levels = clip.samples.std(axis=1)
    assert clip.is_speech[levels > levels.max() / 2].all()


def make_example(rng):
    """Two visible people and one off-screen person speak in turns of 2 s."""
    speaker_ids = np.repeat(rng.integers(3, size=5), 2)
    is_speaking = np.arange(3)[:, None] == speaker_ids
    tracks = [make_track(index, 0, is_speaking[index]) for index in range(2)]
    inputs = make_inputs(tracks, make_speech(speaker_ids.tolist(), rng), [(0, 1)])
    is_speaking = np.repeat(is_speaking, TIMESTEPS_PER_SECOND, axis=1)
    return Example(inputs, is_speaking, np.arange(2), np.zeros_like(is_speaking))


def test_fit_fusion_learns_speakers_reproducibly_and_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    *examples, held_out = (make_example(rng) for _ in range(13))
    config = FittingConfig(copy_count=1, activity_width=8, blocks_per_batch=1)
    paths = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    for path in paths:
        fit_fusion(examples, np.random.default_rng(0), config).save_file(path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    parameters = FusionParameters.load_file(paths[0])
    activity = assign_speakers(held_out.inputs, parameters, KnownCounts()).activity
    for person_id in range(2):
        expected = held_out.is_speaking[person_id, ::STEP_TIMESTEPS]
        assert np.mean((activity.speaker_ids == person_id).any(axis=1) == expected) > 0.9
