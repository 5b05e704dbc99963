"""The multilayer perceptron that a DBN fine-tunes: its forward and backward passes."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy.special import log_softmax

from ..._base.training import EpochMetrics
from ..._runtime.types import Array
from .matmul import Matmul
from .numerics import apply_sigmoid

# Maps a layer's index and the shape of its input to the dropout mask of that input.
type MaskSampler = Callable[[int, tuple[int, ...]], Array]


def count_parameters(layer_sizes: Sequence[int]) -> int:
    return sum((n_inputs + 1) * n_outputs for n_inputs, n_outputs in pairwise(layer_sizes))


def get_layer_views(layer_sizes: Sequence[int], parameters: Array) -> list[tuple[Array, Array]]:
    """Split `parameters` (..., n_parameters) into views of each layer's weights and biases.

    Their shapes are (..., n_inputs, n_outputs) and (..., 1, n_outputs).
    """
    layers, start = [], 0
    for n_inputs, n_outputs in pairwise(layer_sizes):
        stop = start + (n_inputs + 1) * n_outputs
        matrix = parameters[..., start:stop].reshape(*parameters.shape[:-1], -1, n_outputs)
        layers.append((matrix[..., :-1, :], matrix[..., -1:, :]))
        start = stop
    return layers


class MLP:
    """Fully connected layers with a softmax output, as views of one flat `parameters` array."""

    def __init__(
        self,
        layer_sizes: Sequence[int],
        parameters: Array,
        activation: str,
        matmul: Matmul = np.matmul,
    ) -> None:
        self.layer_sizes, self.parameters, self.activation = layer_sizes, parameters, activation
        self.is_relu, self._matmul = activation == "relu", matmul
        self.layers = get_layer_views(layer_sizes, parameters)

    def standardize_hidden_layers(self, inputs: Array) -> None:
        """Rescale each hidden layer so that its pre-activations have mean 0 and variance 1.

        The directions of the weights are kept. An RBM's biases and scales are fitted to sigmoid
        units, and would leave ReLU units dead.
        """
        for weights, biases in self.layers[:-1]:
            preactivations = self._matmul(inputs, weights)
            means = preactivations.mean(axis=0)
            preactivations -= means
            std = preactivations.std()
            scale = 1 / std if std > 1e-6 else 1
            weights *= scale
            biases[:] = -scale * means
            inputs = self._apply_activation(scale * preactivations)

    def compute_hidden(self, inputs: Array) -> Array:
        """Compute the activations of the last hidden layer."""
        for weights, biases in self.layers[:-1]:
            inputs = self._apply_activation(self._apply_linear(inputs, weights, biases))
        return inputs

    def compute_logits(self, inputs: Array) -> Array:
        return self._apply_linear(self.compute_hidden(inputs), *self.layers[-1])

    def compute_score(self, inputs: Array, labels: Array) -> EpochMetrics:
        loss, n_correct = _sum_metrics(log_softmax(self.compute_logits(inputs), axis=1), labels)
        return EpochMetrics(loss / len(labels), n_correct / len(labels))

    def compute_gradient(
        self, inputs: Array, labels: Array, sample_mask: MaskSampler | None, out: Array
    ) -> tuple[float, int]:
        """Write the gradient of the mean cross-entropy to `out`.

        Return the summed cross-entropy and the number of correct predictions.
        """
        layer_inputs, derivatives, x = [], [], inputs
        for index, (weights, biases) in enumerate(self.layers):
            derivative = None
            if index > 0:
                self._apply_activation(x)
                derivative = (x > 0).astype(x.dtype) if self.is_relu else x * (1 - x)
            if sample_mask:
                mask = sample_mask(index, x.shape)
                x = x * mask
                if derivative is not None:
                    derivative *= mask
            layer_inputs.append(x)
            derivatives.append(derivative)
            x = self._apply_linear(x, weights, biases)
        log_probabilities = log_softmax(x, axis=1)
        deltas = np.exp(log_probabilities)
        deltas[np.arange(len(labels)), labels] -= 1
        deltas /= len(labels)
        gradients = get_layer_views(self.layer_sizes, out)
        for index in reversed(range(len(self.layers))):
            weight_gradient, bias_gradient = gradients[index]
            self._matmul(layer_inputs[index].T, deltas, out=weight_gradient)
            deltas.sum(axis=0, out=bias_gradient[0])
            if (derivative := derivatives[index]) is not None:
                deltas = self._matmul(deltas, self.layers[index][0].T)
                deltas *= derivative
        return _sum_metrics(log_probabilities, labels)

    def _apply_activation(self, x: Array) -> Array:
        """Overwrite the pre-activations `x` with the activations."""
        return np.maximum(x, 0, out=x) if self.is_relu else apply_sigmoid(x)

    def _apply_linear(self, inputs: Array, weights: Array, biases: Array) -> Array:
        outputs = self._matmul(inputs, weights)
        outputs += biases
        return outputs


def _sum_metrics(log_probabilities: Array, labels: Array) -> tuple[float, int]:
    """Return the summed cross-entropy and the number of correct predictions."""
    loss = -log_probabilities[np.arange(len(labels)), labels].sum()
    return float(loss), int((log_probabilities.argmax(axis=1) == labels).sum())
