"""The interface and the voting that the nearest-neighbor classifiers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length, column_or_1d

from .._base.estimator import Classifier, Estimator
from .._base.labels import encode_labels
from .._runtime.arrays import decode_byte_strings, split_range
from .._runtime.checks import check_integer, check_positive
from .._runtime.state_validation import validate_classes, validate_indices, validate_state
from .._runtime.threads import resolve_thread_count
from .._runtime.types import Array
from .._sparse.csr import Csr
from .._sparse.matrices import ValidatedMatrix
from .top_k import select_top_k

_DISTANCES_PER_BLOCK, _MIN_QUERIES_PER_BLOCK = 1 << 22, 64
_MIN_CONFIDENCE = 1e-6  # Keeps the argmax of `predict_proba` equal to the vote.


class Neighbors(Classifier, Estimator, ABC):
    """Base class of the classifiers that vote among the nearest samples of a gallery."""

    n_neighbors: int
    n_threads: int | None
    columns_: Array  # The indices of the features that the gallery stores.
    # The typical distance from an unknown class to the gallery. None in version 1 files.
    stranger_distance_: float | None

    @abstractmethod
    def _fit_gallery(self, features: Csr) -> None:
        """Build the gallery from full-width features, and set `columns_`."""

    @abstractmethod
    def _extend_gallery(self, features: Csr) -> None:
        """Append full-width features to the gallery."""

    @abstractmethod
    def _compute_distances(self, features: Csr) -> Iterator[Array]:
        """Yield the distances to the whole gallery, for consecutive blocks of `features`."""

    @abstractmethod
    def _estimate_unknown_distance(self) -> float | None:
        """Return the value of `stranger_distance_` for the current gallery."""

    @abstractmethod
    def _compute_confidence(self, relative_distances: Array) -> Array:
        """Return each query's open-set confidence, from its distances over `stranger_distance_`."""

    def fit(self, X: ArrayLike | Csr, y: ArrayLike, names: Sequence[str] | None = None) -> Self:
        """Build the gallery.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, which are converted to float32.
        y : array-like of shape (n_samples,)
            Class labels.
        names : sequence of str, default=None
            The name of each sample, for search results. None numbers them.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._mark_unfitted()
        features = self._validate_features(X, fitting=True)
        classes, labels = encode_labels(y, features.shape[0])
        check_integer("n_neighbors", self.n_neighbors, maximum=len(labels))
        self.names_ = _make_names(names, 0, len(labels))
        self._fit_gallery(features)
        self.classes_, self.labels_ = classes, labels
        self.stranger_distance_ = self._estimate_unknown_distance()
        return self

    def enrol(self, X: ArrayLike | Csr, y: ArrayLike, names: Sequence[str] | None = None) -> Self:
        """Add samples of known or new classes to the gallery.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            Class labels: strings if `classes_` holds strings, and otherwise numbers.
        names : sequence of str, default=None
            The name of each sample, for search results. None numbers them.

        Returns
        -------
        self : object
            The updated estimator.
        """
        self._check_is_fitted()
        features = self._validate_features(X, fitting=False)
        old_labels = self.classes_[self.labels_]
        new_labels = decode_byte_strings(column_or_1d(y, warn=True))
        check_consistent_length(features, new_labels)
        if (new_labels.dtype.kind in "UO") != (old_labels.dtype.kind in "UO"):
            raise ValueError("the new labels and the model's must both be text, or both be numbers")
        all_labels = np.concatenate([old_labels, new_labels])
        classes, labels = encode_labels(all_labels, len(all_labels))
        new_names = _make_names(names, len(old_labels), len(new_labels))
        all_names = np.concatenate([self.names, new_names])
        self._extend_gallery(features)
        self.classes_, self.labels_, self.names_ = classes, labels, all_names
        self.stranger_distance_ = self._estimate_unknown_distance()
        return self

    @property
    def names(self) -> list[str]:
        """The name of each gallery sample. Those of a version 1 file are numbered."""
        names = _make_names(None, 0, len(self.labels_)) if self.names_ is None else self.names_
        return list(map(str, names))

    def kneighbors(
        self, X: ArrayLike | Csr, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Find the nearest gallery samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries.
        n_neighbors : int, default=None
            The number of neighbors. None is the estimator's `n_neighbors`.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.

        Returns
        -------
        distances : float ndarray of shape (n_queries, n_neighbors)
            In ascending order. Only if `return_distance` is True.
        indices : integer ndarray of shape (n_queries, n_neighbors)
            Positions in the gallery, in order of enrollment. Ties go to the lower index.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        results = [select_top_k(distances, k) for distances in self._iter_distances(X, k)]
        distances, indices = map(np.concatenate, zip(*results, strict=True))
        return (distances, indices) if return_distance else indices

    def predict_proba(self, X: ArrayLike | Csr) -> Array:
        """Compute each class's fraction of the votes, blended toward uniform for a distant query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        probabilities : float64 ndarray of shape (n_queries, n_classes)
            The columns follow `classes_`. The values are not calibrated.
        """
        blocks = []
        for distances in self._iter_distances(X, self.n_neighbors):
            probabilities = self._compute_vote_fractions(distances)
            if self.stranger_distance_ is not None:
                confidence = self._compute_confidence(distances / self.stranger_distance_)
                confidence = confidence.astype(np.float64).clip(_MIN_CONFIDENCE, 1)[:, None]
                probabilities = confidence * probabilities + (1 - confidence) / len(self.classes_)
            blocks.append(probabilities)
        return np.concatenate(blocks)

    def predict(self, X: ArrayLike | Csr) -> Array:
        """Predict the most frequent class among the nearest gallery samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        labels : ndarray of shape (n_queries,)
            Entries of `classes_`.
        """
        blocks = map(self._compute_vote_fractions, self._iter_distances(X, self.n_neighbors))
        return np.asarray(self.classes_[np.concatenate([votes.argmax(axis=1) for votes in blocks])])

    def _check_state(self) -> None:
        validate_classes(self.classes_)
        n_features = check_integer("n_features_in_", self.n_features_in_, maximum=2**62)
        validate_indices("columns_", self.columns_, n_features)
        validate_indices("labels_", self.labels_, len(self.classes_), ascending=False)
        validate_state(self.names_ is None or self.names_.shape == self.labels_.shape, "names_")
        if self.stranger_distance_ is not None:
            check_positive("stranger_distance_", self.stranger_distance_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _iter_distances(self, X: ArrayLike | Csr, n_neighbors: int) -> Iterator[Array]:
        self._check_is_fitted()
        check_integer("n_neighbors", n_neighbors, maximum=len(self.labels_))
        return self._compute_distances(self._validate_features(X, fitting=False))

    def _compute_vote_fractions(self, distances: Array) -> Array:
        indices = select_top_k(distances, self.n_neighbors)[1]
        counts = np.zeros((len(indices), len(self.classes_)))
        np.add.at(counts, (np.arange(len(indices))[:, None], self.labels_[indices]), 1)
        return counts / self.n_neighbors

    def _validate_features(self, X: ArrayLike | Csr, fitting: bool) -> Csr:
        features = self._check_feature_matrix(X, fitting, [np.float32])
        return scipy.sparse.csr_array(
            ValidatedMatrix.from_array(features, resolve_thread_count(self.n_threads)).values
        )

    def _split_queries(self, n_queries: int) -> list[slice]:
        block_size = max(_MIN_QUERIES_PER_BLOCK, _DISTANCES_PER_BLOCK // len(self.labels_))
        return split_range(n_queries, block_size)


def _make_names(names: Sequence[str] | None, start: int, n_samples: int) -> Array:
    names = [f"row {start + index}" for index in range(n_samples)] if names is None else list(names)
    if len(names) != n_samples:
        raise ValueError(f"X has {n_samples} samples, but names has {len(names)} entries")
    return np.array(names, str)
