"""Splitting a checkpoint into submodules that a backend runs separately, and counting FLOPs."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export
from torch.utils.flop_counter import FlopCounterMode

from asdtool.models.architectures.campplus import CamPlusPlus
from asdtool.models.architectures.frame_detector import FrameDetector
from asdtool.models.architectures.layers import get_conv_units
from asdtool.models.architectures.lr_asd import LR_ASD_MFCC_COUNT
from asdtool.models.architectures.mtcnn import MtcnnStage
from asdtool.models.architectures.serialization import load_network
from asdtool.models.metadata import (
    FBANK_BIN_COUNT,
    MFCC_COEFFICIENT_COUNT,
    CheckpointMetadata,
    read_metadata,
)
from asdtool.timebase import MFCC_FRAMES_PER_TIMESTEP

_EXAMPLE_TIMESTEPS = 4
_FACES_PER_FRAME = 3  # the LR-ASD paper's convention for counting FLOPs


def _infer_fake_quantize_outputs(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


# torch has no meta kernels for these operators, so an export would throw and catch a C++
# exception, which crashes under Wine.
for _granularity in ("tensor", "channel"):
    torch.library.register_fake(
        f"aten::fake_quantize_per_{_granularity}_affine_cachemask",
        _infer_fake_quantize_outputs,
        allow_override=True,
    )


@dataclass(frozen=True)
class Submodule:
    """A network with a single input, in evaluation mode.

    Attributes:
        module: The network.
        input_shape: The shape of its input, with -1 for each dynamic dimension.
        example_size: The size of the dynamic dimensions during export.
    """

    module: nn.Module
    input_shape: tuple[int, ...]
    example_size: int = _EXAMPLE_TIMESTEPS

    def __post_init__(self) -> None:
        self.module.eval()

    def export_program(self) -> ExportedProgram:
        """Return the network's graph for a backend to compile.

        Any size that `forward` reads is fixed at the example's, and the backend makes the others
        dynamic. A GRU reads sizes to create its initial state, so only a recurrent network gets
        the slower symbolic export.
        """
        example = torch.ones([self.example_size if size < 0 else size for size in self.input_shape])
        is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.module.modules())
        dims = [Dim.AUTO if size < 0 else Dim.STATIC for size in self.input_shape]
        return export(self.module, (example,), dynamic_shapes=(dims,) if is_recurrent else None)


class _SpeakingLogit(nn.Module):
    """Applies `layers`, and reduces their two class logits to one logit of speaking."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        logits = self.layers(x)
        return logits[..., 1] - logits[..., 0]


def build_submodule(
    name: str, path: Path, metadata: CheckpointMetadata | None = None, is_int8: bool = False
) -> Submodule:
    """Load one submodule of a checkpoint for inference.

    Args:
        name: "visual", "audio", "head" or "visual_head" for a scorer or the sync model, "voice" for
            CAM++, or "mtcnn" for one stage of MTCNN.
        path: The checkpoint.
        metadata: Overrides the input size and activation ranges that the file stores.
        is_int8: Whether to quantize the visual encoder with the activation ranges.
    """
    if name == "voice":
        # The exported graph is exact for up to 200 filter bank frames: one local context segment.
        return Submodule(CamPlusPlus(path), (1, -1, FBANK_BIN_COUNT), example_size=100)
    if name == "mtcnn":
        side = {"pnet": -1, "rnet": 24, "onet": 48}[path.stem]
        return Submodule(MtcnnStage(path), (-1, side, side, 3), example_size=24)
    network, metadata = load_network(path), metadata or read_metadata(path)
    side = metadata.shape.input_size
    if isinstance(network, FrameDetector):
        if name == "visual":
            return Submodule(network.visual, (-1, side, side, 3 * network.visual.image_count))
        head = network.visual_head
        return Submodule(_SpeakingLogit(head), (-1, -1, head.in_features))
    units = get_conv_units(network.visual)
    ranges = metadata.ranges if is_int8 and metadata.ranges else [0.0] * len(units)
    for unit, (input_range, output_range) in zip(units, pairwise([*ranges, 0]), strict=True):
        unit.freeze(bool(input_range), output_range)
    match name:
        case "visual":
            return Submodule(network.visual, (1, -1, side, side))
        case "audio":
            example_size = _EXAMPLE_TIMESTEPS * MFCC_FRAMES_PER_TIMESTEP
            return Submodule(network.audio, (1, -1, MFCC_COEFFICIENT_COUNT), example_size)
        case "head":
            input_dim = network.detector.gru.input_size
            return Submodule(_SpeakingLogit(network.detector, network.head), (-1, -1, input_dim))
        case "visual_head":
            input_dim = network.visual_head.in_features
            return Submodule(_SpeakingLogit(network.visual_head), (-1, input_dim))
    raise ValueError(f"Unknown submodule {name!r}.")


def count_parameters_and_flops(path: Path, metadata: CheckpointMetadata) -> dict[str, int]:
    """Return the "parameters" and "flops" of the checkpoint at `path`, at `metadata`'s input size.

    As in the LR-ASD paper, FLOPs are the multiply-adds for one frame with three faces.
    """
    network, side = load_network(path), metadata.shape.input_size
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        if metadata.kind == "frames":
            network(torch.zeros(_FACES_PER_FRAME, side, side, 3 * network.visual.image_count))
        else:
            network(
                torch.zeros(_FACES_PER_FRAME, 1, side, side),
                torch.zeros(_FACES_PER_FRAME, MFCC_FRAMES_PER_TIMESTEP, LR_ASD_MFCC_COUNT),
            )
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    return {"parameters": parameter_count, "flops": counter.get_total_flops() // 2}
