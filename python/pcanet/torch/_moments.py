"""A fitted MomentNet in PyTorch."""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._features.moments.cascade import MIN_SUBSAMPLED_AREA, ROOT_ACCURACY
from .._features.moments.extractor import MomentExtractor
from ._base import FittedModule
from ._resizing import resize_maps
from ._stages import BandLayer, StageLayer

_CONSTANT_ENTRY, _NORM_MARGIN = 0.5, 1.001


class MomentModule(FittedModule):
    """Maps float32 (n, c, h, w) images to the features of `extractor`."""

    centers: Tensor
    gains: Tensor
    orbit_indices: Tensor

    def __init__(self, extractor: MomentExtractor) -> None:
        super().__init__()
        cascade, config = extractor.stages, extractor.stages.config
        if config.pooling == "spectral":
            raise ValueError('cannot convert a MomentNet with pooling="spectral"; use "mean"')
        self.bands = BandLayer(cascade.bands)
        self.stages = torch.nn.ModuleList(StageLayer(cascade, i) for i in range(len(cascade.banks)))
        self.cells, self.scales, self.symmetry = config.cells, config.scales, config.symmetry
        self.max_side, self.min_subsampled_area = config.max_side or math.inf, MIN_SUBSAMPLED_AREA
        self.root_gains = _compute_root_gains(*ROOT_ACCURACY[config.precision])
        orbits = extractor.orbit_groups
        self.orbit_shapes = [group.shape for group in orbits]
        indices = np.concatenate([group.ravel() for group in orbits])
        self.store_arrays(centers=extractor.centers, gains=extractor.gains, orbit_indices=indices)

    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[2:]
        factors = (
            scale * min(1, self.max_side / math.sqrt(height * width)) for scale in self.scales
        )
        sizes = ((max(1, round(x * height)), max(1, round(x * width))) for x in factors)
        features = [self._extract_features(resize_maps(maps, size)) for size in sizes]
        if len(features) == 1:
            return features[0]
        means = torch.stack(features).mean(0)
        return torch.cat([means, (torch.stack(features) - means).square().mean(0).sqrt()], 1)

    def compute_roots(self, activations: Tensor, n_cells: int) -> list[Tensor]:
        """Return the flattened square root of the second moments in each cell."""
        roots = []
        for rows, columns in itertools.product(
            *(_split_axis(x, n_cells) for x in activations.shape[2:])
        ):
            pixels = self._sample_pixels(activations[:, :, rows, columns].permute(0, 2, 3, 1))
            pixels = F.pad(pixels, (0, 1), value=_CONSTANT_ENTRY)
            roots.append(
                _flatten_triangles(self._compute_square_roots(pixels.mT @ pixels / pixels.shape[1]))
            )
        return roots

    def _extract_features(self, maps: Tensor) -> Tensor:
        maps, entries = self.bands(maps), []
        for stage, n_cells in zip(self.stages, self.cells, strict=True):
            assert isinstance(stage, StageLayer)
            activations = stage(maps)
            entries += self.compute_roots(activations, n_cells)
            if stage is not self.stages[-1]:
                maps = stage.pool_activations(activations)
        features = self._encode_orbits(torch.cat(entries, 1))
        return F.normalize((features - self.centers) * self.gains)

    def _sample_pixels(self, cell: Tensor) -> Tensor:
        """Flatten an (n, h, w, c) cell. A large one is sampled on a symmetric checkerboard."""
        pixels = cell.flatten(1, 2)
        if pixels.shape[1] < self.min_subsampled_area:
            return pixels
        rows, columns = (np.minimum(np.arange(x), np.arange(x)[::-1]) for x in cell.shape[1:3])
        indices = np.flatnonzero(np.add.outer(rows, columns) % 2 == 0)
        return pixels.index_select(1, torch.tensor(indices, device=cell.device))

    def _compute_square_roots(self, moments: Tensor) -> Tensor:
        """Run the scaled Newton-Schulz iteration."""
        norms = _NORM_MARGIN * moments.square().sum((1, 2), keepdim=True).sqrt()
        root, inverse_root = moments / norms, None
        identity = moments.new_tensor(np.eye(moments.shape[1]))
        for step, gain in enumerate(self.root_gains, 1):
            product = root if inverse_root is None else inverse_root @ root
            update = 1.5 * gain * identity - gain**3 / 2 * product
            root = root @ update
            if step < len(self.root_gains):
                inverse_root = update if inverse_root is None else update @ inverse_root
        return root * norms.sqrt()

    def _encode_orbits(self, entries: Tensor) -> Tensor:
        """Average or sort the entries that the symmetry permutes."""
        if self.symmetry is None:
            return entries
        sizes, parts = list(map(math.prod, self.orbit_shapes)), []
        groups = torch.split(entries.index_select(1, self.orbit_indices), sizes, 1)
        for group, shape in zip(groups, self.orbit_shapes, strict=True):
            orbits = group.reshape(-1, *shape)
            if self.symmetry == "mirror":
                parts.append(orbits.sum(1) / math.sqrt(shape[0]))
            else:
                parts.append(orbits.sort(1).values.flatten(1))
        return torch.cat(parts, 1)


def _compute_root_gains(min_root: float, tolerance: float) -> list[float]:
    gains = []
    while min_root < 1 - tolerance:
        gains.append(math.sqrt(3 / (1 + min_root + min_root**2)))
        min_root = gains[-1] * min_root * (3 - (gains[-1] * min_root) ** 2) / 2
    return gains


def _split_axis(length: int, n_cells: int) -> list[slice]:
    return [
        slice(i * length // n_cells, math.ceil((i + 1) * length / n_cells)) for i in range(n_cells)
    ]


def _flatten_triangles(matrices: Tensor) -> Tensor:
    """Return the upper triangles as vectors whose lengths equal the Frobenius norms."""
    rows, columns = np.triu_indices(matrices.shape[1])
    indices = torch.tensor(rows * matrices.shape[1] + columns, device=matrices.device)
    weights = matrices.new_tensor(np.where(rows == columns, 1, math.sqrt(2)))
    return matrices.flatten(1).index_select(1, indices) * weights
