"""Resizing and grayscale conversion, as a transformer that is saved with a model."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._base.estimator import ImageEstimator, NonTabularTransformer
from .._images.batches import ImageBatches, as_kernel_dtype, check_value_range, open_model_input
from .._images.decoded_image import DecodedImage
from .._images.inputs import Images, reject_single_image
from .._images.intensity import ScaleError
from .._images.items import is_dataset, is_stream
from .._images.pixels import resize, to_channels, to_grayscale
from .._images.scale_conversion import ScaleConverter
from .._images.sources import ImageSource
from .._images.streams import iter_chunks
from .._runtime.checks import check_pair
from .._runtime.memory import allocate_array, check_memory_limit
from .._runtime.types import Array, Pair, PairLike


class PrepareImages(NonTabularTransformer, ImageEstimator):
    """Convert images to grayscale and resize them.

    As the first step of a pipeline, it lets a model take images of mixed sizes. Images are also
    converted to the intensity scale of the training images.

    Parameters
    ----------
    size : int or tuple of int, default=None
        The (height, width) of the output; an int is both. Resizing is bilinear with antialiasing,
        as in Pillow, and does not preserve the aspect ratio. None keeps each image's size.
    grey : bool, default=False
        Whether to convert the images to one channel.
    image_shape : tuple of int, default=None
        The (height, width) or (height, width, n_channels) of images that are passed flattened.
    channel_axis : {-1, 1, 3}, default=-1
        The channel axis of 4-D input: 1 for channels-first images.

    Attributes
    ----------
    n_channels_ : int
        The number of channels of the output.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet import PrepareImages
    >>> images = [np.full((20, 30, 3), 200, np.uint8), np.full((25, 18, 3), 90, np.uint8)]
    >>> PrepareImages(size=(12, 16), grey=True).fit_transform(images).shape
    (2, 12, 16)
    """

    _saved_name = "PrepareImages"
    _saved_attributes = ("input_",)

    def __init__(
        self,
        size: PairLike | None = None,
        grey: bool = False,
        *,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
    ) -> None:
        self.size = size
        self.grey = grey
        self.image_shape = image_shape
        self.channel_axis = channel_axis

    def fit(self, X: Images, y: ArrayLike | None = None) -> Self:
        """Record the channel count and the intensity scale of the training images.

        Parameters
        ----------
        X : array-like, list of images or ImageSource
            Images of any real dtype. An array has shape (n_images, height, width) or
            (n_images, height, width, n_channels), or is 2-D with `image_shape`.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        images = ImageBatches.for_training(X, self._input_layout, any_size=True, uses_color=False)
        self.input_ = images.schema
        return self

    @property
    def n_channels_(self) -> int:
        """The number of channels of the output."""
        return 1 if self.grey else self.input_.shape[2]

    def transform(self, X: Images) -> ImageSource | Array | Iterable[Images]:
        """Convert and resize images.

        Parameters
        ----------
        X : array-like, list of images or ImageSource
            Images of any real dtype. An array has shape (n_images, height, width) or
            (n_images, height, width, n_channels), or is 2-D with `image_shape`.

        Returns
        -------
        ndarray, list of ndarray or ImageSource
            A channels-last array of shape (n_images, height, width[, n_channels]), or a list if
            the sizes still differ. uint8 input stays uint8, unless its scale is converted; other
            input is resized in float32. A source or a dataset gives a lazy source, as does a list
            in which grayscale Pillow images become RGB. Any other iterable gives an iterator of
            sources.
        """
        self._check_is_fitted()
        if is_stream(X):
            return map(self.transform, iter_chunks(X, self._input_layout, self.input_.shape))
        reject_single_image(X, (*self.input_.shape[:2], self.n_channels_))
        source, scale_converter = open_model_input(X, self._input_layout, self.input_)
        size = None if self.size is None else check_pair("size", self.size)
        if size:
            n_values = size[0] * size[1] * self.n_channels_
            check_memory_limit("one resized image", 4.0 * n_values, "lower size")
        converter = _ImageConverter(scale_converter, self.n_channels_, self.grey, size)
        if source._is_uniform and not isinstance(X, ImageSource):
            return _concatenate_stacks(
                [converter.convert_stack(stack).pixels for stack in source._iter_stacks(1)], source
            )
        if not (source._is_uniform and converter.is_identity_for(source._read_decoded(0))):
            source = source._map_decoded(converter)
        if is_dataset(X) or self._expands_grayscale_to_rgb(source):
            return source
        images = list(source)
        if len({image.shape for image in images}) > 1:
            return images
        return _concatenate_stacks([image[None] for image in images], source)

    def _expands_grayscale_to_rgb(self, source: ImageSource) -> bool:
        """Return whether a grayscale image becomes RGB, which only a source can record."""
        return self.n_channels_ == 3 and 1 in map(source._get_stored_band_count, range(len(source)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return `input_features` unchanged, since the output is images and has no columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names from the previous step of a pipeline.

        Returns
        -------
        ndarray of shape (n_names,), dtype object
            The same names, or an empty array for None.
        """
        return np.asarray([] if input_features is None else input_features, object)

    def _check_state(self) -> None:
        """Do nothing: the only fitted attribute is `input_`, which the base class validates."""


def _concatenate_stacks(stacks: list[Array], source: ImageSource) -> Array:
    """Concatenate `stacks` in a dtype that the kernels support; raise for non-finite values."""
    shape = sum(map(len, stacks)), *stacks[0].shape[1:]
    dtype = np.result_type(*{stack.dtype for stack in stacks})
    images = allocate_array(shape, dtype, "resize them or use fewer")
    images = as_kernel_dtype(np.concatenate(stacks, out=images))
    if images.dtype.kind == "f":
        check_value_range(images, source, 0, n_threads=1)
    return images


@dataclass(frozen=True)
class _ImageConverter:
    """The picklable conversion of intensity scale, channels and size, in that order."""

    scale_converter: ScaleConverter | None
    n_channels: int
    to_grayscale: bool
    size: Pair | None

    def is_identity_for(self, decoded_image: DecodedImage) -> bool:
        """Return whether all images of this shape and dtype pass unchanged; only uint8 can."""
        if decoded_image.pixels.dtype != np.uint8 or decoded_image.white_level is not None:
            return False
        converted_pixels = self(decoded_image).pixels
        return converted_pixels.shape == decoded_image.pixels.shape and np.may_share_memory(
            converted_pixels, decoded_image.pixels
        )

    def __call__(self, decoded_image: DecodedImage) -> DecodedImage:
        stack = self.convert_stack(decoded_image.with_pixels(decoded_image.pixels[None]))
        return stack.with_pixels(stack.pixels[0])

    def convert_stack(self, stack: DecodedImage) -> DecodedImage:
        pixels, white, is_white_explicit, stored_band_count = stack
        # Resizing changes the dtype and the value range, so the scale is converted first. An
        # ambiguous scale is reported by a later step, if that step depends on the scale.
        if self.scale_converter:
            with suppress(ScaleError):
                pixels = self.scale_converter.convert(stack, get_name=str)
                training_stats = self.scale_converter.trained
                white = training_stats.white_level if training_stats.is_white_exact else None
                is_white_explicit = False
        image_count, height, *row_shape = pixels.shape
        stacked_rows = pixels.reshape(image_count * height, *row_shape)  # one tall image
        if self.to_grayscale:
            stacked_rows, stored_band_count = to_grayscale(stacked_rows), None
        elif stored_band_count is not None:
            stacked_rows = to_channels(stacked_rows, self.n_channels)
            stored_band_count = 1 if self.n_channels == 1 else stored_band_count
        pixels = stacked_rows.reshape(image_count, height, *stacked_rows.shape[1:])
        if self.size:
            pixels = resize(pixels, self.size)
        return DecodedImage(pixels, white, is_white_explicit, stored_band_count)
