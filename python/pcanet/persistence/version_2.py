"""Migrates the estimators and records of format version 2.

Such a model does not record its training resolution, so it takes images at their own size.
"""

from dataclasses import replace
from typing import Any

from .encoding import SavedEstimator, build_estimator


def build_from_version_2(saved_estimator: SavedEstimator) -> object:
    """Build an estimator from its version 2 description."""
    if saved_estimator.name == "PixelClassifier" and saved_estimator.attributes:
        # Without a band schema, the model reads stored values, as it did in training.
        saved_estimator.attributes.update(band_schema_=None, class_names_={})
    if saved_estimator.name == "WhitenedCosineNeighbors" and saved_estimator.attributes:
        saved_estimator.attributes.update(gallery_features_=None)
    if saved_estimator.name == "MomentNet":
        saved_estimator.parameters.update(max_side=None, precision="float32")
    if saved_estimator.name in ("PCANetClassifier", "PCANetRegressor"):
        saved_estimator.parameters.update(augment=False)
        if saved_estimator.attributes:
            saved_estimator.attributes.update(augmentations_=())
    if saved_estimator.name == "PCANetRegressor" and saved_estimator.attributes:
        saved_estimator.attributes.update(output_names_=None)
    if saved_estimator.name in ("AutoClassifier", "AutoRegressor", "Embedding"):
        saved_estimator.parameters.update(augment=False)
    if schema := saved_estimator.attributes.get("input_"):
        saved_estimator.attributes["input_"] = replace(schema, uses_stored_values=True)
    return build_estimator(saved_estimator)


def migrate_record(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a version 2 record, under the saved keys of the current version."""
    if name == "Levels":
        # The lower limit that `darkest` sets is a mean here, and so more lenient than a peak.
        del fields["is_declared"]
        fields |= {
            "median_peak": fields.pop("mean"),
            "robust_minimum": fields["low"],
            "robust_maximum": fields["peak"],
            "signed_fraction": 0.0,
            "is_clipped_at_zero": False,
        }
    return fields
