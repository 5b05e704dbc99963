import numpy as np
import pytest
import reference
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax
from sklearn.exceptions import NotFittedError

from pcanet import CNNClassifier
from pcanet._base.adam import Adam
from pcanet._base.estimator import get_input_layout
from pcanet._base.training import make_generator, split_validation_set
from pcanet._images.batches import ImageBatches
from pcanet._networks.cnn.classifier import build_architecture
from pcanet._networks.cnn.layers import parse_layers
from pcanet._networks.cnn.network import NativeNetwork


def compute_reference_outputs(model, parameters, images):
    """Compute the output of each layer in float64."""
    layers = build_architecture(model).layers
    weights, outputs = iter(build_architecture(model).get_layer_views(parameters)), []
    values = reference.to_channels_first((images - model.mean_) / model.scale_)
    for layer in layers:
        if layer.layer_type == "S":
            values = reference.pool2d(values, (layer.window,) * 2, model.pooling, p=model.p)
        elif layer.layer_type == "C":
            kernels, biases = next(weights)
            values = np.maximum(
                reference.conv2d(values, kernels, model.padding) + biases[:, None, None], 0
            )
        else:
            matrix, biases = next(weights)
            values = values.reshape(len(values), -1) @ matrix.T + biases
            if layer is not layers[-1]:
                values = expit(values) if model.activation == "sigmoid" else np.maximum(values, 0)
        outputs.append(values)
    return outputs


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("layers", "options"),
    [
        ("3C3-2S-5C2-9F", {}),
        (
            "2C4-3S-3C4-2S-4F-3F",
            {"padding": "same", "activation": "sigmoid", "loss": "squared_error"},
        ),
        ("2C3-5C3-2S", {"pooling": "max", "label_smoothing": 0}),
        ("2S-2C1-9C3-2S-3F", {"pooling": "mean", "padding": "same"}),
        ("2C3-2S-2C2", {"pooling": "lp", "p": 3}),
        ("1C2-17S-2C3", {"padding": "same"}),
        ("2C8", {}),  # large kernels are split into quarters
        ("1C13-3S", {"padding": "same"}),
    ],
)
def test_gradient_matches_finite_differences(rng, layers, options):
    side = 18 if "17S" in layers else 10
    images, labels = rng.random((19, side, side + 1, 2)), np.arange(19, dtype=np.int32) % 3
    model = CNNClassifier(layers, epochs=1, random_state=0, **options).fit(images, labels)
    model.parameters_ += np.float32(0.1 * rng.standard_normal(len(model.parameters_)))
    parameters = np.float64(model.parameters_)
    for actual, expected in zip(
        model.feature_maps(images),
        compute_reference_outputs(model, parameters, images)[:-1],
        strict=True,
    ):
        assert_allclose(actual, expected, 1e-5, 1e-5)

    def compute_loss(parameters):
        scores = compute_reference_outputs(model, parameters, images)[-1]
        targets = np.eye(3)[labels] * (1 - model.label_smoothing) + model.label_smoothing / 3
        if model.loss == "squared_error":
            return ((expit(scores) - targets) ** 2).sum() / 2
        return -(targets * log_softmax(scores, axis=1)).sum()

    batches = ImageBatches.for_model(images, get_input_layout(model), model.input_)
    network = NativeNetwork(build_architecture(model), batches, model.mean_, model.scale_)
    gradient = np.empty_like(model.parameters_)
    loss_sum, _ = network.compute_gradient(model.parameters_, images, labels, 0, gradient)
    assert network.compute_score(model.parameters_, batches, labels).loss == pytest.approx(
        loss_sum / 19
    )
    assert loss_sum == pytest.approx(compute_loss(parameters), rel=1e-5)
    assert_allclose(
        gradient, reference.estimate_gradient(compute_loss, parameters, 1e-7) / 19, 1e-4, 2e-5
    )


@pytest.mark.parametrize("pooling", ["spectral", "max", "mean", "lp", "stochastic"])
def test_training_converges_and_is_thread_invariant_for_each_pooling(digits, pooling):
    serial, parallel = (
        CNNClassifier("8C3-2S-40F", pooling, epochs=20, random_state=0, n_threads=n).fit(
            *digits[:2]
        )
        for n in (1, 3)
    )
    assert serial.score(*digits[2:]) > 0.9
    assert_array_equal(serial.parameters_, parallel.parameters_)
    assert_array_equal(serial.predict_proba(digits[2])[5:6], parallel.predict_proba(digits[2][5:6]))
    assert serial.transform(digits[2]).shape == (400, 40)
    assert serial.history_["loss"][-1] < serial.history_["loss"][0] / 2


def test_training_converges_with_the_options_of_the_paper(digits):
    paper_options = {
        "activation": "sigmoid",
        "loss": "squared_error",
        "optimizer": "sgd",
        "label_smoothing": 0,
    }
    model = CNNClassifier(
        "8C3-2S-40F", pooling_rule="copy", epochs=40, batch_size=16, random_state=0, **paper_options
    )
    assert model.fit(*digits[:2]).score(*digits[2:]) > 0.9
    assert_allclose(model.predict_proba(digits[2]).sum(axis=1), 1)


def test_probabilities_are_invariant_to_input_scale_and_offset(digits):
    model = CNNClassifier("4C3-2S-20F", epochs=2, random_state=0)
    expected = model.fit(*digits[:2]).predict_proba(digits[2])
    shifted_probabilities = model.fit(digits[0] * 64.0 + 2**30, digits[1]).predict_proba(
        digits[2] * 64.0 + 2**30
    )
    assert_allclose(expected, shifted_probabilities, atol=1e-2)


@pytest.mark.kernels
@pytest.mark.parametrize("n_parameters", [37, 120_001])
def test_adam_matches_the_reference(rng, n_parameters):
    parameters = rng.standard_normal(n_parameters, np.float32)
    adam = Adam(parameters, n_threads=2)
    expected, first_moment, second_moment = np.float64(parameters), 0, 0
    for step in range(1, 6):
        gradient = rng.standard_normal(n_parameters, np.float32)
        adam.apply_gradient(gradient, learning_rate=0.01, weight_decay=0.3)
        first_moment, second_moment = (
            0.9 * first_moment + 0.1 * gradient,
            0.999 * second_moment + 0.001 * gradient**2,
        )
        update = (
            first_moment / (1 - 0.9**step) / (np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8)
        )
        expected = expected * (1 - 0.01 * 0.3) - 0.01 * update
    assert_allclose(parameters, expected, atol=1e-5)


def test_early_stopping_keeps_the_best_epoch(digits, rng):
    labels = rng.permutation(digits[1])
    model = CNNClassifier("20F", epochs=200, early_stopping=True, patience=8, random_state=0)
    accuracies = model.fit(digits[0], labels).history_["validation_accuracy"]
    assert len(accuracies) < 200
    assert accuracies[-9] == max(accuracies) > accuracies[-1]
    validation_indices = split_validation_set(labels, None, True, make_generator(0))[1]
    assert model.score(digits[0][validation_indices], labels[validation_indices]) == max(accuracies)


def test_divergence_error_names_the_epoch(digits):
    model = CNNClassifier("4C3-20F", optimizer="sgd", learning_rate=1e12)
    with pytest.raises(ValueError, match=r"epoch 1.*lower learning_rate"):
        model.fit(*digits[:2])
    with pytest.raises(NotFittedError):
        model.predict(digits[2])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("6C5-2X", r"layer 2 \('2X'\) does not parse"),
        ("", "layer 1 .* does not parse"),
        ("0C3", "layer 1 .* does not parse"),
        ("6C5-2S-12C5", r"layer 3 \('12C5'\) does not fit.*5x5.*2x2 maps"),
        ("10F-2S", "layer 2 .* follows a dense layer"),
    ],
)
def test_invalid_specification_error_names_the_layer(digits, layers, message):
    with pytest.raises(ValueError, match=message):
        CNNClassifier(layers).fit(*digits[:2])


def test_oversized_network_raises_memory_error(digits):
    with pytest.raises(MemoryError, match="GB"):
        CNNClassifier("999999C9999-999999F", padding="same").fit(*digits[:2])


@given(
    st.lists(
        st.from_regex(r"[0-9]{0,2}[CSFcx ][0-9]?", fullmatch=True) | st.text(max_size=4), max_size=4
    ),
    st.booleans(),
)
@example(["\u0663C\u0663"], False)
@example(["9" * 5000 + "F"], False)
def test_fuzzed_layer_strings_parse_or_name_a_layer(tokens, is_same_padding):
    try:
        result = parse_layers("-".join(tokens), (1, 12, 12), is_same_padding, 2)
    except ValueError as error:
        result = str(error)
    if isinstance(result, str):
        assert result.startswith("layer ")
    else:
        assert all(min(layer.shape) > 0 for layer in result)


@pytest.mark.kernels
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("layers", ["3C3-3S-4C2-2S-7F", "2S-9C6-3C1", "12C7-12C7-2S"])
@pytest.mark.parametrize("size", [(29, 26), (75, 83)])
def test_feature_maps_are_bitwise_independent_of_the_batch(rng, layers, padding, size):
    images = rng.random((20, *size, 3))
    model = CNNClassifier(layers, padding=padding, epochs=1, n_threads=1)
    maps = model.fit(images[:6], np.arange(6) % 3).feature_maps(images)
    for n_images, n_threads in [(1, 1), (1, 3), (2, 1), (3, 2), (7, 1), (13, 2)]:
        subset_maps = model.set_params(n_threads=n_threads).feature_maps(images[:n_images])
        for actual, expected in zip(subset_maps, maps, strict=True):
            assert_array_equal(actual, expected[:n_images])
