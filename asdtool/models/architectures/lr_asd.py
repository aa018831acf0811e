"""LR-ASD (Liao et al., 2025, section 3), and its clip classifier (section 4.8.2)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from asdtool.models.architectures.layers import (
    NORM_EPSILON,
    NORM_MOMENTUM,
    ConvUnit,
    SpatialPool,
    get_conv_units,
    standardize_crops,
)
from asdtool.models.metadata import ArchitectureConfig

LR_ASD_MFCC_COUNT = 13  # the audio encoder ignores any further coefficients
_PIXEL_MEAN = 0.4161
_PIXEL_STD = 0.1688


def _build_encoder_block(
    in_channels: int, out_channels: int, is_visual: bool, stride: int = 1
) -> nn.Sequential:
    """Build two convolutions within an image or an MFCC frame, followed by two along time."""
    return nn.Sequential(
        ConvUnit(in_channels, out_channels // 2, (1, 5 if is_visual else 1, 5), stride),
        ConvUnit(out_channels // 2, out_channels, (1, 3 if is_visual else 1, 3)),
        ConvUnit(out_channels, out_channels, (5, 1, 1)),
        ConvUnit(out_channels, out_channels, (3, 1, 1)),
    )


class VisualEncoder(nn.Module):
    """Maps grayscale crops (batch, timesteps, side, side), 0 to 255, to (batch, timesteps, dim)."""

    def __init__(self, widths: tuple[int, ...], should_standardize: bool) -> None:
        super().__init__()
        self.should_standardize = should_standardize
        self.blocks = nn.ModuleList(
            _build_encoder_block(
                in_channels, out_channels, is_visual=True, stride=2 if in_channels == 1 else 1
            )
            for in_channels, out_channels in pairwise((1, *widths))
        )
        self.pool = SpatialPool()
        # Three quarters of the first temporal kernels start with zero sum, so they respond only to
        # motion. With random kernels, a small training set stays at chance level for many epochs.
        motion_kernels = get_conv_units(self)[2].conv.weight.data[widths[0] // 4 :]
        motion_kernels -= motion_kernels.mean(dim=2, keepdim=True)

    def forward(self, crops: Tensor) -> Tensor:
        if self.should_standardize:
            x = standardize_crops(crops)
        else:
            x = (crops / 255 - _PIXEL_MEAN) / _PIXEL_STD
        x = x.unsqueeze(1)
        for index, block in enumerate(self.blocks):
            x = block(self.pool(x) if index else x)
        return x.amax(dim=(3, 4)).transpose(1, 2)


class AudioEncoder(nn.Module):
    """Maps MFCCs (batch, 4 × timesteps, 13 or more) to embeddings (batch, timesteps, dim)."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            _build_encoder_block(in_channels, out_channels, is_visual=False)
            for in_channels, out_channels in pairwise((1, *widths))
        )
        self.pool = nn.MaxPool3d((3, 1, 1), (2, 1, 1), (1, 0, 0))

    def forward(self, mfcc: Tensor) -> Tensor:
        x = mfcc[:, None, :, None, :LR_ASD_MFCC_COUNT]
        for index, block in enumerate(self.blocks):
            x = block(self.pool(x) if index else x)
        return x.mean(dim=(3, 4)).transpose(1, 2)


class _ChannelAttention(nn.Module):
    """Scales each channel of (batch, timesteps, dim) by a gate computed from all channels."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.linear = nn.Linear(dim, dim, bias=False)
        self.norm = nn.BatchNorm1d(dim, NORM_EPSILON, NORM_MOMENTUM)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.norm(self.linear(x).flatten(0, 1)).sigmoid().view_as(x)


class Detector(nn.Module):
    """Fusion and a GRU: maps (batch, timesteps, input_dim) to (batch, timesteps, output_dim)."""

    def __init__(self, input_dim: int, output_dim: int, bidirectional: bool) -> None:
        super().__init__()
        self.fusion = _ChannelAttention(input_dim)
        self.dropout = nn.Dropout(0.5)
        hidden_dim = output_dim // 2 if bidirectional else output_dim
        self.gru = nn.GRU(input_dim, hidden_dim, batch_first=True, bidirectional=bidirectional)
        self.gate = _ChannelAttention(output_dim)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.gate(self.gru(self.dropout(self.fusion(embeddings)))[0])


class LRASD(nn.Module):
    """Maps crops and MFCCs to audio-visual and visual-only logits, each (batch, timesteps, 2).

    The inputs are those of `VisualEncoder` and `AudioEncoder`. Class 1 is speaking.
    """

    def __init__(self, config: ArchitectureConfig) -> None:
        super().__init__()
        self.shape = config
        dim = config.widths[-1]
        self.visual = VisualEncoder(config.widths, config.standardise)
        self.audio = AudioEncoder(config.widths) if config.audio else None
        self.detector = Detector(2 * dim if config.audio else dim, dim, config.bidirectional)
        self.head = nn.Linear(dim, 2)
        self.visual_head = nn.Linear(dim, 2)

    def forward(self, crops: Tensor, mfcc: Tensor) -> tuple[Tensor, Tensor]:
        return self.classify_embeddings(self.visual(crops), mfcc)

    def classify_embeddings(self, visual_embeddings: Tensor, mfcc: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of `forward`, given `visual_embeddings` (batch, timesteps, dim)."""
        embeddings = visual_embeddings
        if self.audio is not None:
            embeddings = torch.cat([self.audio(mfcc), visual_embeddings], dim=2)
        return self.head(self.detector(embeddings)), self.visual_head(visual_embeddings)


class ClipClassifier(nn.Module):
    """Maps grayscale crops (batch, timesteps, side, side), 0 to 255, to logits (batch, classes)."""

    def __init__(self, config: ArchitectureConfig, class_count: int) -> None:
        super().__init__()
        dim = config.widths[-1]
        self.visual = VisualEncoder(config.widths, config.standardise)
        self.detector = Detector(dim, dim, config.bidirectional)
        self.head = nn.Linear(dim, class_count)

    def forward(self, crops: Tensor) -> Tensor:
        return self.head(self.detector(self.visual(crops)).mean(dim=1))
