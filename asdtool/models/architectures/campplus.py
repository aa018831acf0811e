"""CAM++ (Wang et al., 2023), a speaker embedding network.

Submodule names match the keys of the pretrained checkpoint. Its 1D convolutions are expressed as 2D
convolutions on (batch, channels, 1, steps), which OpenVINO loads in half the time.
"""

from collections import OrderedDict
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from asdtool.models.metadata import FBANK_BIN_COUNT, SPEAKER_EMBEDDING_DIM

_FRONT_END_CHANNELS = 32
_BOTTLENECK_CHANNELS = 128
_GROWTH_RATE = 32
_DENSE_BLOCKS = ((12, 1), (24, 2), (16, 2))  # (layer count, dilation)
_SEGMENT_STEPS = 100  # the length of the local context; one step is two filter bank frames


def _build_sequential(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def _build_norm_relu(channels: int) -> nn.Sequential:
    return _build_sequential(batchnorm=nn.BatchNorm2d(channels), relu=nn.ReLU())


def _build_front_end_conv(in_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Conv2d:
    """Build a convolution on (batch, channels, frequency, time) that strides only in frequency."""
    return nn.Conv2d(
        in_channels, _FRONT_END_CHANNELS, kernel_size, (stride, 1), kernel_size // 2, bias=False
    )


def _build_temporal_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    padding = (0, kernel_size // 2 * dilation)
    return nn.Conv2d(
        in_channels, out_channels, (1, kernel_size), (1, stride), padding, (1, dilation), bias=False
    )


class _ResidualBlock(nn.Module):
    def __init__(self, stride: int) -> None:
        super().__init__()
        channels = _FRONT_END_CHANNELS
        self.conv1 = _build_front_end_conv(channels, stride=stride)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = _build_front_end_conv(channels)
        self.bn2 = nn.BatchNorm2d(channels)
        projection = _build_front_end_conv(channels, 1, stride), nn.BatchNorm2d(channels)
        self.shortcut = nn.Sequential(*projection if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.shortcut(x)).relu()


class _ContextAwareMask(nn.Module):
    """A convolution whose output is gated by the global and segment-level means of its input."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        channels = _BOTTLENECK_CHANNELS
        self.linear_local = _build_temporal_conv(channels, _GROWTH_RATE, 3, dilation=dilation)
        self.linear1 = nn.Conv2d(channels, channels // 2, 1)
        self.linear2 = nn.Conv2d(channels // 2, _GROWTH_RATE, 1)

    def forward(self, x: Tensor) -> Tensor:
        global_mean, step_count = x.mean(dim=(2, 3), keepdim=True), x.shape[3]
        local_mean = global_mean
        if step_count > _SEGMENT_STEPS:
            segment_means = functional.avg_pool2d(x, (1, _SEGMENT_STEPS), ceil_mode=True)
            local_mean = segment_means.repeat_interleave(_SEGMENT_STEPS, dim=3)[..., :step_count]
        features = self.linear_local(x)
        return features * self.linear2(self.linear1(global_mean + local_mean).relu()).sigmoid()


class _DenseLayer(nn.Module):
    def __init__(self, in_channels: int, dilation: int) -> None:
        super().__init__()
        self.nonlinear1 = _build_norm_relu(in_channels)
        self.linear1 = _build_temporal_conv(in_channels, _BOTTLENECK_CHANNELS)
        self.nonlinear2 = _build_norm_relu(_BOTTLENECK_CHANNELS)
        self.cam_layer = _ContextAwareMask(dilation)

    def forward(self, x: Tensor) -> Tensor:
        new_features = self.cam_layer(self.nonlinear2(self.linear1(self.nonlinear1(x))))
        return torch.cat([x, new_features], dim=1)


class _StatisticsPooling(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.mean(dim=3, keepdim=True), x.std(dim=3, keepdim=True)], dim=1)


class CamPlusPlus(nn.Module):
    """Maps mean-normalized log filter banks (batch, frames, 80) to embeddings (batch, 192).

    Args:
        path: The pretrained checkpoint.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.head = _build_sequential(
            conv1=_build_front_end_conv(1),
            bn1=nn.BatchNorm2d(_FRONT_END_CHANNELS),
            relu1=nn.ReLU(),
            layer1=nn.Sequential(_ResidualBlock(2), _ResidualBlock(1)),
            layer2=nn.Sequential(_ResidualBlock(2), _ResidualBlock(1)),
            conv2=_build_front_end_conv(_FRONT_END_CHANNELS, stride=2),
            bn2=nn.BatchNorm2d(_FRONT_END_CHANNELS),
            relu2=nn.ReLU(),
        )
        channels = _BOTTLENECK_CHANNELS
        tdnn = _build_temporal_conv(_FRONT_END_CHANNELS * FBANK_BIN_COUNT // 8, channels, 5, 2)
        layers: dict[str, nn.Module] = {
            "tdnn": _build_sequential(linear=tdnn, nonlinear=_build_norm_relu(channels))
        }
        for block_number, (layer_count, dilation) in enumerate(_DENSE_BLOCKS, start=1):
            dense_layers = {
                f"tdnnd{index + 1}": _DenseLayer(channels + index * _GROWTH_RATE, dilation)
                for index in range(layer_count)
            }
            layers[f"block{block_number}"] = _build_sequential(**dense_layers)
            block_channels = channels + layer_count * _GROWTH_RATE
            channels = block_channels // 2
            layers[f"transit{block_number}"] = _build_sequential(
                nonlinear=_build_norm_relu(block_channels),
                linear=_build_temporal_conv(block_channels, channels),
            )
        embedding_norm = nn.BatchNorm2d(SPEAKER_EMBEDDING_DIM, affine=False)
        self.xvector = _build_sequential(
            **layers,
            out_nonlinear=_build_norm_relu(channels),
            statistics=_StatisticsPooling(),
            dense=_build_sequential(
                linear=_build_temporal_conv(2 * channels, SPEAKER_EMBEDDING_DIM),
                nonlinear=_build_sequential(batchnorm=embedding_norm),
            ),
        )
        state = torch.load(path, map_location="cpu", weights_only=True)
        self.load_state_dict(
            {name: value[:, :, None] if value.ndim == 3 else value for name, value in state.items()}
        )

    def forward(self, filter_banks: Tensor) -> Tensor:
        feature_map = self.head(filter_banks.transpose(1, 2).unsqueeze(1))
        return self.xvector(feature_map.flatten(1, 2).unsqueeze(2)).flatten(1)
