"""Decoding of one image file to an array, by the one reader for its kind of file."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO
from typing import NamedTuple

from PIL import Image, UnidentifiedImageError
from tifffile import TiffFile

from .._images.decoded_image import BadImageError, DecodedImage
from .._images.pixels import count_channels
from .._runtime.types import Array, PathLike
from . import formats
from .header import Header
from .sidecars import has_metadata_sidecar
from .tiff import find_single_image, is_gdal_tiff, read_tiff_header
lazy from .geo import read_gdal_header

MAX_PIXELS = 175_000_000
# The last three cannot be decoded. They are listed so that such files raise and are not skipped.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo", ".png", ".apng", ".bmp", ".gif", ".webp",
    ".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".btf", ".tf8", ".avif", ".avifs",
    ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".pfm", ".jp2", ".jpx", ".jpf", ".j2k", ".j2c", ".jpc",
    ".heic", ".heif", ".jxl",
)  # fmt: skip
TIFF_SIGNATURES = (b"II", b"MM")
_JP2_SIGNATURE = b"\0\0\0\x0cjP  "
_JP2_GEOSPATIAL_BOXES = (bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"), b"gml.data")
_JP2_HEADER_BYTES = 1 << 16


class EncodedImage(NamedTuple):
    """The content of an image file, and its name for error messages."""

    content: bytes
    name: str


def read_image(path: PathLike) -> Array:
    """Read the pixels of an image file, upright and at the file's own bit depth.

    Palette and CMYK images become RGB, and transparent pixels become white. Every band that is
    not alpha is kept. A geospatial raster gives physical values if it declares a scale or an
    offset, and its transparent pixels are no-data.

    Parameters
    ----------
    path : str or path-like
        An image of at most 175 million pixels.

    Returns
    -------
    ndarray or MaskedArray of shape (height, width) or (height, width, bands)
        The array is masked if the image has no-data.

    Raises
    ------
    BadImageError
        If the file cannot be read or decoded.
    """
    return read_decoded_image(path).pixels


def read_decoded_image(
    source: PathLike | EncodedImage, as_stored: bool = False, working_side: float | None = None
) -> DecodedImage:
    """Decode an image, with its white level. `as_stored` ignores a declared scale and offset.

    If the caller will downscale it to `working_side`, a JPEG may be decoded at a reduced size.
    """
    with _open_header(source, as_stored) as header:
        reduction = _select_reduction(header.pixel_count, working_side)
        if reduction > 1 and header.decode_reduced:
            decoded_image = header.decode_reduced(reduction)
        else:
            decoded_image = header.decode()
    return decoded_image._replace(stored_band_count=count_channels(decoded_image.pixels))


def _select_reduction(pixel_count: int, working_side: float | None) -> int:
    """Return the largest divisor of the sides that leaves twice `working_side`."""
    max_reduction = math.sqrt(pixel_count) / (2 * working_side) if working_side else 1
    return next((factor for factor in (8, 4, 2) if factor <= max_reduction), 1)


def read_band_count(source: PathLike | EncodedImage) -> int:
    """Return the number of bands that `read_image` gives, from the header alone."""
    with _open_header(source) as header:
        return header.band_count


def is_geospatial_jp2(file: BufferedReader) -> bool:
    if not file.peek(8).startswith(_JP2_SIGNATURE):
        return False
    header_bytes = file.read(_JP2_HEADER_BYTES)
    file.seek(0)
    return any(box in header_bytes for box in _JP2_GEOSPATIAL_BOXES)


@contextmanager
def report_decoding_errors(path: PathLike) -> Iterator[None]:
    """Re-raise any exception as a `BadImageError` that names `path`."""
    try:
        yield
    except BadImageError:
        raise
    except Image.DecompressionBombError:
        cause = f"it is past the limit of {MAX_PIXELS:,} pixels; cut it into tiles"
        raise BadImageError(f"cannot read {path}: {cause}") from None
    except UnidentifiedImageError:
        raise BadImageError(f"cannot read {path}: it is damaged, or of an unknown format") from None
    except Exception as error:  # decoders raise many exception types on damaged data
        cause = getattr(error, "strerror", None) or str(error)
        raise BadImageError(f"cannot read {path}: {cause}") from error


@contextmanager
def _open_header(source: PathLike | EncodedImage, as_stored: bool = False) -> Iterator[Header]:
    name, path = (source.name, None) if isinstance(source, EncodedImage) else (source, source)
    with report_decoding_errors(name), _open_file(source) as file:
        header = _read_header(file, path, as_stored)
        if header.pixel_count > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield header


def _open_file(source: PathLike | EncodedImage) -> BufferedReader:
    if isinstance(source, EncodedImage):
        return BufferedReader(BytesIO(source.content))
    return open(source, "rb")


def _read_header(file: BufferedReader, path: PathLike | None, as_stored: bool) -> Header:
    signature, page_count = file.peek(8)[:8], 1
    has_sidecar = path is not None and has_metadata_sidecar(path)
    if signature.startswith(TIFF_SIGNATURES):
        tiff = TiffFile(file, name="image.tif" if path is None else None)
        if not is_gdal_tiff(tiff, has_sidecar):
            return read_tiff_header(tiff, file)
        page_count = len(find_single_image(tiff).pages)
    elif not (has_sidecar or is_geospatial_jp2(file)):
        return _select_reader(signature)(file)
    # GDAL finds side-car files only by a path, which must be valid UTF-8.
    name = None if path is None else os.path.abspath(path)
    file.seek(0)
    return read_gdal_header(name if name and name.isprintable() else file, page_count, as_stored)


def _select_reader(signature: bytes) -> Callable[[BufferedReader], Header]:
    if signature.startswith(b"\xff\xd8"):
        return formats.read_jpeg_header
    if signature.startswith(b"\x89PNG"):
        return formats.read_png_header
    if signature.startswith((_JP2_SIGNATURE, formats.CODESTREAM_SIGNATURE)):
        return formats.read_jpeg2000_header
    if signature[4:8] == b"ftyp":
        return formats.read_avif_header
    if signature[:1] == b"P" and signature[1:2] in b"1234567Ff":
        return formats.read_netpbm_header
    return formats.read_pillow_header
