"""Fits the filter banks of a PCANet, stage by stage."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..._base.eigen import should_use_lanczos
from ..._base.feature_step import StatisticReducer
from ..._base.labels import encode_labels
from ..._images.batches import ImageBatches
from ..._runtime.arrays import draw_random_indices
from ..._runtime.memory import allocate_array
from ..._runtime.types import Array
from . import filters
from .cascade import FilterCascade
from .config import PCANetConfig
from .statistics import (
    PatchScatter,
    build_covariance_operator,
    compute_lda_covariances,
    compute_patch_scatter,
)

_MIN_SAMPLED_IMAGES, _MIN_SAMPLED_PIXELS = 1000, 4_000_000


def fit_filter_banks(
    config: PCANetConfig,
    images: ImageBatches,
    y: ArrayLike | None,
    rng: np.random.RandomState,
    reducer: StatisticReducer,
) -> tuple[list[Array], list[Array]]:
    """Return the filter bank of each stage, and the patch variance along each filter."""
    class_means = _compute_class_means(images, y) if config.filter_type == "lda" else None
    if images.allows_sampling and not class_means:
        images = _subsample_images(images)
    banks: list[Array] = []
    variances = []
    for stage, shape in enumerate(config.get_bank_shapes(images.shape[2])):
        previous_stages = config.stages.replace_banks(*banks)
        if stage == 0 and config.filter_type == "pca" and _prefers_matrix_free(shape, images):
            # This raises if the images are smaller than a patch.
            previous_stages.get_input_size(images.shape[:2], stage, shape[2:])
            covariance = build_covariance_operator(np.concatenate(list(images)), shape)
        else:
            scatter = reducer(partial(_compute_scatter, previous_stages, shape), images)
            covariance = scatter.compute_covariance(shape[1])
        if config.filter_type == "pca":
            bank = filters.compute_pca_filters(covariance, shape)
        elif class_means:
            between_class, total_covariance = compute_lda_covariances(
                *class_means, covariance, previous_stages, shape
            )
            bank = filters.compute_lda_filters(between_class, total_covariance, shape)
        elif config.filter_type == "random":
            bank = filters.sample_random_filters(rng, shape)
        elif config.filter_type == "dct":
            bank = filters.compute_dct_filters(shape)
        else:
            bank = config.stages.banks[stage]
        banks.append(bank)
        variances.append(filters.compute_explained_variance(bank, covariance))
    return banks, variances


def _subsample_images(images: ImageBatches) -> ImageBatches:
    """Select images at random, since a regular stride could alias with the class order."""
    n_samples = max(_MIN_SAMPLED_IMAGES, _MIN_SAMPLED_PIXELS // math.prod(images.shape[:2]))
    if len(images) <= n_samples:
        return images
    return images.select(draw_random_indices(len(images), n_samples, np.random.default_rng(0)))


def _prefers_matrix_free(shape: filters.BankShape, images: ImageBatches) -> bool:
    """Return whether matrix-free Lanczos iteration is cheaper than forming the covariance."""
    patch_dimension, n_pixels = math.prod(shape[1:]), len(images) * math.prod(images.shape[:2])
    return (
        should_use_lanczos(patch_dimension, shape[0])
        and n_pixels <= 8 * patch_dimension
        and not images.schema.any_size
    )


def _compute_scatter(
    previous_stages: FilterCascade, shape: filters.BankShape, images: ImageBatches
) -> PatchScatter:
    return compute_patch_scatter(images, images.n_threads, previous_stages, shape)


def _compute_class_means(images: ImageBatches, y: ArrayLike | None) -> tuple[Array, Array]:
    """Return the mean image and the prior of each class."""
    if y is None:
        raise ValueError('filters="lda" learns from labels; pass y to fit')
    classes, labels = encode_labels(y, len(images))
    images = replace(images, schema=replace(images.schema, any_size=False))
    means = allocate_array((len(classes), *images.shape), np.float64, "resize the images")
    for label, mean in enumerate(means):
        class_images = images.select(labels == label)
        mean[:] = sum(batch.sum(axis=0, dtype=np.float64) for batch in class_images)
        mean /= len(class_images)
    return means, np.bincount(labels) / len(labels)
