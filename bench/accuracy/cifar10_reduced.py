"""PCANet on CIFAR-10 as in its paper: PCA of each pyramid cell, and two concatenated networks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from pcanet import FastLinearSVC, presets

from ..datasets.images import load_official_split
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row

_N_CELLS, _N_CODES = 21, 256
_NETWORKS = {5: (40, 1280), 3: (12, 384)}  # Patch size to first-stage filters and PCA components.
_WHITENING_POWER, _SVM_C = 0, 0.3  # Selected by accuracy.cifar10-validation.


def _iterate_cells(model: Any, images: np.ndarray) -> Iterator[np.ndarray]:
    """Yield batches with one row of pooled histograms per image and pyramid cell."""
    for features in model.iter_transform(images, 200):
        counts = features.toarray().reshape(features.shape[0], -1, _N_CELLS, _N_CODES)
        yield counts.swapaxes(1, 2).reshape(len(counts) * _N_CELLS, -1)


def _reduce_cells(
    options: RunOptions, patch_size: int, images: np.ndarray, n_train: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal components of all cells of each image, and their variances."""
    n_filters, n_components = _NETWORKS[patch_size]
    n_components = options.select(n_components, quick=8)
    model = presets.get("cifar10").features
    model.set_params(patch_size=patch_size, n_filters=(n_filters, 8)).fit(images[:n_train])
    sample = images[: n_train : max(1, n_train // 2000)]
    pca = PCA(n_components, svd_solver="randomized", iterated_power=2, copy=False, random_state=0)
    pca.fit(np.concatenate(list(_iterate_cells(model, sample))))
    features, start = np.empty((len(images), _N_CELLS * n_components), np.float32), 0
    for cells in _iterate_cells(model, images):
        batch = pca.transform(cells).reshape(-1, features.shape[1])
        features[start : start + len(batch)] = batch
        start += len(batch)
    return features, np.tile(pca.explained_variance_, _N_CELLS)


def _score_svm(features: Any, labels: np.ndarray, n_train: int, C: float) -> str:
    svm = FastLinearSVC(C=C, tol=0.1, intercept_scaling=0.3, random_state=0)
    svm.fit(features[:n_train], labels[:n_train])
    return f"{100 * svm.score(features[n_train:], labels[n_train:]):.2f}"


def _whiten_features(features: np.ndarray, scales: np.ndarray, n_train: int) -> np.ndarray:
    """Center `features`, divide them by `scales` and L2-normalize them, in place."""
    features -= features[:n_train].mean(axis=0, dtype=np.float64).astype(np.float32)
    features /= scales
    return np.asarray(normalize(features, copy=False))


@register_benchmark("accuracy.cifar10-validation")
def validate_reduction(options: RunOptions) -> None:
    """Selection of the whitening power and C, on 8,000 + 4,000 CIFAR-10 training images."""
    images, labels = load_official_split(options, "CIFAR-10")[:2]
    indices = np.random.default_rng(0).permutation(len(images))[:12_000]
    images, labels, n_train = images[indices], labels[indices], len(indices) * 2 // 3
    grid = 0.3, 1, 3, 10
    print_header("Patch size 5", *(f"C = {C}" for C in grid))
    histograms = presets.get("cifar10").features.fit(images[:n_train]).transform(images)
    print_row("not reduced", *(_score_svm(histograms, labels, n_train, C) for C in grid))
    features, variances = _reduce_cells(options, 5, images, n_train)
    for power in 0, 0.25, 0.5:
        whitened_features = _whiten_features(features.copy(), variances**power, n_train)
        print_row(
            f"/ variance^{power}",
            *(_score_svm(whitened_features, labels, n_train, C) for C in grid),
        )


@register_benchmark("accuracy.cifar10-reduced")
def score_reduction(options: RunOptions) -> None:
    """PCANet on CIFAR-10 with each pyramid cell reduced by PCA, as in the paper."""
    split = load_official_split(options, "CIFAR-10")
    images, labels = np.r_[split.x_train, split.x_test], np.r_[split.y_train, split.y_test]
    n_train, feature_blocks = len(split.x_train), []
    print_header("Network", "Accuracy")
    for patch_size in _NETWORKS:
        features, variances = _reduce_cells(options, patch_size, images, n_train)
        feature_blocks.append(_whiten_features(features, variances**_WHITENING_POWER, n_train))
        print_row(
            f"patch size {patch_size}", _score_svm(feature_blocks[-1], labels, n_train, _SVM_C)
        )
    joined_features = normalize(np.hstack(feature_blocks), copy=False)
    print_row("concatenated", _score_svm(joined_features, labels, n_train, _SVM_C))
