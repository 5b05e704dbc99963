"""A bounded sample of the labeled pixels of some scenes, and their groups for validation."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.ndimage

from ..._base.groups import find_connected_groups, get_group_members
from ..._images.scenes import Window, split_into_tiles
from ..._rasters.labels import TILE_SIZE, UNLABELED, LabelScene
from ..._runtime.types import Array

_MAX_SAMPLES, _MIN_SAMPLES_PER_CLASS = 30_000, 300
_BLOCKS_PER_SIDE = 6
_MIN_DENSE_FRACTION, _MIN_DENSE_REGIONS = 0.5, 8

# A region is a vector feature, or a connected set of pixels of one class, such as a stroke.
LABELED_PIXEL = np.dtype(
    [
        ("scene", np.int32),
        ("label", np.int32),
        ("position", np.int32, 2),
        ("region", np.int64),  # unique within a scene
        ("random_key", np.float32),
    ]
)


def sample_labeled_pixels(layers: Sequence[LabelScene], rng: np.random.Generator) -> Array:
    """Return all labeled pixels, or a uniform sample of them that keeps the rare classes."""
    samples = np.empty(0, LABELED_PIXEL)
    for scene_index, layer in enumerate(layers):
        regions = _RegionLabeler(layer.shape[1])
        for window in split_into_tiles(layer.shape, TILE_SIZE):
            labels = layer.read_labels(window)
            region_ids = layer.read_feature_indices(window)
            if region_ids is None:
                region_ids = regions.label_tile(labels, window)
            tile_samples = _sample_tile(labels, region_ids, rng)
            tile_samples["scene"] = scene_index
            tile_samples["position"] += window.corner
            samples = np.concatenate([samples, tile_samples])
            samples = samples[_select_lowest_keys(samples["label"], samples["random_key"])]
        in_scene = samples["scene"] == scene_index
        samples["region"][in_scene] = regions.merge_regions(samples["region"][in_scene])
    return samples


class _RegionLabeler:
    """Labels the 8-connected regions of each class in tiles that arrive in row-major order."""

    def __init__(self, width: int) -> None:
        # The class and the region of each pixel in the last row of the previous and of the current
        # row of tiles, padded by one pixel, and in the last column of the previous tile.
        self._previous_row, self._current_row = np.full((2, 2, width + 2), UNLABELED, np.int64)
        self._previous_column = np.empty((2, 0), np.int64)
        self._region_count, self._links = 0, list[Array]()

    def label_tile(self, labels: Array, window: Window) -> Array:
        region_ids = np.zeros(labels.shape, np.int64)
        for class_id, box in enumerate(scipy.ndimage.find_objects(labels + 1)):
            if box is not None:
                is_member = labels[box] == class_id
                components, count = scipy.ndimage.label(is_member, np.ones((3, 3)))
                region_ids[box][is_member] = components[is_member] + np.int64(self._region_count)
                self._region_count += count
        start, stop = window.columns.start, window.columns.stop
        if start == 0:
            self._previous_row, self._current_row = self._current_row, self._previous_row
        else:
            self._link_neighbors(labels[:, 0], region_ids[:, 0], self._previous_column)
        self._link_neighbors(labels[0], region_ids[0], self._previous_row[:, start : stop + 2])
        self._current_row[:, start + 1 : stop + 1] = labels[-1], region_ids[-1]
        self._previous_column = np.full((2, len(labels) + 2), UNLABELED, np.int64)
        self._previous_column[:, 1:-1] = labels[:, -1], region_ids[:, -1]
        return region_ids

    def _link_neighbors(self, labels: Array, region_ids: Array, neighbors: Array) -> None:
        for offset in range(3):
            neighbor_labels, neighbor_ids = neighbors[:, offset : offset + len(labels)]
            is_linked = (labels == neighbor_labels) & (labels != UNLABELED)
            if is_linked.any():
                self._links.append(np.stack([region_ids[is_linked], neighbor_ids[is_linked]]))

    def merge_regions(self, region_ids: Array) -> Array:
        """Give one ID to the parts of a region that lie in different tiles."""
        if not self._links:
            return region_ids
        return np.asarray(
            find_connected_groups(self._region_count + 1, *np.hstack(self._links))[region_ids]
        )


def _sample_tile(labels: Array, region_ids: Array, rng: np.random.Generator) -> Array:
    indices = np.flatnonzero(labels != UNLABELED)
    keys = rng.random(len(indices), np.float32)
    selected_indices = _select_lowest_keys(labels.ravel()[indices], keys)
    indices = indices[selected_indices]
    samples = np.zeros(len(indices), LABELED_PIXEL)
    samples["label"], samples["region"] = labels.ravel()[indices], region_ids.ravel()[indices]
    samples["position"] = np.column_stack(np.divmod(indices, labels.shape[1]))
    samples["random_key"] = keys[selected_indices]
    return samples


def _select_lowest_keys(labels: Array, keys: Array) -> Array:
    """Return the indices with the lowest keys, overall and within each class."""
    if len(keys) <= _MAX_SAMPLES:
        return np.arange(len(keys))
    is_selected = keys < np.partition(keys, _MAX_SAMPLES)[_MAX_SAMPLES]
    counts, selected_counts = np.bincount(labels), np.bincount(labels, is_selected)
    for label in np.flatnonzero(selected_counts < np.minimum(counts, _MIN_SAMPLES_PER_CLASS)):
        members = np.flatnonzero(labels == label)
        is_selected[members[keys[members].argsort(kind="stable")[:_MIN_SAMPLES_PER_CLASS]]] = True
    return np.flatnonzero(is_selected)


def assign_validation_groups(samples: Array, layers: Sequence[LabelScene]) -> Array:
    """Group the samples by square blocks of each scene, with each region whole in one block.

    The exception is a dense mask of many regions. There, a region that is larger than a block is
    the background and not a polygon or a stroke, and is divided among the blocks.
    """
    keys = np.empty((len(samples), 3), np.int64)
    for indices in get_group_members(samples["scene"]):
        positions, scene_index = samples["position"][indices], samples["scene"][indices[0]]
        origin = positions.min(axis=0)
        area = math.prod((positions.max(axis=0) - origin + 1).tolist())
        block_size = math.ceil(math.sqrt(area) / _BLOCKS_PER_SIDE)
        region_ids = samples["region"][indices]
        _, first_indices, regions, counts = np.unique_all(region_ids)
        anchors, layer = positions[first_indices][regions], layers[scene_index]
        is_dense = layer.labeled_count > _MIN_DENSE_FRACTION * math.prod(layer.shape)
        if is_dense and len(counts) >= _MIN_DENSE_REGIONS and not layer.is_vector:
            is_large = counts / len(indices) * layer.labeled_count > block_size**2
            anchors = np.where(is_large[regions, None], positions, anchors)
        keys[indices, 0], keys[indices, 1:] = scene_index, (anchors - origin) // block_size
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def group_by_tile(samples: Array, tile_size: int) -> Iterator[Array]:
    """Yield the indices of the samples in each tile of each scene, in row-major order."""
    positions = samples["position"]
    keys = np.column_stack([samples["scene"], positions // tile_size])
    for indices in get_group_members(np.unique(keys, axis=0, return_inverse=True)[1].ravel()):
        yield indices[np.lexsort(positions[indices].T[::-1])]
