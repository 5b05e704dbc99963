"""Cases for `pcanet.ops`."""

import math
from functools import partial

import numpy as np

from pcanet import ops

from ...baselines import ops as torch_ops
from .sampling import Case, CaseBuilder, Sampler, assume, describe_input


def build_im2col(sampler: Sampler) -> Case:
    shape, size = sampler.sample_shape(), sampler.sample_int(3, 15)
    assume(size <= min(shape[2:]) and math.prod(shape) * size**2 < 6e7)
    x = sampler.sample_noise(shape)
    baselines = torch_ops.build_im2col(x, size)
    return Case(describe_input(x, patch=size), partial(ops.im2col, x, size), baselines)


def build_conv2d(sampler: Sampler) -> Case:
    shape = sampler.sample_shape()
    count = sampler.sample_int(4, 40)
    size = sampler.sample_int(3, 15)
    multiply_adds = math.prod(shape) * count * size**2
    assume(multiply_adds < 1e10 and multiply_adds / count < 2e8)
    assume(multiply_adds / shape[1] / size**2 < 6e7)
    x = sampler.sample_noise(shape)
    bank = sampler.rng.standard_normal((count, shape[1], size, size), "f")
    function, baselines = partial(ops.conv2d, x, bank), torch_ops.build_conv2d(x, bank)
    description = describe_input(x, filters=count, patch=size)
    return Case(description, function, baselines, multiply_adds=multiply_adds)


def build_binary_hash(sampler: Sampler) -> Case:
    x = sampler.sample_noise(sampler.sample_shape(sampler.sample_int(4, 16)))
    x *= x > x.mean()
    return Case(describe_input(x), partial(ops.binary_hash, x), torch_ops.build_binary_hash(x))


def build_block_histogram(sampler: Sampler) -> Case:
    n, _, *map_shape = sampler.sample_shape(1)
    n_bins, size = 2 ** sampler.sample_int(4, 16), sampler.sample_int(4, min(map_shape))
    stride = sampler.choose(size, (size + 1) // 2)
    assume(n * math.prod(map_shape) * max(n_bins, 2 * size**2) / stride**2 < 6e7)
    codes = sampler.rng.integers(
        n_bins, size=(n, *map_shape), dtype="uint8" if n_bins <= 256 else "uint16"
    )
    description = describe_input(codes, bins=n_bins, block=size, stride=stride)
    arguments = codes, n_bins, size, stride
    baselines = torch_ops.build_block_histogram(*arguments)
    return Case(description, partial(ops.block_histogram, *arguments), baselines)


def build_pooling(is_backward: bool, sampler: Sampler) -> Case:
    shape, size = sampler.sample_shape(), sampler.sample_int(2, 16)
    method = sampler.choose("spectral", "spectral", "max", "mean", "lp")
    assume(size <= min(shape[2:]) and (method != "spectral" or math.prod(shape) < 3e6))
    x = sampler.sample_noise(shape)
    description = describe_input(x, size=size, method=method)
    if is_backward:
        arguments = ops.pool2d(x, size), x, size, method
        baselines = torch_ops.build_pool2d_backward(*arguments)
        return Case(description, partial(ops.pool2d_backward, *arguments), baselines)
    baselines = torch_ops.build_pool2d(x, size, method)
    return Case(description, partial(ops.pool2d, x, size, method), baselines)


def build_second_order_pool(sampler: Sampler) -> Case:
    shape = sampler.sample_shape(sampler.sample_int(3, 256))
    assume(math.prod(shape) * shape[1] < 3e9 and shape[0] * shape[1] ** 2 < 3e7)
    x = sampler.sample_noise(shape)
    baselines = torch_ops.build_second_order_pool(x)
    return Case(describe_input(x), partial(ops.second_order_pool, x), baselines)


def build_matrix_sqrt(sampler: Sampler) -> Case:
    count, size = sampler.choose(1, 7, 100, 100_000), sampler.sample_int(3, 256)
    assume(count * size**3 < 2e8)
    factors = sampler.rng.standard_normal((count, size, 2 * size), sampler.choose("f", "d"))
    x = factors @ np.matrix_transpose(factors)
    return Case(describe_input(x), partial(ops.matrix_sqrt, x), torch_ops.build_matrix_sqrt(x))


CASE_BUILDERS: dict[str, CaseBuilder] = {
    "ops.im2col": build_im2col,
    "ops.conv2d": build_conv2d,
    "ops.binary_hash": build_binary_hash,
    "ops.block_histogram": build_block_histogram,
    "ops.pool2d": partial(build_pooling, False),
    "ops.pool2d_backward": partial(build_pooling, True),
    "ops.second_order_pool": build_second_order_pool,
    "ops.matrix_sqrt": build_matrix_sqrt,
}
