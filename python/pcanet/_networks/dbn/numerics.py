"""Element-wise functions whose NumPy or SciPy equivalents are slower in the inner loops."""

import math

import numpy as np

from ..._runtime.memory import allocate_array
from ..._runtime.native import core
from ..._runtime.types import Array

UINT16_RANGE = 2**16
_MAX_LOGIT = 30  # larger magnitudes lead to denormal numbers, which are slow


def sample_uint16(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draw uniform uint16 values, four from each 64-bit output of `rng`."""
    size = math.prod(shape)
    return rng.bit_generator.random_raw(size // 4 + 1).view(np.uint16)[:size].reshape(shape)


def apply_sigmoid(x: Array) -> Array:
    """Overwrite the C-ordered `x` with its sigmoid. `scipy.special.expit` is not vectorized."""
    core.apply_sigmoid(x)
    return x


def compute_softplus(x: Array) -> Array:
    """Compute log(1 + exp(x)), with an absolute error of the dtype's epsilon."""
    result = np.exp(-abs(x).clip(0, _MAX_LOGIT))
    result += 1
    np.log(result, out=result)
    result += x.clip(0, np.inf)
    return np.asarray(result)


def compute_softmax(logits: Array) -> Array:
    """Compute the float64 softmax of each row of the float32 `logits`."""
    probabilities = allocate_array(logits.shape, np.float64, "pass fewer samples per call")
    core.compute_softmax(logits, probabilities)
    return probabilities
