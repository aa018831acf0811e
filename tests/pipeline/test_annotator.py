"""The whole pipeline, with both model sets, on videos whose labels are known."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.signal import resample_poly
from support.example_video import (
    EXAMPLE_TURNS,
    EXAMPLE_VIDEO,
    SAMPLE_RATE,
    compute_speaking_fraction,
    decode_video,
    delay_samples,
    get_reference_speaking_mask,
    read_excerpt,
    write_test_video,
)

from asdtool import Annotator, AsdError, annotate
from asdtool.formats.registry import FORMATS


@pytest.fixture(scope="module")
def example_result(any_annotator):
    return any_annotator.annotate(EXAMPLE_VIDEO)


def compute_accuracy(result):
    is_correct = [
        result.speaking(track) == get_reference_speaking_mask(track.person, result.times(track))
        for track in result.tracks
    ]
    return np.concatenate(is_correct).mean()


def test_annotate_finds_two_people_in_four_shots_of_example(example_result):
    assert example_result.people == ["person_1", "person_2"]
    assert [track.shot for track in example_result.tracks] == [0, 0, 1, 2, 3, 3]
    for track in example_result.tracks:
        shot = example_result.shots[track.shot]
        assert (track.first_frame, len(track.scores)) == (shot.first_frame, shot.frame_count)


def test_annotate_assigns_each_turn_of_example_to_correct_face(example_result):
    assert compute_accuracy(example_result) >= 0.9
    assert [turn.person for turn in example_result.turns] == [turn.person for turn in EXAMPLE_TURNS]
    assert abs(example_result.sync.offset_seconds) <= 0.08


@pytest.mark.parametrize("noise_level", [0, 0.01])
def test_annotate_scores_moving_lips_as_silent_without_speech(any_annotator, tmp_path, noise_level):
    images, samples = read_excerpt(0.5, 3)
    noise = np.random.default_rng(0).normal(0, noise_level, len(samples))
    result = any_annotator.annotate(write_test_video(tmp_path / "a.mp4", images, noise))
    assert len(result.tracks) == 2
    assert compute_speaking_fraction(result) == 0
    assert any("--visual-only" in warning for warning in result.warnings)


def test_annotate_detects_single_short_word(any_annotator, tmp_path):
    images, samples = read_excerpt(9.04, 0.44)
    images = [images[0]] * 25 + images + [images[0]] * 25
    path = write_test_video(tmp_path / "a.mp4", images, np.pad(samples, SAMPLE_RATE))
    (turn,) = any_annotator.annotate(path).turns
    assert turn.person == "person_1"
    assert turn.start < 1.2 < turn.end


@pytest.mark.parametrize("offset_seconds", [-0.6, 0.4])
def test_annotate_measures_and_corrects_av_offset(bundled_annotator, tmp_path, offset_seconds):
    images, samples = decode_video()
    delayed_samples = delay_samples(samples, offset_seconds)
    path = write_test_video(tmp_path / "a.mp4", images[:300], delayed_samples)
    result = bundled_annotator.annotate(path)
    assert result.sync.offset_seconds == pytest.approx(offset_seconds, abs=0.081)
    assert compute_accuracy(result) >= 0.85


def test_annotate_assigns_speech_to_synchronized_face_when_two_mouths_move(any_annotator, tmp_path):
    (left_images, samples), (right_images, _) = read_excerpt(0.4, 3), read_excerpt(4.8, 3)
    right_images = right_images[30:] + right_images[::-1] + right_images[:30]
    images = [
        np.hstack([left[:, :320], right[:, 320:]])
        for left, right in zip(left_images * 2, right_images, strict=True)
    ]
    path = write_test_video(tmp_path / "a.mp4", images, np.tile(samples, 2))
    result = any_annotator.annotate(path)
    synchronized, unsynchronized = result.tracks[:2]
    assert compute_speaking_fraction(result, synchronized) >= 0.8
    assert compute_speaking_fraction(result, unsynchronized) <= 0.15
    assert synchronized.sync_confidence > 0.8 > 0.3 > unsynchronized.sync_confidence


def test_annotate_identifies_known_and_new_speakers_in_black_frames(pretrained_annotator, tmp_path):
    images, samples = read_excerpt(0, 8.4)
    # Resampling lowers the pitch enough to simulate a third speaker.
    new_speaker = resample_poly(read_excerpt(9, 3.6)[1], 3, 2)[: 4 * SAMPLE_RATE]
    black_images = [np.zeros_like(images[0])] * (len(images) + 100)
    samples = np.hstack([samples, samples, new_speaker])
    path = write_test_video(tmp_path / "a.mp4", images + black_images, samples)
    turns = pretrained_annotator.annotate(path).turns
    for time, person in ((10.5, "person_1"), (15, "person_2"), (18, "offscreen_1")):
        (turn,) = (turn for turn in turns if turn.start <= time < turn.end)
        assert (turn.person, turn.seen) == (person, False)


def test_annotate_is_visual_only_without_audio_stream(any_annotator, tmp_path):
    result = any_annotator.annotate(write_test_video(tmp_path / "a.mp4", read_excerpt(0, 8)[0]))
    assert result.settings["visual_only"]
    assert "no audio" in result.warnings[0]
    assert compute_accuracy(result) >= 0.8


@pytest.mark.parametrize("face_height", [30, 1000])
def test_annotate_detects_tiny_and_frame_filling_faces_in_1080p(
    any_annotator, tmp_path, face_height
):
    scale = face_height / 200  # the face's height in the example's close-ups
    transform = np.array([[scale, 0, 1200 - 320 * scale], [0, scale, 540 - 175 * scale]])
    image = cv2.warpAffine(read_excerpt(9, 1)[0][0], transform, (1920, 1080), flags=cv2.INTER_CUBIC)
    (track,) = any_annotator.annotate(write_test_video(tmp_path / "a.mp4", [image] * 3)).tracks
    assert len(track.scores) == 3
    assert track.boxes[0, 3] - track.boxes[0, 1] == pytest.approx(face_height, rel=0.25)


def test_yaw_changes_sign_in_mirrored_video(pretrained_annotator, shared_directory, tmp_path):
    def compute_mean_yaws(name, images):
        result = pretrained_annotator.annotate(write_test_video(tmp_path / name, images))
        return [track.yaw.mean() for track in result.tracks]

    images, _ = read_excerpt(6, 0.4, shared_directory / "clips/labelled/meetings/00001.mp4")
    original_yaws = compute_mean_yaws("a.mp4", images)
    mirrored_yaws = compute_mean_yaws("b.mp4", [image[:, ::-1] for image in images])
    assert original_yaws[0] > 15  # the man on the left faces the others
    assert original_yaws == pytest.approx([-yaw for yaw in mirrored_yaws[::-1]], abs=15)


def test_boxes_option_replaces_face_detection(tmp_path):
    boxes_path = tmp_path / "boxes.csv"
    boxes_path.write_text("".join(f"{frame},face,7,105,110,215,250,0\n" for frame in range(25, 75)))
    (track,) = annotate(EXAMPLE_VIDEO, model="mini", boxes=boxes_path, end=4).tracks
    assert (track.first_frame, len(track.scores), track.yaw) == (25, 50, None)
    assert track.given_id.endswith("7")
    assert (track.boxes == [105, 110, 215, 250]).all()
    assert (track.scores > 0.5).mean() > 0.9


def test_enrolment_photo_names_matching_person(any_annotator, tmp_path):
    cv2.imwrite(str(tmp_path / "Grace H.JPG"), read_excerpt(13, 1)[0][0])
    result = Annotator(any_annotator.settings, names=tmp_path, end=1).annotate(EXAMPLE_VIDEO)
    assert result.people == ["person_1", "Grace H"]


@pytest.mark.parametrize(("time_seconds", "cause"), [(1, "several faces"), (None, "no face")])
def test_enrolment_rejects_photo_without_exactly_one_face(tmp_path, time_seconds, cause):
    image = read_excerpt(time_seconds, 1)[0][0] if time_seconds else np.zeros((99, 99, 3), np.uint8)
    cv2.imwrite(str(tmp_path / "Ada.png"), image)
    with pytest.raises(AsdError, match=f"Ada.png.*{cause}"):
        annotate(EXAMPLE_VIDEO, model="mini", names=tmp_path)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_torch_backend_matches_openvino_decisions(any_annotator, tmp_path, precision):
    path = write_test_video(tmp_path / "a.mp4", *read_excerpt(3, 3))
    torch_annotator = Annotator(any_annotator.settings, device="reference", precision=precision)
    openvino_result, torch_result = any_annotator.annotate(path), torch_annotator.annotate(path)
    track_pairs = zip(openvino_result.tracks, torch_result.tracks, strict=True)
    is_equal = [
        openvino_result.speaking(openvino_track) == torch_result.speaking(torch_track)
        for openvino_track, torch_track in track_pairs
    ]
    assert np.mean(is_equal) >= 0.98


@pytest.mark.parametrize("instruction_set", ["SSE41", "AVX2"])
def test_onednn_instruction_set_limit_does_not_change_turns(
    any_annotator, tmp_path, instruction_set
):
    path = write_test_video(tmp_path / "a.mp4", *read_excerpt(4.8, 2))
    program = f"import asdtool; print([t.person for t in asdtool.annotate({str(path)!r}).turns])"
    environment = os.environ | {
        "ONEDNN_MAX_CPU_ISA": instruction_set,
        "ASDTOOL_WEIGHTS": str(any_annotator.settings.weights_dir or tmp_path),
    }
    stdout = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert stdout == "['person_2']\n"


def test_warm_run_does_not_import_torch_or_write_to_home_directory(bundled_annotator, tmp_path):
    bundled_annotator.annotate(write_test_video(tmp_path / "a.mp4", *read_excerpt(0, 2)))
    (home_directory := tmp_path / "home").mkdir()
    program = "import sys, asdtool; asdtool.annotate('a.mp4'); assert 'torch' not in sys.modules"
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    environment["HOME"] = home_directory
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert not list(home_directory.iterdir())


def test_labelled_clips_meet_minimum_metrics(any_annotator, shared_directory, tmp_path):
    spec = importlib.util.spec_from_file_location("score", shared_directory / "tools/score.py")
    spec.loader.exec_module(score_tool := importlib.util.module_from_spec(spec))
    clips_directory = shared_directory / "clips/labelled"
    for video in clips_directory.rglob("*.mp[4g]"):
        FORMATS["csv"].write(any_annotator.annotate(video), tmp_path / f"{video.stem}.asd.csv")
    metrics = score_tool.figures(score_tool.score_folder(tmp_path, clips_directory)["all"])
    min_ap, min_f1 = (95.6, 90) if any_annotator.settings.model == "mini" else (97.5, 92)
    assert metrics["AP"] >= min_ap
    assert metrics["F1"] >= min_f1
    assert metrics["found"] >= 97


def test_python_examples_in_docs_run(monkeypatch, capsys):
    monkeypatch.chdir(EXAMPLE_VIDEO.parents[1])
    for code in re.findall(r"```python\n(.*?)```", Path("docs/python.md").read_text(), re.DOTALL):
        exec(code, {})
    assert "['person_1', 'person_2']\nmissing.mp4: no such file" in capsys.readouterr().out
