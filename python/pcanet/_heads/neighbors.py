"""Nearest-neighbor classifiers for histograms, as used in face recognition."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_distances
from sklearn.utils import Tags
from sklearn.utils.validation import check_non_negative

from .._base.pca import MIN_RELATIVE_VARIANCE, fit_pca
from .._runtime.arrays import get_spaced_indices
from .._runtime.checks import check_integer
from .._runtime.fork import defer_fork
from .._runtime.state_validation import validate_float_array, validate_state
from .._runtime.threads import resolve_thread_count
from .._runtime.types import Array
from .._sparse.csr import (
    Csr,
    find_nonzero_columns,
    join_rows,
    keep_columns,
    scatter_columns,
    slice_rows,
)
from .._sparse.matrices import ValidatedMatrix
from .chi_square import ChiSquareGallery
from .neighbors_base import Neighbors as Neighbors

MIN_COMPONENTS_TO_ENROL = 32  # A fixed projection with fewer does not separate new classes.

_UNKNOWN_DISTANCE_SAMPLE_SIZE = 16
_PRIOR_DEVIATION = 0.02  # Of a query's relative distances to the wrong classes.
_MAX_MARGIN = 4  # In standard deviations of those distances.
_MAX_SIZE_TO_REFIT = 1024  # A projection from more samples than this is final.
_MAX_GRAM_SIZE, _MAX_DENSE_VALUES = 1400, 1 << 27  # Beyond these, ARPACK computes the PCA.
_GALLERY_ATTRIBUTES = (
    "labels_", "classes_", "columns_", "n_features_in_", "gallery_", "names_", "stranger_distance_"
)  # fmt: skip


class ChiSquareNeighbors(Neighbors):
    """Nearest-neighbor classifier under the chi-square distance, ``sum (a - b)^2 / (a + b)``.

    The features must not be negative, and may be dense or sparse. `fit` followed by `enrol` gives
    the same model as `fit` on all samples.

    Parameters
    ----------
    n_neighbors : int, default=1
        The number of gallery samples that vote.
    n_threads : int, default=None
        The number of threads. None is OpenMP's thread count.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    labels_ : int32 ndarray of shape (n_gallery,)
        Each gallery sample's index in `classes_`.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from pcanet import ChiSquareNeighbors
    >>> model = ChiSquareNeighbors().fit([[9, 1, 0], [1, 9, 0]], ["a", "b"])
    >>> model.enrol([[0, 1, 9]], ["c"]).predict([[1, 2, 7]]).tolist()
    ['c']
    """

    _saved_name = "ChiSquareNeighbors"
    _saved_attributes = _GALLERY_ATTRIBUTES
    _gallery_cache: list[ChiSquareGallery]

    def __init__(self, n_neighbors: int = 1, *, n_threads: int | None = None) -> None:
        self.n_neighbors = n_neighbors
        self.n_threads = n_threads

    def _check_state(self) -> None:
        super()._check_state()
        self._gallery_cache = []
        validate_state(self.gallery_.shape == (len(self.labels_), len(self.columns_)), "gallery_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _validate_features(self, X: ArrayLike | Csr, fitting: bool) -> Csr:
        features = super()._validate_features(X, fitting)
        check_non_negative(features, "ChiSquareNeighbors")
        return features

    def _fit_gallery(self, features: Csr) -> None:
        self.columns_ = find_nonzero_columns([features])
        self.gallery_ = keep_columns(features, self.columns_)
        self._gallery_cache = []

    def _extend_gallery(self, features: Csr) -> None:
        self._fit_gallery(_append_features(self.gallery_, self.columns_, features))

    def _estimate_unknown_distance(self) -> float | None:
        """Return the median distance from a gallery sample to the nearest of another class."""
        indices = get_spaced_indices(len(self.labels_), _UNKNOWN_DISTANCE_SAMPLE_SIZE)
        queries = scatter_columns(self.gallery_[indices], self.columns_, self.n_features_in_)
        distances = np.concatenate(list(self._compute_distances(queries)))
        distances[self.labels_[indices, None] == self.labels_] = np.inf
        return float(np.median(distances.min(axis=1))) or None

    def _compute_confidence(self, relative_distances: Array) -> Array:
        """Combine the distance to the nearest class with its margin over the second nearest."""
        order = np.argsort(self.labels_)
        class_starts = np.flatnonzero(np.diff(self.labels_[order], prepend=-1))
        by_class = np.sort(np.minimum.reduceat(relative_distances[:, order], class_starts, axis=1))
        nearest_distances, other_distances = by_class[:, 0], by_class[:, 1:]
        deviation = np.sqrt(
            other_distances.var(axis=1) + _PRIOR_DEVIATION**2 / other_distances.shape[1]
        )
        margin = np.minimum((other_distances[:, 0] - nearest_distances) / deviation, _MAX_MARGIN)
        return np.asarray(expit(25 * (1 - nearest_distances) + 2 * (margin - 1)))

    def _compute_distances(self, features: Csr) -> Iterator[Array]:
        n_threads = resolve_thread_count(self.n_threads)
        for block in self._split_queries(features.shape[0]):
            queries = ValidatedMatrix.from_array(slice_rows(features, block), n_threads)
            yield self._prepared_gallery.compute_distances(queries, n_threads)

    @property
    def _prepared_gallery(self) -> ChiSquareGallery:
        """The gallery, prepared on first use. Copies with other run options share the cache."""
        if not self._gallery_cache:
            self._gallery_cache.append(
                ChiSquareGallery(self.gallery_, self.columns_, self.n_features_in_)
            )
        return self._gallery_cache[0]


class WhitenedCosineNeighbors(Neighbors):
    """Nearest-neighbor classifier under the cosine distance, after PCA whitening.

    A gallery of up to 1,024 samples keeps their features, and `enrol` fits the PCA again on all
    of them. Once it has been fitted on more, `enrol` projects new samples with the existing PCA.

    Parameters
    ----------
    n_components : int, default=100
        The maximum number of principal components.
    n_neighbors : int, default=1
        The number of gallery samples that vote.
    n_threads : int, default=None
        The number of threads. None is OpenMP's thread count.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    labels_ : int32 ndarray of shape (n_gallery,)
        Each gallery sample's index in `classes_`.
    n_features_in_ : int
        The number of features seen in `fit`.

    Examples
    --------
    >>> from pcanet import WhitenedCosineNeighbors
    >>> model = WhitenedCosineNeighbors().fit([[9, 1, 0], [1, 9, 0]], ["a", "b"])
    >>> model.enrol([[0, 1, 9]], ["c"]).predict([[1, 2, 7]]).tolist()
    ['c']
    """

    _saved_name = "WhitenedCosineNeighbors"
    _saved_attributes = (*_GALLERY_ATTRIBUTES, "projection_", "offset_", "gallery_features_")

    gallery_features_: Csr | None  # At `columns_`, before projection. None if the PCA is final.

    def __init__(
        self, n_components: int = 100, n_neighbors: int = 1, *, n_threads: int | None = None
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.n_threads = n_threads

    def _check_state(self) -> None:
        super()._check_state()
        rank = len(self.offset_)
        validate_float_array("offset_", self.offset_, rank)
        validate_float_array("projection_", self.projection_, len(self.columns_), rank)
        validate_float_array("gallery_", self.gallery_, len(self.labels_), rank)
        if self.gallery_features_ is not None:
            expected_shape = len(self.labels_), len(self.columns_)
            validate_state(self.gallery_features_.shape == expected_shape, "gallery_features_")

    def _fit_gallery(self, features: Csr) -> None:
        if (features[1:] != features[:-1]).nnz == 0:
            raise ValueError("all samples in X are the same, so they have no principal components")
        columns = find_nonzero_columns([features])
        features = keep_columns(features, columns)
        n_samples, n_features = features.shape
        rank = min(check_integer("n_components", self.n_components), n_samples - 1, n_features)
        projection = _fit_whitening(features, rank, resolve_thread_count(self.n_threads))
        self.columns_, self.projection_ = columns, np.ascontiguousarray(projection, np.float32)
        projected_features = features @ self.projection_
        self.offset_ = projected_features.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.gallery_ = projected_features - self.offset_
        is_final = n_samples > _MAX_SIZE_TO_REFIT and not self._has_too_few_components()
        self.gallery_features_ = None if is_final else features

    def _extend_gallery(self, features: Csr) -> None:
        if self.gallery_features_ is not None:
            self._fit_gallery(_append_features(self.gallery_features_, self.columns_, features))
        elif self._has_too_few_components():
            raise ValueError(
                f"cannot enrol: this model's PCA has only {len(self.offset_)} components, and its "
                "file (format version 1 or 2) lacks the features to fit it again; train a new "
                "model on the old and the new images together"
            )
        else:
            self.gallery_ = np.concatenate([self.gallery_, self._project(features)])

    def _has_too_few_components(self) -> bool:
        min_components = min(MIN_COMPONENTS_TO_ENROL, self.n_components, self.n_features_in_)
        return len(self.offset_) < min_components

    def _estimate_unknown_distance(self) -> float:
        """Return the cosine distance between orthogonal vectors."""
        return 1.0

    def _compute_confidence(self, relative_distances: Array) -> Array:
        return np.asarray(1 - relative_distances.min(axis=1))

    def _compute_distances(self, features: Csr) -> Iterator[Array]:
        for block in self._split_queries(features.shape[0]):
            with defer_fork():
                distances = cosine_distances(self._project(features[block]), self.gallery_)
            yield distances

    def _project(self, features: Csr) -> Array:
        return np.asarray(keep_columns(features, self.columns_) @ self.projection_ - self.offset_)


def widen_features(model: Neighbors, new_indices: Array, n_features: int) -> None:
    """Make `model` take `n_features` features, of which `new_indices` are its current ones."""
    model.columns_, model.n_features_in_ = new_indices[model.columns_], n_features
    model.__dict__["_gallery_cache"] = []


def _append_features(gallery: Csr, columns: Array, features: Csr) -> Csr:
    """Stack `gallery`, which holds only `columns`, on the full-width `features`."""
    widened_gallery = scatter_columns(gallery, columns, features.shape[1])
    return scipy.sparse.csr_array(join_rows([widened_gallery, features]))


def _fit_whitening(features: Csr, max_components: int, n_threads: int) -> Array:
    """Return the principal axes as columns, each divided by the standard deviation along it."""
    n_samples, n_features = features.shape
    is_large = min(n_samples, n_features) > _MAX_GRAM_SIZE
    is_large |= n_samples > n_features and n_samples * n_features > _MAX_DENSE_VALUES
    if is_large and max_components < n_features:
        with defer_fork():
            pca = PCA(max_components, svd_solver="arpack", random_state=0).fit(features)
        has_variance = pca.explained_variance_ > MIN_RELATIVE_VARIANCE * pca.explained_variance_[0]
        return np.asarray(
            pca.components_[has_variance].T / np.sqrt(pca.explained_variance_[has_variance])
        )
    axes, deviations, _ = fit_pca(features, max_components, n_threads)
    return np.asarray(axes / deviations.astype(np.float32))
