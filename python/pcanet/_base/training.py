"""Seeding, progress bars, the learning rate schedule and the epoch loop of iterative learners."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state
from tqdm import tqdm

from .._runtime.checks import check_integer
from .._runtime.types import INT32_MAX, Array, Seed
from .labels import split_stratified

type History = dict[str, list[float]]

_WARMUP_FRACTION = 0.15  # of all steps
_MAX_LOSS_RATIO = 1e4  # relative to the loss of an untrained model


class EpochMetrics(NamedTuple):
    """The mean loss and the accuracy of one pass over a data set."""

    loss: float
    accuracy: float


class DivergenceError(ValueError, FloatingPointError):
    """Raised when the loss grows without bound or a parameter is not finite."""


def make_generator(random_state: Seed) -> np.random.Generator:
    """Return a NumPy generator that is seeded from a scikit-learn `random_state`."""
    return np.random.default_rng(check_random_state(random_state).randint(INT32_MAX))


def track_progress(count: int, description: str, verbose: bool) -> Iterable[int]:
    """Return `range(count)`, with a progress bar if `verbose` is true."""
    steps: Iterable[int] = tqdm(range(count), description, leave=False) if verbose else range(count)
    return steps


def compute_one_cycle_factor(step: int, n_steps: int) -> float:
    """Return the fraction of the peak learning rate: linear warmup, then cosine decay to 0."""
    position = (step + 0.5) / n_steps
    if position < _WARMUP_FRACTION:
        return position / _WARMUP_FRACTION
    return (1 + math.cos(math.pi * (position - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION))) / 2


def resolve_epoch_count(epochs: int | None, n_batches: int, min_epochs: int, min_steps: int) -> int:
    """Return `epochs`, or for None the count that makes `min_steps` optimizer steps.

    That count is clipped to between `min_epochs` and ten times `min_epochs`.
    """
    if epochs is not None:
        return check_integer("epochs", epochs)
    return min(max(min_epochs, math.ceil(min_steps / n_batches)), 10 * min_epochs)


def check_divergence(
    description: str, epoch: int, loss_ratio: float, parameters: Array, rate_name: str
) -> None:
    """Raise DivergenceError if `loss_ratio` is too large or `parameters` are not finite.

    `loss_ratio` is relative to an untrained model. `rate_name` is the parameter to lower.
    """
    if not (loss_ratio < _MAX_LOSS_RATIO and np.isfinite(parameters).all()):
        raise DivergenceError(
            f"{description} diverged in epoch {epoch + 1}; lower {rate_name}, for example tenfold"
        )


def split_validation_set(
    labels: Array, validation_fraction: float | None, is_required: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return training and validation indices.

    A `validation_fraction` of None means 0.1 if `is_required` is true, and otherwise 0.
    """
    if validation_fraction is None:
        validation_fraction = 0.1 if is_required else 0
    train_indices, validation_indices = split_stratified(labels, validation_fraction, rng)
    if is_required and len(validation_indices) == 0:
        raise ValueError(
            f"validation_fraction={validation_fraction} leaves no validation samples; increase it"
        )
    return train_indices, validation_indices


@dataclass(frozen=True)
class EpochLoop:
    """A loop of `count` epochs, with optional early stopping after `patience` epochs."""

    count: int
    early_stopping: bool
    patience: int
    verbose: bool

    def run(
        self,
        description: str,
        parameters: Array,
        train_epoch: Callable[[], EpochMetrics],
        validate_epoch: Callable[[], EpochMetrics] | None,
    ) -> History:
        """Call `train_epoch` and `validate_epoch` once per epoch, and return their metrics.

        Early stopping restores `parameters`, in place, to those of the best epoch.
        """
        patience = check_integer("patience", self.patience)
        history: History = {}
        best_key, best_epoch, best_parameters = (-1.0, 0.0), 0, parameters
        for epoch in track_progress(self.count, description, self.verbose):
            metrics = train_epoch()
            check_divergence(description, epoch, metrics.loss, parameters, "learning_rate")
            _append_metrics(history, "", metrics)
            if validate_epoch is None:
                continue
            metrics = validate_epoch()
            _append_metrics(history, "validation_", metrics)
            if not self.early_stopping:
                continue
            key = metrics.accuracy, -metrics.loss
            if key > best_key:
                best_key, best_epoch, best_parameters = key, epoch, parameters.copy()
            if epoch - best_epoch >= patience:
                break
        parameters[:] = best_parameters
        return history


def _append_metrics(history: History, prefix: str, metrics: EpochMetrics) -> None:
    history.setdefault(f"{prefix}loss", []).append(float(metrics.loss))
    history.setdefault(f"{prefix}accuracy", []).append(float(metrics.accuracy))
