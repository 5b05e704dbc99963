import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import (
    LeaveOneGroupOut,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)

from pcanet import GramRidgeClassifier
from pcanet._heads import cholesky
from pcanet._heads.gram import RidgeTargets, solve_ridge


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("n_samples", [40, 600])
def test_model_matches_ridge_with_a_constant_feature(rng, n_samples, n_classes):
    labels = np.arange(n_samples) % n_classes
    X = np.float32(rng.standard_normal((n_samples, 70)) + 2 * np.eye(70)[labels])
    model = GramRidgeClassifier().fit(X, labels)
    X_with_constant = np.column_stack([X, np.full(n_samples, np.sqrt((X**2).sum() / n_samples))])
    expected = RidgeClassifier(model.alpha_, fit_intercept=False).fit(X_with_constant, labels)
    assert_allclose(
        model.decision_function(X), expected.decision_function(X_with_constant), atol=1e-3
    )
    if n_samples < 100:
        leave_one_out_score = cross_val_score(
            expected, X_with_constant, labels, cv=LeaveOneOut()
        ).mean()
        assert model.leave_one_out_score_ == pytest.approx(leave_one_out_score)


@pytest.mark.parametrize("noise", [0.02, 1])
def test_alpha_minimizes_the_leave_one_out_error(rng, noise):
    signs = np.resize([-1.0, 1.0], 40)
    X = rng.standard_normal((40, 30)) * np.where(np.arange(30), 1, noise)
    X[:, 0] += signs

    def compute_error(alpha):
        model = GramRidgeClassifier(alpha)
        scores = cross_val_predict(model, X, signs, cv=LeaveOneOut(), method="decision_function")
        return ((scores - signs) ** 2).sum()

    alpha = GramRidgeClassifier().fit(X, signs).alpha_
    assert compute_error(alpha) < compute_error(3 * alpha)
    assert (
        compute_error(alpha) < compute_error(alpha / 3) or noise < 1
    )  # exact targets take the smallest alpha


def test_weighted_groups_are_left_out_exactly(rng):
    X, values = np.float32(rng.standard_normal((30, 50))), np.float32(rng.random((30, 2)))
    weights, groups = rng.uniform(0.1, 5, 30), rng.integers(0, 12, 30)
    solution = solve_ridge(np.tril(X @ X.T), RidgeTargets(values, weights, groups), alpha=3)
    X_with_constant = np.column_stack([X, np.full(30, np.sqrt((X**2).sum() / 30))])
    expected = cross_val_predict(
        Ridge(3, fit_intercept=False),
        X_with_constant,
        values,
        groups=groups,
        cv=LeaveOneGroupOut(),
        params={"sample_weight": weights},
    )
    assert_allclose(solution.held_out_scores, expected, atol=1e-4)


def test_tiled_inverse_factor_is_exact_and_invariant_to_thread_count(rng, monkeypatch):
    monkeypatch.setattr(cholesky, "_TILE_SIZE", 16)
    monkeypatch.setattr(cholesky, "_MAX_UNTILED_SIZE", 16)
    X = rng.standard_normal((70, 200)).astype(np.float32)
    serial, parallel = (cholesky.invert_cholesky_factor(np.tril(X @ X.T), n) for n in (1, 3))
    assert_allclose(serial, parallel, rtol=0)
    assert_allclose(serial, np.linalg.inv(np.linalg.cholesky(X @ X.T)), atol=1e-6)
