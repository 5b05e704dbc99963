from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from pcanet import ChiSquareNeighbors, DBNClassifier, FastLinearSVC
from pcanet._base.targets import Targets
from pcanet._heads import newton
from pcanet._heads.svm import fit_svm_in_chunks, read_matrix_chunks
from pcanet._runtime.native import core
from pcanet._sparse.matrices import ValidatedMatrix

pytestmark = pytest.mark.kernels


def make_problem(n_classes):
    rng = np.random.default_rng(n_classes)
    labels = np.concatenate([np.arange(120) % n_classes, np.zeros(30, int)])
    X = rng.standard_normal((n_classes, 23))[labels] + 2 * rng.standard_normal((150, 23))
    return np.float32(X * (rng.random(X.shape) < 0.6) / 8), labels


@pytest.mark.parametrize("n_classes", [2, 3, 10, 40])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "hinge", "C": 3},
        {"fit_intercept": False, "class_weight": "balanced"},
        {"intercept_scaling": 2, "class_weight": {0: 0.3, 1: 4}},
    ],
)
def test_solution_matches_linear_svc(n_classes, options):
    X, labels = make_problem(n_classes)
    weights = np.random.default_rng(0).integers(1, 4, len(labels))
    options = {"tol": 1e-6, "max_iter": 10**6, "dual": True, "random_state": 0, **options}
    expected = LinearSVC(**options).fit(X, labels, weights)
    for tol, atol in [(1e-6, 1e-4), (1e-3, 1e-2)]:  # float64 weights, then float32
        actual = FastLinearSVC(**{**options, "tol": tol}).fit(X, labels, weights)
        assert_allclose(actual.coef_, expected.coef_, atol=atol)
        assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=2 * atol)


@pytest.mark.parametrize("n_classes", [2, 5, 19])
@pytest.mark.parametrize("tol", [0.1, 1e-4])
def test_the_model_depends_only_on_the_seed(n_classes, tol):
    X, labels = make_problem(n_classes)
    sparse = scipy.sparse.csr_matrix(X)
    int64_indexed = sparse.copy()
    int64_indexed.indices, int64_indexed.indptr = (
        np.int64(int64_indexed.indices),
        np.int64(int64_indexed.indptr),
    )
    expected = FastLinearSVC(tol=tol, random_state=0, n_threads=1).fit(sparse, labels)
    for matrix, n_threads in [(sparse, 2), (int64_indexed, 3), (sparse.astype(float), 7)]:
        model = FastLinearSVC(tol=tol, random_state=0, n_threads=n_threads).fit(matrix, labels)
        assert_array_equal(model.coef_, expected.coef_)


def test_duplicate_csr_entries_are_summed_without_modifying_input():
    X, labels = make_problem(3)
    sparse = scipy.sparse.csr_matrix(X)
    split_entries = sparse.data.repeat(2) / 2, sparse.indices.repeat(2), 2 * sparse.indptr
    X_with_duplicates = scipy.sparse.csr_matrix(split_entries, shape=X.shape)
    actual, expected = (
        FastLinearSVC(random_state=0).fit(matrix, labels) for matrix in (sparse, X_with_duplicates)
    )
    assert_array_equal(actual.coef_, expected.coef_)
    assert X_with_duplicates.nnz == 2 * sparse.nnz


def test_zero_samples_do_not_affect_hinge_loss_solution():
    X, labels = make_problem(3)
    X[::5] = 0
    options = {"loss": "hinge", "fit_intercept": False, "random_state": 0}
    is_nonzero = X.any(axis=1)
    actual, expected = (
        FastLinearSVC(**options).fit(*data)
        for data in [(X, labels), (X[is_nonzero], labels[is_nonzero])]
    )
    assert_allclose(actual.coef_, expected.coef_, atol=1e-2)


def test_reaching_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert FastLinearSVC(max_iter=2).fit(*make_problem(3)).n_iter_ == 2


@pytest.mark.parametrize("estimator", [FastLinearSVC, ChiSquareNeighbors, DBNClassifier])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("indices", 5, 23),
        ("indices", 0, -1),
        ("indptr", 3, 10**8),
        ("indptr", -1, 10**8),
        ("indptr", 0, -4),
    ],
)
def test_malformed_csr_raises(estimator, dtype, name, index, value):
    X, labels = make_problem(3)
    sparse = scipy.sparse.csr_matrix((abs(X) * 100).astype(dtype))
    getattr(sparse, name)[index] = value
    with pytest.raises(ValueError, match=r"malformed|index pointer"):
        estimator().fit(sparse, labels)


def test_oversized_weights_raise_memory_error():
    X = scipy.sparse.csr_matrix(([1.0, 1.0], [0, 2**40], [0, 1, 2]), shape=(2, 2**41))
    with pytest.raises(MemoryError, match="GB"):
        FastLinearSVC().fit(X, [0, 1])


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("options", [{}, {"class_weight": {0: 0.2}, "intercept_scaling": 3}])
def test_tall_data_converges_to_the_primal_optimum(sparse, options):
    X, labels = load_digits(return_X_y=True, n_class=4)
    X = scipy.sparse.csr_array(X) if sparse else X / 16
    weights = np.arange(len(labels)) % 3
    actual = FastLinearSVC(max_iter=60, random_state=0, **options).fit(X, labels, weights)
    expected = LinearSVC(tol=1e-9, dual=False, max_iter=10**4, **options).fit(X, labels, weights)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-4)
    assert_allclose(actual.intercept_, expected.intercept_, atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 11])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_high_dimensional_fit_is_invariant_to_thread_count(rng, n_classes, convert):
    X = convert(np.float32(rng.random((150, 5001)) * (rng.random((150, 5001)) < 0.5)) / 30)
    read_chunks = partial(read_matrix_chunks, ValidatedMatrix.from_array(X, n_threads=1))
    targets = Targets.for_classification(np.arange(150) % n_classes, 150)

    def fit_and_count_new_threads(n_threads):
        model = FastLinearSVC(tol=0.01, random_state=0, n_threads=n_threads)
        old_ids = {thread.id for thread in psutil.Process().threads()}
        fit_svm_in_chunks(model, read_chunks, 5001, targets)
        return model.coef_, len({thread.id for thread in psutil.Process().threads()} - old_ids)

    expected = fit_and_count_new_threads(1)[0]
    for n_threads in (2, 5):
        with ThreadPoolExecutor(1) as executor:  # A new thread has no OpenMP workers yet.
            actual, n_new_threads = executor.submit(fit_and_count_new_threads, n_threads).result()
        # LLVM's OpenMP reuses the workers of other threads, so only GCC's starts new ones.
        if core.has_openmp and "Clang" not in core.compiler:
            assert n_new_threads > 0
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("first_density", [0.1, 0.3])  # Rows are expanded above a quarter.
def test_rows_of_any_length_are_split_between_many_threads(rng, n_classes, first_density):
    densities = np.append(first_density, rng.choice([0, 0.01, 0.04, 0.1, 0.6], 39))
    X = rng.standard_normal((40, 33_001)) * (rng.random((40, 33_001)) < densities[:, None]) / 50
    y, model = np.arange(40) % n_classes, FastLinearSVC(tol=1e-5, random_state=0)
    weights = [
        model.set_params(n_threads=n_threads).fit(scipy.sparse.csr_array(X), y).coef_
        for n_threads in (1, 2, 4, 9)
    ]
    for actual in weights[1:]:
        assert_array_equal(actual, weights[0])
    expected = LinearSVC(tol=1e-8, dual=True).fit(scipy.sparse.csr_matrix(X), y).coef_
    assert_allclose(weights[0], expected, atol=1e-5)


def test_two_class_newton_fit_is_invariant_to_thread_count(rng, monkeypatch):
    monkeypatch.setattr(newton, "_VALUES_PER_BLOCK", 500)
    X, y = 30 * rng.random((600, 12)), rng.integers(0, 2, 600)
    serial, parallel = (FastLinearSVC(random_state=0, n_threads=n).fit(X, y) for n in (1, 4))
    assert serial.n_iter_ < 30  # The dual solver alone takes thousands of passes.
    assert_array_equal(parallel.coef_, serial.coef_)


@pytest.mark.parametrize("n_classes", [2, 3, 4, 13, 25, 70])
@pytest.mark.parametrize("n_features", [1, 129, 300])
def test_scores_match_matrix_product_in_any_batch(rng, n_classes, n_features):
    X = rng.standard_normal((210, n_features)) * (rng.random((210, n_features)) < 0.5)
    model = FastLinearSVC(C=1e-3, tol=0.1).fit(X, np.arange(210) % n_classes)
    for matrix in (X, np.float32(X), scipy.sparse.csr_array(X)):
        scores = model.decision_function(matrix)
        assert_allclose(scores, np.squeeze(matrix @ model.coef_.T + model.intercept_), atol=1e-12)
        assert_array_equal(model.decision_function(matrix[200:201]), scores[200:201])


@pytest.mark.parametrize("tol", [0.01, 1e-5])
def test_high_density_sparse_input_matches_dense_model(rng, tol):
    labels = np.arange(38) % 19
    X = np.float32(rng.random((38, 33_333)) * (rng.random((38, 33_333)) < 0.4) / 50)
    X[3], X[5, 9000:], X[7, :30_000] = 0, 0, 0
    dense = FastLinearSVC(tol=tol, random_state=0).fit(X, labels)
    models = [FastLinearSVC(tol=tol, random_state=0, n_threads=n) for n in (1, 4)]
    serial_coef, parallel_coef = (
        model.fit(scipy.sparse.csr_array(X), labels).coef_ for model in models
    )
    assert_array_equal(serial_coef, parallel_coef)
    assert_allclose(serial_coef, dense.coef_, atol=tol / 10)
