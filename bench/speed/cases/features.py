"""Cases for feature extraction and preprocessing."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from pcanet import Embedding, MomentNet, PCANet, PrepareImages, ZCAWhitening
from pcanet.torch import to_module

from ...baselines.batching import BatchedNetwork
from ...baselines.hashing import (
    TorchPCANet,
    compute_filter_variances,
    count_multiply_adds,
    match_histograms,
)
from ...baselines.moments import MomentNetProfile
from .sampling import (
    Case,
    CaseBuilder,
    RejectedSampleError,
    Sampler,
    assume,
    describe_input,
    match_labels,
)


def _sample_pcanet(sampler: Sampler) -> tuple[PCANet, np.ndarray, str]:
    n, channels, height, width = shape = sampler.sample_shape()
    filter_counts = [sampler.sample_int(4, 40) for _ in range(sampler.rng.integers(3))]
    filter_counts.append(sampler.sample_int(4, 16))
    patch_sizes = [2 * sampler.sample_int(1, 7) + 1 for _ in filter_counts]
    block = sampler.sample_int(4, min(height, width))
    areas = [patch_sizes[0] ** 2 * channels] + [patch**2 for patch in patch_sizes[1:]]
    assume(max(patch_sizes) <= min(height, width) and n * height * width > 3 * max(areas))
    assume(all(count < area - channels for count, area in zip(filter_counts, areas, strict=True)))
    n_values = np.cumprod(filter_counts) * n * height * width
    assume(n_values[-1] / filter_counts[-1] < 1.5e7 and n_values[-1] < 2e8)
    assume(n_values @ areas < 1e10 and n_values[-1] / n < 6e7)
    x = sampler.sample_noise(shape, channels_last=True)
    try:
        model = PCANet(filter_counts, patch_sizes, block_size=block, channel_axis=3).fit(x)
    except ValueError:  # There are too few patches for these filter counts.
        raise RejectedSampleError from None
    return model, x, describe_input(x, filters=filter_counts, patches=patch_sizes, block=block)


def build_hashing_transform(sampler: Sampler) -> Case:
    model, x, description = _sample_pcanet(sampler)
    baselines = {"PyTorch": partial(TorchPCANet(model, sampler.n_threads).tune(x).transform, x)}
    multiply_adds = len(x) * count_multiply_adds(model)
    function = partial(model.transform, x)
    return Case(description, function, baselines, match_histograms, multiply_adds)


def build_hash_maps(sampler: Sampler) -> Case:
    model, x, description = _sample_pcanet(sampler)
    baseline = TorchPCANet(model, sampler.n_threads).tune(x)

    def run_baseline() -> np.ndarray:
        torch.set_num_threads(sampler.n_threads)
        return torch.cat(list(map(baseline.compute_codes, baseline.split_batches(x)))).numpy()

    multiply_adds = len(x) * count_multiply_adds(model)
    function = partial(model.hash_maps, x)
    return Case(description, function, {"PyTorch": run_baseline}, match_labels, multiply_adds)


def build_hashing_fit(sampler: Sampler) -> Case:
    model, x, description = _sample_pcanet(sampler)
    max_patch_area = max(bank[0, 0].size for bank in model.filters_)
    assume(x.size * max_patch_area * math.prod(map(len, model.filters_[:-1])) < 1e9)

    def check_outputs(actual: PCANet, expected: np.ndarray) -> bool:
        return np.allclose(actual.explained_variance_[-1], expected, 0.02)

    baselines = {"PyTorch": partial(compute_filter_variances, model, x)}
    return Case(description, partial(model.fit, x), baselines, check_outputs)


def _sample_momentnet(sampler: Sampler, min_count: int = 1) -> tuple[MomentNet, np.ndarray, str]:
    """Fit a model with the baseline's one cell and scale. Half have the default filters."""
    n, _, height, width = shape = sampler.sample_shape()
    n = min(n, 2000)
    assume(n >= min_count and n * max(height * width, 1000) < 2.1e6 and min(height, width) >= 12)
    filter_counts = sampler.choose(
        None, [sampler.sample_int(8, 64) for _ in range(sampler.rng.integers(1, 4))]
    )
    x = sampler.sample_noise((n, *shape[1:]), channels_last=True)
    model = MomentNet(filter_counts, cells=1, scales=1, precision="float32", channel_axis=3)
    model.fit(np.concatenate([x[:100], x[:7] // 2 if x.dtype.kind == "u" else x[:7] / 2]))
    return model, x, describe_input(x, filters=model.n_filters_)


def build_moments_transform(sampler: Sampler) -> Case:
    model, x, description = _sample_momentnet(sampler)
    network = to_module(model)
    baselines = {
        "PyTorch": partial(BatchedNetwork(network, sampler.n_threads).tune(x).transform, x)
    }
    multiply_adds = len(x) * MomentNetProfile(model).count_multiply_adds(x[0])
    function = partial(model.transform, x)
    return Case(description, function, baselines, partial(np.allclose, atol=0.01), multiply_adds)


def build_moments_fit(sampler: Sampler) -> Case:
    """Compare only the largest variances, because the baseline samples different patches."""
    model, x, description = _sample_momentnet(sampler, min_count=7)
    x = x[:1000]  # `fit` samples at most this many images.
    run_baseline = MomentNetProfile(model.fit(x)).compute_fit_statistics

    def check_outputs(actual: MomentNet, expected: list[float]) -> bool:
        return np.allclose([values.max() for values in actual.explained_variance_], expected, 0.5)

    baselines = {"PyTorch": partial(run_baseline, x)}
    return Case(description, partial(model.fit, x), baselines, check_outputs)


def build_embedding(sampler: Sampler) -> Case:
    features, x, description = _sample_momentnet(sampler)
    model = Embedding(sampler.sample_int(16, 512), features).fit(np.concatenate([x, x[:7, ::-1]]))
    extractor = BatchedNetwork(to_module(model.features_), sampler.n_threads).tune(x)
    axes, offset = torch.from_numpy(model.axes_), torch.from_numpy(model.offset_)

    def run_baseline() -> np.ndarray:
        return F.normalize(torch.from_numpy(extractor.transform(x)) @ axes - offset).numpy()

    description = f"{description} to {model.n_components}"
    check_outputs = partial(np.allclose, atol=0.05)
    return Case(description, partial(model.transform, x), {"PyTorch": run_baseline}, check_outputs)


def build_resizing(sampler: Sampler) -> Case:
    x, size = sampler.sample_photos(2e7, 1024)[0], sampler.sample_int(16, 256)
    assume(len(x) * size**2 < 2e7)

    def run_baseline() -> np.ndarray:
        pillow_images = (Image.fromarray(image.squeeze()) for image in x)
        resized_images = [
            image.resize((size, size), Image.Resampling.BILINEAR) for image in pillow_images
        ]
        return np.stack(list(map(np.asarray, resized_images))).reshape(len(x), size, size, -1)

    def check_outputs(actual: np.ndarray, expected: np.ndarray) -> bool:
        return np.array_equal(actual.reshape(expected.shape), expected)

    function = partial(PrepareImages(size).fit(x).transform, x)
    return Case(describe_input(x, size=size), function, {"Pillow": run_baseline}, check_outputs)


def build_whitening(sampler: Sampler) -> Case:
    x = sampler.sample_photos(2e7, 40)[0]
    assume(math.prod(x.shape[1:]) < 2000 and x.size * math.prod(x.shape[1:]) < 1e10)

    def run_baseline() -> np.ndarray:
        samples = torch.from_numpy(x).flatten(1).double()
        samples -= samples.mean(0)
        variances, axes = torch.linalg.eigh(samples.T @ samples / len(samples))
        matrix = axes / (variances.clamp(0) + 0.01 * variances.mean()).sqrt() @ axes.T
        return np.asarray((samples @ matrix).float()).reshape(x.shape)

    function = partial(ZCAWhitening().fit_transform, x)
    return Case(describe_input(x), function, {"PyTorch": run_baseline})


CASE_BUILDERS: dict[str, CaseBuilder] = {
    "PCANet.transform": build_hashing_transform,
    "PCANet.hash_maps": build_hash_maps,
    "PCANet.fit": build_hashing_fit,
    "MomentNet.transform": build_moments_transform,
    "MomentNet.fit": build_moments_fit,
    "Embedding.transform": build_embedding,
    "PrepareImages.transform": build_resizing,
    "ZCAWhitening.fit_transform": build_whitening,
}
