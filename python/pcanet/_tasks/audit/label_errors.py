"""Likely label errors: images that a classifier, trained without them, assigns to another class.

The classifier adds the votes of the nearest neighbors to linear discriminant analysis with
shrinkage. With equal class priors, the discriminant does not favor the large classes.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.special import expit
from sklearn.preprocessing import normalize

from ..._base.calibration import fit_inverse_temperature
from ..._duplicates.index import find_approximate_neighbors
from ..._runtime.arrays import split_range
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array

_N_FOLDS = 5
_N_NEIGHBOR_COMPONENTS, _MAX_NEIGHBORS = 256, 10
_VOTE_WEIGHT = 0.25  # relative to the median margin of the discriminant
_SHRINKAGE = 0.1  # relative to the mean within-class variance
_MIN_VARIANCE = 1e-6
_BLOCK_SIZE = 4096


class LabelScores(NamedTuple):
    """For each image, its best class other than its label, and the probability of that class.

    The probability is relative to those two classes. It is NaN if the image cannot be held out.
    """

    suggested_classes: Array
    probabilities: Array

    @property
    def agreement(self) -> float | None:
        """The fraction of the held-out images whose label is the best class, if there are any."""
        probabilities = self.probabilities[~np.isnan(self.probabilities)]
        return float(np.mean(probabilities <= 0.5)) if len(probabilities) else None


class _ClassStatistics(NamedTuple):
    counts: Array
    sums: Array  # of shape (n_classes, n_features)
    scatter: Array  # the sum of the outer products

    def subtract(self, other: _ClassStatistics) -> _ClassStatistics:
        return _ClassStatistics(*map(np.subtract, self, other, strict=True))


def score_labels(
    features: Array, class_indices: Array, groups: Array, rng: np.random.Generator
) -> LabelScores:
    """Cross-validate twice, the second time without training on the errors of the first.

    The images of one of the `groups` are held out together.
    """
    folds = _assign_folds(class_indices, groups, rng)

    def compute_fold_statistics(mask: Array) -> list[_ClassStatistics]:
        fold_indices = (np.flatnonzero(mask & (folds == fold)) for fold in range(_N_FOLDS))
        return [_compute_statistics(features, class_indices, indices) for indices in fold_indices]

    with use_single_blas_thread():
        statistics = compute_fold_statistics(np.ones(len(features), bool))
        margins = _compute_margins(features, class_indices, folds, statistics)[1]
        if np.isnan(margins).all():
            return LabelScores(class_indices, margins)
        is_error, margin_scale = margins > 0, np.nanmedian(abs(margins)) or 1
        # A class that is mostly misclassified is hard, and would vanish with its errors.
        is_hard = 2 * np.bincount(class_indices, is_error) >= np.bincount(class_indices)
        errors = compute_fold_statistics(is_error & ~is_hard[class_indices])
        statistics = list(map(_ClassStatistics.subtract, statistics, errors, strict=True))
        votes = _score_votes(features, class_indices, groups) * (_VOTE_WEIGHT * margin_scale)
        suggestions, margins = _compute_margins(features, class_indices, folds, statistics, votes)
    return LabelScores(suggestions, _calibrate_margins(margins / margin_scale))


def _score_votes(features: Array, class_indices: Array, groups: Array) -> scipy.sparse.csr_array:
    """Return log(1 + 2 v) for the (n_images, n_classes) votes v of neighbors in other groups."""
    _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    vectors = features[first_indices, :_N_NEIGHBOR_COMPONENTS]
    deviations = vectors.std(axis=0)  # Partial whitening raises the weight of minor components.
    vectors = normalize(vectors / np.sqrt(np.where(deviations > 0, deviations, 1)))
    class_sizes = np.bincount(class_indices[first_indices])
    n_neighbors = np.clip(np.median(class_sizes[class_sizes > 0]) // 2, 1, _MAX_NEIGHBORS)
    neighbors = find_approximate_neighbors(vectors, int(n_neighbors))[group_indices]
    rows, columns = np.nonzero(neighbors >= 0)
    voted_classes = class_indices[first_indices[neighbors[rows, columns]]]
    shape = len(features), class_indices.max() + 1
    votes = scipy.sparse.csr_array((np.ones(len(rows)), (rows, voted_classes)), shape)
    return (2 * votes).log1p()


def _calibrate_margins(margins: Array) -> Array:
    """Return the logistic function of `margins`, at the scale that best predicts the labels."""
    is_scored = ~np.isnan(margins)
    scores = np.column_stack([np.zeros(is_scored.sum()), margins[is_scored]])
    inverse_temperature = fit_inverse_temperature(scores, np.zeros(len(scores), int))
    return np.asarray(expit(inverse_temperature * margins))


def _assign_folds(class_indices: Array, groups: Array, rng: np.random.Generator) -> Array:
    """Deal the shuffled groups of each class to the folds in turn."""
    _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort([rng.random(len(first_indices)), class_indices[first_indices]])
    return np.asarray(order.argsort()[group_indices] % _N_FOLDS)


def _compute_margins(
    features: Array,
    class_indices: Array,
    folds: Array,
    fold_statistics: list[_ClassStatistics],
    votes: scipy.sparse.csr_array | None = None,
) -> tuple[Array, Array]:
    """Return each image's best other class, and its held-out score minus that of the label."""
    total = _ClassStatistics(
        *(reduce(np.add, parts) for parts in zip(*fold_statistics, strict=True))
    )
    suggestions, margins = np.zeros(len(features), int), np.full(len(features), np.nan)
    for fold in np.unique(folds):
        training = total.subtract(fold_statistics[fold])
        if np.count_nonzero(training.counts) < 2:
            continue
        weights, intercepts = _fit_discriminant(training)
        indices = np.flatnonzero((folds == fold) & (training.counts[class_indices] > 0))
        for block in split_range(len(indices), _BLOCK_SIZE):
            block_indices = indices[block]
            scores = features[block_indices] @ weights + intercepts
            if votes is not None:
                scores += votes[block_indices].toarray()
            label_positions = np.arange(len(scores)), class_indices[block_indices]
            label_scores, scores[label_positions] = scores[label_positions], -np.inf
            suggestions[block_indices] = scores.argmax(axis=1)
            margins[block_indices] = scores.max(axis=1) - label_scores
    return suggestions, margins


def _compute_statistics(features: Array, class_indices: Array, indices: Array) -> _ClassStatistics:
    n_classes, n_features = class_indices.max() + 1, features.shape[1]
    sums, scatter = np.zeros((n_classes, n_features)), np.zeros((n_features, n_features))
    for block in split_range(len(indices), _BLOCK_SIZE):
        samples = features[indices[block]].astype(np.float64)
        np.add.at(sums, class_indices[indices[block]], samples)
        scatter += samples.T @ samples
    return _ClassStatistics(np.bincount(class_indices[indices], minlength=n_classes), sums, scatter)


def _fit_discriminant(statistics: _ClassStatistics) -> tuple[Array, Array]:
    """Return the (n_features, n_classes) weights, and intercepts, -inf for an empty class."""
    counts, sums, scatter = statistics
    means = sums / np.maximum(counts, 1)[:, None]
    covariance = (scatter - means.T @ sums) / counts.sum()
    mean_variance = max(covariance.trace(), _MIN_VARIANCE) / len(covariance)
    covariance[np.diag_indices(len(covariance))] += _SHRINKAGE * mean_variance
    weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(covariance), means.T)
    intercepts = np.where(counts > 0, -np.einsum("ij,ji->i", means, weights) / 2, -np.inf)
    return weights.astype(np.float32), intercepts
