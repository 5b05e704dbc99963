"""The training loop of a restricted Boltzmann machine."""

import math

import numpy as np

from ..._base.training import check_divergence, track_progress
from ..._runtime.arrays import split_range
from ..._runtime.memory import check_memory_limit
from ..._runtime.types import Array
from ..._sparse.csr import FeatureMatrix, to_dense
from .contrastive_divergence import ContrastiveDivergence, RBMConfig
from .fitted_rbm import FittedRBM
from .matmul import NativeMatmul
from .units import VisibleUnits

_N_MONITORED_SAMPLES = 256
_BATCHES_PER_CHUNK = 64  # dense input is converted to visible units one chunk at a time


def select_monitored_samples(X: FeatureMatrix) -> Array:
    """Return the evenly spaced, dense subset of `X` on which training metrics are computed."""
    return to_dense(X[:: math.ceil(X.shape[0] / _N_MONITORED_SAMPLES)])


class RBMTrainer:
    """Trains an RBM, and keeps its Gibbs chains between calls of `run_epochs`."""

    def __init__(
        self, units: VisibleUnits, parameters: Array, config: RBMConfig, rng: np.random.Generator
    ) -> None:
        self._units, self._rng = units, rng
        self._optimizer = ContrastiveDivergence(parameters, units.is_gaussian, config, rng)

    @classmethod
    def from_data(
        cls,
        X: FeatureMatrix,
        unit_type: str,
        n_hidden: int,
        config: RBMConfig,
        rng: np.random.Generator,
    ) -> RBMTrainer:
        """Fit the visible units to `X`, and initialize the weights randomly."""
        n_visible = X.shape[1]
        check_memory_limit(
            "the RBM's weights", 16.0 * n_hidden * n_visible, "use fewer hidden units or features"
        )
        units = VisibleUnits.fit(X, unit_type)
        parameters = np.zeros((n_visible + 1, n_hidden + 1), np.float32)
        parameters[:-1, :-1] = 0.01 * rng.standard_normal((n_visible, n_hidden), np.float32)
        if not units.is_gaussian:  # each visible bias starts at the logit of its unit's mean
            means = units.transform(select_monitored_samples(X)).mean(axis=0).clip(0.01, 0.99)
            odds = means / (1 - means)
            parameters[:-1, -1] = np.log(odds)
        return cls(units, parameters, config, rng)

    def build_rbm(self) -> FittedRBM:
        """Return an RBM with a copy of the current parameters."""
        parameters = self._optimizer.parameters
        weights = np.ascontiguousarray(parameters[:-1, :-1]).T
        biases = parameters[-1, :-1].copy(), parameters[:-1, -1].copy()
        matmul = NativeMatmul(self._optimizer.matmul.n_threads)
        return FittedRBM(self._units, weights, *biases, matmul)

    def run_epochs(
        self, X: FeatureMatrix, n_epochs: int, config: RBMConfig, anneal: bool
    ) -> list[float]:
        """Return the mean squared reconstruction error after each epoch, on the scale of `X`.

        With `anneal`, the learning rate decays linearly to 0 over the second half of the epochs.
        """
        self._optimizer.set_thread_count(config.n_threads)
        monitored_samples, errors = select_monitored_samples(X), []
        visible = self._units.transform(monitored_samples)
        for epoch in track_progress(n_epochs, config.description, config.verbose):
            with np.errstate(all="ignore"):  # the divergence check below reports overflow
                self._run_epoch(X, config, epoch, n_epochs, anneal)
                means = self.build_rbm().reconstruct_visible(visible)
                relative_loss = 100 * float(((visible - means) ** 2).mean())
            parameters, rate_name = self._optimizer.parameters, config.learning_rate_name
            check_divergence(config.description, epoch, relative_loss, parameters, rate_name)
            residuals = monitored_samples - (means * self._units.scale + self._units.offset)
            errors.append(float((residuals**2).mean()))
        return errors

    def _run_epoch(
        self, X: FeatureMatrix, config: RBMConfig, epoch: int, n_epochs: int, anneal: bool
    ) -> None:
        n_samples, batch_size = X.shape[0], self._optimizer.batch_size
        n_hidden = self._optimizer.parameters.shape[1] - 1
        learning_rate = config.resolve_learning_rate(self._units.is_gaussian, n_hidden)
        chunk_size = batch_size * _BATCHES_PER_CHUNK if isinstance(X, np.ndarray) else batch_size
        permutation = self._rng.permutation(n_samples)
        for chunk in split_range(n_samples, chunk_size):
            visible = self._units.transform(X[permutation[chunk]])
            for batch in split_range(len(visible), batch_size):
                # The gradient of a partial batch has more variance, so its step is scaled down.
                rate_factor = (batch.stop - batch.start) / min(batch_size, n_samples)
                if anneal:
                    elapsed_epochs = epoch + (chunk.start + batch.start) / n_samples
                    rate_factor *= min(1, 2 * (1 - elapsed_epochs / n_epochs))
                step_size = learning_rate * rate_factor
                self._optimizer.update_parameters(
                    visible[batch], step_size, config.momentum, config.weight_decay
                )
