"""Sources of encoded image files: their base class, and files that are held in memory."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from .._images.decoded_image import BadImageError, DecodedImage
from .._images.items import read_encoded_image
from .._images.sources import ImageSource
from .decode import EncodedImage, read_band_count, read_decoded_image


class EncodedSource(ImageSource):
    """A source that decodes one file per image. A subclass locates the files."""

    is_slow_to_read = True

    @abstractmethod
    def _get_file(self, index: int) -> str | EncodedImage:
        """Return the path or the content of the file at `index`."""

    def _get_stored_band_count(self, index: int) -> int | None:
        with suppress(BadImageError):  # The error is raised when the image is decoded.
            return read_band_count(self._get_file(index))
        return None

    def _load_image(self, index: int) -> DecodedImage:
        # A transform may depend on the coordinates of the full image.
        working_side = None if self._transforms or self.keeps_size else self._working_side
        return read_decoded_image(self._get_file(index), self.reads_stored_values, working_side)


class BytesSource(EncodedSource):
    """Image files in memory, such as JPEG bytes from a database."""

    def __init__(self, contents: Sequence[bytes]) -> None:
        super().__init__(np.arange(len(contents)))
        self._contents = contents

    def _iter_stored_fingerprint(self) -> Iterator[bytes]:
        return (self._get_file(index).content for index in range(len(self)))

    def _get_file(self, index: int) -> EncodedImage:
        return EncodedImage(read_encoded_image(self._contents[self._keys[index]]), self.name(index))
