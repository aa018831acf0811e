"""The visual-only detector of Stefanov et al. (2020): ResNet-18 and two fully connected layers."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from asdtool.utils.environment import import_extra

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_RESNET_FEATURE_DIM = 512


class FrameEncoder(nn.Module):
    """Maps BGR images (batch, side, side, 3 × image_count), 0 to 255, to (batch, embedding_dim)."""

    def __init__(self, image_count: int, embedding_dim: int) -> None:
        super().__init__()
        self.image_count = image_count
        timm = import_extra("timm", "audit")
        self.resnet = timm.create_model("resnet18", num_classes=0, in_chans=3 * image_count)
        self.hidden = nn.Sequential(nn.Linear(_RESNET_FEATURE_DIM, embedding_dim), nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        mean, std = images.new_tensor(_IMAGENET_MEAN), images.new_tensor(_IMAGENET_STD)
        normalized = [(bgr.flip(3) / 255 - mean) / std for bgr in images.split(3, dim=3)]
        return self.hidden(self.resnet(torch.cat(normalized, dim=3).permute(0, 3, 1, 2)))

    def load_imagenet_weights(self, path: Path) -> None:
        """Load ResNet-18 from `path`, and divide its first kernel among the stacked images."""
        state = {name: value for name, value in load_file(path).items() if "fc." not in name}
        repeated_kernel = state["conv1.weight"].repeat(1, self.image_count, 1, 1)
        state["conv1.weight"] = repeated_kernel / self.image_count
        self.resnet.load_state_dict(state)


class FrameDetector(nn.Module):
    """Maps the input of `FrameEncoder` to logits (batch, 2). Class 1 is speaking."""

    def __init__(self, image_count: int, embedding_dim: int) -> None:
        super().__init__()
        self.visual = FrameEncoder(image_count, embedding_dim)
        self.visual_head = nn.Linear(embedding_dim, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.visual_head(self.visual(images))
