import itertools

import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.exceptions import NotFittedError

from pcanet import RBM
from pcanet._networks.dbn.contrastive_divergence import ContrastiveDivergence, RBMConfig

VISIBLE_STATES, HIDDEN_STATES = (
    np.array(list(itertools.product([0.0, 1.0], repeat=n))) for n in (5, 3)
)
TRAINING_DATA = np.repeat(
    [[1.0, 1, 0, 0, 0], [0, 0, 1, 1, 1], [1, 1, 0, 0, 1]], [50, 40, 10], axis=0
)


def pack_parameters(model):
    """Return the weights, with the visible biases as a column and the hidden biases as a row."""
    return np.block(
        [[model.components_.T, model.intercept_visible_[:, None]], [model.intercept_hidden_, 0]]
    )


def compute_exact_free_energy(parameters, visible):
    """Compute the free energy by summing over every hidden state."""
    v, h = (np.column_stack([x, np.ones(len(x))]) for x in (visible, HIDDEN_STATES))
    return -logsumexp(v @ parameters @ h.T, axis=1)


def compute_log_likelihood(parameters):
    return -compute_exact_free_energy(parameters, TRAINING_DATA).mean() - logsumexp(
        -compute_exact_free_energy(parameters, VISIBLE_STATES)
    )


@pytest.fixture(scope="module")
def small_rbm():
    return RBM(3, 10, 30, random_state=0, learning_rate=0.1).fit(TRAINING_DATA)


def test_free_energy_matches_enumeration(small_rbm):
    assert_allclose(
        small_rbm.free_energy(VISIBLE_STATES),
        compute_exact_free_energy(pack_parameters(small_rbm), VISIBLE_STATES),
        atol=1e-5,
    )


def test_pseudo_likelihood_matches_enumeration(small_rbm):
    energies = [
        compute_exact_free_energy(pack_parameters(small_rbm), v)
        for v in (TRAINING_DATA[:1], abs(TRAINING_DATA[:1] - np.eye(5)))
    ]
    expected = -np.logaddexp(0, energies[0] - energies[1]).sum()
    assert small_rbm.score_samples(TRAINING_DATA[:1].repeat(20000, axis=0)).mean() == pytest.approx(
        expected, rel=0.03
    )


@pytest.mark.parametrize("is_persistent", [False, True])
def test_long_chains_give_the_exact_gradient(rng, is_persistent):
    parameters = rng.standard_normal((6, 4))
    batch = np.tile(TRAINING_DATA, (200, 1))
    config = RBMConfig("pcd" if is_persistent else "cd", 30, None, batch_size=len(batch))
    estimate = np.zeros_like(parameters)
    ContrastiveDivergence(parameters, False, config, rng).add_gradient(batch, 1, estimate)
    expected = reference.estimate_gradient(compute_log_likelihood, parameters)
    assert abs(expected).max() > 0.2
    assert_allclose(estimate, expected, atol=0.015)


@pytest.mark.parametrize("method", ["cd", "pcd"])
def test_training_increases_the_exact_likelihood(method):
    one_epoch, converged = (
        RBM(3, 10, epochs, method, random_state=0).fit(TRAINING_DATA) for epochs in (1, 150)
    )
    assert (
        compute_log_likelihood(pack_parameters(converged))
        > compute_log_likelihood(pack_parameters(one_epoch)) + 1
    )


def test_gibbs_samples_follow_the_model_distribution():
    model = RBM(3, 10, 12, random_state=0, learning_rate=0.1).fit(TRAINING_DATA)
    samples = model.gibbs(np.zeros((20000, 5)), n_steps=100)
    frequencies = np.bincount((samples @ 2 ** np.arange(5)[::-1]).astype(int), minlength=32) / 20000
    assert_allclose(
        frequencies,
        softmax(-compute_exact_free_energy(pack_parameters(model), VISIBLE_STATES)),
        atol=0.015,
    )
    assert (model.gibbs(TRAINING_DATA) != model.gibbs(TRAINING_DATA)).any()


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_reconstruction_is_on_the_scale_of_the_input(digits, visible):
    pixels = digits[0].reshape(900, 64)
    model = RBM(64, 16, 40, "cd", visible=visible, random_state=0).fit(pixels)
    assert ((model.reconstruct(pixels) - pixels) ** 2).mean() < pixels.var(axis=0).mean() / 2
    subset = pixels[:200]
    error = ((model.fit(subset).reconstruct(subset) - subset) ** 2).mean()
    assert model.history_["reconstruction_error"][-1] == pytest.approx(error, rel=1e-4)


def test_saturated_hidden_units_raise_an_error(digits):
    with pytest.raises(ValueError, match=r"hidden units.*saturated.*lower learning_rate"):
        RBM(64, visible="bernoulli", learning_rate=3, random_state=0).fit(digits[0])


@pytest.mark.parametrize("method", ["cd", "pcd"])
@pytest.mark.parametrize("n_samples", [1, 7, 70])
def test_partial_batches_in_fit_and_partial_fit(method, n_samples):
    model = RBM(4, 64, 2, method, 2, random_state=0).fit(TRAINING_DATA[-n_samples:])
    initial_weights = model.components_
    model.partial_fit(TRAINING_DATA[:n_samples]).partial_fit(TRAINING_DATA[:3])
    assert np.isfinite(model.components_).all()
    assert not np.array_equal(initial_weights, model.components_)


def test_partial_fit_increases_the_exact_likelihood():
    model = RBM(3, 10, random_state=0).partial_fit(TRAINING_DATA)
    initial_likelihood = compute_log_likelihood(pack_parameters(model))
    for _ in range(150):
        model.partial_fit(TRAINING_DATA)
    assert compute_log_likelihood(pack_parameters(model)) > initial_likelihood + 1


def test_sparse_and_dense_input_give_the_same_weights():
    dense, sparse = (
        RBM(3, random_state=0).fit(x)
        for x in (TRAINING_DATA, scipy.sparse.csr_matrix(TRAINING_DATA))
    )
    assert_array_equal(dense.components_, sparse.components_)


def test_weight_decay_shrinks_the_weights():
    unpenalized, penalized = (
        RBM(3, 10, 60, weight_decay=decay, random_state=0).fit(TRAINING_DATA) for decay in (0, 0.1)
    )
    assert abs(penalized.components_).sum() < abs(unpenalized.components_).sum() / 2


def test_divergence_leaves_the_model_unfitted(digits):
    model = RBM(visible="gaussian", learning_rate=10)
    with pytest.raises(ValueError, match=r"RBM diverged in epoch \d+; lower learning_rate"):
        model.fit(digits[0])
    with pytest.raises(NotFittedError):
        model.transform(digits[0])


@pytest.mark.kernels
@pytest.mark.parametrize("momentum", [0, 0.5])
@pytest.mark.parametrize(("n_visible", "n_hidden"), [(9, 3), (203, 140), (1100, 300)])
def test_skipping_zeros_gives_the_same_update(rng, monkeypatch, momentum, n_visible, n_hidden):
    batch = np.float32(rng.random((37, n_visible)) * (rng.random((37, n_visible)) < 0.15))
    initial_parameters = np.float32(0.1 * rng.standard_normal((n_visible + 1, n_hidden + 1)))

    def run_update(n_threads):
        config = RBMConfig("pcd", 1, None, n_threads=n_threads)
        optimizer = ContrastiveDivergence(
            initial_parameters.copy(), False, config, np.random.default_rng(1)
        )
        optimizer.update_parameters(batch, 1.0, momentum, 0)
        return optimizer.parameters

    sparse = run_update(1)
    assert_array_equal(run_update(3), sparse)
    monkeypatch.setattr("pcanet._networks.dbn.contrastive_divergence._MAX_SPARSE_DENSITY", 0)
    assert abs(sparse - initial_parameters).max() > 0.1
    assert_allclose(sparse, run_update(1), atol=1e-5)


def test_partial_fit_on_sparse_batches_accepts_c_contiguous_weights(rng):
    X = np.float32(rng.random((64, 30)) < 0.1)
    model = RBM(8, epochs=1, random_state=0).fit(X)
    initial_weights = model.components_ = np.ascontiguousarray(model.components_)
    assert not np.array_equal(model.partial_fit(X).components_, initial_weights)
