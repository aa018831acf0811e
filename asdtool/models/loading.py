"""Creating the inference backend, and loading a checkpoint's submodules into it."""

import numpy as np

from asdtool.config import Settings
from asdtool.models.backends.base import InferenceBackend, LazySession
from asdtool.models.backends.openvino_backend import OpenVinoBackend
from asdtool.models.checkpoints import Checkpoint
from asdtool.utils.environment import get_cpu_count, resolve_device
lazy from asdtool.models.backends.torch_backend import TorchBackend


def create_backend(settings: Settings) -> InferenceBackend:
    """Return OpenVINO for the CPU, and PyTorch for any other `settings.device`.

    Raises:
        SettingsError: The device is unusable, or does not support `settings.precision`.
    """
    device = resolve_device(settings.device)
    if device == "cpu":
        return OpenVinoBackend(settings.precision, settings.threads or get_cpu_count())
    return TorchBackend(device, settings.precision, settings.threads)


class LoadedCheckpoint:
    """A checkpoint's submodules as inference sessions, each of which loads on first use.

    Attributes:
        checkpoint: The file.
        name: The display name.
        crop_type: The crop type that the visual encoder expects.
        input_size: The side of its input crops, in pixels.
        embedding_dim: The dimension of the visual and audio embeddings.
        has_audio_encoder: Whether the network uses audio.
        motion_mode: One of `MOTION_MODES` for a frame detector, and otherwise None.
        mean_speech_embedding: The mean audio embedding of speech, which `asdtool train` stores.
        visual: The visual encoder.
        audio: The audio encoder.
        head: The temporal model and classifier, on concatenated audio and visual embeddings.
        visual_head: The classifier on visual embeddings alone.
    """

    def __init__(self, checkpoint: Checkpoint, backend: InferenceBackend) -> None:
        metadata = checkpoint.metadata
        self.checkpoint = checkpoint
        self.name = checkpoint.name
        self.crop_type = metadata.crop
        self.input_size = metadata.shape.input_size
        self.embedding_dim = metadata.shape.widths[-1]
        self.has_audio_encoder = metadata.shape.audio
        self.motion_mode: str | None = metadata.details.get("motion")
        self.mean_speech_embedding: list[float] | None = metadata.details.get("usual_speech")
        self.visual, self.audio, self.head, self.visual_head = (
            LazySession(backend.load_submodule, name, checkpoint.path, metadata)
            for name in ("visual", "audio", "head", "visual_head")
        )

    def load_sessions(self, with_audio: bool) -> None:
        """Load every session that an analysis may call, given whether it runs `with_audio`."""
        self.visual.load()
        if self.has_audio_encoder and with_audio:
            self.audio.load()
        if self.checkpoint.metadata.kind != "sync":
            self.head.load()
            if self.has_audio_encoder:
                self.visual_head.load()

    def prepend_mean_speech(self, visual_embeddings: np.ndarray) -> np.ndarray:
        """Build the input of `head` as if the audio contained speech throughout.

        Args:
            visual_embeddings: (timesteps, embedding_dim).

        Returns:
            (timesteps, 2 × embedding_dim): `mean_speech_embedding`, then the visual embedding.
        """
        speech = np.tile(np.array(self.mean_speech_embedding), (len(visual_embeddings), 1))
        return np.hstack([speech, visual_embeddings])
