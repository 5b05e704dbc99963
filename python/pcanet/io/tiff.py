"""TIFF files without geospatial metadata: the meaning of their samples, as the tags declare it."""

import logging
from dataclasses import dataclass
from io import BufferedReader

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from .._images.decoded_image import DecodedImage
from .._images.pixels import (
    cmyk_to_rgb,
    composite_over_white,
    get_dtype_white_level,
    is_data_band,
    orient_upright,
    to_eight_bits,
)
from .._runtime.memory import check_memory_limit
from .._runtime.types import Array
from .formats import read_pillow_header
from .header import Header, get_white_level
from .tiff_layout import TiffArray, find_first_array, is_microscopy_page

_ALPHA_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_LOG_PHOTOMETRICS = (PHOTOMETRIC.LOGL, PHOTOMETRIC.LOGLUV)
# By number, since tifffile renames them: three CCITT schemes, old JPEG, NeXT, CCITT, ThunderScan.
_LEGACY_COMPRESSIONS = (2, 3, 4, 6, 32766, 32771, 32809)
# ModelTiepoint, ModelTransformation, GeoKeyDirectory, RPCCoefficient, GDAL_METADATA, GDAL_NODATA
_GDAL_TAG_CODES = (33922, 34264, 34735, 50844, 42112, 42113)

# tifffile logs a warning for valid no-data values, although only GDAL interprets that tag here.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def is_gdal_tiff(tiff: TiffFile, has_sidecar: bool) -> bool:
    """Check whether GDAL reads this file: it has geospatial tags, a mask page or a side-car."""
    first = tiff.pages.first
    if any(code in first.tags for code in _GDAL_TAG_CODES):
        return True
    if is_microscopy_page(first) and tiff.pages.is_multipage:
        return False
    if has_sidecar or not tiff.pages.is_multipage:
        return has_sidecar
    # A mask follows the image, possibly after its overviews.
    later_pages = (page.aspage() for page in tiff.pages if page.index > 0)
    next_page = next((page for page in later_pages if not page.is_reduced), None)
    return next_page is not None and next_page.is_mask


def find_single_image(tiff: TiffFile) -> TiffArray:
    """Return the first array of the file, unless it is a stack."""
    array = find_first_array(tiff)
    if array.plane_count > 1:
        raise ValueError(
            f"it holds a stack of images, with the axes {array.axes} and the shape {array.shape}; "
            "save one image a file, or name the axis C if the planes are bands"
        )
    return array


def read_tiff_header(tiff: TiffFile, file: BufferedReader) -> Header:
    array = find_single_image(tiff)
    page, pixel_count = array.page, array.size[0] * array.size[1]
    if _requires_pillow(page):
        return read_pillow_header(file)
    if _requires_libtiff(page):
        band_count = 1 if page.photometric == PHOTOMETRIC.LOGL else 3
    elif page.photometric == PHOTOMETRIC.PALETTE or _is_cmyk(page):
        band_count = 3
    else:
        band_count = array.sample_count - (find_alpha_index(page) is not None)
    return Header(pixel_count, band_count, lambda: decode_planes(array, file)[0])


def decode_planes(array: TiffArray, file: BufferedReader) -> list[DecodedImage]:
    """Decode each plane of `array` to upright grayscale, RGB or multi-band pixels."""
    page = array.page
    if _requires_pillow(page):
        return [read_pillow_header(file, frame.index).decode() for frame in array.pages]
    if _requires_libtiff(page):
        return [_decode_with_libtiff(file, frame.aspage()) for frame in array.pages]
    decoded_images = []
    for samples in decode_samples(array):
        sample_format = SampleFormat.from_page(page, samples)
        pixels = sample_format.interpret(samples)
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        pixels = orient_upright(pixels, page.tags.valueof("Orientation"))
        decoded_images.append(DecodedImage(pixels, sample_format.white_level))
    return decoded_images


def decode_samples(array: TiffArray) -> list[Array]:
    """Decode the (h, w, samples) stored values of each plane."""
    page = array.page
    byte_count = int(np.prod(array.shape)) * np.dtype(page.dtype).itemsize
    check_memory_limit("it", byte_count, "cut it into tiles")
    original_tags = page.photometric, page.extrasamples
    page.photometric, page.extrasamples = get_decoder_tags(page)
    values = array.decode()
    page.photometric, page.extrasamples = original_tags
    return [array.select_plane(values, index) for index in range(array.plane_count)]


def get_decoder_tags(page: TiffPage) -> tuple[int, tuple[int, ...]]:
    """Return the photometric and extra samples for which tifffile decodes JPEG bands unchanged."""
    if page.compression == COMPRESSION.JPEG and page.photometric != PHOTOMETRIC.YCBCR:
        if page.planarconfig == PLANARCONFIG.SEPARATE:
            return PHOTOMETRIC.MINISBLACK, page.extrasamples
        if page.samplesperpixel == 3:
            return PHOTOMETRIC.RGB, ()
    return page.photometric, page.extrasamples


def supports_windows(page: TiffPage) -> bool:
    """Check whether a window of the stored samples gives the same window of the image."""
    is_upright = page.tags.valueof("Orientation") in (None, 1)
    return is_upright and not _requires_pillow(page) and not _requires_libtiff(page)


def find_alpha_index(page: TiffPage) -> int | None:
    for index, sample_type in enumerate(page.extrasamples):
        if sample_type in _ALPHA_TYPES:
            return page.samplesperpixel - len(page.extrasamples) + index
    return None


@dataclass(frozen=True, eq=False)
class SampleFormat:
    """The conversion from the stored samples of a page to pixels."""

    bit_depth: int
    white_level: int | None
    palette: Array | None  # (entries, 3) uint8
    is_cmyk: bool
    inverted_count: int  # the number of leading samples whose minimum is white
    alpha_index: int | None  # negative, since a palette or CMYK changes the leading bands
    is_premultiplied: bool

    @classmethod
    def from_page(cls, page: TiffPage, samples: Array) -> SampleFormat:
        """Read the tags. The (h, w, samples) `samples` show whether an alpha band holds data."""
        if samples.dtype.kind == "c":
            raise ValueError("its values are complex; save their magnitudes")
        bit_depth = page.bitspersample if isinstance(page.bitspersample, int) else 8
        white_level = get_white_level(bit_depth) if samples.dtype.kind == "u" else None
        palette = page.colormap if page.photometric == PHOTOMETRIC.PALETTE else None
        if palette is not None:
            palette = palette >> 8 if palette.max() > 255 else palette  # some writers store 8 bits
            palette, white_level = palette.T.astype(np.uint8), None
        alpha_index = find_alpha_index(page)
        if alpha_index is not None:
            alpha = samples[..., alpha_index]
            is_data = page.is_shaped and is_data_band(alpha, white_level)
            if not is_data and alpha.dtype.kind == "f" and np.nanmax(alpha) == 255:
                white_level = 255
            alpha_index = None if is_data else alpha_index - samples.shape[2]
        is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        return cls(
            bit_depth,
            white_level,
            palette,
            _is_cmyk(page),
            inverted_count=samples.shape[2] - len(page.extrasamples) if is_inverted else 0,
            alpha_index=alpha_index,
            is_premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        )

    def interpret(self, samples: Array) -> Array:
        """Convert (h, w, samples) to (h, w, bands). NaN is masked."""
        pixels = self._convert_colors(samples)
        if self.alpha_index is not None:
            options = self.alpha_index, self.white_level, self.is_premultiplied
            pixels = np.atleast_3d(composite_over_white(pixels, *options))
        if pixels.dtype.kind == "f" and (is_nan := np.isnan(pixels)).any():
            return np.ma.MaskedArray(pixels, is_nan)
        return pixels

    def _convert_colors(self, samples: Array) -> Array:
        if self.palette is not None:
            colors = self.palette[samples[..., 0].astype(np.uint16)]
            return np.dstack([colors, samples[..., 1:].astype(np.uint8)])
        if self.bit_depth < 8:
            samples = to_eight_bits(samples, 2**self.bit_depth - 1)
        if self.is_cmyk:
            return cmyk_to_rgb(samples, self.white_level)
        if self.inverted_count == 0:
            return samples
        pixels, inverted_samples = samples.copy(), samples[..., : self.inverted_count]
        white_level, is_signed = (
            self.white_level or get_dtype_white_level(samples),
            samples.dtype.kind == "i",
        )
        pixels[..., : self.inverted_count] = (
            ~inverted_samples if is_signed else white_level - inverted_samples
        )
        return pixels


def _is_cmyk(page: TiffPage) -> bool:
    ink_count = page.samplesperpixel - len(page.extrasamples)
    return page.photometric == PHOTOMETRIC.SEPARATED and ink_count == 4


def _requires_pillow(page: TiffPage) -> bool:
    """Check for the formats of at most 8 bits that tifffile does not decode or convert to RGB."""
    if page.compression in _LEGACY_COMPRESSIONS or page.photometric == PHOTOMETRIC.CIELAB:
        return True
    is_plain_cmyk = _is_cmyk(page) and page.bitspersample == 8 and not page.extrasamples
    return is_plain_cmyk and page.iccprofile is not None


def _requires_libtiff(page: TiffPage) -> bool:
    """Check for LogLuv, and for YCbCr that no JPEG decoder converts to RGB."""
    is_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3
    return page.photometric in _LOG_PHOTOMETRICS or (is_ycbcr and not is_jpeg)


def _decode_with_libtiff(file: BufferedReader, page: TiffPage) -> DecodedImage:
    file.seek(0)
    if page.photometric in _LOG_PHOTOMETRICS:
        return DecodedImage(imagecodecs.tiff_decode(file.read(), page.index))
    pixels = imagecodecs.tiff_decode(file.read(), page.index, asrgb=True)[..., :3]
    # libtiff applies the flips of an orientation, but not its transposition.
    remaining_orientation = {5: 5, 6: 7, 7: 5, 8: 7}.get(page.tags.valueof("Orientation"))
    return DecodedImage(orient_upright(pixels, remaining_orientation))
