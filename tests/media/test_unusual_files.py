"""End to end: unusual encodings of the example give the baseline's decisions, times and boxes."""

import os
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from av.stream import Disposition
from scipy.signal import resample_poly
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    write_concatenated_file,
    write_media_file,
)

from asdtool import Annotator
from asdtool.utils.boxes import compute_iou

EXAMPLE_VIDEO = Path(__file__).parents[2] / "examples" / "conversation.mp4"
# One person's turn, a pause that contains a cut, and the other person's turn.
START_SECONDS, DURATION_SECONDS = 3, 4
WIDTH, HEIGHT = 640, 360
SAMPLE_RATE = 16_000
ULTRAFAST = {"preset": "ultrafast"}
MIN_AGREEMENT = 0.92


@dataclass
class Excerpt:
    images: list[np.ndarray]  # at 25 fps
    samples: np.ndarray

    def to_video(self, frame_rate=25, times=None, **options):
        """Resample the images to `times`, or else to `frame_rate`."""
        constant_times = np.arange(round(DURATION_SECONDS * frame_rate)) / float(frame_rate)
        indices = ((constant_times if times is None else times) * 25).round().astype(int)
        images = [self.images[index] for index in np.minimum(indices, len(self.images) - 1)]
        return SyntheticVideo(images, frame_rate, times, **options)

    def to_audio(self, gains=(1,), sample_rate=SAMPLE_RATE, **options):
        """Resample the audio to `sample_rate`, with one channel for each of `gains`."""
        samples = resample_poly(self.samples, sample_rate, SAMPLE_RATE)
        return SyntheticAudio(np.outer(gains, samples), sample_rate, **options)


@pytest.fixture(scope="module")
def excerpt():
    with av.open(EXAMPLE_VIDEO) as container:
        start, stop = START_SECONDS * 25, (START_SECONDS + DURATION_SECONDS) * 25
        frames = islice(container.decode(video=0), start, stop)
        images = [f.to_ndarray(format="bgr24", width=WIDTH, height=HEIGHT) for f in frames]
    with av.open(EXAMPLE_VIDEO) as container:
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        frames = [*resampler.resample(frame) for frame in container.decode(audio=0)]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return Excerpt(images, samples[START_SECONDS * SAMPLE_RATE :][: DURATION_SECONDS * SAMPLE_RATE])


@pytest.fixture(scope="module")
def annotator():
    return Annotator()


@pytest.fixture(scope="module")
def baseline(excerpt, annotator, tmp_path_factory):
    path = tmp_path_factory.mktemp("baseline") / "a.mp4"
    result = annotator.annotate(write_media_file(path, excerpt.to_video(), excerpt.to_audio()))
    is_speaking = np.concatenate([result.speaking(track) for track in result.tracks])
    assert 0.15 < is_speaking.mean() < 0.85, "agreement is meaningless unless both classes occur"
    return result


def get_faces(result, frame_index):
    """Return the box and speaking decision of each face at `result.frame_times[frame_index]`."""
    frame = result.first_frame + frame_index
    return [
        (track.boxes[frame - track.first_frame], result.speaking(track)[frame - track.first_frame])
        for track in result.tracks
        if track.first_frame <= frame < track.end_frame
    ]


def compute_agreement(
    result, baseline, delay_seconds=0.0, is_compared=lambda time: 0 <= time < DURATION_SECONDS
):
    """Return the fraction of faces that have the same time, box and decision in both results."""
    scale = result.source.width / WIDTH
    match_count = face_count = 0
    for frame_index, time in enumerate(result.frame_times - delay_seconds):
        if is_compared(time):
            expected = get_faces(baseline, np.abs(baseline.frame_times - time).argmin())
            actual = get_faces(result, frame_index)
            face_count += max(len(expected), len(actual))
            match_count += sum(
                any(
                    compute_iou(expected_box, box / scale) > 0.6 and decision == expected_decision
                    for box, decision in actual
                )
                for expected_box, expected_decision in expected
            )
    return match_count / face_count


def assert_one_finite_score_per_frame(result):
    assert result.tracks
    for track in result.tracks:
        assert np.isfinite(track.scores).all()
        assert len(track.scores) == len(result.times(track))


def make_resizer(width, height):
    return lambda image: cv2.resize(image, (width, height))


def make_hdr_options(transfer):
    """Follow BT.2408: BT.2020's primaries, white at 203 nits, and BT.2100's "pq" or "hlg" curve."""
    to_bt2020 = np.array(
        [[0.8956, 0.0880, 0.0164], [0.0114, 0.9195, 0.0691], [0.0433, 0.3293, 0.6274]]
    )
    nits = 203 * np.linspace(0, 1, 65_536)
    if transfer == "pq":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = (nits / 1000) ** (1 / 1.2)
        highlights = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), highlights)
    to_linear, to_signal = (
        (values * 65_535).astype(np.uint16) for values in (np.linspace(0, 1, 256) ** 2.4, signal)
    )
    return {
        "transform": lambda image: to_signal[cv2.transform(cv2.LUT(image, to_linear), to_bt2020)],
        "pixel_format": "yuv420p10le",
        "codec_attributes": {
            "colorspace": 9,
            "color_primaries": 9,
            "color_trc": 16 if transfer == "pq" else 18,
        },
    }


def make_variable_times():
    times = np.cumsum([0, *np.random.default_rng(0).choice([0.017, 0.033, 0.05, 0.083], 200)])
    return times[times < DURATION_SECONDS]


def make_multitrack_audio(samples):
    """Return two microphones that each have half of the speech, a dub and a commentary."""
    is_first_half = np.arange(len(samples)) < len(samples) // 2
    return [
        SyntheticAudio(samples * is_first_half, tags={"language": "eng"}),
        SyntheticAudio(samples * ~is_first_half / 4, tags={"language": "eng"}),
        SyntheticAudio(samples[::-1], tags={"language": "fra"}),
        SyntheticAudio(samples[::-1], disposition=Disposition.comment),
    ]


def make_cover_art():
    image = np.zeros((800, 800, 3), np.uint8)
    return SyntheticVideo(
        [image], codec="png", pixel_format="rgb24", disposition=Disposition.attached_pic
    )


# By file name: the streams, main video first; the display size; options of `write_media_file`.
ENCODINGS = {
    "12 fps, 8 kHz.avi": lambda excerpt: (
        [
            excerpt.to_video(12, codec="mpeg4", options={"bf": "0"}),
            excerpt.to_audio(sample_rate=8000, codec="pcm_s16le"),
        ],
        (WIDTH, HEIGHT),
        {},
    ),
    "23.976 fps, HEVC, HLG, 96 kHz.mov": lambda excerpt: (
        [
            excerpt.to_video(Fraction(24000, 1001), codec="libx265", **make_hdr_options("hlg")),
            excerpt.to_audio(sample_rate=96_000),
        ],
        (WIDTH, HEIGHT),
        {},
    ),
    "PQ, -30 dB.mp4": lambda excerpt: (
        [excerpt.to_video(**make_hdr_options("pq")), excerpt.to_audio([0.0316])],
        (WIDTH, HEIGHT),
        {},
    ),
    "29.97 fps, interlaced, anamorphic, 5.1.mpg": lambda excerpt: (
        [
            excerpt.to_video(
                Fraction(30000, 1001),
                transform=make_resizer(720, 480),
                codec="mpeg2video",
                options={"flags": "+ildct+ilme"},
                codec_attributes={"sample_aspect_ratio": Fraction(32, 27)},
            ),
            excerpt.to_audio([0, 0, 1, 0, 0, 0], 48_000, codec="ac3"),
        ],
        (853, 480),
        {},
    ),
    "60 fps, start at 1 h, discontinuity, inverted polarity.ts": lambda excerpt: (
        [excerpt.to_video(60, options=ULTRAFAST), excerpt.to_audio([1, -1], 48_000)],
        (WIDTH, HEIGHT),
        {"retime": lambda time: time + 3600 + 500 * (time > 2)},
    ),
    "variable rate, VP9, odd size, no duration, one channel.webm": lambda excerpt: (
        [
            excerpt.to_video(
                times=make_variable_times(), codec="libvpx-vp9", transform=make_resizer(641, 361)
            ),
            excerpt.to_audio([0, 1], 48_000, codec="libopus"),
        ],
        (641, 361),
        {"options": {"live": "1"}},
    ),
    "AV1, microphones, dub, commentary.mkv": lambda excerpt: (
        [excerpt.to_video(codec="libsvtav1"), *make_multitrack_audio(excerpt.samples)],
        (WIDTH, HEIGHT),
        {},
    ),
    "ProRes, mirrored.mov": lambda excerpt: (
        [
            excerpt.to_video(
                codec="prores", pixel_format="yuv422p10le", transform=np.fliplr, rotation=(0, True)
            ),
            excerpt.to_audio(codec="pcm_s24le"),
        ],
        (WIDTH, HEIGHT),
        {},
    ),
    "portrait phone, second video stream, cover art.mp4": lambda excerpt: (
        [
            excerpt.to_video(
                transform=lambda image: np.rot90(np.pad(image, ((0, 778), (0, 0), (0, 0)))),
                rotation=(-90, False),
                options=ULTRAFAST,
            ),
            excerpt.to_video(transform=lambda image: image[:64, :64]),
            excerpt.to_audio(),
            make_cover_art(),
        ],
        (WIDTH, 1138),
        {},
    ),
    "4K.mp4": lambda excerpt: (
        [
            excerpt.to_video(
                Fraction(25, 2), transform=make_resizer(3840, 2160), options=ULTRAFAST
            ),
            excerpt.to_audio(),
        ],
        (3840, 2160),
        {},
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_encoding_matches_baseline(tmp_path, excerpt, annotator, baseline, name):
    (video, *other_streams), size, options = ENCODINGS[name](excerpt)
    result = annotator.annotate(write_media_file(tmp_path / name, video, *other_streams, **options))
    constant_times = np.arange(len(video.images)) / float(video.frame_rate)
    expected_times = constant_times if video.times is None else video.times
    delay_seconds = result.frame_times[0]
    assert delay_seconds < 0.03  # the audio encoder's delay moves the start of the file earlier
    assert result.frame_times - delay_seconds == pytest.approx(expected_times, abs=0.0011)
    assert (result.source.width, result.source.height, result.source.damage) == (*size, None)
    assert compute_agreement(result, baseline, delay_seconds) >= MIN_AGREEMENT


def test_raw_stream_with_size_change_and_external_audio_matches_baseline(
    tmp_path, excerpt, baseline
):
    half = len(excerpt.images) // 2
    videos = [
        SyntheticVideo(excerpt.images[:half]),
        SyntheticVideo(excerpt.images[half:], transform=make_resizer(960, 540)),
    ]
    path, part_path = tmp_path / "concatenated.h264", tmp_path / "a.h264"
    path.write_bytes(b"".join(write_media_file(part_path, video).read_bytes() for video in videos))
    audio_path = write_media_file(tmp_path / "recorder.wav", excerpt.to_audio(codec="pcm_s16le"))
    assert compute_agreement(Annotator(audio=audio_path).annotate(path), baseline) >= MIN_AGREEMENT


def test_aspect_ratio_change_keeps_faces(tmp_path, excerpt, annotator, baseline):
    """As when a phone is rotated. The narrower second half is centred in the first half's size."""
    wide = [np.pad(image, ((0, 0), (320, 320), (0, 0)), "edge") for image in excerpt.images[:50]]
    halves = [[SyntheticVideo(images, options=ULTRAFAST)] for images in (wide, excerpt.images[50:])]
    path = write_concatenated_file(tmp_path / "rotated.mkv", *halves)
    audio_path = write_media_file(tmp_path / "recorder.wav", excerpt.to_audio(codec="pcm_s16le"))
    result = annotator.annotate(path, audio=audio_path)
    assert (result.source.width, result.source.height) == (2 * WIDTH, HEIGHT)
    tracks = [replace(track, boxes=track.boxes - [320, 0, 320, 0]) for track in result.tracks]
    result = replace(result, tracks=tracks, source=replace(result.source, width=WIDTH))
    assert compute_agreement(result, baseline) >= MIN_AGREEMENT


def test_face_appearing_at_5_s_is_tracked_when_video_starts_after_audio(
    tmp_path, excerpt, annotator, baseline
):
    images = [np.full_like(excerpt.images[0], 60)] * 100 + excerpt.images
    video = SyntheticVideo(images, times=1 + np.arange(len(images)) / 25, options=ULTRAFAST)
    samples = np.pad(excerpt.samples, (5 * SAMPLE_RATE, 3 * SAMPLE_RATE))
    path = write_media_file(tmp_path / "a.mkv", video, SyntheticAudio(samples, codec="flac"))
    result = annotator.annotate(path)
    assert result.frame_times[0] == 1
    assert min(result.times(track)[0] for track in result.tracks) == pytest.approx(5)
    assert compute_agreement(result, baseline, delay_seconds=5) >= MIN_AGREEMENT
    assert_one_finite_score_per_frame(result)


@pytest.mark.parametrize(
    ("start", "gap", "end"), [(0.5, (0, 0), DURATION_SECONDS), (0, (1, 1.3), 3.5)]
)
def test_partial_audio_matches_baseline_where_present(
    tmp_path, excerpt, annotator, baseline, start, gap, end
):
    samples = excerpt.samples[int(start * SAMPLE_RATE) : int(end * SAMPLE_RATE)]
    audio = SyntheticAudio(samples, start_seconds=start, gap=gap)
    result = annotator.annotate(write_media_file(tmp_path / "a.mp4", excerpt.to_video(), audio))

    def has_audio(time):
        return start <= time < end and not gap[0] <= time < gap[1]

    assert compute_agreement(result, baseline, is_compared=has_audio) >= MIN_AGREEMENT
    assert result.source.damage is None
    assert_one_finite_score_per_frame(result)


def test_white_flash_does_not_split_tracks(tmp_path, excerpt, annotator, baseline):
    video = excerpt.to_video()
    video.images[20:22] = [np.full_like(video.images[0], 255)] * 2
    result = annotator.annotate(write_media_file(tmp_path / "a.mp4", video, excerpt.to_audio()))
    assert (result.people, len(result.tracks)) == (baseline.people, len(baseline.tracks))
    assert compute_agreement(result, baseline) >= MIN_AGREEMENT


def test_one_second_video_is_scored(tmp_path, excerpt, annotator, baseline):
    track = max(baseline.tracks, key=lambda track: baseline.speaking(track).sum())
    first = track.first_frame + int(np.convolve(track.scores, np.ones(25), "valid").argmax())
    video = SyntheticVideo(excerpt.images[first : first + 25])
    audio = SyntheticAudio(excerpt.samples[first * SAMPLE_RATE // 25 :][:SAMPLE_RATE])
    result = annotator.annotate(write_media_file(tmp_path / "a.mp4", video, audio))
    assert compute_agreement(result, baseline, delay_seconds=-first / 25) >= 0.8
    assert_one_finite_score_per_frame(result)


def test_truncated_file_is_analysed_up_to_its_end(tmp_path, excerpt, annotator, baseline):
    video = excerpt.to_video(codec="mjpeg", pixel_format="yuvj420p", options={"qmax": "3"})
    options = {"movflags": "faststart"}
    path = write_media_file(tmp_path / "a.mov", video, excerpt.to_audio(), options=options)
    os.truncate(path, path.stat().st_size * 9 // 10)
    result = annotator.annotate(path)
    assert "truncated at 3." in result.source.damage
    assert compute_agreement(result, baseline) >= MIN_AGREEMENT
