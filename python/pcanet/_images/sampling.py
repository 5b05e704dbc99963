"""A sample of the images of a source, from which its schema is derived or checked."""

import math
from collections import defaultdict
from collections.abc import Iterator

from .._runtime.arrays import get_spaced_indices
from .._runtime.types import Array, Shape
from .decoded_image import BadImageError, DecodedImage
from .intensity import get_dtype_name
from .sources import ImageSource

type Encoding = tuple[str, float | None]  # the dtype name and the declared white level

DEFAULT_SAMPLE_SIZE = 32
_MIN_SAMPLE_SIZE, _MAX_SAMPLED_VALUES = 4, 1 << 25


def get_encoding(images: DecodedImage) -> Encoding:
    return get_dtype_name(images.pixels), images.white_level


def sample_by_encoding(
    source: ImageSource, shape: Shape, max_count: int = DEFAULT_SAMPLE_SIZE
) -> dict[Encoding, list[Array]]:
    """Read evenly spaced images of about `shape`, in bounded memory, and group them."""
    count = min(max_count, max(_MIN_SAMPLE_SIZE, _MAX_SAMPLED_VALUES // math.prod(shape)))
    images: dict[Encoding, list[Array]] = defaultdict(list)
    for stack in _iter_readable(source.select(get_spaced_indices(len(source), count))):
        images[get_encoding(stack)].extend(stack.pixels)
    return images


def _iter_readable(source: ImageSource) -> Iterator[DecodedImage]:
    if source._is_uniform:
        yield from source._iter_stacks(1)
        return
    for index in range(len(source)):
        try:
            image = source._read_decoded(index)
        except BadImageError:  # The pass that needs the image reports it.
            continue
        yield image.with_pixels(image.pixels[None])
