"""The pixels of a GDAL dataset, with the masks, palette, scale and offset that it declares."""

from dataclasses import dataclass, replace
from io import BufferedReader
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from .._images.decoded_image import DecodedImage
from .._images.pixels import get_dtype_white_level, is_data_band, to_eight_bits
from .._images.scenes import Band, Window, apply_mask, concatenate_bands
from .._runtime.memory import check_memory_limit
from .._runtime.types import Array
from .gdal import configure_gdal, open_dataset
from .header import Header, get_white_level

_ALPHA_SAMPLE_SIZE = 256
_RGB = {ColorInterp.red, ColorInterp.green, ColorInterp.blue}


@dataclass(frozen=True, eq=False)
class DatasetLayout:
    """The meaning of the bands of a dataset. Band indexes start at 1, as in GDAL."""

    data_indexes: list[int]
    alpha_indexes: list[int]
    masked_indexes: list[int]  # the data bands that have a no-data value or a mask band
    bands: list[Band]
    palette: Array | None  # (entries, 4) uint8 RGBA
    is_rgb: bool
    is_inverted: bool  # whether the minimum is white
    bit_depth: int | None  # if it is less than that of the dtype

    @classmethod
    def from_dataset(cls, dataset: Any) -> DatasetLayout:
        if dataset.count == 0:
            raise ValueError("it has no raster bands")
        if any("complex" in dtype for dtype in dataset.dtypes):
            raise ValueError("its values are complex; save their magnitudes")
        interpretations = dict(zip(dataset.indexes, dataset.colorinterp, strict=True))
        alpha_indexes = [
            index
            for index, interpretation in interpretations.items()
            if interpretation == ColorInterp.alpha and _is_true_alpha(dataset, index)
        ]
        data_indexes = [index for index in interpretations if index not in alpha_indexes]
        mask_flags, unmasked_flags = dataset.mask_flag_enums, {MaskFlags.all_valid, MaskFlags.alpha}
        band_metadata = list(
            zip(dataset.descriptions, dataset.scales, dataset.offsets, strict=True)
        )
        is_unsigned = dataset.dtypes[0].startswith("uint")
        bit_depth = dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS") if is_unsigned else None
        is_inverted = is_unsigned and "MINISWHITE" in dataset.tags(ns="IMAGE_STRUCTURE")
        # GDAL makes up a palette for bilevel and min-is-white files.
        has_palette = interpretations[1] == ColorInterp.palette and len(data_indexes) == 1
        has_palette = has_palette and not is_inverted and bit_depth != "1"
        return cls(
            data_indexes,
            alpha_indexes,
            [index for index in data_indexes if unmasked_flags.isdisjoint(mask_flags[index - 1])],
            [
                Band(band_metadata[index - 1][0], None, *band_metadata[index - 1][1:])
                for index in data_indexes
            ],
            np.array(list(dataset.colormap(1).values()), np.uint8) if has_palette else None,
            is_rgb=is_unsigned and set(interpretations.values()) >= _RGB,
            is_inverted=is_inverted,
            bit_depth=int(bit_depth) if bit_depth else None,
        )

    @property
    def is_scaled(self) -> bool:
        return any((band.scale, band.offset) != (1, 0) for band in self.bands)

    @property
    def band_count(self) -> int:
        """The number of bands that `interpret` returns."""
        return len(self.data_indexes) if self.palette is None else 3

    @property
    def white_level(self) -> int | None:
        if self.bit_depth is None or self.is_scaled or self.palette is not None:
            return None
        return get_white_level(self.bit_depth)

    def read_stored(self, dataset: Any, window: Window) -> Array:
        """Read the (h, w, c) stored values of the data bands, each with its own mask."""
        area = rasterio.windows.Window.from_slices(*window)
        dtypes = {dataset.dtypes[index - 1] for index in self.data_indexes}
        pixels = np.empty((*window.size, len(self.data_indexes)), np.result_type(*dtypes))
        if len(dtypes) == 1:
            dataset.read(self.data_indexes, np.moveaxis(pixels, 2, 0), area)
        else:  # rasterio reads several bands at once only if they have one dtype
            for position, index in enumerate(self.data_indexes):
                pixels[..., position] = dataset.read(index, window=area)
        if not self.masked_indexes and not self.alpha_indexes:
            return pixels

        is_missing = np.zeros((pixels.shape[2], *window.size), bool)
        mask_flags, nodata_values = dataset.mask_flag_enums, dataset.nodatavals
        for index in self.masked_indexes:
            position, nodata = self.data_indexes.index(index), nodata_values[index - 1]
            is_missing[position] = dataset.read_masks(index, window=area) == 0
            if nodata is not None and MaskFlags.nodata not in mask_flags[index - 1]:
                is_missing[position] |= pixels[..., position] == nodata  # a mask band hides it
        for index in self.alpha_indexes:
            is_missing |= dataset.read(index, window=area) == 0
        return apply_mask(pixels, np.moveaxis(is_missing, 0, 2))

    def interpret(self, stored: Array) -> Array:
        """Convert the result of `read_stored` to colors or physical values."""
        pixels, is_missing = np.asarray(stored), np.asarray(np.ma.getmask(stored))
        if self.is_rgb and is_missing.any():
            # As in GDAL's dataset mask, a color is valid if only some components equal no-data.
            is_missing = is_missing.all(axis=2, keepdims=True)
        if self.palette is not None:
            rgba = self.palette.take(pixels[..., 0], axis=0, mode="clip")
            return apply_mask(rgba[..., :3], is_missing | (rgba[..., 3:] == 0))
        maximum = 2**self.bit_depth - 1 if self.bit_depth else int(get_dtype_white_level(pixels))
        if self.is_inverted:
            pixels = maximum - pixels
        if self.is_scaled:
            physical = np.empty(pixels.shape, np.result_type(pixels.dtype, np.float32))
            with np.errstate(over="ignore"):  # no-data values may be near the limits of float32
                for position, band in enumerate(self.bands):
                    physical[..., position] = band.unscale(pixels[..., position])
            pixels = physical
        elif self.bit_depth and self.bit_depth < 8:
            pixels = to_eight_bits(pixels, maximum)
        return apply_mask(pixels, is_missing)


def _is_true_alpha(dataset: Any, index: int) -> bool:
    """GDAL's TIFF writer labels any fourth 8-bit band as alpha by default, even near infrared."""
    if dataset.count == 1:
        return False
    if dataset.driver == "PNG":
        return True
    size = tuple(min(length, _ALPHA_SAMPLE_SIZE) for length in dataset.shape)
    sample = dataset.read(index, out_shape=size)
    return not is_data_band(sample, None, max_opaque_count=np.count_nonzero(sample) / 4)


def read_gdal_header(source: str | BufferedReader, page_count: int, as_stored: bool) -> Header:
    """Read a file through GDAL. The first `page_count` pages of a TIFF become its bands."""
    with configure_gdal():
        # Parsing the coordinate system, which is not needed here, would double the time.
        datasets = [open_dataset(source, GEOREF_SOURCES="PAM")]
        datasets += map(
            open_dataset, datasets[0].subdatasets[1:page_count] if page_count > 1 else ()
        )
        layouts = [DatasetLayout.from_dataset(dataset) for dataset in datasets]
    if as_stored:
        layouts = [replace(layout, bands=[Band()] * len(layout.bands)) for layout in layouts]
    window = Window.whole(datasets[0].shape)
    pixel_count = window.size[0] * window.size[1]
    band_count = sum(layout.band_count for layout in layouts)

    def decode() -> DecodedImage:
        item_size = 4 if layouts[0].is_scaled else np.dtype(datasets[0].dtypes[0]).itemsize
        check_memory_limit("it", pixel_count * band_count * item_size, "cut it into tiles")
        with configure_gdal():
            band_arrays = [
                layout.interpret(layout.read_stored(dataset, window))
                for layout, dataset in zip(layouts, datasets, strict=True)
            ]
        pixels = band_arrays[0] if len(band_arrays) == 1 else concatenate_bands(band_arrays)
        if pixels.dtype.kind == "f":
            pixels = apply_mask(pixels, np.isnan(np.asarray(pixels)))
        return DecodedImage(pixels[..., 0] if band_count == 1 else pixels, layouts[0].white_level)

    return Header(pixel_count, band_count, decode)
