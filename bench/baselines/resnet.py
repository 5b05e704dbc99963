"""The layers of a pretrained ResNet, with weights from the Hugging Face hub."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

PIXEL_MEANS = 255 * np.float32([0.485, 0.456, 0.406])
PIXEL_STDS = 255 * np.float32([0.229, 0.224, 0.225])


class Convolution(NamedTuple):
    """A convolution with "same" padding, into which its batch normalization is folded."""

    kernel: np.ndarray
    bias: np.ndarray
    stride: int


@cache
def _load_weights(name: str) -> dict[str, np.ndarray]:
    repository = f"timm/resnet{name.removeprefix('ResNet-')}.a1_in1k"
    return load_file(hf_hub_download(repository, "model.safetensors"))


def build_resnet[Layer](
    name: str, build_layer: Callable[[Convolution], Layer]
) -> tuple[Layer, list[tuple[list[Layer], Layer | None]]]:
    """Return the stem of "ResNet-18" or "ResNet-50", and each block's branch and shortcut."""
    weights = _load_weights(name)

    def read_layer(convolution: str, norm: str, stride: int) -> Layer:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        kernel = weights[f"{convolution}.weight"] * gain[:, None, None, None]
        return build_layer(Convolution(kernel, bias, stride))

    blocks = []
    for block in sorted({".".join(key.split(".")[:2]) for key in weights if "layer" in key}):
        depth = 3 if f"{block}.conv3.weight" in weights else 2
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        branch = [
            read_layer(f"{block}.conv{i}", f"{block}.bn{i}", stride if i == depth - 1 else 1)
            for i in range(1, depth + 1)
        ]
        shortcut = None
        if f"{block}.downsample.0.weight" in weights:
            shortcut = read_layer(f"{block}.downsample.0", f"{block}.downsample.1", stride)
        blocks.append((branch, shortcut))
    return read_layer("conv1", "bn1", 2), blocks
