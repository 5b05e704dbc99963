"""The normal images of a training run, at the working size."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm import tqdm

from ..._duplicates.groups import group_duplicate_pairs
from ..._duplicates.matching import find_duplicate_pairs
from ..._duplicates.signatures import Signatures, compute_signatures, concatenate_signatures
from ..._images.batches import ImageBatches
from ..._runtime.types import Array, Pair
from .frames import check_roi_size, measure_exposure, resize_image, resize_roi, select_working_size

_MAX_CACHED_VALUES, _N_SIZE_IMAGES = 80_000_000, 16
# The parts of one variant look like duplicates, and holding them all out would raise the threshold.
# So a larger group than this is split into those images that differ only by noise or compression.
_MAX_GROUP_FRACTION, _COPY_SIMILARITY = 0.1, 1 - 1e-4


class TrainingFrames:
    """The resized training images, and their statistics. Files are cached if they fit."""

    def __init__(
        self, images: ImageBatches, max_side: float | None, roi: Array | None, progress_bar: tqdm
    ) -> None:
        self.images, self.progress_bar = images, progress_bar
        self.size: Pair | None = None
        self.roi = roi
        if max_side:
            sizes = [x.shape[:2] for batch in images.sample(_N_SIZE_IMAGES) for x in batch]
            self.size = select_working_size(np.array(sizes), max_side)
            self.roi = None if roi is None else resize_roi(roi, self.size)
        self._cache: dict[int, Array] = {}
        exposures, signatures, sizes = [], [], []
        for index, image in enumerate(itertools.chain.from_iterable(images)):
            if self.size is None:
                check_roi_size(self.roi, image.shape[:2], images.source.name(index))
            pixels = resize_image(image, self.size)
            if images.source.is_slow_to_read and pixels.size * len(images) <= _MAX_CACHED_VALUES:
                self._cache[index] = pixels.copy()  # A view would pin its batch.
            exposures.append(measure_exposure(pixels if self.size else image, self.roi))
            signatures.append(compute_signatures([pixels[None]]))
            sizes.append(image.shape[:2])
            progress_bar.update()
        self.exposures, self.sizes = np.array(exposures), np.array(sizes)
        self.duplicate_groups = _group_duplicates(concatenate_signatures(signatures))

    def __len__(self) -> int:
        return len(self.images)

    def read_pixels(self, index: int) -> Array:
        if index in self._cache:
            return self._cache[index]
        (batch,) = self.images.select(slice(index, index + 1))
        return resize_image(batch[0], self.size)

    def map_indices[T](self, function: Callable[[int], T], indices: Iterable[int]) -> Iterator[T]:
        """Use one thread for each image, unless the threads share the tiles of an image."""
        n_threads = self.images.n_threads if self.size else 1
        with ThreadPoolExecutor(n_threads) as executor:
            yield from executor.map(function, indices, buffersize=2 * n_threads)


def _group_duplicates(signatures: Signatures) -> Array:
    pairs, strata = find_duplicate_pairs(signatures), np.zeros(len(signatures), np.intp)
    groups = group_duplicate_pairs(pairs, strata, _MAX_GROUP_FRACTION, _COPY_SIMILARITY)
    if 2 * np.bincount(groups).max() <= len(groups):
        return groups
    # In a rigid fixture, even different parts differ only by noise.
    return group_duplicate_pairs(pairs, strata, exact_similarity=1)
