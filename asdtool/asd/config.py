"""The tunable parameters of each active speaker detection stage."""

from dataclasses import dataclass

from asdtool.models.metadata import CROP_SIZE
from asdtool.timebase import TIMESTEPS_PER_SECOND


@dataclass(frozen=True, kw_only=True)
class LipEncoderConfig:
    """The chunking and batching of visual encoder inputs.

    Attributes:
        bucket_lengths: The increasing lengths, in timesteps, to which inputs are padded. Compiling
            for a new length costs as much as encoding another second.
        max_input_pixels: The total pixels of one input, which bounds the memory use of a model
            with large crops.
        gated_context_timesteps: The context on each side for a second-stage model. More distant
            timesteps contribute little, and uncertain ranges are often short.
        frame_batch_size: The batch size of a single-frame model.
    """

    bucket_lengths: tuple[int, ...] = (
        *(8, 16, 24, 28, 36, 44, 48, 56),
        *(68, 74, 84, 96, 117, 140, 176, 218),
    )
    max_input_pixels: int = 56 * CROP_SIZE**2
    gated_context_timesteps: int = 4
    frame_batch_size: int = 10

    @property
    def chunk_timesteps(self) -> int:
        """The length of a chunk with its context. Longer ones repeat less, but use more memory."""
        return self.bucket_lengths[-1]


@dataclass(frozen=True, kw_only=True)
class AudioEncoderConfig:
    """The chunking of audio encoder inputs.

    Attributes:
        chunk_timesteps: The length of the chunks that are encoded on demand, without context.
    """

    chunk_timesteps: int = 100


@dataclass(frozen=True, kw_only=True)
class CascadeConfig:
    """The gate that selects the timesteps on which the second-stage models run.

    They run only where the smoothed first-stage visual logit is between `min_uncertain_logit` and
    `max_uncertain_logit`. Speaker embeddings compensate for the few errors elsewhere.

    Attributes:
        min_uncertain_logit: Up to this logit, the face is confidently silent.
        max_uncertain_logit: From this logit, the face is confidently speaking.
        max_uncertain_logit_in_sync: The same limit where lips and audio are synchronized.
        min_sync_similarity: The smoothed sync similarity above which they are synchronized.
        logit_radius_timesteps: The radius of the moving average of the logits.
        sync_radius_timesteps: The radius of the moving average of the sync similarity.
        block_timesteps: The granularity of the gate. It limits the number of distinct input
            lengths, each of which is compiled.
        min_uncertain_fraction: The fraction of uncertain timesteps above which a block is
            selected. A shorter uncertainty is only the start or end of a turn.
    """

    min_uncertain_logit: float = -2.25
    max_uncertain_logit: float = 0.75
    max_uncertain_logit_in_sync: float = 0.0
    min_sync_similarity: float = 0.25
    logit_radius_timesteps: int = 8
    sync_radius_timesteps: int = 12
    block_timesteps: int = 20
    min_uncertain_fraction: float = 0.25


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The windows on which a model's recurrent head runs.

    Attributes:
        window_timesteps: The increasing window lengths whose logits are averaged. They are short
            because the GRU's accuracy degrades over a long sequence.
        block_timesteps: The number of embeddings read at once; a multiple of every window length.
    """

    window_timesteps: tuple[int, ...] = tuple(s * TIMESTEPS_PER_SECOND for s in (2, 3, 5))
    block_timesteps: int = 30 * TIMESTEPS_PER_SECOND


@dataclass(frozen=True, kw_only=True)
class CalibrationConfig:
    """The calibration parameters that are not stored with a checkpoint.

    Attributes:
        silent_log_odds: The log odds of a face that was not encoded, or is known to be inaudible.
    """

    silent_log_odds: float = -8.0


@dataclass(frozen=True, kw_only=True)
class OffsetPrior:
    """The cost, in log odds, of an offset curve that starts away from its reference curve.

    Attributes:
        small_cost_per_timestep: The cost of each timestep of a small deviation.
        large_cost: The cost of any larger deviation.
    """

    small_cost_per_timestep: float
    large_cost: float


@dataclass(frozen=True, kw_only=True)
class AvSyncConfig:
    """The parameters of sync scoring and offset estimation. Costs and evidence are log odds.

    Attributes:
        similarity_threshold: The sync similarity that separates a true speaker (0.15 to 0.6) from
            unrelated audio at its best small offset (0.06).
        evidence_weight: The log odds per timestep and unit of similarity. It is low because
            adjacent timesteps are correlated.
        chunk_timesteps: The number of embeddings that are compared at once.
        block_timesteps: The time resolution of an offset curve.
        step_cost: The cost per timestep of an offset change between adjacent blocks.
        jump_cost: The largest cost of any such change.
        rare_offset_cost: The extra cost of starting at, or jumping to, an offset beyond
            `MAX_COMMON_AV_OFFSET_TIMESTEPS`. Without it, one of so many matches unrelated audio.
        max_small_offset_timesteps: The offset that cameras and encoders commonly introduce.
        min_evidence: The total evidence from which an offset is reported.
        max_negative_evidence: A soft limit on one person's evidence against an offset in a block,
            because a face with moving lips need not be the audible speaker.
        video_prior: The prior of the video's curve, relative to zero offset.
        person_prior: The prior of a person's curve, relative to the video's curve.
    """

    similarity_threshold: float = 0.13
    evidence_weight: float = 0.55
    chunk_timesteps: int = 500
    block_timesteps: int = 3 * TIMESTEPS_PER_SECOND
    step_cost: float = 4.0
    jump_cost: float = 12.0
    rare_offset_cost: float = 5.0
    max_small_offset_timesteps: int = 3
    min_evidence: float = 2.0
    max_negative_evidence: float = 5.0
    video_prior: OffsetPrior = OffsetPrior(small_cost_per_timestep=0.3, large_cost=4.0)
    person_prior: OffsetPrior = OffsetPrior(small_cost_per_timestep=1.5, large_cost=6.0)


@dataclass(frozen=True, kw_only=True)
class DuplicateFaceConfig:
    """The test for one person who is shown twice at once, such as a caller in two tiles.

    Attributes:
        min_lip_similarity: The cosine similarity of the two tracks' mean-centred lip embeddings
            above which they are duplicates.
        max_lag_timesteps: The largest delay between the two copies.
        min_overlap_timesteps: The shortest common range that is compared.
        max_overlap_timesteps: The longest common range that is read.
    """

    min_lip_similarity: float = 0.6
    max_lag_timesteps: int = 8
    min_overlap_timesteps: int = 20
    max_overlap_timesteps: int = 750


@dataclass(frozen=True, kw_only=True)
class AsdConfig:
    """The configuration of every active speaker detection stage."""

    lip_encoder: LipEncoderConfig = LipEncoderConfig()
    audio_encoder: AudioEncoderConfig = AudioEncoderConfig()
    cascade: CascadeConfig = CascadeConfig()
    heads: HeadConfig = HeadConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    av_sync: AvSyncConfig = AvSyncConfig()
    duplicate_faces: DuplicateFaceConfig = DuplicateFaceConfig()


DEFAULT_ASD_CONFIG = AsdConfig()
