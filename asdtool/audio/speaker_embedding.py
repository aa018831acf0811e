"""Speaker embeddings of speech segments, with CAM++."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asdtool.audio.config import DEFAULT_AUDIO_CONFIG, SpeakerEmbeddingConfig
from asdtool.audio.features import RIGHT_CONTEXT_SAMPLES, compute_fbank
from asdtool.audio.segmentation import SpeechSegments
from asdtool.media.waveform import Waveform
from asdtool.models.backends.base import InferenceBackend, LazySession
from asdtool.models.metadata import SPEAKER_EMBEDDING_DIM
from asdtool.timebase import SAMPLES_PER_TIMESTEP
from asdtool.utils.arrays import l2_normalize


@dataclass(frozen=True, eq=False)
class SpeakerFeatures:
    """The speech of one recording, with its speaker embeddings.

    Attributes:
        segments: The speech segments.
        embeddings: (segments, SPEAKER_EMBEDDING_DIM) unit vectors, with a zero row for each
            segment that could not be embedded. None if the model set has no speaker embedder.
    """

    segments: SpeechSegments
    embeddings: np.ndarray | None


class SpeakerEmbedder:
    """Runs the speaker embedding model at `path`, which is loaded on first use."""

    def __init__(self, backend: InferenceBackend, path: Path) -> None:
        self.session = LazySession(backend.load_submodule, "voice", path)

    def embed_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return the (SPEAKER_EMBEDDING_DIM,) unit embedding of up to two seconds of `samples`."""
        fbank = compute_fbank(samples)
        return l2_normalize(self.session((fbank - fbank.mean(axis=0))[None])[0][0])


def embed_segment(
    segments: SpeechSegments,
    waveform: Waveform,
    embedder: SpeakerEmbedder,
    segment_index: int,
    config: SpeakerEmbeddingConfig = DEFAULT_AUDIO_CONFIG.speaker_embedding,
) -> np.ndarray:
    """Embed one of the `segments` of `waveform`. Overlapped speech resembles both speakers.

    Returns:
        A (SPEAKER_EMBEDDING_DIM,) unit vector, or zeros for fewer than `config.min_timesteps`.
    """
    start, stop = segments.bounds[segment_index].tolist()
    if stop - start < config.min_timesteps:
        return np.zeros(SPEAKER_EMBEDDING_DIM, np.float32)
    samples = waveform.read(start * SAMPLES_PER_TIMESTEP, stop * SAMPLES_PER_TIMESTEP)
    multiple = config.length_multiple_timesteps
    timestep_count = round((stop - start) / multiple) * multiple
    sample_count = timestep_count * SAMPLES_PER_TIMESTEP + RIGHT_CONTEXT_SAMPLES
    return embedder.embed_samples(np.resize(samples, sample_count))
