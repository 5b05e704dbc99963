"""Turns an image into a frame: float32 pixels at the working size and the normal exposure."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._features.cells import FRAME_ALIGNMENT
from ..._images.decoded_image import BadImageError
from ..._images.resolution import compute_typical_size, limit_size, resample_images
from ..._runtime.checks import format_size
from ..._runtime.state_validation import validate_float_array, validate_state
from ..._runtime.types import Array, Pair

_MIN_SIDE = 32
_EXPOSURE_MARGIN = 1.25  # Beyond the training exposures by this factor, a change is an anomaly.
_ASPECT_MARGIN = 1.1


def select_working_size(sizes: Array, max_side: float) -> Pair:
    """Return the typical one of (n, 2) `sizes`, within `max_side` and in whole cells."""
    size = limit_size(compute_typical_size(sizes), max_side)
    height, width = (
        max(_MIN_SIDE, FRAME_ALIGNMENT * round(side / FRAME_ALIGNMENT)) for side in size
    )
    return height, width


def compute_aspect_range(sizes: Array) -> tuple[float, float]:
    """Cover the ratios of width to height, with a margin that grows with their spread."""
    ratios = sizes[:, 1] / sizes[:, 0]
    margin = _ASPECT_MARGIN * math.sqrt(ratios.max() / ratios.min())
    return float(ratios.min() / margin), float(ratios.max() * margin)


def check_roi_size(roi: Array | None, size: Pair, name: str) -> None:
    """Raise unless a tiled image of `size`, which has this `name`, matches `roi`."""
    if roi is not None and roi.shape != size:
        raise BadImageError(
            f"{name} is {format_size(size)}, but with tiles it must have the size of the region of "
            f"interest, {format_size(roi.shape)}"
        )


def resize_mask(mask: Array, size: Pair) -> Array:
    """Return the fraction of each pixel of `size` that the float32 `mask` covers."""
    return resample_images(mask[None, ..., None], size)[0, ..., 0]


def resize_roi(roi: Array, size: Pair) -> Array:
    """Resize a region of interest, and keep its maximum at 1, so that a small one survives."""
    coverage = resize_mask(roi, size)
    return np.asarray(coverage / coverage.max())


def resize_image(image: Array, size: Pair | None) -> Array:
    """Resize to `size`, or with None pad to whole cells by reflection."""
    if size:
        return np.asarray(resample_images(image[None], size)[0])
    return pad_to_cells(image, "symmetric")


def pad_to_cells(image: Array, mode: str) -> Array:
    padding = [(0, -side % FRAME_ALIGNMENT) for side in image.shape[:2]]
    padding += [(0, 0)] * (image.ndim - 2)
    return np.pad(image, padding, mode) if np.any(padding) else image  # type: ignore[call-overload]


def measure_exposure(pixels: Array, roi: Array | None) -> float:
    """Return the mean of the (h, w, c) `pixels` within `roi`."""
    if roi is None:
        return float(pixels.mean())
    return float((pixels * roi[..., None]).mean() / roi.mean())


@dataclass(frozen=True, eq=False)
class ExposureNormalization:
    """Maps pixels x to (gain * x - band_means) / deviation."""

    exposure: float  # the typical one, to which the gain brings a frame
    min_gain: float
    max_gain: float
    band_means: Array
    deviation: float

    @classmethod
    def fit(cls, images: list[Array], exposures: Array) -> Self:
        """Fit to some `images` and the `exposures` of all. Signed values have no exposure."""
        exposure, gains = float(np.median(exposures)), np.ones(2)
        if exposure > 0 and all(image.min() >= 0 for image in images):
            extremes = exposure / np.quantile(exposures[exposures > 0], [0.98, 0.02])
            gains = extremes * [1 / _EXPOSURE_MARGIN, _EXPOSURE_MARGIN]
        samples = [image[::3, ::3].reshape(-1, image.shape[2]) for image in images]
        pixels = np.concatenate(samples, dtype=np.float64)
        band_means = pixels.mean(axis=0)
        deviation = float((pixels - band_means).std()) or float(abs(band_means).max()) or 1.0
        return cls(exposure, float(gains[0]), float(gains[1]), band_means, deviation)

    def apply(self, pixels: Array, roi: Array | None) -> Array:
        exposure = measure_exposure(pixels, roi)
        gain = self.exposure / exposure if exposure > 0 else self.max_gain
        gain = min(max(gain, self.min_gain), self.max_gain)
        dtype = np.result_type(pixels, np.float32)
        rows = np.multiply(pixels.reshape(len(pixels), -1), gain / self.deviation, dtype=dtype)
        rows -= np.tile(self.band_means / self.deviation, pixels.shape[1]).astype(dtype)
        return np.asarray(rows.reshape(pixels.shape), np.float32)

    def validate_state(self, n_bands: int) -> None:
        validate_float_array("band_means", self.band_means, n_bands)
        scalars = np.array([self.exposure, self.min_gain, self.max_gain, self.deviation], float)
        validate_state(np.isfinite(scalars).all() and (scalars[1:] > 0).all(), "the exposure")
