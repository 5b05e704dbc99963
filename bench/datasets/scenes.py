"""Segmentation data sets, and sparse label masks sampled from their ground truth."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pcanet._images.no_data import fill_no_data
from pcanet.io import ImageSource, open_images, read_image

from ..registry import RunOptions

SCENE_NAMES = ("Landsat", "Ottawa", "Membranes", "Blowholes", "Mosaic")
_MOSAIC_SIZE, _MOSAIC_CELL_SIZE = 600, 120
_MIN_TILE_NUMBER_GAP = 500  # Exposures of one magnetic tile have closer file numbers.
_QUICK_CROP = np.s_[100:228, 100:228]


class LabeledScenes(NamedTuple):
    """Images and their ground-truth masks, which are 0 outside this part of the split."""

    images: list[np.ndarray]
    masks: list[np.ndarray]


def load_scenes(options: RunOptions, name: str, validation: bool = False) -> list[LabeledScenes]:
    """Return the training and test scenes. `validation` takes both from outside the test set."""
    if name == "Landsat":
        directory = options.get_path("landsat")
        bands = [read_image(path) for path in sorted(directory.glob("lsat7_2000_?0.tif"))]
        image = np.ma.dstack(bands).astype(np.float32)
        mask = np.ma.filled(read_image(directory / "strata.tif"), 0).astype(int)
        splits = _split_checkerboard(image, mask * ~image.mask.any(axis=2), 64, validation)
    elif name == "Ottawa":
        before_image, after_image, change = (
            np.atleast_3d(read_image(options.get_path(f"ottawa/ottawa_{suffix}.bmp")))[..., 0]
            for suffix in ("1", "2", "gt")
        )
        splits = _split_checkerboard(
            np.dstack([before_image, after_image]), 1 + (change > 127), 32, validation
        )
    elif name == "Membranes":
        test_indices = range(10, 15) if validation else range(20, 30)
        splits = [_load_membranes(options, indices) for indices in (range(3), test_indices)]
    elif name == "Blowholes":
        splits = [_load_blowholes(options, offset) for offset in ((1, 3) if validation else (0, 2))]
        if options.quick:  # A fixed crop would miss the defect.
            return [LabeledScenes(images[:1], masks[:1]) for images, masks in splits]
    else:
        textures = open_images(options.get_path("kth_tips"))
        splits = [_make_mosaic(textures[i::3], seed=i) for i in (0, 1 if validation else 2)]
    if options.quick:
        return [LabeledScenes([x[0][_QUICK_CROP]], [y[0][_QUICK_CROP]]) for x, y in splits]
    return splits


def fill_scenes(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return (h, w, c) arrays whose no-data pixels are filled as PixelClassifier fills them."""
    return [np.atleast_3d(fill_no_data(image, "the scene")) for image in images]


def concatenate_pixels(masks: Sequence[np.ndarray]) -> np.ndarray:
    """Return the pixels of (h, w) masks of any sizes as one vector."""
    return np.concatenate([np.ravel(mask) for mask in masks])


def sample_pixels(
    masks: Sequence[np.ndarray], count: int, per_class: bool, seed: int
) -> list[np.ndarray]:
    """Return label masks of at most `count` random pixels, in total or per class."""
    rng, true_labels = np.random.default_rng(seed), concatenate_pixels(masks)
    strata = (
        [true_labels == label for label in np.unique(true_labels[true_labels > 0])]
        if per_class
        else [true_labels > 0]
    )
    labels = np.zeros_like(true_labels)
    for stratum in strata:
        indices = rng.permutation(np.flatnonzero(stratum))[:count]
        labels[indices] = true_labels[indices]
    flat_masks = np.split(labels, np.cumsum([mask.size for mask in masks])[:-1])
    return [
        flat_mask.reshape(mask.shape) for flat_mask, mask in zip(flat_masks, masks, strict=True)
    ]


def sample_strokes(masks: Sequence[np.ndarray], count: int, seed: int) -> list[np.ndarray]:
    """Return label masks of `count` 40x3 brush strokes per class, clipped to the class."""
    rng, true_labels = np.random.default_rng(seed), concatenate_pixels(masks)
    label_masks = [np.zeros_like(mask) for mask in masks]
    starts = np.cumsum([0, *(mask.size for mask in masks)])
    for label in np.unique(true_labels[true_labels > 0]):
        for center in rng.choice(np.flatnonzero(true_labels == label), count):
            index = np.searchsorted(starts, center, "right") - 1
            mask = masks[index]
            row, column = np.unravel_index(center - starts[index], mask.shape)
            rows, columns = np.indices(mask.shape, sparse=True)
            rotation = np.exp(2j * np.pi * rng.random())
            offsets = (rows - row + 1j * (columns - column)) * rotation
            in_stroke = (abs(offsets.real) < 20) & (abs(offsets.imag) < 1.5)
            label_masks[index][in_stroke & (mask == label)] = label
    return label_masks


LABEL_SAMPLERS = {
    "300 per class": partial(sample_pixels, count=300, per_class=True),
    "5,000 at random": partial(sample_pixels, count=5000, per_class=False),
    "8 strokes per class": partial(sample_strokes, count=8),
}


def _split_checkerboard(
    image: np.ndarray, mask: np.ndarray, square_size: int, validation: bool
) -> list[LabeledScenes]:
    rows, columns = np.indices(mask.shape) // square_size
    is_train = (rows + columns) % 2 == 0
    regions = [is_train & (rows % 2 == i) for i in (0, 1)] if validation else [is_train, ~is_train]
    return [LabeledScenes([image], [mask * region]) for region in regions]


def _load_membranes(options: RunOptions, indices: range) -> LabeledScenes:
    images, masks = (
        [read_image(options.get_path(f"membrane/{directory}/{index}.png")) for index in indices]
        for directory in ("image", "label")
    )
    return LabeledScenes(images, [1 + (mask < 128) for mask in masks])


def _load_blowholes(options: RunOptions, offset: int) -> LabeledScenes:
    """Load every second exposure of every fourth magnetic tile, from the tile at `offset`."""
    directory = options.get_path("magnetic_tiles/MT_Blowhole/Imgs")
    paths = {int(path.stem.split("_")[-1]): path for path in directory.glob("*.jpg")}
    numbers = np.array(sorted(paths))
    tiles = np.split(numbers, np.flatnonzero(np.diff(numbers) > _MIN_TILE_NUMBER_GAP) + 1)
    selected_paths = [paths[number] for tile in tiles[offset::4] for number in tile[::2]]
    masks = [1 + (read_image(path.with_suffix(".png")) > 127) for path in selected_paths]
    return LabeledScenes([read_image(path) for path in selected_paths], masks)


def _make_mosaic(textures: ImageSource, seed: int) -> LabeledScenes:
    """Fill Voronoi cells with random textures, normalized to one mean and standard deviation."""
    rng, classes = np.random.default_rng(seed), np.unique(textures.labels)
    coordinates = np.moveaxis(np.indices((_MOSAIC_SIZE, _MOSAIC_SIZE)), 0, -1)
    step = _MOSAIC_CELL_SIZE
    grid = coordinates[step // 2 :: step, step // 2 :: step].reshape(-1, 2)
    centers = grid + rng.uniform(-0.3, 0.3, grid.shape) * step
    cells = KDTree(centers).query(coordinates)[1]
    image, mask = np.zeros(cells.shape, np.uint8), np.zeros(cells.shape, int)
    is_middle_scale = np.array(["scale_5" in name for name in textures.names()])
    for cell, class_index in enumerate(rng.permutation(len(centers)) % len(classes)):
        candidates = np.flatnonzero(is_middle_scale & (textures.labels == classes[class_index]))
        texture = np.pad(textures[int(rng.choice(candidates))], (0, _MOSAIC_SIZE), "symmetric")
        rows, columns = np.nonzero(cells == cell)
        values = texture[rows - rows.min(), columns - columns.min()]
        image[rows, columns] = (128 + 32 * (values - values.mean()) / values.std()).clip(0, 255)
        mask[rows, columns] = class_index + 1
    return LabeledScenes([image], [mask])
