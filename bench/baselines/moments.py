"""The baseline of `MomentNet.fit`, and the operation count, on the package's PyTorch module."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from pcanet import MomentNet
from pcanet.torch import to_module


class MomentNetProfile:
    """For a fitted float32 MomentNet with one cell and one scale."""

    def __init__(self, model: MomentNet) -> None:
        layers: Any = to_module(model)
        self.input_layer, self.network = layers
        identity = [np.arange(model.filters_[0].shape[1])] * 3
        self.channel_permutations = [identity, *model.extractor_.stages.channel_permutations]

    @torch.inference_mode()
    def compute_fit_statistics(self, images: np.ndarray, n_patches: int = 20_000) -> list[float]:
        """Do the computation of `MomentNet.fit`, and return each stage's largest variance."""
        batch_size = max(1, 2**15 // math.prod(images.shape[1:3]))
        batches, variances = list(self._standardize(images).split(batch_size)), []
        for index, stage in enumerate(self.network.stages):
            size, samples, roots = stage.filters.shape[2], [], []
            for position, maps in enumerate(batches):
                padded_maps = F.pad(maps, [size // 2] * 4, "replicate").permute(0, 2, 3, 1)
                count = min(maps[:, 0].numel(), math.ceil(n_patches * len(maps) / len(images)))
                indices = tuple(torch.randint(n, (count,)) for n in maps[:, 0].shape)
                patches = padded_maps.unfold(1, size, 1).unfold(2, size, 1).movedim(3, -1)
                samples.append(patches[indices].flatten(1))
                activations = stage(maps)
                roots += self.network.compute_roots(activations, 1)
                if stage is not self.network.stages[-1]:
                    batches[position] = stage.pool_activations(activations)
            covariance = self._compute_dihedral_covariance(index, torch.cat(samples))
            variances.append(float(torch.linalg.eigh(covariance)[0][-1]))
            torch.var_mean(torch.cat(roots), 0)
        return variances

    def count_multiply_adds(self, image: np.ndarray) -> float:
        """Count direct convolutions, and one triangle of each symmetric matrix product."""
        maps, total = self._standardize(image[None]), 0.0
        for stage in self.network.stages:
            n_pixels, size = maps[0, 0].numel(), 2 * len(stage.filters) + 1
            n_pooled = n_pixels / 2 if n_pixels >= self.network.min_subsampled_area else n_pixels
            depth = n_pooled + size * (3 * len(self.network.root_gains) - 3)
            total += n_pixels * stage.filters.numel() + depth * size * (size + 1) / 2
            maps = stage.pool_activations(stage(maps))
        return total

    def _standardize(self, images: np.ndarray) -> Any:
        return self.network.bands(self.input_layer(torch.from_numpy(images)))

    def _compute_dihedral_covariance(self, stage: int, patches: torch.Tensor) -> torch.Tensor:
        """Return the covariance of `patches` augmented with flips and 90-degree rotations."""
        size = self.network.stages[stage].filters.shape[2]
        grid = np.arange(patches.shape[1]).reshape(size, size, -1)
        reflections = grid[:, ::-1], grid[::-1], grid.swapaxes(0, 1)
        mean, covariance = patches.mean(0), patches.T.cov(correction=0)
        for reflection, channels in zip(reflections, self.channel_permutations[stage], strict=True):
            order = torch.from_numpy(reflection[..., channels].ravel())
            shift = (mean[order] - mean) / 2
            covariance.lerp_(covariance[order[:, None], order], 0.5).addr_(shift, shift)
            mean += shift
        return covariance
