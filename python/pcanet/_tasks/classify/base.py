"""The base class of the estimators that put a head on a feature step."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from sklearn.utils import Tags

from ..._base.calibration import HeldOutScores
from ..._base.estimator import Estimator, get_input_layout, inherit_run_options
from ..._base.feature_step import FeatureStep, make_batches, make_training_batches
from ..._base.targets import Targets
from ..._base.training import make_generator
from ..._features.joined import clone_features
from ..._heads.gram import estimate_weight_bytes
from ..._images.batches import ImageBatches
from ..._images.inputs import Images, InputLayout
from ..._images.streams import iter_chunks
from ..._runtime.checks import check_choice, check_positive
from ..._runtime.state_validation import validate_indices
from ..._runtime.types import Array, Seed
from ..._sparse.csr import FeatureMatrix, find_nonzero_columns, keep_columns
from ..._sparse.matrices import ValidatedMatrix
from .augmentation import augment_training_set
from .memory_plan import MemoryLimits, compute_chunk_size, count_max_gram_samples
from .training_features import TrainingFeatures


class FeatureModel(Estimator):
    """Learns features and then a head. Prediction streams, in bounded memory."""

    _default_features: Callable[[], FeatureStep]

    features: FeatureStep | Sequence[FeatureStep] | None
    augment: bool | None
    max_memory: float | None
    image_shape: Sequence[int] | None
    channel_axis: int
    random_state: Seed
    n_threads: int | None
    verbose: bool

    def set_params(self, **params: object) -> Self:
        """Set parameters, including those of the default features, as in ``features__n_filters``.

        Parameters
        ----------
        **params : dict
            The new values, by parameter name.

        Returns
        -------
        self
            The estimator.
        """
        if self.features is None and any(name.startswith("features__") for name in params):
            self.features = self._default_features()
        super().set_params(**params)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _check_state(self) -> None:
        if self.columns_ is not None:
            validate_indices("columns_", self.columns_, self.features_.n_features_out_)
        check_positive("bytes_per_row_", self.bytes_per_row_)

    @property
    def _input_layout(self) -> InputLayout:
        return get_input_layout(inherit_run_options(self._clone_features(), self))

    @property
    def _feature_count(self) -> int:
        return self.features_.n_features_out_ if self.columns_ is None else len(self.columns_)

    def _clone_features(self) -> FeatureStep:
        step = clone_features(self._default_features() if self.features is None else self.features)
        if self.image_shape is not None:
            step.image_shape = self.image_shape
        if self.channel_axis != -1:
            step.channel_axis = self.channel_axis
        if self.random_state is not None:
            step.random_state = self.random_state
        return step

    def _fit_and_validate(self, X: Images, targets: Targets) -> HeldOutScores | None:
        raise NotImplementedError

    def _start_fit(self, X: Images) -> tuple[FeatureStep, ImageBatches]:
        """Return an unfitted feature step, and the training images as it reads them."""
        self._mark_unfitted()
        step = self._clone_features()
        return step, make_training_batches(inherit_run_options(step, self), X, has_head=True)

    def _augment(
        self,
        step: FeatureStep,
        images: ImageBatches,
        targets: Targets,
        *,
        is_default: bool,
        uses_gram: bool,
    ) -> tuple[ImageBatches, Targets]:
        """Append augmented views if `augment` is True, or if it is None and `is_default`."""
        self.augmentations_: tuple[str, ...] = ()
        check_choice("augment", self.augment, (None, True, False))
        if is_default if self.augment is None else self.augment:
            max_samples = math.inf
            if uses_gram:
                weight_bytes = estimate_weight_bytes(step.n_features_out_, targets.n_outputs)
                memory = MemoryLimits.from_max_memory(self.max_memory)
                max_samples = count_max_gram_samples(weight_bytes, memory)
            rng = make_generator(0 if self.random_state is None else self.random_state)
            images, targets, self.augmentations_ = augment_training_set(
                step, images, targets, max_samples, rng
            )
        return images, targets

    def _attach_features(
        self, step: FeatureStep, images: ImageBatches, memory: MemoryLimits
    ) -> TrainingFeatures:
        """Store the fitted `step`, and return the lazily computed features of `images`."""
        extractor = step.extractor_
        bytes_per_sample, columns = extractor.estimate_bytes_per_sample(images), None
        if extractor.has_rare_columns:
            batches = images.split(compute_chunk_size(bytes_per_sample, memory.budget))
            columns = find_nonzero_columns(map(extractor.transform, batches))
        self.features_, self.columns_, self.bytes_per_row_ = step, columns, bytes_per_sample
        return TrainingFeatures(
            self._extract_features,
            extractor.packed_transform,
            images,
            self._feature_count,
            bytes_per_sample,
            extractor.is_dense,
            memory,
        )

    def _make_batches(self, X: Images) -> ImageBatches:
        self._check_is_fitted()
        return make_batches(inherit_run_options(self.features_, self), X)

    def _extract_features(self, images: ImageBatches) -> FeatureMatrix:
        features = self.features_.extractor_.transform(images)
        return features if self.columns_ is None else keep_columns(features, self.columns_)

    def _compute_linear_scores(
        self, coef: Array, intercept: Array | float, images: ImageBatches
    ) -> Array:
        if packed_transform := self.features_.extractor_.packed_transform:
            matrix = packed_transform(images)
        else:
            matrix = ValidatedMatrix.from_array(self._extract_features(images), images.n_threads)
        return matrix.compute_linear_scores(coef, intercept, images.n_threads)

    def _map_batches(self, function: Callable[[ImageBatches], Array], X: Images) -> Array:
        """Concatenate the results of `function` on batches of `X` that fit in `max_memory`."""
        self._check_is_fitted()
        budget = math.inf
        if self.max_memory is not None:
            budget = check_positive("max_memory", self.max_memory)
        size = compute_chunk_size(self.bytes_per_row_, budget)
        chunks = iter_chunks(X, get_input_layout(self.features_), self.features_.input_.shape)
        batches = (batch for chunk in chunks for batch in self._make_batches(chunk).split(size))
        return np.concatenate([function(batch) for batch in batches])


def fit_and_validate(model: FeatureModel, X: Images, targets: Targets) -> HeldOutScores | None:
    """Fit `model`, and return its scores for held-out images if its head gives any."""
    return model._fit_and_validate(X, targets)
