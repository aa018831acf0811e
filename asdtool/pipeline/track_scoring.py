"""The start of the second phase: face clustering, offset estimation and the ASD models' heads."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from asdtool.asd.av_sync import (
    ZERO_OFFSET_CURVE,
    OffsetCurve,
    OffsetEvidence,
    accumulate_offset_evidence,
    compute_sync_similarity,
    estimate_offset_curves,
)
from asdtool.asd.calibration import AsdLogits, compute_asd_log_odds
from asdtool.asd.duplicate_faces import find_cannot_link_pairs
from asdtool.asd.heads import compute_audiovisual_logits, compute_visual_logits
from asdtool.asd.tracks import SYNC_MODEL_KEY, EncodedTrack
from asdtool.fusion.features import TrackFeatures
from asdtool.models.checkpoints import get_calibration
from asdtool.pipeline.config import DEFAULT_PIPELINE_CONFIG, PipelineConfig
from asdtool.pipeline.feature_extraction import VideoFeatures
from asdtool.pipeline.loaded_models import LoadedModels
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.utils.arrays import sigmoid
from asdtool.utils.boxes import compute_areas
from asdtool.utils.concurrency import ContextThreadPool
from asdtool.vision.alignment import estimate_mouth_visibility, estimate_yaw_degrees
from asdtool.vision.face_clustering import cluster_tracks


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackScores:
    """The per-track inputs of fusion. Each list is parallel to `VideoFeatures.tracks`.

    Attributes:
        track_features: The features of each track.
        logits: For each track, the uncalibrated logits of each ASD model.
        cannot_link_pairs: (pairs, 2) indices of tracks that cannot be the same person.
        offset_curves: The audio-video offset of each track's face cluster.
        video_offset_curve: The audio-video offset of the whole video.
    """

    track_features: list[TrackFeatures]
    logits: list[list[AsdLogits]]
    cannot_link_pairs: np.ndarray
    offset_curves: list[OffsetCurve]
    video_offset_curve: OffsetCurve


@dataclass(frozen=True, eq=False)
class _VisualScores:
    """The scores of one track that do not depend on the offset. The arrays are (timesteps,)."""

    logits: list[AsdLogits]
    asd_log_odds: np.ndarray
    visual_log_odds: np.ndarray  # as in `TrackFeatures`
    mouth_visibility: np.ndarray
    has_sufficient_frame_rate: np.ndarray


def score_tracks(
    features: VideoFeatures,
    models: LoadedModels,
    person_count: int | None = None,
    config: PipelineConfig = DEFAULT_PIPELINE_CONFIG,
) -> TrackScores:
    """Compute the features that fusion needs for each track.

    Args:
        features: The result of `extract_features`, whose store must still be open.
        models: The models that extracted `features`.
        person_count: The number of visible people, if the user has specified it.
        config: The parameters of all stages.
    """
    tracks, min_similarity = features.tracks, models.face_embedder.same_person_similarity
    cannot_link_pairs = find_cannot_link_pairs(tracks, min_similarity, config.asd.duplicate_faces)
    cluster_faces = partial(
        cluster_tracks,
        tracks,
        cannot_link_pairs,
        min_similarity,
        config=config.vision.face_clustering,
    )
    cluster_ids = cluster_faces().tolist()
    # Association is better at removing excess clusters, because it also compares their voices.
    has_voices = features.speech is not None and features.speech.embeddings is not None
    excess_count = len(set(cluster_ids)) - person_count if person_count else 0
    if excess_count < 0 or (excess_count > 0 and not has_voices):
        cluster_ids = cluster_faces(person_count).tolist()
    scorer = _TrackScorer(features, models, config)
    with ContextThreadPool(models.backend.concurrency) as pool:
        visual_scores = list(pool.map(scorer.compute_visual_scores, tracks))
        video_curve, curves = scorer.estimate_offsets(cluster_ids, visual_scores)
        scored = list(pool.map(scorer.score_track, tracks, cluster_ids, visual_scores, curves))
    return TrackScores(
        track_features=[track_features for track_features, _ in scored],
        logits=[logits for _, logits in scored],
        cannot_link_pairs=cannot_link_pairs,
        offset_curves=curves,
        video_offset_curve=video_curve,
    )


class _TrackScorer:
    """Scores the tracks of one video. Different tracks may be scored in parallel threads."""

    def __init__(
        self, features: VideoFeatures, models: LoadedModels, config: PipelineConfig
    ) -> None:
        self._features = features
        self._models = models
        self._config = config
        self._calibrations = models.calibrations
        self._mini_calibration = get_calibration(models.mini_model.checkpoint)
        self._sync_embeddings = features.audio_embeddings.get(SYNC_MODEL_KEY)  # None: visual only
        shots = list(features.frame_index.shot_timesteps.values())
        self._shot_edges = np.array(
            [shot.start for shot in shots] + [shot.stop for shot in shots[-1:]]
        )
        # The total starts at one square pixel, which avoids a division by zero.
        timestep_count = max((track.stop_timestep for track in features.tracks), default=0)
        self._total_face_areas = np.ones(timestep_count)
        for track in features.tracks:
            areas = compute_areas(track.detections.boxes_xyxy)
            self._total_face_areas[track.start_timestep : track.stop_timestep] += areas

    def compute_visual_scores(self, track: EncodedTrack) -> _VisualScores:
        """Run the visual heads on `track`."""
        config, mini_model = self._config.asd, self._models.mini_model
        logits = {
            model: AsdLogits(compute_visual_logits(track, model, config.heads))
            for model in self._models.asd_models
        }
        visual_log_odds = asd_log_odds = compute_asd_log_odds(
            [*logits.values()], self._calibrations, config=config.calibration
        )
        if self._sync_embeddings is not None:
            mini_logits = logits.get(mini_model) or AsdLogits(
                compute_visual_logits(track, mini_model, config.heads)
            )
            visual_log_odds = compute_asd_log_odds(
                [mini_logits], [self._mini_calibration], config=config.calibration
            )
        has_frame_rate = self._compute_frame_rate_mask(track)
        visibility = estimate_mouth_visibility(
            track.detections, self._config.vision.mouth_visibility
        )
        return _VisualScores(
            logits=[*logits.values()],
            asd_log_odds=asd_log_odds,
            visual_log_odds=visual_log_odds,
            mouth_visibility=visibility * has_frame_rate,
            has_sufficient_frame_rate=has_frame_rate,
        )

    def estimate_offsets(
        self, cluster_ids: list[int], visual_scores: list[_VisualScores]
    ) -> tuple[OffsetCurve, list[OffsetCurve]]:
        """Return the offset curve of the video, and that of each track's face cluster."""
        if self._sync_embeddings is None:
            return ZERO_OFFSET_CURVE, [ZERO_OFFSET_CURVE] * len(cluster_ids)
        tracks, config = self._features.tracks, self._config.asd.av_sync
        evidence_by_cluster: dict[int, OffsetEvidence] = defaultdict(dict)
        for track, cluster_id, visual in zip(tracks, cluster_ids, visual_scores, strict=True):
            accumulate_offset_evidence(
                evidence_by_cluster[cluster_id],
                track,
                self._sync_embeddings,
                sigmoid(visual.asd_log_odds),
                visual.mouth_visibility,
                config,
            )
        video_curve, curves_by_cluster = estimate_offset_curves(evidence_by_cluster, config)
        return video_curve, [curves_by_cluster[cluster_id] for cluster_id in cluster_ids]

    def score_track(
        self, track: EncodedTrack, cluster_id: int, visual: _VisualScores, curve: OffsetCurve
    ) -> tuple[TrackFeatures, list[AsdLogits]]:
        """Return the features and logits of `track`, using any audio at the offsets of `curve`."""
        config = self._config.asd
        timesteps = np.arange(track.start_timestep, track.stop_timestep)
        av_offsets = curve.get_offsets(timesteps)
        if self._sync_embeddings is None:
            logits, log_odds = visual.logits, visual.asd_log_odds
            similarity = np.zeros(len(timesteps))
        else:
            logits = self._add_audiovisual_logits(track, visual.logits, av_offsets)
            similarity = compute_sync_similarity(
                track, self._sync_embeddings, av_offsets, config.av_sync
            )
            log_odds = np.where(
                visual.has_sufficient_frame_rate,
                compute_asd_log_odds(logits, self._calibrations, similarity, config.calibration),
                self._config.track_scoring.low_frame_rate_log_odds,
            )
        areas = compute_areas(track.detections.boxes_xyxy)
        track_features = TrackFeatures(
            face_cluster_id=cluster_id,
            face_embedding=track.face_embedding,
            face_quality=track.quality,
            cut_density=self._compute_cut_density(track),
            start_timestep=track.start_timestep,
            av_offsets=av_offsets,
            asd_log_odds=log_odds,
            visual_log_odds=visual.visual_log_odds,
            sync_similarity=similarity,
            mouth_visibility=visual.mouth_visibility,
            mouth_statistics=track.mouth_statistics.read(track.start_timestep, track.stop_timestep),
            yaw_degrees=np.nan_to_num(estimate_yaw_degrees(track.detections.landmarks)),
            area_fractions=areas / self._total_face_areas[timesteps],
        )
        return track_features, logits

    def _add_audiovisual_logits(
        self, track: EncodedTrack, visual_logits: list[AsdLogits], av_offsets: np.ndarray
    ) -> list[AsdLogits]:
        logits = []
        for model, model_logits in zip(self._models.asd_models, visual_logits, strict=True):
            audio_embeddings = self._features.audio_embeddings.get(model.name)
            audiovisual = compute_audiovisual_logits(
                track, model, audio_embeddings, av_offsets, self._config.asd.heads
            )
            logits.append(replace(model_logits, audiovisual=audiovisual))
        return logits

    def _compute_cut_density(self, track: EncodedTrack) -> float:
        """Return the cut rate around `track`, mapped to the range from 0 to 1."""
        config, edges = self._config.track_scoring, self._shot_edges
        radius = config.cut_radius_timesteps
        window = np.array([track.start_timestep - radius, track.stop_timestep + radius])
        start, stop = window.clip(edges[0], edges[-1])
        cut_count = edges.searchsorted(stop) - edges.searchsorted(start, "right")
        cuts_per_minute = cut_count * 60 * TIMESTEPS_PER_SECOND / (stop - start)
        return float(cuts_per_minute / (cuts_per_minute + config.typical_cuts_per_minute))

    def _compute_frame_rate_mask(self, track: EncodedTrack) -> np.ndarray:
        """Return a (timesteps,) mask of where the surrounding second has enough source frames."""
        min_frame_rate = self._config.track_scoring.min_frame_rate
        times = np.frombuffer(self._features.frame_index.times)
        centers = np.arange(track.start_timestep, track.stop_timestep) / TIMESTEPS_PER_SECOND
        centers = centers.clip(times[0] + 0.5, max(times[-1] - 0.5, times[0] + 0.5))
        frame_counts = times.searchsorted(centers + 0.5) - times.searchsorted(centers - 0.5)
        return frame_counts >= min(min_frame_rate, min_frame_rate * (times[-1] - times[0]))
