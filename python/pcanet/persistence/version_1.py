"""Migrates the estimators of format version 1, which saved all their attributes.

Such a model does not record its training intensity scale, so it does not rescale its input.
"""

from typing import Any

from .._base.estimator import get_fitted_state, restore_fitted_state
from .._features.hashing.blocks import BlockConfig
from .._heads.linear_model import (
    LINEAR_MODEL_TYPES,
    LinearModel,
    get_nondefault_options,
    set_fitted_state,
)
from .._images.schema import InputSchema
from .._networks.dbn.units import VisibleUnits
from .._sparse.csr import BYTES_PER_NONZERO
from .encoding import SavedEstimator
from .version_2 import build_from_version_2


def build_from_version_1(saved_estimator: SavedEstimator) -> object:
    """Build an estimator, or a component of one, from its version 1 description."""
    name, parameters, attributes = saved_estimator
    if name == "LabelBinarizer":  # It holds the classes of scikit-learn 1.7's RidgeClassifier.
        return attributes["classes_"]
    if name == "VisibleUnits":
        return VisibleUnits(
            attributes["is_gaussian_"],
            attributes["offset_"],
            attributes["scale_"],
            attributes["columns_"],
            attributes["axes_"],
        )
    if name in LINEAR_MODEL_TYPES and attributes:
        model = LinearModel(name, get_nondefault_options(LINEAR_MODEL_TYPES[name], parameters))
        set_fitted_state(
            model, parameters, {"classes_": attributes.get("_label_binarizer"), **attributes}
        )
        restore_fitted_state(model, get_fitted_state(model))  # validates it
        return model
    return build_from_version_2(
        SavedEstimator(
            name, parameters, attributes and _migrate_attributes(name, parameters, dict(attributes))
        )
    )


def _migrate_attributes(
    name: str, parameters: dict[str, Any], state: dict[str, Any]
) -> dict[str, Any]:
    """Convert the fitted attributes in `state` to those of version 2, in place."""
    if name == "PCANet":
        blocks = BlockConfig.from_parameters(
            *map(parameters.get, ("block_size", "block_overlap", "pyramid"))
        )
        state["input_"] = InputSchema(state.pop("image_shape_"), any_size=bool(blocks.pyramid))
        block_size = state.pop("block_size_")
        state["fixed_block_size_"] = (
            block_size if blocks.pyramid and blocks.size_fractions else None
        )
        state["class_names_"] = None
        del state["n_features_out_"]
    elif name == "PCANetClassifier":
        state["bytes_per_row_"] = BYTES_PER_NONZERO * state.pop("nonzeros_per_row_")
        state["sharpness_"] = None
    elif name in ("ChiSquareNeighbors", "WhitenedCosineNeighbors"):
        state["names_"] = state["stranger_distance_"] = None
    elif name == "PrepareImages":
        state["input_"] = InputSchema((1, 1, state.pop("n_channels_")), any_size=True)
    elif name in ("CNNClassifier", "ZCAWhitening"):
        state["input_"] = InputSchema(state.pop("image_shape_"))
    elif name in ("RBM", "DBNClassifier"):
        shape = state.pop("image_shape_")
        state["input_"] = InputSchema(shape or (1, state["n_features_in_"], 1))
        state["is_flat_"] = shape is None
    if name == "RBM":
        del state["visible_"]
        errors, scale = state["history_"]["reconstruction_error"], state["units_"].scale
        state["history_"] = {"reconstruction_error": [error * scale**2 for error in errors]}
    return state
