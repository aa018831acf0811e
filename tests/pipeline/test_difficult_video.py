"""Videos that obscure the speaker, built from the example conversation."""

import av
import cv2
import numpy as np
import pytest
from support.example_video import (
    EXAMPLE_TURNS,
    SAMPLE_RATE,
    SAMPLES_PER_FRAME,
    compute_speaking_fraction,
    decode_video,
    delay_samples,
    read_excerpt,
    write_test_video,
)

from asdtool import read_result, write
from asdtool.media.encoding import write_video

# The start and duration, in seconds, of a close-up of each speaker.
FIRST_CLOSE_UP, SECOND_CLOSE_UP = (9.2, 3), (12.8, 2.4)


def sum_durations(turns):
    return sum(turn.end - turn.start for turn in turns)


@pytest.mark.parametrize(("transition", "length"), [("dissolve", 10), ("wipe", 15)])
def test_track_does_not_switch_identity_across_transition(
    any_annotator, tmp_path, transition, length
):
    first_images, first_samples = read_excerpt(*FIRST_CLOSE_UP)
    second_images, second_samples = read_excerpt(*SECOND_CLOSE_UP)
    alphas = np.linspace(0, 1, length + 2)[1:-1]
    if transition == "wipe":
        alphas = (np.arange(640)[:, None] < 640 * alphas[:, None, None, None]).astype(float)
    blended_images = [
        np.uint8(first * (1 - alpha) + second * alpha)
        for first, second, alpha in zip(first_images[-length:], second_images, alphas, strict=False)
    ]
    images = first_images[:-length] + blended_images + second_images[length:]
    trim = length * SAMPLES_PER_FRAME // 2
    samples = np.append(first_samples[:-trim], second_samples[trim:])
    result = any_annotator.annotate(write_test_video(tmp_path / "a.mp4", images, samples))
    tracks_before, tracks_after = (
        [track for track in result.tracks if track.first_frame <= frame_index < track.end_frame]
        for frame_index in (55, 82)
    )
    assert [track.person for track in tracks_before + tracks_after] == ["person_1", "person_2"]


def test_annotate_corrects_offset_of_more_than_one_second(bundled_annotator, tmp_path):
    images, samples = read_excerpt(0, 8.4)
    path = write_test_video(tmp_path / "a.mp4", images, delay_samples(samples, -1.5))
    result = bundled_annotator.annotate(path)
    assert result.sync.offset_seconds == pytest.approx(-1.5, abs=0.1)
    assert result.speakers == ["person_1", "person_2"]


def test_poster_is_no_person_and_sideways_face_speaks(bundled_annotator, tmp_path):
    images, samples = read_excerpt(0, 5.2)
    poster = read_excerpt(*SECOND_CLOSE_UP)[0][10][:, 160:480]
    composites = [np.rot90(np.hstack([image[:, :320], poster])).copy() for image in images]
    result = bundled_annotator.annotate(write_test_video(tmp_path / "a.mp4", composites, samples))
    (track,) = result.tracks
    assert (track.boxes[:, 1] > 320).all()
    assert compute_speaking_fraction(result, track) > 0.6


def test_face_duplicated_in_inset_is_one_speaker(any_annotator, tmp_path):
    images, samples = read_excerpt(*FIRST_CLOSE_UP)
    insets = (cv2.resize(image, (256, 144), interpolation=cv2.INTER_AREA) for image in images)
    panels = (np.pad(inset, ((0, 216), (0, 0), (0, 0))) for inset in insets)
    composites = [np.hstack(pair) for pair in zip(images, panels, strict=True)]
    result = any_annotator.annotate(write_test_video(tmp_path / "a.mp4", composites, samples))
    assert len(result.tracks) == 2
    assert result.people == result.speakers == ["person_1"]


def test_identical_faces_with_different_lip_motion_are_two_people(any_annotator, tmp_path):
    images, samples = read_excerpt(*FIRST_CLOSE_UP)
    composites = [np.hstack(pair) for pair in zip(images, images[::-1], strict=True)]
    result = any_annotator.annotate(write_test_video(tmp_path / "a.mp4", composites, samples))
    assert result.people == ["person_1", "person_2"]
    assert compute_speaking_fraction(result, result.tracks[0]) > 0.8


def test_turns_continue_after_video_stream_ends(any_annotator, tmp_path):
    source_path = write_test_video(tmp_path / "a.mp4", *read_excerpt(0, 8.4))
    path = tmp_path / "a.mkv"
    with av.open(source_path) as source, av.open(path, "w") as output:
        output_streams = [output.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.dts is not None and (
                packet.stream.type == "audio" or packet.dts * packet.time_base < 2
            ):
                packet.stream = output_streams[packet.stream.index]
                output.mux(packet)
    result = any_annotator.annotate(path)
    assert result.frame_times[-1] < 2.5
    assert result.turns[-1].end == pytest.approx(EXAMPLE_TURNS[1].end, abs=0.4)
    assert not any(turn.seen for turn in result.turns if turn.end > 2.6)


def write_file_without_lip_motion(cause, directory):
    images, samples = decode_video()
    path = directory / ("a.wav" if cause == "no video stream" else "a.mp4")
    if cause == "no video stream":
        with av.open(path, "w") as output:
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.rate = SAMPLE_RATE
            stream = output.add_stream("pcm_f32le", SAMPLE_RATE, layout="mono")
            output.mux(stream.encode(frame))
    elif cause == "a still image":
        write_video(path, [images[0]] * (len(images) // 5), 5, samples, SAMPLE_RATE)
    else:
        write_video(path, images[::25], 1, samples, SAMPLE_RATE)
    return path


@pytest.mark.parametrize("cause", ["no video stream", "a still image", "frame rate of 1 fps"])
def test_turns_are_audio_only_without_lip_motion(any_annotator, tmp_path, cause):
    result = any_annotator.annotate(write_file_without_lip_motion(cause, tmp_path))
    assert any(cause in warning for warning in result.warnings)
    assert sum_durations(result.turns) == pytest.approx(sum_durations(EXAMPLE_TURNS), rel=0.15)
    if any_annotator.models.speaker_embedding_path:
        midpoints = [(turn.start + turn.end) / 2 for turn in EXAMPLE_TURNS]
        speakers = [
            next(turn.person for turn in result.turns if turn.start < time < turn.end)
            for time in midpoints
        ]
        pairs = set(zip(speakers, (turn.person for turn in EXAMPLE_TURNS), strict=True))
        assert len(pairs) == len(set(speakers)) == 2
    write(result, tmp_path / "a.asd.json")
    assert read_result(tmp_path / "a.asd.json").turns == result.turns
