"""The embedding in which an audit compares images. It is learned from the images themselves."""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from ..._base.pca import fit_pca
from ..._features.embedding import Embedding
from ..._features.moments.estimator import MomentNet
from ..._images.inputs import InputLayout
from ..._images.sources import ImageSource
from ..._runtime.arrays import draw_random_indices
from ..._runtime.threads import use_single_blas_thread
from ..._runtime.types import Array
from .label_errors import score_labels

_N_FILTERS = 15, 31, 31  # smaller than the default, for speed
_N_COMPONENTS = 1024
_N_TRIAL_IMAGES, _N_TRIAL_COMPONENTS = 1000, 128
_MIN_ORIENTATION_GAIN = 0.02  # in held-out accuracy


class LabeledSet(NamedTuple):
    """The index, the class and the duplicate group of each labeled image."""

    image_indices: Array
    class_indices: Array
    groups: Array


def compute_embeddings(
    source: ImageSource, labeled: LabeledSet, input_layout: InputLayout, seed: int
) -> Array:
    """Return rotation-invariant embeddings, unless the labels depend on the orientation."""
    symmetry: str | None = "all"
    if labeled.class_indices.any():
        invariant, oriented = (
            _estimate_accuracy(_make_network(value, input_layout, seed), source, labeled, seed)
            for value in ("all", None)
        )
        symmetry = None if oriented > invariant + _MIN_ORIENTATION_GAIN else "all"
    network = _make_network(symmetry, input_layout, seed)
    model = Embedding(_N_COMPONENTS, network, augment=False, random_state=seed)
    return np.asarray(model.set_params(**input_layout._asdict()).fit_transform(source))


def _make_network(symmetry: str | None, input_layout: InputLayout, seed: int) -> MomentNet:
    n_threads = input_layout.n_threads
    return MomentNet(_N_FILTERS, symmetry=symmetry, random_state=seed, n_threads=n_threads)


def _estimate_accuracy(
    network: MomentNet, source: ImageSource, labeled: LabeledSet, seed: int
) -> float:
    rng = np.random.default_rng(seed)
    sample = draw_random_indices(len(labeled.image_indices), _N_TRIAL_IMAGES, rng)
    features = network.fit_transform(source.select(labeled.image_indices[sample]))
    axes, _, offset = fit_pca(features, _N_TRIAL_COMPONENTS)
    if len(offset) == 0:
        return 0
    with use_single_blas_thread():
        embeddings = normalize((features @ axes - offset).astype(np.float32))
    scores = score_labels(embeddings, labeled.class_indices[sample], labeled.groups[sample], rng)
    return scores.agreement or 0
