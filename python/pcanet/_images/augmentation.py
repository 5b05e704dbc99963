"""Augmented views of training images: random changes that should not change their targets."""

import io
import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from .._runtime.types import Array
from .resolution import downscale_images

# Each factor is log-uniform within these limits of its logarithm.
_MAX_LOG_GAMMA, _MAX_LOG_CONTRAST, _MAX_LOG_BRIGHTNESS = 0.3, 0.3, 0.25
_MAX_LOG_SATURATION, _MAX_LOG_BAND_GAIN = 0.5, 0.08
_BLUR_SIGMA_RANGE, _JPEG_QUALITY_RANGE = (0.3, 1.0), (55, 96)
_MAX_JPEG_SIDE = 65_500

# A change takes a floating-point (h, w, c) image, and the dtype in which it is stored.
type _Change = Callable[[Array, np.dtype, np.random.Generator], Array]


def _draw_factor(max_log: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(-max_log, max_log))


def _rotate(image: Array, dtype: np.dtype, rng: np.random.Generator) -> Array:
    """Rotate by any angle about the center, and fill the corners by reflection."""
    height, width, _ = image.shape
    rows, columns = (math.ceil((math.hypot(height, width) - side) / 2) for side in (height, width))
    rows, columns = min(rows, height) + 2, min(columns, width) + 2  # bounds the memory of a strip
    padded_image = np.pad(image, ((rows, rows), (columns, columns), (0, 0)), "symmetric")
    angle = rng.uniform(0, 2 * math.pi)
    matrix = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    center = np.array([width, height]) / 2
    shift = center + np.array([columns, rows]) - matrix @ center
    coefficients = np.column_stack([matrix, shift]).ravel().tolist()
    planes = (
        Image.fromarray(plane.astype(np.float32)) for plane in padded_image.transpose(2, 0, 1)
    )
    arguments = (width, height), Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC
    return np.dstack([np.asarray(plane.transform(*arguments)) for plane in planes])


def _change_lighting(image: Array, dtype: np.dtype, rng: np.random.Generator) -> Array:
    """Change the gamma, the contrast and the brightness."""
    magnitudes = abs(image)
    peak = float(magnitudes.max()) or 1.0
    image = np.copysign(peak * (magnitudes / peak) ** _draw_factor(_MAX_LOG_GAMMA, rng), image)
    mean = image.mean()
    image = mean + (image - mean) * _draw_factor(_MAX_LOG_CONTRAST, rng)
    return np.asarray(image * _draw_factor(_MAX_LOG_BRIGHTNESS, rng))


def _change_color(image: Array, dtype: np.dtype, rng: np.random.Generator) -> Array:
    """Change the saturation, and the gain of each band."""
    n_bands = image.shape[2]
    saturation = _draw_factor(_MAX_LOG_SATURATION, rng)
    gains = np.array([_draw_factor(_MAX_LOG_BAND_GAIN, rng) for _ in range(n_bands)], image.dtype)
    gray = np.einsum("ijk->ij", image)[..., None] / n_bands
    return np.asarray((saturation * image + (1 - saturation) * gray) * gains)


def _degrade(image: Array, dtype: np.dtype, rng: np.random.Generator) -> Array:
    """Blur, compress as JPEG, or both. An image that JPEG cannot hold is blurred."""
    can_compress = dtype == np.uint8 and image.shape[2] in (1, 3)
    can_compress = can_compress and max(image.shape) <= _MAX_JPEG_SIDE
    is_blurred, is_compressed = [(True, False), (False, True), (True, True)][rng.integers(3)]
    if is_blurred or not can_compress:
        image = gaussian_filter(image, rng.uniform(*_BLUR_SIGMA_RANGE), truncate=3, axes=(0, 1))
    if not (is_compressed and can_compress):
        return image
    pixels, file = _cast_pixels(image, dtype), io.BytesIO()
    picture = Image.fromarray(pixels if image.shape[2] == 3 else pixels[..., 0])
    picture.save(file, "JPEG", quality=int(rng.integers(*_JPEG_QUALITY_RANGE)))
    return np.asarray(Image.open(file, formats=["JPEG"])).reshape(image.shape)


def _cast_pixels(image: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "u" and image.dtype != dtype:
        image = image.clip(0, np.iinfo(dtype).max).round()
    return image.astype(dtype, copy=False)


_CHANGES: dict[str, _Change] = {
    "rotation": _rotate,
    "lighting": _change_lighting,
    "color": _change_color,
    "degradation": _degrade,
}
AUGMENTATIONS = tuple(_CHANGES)  # in the order in which they are applied


@dataclass(frozen=True, eq=False)
class ViewPlan:
    """For each image of a sequence, the changes that turn it into a view."""

    masks: Array  # (n_images, len(AUGMENTATIONS)); an image without changes stays as it is
    seeds: Array
    max_side: float | None  # to which a view is downscaled first

    def select(self, indices: slice | Array) -> ViewPlan:
        return replace(self, masks=self.masks[indices], seeds=self.seeds[indices])

    def apply(self, batch: Array, n_threads: int) -> Iterator[Array]:
        """Yield the (n, h, w, c) `batch` in consecutive parts, with its views changed."""
        start, dtypes = 0, itertools.repeat(batch.dtype)
        with ThreadPoolExecutor(n_threads) as executor:
            for is_view, run in itertools.groupby(self.masks.any(axis=1)):
                part = slice(start, start + len(list(run)))
                start = part.stop
                if not is_view:
                    yield batch[part]
                    continue
                images = downscale_images(batch[part], self.max_side, n_threads)
                views = executor.map(_make_view, images, dtypes, self.masks[part], self.seeds[part])
                yield np.stack(list(views))


def _make_view(image: Array, dtype: np.dtype, mask: Array, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    image = image.astype(np.result_type(dtype, np.float32), copy=False)
    for change in itertools.compress(_CHANGES.values(), mask):
        image = change(image, dtype, rng)
    return _cast_pixels(image, dtype)
