"""Chi-square distances to a gallery of sparse histograms."""

from typing import NamedTuple

import numpy as np

from .._runtime.arrays import split_range
from .._runtime.memory import allocate_array
from .._runtime.native import core
from .._runtime.types import Array
from .._sparse.csr import Csr, keep_columns, scatter_columns
from .._sparse.matrices import ValidatedMatrix

_MAX_PANEL_BYTES, _MAX_PANEL_BYTES_PER_NONZERO = 1 << 29, 64
_QUERIES_PER_PANEL = 16


class _Panel(NamedTuple):
    """A few histograms as a dense array of shape (n_features + padding, n_histograms)."""

    values: Array
    row_sums: Array

    @classmethod
    def from_csr(cls, histograms: Csr, row_sums: Array, dtype: type) -> _Panel:
        values = allocate_array((histograms.shape[1] + core.PANEL_ROWS, histograms.shape[0]), dtype)
        values.fill(0)
        row_indices = np.arange(histograms.shape[0]).repeat(np.diff(histograms.indptr))
        values[histograms.indices, row_indices] = histograms.data
        return cls(values, row_sums)

    def compute_distances(self, histograms: ValidatedMatrix, n_threads: int) -> Array:
        out = np.empty((len(histograms), len(self.row_sums)))
        core.compute_chi_square_distances(
            histograms.native, self.values, self.row_sums, out, n_threads
        )
        return out


def _sum_rows(histograms: Csr) -> Array:
    return np.asarray(histograms.astype(np.float64).sum(axis=1))


class ChiSquareGallery:
    """The kernel needs one dense operand: the gallery if it is small, and otherwise the queries."""

    def __init__(self, histograms: Csr, columns: Array, n_features: int) -> None:
        """`histograms` holds only the features at the indices `columns`, out of `n_features`."""
        self._histograms, self._columns, self._panels = histograms, columns, list[_Panel]()
        max_bytes = min(_MAX_PANEL_BYTES, _MAX_PANEL_BYTES_PER_NONZERO * histograms.nnz)
        if histograms.shape[0] * n_features > max_bytes:
            return
        fits_uint8 = (histograms.data == histograms.data.clip(0, 255).round()).all()
        dtype = np.uint8 if fits_uint8 else np.float32
        if histograms.shape[0] * n_features * np.dtype(dtype).itemsize > max_bytes:
            return
        for block in split_range(histograms.shape[0], core.PANEL_ROWS):
            block_histograms = histograms[block]
            widened_histograms = scatter_columns(block_histograms, columns, n_features)
            row_sums = _sum_rows(block_histograms)
            self._panels.append(_Panel.from_csr(widened_histograms, row_sums, dtype))

    def compute_distances(self, queries: ValidatedMatrix, n_threads: int) -> Array:
        """Return the distances, of shape (n_queries, n_gallery)."""
        if self._panels:
            return np.hstack(
                [panel.compute_distances(queries, n_threads) for panel in self._panels]
            )
        gallery, distance_blocks = ValidatedMatrix.from_array(self._histograms, n_threads), []
        for block in split_range(len(queries), _QUERIES_PER_PANEL):
            histograms = queries.values[block]
            panel = _Panel.from_csr(
                keep_columns(histograms, self._columns), _sum_rows(histograms), np.float32
            )
            distance_blocks.append(panel.compute_distances(gallery, n_threads).T)
        return np.vstack(distance_blocks)
