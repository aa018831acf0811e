"""The tunable parameters of a whole analysis. They are internal, unlike `asdtool.Settings`."""

from dataclasses import dataclass

from asdtool.asd.config import DEFAULT_ASD_CONFIG, AsdConfig
from asdtool.audio.config import DEFAULT_AUDIO_CONFIG, AudioConfig
from asdtool.fusion.config import DEFAULT_FUSION_CONFIG, FusionConfig
from asdtool.timebase import TIMESTEPS_PER_SECOND
from asdtool.vision.config import DEFAULT_VISION_CONFIG, VisionConfig


@dataclass(frozen=True, kw_only=True)
class LipSyncSelectionConfig:
    """Parameters for resolving a conflict between audio sources by lip sync.

    Attributes:
        min_sync_score: The score that a source needs for some face. Unrelated speech seldom
            reaches it, even at its best offset.
        min_margin: The margin that it needs over the next best source for that face.
        shrinkage_timesteps: Added to the length by which a score is normalized, which lowers the
            scores of short tracks.
    """

    min_sync_score: float = 2.5
    min_margin: float = 1.0
    shrinkage_timesteps: int = TIMESTEPS_PER_SECOND


@dataclass(frozen=True, kw_only=True)
class ExtractionConfig:
    """Parameters that control the resources of feature extraction, and not its result.

    Attributes:
        max_decoding_threads: The largest number of video decoding threads.
        progress_interval_timesteps: The interval between progress reports.
        long_audio_timesteps: The length above which loading an audio model is cheap compared with
            running it or keeping it in memory. Such audio unloads the models when it is done, and
            may load a second instance of each.
    """

    max_decoding_threads: int = 8
    progress_interval_timesteps: int = 5
    long_audio_timesteps: int = 30 * TIMESTEPS_PER_SECOND


@dataclass(frozen=True, kw_only=True)
class TrackScoringConfig:
    """Parameters for computing the features of each track.

    Attributes:
        min_frame_rate: The frames per second below which lip motion cannot be measured.
        low_frame_rate_log_odds: The ASD log odds below that rate: the prior that most faces are
            silent.
        cut_radius_timesteps: The margin on each side of a track within which cuts are counted.
        typical_cuts_per_minute: The cut rate at which `cut_density` is one half.
    """

    min_frame_rate: float = 4.5
    low_frame_rate_log_odds: float = -1.0
    cut_radius_timesteps: int = 30 * TIMESTEPS_PER_SECOND
    typical_cuts_per_minute: float = 10


@dataclass(frozen=True, kw_only=True)
class ResultBuildingConfig:
    """Parameters for converting a speaker assignment to a `Result`.

    Attributes:
        min_sync_timesteps: The expected number of speaking timesteps that a track needs for a sync
            confidence and an offset.
        min_occlusion_probability: The probability above which a mouth counts as hidden.
        min_occlusion_timesteps: How long it must be hidden for a warning.
    """

    min_sync_timesteps: int = 12
    min_occlusion_probability: float = 0.6
    min_occlusion_timesteps: int = 2 * TIMESTEPS_PER_SECOND


@dataclass(frozen=True, kw_only=True)
class PipelineConfig:
    """The configs of all stages."""

    audio: AudioConfig = DEFAULT_AUDIO_CONFIG
    vision: VisionConfig = DEFAULT_VISION_CONFIG
    asd: AsdConfig = DEFAULT_ASD_CONFIG
    fusion: FusionConfig = DEFAULT_FUSION_CONFIG
    lip_sync_selection: LipSyncSelectionConfig = LipSyncSelectionConfig()
    extraction: ExtractionConfig = ExtractionConfig()
    track_scoring: TrackScoringConfig = TrackScoringConfig()
    result_building: ResultBuildingConfig = ResultBuildingConfig()


DEFAULT_PIPELINE_CONFIG = PipelineConfig()
