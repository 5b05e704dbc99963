"""Cases for the CNN, the RBM and the DBN."""

import math
from functools import partial
from typing import Any

import numpy as np
from sklearn.neural_network import BernoulliRBM, MLPClassifier

from pcanet import RBM, CNNClassifier, DBNClassifier

from ...baselines.cnn import TorchCNN
from ..networks import copy_rbm_weights
from .sampling import Case, CaseBuilder, Sampler, assume, describe_input, match_labels


def build_cnn(is_training: bool, sampler: Sampler) -> Case:
    shape = sampler.sample_shape()
    n_maps = sampler.sample_int(4, 40)
    size = sampler.sample_int(3, 9)
    pool_size = max(2, min(shape[2:]) // 12)
    assume(min(shape[2:]) > size + 2 and math.prod(shape) * n_maps * size**2 < 4e9)
    assume(math.prod(shape[2:]) * n_maps < 1e6 and (shape[0] > 1 or not is_training))
    x = sampler.sample_noise((max(shape[0], 2), *shape[1:]), channels_last=True)
    y = np.arange(len(x)) % sampler.sample_int(2, 5000)
    model = CNNClassifier(f"{n_maps}C{size}-{pool_size}S-64F", "max", epochs=2, channel_axis=3)
    model.fit(x, y)
    cnns = {"NCHW": TorchCNN(model, False), "NHWC": TorchCNN(model, True)}
    x = x[: shape[0]]
    description = describe_input(x, layers=model.layers, classes=y.max() + 1)
    if is_training:

        def check_outputs(fitted_model: CNNClassifier, _: None) -> bool:
            """Compare only the architectures, because the baseline samples other batches."""
            replicas = (TorchCNN(fitted_model, channels_last) for channels_last in (False, True))
            return all(
                match_labels(fitted_model.predict(x), cnn.predict(x, 64)) for cnn in replicas
            )

        fits = {name: partial(cnn.fit, x, y) for name, cnn in cnns.items()}
        return Case(description, partial(model.fit, x, y), fits, check_outputs)
    baselines = {name: partial(cnn.predict, x, 64) for name, cnn in cnns.items()}
    return Case(description, partial(model.predict, x), baselines, match_labels)


def _sample_binary_data(sampler: Sampler, min_count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return noisy copies of one binary pattern per class, labels and a hidden unit count."""
    count, n_classes = sampler.choose(1, 7, 100, 2000, 20_000), sampler.sample_int(2, 5000)
    n_features, n_units = sampler.sample_int(16, 2000), sampler.sample_int(16, 2000)
    assume(count >= min_count and count * (n_features + n_classes) * n_units < 4e9)
    assume(count * n_classes < 2e7)
    assume(count <= 100 or not sampler.quick)
    y = np.arange(max(count, 2)) % n_classes
    patterns = sampler.rng.random((y.max() + 1, n_features)) < sampler.choose(0.1, 0.3)
    x = patterns[y[:count]] ^ (sampler.rng.random((count, n_features)) < 0.05)
    return x.astype(np.float32), y, n_units


def build_rbm_fit(sampler: Sampler) -> Case:
    x, _, n_units = _sample_binary_data(sampler, min_count=100)
    model, baseline = RBM(n_units, epochs=3), BernoulliRBM(n_units, batch_size=64, n_iter=3)

    def check_outputs(*models: Any) -> bool:
        actual, expected = (np.mean(model.gibbs(x[:500]) == x[:500]) for model in models)
        return bool(actual > expected - 0.15)

    baselines = {"BernoulliRBM": partial(baseline.fit, x)}
    return Case(describe_input(x, units=n_units), partial(model.fit, x), baselines, check_outputs)


def build_rbm_method(name: str, sampler: Sampler) -> Case:
    x, _, n_units = _sample_binary_data(sampler, min_count=1)
    model = RBM(n_units, epochs=1, visible="bernoulli").fit(x[:100])
    baselines = {"BernoulliRBM": partial(getattr(copy_rbm_weights(model), name), x)}
    case = Case(describe_input(x, units=n_units), partial(getattr(model, name), x), baselines)
    if name != "transform":  # Stochastic outputs: the means must match to five standard errors.
        case.check = lambda a, b: (
            a.size < 50 or abs(np.mean(a - b)) < 5 * np.std(a - b) / a.size**0.5
        )
    return case


def build_dbn(is_training: bool, sampler: Sampler) -> Case:
    x, y, n_units = _sample_binary_data(sampler, min_count=100 if is_training else 1)
    x_train = np.resize(x, (len(y), x.shape[1]))
    model = DBNClassifier((n_units,), dropout=0, pretrain_epochs=0, epochs=2, visible="bernoulli")
    baseline = MLPClassifier((n_units,), batch_size=128, max_iter=2)
    description = describe_input(x, units=n_units, classes=y.max() + 1)
    if is_training:

        def check_outputs(*models: Any) -> bool:
            actual, expected = (model.score(x[:500], y[:500]) for model in models)
            return bool(actual > expected - 0.5)

        baselines = {"MLPClassifier": partial(baseline.fit, x, y)}
        return Case(description, partial(model.fit, x, y), baselines, check_outputs)
    assume(y.max() > 1)  # For two classes, MLPClassifier has a single output unit.
    for estimator in model, baseline:
        estimator.fit(x_train[:5000], y[:5000])
    baseline.coefs_, baseline.intercepts_ = model.coefs_, model.intercepts_
    baselines = {"MLPClassifier": partial(baseline.predict_proba, x)}
    return Case(description, partial(model.predict_proba, x), baselines)


CASE_BUILDERS: dict[str, CaseBuilder] = {
    "CNNClassifier.fit": partial(build_cnn, True),
    "CNNClassifier.predict": partial(build_cnn, False),
    "RBM.fit": build_rbm_fit,
    "RBM.transform": partial(build_rbm_method, "transform"),
    "RBM.gibbs": partial(build_rbm_method, "gibbs"),
    "RBM.score_samples": partial(build_rbm_method, "score_samples"),
    "DBNClassifier.fit": partial(build_dbn, True),
    "DBNClassifier.predict_proba": partial(build_dbn, False),
}
