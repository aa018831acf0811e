"""The planned views of a reframed video: their timing, people and crop windows."""

from dataclasses import replace

import numpy as np
import pytest
from support.result_samples import make_face, make_result

from asdtool.rendering.clip_planning import ClipFilter, plan_clips
from asdtool.rendering.reframing.layout import FrameLayout, SampledFrame
from asdtool.rendering.reframing.views import plan_views
from asdtool.result import Shot
from asdtool.utils.boxes import compute_centers

OUTPUT_SIZE = (270, 480)
FRAME_RANGE = range(500)


@pytest.fixture(autouse=True)
def uniform_layout(monkeypatch):
    """Give every view a layout without bars or tiles, so that no video is decoded."""
    layout = FrameLayout([SampledFrame(np.full((36, 64, 3), 110, np.uint8))], 640, 360)
    monkeypatch.setattr(
        "asdtool.rendering.reframing.views.detect_layouts", lambda _, views: [layout] * len(views)
    )


def set_face_positions(result, *centers_x, shots=None, side=60):
    """Give each track a square box around its x coordinate, which is a scalar or one per frame."""
    shots = shots or [0] * len(centers_x)
    tracks = [
        replace(
            track,
            shot=shot,
            boxes=np.broadcast_to(center_x, len(track.scores))[:, None] * [1, 0, 1, 0]
            + [-side / 2, 90, side / 2, 90 + side],
        )
        for track, center_x, shot in zip(result.tracks, centers_x, shots, strict=True)
    ]
    return replace(result, tracks=tracks)


def plan_all_views(result, output_size=OUTPUT_SIZE, people=()):
    return list(plan_views(result, output_size, range(len(result.frame_times)), people))


def summarize_views(result, **options):
    """Return each view's start in seconds, followed by the people of each of its panes."""
    return [
        (view.frame_range.start / 25, *(pane.people for pane in view.panes))
        for view in plan_all_views(result, **options)
    ]


def plan_windows(result, **options):
    """Return the (frames, 4) windows of the first pane."""
    return np.concatenate([view.panes[0].windows for view in plan_all_views(result, **options)])


def make_monologue():
    return make_result(make_face("A", 0, 20, (0, 20)))


def test_view_cuts_shortly_before_new_speaker_and_splits_screen_during_overlap():
    result = make_result(make_face("A", 0, 20, (2, 8), (12, 20)), make_face("B", 0, 20, (9, 15)))
    result = set_face_positions(result, 500, 150)
    assert summarize_views(result) == [
        (0, ("A",)),
        (pytest.approx(8.8, abs=0.05), ("B",)),
        (12, ("B",), ("A",)),
        (15, ("A",)),
    ]
    assert summarize_views(result, people=["B"]) == [(0, ("B",))]


def test_window_frames_head_and_shoulders_with_headroom():
    x1, y1, x2, y2 = plan_windows(set_face_positions(make_monologue(), 300))[0]
    assert (x1 + x2) / 2 == pytest.approx(300)
    assert 2.5 < (y2 - y1) / 60 < 5
    assert 0.1 < (90 - y1) / (y2 - y1) < 0.3


@pytest.mark.parametrize(
    ("output_size", "window_height"), [(OUTPUT_SIZE, 120), ((540, 960), 240), ((1080, 1920), 360)]
)
def test_upscaling_is_limited_to_four_times_when_source_allows(output_size, window_height):
    result = set_face_positions(make_monologue(), 300, side=12)
    windows = plan_windows(result, output_size=output_size)
    assert windows[:, 3] - windows[:, 1] == pytest.approx(window_height)


def test_window_ignores_oscillation_and_follows_linear_motion():
    result, times = make_monologue(), np.arange(500) / 25
    oscillating = set_face_positions(result, 300 + 15 * np.sin(3 * times))
    assert np.ptp(plan_windows(oscillating), axis=0).max() < 0.01
    face_x = 110 + 20 * times
    window_x = compute_centers(plan_windows(set_face_positions(result, face_x)))[:, 0]
    assert abs(window_x - face_x).max() < 45
    assert np.diff(window_x).min() > -1e-6 and abs(np.diff(window_x, 2)).max() < 0.2


def test_reacquired_face_causes_no_cut():
    result = make_result(make_face("A", 0, 8, (0, 8)), make_face("C", 8.4, 20, (9, 20)))
    assert len(plan_all_views(set_face_positions(result, 300, 305))) == 1


def test_chunk_boundaries_neither_add_nor_remove_cuts():
    first_face = make_face("A", 0, 400, (2, 10), (181, 182.5), (300, 400))
    result = make_result(first_face, make_face("B", 0, 400, (183, 190)), seconds=400)
    assert summarize_views(set_face_positions(result, 150, 500)) == [
        (0, ("A",)),
        (pytest.approx(182.8, abs=0.05), ("B",)),
        (pytest.approx(299.8, abs=0.05), ("A",)),
    ]


def test_window_jumps_at_shot_boundary_and_is_centered_without_faces():
    result = make_result(make_face("A", 0, 8, (0, 8)), make_face("A", 8, 12, (8, 12)))
    result = replace(result, shots=[Shot(0, 200), Shot(200, 100), Shot(300, 200)])
    windows = plan_windows(set_face_positions(result, 150, 500, shots=[0, 1]))
    assert compute_centers(windows)[:, 0] == pytest.approx([150] * 200 + [500] * 100 + [320] * 200)


@pytest.mark.parametrize("seed", range(10))
def test_views_last_one_second_and_windows_contain_faces_within_frame(seed):
    rng = np.random.default_rng(seed)
    face_times = np.sort(rng.choice(500, (5, 4)), axis=1) / 25 + [0, 0, 0, 0.04]
    faces = [
        make_face(f"P{index}", start, end, (speech_start, speech_end))
        for index, (start, speech_start, speech_end, end) in enumerate(face_times)
    ]
    result = make_result(*faces)
    random_walks = [
        rng.uniform(100, 540) + rng.normal(0, 1, len(track.scores)).cumsum()
        for track in result.tracks
    ]
    result = set_face_positions(result, *random_walks, side=rng.uniform(20, 110))
    views = plan_all_views(result)
    assert [*view.frame_range for view in views] == list(FRAME_RANGE)
    assert min(len(view.frame_range) for view in views) >= 25
    all_windows = [clip.windows for clip in plan_clips(result, ClipFilter(), FRAME_RANGE)]
    for view in views:
        for pane in view.panes:
            all_windows.append(pane.windows)
            for track in (track for track in result.tracks if track.person in pane.people):
                frames = np.intersect1d(view.frame_range, range(track.first_frame, track.end_frame))
                windows = pane.windows[frames - view.frame_range.start]
                margins = (track.boxes[frames - track.first_frame] - windows) * [1, 1, -1, -1]
                assert (margins > -1e-6).all()
    windows = np.concatenate(all_windows).round(6)
    assert (windows >= 0).all() and (windows[:, 2:] <= (640, 360)).all()
