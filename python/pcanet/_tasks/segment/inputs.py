"""Validation and conversion of the scenes and the labels that a pixel model is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._images.intensity import IntensityStats, ScaleError, resolve_scale_factor
from ..._images.scenes import Scene, SceneLike, as_scenes, as_stored_scene
from ..._rasters.bands import BandSchema, convert_channels, require_band_count
from ..._rasters.grids import align_scene
from ..._rasters.labels import LabelScene, as_label_scene
from ..._rasters.screening import mask_fill_values, require_no_empty_band, sample_valid_pixels
from ..._runtime.arrays import get_spaced_indices
from ..._runtime.types import Array

type Scenes = SceneLike | Sequence[SceneLike]

_MAX_SUMMARIZED_SCENES = 8
_MIN_NONZERO_FRACTION = 0.99


class ScaledScene(NamedTuple):
    """A scene with the bands of a model."""

    scene: Scene
    factor: float  # converts its values to the scale of training


class TrainingScenes(NamedTuple):
    scenes: list[ScaledScene]
    schema: BandSchema
    intensity: IntensityStats | None  # None if no sampled window has data


def pair_labels(X: Scenes, y: Scenes | None) -> tuple[list[Scene], list[LabelScene]]:
    """Return the scenes, and the labels of each on its grid."""
    if y is None:
        raise ValueError("this requires y: (h, w) class IDs, with 0 for unlabeled pixels")
    scenes, label_scenes = as_scenes(X, "image"), as_scenes(y, "label array")
    if len(scenes) != len(label_scenes):
        raise ValueError(f"there are {len(scenes)} images, but labels for {len(label_scenes)}")
    layers = []
    for scene, labels in zip(scenes, label_scenes, strict=True):
        source = labels.source if isinstance(labels, LabelScene) else labels
        aligned_scene = align_scene(source, scene)
        layers.append(replace(as_label_scene(labels), source=aligned_scene))
    return scenes, layers


def prepare_training_scenes(scenes: Sequence[Scene]) -> TrainingScenes:
    """Take the bands and the scale from the first scene, and convert all the scenes to them."""
    picture_band_counts = {scene.shape[2] for scene in scenes if scene.is_picture}
    accepts_gray = picture_band_counts == {1, 3}
    first = next((s for s in scenes if s.shape[2] == 3), scenes[0]) if accepts_gray else scenes[0]
    schema = replace(BandSchema.from_scene(first), accepts_gray=accepts_gray)
    matched_scenes = [mask_fill_values(schema.match(scene)) for scene in scenes]
    for scene in matched_scenes:
        require_no_empty_band(scene, schema.is_nonzero)
    samples = [
        sample_valid_pixels(matched_scenes[i])
        for i in get_spaced_indices(len(matched_scenes), _MAX_SUMMARIZED_SCENES)
    ]
    windows = [window for sample in samples for window in sample]
    windows = [window for window in windows if window.dtype == windows[0].dtype]
    if not windows:
        return TrainingScenes([ScaledScene(scene, 1) for scene in matched_scenes], schema, None)
    intensity = IntensityStats.from_images(windows, matched_scenes[0].white_level)
    is_nonzero = (np.concatenate(windows) != 0).mean(axis=0) > _MIN_NONZERO_FRACTION
    schema = replace(schema, is_nonzero=tuple(is_nonzero.tolist()))
    scaled_scenes = [ScaledScene(matched_scenes[0], 1)]
    scaled_scenes += [
        _scale_scene(scene, sample_valid_pixels(scene), intensity) for scene in matched_scenes[1:]
    ]
    return TrainingScenes(scaled_scenes, schema, intensity)


def prepare_scene(
    scene: Scene, schema: BandSchema, intensity: IntensityStats | None
) -> ScaledScene:
    """Convert a scene to the bands and the scale of a model, or raise a ValueError."""
    scene = mask_fill_values(schema.match(scene))
    require_no_empty_band(scene, schema.is_nonzero)
    return _scale_scene(scene, sample_valid_pixels(scene), intensity)


def prepare_scene_without_schema(
    scene: Scene, band_count: int, intensity: IntensityStats | None
) -> ScaledScene:
    """Convert a scene for a model of format version 2, which was trained on stored values."""
    if (stored_scene := as_stored_scene(scene)).shape[2] == band_count:
        scene = stored_scene
    elif scene.is_picture and {scene.shape[2], band_count} == {1, 3}:
        scene = convert_channels(scene, band_count)
    require_band_count(scene, band_count)
    windows = sample_valid_pixels(scene)
    return _scale_scene(scene, [np.concatenate(windows)] if windows else [], intensity)


def _scale_scene(
    scene: Scene, windows: list[Array], training_stats: IntensityStats | None
) -> ScaledScene:
    if training_stats is None or not windows:
        return ScaledScene(scene, 1)
    if windows[0].dtype == np.uint8 and training_stats.dtype_name == "uint8":
        return ScaledScene(scene, 1)
    actual = IntensityStats.from_images(windows, scene.white_level)
    try:
        return ScaledScene(scene, resolve_scale_factor(training_stats, actual))
    except ScaleError as error:
        raise ScaleError(
            f"{scene.name} {error}, and it is not clear how the two scales relate; rescale it, or "
            "declare its scale, offset or no-data value"
        ) from None
