"""Differential evolution of a trained network's weights and biases."""

import numpy as np
from scipy.optimize import Bounds, differential_evolution
from scipy.special import log_softmax

from ..._runtime.types import Array
from .network import MLP, count_parameters, get_layer_views

N_FITNESS_SAMPLES = 1024
_POPULATION_SIZE = 16
# Both are in units of the standard deviation of a layer's weights.
_INITIAL_NOISE, _SEARCH_RADIUS = 0.02, 0.5


def evolve_parameters(
    network: MLP,
    all_layers: bool,
    inputs: Array,
    labels: Array,
    n_generations: int,
    rng: np.random.Generator,
) -> Array:
    """Return a copy of `network.parameters` with a cross-entropy on `inputs` that is no higher.

    Only the output layer changes, unless `all_layers` is true.
    """
    layer_sizes = network.layer_sizes if all_layers else network.layer_sizes[-2:]
    if not all_layers:
        inputs = network.compute_hidden(inputs)
    parameters = network.parameters.copy()
    variables = parameters[-count_parameters(layer_sizes) :]
    weight_stds = np.concatenate(
        [
            np.full(weights.size + biases.size, weights.std() + 1e-6)
            for weights, biases in get_layer_views(layer_sizes, variables)
        ]
    )
    noise = rng.standard_normal((_POPULATION_SIZE, len(variables)))
    population = variables + _INITIAL_NOISE * weight_stds * noise
    population[0] = variables

    def compute_losses(candidates: Array) -> Array:
        """Compute the mean cross-entropy of each column of (n_variables, n_candidates)."""
        candidates = np.ascontiguousarray(candidates.T, np.float32)
        logits = MLP(layer_sizes, candidates, network.activation).compute_logits(inputs)
        log_likelihoods = log_softmax(logits, axis=-1)[:, np.arange(len(labels)), labels]
        return np.asarray(-log_likelihoods.mean(axis=1, dtype=float))

    radii = _SEARCH_RADIUS * weight_stds
    variables[:] = differential_evolution(
        compute_losses,
        Bounds(variables - radii, variables + radii),
        init=population,
        maxiter=n_generations,
        tol=0,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=rng,
    ).x
    return parameters
