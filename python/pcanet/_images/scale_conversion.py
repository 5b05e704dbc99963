"""Converts the images of one source to the intensity scale of a model's training images."""

from collections.abc import Callable

import numpy as np

from .._runtime.types import Array, Shape
from .decoded_image import DecodedImage
from .intensity import OVERSHOOT, IntensityStats, ScaleError, resolve_scale_factor
from .sampling import DEFAULT_SAMPLE_SIZE, Encoding, get_encoding, sample_by_encoding
from .sources import ImageSource


def compute_intensity_stats(images: list[Array], encoding: Encoding) -> IntensityStats:
    """Summarize a sample. Among floats on another scale, 8-bit data in 0 to 1 is excluded."""
    if encoding == ("float", None) and max(image.max() for image in images) > OVERSHOOT:
        images = [image for image in images if not _is_normalized_8_bit(image)]
    return IntensityStats.from_images(images, declared_white=encoding[1])


class ScaleConverter:
    """Resolves one scale factor for each encoding in a source, and applies it."""

    def __init__(
        self,
        trained: IntensityStats,
        source: ImageSource,
        shape: Shape,
        factors: dict[Encoding, float] | None = None,
    ) -> None:
        self.trained, self._source, self._shape = trained, source, shape
        self._factors = dict(factors or {})
        self._samples: dict[Encoding, IntensityStats] = {}

    def for_source(self, source: ImageSource) -> ScaleConverter:
        """Return a converter that keeps the resolved factors, and samples `source` for others."""
        return ScaleConverter(self.trained, source, self._shape, self._factors)

    def convert(self, stack: DecodedImage, get_name: Callable[[int], str]) -> Array:
        """Return the pixels of `stack` on the training scale. `get_name` names its images."""
        if stack.is_white_explicit and stack.white_level:
            return self._apply_factor(stack.pixels, self.trained.full_scale / stack.white_level)
        encoding = get_encoding(stack)
        if encoding not in self._factors:
            self._factors[encoding] = self._resolve_source_factor(stack, get_name(0))
        factor, pixels = self._factors[encoding], stack.pixels
        if encoding == ("float", None) and self.trained.white_level:
            pixels = self._convert_outliers(pixels, factor, get_name)
        return self._apply_factor(pixels, factor)

    def _apply_factor(self, pixels: Array, factor: float) -> Array:
        return pixels if factor == 1 else self.trained.convert_pixels(pixels, factor)

    def _resolve_source_factor(self, stack: DecodedImage, name: str) -> float:
        if self._matches_training_scale(stack):
            return 1
        encoding = get_encoding(stack)
        if encoding not in self._samples:
            sample = sample_by_encoding(self._source, self._shape).get(encoding)
            images = sample or list(stack.pixels[:DEFAULT_SAMPLE_SIZE])
            self._samples[encoding] = compute_intensity_stats(images, encoding)
        return self._resolve_factor(self._samples[encoding], name)

    def _matches_training_scale(self, stack: DecodedImage) -> bool:
        """Test only the first image of `stack`, which avoids sampling for typical input."""
        trained, (dtype_name, declared_white) = self.trained, get_encoding(stack)
        if dtype_name != trained.dtype_name or declared_white not in (None, trained.white_level):
            return False
        image = stack.pixels[0]
        minimum = float(image.min()) if dtype_name != "uint8" else 0
        has_expected_sign = minimum < 0 if trained.signed_fraction > 0.5 else minimum >= 0
        min_peak = max(trained.darkest_peak / 2, OVERSHOOT if trained.peak > OVERSHOOT else 0)
        is_in_range = min_peak < float(image.max()) <= OVERSHOOT * trained.peak
        return is_in_range and has_expected_sign and minimum >= trained.accepted_range[0]

    def _convert_outliers(
        self, pixels: Array, factor: float, get_name: Callable[[int], str]
    ) -> Array:
        """Rescale float images whose scale differs from the source's, or raise ScaleError."""
        axes = tuple(range(1, pixels.ndim))
        maxima = pixels.max(axis=axes, initial=0)
        corrections = np.ones(len(pixels), pixels.dtype)
        source_white = self.trained.full_scale / factor
        if source_white > OVERSHOOT:
            for index in np.flatnonzero(maxima <= OVERSHOOT).tolist():
                if _is_normalized_8_bit(pixels[index]):
                    corrections[index] = source_white
        if self.trained.is_bounded:
            lower, upper = np.divide(self.trained.accepted_range, factor)
            is_outside = (maxima > upper) | (pixels.min(axis=axes, initial=0) < lower)
            for index in np.flatnonzero(is_outside).tolist():
                stats = IntensityStats.from_images([pixels[index]])
                corrections[index] = self._resolve_factor(stats, get_name(index)) / factor
        if (corrections == 1).all():
            return pixels
        return np.asarray(pixels * np.expand_dims(corrections, axes))

    def _resolve_factor(self, actual: IntensityStats, name: str) -> float:
        try:
            return resolve_scale_factor(self.trained, actual)
        except ScaleError as error:
            raise ScaleError(
                f"{name} {error}. Rescale the images, or state their scale with --white-level N "
                "or open_images(..., white_level=N), where N is the value that corresponds to "
                f"{self.trained.full_scale:g} in training, such as 4095 for 12-bit images"
            ) from None


def _is_normalized_8_bit(image: Array) -> bool:
    """Return whether a float image holds 8-bit data divided by 255."""
    return bool(image.max() <= OVERSHOOT) and IntensityStats.from_images([image]).is_white_exact
