"""User-supplied face tracks, which replace detection and tracking."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from asdtool.datasets.labeled_tracks import LabeledTrack
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import interpolate_rows
from asdtool.vision.config import DEFAULT_VISION_CONFIG, GivenBoxesConfig
from asdtool.vision.detections import Detections
from asdtool.vision.face_detection import FaceDetector
from asdtool.vision.resampling import ResampledFrame
from asdtool.vision.tracking import TrackedFrame
from asdtool.vision.tracks import FaceTrack


@dataclass(frozen=True, eq=False)
class _BoxRun:
    """The rows of a labelled track between two gaps. Both timesteps are inclusive."""

    track: LabeledTrack
    row_indices: np.ndarray
    first_timestep: int
    last_timestep: int

    def interpolate_faces(self, width: int, height: int) -> Detections:
        """Return one face per timestep, in a frame of `width` by `height` pixels."""
        times = np.arange(self.first_timestep, self.last_timestep + 1) / TIMESTEPS_PER_SECOND
        boxes = self.track.to_pixel_boxes(width, height)[self.row_indices]
        boxes = interpolate_rows(times, self.track.times[self.row_indices], boxes)
        return Detections.from_boxes(boxes, np.ones(len(times)))


class GivenBoxes:
    """Replays `labeled_tracks` once, split at gaps and at shot boundaries.

    Attributes:
        source_tracks: The labelled track that each track id so far came from.
    """

    def __init__(
        self,
        labeled_tracks: list[LabeledTrack],
        config: GivenBoxesConfig = DEFAULT_VISION_CONFIG.given_boxes,
    ) -> None:
        self.source_tracks: list[LabeledTrack] = []
        self._pending_runs = sorted(
            (run for track in labeled_tracks for run in _split_at_gaps(track, config)),
            key=lambda run: -run.first_timestep,
        )

    def track_faces(self, steps: Iterator[ResampledFrame]) -> Iterator[TrackedFrame]:
        """Yield each of `steps` with its boxes and no landmarks. This is a `FaceTracker`."""
        active_runs: dict[_BoxRun, Detections] = {}
        track_ids: dict[tuple[_BoxRun, int], int] = {}  # by run and shot index
        for step in steps:
            display = step.frame.display
            while self._pending_runs and self._pending_runs[-1].first_timestep <= step.timestep:
                run = self._pending_runs.pop()
                active_runs[run] = run.interpolate_faces(display.width, display.height)
            active_runs = {
                run: detections
                for run, detections in active_runs.items()
                if run.last_timestep >= step.timestep
            }
            faces = {}
            for run, detections in active_runs.items():
                if (key := (run, step.shot_index)) not in track_ids:
                    track_ids[key] = len(self.source_tracks)
                    self.source_tracks.append(run.track)
                faces[track_ids[key]] = detections[step.timestep - run.first_timestep]
            yield TrackedFrame(step, faces)

    def attach_given_ids[TrackT: FaceTrack](self, tracks: list[TrackT]) -> list[TrackT]:
        """Return `tracks`, built from `track_faces`, with the user's id of each as `given_id`."""
        return [
            replace(track, given_id=self.source_tracks[track.track_id].name) for track in tracks
        ]


def add_landmarks(
    tracked_frames: Iterator[TrackedFrame], detector: FaceDetector
) -> Iterator[TrackedFrame]:
    """Yield `tracked_frames` with landmarks for each face that `detector` finds at its box."""
    for step, faces in tracked_frames:
        updated_faces = faces.copy()
        for track_id, face in faces.items():
            for refined in detector.refine_boxes(step.frame, face.box_xyxy[None]):
                updated_faces[track_id] = replace(face, landmarks=refined.landmarks)
        yield TrackedFrame(step, updated_faces)


def _split_at_gaps(track: LabeledTrack, config: GivenBoxesConfig) -> Iterator[_BoxRun]:
    intervals = np.diff(track.times)
    max_gap = (
        max(config.max_gap_seconds, 2 * np.median(intervals)) if len(intervals) > 2 else np.inf
    )
    for indices in np.split(np.arange(len(track.times)), np.flatnonzero(intervals > max_gap) + 1):
        first, last = (round(time * TIMESTEPS_PER_SECOND) for time in track.times[indices[[0, -1]]])
        yield _BoxRun(track, indices, first, last)
