"""The result of an analysis. Every field name in this module is part of the result JSON.

Times are seconds on the playback clock, ends are exclusive, and coordinates are display pixels.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from asdtool.config import StoredSettings
from asdtool.intervals import Interval, Turn
from asdtool.timebase import MAX_STREAM_OVERHANG_SECONDS, TIME_TOLERANCE_SECONDS
from asdtool.version import ANALYSIS_VERSION

# The label of unassigned speech. Identified off-screen speakers are offscreen_1, offscreen_2, ...
OFFSCREEN = "offscreen"
SCORE_DECIMALS = 3
BOX_DECIMALS = 1
LANDMARK_COUNT = 5
_GENERATED_NAME = re.compile(rf"(person|{OFFSCREEN})_[0-9]+")


def is_generated_name(name: str) -> bool:
    """Return whether `name` is `person_N` or `offscreen_N`, which each analysis assigns anew."""
    return _GENERATED_NAME.fullmatch(name) is not None


@dataclass(frozen=True)
class Source:
    """The analysed media file.

    Attributes:
        path: The file's absolute path.
        fingerprint: A digest of the file's content, which detects changes.
        width: The display width in pixels; 0 for an audio file.
        height: The display height in pixels; 0 for an audio file.
        frame_rate: The average number of frames per second.
        start: The start of the analysed range, in seconds.
        end: The end of the analysed range, in seconds.
        has_audio: Whether there is any audio.
        damage: Where and why decoding failed. None if the whole range was decoded.
        former_fingerprint: The fingerprint that the file had in a result of format version 1 or 2.
            Older corrections files and report drafts name it.
        audio_fingerprints: The fingerprint of each file in `Settings.audio`. Empty: not recorded.
        recording_id: The RTTM file id, if another recording has the same stem. None: the stem.
    """

    path: Path
    fingerprint: str
    width: int
    height: int
    frame_rate: float
    start: float
    end: float
    has_audio: bool
    damage: str | None = None
    former_fingerprint: str | None = None
    audio_fingerprints: tuple[str, ...] = ()
    recording_id: str | None = None


@dataclass(frozen=True)
class Microphone:
    """An audio stream, or one channel of it, that was mixed into the analysed waveform.

    Attributes:
        stream: A zero-based index among the file's audio streams.
        channel: A zero-based channel index. None: the downmix of all channels.
        gain: The linear gain in the mix.
        file: A zero-based index among the files of `Settings.audio`.
        shift_seconds: The shift of that file's clock. None: `SyncOffsets.recorder_shift_seconds`.
    """

    stream: int
    channel: int | None = None
    gain: float = 1.0
    file: int = 0
    shift_seconds: float | None = None


@dataclass(frozen=True)
class Shot:
    """The source frames between two cuts."""

    first_frame: int
    frame_count: int


@dataclass(frozen=True, eq=False)
class Track:
    """One face within one shot, with a box and a score for each consecutive source frame.

    Attributes:
        id: An identifier that is unique within the result.
        shot: An index into `Result.shots`.
        person: The name of the person.
        first_frame: The source frame index of the first box.
        boxes: (frames, 4) x1, y1, x2, y2, rounded to `BOX_DECIMALS`.
        scores: (frames,) probability of speaking audibly, rounded to `SCORE_DECIMALS`.
        yaw: (frames,) degrees, positive when facing right in the image. None without landmarks.
        sync_confidence: The probability that lips and audio are synchronized. None: unknown.
        offset_seconds: This face's audio-video offset, positive when audio is late. None: unknown.
        given_id: The track's identifier in the `Settings.boxes` file, if one was used.
        landmarks: (frames, 5, 2) x and y of the eyes, the nose and the mouth corners, each pair
            from left to right in the image, rounded to `BOX_DECIMALS`. None: unknown.
    """

    id: int
    shot: int
    person: str
    first_frame: int
    boxes: np.ndarray
    scores: np.ndarray
    yaw: np.ndarray | None = None
    sync_confidence: float | None = None
    offset_seconds: float | None = None
    given_id: str | None = None
    landmarks: np.ndarray | None = None

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.boxes.shape != (count, 4) or (self.yaw is not None and len(self.yaw) != count):
            raise ValueError(f"Track {self.id} has {count} scores for {len(self.boxes)} boxes.")
        if self.landmarks is not None and self.landmarks.shape != (count, LANDMARK_COUNT, 2):
            raise ValueError(
                f"Track {self.id} has {count} scores for landmarks of shape {self.landmarks.shape}."
            )

    @property
    def frame_arrays(self) -> dict[str, np.ndarray]:
        """The fields that have one row per frame, by name, except those that are None."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def end_frame(self) -> int:
        """The source frame index after the last box."""
        return self.first_frame + len(self.scores)


@dataclass(frozen=True)
class EditedInterval:
    """An interval in which a correction overrides the scores of `person`, or of all if None."""

    start: float
    end: float
    person: str | None = None


@dataclass(frozen=True)
class ScoredInterval:
    """An interval with a probability."""

    start: float
    end: float
    probability: float


@dataclass(frozen=True)
class UncorrectedState:
    """The values that corrections replaced. With the corrected tracks, they restore the analysis.

    Attributes:
        speech: `Result.speech` as analysed.
        voices: `Result.voices` as analysed.
        turns: `Result.turns` as analysed.
        owners: The person of each analysed track, by track id.
        parts: The id of the analysed track that each split-off track came from, by track id.
        dropped: The tracks that corrections removed.
        fixed: The number of initial corrections that cannot be undone, because the values that
            they replaced were not stored.
    """

    speech: list[Interval]
    voices: list[Turn]
    turns: list[Turn]
    owners: dict[int, str]
    parts: dict[int, int]
    dropped: list[Track]
    fixed: int = 0


@dataclass(frozen=True)
class SyncOffsets:
    """The time offsets between the audio and the video.

    Attributes:
        offset_seconds: The audio-video offset, positive when audio is late. None: unknown.
        recorder_shift_seconds: The shift from the clock of `Settings.audio` to the video's clock.
            Of several files, the first one's. None without external audio.
        audio_start_seconds: The time of the first sample of each audio stream that starts late.
            Speech recognisers and diarizers count from it.
    """

    offset_seconds: float | None = None
    recorder_shift_seconds: float | None = None
    audio_start_seconds: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Result:
    """An analysis with its corrections applied. Every output is derived from it.

    Attributes:
        source: The analysed file.
        models: The model that ran for each component, by component name.
        settings: The options that produced the result.
        first_frame: The source frame index of `frame_times[0]`.
        frame_times: (frames,) increasing presentation times, rounded to microseconds.
        shots: The shots, in time order.
        speech: The intervals in which the audio contains speech.
        tracks: The face tracks.
        voices: The speech that audio-visual fusion assigned to each person. It is independent of
            the threshold, so turns can be recomputed from a stored result.
        voice_confidences: For each of `voices` as analysed, the mean probability of its speaker.
            It has no names, so corrections leave it unchanged. Empty before format version 3.
        overlap: The intervals in which two people speak at once.
        turns: The speaker turns, sorted. The turns of one person never overlap.
        sync: The offsets between audio and video.
        microphones: The audio sources that were mixed for the analysis.
        warnings: Conditions that limited the analysis.
        corrections: The serialized corrections, oldest first.
        edited: The intervals in which corrections override the scores.
        uncorrected: The values that corrections replaced. None if there are none.
        undone_ids: The ids of the report's corrections that were undone, so that a stale draft
            does not apply them again.
        analysis_version: The `ANALYSIS_VERSION` that produced the result.
        asked: The explicit options of `asdtool annotate`, with a fingerprint for each input file.
            None if they were not recorded.
        unreliable_speakers: Whether models were missing without which the people and speakers of
            this footage are probably wrong.
    """

    source: Source
    models: dict[str, str]
    settings: StoredSettings
    first_frame: int
    frame_times: np.ndarray
    shots: list[Shot]
    speech: list[Interval]
    tracks: list[Track]
    voices: list[Turn] = field(default_factory=list)
    overlap: list[Interval] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    sync: SyncOffsets = SyncOffsets()
    microphones: list[Microphone] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    corrections: list[dict[str, Any]] = field(default_factory=list)
    edited: list[EditedInterval] = field(default_factory=list)
    uncorrected: UncorrectedState | None = None
    undone_ids: list[str] = field(default_factory=list)
    analysis_version: int = ANALYSIS_VERSION
    asked: dict[str, Any] | None = None
    unreliable_speakers: bool = False
    voice_confidences: list[ScoredInterval] = field(default_factory=list)

    @property
    def threshold(self) -> float:
        """The score from which a face counts as speaking."""
        return self.settings.threshold

    @property
    def people(self) -> list[str]:
        """The names of all visible people, in order of first appearance."""
        tracks = sorted(self.tracks, key=lambda track: (track.first_frame, track.id))
        return list(dict.fromkeys(track.person for track in tracks))

    @property
    def speakers(self) -> list[str]:
        """The names of all speakers, visible or not, in order of first turn."""
        return list(dict.fromkeys(turn.person for turn in sorted(self.turns)))

    def times(self, track: Track) -> np.ndarray:
        """Return the (frames,) presentation times of `track`, in seconds."""
        start_index = track.first_frame - self.first_frame
        return self.frame_times[start_index : start_index + len(track.scores)]

    def speaking(self, track: Track) -> np.ndarray:
        """Return a (frames,) mask of the frames in which the person of `track` is speaking.

        It is `track.scores >= threshold`, except within `edited`, where it follows `turns`.
        """
        is_above_threshold = track.scores >= self.threshold
        if not self.edited:
            return is_above_threshold
        times = self.times(track) + TIME_TOLERANCE_SECONDS
        is_in_turn = self._turn_index.contains_times(track.person, times)
        return np.where(self._get_edited_mask(track.person, times), is_in_turn, is_above_threshold)

    def is_edited(self, turn: Turn) -> bool:
        """Return whether corrections cover all of `turn`."""
        first, last = turn.start + TIME_TOLERANCE_SECONDS, turn.end - TIME_TOLERANCE_SECONDS
        # An unedited part can only begin with the turn, or at the end of an edited interval.
        ends = [self._edited_index.select_ends(name, first, last) for name in (turn.person, None)]
        times = np.concatenate([[first], *ends])
        return bool(self.edited and self._get_edited_mask(turn.person, times).all())

    def _get_edited_mask(self, person: str, times: np.ndarray) -> np.ndarray:
        index = self._edited_index
        return index.contains_times(person, times) | index.contains_times(None, times)

    @cached_property
    def _edited_index(self) -> _IntervalIndex:
        return _IntervalIndex(self.edited)

    @cached_property
    def _turn_index(self) -> _IntervalIndex:
        return _IntervalIndex(self.turns)


def compute_frame_edges(result: Result) -> np.ndarray:
    """Return (frames + 1,) seconds: the start of each frame, then the end of the last frame.

    The last edge precedes `result.source.end` when speech continues after the video stream ends.
    """
    times, end = result.frame_times, result.source.end
    last_frame_seconds = np.diff(times[-2:]).max(initial=1 / result.source.frame_rate)
    if len(times) and end - times[-1] > last_frame_seconds + MAX_STREAM_OVERHANG_SECONDS:
        end = times[-1] + last_frame_seconds
    return np.append(times, end)


class _IntervalIndex:
    """The sorted interval boundaries of each person, for vectorized membership tests."""

    def __init__(self, intervals: Iterable[Turn | EditedInterval]) -> None:
        bounds_by_person = defaultdict(list)
        for interval in intervals:
            bounds_by_person[interval.person].append((interval.start, interval.end))
        self._bounds = {
            person: np.sort(np.array(bounds).T) for person, bounds in bounds_by_person.items()
        }

    def contains_times(self, person: str | None, times: np.ndarray) -> np.ndarray:
        """Return a mask of the `times` that lie within an interval of `person`."""
        starts, ends = self._bounds.get(person, np.zeros((2, 0)))
        return starts.searchsorted(times, "right") > ends.searchsorted(times, "right")

    def select_ends(self, person: str | None, start: float, end: float) -> np.ndarray:
        """Return the ends of the intervals of `person` that lie between `start` and `end`."""
        _, ends = self._bounds.get(person, np.zeros((2, 0)))
        return ends[slice(*ends.searchsorted([start, end]))]
