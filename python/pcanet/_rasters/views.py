"""Scenes that are computed from other scenes, window by window."""

import copy
import math
from collections.abc import Callable, Sequence

from .._images.scenes import (
    Band,
    Scene,
    Window,
    as_stored_scene,
    concatenate_bands,
    detach_scene,
    list_scene_files,
)
from .._runtime.types import Array
from .grids import align_scene


def get_bands(scene: Scene) -> Sequence[Band]:
    """Return one `Band` for each band, even if the scene declares nothing."""
    return scene.bands or [Band()] * scene.shape[2]


class StackedScene(Scene):
    """The bands of several scenes, on the finest of their grids."""

    def __init__(self, scenes: Sequence[Scene], name: str, bands: Sequence[Band] = ()) -> None:
        georeferenced_scenes = [scene for scene in scenes if scene.grid] or scenes[:1]
        reference = max(georeferenced_scenes, key=lambda scene: math.prod(scene.shape[:2]))
        self._scenes = [align_scene(scene, reference) for scene in scenes]
        self.name, self.grid, self._files = name, reference.grid, list_scene_files(*scenes)
        self.shape = (*reference.shape[:2], sum(scene.shape[2] for scene in scenes))
        self.bands = bands or [band for scene in scenes for band in get_bands(scene)]
        if len({scene.white_level for scene in scenes}) == 1:
            self.white_level = reference.white_level

    def read(self, window: Window) -> Array:
        return concatenate_bands([scene.read(window) for scene in self._scenes])

    def _detach(self, window: Window) -> Scene:
        detached_scene = copy.copy(self)
        detached_scene._scenes = [detach_scene(scene, window) for scene in self._scenes]  # noqa: SLF001
        return detached_scene

    def _as_stored(self) -> Scene:
        return StackedScene([as_stored_scene(scene) for scene in self._scenes], self.name)


class ConvertedScene(Scene):
    """A scene whose windows pass through `convert`, which must be per-pixel and picklable."""

    def __init__(
        self, source: Scene, convert: Callable[[Array], Array], bands: Sequence[Band]
    ) -> None:
        self._source, self._convert, self._files = source, convert, list_scene_files(source)
        self.name, self.grid, self.white_level = source.name, source.grid, source.white_level
        self.shape, self.bands = (*source.shape[:2], len(bands)), bands

    def read(self, window: Window) -> Array:
        return self._convert(self._source.read(window))

    def _detach(self, window: Window) -> Scene:
        return ConvertedScene(detach_scene(self._source, window), self._convert, self.bands)
