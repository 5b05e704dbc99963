"""The default head: multinomial logistic regression, cross-validated on held-out regions."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import minimize

from ..._base.calibration import fit_inverse_temperature
from ..._base.targets import Targets
from ..._runtime.arrays import get_spaced_indices
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array
from .priors import compute_balance_offsets, estimate_prior_offsets

_FOLD_COUNT = 3
_MIN_INVERSE_TEMPERATURE, _MAX_ALPHA = 0.8, 10.0
_INTERCEPT_SCALING = 10.0  # the constant feature whose weight is the intercept
_MAX_HESSIAN_SAMPLES, _TYPICAL_CURVATURE = 1000, 0.03
_TOLERANCE, _MAX_ITERATIONS = 3e-4, 200


class LinearHead(NamedTuple):
    """A fitted head on standardized features, and its out-of-fold predictions."""

    coef: Array  # (n_classes, n_features)
    intercept: Array  # (n_classes,)
    held_out_indices: Array
    held_out_predictions: Array  # class indices


def fit_linear_head(
    X: Array,
    targets: Targets,
    penalty_matrix: Array,
    scene_features: Array | None,
    rng: np.random.Generator,
    n_threads: int,
) -> LinearHead:
    """Fit the head to the (n_samples, n_features) float32 standardized features `X`.

    Given `scene_features`, those of uniformly sampled pixels, the intercept is adapted to the
    scene's class priors. The softmax temperature is fitted to the out-of-fold logits. If those are
    overconfident, the penalty is first multiplied by the square of that temperature.
    """
    X = np.pad(X, ((0, 0), (0, 1)), constant_values=_INTERCEPT_SCALING)
    y, class_counts = targets.y, np.bincount(targets.y)
    with use_single_blas_thread():
        solver = _LogisticSolver(X, penalty_matrix)
        zeros = np.zeros((len(class_counts), X.shape[1]), np.float32)
        result = _CrossValidation(1.0, zeros, np.arange(0), zeros.T[:0], 1.0)
        if targets.can_be_validated:
            folds = targets.assign_folds(_FOLD_COUNT, rng)
            result = _cross_validate(solver, X, y, folds, 1.0, n_threads)
            if result.inverse_temperature < _MIN_INVERSE_TEMPERATURE:
                alpha = min(result.inverse_temperature**-2, _MAX_ALPHA)
                result = _cross_validate(solver, X, y, folds, alpha, n_threads)
        weights = solver.solve(X, y, result.alpha, result.mean_weights)
        coef, intercept = weights[:, :-1], _INTERCEPT_SCALING * weights[:, -1]
        held_out_logits = result.logits
        if scene_features is not None and len(scene_features):
            scene_logits = scene_features @ coef.T + intercept
            intercept = intercept + estimate_prior_offsets(scene_logits, class_counts)
            # Held-out pixels have the labels' class frequencies, and not the scene's.
            held_out_logits = held_out_logits + compute_balance_offsets(class_counts)
    return LinearHead(
        result.inverse_temperature * coef,
        result.inverse_temperature * intercept,
        result.indices,
        held_out_logits.argmax(axis=1),
    )


class _LogisticSolver:
    """Minimizes the summed cross-entropy + alpha w^T P w / 2 with preconditioned L-BFGS.

    The preconditioner is the inverse Cholesky factor of an approximate Hessian on `X`, and serves
    any subset of `X`. The last column of `X` is the constant feature, which `penalty_matrix` omits.
    """

    def __init__(self, X: Array, penalty_matrix: Array) -> None:
        self._penalty_matrix = np.pad(penalty_matrix, (0, 1))
        self._penalty_matrix[-1, -1] = 1
        sample = X[get_spaced_indices(len(X), _MAX_HESSIAN_SAMPLES)]
        hessian = (sample.T @ sample).astype(np.float64)
        hessian *= _TYPICAL_CURVATURE * len(X) / len(sample)
        hessian += self._penalty_matrix
        factor = scipy.linalg.cholesky(hessian.T, lower=True, overwrite_a=True)
        self._preconditioner = scipy.linalg.lapack.strtri(factor.astype(np.float32), lower=True)[0]

    def solve(self, X: Array, y: Array, alpha: float, initial_weights: Array) -> Array:
        """Return the (n_classes, n_features) weights for the class indices `y`."""
        one_hot = np.eye(len(initial_weights), dtype=np.float32)[:, y]

        def compute_weights(step: Array) -> Array:
            step = step.reshape(initial_weights.shape).astype(np.float32)
            return np.asarray(initial_weights + _multiply_by_class(step, self._preconditioner))

        def compute_loss_and_gradient(step: Array) -> tuple[float, Array]:
            weights = compute_weights(step)
            logits = _multiply_by_class(weights, X.T)
            logits -= logits.max(axis=0)
            penalty_gradient = alpha * _multiply_by_class(weights, self._penalty_matrix)
            loss = np.vdot(weights, penalty_gradient) / 2 - np.vdot(logits, one_hot)
            exponentials = np.exp(logits, out=logits)
            normalizers = exponentials.sum(axis=0)
            gradient = _multiply_by_class(exponentials / normalizers - one_hot, X)
            gradient = _multiply_by_class(gradient + penalty_gradient, self._preconditioner.T)
            return loss + np.log(normalizers).sum(), gradient.ravel().astype(np.float64)

        result = minimize(
            compute_loss_and_gradient,
            np.zeros(initial_weights.size),
            jac=True,
            method="L-BFGS-B",
            options={"ftol": _TOLERANCE, "maxiter": _MAX_ITERATIONS},
        )
        return compute_weights(result.x)


def _multiply_by_class(class_rows: Array, matrix: Array) -> Array:
    """Return `class_rows @ matrix`, where `class_rows` has one row per class and sums to zero."""
    if len(class_rows) == 2:  # the rows are opposite, and a matrix-vector product is far faster
        return np.outer(np.array([1, -1], np.float32), class_rows[0] @ matrix)
    if matrix.flags.f_contiguous:  # the BLAS is faster on the transposed product
        return np.ascontiguousarray((matrix.T @ class_rows.T).T)
    return np.asarray(class_rows @ matrix)


class _CrossValidation(NamedTuple):
    alpha: float
    mean_weights: Array  # over the folds
    indices: Array  # of the held-out samples whose class occurs in the other folds
    logits: Array  # out-of-fold, for those samples
    inverse_temperature: float


def _cross_validate(
    solver: _LogisticSolver, X: Array, y: Array, folds: Array, alpha: float, n_threads: int
) -> _CrossValidation:
    initial_weights = np.zeros((y.max() + 1, X.shape[1]), np.float32)

    def fit_fold(fold: int) -> tuple[Array, Array, Array]:
        is_training = folds != fold
        weights = solver.solve(X[is_training], y[is_training], alpha, initial_weights)
        indices = np.flatnonzero(~is_training & np.isin(y, y[is_training]))
        return weights, indices, X[indices] @ weights.T

    with ThreadPoolExecutor(n_threads) as executor:
        results = list(executor.map(fit_fold, np.unique(folds)))
    fold_weights, fold_indices, fold_logits = zip(*results, strict=True)
    indices, logits = np.concatenate(fold_indices), np.concatenate(fold_logits)
    inverse_temperature = fit_inverse_temperature(logits, y[indices]) if len(indices) else 1.0
    mean_weights = np.mean(fold_weights, axis=0)
    return _CrossValidation(alpha, mean_weights, indices, logits, inverse_temperature)
