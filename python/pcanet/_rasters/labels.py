"""Label scenes: the codes that a file or an array stores, and the class that each code means."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .._images.scenes import (
    Color,
    Scene,
    Window,
    apply_mask,
    compute_valid_mask,
    list_scene_files,
    split_into_tiles,
)
from .._runtime.types import Array

UNLABELED = -1
TILE_SIZE = 1024
MAX_CLASSES, MAX_CLASS_ID = 255, 65535
BLACK, WHITE = 0x000000, 0xFFFFFF
_MAX_CODES = 1 << 17  # including those of interpolated edges


@dataclass(eq=False)
class LabelScene(Scene):
    """One band of class IDs. Pixels are masked where the source is, or their code has no class."""

    source: Scene  # one band of codes
    encoding: Literal["ids", "colors", "names"]  # a code is an ID, 0xRRGGBB, or a key of `names`
    code_counts: Mapping[int, int]
    class_ids: Mapping[int, int]  # by code
    declares_unlabeled: bool = False  # by no-data, transparency, or the extent of geometries
    code_colors: Mapping[int, Color] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)  # by code
    known_colors: Mapping[int, Color] = field(default_factory=dict)  # by class ID, from the caller
    read_features: Callable[[Window], Array] | None = None

    def __post_init__(self) -> None:
        self.name, self.shape, self.grid = self.source.name, self.source.shape, self.source.grid
        self._files = list_scene_files(self.source)
        pairs = self.class_ids.items()
        self.colours = {
            label: self.code_colors[code] for code, label in pairs if code in self.code_colors
        }
        self.class_names = {label: self.names[code] for code, label in pairs if code in self.names}

    def read(self, window: Window) -> Array:
        labels = self.read_labels(window)[..., None]
        return apply_mask(labels.clip(0), labels == UNLABELED)

    def read_labels(self, window: Window) -> Array:
        """Return the (h, w) int32 class IDs, with UNLABELED for pixels without a class."""
        pixels = self.source.read(window)
        values, is_valid = np.asarray(pixels)[..., 0], compute_valid_mask(pixels)
        codes = np.array(sorted(self.class_ids), np.int64)
        class_ids = np.array([*map(self.class_ids.get, codes.tolist()), UNLABELED], np.int32)
        if values.dtype in (np.uint8, np.uint16):
            table = np.full(np.iinfo(values.dtype).max + 1, UNLABELED, np.int32)
            table[codes] = class_ids[:-1]
            labels = table.take(values)
        else:
            indices = np.searchsorted(codes, values)
            labels = np.where(np.append(codes, 0)[indices] == values, class_ids[indices], UNLABELED)
        return labels if is_valid is None else np.where(is_valid, labels, np.int32(UNLABELED))

    def read_feature_indices(self, window: Window) -> Array | None:
        """Return the (h, w) index of the vector feature at each pixel; None for a label image."""
        return self.read_features(window) if self.read_features else None

    @property
    def is_vector(self) -> bool:
        return self.read_features is not None

    @property
    def labeled_count(self) -> int:
        return sum(self.code_counts[code] for code in self.class_ids)


def as_label_scene(scene: Scene) -> LabelScene:
    """Take the values of a scene as class IDs. A mask declares which pixels are unlabeled."""
    if isinstance(scene, LabelScene):
        return scene
    if scene.shape[2] != 1:
        raise ValueError(
            f"{scene.name} must have one value per pixel, but has {scene.shape[2]}; open an RGB "
            "label image with pcanet.maps.open_marks, and pass those of several images as a list"
        )
    counts, has_mask = count_codes(scene)
    is_boolean = scene.read(Window.whole((1, 1))).dtype == bool
    class_ids = {code: code for code in counts}
    return LabelScene(
        scene, "ids", counts, class_ids, has_mask or is_boolean, names=scene.class_names
    )


def count_codes(scene: Scene) -> tuple[dict[int, int], bool]:
    """Count the valid pixels of each value of a single band, and report whether any is masked."""
    counts, has_mask = Counter[int](), False
    for window in split_into_tiles(scene.shape, TILE_SIZE):
        pixels = scene.read(window)
        has_mask |= bool(np.ma.is_masked(pixels))
        is_valid = compute_valid_mask(pixels)
        values = np.asarray(pixels).ravel() if is_valid is None else np.asarray(pixels)[is_valid]
        codes, tile_counts = np.unique(values, return_counts=True)
        if (is_fractional := codes % 1 != 0).any() or (abs(codes.astype(float)) > 2**62).any():
            value = codes[is_fractional].max() if is_fractional.any() else max(codes, key=abs)
            raise ValueError(
                f"{scene.name} holds {value:g}, but class IDs must be whole numbers from 0 to "
                f"{MAX_CLASS_ID}; declare that value as no-data, or resample by nearest neighbor"
            )
        counts.update(dict(zip(map(int, codes.tolist()), tile_counts.tolist(), strict=True)))
        if len(counts) > _MAX_CODES:
            raise create_class_count_error(scene.name)
    return dict(counts), has_mask


def create_class_count_error(name: str) -> ValueError:
    return ValueError(
        f"{name} has over {MAX_CLASSES} classes; give all pixels of a class one value, or one "
        "flat color"
    )


def pack_color(color: Color) -> int:
    return int.from_bytes(bytes(color))


def unpack_color(code: int) -> Color:
    red, green, blue = code.to_bytes(3)
    return red, green, blue


def format_color(color: Color) -> str:
    return f"#{bytes(color).hex()}"


def is_gray_code(code: int) -> bool:
    return len(set(unpack_color(code))) == 1
