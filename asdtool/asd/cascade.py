"""The model cascade: the large second-stage models run only where the first stage is uncertain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from asdtool.asd.audio_encoder import AudioEncoder
from asdtool.asd.av_sync import IS_COMMON_OFFSET, compute_centered_similarities, expand_by_offsets
from asdtool.asd.config import DEFAULT_ASD_CONFIG, AsdConfig, CascadeConfig
from asdtool.asd.heads import predict_visual_logits
from asdtool.asd.lip_encoder import CropChunk
from asdtool.asd.tracks import SYNC_MODEL_KEY
from asdtool.models.loading import LoadedCheckpoint
from asdtool.models.metadata import CONTEXT_TIMESTEPS
from asdtool.timebase import MAX_AV_OFFSET_TIMESTEPS
from asdtool.utils.arrays import compute_moving_average, find_runs, sigmoid
from asdtool.utils.temporary_store import DiskBackedArray


@dataclass(frozen=True, eq=False)
class EncoderOutputs:
    """The arrays that the cascade writes for one trajectory. `EncodedTrack` describes them."""

    lip_embeddings: dict[str, DiskBackedArray]
    visual_logits: dict[str, DiskBackedArray]


@dataclass(frozen=True, eq=False)
class Cascade:
    """Runs every ungated model on a chunk, and the gated ones on its uncertain ranges.

    Attributes:
        models: The models by key. The first one's visual logits drive the gate.
        audio_encoder: Encodes the matching audio for each model. None: visual-only analysis.
        has_speech: Tests a (start, stop) range of timesteps for speech. None: encode everything.
        config: The gate's thresholds and the encoders' chunking.
    """

    models: dict[str, LoadedCheckpoint]
    audio_encoder: AudioEncoder | None
    has_speech: Callable[[int, int], bool] | None = None
    config: AsdConfig = DEFAULT_ASD_CONFIG

    def should_encode(self, timestep: int) -> bool:
        """Return whether a face at `timestep` can affect the score of speech at any offset."""
        radius = MAX_AV_OFFSET_TIMESTEPS + CONTEXT_TIMESTEPS
        return self.has_speech is None or self.has_speech(timestep - radius, timestep + radius + 1)

    def encode_chunk(self, outputs: EncoderOutputs, chunk: CropChunk) -> None:
        """Encode `chunk` into `outputs`. Several threads may encode different chunks at once."""
        gated_keys = [key for key, model in self.models.items() if model.checkpoint.is_gated]
        embeddings = {
            key: self._run_model(key, outputs, chunk, chunk.output_timesteps)
            for key in self.models
            if key not in gated_keys
        }
        if not gated_keys:
            return
        for timesteps in self._find_uncertain_ranges(outputs, chunk.output_timesteps, embeddings):
            for key in gated_keys:
                self._run_model(key, outputs, chunk, timesteps)

    def _run_model(
        self, key: str, outputs: EncoderOutputs, chunk: CropChunk, timesteps: range
    ) -> np.ndarray:
        model = self.models[key]
        embeddings = chunk.encode_timesteps(model, timesteps, self.config.lip_encoder)
        outputs.lip_embeddings[key].write(timesteps.start, embeddings)
        if model.has_audio_encoder and key != SYNC_MODEL_KEY:
            logits = predict_visual_logits(model, embeddings)
            outputs.visual_logits[key].write(timesteps.start, logits)
        if self.audio_encoder is not None:
            self.audio_encoder.encode_around(key, timesteps)
        return embeddings

    def _find_uncertain_ranges(
        self, outputs: EncoderOutputs, timesteps: range, embeddings: dict[str, np.ndarray]
    ) -> list[range]:
        first_stage_key = next(iter(self.models))
        logits = outputs.visual_logits[first_stage_key].read(timesteps.start, timesteps.stop)[:, 0]
        sync_similarity = np.zeros(len(timesteps))
        if self.audio_encoder is not None:
            audio = self.audio_encoder.embeddings[SYNC_MODEL_KEY].read(
                *expand_by_offsets(timesteps)
            )
            similarities = compute_centered_similarities(embeddings[SYNC_MODEL_KEY], audio)
            # The true offset is known only after the whole video, so use the chunk's best common
            # one. At a rare offset, the second stage merely runs more often.
            similarities = similarities[:, IS_COMMON_OFFSET]
            sync_similarity = similarities[:, (sigmoid(logits) @ similarities).argmax()]
        return select_uncertain_ranges(timesteps, logits, sync_similarity, self.config.cascade)


def select_uncertain_ranges(
    timesteps: range,
    logits: np.ndarray,
    sync_similarity: np.ndarray,
    config: CascadeConfig = DEFAULT_ASD_CONFIG.cascade,
) -> list[range]:
    """Return the subranges of `timesteps` on which the second stage must run.

    Args:
        timesteps: The range that the first stage encoded.
        logits: (timesteps,) first-stage visual logits.
        sync_similarity: (timesteps,) similarity of lips and audio; zeros without audio.
        config: The thresholds of the gate.
    """
    smoothed_logits = compute_moving_average(logits, config.logit_radius_timesteps)
    smoothed_similarity = compute_moving_average(sync_similarity, config.sync_radius_timesteps)
    max_logits = np.where(
        smoothed_similarity > config.min_sync_similarity,
        config.max_uncertain_logit_in_sync,
        config.max_uncertain_logit,
    )
    is_uncertain = (smoothed_logits > config.min_uncertain_logit) & (smoothed_logits < max_logits)
    block_length = config.block_timesteps
    block_starts = np.arange(0, len(timesteps), block_length)
    min_counts = config.min_uncertain_fraction * np.diff(block_starts, append=len(timesteps))
    is_selected = np.add.reduceat(is_uncertain, block_starts) > min_counts
    # Encoding a one-block gap costs no more than the context on its two sides.
    is_selected[1:-1] |= is_selected[:-2] & is_selected[2:]
    return [
        timesteps[start * block_length : stop * block_length]
        for start, stop in find_runs(is_selected)
    ]
