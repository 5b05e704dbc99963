"""Square roots of symmetric matrices, by Newton-Schulz iteration or eigendecomposition."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ._runtime.arrays import split_range
from ._runtime.native import core
from ._runtime.threads import use_single_blas_thread
from ._runtime.types import Array

_VALUES_PER_TASK = 1 << 14


class _SolverConfig(NamedTuple):
    min_relative_root: float  # the smallest accurate root, over sqrt(Frobenius norm)
    tolerance: float
    max_iterative_size: int  # eigendecomposition is faster for larger matrices


# Rounding perturbs zero eigenvalues by about eps |M|. The iteration must stop before it resolves
# them, because it diverges on negative eigenvalues.
_SOLVER_CONFIGS = {
    np.float32: _SolverConfig(3e-3, 1e-6, 128),
    np.float64: _SolverConfig(2e-7, 1e-14, 32),
}


def compute_square_roots(matrices: Array, out: Array, n_threads: int) -> None:
    """Write the square root of each symmetric matrix in `matrices` (n, c, c) to `out`.

    Only lower triangles are read. If a matrix is not positive semidefinite, `out` is not finite.
    """
    n_matrices, size, _ = matrices.shape
    config = _SOLVER_CONFIGS[matrices.dtype.type]
    if size <= config.max_iterative_size:
        core.compute_square_roots(
            matrices, core.RootAccuracy(config.min_relative_root, config.tolerance), out, n_threads
        )
        return

    def solve_chunk(chunk: slice) -> None:
        out[chunk] = _compute_roots_by_eigh(matrices[chunk], config.min_relative_root**2)

    chunks = split_range(n_matrices, _VALUES_PER_TASK // size**2)
    with use_single_blas_thread():
        is_parallel = min(n_threads, len(chunks)) > 1
        with ThreadPoolExecutor(n_threads) as executor:
            list((executor.map if is_parallel else map)(solve_chunk, chunks))


def _compute_roots_by_eigh(matrices: Array, relative_tolerance: float) -> Array | float:
    if not np.isfinite(np.tril(matrices)).all():
        return np.nan
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    if (eigenvalues[:, 0] < -relative_tolerance * abs(eigenvalues).sum(axis=1)).any():
        return np.nan
    eigenvectors *= eigenvalues.clip(0)[:, None] ** 0.25
    return np.asarray(eigenvectors @ eigenvectors.mT)
