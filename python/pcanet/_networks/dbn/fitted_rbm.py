"""Inference in a restricted Boltzmann machine with fixed parameters."""

from dataclasses import dataclass

import numpy as np

from ..._runtime.types import Array
from .matmul import Matmul
from .numerics import apply_sigmoid, compute_softplus
from .units import VisibleUnits

_SATURATION_MARGIN = 1e-3  # a unit is saturated if its probability stays this close to 0 or to 1


@dataclass(frozen=True, eq=False)
class FittedRBM:
    """The methods take `visible` (n_samples, n_visible) or `hidden` (n_samples, n_hidden)."""

    units: VisibleUnits
    weights: Array  # (n_hidden, n_visible)
    hidden_biases: Array
    visible_biases: Array
    matmul: Matmul = np.matmul

    def compute_hidden_means(self, visible: Array) -> Array:
        return apply_sigmoid(self._compute_hidden_logits(visible))

    def compute_visible_means(self, hidden: Array) -> Array:
        means = np.asarray(self.matmul(hidden, self.weights) + self.visible_biases)
        return means if self.units.is_gaussian else apply_sigmoid(means)

    def reconstruct_visible(self, visible: Array) -> Array:
        return self.compute_visible_means(self.compute_hidden_means(visible))

    def compute_free_energy(self, visible: Array) -> Array:
        visible = visible.astype(np.float64)
        if self.units.is_gaussian:
            visible_term = ((visible - self.visible_biases) ** 2).sum(axis=1) / 2
        else:
            visible_term = -(visible @ self.visible_biases)
        hidden_term = compute_softplus(self._compute_hidden_logits(visible)).sum(axis=1)
        return np.asarray(visible_term - hidden_term)

    def estimate_pseudo_likelihood(self, visible: Array, rng: np.random.Generator) -> Array:
        """Estimate each sample's log pseudo-likelihood by flipping one random visible unit."""
        n_samples, n_visible = visible.shape
        unit_indices = rng.integers(n_visible, size=n_samples)
        deltas = 1 - 2 * visible[np.arange(n_samples), unit_indices]
        logits = self._compute_hidden_logits(visible)
        flipped_logits = logits + deltas[:, None] * self.weights.T[unit_indices]
        hidden_terms = compute_softplus(flipped_logits) - compute_softplus(logits)
        log_odds = hidden_terms.sum(axis=1, dtype=np.float64)
        log_odds += deltas * self.visible_biases[unit_indices]
        return np.asarray(-n_visible * np.logaddexp(0, log_odds))

    def run_gibbs_step(self, visible: Array, rng: np.random.Generator) -> Array:
        means = self.compute_hidden_means(visible)
        means = self.compute_visible_means((rng.random(means.shape) < means).astype(np.float32))
        if self.units.is_gaussian:
            return means + rng.standard_normal(means.shape, np.float32)
        return (means > rng.random(means.shape, np.float32)).astype(np.float32)

    def is_saturated(self, visible: Array) -> bool:
        """Return whether every hidden unit is constantly 0 or 1 although the samples differ."""
        means = self.compute_hidden_means(visible)
        is_always_off = means.max(axis=0) < _SATURATION_MARGIN
        is_always_on = means.min(axis=0) > 1 - _SATURATION_MARGIN
        return bool((is_always_off | is_always_on).all() and np.ptp(visible, axis=0).any())

    def pack_parameters(self) -> Array:
        """Return the weights and biases as the matrix that `ContrastiveDivergence` updates."""
        visible_rows = np.column_stack([self.weights.T, self.visible_biases])
        parameters = np.vstack([visible_rows, np.pad(self.hidden_biases, (0, 1))])
        return np.ascontiguousarray(parameters, np.float32)

    def _compute_hidden_logits(self, visible: Array) -> Array:
        logits = self.matmul(visible, self.weights.T)
        logits += self.hidden_biases
        return logits
