"""Sources that wrap another source, to augment or cache its images during training."""

import numpy as np

from .decoded_image import DecodedImage
from .sources import ImageSource


class MirroredSource(ImageSource):
    """The images of `source`, followed by their horizontal flips."""

    def __init__(self, source: ImageSource) -> None:
        super().__init__(np.arange(2 * len(source)))
        self._source = source
        self.is_slow_to_read, self.keeps_size = source.is_slow_to_read, source.keeps_size

    def name(self, index: int) -> str:
        return self._source.name(self._keys[index] % len(self._source))

    def _load_image(self, index: int) -> DecodedImage:
        is_flipped, original = divmod(int(self._keys[index]), len(self._source))
        decoded_image = self._source._read_decoded(original)
        if is_flipped:
            return decoded_image.with_pixels(decoded_image.pixels[:, ::-1])
        return decoded_image


class CachedSource(ImageSource):
    """The images of `source`, cached as they are read if all fit in `max_bytes`."""

    def __init__(self, source: ImageSource, max_bytes: float) -> None:
        super().__init__(np.arange(len(source)), source._labels_if_valid)
        self._source, self._max_image_bytes = source, max_bytes / len(source)
        self.is_slow_to_read, self.keeps_size = source.is_slow_to_read, source.keeps_size
        self._cache: dict[int, DecodedImage] = {}
        self._band_counts: dict[int, int | None] = {}

    def name(self, index: int) -> str:
        return self._source.name(self._keys[index])

    def _get_stored_band_count(self, index: int) -> int | None:
        key = int(self._keys[index])
        if key in self._band_counts:
            return self._band_counts[key]
        return self._source._get_stored_band_count(key)

    def _load_image(self, index: int) -> DecodedImage:
        key = int(self._keys[index])
        if key in self._cache:
            return self._cache[key]
        decoded_image = self._source._read_decoded(key)
        self._band_counts[key] = decoded_image.stored_band_count
        if decoded_image.pixels.nbytes <= self._max_image_bytes:
            pixels = decoded_image.pixels.copy()  # A view would pin its base.
            self._cache[key] = decoded_image.with_pixels(pixels)
        return decoded_image
