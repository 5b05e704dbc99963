"""The baseline of anomaly detection: PatchCore (Roth et al., 2022) on int8 ResNet-18."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import openvino as ov
from PIL import Image
from scipy.ndimage import gaussian_filter

from .int8_resnet import quantize_model, resize_image

_SIDE, _PROJECTED_DIMENSION, _MAP_SIGMA = 256, 128, 4


class PatchCore:
    """Scores each patch of the second and third layers by its nearest neighbor in a coreset."""

    def __init__(self, calibration_images: Sequence[Any], n_threads: int) -> None:
        model = quantize_model(calibration_images, _SIDE, as_patches=True)
        model.reshape([1, _SIDE, _SIDE, 3])
        self._network = ov.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": n_threads})

    def fit(self, images: Sequence[np.ndarray], coreset_fraction: float) -> Self:
        """Select the coreset greedily, in a random projection of the patches."""
        patches = np.concatenate([self._extract_patches(image) for image in images])
        shape = patches.shape[1], _PROJECTED_DIMENSION
        points = patches @ np.random.default_rng(0).standard_normal(shape, np.float32)
        half_norms, indices = np.einsum("ij,ij->i", points, points) / 2, [0]
        distances = np.full(len(points), np.inf, np.float32)
        for _ in range(int(coreset_fraction * len(points)) - 1):
            new_distances = half_norms + half_norms[indices[-1]] - points @ points[indices[-1]]
            indices.append(int(np.minimum(distances, new_distances, out=distances).argmax()))
        self.bank = patches[indices]
        self.half_norms = np.einsum("ij,ij->i", self.bank, self.bank) / 2
        return self

    def score_image(self, image: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the anomaly score and the 256x256 map."""
        patches = self._extract_patches(image)
        products = patches @ self.bank.T
        products -= self.half_norms
        squares = np.einsum("ij,ij->i", patches, patches) - 2 * products.max(axis=1)
        distances = np.sqrt(squares.clip(0)).reshape(_SIDE // 8, -1)
        anomaly_map = Image.fromarray(distances).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
        return float(distances.max()), gaussian_filter(np.asarray(anomaly_map), _MAP_SIGMA)

    def _extract_patches(self, image: np.ndarray) -> np.ndarray:
        (maps,) = self._network(resize_image(image, _SIDE)[None])[0]
        return np.ascontiguousarray(maps.reshape(len(maps), -1).T)
