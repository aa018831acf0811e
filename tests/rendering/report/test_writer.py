"""The files of the report, checked without a browser."""

import base64
import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.report_pages import write_report
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_beeps,
    make_numbered_images,
    write_media_file,
)
from support.synthetic_scenes import SyntheticFace, make_gray_frames, make_result

import asdtool
from asdtool.errors import InputError
from asdtool.media.metadata import is_browser_compatible
from asdtool.rendering.report.writer import create_report_writers
from asdtool.result import Microphone

SILENCE = make_beeps(0.2, [])


@pytest.mark.parametrize(
    ("file_name", "video_options", "audio_codecs", "expected"),
    [
        ("a.mp4", {}, ["aac"], True),
        ("a.MOV", {"rotation": (90, False)}, [], True),
        ("a.webm", {"codec": "libvpx-vp9"}, ["libopus"], True),
        ("a.mkv", {}, ["aac"], False),
        ("a.mp4", {"codec": "mpeg4"}, [], False),
        ("a.mp4", {"pixel_format": "yuv420p10le"}, [], False),
        ("a.mp4", {"rotation": (0, True)}, [], False),
        ("a.mp4", {"times": [5, 5.04]}, [], False),
        ("a.mov", {}, ["pcm_s16le"], False),
        ("a.mp4", {}, ["aac", "aac"], False),
    ],
)
def test_browser_compatibility_depends_on_container_and_streams(
    tmp_path, file_name, video_options, audio_codecs, expected
):
    streams = [
        SyntheticVideo(make_numbered_images(2), **video_options),
        *(SyntheticAudio(SILENCE, codec=codec) for codec in audio_codecs),
    ]
    assert is_browser_compatible(write_media_file(tmp_path / file_name, *streams)) is expected


def test_proxy_is_needed_for_external_audio_or_single_stereo_channel(tmp_path):
    video = write_media_file(tmp_path / "a.mp4", SyntheticVideo(make_numbered_images(2)))
    page_path = tmp_path / "a.html"
    assert list(create_report_writers(make_result(video), page_path)) == [".html"]
    assert ".web.mp4" in create_report_writers(make_result(video, audio=video), page_path)
    for channels, needs_proxy in (([1], True), ([0, 1], False)):
        microphones = [Microphone(0, channel) for channel in channels]
        result = replace(make_result(video), microphones=microphones)
        assert (".web.mp4" in create_report_writers(result, page_path)) is needs_proxy


def read_page_data(page_path):
    return json.loads(re.search('json">(.*?)</script>', page_path.read_text("utf-8"))[1])


def test_page_is_renewed_without_video_and_has_no_replaced_name(tmp_path):
    video = write_media_file(tmp_path / "a.mp4", SyntheticVideo(make_gray_frames(3)))
    faces = SyntheticFace("Renamed", (0, 0, 60, 60)), SyntheticFace("Dropped", (220, 60, 280, 120))
    result = make_result(video, *faces)
    original_data = read_page_data(write_report(result, tmp_path))
    video.unlink()
    result = asdtool.correct(result, rename={"Renamed": "P01"}, drop_people=["Dropped"])
    page_path = write_report(result, tmp_path)
    page_data = read_page_data(page_path)
    assert not re.search("Renamed|Dropped", page_path.read_text("utf-8"))
    assert page_data["people"] == [original_data["people"][0] | {"name": "P01"}]
    assert page_data["mediaFile"] == original_data["mediaFile"]

    other_path = tmp_path / "other.html"
    with pytest.raises(InputError, match="--source"):
        create_report_writers(result, other_path)
    create_report_writers(result, other_path, has_media=False)[".html"](other_path)
    assert read_page_data(other_path)["people"] == [{"name": "P01", "turns": []}]


def test_embedded_thumbnails_show_each_persons_face(tmp_path):
    image = make_gray_frames(1)[0].copy()
    image[:, :160], image[:, 160:] = (200, 60, 60), (60, 60, 200)
    video = write_media_file(tmp_path / "a.mp4", SyntheticVideo([image] * 3))
    result = make_result(
        video, SyntheticFace("Ada", (0, 0, 60, 60)), SyntheticFace("Bo", (220, 60, 280, 120))
    )
    page_data = read_page_data(write_report(result, tmp_path))
    for person, expected_color in zip(page_data["people"], image[0, [0, -1]], strict=True):
        jpeg = np.frombuffer(base64.b64decode(person["thumbnailJpeg"]), np.uint8)
        thumbnail = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
        assert abs(thumbnail[8:, 8:].astype(int) - expected_color).max() < 12
