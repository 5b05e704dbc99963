"""The baselines of `pcanet.ops`: each function's candidate PyTorch and NumPy implementations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view

from .batching import Network
from .hashing import pack_bits

type Baselines = dict[str, Callable[[], object]]


def _to_float_tensor(x: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(x if x.dtype.kind == "f" else x.astype(np.float32))


def build_im2col(x: np.ndarray, size: int) -> Baselines:
    shape = len(x), -1, x.shape[1] * size * size

    def copy_views() -> object:
        windows = _to_float_tensor(x).unfold(2, size, 1).unfold(3, size, 1)
        return windows.permute(0, 2, 3, 1, 4, 5).contiguous().view(shape)

    def run_numpy() -> object:
        windows = sliding_window_view(_to_float_tensor(x).numpy(), (size, size), (2, 3))
        return windows.transpose(0, 2, 3, 1, 4, 5).copy().reshape(shape)

    return {
        "views": copy_views,
        "NumPy": run_numpy,
        "unfold": lambda: F.unfold(_to_float_tensor(x), size).mT,
    }


def build_conv2d(x: np.ndarray, filters: np.ndarray) -> Baselines:
    def convolve(layout: torch.memory_format) -> object:
        maps = _to_float_tensor(x).contiguous(memory_format=layout)
        return F.conv2d(maps, torch.from_numpy(filters).to(maps.dtype), padding="same")

    return {
        "conv2d": partial(convolve, torch.contiguous_format),
        "channels last": partial(convolve, torch.channels_last),
    }


def build_binary_hash(x: np.ndarray) -> Baselines:
    def run_torch() -> object:
        return pack_bits((_to_float_tensor(x) > 0).view(torch.uint8))

    def run_numpy() -> object:
        codes = np.zeros(x[:, 0].shape, np.uint8 if x.shape[1] <= 8 else np.uint16)
        for bit in range(x.shape[1]):
            codes += codes
            codes += (x[:, bit] > 0).view(np.uint8)
        return codes

    return {"PyTorch": run_torch, "NumPy": run_numpy}


def build_block_histogram(codes: np.ndarray, n_bins: int, size: int, stride: int) -> Baselines:
    def count_codes() -> object:
        blocks = torch.from_numpy(codes).long().unfold(1, size, stride).unfold(2, size, stride)
        blocks = blocks.flatten(3)
        counts = torch.zeros((*blocks.shape[:3], n_bins), dtype=torch.int32)
        return counts.scatter_add_(3, blocks, torch.ones(1, dtype=torch.int32).expand(blocks.shape))

    return {"scatter_add": count_codes}


def _build_poolers(method: str, size: int) -> dict[str, Network]:
    if method != "spectral":
        functions: dict[str, Callable[..., torch.Tensor]] = {
            "max": F.max_pool2d,
            "mean": F.avg_pool2d,
            "lp": partial(F.lp_pool2d, norm_type=2),
        }
        pool = partial(functions[method], kernel_size=size)
        return {
            f"{method} pooling": pool,
            "channels last": lambda x: pool(x.contiguous(memory_format=torch.channels_last)),
        }

    def split_blocks(x: torch.Tensor) -> torch.Tensor:
        return x.unfold(2, size, size).unfold(3, size, size)

    def get_entries(x: torch.Tensor) -> list[torch.Tensor]:
        return [split_blocks(x)[..., i, j] for i in (0, 1) for j in (0, 1)]

    def pool_by_hypot(x: torch.Tensor) -> torch.Tensor:
        a, b, c, d = get_entries(x)
        return (torch.hypot(a + d, b - c) + torch.hypot(a - d, b + c)) / 2

    def pool_by_squares(x: torch.Tensor) -> torch.Tensor:
        a, b, c, d = get_entries(x)
        first, second = ((p * p).addcmul_(q, q).sqrt() for p, q in ((a + d, b - c), (a - d, b + c)))
        return (first + second).mul_(0.5)

    def pool_by_gram(x: torch.Tensor) -> torch.Tensor:
        matrices = split_blocks(x).contiguous()
        return torch.sqrt(torch.linalg.eigvalsh(matrices.mT @ matrices)[..., -1])

    if size == 2:
        return {"closed form, hypot": pool_by_hypot, "closed form": pool_by_squares}
    return {
        "eigvalsh": pool_by_gram,
        "matrix_norm": lambda x: torch.linalg.matrix_norm(split_blocks(x), 2),
    }


def build_pool2d(x: np.ndarray, size: int, method: str) -> Baselines:
    def forward(pool: Network) -> object:
        return pool(_to_float_tensor(x))

    return {name: partial(forward, pool) for name, pool in _build_poolers(method, size).items()}


def build_pool2d_backward(grad: np.ndarray, x: np.ndarray, size: int, method: str) -> Baselines:
    """Like `ops.pool2d_backward`, these start from `x` and reuse nothing from a forward pass."""

    def backward(pool: Network) -> object:
        leaf = _to_float_tensor(x).requires_grad_()
        return torch.autograd.grad(pool(leaf), leaf, torch.from_numpy(grad))[0]

    def compute_mean_gradient(layout: torch.memory_format) -> object:
        """Skip the forward pass, because this gradient depends only on the shape of `x`."""
        template = torch.empty(x.shape, dtype=torch.from_numpy(grad).dtype, memory_format=layout)
        options = [size] * 2, [size] * 2, [0, 0], False, True, None
        return torch.ops.aten.avg_pool2d_backward(torch.from_numpy(grad), template, *options)

    if method == "mean":
        return {
            "mean pooling": partial(compute_mean_gradient, torch.contiguous_format),
            "channels last": partial(compute_mean_gradient, torch.channels_last),
        }
    return {name: partial(backward, pool) for name, pool in _build_poolers(method, size).items()}


def build_second_order_pool(x: np.ndarray) -> Baselines:
    def compute_moments(values: Any) -> object:
        pixels = values.reshape(len(x), 1, 1, x.shape[1], -1)
        return pixels @ pixels.mT / pixels.shape[-1]

    return {
        "PyTorch": lambda: compute_moments(_to_float_tensor(x)),
        "NumPy": lambda: compute_moments(_to_float_tensor(x).numpy()),
    }


def build_matrix_sqrt(matrices: np.ndarray) -> Baselines:
    def compute_sqrt() -> object:
        values, vectors = torch.linalg.eigh(torch.from_numpy(matrices))
        return vectors * values.sqrt()[:, None] @ vectors.mT

    return {"eigh": compute_sqrt}
