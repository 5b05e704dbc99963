"""Model selection and training, as the automatic classifier and regressor share them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from ..._base.estimator import Estimator, ThreadedImageEstimator, with_run_options
from ..._base.groups import merge_groups
from ..._base.targets import Targets
from ..._base.training import make_generator
from ..._duplicates.groups import find_duplicate_groups
from ..._duplicates.signatures import compute_signatures
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._images.resolution import compute_typical_size
from ..._prepare.resizing import PrepareImages
from ..._runtime.checks import check_choice
from ..._runtime.state_validation import validate_state
from ..._runtime.types import INT32_MAX, Array, Pair, Seed
from ..classify.base import FeatureModel, fit_and_validate
from ..classify.memory_plan import MemoryLimits
from ..classify.pipelines import configure_model, get_steps
from .candidates import MAX_SEARCH_SIDE, Candidate, list_candidates
from .scores import compute_column_metrics, compute_held_out_errors, compute_metrics
from .search import SearchTable, search_candidates

_MAX_CACHE_BYTES, _CACHE_FRACTION = 1 << 29, 0.1  # For decoded files; the second is of max_memory.


class Selection(NamedTuple):
    description: str
    model: FeatureModel  # unfitted
    size: Pair | None  # to which images are resized


class AutoEstimator(ThreadedImageEstimator):
    _saved_attributes = ("model_", "chosen_", "validation_", "search_", "input_")

    augment: bool
    max_memory: float | None
    random_state: Seed

    @property
    def validation_score_(self) -> float:
        """The held-out accuracy or R^2, which is NaN if no image could be held out."""
        return float(next(iter(self.validation_.values())))

    def predict(self, X: Images) -> Array:
        """Predict the class or the regression target of each image.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_outputs) if `y` had several columns
            Values from ``classes_``, an indicator matrix, or float64 predictions.
        """
        return np.asarray(self._get_configured_model().predict(X))

    def _get_configured_model(self) -> BaseEstimator:
        self._check_is_fitted()
        return configure_model(self.model_, self.n_threads, self.verbose)

    def _check_state(self) -> None:
        steps = get_steps(self.model_)
        validate_state(all(isinstance(step, Estimator) for step in steps), "model_")
        validate_state(all(step.__sklearn_is_fitted__() for step in steps), "model_")
        validate_state(
            isinstance(next(iter(self.validation_.values())), float | int), "validation_"
        )

    def _start_fit(self, X: Images) -> ImageBatches:
        self._mark_unfitted()
        check_choice("augment", self.augment, (True, False))
        # The selected model checks for color, once the cache knows the bands of every file.
        images = ImageBatches.for_training(
            X,
            self._input_layout,
            any_size=True,
            uses_color=False,
            uses_resolution=True,
            max_side=MAX_SEARCH_SIDE,
        )
        budget = MemoryLimits.from_max_memory(self.max_memory).budget
        return images.with_cache(min(_MAX_CACHE_BYTES, _CACHE_FRACTION * budget))

    def _fit(self, images: ImageBatches, targets: Targets) -> Self:
        rng, signatures = make_generator(self.random_state), compute_signatures(images)
        duplicate_groups = find_duplicate_groups(signatures, targets.strata, images.n_threads)
        targets = targets.with_groups(merge_groups(targets.groups, duplicate_groups))
        typical_size = compute_typical_size(signatures.sizes)
        typical_shape = (*typical_size, images.shape[2])
        candidates = list_candidates(typical_shape, self.augment)
        table: SearchTable = []
        selection_bias = None
        if targets.can_be_validated:
            memory_budget = MemoryLimits.from_max_memory(self.max_memory).budget
            best_trial, table, selection_bias = search_candidates(
                candidates, images, targets, duplicate_groups, memory_budget, rng
            )
            selection = self._select_candidate(best_trial.candidate, best_trial.alpha, targets)
        else:
            selection = self._select_by_rule(candidates[0], images, typical_size, targets)
        description, model, size = selection
        if hasattr(model, "enrol"):  # The nearest neighbor decides, whatever its weight.
            targets = replace(targets, weights=np.ones(len(targets)))

        layout = {"image_shape": self.image_shape, "channel_axis": self.channel_axis}
        preprocessing, source = [], images.source
        if size:
            preprocessing.append(PrepareImages(size).set_params(**layout))
            source, layout = preprocessing[0].fit_transform(source), {"channel_axis": 3}
        seed = int(rng.integers(INT32_MAX))
        model.set_params(**layout, max_memory=self.max_memory, random_state=seed)
        model = with_run_options(model, self.n_threads, self.verbose)
        held_out = fit_and_validate(model, source, targets)
        model = with_run_options(model, n_threads=None, verbose=False)

        if held_out and targets.y.ndim == 2:
            self.validation_ = compute_column_metrics(held_out, targets)
        else:
            errors = compute_held_out_errors(held_out, targets)
            self.validation_ = compute_metrics(errors, targets, selection_bias)
        self.chosen_, self.search_, self.input_ = description, table, images.schema
        self.model_: BaseEstimator = make_pipeline(*preprocessing, model) if size else model
        return self

    def _make_model(
        self, candidate: Candidate, alpha: float | None, targets: Targets
    ) -> FeatureModel:
        raise NotImplementedError

    def _select_candidate(
        self, candidate: Candidate, alpha: float | None, targets: Targets
    ) -> Selection:
        model = self._make_model(candidate, alpha, targets)
        return Selection(str(candidate), model, candidate.size if candidate.resizes else None)

    def _select_by_rule(
        self, default: Candidate, images: ImageBatches, typical_size: Pair, targets: Targets
    ) -> Selection:
        """Select a model where there are too few images to validate."""
        return self._select_candidate(default, None, targets)
