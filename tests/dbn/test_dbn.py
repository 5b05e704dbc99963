import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from pcanet import DBNClassifier, PCANet
from pcanet._networks.dbn import dropout
from pcanet._networks.dbn.matmul import NativeMatmul
from pcanet._networks.dbn.network import MLP, count_parameters


def make_dbn(**options):
    return DBNClassifier(
        **{
            "hidden_layer_sizes": (60, 40),
            "epochs": 40,
            "learning_rate": 0.01,
            "random_state": 0,
            **options,
        }
    )


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize("rate", [0, 0.4])
def test_gradient_matches_finite_differences(rng, activation, rate):
    layer_sizes, X, labels = [5, 4, 6, 3], rng.standard_normal((7, 5)), np.arange(7) % 3
    parameters = rng.standard_normal(count_parameters(layer_sizes))
    masks = [dropout.sample_standard_mask(rng, (7, size), rate) for size in layer_sizes]
    gradient = np.empty_like(parameters)

    def compute_loss(parameters):
        network = MLP(layer_sizes, parameters, activation, NativeMatmul(2))
        return network.compute_gradient(X, labels, lambda layer, _: masks[layer], gradient)[0] / 7

    expected = reference.estimate_gradient(compute_loss, parameters)
    loss = compute_loss(parameters)
    assert_allclose(gradient, expected, atol=1e-7)
    if rate == 0:
        assert loss == pytest.approx(
            MLP(layer_sizes, parameters, activation).compute_score(X, labels).loss
        )


@pytest.mark.parametrize(("layer_shape", "window_shape"), [((8, 12, 2), [4, 6]), ((40,), [10])])
def test_local_dropout_is_confined_to_its_window_and_has_mean_one(rng, layer_shape, window_shape):
    window_origins = set()
    for _ in range(10):
        mask = dropout.sample_local_mask(rng, 4000, layer_shape, 0.3, 0.25).reshape(
            -1, *layer_shape
        )
        masked_indices = np.argwhere((mask != 1).any(axis=0))[:, :2]
        assert (np.ptp(masked_indices, axis=0) + 1).tolist() == window_shape
        assert (mask == 0).mean() == pytest.approx(0.3 * 0.25, abs=0.005)
        assert_allclose(mask.mean(axis=0), 1, atol=0.05)
        window_origins.add(tuple(masked_indices[0]))
    assert len(window_origins) > 3


@pytest.mark.parametrize(
    "convert_images",
    [
        lambda x: x * 15,
        lambda x: x.reshape(-1, 64) / 16,
        lambda x: (x.reshape(-1, 64) - 5.0) / 6,
        lambda x: x * 1e-3 + 1e4,
        lambda x: x > 7,
        lambda x: scipy.sparse.csr_matrix(x.reshape(-1, 64)),
    ],
)
def test_accuracy_is_high_for_each_input_scale_and_format(digits, convert_images):
    assert (
        make_dbn()
        .fit(convert_images(digits[0]), digits[1])
        .score(convert_images(digits[2]), digits[3])
        > 0.88
    )


@pytest.mark.parametrize(
    "options", [{"dropout_mode": "local"}, {"activation": "sigmoid", "method": "pcd"}]
)
def test_outputs_and_history(digits, options):
    class_names = np.array(list("jihgfedcba"))
    model = make_dbn(validation_fraction=0.1, **options).fit(digits[0], class_names[digits[1]])
    probabilities = model.predict_proba(digits[2])
    assert (model.classes_[probabilities.argmax(axis=1)] == class_names[digits[3]]).mean() > 0.9
    assert_allclose(model.predict_proba(digits[2][:1]), probabilities[:1], atol=1e-5)
    assert model.transform(digits[2]).shape == (400, 40)
    lengths = {name: len(values) for name, values in model.history_.items()}
    assert lengths == dict.fromkeys(
        ["pretrain_loss_1", "pretrain_loss_2"], model.pretrain_epochs
    ) | dict.fromkeys(["loss", "accuracy", "validation_loss", "validation_accuracy"], 40)


def test_weight_decay_shrinks_the_weights(digits):
    unpenalized, penalized = (
        make_dbn(weight_decay=decay).fit(*digits[:2]).parameters_ for decay in (0, 0.9)
    )
    assert np.linalg.norm(penalized) < 0.7 * np.linalg.norm(unpenalized)


def test_pcanet_features_are_reduced(digits):
    model = make_pipeline(PCANet(patch_size=3), make_dbn(n_reduced=100)).fit(
        digits[0][:300], digits[1][:300]
    )
    assert model[-1].coefs_[0].shape == (100, 60)
    assert model.score(*digits[2:]) > 0.9


def test_unlabeled_samples_lower_the_pretraining_loss(digits):
    supervised_model = make_dbn(epochs=1).fit(digits[0][:50], digits[1][:50])
    semi_supervised_model = make_dbn(epochs=1).fit(
        digits[0][:50], digits[1][:50], X_unlabeled=digits[0]
    )
    assert (
        semi_supervised_model.history_["pretrain_loss_1"][-1]
        < 0.97 * supervised_model.history_["pretrain_loss_1"][-1]
    )


@pytest.mark.parametrize("layers", ["output", "all"])
def test_evolution_lowers_the_loss_and_changes_only_the_selected_layers(digits, layers):
    baseline, evolved_model = (
        make_dbn(epochs=2, validation_fraction=0.2, evolve=mode).fit(*digits[:2])
        for mode in (None, layers)
    )
    assert evolved_model.evolved_
    baseline_loss, evolved_loss = (
        -np.log(model.predict_proba(digits[0])[np.arange(900), digits[1]]).mean()
        for model in (baseline, evolved_model)
    )
    assert evolved_loss < baseline_loss
    assert np.array_equal(baseline.coefs_[0], evolved_model.coefs_[0]) == (layers == "output")


def test_evolved_weights_with_a_worse_validation_score_are_discarded(digits, monkeypatch):
    monkeypatch.setattr(
        "pcanet._networks.dbn.classifier.evolve_parameters", lambda network, *_: -network.parameters
    )
    baseline, evolved_model = (
        make_dbn(epochs=3, validation_fraction=0.2, evolve=mode).fit(*digits[:2])
        for mode in (None, "all")
    )
    assert not evolved_model.evolved_
    assert_array_equal(baseline.parameters_, evolved_model.parameters_)


def test_saturated_pretraining_warns_and_falls_back_to_random_weights(digits):
    model = make_dbn(visible="bernoulli", pretrain_learning_rate=10)
    with pytest.warns(ConvergenceWarning, match="saturated in pre-training of layer 1"):
        model.fit(*digits[:2])
    assert model.score(*digits[2:]) > 0.9


def test_probabilities_sum_to_one_for_large_logits(digits):
    model = make_dbn(epochs=1).fit(*digits[:2])
    model.parameters_ *= 1e6
    assert_allclose(model.predict_proba(digits[2]).sum(axis=1), 1)


def test_invalid_input_and_divergence_raise_errors(digits):
    X, labels = np.float32(digits[0].reshape(900, 64)), digits[1]
    with pytest.raises(ValueError, match="NaN"):
        make_dbn().fit(X * np.nan, labels)
    with pytest.raises(ValueError, match="one class"):
        make_dbn().fit(X, labels * 0)
    with pytest.raises(ValueError, match="63 features"):
        make_dbn(epochs=1).fit(X, labels).predict(X[:, 1:])
    with pytest.raises(ValueError, match=r"layer 1 diverged in epoch 1.*pretrain_learning_rate"):
        make_dbn(visible="gaussian", pretrain_learning_rate=100).fit(X, labels)
    with pytest.raises(ValueError, match=r"fine-tuning.* diverged in epoch 1.*learning_rate"):
        make_dbn(learning_rate=1e12).fit(X, labels)
