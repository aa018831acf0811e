"""Selection of the frames, crop windows and audio offset of each face clip."""

import math
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from asdtool.errors import SettingsError
from asdtool.media.encoding import Soundtrack
from asdtool.rendering.crop_windows import compute_head_windows
from asdtool.rendering.frame_ranges import find_frame_range, find_visible_turns
from asdtool.result import SCORE_DECIMALS, Result, Track, compute_frame_edges
from asdtool.storage.paths import OUTPUT_MARKER
from asdtool.timebase import TIME_TOLERANCE_SECONDS
from asdtool.utils.arrays import compute_moving_average, find_runs
from asdtool.utils.boxes import compute_max_sides

_MAX_NAME_LENGTH = 40  # characters of up to 4 bytes each, in a file name of at most 255 bytes
_SMOOTHING_RADIUS_SECONDS = 0.25  # keeps jitter in a single frame from splitting a clip
_POWER_RADIUS_SECONDS = 0.06  # longer than the closure of a stop consonant
_MIN_SPLIT_FRACTION = 0.25  # the shortest part of a split turn, as a fraction of `max_length`


@dataclass(frozen=True, eq=False)
class FaceClip:
    """The plan of one clip, which shows consecutive frames of one track.

    Attributes:
        turn_number: The one-based index among all visible turns, so filters do not change it.
        part_number: The one-based index among the turn's clips. None if the turn has only one.
        person: The speaker's name.
        start_seconds: The source time of the first frame.
        end_seconds: The source time at which the last frame ends.
        first_frame: The source frame index of the first frame.
        windows: (frames, 4) crop windows, in display pixels.
        track_id: The id of the track.
        mean_score: The mean speaking score.
        face_pixels: The median of the face box's longer side.
        max_yaw_degrees: The largest absolute yaw. None: unknown.
        sync_confidence: The track's sync confidence. None: unknown.
        offset_seconds: The source's audio-video offset, which the clip corrects.
        overlap_seconds: The duration of overlapping speech.
    """

    turn_number: int
    part_number: int | None
    person: str
    start_seconds: float
    end_seconds: float
    first_frame: int
    windows: np.ndarray
    track_id: int
    mean_score: float
    face_pixels: float
    max_yaw_degrees: float | None
    sync_confidence: float | None
    offset_seconds: float
    overlap_seconds: float

    @property
    def end_frame(self) -> int:
        """The source frame index after the last frame."""
        return self.first_frame + len(self.windows)

    @property
    def file_name(self) -> str:
        """A name such as `0007-Ada-001.asd.mp4`. Directory scans skip it because of `.asd.`."""
        part = "" if self.part_number is None else f"-{self.part_number:03d}"
        person = to_file_name_component(self.person)
        return f"{self.turn_number:04d}-{person}{part}{OUTPUT_MARKER}.mp4"


@dataclass(frozen=True, kw_only=True)
class ClipFilter:
    """The limits that select and trim turns. The field names are keywords of `asdtool.cut_clips`.

    Attributes:
        people: The speakers to keep. Empty: everyone.
        min_length: The minimum duration of a clip, in seconds.
        max_length: The maximum duration of a clip, in seconds.
        min_score: The minimum mean speaking score.
        min_face: The minimum longer side of the face box, in pixels.
        max_yaw: The maximum absolute yaw in degrees. A finite limit excludes unknown yaw.
        min_sync: The minimum sync confidence. A positive limit excludes unmeasured sync.
        max_overlap: The maximum duration of overlapping speech in a clip, in seconds.

    Raises:
        SettingsError: A limit is negative or NaN, or the length limits conflict.
    """

    people: Collection[str] = ()
    min_length: float = 0.0
    max_length: float = math.inf
    min_score: float = 0.0
    min_face: float = 0.0
    max_yaw: float = math.inf
    min_sync: float = 0.0
    max_overlap: float = math.inf

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "people" and not value >= 0:
                raise SettingsError(f"{name} must be a non-negative number, not {value}.")
        if self.max_length < self.min_length or not self.max_length:
            raise SettingsError(
                f"max_length={self.max_length} must be above 0 and at least "
                f"min_length={self.min_length}."
            )


def to_file_name_component(person: str) -> str:
    """Truncate a name, and replace everything but letters, marks and digits with underscores."""
    return "".join(
        character if unicodedata.category(character)[0] in "LMN" else "_"
        for character in person[:_MAX_NAME_LENGTH]
    )


def get_measured_sync_confidence(track: Track) -> float | None:
    """Return the track's sync confidence, or None if it has no offset, as a listener has none."""
    return None if track.offset_seconds is None else track.sync_confidence


def plan_clips(
    result: Result,
    clip_filter: ClipFilter,
    frame_range: range,
    soundtrack: Soundtrack | None = None,
) -> list[FaceClip]:
    """Plan a clip for each part of a visible turn that satisfies `clip_filter`.

    Args:
        result: The result whose turns to use.
        clip_filter: The limits to apply.
        frame_range: The indices into `result.frame_times` to which the clips are restricted.
        soundtrack: The audio, used to split a long turn at its lowest power.

    Returns:
        The clips in the order of their turns. Each is within one track, and so within one shot.
    """
    planner = _ClipPlanner(result, clip_filter, soundtrack)
    clips = []
    for turn_number, segments in enumerate(find_visible_turns(result), start=1):
        parts = []
        for _, track, source_frames in segments:
            start = max(source_frames.start - result.first_frame, frame_range.start)
            stop = min(source_frames.stop - result.first_frame, frame_range.stop)
            if start < stop:
                face = _FaceMeasurements(result, track, range(start, stop))
                parts += [(face, part) for part in planner.select_parts(face)]
        for number, (face, part) in enumerate(parts, start=1):
            part_number = number if len(parts) > 1 else None
            clips.append(planner.build_clip(face, part, turn_number, part_number))
    return clips


class _FaceMeasurements:
    """The per-frame values of `track` within `frame_range` that the filters test."""

    def __init__(self, result: Result, track: Track, frame_range: range) -> None:
        self.track, self.frame_range = track, frame_range
        start = frame_range.start + result.first_frame - track.first_frame
        track_slice = slice(start, start + len(frame_range))
        self._smoothing_radius = round(_SMOOTHING_RADIUS_SECONDS * result.source.frame_rate)
        self.boxes, self.scores = track.boxes[track_slice], track.scores[track_slice]
        self.face_pixels = self.smooth_values(compute_max_sides(self.boxes)).round()
        self.absolute_yaw = np.full(len(frame_range), np.inf)  # infinite: unknown
        if track.yaw is not None:
            yaw = track.yaw[track_slice]
            if (valid_indices := np.flatnonzero(~np.isnan(yaw))).size:
                interpolated = np.interp(np.arange(len(yaw)), valid_indices, yaw[valid_indices])
                self.absolute_yaw = np.abs(self.smooth_values(interpolated)).round()
        video_offset = result.sync.offset_seconds or 0.0
        self.offset_seconds = video_offset if track.offset_seconds is None else track.offset_seconds

    def smooth_values(self, values: np.ndarray) -> np.ndarray:
        return compute_moving_average(values, self._smoothing_radius)

    def compute_mean_score(self, part: slice) -> float:
        return round(float(self.scores[part].mean()), SCORE_DECIMALS)


class _ClipPlanner:
    """Applies a `ClipFilter`. A `part` is a slice of the frames of one `_FaceMeasurements`."""

    def __init__(
        self, result: Result, clip_filter: ClipFilter, soundtrack: Soundtrack | None
    ) -> None:
        self._result, self._filter, self._soundtrack = result, clip_filter, soundtrack
        self._frame_edges = compute_frame_edges(result)
        # A whole number of frames cannot match equal limits exactly, so allow one frame less.
        frame_seconds = 1 / result.source.frame_rate
        self._min_seconds = min(clip_filter.min_length, clip_filter.max_length - frame_seconds)
        self._is_pause = np.full(len(result.frame_times), bool(result.speech))
        for interval in result.speech:
            frame_range = find_frame_range(result, *interval)
            self._is_pause[frame_range.start : frame_range.stop] = False
        speaker_counts = np.zeros(len(result.frame_times), int)
        for turn in result.turns:
            frame_range = find_frame_range(result, turn.start, turn.end)
            speaker_counts[frame_range.start : frame_range.stop] += 1
        for start, end in result.overlap:  # includes the frames that overlap it only partly
            first_index = max(self._frame_edges.searchsorted(start + TIME_TOLERANCE_SECONDS) - 1, 0)
            speaker_counts[first_index : find_frame_range(result, start, end).stop] += 1
        self._overlap_seconds = np.diff(self._frame_edges) * (speaker_counts > 1)

    def select_parts(self, face: _FaceMeasurements) -> list[slice]:
        """Return the parts of `face` that satisfy every limit, in time order."""
        limits, track = self._filter, face.track
        if limits.people and track.person not in limits.people:
            return []
        if (get_measured_sync_confidence(track) or 0) < limits.min_sync:
            return []
        is_usable = (face.face_pixels >= limits.min_face) & (face.absolute_yaw <= limits.max_yaw)
        parts = [slice(*run) for run in find_runs(is_usable)]
        # The score is checked again at the end, because splitting can lower a part's mean score.
        steps = (
            self._limit_overlap,
            self._trim_low_scores,
            self._limit_length,
            self._trim_low_scores,
        )
        for apply_step in steps:
            parts = [*apply_step(face, part) for part in parts]
        min_seconds = self._min_seconds - TIME_TOLERANCE_SECONDS
        return [part for part in parts if np.ptp(self._get_edges(face, part)) >= min_seconds]

    def build_clip(
        self, face: _FaceMeasurements, part: slice, turn_number: int, part_number: int | None
    ) -> FaceClip:
        """Return the clip that shows `part` of `face`."""
        edges, max_yaw = self._get_edges(face, part), float(face.absolute_yaw[part].max())
        return FaceClip(
            turn_number=turn_number,
            part_number=part_number,
            person=face.track.person,
            start_seconds=float(edges[0]),
            end_seconds=float(edges[-1]),
            first_frame=self._result.first_frame + face.frame_range[part].start,
            windows=compute_head_windows(face.boxes[part], self._result.source),
            track_id=face.track.id,
            mean_score=face.compute_mean_score(part),
            face_pixels=round(float(np.median(face.face_pixels[part]))),
            max_yaw_degrees=round(max_yaw) if math.isfinite(max_yaw) else None,
            sync_confidence=face.track.sync_confidence,
            offset_seconds=face.offset_seconds,
            overlap_seconds=float(self._overlap_seconds[face.frame_range[part]].sum()),
        )

    def _get_edges(self, face: _FaceMeasurements, part: slice) -> np.ndarray:
        """Return the (frames + 1,) frame edges of `part`, in seconds."""
        frame_range = face.frame_range[part]
        return self._frame_edges[frame_range.start : frame_range.stop + 1]

    def _limit_overlap(self, face: _FaceMeasurements, part: slice) -> Iterator[slice]:
        """Remove each overlap that would take the accumulated duration above `max_overlap`."""
        overlap_seconds = self._overlap_seconds[face.frame_range[part]]
        start, total_seconds = part.start, 0.0
        for run_start, run_stop in find_runs(overlap_seconds > 0):
            total_seconds += overlap_seconds[run_start:run_stop].sum()
            if total_seconds > self._filter.max_overlap + TIME_TOLERANCE_SECONDS:
                if start < part.start + run_start:
                    yield slice(start, part.start + run_start)
                start, total_seconds = part.start + run_stop, 0.0
        if start < part.stop:
            yield slice(start, part.stop)

    def _trim_low_scores(self, face: _FaceMeasurements, part: slice) -> list[slice]:
        """Keep `part` if its mean reaches `min_score`, and otherwise the runs within it that do."""
        min_score = self._filter.min_score
        if face.compute_mean_score(part) >= min_score:
            return [part]
        is_high = face.smooth_values(face.scores[part]).round(SCORE_DECIMALS) >= min_score
        runs = (slice(part.start + start, part.start + stop) for start, stop in find_runs(is_high))
        return [run for run in runs if face.compute_mean_score(run) >= min_score]

    def _limit_length(self, face: _FaceMeasurements, part: slice) -> Iterator[slice]:
        """Split `part` at pauses, or else at the lowest audio power, leaving no short remainder."""
        edges = self._get_edges(face, part)
        max_seconds = self._filter.max_length + TIME_TOLERANCE_SECONDS
        min_seconds = max(self._min_seconds, max_seconds * _MIN_SPLIT_FRACTION)
        min_seconds -= TIME_TOLERANCE_SECONDS
        start = 0
        while edges[-1] - edges[start] > max_seconds:
            last_cut = int(edges.searchsorted(edges[start] + max_seconds, side="right")) - 1
            if last_cut == start:  # this frame alone exceeds `max_length`
                start += 1
                continue
            first_cut = min(edges.searchsorted(edges[start] + min_seconds), last_cut)
            cuts = np.arange(first_cut, last_cut + 1)
            remaining_seconds = edges[-1] - edges[cuts]
            is_divisible = (
                np.ceil(remaining_seconds / max_seconds) * min_seconds <= remaining_seconds
            )
            cuts = cuts[is_divisible] if is_divisible.any() else cuts[-1:]
            is_in_speech = ~self._is_pause[face.frame_range[part].start + cuts]
            power = self._compute_audio_power(edges[cuts] + face.offset_seconds)
            # Prefer a pause, then the lowest power, then the latest cut.
            cut = int(cuts[np.lexsort((-cuts, power, is_in_speech))[0]])
            yield slice(part.start + start, part.start + cut)
            start = cut
        if part.start + start < part.stop:
            yield slice(part.start + start, part.stop)

    def _compute_audio_power(self, times: np.ndarray) -> np.ndarray:
        """Return the mean audio power around each of the increasing `times`, in seconds."""
        if self._soundtrack is None:
            return np.zeros(len(times))
        radius = round(_POWER_RADIUS_SECONDS * self._soundtrack.sample_rate)
        centers = (times * self._soundtrack.sample_rate).round().astype(int)
        samples = self._soundtrack.read(centers[0] - radius, centers[-1] + radius + 1)
        power = compute_moving_average(np.square(samples, dtype=np.float32).sum(axis=1), radius)
        return power[centers - centers[0] + radius]
