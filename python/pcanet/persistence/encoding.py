"""Serialization of estimators to JSON values and a list of arrays, and its inverse."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .._base.estimator import Estimator, get_fitted_state, get_saved_name, restore_fitted_state
from .._base.label_columns import LabelEncoding
from .._features.cells import CellFeatures
from .._features.embedding import Embedding
from .._features.hashing.estimator import PCANet
from .._features.joined import JoinedFeatures
from .._features.moments.cascade import BandNormalization, MomentCascade
from .._features.moments.config import MomentNetConfig
from .._features.moments.estimator import MomentNet
from .._features.moments.extractor import MomentExtractor
from .._features.moments.quantization import ChannelProjection
from .._features.pixels import PixelFeatures
from .._heads.gaussian import GaussianField
from .._heads.linear_model import (
    LINEAR_MODEL_TYPES,
    LinearModel,
    convert_to_linear_model,
    get_nondefault_options,
)
from .._heads.neighbors import ChiSquareNeighbors, WhitenedCosineNeighbors
from .._heads.ridge import GramRidgeClassifier
from .._heads.svm import FastLinearSVC
from .._images.intensity import IntensityStats
from .._images.resolution import ResolutionRange
from .._images.schema import InputSchema
from .._networks.cnn.classifier import CNNClassifier
from .._networks.dbn.classifier import DBNClassifier
from .._networks.dbn.rbm import RBM
from .._networks.dbn.units import VisibleUnits
from .._prepare.resizing import PrepareImages
from .._prepare.whitening import ZCAWhitening
from .._rasters.bands import BandSchema
from .._runtime.types import Array
from .._sparse.matrices import ValidatedMatrix
from .._tasks.anomaly.estimator import AnomalyDetector
from .._tasks.anomaly.frames import ExposureNormalization
from .._tasks.anomaly.model import AnomalyModel, CellScorer, FrameEncoder
from .._tasks.anomaly.registration import Registration
from .._tasks.auto.estimators import AutoClassifier, AutoRegressor
from .._tasks.classify.classifier import PCANetClassifier
from .._tasks.classify.multi_label import MultiLabelClassifier
from .._tasks.classify.pipelines import get_steps
from .._tasks.classify.regressor import PCANetRegressor
from .._tasks.segment.estimator import PixelClassifier

_ESTIMATORS: tuple[type[Estimator], ...] = (
    AnomalyDetector,
    AutoClassifier,
    AutoRegressor,
    CNNClassifier,
    ChiSquareNeighbors,
    DBNClassifier,
    Embedding,
    FastLinearSVC,
    GramRidgeClassifier,
    JoinedFeatures,
    LinearModel,
    MomentNet,
    MultiLabelClassifier,
    PCANet,
    PCANetClassifier,
    PCANetRegressor,
    PixelClassifier,
    PrepareImages,
    RBM,
    WhitenedCosineNeighbors,
    ZCAWhitening,
)
_PCANET_TYPES = {get_saved_name(cls): cls for cls in _ESTIMATORS}
_SKLEARN_TYPES = {"Pipeline": Pipeline, **LINEAR_MODEL_TYPES}  # Saved by parameters only.
_RECORD_TYPES = {
    "AnomalyModel": AnomalyModel,
    "BandSchema": BandSchema,
    "Bands": BandNormalization,
    "CellFeatures": CellFeatures,
    "CellScorer": CellScorer,
    "ChannelProjection": ChannelProjection,
    "ExposureNormalization": ExposureNormalization,
    "FrameEncoder": FrameEncoder,
    "GaussianField": GaussianField,
    "ImageSpec": InputSchema,
    "LabelEncoding": LabelEncoding,
    "Levels": IntensityStats,
    "MomentExtractor": MomentExtractor,
    "MomentSettings": MomentNetConfig,
    "MomentStages": MomentCascade,
    "PixelFeatures": PixelFeatures,
    "Registration": Registration,
    "ResolutionRange": ResolutionRange,
    "VisibleUnits": VisibleUnits,
}
_RECORD_NAMES = {cls: name for name, cls in _RECORD_TYPES.items()}


class SavedEstimator(NamedTuple):
    """The type name, constructor parameters and fitted attributes of a saved estimator."""

    name: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]


class Encoder:
    """Encodes lists and JSON scalars as themselves, and other values as {type tag: content}."""

    def __init__(self, omitted_parameters: Collection[str] = ()) -> None:
        self.arrays: list[Array] = []
        self._omitted_parameters = omitted_parameters

    def encode(self, value: object) -> object:
        if isinstance(value, np.generic):
            return self.encode(value.item())
        if isinstance(value, float) and not math.isfinite(value):  # JSON has no NaN or inf.
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": [self.encode(list(pair)) for pair in value.items()]}
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"objects": self.encode(value.tolist())}
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, scipy.sparse.csr_array):
            return {
                "csr": self.encode([value.data, value.indices, value.indptr, list(value.shape)])
            }
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state())}
        if type(value) in _RECORD_NAMES and dataclasses.is_dataclass(value):
            names = _get_field_names(type(value))
            fields = {key: getattr(value, name) for key, name in names.items()}
            return {"record": _RECORD_NAMES[type(value)], "fields": self._encode_values(fields)}
        name, parameters, attributes = _describe_estimator(value)
        saved_parameters = {
            key: item for key, item in parameters.items() if key not in self._omitted_parameters
        }
        return {
            "estimator": name,
            "parameters": self._encode_values(saved_parameters),
            "learned": self._encode_values(attributes),
        }

    def _encode_values(self, values: Mapping[str, object]) -> dict[str, object]:
        return {name: self.encode(item) for name, item in values.items()}


def _get_field_names(record_type: Any) -> dict[str, str]:
    """Map the saved keys of a record to its field names. A renamed field declares its key."""
    fields = dataclasses.fields(record_type)
    return {field.metadata.get("key", field.name): field.name for field in fields}


def _describe_estimator(value: BaseEstimator) -> SavedEstimator:
    cls = type(value)
    if cls in _ESTIMATORS:
        return SavedEstimator(
            get_saved_name(type(value)), value.get_params(deep=False), get_fitted_state(value)
        )
    if _SKLEARN_TYPES.get(cls.__name__) is not cls:
        raise TypeError(
            f"cannot save a {cls.__name__}: only pcanet's estimators, scikit-learn's linear "
            "classifiers and pipelines of these can be saved"
        )
    if cls is not Pipeline and hasattr(value, "coef_"):
        return _describe_estimator(convert_to_linear_model(value))
    return SavedEstimator(
        cls.__name__, get_nondefault_options(cls, value.get_params(deep=False)), {}
    )


class Decoder(NamedTuple):
    """Inverts `Encoder`. The format version determines `build` and `migrate_record`."""

    read_array: Callable[[int], Array]
    build: Callable[[SavedEstimator], object]
    migrate_record: Callable[[str, dict[str, Any]], dict[str, Any]] | None

    def decode(self, value: object, location: str = "model") -> Any:
        """Decode `value`, whose path in model.json, for error messages, is `location`."""
        match value:
            case list():
                return [
                    self.decode(item, f"{location}[{index}]") for index, item in enumerate(value)
                ]
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self.decode(items, location))
            case {"dict": pairs}:
                return dict(self.decode(pairs, location))
            case {"objects": items}:
                return np.array(self.decode(items, location), object)
            case {"array": int(index)}:
                return self.read_array(index)
            case {"csr": [*parts, shape]}:
                matrix = scipy.sparse.csr_array(tuple(self.decode(parts, location)), tuple(shape))
                return ValidatedMatrix.from_array(matrix, 1).values
            case {"random_state": state}:
                return _build_random_state(self.decode(state, location))
            case {"record": name, "fields": fields} if name in _RECORD_TYPES:
                return self._build_record(name, self._decode_values(fields, location))
            case {"estimator": name, "parameters": parameters, "learned": attributes}:
                parameters = self._decode_values(parameters, location)
                saved_estimator = SavedEstimator(
                    name, parameters, self._decode_values(attributes, location)
                )
                try:
                    return self.build(saved_estimator)
                except ValueError as error:
                    raise ValueError(f"model.json: {error} (at {location})") from error
            case dict():
                raise ValueError(f"model.json: unknown value {value!r:.60} at {location}")
        return value

    def _decode_values(self, values: Mapping[str, object], location: str) -> dict[str, Any]:
        return {name: self.decode(item, f"{location}.{name}") for name, item in values.items()}

    def _build_record(self, name: str, fields: dict[str, Any]) -> object:
        if self.migrate_record:
            fields = self.migrate_record(name, fields)
        names = _get_field_names(_RECORD_TYPES[name])
        return _RECORD_TYPES[name](**{names[key]: value for key, value in fields.items()})


def build_estimator(saved_estimator: SavedEstimator) -> BaseEstimator:
    """Construct an estimator from `saved_estimator`, and validate its fitted attributes."""
    if saved_estimator.name in _PCANET_TYPES:
        estimator = _PCANET_TYPES[saved_estimator.name](**saved_estimator.parameters)
        if saved_estimator.attributes:
            restore_fitted_state(estimator, saved_estimator.attributes)
        return estimator
    if saved_estimator.name not in _SKLEARN_TYPES:
        raise ValueError(f"unknown estimator type {saved_estimator.name!r:.60}")
    if saved_estimator.attributes:
        raise ValueError(f"unexpected fitted attributes in {saved_estimator.name}")
    cls = _SKLEARN_TYPES[saved_estimator.name]
    estimator = cls(**get_nondefault_options(cls, saved_estimator.parameters))
    steps = get_steps(estimator)
    if not steps or not all(hasattr(step, "fit") for step in steps):
        raise ValueError("Pipeline is empty or has a step that is not an estimator")
    return estimator


def _build_random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    if not 0 <= state[2] <= len(state[1]):  # NumPy does not check the bounds of this position.
        raise ValueError(f"model.json: RandomState position {state[2]} is out of range")
    random_state = np.random.RandomState()
    random_state.set_state(state)
    return random_state
