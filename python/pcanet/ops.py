"""Stateless kernels on channels-first arrays, as in PyTorch.

float64 input gives float64 output; any other real dtype is converted to float32. All functions
release the GIL.
"""

import math
import secrets

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._matrix_sqrt import compute_square_roots
from ._runtime.arrays import as_native_layout, as_real_array
from ._runtime.checks import (
    check_choice,
    check_integer,
    check_pair,
    check_positive,
    check_window_fits,
)
from ._runtime.memory import allocate_array
from ._runtime.native import core
from ._runtime.threads import resolve_thread_count
from ._runtime.types import Array, Pair, PairLike

__all__ = [
    "binary_hash",
    "block_histogram",
    "block_singular_values",
    "conv2d",
    "im2col",
    "matrix_sqrt",
    "pool2d",
    "pool2d_backward",
    "second_order_pool",
]

MAX_CODE_BITS = 16
POOLING_METHODS = ("spectral", "max", "mean", "lp", "stochastic")
_NATIVE_METHODS = {name: getattr(core.PoolMethod, name) for name in POOLING_METHODS}


def _get_float_dtype(x: Array) -> type[np.floating]:
    return np.float64 if x.itemsize > 4 and x.dtype.kind == "f" else np.float32


def _validate_array(name: str, value: ArrayLike, axes: str = "(n, c, h, w)") -> Array:
    array = as_real_array(name, value)
    if array.ndim != axes.count(",") + 1 or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have the shape {axes}, not {array.shape}")
    return array


def _count_windows(
    name: str, window: tuple[int, ...], stride: Pair, shape: tuple[int, ...]
) -> Pair:
    check_window_fits(name, window, "maps", shape[-2:])
    return (shape[-2] - window[0]) // stride[0] + 1, (shape[-1] - window[1]) // stride[1] + 1


def get_code_dtype(n_bits: int) -> type[np.unsignedinteger]:
    """Return the smallest unsigned dtype for codes of `n_bits` bits."""
    return np.uint8 if n_bits <= 8 else np.uint16


def im2col(
    x: ArrayLike,
    patch_size: PairLike,
    stride: PairLike = 1,
    remove_mean: bool = False,
    *,
    n_threads: int | None = None,
) -> Array:
    """Extract the patches that lie entirely inside each image, in row-major order.

    Parameters
    ----------
    x : array-like of shape (n_samples, n_channels, height, width)
        The input maps.
    patch_size : int or pair of int
        The (patch_height, patch_width).
    stride : int or pair of int, default=1
        The step between patches.
    remove_mean : bool, default=False
        Whether to subtract the mean of each channel of each patch.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (n_samples, n_patches, n_channels * patch_height * patch_width)
        The flattened patches, as float32 or float64.
    """
    x = _validate_array("x", x)
    patch, step = check_pair("patch_size", patch_size), check_pair("stride", stride)
    n_patches = math.prod(_count_windows("patch_size", patch, step, x.shape))
    out = allocate_array((len(x), n_patches, x.shape[1] * math.prod(patch)), _get_float_dtype(x))
    core.im2col(
        as_native_layout(x, out.dtype),
        patch,
        step,
        bool(remove_mean),
        out,
        resolve_thread_count(n_threads),
    )
    return out


def conv2d(
    x: ArrayLike, filters: ArrayLike, padding: str = "same", *, n_threads: int | None = None
) -> Array:
    """Cross-correlate each image with a filter bank.

    Parameters
    ----------
    x : array-like of shape (n_samples, n_channels, height, width)
        The input maps.
    filters : array-like of shape (n_filters, n_channels, filter_height, filter_width)
        The filter bank.
    padding : {"same", "valid"}, default="same"
        For a filter of size k, "same" pads with ``(k - 1) // 2`` zeros before and ``k // 2``
        after. "valid" does not pad.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (n_samples, n_filters, out_height, out_width), dtype float32 or float64
        The responses. "same" keeps the size of `x`; "valid" reduces it by ``k - 1``.
    """
    x, bank = _validate_array("x", x), _validate_array("filters", filters, "(L, c, k1, k2)")
    is_same_padding = check_choice("padding", padding, ("same", "valid")) == "same"
    if bank.shape[1] != x.shape[1]:
        raise ValueError(
            f"x has {x.shape[1]} channels but the filters have {bank.shape[1]}; "
            "ops takes channels-first (n, c, h, w) arrays"
        )
    size = (
        x.shape[2:]
        if is_same_padding
        else _count_windows("filter size", bank.shape[2:], (1, 1), x.shape)
    )
    dtype = _get_float_dtype(x)
    out = allocate_array((len(x), len(bank), *size), dtype)
    core.conv2d(
        as_native_layout(x, dtype),
        as_native_layout(bank, dtype),
        is_same_padding,
        out,
        resolve_thread_count(n_threads),
    )
    return out


def binary_hash(responses: ArrayLike, *, n_threads: int | None = None) -> Array:
    """Pack the signs of the responses at each pixel into an integer code.

    Parameters
    ----------
    responses : array-like of shape (n_samples, n_bits, height, width)
        The filter responses, with n_bits at most 16. A positive response sets its bit, and the
        first is the most significant.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (n_samples, height, width), dtype uint8 or uint16
        The codes: uint8 up to 8 bits, and otherwise uint16.
    """
    x = _validate_array("responses", responses, "(n, L, h, w)")
    n_bits = check_integer("the number of responses, L,", x.shape[1], maximum=MAX_CODE_BITS)
    out = allocate_array((len(x), *x.shape[2:]), get_code_dtype(n_bits))
    dtype = x.dtype if x.dtype in (np.uint8, np.uint16) else _get_float_dtype(x)
    core.binary_hash(as_native_layout(x, dtype), out, resolve_thread_count(n_threads))
    return out


def block_histogram(
    codes: ArrayLike,
    n_bins: int,
    block_size: PairLike,
    stride: PairLike,
    *,
    n_threads: int | None = None,
) -> Array:
    """Compute the histogram of the codes in each block.

    Parameters
    ----------
    codes : array-like of int, of shape (n_samples, height, width)
        The codes, from 0 to ``n_bins - 1``.
    n_bins : int
        The number of bins, at most 65,536.
    block_size : int or pair of int
        The (height, width) of a block.
    stride : int or pair of int
        The step between blocks.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (n_samples, n_block_rows, n_block_columns, n_bins), dtype int32
        The counts.
    """
    x = _validate_array("codes", codes, "(n, h, w)")
    n_bins = check_integer("n_bins", n_bins, maximum=2**MAX_CODE_BITS)
    if x.dtype.kind == "f":
        raise ValueError(f"codes must be integers, not {x.dtype}; make them with binary_hash")
    if x.dtype not in (np.uint8, np.uint16):
        if x.size and not 0 <= x.min() <= x.max() < n_bins:
            raise ValueError(
                f"codes must be from 0 to n_bins - 1 = {n_bins - 1}, "
                f"but they range from {x.min()} to {x.max()}"
            )
        x = x.astype(np.uint16)
    block, step = check_pair("block_size", block_size), check_pair("stride", stride)
    grid_shape = _count_windows("block_size", block, step, x.shape)
    out = allocate_array((len(x), *grid_shape, n_bins), np.int32)
    row_offsets, column_offsets = (
        range(0, n * s, s) for n, s in zip(grid_shape, step, strict=True)
    )
    grid = core.BlockGrid(x.shape[1:], block, row_offsets, column_offsets)
    core.block_histogram(as_native_layout(x, x.dtype), grid, out, resolve_thread_count(n_threads))
    return out


def build_native_pooling(
    method: str,
    size: PairLike,
    stride: PairLike | None = None,
    p: float = 2,
    training: bool = False,
    seed: int = 0,
    rule: str = "exact",
) -> core.Pooling:
    """Validate the pooling options, and convert them for the compiled core."""
    return core.Pooling(
        _NATIVE_METHODS[check_choice("the pooling method", method, POOLING_METHODS)],
        check_pair("the pooling size", size),
        check_pair("stride", size if stride is None else stride),
        p if p == math.inf else check_positive("p", p),
        bool(training),
        check_integer("seed", seed, 0, 2**64 - 1),
        check_choice("the gradient rule", rule, ("exact", "copy")) == "copy",
    )


def _get_pooled_shape(x: Array, pooling: core.Pooling) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError(f"x must have the shape (..., h, w), not {x.shape}")
    return (*x.shape[:-2], *_count_windows("pooling size", pooling.window, pooling.stride, x.shape))


def _as_maps(x: Array, dtype: DTypeLike) -> Array:
    return as_native_layout(x, dtype).reshape(-1, *x.shape[-2:])


def pool2d(
    x: ArrayLike,
    size: PairLike,
    method: str = "spectral",
    *,
    stride: PairLike | None = None,
    p: float = 2,
    training: bool = False,
    seed: int | None = None,
    n_threads: int | None = None,
) -> Array:
    """Pool windows of the last two axes.

    Parameters
    ----------
    x : array-like of shape (..., height, width)
        The input maps.
    size : int or pair of int
        The (height, width) of a window.
    method : {"spectral", "max", "mean", "lp", "stochastic"}, default="spectral"
        "spectral" is the largest singular value of the window, and "lp" its p-norm.
        "stochastic" treats the non-negative elements as unnormalized probabilities.
    stride : int or pair of int, default=None
        The step between windows. None is `size`.
    p : float, default=2
        The exponent of "lp" pooling.
    training : bool, default=False
        Whether "stochastic" pooling samples an element. Otherwise it gives the expectation.
    seed : int, default=None
        Seeds the sampling of stochastic pooling. None draws a new seed.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (..., out_height, out_width), dtype float32 or float64
        The pooled maps. An axis of length n becomes ``(n - size) // stride + 1``.
    """
    x = as_real_array("x", x)
    if seed is None:
        seed = secrets.randbits(64) if training else 0
    pooling = build_native_pooling(method, size, stride, p, training, seed)
    out = allocate_array(_get_pooled_shape(x, pooling), dtype := _get_float_dtype(x))
    core.pool(_as_maps(x, dtype), pooling, _as_maps(out, dtype), resolve_thread_count(n_threads))
    return out


def pool2d_backward(
    grad: ArrayLike,
    x: ArrayLike,
    size: PairLike,
    method: str = "spectral",
    *,
    rule: str = "exact",
    stride: PairLike | None = None,
    p: float = 2,
    training: bool = False,
    seed: int | None = None,
    n_threads: int | None = None,
) -> Array:
    """Compute the gradient of `pool2d` with respect to its input.

    Parameters
    ----------
    grad : array-like of shape (..., out_height, out_width)
        The gradient with respect to the output of `pool2d`.
    x : array-like of shape (..., height, width)
        The input maps.
    size : int or pair of int
        The (height, width) of a window.
    method : {"spectral", "max", "mean", "lp", "stochastic"}, default="spectral"
        The pooling method, as in `pool2d`.
    rule : {"exact", "copy"}, default="exact"
        "exact" is the true gradient; for spectral pooling, the outer product of the leading
        singular vectors. "copy" gives each element the gradient of its window.
    stride : int or pair of int, default=None
        The step between windows. None is `size`.
    p : float, default=2
        The exponent of "lp" pooling.
    training : bool, default=False
        Whether "stochastic" pooling samples an element. Otherwise it gives the expectation.
    seed : int, default=None
        The seed passed to `pool2d`. The exact gradient of stochastic pooling requires it if
        `training` is true.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (..., height, width), dtype float32 or float64
        The gradient with respect to `x`.
    """
    x, grad = as_real_array("x", x), as_real_array("grad", grad)
    if method == "stochastic" and training and rule == "exact" and seed is None:
        raise ValueError("pass the seed that pool2d was given, so that the same elements are drawn")
    pooling = build_native_pooling(method, size, stride, p, training, seed or 0, rule)
    if grad.shape != (pooled_shape := _get_pooled_shape(x, pooling)):
        raise ValueError(f"grad must have the pooled shape {pooled_shape}, not {grad.shape}")
    out = allocate_array(x.shape, dtype := _get_float_dtype(x))
    out.fill(0)
    output_gradient, maps, input_gradient = (_as_maps(array, dtype) for array in (grad, x, out))
    core.pool_backward(
        output_gradient, maps, pooling, input_gradient, resolve_thread_count(n_threads)
    )
    return out


def block_singular_values(
    x: ArrayLike, size: PairLike, *, stride: PairLike | None = None, n_threads: int | None = None
) -> Array:
    """Compute all singular values of each block of the last two axes, by the Jacobi method.

    Parameters
    ----------
    x : array-like of shape (..., height, width)
        The input maps.
    size : int or pair of int
        The (height, width) of a block.
    stride : int or pair of int, default=None
        The step between blocks. None is `size`.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (..., out_height, out_width, min(size)), dtype float32 or float64
        The singular values in descending order. The first is the value of "spectral" pooling, to
        rounding. A block that contains NaN or infinity gives NaN.

    Examples
    --------
    >>> from pcanet import ops
    >>> ops.block_singular_values([[3, 0, 0, 1], [0, -4, 2, 0]], 2)
    array([[[4., 3.],
            [2., 1.]]], dtype=float32)
    """
    x, pooling = as_real_array("x", x), build_native_pooling("spectral", size, stride)
    *map_shape, n_columns = _get_pooled_shape(x, pooling)
    n_values, dtype = min(pooling.window), _get_float_dtype(x)
    out = allocate_array((*map_shape, n_columns * n_values), dtype)
    core.block_singular_values(
        _as_maps(x, dtype), pooling, _as_maps(out, dtype), resolve_thread_count(n_threads)
    )
    return out.reshape(*map_shape, n_columns, n_values)


def second_order_pool(x: ArrayLike, cells: PairLike = 1, *, n_threads: int | None = None) -> Array:
    """Average the outer product of each pixel's channel vector over each cell of a grid.

    Parameters
    ----------
    x : array-like of shape (n_samples, n_channels, height, width)
        The input maps.
    cells : int or pair of int, default=1
        The (n_cell_rows, n_cell_columns) of the grid. As in adaptive pooling, cell i of k spans
        ``floor(i * height / k)`` up to ``ceil((i + 1) * height / k)``.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (n_samples, n_cell_rows, n_cell_columns, n_channels, n_channels)
        The uncentered second moments, as float32 or float64.
    """
    x, grid = _validate_array("x", x), check_pair("cells", cells)
    out = allocate_array((len(x), *grid, x.shape[1], x.shape[1]), _get_float_dtype(x))
    dtype = x.dtype if x.dtype in (np.uint8, np.uint16) else out.dtype
    core.second_order_pool(as_native_layout(x, dtype), grid, out, resolve_thread_count(n_threads))
    return out


def matrix_sqrt(matrices: ArrayLike, *, n_threads: int | None = None) -> Array:
    """Compute the square root of each symmetric positive semidefinite matrix.

    Parameters
    ----------
    matrices : array-like of shape (..., n, n)
        The matrices. Only their lower triangles are read.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.

    Returns
    -------
    ndarray of shape (..., n, n), dtype float32 or float64
        The symmetric roots. Their eigenvalues are accurate to rounding down to 3e-3 (2e-7 in
        float64) times the square root of the input's Frobenius norm; smaller ones may be
        underestimated.

    Raises
    ------
    ValueError
        If a matrix has a negative eigenvalue, or contains NaN or infinity.
    """
    x = as_real_array("matrices", matrices)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
        raise ValueError(f"matrices must have the shape (..., c, c), not {x.shape}")
    out = allocate_array(x.shape, dtype := _get_float_dtype(x))
    compute_square_roots(_as_maps(x, dtype), _as_maps(out, dtype), resolve_thread_count(n_threads))
    if not np.isfinite(out).all():
        raise ValueError("a matrix has a negative eigenvalue, or contains NaN or infinity")
    return out
