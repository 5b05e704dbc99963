"""Outliers: images that are far from their nearest neighbors in an embedding."""

import numpy as np
from sklearn.preprocessing import normalize

from ..._duplicates.index import find_approximate_neighbors
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array

_N_NEIGHBORS = 10
_N_COMPONENTS = 128
_MAD_TO_DEVIATION = 1.4826  # for a normal distribution


def score_outliers(embeddings: Array) -> Array:
    """Return each image's mean distance to its neighbors, as a robust z-score among all images."""
    if len(embeddings) <= 2 * _N_NEIGHBORS:
        return np.zeros(len(embeddings))
    vectors = normalize(embeddings[:, :_N_COMPONENTS])
    with use_single_blas_thread():
        neighbors = find_approximate_neighbors(vectors, _N_NEIGHBORS)
    distances = np.zeros(len(vectors))
    for indices in neighbors.T:  # A missing neighbor counts as orthogonal.
        similarities = np.where(indices < 0, 0, np.einsum("ij,ij->i", vectors, vectors[indices]))
        distances += (1 - similarities) / _N_NEIGHBORS
    deviations = distances - np.median(distances)
    scale = _MAD_TO_DEVIATION * np.median(abs(deviations))
    return np.asarray(deviations / (scale or 1))
