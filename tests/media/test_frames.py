"""Converted and re-encoded frames look as a player shows the source, however it was stored."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support.synthetic_media import SyntheticVideo, write_concatenated_file, write_media_file
from support.synthetic_scenes import decode_video

from asdtool.media.encoding import VideoWriter
from asdtool.media.frame_sampling import decode_frames_at
from asdtool.media.frames import PADDING_GRAY, DisplayGeometry, Frame
from asdtool.media.video_decoding import VideoReader

# In BGR: skin, foliage, sky and grey.
PATCHES = np.array([[[120, 150, 200], [60, 130, 80]], [[200, 150, 100], [128, 128, 128]]], np.uint8)


def make_color_chart(width=64, height=32):
    return cv2.resize(PATCHES, (width, height), interpolation=cv2.INTER_NEAREST)


def sample_patches(image):
    height, width = image.shape[:2]
    return image[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


def encode_and_decode(directory, yuv_frame):
    with VideoWriter(directory / "out.mp4", 25) as writer:
        writer.write_frame(yuv_frame, 0)
    _, images = decode_video(directory / "out.mp4")
    return images[0]


def read_first_frame(path):
    with VideoReader(path) as reader:
        return next(reader.read_frames())


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_yuv_frames_are_in_display_orientation(tmp_path, degrees, is_mirrored):
    video = SyntheticVideo([make_color_chart()], rotation=(degrees, is_mirrored))
    frame = read_first_frame(write_media_file(tmp_path / "a.mp4", video))
    expected = np.rot90(make_color_chart(), degrees // 90)[:, :: -1 if is_mirrored else 1]
    image = encode_and_decode(tmp_path, frame.to_yuv())
    assert image.shape == expected.shape
    assert abs(sample_patches(image) - sample_patches(expected)).max() <= 6
    top_left_box = np.array([0, 0, expected.shape[1] / 2 - 2, expected.shape[0] / 2 - 2])
    crop = encode_and_decode(tmp_path, frame.crop_to_yuv((32, 32), top_left_box))
    assert abs(crop - expected[0, 0]).max() <= 8


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "attributes"),
    [
        ("a.mp4", "libx264", "yuv420p", {"colorspace": 1}),
        ("a.mp4", "libx264", "yuv420p10le", {"colorspace": 1}),
        ("a.mp4", "libx264", "yuv444p", {}),
        ("a.mov", "mjpeg", "yuvj422p", {}),
        ("a.mov", "png", "rgb24", {}),
        ("a.mp4", "libx264", "yuv420p", {"sample_aspect_ratio": Fraction(3, 2)}),
    ],
)
def test_to_yuv_preserves_colors_and_aspect_ratio(tmp_path, name, codec, pixel_format, attributes):
    video = SyntheticVideo(
        [make_color_chart()], codec=codec, pixel_format=pixel_format, codec_attributes=attributes
    )
    frame = read_first_frame(write_media_file(tmp_path / name, video))
    image = encode_and_decode(tmp_path, frame.to_yuv())
    assert image.shape[:2] == (32, 64 * attributes.get("sample_aspect_ratio", 1))
    assert abs(sample_patches(image) - PATCHES).max() <= 6


def test_to_yuv_drops_odd_row_and_column(tmp_path):
    video = SyntheticVideo([make_color_chart(65, 33)], codec="png", pixel_format="rgb24")
    frame = read_first_frame(write_media_file(tmp_path / "a.mov", video))
    assert encode_and_decode(tmp_path, frame.to_yuv()).shape == (32, 64, 3)


@pytest.mark.parametrize(("size", "matrix"), [((1280, 720), 1), ((640, 480), 6)])
def test_crop_is_tagged_with_matrix_inferred_from_source_size(size, matrix):
    frame = Frame(av.VideoFrame(*size, "yuv420p"), DisplayGeometry(*size), 0, 0.0)
    assert frame.crop_to_yuv((32, 32), np.array([0, 0, 64, 64])).color_tags.matrix == matrix


@pytest.mark.parametrize(("size", "matrix"), [((1280, 720), "ITU709"), ((640, 480), "ITU601")])
@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "bgr24"])
def test_to_bgr_infers_unspecified_matrix_from_size(size, matrix, pixel_format):
    av_frame = av.VideoFrame.from_ndarray(make_color_chart(*size), "bgr24")
    if pixel_format != "bgr24":
        av_frame = av_frame.reformat(
            format=pixel_format, dst_colorspace=matrix, dst_color_range="MPEG"
        )
    av_frame.colorspace = 2
    image = Frame(av_frame, DisplayGeometry(*size), 0, 0.0).to_bgr((64, 32))
    assert abs(sample_patches(image) - PATCHES).max() <= 3


def test_crop_padding_is_black_and_does_not_bleed_inwards(tmp_path):
    path = write_media_file(tmp_path / "a.mp4", SyntheticVideo([make_color_chart()]))
    frame = read_first_frame(path)
    outside = encode_and_decode(tmp_path, frame.crop_to_yuv((32, 32), np.array([-32, 0, 32, 32])))
    inside = encode_and_decode(tmp_path, frame.crop_to_yuv((64, 64), np.array([0, 0, 8, 8])))
    assert outside[:, :12].max() <= 6
    assert abs(inside - PATCHES[0, 0]).max() <= 8


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_is_tone_mapped_to_its_sdr_original(tmp_path, transfer):
    # BT.2408: SDR white is displayed at 203 nits, with BT.2020's primaries.
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    nits = 203 * (make_color_chart()[..., ::-1] / 255) ** 2.4 @ np.transpose(to_2020)
    weights = [0.2627, 0.678, 0.0593]
    if transfer == 16:
        power = (nits / 10_000) ** 0.1593017578125
        rgb = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ weights / 1000)[..., None] ** (-1 / 6)
        highlights = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        rgb = np.where(scene <= 1 / 12, np.sqrt(3 * scene), highlights)
    luma = rgb @ weights
    chroma = [512 + 896 * (rgb[..., c] - luma) / (2 - 2 * weights[c]) for c in (2, 0)]
    av_frame = av.VideoFrame(64, 32, "yuv444p10le")
    for plane, values in zip(av_frame.planes, [64 + 876 * luma, *chroma], strict=True):
        plane.update(values.round().astype("<u2").tobytes())
    av_frame.colorspace, av_frame.color_primaries, av_frame.color_trc = 9, 9, transfer

    yuv_frame = Frame(av_frame, DisplayGeometry(64, 32), 0, 0.0).to_yuv()
    assert yuv_frame.color_tags == (1, 1, 1)
    assert abs(sample_patches(encode_and_decode(tmp_path, yuv_frame)) - PATCHES).max() <= 15


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
@pytest.mark.parametrize(
    ("size", "pixel_aspect_ratio", "content_box"),
    [
        ((64, 128), 1, (48, 0, 80, 64)),
        ((256, 64), 1, (0, 16, 128, 48)),
        ((128, 64), Fraction(1, 2), (32, 0, 96, 64)),
        ((192, 128), Fraction(4, 3), (0, 0, 128, 64)),
        ((258, 128), 1, (0, 0, 128, 64)),
    ],
)
def test_aspect_ratio_change_is_letterboxed(tmp_path, name, size, pixel_aspect_ratio, content_box):
    videos = [
        SyntheticVideo(
            [make_color_chart(*size)] * 25,
            codec_attributes={"sample_aspect_ratio": Fraction(ratio)},
        )
        for size, ratio in [((128, 64), 1), (size, pixel_aspect_ratio)]
    ]
    path = write_concatenated_file(tmp_path / name, *([video] for video in videos))
    with VideoReader(path) as full_reader, VideoReader(path) as range_reader:
        frames = list(full_reader.read_frames())
        changed_frames = [
            frames[25],
            next(range_reader.read_frames(1.5)),
            *decode_frames_at(path, {40: frames[40].time_seconds}),
        ]
    assert {frame.display for frame in frames[:25]} == {DisplayGeometry(128, 64)}
    x1, y1, x2, y2 = content_box
    is_padding = np.ones((64, 128), bool)
    is_padding[max(y1 - 2, 0) : y2 + 2, max(x1 - 2, 0) : x2 + 2] = False
    for frame in changed_frames:
        encoded = encode_and_decode(tmp_path, frame.to_yuv())
        for image, padding in (frame.to_bgr((128, 64)), PADDING_GRAY), (encoded, 0):
            assert abs(sample_patches(image[y1:y2, x1:x2]) - PATCHES).max() <= 8
            assert abs(image[is_padding].astype(int) - padding).max(initial=0) <= 12
        crop = frame.to_bgr((8, 8), np.array(content_box))
        assert abs(crop[1, 1].astype(int) - PATCHES[0, 0]).max() <= 8
