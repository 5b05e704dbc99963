"""The scaling, and the optional PCA, that map input features to an RBM's visible units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..._base.pca import fit_pca
from ..._runtime.arrays import draw_random_indices, split_range
from ..._runtime.checks import check_choice, check_integer, check_positive
from ..._runtime.memory import allocate_array
from ..._runtime.state_validation import validate_float_array, validate_indices
from ..._runtime.types import Array
from ..._sparse.csr import FeatureMatrix, keep_columns, to_dense

VALUES_PER_CHUNK = 1 << 24
_SUBSET_SIZE = 2048  # samples from which the unit type and the principal axes are estimated
_MAX_PCA_COLUMNS = 1 << 17  # PCA reads this many columns: those that are most often nonzero
_MAX_UNREDUCED_FEATURES = 4096
_MAX_Z_SCORE = 8  # Gaussian units are clipped here, since outliers would dominate the gradient


def _iterate_dense_chunks(X: FeatureMatrix) -> Iterator[tuple[slice, Array]]:
    for chunk in split_range(X.shape[0], VALUES_PER_CHUNK // max(1, X.shape[1])):
        yield chunk, to_dense(X[chunk])


@dataclass(frozen=True, eq=False)
class VisibleUnits:
    """A fitted transform from input features to visible units.

    Bernoulli units are x / max(x). Gaussian units are (x - column mean) / overall standard
    deviation or, if `axes` is set, principal components scaled to a mean square of 1 per sample.
    """

    is_gaussian: bool
    offset: Array  # (n_units,)
    scale: float
    columns: Array | None = None  # the indices of the features that PCA reads
    axes: Array | None = None  # the principal axes, (len(columns), n_units)

    @classmethod
    def fit(cls, X: FeatureMatrix, unit_type: str, n_reduced: int | None = None) -> VisibleUnits:
        check_choice("visible", unit_type, ("auto", "bernoulli", "gaussian"))
        n_samples, n_features = X.shape
        subset = X[draw_random_indices(n_samples, _SUBSET_SIZE, np.random.default_rng(0))]
        is_reducible = n_features > _MAX_UNREDUCED_FEATURES and unit_type != "bernoulli"
        if n_reduced is not None and is_reducible:
            return _fit_pca(subset, check_integer("n_reduced", n_reduced))
        values = X if isinstance(X, np.ndarray) else X.data
        minimum, maximum = float(values.min(initial=0)), float(values.max(initial=0))
        if unit_type == "bernoulli":
            if minimum < 0:
                raise ValueError(
                    f'visible="bernoulli" requires non-negative input, but X contains {minimum:g}; '
                    'use visible="gaussian"'
                )
            return cls(False, np.zeros(n_features), max(maximum, 1.0))
        if unit_type == "auto" and minimum >= 0 and _is_nearly_binary(subset, maximum):
            return cls(False, np.zeros(n_features), maximum or 1.0)
        means = sum(x.sum(axis=0, dtype=float) for _, x in _iterate_dense_chunks(X)) / n_samples
        squared_error = sum(
            ((x - means) ** 2).mean(axis=1).sum() for _, x in _iterate_dense_chunks(X)
        )
        return cls(True, means, float(np.sqrt(squared_error / n_samples)) or 1.0)

    @property
    def n_units(self) -> int:
        return len(self.offset)

    def transform(self, X: FeatureMatrix) -> Array:
        """Map `X` (n_samples, n_features) to float32 visible units (n_samples, n_units)."""
        visible = allocate_array(
            (X.shape[0], self.n_units), np.float32, "pass fewer samples per call"
        )
        if self.axes is None or self.columns is None:
            for chunk, values in _iterate_dense_chunks(X):
                centered_values = values - self.offset if self.is_gaussian else values
                np.divide(centered_values, self.scale, out=visible[chunk])
            minimum, maximum = (-_MAX_Z_SCORE, _MAX_Z_SCORE) if self.is_gaussian else (0, 1)
            return visible.clip(minimum, maximum, out=visible)
        for chunk in split_range(len(visible), VALUES_PER_CHUNK // len(self.columns)):
            visible[chunk] = (
                to_dense(keep_columns(X[chunk], self.columns)) @ self.axes - self.offset
            )
        rms = np.sqrt(np.einsum("ij,ij->i", visible, visible) / self.n_units)[:, None]
        return np.asarray(np.divide(visible, rms, out=visible, where=rms > 0))

    def inverse_transform(self, visible: Array) -> Array:
        values = visible * self.scale
        return np.asarray(values + self.offset if self.is_gaussian else values, np.float32)

    def validate_state(self, n_features: int) -> None:
        """Raise ValueError unless the fields, read from a file, are valid for `n_features`."""
        check_positive("units_.scale", self.scale)
        if self.axes is None or self.columns is None:
            validate_float_array("units_.offset", self.offset, n_features)
            return
        validate_indices("units_.columns", self.columns, n_features)
        validate_float_array("units_.offset", self.offset, self.n_units)
        validate_float_array("units_.axes", self.axes, len(self.columns), self.n_units)


def _fit_pca(X: FeatureMatrix, n_components: int) -> VisibleUnits:
    """Compute the principal axes over the columns of `X` that are most often nonzero."""
    if isinstance(X, np.ndarray):
        counts = np.count_nonzero(X, axis=0)
        nonzero_columns, counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        nonzero_columns, counts = np.unique(X.indices, return_counts=True)
    if len(nonzero_columns) == 0:
        raise ValueError("X is all zeros, so it has no principal components")
    order = (-counts).argsort(kind="stable")
    columns = nonzero_columns.take(order[:_MAX_PCA_COLUMNS])
    columns.sort()
    axes, _, offset = fit_pca(keep_columns(X, columns), n_components)
    if len(offset) == 0:
        raise ValueError("all samples in X are the same, so they have no principal components")
    return VisibleUnits(True, offset, 1.0, columns, axes)


def _is_nearly_binary(X: FeatureMatrix, maximum: float) -> bool:
    """Return whether the values are bimodal, with 75% within `maximum` / 10 of 0 or `maximum`."""
    n_low = n_high = 0
    for _, values in _iterate_dense_chunks(X):
        n_low += int(np.count_nonzero(values <= 0.1 * maximum))
        n_high += int(np.count_nonzero(values >= 0.9 * maximum))
    n_values = X.shape[0] * X.shape[1]
    n_middle = n_values - n_low - n_high
    return bool(min(n_low, n_high) > 0 and n_middle <= min(n_values / 4, 4 * n_low, 4 * n_high))
