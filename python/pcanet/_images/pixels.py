"""Conversions of the bands, the orientation and the size of (h, w) or (h, w, c) images."""

import math

import numpy as np
from PIL import Image

from .._runtime.arrays import as_native_layout
from .._runtime.native import core
from .._runtime.types import Array, Pair

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_MAX_ALPHA_LEVELS = 16  # distinct values in an alpha channel that is nowhere opaque


def count_channels(image: Array) -> int:
    return 1 if image.ndim == 2 else int(image.shape[2])


def _cast_rounded(values: Array, dtype: np.dtype[np.generic]) -> Array:
    return (values if dtype.kind == "f" else values.round()).astype(dtype)


def get_dtype_white_level(image: Array) -> float:
    """Return the white level that the dtype implies: its maximum, or 1 for floats."""
    return int(np.iinfo(image.dtype.str).max) if image.dtype.kind in "ui" else 1


def composite_over_white(
    image: Array,
    band_index: int = -1,
    white_level: float | None = None,
    is_premultiplied: bool = False,
) -> Array:
    """Use channel `band_index` as alpha, and composite the other channels over white."""
    white_level = white_level or get_dtype_white_level(image)
    colors, alpha = np.delete(image, band_index, axis=2), image[..., [band_index]]
    if (alpha != white_level).any():
        opacity = (alpha / white_level).clip(0, 1)
        premultiplied_colors = colors if is_premultiplied else colors * opacity
        blend = premultiplied_colors + white_level * (1 - opacity)
        colors = _cast_rounded(np.minimum(blend, np.maximum(colors, white_level)), image.dtype)
    return colors[..., 0] if colors.shape[2] == 1 else colors


def is_data_band(alpha: Array, white_level: float | None, max_opaque_count: float = 0) -> bool:
    """Check whether a channel that is flagged as alpha holds data, such as near infrared.

    Several writers flag the last channel as alpha by default. True alpha is opaque in more than
    `max_opaque_count` pixels, or has few distinct values.
    """
    opaque_count = np.count_nonzero(alpha == (white_level or get_dtype_white_level(alpha)))
    return bool(opaque_count <= max_opaque_count and len(np.unique(alpha)) > _MAX_ALPHA_LEVELS)


def cmyk_to_rgb(image: Array, white_level: float | None = None) -> Array:
    """Convert the first four channels without an ICC profile, and keep any further channels."""
    white_level = white_level or get_dtype_white_level(image)
    rgb = (white_level - image[..., :3].astype(float)) * (1 - image[..., 3:4] / white_level)
    return np.dstack([_cast_rounded(rgb, image.dtype), image[..., 4:]])


def to_eight_bits(image: Array, white_level: int) -> Array:
    """Rescale values from 0 to `white_level` to the uint8 range."""
    return _cast_rounded(np.minimum(image * (255 / white_level), 255), np.dtype(np.uint8))


def to_grayscale(image: Array) -> Array:
    """Return the luma of three channels, or the mean of any other number of channels."""
    if count_channels(image) == 1:
        return image.reshape(image.shape[:2])
    if image.shape[2] == 3 and image.dtype == np.uint8:
        return np.asarray(Image.fromarray(image).convert("L"))
    return _cast_rounded(
        image @ LUMA_WEIGHTS if image.shape[2] == 3 else image.mean(axis=2), image.dtype
    )


def to_channels(image: Array, channels: int) -> Array:
    """Convert between grayscale and RGB. Images with other channel counts are unchanged."""
    conversion = count_channels(image), channels
    if conversion == (3, 1):
        return to_grayscale(image)
    return np.dstack([image] * 3) if conversion == (1, 3) else image


def orient_upright(pixels: Array, orientation: object) -> Array:
    """Undo the flips and rotations of the EXIF orientations 2 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels if pixels.flags.c_contiguous else pixels.copy()


def resize(stack: Array, size: Pair, is_lanczos: bool = False, n_threads: int = 1) -> Array:
    """Resize each image of an (n, h, w[, c]) array as Pillow's bilinear or Lanczos filter does.

    Only uint8 images are rounded; others become float32.
    """
    count, height, width, *bands = stack.shape
    if (height, width) == size:
        return stack
    if width != size[1] and height - size[0] > max(0, 2 * (width - size[1])):
        # Here Pillow runs the vertical pass first, and the order affects the rounding.
        stack, height = resize(stack, (size[0], width), is_lanczos, n_threads), size[0]
    stack = as_native_layout(stack, np.uint8 if stack.dtype == np.uint8 else np.float32)
    n_channels = math.prod(bands)
    out = np.empty((count, *size, n_channels), stack.dtype)
    core.resize_images(stack.reshape(count, height, width, n_channels), is_lanczos, out, n_threads)
    return out.reshape(count, *size, *bands)
