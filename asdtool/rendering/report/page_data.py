"""The data that the report's scripts read. Arrays are binary, so hours of video load quickly."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from asdtool.corrections.anchors import MAX_ANCHOR_BOXES, get_video_end
from asdtool.corrections.history import get_history, restore_analysis
from asdtool.corrections.redaction import redact_names
from asdtool.formats import corrections_file
from asdtool.rendering.thumbnails import Thumbnail, create_thumbnails
from asdtool.result import OFFSCREEN, SCORE_DECIMALS, Result, Track, is_generated_name
from asdtool.timeline.attribution import Segment
from asdtool.timeline.confidence import compute_turn_confidences

_SCORE_SCALE = 10**SCORE_DECIMALS


def build_page_data(
    result: Result, transcript: Sequence[Segment], previous_data: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return the JSON object that the page embeds, except for its links to other files.

    Args:
        result: The result to show.
        transcript: The segments to show beside the video.
        previous_data: If given, the video is not read, and the thumbnails are those in this data
            of an earlier page. It may be empty.
    """
    names, analysis_digest = _sort_people(result), _compute_analysis_digest(result)
    person_indices = {name: index for index, name in enumerate(names)}
    confidences = compute_turn_confidences(result)
    turns_by_person = defaultdict(list)
    for turn in sorted(result.turns):
        confidence = confidences.get(turn, [None])
        turns_by_person[turn.person].append([turn.start, turn.end, turn.seen, *confidence])
    thumbnails = {}
    if previous_data is None:
        for name, thumbnail in create_thumbnails(result, names).items():
            thumbnails[name] = _serialize_thumbnail(thumbnail)
    elif previous_data.get("analysisDigest") == analysis_digest:
        thumbnails = _reuse_thumbnails(result, previous_data)
    source, history = result.source, get_history(redact_names(result))
    dropped_tracks = result.uncorrected.dropped if result.uncorrected else []
    return {
        "videoName": source.path.name,
        "fingerprint": source.fingerprint,
        "draftKey": source.former_fingerprint or source.fingerprint,
        "width": source.width,
        "height": source.height,
        "start": source.start,
        "end": source.end,
        "videoEnd": get_video_end(result),
        "threshold": result.threshold,
        "models": result.models,
        "warnings": result.warnings,
        "offscreenName": OFFSCREEN,
        "scoreScale": _SCORE_SCALE,
        "maxAnchorBoxes": MAX_ANCHOR_BOXES,
        "correctionsFormatVersion": corrections_file.FORMAT_VERSION,
        "analysisDigest": analysis_digest,
        "history": [str(correction) for correction in history],
        "appliedIds": [correction.id for correction in history if correction.id],
        "undoneIds": result.undone_ids,
        "nextTrackId": max((track.id for track in result.tracks + dropped_tracks), default=-1) + 1,
        "frameTimes": encode_base64(result.frame_times.astype("<f8").tobytes()),
        "people": [
            {"name": name, "turns": turns_by_person[name], **thumbnails.get(name, {})}
            for name in names
        ],
        "tracks": [
            {
                "id": track.id,
                "personIndex": person_indices[track.person],
                "startFrame": track.first_frame - result.first_frame,
                "stopFrame": track.end_frame - result.first_frame,
                "rows": encode_base64(_pack_track(result, track).tobytes()),
            }
            for track in result.tracks
        ],
        "transcript": [
            {"start": line.start, "end": line.end, "person": line.person, "text": line.text}
            for line in sorted(transcript, key=lambda line: line.start)
        ],
    }


def encode_base64(data: bytes) -> str:
    """Return `data` as standard Base64 text."""
    return base64.b64encode(data).decode()


def _sort_people(result: Result) -> list[str]:
    """Sort by descending speaking time and then screen time, with `OFFSCREEN` last."""
    speech_seconds: dict[str, float] = defaultdict(float)
    frame_counts: Counter[str] = Counter()
    for turn in result.turns:
        speech_seconds[turn.person] += turn.end - turn.start
    for track in result.tracks:
        frame_counts[track.person] += len(track.scores)
    return sorted(
        dict.fromkeys(result.people + result.speakers),
        key=lambda name: (name == OFFSCREEN, -speech_seconds[name], -frame_counts[name]),
    )


def _compute_analysis_digest(result: Result) -> str:
    """Hash the analysed labels and track ids, so that another analysis's draft is not previewed.

    Browsers store this value with each draft, so its definition must not change. It omits real
    names, because a replaced one could be recovered from it by trying candidates.
    """
    tracks = []
    for track in restore_analysis(result).tracks:
        label = track.person if is_generated_name(track.person) else ""
        tracks.append((track.id, label, track.first_frame, track.end_frame))
    return hashlib.sha256(ascii(tracks).encode()).hexdigest()[:16]


def _serialize_thumbnail(thumbnail: Thumbnail) -> dict[str, Any]:
    return {
        "thumbnailCrop": [thumbnail.time_seconds, *thumbnail.crop_box.round(1).tolist()],
        "thumbnailJpeg": encode_base64(thumbnail.jpeg),
    }


def _reuse_thumbnails(result: Result, previous_data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, by current name, the earlier thumbnails of people whose tracks are still together."""
    names_by_track_id = {track.id: track.person for track in result.tracks}
    names_by_person_index = defaultdict(set)
    for track in previous_data["tracks"]:
        names_by_person_index[track["personIndex"]].add(names_by_track_id.get(track["id"]))
    thumbnails: dict[str, dict[str, Any]] = {}
    for person_index, person in enumerate(previous_data["people"]):
        match list(names_by_person_index[person_index]):
            case [str(name)]:
                fields = {key: person[key] for key in person if key.startswith("thumbnail")}
                thumbnails.setdefault(name, fields)
    return thumbnails


def _pack_track(result: Result, track: Track) -> np.ndarray:
    """Return (frames, 5) int16: x1, y1, x2, y2, and `2 * scaled score + is_speaking`."""
    packed_scores = (track.scores * _SCORE_SCALE).round() * 2 + result.speaking(track)
    return np.column_stack([track.boxes.round(), packed_scores]).astype("<i2")
