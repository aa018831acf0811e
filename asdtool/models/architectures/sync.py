"""The audio-video sync model: lip and audio embeddings that are similar when synchronized."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from asdtool.models.architectures.layers import ConvUnit, SpatialPool, standardize_crops
from asdtool.models.metadata import MFCC_COEFFICIENT_COUNT, ArchitectureConfig, CheckpointMetadata
from asdtool.timebase import MFCC_FRAMES_PER_TIMESTEP

SYNC_INPUT_SIZE = 56  # the side of the mouth crop, in pixels
LIP_FEATURE_DIM = 128
_EMBEDDING_DIM = 32
SYNC_METADATA = CheckpointMetadata(
    "sync", ArchitectureConfig((_EMBEDDING_DIM,), SYNC_INPUT_SIZE), "mouth"
)
_LIP_ROWS, _LIP_COLUMNS = slice(11, 51), slice(8, 48)  # within the mouth crop
_MIN_LOG_ENERGY = 6.0  # digital silence would otherwise be an extreme outlier


class _TemporalEncoder(nn.Module):
    """Maps (batch, in_channels, timesteps) to unit vectors (batch, timesteps, 32).

    Its receptive field has a radius of seven timesteps.
    """

    def __init__(self, in_channels: int, hidden_channels: int = 96) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout(0.1),
            *_build_temporal_block(in_channels, hidden_channels, 3),
            *_build_temporal_block(hidden_channels, hidden_channels, 3),
            nn.Conv1d(hidden_channels, _EMBEDDING_DIM, 3, padding=1),
            nn.BatchNorm1d(_EMBEDDING_DIM, affine=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        # Subtract the local mean, which encodes the speaker's identity and not the speech content.
        high_passed = x - functional.avg_pool1d(x, 9, 1, 4, count_include_pad=False)
        return functional.normalize(self.layers(high_passed), dim=1).transpose(1, 2)


def _build_temporal_block(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> list[nn.Module]:
    padding = (kernel_size - stride + 1) // 2
    convolution = nn.Conv1d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return [convolution, nn.BatchNorm1d(out_channels), nn.ReLU()]


class LipEncoder(nn.Module):
    """Maps crops (batch, timesteps, 56, 56), 0 to 255, to unit vectors (batch, timesteps, 32)."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            ConvUnit(3, 16, (1, 5, 5), stride=2),
            ConvUnit(16, 32, (1, 3, 3), stride=2),
            ConvUnit(32, 32, (3, 1, 1)),
            ConvUnit(32, 48, (1, 3, 3)),
            SpatialPool(),
            ConvUnit(48, 64, (1, 3, 3)),
        )
        self.in_time = _TemporalEncoder(LIP_FEATURE_DIM)

    def forward(self, crops: Tensor) -> Tensor:
        return self.in_time(self.extract_features(crops))

    def extract_features(self, crops: Tensor) -> Tensor:
        """Return the input of the temporal encoder: (batch, LIP_FEATURE_DIM, timesteps)."""
        x = standardize_crops(crops[:, :, _LIP_ROWS, _LIP_COLUMNS])
        previous = torch.cat([x[:, :1], x[:, :-1]], dim=1)
        following = torch.cat([x[:, 1:], x[:, -1:]], dim=1)
        x = self.layers(torch.stack([x, 3 * (x - previous), 3 * (following - x)], dim=1))
        return torch.cat([x.amax(dim=(3, 4)), 2 * x.mean(dim=(3, 4))], dim=1)


class SyncAudioEncoder(nn.Module):
    """Maps MFCCs (batch, 4 × timesteps, 26) to unit vectors (batch, timesteps, 32)."""

    def __init__(self) -> None:
        super().__init__()
        stride = MFCC_FRAMES_PER_TIMESTEP
        self.layers = nn.Sequential(
            nn.BatchNorm1d(MFCC_COEFFICIENT_COUNT),
            *_build_temporal_block(MFCC_COEFFICIENT_COUNT, 64, 5),
            *_build_temporal_block(64, 96, 2 * stride, stride),
        )
        self.in_time = _TemporalEncoder(96)

    def forward(self, mfcc: Tensor) -> Tensor:
        log_energy = mfcc[:, :, :1].clamp(min=_MIN_LOG_ENERGY)
        x = torch.cat([log_energy, mfcc[:, :, 1:]], dim=2)
        return self.in_time(self.layers(x.transpose(1, 2)))


class SyncNet(nn.Module):
    """The two encoders of the sync model, which are called separately."""

    def __init__(self) -> None:
        super().__init__()
        self.visual = LipEncoder()
        self.audio = SyncAudioEncoder()
