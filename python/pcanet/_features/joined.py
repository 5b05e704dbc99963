"""The concatenation of several feature extractors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import clone

from .._base.estimator import NonTabularTransformer, get_input_layout
from .._base.feature_step import (
    Extractor,
    FeatureStep,
    InputRequirements,
    StatisticReducer,
    fit_batches,
    get_input_requirements,
)
from .._images.batches import ImageBatches
from .._images.inputs import InputLayout
from .._images.schema import InputSchema
from .._runtime.arrays import split_range
from .._runtime.memory import allocate_array
from .._runtime.state_validation import validate_state
from .._runtime.types import Seed
from .._sparse.csr import BYTES_PER_NONZERO, CsrBuilder, FeatureMatrix

_BATCH_BYTES = 1 << 26


@dataclass(frozen=True)
class JoinedExtractor:
    extractors: list[Extractor]

    packed_transform = None

    @property
    def n_columns(self) -> int:
        return sum(extractor.n_columns for extractor in self.extractors)

    @property
    def is_dense(self) -> bool:
        return all(extractor.is_dense for extractor in self.extractors)

    @property
    def has_rare_columns(self) -> bool:
        return any(extractor.has_rare_columns for extractor in self.extractors)

    @property
    def max_bytes_per_sample(self) -> int:
        return sum(
            self._get_size_factor(extractor) * extractor.max_bytes_per_sample
            for extractor in self.extractors
        )

    def estimate_bytes_per_sample(self, images: ImageBatches) -> float:
        return sum(
            self._get_size_factor(extractor) * extractor.estimate_bytes_per_sample(images)
            for extractor in self.extractors
        )

    def transform(self, images: ImageBatches) -> FeatureMatrix:
        batches = split_range(len(images), _BATCH_BYTES // self.max_bytes_per_sample)
        shape = len(images), self.n_columns
        if self.is_dense:
            features = allocate_array(shape, np.float32)
            for batch in batches:
                features[batch] = np.hstack(self._extract_blocks(images.select(batch)))
            return features

        def estimate_nonzeros() -> float:
            return len(images) * self.estimate_bytes_per_sample(images) / BYTES_PER_NONZERO

        max_nonzeros = self.n_columns
        if not images.schema.any_size:
            max_nonzeros = self.max_bytes_per_sample // BYTES_PER_NONZERO
        builder = CsrBuilder(shape, len(images) * max_nonzeros, estimate_nonzeros=estimate_nonzeros)
        for batch in batches:
            blocks = map(scipy.sparse.csr_array, self._extract_blocks(images.select(batch)))
            builder.append_rows(scipy.sparse.hstack(list(blocks), "csr"))
        return builder.build_matrix()

    def _extract_blocks(self, images: ImageBatches) -> list[FeatureMatrix]:
        """Return each extractor's features, scaled so that unit vectors join to a unit vector."""
        factor = np.float32(1 / math.sqrt(len(self.extractors)))
        return [extractor.transform(images) * factor for extractor in self.extractors]

    def _get_size_factor(self, extractor: Extractor) -> int:
        """Return 2 for dense features in a sparse matrix, where each value needs an index."""
        return 2 if extractor.is_dense and not self.is_dense else 1


class JoinedFeatures(NonTabularTransformer, FeatureStep):
    """Concatenates the features of several extractors, divided by the root of their number.

    The result is dense if all extractors are, and otherwise CSR.

    Parameters
    ----------
    steps : sequence of PCANet or MomentNet, default=()
        The extractors, at least one.
    image_shape : tuple of int, default=None
        The (h, w) or (h, w, c) of one image, for input with one flattened image in each row.
    channel_axis : int, default=-1
        The axis of the channels: 1 for channels-first images.
    random_state : int or RandomState, default=None
        If set, it replaces the seed of each step.
    n_threads : int, default=None
        The number of threads. None is OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    steps_ : list of PCANet or MomentNet
        The fitted extractors.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import JoinedFeatures, MomentNet, PCANet
    >>> joined = JoinedFeatures([PCANet((2, 3), 3, block_size=4), MomentNet((3,), 3)])
    >>> joined.fit_transform(load_digits().images[:50]).shape
    (50, 172)
    >>> [step.n_features_out_ for step in joined.steps_]
    [144, 28]
    """

    _saved_name = "JoinedFeatures"
    _saved_attributes = ("input_", "steps_", "class_names_")

    def __init__(
        self,
        steps: Sequence[FeatureStep] = (),
        *,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.steps = steps
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def extractor_(self) -> JoinedExtractor:
        self._check_is_fitted()
        return JoinedExtractor([step.extractor_ for step in self.steps_])

    @property
    def _input_requirements(self) -> InputRequirements:
        if not self.steps or not all(isinstance(step, FeatureStep) for step in self.steps):
            raise TypeError("steps must hold one or more of PCANet and MomentNet")
        requirements = [get_input_requirements(step) for step in self.steps]
        any_size, uses_values, uses_resolution, sides, invariance = zip(*requirements, strict=True)
        max_side = max(sides) if all(sides) else None
        return InputRequirements(
            all(any_size), any(uses_values), any(uses_resolution), max_side, all(invariance)
        )

    @property
    def _input_layout(self) -> InputLayout:
        return merge_input_layouts(super()._input_layout, self.steps)

    def _fit_extractor(
        self, images: ImageBatches, y: ArrayLike | None, reducer: StatisticReducer
    ) -> InputSchema:
        self.steps_: list[FeatureStep] = [clone(step) for step in self.steps]
        for step in self.steps_:
            if self.random_state is not None:
                step.random_state = self.random_state
            fit_batches(step, images, y, reducer)
        return images.schema

    def _check_state(self) -> None:
        validate_state(self.n_features_out_, "steps_")
        for step in self.steps_:
            validate_state(step.input_.shape == self.input_.shape, "steps_")
            validate_state(step.input_.any_size or not self.input_.any_size, "steps_")


def clone_features(features: object) -> FeatureStep:
    """Return an unfitted copy of a feature step, or the concatenation of a list of them."""
    step = clone(features)
    if isinstance(step, list | tuple):
        step = JoinedFeatures(step)
    if not isinstance(step, FeatureStep):
        raise TypeError(
            f"features must be a PCANet or a MomentNet, not a {type(features).__name__}"
        )
    return step


def merge_input_layouts(layout: InputLayout, steps: Sequence[FeatureStep]) -> InputLayout:
    """Fill the defaults in `layout` from the steps, since all read the same images."""
    for step_layout in map(get_input_layout, steps):
        if layout.image_shape is None:
            layout = layout._replace(image_shape=step_layout.image_shape)
        if layout.channel_axis == -1:
            layout = layout._replace(channel_axis=step_layout.channel_axis)
    return layout
