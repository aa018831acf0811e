"""Building encoded tracks from a stream of tracked frames, with inference in a thread pool."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from asdtool.asd.cascade import Cascade, EncoderOutputs
from asdtool.asd.crops import crop_face, get_crop_shape
from asdtool.asd.lip_encoder import CropChunk, CropChunker
from asdtool.asd.mouth_statistics import MOUTH_STATISTICS, compute_mouth_statistics
from asdtool.asd.tracks import SYNC_MODEL_KEY, EncodedTrack
from asdtool.utils.concurrency import BoundedThreadPool
from asdtool.utils.temporary_store import DiskBackedArray, TemporaryStore
from asdtool.vision.config import DEFAULT_VISION_CONFIG, TrackSegmentConfig
from asdtool.vision.detections import LANDMARK_COUNT, Detection, Detections
from asdtool.vision.face_embedding import FaceEmbedder
from asdtool.vision.resampling import ResampledFrame
from asdtool.vision.track_segments import (
    SegmentSampler,
    TrackSegment,
    TrackSegmenter,
    split_identity_switches,
)
from asdtool.vision.tracking import TrackedFrame
from asdtool.vision.tracks import Trajectory

logger = logging.getLogger(__name__)


class _DetectionBuffer:
    """A growing sequence of faces as packed float32, which avoids an object per timestep."""

    def __init__(self) -> None:
        self._boxes, self._landmarks, self._confidences = bytearray(), bytearray(), bytearray()

    def append_face(self, face: Detection) -> None:
        self._boxes += face.box_xyxy.astype(np.float32, copy=False).tobytes()
        self._landmarks += face.landmarks.astype(np.float32, copy=False).tobytes()
        self._confidences += memoryview(np.float32(face.confidence))

    def to_detections(self) -> Detections:
        return Detections(
            np.frombuffer(self._boxes, np.float32).reshape(-1, 4),
            np.frombuffer(self._landmarks, np.float32).reshape(-1, LANDMARK_COUNT, 2),
            np.frombuffer(self._confidences, np.float32),
        )


@dataclass(frozen=True, eq=False)
class _TrackAccumulator:
    """The data collected for one track id. Pool jobs add to the last three fields."""

    track_id: int
    shot_index: int
    start_timestep: int
    faces: _DetectionBuffer
    segments: list[TrackSegment]  # in order of completion
    outputs: EncoderOutputs
    mouth_statistics: DiskBackedArray


@dataclass(frozen=True, eq=False)
class _ActiveTrack:
    """The streaming state of one track id. It holds crops, so it is dropped when the track ends."""

    accumulator: _TrackAccumulator
    chunker: CropChunker
    segmenter: TrackSegmenter


class TrackBuilder:
    """Crops each tracked face, and schedules its lip and face embeddings.

    Args:
        cascade: Encodes the lip crops.
        embedder: Embeds the faces.
        pool: Runs both kinds of inference.
        store: The backing file of the lip embeddings, which must stay open while they are read.
        config: The detection of identity switches.
    """

    def __init__(
        self,
        cascade: Cascade,
        embedder: FaceEmbedder,
        pool: BoundedThreadPool,
        store: TemporaryStore,
        config: TrackSegmentConfig = DEFAULT_VISION_CONFIG.track_segments,
    ) -> None:
        self._cascade = cascade
        self._embedder = embedder
        self._pool = pool
        self._store = store
        self._config = config
        self._crop_sides = {
            model.crop_type: get_crop_shape(model.crop_type, model.input_size)[0]
            for model in cascade.models.values()
        }

    def build_tracks(
        self, tracked_frames: Iterator[TrackedFrame], *, split_identities: bool
    ) -> list[EncodedTrack]:
        """Consume `tracked_frames`, and wait for all jobs in the pool.

        Args:
            tracked_frames: The faces at each timestep.
            split_identities: Whether to split a track id wherever it switches to another person.

        Returns:
            The tracks, sorted by start. Track ids that start together are ordered left to right.
        """
        accumulators = self._accumulate_tracks(tracked_frames)
        self._pool.wait_for_jobs()
        min_similarity = (
            self._embedder.different_person_similarity if split_identities else -math.inf
        )
        tracks = [*self._split_track(accumulator, min_similarity) for accumulator in accumulators]
        logger.debug("Built %d face tracks from %d trajectories.", len(tracks), len(accumulators))
        return sorted(tracks, key=lambda track: track.start_timestep)

    def _accumulate_tracks(self, tracked_frames: Iterator[TrackedFrame]) -> list[_TrackAccumulator]:
        accumulators = []
        active_tracks: dict[int, _ActiveTrack] = {}
        for step, faces in tracked_frames:
            for track_id in active_tracks.keys() - faces.keys():
                self._finish_track(active_tracks.pop(track_id))
            should_encode = bool(faces) and self._cascade.should_encode(step.timestep)
            for track_id, face in sorted(faces.items(), key=lambda item: item[1].box_xyxy[0]):
                if track_id not in active_tracks:
                    active_tracks[track_id] = self._start_track(track_id, step)
                    accumulators.append(active_tracks[track_id].accumulator)
                self._extend_track(active_tracks[track_id], step, face, should_encode)
        for track in active_tracks.values():
            self._finish_track(track)
        return accumulators

    def _start_track(self, track_id: int, step: ResampledFrame) -> _ActiveTrack:
        models, store = self._cascade.models, self._store
        outputs = EncoderOutputs(
            {key: DiskBackedArray(store, model.embedding_dim) for key, model in models.items()},
            {key: DiskBackedArray(store, 1) for key in models},
        )
        statistics = DiskBackedArray(store, len(MOUTH_STATISTICS))
        accumulator = _TrackAccumulator(
            track_id, step.shot_index, step.timestep, _DetectionBuffer(), [], outputs, statistics
        )
        submit_chunk = partial(self._pool.submit_job, self._encode_chunk, accumulator)
        return _ActiveTrack(
            accumulator,
            CropChunker(submit_chunk, self._cascade.config.lip_encoder),
            TrackSegmenter(step.timestep, self._embedder, self._config),
        )

    def _encode_chunk(self, accumulator: _TrackAccumulator, chunk: CropChunk) -> None:
        self._cascade.encode_chunk(accumulator.outputs, chunk)
        if sync_model := self._cascade.models.get(SYNC_MODEL_KEY):
            statistics = compute_mouth_statistics(chunk.crops[sync_model.crop_type])
            timesteps = chunk.output_timesteps
            rows = statistics[timesteps.start - chunk.start_timestep :][: len(timesteps)]
            accumulator.mouth_statistics.write(timesteps.start, rows)

    def _extend_track(
        self, track: _ActiveTrack, step: ResampledFrame, face: Detection, should_encode: bool
    ) -> None:
        track.accumulator.faces.append_face(face)
        if finished_sampler := track.segmenter.add_face(step, face):
            self._pool.submit_job(_append_segment, track.accumulator.segments, finished_sampler)
        if should_encode:
            crops = {
                crop_type: crop_face(crop_type, step.frame, face, side)
                for crop_type, side in self._crop_sides.items()
            }
            track.chunker.add_crops(step.timestep, crops)
        else:
            track.chunker.flush()

    def _finish_track(self, track: _ActiveTrack) -> None:
        track.chunker.flush()
        self._pool.submit_job(_append_segment, track.accumulator.segments, track.segmenter.sampler)

    def _split_track(
        self, accumulator: _TrackAccumulator, min_similarity: float
    ) -> list[EncodedTrack]:
        trajectory = Trajectory(
            track_id=accumulator.track_id,
            shot_index=accumulator.shot_index,
            start_timestep=accumulator.start_timestep,
            detections=accumulator.faces.to_detections(),
        )
        segments = sorted(accumulator.segments, key=lambda segment: segment.start_timestep)
        return [
            EncodedTrack(
                **vars(track),
                **vars(accumulator.outputs),
                mouth_statistics=accumulator.mouth_statistics,
            )
            for track in split_identity_switches(trajectory, segments, min_similarity, self._config)
        ]


def _append_segment(segments: list[TrackSegment], sampler: SegmentSampler) -> None:
    if segment := sampler.embed_segment():
        segments.append(segment)
