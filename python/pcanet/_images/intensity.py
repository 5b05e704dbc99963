"""Intensity scales: the statistics of a sample of images, and how two samples relate.

`resolve_scale_factor` implements the decision table in docs/input-validation.md, for image models
and pixel models alike.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from .._runtime.state_validation import validate_state
from .._runtime.types import Array

OVERSHOOT = 1.1  # Resampling can exceed the white level by this factor.

_MAX_VALUES_PER_IMAGE, _MAX_SAMPLED_VALUES = 1 << 12, 1 << 17
_OUTLIER_FRACTION = 0.01
_MAX_SMALL_BATCH = 3  # Too few images to estimate a distribution: all may be dark.
_RANGE_FACTOR = 4  # Data this much brighter or darker than any training image is on another scale.
_EXTREME_FACTOR = 128  # Half of the ratio between two standard scales.


class ScaleError(ValueError):
    """Raised for pixel values that cannot be related to the scale of the training images."""


def get_dtype_name(pixels: Array) -> str:
    """Return the name of the dtype, with one name for all floating-point widths."""
    return "float" if pixels.dtype.kind == "f" else pixels.dtype.name


@dataclass(frozen=True)
class IntensityStats:
    """Statistics of a sample of images that share a dtype. A peak is a largest magnitude."""

    dtype_name: str = field(metadata={"key": "type_name"})
    white_level: float | None = field(metadata={"key": "white"})  # None for physical units
    is_white_exact: bool = field(metadata={"key": "is_certain"})  # as opposed to conventional
    is_integral: bool = field(metadata={"key": "is_whole"})
    image_count: int = field(metadata={"key": "n_images"})  # without blank images
    minimum: float = field(metadata={"key": "low"})  # at most 0
    peak: float
    darkest_peak: float = field(metadata={"key": "darkest"})  # of one image, excluding outliers
    median_peak: float
    robust_minimum: float  # excluding outliers
    robust_maximum: float
    signed_fraction: float  # of the images that have a negative value
    is_clipped_at_zero: bool  # whether the smallest value is exactly 0

    def __post_init__(self) -> None:
        white_level = self.white_level
        validate_state(white_level is None or 0 < white_level < math.inf, "the white level")
        validate_state(all(map(math.isfinite, astuple(self)[2:])), "the range of the values")

    @classmethod
    def from_images(
        cls, images: Sequence[Array], declared_white: float | None = None
    ) -> IntensityStats:
        """Summarize arrays of one dtype. `declared_white` is the white level from their file."""
        value_count = min(_MAX_VALUES_PER_IMAGE, _MAX_SAMPLED_VALUES // len(images))
        values, minima, maxima = _sample_images(images, value_count)
        image_count = len(minima)
        if image_count == 0:
            values = minima = maxima = np.zeros(1)
        peaks = np.maximum(maxima, -minima)
        dtype_name, is_integral = get_dtype_name(images[0]), _is_multiple(values, 1)
        white_level, is_white_exact = declared_white, True
        if declared_white is None:
            white_level, is_white_exact = _infer_white_level(dtype_name, values, is_integral)
        robust_range = np.quantile(values, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION])
        return cls(
            dtype_name=dtype_name,
            white_level=white_level,
            is_white_exact=is_white_exact,
            is_integral=is_integral,
            image_count=image_count,
            minimum=min(float(values.min()), 0.0),
            peak=float(peaks.max()),
            darkest_peak=float(np.quantile(peaks, _OUTLIER_FRACTION, method="lower")),
            median_peak=float(np.median(peaks)),
            robust_minimum=float(robust_range[0]),
            robust_maximum=float(robust_range[1]),
            signed_fraction=float(np.mean(minima < 0)),
            is_clipped_at_zero=bool(values.min() == 0),
        )

    @property
    def full_scale(self) -> float:
        """The value to which a stated white level is mapped."""
        return self.white_level or self.peak or 1

    @property
    def is_bounded(self) -> bool:
        """Whether the white level bounds all data of this scale, sampled or not."""
        return self.is_white_exact or self.white_level == 1

    @property
    def accepted_range(self) -> tuple[float, float]:
        """The bounds outside which a value is on another scale."""
        upper = _RANGE_FACTOR * self.peak
        if self.is_bounded:
            upper = min(upper, 2 * self.full_scale)
        return 2 * self.minimum - self.peak / _RANGE_FACTOR, upper

    def convert_pixels(self, pixels: Array, factor: float) -> Array:
        """Multiply `pixels` by `factor`, and round them if this scale is integral."""
        values = pixels.astype(np.float64) * factor
        if self.dtype_name in ("uint8", "uint16") and np.isfinite(values).all():
            return values.round().clip(0, np.iinfo(self.dtype_name).max).astype(self.dtype_name)
        if self.is_integral and self.peak > 1:
            values = values.round()
        return values.astype(np.float32)

    def __str__(self) -> str:
        depth = {"uint8": "8-bit", "uint16": "16-bit"}.get(self.dtype_name, self.dtype_name)
        return f"{depth} values from {self.minimum:.5g} to {self.peak:.5g}"


def resolve_scale_factor(training_stats: IntensityStats, actual: IntensityStats) -> float:
    """Return the factor that maps the `actual` values to the `training_stats` scale.

    Raises `ScaleError` if no factor brings them into the training distribution. Its message
    continues a sentence that starts with the name of the input.
    """
    if training_stats.peak == 0 or actual.peak == 0:
        return 1
    factors = [1.0]
    if training_stats.white_level and actual.white_level:
        prefers_conversion = actual.is_white_exact or actual.dtype_name != training_stats.dtype_name
        factors.insert(
            0 if prefers_conversion else 1, training_stats.white_level / actual.white_level
        )
    for factor in factors:
        if _is_in_distribution(training_stats, actual, factor):
            return factor
    raise ScaleError(f"has {actual}, but the model was trained on {training_stats}")


def _is_in_distribution(
    training_stats: IntensityStats, actual: IntensityStats, factor: float
) -> bool:
    lower, upper = training_stats.accepted_range
    is_small_batch = actual.image_count <= _MAX_SMALL_BATCH
    if is_small_batch and training_stats.minimum < -training_stats.peak / _RANGE_FACTOR:
        lower = -math.inf  # In standardized data, a dark image can lie arbitrarily far below 0.
    if factor * actual.robust_minimum < lower or factor * actual.robust_maximum > upper:
        return False
    if not is_small_batch and actual.signed_fraction == 0:
        signed_limit = 0.5 if actual.is_clipped_at_zero else 1 - _OUTLIER_FRACTION
        if training_stats.signed_fraction > signed_limit:
            return False
    return factor * actual.median_peak >= _get_min_peak(training_stats, actual, factor)


def _get_min_peak(training_stats: IntensityStats, actual: IntensityStats, factor: float) -> float:
    """Return the lowest median peak of input that is dark, rather than on another scale."""
    is_other_scale = factor == 1 and actual.white_level not in (None, training_stats.white_level)
    if is_other_scale and actual.dtype_name != training_stats.dtype_name:
        return training_stats.darkest_peak / _RANGE_FACTOR
    if actual.image_count <= _MAX_SMALL_BATCH:
        is_ambiguous = is_other_scale and not actual.is_integral
        return training_stats.darkest_peak / _EXTREME_FACTOR if is_ambiguous else 0
    if actual.is_white_exact and not is_other_scale:
        return training_stats.median_peak / _EXTREME_FACTOR
    return training_stats.darkest_peak / _RANGE_FACTOR


def _infer_white_level(
    dtype_name: str, values: Array, is_integral: bool
) -> tuple[float | None, bool]:
    """Return the white level of the standard scale of `values`, and whether it is exact."""
    if dtype_name in ("bool", "uint8"):
        return 1 if dtype_name == "bool" else 255, True
    maximum = values.max()
    if values.min() < (1 - OVERSHOOT) * maximum:
        return None, False
    if dtype_name == "float" and maximum <= OVERSHOOT:
        return 1, not is_integral and _is_multiple(values, 1 / 255)
    if maximum <= 255 * OVERSHOOT:
        is_8_bit = maximum <= 255 if is_integral else maximum > 255 / 2
        return 255 if is_8_bit else None, False
    if is_integral and maximum <= 65535:
        is_expanded = _is_multiple(values, 257) or _is_multiple(values, 256)
        if is_expanded or np.quantile(values, 0.999) > 65535 / 2:
            return 65535, is_expanded
    return None, False


def _is_multiple(values: Array, step: float) -> bool:
    """Return whether all values are multiples of `step`, to float32 rounding near 255 steps."""
    counts = values / step
    errors = abs(counts - counts.round())
    return bool((errors <= 1e-4 * np.minimum(abs(counts), 1)).all())


def _sample_images(images: Sequence[Array], count: int) -> tuple[Array, Array, Array]:
    """Return finite values of the images that are not blank, and each one's minimum and maximum.

    The values are about `count` evenly spaced ones of each image, and its two extremes.
    """
    parts = []
    for shape, group in itertools.groupby(images, np.shape):
        size = math.prod(shape)
        for batch in itertools.batched(group, math.ceil(_MAX_SAMPLED_VALUES / size), strict=False):
            rows = np.array(batch).reshape(len(batch), size)
            columns = rows[:, :: size // count | 1], rows.min(axis=1), rows.max(axis=1)
            values = np.column_stack(columns).astype(np.float64)
            values[abs(values) >= 1e30] = np.nan
            values = values[(abs(values) > 0).any(axis=1)]
            parts.append((values[~np.isnan(values)], np.nanmin(values, 1), np.nanmax(values, 1)))
    values, minima, maxima = map(np.concatenate, zip(*parts, strict=True))
    return values, minima, maxima
