"""Running a model's classification heads on embeddings, for a raw speaking logit per timestep."""

from collections.abc import Callable

import numpy as np

from asdtool.asd.config import DEFAULT_ASD_CONFIG, HeadConfig
from asdtool.asd.tracks import EncodedTrack
from asdtool.models.backends.base import InferenceSession
from asdtool.models.loading import LoadedCheckpoint
from asdtool.utils.temporary_store import DiskBackedArray


def compute_audiovisual_logits(
    track: EncodedTrack,
    model: LoadedCheckpoint,
    audio_embeddings: DiskBackedArray | None,
    av_offsets: np.ndarray,
    config: HeadConfig = DEFAULT_ASD_CONFIG.heads,
) -> np.ndarray:
    """Run the main head of `model` on `track`.

    Args:
        track: A track that `model` has encoded.
        model: The model whose head runs.
        audio_embeddings: That model's audio embeddings. None if it has no audio encoder.
        av_offsets: (timesteps,) integer delay of the audio at each timestep of the track.
        config: The window lengths.

    Returns:
        (timesteps,) float32 logits; NaN where the face was not encoded.
    """

    def read_inputs(start: int, stop: int) -> np.ndarray:
        visual = track.lip_embeddings[model.name].read(start, stop)
        if audio_embeddings is None:
            return visual
        audio_timesteps = np.arange(start, stop) + av_offsets[track.get_slice(start, stop)]
        audio = audio_embeddings.read(audio_timesteps.min(), audio_timesteps.max() + 1)
        return np.hstack([audio[audio_timesteps - audio_timesteps.min()], visual])

    logits = np.full(len(track.detections), np.nan, np.float32)
    for start, stop in track.get_encoded_runs(model.name):
        run_logits = compute_windowed_logits(model.head, read_inputs, start, stop, config)
        logits[track.get_slice(start, stop)] = run_logits
    return logits


def compute_visual_logits(
    track: EncodedTrack, model: LoadedCheckpoint, config: HeadConfig = DEFAULT_ASD_CONFIG.heads
) -> np.ndarray:
    """Return the (timesteps,) visual-only logits of `track`; NaN where it was not encoded."""
    if not model.has_audio_encoder:  # its main head takes only visual embeddings
        return compute_audiovisual_logits(track, model, None, np.zeros(0), config)
    stored_logits = track.visual_logits[model.name]
    logits = np.full(len(track.detections), np.nan, np.float32)
    for start, stop in track.get_encoded_runs(model.name):
        logits[track.get_slice(start, stop)] = stored_logits.read(start, stop)[:, 0]
    return logits


def predict_visual_logits(model: LoadedCheckpoint, lip_embeddings: np.ndarray) -> np.ndarray:
    """Return an audio-visual model's (timesteps,) visual-only logits for one chunk's embeddings."""
    logits = model.visual_head(lip_embeddings)[0].ravel()
    if model.mean_speech_embedding is None:
        return logits
    main_head_logits = model.head(model.prepend_mean_speech(lip_embeddings)[None])[0][0]
    return blend_visual_logits(logits, main_head_logits)


def blend_visual_logits(visual_head_logits: np.ndarray, main_head_logits: np.ndarray) -> np.ndarray:
    """Average the visual head's logits with the main head's on the mean speech embedding."""
    return (visual_head_logits + main_head_logits) / 2


def compute_windowed_logits(
    head: InferenceSession,
    read_inputs: Callable[[int, int], np.ndarray],
    start_timestep: int,
    stop_timestep: int,
    config: HeadConfig = DEFAULT_ASD_CONFIG.heads,
) -> np.ndarray:
    """Run `head` on short windows, and average the logits over the window lengths.

    Args:
        head: Maps (windows, timesteps, features) to (windows, timesteps) logits.
        read_inputs: Returns the (timesteps, features) inputs from a start to a stop timestep.
        start_timestep: The first timestep to score.
        stop_timestep: The timestep after the last.
        config: The window lengths.

    Returns:
        (stop_timestep - start_timestep,) float32 logits.
    """
    logits = np.zeros(stop_timestep - start_timestep, np.float32)
    for block_start in range(start_timestep, stop_timestep, config.block_timesteps):
        block_stop = min(block_start + config.block_timesteps, stop_timestep)
        # The last window ends at `stop_timestep`, so it may extend back into the previous block.
        missing_count = max(0, config.window_timesteps[-1] - (block_stop - block_start))
        context_count = min(block_start - start_timestep, missing_count)
        inputs = read_inputs(block_start - context_count, block_stop)
        lengths = [min(length, len(inputs)) for length in config.window_timesteps]
        logits_by_length = {length: _run_windows(head, inputs, length) for length in set(lengths)}
        logits[block_start - start_timestep : block_stop - start_timestep] = np.mean(
            [logits_by_length[length][context_count:] for length in lengths], axis=0
        )
    return logits


def _run_windows(head: InferenceSession, inputs: np.ndarray, length: int) -> np.ndarray:
    """Tile `inputs` with windows of `length`. Where the last two overlap, the earlier is used."""
    starts = np.minimum(np.arange(0, len(inputs), length), len(inputs) - length)
    indices = starts[:, None] + np.arange(length)
    logits = np.empty(len(inputs), np.float32)
    logits[indices[::-1]] = head(inputs[indices])[0][::-1]
    return logits
