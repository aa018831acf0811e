"""A face track with the outputs of the visual encoders."""

from dataclasses import dataclass

from asdtool.utils.temporary_store import DiskBackedArray
from asdtool.vision.tracks import FaceTrack

# The key of the sync model among a run's models. Every other key is the name of its model.
SYNC_MODEL_KEY = "sync check"


@dataclass(frozen=True, kw_only=True, eq=False)
class EncodedTrack(FaceTrack):
    """A face track with each model's outputs, by model key.

    The arrays are indexed by absolute timestep, and are unwritten where the model did not run. The
    tracks of a split trajectory share them.

    Attributes:
        lip_embeddings: (timesteps, embedding_dim) outputs of the visual encoder.
        visual_logits: (timesteps, 1) visual-only logits. Only audio-visual ASD models write them.
        mouth_statistics: (timesteps, 5) `MOUTH_STATISTICS`, written where the sync model ran.
    """

    lip_embeddings: dict[str, DiskBackedArray]
    visual_logits: dict[str, DiskBackedArray]
    mouth_statistics: DiskBackedArray

    def get_encoded_runs(self, key: str) -> list[tuple[int, int]]:
        """Return the (start, stop) timesteps of each run of this track that model `key` encoded."""
        clipped_runs = (
            (max(start, self.start_timestep), min(stop, self.stop_timestep))
            for start, stop in self.lip_embeddings[key].get_written_runs()
        )
        return [(start, stop) for start, stop in clipped_runs if start < stop]
