"""Ridge regression in the dual, with exact leave-one-group-out scores.

It minimizes alpha |w|^2 + sum_i u_i (w.x_i + b - y_i)^2, for sample weights u. The intercept b is
the weight of a constant feature whose square is the mean squared norm of the samples.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._base.groups import get_group_members
from .._base.products import multiply_matrices
from .._runtime.arrays import split_range
from .._runtime.memory import check_memory_limit
from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array
from .._sparse.csr import FeatureMatrix, to_dense
from .cholesky import invert_cholesky_factor

type BlockReader = Callable[
    [slice], FeatureMatrix
]  # Returns the float32 features of a range of samples.

_BLOCK_SIZE = 256  # Fixed, so that no sum depends on the thread count or the memory limit.
# The grid of alpha, relative to the mean squared norm of the samples.
_INITIAL_ALPHA, _ALPHA_RATIO, _ALPHA_EXPONENTS = 0.03, 3.0, range(-3, 6)
_MIN_RELATIVE_WEIGHT = 1e-12  # Replaces a weight of 0, which the dual would divide by.


class RidgeTargets(NamedTuple):
    values: Array  # float32, of shape (n_samples, n_outputs).
    weights: Array
    groups: Array  # Samples with the same group number are held out together.
    is_recalibrated: bool = (
        False  # Whether the scores will be scaled and shifted for class weights.
    )


class RidgeSolution(NamedTuple):
    alpha: float
    dual_coef: Array
    intercepts: Array
    held_out_scores: Array  # Each sample's scores from the model that is fitted without its group.
    held_out_gains: Array  # The held-out scores for targets that are all 1.

    def correct_class_scores(self, targets: RidgeTargets, n_images: int) -> Array:
        """Return the held-out scores, corrected for the lower prior of the held-out class."""
        prior_shifts = (targets.values - targets.values.mean(axis=0)) / (n_images - 1)
        return np.asarray(self.held_out_scores + self.held_out_gains * prior_shifts)

    def compute_coefficients(self, read_block: BlockReader, n_threads: int) -> Array:
        """Return the primal weights, of shape (n_outputs, n_features)."""
        total: Array = np.zeros(())
        for block in split_range(len(self.dual_coef), _BLOCK_SIZE):
            features, dual_coef = read_block(block), self.dual_coef[block]
            if isinstance(features, np.ndarray):
                products = multiply_matrices(
                    dual_coef.T, np.ascontiguousarray(features), n_threads
                ).T
            else:
                products = features.T @ dual_coef
            total = total + products.astype(np.float64)
        return np.transpose(total)


def estimate_gram_bytes(n_samples: int) -> int:
    """Return the size of a float32 Gram matrix and its Cholesky factor."""
    return 8 * n_samples**2


def estimate_weight_bytes(n_features: int, n_outputs: int) -> int:
    """Return the peak size of the primal weights, as they are accumulated."""
    return 20 * n_features * n_outputs


def compute_lower_gram(
    read_block: BlockReader, n_samples: int, n_cached: int, n_threads: int
) -> Array:
    """Compute the lower triangle of the Gram matrix.

    About `n_cached` samples are in memory at once; the others are read again as needed.
    """
    check_memory_limit("the Gram matrix", estimate_gram_bytes(n_samples), "use FastLinearSVC")
    gram = np.zeros((n_samples, n_samples), np.float32, order="F")
    blocks = split_range(n_samples, _BLOCK_SIZE)

    def write_block(row_block: slice, features: Array, cached_block: tuple[slice, Array]) -> None:
        column_block, cached_features = cached_block
        gram[row_block, column_block] = features @ cached_features.T

    for panel in split_range(len(blocks), math.ceil(n_cached / _BLOCK_SIZE)):
        cached_blocks: list[tuple[slice, Array]] = []
        for index in range(panel.start, len(blocks)):
            features = read_block(blocks[index])  # Frees the previous block before the next line.
            features = to_dense(features)
            if index < panel.stop:
                cached_blocks.append((blocks[index], features))
            with use_single_blas_thread(), ThreadPoolExecutor(n_threads) as executor:
                list(executor.map(partial(write_block, blocks[index], features), cached_blocks))
    return gram


def compute_gram(features: FeatureMatrix, n_threads: int) -> Array:
    """Compute the lower triangle of the Gram matrix of `features`, which are in memory."""
    n_samples = features.shape[0]
    return compute_lower_gram(features.__getitem__, n_samples, n_samples, n_threads)


def solve_ridge(
    gram: Array, targets: RidgeTargets, alpha: float | None = None, n_threads: int = 1
) -> RidgeSolution:
    """Solve from the lower triangle `gram`. `alpha=None` minimizes the held-out squared error."""
    mean_squared_norm = float(gram.trace()) / len(gram) or 1.0
    group_members = get_group_members(targets.groups)
    solve = cache(partial(_solve_dual, gram, mean_squared_norm, targets, group_members, n_threads))

    def compute_error(alpha: float) -> float:
        if (solution := solve(alpha)) is None:
            return math.inf
        return _compute_squared_error(solution.held_out_scores, targets)

    with use_single_blas_thread():
        if alpha is None:
            alpha = _select_alpha(compute_error, mean_squared_norm * float(targets.weights.mean()))
        if (solution := solve(alpha)) is None:
            raise ValueError(
                f"alpha={alpha:g} is too small for these features and sample weights: the "
                "regularized Gram matrix is singular; raise alpha"
            )
    return solution


def _compute_squared_error(scores: Array, targets: RidgeTargets) -> float:
    """Return the weighted squared error, after the best scale and shifts if `is_recalibrated`."""
    values, weights = targets.values, targets.weights[:, None]
    if targets.is_recalibrated:
        scores, values = (x - np.average(x, 0, targets.weights) for x in (scores, values))
        scores *= max(0, (weights * scores * values).sum()) / ((weights * scores**2).sum() or 1)
    return float((weights * (scores - values) ** 2).sum())


def _solve_dual(
    gram: Array,
    constant: float,
    targets: RidgeTargets,
    group_members: list[Array],
    n_threads: int,
    alpha: float,
) -> RidgeSolution | None:
    """Return the solution for `alpha`, or None if the kernel matrix K is not positive definite.

    The dual coefficients are a = K^-1 y. The held-out residual of group g is (K^-1)_gg^-1 a_g.
    """
    kernel = gram + np.float32(constant)
    weights = np.maximum(targets.weights, _MIN_RELATIVE_WEIGHT * targets.weights.max())
    kernel[np.diag_indices(len(kernel))] += alpha / weights
    try:
        inverse_factor = invert_cholesky_factor(kernel, n_threads)
    except np.linalg.LinAlgError:
        return None
    values = np.pad(targets.values, ((0, 0), (0, 1)), constant_values=1)
    whitened_values = multiply_matrices(inverse_factor, values, n_threads)
    dual_coef = multiply_matrices(inverse_factor.T, whitened_values, n_threads)
    residuals = dual_coef / np.einsum("ij,ij->j", inverse_factor, inverse_factor)[:, None]
    for members in group_members:
        if len(members) > 1:
            columns = inverse_factor[members[0] :, members].astype(np.float64)
            residuals[members] = np.linalg.solve(columns.T @ columns, dual_coef[members])
    dual_coef, scores = np.ascontiguousarray(dual_coef[:, :-1]), values - residuals
    intercepts = constant * dual_coef.sum(axis=0, dtype=np.float64)
    return RidgeSolution(alpha, dual_coef, intercepts, scores[:, :-1], scores[:, -1:])


def _select_alpha(compute_error: Callable[[float], float], scale: float) -> float:
    """Descend to a local minimum on a geometric grid. In practice the error is unimodal."""
    grid = [_INITIAL_ALPHA * scale * _ALPHA_RATIO**exponent for exponent in _ALPHA_EXPONENTS]

    def is_improvement(index: int, step: int) -> bool:
        is_on_grid = 0 <= index + step < len(grid)
        return is_on_grid and compute_error(grid[index + step]) < compute_error(grid[index])

    index = _ALPHA_EXPONENTS.index(0)
    step = 1 if is_improvement(index, 1) else -1
    while is_improvement(index, step):
        index += step
    return grid[index]
