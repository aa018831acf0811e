"""Shot detection, resampling and tracking on synthetic frames, with a fake face detector."""

from collections import defaultdict
from copy import replace

import cv2
import numpy as np
import pytest
from scenedetect import AdaptiveDetector, FrameTimecode

from asdtool.media.frames import Frame
from asdtool.media.video_decoding import VideoReader
from asdtool.utils.boxes import compute_iou
from asdtool.vision.config import DEFAULT_VISION_CONFIG, ResamplingConfig, TrackingConfig
from asdtool.vision.detections import Detections
from asdtool.vision.shot_detection import detect_shot_boundaries
from asdtool.vision.streaming import resample_video
from asdtool.vision.tracking import track_faces

FACE_PIXELS = 30
CROWD_CORNERS = [(32 * column, 32 * row) for column in range(9) for row in range(8)]


def make_background(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 200, (5, 8, 3), np.uint8), (320, 180))


def generate_frames(images, times=None):
    for index, image in enumerate(images):
        frame = Frame.from_bgr(image)
        frame.index, frame.time_seconds = index, index / 25 if times is None else times[index]
        yield frame


class FakeDetector:
    """Reports a face at each top-left corner in `get_corners(frame_index)`."""

    min_face_pixels, track_init_threshold = 14, 0.7
    track_keep_threshold, clear_face_threshold = 0.6, 0.95

    def __init__(self, get_corners):
        self.get_corners = get_corners

    def detect_faces(self, frame, *_):
        corners = np.reshape(self.get_corners(frame.index), (-1, 2))
        boxes = np.hstack([corners, corners + FACE_PIXELS])
        return Detections.from_boxes(boxes, np.full(len(boxes), 0.9))

    def refine_boxes(self, frame, boxes_xyxy):
        faces = self.detect_faces(frame)
        max_ious = compute_iou(faces.boxes_xyxy[:, None], boxes_xyxy).max(axis=1, initial=0)
        return faces[max_ious > 0.2]

    verify_boxes = refine_boxes


def run_tracker(get_corners, frame_count=100, cut_index=None, config=DEFAULT_VISION_CONFIG):
    """Return each track as a mapping from timestep to the left edge of its box."""
    images = [
        make_background(cut_index is not None and index >= cut_index)
        for index in range(frame_count)
    ]
    for index, image in enumerate(images):
        for x, y in get_corners(index):
            image[y : y + FACE_PIXELS, x : x + FACE_PIXELS] = 255
    tracks, steps = defaultdict(dict), resample_video(generate_frames(images))
    for step, faces in track_faces(steps, FakeDetector(get_corners), config):
        for track_id, face in faces.items():
            tracks[track_id][step.timestep] = face.box_xyxy[0]
    return list(tracks.values())


def find_shot_starts(images):
    shot_frames = detect_shot_boundaries(generate_frames(images))
    return [shot_frame.frame.index for shot_frame in shot_frames if shot_frame.is_shot_start]


@pytest.mark.parametrize("cut_indices", [[1], [20], [39], [10, 14], [5, 20, 38]])
def test_shot_detection_finds_cuts_at_any_index(cut_indices):
    images = [make_background(np.searchsorted(cut_indices, index, "right")) for index in range(40)]
    assert find_shot_starts(images) == [0, *cut_indices]


def test_shot_detection_matches_pyscenedetect_on_edited_video(shared_directory):
    with VideoReader(shared_directory / "clips/edited/drama.mp4") as reader:
        outputs = [
            (shot_frame.thumbnail, shot_frame.is_shot_start)
            for shot_frame in detect_shot_boundaries(reader.read_frames(end_seconds=60))
        ]
    reference = AdaptiveDetector(min_scene_len=0, min_content_val=12, window_width=2)
    expected_cuts = [
        cut.frame_num
        for index, (thumbnail, _) in enumerate(outputs)
        for cut in reference.process_frame(FrameTimecode(index, 25.0), thumbnail)
    ]
    shot_starts = [index for index, (_, is_shot_start) in enumerate(outputs) if is_shot_start]
    assert len(expected_cuts) > 15
    assert shot_starts == [0, *expected_cuts]


def to_gray(image, contrast=1.0):
    return cv2.cvtColor(np.uint8(contrast * image[..., 1]), cv2.COLOR_GRAY2BGR)


@pytest.mark.parametrize(("contrast", "border_pixels"), [(1, 0), (0.25, 0), (0.35, 200)])
def test_shot_detection_finds_cuts_in_gray_or_dim_footage(contrast, border_pixels):
    images = [to_gray(make_background(index // 10) // 2 + 60, contrast) for index in range(30)]
    images = [np.pad(image, ((0, 0), (border_pixels,) * 2, (0, 0))) for image in images]
    assert find_shot_starts(images) == [0, 10, 20]


@pytest.mark.parametrize("disturbance", ["flicker", "dropped frames", "caption"])
def test_shot_detection_ignores_disturbance_in_gray_footage(disturbance):
    images = [to_gray(make_background(0), 1.25) for _ in range(20)]
    if disturbance == "flicker":
        images[10] = to_gray(images[10], 0.8)
    elif disturbance == "dropped frames":
        images = [np.roll(images[0], 4 * index, axis=1) for index in range(20) if index // 2 != 5]
    else:
        for image in images[10:]:
            image[150:170] = 0
    assert find_shot_starts(images) == [0]


@pytest.mark.parametrize("flash_frames", [1, 2, 4])
def test_shot_detection_ignores_flash(flash_frames):
    shot, white = [make_background(0)] * 15, np.full((180, 320, 3), 255, np.uint8)
    assert find_shot_starts(shot + [white] * flash_frames + shot) == [0]


@pytest.mark.parametrize("seed", range(5))
def test_resampling_gives_each_timestep_its_nearest_frame(seed):
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 3) + np.cumsum(rng.uniform(0.008, 0.095, 60))
    steps = list(resample_video(generate_frames([make_background(0)] * 60, times)))
    expected_timesteps = range(round(times[0] * 25), round(times[-1] * 25) + 1)
    assert [step.timestep for step in steps] == list(expected_timesteps)
    for step in steps:
        assert step.frame.index == np.abs(times - step.timestep / 25).argmin()


def test_vision_config_rejects_timestep_gaps_within_shot():
    with pytest.raises(ValueError, match=r"max_hold_seconds=1 must be at least"):
        replace(DEFAULT_VISION_CONFIG, resampling=ResamplingConfig(max_hold_seconds=1))


def test_tracker_bridges_short_occlusion_and_splits_at_long_one():
    (track,) = run_tracker(lambda index: [] if 41 <= index < 53 else [(index, 50)])
    assert list(track) == list(range(100))
    assert list(track.values()) == pytest.approx(list(range(100)), abs=0.01)
    first, second = run_tracker(lambda index: [] if 30 <= index < 70 else [(100, 50)])
    assert (max(first), min(second)) == pytest.approx((29, 70), abs=2)


def test_tracker_keeps_ids_of_crossing_faces():
    def get_corners(index):
        front_x, back_x = 50 + 2 * index, 250 - 2 * index
        return [(front_x, 50)] + [(back_x, 54)] * (abs(front_x - back_x) > 20)

    rightward, leftward = run_tracker(get_corners)
    assert (rightward[0], rightward[99], leftward[0], leftward[99]) == (50, 248, 250, 52)


def test_tracker_splits_at_cut_and_keeps_short_track():
    first, second = run_tracker(lambda _: [(100, 50)], frame_count=43, cut_index=40)
    assert (list(first), list(second)) == (list(range(40)), [40, 41, 42])


def test_tracker_drops_single_detection():
    assert run_tracker(lambda index: [(100, 50)] * (index == 0)) == []


def test_tracker_probes_faceless_video_at_growing_intervals():
    probed_indices = set()

    class ProbeRecorder(FakeDetector):
        def detect_faces(self, frame, *_):
            if frame.display.is_transposed:
                probed_indices.add(frame.index)
            return super().detect_faces(frame)

    steps = resample_video(generate_frames([make_background(0)[:36, :64]] * 250))
    assert not any(faces for _, faces in track_faces(steps, ProbeRecorder(lambda _: [])))
    assert sorted(probed_indices) == pytest.approx([0, 25, 75, 175], abs=15)


def test_tracker_limits_crowd_to_max_faces():
    tracks = run_tracker(lambda _: CROWD_CORNERS, frame_count=2)
    assert len(tracks) == DEFAULT_VISION_CONFIG.tracking.max_faces < len(CROWD_CORNERS)


def test_tracker_uses_given_config():
    config = replace(DEFAULT_VISION_CONFIG, tracking=TrackingConfig(max_faces=3))
    assert len(run_tracker(lambda _: CROWD_CORNERS, frame_count=2, config=config)) == 3
