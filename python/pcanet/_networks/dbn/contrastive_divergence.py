"""Contrastive divergence updates of one RBM, in preallocated buffers.

The parameters form one (n_visible + 1, n_hidden + 1) matrix: the weights, with the hidden biases
as the last row and the visible biases as the last column. Each layer has an extra unit clamped to
1, so one product gives every gradient. The positive phase is stacked on the negated negative
phase, so the same product covers both. The products skip zeros if the input is sparse.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..._runtime.checks import check_choice, check_fraction, check_integer, check_positive
from ..._runtime.threads import resolve_thread_count
from ..._runtime.types import Array
from .matmul import NativeMatmul
from .numerics import UINT16_RANGE, apply_sigmoid, sample_uint16

_WEIGHT_DECAY_INTERVAL = 16  # in steps; the decay of one step is too small to need its own pass
_MAX_SPARSE_DENSITY = 0.3  # below this fraction of nonzero inputs, skipping zeros is faster


@dataclass(frozen=True)
class RBMConfig:
    """The training parameters of `RBM`. The last two fields are names for messages."""

    method: str
    k: int
    learning_rate: float | None
    batch_size: int = 64
    momentum: float = 0.0
    weight_decay: float = 1e-4
    n_threads: int | None = None
    verbose: bool = False
    description: str = "the RBM"
    learning_rate_name: str = "learning_rate"

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("pcd", "cd"))
        check_integer("k", self.k)
        check_integer("batch_size", self.batch_size)
        check_fraction("momentum", self.momentum)
        check_fraction("weight_decay", self.weight_decay)

    def resolve_learning_rate(self, is_gaussian: bool, n_hidden: int) -> float:
        if self.learning_rate is not None:
            return check_positive(self.learning_rate_name, self.learning_rate)
        # Gaussian units are unbounded, so the largest stable step is proportional to 1 / n_hidden.
        learning_rate = min(0.02, 2 / n_hidden) if is_gaussian else 0.1
        return learning_rate * (1 - self.momentum)


class ContrastiveDivergence:
    """Updates the matrix `parameters` in place by CD-k or persistent CD-k."""

    def __init__(
        self, parameters: Array, is_gaussian: bool, config: RBMConfig, rng: np.random.Generator
    ) -> None:
        self.parameters, self.batch_size = parameters, config.batch_size
        self.matmul = NativeMatmul(resolve_thread_count(config.n_threads))
        self._is_gaussian, self._rng = is_gaussian, rng
        self._is_persistent, self._n_gibbs_steps = config.method == "pcd", config.k
        self._n_steps, self._velocity = 0, np.zeros_like(parameters)
        self._chain_states: Array | None = None  # of the hidden units
        self._visible = np.ones((2 * self.batch_size, parameters.shape[0]), parameters.dtype)
        self._hidden = np.ones((2 * self.batch_size, parameters.shape[1]), parameters.dtype)

    def set_thread_count(self, n_threads: int | None) -> None:
        self.matmul = replace(self.matmul, n_threads=resolve_thread_count(n_threads))

    def add_gradient(self, batch: Array, scale: float, out: Array) -> None:
        """Add `scale` times the estimated gradient of the mean log-likelihood to `out`."""
        visible, hidden = self._run_phases(batch, scale)
        self.matmul(visible.T, hidden, out, accumulate=True)

    def update_parameters(
        self, batch: Array, learning_rate: float, momentum: float, weight_decay: float
    ) -> None:
        if self._n_steps == 0:
            is_sparse = bool(np.count_nonzero(batch) < _MAX_SPARSE_DENSITY * batch.size)
            self.matmul = replace(self.matmul, skip_zeros=is_sparse)
        if momentum:
            self._velocity *= momentum
            self.add_gradient(batch, learning_rate, self._velocity)
            self.parameters += self._velocity
        else:
            self.add_gradient(batch, learning_rate, self.parameters)
        self._n_steps += 1
        if weight_decay and self._n_steps % _WEIGHT_DECAY_INTERVAL == 0:
            decay = _WEIGHT_DECAY_INTERVAL * learning_rate * weight_decay / (1 - momentum)
            self.parameters[:-1, :-1] *= np.exp(-decay)

    def _run_phases(self, batch: Array, scale: float) -> tuple[Array, Array]:
        """Return the visible states and weighted hidden means of `batch`, then of the chains."""
        n_samples = len(batch)
        n_chains = self.batch_size if self._is_persistent else n_samples
        visible, hidden = (array[: n_samples + n_chains] for array in (self._visible, self._hidden))
        visible[:n_samples, :-1], visible[:, -1] = batch, 1
        n_computed = 0
        if self._chain_states is None or not self._is_persistent:
            self._compute_hidden_means(visible[:n_samples], hidden[:n_samples])
            self._chain_states = self._sample_bernoulli(hidden[np.arange(n_chains) % n_samples])
            n_computed = n_samples
        for n_remaining in reversed(range(self._n_gibbs_steps)):
            self._sample_visible(self._chain_states, visible[n_samples:])
            # The last product also covers the positive phase, unless that is already computed.
            start = n_samples if n_remaining else n_computed
            self._compute_hidden_means(visible[start:], hidden[start:])
            if n_remaining or self._is_persistent:
                self._chain_states = self._sample_bernoulli(hidden[n_samples:])
        hidden[:n_samples] *= scale / n_samples
        hidden[n_samples:] *= -scale / n_chains
        return visible, hidden

    def _compute_hidden_means(self, visible: Array, out: Array) -> None:
        apply_sigmoid(self.matmul(visible, self.parameters, out))
        out[:, -1] = 1

    def _sample_bernoulli(self, probabilities: Array) -> Array:
        uniform_samples = sample_uint16(self._rng, probabilities.shape).astype(
            self.parameters.dtype
        )
        uniform_samples *= 1 / UINT16_RANGE
        return np.asarray(np.less(uniform_samples, probabilities, out=uniform_samples))

    def _sample_visible(self, hidden: Array, out: Array) -> None:
        self.matmul(hidden, self.parameters.T, out)
        if self._is_gaussian:
            out += self._rng.standard_normal(out.shape, out.dtype)
        else:
            out[:] = self._sample_bernoulli(apply_sigmoid(out))
        out[:, -1] = 1
