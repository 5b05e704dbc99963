"""The mapper of a fitted PixelClassifier for one scene, and its confusion matrix on labels."""

from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..._base.confusion import ConfusionMatrix
from ..._base.estimator import with_run_options
from ..._images.scenes import Scene
from ..._rasters.label_values import KnownClasses, resolve_labels
from ..._rasters.labels import UNLABELED
from ..._runtime.checks import check_integer
from ..._runtime.threads import resolve_thread_count
from .inputs import Scenes, pair_labels, prepare_scene, prepare_scene_without_schema
from .mapper import FusedHead, Mapper
from .tiling import Tiler, choose_tile_size

if TYPE_CHECKING:
    from .estimator import PixelClassifier


def create_mapper(model: PixelClassifier, scene: Scene, stores_features: bool = False) -> Mapper:
    """Check `scene` against the model. `stores_features` selects tiles small enough for them."""
    check_is_fitted(model)
    features = model.features_
    if model.band_schema_ is None:
        band_count = len(features.stages.bands.offsets)
        scene, factor = prepare_scene_without_schema(scene, band_count, model.levels_)
    else:
        scene, factor = prepare_scene(scene, model.band_schema_, model.levels_)
    head = model.classifier_
    if model.n_threads is not None:
        head = with_run_options(head, model.n_threads, verbose=False)
    if head is None:
        weights = model.coef_.astype(np.float64) * features.gains
        intercepts = model.intercept_ - (weights * features.centers).sum(axis=1)
        head = FusedHead(np.ascontiguousarray(weights.T, np.float32), intercepts.astype(np.float32))
    is_fused = isinstance(head, FusedHead) and not stores_features
    tile_size = choose_tile_size(
        scene.shape[2], len(model.classes_) if is_fused else features.n_columns
    )
    if model.tile_size is not None:
        tile_size = check_integer("tile_size", model.tile_size, minimum=16)
    tiler = Tiler(features, scene, factor, resolve_thread_count(model.n_threads))
    tile_size += tile_size % 2
    return Mapper(tiler, head, model.classes_, model.nodata_, tile_size, bool(model.verbose))


def compute_confusion(model: PixelClassifier, X: Scenes, y: Scenes) -> ConfusionMatrix:
    """Count the true and predicted classes of the labeled pixels with data, tile by tile."""
    check_is_fitted(model)
    scenes, layers = pair_labels(X, y)
    known_classes = KnownClasses(model.classes_.tolist(), model.colours_, model.class_names_)
    layers = resolve_labels(layers, model.ignore_index, known_classes).layers
    confusion = ConfusionMatrix(np.empty(0, int), np.empty((0, 0), int))
    for scene, layer in zip(scenes, layers, strict=True):
        for tile in create_mapper(model, scene).map_tiles():
            true_labels = layer.read_labels(tile.window)
            if (is_scored := (true_labels != UNLABELED) & (tile.labels != model.nodata_)).any():
                confusion = confusion.merge_counts(
                    ConfusionMatrix.from_labels(true_labels[is_scored], tile.labels[is_scored])
                )
    if len(confusion.classes) == 0:
        raise ValueError("no labeled pixel has data, so there is nothing to score")
    return confusion
