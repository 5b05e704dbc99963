"""Mini-batch training of a CNN."""

import math
from dataclasses import dataclass

import numpy as np

from ..._base.adam import Adam
from ..._base.training import EpochMetrics, compute_one_cycle_factor
from ..._images.batches import ImageBatches
from ..._runtime.types import Array
from .network import NativeNetwork


@dataclass(frozen=True)
class CNNTrainer:
    """Updates `parameters` in place: by Adam on a one-cycle schedule, or without `adam` by SGD."""

    network: NativeNetwork
    parameters: Array
    adam: Adam | None
    batches: list[slice]  # of one epoch
    n_epochs: int
    learning_rate: float
    weight_decay: float
    rng: np.random.Generator

    def run_epoch(self, images: ImageBatches, labels: Array, train_indices: Array) -> EpochMetrics:
        permutation, metric_sums = self.rng.permutation(train_indices), np.zeros(2)
        seeds = self.rng.integers(2**62, size=len(self.batches)).tolist()
        gradient = np.empty_like(self.parameters)
        for batch, seed in zip(self.batches, seeds, strict=True):
            indices = permutation[batch]
            metric_sums += self.network.compute_gradient(
                self.parameters, images.take(indices), labels[indices], seed, gradient
            )
            if not math.isfinite(metric_sums[0]):
                break
            self._update_parameters(gradient)
        return EpochMetrics(*metric_sums / len(permutation))

    def _update_parameters(self, gradient: Array) -> None:
        if self.adam is None:
            with np.errstate(all="ignore"):  # the divergence check reports overflow
                self.parameters[:] -= self.learning_rate * gradient
            return
        rate_factor = compute_one_cycle_factor(self.adam.n_steps, self.n_epochs * len(self.batches))
        self.adam.apply_gradient(gradient, self.learning_rate * rate_factor, self.weight_decay)
