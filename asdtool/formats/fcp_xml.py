"""An editor's sequence as Final Cut Pro 7 XML (xmeml), which Premiere and Resolve import."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from asdtool.formats.edit_sequence import (
    Clip,
    EditSequence,
    MediaFile,
    build_sequence,
    read_media_file,
)
from asdtool.formats.fields import mark_visibility
from asdtool.media.metadata import AudioFormat, Timecode
from asdtool.result import Result
from asdtool.utils.text import sanitize_name, write_text

# SMPTE timecode is defined only at these frame rates and their NTSC variants.
_TIMECODE_RATES = (24, 25, 30, 48, 50, 60)

# An element's content. A key that starts with @ is an attribute, a list repeats its element, and
# None omits it.
type _Node = dict[str, Any]


class _Track(NamedTuple):
    """A track of the XML, which has one for each audio channel.

    Attributes:
        media_type: "video" or "audio".
        number: The position among the tracks of `media_type`, counted from 1.
        clips: The clips.
        source_channel: The channel among all audio streams of a clip's file, counted from 1.
        stereo_index: 0 and 1 for the tracks of a stereo pair. None for any other.
    """

    media_type: str
    number: int
    clips: list[Clip]
    source_channel: int | None = None
    stereo_index: int | None = None

    def get_item_id(self, clip_number: int) -> str:
        return f"clipitem-{self.media_type}-{self.number}-{clip_number}"


def write_fcp_xml(result: Result, path: Path) -> None:
    """Write the sequence of `result` to `path`."""
    media = _convert_to_timecode_rate(read_media_file(result))
    write_sequence(build_sequence(result, media), path)


def write_sequence(sequence: EditSequence, path: Path) -> None:
    """Write `sequence`, which may have several tracks from several files, to `path`."""
    root = _build_element(
        "xmeml", {"@version": 4, "sequence": _SequenceDescriber(sequence).describe_sequence()}
    )
    ElementTree.indent(root, "\t")
    prolog = '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE xmeml>\n'
    write_text(path, [prolog, ElementTree.tostring(root, "unicode"), "\n"])


class _SequenceDescriber:
    """Converts a sequence to nodes, in document order: a file is defined where it is first used."""

    def __init__(self, sequence: EditSequence) -> None:
        self._sequence = sequence
        self._video_tracks = [
            _Track("video", number, clips) for number, clips in enumerate(sequence.video_tracks, 1)
        ]
        self._audio_tracks = list(_split_audio_channels(sequence.audio_tracks))
        self._file_ids: dict[MediaFile, str] = {}
        self._links: dict[Clip, list[_Node]] = defaultdict(list)
        for track in self._video_tracks + self._audio_tracks:
            for clip_number, clip in enumerate(track.clips, 1):
                link = {
                    "linkclipref": track.get_item_id(clip_number),
                    "mediatype": track.media_type,
                    "trackindex": track.number,
                    "clipindex": clip_number,
                    "groupindex": None if track.stereo_index is None else 1,
                }
                self._links[clip].append(link)

    def describe_sequence(self) -> _Node:
        sequence = self._sequence
        video = {
            "format": sequence.size and _describe_video(sequence.size, sequence.frame_rate),
            "track": list(map(self._describe_track, self._video_tracks)),
        }
        audio = {
            "numOutputChannels": 2,
            "format": _describe_audio(AudioFormat()),
            "outputs": {
                "group": [
                    {"index": index, "numchannels": 1, "downmix": 0, "channel": {"index": index}}
                    for index in (1, 2)
                ]
            },
            "track": list(map(self._describe_track, self._audio_tracks)),
        }
        markers = [
            {
                "name": turn.person,
                "comment": mark_visibility("speaking", turn),
                "in": turn.start,
                "out": turn.end,
            }
            for turn in sequence.markers
        ]
        return {
            "@id": "sequence-1",
            "@explodedTracks": "true",
            "name": sequence.name,
            "duration": max((clip.end for clip in self._links), default=0),
            "rate": _describe_rate(sequence.frame_rate),
            "timecode": _describe_timecode(sequence),
            "media": {
                "video": video if self._video_tracks else None,
                "audio": audio if self._audio_tracks else None,
            },
            "marker": markers,
        }

    def _describe_track(self, track: _Track) -> _Node:
        items = [self._describe_item(track, number) for number in range(1, len(track.clips) + 1)]
        node = {"clipitem": items, "enabled": True, "locked": False}
        if track.media_type == "video":
            return node
        # Premiere rebuilds one stereo track from these. Without them, it shows two mono tracks.
        is_stereo = track.stereo_index is not None
        return node | {
            "@currentExplodedTrackIndex": track.stereo_index or 0,
            "@totalExplodedTrackCount": 2 if is_stereo else 1,
            "@premiereTrackType": "Stereo" if is_stereo else "Mono",
            "outputchannelindex": None if track.stereo_index is None else track.stereo_index + 1,
        }

    def _describe_item(self, track: _Track, clip_number: int) -> _Node:
        clip, frame_rate = track.clips[clip_number - 1], self._sequence.frame_rate
        node = {
            "@id": track.get_item_id(clip_number),
            "name": clip.name,
            "enabled": True,
            "duration": clip.media.count_frames(frame_rate),  # of the file, and not of the clip
            "rate": _describe_rate(frame_rate),
            "start": clip.start,
            "end": clip.end,
            "in": clip.source_start,
            "out": clip.source_end,
            "file": self._describe_file(clip.media),
        }
        if track.media_type == "audio":
            node["@premiereChannelType"] = "mono" if track.stereo_index is None else "stereo"
            node["sourcetrack"] = {"mediatype": "audio", "trackindex": track.source_channel}
        return node | {"link": self._links[clip] if len(self._links[clip]) > 1 else None}

    def _describe_file(self, media: MediaFile) -> _Node:
        if media in self._file_ids:
            return {"@id": self._file_ids[media]}
        self._file_ids[media] = f"file-{len(self._file_ids) + 1}"
        return {
            "@id": self._file_ids[media],
            "name": sanitize_name(media.path.name),
            "pathurl": media.path.as_uri(),
            "rate": _describe_rate(media.frame_rate),
            "duration": media.count_frames(media.frame_rate),
            "timecode": _describe_timecode(media),
            "media": {
                "video": media.size and _describe_video(media.size, media.frame_rate),
                # Premiere does not link a file whose channel counts differ from these.
                "audio": [
                    _describe_audio(stream) | {"channelcount": stream.channel_count}
                    for stream in media.audio_streams
                ],
            },
        }


def _split_audio_channels(audio_tracks: list[list[Clip]]) -> Iterator[_Track]:
    track_numbers = count(1)
    for clips in filter(None, audio_tracks):
        source_channels = count(1)
        for stream in clips[0].media.audio_streams:
            for index in range(stream.channel_count):
                stereo_index = index if stream.channel_count == 2 else None
                number, source_channel = next(track_numbers), next(source_channels)
                yield _Track("audio", number, clips, source_channel, stereo_index)


def _describe_rate(frame_rate: float) -> _Node:
    return {"timebase": round(frame_rate), "ntsc": round(frame_rate) != frame_rate}


def _describe_timecode(owner: EditSequence | MediaFile) -> _Node:
    frame_count, frame_rate = owner.timecode_offset, owner.frame_rate
    return {
        "rate": _describe_rate(frame_rate),
        "string": Timecode.from_frame_count(frame_count, frame_rate, owner.is_drop_frame),
        "frame": frame_count,
        "displayformat": "DF" if owner.is_drop_frame else "NDF",
    }


def _describe_video(size: tuple[int, int], frame_rate: float) -> _Node:
    return {
        "samplecharacteristics": {
            "rate": _describe_rate(frame_rate),
            "width": size[0],
            "height": size[1],
            "pixelaspectratio": "square",
        }
    }


def _describe_audio(stream: AudioFormat) -> _Node:
    return {"samplecharacteristics": {"depth": stream.bit_depth, "samplerate": stream.sample_rate}}


def _build_element(tag: str, content: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    if not isinstance(content, dict):
        element.text = str(content).upper() if isinstance(content, bool) else str(content)
        return element
    for key, value in content.items():
        if key.startswith("@"):
            element.set(key[1:], str(value))
        elif value is not None:
            children = value if isinstance(value, list) else [value]
            element.extend(_build_element(key, child) for child in children)
    return element


def _convert_to_timecode_rate(media: MediaFile) -> MediaFile:
    """Use the nearest supported rate, preferring a multiple or divisor: 30 for 15, 60 for 120."""
    timebase = round(media.frame_rate)
    if timebase in _TIMECODE_RATES:
        return media
    related_rates = [
        rate for rate in _TIMECODE_RATES if rate % timebase == 0 or timebase % rate == 0
    ]
    new_timebase = min(related_rates or _TIMECODE_RATES, key=lambda rate: abs(rate - timebase))
    return replace(
        media,
        frame_rate=media.frame_rate * new_timebase / timebase,
        timecode_offset=round(media.timecode_offset * new_timebase / timebase),
    )
