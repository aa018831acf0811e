"""The layers that the visual, audio and sync encoders share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from asdtool.utils.environment import is_x86_64

NORM_EPSILON = 0.001
NORM_MOMENTUM = 0.01
_STD_EPSILON = 4  # in gray levels; it keeps the noise of a uniform crop from being amplified
# Without VNNI, x86 sums pairs of 8-bit products in 16 bits. Seven-bit weights cannot overflow.
_MAX_QUANTIZED_WEIGHT = 63


def _should_use_3d_kernels() -> bool:
    """OpenVINO on x86 is fastest in 3D. torch is twice as fast in 2D, and Arm has only 2D."""
    return torch.compiler.is_exporting() and is_x86_64()


class ConvUnit(nn.Module):
    """Convolution, batch norm and ReLU on (batch, channels, time, height, width).

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: (time, height, width). It spans either time or space, never both.
        stride: The spatial stride.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, int, int],
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.padding = tuple(size // 2 for size in kernel_size)
        self.conv = nn.Conv3d(in_channels, out_channels, kernel_size, bias=False)
        self.norm: nn.Module = nn.BatchNorm3d(out_channels, NORM_EPSILON, NORM_MOMENTUM)
        self._weight_scales: Tensor | None = None
        self._output_scale: float | None = None

    def freeze(self, has_int8_input: bool = False, output_range: float | None = None) -> None:
        """Fold the batch norm into the convolution for inference, and optionally quantize.

        Args:
            has_int8_input: Whether the input is quantized. If so, the weights are quantized too.
            output_range: The maximum output activation. If it is nonzero, the output is quantized.
        """
        self.conv = nn.utils.fuse_conv_bn_eval(self.conv, self.norm)  # type: ignore[arg-type]
        self.norm = nn.Identity()
        # Quantizing this output, not the next unit's input, lets pooling run in int8 too.
        self._output_scale = output_range and output_range / 255
        if has_int8_input:
            max_weights = self.conv.weight.detach().abs().amax(dim=(1, 2, 3, 4))
            self._weight_scales = max_weights.clamp(min=1e-8) / _MAX_QUANTIZED_WEIGHT
            self._weight_zero_points = torch.zeros(len(max_weights), dtype=torch.int32)

    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.conv.weight
        if self._weight_scales is not None:
            weight = torch.fake_quantize_per_channel_affine(
                weight, self._weight_scales, self._weight_zero_points, 0, -128, 127
            )
        x = functional.relu(self.norm(self._apply_convolution(x, weight)), inplace=True)
        if self._output_scale:
            return torch.fake_quantize_per_tensor_affine(x, self._output_scale, 0, 0, 255)
        return x

    def _apply_convolution(self, x: Tensor, weight: Tensor) -> Tensor:
        bias, stride, padding = self.conv.bias, self.stride, self.padding
        if _should_use_3d_kernels():
            return functional.conv3d(x, weight, bias, (1, stride, stride), padding)
        if padding[0] == 0:  # a spatial kernel
            frames = functional.conv2d(_flatten_time(x), weight[:, :, 0], bias, stride, padding[1:])
            return _restore_time(frames, len(x))
        pixels = x.flatten(3).contiguous(memory_format=torch.channels_last)
        pixels = functional.conv2d(pixels, weight[..., 0], bias, 1, (padding[0], 0))
        return pixels.unflatten(3, x.shape[3:])


class SpatialPool(nn.Module):
    """Max pooling that halves the height and width of (batch, channels, time, height, width)."""

    def forward(self, x: Tensor) -> Tensor:
        if _should_use_3d_kernels():
            return functional.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1))
        return _restore_time(functional.max_pool2d(_flatten_time(x), 3, 2, 1), len(x))


def standardize_crops(crops: Tensor) -> Tensor:
    """Give each of `crops` (batch, timesteps, height, width) zero mean and about unit variance."""
    x = crops - crops.mean(dim=(2, 3), keepdim=True)
    return x / (x.square().mean(dim=(2, 3), keepdim=True).sqrt() + _STD_EPSILON)


def get_conv_units(module: nn.Module) -> list[ConvUnit]:
    """Return every `ConvUnit` within `module`, in order of definition."""
    return [unit for unit in module.modules() if isinstance(unit, ConvUnit)]


def _flatten_time(x: Tensor) -> Tensor:
    """Return (batch × time, channels, height, width). Channels-last memory avoids a copy."""
    # OpenVINO fails on a transpose between two reshapes of dynamic length.
    if torch.compiler.is_exporting() and len(x) == 1:
        return x[0].transpose(0, 1)
    return x.permute(0, 2, 3, 4, 1).flatten(0, 1).permute(0, 3, 1, 2)


def _restore_time(frames: Tensor, batch_size: int) -> Tensor:
    """Invert `_flatten_time`."""
    if torch.compiler.is_exporting() and batch_size == 1:
        return frames.transpose(0, 1)[None]
    return frames.unflatten(0, (batch_size, -1)).transpose(1, 2)
