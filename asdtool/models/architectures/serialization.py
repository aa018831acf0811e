"""Building, loading and saving networks. Loading a checkpoint never executes code from it."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from asdtool.errors import ModelError
from asdtool.models.architectures.frame_detector import FrameDetector
from asdtool.models.architectures.lr_asd import LRASD, ClipClassifier
from asdtool.models.architectures.sync import SyncNet
from asdtool.models.metadata import CheckpointMetadata, is_safetensors, read_metadata
from asdtool.utils.files import write_atomically

_LEGACY_MAGIC = bytes.fromhex("80028a0a6cfc9c46f9206aa85019")  # `torch.save` before torch 1.6


def _rename_block(match: re.Match[str]) -> str:
    return f"{match[1]}.blocks.{int(match[2]) - 1}"


def _rename_conv_unit(match: re.Match[str]) -> str:
    """Number a block's two spatial ("s" or "m") and two temporal ("t") units from 0 to 3."""
    unit_index = int(match[3]) - 1 + (2 if match[1] == "t" else 0)
    return f".{unit_index}.{'norm' if match[2] else 'conv'}."


# Substitutions from the keys of LR-ASD's original checkpoints to those of `LRASD`, in order.
_KEY_SUBSTITUTIONS = (
    (r"^module\.", ""),
    (r"^model\.(visual|audio)Encoder\.block(\d)", _rename_block),
    (r"\.([smt])_(norm_)?([12])\.", _rename_conv_unit),
    (r"^model\.fusion", "detector.fusion"),
    (r"^model\.detector\.attention", "detector.gate"),
    (r"\.attention\.", ".linear."),
    (r"\.bn\.", ".norm."),
    (r"^model\.detector\.gru_forward\.(.*)", r"detector.gru.\1"),
    (r"^model\.detector\.gru_backward\.(.*)", r"detector.gru.\1_reverse"),
    (r"^lossAV\.FC", "head"),
    (r"^lossV\.FC", "visual_head"),
)


def build_network(metadata: CheckpointMetadata) -> Any:
    """Return a randomly initialized network with the architecture that `metadata` describes."""
    match metadata.kind:
        case "lr-asd":
            return LRASD(metadata.shape)
        case "sync":
            return SyncNet()
        case "frames":
            image_count = 2 if metadata.details["motion"] == "stacked" else 1
            return FrameDetector(image_count, metadata.shape.widths[-1])
        case "classify":
            return ClipClassifier(metadata.shape, len(metadata.details["classes"]))
    raise ModelError(f"Networks of the kind {metadata.kind!r} need a newer asdtool.")


def load_network(path: Path) -> Any:
    """Return the network in the asdtool or LR-ASD checkpoint at `path`, in evaluation mode.

    Raises:
        ModelError: The file is not such a checkpoint, or its weights do not match its metadata.
    """
    network = build_network(read_metadata(path))
    try:
        if is_safetensors(path):
            state = load_file(path)
        else:
            original_state = torch.load(path, map_location="cpu", weights_only=True)
            state = convert_lr_asd_state_dict(original_state)
    except Exception as error:  # unpickling an arbitrary file can raise any exception
        if _is_legacy_format(path):
            raise ModelError(
                f"{path}: this torch cannot safely load a file in the format from before "
                "torch 1.6. If you trust it, load it and save it again with torch.save."
            ) from error
        raise ModelError(f"{path}: not an asdtool (.safetensors) or LR-ASD checkpoint.") from error
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise ModelError(f"{path}: the weights belong to a different architecture.") from error
    return network.eval()


def save_network(network: nn.Module, metadata: CheckpointMetadata, path: Path) -> None:
    """Write the weights of `network` and its `metadata` atomically to the safetensors `path`."""
    state = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(state, metadata.to_safetensors_metadata()))


def convert_lr_asd_state_dict(original_state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the keys and tensor layouts of LR-ASD's original checkpoints to those of `LRASD`."""
    state = {}
    for name, tensor in original_state.items():
        for pattern, replacement in _KEY_SUBSTITUTIONS:
            name = re.sub(pattern, replacement, name)
        if tensor.ndim == 4:  # audio kernels: (coefficient, time) becomes (time, 1, coefficient)
            tensor = tensor.transpose(2, 3).unsqueeze(3)
        elif tensor.ndim == 3:  # a 1×1 convolution is a linear layer
            tensor = tensor.squeeze(2)
        state[name] = tensor
    return state


def _is_legacy_format(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LEGACY_MAGIC)) == _LEGACY_MAGIC
