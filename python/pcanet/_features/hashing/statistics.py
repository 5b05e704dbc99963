"""Sufficient statistics of image patches, which are additive across batches and machines."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator

from ..._runtime.memory import allocate_array
from ..._runtime.native import core
from ..._runtime.types import Array
from .cascade import FilterCascade
from .filters import BankShape, remove_patch_means


@dataclass(frozen=True)
class PatchScatter:
    scatter: Array
    n_patches: int

    def __add__(self, other: PatchScatter) -> PatchScatter:
        return PatchScatter(self.scatter + other.scatter, self.n_patches + other.n_patches)

    def compute_covariance(self, n_channels: int) -> Array:
        covariance = remove_patch_means(self.scatter, n_channels)
        covariance /= self.n_patches
        return covariance


def compute_patch_scatter(
    batches: Iterable[Array], n_threads: int, previous_stages: FilterCascade, shape: BankShape
) -> PatchScatter:
    """Sum the outer products of the input patches of the bank after `previous_stages`."""
    patch_size, dimension = shape[2:], math.prod(shape[1:])
    scatter = allocate_array(
        (dimension, dimension), np.float64, "use a smaller patch_size or fewer bands"
    )
    scatter.fill(0)
    stage, n_patches = len(previous_stages.banks), 0
    for batch in batches:
        height, width = previous_stages.get_input_size(batch.shape[1:3], stage, patch_size)
        core.add_patch_scatter(previous_stages.native, batch, patch_size, scatter, n_threads)
        patches_per_map = (height - patch_size[0] + 1) * (width - patch_size[1] + 1)
        n_patches += len(batch) * previous_stages.count_input_maps(stage) * patches_per_map
    return PatchScatter(scatter, n_patches)


def build_covariance_operator(images: Array, shape: BankShape) -> LinearOperator:
    """Return the patch covariance of `images` (n, h, w, c) as a matrix-free operator."""
    _, n_channels, *patch_size = shape
    pixels = (images - images.mean(axis=(1, 2), keepdims=True, dtype=float)).reshape(-1, n_channels)
    height, width = np.subtract(images.shape[1:3], patch_size) + 1
    windows = [np.s_[:, i : i + height, j : j + width] for i, j in np.ndindex(*patch_size)]

    def multiply_vector(vector: Array) -> Array:
        taps = vector.reshape(n_channels, -1).T
        planes = ((taps - taps.mean(axis=0)) @ pixels.T).reshape(-1, *images.shape[:3])
        responses = sum(plane[window] for plane, window in zip(planes, windows, strict=True))
        planes.fill(0)
        for plane, window in zip(planes, windows, strict=True):
            plane[window] = responses
        sums = planes.reshape(len(windows), -1) @ pixels
        return np.ravel((sums - sums.mean(axis=0)).T / np.size(responses))

    return LinearOperator((math.prod(shape[1:]),) * 2, multiply_vector, dtype=np.float64)


def compute_lda_covariances(
    class_means: Array,
    class_priors: Array,
    total: Array,
    previous_stages: FilterCascade,
    shape: BankShape,
) -> tuple[Array, Array]:
    """Return the between-class and the total patch covariance, centered on the mean image."""

    def compute_image_covariance(image: Array) -> Array:
        return compute_patch_scatter([image[None]], 1, previous_stages, shape).compute_covariance(
            shape[1]
        )

    mean_covariance = compute_image_covariance(
        np.average(class_means, axis=0, weights=class_priors)
    )
    between_class = sum(
        prior * compute_image_covariance(mean)
        for prior, mean in zip(class_priors, class_means, strict=True)
    )
    if previous_stages.pooling in ("spectral", "max", "lp") and previous_stages.banks:
        # Nonlinear pooling does not commute with the mean over images.
        return between_class - mean_covariance, total
    return between_class - mean_covariance, total - mean_covariance
