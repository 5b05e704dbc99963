"""Conversion of Pillow images to grayscale or RGB arrays."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms

from .._runtime.types import Array
from .pixels import composite_over_white, orient_upright

_HIGH_BIT_DEPTH_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_GRAY_MODES = ("1", "L", "LA", "La", *_HIGH_BIT_DEPTH_MODES)


def count_bands(image: Image.Image) -> int:
    """Return the number of bands after the conversion to an array."""
    return 1 if image.mode in _GRAY_MODES else 3


def read_orientation(image: Image.Image) -> object:
    """Return the EXIF Orientation tag, or None."""
    with suppress(Exception):  # malformed metadata raises many types, and the pixels may be intact
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def parse_exif_orientation(exif: bytes) -> object:
    placeholder = Image.new("L", (1, 1))
    placeholder.info["exif"] = exif
    return read_orientation(placeholder)


def convert_pillow_image(image: Image.Image) -> Array:
    """Convert to an array with the EXIF rotation applied and transparent pixels white."""
    image.load()
    return orient_upright(_convert_colors(image), read_orientation(image))


def _convert_colors(image: Image.Image) -> Array:
    is_gray = image.mode in _GRAY_MODES
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # an invalid profile falls back to the plain conversion
            srgb = ImageCms.createProfile("sRGB")
            profiles = io.BytesIO(profile), srgb
            return np.asarray(ImageCms.profileToProfile(image, *profiles, outputMode="RGB"))
    if image.mode in _HIGH_BIT_DEPTH_MODES:
        pixels = np.asarray(image)
        if "transparency" in image.info:
            return np.where(pixels == image.info["transparency"], 65535, pixels)
        return pixels
    if image.has_transparency_data:
        return composite_over_white(np.asarray(image.convert("LA" if is_gray else "RGBA")))
    mode = "L" if is_gray else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))
