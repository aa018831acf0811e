"""Matching labelled tracks and panel speakers to the faces of a result."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest
from support.label_samples import UNMATCHED_BOX, format_ava_rows, write_file
from support.result_samples import make_face, make_result

from asdtool.datasets.labeled_tracks import read_labeled_tracks
from asdtool.datasets.panels import Panel, PanelSpeaker
from asdtool.evaluation.matching import match_tracks, score_panel
from asdtool.formats.registry import FORMATS


def match_label_rows(directory, result, rows):
    return match_tracks(result, read_labeled_tracks(write_file(directory / "labels.csv", rows)))


def replace_boxes(result, *boxes):
    """Give each track of `result` one constant box."""
    tracks = [
        replace(track, boxes=np.tile(np.array(box, float), (len(track.scores), 1)))
        for track, box in zip(result.tracks, boxes, strict=True)
    ]
    return replace(result, tracks=tracks)


def make_panel_speaker(name, box, frame_indices, speaking, is_in_mean=True):
    boxes = np.tile(box, (len(frame_indices), 1))
    return PanelSpeaker(name, frame_indices, boxes, speaking, is_in_mean)


def test_match_tracks_counts_unmatched_face_as_silent(tmp_path):
    result = make_result(make_face("a", 0, 2, (0, 1)))
    rows = format_ava_rows("talk", 0, 3, (0, 1))
    rows += format_ava_rows("talk", 0, 1, (0, 1), box=UNMATCHED_BOX, entity_index=1)
    faces = match_label_rows(tmp_path, result, rows)
    assert faces.scores.tolist() == [0.9] * 25 + [0.1] * 25 + [0] * 50
    metrics = faces.compute_metrics()
    assert (metrics["found"], metrics["f1"]) == (50, pytest.approx(200 / 3))
    face_counts = {
        title: {name: bin_metrics["faces"] for name, bin_metrics in bins.items()}
        for title, bins in faces.compute_breakdowns().items()
    }
    assert face_counts == {
        "by_faces_per_frame": {"1": 50, "2": 50},
        "by_face_width": {"64 to 128 px": 75, "over 128 px": 25},
        "by_track_length": {"1 to 2 s": 25, "2 to 4 s": 75},
    }


def test_match_tracks_gives_zero_f1_for_result_without_faces(tmp_path):
    faces = match_label_rows(tmp_path, make_result(), format_ava_rows("talk", 0, 1, (0, 1)))
    assert faces.compute_metrics()["f1"] == 0


def test_match_tracks_ignores_labels_outside_requested_range(tmp_path):
    result = make_result(make_face("a", 2, 4))
    result = replace(result, settings=replace(result.settings, start=2, end=4))
    metrics = match_label_rows(tmp_path, result, format_ava_rows("talk", 0, 9)).compute_metrics()
    assert (metrics["faces"], metrics["found"]) == (50, 100)


def test_match_tracks_matches_labels_between_frames_at_low_frame_rate(tmp_path):
    result = make_result(make_face("a", 0, 2))
    result = replace(
        result, frame_times=result.frame_times * 5, source=replace(result.source, frame_rate=5)
    )
    assert match_label_rows(tmp_path, result, format_ava_rows("talk", 0, 9)).is_matched.all()


@pytest.mark.parametrize("seed", range(3))
def test_match_tracks_agrees_with_independent_scorer(tmp_path, shared_directory, seed):
    spec = importlib.util.spec_from_file_location("score", shared_directory / "tools/score.py")
    scorer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scorer)
    video = shared_directory / "clips/labelled/meetings/00001.mp4"
    label_path, rng = video.with_suffix(".csv"), np.random.default_rng(seed)
    labeled_tracks = read_labeled_tracks(label_path)

    result = make_result(*(make_face("a", start, 22) for start in (0, 2, 3, 1, 0, 5)), seconds=25)
    noisy_tracks = []
    for track, labeled in zip(result.tracks, labeled_tracks * 2, strict=True):
        frames, frame_count = slice(track.first_frame, track.end_frame), len(track.scores)
        boxes = labeled.to_pixel_boxes(1280, 720)[frames] + rng.normal(0, 25, (frame_count, 1))
        scores = 0.3 * labeled.speaking[frames] + 0.7 * rng.random(frame_count)
        noisy_tracks.append(replace(track, boxes=boxes.round(1), scores=scores.round(2)))
    source = replace(result.source, width=1280, height=720)
    result = replace(result, tracks=noisy_tracks, source=source)
    FORMATS["csv"].write(result, tmp_path / "predictions.csv")

    expected = scorer.figures(scorer.match(video, label_path, tmp_path / "predictions.csv"))
    actual = match_tracks(result, labeled_tracks).compute_metrics()
    assert 50 < expected["found"] < 90
    assert {name: actual[name.lower()] for name in expected} == pytest.approx(expected)


def test_score_panel_scales_columbia_labels_and_excludes_one_speaker_from_mean():
    result = make_result(make_face("a", 0, 10, (0, 5)), make_face("b", 0, 10, (0, 10)))
    result = replace_boxes(result, (100, 100, 160, 180), (400, 100, 460, 180))
    frame_indices = np.arange(0, 300, 30)  # 1.001 s apart
    speaking = frame_indices < 150
    speakers = [
        make_panel_speaker("bell", (40, 40, 100, 100), frame_indices, speaking),
        make_panel_speaker("boll", (190, 40, 250, 100), frame_indices, speaking),
        make_panel_speaker("abbas", (0, 0, 20, 20), frame_indices, speaking, is_in_mean=False),
    ]
    panel_metrics = score_panel(result, Panel("Columbia", speakers, 29.97, 2))
    f1_scores = [metrics["f1"] for metrics in panel_metrics["by_speaker"].values()]
    assert f1_scores == pytest.approx([100, 200 / 3, 0])
    assert panel_metrics["mean_f1"] == pytest.approx(250 / 3)


def test_score_panel_selects_most_central_face_in_body_box():
    result = make_result(make_face("neighbour", 0, 2, (0, 2)), make_face("panelist", 0, 2, (0, 1)))
    result = replace_boxes(result, (100, 100, 140, 140), (180, 100, 220, 140))
    frame_indices = np.arange(50)
    speaker = make_panel_speaker("P1", (90, 90, 300, 300), frame_indices, frame_indices < 25)
    assert score_panel(result, Panel("RealVAD", [speaker], None, 1))["mean_f1"] == 100
