"""Spectral (matrix 2-norm) pooling as a PyTorch module. Tensors share memory with the kernels."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from .. import ops
from .._runtime.checks import check_pair
from .._runtime.types import Pair, PairLike


@torch.library.custom_op("pcanet::spectral_pool2d", mutates_args=(), device_types="cpu")
def _pool(x: Tensor, size: list[int], stride: list[int], rule: str) -> Tensor:
    window, step = check_pair("size", size), check_pair("stride", stride)
    pooled_maps = ops.pool2d(
        x.detach().numpy(), window, stride=step, n_threads=torch.get_num_threads()
    )
    return torch.from_numpy(pooled_maps)


@torch.library.custom_op("pcanet::spectral_pool2d_backward", mutates_args=(), device_types="cpu")
def _pool_backward(
    grad: Tensor, x: Tensor, size: list[int], stride: list[int], rule: str
) -> Tensor:
    gradient = ops.pool2d_backward(
        grad.detach().numpy(),
        x.detach().numpy(),
        check_pair("size", size),
        stride=check_pair("stride", stride),
        rule=rule,
        n_threads=torch.get_num_threads(),
    )
    return torch.from_numpy(gradient)


@_pool.register_fake
def _make_fake_output(x: Tensor, size: list[int], stride: list[int], rule: str) -> Tensor:
    sides = ((n - k) // s + 1 for n, k, s in zip(x.shape[-2:], size, stride, strict=True))
    return x.new_empty((*x.shape[:-2], *sides))


@_pool_backward.register_fake
def _make_fake_gradient(grad: Tensor, x: Tensor, *options: object) -> Tensor:
    return x.new_empty(x.shape)


def _move_batch_axis(tensor: Tensor, axis: int | None, batch_size: int) -> Tensor:
    return tensor.expand(batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


@_pool.register_vmap
def _vmap_pool(info: Any, axes: tuple[Any, ...], x: Tensor, *options: Any) -> tuple[Tensor, int]:
    return _pool(_move_batch_axis(x, axes[0], info.batch_size), *options), 0


@_pool_backward.register_vmap
def _vmap_pool_backward(
    info: Any, axes: tuple[Any, ...], grad: Tensor, x: Tensor, *options: Any
) -> tuple[Tensor, int]:
    grad = _move_batch_axis(grad, axes[0], info.batch_size)
    return _pool_backward(grad, _move_batch_axis(x, axes[1], info.batch_size), *options), 0


def _raise_no_second_derivative(*arguments: object) -> NoReturn:
    raise RuntimeError("SpectralPool2d has no second derivative; use torch.linalg.matrix_norm")


@dataclass(frozen=True)
class _PoolOptions:
    """One opaque argument. The generated `vmap` rule fails in forward mode on a tuple or a list."""

    size: Pair
    stride: Pair
    rule: str


class _PoolBackward(torch.autograd.Function):
    """The gradient operator, which raises if it is differentiated in either mode."""

    generate_vmap_rule = True
    backward = jvp = staticmethod(_raise_no_second_derivative)  # type: ignore[assignment]

    @staticmethod
    def forward(grad: Tensor, x: Tensor, options: _PoolOptions) -> Any:
        return _pool_backward(grad, x, options.size, options.stride, options.rule)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        """Save nothing. `torch.func` requires this method."""


class _Pool(torch.autograd.Function):
    """Adds forward mode and `torch.func` support, which a custom operator alone lacks."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, options: _PoolOptions) -> Any:
        return _pool(x, options.size, options.stride, options.rule)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])
        ctx.options = inputs[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _PoolBackward.apply(grad, *ctx.saved_tensors, *ctx.options), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, options_tangent: None) -> Any:
        return _PoolTangent.apply(tangent, *ctx.saved_tensors, *ctx.options)


class _PoolTangent(_PoolBackward):
    """The inner product of each window's gradient with its tangent.

    PyTorch does not differentiate plain operators inside `jvp`, so this too is a `Function`.
    """

    @staticmethod
    def forward(tangent: Tensor, x: Tensor, options: _PoolOptions) -> Any:
        size, stride = options.size, options.stride
        windows, tangent_windows = (
            tensor.unfold(-2, size[0], stride[0]).unfold(-2, size[1], stride[1])
            for tensor in (x, tangent)
        )
        ones = torch.ones_like(windows[..., :1, :1])
        gradients = _pool_backward(ones, windows, size, size, options.rule)
        return (gradients * tangent_windows).sum((-2, -1))


def _differentiate_operator(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
    """Serve an exported graph, which calls the operators directly."""
    return _pool_backward(grad, *ctx.saved_tensors, *ctx.options), None, None, None


_pool.register_autograd(_differentiate_operator, setup_context=_Pool.setup_context)
_pool_backward.register_autograd(_raise_no_second_derivative)


@torch.compiler.allow_in_graph  # TorchDynamo cannot trace a `Function` that defines `jvp`.
def _apply_pool(x: Tensor, size: Pair, stride: Pair, rule: str) -> Any:
    return _Pool.apply(x, _PoolOptions(size, stride, rule))


class SpectralPool2d(torch.nn.Module):
    """Pools each window to its largest singular value.

    First derivatives work in reverse and forward mode, and under the `torch.func` transforms. A
    second derivative raises `RuntimeError`. The module runs on PyTorch's number of threads, and
    in float32 under autocast.

    Parameters
    ----------
    kernel_size : int or tuple of (int, int), default=2
        The height and width of a window.
    stride : int or tuple of (int, int), default=None
        The step between windows. None is `kernel_size`.
    rule : {"exact", "copy"}, default="exact"
        The gradient of a window. "exact" is the outer product of the leading singular vectors.
        "copy" is a surrogate that gives every element the gradient of the window's output.

    Examples
    --------
    >>> import torch
    >>> from pcanet.torch import SpectralPool2d
    >>> SpectralPool2d(2)(torch.ones(1, 1, 2, 4))
    tensor([[[[2., 2.]]]])
    """

    def __init__(
        self, kernel_size: PairLike = 2, stride: PairLike | None = None, rule: str = "exact"
    ) -> None:
        super().__init__()
        ops.build_native_pooling(
            "spectral", kernel_size, stride, rule=rule
        )  # Validates the arguments.
        self.kernel_size, self.stride, self.rule = kernel_size, stride, rule

    def forward(self, x: Tensor) -> Tensor:
        """Pool the last two axes.

        Parameters
        ----------
        x : float32 or float64 CPU tensor of shape (..., height, width)
            The input.

        Returns
        -------
        pooled : tensor of shape (..., pooled_height, pooled_width)
            Of the same dtype. Each side is ``(side - kernel_size) // stride + 1``.
        """
        if x.dtype in (torch.bfloat16, torch.float16) and torch.is_autocast_enabled("cpu"):
            x = x.float()
        if x.device.type != "cpu" or x.dtype not in (torch.float32, torch.float64):
            raise TypeError(
                f"SpectralPool2d takes float32 or float64 CPU tensors, not {x.dtype} on "
                f"{x.device}; pass x.float().cpu()"
            )
        size = check_pair("kernel_size", self.kernel_size)
        stride = size if self.stride is None else check_pair("stride", self.stride)
        pooled_maps: Tensor = _apply_pool(x, size, stride, self.rule)
        return pooled_maps

    def extra_repr(self) -> str:
        """Return the parameters for the module's `repr`."""
        return f"kernel_size={self.kernel_size}, stride={self.stride}, rule={self.rule!r}"
