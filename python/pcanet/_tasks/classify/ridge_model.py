"""The base class of the estimators whose head is ridge regression on numeric targets."""

from collections.abc import Sequence

from ..._base.feature_step import FeatureStep, fit_batches
from ..._base.targets import Targets
from ..._features.moments.estimator import MomentNet
from ..._images.batches import ImageBatches
from ..._runtime.checks import check_positive
from ..._runtime.types import Seed
from .base import FeatureModel
from .memory_plan import MemoryLimits
from .ridge_fit import RidgeFit, fit_ridge, uses_gram_matrix


class RidgeModel(FeatureModel):
    _default_features = MomentNet

    def __init__(
        self,
        features: FeatureStep | Sequence[FeatureStep] | None = None,
        *,
        alpha: float | None = None,
        augment: bool | None = None,
        max_memory: float | None = None,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.alpha = alpha
        self.augment = augment
        self.max_memory = max_memory
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def _fit_ridge(
        self, step: FeatureStep, images: ImageBatches, targets: Targets, holdout_count: int
    ) -> RidgeFit:
        """Fit the features, and return the head's weights, which the subclass stores."""
        alpha = None if self.alpha is None else check_positive("alpha", self.alpha)
        images = images.with_cache()
        fit_batches(step, images.allow_sampling())
        memory = MemoryLimits.from_max_memory(self.max_memory)
        is_dense, uses_gram = step.extractor_.is_dense, uses_gram_matrix(len(images))
        images, targets = self._augment(
            step, images, targets, is_default=is_dense, uses_gram=uses_gram
        )
        features = self._attach_features(step, images, memory)
        result = fit_ridge(features, targets, alpha, holdout_count)
        self.alpha_ = result.alpha
        return result
