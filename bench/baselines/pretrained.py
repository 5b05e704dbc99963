"""Frozen pretrained networks at 224x224 pixels, with weights from the Hugging Face hub."""

# mypy: disable-error-code="import-not-found"

import os
from functools import cache

import torch
import torch.nn.functional as F
lazy from transformers import AutoModel

from .batching import Network
from .resnet import PIXEL_MEANS, PIXEL_STDS, Convolution, build_resnet

# The compiler then packs the weights once for oneDNN, and fuses the ReLUs and sums.
os.environ["TORCHINDUCTOR_FREEZING"] = "1"

_MEAN = torch.tensor(PIXEL_MEANS)[:, None, None]
_STD = torch.tensor(PIXEL_STDS)[:, None, None]


@cache
def load_pretrained(name: str, dtype: torch.dtype = torch.float32) -> Network:
    """Load "ResNet-18", "ResNet-50" or "DINOv2-small" as a resizing feature extractor."""
    if name == "DINOv2-small":
        backbone = _load_dinov2("facebook/dinov2-small", dtype)
    else:
        backbone = _load_resnet(name, dtype)
        # Compilation does not speed up DINOv2.
        backbone = torch.compile(backbone, isolate_recompiles=True)  # type: ignore[call-overload]

    def forward(images: torch.Tensor) -> torch.Tensor:
        x = images.expand(-1, -1, -1, 3).permute(0, 3, 1, 2)
        x = x.contiguous(memory_format=torch.channels_last)
        x = F.interpolate(x, (224, 224), mode="bilinear", antialias=True)
        return backbone(x.sub(_MEAN).div_(_STD).to(dtype))

    return forward


def _load_dinov2(repository: str, dtype: torch.dtype) -> Network:
    """Output the class token and the mean patch token, as in the authors' linear probe."""
    model = AutoModel.from_pretrained(repository).eval().to(dtype)

    def forward(x: torch.Tensor) -> torch.Tensor:
        tokens = model(pixel_values=x).last_hidden_state.float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    return forward


def _load_resnet(name: str, dtype: torch.dtype) -> Network:
    def build_layer(layer: Convolution) -> Network:
        n_out, n_in, size, _ = layer.kernel.shape
        module = torch.nn.Conv2d(n_in, n_out, size, layer.stride, size // 2).requires_grad_(False)
        module.load_state_dict(
            {"weight": torch.tensor(layer.kernel), "bias": torch.tensor(layer.bias)}
        )
        module.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return module

    stem, blocks = build_resnet(name, build_layer)

    def forward(x: torch.Tensor) -> torch.Tensor:
        x = F.max_pool2d(stem(x), 3, 2, 1).relu_()
        for branch, shortcut in blocks:
            residual = x
            for layer in branch[:-1]:
                residual = layer(residual).relu_()
            x = branch[-1](residual).add_(shortcut(x) if shortcut else x).relu_()
        return x.mean((2, 3), dtype=torch.float32)

    return forward
