"""Label images: a band of class IDs, an indexed image, or an RGB image with a color per class."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from tifffile import TiffFile

from .._images.decoded_image import DecodedImage
from .._images.pixels import orient_upright, to_channels
from .._images.scenes import (
    Band,
    Color,
    Scene,
    Window,
    apply_mask,
    as_stored_scene,
    list_scene_files,
)
from .._runtime.types import Array
from ..io.decode import TIFF_SIGNATURES, report_decoding_errors
from ..io.tiff import decode_samples, find_alpha_index
from ..io.tiff_layout import find_all_arrays
from .array_scenes import DecodedScene
from .label_values import assign_color_ids, find_background_colors
from .labels import (
    BLACK,
    WHITE,
    LabelScene,
    as_label_scene,
    count_codes,
    is_gray_code,
    unpack_color,
)
from .opening import is_gdal_file, name_pages, open_pages
from .soft_edges import ToVectors, find_interpolated_codes, require_solid_regions
from .views import ConvertedScene
lazy from .gdal_scenes import GdalScene

_PILLOW_SUFFIXES = (".png", ".apng", ".gif", ".bmp", ".webp")
_MIN_INTERPOLATED_VALUES = 4  # in one band; fewer may be thin classes between two others
_MIN_PHOTO_COLORS = 8  # for a background that is an image and not a flat color
_MAX_COMPARED_PIXELS = 1 << 26


class _StoredLabels(NamedTuple):
    """One page of a label image, with its transparent pixels masked."""

    scene: Scene  # values, palette indices or RGB
    palette: Array | None = None  # (entries, 3)
    declares_nodata: bool = False


def open_label_pages(
    path: Path, scenes: list[Scene], known_colors: Mapping[int, Color]
) -> list[LabelScene]:
    """Open each page of a label image. `scenes` are the images that it may be painted over."""
    pages = _open_stored_pages(path)
    name_pages([page.scene for page in pages], path)
    layers = []
    for index, page in enumerate(pages):
        if page.scene.shape[2] in (3, 4):
            scene = scenes[index] if len(scenes) == len(pages) else None
            layers.append(_open_colors(page, scene, known_colors))
        else:
            layers.append(_open_ids(page))
    return layers


def _open_stored_pages(path: Path) -> list[_StoredLabels]:
    if path.is_dir() or path.suffix.lower() == ".npy":
        return [_StoredLabels(scene) for scene in open_pages(path, unnamed_axis_is_stack=True)]
    with report_decoding_errors(path), open(path, "rb") as file:
        if file.peek(2).startswith(b"\xff\xd8"):
            raise ValueError("it is a JPEG, which blurs the classes; save it as PNG")
        if is_gdal_file(path):
            return [_wrap_gdal_scene(scene) for scene in open_pages(path, True)]
        if path.suffix.lower() in _PILLOW_SUFFIXES:
            frames = ImageSequence.Iterator(Image.open(file))
            return [_decode_pillow_image(frame, path) for frame in frames]
        if file.peek(2).startswith(TIFF_SIGNATURES) and (
            pages := _decode_tiff(TiffFile(file), path)
        ):
            return pages
    return [_StoredLabels(scene) for scene in open_pages(path, unnamed_axis_is_stack=True)]


def _wrap_gdal_scene(scene: Scene) -> _StoredLabels:
    if not isinstance(scene, GdalScene):
        return _StoredLabels(scene)
    stored_scene, palette = as_stored_scene(scene), scene.layout.palette
    if palette is None:
        source = scene if scene.layout.bit_depth == 1 else stored_scene
        return _StoredLabels(source, None, scene.declares_nodata)
    masked_scene = ConvertedScene(
        stored_scene, partial(_mask_transparent_entries, palette=palette), [Band()]
    )
    masked_scene.class_names = scene.class_names
    return _StoredLabels(masked_scene, palette[:, :3], scene.declares_nodata)


def _mask_transparent_entries(indices: Array, palette: Array) -> Array:
    return apply_mask(indices, palette[:, 3].take(np.asarray(indices), mode="clip") == 0)


def _decode_pillow_image(image: Image.Image, path: Path) -> _StoredLabels:
    image = ImageOps.exif_transpose(image)
    palette, transparency = None, image.info.get("transparency")
    if image.mode in ("P", "PA"):
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    elif image.mode == "1":
        image = image.convert("L")
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode in ("LA", "PA", "RGBA"):
        pixels = apply_mask(pixels[..., :-1], pixels[..., -1:] == 0)
    elif image.mode == "P" and image.has_transparency_data:
        pixels = apply_mask(pixels, np.asarray(image.convert("RGBA"))[..., 3:] == 0)
    elif transparency is not None:
        pixels = apply_mask(pixels, (pixels == transparency).all(axis=2, keepdims=True))
    declares_nodata = transparency is not None and palette is None
    return _StoredLabels(DecodedScene(DecodedImage(pixels), path), palette, declares_nodata)


def _decode_tiff(tiff: TiffFile, path: Path) -> list[_StoredLabels]:
    """Decode a TIFF whose stored values differ from its pixels; for others, return no pages."""
    arrays = find_all_arrays(tiff, unnamed_axis_is_stack=True)
    first = arrays[0].page
    if (
        first.colormap is None
        and find_alpha_index(first) is None
        and first.bitspersample not in (2, 4)
    ):
        return []
    pages = []
    for array in arrays:
        palette, alpha_index = array.page.colormap, find_alpha_index(array.page)
        if palette is not None:
            palette = (palette >> 8 if palette.max() > 255 else palette).T.astype(np.uint8)
        for samples in decode_samples(array):
            pixels = samples[..., :alpha_index]
            if alpha_index is not None:
                pixels = apply_mask(pixels, samples[..., [alpha_index]] == 0)
            pixels = orient_upright(pixels, array.page.tags.valueof("Orientation"))
            pages.append(_StoredLabels(DecodedScene(DecodedImage(pixels), path), palette))
    return pages


def _open_ids(page: _StoredLabels) -> LabelScene:
    layer, palette = as_label_scene(page.scene), page.palette
    if page.declares_nodata:
        layer = replace(layer, declares_unlabeled=True)
    if palette is None:
        return _remove_soft_edges(layer, lambda codes: codes[:, None].astype(float))
    colors = {
        code: tuple(palette[code].tolist()) for code in layer.class_ids if code < len(palette)
    }
    layer = replace(layer, code_colors=colors)
    return _remove_soft_edges(
        layer, lambda codes: palette.take(codes, 0, mode="clip").astype(float)
    )


def _open_colors(
    page: _StoredLabels, scene: Scene | None, known_colors: Mapping[int, Color]
) -> LabelScene:
    source: Scene = ConvertedScene(
        page.scene, partial(_pack_colors, name=page.scene.name), [Band()]
    )
    if scene is not None:
        source = _mask_scene_background(source, scene)
    counts, has_mask = count_codes(source)
    class_ids, declares_unlabeled = dict.fromkeys(counts, 0), has_mask or page.declares_nodata
    layer = LabelScene(
        source, "colors", counts, class_ids, declares_unlabeled, known_colors=known_colors
    )
    if _has_gray_photo_background(counts):
        layer = _drop_codes(layer, set(filter(is_gray_code, counts)))
        source = ConvertedScene(source, _mask_gray_codes, [Band()])
        layer = replace(layer, source=source, declares_unlabeled=True)
    layer = _remove_soft_edges(layer, _unpack_colors)

    # These IDs are provisional: `resolve_labels` numbers the colors of all the files together.
    if all(map(is_gray_code, layer.class_ids)):
        return replace(layer, class_ids={code: code & 0xFF for code in layer.class_ids})
    backgrounds = [] if layer.declares_unlabeled else find_background_colors(layer.code_counts)[:1]
    codes = [code for code in layer.class_ids if code not in backgrounds]
    class_ids = assign_color_ids(codes, known_colors)
    return replace(
        layer,
        class_ids={code: class_ids[code] if code in codes else 0 for code in layer.class_ids},
        code_colors={code: unpack_color(code) for code in codes},
    )


def _pack_colors(pixels: Array, name: str) -> Array:
    """Convert RGB or RGBA to one band of 0xRRGGBB. A color is no-data if all its components are."""
    values = np.asarray(pixels)
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > 255:
        raise ValueError(f"{name} must have one band of class IDs, or be an 8-bit RGB image")
    red, green, blue = (values[..., [index]].astype(np.int32) for index in range(3))
    is_missing = np.ma.getmaskarray(pixels).all(axis=2, keepdims=True)
    if values.shape[2] == 4:
        is_missing |= values[..., 3:] == 0
    return apply_mask(red << 16 | green << 8 | blue, is_missing)


def _unpack_colors(codes: Array) -> Array:
    return np.asarray((codes[:, None] >> np.array([16, 8, 0]) & 0xFF).astype(float))


def _mask_gray_codes(codes: Array) -> Array:
    return apply_mask(codes, np.asarray(codes) % 0x010101 == 0)


def _mask_scene_background(source: Scene, scene: Scene) -> Scene:
    """Mask the pixels that equal the scene, if the labels were painted over it."""
    is_comparable = scene.shape[:2] == source.shape[:2] and scene.shape[2] in (1, 3)
    if not is_comparable or math.prod(source.shape) > _MAX_COMPARED_PIXELS:
        return source
    window = Window.whole(source.shape)
    pixels = np.asarray(scene.read(window))
    if pixels.dtype not in (np.uint8, np.uint16):
        return source
    pixels = pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)
    codes = source.read(window)
    is_background = np.asarray(codes) == _pack_colors(to_channels(pixels, 3), scene.name)
    if len(np.unique(np.asarray(codes)[is_background])) < _MIN_PHOTO_COLORS:
        return source
    masked_scene = DecodedScene(
        DecodedImage(apply_mask(codes, is_background)), Path(list_scene_files(source)[0])
    )
    masked_scene.name, masked_scene.grid = source.name, source.grid
    return masked_scene


def _has_gray_photo_background(counts: Mapping[int, int]) -> bool:
    """Check for colored labels over a grayscale image, such as an 8-bit export of the scene."""
    gray_counts = {code: count for code, count in counts.items() if is_gray_code(code)}
    return (
        _MIN_PHOTO_COLORS <= len(gray_counts) < len(counts)
        and 2 * max(gray_counts.values()) < sum(gray_counts.values())
        and 2 * (counts.get(BLACK, 0) + counts.get(WHITE, 0)) < sum(gray_counts.values())
    )


def _drop_codes(layer: LabelScene, codes: set[int]) -> LabelScene:
    counts = {code: count for code, count in layer.code_counts.items() if code not in codes}
    class_ids = {code: layer.class_ids[code] for code in counts}
    return replace(layer, code_counts=counts, class_ids=class_ids)


def _remove_soft_edges(layer: LabelScene, to_vectors: ToVectors) -> LabelScene:
    counts = layer.code_counts
    is_color = layer.encoding == "colors" and not all(map(is_gray_code, counts))
    min_count = 1 if is_color else _MIN_INTERPOLATED_VALUES
    edge_codes = find_interpolated_codes(layer.source, counts, to_vectors, min_count)
    if not is_color:
        edge_codes -= {0, 255 if layer.encoding == "ids" else WHITE}
    if not edge_codes:
        return layer
    layer = _drop_codes(layer, edge_codes)
    if layer.class_ids.keys() - {0, 255, WHITE}:  # no class of a binary mask can be lost
        background = None if layer.declares_unlabeled else max(counts, key=counts.__getitem__)
        require_solid_regions(layer.source, edge_codes, background)
    if not is_color:
        message = (
            "a label image has interpolated values at the edges of its regions, which are left "
            "unlabeled; resize label images by nearest neighbor"
        )
        warnings.warn(message, stacklevel=1)
    return layer
