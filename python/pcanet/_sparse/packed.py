"""Histograms packed into two bytes per nonzero, for the compiled core's classifiers."""

from collections.abc import Callable

import numpy as np

from .._runtime.memory import MAX_UNCHECKED_BYTES, get_available_bytes
from .._runtime.native import core
from .._runtime.types import Array
from .matrices import PACKED_BYTES_PER_NONZERO, NativeMatrix


class PackedBuilder:
    """Preallocated buffers that kernels fill in place, like those of `CsrBuilder`."""

    def __init__(self, n_rows: int, max_nonzeros: int) -> None:
        if max_nonzeros * PACKED_BYTES_PER_NONZERO > MAX_UNCHECKED_BYTES:
            max_nonzeros = min(
                max_nonzeros, int(0.95 * get_available_bytes()) // PACKED_BYTES_PER_NONZERO
            )
        self._entries, self._scales = (
            np.empty(max_nonzeros, np.uint16),
            np.empty(n_rows, np.float32),
        )
        self._indptr, self._n_rows = np.zeros(n_rows + 1, np.int64), 0

    def write_rows(self, n_rows: int, kernel: Callable[[Array, Array, Array], None]) -> None:
        """Call kernel(entries, scales, indptr), which writes `n_rows` rows from indptr[0] on."""
        start, self._n_rows = self._n_rows, self._n_rows + n_rows
        kernel(self._entries, self._scales[start:][:n_rows], self._indptr[start:][: n_rows + 1])

    def build_matrix(self, n_columns: int, apply_sqrt: bool, n_threads: int) -> NativeMatrix:
        core.truncate_array(self._entries, int(self._indptr[-1]))
        arrays = self._entries, self._indptr, self._scales
        native = core.make_packed_matrix(*arrays, apply_sqrt, n_columns, n_threads)
        return NativeMatrix(native, self._indptr, PACKED_BYTES_PER_NONZERO)
