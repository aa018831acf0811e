"""Running a visual encoder on the crops of one track, in overlapping chunks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from asdtool.asd.config import DEFAULT_ASD_CONFIG, LipEncoderConfig
from asdtool.asd.crops import build_frame_input, get_pooling_indices, resize_crops
from asdtool.models.loading import LoadedCheckpoint
from asdtool.models.metadata import CONTEXT_TIMESTEPS
from asdtool.utils.arrays import pad_to_bucket, split_range


@dataclass(frozen=True, eq=False)
class CropChunk:
    """Consecutive crops of one face.

    Attributes:
        start_timestep: The timestep of the first crop.
        crops: A (timesteps, *crop_shape) array for each crop type.
        output_timesteps: The timesteps to encode. The other crops are only context.
    """

    start_timestep: int
    crops: dict[str, np.ndarray]
    output_timesteps: range

    def encode_timesteps(
        self,
        model: LoadedCheckpoint,
        timesteps: range,
        config: LipEncoderConfig = DEFAULT_ASD_CONFIG.lip_encoder,
    ) -> np.ndarray:
        """Return the (timesteps, embedding_dim) embeddings of a subrange of `output_timesteps`."""
        if (motion_mode := model.motion_mode) is not None:
            batches = split_range(timesteps.start, timesteps.stop, config.frame_batch_size)
            return np.vstack([self._encode_frames(model, motion_mode, batch) for batch in batches])
        max_length = config.max_input_pixels // model.input_size**2
        sequences = split_range(timesteps.start, timesteps.stop, max_length)
        return np.vstack([self._encode_sequence(model, sequence, config) for sequence in sequences])

    def _encode_sequence(
        self, model: LoadedCheckpoint, timesteps: range, config: LipEncoderConfig
    ) -> np.ndarray:
        context = config.gated_context_timesteps if model.checkpoint.is_gated else CONTEXT_TIMESTEPS
        start = max(timesteps.start - context, self.start_timestep)
        indices = slice(start - self.start_timestep, timesteps.stop + context - self.start_timestep)
        crops = resize_crops(self.crops[model.crop_type][indices], model.input_size)
        embeddings = model.visual(pad_to_bucket(crops, config.bucket_lengths)[None])[0][0]
        return embeddings[timesteps.start - start : timesteps.stop - start]

    def _encode_frames(
        self, model: LoadedCheckpoint, motion_mode: str, timesteps: range
    ) -> np.ndarray:
        crops = self.crops[model.crop_type]
        windows = (
            crops[get_pooling_indices(timestep - self.start_timestep, len(crops))]
            for timestep in timesteps
        )
        inputs = np.stack([build_frame_input(window, motion_mode) for window in windows])
        return model.visual(inputs)[0]


class CropChunker:
    """Buffers the crops of one face, and calls `on_chunk` with each full or flushed chunk.

    Consecutive chunks overlap by the encoder's context, so that their embeddings equal those of a
    single pass.
    """

    def __init__(
        self,
        on_chunk: Callable[[CropChunk], None],
        config: LipEncoderConfig = DEFAULT_ASD_CONFIG.lip_encoder,
    ) -> None:
        self._on_chunk = on_chunk
        self._chunk_timesteps = config.chunk_timesteps
        self._buffer: list[dict[str, np.ndarray]] = []
        self._buffer_start_timestep = 0
        self._output_start_timestep = 0

    def add_crops(self, timestep: int, crops: dict[str, np.ndarray]) -> None:
        """Add one crop of each type. Call `flush` first if `timestep` is not consecutive."""
        if not self._buffer:
            self._buffer_start_timestep = self._output_start_timestep = timestep
        self._buffer.append(crops)
        if len(self._buffer) == self._chunk_timesteps:
            self._emit_chunk(timestep + 1 - CONTEXT_TIMESTEPS)
            self._buffer_start_timestep = self._output_start_timestep - CONTEXT_TIMESTEPS
            del self._buffer[: -2 * CONTEXT_TIMESTEPS]

    def flush(self) -> None:
        """Emit the buffered crops, because the track has ended or the next timestep is skipped."""
        if self._buffer:
            self._emit_chunk(self._buffer_start_timestep + len(self._buffer))
            self._buffer = []

    def _emit_chunk(self, stop_timestep: int) -> None:
        stacked_crops = {
            crop_type: np.stack([crops[crop_type] for crops in self._buffer])
            for crop_type in self._buffer[0]
        }
        output_timesteps = range(self._output_start_timestep, stop_timestep)
        self._on_chunk(CropChunk(self._buffer_start_timestep, stacked_crops, output_timesteps))
        self._output_start_timestep = stop_timestep
