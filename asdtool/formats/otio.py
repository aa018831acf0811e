"""An editor's sequence as an OpenTimelineIO timeline."""

from itertools import cycle
from pathlib import Path

lazy import opentimelineio as otio

from asdtool.formats.edit_sequence import Clip, build_sequence, read_media_file
from asdtool.formats.fields import encode_speaker_names, mark_visibility
from asdtool.result import OFFSCREEN, Result
from asdtool.utils.text import write_text

_MARKER_COLORS = ("GREEN", "BLUE", "ORANGE", "PURPLE", "CYAN", "YELLOW", "PINK", "RED", "MAGENTA")


def write_otio(result: Result, path: Path) -> None:
    """Write the sequence of `result` to `path`, with a marker colour for each speaker."""
    sequence = build_sequence(result, read_media_file(result))
    rate, names = sequence.frame_rate, encode_speaker_names(result).values()
    colors = dict(zip(names, cycle(_MARKER_COLORS))) | {OFFSCREEN: "WHITE"}
    start_time = otio.opentime.RationalTime(sequence.timecode_offset, rate)
    timeline = otio.schema.Timeline(sequence.name, global_start_time=start_time)
    timeline.tracks.markers.extend(
        otio.schema.Marker(
            name=turn.person,
            marked_range=_to_time_range(turn.start, turn.end - turn.start, rate),
            color=colors[turn.person],
            metadata={"asdtool": {"seen": turn.seen}},
            comment=mark_visibility("speaking", turn),
        )
        for turn in sequence.markers
    )
    for kind, tracks in (("Video", sequence.video_tracks), ("Audio", sequence.audio_tracks)):
        for clips in tracks:
            otio_clips = [_to_otio_clip(clip, rate) for clip in clips]
            timeline.tracks.append(otio.schema.Track(kind, otio_clips, kind=kind))
    write_text(path, [timeline.to_json_string()])


def _to_otio_clip(clip: Clip, rate: float) -> otio.schema.Clip:
    media, offset = clip.media, clip.media.timecode_offset
    available_range = _to_time_range(offset, media.count_frames(rate), rate)
    return otio.schema.Clip(
        clip.name,
        otio.schema.ExternalReference(media.path.as_uri(), available_range),
        _to_time_range(offset + clip.source_start, clip.end - clip.start, rate),
    )


def _to_time_range(start: float, frame_count: float, rate: float) -> otio.opentime.TimeRange:
    return otio.opentime.TimeRange(
        otio.opentime.RationalTime(start, rate), otio.opentime.RationalTime(frame_count, rate)
    )
