"""Selection and encoding of a small face thumbnail for each person."""

from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np

from asdtool.media.frame_sampling import FrameSampler
from asdtool.rendering.crop_windows import compute_head_windows
from asdtool.result import Result, Track
from asdtool.utils.boxes import compute_centers, compute_max_sides

_SIDE_PIXELS = 96
_JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 85)
_CANDIDATES_PER_SPEAKER = 3

_TRACK_EDGE_FRAMES = 12  # a track's first and last frames are often faded or blurred
_HALF_SCORE_SPEED = 0.5  # in face sizes per second; motion blur halves the score at this speed
_SILENT_TRACK_WEIGHT = 0.5  # only a speaking track is certainly a face, and certainly this speaker
_SPEAKING_FRAME_WEIGHT = 0.7

# Decode costs are in frames. All thumbnails together may cost 1,500 frames of 720p.
_MAX_DECODED_PIXELS = 1500 * 1280 * 720
_SEEK_COST = 5
_HALF_SCORE_COST = 150


class Thumbnail(NamedTuple):
    """A square crop around a person's head.

    Attributes:
        time_seconds: The time of its frame.
        crop_box: (4,) x1, y1, x2, y2 in display pixels.
        jpeg: The encoded image. Empty if the decode budget did not cover it.
    """

    time_seconds: float
    crop_box: np.ndarray
    jpeg: bytes = b""


class _Candidate(NamedTuple):
    score: float
    person: str
    frame_index: int  # into `Result.frame_times`
    face_box: np.ndarray


def create_thumbnails(result: Result, people: list[str]) -> dict[str, Thumbnail]:
    """Return the best thumbnail of each visible person of `result`, by name.

    The decode budget is spent in the order of `people`, and only they get a JPEG.
    """
    if not result.tracks:
        return {}
    sampler = FrameSampler(result)
    costs = sampler.estimate_decode_costs(_SEEK_COST)
    candidates = _select_candidates(result, costs)
    thumbnails = {person: _to_thumbnail(result, ranked[0]) for person, ranked in candidates.items()}
    best_scores = dict.fromkeys(candidates, 0.0)
    queue = [*candidates.get(person, ()) for person in people]
    candidates_by_frame = _apply_decode_budget(result, queue, costs)
    for frame_index, frame in sampler.decode_frames(candidates_by_frame):
        for candidate in candidates_by_frame[frame_index]:
            thumbnail = _to_thumbnail(result, candidate)
            image = frame.to_bgr((_SIDE_PIXELS, _SIDE_PIXELS), thumbnail.crop_box)
            score = candidate.score * _measure_sharpness(image)
            if score >= best_scores[candidate.person]:
                jpeg = cv2.imencode(".jpg", image, _JPEG_OPTIONS)[1].tobytes()
                thumbnails[candidate.person] = thumbnail._replace(jpeg=jpeg)
                best_scores[candidate.person] = score
    return thumbnails


def _select_candidates(result: Result, costs: np.ndarray) -> dict[str, list[_Candidate]]:
    """Return each person's candidates, best first, from different tracks or parts of a track."""
    candidate_counts = dict.fromkeys(result.speakers, _CANDIDATES_PER_SPEAKER)
    candidates = defaultdict(list)
    for track in result.tracks:
        start, length = track.first_frame - result.first_frame, len(track.scores)
        scores = _score_frames(track, result) / (1 + costs[start:][:length] / _HALF_SCORE_COST)
        part_count = min(candidate_counts.get(track.person, 1), length)
        for indices in np.array_split(np.arange(length), part_count):
            best = int(indices[scores[indices].argmax()])
            candidates[track.person].append(
                _Candidate(float(scores[best]), track.person, start + best, track.boxes[best])
            )
    return {
        person: sorted(items, key=lambda item: -item.score)[: candidate_counts.get(person, 1)]
        for person, items in candidates.items()
    }


def _score_frames(track: Track, result: Result) -> np.ndarray:
    """Return (frames,) scores that favour a large, frontal, static, unclipped and silent face."""
    boxes, indices, source = track.boxes, np.arange(len(track.scores)), result.source
    sides, centers = compute_max_sides(boxes).clip(min=1), compute_centers(boxes)
    edge_distances = np.minimum(np.minimum(indices, indices[::-1]) + 1, _TRACK_EDGE_FRAMES)
    frontality = 1 if track.yaw is None else np.nan_to_num(np.cos(np.radians(track.yaw))) ** 2
    motion = centers[np.minimum(indices + 2, indices[-1])] - centers[np.maximum(indices - 2, 0)]
    speeds = np.hypot(*motion.T) / sides * source.frame_rate / 4
    is_inside = ((boxes[:, :2] > 0) & (boxes[:, 2:] < (source.width, source.height))).all(axis=1)
    is_speaking = result.speaking(track)
    speech_weights = (
        np.where(is_speaking, _SPEAKING_FRAME_WEIGHT, 1)
        if is_speaking.any()
        else _SILENT_TRACK_WEIGHT
    )
    sizes = np.minimum(sides, _SIDE_PIXELS)
    scores = sizes * edge_distances * frontality * (1 + is_inside) * speech_weights
    return scores / (1 + speeds / _HALF_SCORE_SPEED)


def _apply_decode_budget(
    result: Result, candidates: list[_Candidate], costs: np.ndarray
) -> dict[int, list[_Candidate]]:
    """Accept `candidates` in order where the remaining budget allows, and group them by frame."""
    budget = _MAX_DECODED_PIXELS / (result.source.width * result.source.height)
    accepted: dict[int, list[_Candidate]] = {}
    for candidate in candidates:
        cost = 0 if candidate.frame_index in accepted else costs[candidate.frame_index]
        if cost <= budget:
            budget -= cost
            accepted.setdefault(candidate.frame_index, []).append(candidate)
    return accepted


def _to_thumbnail(result: Result, candidate: _Candidate) -> Thumbnail:
    crop_box = compute_head_windows(candidate.face_box[None], result.source)[0]
    return Thumbnail(float(result.frame_times[candidate.frame_index]), crop_box)


def _measure_sharpness(image: np.ndarray) -> float:
    """Return 1 plus the mean absolute Laplacian of the centre, which excludes the background."""
    margin = _SIDE_PIXELS // 4
    face = image[margin:-margin, margin:-margin, 1]
    return 1 + float(np.abs(cv2.Laplacian(face, cv2.CV_32F)).mean())
