"""Fits a MomentNet to a sample of the images, stage by stage."""

import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse

from ..._base.eigen import compute_leading_eigenvectors, normalize_eigenvectors
from ..._images.batches import ImageBatches
from ..._images.resolution import downscale_images, limit_size
from ..._runtime.arrays import draw_random_indices, split_range
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array, Shape
from .cascade import BandNormalization, MomentCascade
from .config import MAX_BANDS, MAX_SINGLE_SCALE_SIDE, MomentNetConfig
from .extractor import MomentExtractor
from .quantization import ChannelProjection
from .symmetry import DihedralPermutations, compute_equivariant_filters, enumerate_group

_SAMPLED_PIXELS, _SAMPLED_VALUES = 2_000_000, 1 << 26
_N_MULTISCALE_IMAGES, _MAX_SAMPLED_IMAGES, _MAX_CROP_SIDE = 256, 1000, 384
_N_PATCHES = 20_000  # before the eightfold augmentation by flips and rotations
_N_COVARIANCE_CHUNKS = 4  # fixed, so that the sum is independent of the thread count
_PIXELS_PER_BATCH = 1 << 18
_WHITENING_EPSILON = 0.03  # relative to the mean eigenvalue


def draw_sample(
    images: ImageBatches, max_side: float | None, rng: np.random.Generator
) -> tuple[list[Array], Shape]:
    """Return random batches of bounded size, and the median shape of their images as given.

    Images are downscaled to `max_side`, and cropped if they are still large.
    """
    height, width = limit_size(images.shape[:2], max_side)
    area = min(height, _MAX_CROP_SIDE) * min(width, _MAX_CROP_SIDE)
    n_images = min(_SAMPLED_PIXELS // area, _MAX_SAMPLED_IMAGES)
    if area > MAX_SINGLE_SCALE_SIDE**2:
        n_images = _N_MULTISCALE_IMAGES
    n_images = max(2, min(n_images, _SAMPLED_VALUES // (area * images.shape[2])))
    indices = draw_random_indices(len(images), n_images, rng)
    sample, sizes = [], []
    for batch in images.select(indices):
        sizes += [batch.shape[1:3]] * len(batch)
        batch = downscale_images(batch, max_side, images.n_threads)
        if max(batch.shape[1:3]) <= _MAX_CROP_SIDE:
            batch_size = _PIXELS_PER_BATCH // math.prod(batch.shape[1:3])
            sample += [batch[chunk] for chunk in split_range(len(batch), batch_size)]
            continue
        max_crops = math.ceil(math.prod(batch.shape[1:3]) / _MAX_CROP_SIDE**2)
        for image in batch:
            sample += _sample_crops(image, min(max_crops, n_images // len(indices)), rng)
    height, width = np.median(sizes, axis=0).astype(int).tolist()
    return sample, (height, width, images.shape[2])


def _sample_crops(image: Array, n_crops: int, rng: np.random.Generator) -> Iterator[Array]:
    for _ in range(n_crops):
        top, left = (rng.integers(max(0, side - _MAX_CROP_SIDE) + 1) for side in image.shape[:2])
        yield image[None, top : top + _MAX_CROP_SIDE, left : left + _MAX_CROP_SIDE].copy()


def fit_extractor(
    config: MomentNetConfig, sample: list[Array], rng: np.random.Generator, n_threads: int
) -> tuple[MomentExtractor, list[Array]]:
    """Return the fitted extractor, and each stage's patch variance along its filters."""
    stages, variances = fit_cascade(config, sample, rng, n_threads)
    raw_extractor = MomentExtractor.from_cascade(stages)

    def extract_features(batch: Array, scale: float) -> Array:
        out = np.empty((len(batch), raw_extractor.n_columns_per_scale), np.float32)
        return raw_extractor.extract_at_scale([batch], scale, out, n_threads)

    feature_batches = itertools.starmap(extract_features, _pair_with_scales(sample, config.scales))
    return fit_stage_normalization(raw_extractor, feature_batches), variances


def fit_cascade(
    config: MomentNetConfig,
    sample: list[Array],
    rng: np.random.Generator,
    n_threads: int,
    n_patches: int = _N_PATCHES,
) -> tuple[MomentCascade, list[Array]]:
    """Return the fitted cascade, and each stage's patch variance along its filters."""
    scaled_batches = _pair_with_scales(sample, config.scales)
    n_scaled_images = sum(len(batch) for batch, _ in scaled_batches)
    stages, variances = MomentCascade(config, _fit_band_normalization(sample, rng)), []
    shapes = config.get_bank_shapes(sample[0].shape[3])
    channel_permutations = DihedralPermutations.make_identity(shapes[0][1])
    for stage, (n_filters, n_channels, side, _) in enumerate(shapes):
        maps = (
            stages.compute_stage_input(stage, batch, scale, n_threads)
            for batch, scale in scaled_batches
        )
        patches = _sample_patches(maps, n_scaled_images, n_patches, side, rng)
        permutations = channel_permutations.extend_to_grid(side)
        mean, projection = _compute_symmetric_mean(patches, permutations), None
        patches -= mean.astype(np.float32)
        with use_single_blas_thread():
            if config.bottleneck and stage > 0:
                rank = config.bottleneck[stage - 1]
                projection = _fit_projection(patches, mean, channel_permutations, rank)
                covariance = _compute_projected_covariance(patches, projection.axes, n_threads)
            else:
                covariance = _compute_covariance(patches, n_threads)
            filters, stage_variances = _fit_whitening_filters(covariance, permutations, n_filters)
            biases = -filters @ mean
        bank = np.moveaxis(filters.reshape(n_filters, side, side, n_channels), -1, 1)
        stages = stages.append_stage(np.ascontiguousarray(bank), biases, projection)
        channel_permutations = permutations.extend_to_activations(filters)
        variances.append(stage_variances)
    return stages, variances


def _pair_with_scales(sample: list[Array], scales: tuple[float, ...]) -> list[tuple[Array, float]]:
    """Pair each batch with one scale, or with every scale if there are few batches."""
    if len(sample) < 4 * len(scales):
        return list(itertools.product(sample, scales))
    return list(zip(sample, itertools.cycle(scales)))


def _fit_band_normalization(sample: list[Array], rng: np.random.Generator) -> BandNormalization:
    """Standardize each band, map constant bands to 0, and reduce many bands by PCA."""
    pixels = _sample_patches(iter(sample), sum(map(len, sample)), _N_PATCHES, 1, rng).astype(float)
    offsets, is_variable = pixels.mean(axis=0), np.ptp(pixels, axis=0) > 0
    scales = np.divide(1, pixels.std(axis=0), out=np.zeros(len(offsets)), where=is_variable)
    if len(offsets) <= MAX_BANDS:
        return BandNormalization(offsets, scales, None)
    pixels = (pixels - offsets) * scales
    with use_single_blas_thread():
        axes = compute_leading_eigenvectors(pixels.T @ pixels, MAX_BANDS)[1]
    return BandNormalization(offsets, scales, np.ascontiguousarray(normalize_eigenvectors(axes).T))


def _sample_patches(
    maps: Iterator[Array], n_images: int, n_patches: int, side: int, rng: np.random.Generator
) -> Array:
    """Draw about `n_patches` flattened, edge-padded patches, equally many from each image."""
    patch_offsets, patches = np.arange(side) - side // 2, []
    for batch in maps:
        height, width = batch.shape[1:3]
        area = height * width
        if area * n_images <= n_patches:
            positions = np.tile(np.arange(area), (len(batch), 1))
        else:
            positions = rng.integers(area, size=(len(batch), math.ceil(n_patches / n_images)))
        image_indices = np.arange(len(batch)).repeat(positions.shape[1])
        row_indices = (positions.reshape(-1, 1) // width + patch_offsets).clip(0, height - 1)
        column_indices = (positions.reshape(-1, 1) % width + patch_offsets).clip(0, width - 1)
        row_starts = (image_indices[:, None] * height + row_indices) * width
        pixel_indices = row_starts[:, :, None] + column_indices[:, None]
        batch_patches = batch.reshape(-1, batch.shape[3]).take(pixel_indices, axis=0)
        patches.append(batch_patches.reshape(len(batch_patches), -1))
    return np.concatenate(patches)


def _compute_symmetric_mean(patches: Array, permutations: DihedralPermutations) -> Array:
    mean = patches.mean(axis=0, dtype=np.float64)
    return np.asarray(mean[enumerate_group(permutations, len(mean))].mean(axis=0))


def _compute_covariance(centered_rows: Array, n_threads: int) -> Array:
    n_rows, n_columns = centered_rows.shape
    chunks = np.array_split(centered_rows, _N_COVARIANCE_CHUNKS)
    with ThreadPoolExecutor(n_threads) as executor:
        scatters = executor.map(lambda chunk: chunk.T @ chunk, chunks, buffersize=n_threads)
        return np.asarray(sum(scatters, np.zeros((n_columns, n_columns))) / n_rows)


def _fit_projection(
    centered_patches: Array, mean: Array, permutations: DihedralPermutations, rank: int
) -> ChannelProjection:
    """Fit to the center pixels of the patches. Each axis is even or odd, as a filter is."""
    n_channels = len(permutations.mirror)
    start = (len(mean) - n_channels) // 2
    center = slice(start, start + n_channels)
    covariance = _compute_covariance(np.ascontiguousarray(centered_patches[:, center]), 1)
    axes, variances = compute_equivariant_filters(covariance, permutations, rank)
    padding = 0, rank - len(axes)
    axes = np.pad(axes, (padding, (0, 0)))
    return ChannelProjection(axes, axes @ mean[center], np.pad(np.sqrt(variances), padding))


def _compute_projected_covariance(centered_patches: Array, axes: Array, n_threads: int) -> Array:
    """Return the covariance of the patches after projecting each pixel onto the span of `axes`."""
    pixels = centered_patches.reshape(-1, axes.shape[1]) @ axes.T.astype(np.float32)
    covariance = _compute_covariance(pixels.reshape(len(centered_patches), -1), n_threads)
    blocks = [scipy.sparse.csr_array(axes)] * (len(covariance) // len(axes))
    basis = scipy.sparse.block_diag(blocks, "csr")
    return np.asarray(basis.T @ (basis.T @ covariance).T)


def _fit_whitening_filters(
    covariance: Array, permutations: DihedralPermutations, n_filters: int
) -> tuple[Array, Array]:
    """Return whitening filters with a mean response variance of 1, and their eigenvalues.

    Filters beyond the rank of `covariance` are 0.
    """
    filters, variances = compute_equivariant_filters(covariance, permutations, n_filters)
    if len(filters):
        regularized_variances = variances + _WHITENING_EPSILON * variances.mean()
        whitened_sum = (variances / regularized_variances).sum()
        filters = filters / np.sqrt(regularized_variances * whitened_sum / n_filters)[:, None]
    n_missing = n_filters - len(filters)
    return np.pad(filters, ((0, n_missing), (0, 0))), np.pad(variances, (0, n_missing))


def fit_stage_normalization(
    raw_extractor: MomentExtractor, feature_batches: Iterator[Array]
) -> MomentExtractor:
    """Return an extractor that gives each stage's features mean 0 and a total variance of 1."""
    n_samples, n_columns = 0, raw_extractor.n_columns_per_scale
    sums, square_sums = np.zeros((2, n_columns))
    for features in feature_batches:
        n_samples += len(features)
        sums += features.sum(axis=0, dtype=np.float64)
        square_sums += np.einsum("ij,ij->j", features, features, dtype=np.float64)
    centers, gains, start = sums / n_samples, np.zeros(n_columns), 0
    for width in filter(None, raw_extractor.stage_widths):
        columns = slice(start, start + width)
        mean_squared_norm = square_sums[columns].sum() / n_samples
        total_variance = mean_squared_norm - (centers[columns] ** 2).sum()
        if total_variance < 1e-9 * mean_squared_norm:  # identical images would be centered to zero
            centers[columns], total_variance = 0, mean_squared_norm
        gains[columns] = 1 / math.sqrt(total_variance)
        start += width
    return MomentExtractor(
        raw_extractor.stages, centers.astype(np.float32), gains.astype(np.float32)
    )
