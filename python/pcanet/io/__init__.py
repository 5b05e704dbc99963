"""Image input: single files, and lazy sources that every estimator accepts."""

from .._images.decoded_image import BadImageError
from .._images.sources import ImageSource
from .decode import read_image
from .opening import open_images

__all__ = ["BadImageError", "ImageSource", "open_images", "read_image"]
