"""The input schema: the properties of the training images that later input must match."""

from dataclasses import dataclass, field

import numpy as np

from .._runtime.checks import check_integer, format_size
from .._runtime.state_validation import validate_state
from .._runtime.types import Array, Shape
from .decoded_image import BadImageError, DecodedImage
from .intensity import IntensityStats
from .pixels import count_channels, to_channels
from .resolution import ResolutionRange
from .sources import ImageSource

_MAX_SIDE = 1 << 28


@dataclass(frozen=True)
class InputSchema:
    """The shape, intensity scale, color and resolution of a model's training images."""

    shape: Shape  # of the first training image
    any_size: bool = False
    # None where the scale does not matter, or is not known.
    intensity: IntensityStats | None = field(default=None, metadata={"key": "levels"})
    requires_color: bool = field(default=False, metadata={"key": "needs_colour"})
    resolution: ResolutionRange | None = None  # None where images keep their size
    column_names: tuple[str, ...] | None = None  # of a data frame of flattened images
    uses_stored_values: bool = False  # whether training ignored a raster's scale and offset

    def __post_init__(self) -> None:
        validate_state(isinstance(self.shape, tuple) and len(self.shape) == 3, "the image shape")
        for side in self.shape:
            check_integer("a side of the images", side, maximum=_MAX_SIDE)
        validate_state(isinstance(self.intensity, IntensityStats | None), "the scale")
        validate_state(isinstance(self.resolution, ResolutionRange | None), "the resolution")

    def check_column_names(self, X: object) -> None:
        """Raise ValueError if the columns of a data frame `X` differ from those in training."""
        names = get_column_names(X)
        if names and self.column_names and names != self.column_names:
            raise ValueError(
                "the columns of X differ from those in training, in their names or their order; "
                f"pass the {len(self.column_names)} columns {self.column_names[0]!r} to "
                f"{self.column_names[-1]!r}, in the training order"
            )

    def conform_bands(self, stack: DecodedImage) -> DecodedImage:
        """Convert grayscale and RGB files to the model's channel count. Arrays are unchanged."""
        if stack.stored_band_count is None or count_channels(stack.pixels[0]) == self.shape[2]:
            return stack
        return stack.with_pixels(
            np.array([to_channels(image, self.shape[2]) for image in stack.pixels])
        )

    def check_images(self, stack: DecodedImage, name: str) -> None:
        """Raise if the channels or size of `stack` do not match. `name` is its first image's."""
        height, width, channels = (*stack.pixels.shape[1:], 1)[:3]
        if channels != self.shape[2]:
            hint = "convert it, or set channel_axis=1 if it is channels-first"
            if stack.stored_band_count is not None:
                hint = "give all files the same bands, omit it with --exclude, or use --grey"
            raise ValueError(
                f"{name} is {height}x{width} with {channels} channels, but the model takes "
                f"{self.shape[2]}; {hint}"
            )
        if self.requires_color and stack.stored_band_count == 1:
            raise BadImageError(
                f"{name} is grayscale, but the model depends on color; pass color images, or train "
                "with --grey (PrepareImages(grey=True)) or with some grayscale images"
            )
        if (height, width) != self.shape[:2] and not self.any_size:
            raise ValueError(
                f"{name} is {height}x{width}, but the model's image size is "
                f"{format_size(self.shape[:2])}; resize the images (--resize, or a PrepareImages "
                "step), or fit a PCANet with a spatial pyramid (--pyramid, or pyramid=(4, 2, 1))"
            )


def get_column_names(X: object) -> tuple[str, ...] | None:
    """Return the column names of a data frame, if all are text."""
    names = tuple(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def infer_training_shape(source: ImageSource, channel_axis: int) -> Shape:
    """Return the first image's shape, with three channels if grayscale and RGB files are mixed."""
    first_image = source._read_decoded(0)
    height, width, channels = (*first_image.pixels.shape, 1)[:3]
    if height * width * channels == 0:
        raise ValueError(f"{source.name(0)} has no pixels: it is {height}x{width}x{channels}")
    looks_channels_first = height < min(width, channels) and channels > (4 if height <= 4 else 16)
    if channel_axis == -1 and looks_channels_first and first_image.stored_band_count is None:
        raise ValueError(
            f"the images would be {height}x{width} with {channels} channels, so they look "
            "channels-first; set channel_axis=1, or channel_axis=3 if the channels are last"
        )
    if channels == first_image.stored_band_count == 1:
        color_index = _find_first_with_bands(source, 3)
        if color_index is not None and source._read_decoded(color_index).stored_band_count == 3:
            channels = count_channels(source.read(color_index))
    return height, width, channels


def is_color_only(source: ImageSource, sample: list[Array]) -> bool:
    """Return whether `sample` contains color and `source` has no grayscale file."""
    has_color = (
        count_channels(image) == 3 and np.any(image[..., 1:] != image[..., :1]) for image in sample
    )
    return any(has_color) and _find_first_with_bands(source, 1) is None


def _find_first_with_bands(source: ImageSource, band_count: int) -> int | None:
    if source._is_uniform:
        return None
    return next(
        (
            index
            for index in range(len(source))
            if source._get_stored_band_count(index) == band_count
        ),
        None,
    )
