"""The detection of black bars and gallery tiles, in images with a known layout."""

import cv2
import numpy as np
import pytest
from support.example_video import decode_video
from support.synthetic_media import SyntheticVideo, write_media_file
from support.synthetic_scenes import SyntheticFace, make_result

from asdtool.rendering.reframing.layout import FrameLayout, SampledFrame
from asdtool.rendering.reframing.views import plan_views

FACE_BOX = np.array([130.0, 60, 190, 130])


def make_texture(seed, width=640, height=360, level=120):
    """Return a greyscale image of smooth noise around `level`."""
    noise = np.random.default_rng(seed).normal(level, level / 5, (height // 20, width // 20))
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 255)


def find_region(gray, face_boxes=FACE_BOX):
    frame = SampledFrame(np.dstack([gray] * 3).astype(np.uint8))
    return FrameLayout([frame], 640, 360).find_region(face_boxes)


def assert_inset_within_8_pixels(region, expected_box):
    insets = (region - expected_box) * [1, 1, -1, -1]
    assert (insets >= 0).all() and (insets <= 8).all(), region


@pytest.mark.parametrize("content_box", [(0, 44, 640, 316), (80, 0, 560, 360), (80, 30, 560, 330)])
@pytest.mark.parametrize("face_box", [FACE_BOX, None])
def test_region_excludes_black_bars(content_box, face_box):
    x1, y1, x2, y2 = content_box
    image = np.zeros((360, 640))
    image[y1:y2, x1:x2] = make_texture(0)[y1:y2, x1:x2]
    image[340:350, 250:390] = 255  # a caption
    assert_inset_within_8_pixels(find_region(image, face_box), content_box)


@pytest.mark.parametrize("half_width", [0, 4])
def test_region_is_gallery_tile_of_face(half_width):
    tiles = [make_texture(seed, 320, 180, level) for seed, level in enumerate((90, 150, 170, 70))]
    image = np.block([tiles[:2], tiles[2:]])
    image[180 - half_width : 180 + half_width] = 255  # the dividers
    image[:, 320 - half_width : 320 + half_width] = 255
    assert_inset_within_8_pixels(find_region(image), (0, 0, 320 - half_width, 180 - half_width))
    lower_right = find_region(image, FACE_BOX + np.tile([320, 180], 2))
    assert_inset_within_8_pixels(lower_right, (320 + half_width, 180 + half_width, 640, 360))


def test_dark_gradient_and_bright_rectangle_are_not_bars_or_tiles():
    dark_gradient = make_texture(0) * np.linspace(-0.2, 1, 360).clip(0)[:, None]
    bright_rectangle = make_texture(1)
    bright_rectangle[40:200, 230:400] = 250
    for image in (dark_gradient, bright_rectangle):
        assert find_region(image).tolist() == [0, 0, 640, 360]


def test_windows_of_letterboxed_video_exclude_bars(tmp_path):
    images = [image.copy() for image in decode_video()[0][:6]]
    for image in images:
        image[:40] = image[320:] = 0
    video_path = write_media_file(tmp_path / "talk.mp4", SyntheticVideo(images))
    result = make_result(video_path, SyntheticFace("Ada", (100, 70, 200, 190), [(0, 1)]))
    (view,) = plan_views(result, (1080, 1920), range(6))
    windows = view.panes[0].windows
    assert (windows[:, 1] >= 40).all() and (windows[:, 3] <= 320).all()
    assert (windows[:, 3] - windows[:, 1] > 260).all()


def test_region_is_inside_frame_for_random_blocks_bars_and_faces():
    rng = np.random.default_rng(0)
    for _ in range(150):
        size = (2 ** rng.uniform(1, 8, 2)).astype(int)
        blocks = rng.integers(0, 4, (*rng.integers(1, 14, 2), 3), np.uint8) * 80
        image = cv2.resize(blocks, size.tolist(), interpolation=cv2.INTER_NEAREST)
        image[: rng.integers(size[1])] = 0
        face_box = np.sort(rng.uniform(0, size, (2, 2)), axis=0).ravel()
        region = FrameLayout([SampledFrame(image)], *size).find_region(face_box)
        top_left, bottom_right = region.reshape(2, 2)
        assert (top_left >= 0).all() and (bottom_right <= size).all()
        assert (bottom_right - top_left >= size.clip(max=8)).all()


def test_tiles_that_move_within_shot_are_detected_per_view(tmp_path):
    def make_gallery_frames(divider_x):
        image = np.dstack([make_texture(0, 320, 180)] * 3).astype(np.uint8)
        image[:, divider_x:] = (200, 60, 60)
        return [image] * 15

    images = make_gallery_frames(80) + make_gallery_frames(240)
    video_path = write_media_file(tmp_path / "a.mp4", SyntheticVideo(images, 1, options={"g": "5"}))
    ada = SyntheticFace("Ada", (35, 40, 65, 80), [(0, 15)])
    bo = SyntheticFace("Bo", (195, 40, 225, 80), [(15, 30)])
    first_view, second_view = plan_views(make_result(video_path, ada, bo), (1080, 1920), range(30))
    assert 70 < first_view.panes[0].windows[0, 2] <= 80
    assert 230 < second_view.panes[0].windows[0, 2] <= 240


@pytest.mark.parametrize("background", [np.linspace(30, 0, 110)[:, None], 0])
def test_dark_background_behind_face_is_not_bar(background):
    image = make_texture(0)
    image[:110] = background
    assert find_region(image).tolist() == [0, 0, 640, 360]


def test_tile_is_found_for_face_that_moves_across_it():
    image = np.hstack([make_texture(0, 320, 360, 90), make_texture(1, 320, 360, 170)])
    face_boxes = FACE_BOX + np.linspace(-110, 110, 20)[:, None] * [1, 0, 1, 0]
    assert_inset_within_8_pixels(find_region(image, face_boxes), (0, 0, 320, 360))
