"""The annotated video: its boxes, labels, frame timing and audio."""

from dataclasses import replace

import av
import numpy as np
import pytest
from av.stream import Disposition
from support.result_samples import HOSTILE_NAMES
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_beeps,
    make_numbered_images,
    write_media_file,
)
from support.synthetic_scenes import (
    SyntheticFace,
    decode_video,
    detect_beeps,
    find_color_box,
    make_gray_frames,
    make_result,
    read_frame_numbers,
)

from asdtool.errors import InputError
from asdtool.rendering import text
from asdtool.rendering.overlay import SILENT_COLOR, SPEAKING_COLOR, write_annotated_video

BEEP_INTERVAL = [1.0, 1.2]


def render_video(result):
    path = result.source.path.with_name("annotated.mp4")
    write_annotated_video(result, path)
    return path


def render_images(result):
    _, images = decode_video(render_video(result))
    return images


def make_numbered_video(frame_count, **options):
    return SyntheticVideo(make_numbered_images(frame_count), **options)


def count_line_pixels(image, row):
    """Return the numbers of green and of red pixels in one `row` of `image`."""
    green, red = image[row, :, 1], image[row, :, 2]
    return int((green - red > 80).sum()), int((red - green > 80).sum())


def test_boxes_follow_track_frames_and_scores(tmp_path):
    video_path = write_media_file(tmp_path / "a.mp4", SyntheticVideo(make_gray_frames(15)))
    face = SyntheticFace("Ada", (100, 60, 160, 130), [(0.2, 0.4)], range(2, 12))
    images = render_images(make_result(video_path, face))
    expected = [(0, 0)] * 2 + [(0, 4)] * 3 + [(12, 0)] * 5 + [(0, 4)] * 2 + [(0, 0)] * 3
    assert [count_line_pixels(image, 100) for image in images] == expected
    speaking_outline = find_color_box(images[7, 60:], SPEAKING_COLOR, 40)
    assert speaking_outline == pytest.approx((94, 0, 166, 76), abs=1)
    silent_outline = find_color_box(images[3, 60:], SILENT_COLOR, 60)
    assert silent_outline == pytest.approx((98, 0, 162, 72), abs=1)
    assert abs(images[:, 66:124, 106:154] - 110).max() <= 12


def test_box_uses_result_threshold_and_line_width_scales_with_frame(tmp_path):
    video = SyntheticVideo(make_gray_frames(1, 1600, 1600))
    video_path = write_media_file(tmp_path / "a.mp4", video)
    face = SyntheticFace("Ada", (500, 500, 900, 900), [(0, 1)], score=0.6)
    for threshold, expected_counts in ((0.6, (24, 0)), (0.7, (0, 8))):
        images = render_images(make_result(video_path, face, threshold=threshold))
        assert count_line_pixels(images[0], 700) == expected_counts


def test_label_is_inside_frame_for_any_name_and_box(tmp_path):
    names = [*HOSTILE_NAMES, "W" * 300, "\u200b", "\udcff", "😀"]
    boxes = [(0, 0, 320, 180), (-30, -30, 20, 20), (300, 160, 340, 200), (319, 0, 320, 1)] * 4
    faces = [
        SyntheticFace(name, boxes[index], frames=range(index, index + 1))
        for index, name in enumerate(names)
    ]
    video = SyntheticVideo(make_gray_frames(len(names), level=0))
    images = render_images(make_result(write_media_file(tmp_path / "a.mp4", video), *faces))
    assert all((image.min(axis=-1) > 130).sum() > 20 for image in images)


def test_name_without_font_is_replaced_by_person_number(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_list_installed_fonts", list)
    text.find_font.cache_clear()
    assert all(text.find_font(name) for name in ("Zoë", "Пётр", "مريم", "דנה", "who?"))
    assert text.find_font("张伟") is None
    video_path = write_media_file(tmp_path / "a.mp4", SyntheticVideo(make_gray_frames(1)))
    actual, expected = (
        render_images(make_result(video_path, SyntheticFace(name, (100, 60, 160, 130))))
        for name in ("张伟", "#1")
    )
    text.find_font.cache_clear()
    assert (actual == expected).all()


def test_to_printable_keeps_zero_width_joiners():
    assert text.to_printable(" مریم\u200cبانو\n\x01e\u0301 ") == "مریم\u200cبانو é"


def test_installed_font_supplies_glyphs_missing_from_builtin_font():
    if not any("DejaVuSans" in name for name in text._list_installed_fonts()):
        pytest.skip("needs the DejaVu fonts")
    assert text.find_font("Ελένη") is not None
    assert not np.array_equal(text.render_text("λ", 20), text.render_text("η", 20))


@pytest.mark.parametrize("file_name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize(("video_start", "audio_start"), [(0, 0), (0.5, 0), (0, 0.5)])
def test_variable_frame_rate_and_stream_offsets_are_preserved(
    tmp_path, file_name, video_start, audio_start
):
    times = np.cumsum([video_start, *np.random.default_rng(1).choice([0.02, 0.04, 0.1], 29)])
    # The second beep comes after the last frame.
    samples = make_beeps(3, [np.subtract(BEEP_INTERVAL, audio_start), (2.4, 2.5)])
    video_path = write_media_file(
        tmp_path / file_name,
        make_numbered_video(30, times=times),
        SyntheticAudio(samples, start_seconds=audio_start),
    )
    result = make_result(video_path)
    output_times, images = decode_video(output_path := render_video(result))
    assert read_frame_numbers(images) == list(range(30))
    assert output_times == pytest.approx(result.frame_times, abs=0.0011)
    source_times, _ = decode_video(video_path)
    expected_beeps = np.subtract(detect_beeps(video_path), source_times[0])
    assert detect_beeps(output_path) - output_times[0] == pytest.approx(expected_beeps, abs=0.02)


@pytest.mark.parametrize(("file_name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4")])
def test_time_range_starts_at_zero_with_matching_audio_and_boxes(tmp_path, file_name, codec):
    audio = SyntheticAudio(make_beeps(4, [(0.1, 0.3), BEEP_INTERVAL, (2, 3)]), codec="pcm_s16le")
    video_path = write_media_file(
        tmp_path / file_name, make_numbered_video(100, codec=codec), audio
    )
    face = SyntheticFace("A", (40, 20, 60, 40), [(1, 1.2)])
    result = make_result(video_path, face, start=0.79, end=1.6)
    times, images = decode_video(output_path := render_video(result))
    assert read_frame_numbers(images) == list(range(result.first_frame, result.first_frame + 20))
    assert times == pytest.approx(np.arange(20) / 25)
    has_green_box = [count_line_pixels(image, 30)[0] > 0 for image in images]
    assert has_green_box == result.speaking(result.tracks[0]).tolist()
    assert detect_beeps(output_path) == pytest.approx([0.2, 0.4], abs=0.02)


def test_all_microphones_are_mixed_and_commentary_requires_audio_stream(tmp_path):
    video_path = write_media_file(
        tmp_path / "a.mkv",
        make_numbered_video(75),
        SyntheticAudio(make_beeps(3, [(0.2, 0.8)]), codec="flac"),
        SyntheticAudio(make_beeps(3, [(1.2, 1.8)]), codec="flac"),
        SyntheticAudio(make_beeps(3, [(2.2, 2.8)]), codec="flac", disposition=Disposition.comment),
    )
    mixed_beeps = detect_beeps(render_video(make_result(video_path)))
    assert mixed_beeps == pytest.approx([0.2, 0.8, 1.2, 1.8], abs=0.02)
    commentary_beeps = detect_beeps(render_video(make_result(video_path, audio_stream=2)))
    assert commentary_beeps == pytest.approx([2.2, 2.8], abs=0.02)


def test_stereo_channels_stay_separate_and_surround_downmix_keeps_center(tmp_path):
    left, right, center = (
        make_beeps(1, [(start, start + 0.1)], amplitude=0.4) for start in (0.1, 0.4, 0.7)
    )
    for channels, expected in (
        ([left, right], [0.4, 0.5]),
        ([left, right, center] + [left * 0] * 3, [0.4, 0.5, 0.7, 0.8]),
    ):
        audio = SyntheticAudio(np.array(channels), codec="flac")
        video_path = write_media_file(tmp_path / "a.mkv", make_numbered_video(25), audio)
        right_channel_beeps = detect_beeps(render_video(make_result(video_path)), channel=1)
        assert right_channel_beeps == pytest.approx(expected, abs=0.02)


def test_external_audio_is_synchronized_and_ends_with_video(tmp_path):
    camera_audio = SyntheticAudio(make_beeps(1.6, [(0.2, 0.4)]))
    video_path = write_media_file(tmp_path / "a.mp4", make_numbered_video(40), camera_audio)
    external_audio = SyntheticAudio(make_beeps(5, [BEEP_INTERVAL, (3, 4)]), codec="pcm_s16le")
    audio_path = write_media_file(tmp_path / "a.wav", external_audio)
    result = make_result(video_path, audio=audio_path, offset=0.2)
    assert detect_beeps(render_video(result)) == pytest.approx([0.8, 1.0], abs=0.02)
    audio_path.unlink()
    with pytest.raises(InputError, match=r"a\.wav: no such file"):
        render_video(result)


def test_external_audio_that_starts_earlier_is_aligned(tmp_path):
    beep_edges = np.cumsum(np.random.default_rng(0).uniform(0.08, 0.3, 60))
    samples = make_beeps(12, beep_edges.reshape(-1, 2))
    audio_path = write_media_file(tmp_path / "a.wav", SyntheticAudio(samples, codec="pcm_s16le"))
    video_path = write_media_file(
        tmp_path / "a.mp4",
        make_numbered_video(16, frame_rate=2),
        SyntheticAudio(samples[3 * 16_000 : 11 * 16_000]),
    )
    output_path = render_video(make_result(video_path, audio=audio_path))
    assert detect_beeps(output_path) == pytest.approx(detect_beeps(video_path), abs=0.02)


def test_source_without_audio_gives_no_audio_stream_and_reports_progress(tmp_path):
    result = make_result(write_media_file(tmp_path / "a.mp4", make_numbered_video(26)))
    reports = []
    write_annotated_video(result, tmp_path / "out.mp4", lambda _, *counts: reports.append(counts))
    assert (reports[0], reports[-1]) == ((0, 1), (1, 1))
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert not container.streams.audio


@pytest.mark.parametrize("times", [np.arange(12) / 25, np.arange(10) / 30])
def test_mismatched_frame_times_raise_input_error(tmp_path, times):
    result = make_result(write_media_file(tmp_path / "a.mp4", make_numbered_video(10)))
    with pytest.raises(InputError, match="differ from those that were analysed"):
        render_video(replace(result, frame_times=times))


def test_missing_frames_of_corrupt_file_repeat_previous_frame(tmp_path):
    result = make_result(write_media_file(tmp_path / "a.mp4", make_numbered_video(4)))
    source = replace(result.source, damage="the file is truncated")
    images = render_images(replace(result, source=source, frame_times=np.arange(6) / 25))
    assert read_frame_numbers(images) == [0, 1, 2, 3, 3, 3]
