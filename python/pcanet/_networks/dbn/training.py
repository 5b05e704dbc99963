"""The two phases of a DBN's training: greedy layer-wise pre-training, then fine-tuning."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._base.adam import Adam
from ..._base.training import EpochMetrics, History, compute_one_cycle_factor, make_generator
from ..._runtime.types import INT32_MAX, Array
from .contrastive_divergence import RBMConfig
from .network import MLP, MaskSampler
from .rbm_trainer import RBMTrainer, select_monitored_samples

_N_STANDARDIZATION_SAMPLES = 4096
_WEIGHT_DECAY_INTERVAL = 32  # in steps


def initialize_weights(network: MLP, rng: np.random.Generator) -> None:
    """Draw uniform weights with a variance of 1 / fan-in."""
    for weights, _ in network.layers:
        weights[:] = rng.uniform(-1, 1, weights.shape) * math.sqrt(3 / len(weights))


def pretrain_layers(
    network: MLP,
    inputs: Array,
    is_gaussian: bool,
    n_epochs: int,
    config: RBMConfig,
    rng: np.random.Generator,
) -> History:
    """Initialize each hidden layer from an RBM trained on the output of the previous layer."""
    history: History = {}
    input_subset = inputs[:: math.ceil(len(inputs) / _N_STANDARDIZATION_SAMPLES)]
    hidden_layers = network.layers[:-1]
    for layer_number, (weights, biases) in enumerate(hidden_layers, 1):
        config = replace(config, description=f"pre-training of layer {layer_number}")
        unit_type = "gaussian" if layer_number == 1 and is_gaussian else "bernoulli"
        layer_rng = make_generator(int(rng.integers(INT32_MAX)))
        trainer = RBMTrainer.from_data(inputs, unit_type, weights.shape[1], config, layer_rng)
        errors = trainer.run_epochs(inputs, n_epochs, config, anneal=True)
        history[f"pretrain_loss_{layer_number}"] = errors
        rbm = trainer.build_rbm()
        if rbm.is_saturated(rbm.units.transform(select_monitored_samples(inputs))):
            message = (
                f"all hidden units saturated in {config.description}, so it and the later layers "
                f"are initialized randomly; lower {config.learning_rate_name}"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
            break
        weights[:] = rbm.weights.T / rbm.units.scale
        biases[:] = rbm.hidden_biases - rbm.units.offset @ weights
        if layer_number < len(hidden_layers):
            inputs = rbm.compute_hidden_means(rbm.units.transform(inputs))
    if network.is_relu:
        network.standardize_hidden_layers(input_subset)
    return history


@dataclass
class FineTuner:
    """Trains `network` by backpropagation, with Adam on a one-cycle schedule."""

    network: MLP
    optimizer: Adam
    sample_mask: MaskSampler | None
    batches: list[slice]  # of one epoch
    n_epochs: int
    learning_rate: float
    weight_decay: float
    rng: np.random.Generator
    accumulated_decay: float = 0.0

    def run_epoch(self, inputs: Array, labels: Array, train_indices: Array) -> EpochMetrics:
        permutation, metric_sums = self.rng.permutation(train_indices), np.zeros(2)
        gradient = np.empty_like(self.network.parameters)
        with np.errstate(all="ignore"):  # the divergence check after each epoch reports overflow
            for batch in self.batches:
                indices = permutation[batch]
                metric_sums += self.network.compute_gradient(
                    inputs[indices], labels[indices], self.sample_mask, gradient
                )
                self._update_parameters(gradient)
        return EpochMetrics(*metric_sums / len(permutation))

    def _update_parameters(self, gradient: Array) -> None:
        total_steps = self.n_epochs * len(self.batches)
        learning_rate = self.learning_rate * compute_one_cycle_factor(
            self.optimizer.n_steps, total_steps
        )
        self.optimizer.apply_gradient(gradient, learning_rate, weight_decay=0)
        self.accumulated_decay += learning_rate * self.weight_decay
        if self.optimizer.n_steps % _WEIGHT_DECAY_INTERVAL == 0:
            self.network.parameters *= math.exp(-self.accumulated_decay)
            self.accumulated_decay = 0
