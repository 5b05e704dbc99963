"""Logit offsets that adapt a classifier from its labels' class frequencies to the scene's."""

import numpy as np
from scipy.special import softmax

from ..._runtime.types import Array

_EM_ITERATIONS = 15
_EM_DAMPING = 0.8  # undamped, the estimated prior of a rare class can collapse to zero
_BALANCE_EXPONENT = 0.35  # 0 maximizes accuracy, and 1 maximizes balanced accuracy


def estimate_prior_offsets(scene_logits: Array, class_counts: Array) -> Array:
    """Return the (n_classes,) offsets that adapt logits to the class priors of a scene.

    `scene_logits` is (n_pixels, n_classes), for uniformly sampled pixels, from a model that was
    trained on `class_counts` pixels of each class. The priors are estimated with the EM algorithm
    of Saerens, Latinne and Decaestecker. The result includes `compute_balance_offsets`.
    """
    label_priors = class_counts / class_counts.sum()
    logits = np.ascontiguousarray(scene_logits.T)
    offsets = np.zeros(len(class_counts))
    for _ in range(_EM_ITERATIONS):
        expected_counts = softmax(logits + offsets[:, None], axis=0).sum(axis=1)
        scene_priors = (expected_counts + 1) / len(scene_logits)
        offsets = _EM_DAMPING * np.log(scene_priors / label_priors)
    return np.asarray(offsets + compute_balance_offsets(scene_priors))


def compute_balance_offsets(class_priors: Array) -> Array:
    """Return logit offsets that move the decision threshold toward the rare classes.

    The most probable class maximizes accuracy, but under-predicts a rare class. Kappa and IoU
    peak at a lower threshold. `class_priors` need not be normalized.
    """
    return np.asarray(-_BALANCE_EXPONENT * np.log(class_priors / class_priors.max()))
