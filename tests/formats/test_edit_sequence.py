"""Editors' sequences: OTIO read back with OpenTimelineIO, and Final Cut Pro XML as plain XML."""

import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from support import synthetic_scenes
from support.optional_formats import skip_if_format_unavailable
from support.result_samples import HOSTILE_NAMES, make_conversation, make_face, make_result
from support.synthetic_media import (
    SyntheticAudio,
    SyntheticVideo,
    make_beeps,
    make_numbered_images,
    write_media_file,
)
from support.synthetic_scenes import SyntheticFace

from asdtool.formats.edit_sequence import Clip, build_sequence, read_media_file
from asdtool.formats.fcp_xml import write_sequence
from asdtool.formats.registry import FORMATS
from asdtool.formats.result_json import read_result
from asdtool.intervals import Turn
from asdtool.media.metadata import Timecode

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden" / "0.3.0" / "results"
NTSC = Fraction(30000, 1001)
BOX = (0, 0, 20, 20)
parametrize_formats = pytest.mark.parametrize("format_name", ["otio", "fcp"])


def write_timeline(result, directory, format_name):
    skip_if_format_unavailable(format_name)
    path = directory / f"talk{FORMATS[format_name].suffix}"
    FORMATS[format_name].write(result, path)
    return path


class ParsedTimeline(NamedTuple):
    """A timeline file in frames. Clips are `(name, start, end)` from their file's first frame."""

    frame_rate: float
    start_timecode: int
    tracks: list[tuple[str, list[tuple[str, int, int]]]]
    media_ranges: set[tuple[int, int]]  # the timecode and the duration of each clip's file
    markers: list[tuple[str, int, int]]


def parse_otio(path):
    timeline = pytest.importorskip("opentimelineio").adapters.read_from_file(str(path))

    def get_bounds(time_range, origin=0):
        return time_range.start_time.value - origin, time_range.end_time_exclusive().value - origin

    def parse_clip(clip):
        assert clip.source_range.start_time.rate == timeline.global_start_time.rate
        return clip.name, *get_bounds(clip.source_range, clip.available_range().start_time.value)

    ranges = [clip.available_range() for clip in timeline.find_clips()]
    return ParsedTimeline(
        timeline.global_start_time.rate,
        timeline.global_start_time.value,
        [(track.kind.lower(), list(map(parse_clip, track))) for track in timeline.tracks],
        {(item.start_time.value, item.duration.value) for item in ranges},
        [(marker.name, *get_bounds(marker.marked_range)) for marker in timeline.tracks.markers],
    )


def parse_xmeml(path):
    sequence = ElementTree.parse(path).find(".//sequence")

    def parse_item(item):
        return item.findtext("name"), int(item.findtext("in")), int(item.findtext("out"))

    divisor = 1001 if sequence.findtext("rate/ntsc") == "TRUE" else 1000
    file_timecode = int(sequence.findtext(".//file/timecode/frame"))
    return ParsedTimeline(
        int(sequence.findtext("rate/timebase")) * 1000 / divisor,
        int(sequence.findtext("timecode/frame")),
        [
            (media.tag, list(map(parse_item, track.findall("clipitem"))))
            for media in sequence.find("media")
            for track in media.findall("track")
        ],
        {(file_timecode, int(item.text)) for item in sequence.findall(".//clipitem/duration")},
        list(map(parse_item, sequence.findall("marker"))),
    )


def round_trip_timeline(result, directory, format_name):
    path = write_timeline(result, directory, format_name)
    return parse_otio(path) if format_name == "otio" else parse_xmeml(path)


def find_texts(element, xpath):
    return [match.text for match in element.findall(f".//{xpath}")]


def write_camera_file(path, timecode, frame_rate=NTSC):
    video = SyntheticVideo(make_numbered_images(120), frame_rate, tags={"timecode": timecode})
    return write_media_file(path, video, SyntheticAudio(np.stack([make_beeps(4, [(0, 1)])] * 2)))


def make_dialogue(video, **settings):
    """Ada speaks in frames 15 to 59, and Bo in frames 45 to 99."""
    ada = SyntheticFace("Ada", BOX, [(14.5 / NTSC, 59.5 / NTSC)])
    return synthetic_scenes.make_result(
        video, ada, SyntheticFace("Bo", BOX, [(44.5 / NTSC, 99.5 / NTSC)]), **settings
    )


@parametrize_formats
@pytest.mark.parametrize(
    ("name", "timecode", "origin"),
    [
        ("a.mov", "01:00:00:00", 108_000),
        ("a.mov", "01:00:00;00", 107_892),
        ("a.mkv", "01:00:00:00", 108_000),
    ],
)
def test_timeline_counts_frames_from_source_timecode(tmp_path, format_name, name, timecode, origin):
    timeline = round_trip_timeline(
        make_dialogue(write_camera_file(tmp_path / name, timecode)), tmp_path, format_name
    )
    assert (timeline.start_timecode, timeline.frame_rate) == (origin, float(NTSC))
    assert [kind for kind, _ in timeline.tracks][:2] == ["video", "audio"]
    for _, clips in timeline.tracks:
        assert clips == [
            ("(no speech)", 0, 15),
            ("Ada", 15, 45),
            ("Ada + Bo", 45, 60),
            ("Bo", 60, 100),
            ("(no speech)", 100, 120),
        ]
    assert timeline.media_ranges == {(origin, 120)}
    assert timeline.markers == [("Ada", 15, 60), ("Bo", 45, 100)]


@parametrize_formats
def test_timeline_of_partial_analysis_keeps_offset_in_source(tmp_path, format_name):
    result = make_dialogue(write_camera_file(tmp_path / "a.mov", "01:00:00:00"), start=1, end=3)
    timeline = round_trip_timeline(result, tmp_path, format_name)
    assert timeline.start_timecode == 108_030
    assert timeline.tracks[0][1] == [("Ada", 30, 45), ("Ada + Bo", 45, 60), ("Bo", 60, 90)]
    assert timeline.media_ranges == {(108_000, 120)}
    assert timeline.markers == [("Ada", 0, 30), ("Bo", 15, 60)]


def test_fcp_xml_links_clips_and_describes_stereo_file_without_an_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentimelineio", None)
    result = make_dialogue(write_camera_file(tmp_path / "a b.mov", "01:00:00;00"))
    root = ElementTree.parse(write_timeline(result, tmp_path, "fcp"))
    assert find_texts(root, "timecode/string") == ["01:00:00;00"] * 2
    assert find_texts(root, "pathurl") == [(tmp_path / "a b.mov").as_uri()]
    assert find_texts(root, "format/samplecharacteristics/width") == ["128"]
    assert find_texts(root, "video/track/clipitem/start") == ["0", "15", "45", "60", "100"]
    assert find_texts(root, "sourcetrack/trackindex") == ["1"] * 5 + ["2"] * 5
    assert (set(find_texts(root, "timebase")), set(find_texts(root, "ntsc"))) == ({"30"}, {"TRUE"})
    assert [
        (track.get("premiereTrackType"), track.get("currentExplodedTrackIndex"))
        for track in root.findall(".//audio/track")
    ] == [("Stereo", "0"), ("Stereo", "1")]
    for items in zip(*(track.findall("clipitem") for track in root.iter("track")), strict=True):
        for item in items:
            assert len(item.findall("rate")) == 1
            assert find_texts(item, "linkclipref") == [other.get("id") for other in items]
            for link in item.findall("link"):
                values = (link.findtext(tag) for tag in ("mediatype", "trackindex", "clipindex"))
                target = root.find("sequence/media/{}/track[{}]/clipitem[{}]".format(*values))
                assert target.get("id") == link.findtext("linkclipref")


@pytest.mark.parametrize(
    ("name", "streams", "expected_track_types"),
    [
        ("a.wav", [(2, 44_100, 24)], ["Stereo"] * 2),
        ("a.mov", [(1, 48_000, 24), (2, 32_000, 16)], ["Mono", "Stereo", "Stereo"]),
        ("a.mov", [(6, 48_000, 16)], ["Mono"] * 6),
    ],
)
def test_fcp_xml_states_the_format_of_each_audio_stream(
    tmp_path, name, streams, expected_track_types
):
    audio_streams = [
        SyntheticAudio(np.zeros((channel_count, rate)), rate, codec=f"pcm_s{depth}le")
        for channel_count, rate, depth in streams
    ]
    result = make_result(video=write_media_file(tmp_path / name, *audio_streams), seconds=1)
    root = ElementTree.parse(write_timeline(result, tmp_path, "fcp"))
    assert streams == [
        tuple(int(audio.findtext(f".//{tag}")) for tag in ("channelcount", "samplerate", "depth"))
        for audio in root.findall(".//file/media/audio")
    ]
    track_types = [track.get("premiereTrackType") for track in root.findall(".//audio/track")]
    assert track_types == expected_track_types
    channels = list(map(int, find_texts(root, "sourcetrack/trackindex")))
    assert channels == list(range(1, len(track_types) + 1))


def test_fcp_xml_defines_each_file_of_several_video_tracks_once(tmp_path):
    result = make_result()
    first = read_media_file(result)
    second = replace(first, path=tmp_path / "b.mov", frame_rate=50.0, end_seconds=8)
    sequence = build_sequence(result, first)
    clips = [Clip("B", second, 10, 30, 5), Clip("B", second, 40, 50, 35)]
    sequence = replace(sequence, video_tracks=[*sequence.video_tracks, clips])
    write_sequence(sequence, tmp_path / "a.xml")
    root = ElementTree.parse(tmp_path / "a.xml")
    assert find_texts(root, "file/name") == ["talk.mp4", "b.mov"]
    assert find_texts(root, "file/duration") == ["500", "400"]
    track = root.find(".//video/track[2]")
    assert [file.get("id") for file in track.iter("file")] == ["file-2"] * 2
    assert find_texts(track, "clipitem/duration") == ["200"] * 2
    assert (find_texts(track, "out"), find_texts(track, "link")) == (["25", "45"], [])


def test_fcp_xml_has_the_clips_and_markers_of_golden_file(tmp_path):
    timeline = round_trip_timeline(
        read_result(GOLDEN_DIRECTORY / "conversation.asd.json"), tmp_path, "fcp"
    )
    golden = parse_xmeml(GOLDEN_DIRECTORY / "conversation.asd.xml")
    assert (timeline.tracks, timeline.markers) == (golden.tracks, golden.markers)


@parametrize_formats
def test_timeline_frame_rate_ignores_dropped_frames(tmp_path, format_name):
    times = np.delete(np.arange(100), range(20, 45)) / 25
    video = write_media_file(
        tmp_path / "a.mp4", SyntheticVideo(make_numbered_images(75), times=times)
    )
    timeline = round_trip_timeline(
        synthetic_scenes.make_result(video, SyntheticFace("Ada", BOX, [(1.99, 2.99)])),
        tmp_path,
        format_name,
    )
    ((_, clips),) = timeline.tracks  # no audio track
    assert timeline.frame_rate == 25
    assert clips[1:] == [("Ada", 50, 75), ("(no speech)", 75, 100)]


@parametrize_formats
@pytest.mark.parametrize("frame_rate", [1, 12, 15, 17, 120])
def test_timeline_keeps_times_at_frame_rates_without_timecode(tmp_path, format_name, frame_rate):
    result = replace(
        make_result(), frame_times=np.arange(20 * frame_rate) / frame_rate, turns=[Turn(2, 5, "A")]
    )
    timeline = round_trip_timeline(result, tmp_path, format_name)
    _, start, end = timeline.tracks[0][1][1]
    assert (start / timeline.frame_rate, end / timeline.frame_rate) == pytest.approx((2, 5))


@parametrize_formats
def test_timeline_supports_missing_video_and_audio_only_result(tmp_path, format_name):
    result = make_conversation()
    timeline = round_trip_timeline(result, tmp_path, format_name)
    _, clips = timeline.tracks[0]
    assert clips[-2:] == [("offscreen", 375, 438), ("(no speech)", 438, 500)]
    assert write_timeline(result, tmp_path, format_name).read_text().count("(not seen)") == 1
    source = replace(result.source, width=0, height=0)
    audio_result = replace(result, source=source, frame_times=np.zeros(0), tracks=[], shots=[])
    assert round_trip_timeline(audio_result, tmp_path, format_name).tracks == [("audio", clips)]


@parametrize_formats
def test_timeline_keeps_hostile_names_literal_and_distinct(tmp_path, format_name):
    result = make_result(
        *(make_face(name, 0, 20, (index, index + 1)) for index, name in enumerate(HOSTILE_NAMES))
    )
    timeline = round_trip_timeline(result, tmp_path, format_name)
    names = [name for name, _, _ in timeline.tracks[0][1]][:-1]
    assert len(set(names)) == len(HOSTILE_NAMES)
    assert names[3:5] == HOSTILE_NAMES[3:5]


@pytest.mark.parametrize(
    ("frame_rate", "is_drop_frame"), [(25, False), (NTSC, True), (2 * NTSC, True)]
)
def test_timecode_frame_count_matches_otio(frame_rate, is_drop_frame):
    otio = pytest.importorskip("opentimelineio", reason="needs opentimelineio (the otio extra)")
    for frame_count in np.random.default_rng(0).integers(2_000_000, size=200).tolist():
        label = otio.opentime.RationalTime(frame_count, float(frame_rate)).to_timecode(
            float(frame_rate), is_drop_frame
        )
        fields = map(int, label.replace(";", ":").split(":"))
        assert Timecode(*fields, is_drop_frame).to_frame_count(float(frame_rate)) == frame_count
        assert str(Timecode.from_frame_count(frame_count, frame_rate, is_drop_frame)) == label
