"""Validated batches of images, the input of every estimator."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from .._runtime.arrays import as_native_layout, get_spaced_indices, split_range
from .._runtime.memory import allocate_array, fits_in_memory
from .._runtime.native import core
from .._runtime.threads import resolve_thread_count
from .._runtime.types import Array, Pair, Shape
from .array_source import ArraySource
from .augmentation import ViewPlan
from .decoded_image import BadImageError, DecodedImage
from .inputs import Images, InputLayout, as_source, reject_single_image
from .pixels import resize
from .resolution import ResolutionRange
from .sampling import sample_by_encoding
from .scale_conversion import ScaleConverter, compute_intensity_stats
from .schema import InputSchema, get_column_names, infer_training_shape, is_color_only
from .source_wrappers import CachedSource, MirroredSource
from .sources import ImageSource, compute_batch_size

# The kernels compute in float32, in which sums and differences of such values stay in range.
_MAX_PEAK, _MIN_PEAK = 1e30, 1e-30
_CACHE_BLOCK_VALUES, _DEFAULT_CACHE_BYTES = 1 << 16, 1 << 26
_LARGE_SAMPLE_SIZE = 1024
_KERNEL_DTYPES = {np.dtype(name) for name in ("uint8", "uint16", "float32", "float64")}


@dataclass(frozen=True)
class ImageBatches:
    """A re-iterable sequence of C-contiguous (n, h, w, c) batches of finite images."""

    source: ImageSource
    schema: InputSchema
    n_threads: int
    verbose: bool = False
    scale_converter: ScaleConverter | None = None
    check_size: Callable[[Pair], object] | None = None  # raises for an unsupported size
    is_loaded: bool = False
    allows_sampling: bool = False  # whether filters may be learned from a subsample
    views: ViewPlan | None = None

    @classmethod
    def for_training(
        cls,
        X: Images,
        input_layout: InputLayout,
        any_size: bool = False,
        *,
        uses_scale: bool = True,
        uses_color: bool = True,
        uses_resolution: bool = False,
        max_side: float | None = None,
    ) -> ImageBatches:
        """Infer the input schema from the training images `X`.

        The keyword-only flags say whether the model depends on the intensity scale, on color and on
        resolution. The schema constrains only those that it depends on. The model downscales
        larger images to `max_side`.
        """
        if any_size:
            reject_single_image(X, None)
        source = as_source(X, input_layout)._load_if_small()
        source = source._with_working_side(max_side)
        shape, converter = infer_training_shape(source, input_layout.channel_axis), None
        schema = InputSchema(shape, any_size, column_names=get_column_names(X))
        if uses_scale or uses_color or uses_resolution or not source._is_uniform:
            sample = sample_by_encoding(source, shape)
            images = [image for group in sample.values() for image in group]
            encoding = max(sample, key=lambda encoding: len(sample[encoding]))
            if uses_scale and encoding[0] != "uint8" and len(images) < len(source):
                # Without a fixed range, the statistics must also cover rare classes.
                sample |= sample_by_encoding(source, shape, _LARGE_SAMPLE_SIZE)
            stats = compute_intensity_stats(sample[encoding], encoding)
            converter = ScaleConverter(stats, source, shape, {encoding: 1})
            if uses_scale:
                schema = replace(schema, intensity=stats)
            if uses_color and shape[2] == 3:
                schema = replace(schema, requires_color=is_color_only(source, images))
            if uses_resolution and any_size and not source.keeps_size:
                sizes = [image.shape[:2] for image in images]
                schema = replace(schema, resolution=ResolutionRange.from_sizes(sizes, max_side))
        return cls(
            source,
            schema,
            resolve_thread_count(input_layout.n_threads),
            bool(input_layout.verbose),
            converter,
        )

    @classmethod
    def for_model(cls, X: Images, input_layout: InputLayout, schema: InputSchema) -> ImageBatches:
        """Return batches of `X` that are converted to, and validated against, `schema`."""
        reject_single_image(X, schema.shape)
        source, converter = open_model_input(X, input_layout, schema)
        return cls(
            source,
            schema,
            resolve_thread_count(input_layout.n_threads),
            bool(input_layout.verbose),
            converter,
        )

    @property
    def shape(self) -> Shape:
        return self.schema.shape

    def __len__(self) -> int:
        return len(self.source)

    def select(self, indices: slice | Array) -> ImageBatches:
        views = self.views and self.views.select(indices)
        return replace(self, source=self.source.select(indices), verbose=False, views=views)

    def with_views(self, indices: Array, views: ViewPlan) -> ImageBatches:
        """Return the images at `indices`, changed by `views`."""
        return replace(self, source=self.source.select(indices), is_loaded=False, views=views)

    def for_source(self, source: ImageSource, n_threads: int) -> ImageBatches:
        """Return batches of `source` with the same conversion, and no reference to this source."""
        converter = self.scale_converter and self.scale_converter.for_source(source)
        return ImageBatches(source, self.schema, n_threads, False, converter, self.check_size)

    def sample(self, count: int) -> ImageBatches:
        """Select up to `count` evenly spaced images."""
        return self.select(get_spaced_indices(len(self), count))

    def allow_sampling(self) -> ImageBatches:
        return replace(self, allows_sampling=True)

    def with_cache(self, max_bytes: float = _DEFAULT_CACHE_BYTES) -> ImageBatches:
        """Cache the decoded images if all fit in `max_bytes`, for work in several passes."""
        if not self.source.is_slow_to_read:
            return self
        return replace(self, source=CachedSource(self.source, max_bytes))

    def with_mirror_images(self) -> ImageBatches:
        """Return the images followed by their horizontal flips."""
        return replace(self, source=MirroredSource(self.source), is_loaded=False)

    def split(self, size: int) -> Iterator[ImageBatches]:
        """Yield consecutive subsets of `size` images."""
        with tqdm(
            total=len(self), unit=" images", leave=False, disable=not self.verbose
        ) as progress_bar:
            for indices in split_range(len(self), size):
                yield self.select(indices)
                progress_bar.update(indices.stop - indices.start)

    def with_size_check(self, check: Callable[[Pair], object]) -> ImageBatches:
        """If sizes may vary, validate each with `check`, and add the image's name to its error."""
        return replace(self, check_size=check) if self.schema.any_size else self

    def with_fixed_size(self) -> ImageBatches:
        """Require all images to have the size of the first."""
        if not self.schema.any_size:
            return self
        height, width = self._get_target_size(self.source.read(0).shape[:2])
        schema = replace(self.schema, shape=(height, width, self.shape[2]), any_size=False)
        return replace(self, schema=schema)

    def __iter__(self) -> Iterator[Array]:
        return self._iter_with_progress() if self.verbose else self._iter_validated()

    def load_into_memory(self) -> ImageBatches:
        """Load and validate all images once, if they fit in memory, so that `take` is fast."""
        if not fits_in_memory(8 * len(self) * math.prod(self.shape)):
            return self
        return ImageBatches(
            ArraySource(self.to_array()), self.schema, self.n_threads, is_loaded=True
        )

    def take(self, indices: Array) -> Array:
        """Return the images at `indices` as one (n, h, w, c) array."""
        if self.is_loaded and isinstance(self.source, ArraySource):
            return self.source.take(indices)
        return self.select(indices).to_array()

    def compute_channel_moments(self) -> tuple[Array, Array]:
        """Compute each channel's mean and standard deviation, which is 1 if it is constant."""
        width, channels = self.shape[1:]
        origin = np.tile(self.take(np.arange(1))[0, 0, 0], width).astype(np.float64)
        totals = np.zeros((2, width * channels))
        for batch in self:
            pixel_rows = batch.reshape(-1, len(origin))
            for block in split_range(len(pixel_rows), _CACHE_BLOCK_VALUES // len(origin)):
                values = pixel_rows[block] - origin  # avoids catastrophic cancellation
                totals += values.sum(axis=0), np.einsum("ij,ij->j", values, values)
        means, mean_squares = totals.reshape(2, width, -1).mean(axis=1) / (
            len(self) * self.shape[0]
        )
        variances = mean_squares - means**2
        return origin[:channels] + means, np.sqrt(np.where(variances > 0, variances, 1))

    def to_array(self) -> Array:
        """Return all images, which must have the same size, as one (n, h, w, c) array."""
        array, start = None, 0
        for batch in self:
            if len(batch) == len(self):
                return batch
            if array is None:
                array = allocate_array(
                    (len(self), *self.shape), batch.dtype, "resize them or use fewer"
                )
            array = array.astype(np.result_type(array, batch), copy=False)
            array[start : start + len(batch)] = batch
            start += len(batch)
        assert array is not None
        return array

    def _iter_with_progress(self) -> Iterator[Array]:
        with tqdm(total=len(self), unit=" images", leave=False) as progress_bar:
            for batch in self._iter_validated():
                yield batch
                progress_bar.update(len(batch))

    def _iter_validated(self) -> Iterator[Array]:
        start = 0
        for stack in self.source._iter_stacks(self.n_threads):
            if stack.pixels.dtype.kind == "f":
                stack = stack.with_pixels(as_kernel_dtype(stack.pixels))
                check_value_range(stack.pixels, self.source, start, self.n_threads)
            if self.scale_converter:
                stack = stack.with_pixels(
                    self.scale_converter.convert(stack, self._make_name_getter(start))
                )
            for resized_stack in self._match_resolution(stack):
                batch = self._conform_stack(resized_stack, self.source.name(start))
                indices, start = slice(start, start + len(batch)), start + len(batch)
                if self.views:
                    yield from self.views.select(indices).apply(batch, self.n_threads)
                else:
                    yield batch

    def _make_name_getter(self, start: int) -> Callable[[int], str]:
        return lambda offset: self.source.name(start + offset)

    def _get_target_size(self, size: Pair) -> Pair:
        if self.schema.resolution is None or self.source.keeps_size:
            return size
        return self.schema.resolution.get_target_size(size)

    def _match_resolution(self, stack: DecodedImage) -> Iterator[DecodedImage]:
        """Yield `stack` at the training resolution, in smaller batches if it is upscaled."""
        size = self._get_target_size(stack.pixels.shape[1:3])
        if size == stack.pixels.shape[1:3]:
            yield stack
            return
        batch_size = compute_batch_size((*size, self.shape[2]))
        for batch_slice in split_range(len(stack.pixels), batch_size):
            # A bilinear filter blurs the fine detail that whitened filters respond to.
            pixels = stack.pixels[batch_slice]
            yield stack.with_pixels(resize(pixels, size, is_lanczos=True, n_threads=self.n_threads))

    def _conform_stack(self, stack: DecodedImage, name: str) -> Array:
        stack = self.schema.conform_bands(stack)
        self.schema.check_images(stack, name)
        if self.check_size:
            try:
                self.check_size(stack.pixels.shape[1:3])
            except ValueError as error:
                raise BadImageError(f"{name} is too small: {error}") from None
        return as_kernel_dtype(stack.pixels.reshape(*stack.pixels.shape[:3], self.shape[2]))


def open_model_input(
    X: Images, input_layout: InputLayout, schema: InputSchema
) -> tuple[ImageSource, ScaleConverter | None]:
    """Return `X` as a source for a fitted model, and the converter to its intensity scale."""
    schema.check_column_names(X)
    source = as_source(X, input_layout)
    if schema.uses_stored_values:
        source = source._with_stored_values()
    source = source._with_working_side(
        schema.resolution.working_side if schema.resolution else None
    )
    converter = ScaleConverter(schema.intensity, source, schema.shape) if schema.intensity else None
    return source, converter


def as_kernel_dtype(stack: Array) -> Array:
    """Convert `stack` to a contiguous array in a kernel dtype that represents its values."""
    dtype = stack.dtype
    if dtype not in _KERNEL_DTYPES:
        dtype = np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)
    return as_native_layout(stack, dtype)


def check_value_range(stack: Array, source: ImageSource, start: int, n_threads: int) -> None:
    """Raise BadImageError if a float image is not finite, or its magnitude is out of range.

    `stack` holds the images of `source` from index `start`.
    """
    if stack.size == 0:
        return
    peaks = core.compute_peak_magnitudes(
        as_kernel_dtype(stack).reshape(len(stack), 1, -1, 1), n_threads
    )
    is_in_range = (peaks <= _MAX_PEAK) & ((peaks >= _MIN_PEAK) | (peaks == 0))
    if is_in_range.all():
        return
    index = int(is_in_range.argmin())
    name = source.name(start + index)
    if not np.isfinite(peaks[index]):
        raise BadImageError(
            f"{name} contains NaN or infinity; if these are no-data values, mask them with "
            "np.ma.masked_invalid"
        )
    raise BadImageError(
        f"the largest magnitude in {name} is {peaks[index]:.3g}, outside {_MIN_PEAK:g} to "
        f"{_MAX_PEAK:g}; rescale the image, or declare or mask its no-data values"
    )
