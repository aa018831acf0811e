"""The three stages of MTCNN (Zhang et al., 2016), for the weights that facenet-pytorch installs.

That package is never imported: it requires torchvision, which fails with some torch builds.
"""

import hashlib
from io import BytesIO
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from asdtool.errors import ModelError

# The max pooling size after each convolution, or 0. The weights determine the other layer shapes.
_POOL_SIZES = {"pnet": (2, 0, 0), "rnet": (3, 3, 0), "onet": (3, 3, 2, 0)}
_SHA256 = {
    "pnet": "a2a71925e0b9996a42f63e47efc1ca19043e69558b5c523b978d611dfae49c8f",
    "rnet": "bbb937de72efc9ef83b186c49f5f558467a1d7e3453a8ece0d71a886633f6a86",
    "onet": "165bfbe42940416ccfb977545cf0e976d5bf321f67083ae2aaaa5c764280118d",
}


def _load_verified_weights(path: Path) -> dict[str, Tensor]:
    """These files predate torch's safe format, so only content with a known digest is unpickled."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != _SHA256[path.stem]:
        raise ModelError(f"{path}: wrong checksum; reinstall facenet-pytorch 2.5.3.")
    return torch.load(BytesIO(content), map_location="cpu", weights_only=False)


class MtcnnStage(nn.Module):
    """Maps BGR images (batch, height, width, 3), 0 to 255, to face probabilities and box offsets.

    P-Net returns spatial maps. R-Net and O-Net return one value per image, and O-Net also returns
    landmarks.

    Args:
        path: pnet.pt, rnet.pt or onet.pt.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.pool_sizes = _POOL_SIZES[path.stem]
        state = _load_verified_weights(path)
        state["conv1.weight"] = state["conv1.weight"].flip(1)  # trained on RGB
        self.weights = nn.ParameterDict(
            {name.replace(".", "_"): value for name, value in state.items()}
        )
        self.output_layer_names = sorted({name.split(".")[0] for name in state if "_" in name})

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x = (images.permute(0, 3, 1, 2) - 127.5) / 128
        for layer_number, pool_size in enumerate(self.pool_sizes, start=1):
            x = self._apply_prelu(self._apply_layer(x, f"conv{layer_number}"), layer_number)
            if pool_size:
                x = functional.max_pool2d(x, pool_size, 2, ceil_mode=True)
        layer_number = len(self.pool_sizes) + 1
        if f"dense{layer_number}_weight" in self.weights:
            x = x.permute(0, 3, 2, 1).flatten(1)
            x = self._apply_prelu(self._apply_layer(x, f"dense{layer_number}"), layer_number)
        logits, *regressions = (self._apply_layer(x, name) for name in self.output_layer_names)
        return (logits[:, 1] - logits[:, 0]).sigmoid(), *regressions

    def _apply_layer(self, x: Tensor, name: str) -> Tensor:
        operation = functional.conv2d if name.startswith("conv") else functional.linear
        return operation(x, self.weights[f"{name}_weight"], self.weights[f"{name}_bias"])

    def _apply_prelu(self, x: Tensor, layer_number: int) -> Tensor:
        return functional.prelu(x, self.weights[f"prelu{layer_number}_weight"])
