"""Saliency maps of a network's visual head: guided backpropagation and Grad-CAM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from asdtool.asd.crops import resize_crops
from asdtool.audit.pose import compute_side_masks
from asdtool.models.architectures.layers import ConvUnit, get_conv_units
from asdtool.models.architectures.serialization import load_network
from asdtool.models.checkpoints import Checkpoint
from asdtool.models.metadata import CONTEXT_TIMESTEPS, CheckpointMetadata
from asdtool.training.examples import CachedExample
from asdtool.training.sampling import FrameSet
from asdtool.training.tasks.base import to_speaking_logits


@dataclass(frozen=True, eq=False)
class SaliencyMaps:
    """The saliency of one face for the class "speaking".

    Attributes:
        caption: The face's label and yaw.
        image: The network's input: (side, side) greyscale, or (side, side, 3) RGB.
        guided_backprop: (side, side) values from 0 to 1.
        grad_cam: (side, side) values from 0 to 1.
    """

    caption: str
    image: np.ndarray
    guided_backprop: np.ndarray
    grad_cam: np.ndarray


def compute_saliency_maps(
    checkpoint: Checkpoint, examples: Sequence[CachedExample]
) -> list[SaliencyMaps]:
    """Return the maps of the speaking and the silent face with the median yaw on each side."""
    network, frames = load_network(checkpoint.path), FrameSet.from_examples(examples)
    labels = frames.labels
    yaw = frames.gather_values([example.load_array("yaw") for example in examples])
    maps = []
    for side_mask in compute_side_masks(yaw).values():
        for class_name, class_mask in (("speaking", labels), ("silent", ~labels)):
            indices = np.flatnonzero(side_mask & class_mask)
            if len(indices):
                index = indices[np.argsort(yaw[indices])[len(indices) // 2]]
                images = _compute_frame_saliency(
                    network, checkpoint.metadata, frames[index : index + 1]
                )
                maps.append(SaliencyMaps(f"{class_name}, yaw {yaw[index]:+.0f}°", *images))
    return maps


def _compute_frame_saliency(
    network: Any, metadata: CheckpointMetadata, frame: FrameSet
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the input image, the guided backpropagation map and the Grad-CAM map of one frame."""
    ((example_index, timestep),) = frame.indices
    example, side = frame.examples[example_index], metadata.shape.input_size
    if motion := metadata.details.get("motion"):  # a frame detector
        inputs = frame.read_inputs(motion)
        image, last_layer = inputs[0, :, :, 2::-1], network.visual.resnet.layer4
        logit_index = 0
    else:
        timesteps = timestep + np.arange(-CONTEXT_TIMESTEPS, CONTEXT_TIMESTEPS + 1)
        crops = example.read_crops(timesteps.clip(0, len(example.targets) - 1))
        inputs = resize_crops(crops, side)[None]
        image, last_layer = inputs[0, CONTEXT_TIMESTEPS], get_conv_units(network.visual)[-1]
        logit_index = CONTEXT_TIMESTEPS
    pixels = torch.tensor(inputs, dtype=torch.float32, requires_grad=True)

    def compute_logit() -> Tensor:
        class_logits = network.visual_head(network.visual(pixels))
        return to_speaking_logits(class_logits).flatten()[logit_index]

    activations: list[Tensor] = []
    with last_layer.register_forward_hook(lambda _, __, output: activations.append(output)):
        (activation_gradient,) = torch.autograd.grad(compute_logit(), activations[0])
    weighted = (activation_gradient.mean(dim=(-2, -1), keepdim=True) * activations[0]).detach()
    grad_cam = weighted.flatten(0, -3).sum(dim=0).clamp(min=0).numpy()

    hooks = [
        module.register_forward_hook(_clamp_output_gradient)
        for module in network.visual.modules()
        if isinstance(module, nn.ReLU | ConvUnit)
    ]
    (pixel_gradient,) = torch.autograd.grad(compute_logit(), pixels)
    for hook in hooks:
        hook.remove()
    guided_backprop = pixel_gradient[0].abs().sum(dim=2 if motion else 0).numpy()
    return (
        image,
        _normalize_map(guided_backprop),
        _normalize_map(cv2.resize(grad_cam, (side, side))),
    )


def _clamp_output_gradient(_: nn.Module, __: object, output: Tensor) -> None:
    output.register_hook(lambda gradient: gradient.clamp(min=0))


def _normalize_map(values: np.ndarray) -> np.ndarray:
    return (values / max(float(np.percentile(values, 99.5)), 1e-12)).clip(0, 1)
