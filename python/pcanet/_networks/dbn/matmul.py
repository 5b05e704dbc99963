"""Matrix multiplication in the compiled core, for training.

Training makes thousands of small products. On a loaded machine a BLAS stalls at the thread barrier
of each one, and its rounding depends on the thread count.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._runtime.native import core
from ..._runtime.types import Array

type Matmul = Callable[..., Array]  # np.matmul or a NativeMatmul


@dataclass(frozen=True)
class NativeMatmul:
    """Multiplies two matrices of one dtype. `skip_zeros`, for a sparse `left`, requires float32."""

    n_threads: int
    skip_zeros: bool = False

    def __call__(
        self, left: Array, right: Array, out: Array | None = None, accumulate: bool = False
    ) -> Array:
        if out is None:
            out = np.empty((len(left), right.shape[1]), right.dtype)
        left, right = (matrix if matrix.flags.forc else matrix.copy() for matrix in (left, right))
        kernel = core.multiply_sparse_left if self.skip_zeros else core.multiply
        kernel(left, right, accumulate, out, self.n_threads)
        return out
