"""Reference implementations of the kernels in float64 NumPy.

Those of `pcanet.ops` have the names of the functions that they check.
"""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import map_coordinates

from pcanet._features.moments.quantization import quantize_stage


def extract_windows(x, size, stride=(1, 1)):
    """Return the sliding windows of (..., h, w) maps, as (..., n_rows, n_columns, *size)."""
    return sliding_window_view(x, size, axis=(-2, -1))[..., :: stride[0], :: stride[1], :, :]


def pad_maps(x, patch_size, mode="constant"):
    return np.pad(x, [(0, 0), (0, 0), *(((k - 1) // 2, k // 2) for k in patch_size)], mode)


def center_patches(patches):
    patches = patches - patches[..., :1, :1]  # so that a flat patch gives exactly 0
    return patches - patches.mean(axis=(-2, -1), keepdims=True)


def im2col(x, patch_size, stride=(1, 1), remove_mean=False):
    patches = extract_windows(np.float64(x), patch_size, stride)
    patches = np.moveaxis(center_patches(patches) if remove_mean else patches, 1, 3)
    return patches.reshape(len(x), -1, x.shape[1] * math.prod(patch_size))


def conv2d(x, filters, padding="same"):
    x = pad_maps(x, filters.shape[2:]) if padding == "same" else x
    windows = extract_windows(np.float64(x), filters.shape[2:])
    return np.moveaxis(np.tensordot(windows, filters, ((1, 4, 5), (1, 2, 3))), -1, 1)


def binary_hash(responses):
    weights = 2 ** np.arange(responses.shape[1])[::-1]
    return np.einsum("nlyx,l->nyx", (responses > 0).astype(int), weights)


def block_histogram(codes, n_bins, block_size, stride):
    blocks = extract_windows(codes, block_size, stride)
    counts = [np.bincount(b, minlength=n_bins) for b in blocks.reshape(-1, math.prod(block_size))]
    return np.reshape(counts, (*blocks.shape[:-2], n_bins))


def pool2d(x, size, method, stride=None, p=2):
    blocks = extract_windows(np.float64(x), size, stride or size)
    axes = (-2, -1)
    if method == "spectral":
        return np.linalg.svd(blocks, compute_uv=False)[..., 0]
    if method == "lp":
        return (abs(blocks) ** p).sum(axes) ** (1 / p)
    if method == "stochastic":
        return (blocks**2).sum(axes) / np.maximum(blocks.sum(axes), 1e-300)
    return getattr(blocks, method)(axes)


def to_channels_first(images):
    images = np.float64(images)
    return images[:, None] if images.ndim == 3 else np.moveaxis(images, -1, 1)


def compute_responses(
    images, banks, padding="zeros", pooling=None, pool_size=(2, 2), pool_last=False
):
    """Compute the responses to the last bank, (n_samples * n_maps, n_filters, h, w)."""
    maps = to_channels_first(images)
    for stage, bank in enumerate(banks):
        maps = maps.reshape(-1, bank.shape[1], *maps.shape[2:])
        padded = pad_maps(maps, bank.shape[2:], "edge" if padding == "edge" else "constant")
        maps = np.einsum(
            "ncyxij,lcij->nlyx", center_patches(extract_windows(padded, bank.shape[2:])), bank
        )
        if pooling and (pool_last or stage + 1 < len(banks)):
            maps = pool2d(maps, pool_size, pooling)
    return maps


def compute_patch_covariance(maps, patch_size):
    patches = im2col(maps, patch_size, remove_mean=True)
    patches = patches.reshape(-1, patches.shape[-1])
    return patches.T @ patches / len(patches)


def compute_histograms(codes, n_bits, block_size, overlap, pyramid=None):
    """Compute the unnormalized histograms of (n_samples, n_maps, h, w) `codes`, flattened."""
    stride = [math.floor((1 - overlap) * side + 0.5) for side in block_size]
    counts = block_histogram(codes, 2**n_bits, block_size, stride)
    if not pyramid:
        return counts.reshape(len(codes), -1)
    levels = []
    for level in pyramid:
        cells = np.zeros((*codes.shape[:2], level, level, 2**n_bits), int)
        for index in np.ndindex(counts.shape[2:4]):
            row, column = (
                -((i * step + math.ceil(side / 2)) * level // -size) - 1
                for i, step, side, size in zip(
                    index, stride, block_size, codes.shape[2:], strict=True
                )
            )
            block_counts = counts[:, :, index[0], index[1]]
            cells[:, :, row, column] = np.maximum(cells[:, :, row, column], block_counts)
        levels.append(cells.reshape(*codes.shape[:2], -1))
    return np.concatenate(levels, axis=2).reshape(len(codes), -1)


def estimate_gradient(function, x, step=1e-6):
    """Estimate the gradient of the scalar `function` at `x` by central differences."""
    gradient = np.empty(x.shape)
    for index in np.ndindex(x.shape):
        offset = np.zeros(x.shape)
        offset[index] = step
        gradient[index] = (function(x + offset) - function(x - offset)) / (2 * step)
    return gradient


def second_order_pool(x, cells):
    """Compute the second moments of each cell of (n, c, h, w) `x`, as (n, *cells, c, c)."""
    moments = np.empty((len(x), *cells, x.shape[1], x.shape[1]))
    for i, j in np.ndindex(*cells):
        cell_values = np.float64(
            x[
                :,
                :,
                get_cell_slice(x.shape[2], cells[0], i),
                get_cell_slice(x.shape[3], cells[1], j),
            ]
        )
        moments[:, i, j] = (
            np.einsum("nahw,nbhw->nab", cell_values, cell_values) / cell_values[0, 0].size
        )
    return moments


def get_cell_slice(side, n_cells, index):
    return slice(index * side // n_cells, -(-(index + 1) * side // n_cells))


def matrix_sqrt(matrices, sqrt_function=np.sqrt):
    eigenvalues, eigenvectors = np.linalg.eigh(np.float64(matrices))
    return (
        eigenvectors
        * sqrt_function(eigenvalues.clip(0))[..., None, :]
        @ eigenvectors.swapaxes(-1, -2)
    )


def approximate_sqrt(values, min_root=0.03, n_steps=5):
    """Apply MomentNet's Newton-Schulz steps to the eigenvalues `values`."""
    norm = 1.001 * np.linalg.norm(values, axis=-1, keepdims=True)
    x, lower_bound = np.sqrt(values / norm), min_root
    for _ in range(n_steps):
        gain = np.sqrt(3 / (1 + lower_bound + lower_bound**2))
        x, lower_bound = (gain * t * (3 - (gain * t) ** 2) / 2 for t in (x, lower_bound))
    return x * np.sqrt(values)


def normalize_bands(images, bands):
    x = (images - bands.offsets) * bands.scales
    return to_channels_first(x if bands.projection is None else x @ bands.projection)


def compute_activations(x, bank, biases):
    responses = conv2d(pad_maps(x, bank.shape[2:], "edge"), bank, "valid") + biases[:, None, None]
    responses /= ((responses**2).mean(axis=1, keepdims=True) + 0.01) ** 0.25
    return np.concatenate([np.maximum(responses, 0), np.maximum(-responses, 0)], axis=1)


def compute_pixel_features(image, valid_mask, features):
    """Compute the unstandardized (h, w, n_features) pixel features of an (h, w, c) `image`."""

    def pool_masked(x, weights):
        sums, counts = (
            extract_windows(pad_maps(maps, (3, 3), "edge"), (3, 3), (2, 2)).sum((4, 5))
            for maps in (x * weights, weights)
        )
        return sums / np.maximum(counts, 1), np.sign(counts)

    def fill_no_data(x, weights, patch_size):
        values, is_valid = (
            extract_windows(pad_maps(maps, patch_size), patch_size) for maps in (x, weights)
        )
        distances = ((np.indices(patch_size) - patch_size[0] // 2) ** 2).sum(axis=0)
        nearest = np.where(is_valid, distances, np.inf).min((4, 5), keepdims=True) == distances
        is_selected = is_valid * nearest
        return (values * is_selected).sum((4, 5)) / np.maximum(is_selected.sum((4, 5)), 1)

    stages, weights, levels = features.stages, valid_mask[None, None].astype(float), []
    x = normalize_bands(np.nan_to_num(image)[None], stages.bands)
    intensity_responses = conv2d(x, features.intensity_filters[..., None, None])
    intensity_responses += features.intensity_biases[:, None, None]
    level_maps = np.concatenate(
        [intensity_responses / np.sqrt(1 + intensity_responses**2), x], axis=1
    )
    for level in range(features.n_levels):
        if level < len(stages.banks):
            bank = stages.banks[level]
            x = fill_no_data(
                level_maps[:, : bank.shape[1]] if level else x, weights, bank.shape[2:]
            )
            level_maps = np.concatenate(
                [compute_activations(x, bank, stages.biases[level]), level_maps], axis=1
            )
        coordinates = np.indices(valid_mask.shape) / 2**level
        levels += [
            map_coordinates(plane, coordinates, order=1, mode="nearest") for plane in level_maps[0]
        ]
        level_maps, weights = pool_masked(level_maps, weights)
    return np.dstack(levels)


def quantize_activations(x):
    return np.minimum(np.round(32 * x), 127) / 32


def pool_stage_output(x, window, method):
    x = np.pad(x, [(0, 0), (0, 0), *(((k - 1) // 2, k // 2) for k in window)], "edge")
    return pool2d(x, window, method, stride=(2, 2))


def pool_quantized(x, window):
    """Pool by the mean. The sums are rounded to multiples of the power of 2 that covers them."""
    area = window[0] * window[1]
    divisor = 2 ** np.ceil(np.log2(area))
    sums = np.round(pool_stage_output(x, window, "mean") * area * 32)
    return np.floor(sums / divisor + 0.5) * divisor / area / 32


def compute_quantized_activations(x, stages, stage):
    """Compute the activations of a stage of the int8 network from its pooled input."""
    bank, biases = stages.banks[stage], stages.biases[stage]
    if stage > 0:
        projection, filters = quantize_stage(stages.projections[stage - 1], bank, biases)
        x = conv2d(32 * x, projection.weights * projection.scales[:, None, None, None])
        x = np.round(x + projection.biases[:, None, None]).clip(1, 127)
        bank, biases = filters.weights * filters.scales[:, None, None, None], filters.biases
    return quantize_activations(compute_activations(x, bank, biases))


def compute_moment_entries(images, stages):
    """Compute MomentNet's features of (n, h, w, c) `images`, before symmetry and normalization."""
    x, config, features = normalize_bands(images, stages.bands), stages.config, []
    is_quantized = config.precision == "int8"
    compute_root = partial(
        approximate_sqrt, **({"min_root": 0.04, "n_steps": 2} if is_quantized else {})
    )
    for stage, cells in enumerate(config.cells):
        if is_quantized:
            x = compute_quantized_activations(x, stages, stage)
        else:
            x = compute_activations(x, stages.banks[stage], stages.biases[stage])
        augmented = np.concatenate([x, np.full_like(x[:, :1], 0.5)], axis=1)
        for i, j in np.ndindex(cells, cells):
            cell_values = augmented[
                :,
                :,
                get_cell_slice(augmented.shape[2], cells, i),
                get_cell_slice(augmented.shape[3], cells, j),
            ]
            row_distances, column_distances = (
                np.minimum(np.arange(n), np.arange(n)[::-1]) for n in cell_values.shape[2:]
            )
            is_sampled = (np.add.outer(row_distances, column_distances) % 2 == 0) | (
                cell_values[0, 0].size < 1024
            )
            moments = second_order_pool(cell_values[:, :, None, is_sampled], (1, 1))[:, 0, 0]
            root = matrix_sqrt(moments, compute_root) * np.sqrt(2 - np.eye(augmented.shape[1]))
            features.append(root[:, *np.triu_indices(augmented.shape[1])])
        window = [config.pool_size + (n + config.pool_size) % 2 for n in x.shape[2:]]
        x = (
            pool_quantized(x, window)
            if is_quantized
            else pool_stage_output(x, window, config.pooling)
        )
    return np.concatenate(features, axis=1)
