"""Decoded pixels with their metadata, and the error for an invalid image."""

from typing import NamedTuple

from .._runtime.types import Array


class DecodedImage(NamedTuple):
    """One (h, w[, c]) image, or an (n, h, w[, c]) stack of images with the same metadata."""

    pixels: Array
    white_level: float | None = None  # if it is not the dtype's maximum, as in a 12-bit file
    is_white_explicit: bool = False  # whether the user specified the white level
    stored_band_count: int | None = None  # of a file or a Pillow image; None for an array

    def with_pixels(self, pixels: Array) -> DecodedImage:
        """Return `pixels` with the metadata of this image."""
        return DecodedImage(
            pixels, self.white_level, self.is_white_explicit, self.stored_band_count
        )


class BadImageError(OSError, ValueError):
    """Raised for an image that cannot be decoded or used.

    Causes include a corrupt file, NaN or infinite values, and an image that is too small for the
    model. The message names the image. The class derives from both `OSError` and `ValueError`.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet import PCANet
    >>> from pcanet.io import BadImageError
    >>> try:
    ...     PCANet().fit(np.full((2, 16, 16), np.nan))
    ... except BadImageError as error:
    ...     print(str(error).split(";")[0])
    image 0 contains NaN or infinity
    """
