"""The fitted parameters of fusion, and the config of each stage."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from asdtool.models.registry import get_package_file

type Weights = dict[str, np.ndarray]
type Ensemble = Sequence[Weights]  # separate fits of one network, whose logits are averaged


@dataclass(frozen=True, kw_only=True)
class FusionParameters:
    """The weights of the four networks. See docs/scoring.md.

    Attributes:
        face_activity: The activity network that sees faces and speech, but no speaker embeddings.
        association: The network that scores whether two groups of clusters are one person.
        person_activity: The activity network that also sees each person's speaker embeddings.
        verification: The network that scores whether a speaker with little speech is real.
    """

    face_activity: Ensemble
    association: Ensemble
    person_activity: Ensemble
    verification: Ensemble

    @classmethod
    def combine_members(cls, members: Sequence[Self]) -> Self:
        """Return the ensemble of all networks in `members`."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: [*getattr(item, name) for item in members] for name in names})

    @classmethod
    def load_file(cls, path: Path | None = None) -> Self:
        """Read the parameters at `path`. None: the bundled ones."""
        networks: dict[str, dict[str, Weights]] = {field.name: {} for field in fields(cls)}
        path = path or get_package_file("asdtool_weights", "fusion.safetensors")
        for key, values in sorted(load_file(path).items()):
            network, member, name = key.split(".", 2)
            networks[network].setdefault(member, {})[name] = values.astype(np.float32)
        return cls(**{network: list(members.values()) for network, members in networks.items()})

    def save_file(self, path: Path) -> None:
        """Write the parameters to `path`, in half precision."""
        arrays = {
            f"{network}.{index}.{name}": values.astype(np.float16)
            for network, ensemble in vars(self).items()
            for index, weights in enumerate(ensemble)
            for name, values in weights.items()
        }
        save_file(arrays, path)


@dataclass(frozen=True, kw_only=True)
class AssociationConfig:
    """Parameters for merging face clusters and speaker clusters into people.

    Attributes:
        min_speaker_similarity: The mean cosine similarity within an initial speaker cluster. It is
            high, because association can merge clusters but cannot split one.
        groups_per_merge: One round merges one pair for each this many groups.
        batch_size: The number of clusters that are added at a time, in order of first appearance.
        max_retained_groups: The number of earlier groups, those with the most speech, with which a
            batch is compared. With `batch_size`, it keeps the cost linear in the video's length.
        min_shared_voice_seconds: The visible speech that a face needs to claim part of a voice.
    """

    min_speaker_similarity: float = 0.62
    groups_per_merge: int = 8
    batch_size: int = 64
    max_retained_groups: int = 96
    min_shared_voice_seconds: float = 1.0


@dataclass(frozen=True, kw_only=True)
class ActivityConfig:
    """Parameters for running an activity network.

    Attributes:
        block_steps: The number of steps that are predicted together, for their candidates only.
        candidates_per_segment: The number of most similar voices that a segment makes candidates.
        max_pause_timesteps: The distance from detected speech beyond which nobody speaks.
        min_turn_steps: The shortest run of one speaker, an odd number: about one syllable.
        continuation_steps: How far a turn extends into a pause while its speaker's lips move.
        min_lip_probability: The probability from the ASD models above which lips are moving.
    """

    block_steps: int = 250
    candidates_per_segment: int = 3
    max_pause_timesteps: int = 12
    min_turn_steps: int = 3
    continuation_steps: int = 5
    min_lip_probability: float = 0.7


@dataclass(frozen=True, kw_only=True)
class FusionConfig:
    """The configs of all fusion stages."""

    association: AssociationConfig = AssociationConfig()
    activity: ActivityConfig = ActivityConfig()


DEFAULT_FUSION_CONFIG = FusionConfig()
