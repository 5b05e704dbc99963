"""The Adam optimizer of the CNN and the DBN."""

import numpy as np

from .._runtime.native import core
from .._runtime.types import Array


class Adam:
    """Adam with decoupled weight decay, which updates a flat float32 `parameters` in place."""

    def __init__(self, parameters: Array, n_threads: int) -> None:
        self._parameters, self._n_threads = parameters, n_threads
        self._moments = np.zeros((2, len(parameters)), np.float32)
        self.n_steps = 0

    def apply_gradient(self, gradient: Array, learning_rate: float, weight_decay: float) -> None:
        self.n_steps += 1
        core.adam_step(
            gradient,
            self.n_steps,
            learning_rate,
            weight_decay,
            self._moments,
            self._parameters,
            self._n_threads,
        )
