"""A linear SVM that reads its input without copying it."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, compute_class_weight

from .._base.estimator import Classifier
from .._base.targets import Targets
from .._base.training import make_generator, track_progress
from .._runtime.arrays import split_range
from .._runtime.checks import check_choice, check_integer, check_positive
from .._runtime.memory import check_memory_limit
from .._runtime.native import core
from .._runtime.threads import resolve_thread_count
from .._runtime.types import Array, Seed
from .._sparse.csr import Csr
from .._sparse.matrices import NativeMatrix, ValidatedMatrix
from .newton import SvmProblem, estimate_newton_cost, refine_with_newton
from .scoring import LinearClassifier

# Feature matrices, positions in their concatenation, and the sample index at each position.
type SampleChunk = tuple[list[NativeMatrix], Array, Array]
# Yields the features of the given sample indices, in that order.
type ChunkReader = Callable[[Array], Iterable[SampleChunk]]

_VALUES_PER_CHUNK = 1 << 27  # KeyboardInterrupt is raised between chunks.
UNIT_NORM_INTERCEPT_SCALING = 0.3  # For unit-norm features; a larger value adds passes.
_RIDGE_TOLERANCE = 0.1  # In standard deviations of the targets.
_MAX_RIDGE_PASSES = 5000


class FastLinearSVC(Classifier, LinearClassifier):
    """L2-regularized one-vs-rest linear SVM, with the classes in SIMD lanes.

    It uses the dual coordinate descent of `sklearn.svm.LinearSVC`, and has the same defaults. Each
    class minimizes ``|w|^2 / 2 + C sum_i max(0, 1 - y_i (w.x_i + b))^p``.

    Parameters
    ----------
    C : float, default=1.0
        The inverse of the regularization strength.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The loss, with p = 2 or p = 1.
    tol : float, default=1e-4
        The tolerance of the stopping criterion.
    max_iter : int, default=1000
        The maximum number of passes over the samples and Newton steps, together.
    fit_intercept : bool, default=True
        Whether to learn an intercept. It is the weight of a constant feature, and is regularized.
    intercept_scaling : float, default=1.0
        The value of the constant feature.
    class_weight : dict or "balanced", default=None
        Factors for each class's `C`. "balanced" is inversely proportional to class frequency.
    penalty : {"l2"}, default="l2"
        The regularizer. It exists for compatibility with `LinearSVC`.
    dual : "auto" or True, default="auto"
        With "auto", slow convergence on more samples than features switches to Newton's method
        in the primal. True uses the dual solver only.
    random_state : int or RandomState, default=None
        Seeds the order of the samples. One seed gives the same model on any number of threads.
    n_threads : int, default=None
        The number of threads. None is OpenMP's thread count.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The weights.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    n_iter_ : int
        The number of passes and Newton steps.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from pcanet import FastLinearSVC
    >>> X = [[0.0, 1.0], [0.1, 0.9], [1.0, 0.0], [0.9, 0.1]]
    >>> FastLinearSVC(random_state=0).fit(X, [0, 0, 1, 1]).predict([[0.8, 0.3]]).tolist()
    [1]
    """

    _saved_name = "FastLinearSVC"
    _saved_attributes = ("coef_", "intercept_", "classes_", "n_iter_", "n_features_in_")

    n_iter_: int

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        tol: float = 1e-4,
        max_iter: int = 1000,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: dict[Any, float] | str | None = None,
        penalty: str = "l2",
        dual: bool | str = "auto",
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.C = C
        self.loss = loss
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.penalty = penalty
        self.dual = dual
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: ArrayLike | Csr, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features. They are not copied if they are float32 or float64, and either C-ordered
            or CSR with sorted int32 or int64 indices.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factors for each sample's loss.

        Returns
        -------
        self : FastLinearSVC
            The fitted estimator.
        """
        self._mark_unfitted()
        matrix = ValidatedMatrix.from_array(
            self._check_feature_matrix(X, fitting=True), resolve_thread_count(self.n_threads)
        )
        targets = Targets.for_classification(y, len(matrix), sample_weight)
        read_chunks = partial(read_matrix_chunks, matrix)
        fit_svm_in_chunks(self, read_chunks, self.n_features_in_, targets, matrix)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def convert_alpha_to_c(alpha: float) -> float:
    """Return the C that regularizes the squared hinge as `alpha` does ridge regression."""
    return 1 / (2 * alpha)


def estimate_solver_bytes(n_samples: int, n_features: int, n_classes: int) -> int:
    """Return an upper bound on the size of the working weights, `coef_` and the dual variables."""
    return (20 * n_features + 8 * n_samples) * (1 if n_classes == 2 else n_classes)


def split_into_chunks(
    matrices: list[NativeMatrix], positions: Array, sample_indices: Array
) -> Iterator[SampleChunk]:
    """Yield chunks of about `_VALUES_PER_CHUNK` stored values."""
    chunk_size = _VALUES_PER_CHUNK * len(matrices[0]) // max(1, int(matrices[0].indptr[-1]))
    for chunk in split_range(len(sample_indices), chunk_size):
        yield matrices, positions[chunk], sample_indices[chunk]


def read_matrix_chunks(matrix: NativeMatrix, sample_indices: Array) -> Iterator[SampleChunk]:
    """Read from a `matrix` that holds all samples."""
    return split_into_chunks([matrix], sample_indices, sample_indices)


def fit_svm_in_chunks(
    svm: FastLinearSVC,
    read_chunks: ChunkReader,
    n_features: int,
    targets: Targets,
    matrix: ValidatedMatrix | None = None,
) -> None:
    """Fit `svm`. The chunking does not affect the result. Newton's method needs `matrix`."""
    problem, n_threads = (
        _make_problem(svm, n_features, targets),
        resolve_thread_count(svm.n_threads),
    )
    max_iter = max_passes = check_integer("max_iter", svm.max_iter)
    if matrix is not None and problem.squared_hinge and svm.dual == "auto":
        max_passes = min(max_iter, estimate_newton_cost(matrix) or max_iter)
    weights, n_iter, has_converged = _solve_dual(
        problem, read_chunks, max_passes, make_generator(svm.random_state), n_threads, svm.verbose
    )
    if not np.isfinite(weights.sum()):
        raise ValueError("the SVM's weights overflowed; scale the features or lower C")
    if matrix is not None and not has_converged and n_iter < max_iter:
        n_steps = refine_with_newton(matrix, problem, weights, max_iter - n_iter, n_threads)
        has_converged = n_steps is not None
        n_iter = max_iter if n_steps is None else n_iter + n_steps
    if not has_converged:
        message = (
            f"FastLinearSVC did not converge in {n_iter} passes; "
            "raise max_iter or tol, or scale the features"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    svm.coef_, svm.intercept_ = weights[:-1].T, weights[-1] * problem.constant_feature
    svm.classes_, svm.n_iter_, svm.n_features_in_ = targets.classes, n_iter, n_features


def solve_ridge_in_chunks(
    read_chunks: ChunkReader,
    n_features: int,
    values: Array,
    sample_weights: Array,
    alpha: float,
    n_threads: int,
) -> tuple[Array, Array]:
    """Return the ridge coefficients and intercepts for standardized float32 `values`.

    The SVM's solver finds them, in a number of passes that does not grow with the samples.
    """
    costs = np.full(values.shape[1], convert_alpha_to_c(alpha))
    labels = np.zeros(len(values), np.int32)
    problem = SvmProblem(
        labels,
        sample_weights,
        costs,
        costs,
        n_features,
        UNIT_NORM_INTERCEPT_SCALING,
        True,
        _RIDGE_TOLERANCE,
        values,
    )
    rng = np.random.default_rng(0)
    weights, _, has_converged = _solve_dual(problem, read_chunks, _MAX_RIDGE_PASSES, rng, n_threads)
    if not has_converged:
        message = f"ridge regression did not converge in {_MAX_RIDGE_PASSES} passes; raise alpha"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return weights[:-1].T, weights[-1] * problem.constant_feature


def _make_problem(svm: FastLinearSVC, n_features: int, targets: Targets) -> SvmProblem:
    check_choice("penalty", svm.penalty, ("l2",))
    check_choice("dual", svm.dual, ("auto", True))
    n_bytes = estimate_solver_bytes(len(targets), n_features, len(targets.classes))
    check_memory_limit(f"weights for {n_features:,} features", n_bytes, "drop the empty columns")
    constant = (
        check_positive("intercept_scaling", svm.intercept_scaling) if svm.fit_intercept else 0.0
    )
    return SvmProblem(
        1 - targets.y if len(targets.classes) == 2 else targets.y,
        targets.weights,
        *_compute_class_costs(svm, targets),
        n_features=n_features,
        constant_feature=constant,
        squared_hinge=check_choice("loss", svm.loss, ("squared_hinge", "hinge")) == "squared_hinge",
        tolerance=check_positive("tol", svm.tol),
    )


def _compute_class_costs(svm: FastLinearSVC, targets: Targets) -> tuple[Array, Array]:
    """Return each problem's C for positive and for negative samples.

    As in LIBLINEAR, the negative samples of a one-vs-rest problem keep the unweighted C.
    """
    classes, cost = targets.classes, check_positive("C", svm.C)
    costs = np.full(len(classes), cost)
    if svm.class_weight is not None:
        costs *= compute_class_weight(
            svm.class_weight, classes=classes, y=classes[targets.y], sample_weight=targets.weights
        )
    if not (costs >= 0).all():
        raise ValueError("class_weight must not be negative")
    return (costs[1:], costs[:1]) if len(classes) == 2 else (costs, np.full(len(classes), cost))


def _solve_dual(
    problem: SvmProblem,
    read_chunks: ChunkReader,
    max_passes: int,
    rng: np.random.Generator,
    n_threads: int,
    verbose: bool = False,
) -> tuple[Array, int, bool]:
    """Return the (n_features + 1, n_problems) weights, the pass count, and whether it converged."""
    solver = core.SvmSolver(**problem._asdict(), n_threads=n_threads)
    n_passes, has_converged = 0, False
    for _ in track_progress(max_passes, "SVM passes", verbose):
        order = rng.permutation(np.flatnonzero(solver.get_active_samples()))
        for matrices, positions, indices in read_chunks(order):
            core.svm_update_samples(
                solver, [matrix.native for matrix in matrices], positions, indices
            )
            del matrices  # Frees recomputed features before the next chunk is computed.
        n_passes += 1
        if has_converged := solver.finish_epoch():
            break
    weights = np.empty((problem.n_features + 1, len(problem.positive_costs)))
    core.svm_release_weights(solver, weights)
    return weights, n_passes, has_converged
