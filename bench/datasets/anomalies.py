"""Data sets for anomaly detection. The even-numbered tiles and strips served to select defaults."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcanet.io import open_images, read_image

from ..registry import RunOptions
from .images import group_exposures, open_directory

MVTEC_CATEGORIES = "bottle", "screw", "tile", "toothbrush"
_MAX_TRAIN_COUNT, _MAX_TEST_COUNT, _PATCH_SIDE = 200, 120, 256


class AnomalySplit(NamedTuple):
    train: Any  # normal images
    test: Any
    is_defective: np.ndarray
    groups: np.ndarray | None = None  # of the training images
    mask_directory: Path | None = None


def load_anomaly_split(options: RunOptions, name: str) -> AnomalySplit:
    if name == "Magnetic tiles":
        return _split_magnetic_tiles(options)
    if name == "AITEX":
        return _split_fabric_patches(options)
    root = options.get_path(f"mvtec/{name}")
    train, test = open_images(root / "train"), open_images(root / "test")
    masks = root / "ground_truth"
    train, test = options.select((train, test), quick=(train[:8], test[::10]))
    return AnomalySplit(train, test, test.labels != "good", None, masks if masks.is_dir() else None)


def _draw_indices(options: RunOptions, is_eligible: Any, count: int) -> np.ndarray:
    order = np.random.default_rng(0).permutation(np.flatnonzero(is_eligible))
    return order[: options.select(count, quick=8)]


def _split_magnetic_tiles(options: RunOptions) -> AnomalySplit:
    images = open_directory(RunOptions(options.data_directory, quick=False), "Magnetic tiles")
    groups, is_normal = group_exposures(images), images.labels == "MT_Free"
    train = _draw_indices(options, is_normal & (groups % 2 == 0), _MAX_TRAIN_COUNT)
    parts = (is_class & (groups % 2 == 1) for is_class in (is_normal, ~is_normal))
    test = np.concatenate([_draw_indices(options, part, _MAX_TEST_COUNT) for part in parts])
    return AnomalySplit(images[train], images[test], ~is_normal[test], groups[train])


def _cut_patches(path: Path) -> list[np.ndarray]:
    strip = read_image(path)
    strip = strip if strip.ndim == 2 else strip[..., 0]
    starts = range(0, strip.shape[1] - _PATCH_SIDE + 1, _PATCH_SIDE)
    return [strip[:_PATCH_SIDE, start : start + _PATCH_SIDE] for start in starts]


def _has_no_margin(patch: np.ndarray) -> bool:
    """The strips begin with a white margin beside the fabric."""
    return bool((patch > 250).mean(axis=0).max() < 0.9)


def _split_fabric_patches(options: RunOptions) -> AnomalySplit:
    """Pool the seven fabrics. A defective strip gives the patch with the most defective pixels."""
    root = options.get_path("aitex")
    strips, normal_sets = sorted(root.glob("NODefect_images/*/*.png")), []
    for paths, count in (strips[::2], _MAX_TRAIN_COUNT), (strips[1::2], _MAX_TEST_COUNT):
        patches = [patch for path in paths for patch in _cut_patches(path)]
        indices = _draw_indices(options, list(map(_has_no_margin, patches)), count)
        normal_sets.append([patches[index] for index in indices])
    fabric_codes, defects = {path.stem[-2:] for path in strips}, []
    for path in sorted(root.glob("Defect_images/*.png"))[1::2]:
        masks = sorted(root.glob(f"Mask_images/{path.stem}_mask*"))
        if masks and path.stem[-2:] in fabric_codes:
            areas = list(map(np.count_nonzero, _cut_patches(masks[0])))
            defects.append(_cut_patches(path)[np.argmax(areas)])
    train, test = normal_sets[0], normal_sets[1] + list(filter(_has_no_margin, defects))
    return AnomalySplit(train, open_images(test), np.arange(len(test)) >= len(normal_sets[1]))
