"""The pretrained speed baseline: ResNet-18, quantized to int8 by NNCF and run by OpenVINO."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self

import nncf
import numpy as np
import openvino as ov
from openvino import opset13 as ops
from PIL import Image

from ..measure import time_call
from .resnet import PIXEL_MEANS, PIXEL_STDS, Convolution, build_resnet

N_CALIBRATION_IMAGES = 64


def resize_image(image: np.ndarray | Image.Image, side: int = 224) -> np.ndarray:
    """Return `image` as a (side, side, 3) uint8 array."""
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR))


def read_jpeg(file: Any, side: int = 224) -> np.ndarray:
    """Decode a JPEG path or file at the smallest scale that covers `side`, and resize it."""
    with Image.open(file) as image:
        image.draft("RGB", (side, side))
        return resize_image(image, side)


def build_model(side: int, as_patches: bool = False) -> ov.Model:
    """Return float32 ResNet-18, from (n, side, side, 3) uint8 images to 512 features.

    With `as_patches`, it gives the 3x3 means of the second and third layers, as 384 maps.
    """

    def build_layer(layer: Convolution) -> Callable[[ov.Node], ov.Node]:
        strides, padding = [layer.stride] * 2, [layer.kernel.shape[-1] // 2] * 2
        return lambda x: ops.add(
            ops.convolution(x, layer.kernel, strides, padding, padding, [1, 1]),
            layer.bias[None, :, None, None],
        )

    stem, blocks = build_resnet("ResNet-18", build_layer)
    images = ops.parameter([-1, side, side, 3], np.uint8)
    x = ops.transpose(ops.convert(images, np.float32), np.int64([0, 3, 1, 2]))
    x = ops.subtract(x, PIXEL_MEANS[None, :, None, None])
    x = ops.relu(stem(ops.multiply(x, 1 / PIXEL_STDS[None, :, None, None])))
    x = ops.max_pool(x, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3]).output(0)
    outputs = []
    for (first, second), shortcut in blocks:
        x = ops.relu(ops.add(second(ops.relu(first(x))), shortcut(x) if shortcut else x))
        outputs.append(x)
    if as_patches:
        fine, coarse = (
            ops.avg_pool(outputs[i], [1, 1], [1, 1], [1, 1], [3, 3], False) for i in (3, 5)
        )
        size, axes = np.int64([side // 8] * 2), np.int64([2, 3])
        coarse = ops.interpolate(coarse, size, "nearest", "sizes", axes=axes)
        return ov.Model([ops.concat([fine, coarse], 1)], [images])
    return ov.Model([ops.reduce_mean(x, np.int64([2, 3]))], [images])


def quantize_model(
    training_images: Sequence[Any], side: int = 224, as_patches: bool = False
) -> ov.Model:
    """Calibrate on evenly spaced training images, and check the result against float32."""
    indices = np.linspace(0, len(training_images) - 1, N_CALIBRATION_IMAGES).astype(int)
    images = np.stack([resize_image(training_images[i], side) for i in np.unique(indices)])
    model = build_model(side, as_patches)
    expected = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(images[:4])[0]
    model = nncf.quantize(model, nncf.Dataset(images[:, None]), subset_size=len(images))
    actual = ov.compile_model(model, "CPU")(images[:4])[0]
    correlation = np.corrcoef(actual.ravel(), expected.ravel())[0, 1]
    assert correlation > 0.9, f"int8 and float32 features have a correlation of {correlation}"
    return model


class Int8ResNet:
    """Runs a quantized model on `n_threads` threads, each with its own inference request."""

    def __init__(self, model: ov.Model, n_threads: int, batch_size: int = 1) -> None:
        self._model, self._n_threads, self._batch_size = model, n_threads, batch_size
        _, *image_shape = model.input().partial_shape.get_min_shape()
        static_model = model.clone()
        static_model.reshape([batch_size, *image_shape])
        options = {"INFERENCE_NUM_THREADS": n_threads, "NUM_STREAMS": n_threads}
        self._queue = ov.AsyncInferQueue(ov.compile_model(static_model, "CPU", options))

    def tune(self, images: np.ndarray) -> Self:
        """Return the copy whose batch size is fastest on `images`."""
        candidates = [type(self)(self._model, self._n_threads, size) for size in (1, 4, 8)]
        sample = images[: 8 * self._n_threads]
        return min(
            candidates,
            key=lambda x: min(time_call(partial(x.transform, sample))[1] for _ in range(3)),
        )

    def transform(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Return the features of images that have the model's size."""
        features: dict[int, np.ndarray] = {}

        def store_features(request: ov.InferRequest, key: tuple[int, int]) -> None:
            index, count = key
            features[index] = request.get_output_tensor().data[:count].copy()

        self._queue.set_callback(store_features)
        for index, batch in enumerate(itertools.batched(images, self._batch_size, strict=False)):
            padding = batch[-1:] * (self._batch_size - len(batch))
            self._queue.start_async(np.stack(batch + padding), (index, len(batch)))
        self._queue.wait_all()
        return np.concatenate([features[index] for index in range(len(features))])

    def transform_files(self, paths: Sequence[Path]) -> np.ndarray:
        """Return the features of JPEG files, which are decoded ahead on `n_threads` threads."""
        with ThreadPoolExecutor(self._n_threads) as executor:
            return self.transform(executor.map(read_jpeg, paths, buffersize=4 * self._n_threads))
