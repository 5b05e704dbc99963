"""Shrinks features along the directions in which augmented views move them."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from .._base.products import multiply_matrices
from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array

_RELATIVE_FLOOR = 3.0  # times the mean eigenvalue; a lower one also suppresses content


@dataclass(frozen=True, eq=False)
class NuisanceWhitening:
    """The symmetric map I - D^T C D, for differences D between views and their originals.

    It scales each eigenvector of D^T D by sqrt(f / (eigenvalue + f)), for a floor f.
    """

    differences: Array  # float32, of shape (n_views, n_features)
    coefficients: Array  # C
    n_threads: int

    @classmethod
    def from_differences(cls, differences: Array, n_threads: int) -> NuisanceWhitening:
        gram = multiply_matrices(differences, differences.T, n_threads)
        with use_single_blas_thread():
            eigenvalues, vectors = scipy.linalg.eigh(gram, driver="evd")
            floor = _RELATIVE_FLOOR * float(eigenvalues.mean()) or 1.0
            # This is (1 - sqrt(f / (eigenvalue + f))) / eigenvalue, and finite at 0.
            roots = np.sqrt(eigenvalues.clip(0) + floor)
            coefficients = vectors / (roots * (roots + floor**0.5)) @ vectors.T
        return cls(differences, np.ascontiguousarray(coefficients, np.float32), n_threads)

    def apply(self, rows: Array) -> Array:
        """Return the whitened float32 `rows`, of shape (n_rows, n_features)."""
        coordinates = multiply_matrices(rows, self.differences.T, self.n_threads)
        coordinates = multiply_matrices(coordinates, self.coefficients, self.n_threads)
        corrections = multiply_matrices(coordinates, self.differences, self.n_threads)
        return np.asarray(np.subtract(rows, corrections, out=corrections))
