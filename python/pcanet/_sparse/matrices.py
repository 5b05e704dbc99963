"""Feature matrices, validated so that the compiled core can read them in place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from .._runtime.arrays import as_native_layout, as_real_array
from .._runtime.native import core
from .._runtime.types import Array
from .csr import Csr, FeatureMatrix

FLOAT_DTYPES = (np.float64, np.float32)
PACKED_BYTES_PER_NONZERO = 2  # for histograms with small counts


def as_feature_matrix(X: ArrayLike | Csr, dtypes: Sequence[type] = FLOAT_DTYPES) -> FeatureMatrix:
    """Return `X` as a 2-D array or a CSR matrix, converted to dtypes[0] unless in `dtypes`."""
    if isinstance(X, np.ma.MaskedArray):
        X = as_real_array("X", X)
    if isinstance(X, np.ndarray):
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype in dtypes and X.size > 0:
            return X  # check_array takes longer than processing a small batch
    elif scipy.sparse.issparse(X):
        X = _convert_dtype(X, dtypes)
        if X.format == "csr" and X.ndim == 2 and 0 not in X.shape:
            return X
    return check_array(X, accept_sparse="csr", dtype=list(dtypes), ensure_all_finite=False)


def _convert_dtype(X: Csr, dtypes: Sequence[type]) -> Csr:
    """Convert CSR values without SciPy's `astype`, which reads through unvalidated indices."""
    if X.format != "csr" or X.dtype in dtypes:
        return X
    return type(X)((X.data.astype(dtypes[0]), X.indices, X.indptr), shape=X.shape)


@dataclass(frozen=True)
class NativeMatrix:
    """A feature matrix in a format that only the compiled core reads."""

    native: core.Matrix
    indptr: Array  # the offset of each row's first value, then the total
    bytes_per_value: int

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def compute_linear_scores(self, coef: Array, intercept: Array | float, n_threads: int) -> Array:
        """Compute X @ coef.T + intercept in float64, without a float64 copy of X."""
        weights = as_native_layout(np.atleast_2d(coef).T, np.float64)
        scores = np.empty((len(self), weights.shape[1]))
        core.compute_linear_scores(self.native, weights, scores, n_threads)
        scores += intercept
        return scores[:, 0] if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class ValidatedMatrix(NativeMatrix):
    """A finite float array or canonical CSR matrix, with the compiled core's view of it."""

    values: FeatureMatrix

    @classmethod
    def from_array(cls, X: FeatureMatrix, n_threads: int) -> ValidatedMatrix:
        if isinstance(X, np.ndarray):
            X = as_native_layout(X, X.dtype)
            native = core.make_dense_matrix(X, n_threads)
            indptr, bytes_per_value = np.arange(len(X) + 1) * X.shape[1], X.itemsize
        else:
            index_dtype = np.promote_types(X.indices.dtype, X.indptr.dtype)
            indices, indptr = (
                as_native_layout(array, index_dtype) for array in (X.indices, X.indptr)
            )
            data = as_native_layout(X.data, X.dtype)
            native = core.make_sparse_matrix(data, indices, indptr, X.shape, n_threads)
            bytes_per_value = data.itemsize + indices.itemsize
        if not native.is_finite:
            raise ValueError("X contains NaN or infinity; replace them or drop those rows")
        if native.is_sorted:
            return cls(native, indptr, bytes_per_value, X)
        canonical = scipy.sparse.csr_array((data, indices, indptr), shape=X.shape, copy=True)
        canonical.sum_duplicates()
        return cls.from_array(canonical, n_threads)
