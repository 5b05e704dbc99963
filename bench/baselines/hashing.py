"""The baseline of PCANet: its transform in PyTorch, with a tuned choice of algorithms."""

import copy
import itertools
import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F

from pcanet import PCANet

from .batching import map_batches, retain_freed_memory, time_transform

# Multiplying an int64 of eight 0/1 bytes by this packs them into its top byte, first byte highest.
_PACK_BITS_MULTIPLIER = 0x8040201008040201 - 2**64


@dataclass(frozen=True)
class TuningConfig:
    batch_size: int = 64
    channels_last: bool = True
    grouped: bool = False  # Run later stages as a grouped convolution, not as a batch of maps.
    count_by_sorting: bool = False  # Otherwise count with scatter_add.
    n_workers: int = 1


class TorchPCANet:
    """Computes the Hellinger features of a fitted PCANet with zero padding and odd patch sizes."""

    def __init__(self, model: PCANet, n_threads: int) -> None:
        retain_freed_memory()
        self.n_threads, self.config = n_threads, TuningConfig()
        self.filter_banks = [torch.tensor(bank, dtype=torch.float32) for bank in model.filters_]
        self.n_bins, self.n_features = 2 ** len(self.filter_banks[-1]), model.n_features_out_
        assert model.image_shape_
        tops, lefts = (_compute_block_starts(model, axis) for axis in (0, 1))
        width, (block_height, block_width) = model.image_shape_[1], model.block_size_
        corners = np.add.outer(np.array(tops) * width, lefts).ravel()
        offsets = np.add.outer(np.arange(block_height) * width, np.arange(block_width)).ravel()
        self.pixel_indices = np.add.outer(corners, offsets)  # (n_blocks, block area)
        self.grid_shape = len(tops), len(lefts)
        levels: Any = model.pyramid or ()
        self.pyramid_cells = [
            cell
            for level in levels
            for cell in itertools.product(*(_slice_cells(model, axis, level) for axis in (0, 1)))
        ]
        area = len(offsets)
        self.count_dtype = (
            torch.uint8 if area < 256 else torch.int16 if area < 2**15 else torch.int32
        )

    def copy_with_config(self, n_threads: int, **changes: Any) -> Self:
        """Return a copy with `n_threads`, and with `changes` applied to its `config`."""
        other = copy.copy(self)
        other.n_threads, other.config = n_threads, replace(self.config, **changes)
        return other

    def tune(self, images: np.ndarray) -> Self:
        """Return the fastest copy on `images`, by a greedy search over `TuningConfig`'s fields."""
        values_per_image = math.prod(map(len, self.filter_banks)) * math.prod(images.shape[1:3])
        sizes = sorted({min(len(images), max(1, 2**p // values_per_image)) for p in range(18, 25)})
        changes = [("channels_last", False), ("grouped", True), ("n_workers", 1)]
        trials = [*changes, ("count_by_sorting", not self.pyramid_cells)]
        is_sparse = not self.pyramid_cells and self.n_bins > 16 * self.pixel_indices.shape[1]
        best_model = self.copy_with_config(
            self.n_threads,
            batch_size=sizes[len(sizes) // 2],
            count_by_sorting=is_sparse,
            n_workers=self.n_threads,
        )
        sample = images[: 4 * max(sizes)]
        best_seconds = time_transform(best_model, sample, repeats=3)
        for field, value in [*trials, *(("batch_size", size) for size in sizes)]:
            if getattr(best_model.config, field) != value:
                candidate = best_model.copy_with_config(self.n_threads, **{field: value})
                if (seconds := time_transform(candidate, sample, repeats=3)) < best_seconds:
                    best_model, best_seconds = candidate, seconds
        return best_model

    def transform(self, images: np.ndarray) -> scipy.sparse.csr_matrix:
        batches = self.split_batches(images)
        n_workers = min(self.config.n_workers, len(batches))
        feature_batches = map_batches(self._transform_batch, batches, self.n_threads, n_workers)
        data, indices, lengths = (
            np.concatenate(arrays) for arrays in zip(*feature_batches, strict=True)
        )
        indptr = np.concatenate([[0], lengths.cumsum()])
        return scipy.sparse.csr_matrix((data, indices, indptr), (len(images), self.n_features))

    def split_batches(self, images: np.ndarray) -> list[np.ndarray]:
        size = self.config.batch_size
        return [images[start : start + size] for start in range(0, len(images), size)]

    def compute_codes(self, images: np.ndarray) -> torch.Tensor:
        """Return the hash codes, of shape (n_images * n_maps, height * width)."""
        layout = torch.channels_last if self.config.channels_last else torch.contiguous_format
        count, height, width = images.shape[:3]
        maps = torch.from_numpy(images).reshape(count, height, width, -1).permute(0, 3, 1, 2)
        for stage, bank in enumerate(self.filter_banks):
            groups = maps.shape[1] if stage and self.config.grouped else 1
            if stage and not self.config.grouped:
                maps = maps.reshape(-1, 1, height, width)
            maps = maps.to(torch.float32, memory_format=layout)
            weights = bank.repeat(groups, 1, 1, 1).to(torch.float32, memory_format=layout)
            maps = F.conv2d(maps, weights, padding="same", groups=groups)
        n_bits = len(self.filter_banks[-1])
        if n_bits == 8 and maps.permute(0, 2, 3, 1).is_contiguous():
            words = torch.from_numpy(maps.permute(0, 2, 3, 1).numpy() > 0).view(torch.int64)
            codes = (words * _PACK_BITS_MULTIPLIER).view(torch.uint8)[..., 7::8]
            return codes.permute(0, 3, 1, 2).reshape(-1, height * width).contiguous()
        bits = torch.from_numpy(maps.numpy() > 0).view(torch.uint8)  # NumPy compares faster.
        return pack_bits(bits.reshape(-1, n_bits, height * width))

    @torch.inference_mode()
    def _transform_batch(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the CSR values, column indices and row lengths of one batch."""
        blocks = self.compute_codes(images).numpy().take(self.pixel_indices, axis=1)
        count = self._count_by_sorting if self.config.count_by_sorting else self._count_by_scatter
        flat_indices, counts = count(blocks)
        offsets = np.arange(len(images) + 1) * self.n_features
        indptr = flat_indices.searchsorted(offsets)
        lengths = np.diff(indptr)
        dtype = np.int32 if self.n_features < 2**31 else np.int64
        indices = flat_indices.astype(dtype) - offsets[:-1].astype(dtype).repeat(lengths)
        values = counts.astype(np.float32)
        if self.pyramid_cells:
            values /= np.add.reduceat(values, indptr[:-1]).repeat(lengths)
        else:
            values *= len(images) / blocks.size
        return np.sqrt(values, out=values), indices, lengths

    def _count_by_scatter(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = torch.zeros((*blocks.shape[:2], self.n_bins), dtype=self.count_dtype)
        ones = torch.ones(1, dtype=self.count_dtype).expand(blocks.shape)
        dense = counts.scatter_add_(2, torch.from_numpy(blocks).long(), ones).numpy()
        if self.pyramid_cells:
            grid = dense.reshape(len(dense), *self.grid_shape, -1)
            cells = [grid[:, *cell].max((1, 2), initial=0) for cell in self.pyramid_cells]
            dense = np.stack(cells, axis=1)
        flat_indices = np.flatnonzero(dense != 0)  # Several times faster than torch.nonzero.
        return flat_indices, dense.take(flat_indices)

    def _count_by_sorting(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        area = blocks.shape[2]
        codes = np.sort(blocks.astype(np.int32).reshape(-1, area), axis=1).ravel()
        is_run_start = np.empty(len(codes), bool)
        np.not_equal(codes[1:], codes[:-1], out=is_run_start[1:])
        is_run_start[::area] = True
        starts = np.flatnonzero(is_run_start)
        return starts // area * self.n_bins + codes[starts], np.diff(starts, append=len(codes))


def pack_bits(bits: torch.Tensor) -> torch.Tensor:
    """Combine the uint8 0/1 values along axis 1 into integers, most significant bit first."""
    codes = bits[:, 0].to(torch.uint8 if bits.shape[1] <= 8 else torch.int32, copy=True)
    for bit in range(1, bits.shape[1]):
        torch.add(bits[:, bit], codes, alpha=2, out=codes)
    return codes


def compute_filter_variances(model: PCANet, images: np.ndarray) -> np.ndarray:
    """Learn filters of the same shapes as `model`'s, and return the last stage's variances."""
    maps = torch.from_numpy(images.astype(np.float32)).reshape(*images.shape[:3], -1)
    maps = maps.permute(0, 3, 1, 2)
    for bank in model.filters_:
        count, channels, size, _ = bank.shape
        scatter, n_patches = torch.zeros(channels * size**2, channels * size**2), 0
        for batch in torch.split(maps - maps.mean(), max(1, 2**21 // (maps[0].numel() * size**2))):
            patches = F.unfold(batch, size).transpose(0, 1).flatten(1)
            scatter, n_patches = scatter + patches @ patches.T, n_patches + patches.shape[1]
        centering = torch.kron(torch.eye(channels), torch.eye(size**2) - 1 / size**2)
        variances, vectors = torch.linalg.eigh(centering @ scatter @ centering / n_patches)
        if bank is not model.filters_[-1]:
            filters = vectors[:, -count:].T.reshape(bank.shape)
            maps = F.conv2d(maps, filters, padding="same").flatten(0, 1)[:, None]
    return np.asarray(variances[-count:].flip(0))


def count_multiply_adds(model: PCANet) -> int:
    """Return the multiply-adds of direct convolution for one image."""
    assert model.image_shape_
    total, n_maps = 0, 1
    for bank in model.filters_:
        total, n_maps = total + n_maps * bank.size, n_maps * len(bank)
    return total * model.image_shape_[0] * model.image_shape_[1]


def match_histograms(actual: Any, expected: Any, tolerance: float = 0.01) -> bool:
    """Return whether under `tolerance` of the counts differ between sparse Hellinger features."""
    return bool(abs(actual.power(2) - expected.power(2)).sum() / (2 * actual.shape[0]) < tolerance)


def _compute_block_starts(model: PCANet, axis: int) -> list[int]:
    """Return the blocks' offsets along `axis`. Blocks of a relative size span the whole axis."""
    assert model.image_shape_
    length, block = model.image_shape_[axis], model.block_size_[axis]
    stride = max(1, math.floor((1 - model.block_overlap) * block + 0.5))
    gaps, remainder = divmod(length - block, stride)
    if np.asarray(model.block_size).dtype.kind != "i" and remainder > 1 and gaps > 0:
        return [(2 * i * (length - block) + gaps) // (2 * gaps) for i in range(gaps + 1)]
    return [i * stride for i in range(gaps + 1)]


def _slice_cells(model: PCANet, axis: int, level: int) -> list[slice]:
    """Return, for each of `level` pyramid cells along `axis`, the blocks centered in it."""
    assert model.image_shape_
    length, block = model.image_shape_[axis], model.block_size_[axis]
    centers = [(start + (block + 1) // 2) * level for start in _compute_block_starts(model, axis)]
    bounds = [bisect_right(centers, cell * length) for cell in range(level + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))
