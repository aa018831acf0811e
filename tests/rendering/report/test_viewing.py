"""Playback, navigation and layout of the report's page in a browser."""

from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import cv2
import numpy as np
import pytest
from support import result_samples
from support.browsers import DEFAULT_VIEWPORT, build_query
from support.report_pages import wait_for_seek, write_report
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_beeps,
    make_numbered_images,
    write_media_file,
)
from support.synthetic_scenes import (
    SyntheticFace,
    find_color_box,
    make_gray_frames,
    make_result,
    read_frame_numbers,
)

from asdtool.intervals import Turn
from asdtool.rendering import thumbnails
from asdtool.rendering.overlay import SILENT_COLOR, SPEAKING_COLOR
from asdtool.result import OFFSCREEN
from asdtool.timeline.attribution import Segment

FACE_BOX = (90, 50, 150, 110)
# JavaScript expressions
PLAYHEAD_TIME = f"{build_query('#ruler')}.ariaValueNow"
IS_ERROR_HIDDEN = f"{build_query('#media-error')}.hidden"
ERROR_TEXT = f"{build_query('#media-error-text')}.textContent"


def decode_image(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def capture_video_area(page):
    """Return a screenshot of the video with its overlay, resized to the video's resolution."""
    wait_for_seek(page)
    bounds = page.evaluate("video.getBoundingClientRect().toJSON()")
    video_size = np.array(page.evaluate("[video.videoWidth, video.videoHeight]"))
    element_size = np.array([bounds["width"], bounds["height"]])
    displayed_size = video_size * (element_size / video_size).min()
    x, y = ((bounds["x"], bounds["y"]) + (element_size - displayed_size) / 2).round()
    width, height = displayed_size.round()
    image = decode_image(page.take_screenshot())[int(y) : int(y + height), int(x) : int(x + width)]
    return cv2.resize(image, video_size, interpolation=cv2.INTER_NEAREST_EXACT).astype(int)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_media_file(
        tmp_path_factory.mktemp("talk") / "a #1 50% 'é'?.mp4",
        SyntheticVideo(make_numbered_images(250, 0, 640, 360), options={"g": "10"}),
        SyntheticAudio(make_beeps(10, [])),
    )


@pytest.fixture(scope="module")
def dialogue_report(video):
    """Two visible speakers with a transcript, and then off-screen speech."""
    result = make_result(
        video,
        SyntheticFace("Ada", (80, 80, 200, 220), [(1, 4)]),
        SyntheticFace("Bo", (400, 90, 500, 200), [(6, 7.6)]),
    )
    result = replace(result, turns=[*result.turns, Turn(8.4, 9, OFFSCREEN, seen=False)])
    transcript = [Segment(1, 4, "Hello.", "Ada"), Segment(6, 7.6, "Good morning.", "Bo")]
    return write_report(result, video.parent / "out", transcript)


@pytest.fixture(scope="module")
def crowd_report(video):
    """Twelve small faces in a row. The last one speaks, and the first one appears twice."""
    faces = [
        SyntheticFace(
            f"person_{number}",
            (25 * number, 150, 25 * number + 20, 170),
            [(0, 9)] * (number == 12),
            range(100),
        )
        for number in range(1, 13)
    ]
    result = make_result(video, *faces, replace(faces[0], frames=range(150, 200)))
    lines = [
        Segment(index / 10, index / 10 + 0.1, f"Line {index}", "person_12") for index in range(100)
    ]
    return write_report(result, video.parent / "crowd", [Segment(0, 9, "Hum", "person_1"), *lines])


def test_page_shows_lanes_and_draws_boxes_on_current_frame(any_page, dialogue_report):
    page = any_page
    page.open_file(dialogue_report)
    assert not list(dialogue_report.parent.glob("*.mp4"))
    assert page.get_texts(".lane-header .name") == ["Ada", "Bo", "offscreen"]
    assert page.get_texts(".lane-header .duration") == ["3.0 s · 30%", "1.6 s · 16%", "0.6 s · 6%"]
    canvases = "[...document.querySelectorAll('.lane-header canvas')]"
    page.wait_until(f"{canvases}.map((canvas) => canvas.width) == '96,96,0'")
    page.click_element("#ruler", x_fraction=0.21)
    image = capture_video_area(page)
    assert read_frame_numbers(image[None, :-8]) == [52]
    speaking_box = find_color_box(image[100:], SPEAKING_COLOR, 30)
    assert speaking_box == pytest.approx((78, 0, 202, 122), abs=2)
    assert find_color_box(image[100:], SILENT_COLOR, 60) == pytest.approx((400, 0, 500, 100), abs=2)
    page.press_keys("b")
    assert find_color_box(capture_video_area(page), SPEAKING_COLOR, 30) is None
    assert page.get_errors() == []


def test_keyboard_shortcuts_seek_zoom_and_play(page, dialogue_report):
    page.open_file(dialogue_report)
    for key, expected_time in [
        ("n", 1), ("n", 6), ("N", 8.4), ("p", 6), (".", 6.04), (",", 6), (",", 5.96),
        ("ArrowLeft", 0.96), ("ArrowRight", 5.96), ("ArrowDown", 6), ("ArrowUp", 1),
        ("End", 9.96), ("Home", 0),
    ]:  # fmt: skip
        page.press_keys(key)
        assert wait_for_seek(page) == pytest.approx(expected_time, abs=0.01), key
    page.press_keys("+", "Escape")
    page.click_element("#ruler")
    assert wait_for_seek(page) == pytest.approx(2.5, abs=0.02)
    assert page.get_property("#overlay", "ariaLabel") == "Ada is speaking, Bo is silent"
    page.click_element("#mute")  # Space must then toggle playback, and not this button
    page.press_keys(" ")
    page.wait_until(f"{PLAYHEAD_TIME} > 2.7")
    page.press_keys(" ")
    assert page.evaluate("video.paused && video.muted")


def test_clicking_transcript_line_or_lane_header_seeks(page, dialogue_report):
    page.open_file(dialogue_report)
    page.click_element("#transcript .row:nth-child(2)")
    assert wait_for_seek(page) == pytest.approx(6, abs=0.01)
    assert page.get_texts("#transcript [aria-current] span") == ["Good morning."]
    page.click_element(".lane-header")
    assert wait_for_seek(page) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("file_name", ["a.mkv", "a.mp4"])
def test_time_range_plays_from_proxy_or_source_after_directory_moves(page, tmp_path, file_name):
    anamorphic = SyntheticVideo(
        make_numbered_images(250, 0, 160, 180),
        codec_attributes={"sample_aspect_ratio": Fraction(2)},
    )
    video = write_media_file(tmp_path / "before" / file_name, anamorphic)
    result = make_result(video, SyntheticFace("A", FACE_BOX, [(2.4, 3)]), start=2, end=3)
    write_report(result, video.parent)
    directory = video.parent.rename(tmp_path / "after")
    assert (directory / "talk.asd.web.mp4").exists() == (file_name == "a.mkv")
    page.open_file(directory / "talk.asd.html")
    assert read_frame_numbers(capture_video_area(page)[None, :-4]) == [50]
    page.press_keys("n")
    image = capture_video_area(page)
    assert read_frame_numbers(image[None, :-4]) == [60]
    assert find_color_box(image[60:], SPEAKING_COLOR, 30) == pytest.approx((90, 0, 150, 50), abs=2)
    page.press_keys(" ")
    page.wait_until(f"video.paused && {PLAYHEAD_TIME} > 2.9")
    assert not page.evaluate("video.currentTime > 9")


@pytest.mark.parametrize("file_name", ["a.mkv", "a.mp4"])
def test_boxes_stay_on_their_frame_when_video_starts_after_audio(page, tmp_path, file_name):
    delayed = SyntheticVideo(make_numbered_images(25, 0, 320, 180), times=0.6 + np.arange(25) / 25)
    video = write_media_file(tmp_path / file_name, delayed, SyntheticAudio(make_beeps(2, [])))
    result = make_result(video, SyntheticFace("A", FACE_BOX, [(0, 2)], range(9, 20)))
    page.open_file(write_report(result, tmp_path))
    page.press_keys("n")
    image = capture_video_area(page)
    assert read_frame_numbers(image[None, :-4]) == [9]
    assert find_color_box(image, SPEAKING_COLOR, 30)
    page.press_keys(",")
    image = capture_video_area(page)
    assert read_frame_numbers(image[None, :-4]) == [8]
    assert not find_color_box(image, SPEAKING_COLOR, 30)


def test_names_with_markup_are_displayed_as_text(page, tmp_path):
    markup_names = ["</script><img src=x>", "<!--<script>", "$page_data ${x}", "__proto__"]
    names = [*result_samples.HOSTILE_NAMES, *markup_names]
    video = write_media_file(tmp_path / '<i>"$title.mp4', SyntheticVideo(make_gray_frames(5)))
    result = make_result(video, *(SyntheticFace(name, FACE_BOX, [(0, 1)]) for name in names))
    transcript = [Segment(0, 1, name, name) for name in [*names, "Only in transcript"]]
    page.open_file(write_report(replace(result, warnings=names), tmp_path, transcript))
    for selector in (".lane-header .name", "#warnings li"):
        assert page.get_texts(selector) == names
    for selector in ("#transcript .name", "#transcript span"):
        assert page.get_texts(selector) == [*names, "Only in transcript"]
    assert sorted(page.get_texts("#review-list .name")) == sorted(names)
    assert page.get_property("h1", "textContent") == video.name
    assert wait_for_seek(page) < 0.04 and page.get_errors() == []


def test_page_names_missing_video_and_rejects_different_one(page, tmp_path):
    video = write_media_file(tmp_path / "a.mp4", SyntheticVideo(make_numbered_images(5)))
    page_path = write_report(make_result(video, SyntheticFace("Ada", (20, 20, 60, 60))), tmp_path)
    moved_video = video.rename(tmp_path / "b.mp4")
    page.open_file(page_path)
    page.wait_until(f"!{IS_ERROR_HIDDEN}")
    assert "This page needs a.mp4" in page.get_texts("#media-error-text")[0]
    other_video = write_media_file(tmp_path / "c.mp4", SyntheticVideo(make_numbered_images(5, 1)))
    page.set_input_file("#file-input", other_video)
    page.wait_until(f"{ERROR_TEXT}.includes('is a different video')")
    assert page.get_property("#overlay", "ariaLabel") == "No faces"
    page.set_input_file("#file-input", moved_video)
    page.wait_until(IS_ERROR_HIDDEN)
    assert page.get_property("#overlay", "ariaLabel") == "Ada is silent"

    write_media_file(video, SyntheticVideo(make_numbered_images(60)))
    page.open_file(page_path)
    page.wait_until(f"{ERROR_TEXT}.includes('The linked file is a different video')")
    assert page.get_property("#overlay", "ariaLabel") == "No faces"


@pytest.mark.parametrize("file_name", ["a.flac", "a.mka"])
def test_page_plays_audio_only_source(page, tmp_path, file_name):
    audio = write_media_file(tmp_path / file_name, SyntheticAudio(make_beeps(3, []), codec="flac"))
    result = result_samples.make_result(speech=[(1, 2)], seconds=3.0, video=audio)
    source = replace(result.source, width=0, height=0, frame_rate=0.0)
    result = replace(result, source=source, frame_times=np.zeros(0), shots=[])
    page.open_file(write_report(result, tmp_path))
    page.press_keys("n")
    assert wait_for_seek(page) == pytest.approx(1, abs=0.01)
    assert page.get_texts("#summary") == ["0 speakers · 0 people visible · 1 turn"]
    page.press_keys(" ")
    page.wait_until(f"{PLAYHEAD_TIME} > 1.2")
    assert page.evaluate(IS_ERROR_HIDDEN) and page.get_errors() == []


def test_silent_faces_are_collapsed_and_their_appearances_are_navigable(page, crowd_report):
    page.open_file(crowd_report)
    assert page.get_texts(".lane-header .name") == ["person_12"]
    assert page.get_texts("#silent summary") == ["11 silent faces"]
    page.click_element("#silent summary")
    page.wait_until(f"{build_query('#silent .strip')}?.width")  # a lane is clickable once drawn
    page.click_element("#silent .lane-header")
    assert wait_for_seek(page) == pytest.approx(1.96, abs=0.01)
    page.press_keys("v")
    assert wait_for_seek(page) == pytest.approx(6.96, abs=0.01)
    assert page.get_texts("#status") == ["Appearance 2 of 2"]


def test_labels_do_not_overlap_and_selected_face_is_highlighted(page, crowd_report):
    page.open_file(crowd_report)
    page.evaluate(
        "(window.labels = [], CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {"
        "labels.push([text, x, y, this.measureText(text).width]) }, 0)"
    )
    unselected_image = capture_video_area(page)
    page.press_keys("f")
    labels = list({label[0]: label for label in page.evaluate("labels.slice(-12)")}.values())
    for number in (1, 12):
        assert any(f"person_{number}\u2069" in text for text, *_ in labels)
    for (_, x, y, width), (_, other_x, other_y, other_width) in combinations(labels, 2):
        assert abs(y - other_y) >= 20 or x + width < other_x or other_x + other_width < x
    is_dimmed = capture_video_area(page) < unselected_image - 10
    assert is_dimmed[20:100].mean() > 0.3 and not is_dimmed[155:165, 30:40].any()


def test_narrow_viewport_shows_whole_names_and_full_width_video(page, crowd_report):
    page.open_file(crowd_report)
    page.resize_viewport(360, 700)
    try:
        name_label = build_query(".lane-header .name")
        assert page.evaluate(f"{name_label}.scrollWidth <= {name_label}.clientWidth")
        assert page.get_property("#stage", "clientHeight") >= 180
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    finally:
        page.resize_viewport(*DEFAULT_VIEWPORT)


def test_zoomed_timeline_pans_by_key_and_by_drag(page, dialogue_report):
    page.open_file(dialogue_report)
    page.press_keys("+", "]")
    page.click_element("#ruler")
    assert wait_for_seek(page) == pytest.approx(5, abs=0.02)
    page.drag_horizontally("#overview", 0.5, 0.7)
    page.click_element("#ruler")
    assert wait_for_seek(page) == pytest.approx(7, abs=0.03)


def test_transcript_highlights_overlapping_lines_and_keeps_focus_and_scroll(page, crowd_report):
    transcript = build_query("#transcript")
    page.open_file(crowd_report)
    page.evaluate(f"{transcript}.firstElementChild.focus()")
    page.press_keys(*["ArrowDown"] * 5)
    assert page.get_texts("#transcript [aria-current] span") == ["Hum", "Line 5"]
    assert page.get_texts(":focus span") == ["Line 5"]
    page.evaluate(f"{transcript}.scrollTop = 2500")
    page.press_keys(" ")
    page.wait_until(f"{PLAYHEAD_TIME} > 0.8")
    page.press_keys(" ")
    assert page.get_property("#transcript", "scrollTop") > 2000
    page.press_keys("Home")
    assert page.get_property("#transcript", "scrollTop") < 100


def test_thumbnail_uses_sharp_frame_and_page_crops_it_when_over_budget(page, tmp_path, monkeypatch):
    checkerboard = np.kron(np.indices((18, 32)).sum(axis=0) % 2, np.ones((10, 10))) * 200
    sharp_image = np.dstack([checkerboard.astype(np.uint8)] * 3)
    images = [cv2.blur(sharp_image, (19, 19))] * 25 + [sharp_image] * 50
    video = write_media_file(tmp_path / "a.mp4", SyntheticVideo(images))
    result = make_result(video, SyntheticFace("A", FACE_BOX, [(0, 3)]))
    assert decode_image(thumbnails.create_thumbnails(result, ["A"])["A"].jpeg).std() > 70

    monkeypatch.setattr(thumbnails, "_MAX_DECODED_PIXELS", 0)
    page.open_file(write_report(result, tmp_path))
    page.wait_until(f"{build_query('.lane-header canvas')}.width")
    x, y = page.get_point(".lane-header canvas")
    assert decode_image(page.take_screenshot())[y, x].std() < 5  # grey, not the lane's colour


def test_two_hour_page_is_small_and_decodes_only_displayed_tracks(page, tmp_path):
    video = write_media_file(tmp_path / "a.mp4", SyntheticVideo(make_gray_frames(100)))
    result = make_result(video, SyntheticFace("A", (9, 9, 50, 50)))
    tracks = [
        replace(result.tracks[0], id=index, person=f"P{index % 3}", first_frame=index // 3 * 100)
        for index in range(5400)
    ]
    result = replace(
        result,
        source=replace(result.source, end=7200.0),
        frame_times=np.arange(180_000) / 25,
        tracks=tracks,
        turns=[Turn(2 * index, 2 * index + 1.5, f"P{index % 3}") for index in range(3600)],
    )
    page_path = write_report(result, tmp_path)
    assert page_path.stat().st_size < 10e6
    page.open_file(page_path)
    page.press_keys("End")
    assert page.get_property("#clock", "innerText") == "1:59:59 / 2:00:00"
    assert page.evaluate("document.querySelectorAll('*').length") < 600
    assert page.evaluate("pageData.tracks.filter((track) => track.decodedRows).length") == 6
