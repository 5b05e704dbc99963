"""Readers for every format but TIFF, each through a library that keeps the full bit depth."""

import logging
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader

import imagecodecs
import netpbmfile
import numpy as np
from PIL import Image

from .._images.decoded_image import DecodedImage
from .._images.pillow import (
    convert_pillow_image,
    count_bands,
    parse_exif_orientation,
    read_orientation,
)
from .._images.pixels import (
    cmyk_to_rgb,
    composite_over_white,
    count_channels,
    is_data_band,
    orient_upright,
    to_eight_bits,
)
from .._runtime.memory import check_memory_limit
from .._runtime.types import Array
from .header import Header, get_white_level

CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"  # of JPEG 2000

_PILLOW_FORMATS = ("JPEG", "BMP", "GIF", "WEBP", "TIFF", "JPEG2000", "AVIF")
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_APP1, _JPEG_SCAN, _JPEG_END = 0xE1, b"\xff\xda", b"\xff\xd9"
_JP2_CMYK = b"colr\x01\0\0\0\0\0\x0c"

# libpng logs a warning for every interlaced file, although it decodes the file correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace" not in record.getMessage())


def read_pillow_header(file: BufferedReader, frame_index: int = 0) -> Header:
    image = Image.open(file, formats=_PILLOW_FORMATS)
    image.seek(frame_index)
    pixel_count = image.width * image.height
    return Header(
        pixel_count, count_bands(image), lambda: DecodedImage(convert_pillow_image(image))
    )


def read_jpeg_header(file: BufferedReader) -> Header:
    """Decode with imagecodecs, which is faster; CMYK, XMP and truncated files need Pillow."""
    exif, has_xmp_orientation = b"", False
    for marker, content in _iter_jpeg_segments(file):
        if content.startswith(b"Exif\0"):
            exif = exif or content
        has_xmp_orientation |= marker == _JPEG_APP1 and b"tiff:Orientation" in content
        if marker in _JPEG_FRAME_MARKERS:
            bit_depth, height, width, component_count = struct.unpack_from(">BHHB", content)
            break
    else:
        return read_pillow_header(file)  # Pillow skips stray bytes, or reports the error

    def decode() -> DecodedImage:
        file.seek(0)
        data = file.read()
        is_plain = (
            component_count in (1, 3) and data.endswith(_JPEG_END) and not has_xmp_orientation
        )
        if bit_depth == 8 and not is_plain:
            return read_pillow_header(file).decode()
        if not is_plain and _JPEG_END not in data[data.rfind(_JPEG_SCAN) :]:
            raise ValueError("it is truncated")
        pixels = imagecodecs.jpeg8_decode(data)
        return DecodedImage(
            orient_upright(pixels, exif and parse_exif_orientation(exif)),
            get_white_level(bit_depth),
        )

    def decode_reduced(reduction: int) -> DecodedImage:
        file.seek(0)
        image = Image.open(file, formats=["JPEG"])
        image.draft(None, (max(1, width // reduction), max(1, height // reduction)))
        return DecodedImage(convert_pillow_image(image))

    band_count = min(component_count, 3)
    return Header(height * width, band_count, decode, decode_reduced if bit_depth == 8 else None)


def _iter_jpeg_segments(file: BufferedReader) -> Iterator[tuple[int, bytes]]:
    file.seek(2)
    while len(start := file.read(4)) == 4 and start[0] == 0xFF and 0xC0 <= start[1] < 0xFF:
        yield start[1], file.read(max(0, int.from_bytes(start[2:]) - 2))


def read_png_header(file: BufferedReader) -> Header:
    width, height, _, color_type = struct.unpack_from(">IIBB", file.peek(26), 16)

    def decode() -> DecodedImage:
        data = file.read()
        chunks = list(_iter_png_chunks(data))
        # The metadata chunks are dropped, so that an error in them cannot stop the decoder.
        pixel_chunks = [chunk for type_code, chunk in chunks if type_code in _PNG_PIXEL_CHUNKS]
        pixels = imagecodecs.png_decode(b"".join([data[:8], *pixel_chunks, _PNG_END]))
        if count_channels(pixels) in (2, 4):  # in a PNG, that is always alpha
            pixels = composite_over_white(pixels)
        return DecodedImage(orient_upright(pixels, _read_png_orientation(file, chunks)))

    return Header(height * width, 3 if color_type & 2 else 1, decode)


def _iter_png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type of each chunk and its bytes, including the length and the checksum."""
    start = 8
    while start + 8 <= len(data) and data[start + 4 : start + 8] != b"IEND":
        end = start + 12 + int.from_bytes(data[start : start + 4])
        yield data[start + 4 : start + 8], data[start:end]
        start = end


def _read_png_orientation(file: BufferedReader, chunks: list[tuple[bytes, bytes]]) -> object:
    for type_code, chunk in chunks:
        if type_code == b"eXIf":
            return parse_exif_orientation(chunk[8:-4])
    if any(chunk.startswith((b"Raw profile type exif", b"XML:"), 8) for _, chunk in chunks):
        with suppress(Exception):  # Pillow rejects long or malformed text chunks
            return read_orientation(Image.open(file, formats=["PNG"]))
    return None


def read_jpeg2000_header(file: BufferedReader) -> Header:
    data = file.read()
    start = data.index(CODESTREAM_SIGNATURE)
    right, bottom, left, top, count = struct.unpack_from(">4I16xH", data, start + 8)
    components = list(struct.iter_unpack("3B", data[start + 42 : start + 42 + 3 * count]))
    if len(set(components)) > 1 or components[0][1:] != (1, 1):
        if max(depth for depth, *_ in components) > 7:
            raise ValueError("its bands differ in depth or sampling; convert it to TIFF")
        return read_pillow_header(file)  # only Pillow upsamples subsampled chroma
    bit_depth, is_signed = (components[0][0] & 0x7F) + 1, components[0][0] > 0x7F
    boxes, pixel_count = data[:start], (right - left) * (bottom - top)
    alpha, is_premultiplied = _find_jp2_alpha(boxes)
    has_palette = b"pclr" in boxes

    def decode() -> DecodedImage:
        check_memory_limit("it", 8 * pixel_count * count, "cut it into tiles")
        pixels = imagecodecs.jpeg2k_decode(data, planar=False)
        white_level = None if is_signed or has_palette else get_white_level(bit_depth)
        if bit_depth < 8 and not (is_signed or has_palette):
            pixels = to_eight_bits(pixels, 2**bit_depth - 1)
        band = alpha
        if _JP2_CMYK in boxes:
            pixels, band = cmyk_to_rgb(pixels, white_level), alpha and alpha - 1
        if band is not None and not (
            bit_depth > 8 and is_data_band(pixels[..., band], white_level)
        ):
            pixels = composite_over_white(pixels, band, white_level, is_premultiplied)
        return DecodedImage(pixels, white_level)

    is_rgb = has_palette or _JP2_CMYK in boxes
    return Header(pixel_count, 3 if is_rgb else count - (alpha is not None), decode)


def _find_jp2_alpha(boxes: bytes) -> tuple[int | None, bool]:
    """Return the index of the opacity channel, if any, and whether it is premultiplied."""
    definitions = boxes.partition(b"cdef")[2]
    for index in range(int.from_bytes(definitions[:2])):
        band, type_code = struct.unpack_from(">HH", definitions, 2 + 6 * index)
        if type_code in (1, 2):
            return band, type_code == 2
    return None, False


def read_avif_header(file: BufferedReader) -> Header:
    """Decode 8-bit files with Pillow, and 10-bit or 12-bit files with imagecodecs."""
    data = file.read()
    if b"av1C" not in data:
        raise ValueError("HEIC and related formats are not decoded; convert it to JPEG or PNG")
    flags = data[data.index(b"av1C") + 6]
    is_high_bit_depth, is_twelve_bit, is_gray = flags & 0x40, flags & 0x20, flags & 0x10
    if not is_high_bit_depth:
        return read_pillow_header(file)
    image, white_level = Image.open(file, formats=["AVIF"]), 4095 if is_twelve_bit else 1023

    def decode() -> DecodedImage:
        pixels = imagecodecs.avif_decode(data, index=0, numthreads=1)
        if count_channels(pixels) in (2, 4):  # in an AVIF, the extra band is always alpha
            pixels = composite_over_white(pixels, white_level=white_level)
        return DecodedImage(orient_upright(pixels, read_orientation(image)), white_level)

    return Header(image.width * image.height, 1 if is_gray else 3, decode)


def read_netpbm_header(file: BufferedReader) -> Header:
    image = netpbmfile.NetpbmFile(file)
    has_alpha = "_ALPHA" in image.tupltype

    def decode() -> DecodedImage:
        frames = image.asarray().reshape(-1, image.height, image.width, image.depth)
        pixels: Array = frames[0].astype(frames.dtype.newbyteorder("="))
        white_level = None
        if pixels.dtype.kind == "f":
            pixels = pixels[::-1]  # PFM stores the bottom row first
        elif image.magicnumber in ("P1", "P4"):
            pixels = to_eight_bits(np.logical_not(pixels), 1)
        elif image.maxval < 255:
            pixels = to_eight_bits(pixels, image.maxval)
        elif image.maxval not in (255, 65535):
            white_level = image.maxval
        if has_alpha:
            pixels = composite_over_white(pixels, white_level=white_level)
        return DecodedImage(
            orient_upright(pixels[..., 0] if image.depth == 1 else pixels, None), white_level
        )

    return Header(image.width * image.height, image.depth - has_alpha, decode)
