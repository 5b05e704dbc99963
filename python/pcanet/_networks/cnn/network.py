"""A CNN's architecture, and its forward and backward passes over one flat parameter array."""

import math
from dataclasses import dataclass

import numpy as np

from ..._base.training import EpochMetrics
from ..._images.batches import ImageBatches
from ..._runtime.memory import allocate_array, check_memory_limit
from ..._runtime.native import core
from ..._runtime.types import Array
from .layers import Layer


@dataclass(frozen=True)
class Architecture:
    layers: list[Layer]
    dense_activation: core.Activation
    pooling: core.Pooling
    loss: core.Loss
    label_smoothing: float

    @property
    def n_parameters(self) -> int:
        return sum(layer.native.n_parameters for layer in self.layers)

    def get_layer_views(self, parameters: Array) -> list[tuple[Array, Array]]:
        """Return views of the weights and the biases of each convolutional or dense layer."""
        views = []
        for layer in self.layers:
            if layer.layer_type == "S":
                continue
            layer_parameters, parameters = np.split(parameters, [layer.native.n_parameters])
            matrix = layer_parameters.reshape(layer.native.fan_in + 1, layer.shape[0])
            input_shape = (-1, layer.window, layer.window) if layer.layer_type == "C" else (-1,)
            weights = matrix[:-1].reshape(*input_shape, layer.shape[0])
            views.append((np.moveaxis(weights, -1, 0), matrix[-1]))
        return views

    def initialize_parameters(self, rng: np.random.Generator) -> Array:
        """Return zero biases and uniform weights of magnitude below 1 / sqrt(fan-in)."""
        parameters = np.zeros(self.n_parameters, np.float32)
        for weights, _ in self.get_layer_views(parameters):
            weights[:] = rng.uniform(-1, 1, weights.shape) / math.sqrt(weights[0].size)
        return parameters


class NativeNetwork:
    """The core's workspace for one architecture and image shape. It is not thread-safe."""

    def __init__(
        self, architecture: Architecture, images: ImageBatches, means: Array, scales: Array
    ) -> None:
        self.architecture = architecture
        n_activations = math.prod(images.shape) + sum(
            math.prod(layer.shape) for layer in architecture.layers
        )
        n_bytes = 4 * core.vector_bytes * n_activations * images.n_threads
        n_bytes += 4 * (5 + images.n_threads) * architecture.n_parameters
        check_memory_limit("this network", n_bytes, "use smaller images or layers, or more pooling")
        self._native = core.Cnn(
            layers=[layer.native for layer in architecture.layers],
            means=means.tolist(),
            scales=scales.tolist(),
            dense_activation=architecture.dense_activation,
            pooling=architecture.pooling,
            loss=architecture.loss,
            label_smoothing=architecture.label_smoothing,
            n_threads=images.n_threads,
        )

    def compute_outputs(self, parameters: Array, images: ImageBatches, layer_index: int) -> Array:
        layers = self.architecture.layers
        outputs, start = allocate_array((len(images), *layers[layer_index].shape), np.float32), 0
        for batch in images:
            flat_outputs = outputs[start : start + len(batch)].reshape(len(batch), -1)
            core.cnn_forward(
                self._native, parameters, batch, layer_index % len(layers), flat_outputs
            )
            start += len(batch)
        return outputs

    def compute_score(self, parameters: Array, images: ImageBatches, labels: Array) -> EpochMetrics:
        metric_sums, start = np.zeros(2), 0
        for batch in images:
            metric_sums += core.cnn_compute_loss(
                self._native, parameters, batch, labels[start:][: len(batch)]
            )
            start += len(batch)
        return EpochMetrics(*metric_sums / len(images))

    def compute_gradient(
        self, parameters: Array, batch: Array, labels: Array, seed: int, out: Array
    ) -> tuple[float, int]:
        """Write the gradient of the mean loss to `out`.

        Return the summed loss and the number of correct predictions.
        """
        return core.cnn_gradient(self._native, parameters, batch, labels, seed, out)
