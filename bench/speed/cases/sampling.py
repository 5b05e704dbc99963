"""A test case, and the sampler of its shapes, pixels and labels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter
from sklearn.svm import LinearSVC

from ...datasets.images import crop_photos
from ...measure import OutputCheck


class RejectedSampleError(Exception):
    """The sampled parameters are incompatible, or would need over about 1 GB or 5 s."""


def assume(condition: object) -> None:
    """Reject the sample unless `condition` is true, as Hypothesis's `assume` does."""
    if not condition:
        raise RejectedSampleError


def match_values(actual: Any, expected: Any) -> bool:
    """Return whether 99.9% of the values differ by at most 0.1% of the largest magnitude."""
    actual, expected = np.asarray(actual, np.float32), np.asarray(expected, np.float32)
    return bool(np.mean(abs(actual - expected) > 1e-3 * abs(actual).max()) < 1e-3)


def match_labels(actual: Any, expected: Any) -> bool:
    """Return whether over 98% of the labels are equal."""
    return bool(np.mean(np.ravel(actual) == np.ravel(expected)) > 0.98)


def match_accuracy(true_labels: np.ndarray, actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether the accuracy of `actual` is under 0.3 below that of `expected`."""
    return bool(np.mean(actual == true_labels) > np.mean(expected == true_labels) - 0.3)


@dataclass
class Case:
    description: str
    function: Callable[[], Any]
    baselines: Mapping[str, Callable[[], Any]]
    check: OutputCheck = match_values
    multiply_adds: float = 0


type CaseBuilder = Callable[[Sampler], Case]


@dataclass
class Sampler:
    """Samples a case's inputs. The order of the calls determines the case that a seed gives."""

    rng: np.random.Generator
    n_threads: int
    quick: bool

    def choose(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def sample_int(self, low: int, high: int) -> int:
        """Sample log-uniformly from `low` to `high`, inclusive."""
        high = min(high, 3 * low) if self.quick else high
        return int(np.exp(self.rng.uniform(np.log(low), np.log(high + 1))))

    def sample_shape(self, channels: int | None = None) -> tuple[int, int, int, int]:
        """Sample an (n, c, h, w) shape."""
        height = self.sample_int(8, 4096)
        width = int(np.clip(height * self.rng.uniform(0.6, 1.6), 8, 4096))
        shape = self.choose(1, 7, 100, 100_000), channels or self.choose(1, 3, 4, 13), height, width
        assume(math.prod(shape) < (1e5 if self.quick else 3e7))
        return shape

    def sample_bytes(self, shape: tuple[int, ...], n_levels: int) -> np.ndarray:
        return self.rng.integers(n_levels, size=shape, dtype=np.uint8)

    def sample_noise(self, shape: tuple[int, ...], channels_last: bool = False) -> np.ndarray:
        """Sample smoothed (n, c, h, w) noise of a random dtype."""
        dtype = self.choose("uint8", "uint16", "float32", "float64")
        values = uniform_filter(self.rng.random(shape, np.float32), (1, 1, 2, 2))
        values = np.moveaxis(values, 1, -1) if channels_last else values
        return np.ascontiguousarray(values * {"uint8": 255, "uint16": 65535}.get(dtype, 1), dtype)

    def sample_photos(
        self, max_pixels: float, max_size: int = 256
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample images and labels. A class consists of noisy translations of one photo crop."""
        n_classes, size = self.sample_int(2, 5000), self.sample_int(12, max_size)
        count = n_classes * self.sample_int(2, 2000)
        assume(count >= 8 and count * size**2 < max_pixels)
        crops, labels = crop_photos(n_classes, size + 3), np.arange(count) % n_classes
        crops = crops // 2 + self.sample_bytes(crops.shape, 64)  # Distinguishes crops of the sky.
        corners = zip(labels, *self.rng.integers(4, size=(2, count)), strict=True)
        images = np.stack([crops[label, y : y + size, x : x + size] for label, y, x in corners])
        images += self.sample_bytes(images.shape, 16)
        return self.choose(images, images[..., :1].copy()), labels

    def sample_scene(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sample a scene of vertical stripes, a sparse label mask and the ground truth."""
        size, n_classes = self.sample_int(32, 700), self.sample_int(2, 20)
        true_labels = np.tile(np.arange(size) * n_classes // size + 1, (size, 1))
        scene = self.sample_bytes((size, size, self.choose(1, 3, 6)), 32)
        scene += (true_labels[..., None] * (200 // n_classes)).astype(np.uint8)
        is_labeled = (
            self.rng.random(true_labels.shape) < self.sample_int(300, 5000) / true_labels.size
        )
        return scene, (true_labels * is_labeled).astype(np.uint8), true_labels


def copy_svm_weights(head: Any) -> LinearSVC:
    """Return a LinearSVC with the weights of `head` and the parameters of PCANetClassifier's."""
    svm = LinearSVC(C=10, tol=0.1, dual=True, fit_intercept=False)
    svm.coef_, svm.intercept_, svm.classes_ = head.coef_, head.intercept_, head.classes_
    return svm


def describe_input(x: Any, **parameters: object) -> str:
    return " ".join([f"{x.shape} {x.dtype}", *(f"{k}={value}" for k, value in parameters.items())])
