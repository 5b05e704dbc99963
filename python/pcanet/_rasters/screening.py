"""Screening of a scene for values that must not reach a model: fill values and empty bands."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._images.scenes import (
    Scene,
    Window,
    apply_mask,
    compute_valid_mask,
    find_missing_samples,
    split_into_tiles,
)
from .._runtime.arrays import get_spaced_indices
from .._runtime.types import Array
from .views import ConvertedScene, get_bands

_SAMPLE_SIZE, _SAMPLE_COUNT, _MAX_PROBES, _SCAN_TILE_SIZE = 64, 6, 256, 1024
_MIN_FILL_MAGNITUDE = 1e30  # NetCDF's 9.97e36, and the limits of float32 and float64
_NEGATIVE_FILL_VALUES = (-999, -9999, -99999, -999999, -32767, -32768, -(2**31) + 1, -(2**31))
_POSITIVE_FILL_VALUES = (32767, 65535, 2**31 - 1, 2**32 - 1)
_RANGE_MARGIN = 0.1  # of the range of the data, by which a negative fill value lies below it


class _FillValue(NamedTuple):
    band_index: int
    value: float
    tolerance: float  # for the rounding of a scaled band


def sample_valid_pixels(scene: Scene) -> list[Array]:
    """Return the (n, bands) valid pixels of a few small windows from all over the scene.

    Windows without data or with only zeros are skipped, so the list may be empty.
    """
    samples = []
    for window in _iter_probe_windows(scene):
        pixels = scene.read(window)
        is_valid = compute_valid_mask(pixels)
        values = np.asarray(pixels) if is_valid is None else np.asarray(pixels)[is_valid]
        if values.any():
            samples.append(values.reshape(-1, scene.shape[2]))
        if len(samples) == _SAMPLE_COUNT:
            break
    return samples


def _iter_probe_windows(scene: Scene) -> Iterator[Window]:
    windows = split_into_tiles(scene.shape, _SAMPLE_SIZE)
    for index in np.random.default_rng(0).permutation(
        get_spaced_indices(len(windows), _MAX_PROBES)
    ):
        yield windows[index]


def mask_fill_values(scene: Scene) -> Scene:
    """Mask the conventional fill values that lie outside the range of the scene's other values.

    Unsigned maxima count only in georeferenced scenes, since elsewhere they mean saturation.
    """
    dtype, bands = scene.read(Window.whole((1, 1))).dtype, get_bands(scene)
    stored_values = [*_NEGATIVE_FILL_VALUES, *(_POSITIVE_FILL_VALUES if scene.grid else ())]
    if dtype.kind != "f":
        limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
        stored_values = [value for value in stored_values if limits.min <= value <= limits.max]
    if not stored_values:
        return scene
    candidates = [
        _FillValue(index, float(value), 0 if band[2:] == (1, 0) else abs(band.scale) / 4)
        for index, band in enumerate(bands)
        for value in band.unscale(np.array(stored_values))
    ]
    masked_scene = ConvertedScene(scene, partial(_mask_values, fill_values=candidates), bands)
    if not (samples := sample_valid_pixels(masked_scene)):
        return masked_scene
    values = np.ascontiguousarray(np.concatenate(samples).T)
    minima, maxima = values.min(axis=1).astype(float), values.max(axis=1).astype(float)
    lower_bounds = minima - _RANGE_MARGIN * (maxima - minima)
    upper_bounds = maxima + np.maximum(abs(maxima), maxima - minima)
    fill_values = [
        fill
        for fill in candidates
        if not lower_bounds[fill.band_index] <= fill.value <= upper_bounds[fill.band_index]
    ]
    return ConvertedScene(scene, partial(_mask_values, fill_values=fill_values), bands)


def _mask_values(pixels: Array, fill_values: Sequence[_FillValue]) -> Array:
    values = np.asarray(pixels)
    minimum, maximum = (float(bound.reduce(values, axis=None)) for bound in (np.fmin, np.fmax))
    present_candidates = [
        fill
        for fill in fill_values
        if minimum - fill.tolerance <= fill.value <= maximum + fill.tolerance
    ]
    has_huge_values = max(-minimum, maximum) >= _MIN_FILL_MAGNITUDE
    if not present_candidates and not has_huge_values:
        return pixels
    is_fill = np.zeros(values.shape, bool)
    if has_huge_values:
        is_fill = abs(values) >= np.float64(_MIN_FILL_MAGNITUDE)
    for index, value, tolerance in present_candidates:
        band = values[..., index]
        is_fill[..., index] |= (
            abs(band - np.float64(value)) <= tolerance if tolerance else band == value
        )
    return apply_mask(pixels, is_fill)


def require_no_empty_band(scene: Scene, expects_nonzero: Sequence[bool]) -> None:
    """Raise if some bands have no data, or are all 0 against `expects_nonzero`, but not all are.

    It stops at the first windows that show data in every band.
    """
    has_data, has_nonzero = np.zeros((2, scene.shape[2]), bool)
    first_window = Window.whole(np.minimum(scene.shape[:2], _SAMPLE_SIZE).tolist())
    for window in (first_window, *split_into_tiles(scene.shape, _SCAN_TILE_SIZE)):
        pixels = scene.read(window)
        is_valid = np.broadcast_to(~find_missing_samples(pixels), pixels.shape)
        has_data |= is_valid.any(axis=(0, 1))
        has_nonzero |= (is_valid & (np.asarray(pixels) != 0)).any(axis=(0, 1))
        is_empty = ~has_data | (~has_nonzero & expects_nonzero)
        if not is_empty.any():
            return
    if has_nonzero.any():
        index = int(is_empty.argmax())
        band = get_bands(scene)[index]
        name = band.description or band.file_name
        state = "is 0 in every pixel, unlike in training" if has_data[index] else "has no data"
        raise ValueError(
            f"band {index + 1}{f' ({name!r})' if name else ''} of {scene.name} {state}; replace "
            "that band, or train without it"
        )
