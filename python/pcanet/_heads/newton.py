"""The squared-hinge SVM in the primal, by Newton's method (Keerthi and DeCoste 2005).

With few features and many samples, dual coordinate descent can take thousands of passes. A Newton
step solves the ridge regression of the samples inside the margin, and a few steps converge.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from .._runtime.arrays import split_range
from .._runtime.threads import use_single_blas_thread
from .._runtime.types import Array
from .._sparse.csr import to_dense
from .._sparse.matrices import ValidatedMatrix

_MAX_DENSE_FEATURES = 2048
_VALUES_PER_BLOCK = 1 << 20
_MIN_DECREMENT = 1e-12  # The stopping tolerance, relative to the objective.
_JITTER = 1e-12  # Relative to the Hessian's diagonal; absorbs rounding error in unscaled data.


class SvmProblem(NamedTuple):
    """The arguments of `core.SvmSolver`: one binary problem for each entry of the class costs."""

    labels: Array  # The problem in which each sample is positive, if there is one.
    sample_costs: Array
    positive_costs: Array  # A sample's C is its own cost times its class's.
    negative_costs: Array
    n_features: int
    constant_feature: float
    squared_hinge: bool
    tolerance: float
    targets: Array | None = None  # Of ridge regression: float32, of shape (n_samples, n_problems).


def estimate_newton_cost(matrix: ValidatedMatrix) -> int | None:
    """Return the cost of Newton's method in dual passes, or None if `matrix` is too wide for it."""
    (n_samples, n_features), n_values = matrix.values.shape, int(matrix.indptr[-1])
    if n_samples <= n_features or n_samples * n_features**2 > _MAX_DENSE_FEATURES * n_values:
        return None
    return 4 + int(n_samples * n_features**2 / (16 * n_values))


def refine_with_newton(
    matrix: ValidatedMatrix, problem: SvmProblem, solution: Array, max_steps: int, n_threads: int
) -> int | None:
    """Optimize each column of `solution`. Return the largest step count, or None on failure."""
    classes = range(solution.shape[1])
    if matrix.indptr[-1] <= _VALUES_PER_BLOCK:
        n_threads = 1
    threads_per_class = max(1, n_threads // len(classes))

    def refine_class(class_index: int) -> int | None:
        is_positive = problem.labels == class_index
        costs = np.where(
            is_positive, problem.positive_costs[class_index], problem.negative_costs[class_index]
        )
        signs = np.where(is_positive, 1.0, -1.0)
        primal = _PrimalProblem(
            matrix, problem.constant_feature, signs, problem.sample_costs * costs, threads_per_class
        )
        return primal.minimize(solution[:, class_index], max_steps)

    with use_single_blas_thread():
        steps = list(_map_in_order(refine_class, classes, n_threads))
    return None if None in steps else max(filter(None, steps))


def _map_in_order[T, R](
    function: Callable[[T], R], items: Sequence[T], n_threads: int
) -> Iterator[R]:
    """Yield the results in the order of `items`, with at most `2 * n_threads` of them pending."""
    if min(n_threads, len(items)) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_threads) as executor:
        yield from executor.map(function, items, buffersize=2 * n_threads)


@dataclass(frozen=True)
class _PrimalProblem:
    """One class's objective, |w|^2 / 2 + sum_i costs_i max(0, 1 - signs_i w.(x_i, constant))^2."""

    matrix: ValidatedMatrix
    constant: float
    signs: Array
    costs: Array
    n_threads: int

    def minimize(self, weights: Array, max_steps: int) -> int | None:
        """Optimize `weights` in place. Return the step count, or None if it did not converge."""
        slack = 1 - self._compute_margins(weights)
        if not self._compute_objective(weights, slack) < self.costs.sum():
            weights[:], slack[:] = 0, 1  # Zero weights have a lower objective.
        for n_steps in range(max_steps):
            try:
                gradient, step = self._compute_newton_step(weights, slack)
            except np.linalg.LinAlgError:
                break
            objective, decrement = self._compute_objective(weights, slack), -gradient @ step
            margin_change, step_size = self._compute_margins(step), 1.0
            while step_size * decrement > _MIN_DECREMENT * objective:
                new_objective = self._compute_objective(
                    weights + step_size * step, slack - step_size * margin_change
                )
                if new_objective <= objective - 0.01 * step_size * decrement:
                    break
                step_size /= 2
            else:
                return n_steps + 1
            was_inside = slack > 0
            weights += step_size * step
            slack -= step_size * margin_change
            if step_size == 1 and (was_inside == (slack > 0)).all():
                return n_steps + 1  # The quadratic model was exact.
        return None

    def _compute_margins(self, weights: Array) -> Array:
        scores = self.matrix.compute_linear_scores(
            weights[:-1], weights[-1] * self.constant, n_threads=self.n_threads
        )
        return np.asarray(self.signs * scores)

    def _compute_objective(self, weights: Array, slack: Array) -> float:
        return float(weights @ weights / 2 + self.costs @ np.maximum(slack, 0) ** 2)

    def _compute_newton_step(self, weights: Array, slack: Array) -> tuple[Array, Array]:
        """Return the gradient and the step. Features that are 0 inside the margin get weight 0."""
        support_indices = np.flatnonzero(self.costs * slack > 0)
        index_blocks = [
            support_indices[block]
            for block in split_range(len(support_indices), _VALUES_PER_BLOCK // len(weights))
        ]

        def find_nonzero_features(indices: Array) -> Array:
            return np.asarray(to_dense(self.matrix.values[indices]).any(axis=0))

        def compute_block_terms(indices: Array) -> tuple[Array, Array]:
            """Return these samples' terms of the negative gradient and of the Hessian."""
            features = to_dense(self.matrix.values[indices]).take(active_features, axis=1)
            block, sqrt_costs = np.asarray(features, float), np.sqrt(2 * self.costs[indices])
            block[:, -1] = self.constant
            block *= sqrt_costs[:, None]
            return (sqrt_costs * self.signs[indices] * slack[indices]) @ block, block.T @ block

        is_nonzero = np.zeros(len(weights) - 1, bool)
        for block_mask in _map_in_order(find_nonzero_features, index_blocks, self.n_threads):
            is_nonzero |= block_mask
        active_features = np.append(np.flatnonzero(is_nonzero), -1)  # -1 is the constant feature.
        gradient, step, hessian = weights.copy(), -weights, np.eye(len(active_features))
        for descent, curvature in _map_in_order(compute_block_terms, index_blocks, self.n_threads):
            gradient[active_features] -= descent
            hessian += curvature
        hessian.flat[:: len(active_features) + 1] *= 1 + _JITTER
        factor = np.linalg.cholesky(hessian)  # Unlike SciPy's, this releases the GIL.
        step[active_features] = scipy.linalg.cho_solve(
            (factor.T, False), -gradient[active_features], check_finite=False
        )
        return gradient, step
