"""Converts a fitted model to a PyTorch module."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._base.calibration import expand_binary_scores
from .._features.embedding import Embedding
from .._features.joined import JoinedFeatures
from .._features.moments.estimator import MomentNet
from .._heads.ridge import GramRidgeClassifier
from .._heads.svm import FastLinearSVC
from .._prepare.resizing import PrepareImages
from .._tasks.anomaly.estimator import AnomalyDetector
from .._tasks.classify.classifier import PCANetClassifier
from .._tasks.classify.multi_label import MultiLabelClassifier
from .._tasks.classify.pipelines import apply_steps, get_output_names, get_resolved_steps
from .._tasks.classify.regressor import PCANetRegressor
from ._anomaly import AnomalyModule
from ._heads import ColumnProbabilities, Concatenation, LinearLayer, UnitNorm
from ._inputs import InputLayer
from ._moments import MomentModule

_TOLERANCE = 0.02


class Conversion(NamedTuple):
    module: torch.nn.Sequential  # It starts with an `InputLayer`.
    output_names: list[str]
    metadata: dict[str, object]
    compute_reference: Callable[[Any], Any]  # The model's own first output for some images.
    absolute_tolerance: float = _TOLERANCE  # for that output
    relative_tolerance: float = 0


def to_module(model: BaseEstimator) -> torch.nn.Module:
    """Convert a fitted MomentNet-based model to a PyTorch module that runs on any device.

    The module takes a tensor of shape (n, h, w, c), or (n, h, w) for one channel, and includes the
    preprocessing. It accepts uint8, or floats on the training scale, from 0 to 1 or from 0 to 255.

    Parameters
    ----------
    model : estimator
        A ``MomentNet``, an ``Embedding`` of one, a classifier or regressor with a linear head on
        either, or an ``AnomalyDetector``. ``PrepareImages`` steps may precede it.

    Returns
    -------
    torch.nn.Module
        In evaluation mode, with no trainable parameters. Its float32 output is that of
        ``predict_proba``, of a regressor's ``predict``, or of ``transform``. A classifier without
        probabilities gives its ``decision_function``, and a detector a tuple of its positive
        anomaly scores and its maps.

    Raises
    ------
    ValueError
        If the model has another type of component, which the message names.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from pcanet import MomentNet
    >>> from pcanet.torch import to_module
    >>> images = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)
    >>> model = MomentNet((7, 7)).fit(images)
    >>> features = to_module(model)(torch.from_numpy(images))
    >>> np.allclose(features, model.transform(images), atol=0.01)
    True
    """
    return convert_model(model).module


def convert_model(model: BaseEstimator) -> Conversion:
    check_is_fitted(model)
    steps = get_resolved_steps(model)
    preparations = list(itertools.takewhile(lambda x: isinstance(x, PrepareImages), steps[:-1]))
    step, *other_steps = steps[len(preparations) :]
    has_head = isinstance(step, PCANetClassifier | PCANetRegressor | MultiLabelClassifier)
    features = step.features_ if has_head else step
    if isinstance(step, AnomalyDetector):
        layers: list[torch.nn.Module] = [AnomalyModule(step.detector_)]
    else:
        layers = [_convert_features(features)]
    if other_steps:
        _reject_component(other_steps[0])
    conversion = _convert_head(step)
    module = torch.nn.Sequential(
        InputLayer(preparations, features.input_), *layers, *conversion.module
    )

    def compute_reference(images: Any) -> Any:
        return conversion.compute_reference(apply_steps(preparations, images))

    return conversion._replace(module=module.eval(), compute_reference=compute_reference)


def _convert_features(step: BaseEstimator) -> torch.nn.Module:
    if isinstance(step, MomentNet):
        return MomentModule(step.extractor_)
    if isinstance(step, JoinedFeatures):
        return Concatenation(map(_convert_features, step.steps_))
    if isinstance(step, Embedding):
        projection = LinearLayer(step.axes_.T, -step.offset_)
        return torch.nn.Sequential(_convert_features(step.features_), projection, UnitNorm())
    _reject_component(step)


def _convert_head(step: BaseEstimator) -> Conversion:
    """Return the conversion of `step`, with only those layers that follow its features."""
    layers = torch.nn.Sequential()
    if isinstance(step, AnomalyDetector):
        metadata: dict[str, object] = {"threshold": step.threshold_}
        return Conversion(
            layers,
            ["scores", "maps"],
            metadata,
            lambda x: -step.score_samples(x),
            relative_tolerance=_TOLERANCE,
        )
    if isinstance(step, PCANetRegressor):
        layers.append(LinearLayer(step.coef_, step.intercept_))
        # The features have unit norm, and a single rounding step changes them by about 0.001.
        tolerance = 0.005 * float(np.linalg.norm(np.atleast_2d(step.coef_), axis=1).max())
        return Conversion(
            layers,
            ["values"],
            {"output_names": get_output_names(step)},
            step.predict,
            tolerance,
            1e-6,
        )
    if isinstance(step, MultiLabelClassifier):
        encoding = step.encoding_
        layers.append(LinearLayer(step.coef_, step.intercept_))
        class_counts = list(map(len, encoding.classes or ()))
        layers.append(ColumnProbabilities(class_counts) if class_counts else torch.nn.Sigmoid())
        metadata = {"class_names": encoding.indicator_names}
        return Conversion(
            layers,
            ["probabilities"],
            metadata,
            lambda x: encoding.compute_probabilities(step.decision_function(x)),
        )
    if isinstance(step, PCANetClassifier):
        return _convert_classifier(step)
    return Conversion(layers, ["features"], {}, step.transform)


def _convert_classifier(model: PCANetClassifier) -> Conversion:
    head = model.classifier_
    metadata: dict[str, object] = {"class_names": model.classes_.tolist()}
    if not isinstance(head, FastLinearSVC | GramRidgeClassifier):
        _reject_component(head)
    weights, biases = head.coef_, head.intercept_
    if model.sharpness_ is None:
        layers = torch.nn.Sequential(LinearLayer(weights.squeeze(), biases.squeeze()))
        return Conversion(layers, ["scores"], metadata, model.decision_function)
    weights, biases = (
        model.sharpness_ * expand_binary_scores(x) for x in (weights.T, biases[None])
    )
    layers = torch.nn.Sequential(LinearLayer(weights.T, biases[0]), torch.nn.Softmax(1))
    return Conversion(layers, ["probabilities"], metadata, model.predict_proba)


def _reject_component(component: BaseEstimator) -> NoReturn:
    raise ValueError(
        f"cannot convert a model with a {type(component).__name__}: only a MomentNet, with an "
        "Embedding or one of pcanet's linear heads, and an AnomalyDetector can be converted; train "
        "with --model moments or --preset moments"
    )
