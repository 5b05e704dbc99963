"""The matrix P of the logistic regression's quadratic penalty, w^T P w / 2.

P is the sum of two terms. The ridge term penalizes orientation-dependent weights, and pyramid
levels at which the labeled pixels are redundant. The augmentation term is the mean of
(w . change of the features)^2 under simulated noise, contrast and lighting. To second order, that
equals training on augmented images, at a fraction of the cost.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy.fft

from ..._features.pixels import PixelFeatures
from ..._runtime.native import core
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array

_ORIENTATION_PENALTY = 20.0  # relative to that of the rotation-invariant component
_AUGMENTATION_WEIGHT = 0.1  # per labeled pixel
_VIEW_COUNT, _MAX_VIEW_SIZE, _PIXELS_PER_VIEW = 8, 96, 128
_NOISE_SCALE = 0.7  # times the standard deviation of the differences between adjacent pixels
_CONTRAST_FACTOR = 1.6
_AMBIENT_POWER = 0.05  # of isotropic light, relative to the directional light
_FIRST_SMOOTH_LEVEL = 2


def build_penalty_matrix(
    features: PixelFeatures,
    patches: Sequence[Array],
    positions: Array,
    class_indices: Array,
    rng: np.random.Generator,
) -> Array:
    """Build the (n_features, n_features) float32 penalty matrix for standardized features.

    `patches` are (1, h, w, c) crops of the training scenes without no-data. `positions` holds the
    (scene index, row, column) of each labeled pixel, and `class_indices` its class.
    """
    redundancy = measure_redundancy(positions, class_indices, features.n_levels)
    # The augmentation's effect on the loss is proportional to the Gini impurity of the labels,
    # so a rare class with few labeled pixels must not get the weight of a balanced sample.
    fractions = np.bincount(class_indices) / len(class_indices)
    impurity = (1 - fractions @ fractions) / (1 - 1 / len(fractions))
    weight = _AUGMENTATION_WEIGHT * len(class_indices) * math.sqrt(impurity * redundancy[1])
    changes = _simulate_feature_changes(features, patches, rng)
    with use_single_blas_thread():
        matrix = changes.T @ changes
    matrix *= weight / len(changes)

    strengths = np.empty(features.n_columns, np.float32)
    for group in features.iter_groups():
        strengths[group.columns] = redundancy[group.level]
    orbits = features.find_column_orbits()
    rows, columns = np.nonzero(orbits[:, None] == orbits)
    invariant_projection = 1 / np.bincount(orbits)[orbits[rows]]
    ridge = _ORIENTATION_PENALTY * (rows == columns)
    ridge -= (_ORIENTATION_PENALTY - 1) * invariant_projection
    matrix[rows, columns] += strengths[rows] * ridge
    return np.asarray(matrix)


def measure_redundancy(positions: Array, class_indices: Array, n_levels: int) -> Array:
    """Return, for each pyramid level, how many labeled pixels count as one independent sample.

    Pixels of one class in one cell of 2^(level + 1) pixels a side have nearly the same features
    at that level. The result is the number of them in a labeled pixel's cell, averaged within
    each class and then over the classes: 1 for isolated points, and far more for brush strokes.
    """
    class_counts = np.bincount(class_indices)
    weights = 1 / class_counts[class_indices]
    scene_indices, rows, columns = positions.T
    redundancy = np.empty(n_levels)
    for level in range(n_levels):
        cells = class_indices, scene_indices, rows >> (level + 1), columns >> (level + 1)
        keys = np.ravel_multi_index(cells, [int(axis.max()) + 1 for axis in cells])
        _, cell_indices, cell_counts = np.unique(keys, return_inverse=True, return_counts=True)
        redundancy[level] = np.average(cell_counts[cell_indices], weights=weights)
    return redundancy


def _simulate_feature_changes(
    features: PixelFeatures, patches: Sequence[Array], rng: np.random.Generator
) -> Array:
    """Return the (n_pixels, n_features) changes of standardized features under augmentation."""
    pyramid, gains = features.create_pyramid(), features.gains.copy()
    for group in features.iter_groups():
        if group.feature_type != "activations":  # fine intensities locate the class boundaries
            gains[group.columns] *= min(1, group.level / _FIRST_SMOOTH_LEVEL)
    changes = np.empty((_VIEW_COUNT, _PIXELS_PER_VIEW, features.n_columns), np.float32)
    original = np.empty_like(changes[0])
    for view_index, change in enumerate(changes):
        image = _crop_center(patches[view_index % len(patches)][0])
        augmented_image = _augment_image(image, view_index, rng)
        indices = np.sort(rng.integers(image[..., 0].size, size=_PIXELS_PER_VIEW))
        for view, out in (image, original), (augmented_image, change):
            core.compute_pixel_features(
                pyramid, np.ascontiguousarray(view[None]), None, indices, out, 1
            )
        change -= original
        change *= gains
    return changes.reshape(-1, features.n_columns)


def _crop_center(image: Array) -> Array:
    top, left = (max(0, size - _MAX_VIEW_SIZE) // 2 for size in image.shape[:2])
    return image[top : top + _MAX_VIEW_SIZE, left : left + _MAX_VIEW_SIZE]


def _augment_image(image: Array, view_index: int, rng: np.random.Generator) -> Array:
    """Simulate directional light, another contrast and more noise in an (h, w, c) image.

    Eight consecutive values of `view_index` give four light directions at two contrasts.
    """
    size, mean = image.shape[:2], image.mean(axis=(0, 1))
    frequencies = scipy.fft.fftfreq(size[0])[:, None] + 1j * scipy.fft.rfftfreq(size[1])
    light_angle = view_index // 2 * np.pi / 4
    illumination = np.sqrt(_AMBIENT_POWER + np.cos(np.angle(frequencies) - light_angle) ** 2)
    spectrum = illumination[..., None] * scipy.fft.rfft2(image - mean, axes=(0, 1))
    shaded_image = scipy.fft.irfft2(spectrum, size, axes=(0, 1))

    shaded_std = shaded_image.std(axis=(0, 1))
    target_std = image.std(axis=(0, 1)) * _CONTRAST_FACTOR ** (-1) ** view_index
    shaded_image *= target_std / np.where(shaded_std > 0, shaded_std, 1)
    noise_std = _NOISE_SCALE * np.diff(image, axis=0, prepend=image[:1]).std(axis=(0, 1))
    return np.asarray(
        mean + shaded_image + noise_std * rng.standard_normal(image.shape, np.float32)
    )
