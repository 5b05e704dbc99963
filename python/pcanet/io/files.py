"""Image sources that decode one file per image."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from .._images.batches import check_value_range
from .._images.decoded_image import BadImageError
from .._images.sources import ImageSource
from .._runtime.types import Array, PathLike
from .encoded import EncodedSource


class FileSource(EncodedSource):
    """Image files whose `names` are paths relative to `root`."""

    def __init__(self, root: Path, names: Sequence[str], labels: Array | None = None) -> None:
        super().__init__(np.array(names, object), labels)
        self._root = os.path.abspath(root)

    def name(self, index: int) -> str:
        return str(self._keys[index])

    def _get_paths_from(self, directory: PathLike) -> list[str]:
        """Return paths relative to `directory` for the files below it, and else absolute ones."""
        prefix = os.path.join(os.path.abspath(directory), "")
        return [self._get_file(index).removeprefix(prefix) for index in range(len(self))]

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from map(self._get_file, range(len(self)))

    def _iter_stored_fingerprint(self) -> Iterator[bytes]:
        for index in range(len(self)):
            file_signature = None
            with suppress(OSError):  # A missing file is reported when it is decoded.
                file_stat = os.stat(self._get_file(index))
                file_signature = file_stat.st_size, file_stat.st_mtime_ns
            yield ascii((self._keys[index], file_signature)).encode()

    def _get_file(self, index: int) -> str:
        return os.path.join(self._root, self.name(index))


def validate_images(source: ImageSource) -> None:
    """Decode every image; raise `BadImageError` for one that is corrupt or not finite."""
    for index, image in enumerate(source):
        if image.dtype.kind == "f":
            check_value_range(image[None], source, index, n_threads=1)


def find_valid_images(
    source: ImageSource, process: Callable[[ImageSource], object] = validate_images
) -> tuple[Array, dict[int, str]]:
    """Call `process` on each image; return the valid indices and the error messages by index."""
    errors = {}
    for index in range(len(source)):
        try:
            process(source.select(slice(index, index + 1)))
        except BadImageError as error:
            errors[index] = str(error)
    return np.delete(np.arange(len(source)), list(errors)), errors
