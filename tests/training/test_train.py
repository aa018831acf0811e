"""`asdtool train` on tiny data sets. In the synthetic ones, a flickering square is speaking."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.io import wavfile
from support.example_video import compute_speaking_fraction, read_excerpt, write_test_video

from asdtool import annotate
from asdtool.cli.main import main
from asdtool.evaluation.metrics import compute_roc_auc
from asdtool.models.architectures.serialization import load_network
from asdtool.models.metadata import read_metadata
from asdtool.training import trainer
from asdtool.training.tasks.classification import compute_average_recalls

GOLDEN = json.loads(Path(__file__).with_name("stored_keys_0.3.0.json").read_text())
TINY_OPTIONS = ["--widths", "8,8,16", "--input-size", "16", "--batch-frames", "50"]
TINY_OPTIONS += ["--threads", "1", "--learning-rate", "0.01"]


def make_square_video(seed, frame_count=100):
    """Return the images, the speaking mask and the audio samples of one synthetic video."""
    rng = np.random.default_rng(seed)
    speaking = np.roll(np.arange(frame_count) // 25 % 2 == 0, rng.integers(25))
    images = np.full((frame_count, 64, 64, 3), 120, np.uint8)
    for image, is_speaking in zip(images, speaking, strict=True):
        image[20:44, 20:44] = rng.integers(0, 255) if is_speaking else 120
    return images, speaking, read_excerpt(0.5, frame_count / 25)[1]


def run_train(*arguments):
    return CliRunner().invoke(main, ["train", *map(str, arguments)], catch_exceptions=False)


def read_epochs(run_directory):
    return json.loads((run_directory / "history.json").read_text())["epochs"]


def assert_same_weights(*run_directories):
    states = [load_network(path / "last.safetensors").state_dict() for path in run_directories]
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.fixture(scope="module")
def video_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("squares")
    for seed in range(5):
        images, speaking, samples = make_square_video(seed)
        write_test_video(directory / f"{seed}.mp4", images, samples)
        labels = np.where(speaking, "SPEAKING_AUDIBLE", "NOT_SPEAKING")
        rows = (
            f"{seed},{index / 25},0,0,1,1,{label},{seed}:0\n" for index, label in enumerate(labels)
        )
        (directory / f"{seed}.csv").write_text("".join(rows))
    return directory


@pytest.fixture(scope="module")
def finished_run(video_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    outcome = run_train(video_directory, "-o", directory, "--epochs", 12, *TINY_OPTIONS)
    assert outcome.stdout.endswith("best.safetensors\n")
    return directory


@pytest.fixture(scope="module")
def unlabeled_videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unlabeled")
    return [
        write_test_video(directory / f"{start}.mp4", *read_excerpt(start, 3))
        for start in (0.4, 4.8)
    ]


def test_train_converges_and_checkpoint_annotates(finished_run, video_directory, tmp_path):
    epochs = read_epochs(finished_run)
    assert epochs[-1]["training_loss"] < epochs[1]["training_loss"] / 2
    assert epochs[-1]["metric"] > 95
    assert cv2.imread(str(finished_run / "curves.png")) is not None
    images, speaking, samples = make_square_video(99)
    video = write_test_video(tmp_path / "new.mp4", images, samples)
    options = {"model": finished_run / "best.safetensors", "boxes": video_directory / "0.csv"}
    scores = np.concatenate([track.scores for track in annotate(video, **options).tracks])
    assert compute_roc_auc(speaking, scores) > 0.95
    # The flicker is not synchronized with the audio, so the sync model correctly suppresses it.
    # Only a visual-only analysis gives the checkpoint's own predictions.
    result = annotate(video, **options, visual_only=True)
    predictions = np.concatenate([result.speaking(track) for track in result.tracks])
    assert np.mean(predictions == speaking) >= 0.9


def test_run_directory_has_file_names_keys_and_identity_of_0_3_0(finished_run):
    state = torch.load(finished_run / "state.pt", weights_only=True)
    assert {
        "files": sorted(path.name for path in finished_run.iterdir()),
        "identity": state["identity"],
        "state_keys": list(state),
        "epoch_keys": list(state["history"][0]),
    } == GOLDEN["run"]


def test_killed_run_resumes_to_same_weights(finished_run, video_directory, tmp_path):
    arguments = [video_directory, "-o", tmp_path, "--epochs", "12", *TINY_OPTIONS]
    command = [sys.executable, "-m", "asdtool", "train", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Epoch 2/"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Resuming" in run_train(*arguments).stderr
    assert_same_weights(finished_run, tmp_path)


def test_run_interrupted_mid_epoch_resumes_to_same_weights(video_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_SAVE_INTERVAL_SECONDS", -1)
    arguments = [video_directory, "--epochs", 1, *TINY_OPTIONS]
    run_train(*arguments, "-o", tmp_path / "uninterrupted")
    save_state = trainer.Trainer._save_state

    def save_and_interrupt(self):
        save_state(self)
        if len(self._step_losses) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer.Trainer, "_save_state", save_and_interrupt)
    assert run_train(*arguments, "-o", tmp_path / "interrupted").exit_code == 1
    assert "step 2" in run_train(*arguments, "-o", tmp_path / "interrupted").stderr
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "interrupted")


def test_ablation_variants_train_on_preprocessed_ava(tmp_path):
    (tmp_path / "csv").mkdir()
    for seed, split in enumerate(["train", "val"]):
        images, speaking, samples = make_square_video(seed, 60)
        video_id = f"{split:_<11}"
        entity_id = f"{video_id}_0900_0960:1"
        image_directory = tmp_path / "clips_videos" / split / video_id / entity_id
        image_directory.mkdir(parents=True)
        for index, image in enumerate(images):
            cv2.imwrite(str(image_directory / f"{900 + index / 30:.2f}.jpg"), image)
        audio_path = tmp_path / "clips_audios" / split / video_id / f"{entity_id}.wav"
        audio_path.parent.mkdir(parents=True)
        wavfile.write(audio_path, 16_000, (samples * 32_000).astype(np.int16))
        row = f"{entity_id}\t60\t30.0\t{speaking.astype(int).tolist()}\t0\n"
        (tmp_path / "csv" / f"{split}_loader.csv").write_text(row)
    options = ["--epochs", 1, "--no-audio", "--forward-only", *TINY_OPTIONS]
    outcome = run_train(tmp_path, "-o", tmp_path / "run", *options)
    assert "Training on 2 s of faces, validating on 2 s" in outcome.stderr
    network = load_network(tmp_path / "run/best.safetensors")
    assert (network.audio, network.detector.gru.bidirectional) == (None, False)


@pytest.mark.parametrize(("task", "epoch_count"), [("distil", 16), ("sync", 40)])
def test_loss_decreases_on_unlabeled_videos(unlabeled_videos, tmp_path, task, epoch_count):
    options = ["--task", task, "--epochs", epoch_count, "--batch-frames", 64, "--threads", 1]
    assert run_train(*unlabeled_videos, "-o", tmp_path, *options).exit_code == 0
    untrained, *epochs = read_epochs(tmp_path)
    losses = [epoch["training_loss"] for epoch in epochs]
    assert np.mean(losses[-4:]) < 0.9 * np.mean(losses[:4])
    assert epochs[-1]["validation_loss"] < 0.95 * untrained["validation_loss"]
    weights = torch.load(tmp_path / "state.pt", weights_only=True)["weights"]
    assert [key for key in weights if not key.startswith("0.")] == GOLDEN["distiller_keys"]


@pytest.mark.parametrize(("task", "init"), [("distil", "mini"), ("sync", "sync")])
def test_train_fine_tunes_bundled_models(unlabeled_videos, tmp_path, task, init):
    options = ["--task", task, "--init", init, "--epochs", 2, "--batch-frames", 64]
    assert run_train(*unlabeled_videos, "-o", tmp_path, *options).exit_code == 0
    assert read_epochs(tmp_path)[-1]["metric"] > 60
    assert read_metadata(tmp_path / "best.safetensors").crop == "mouth"


def test_invalid_input_fails_before_training(video_directory, finished_run, tmp_path):
    (empty_directory := tmp_path / "empty").mkdir()
    (invalid_checkpoint := tmp_path / "invalid.model").write_text("invalid")
    (late_labels := tmp_path / "0.csv").write_text("0,900,0,0,1,1,SPEAKING_AUDIBLE,a\n")
    for arguments, expected_message in (
        ([empty_directory], "no video"),
        ([video_directory, "--labels", late_labels], "labels run to 900"),
        ([video_directory, "--init", invalid_checkpoint], "invalid.model: not an asdtool"),
        ([video_directory, "--init", "sync"], "a sync network"),
        ([video_directory / "0.mp4"], "needs two videos"),
        ([video_directory, "--widths", "3,4"], "three even numbers"),
    ):
        outcome = run_train(*arguments, "-o", tmp_path / "run")
        assert outcome.exit_code in (1, 2)
        assert expected_message in outcome.stderr
        assert not (tmp_path / "run/history.json").exists()
    outcome = run_train(video_directory, "-o", finished_run, "--seed", 1, *TINY_OPTIONS)
    assert "different data or options" in outcome.stderr


def test_frame_detector_trains_and_annotates(tmp_path):
    for name, start_seconds in (("a", 0.5), ("b", 2)):
        write_test_video(tmp_path / f"{name}.mp4", *read_excerpt(start_seconds, 1.2))
        rows = (
            f"{name},{index / 25},{x},0.3,{x + 0.18},0.7,{label},{x}\n"
            for index in range(30)
            for x, label in ((0.16, "SPEAKING_AUDIBLE"), (0.66, "NOT_SPEAKING"))
        )
        (tmp_path / f"{name}.csv").write_text("".join(rows))
    options = "--task frames --zoom aligned --motion stacked --augment mirror --augment homography"
    options += " --no-imagenet --input-size 32 --epochs 3 --batch-frames 20"
    outcome = run_train(tmp_path, "-o", tmp_path / "run", *options.split())
    result = annotate(tmp_path / "b.mp4", model=outcome.stdout.strip(), visual_only=True)
    assert [compute_speaking_fraction(result, track) for track in result.tracks] == [1, 0]


def test_classifier_learns_classes_from_directory_names(tmp_path):
    rng, class_names = np.random.default_rng(0), ["flickering", "still"]
    for class_name in class_names:
        (tmp_path / class_name).mkdir()
        for clip_index in range(8):
            images = np.full((10, 32, 32, 3), 120, np.uint8)
            intensities = rng.integers(0, 255, 10 if class_name == "flickering" else 1)
            images[:, 8:24, 8:24] = intensities[:, None, None, None]
            write_test_video(tmp_path / class_name / f"{clip_index}.mp4", images)
    options = ["--task", "classify", "--epochs", 40, *TINY_OPTIONS]
    assert "UAR 100.00, WAR 100.00" in run_train(tmp_path, "-o", tmp_path / "run", *options).stderr
    assert read_metadata(tmp_path / "run/best.safetensors").details["classes"] == class_names


def test_uar_weights_classes_equally_and_war_weights_clips_equally():
    assert compute_average_recalls(np.array([0, 0, 0, 1]), np.zeros(4)) == (0.5, 0.75)
