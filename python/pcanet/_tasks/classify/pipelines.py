"""Access to the steps of a model, whether it is one estimator or a pipeline."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from ..._base.estimator import get_run_options, inherit_run_options, with_run_options
from ..._base.feature_step import FeatureStep
from ..._base.label_columns import LabelEncoding
from ..._images.inputs import Images
from ..._sparse.csr import FeatureMatrix
from .base import FeatureModel


def get_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the estimators of a possibly nested pipeline, or a single estimator in a list."""
    if not isinstance(model, Pipeline):
        return [model]
    steps = (step for _, step in model.steps if step not in (None, "passthrough"))
    return [inner_step for step in steps for inner_step in get_steps(step)]


def get_resolved_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the steps, with an automatic estimator replaced by the steps that it selected."""
    resolved_steps = []
    for step in get_steps(model):
        if hasattr(step, "model_"):
            resolved_steps += get_steps(configure_model(step.model_, *get_run_options(step)))
        else:
            resolved_steps.append(step)
    return resolved_steps


def configure_model(model: BaseEstimator, n_threads: int | None, verbose: bool) -> BaseEstimator:
    """Return a model that shares the fitted state of `model`, and has these run options."""
    if not isinstance(model, Pipeline):
        return with_run_options(model, n_threads, verbose)
    steps = [(name, configure_model(step, n_threads, verbose)) for name, step in model.steps]
    return Pipeline(**model.get_params(deep=False) | {"steps": steps})


def get_feature_step(step: BaseEstimator) -> FeatureStep | None:
    """Return the feature step that `step` is or holds, which is the fitted one after `fit`."""
    if isinstance(step, FeatureModel):
        step = getattr(step, "features_", step.features)
    return step if isinstance(step, FeatureStep) else None


def get_label_encoding(model: BaseEstimator) -> LabelEncoding | None:
    """Return the encoding of a fitted model that predicts several labels, or else None."""
    return getattr(get_resolved_steps(model)[-1], "encoding_", None)


def get_output_names(model: BaseEstimator) -> list[str]:
    """Return a name for each output of a fitted regressor."""
    regressor = get_resolved_steps(model)[-1]
    count = np.size(regressor.intercept_)
    default_names = ["value"] if count == 1 else [f"value_{index}" for index in range(count)]
    return list(regressor.output_names_ or default_names)


def apply_steps(steps: Iterable[BaseEstimator], images: Images) -> Images:
    for step in steps:
        images = step.transform(images)
    return images


class FeatureChain(NamedTuple):
    """A model's feature step, and the preprocessing steps before it."""

    preprocessing: list[BaseEstimator]
    features: FeatureStep

    @classmethod
    def from_model(cls, model: BaseEstimator) -> FeatureChain:
        steps = get_resolved_steps(model)
        for index, step in enumerate(steps):
            if (features := get_feature_step(step)) is not None:
                return cls(steps[:index], inherit_run_options(features, step))
        raise ValueError(
            f"this needs a model with a PCANet or a MomentNet, not a {type(steps[-1]).__name__}"
        )

    @property
    def steps(self) -> list[BaseEstimator]:
        return [*self.preprocessing, self.features]

    @property
    def model(self) -> BaseEstimator:
        return make_pipeline(*self.steps) if self.preprocessing else self.features

    def with_thread_count(self, n_threads: int) -> FeatureChain:
        return FeatureChain.from_model(configure_model(self.model, n_threads, verbose=False))

    def transform(self, images: Images) -> FeatureMatrix:
        return self.features.transform(apply_steps(self.preprocessing, images))
