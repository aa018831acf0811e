"""Embedding a few views of each face in a result, from frames that are cheap to decode."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from asdtool.media.frame_sampling import FrameSampler
from asdtool.media.frames import Frame
from asdtool.rendering.crop_windows import compute_head_windows
from asdtool.result import Result, Source, Track
from asdtool.utils.arrays import l2_normalize
from asdtool.utils.boxes import compute_iou
from asdtool.vision.alignment import estimate_roll_degrees
from asdtool.vision.detections import Detection
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.face_embedding import FaceEmbedder
from asdtool.vision.orientation import redetect_rotated_faces

THUMBNAIL_SIDE_PIXELS = 112

_MIN_VIEW_COUNT, _MAX_VIEW_COUNT = 4, 8  # per person
_SECONDS_PER_EXTRA_VIEW = 90  # a longer video justifies more decoding
_OPTIONAL_VIEW_COUNT = 2
_MIN_VIEW_GAP_SECONDS = 0.5  # closer views are redundant

_FULL_QUALITY_HEIGHT_PIXELS = 96  # a larger face adds no information
# Tiny faces, profiles and underexposed faces have similar embeddings, whoever they belong to.
_MIN_HEIGHT_PIXELS = 32
_MAX_YAW_DEGREES = 60
_MIN_CONTRAST, _FULL_QUALITY_CONTRAST = 12, 30  # the standard deviation of the face's grey levels
_CONTRAST_CROP_SIZE = (32, 32)
_UNUSABLE_VIEW_WEIGHT = 0.01  # above zero, because such a view can still be the thumbnail
_MIN_REDETECTION_IOU = 0.3

# Decode costs are in frames.
_SEEK_COST = 6
_HALF_SCORE_COST = 15
_BUDGET_FRACTION, _MIN_BUDGET = 0.02, 30  # the fraction is of the video's frames
_BUDGET_PER_PERSON = 25


@dataclass
class FaceSamples:
    """The decoded views of one person.

    Attributes:
        embeddings: One for each usable view, with a norm equal to the view's quality.
        thumbnails: A JPEG for each of `embeddings`.
        fallback_thumbnails: A JPEG for each view that could not be embedded.
    """

    embeddings: list[np.ndarray] = field(default_factory=list)
    thumbnails: list[bytes] = field(default_factory=list)
    fallback_thumbnails: list[bytes] = field(default_factory=list)

    def select_thumbnail(self) -> bytes:
        """Return the JPEG most similar to the others, which avoids dissolves. Empty if none."""
        if not self.embeddings:
            return next(iter(self.fallback_thumbnails), b"")
        return self.thumbnails[int(np.argmax(self.embeddings @ np.sum(self.embeddings, axis=0)))]


@dataclass(frozen=True)
class FaceView:
    """One person's face in one frame.

    Attributes:
        person: The person's name in the result.
        frame_index: An index into `Result.frame_times`.
        box: (4,) x1, y1, x2, y2 in display pixels.
        quality: From 0 to 1. Zero if the face is unusable for recognition.
        quarter_turns: The clockwise rotation of the face's track, from 0 to 3.
    """

    person: str
    frame_index: int
    box: np.ndarray
    quality: float
    quarter_turns: int


def sample_faces(
    result: Result, optional_people: Collection[str], detector: FaceDetector, embedder: FaceEmbedder
) -> dict[str, FaceSamples]:
    """Decode and embed a few views of each visible person of `result`.

    Args:
        result: A result whose video is readable.
        optional_people: The people who are omitted if they have no view that is cheap to decode.
        detector: Detects each face again, because stored boxes and landmarks may be interpolated.
        embedder: Embeds the aligned faces.

    Returns:
        The samples, by person.
    """
    if not result.tracks:
        return {}
    sampler = FrameSampler(result)
    samples_by_person: dict[str, FaceSamples] = defaultdict(FaceSamples)

    def add_view(frame: Frame, view: FaceView) -> None:
        samples = samples_by_person[view.person]
        thumbnail = _encode_thumbnail(frame, view, result.source)
        if (embedding := _embed_view(frame, view, detector, embedder)) is None:
            samples.fallback_thumbnails.append(thumbnail)
        else:
            samples.embeddings.append(embedding)
            samples.thumbnails.append(thumbnail)

    def decode_views(views: list[FaceView]) -> None:
        views_by_frame = defaultdict(list)
        for view in views:
            views_by_frame[view.frame_index].append(view)
        for frame_index, frame in sampler.decode_frames(views_by_frame):
            for view in views_by_frame[frame_index]:
                add_view(frame, view)

    views = select_views(result, sampler, optional_people)
    decode_views(views)
    # A stored box may be interpolated over an occluded or blurred face, so retry with other views.
    failed = {v.person for v in views if v.quality and not samples_by_person[v.person].embeddings}
    tracks = [t for t in result.tracks if t.person in failed and t.person not in optional_people]
    decode_views(select_views(replace(result, tracks=tracks), sampler, failed, views))
    return dict(samples_by_person)


def select_views(
    result: Result,
    sampler: FrameSampler,
    optional_people: Collection[str],
    previous_views: Iterable[FaceView] = (),
) -> list[FaceView]:
    """Select views round-robin, each person's best for its decode cost, within a decode budget.

    Args:
        result: The tracks to select from.
        sampler: Supplies the decode costs.
        optional_people: These are served last. Every other person gets a first view at any cost.
        previous_views: Views that must not be repeated.
    """
    times, plan = result.frame_times, sampler.create_plan(_SEEK_COST)
    tracks_by_person = defaultdict(list)
    for track in sorted(result.tracks, key=lambda track: -len(track.scores)):
        tracks_by_person[track.person].append(track)
    candidates_by_person = {
        person: _ViewCandidates(tracks, result) for person, tracks in tracks_by_person.items()
    }
    for view in previous_views:
        if view.person in candidates_by_person:
            candidates_by_person[view.person].suppress_near(times[view.frame_index])
    required = [person for person in candidates_by_person if person not in optional_people]
    optional = [person for person in candidates_by_person if person in optional_people]
    budget = max(_BUDGET_FRACTION * len(times), _MIN_BUDGET) + _BUDGET_PER_PERSON * len(required)
    extra_view_count = int(np.ptp(times) / _SECONDS_PER_EXTRA_VIEW)
    round_count = min(_MIN_VIEW_COUNT + extra_view_count, _MAX_VIEW_COUNT)
    views = []
    for step, person in enumerate(required * round_count + optional * _OPTIONAL_VIEW_COUNT):
        candidates, is_mandatory = candidates_by_person[person], step < len(required)
        costs = plan.costs[candidates.frame_indices]
        is_affordable = is_mandatory | (costs <= budget)
        scores = candidates.scores / (1 + costs / _HALF_SCORE_COST) * is_affordable
        if scores[best := scores.argmax()] > 0:
            frame_index, quality = int(candidates.frame_indices[best]), candidates.qualities[best]
            box, turns = candidates.boxes[best], int(candidates.quarter_turns[best])
            views.append(FaceView(person, frame_index, box, float(quality), turns))
            budget -= 0 if is_mandatory else costs[best]
            plan.add_frame(frame_index)
            candidates.suppress_near(times[frame_index])
    return views


class _ViewCandidates:
    """Every frame of one person's `tracks`, with its quality and selection score."""

    def __init__(self, tracks: list[Track], result: Result) -> None:
        source_indices = np.hstack([np.arange(t.first_frame, t.end_frame) for t in tracks])
        self.frame_indices = source_indices - result.first_frame
        self._times = result.frame_times[self.frame_indices]
        self.boxes = np.vstack([track.boxes for track in tracks])
        self.quarter_turns = np.hstack(
            [np.full(len(t.scores), _estimate_quarter_turns(t)) for t in tracks]
        )
        yaw = np.hstack([np.zeros(len(t.scores)) if t.yaw is None else t.yaw for t in tracks])
        heights = self.boxes[:, 3] - self.boxes[:, 1]
        size_factors = np.clip(heights / _FULL_QUALITY_HEIGHT_PIXELS, 0.01, 1)
        qualities = np.cos(np.radians(yaw)) ** 2 * size_factors
        is_usable = (heights >= _MIN_HEIGHT_PIXELS) & (abs(yaw) <= _MAX_YAW_DEGREES)
        self.qualities = qualities * is_usable
        self.scores = qualities * np.where(is_usable, 1, _UNUSABLE_VIEW_WEIGHT)

    def suppress_near(self, time_seconds: float) -> None:
        """Exclude the views near one selected at `time_seconds`, and all unusable views."""
        is_near = abs(self._times - time_seconds) < _MIN_VIEW_GAP_SECONDS
        self.scores[is_near | (self.qualities == 0)] = 0


def _estimate_quarter_turns(track: Track) -> int:
    if track.landmarks is None:
        return 0
    return round(float(estimate_roll_degrees(track.landmarks.mean(axis=0))) / 90) % 4


def _embed_view(
    frame: Frame, view: FaceView, detector: FaceDetector, embedder: FaceEmbedder
) -> np.ndarray | None:
    """Return the embedding scaled by the view's quality, or None if the view is unusable."""
    contrast = float(frame.to_gray(_CONTRAST_CROP_SIZE, view.box).std())
    if not view.quality or contrast < _MIN_CONTRAST:
        return None
    if (face := _redetect_face(frame, view, detector)) is None:
        return None
    embedding = l2_normalize(embedder.embed_crop(embedder.crop_face(frame, face)))
    return view.quality * min(contrast / _FULL_QUALITY_CONTRAST, 1) * embedding


def _redetect_face(frame: Frame, view: FaceView, detector: FaceDetector) -> Detection | None:
    faces = redetect_rotated_faces(detector.refine_boxes, frame, view.box[None], view.quarter_turns)
    is_same_face = compute_iou(faces.boxes_xyxy, view.box) >= _MIN_REDETECTION_IOU
    is_confident = faces.confidences >= detector.track_init_threshold
    return next(iter(faces[is_same_face & is_confident]), None)


def _encode_thumbnail(frame: Frame, view: FaceView, source: Source) -> bytes:
    crop_box = compute_head_windows(view.box[None], source)[0]
    image = frame.to_bgr((THUMBNAIL_SIDE_PIXELS, THUMBNAIL_SIDE_PIXELS), crop_box)
    return cv2.imencode(".jpg", np.rot90(image, view.quarter_turns))[1].tobytes()
