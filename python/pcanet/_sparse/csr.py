"""Construction and column selection of CSR matrices, with minimal copying."""

from collections.abc import Callable, Iterable

import numpy as np
import scipy.sparse
import sklearn
from numpy.typing import ArrayLike

from .._runtime.arrays import split_range
from .._runtime.memory import (
    MAX_UNCHECKED_BYTES,
    check_memory_limit,
    format_bytes,
    get_available_bytes,
)
from .._runtime.native import core
from .._runtime.types import INT32_MAX, Array

type Csr = scipy.sparse.csr_array | scipy.sparse.csr_matrix
type FeatureMatrix = Array | Csr

BYTES_PER_NONZERO = 8
_MEMORY_HINT = "process the images in batches with iter_transform"


def _get_csr_class() -> type[Csr]:
    """Return the CSR class that scikit-learn is configured to output."""
    use_sparse_arrays = sklearn.get_config().get("sparse_interface") == "sparray"
    csr_class: type[Csr] = scipy.sparse.csr_array if use_sparse_arrays else scipy.sparse.csr_matrix
    return csr_class


def _get_index_dtype(max_index: float) -> type[np.signedinteger]:
    return np.int32 if max_index <= INT32_MAX else np.int64


class CsrBuilder:
    """Preallocated CSR buffers that kernels fill in place. Untouched pages use no memory."""

    def __init__(
        self,
        shape: tuple[int, int],
        max_nonzeros: int,
        estimate_nonzeros: Callable[[], float] = lambda: 0,
    ) -> None:
        """`estimate_nonzeros` is called only if `max_nonzeros` might exceed the memory."""
        self._shape, self._n_rows = shape, 0
        self._indptr = np.zeros(shape[0] + 1, np.int64)
        index_dtype = _get_index_dtype(shape[1])
        if max_nonzeros * BYTES_PER_NONZERO > MAX_UNCHECKED_BYTES:
            memory_bytes = get_available_bytes()
            if max_nonzeros > INT32_MAX or max_nonzeros * 12 > memory_bytes:
                expected_nonzeros = estimate_nonzeros()
                index_dtype = _get_index_dtype(max(shape[1], expected_nonzeros))
                itemsize = 4 + np.dtype(index_dtype).itemsize
                check_memory_limit(
                    f"the features of {shape[0]:,} images",
                    expected_nonzeros * itemsize,
                    _MEMORY_HINT,
                )
                max_nonzeros = min(max_nonzeros, int(0.95 * memory_bytes) // itemsize)
        self._data, self._indices = (
            np.empty(max_nonzeros, np.float32),
            np.empty(max_nonzeros, index_dtype),
        )

    def write_rows(self, n_rows: int, kernel: Callable[[Array, Array, Array], None]) -> None:
        """Call kernel(data, indices, indptr), which writes `n_rows` rows from indptr[0] on."""
        try:
            kernel(self._data, self._indices, self._indptr[self._n_rows :][: n_rows + 1])
        except core.OutputCapacityError:
            capacity = format_bytes(self._data.nbytes + self._indices.nbytes)
            raise MemoryError(
                f"the features exceed the {capacity} of available memory; {_MEMORY_HINT}"
            ) from None
        self._n_rows += n_rows

    def append_rows(self, matrix: Csr) -> None:
        def copy_rows(data: Array, indices: Array, indptr: Array) -> None:
            indptr[1:] = indptr[0] + matrix.indptr[1:]
            if indptr[-1] > len(data):
                raise core.OutputCapacityError
            span = slice(indptr[0], indptr[-1])
            data[span], indices[span] = matrix.data, matrix.indices

        self.write_rows(matrix.shape[0], copy_rows)

    def build_matrix(self) -> Csr:
        n_nonzeros = int(self._indptr[-1])
        core.truncate_array(self._data, n_nonzeros)  # SciPy would copy a short slice
        core.truncate_array(self._indices, n_nonzeros)
        index_dtype = _get_index_dtype(max(n_nonzeros, *self._shape))
        indices, indptr = (x.astype(index_dtype, copy=False) for x in (self._indices, self._indptr))
        matrix = _get_csr_class()((self._data, indices, indptr), shape=self._shape)
        matrix.has_canonical_format = True
        return matrix


def to_dense(matrix: FeatureMatrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def join_rows(blocks: list[FeatureMatrix]) -> FeatureMatrix:
    """Stack `blocks` vertically. Sparse blocks are removed from the list, to free their memory."""
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    shape = sum(block.shape[0] for block in blocks), blocks[0].shape[1]
    builder = CsrBuilder(shape, sum(block.size for block in blocks))
    while blocks:
        builder.append_rows(blocks.pop(0))
    return builder.build_matrix()


def slice_rows(matrix: Csr, row_slice: slice) -> Csr:
    """Return matrix[row_slice], without SciPy's copy if `row_slice` covers the whole matrix."""
    return matrix if row_slice.stop - row_slice.start == matrix.shape[0] else matrix[row_slice]


def find_nonzero_columns(blocks: Iterable[Csr], known_columns: ArrayLike = ()) -> Array:
    """Return the sorted union of `known_columns` and the nonzero columns of `blocks`."""
    columns = np.asarray(known_columns, np.int64)
    for block in blocks:
        if block.shape[1] <= 16 * block.nnz:
            is_nonzero = np.zeros(block.shape[1], bool)
            for chunk in split_range(block.nnz, 1 << 20):  # NumPy copies the indices to int64
                is_nonzero[block.indices[chunk]] = True
            is_nonzero[columns] = True
            columns = np.flatnonzero(is_nonzero)
        else:
            columns = np.union1d(columns, block.indices)
    return columns


def keep_columns(matrix: FeatureMatrix, columns: Array) -> FeatureMatrix:
    """Return matrix[:, columns] for ascending `columns`, in O(nnz) memory."""
    if isinstance(matrix, np.ndarray) or matrix.shape[1] <= 16 * matrix.nnz:
        return matrix[:, columns]
    column_indices = np.searchsorted(columns, matrix.indices)
    kept_entries = np.flatnonzero(
        np.pad(columns, (0, 1), constant_values=-1)[column_indices] == matrix.indices
    )
    arrays = (
        matrix.data[kept_entries],
        column_indices[kept_entries],
        np.searchsorted(kept_entries, matrix.indptr),
    )
    return type(matrix)(arrays, shape=(matrix.shape[0], len(columns)))


def scatter_columns(matrix: Csr, column_indices: Array, n_columns: int) -> Csr:
    """Return a matrix of `n_columns` with column j of `matrix` at `column_indices[j]`."""
    indices = column_indices.astype(_get_index_dtype(n_columns))[matrix.indices]
    return type(matrix)((matrix.data, indices, matrix.indptr), (matrix.shape[0], n_columns))
