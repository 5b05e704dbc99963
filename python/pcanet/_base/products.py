"""Float32 matrix products whose result does not depend on the thread count."""

import numpy as np

from .._runtime.native import core
from .._runtime.types import Array


def multiply_matrices(left: Array, right: Array, n_threads: int) -> Array:
    """Return `left @ right`, for non-empty matrices in C or Fortran order."""
    out = np.empty((len(left), right.shape[1]), np.float32)
    core.multiply(left, right, False, out, n_threads)
    return out
