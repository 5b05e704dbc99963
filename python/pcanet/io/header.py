"""The result of parsing the header of an image file."""

from collections.abc import Callable
from typing import NamedTuple

from .._images.decoded_image import DecodedImage


class Header(NamedTuple):
    """The size of an image, and the function that decodes it while its file is open."""

    pixel_count: int
    band_count: int  # without alpha
    decode: Callable[[], DecodedImage]
    decode_reduced: Callable[[int], DecodedImage] | None = None  # at 1/2, 1/4 or 1/8 of the size


def get_white_level(bit_depth: int) -> int | None:
    """Return the maximum value of a bit depth, or None if the dtype implies it."""
    return None if bit_depth <= 8 or bit_depth in (16, 32, 64) else 2**bit_depth - 1
