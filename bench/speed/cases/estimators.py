"""Cases for the linear models, nearest neighbors and end-to-end estimators."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.metrics.pairwise import additive_chi2_kernel, cosine_distances
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from pcanet import (
    AutoClassifier,
    AutoRegressor,
    ChiSquareNeighbors,
    FastLinearSVC,
    GramRidgeClassifier,
    MomentNet,
    PCANet,
    PCANetClassifier,
    PCANetRegressor,
    PixelClassifier,
    WhitenedCosineNeighbors,
)
from pcanet.torch import to_module

from ...baselines.batching import BatchedNetwork
from ...baselines.forest import ForestSegmenter
from ...baselines.hashing import TorchPCANet
from ...baselines.moments import MomentNetProfile
from .sampling import (
    Case,
    CaseBuilder,
    Sampler,
    assume,
    copy_svm_weights,
    describe_input,
    match_accuracy,
    match_labels,
    match_values,
)
lazy from ...baselines.pretrained import load_pretrained

_ALPHAS = 0.03 * 3.0 ** np.arange(-3, 6)  # The grid of pcanet's ridge models.


def _sample_small_pcanet(sampler: Sampler) -> PCANet:
    return PCANet((sampler.sample_int(4, 8), sampler.sample_int(4, 8)), 3, channel_axis=3)


def _sample_histograms(sampler: Sampler, max_cost: float = 1e8) -> tuple[Any, np.ndarray, str]:
    x, y = sampler.sample_photos(3e6, 40)
    n_classes = y.max() + 1
    assume(x[..., 0].size * n_classes < max_cost)
    features = _sample_small_pcanet(sampler).fit_transform(x)
    assume(features.nnz * n_classes < 3 * max_cost and features.shape[1] * n_classes < 3e7)
    return features, y, f"{features.shape} CSR, {n_classes} classes"


def _sample_dense_features(sampler: Sampler) -> tuple[np.ndarray, np.ndarray, str]:
    """Sample features of about unit norm around one center per class."""
    n_classes, n_features = sampler.sample_int(2, 5000), sampler.sample_int(16, 50_000)
    y = np.arange(n_classes * sampler.sample_int(2, 2000)) % n_classes
    assume(len(y) >= 8 and len(y) * n_features < 3e7 and len(y) * n_features * n_classes < 4e9)
    features = sampler.rng.standard_normal((n_classes, n_features), "f")[y]
    features += sampler.rng.standard_normal(features.shape, "f")
    features /= np.float32(np.sqrt(2 * n_features))
    return features, y, describe_input(features, classes=n_classes)


def _sample_features(sampler: Sampler) -> tuple[Any, np.ndarray, str]:
    features, y, description = sampler.choose(_sample_histograms, _sample_dense_features)(sampler)
    assume(features.size * (y.max() + 1) < 3e8)
    return features, y, description


def build_svm_fit(sampler: Sampler) -> Case:
    features, y, description = _sample_features(sampler)
    function, baseline = (
        partial(solver(tol=0.01, dual=True).fit, features, y)
        for solver in (FastLinearSVC, LinearSVC)
    )

    def check_outputs(*models: Any) -> bool:
        actual, expected = (model.decision_function(features[:200]) for model in models)
        return np.allclose(actual, expected, atol=0.05)

    return Case(description, function, {"LinearSVC": baseline}, check_outputs)


def build_svm_predict(sampler: Sampler) -> Case:
    features, y, description = _sample_features(sampler)
    model = FastLinearSVC(tol=0.1).fit(features, y)
    features = features[: sampler.choose(1, 7, None, None)]
    baselines = {"LinearSVC": partial(copy_svm_weights(model).predict, features)}
    description = f"{features.shape[0]} of {description}"
    return Case(description, partial(model.predict, features), baselines, match_labels)


def build_ridge_fit(sampler: Sampler) -> Case:
    features, y, description = _sample_dense_features(sampler)
    assume(len(y) <= min(features.shape[1], 3000))
    baselines = {"RidgeClassifierCV": partial(RidgeClassifierCV(_ALPHAS).fit, features, y)}

    def check_outputs(*models: Any) -> bool:
        return match_labels(*(model.predict(features[:200]) for model in models))

    function = partial(GramRidgeClassifier().fit, features, y)
    return Case(description, function, baselines, check_outputs)


def build_chi_square(sampler: Sampler) -> Case:
    features, y, description = _sample_histograms(sampler, 1e10)
    assume(features.shape[0] * features.shape[1] < 2e7)
    model, count = ChiSquareNeighbors().fit(features[1:], y[1:]), sampler.choose(1, 7, 40)
    queries, gallery = features[:count], features[1:].toarray()

    def check_outputs(actual: tuple[np.ndarray, np.ndarray], expected: np.ndarray) -> bool:
        return match_values(actual[0][:, 0], expected)

    baselines = {
        "scikit-learn": lambda: -additive_chi2_kernel(queries.toarray(), gallery).max(axis=1)
    }
    description = f"{queries.shape[0]} in {description}"
    return Case(description, partial(model.kneighbors, queries), baselines, check_outputs)


def build_whitened_cosine(sampler: Sampler) -> Case:
    features, y, description = _sample_histograms(sampler, 1e10)
    assume(features.shape[0] > 30 and features.nnz < 2e6)
    count = min(100, features.shape[0] // 2)

    def run_pcanet() -> Any:
        model = WhitenedCosineNeighbors(count).fit(features[7:], y[7:])
        return model.kneighbors(features[:7])[0][:, 0]

    def run_baseline() -> Any:
        pca = PCA(count, whiten=True, svd_solver="arpack")
        gallery = pca.fit_transform(features[7:])
        return cosine_distances(pca.transform(features[:7]), gallery).min(axis=1)

    baselines = {"scikit-learn": run_baseline}
    return Case(description, run_pcanet, baselines, partial(np.allclose, atol=0.02))


def build_hashing_classifier(is_training: bool, sampler: Sampler) -> Case:
    """The baseline's time excludes filter learning."""
    x, y = sampler.sample_photos(3e6, 128)
    n_classes = y.max() + 1
    assume(x[..., 0].size * n_classes < 3e7)
    template = sampler.choose(PCANet(channel_axis=3), _sample_small_pcanet(sampler))
    model = PCANetClassifier(template)
    assume(template.fit(x).n_features_out_ * n_classes < 3e7)
    extractor = TorchPCANet(model.fit(x, y).features_, sampler.n_threads).tune(x)
    svm, description = copy_svm_weights(model.classifier_), describe_input(x, classes=n_classes)
    if is_training:
        baselines = {"PyTorch, LinearSVC": lambda: svm.fit(extractor.transform(x), y)}

        def check_outputs(actual: PCANetClassifier, expected: LinearSVC) -> bool:
            return match_labels(
                actual.predict(x[:200]), expected.predict(extractor.transform(x[:200]))
            )

        return Case(description, partial(model.fit, x, y), baselines, check_outputs)
    x = x[: sampler.choose(1, 7, None, None)]
    baselines = {"PyTorch, LinearSVC": lambda: svm.predict(extractor.transform(x))}
    return Case(f"{len(x)} of {description}", partial(model.predict, x), baselines, match_labels)


def build_moments_fit(is_regression: bool, sampler: Sampler) -> Case:
    x, y = sampler.sample_photos(2e6, 160)
    assume(20 < len(x) <= 1000)
    template = MomentNet(cells=1, scales=1, precision="float32", channel_axis=3)
    model = (PCANetRegressor if is_regression else PCANetClassifier)(template).fit(x, y)
    network = MomentNetProfile(model.features_)
    extractor = BatchedNetwork(to_module(model.features_), sampler.n_threads).tune(x)

    def run_baseline() -> Any:
        network.compute_fit_statistics(x)
        ridge = (RidgeCV if is_regression else RidgeClassifierCV)(_ALPHAS)
        return ridge.fit(extractor.transform(x), y)

    def check_outputs(actual: Any, head: Any) -> bool:
        expected_score = head.score(extractor.transform(x[:100]), y[:100])
        return bool(actual.score(x[:100], y[:100]) > expected_score - 0.2)

    description = describe_input(x, classes=y.max() + 1)
    baselines = {"PyTorch, ridge": run_baseline}
    return Case(description, partial(model.fit, x, y), baselines, check_outputs)


def build_auto(is_regression: bool, is_training: bool, sampler: Sampler) -> Case:
    """The baseline, which also needs no tuning, is ridge on a pretrained network's features."""
    x, y = sampler.sample_photos(3e6, 160)
    assume(20 < len(x) <= 200)
    model = (AutoRegressor if is_regression else AutoClassifier)()
    extractor = BatchedNetwork(load_pretrained("ResNet-18"), sampler.n_threads)

    def run_baseline() -> Any:
        features = normalize(extractor.transform(x))
        return (RidgeCV if is_regression else RidgeClassifierCV)(_ALPHAS).fit(features, y), features

    def check_outputs(actual: Any, baseline_result: tuple[Any, np.ndarray]) -> bool:
        return bool(actual.score(x, y) > baseline_result[0].score(baseline_result[1], y) - 0.2)

    description = describe_input(x, classes=y.max() + 1)
    if is_training:
        baselines = {"ResNet-18, ridge": run_baseline}
        return Case(description, partial(model.fit, x, y), baselines, check_outputs)
    head, count = run_baseline()[0], sampler.choose(1, 7, len(x))
    baselines = {
        "ResNet-18, ridge": lambda: head.predict(normalize(extractor.transform(x[:count])))
    }
    function = partial(model.fit(x, y).predict, x[:count])
    description = f"{count} of {description}"
    return Case(description, function, baselines, partial(match_accuracy, y[:count]))


def build_pixel_classifier(is_training: bool, sampler: Sampler) -> Case:
    scene, label_mask, true_labels = sampler.sample_scene()
    model = PixelClassifier().fit(scene, label_mask)
    forest = ForestSegmenter(sampler.n_threads).fit([scene], [label_mask])
    description = describe_input(
        scene, classes=true_labels.max(), labeled=np.count_nonzero(label_mask)
    )

    if not is_training:
        baselines = {"forest": partial(forest.predict, scene)}
        function = partial(model.predict, scene)
        return Case(description, function, baselines, partial(match_accuracy, true_labels))
    fits = {"forest": partial(forest.fit, [scene], [label_mask])}

    def check_outputs(*models: Any) -> bool:
        return match_accuracy(true_labels, *(model.predict(scene) for model in models))

    return Case(description, partial(model.fit, scene, label_mask), fits, check_outputs)


CASE_BUILDERS: dict[str, CaseBuilder] = {
    "FastLinearSVC.fit": build_svm_fit,
    "FastLinearSVC.predict": build_svm_predict,
    "GramRidgeClassifier.fit": build_ridge_fit,
    "ChiSquareNeighbors.kneighbors": build_chi_square,
    "WhitenedCosineNeighbors.fit": build_whitened_cosine,
    "PCANetClassifier.fit": partial(build_hashing_classifier, True),
    "PCANetClassifier.predict": partial(build_hashing_classifier, False),
    "PCANetClassifier.fit-moments": partial(build_moments_fit, False),
    "PCANetRegressor.fit": partial(build_moments_fit, True),
    "AutoClassifier.fit": partial(build_auto, False, True),
    "AutoClassifier.predict": partial(build_auto, False, False),
    "AutoRegressor.fit": partial(build_auto, True, True),
    "PixelClassifier.fit": partial(build_pixel_classifier, True),
    "PixelClassifier.predict": partial(build_pixel_classifier, False),
}
