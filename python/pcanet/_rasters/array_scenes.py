"""Files as scenes whose pixels are in an array: decoded whole, or memory-mapped."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._images.decoded_image import DecodedImage
from .._images.scenes import ArrayScene, Scene, Window
from .._runtime.arrays import as_real_array
from .._runtime.types import Array


class DecodedScene(ArrayScene):
    """An image file that was decoded whole."""

    def __init__(self, decoded_image: DecodedImage, path: Path) -> None:
        super().__init__(decoded_image.pixels, str(path), is_picture=True)
        self.white_level, self._files = decoded_image.white_level, [str(path.absolute())]


class MemoryMappedScene(Scene):
    """An uncompressed array in a file. The file is mapped only during a read."""

    def __init__(self, path: Path, values: np.memmap, pixels: Array) -> None:
        """`pixels` is an (h, w, c) view of `values`. Only its position in the file is kept."""
        self._path, self._dtype, self._strides = path.absolute(), pixels.dtype, pixels.strides
        self._offset = values.offset + pixels.ctypes.data - values.ctypes.data
        self._length = (
            1 + int(np.dot(np.subtract(pixels.shape, 1), pixels.strides)) // pixels.itemsize
        )
        self.name, self.shape, self._files = str(path), pixels.shape, [str(self._path)]

    def read(self, window: Window) -> Array:
        values = np.memmap(self._path, self._dtype, "r", self._offset, self._length)
        pixels = as_strided(values, self.shape, self._strides, writeable=False)
        return np.array(pixels[*window], self._dtype.newbyteorder("="), order="C")


def open_npy_scene(path: Path) -> Scene:
    values = np.load(path, mmap_mode="r")
    scene = ArrayScene(as_real_array(str(path), values), str(path))
    return MemoryMappedScene(path, values, scene.read(Window.whole(scene.shape)))
