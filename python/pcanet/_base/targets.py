"""The targets, sample weights and groups of a training set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import assert_all_finite, column_or_1d

from .._runtime.arrays import as_real_array
from .._runtime.checks import check_choice
from .._runtime.types import Array
from .groups import draw_random_ranks, encode_groups
from .label_columns import LabelEncoding, has_several_columns, split_columns
from .labels import encode_labels

type ClassWeight = Mapping[Any, float] | str | None

_MIN_LOG_WEIGHT_RATIO = 0.1


@dataclass(frozen=True, eq=False)
class Targets:
    """Validated `y`, `weights` and `groups`, each with one entry for each sample.

    `classes` holds the sorted class labels, and is empty for regression. Several label columns
    are a regression of their indicators.
    """

    y: Array  # class indices, or regression targets of shape (n_samples[, n_outputs])
    classes: Array
    weights: Array
    groups: Array
    n_views: int = 0  # the last samples are this many augmented views, which are never scored
    output_names: tuple[str, ...] | None = None
    encoding: LabelEncoding | None = None  # of several label columns

    @classmethod
    def for_classification(
        cls,
        y: ArrayLike | None,
        n_samples: int,
        sample_weight: ArrayLike | None = None,
        class_weight: ClassWeight = None,
        groups: ArrayLike | None = None,
    ) -> Targets:
        """Encode the labels `y`, and multiply `sample_weight` by `class_weight`."""
        if has_several_columns(y):
            raise ValueError(
                "y should be a 1d array, but has several columns; for several labels per image, "
                "use AutoClassifier or MultiLabelClassifier"
            )
        classes, labels = encode_labels(y, n_samples)
        weights = check_sample_weight(sample_weight, n_samples)
        if class_weight is not None:
            weights *= _compute_class_weights(class_weight, classes, labels, weights)[labels]
        if np.count_nonzero(np.bincount(labels, weights)) < 2:
            raise ValueError(
                "sample_weight and class_weight are zero for all but at most one class; "
                "at least two classes need a positive weight"
            )
        return cls(labels, classes, weights, encode_groups(groups, n_samples))

    @classmethod
    def for_regression(
        cls,
        y: ArrayLike | None,
        n_samples: int,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Targets:
        """Validate the regression targets `y`, and convert them to float64."""
        if y is None:
            raise ValueError("a regressor requires y to be passed, but the target y is None")
        if has_several_columns(y):
            columns, names = split_columns(y, n_samples)
            y = np.column_stack(columns)
        else:
            y, names = column_or_1d(y, warn=True), None
        values = as_real_array("y", y).astype(np.float64)
        if len(values) != n_samples:
            raise ValueError(
                f"inconsistent numbers of samples: {n_samples} images, {len(values)} in y"
            )
        assert_all_finite(values, input_name="y")
        weights = check_sample_weight(sample_weight, n_samples)
        if not weights.any():
            raise ValueError("sample_weight is zero for all images")
        group_ids = encode_groups(groups, n_samples)
        return cls(values, np.empty(0), weights, group_ids, output_names=names)

    @classmethod
    def for_label_columns(
        cls,
        y: ArrayLike,
        n_samples: int,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Targets:
        """Encode an indicator matrix, or several columns of classes."""
        if not has_several_columns(y):
            raise ValueError("y must have two or more columns, one for each label")
        encoding, indicators = LabelEncoding.from_labels(y, n_samples)
        targets = cls.for_regression(indicators, n_samples, sample_weight, groups)
        return replace(targets, encoding=encoding)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_originals(self) -> int:
        return len(self) - self.n_views

    @property
    def is_numeric(self) -> bool:
        return len(self.classes) == 0

    @property
    def n_outputs(self) -> int:
        """The number of classes, or of regression targets."""
        return len(self.classes) or self.y[0].size

    @property
    def strata(self) -> Array:
        """The stratum of each sample: its class index, or 0 for regression."""
        return np.zeros(len(self), np.intp) if self.is_numeric else self.y

    @cached_property
    def mean_and_std(self) -> tuple[Array, Array]:
        """The weighted mean and standard deviation of each output. A deviation of 0 becomes 1."""
        means = np.average(self.y, 0, self.weights)
        deviations = np.average((self.y - means) ** 2, 0, self.weights) ** 0.5
        return means, np.where(deviations > 0, deviations, 1.0)

    @cached_property
    def log_class_weights(self) -> Array:
        """The log of each class's mean weight over the smallest; 0 if all are nearly equal."""
        labels, weights = self.y[: self.n_originals], self.weights[: self.n_originals]
        counts = np.bincount(labels, weights > 0, len(self.classes))
        means = np.bincount(labels, weights, len(self.classes))[counts > 0] / counts[counts > 0]
        log_weights = np.zeros(len(counts))
        log_weights[counts > 0] = np.log(means / means.min())
        return log_weights if log_weights.max() > _MIN_LOG_WEIGHT_RATIO else np.zeros(len(counts))

    @cached_property
    def can_be_held_out(self) -> Array:
        """The mask of originals with positive weight whose stratum spans several groups."""
        has_weight = self.weights > 0
        pairs = np.unique((self.strata * np.int64(self.groups.max() + 1) + self.groups)[has_weight])
        n_groups = np.bincount(pairs // (self.groups.max() + 1), minlength=self.strata.max() + 1)
        is_original = np.arange(len(self)) < self.n_originals
        return np.asarray(has_weight & is_original & (n_groups[self.strata] > 1))

    @property
    def can_be_validated(self) -> bool:
        """Whether over half of the samples can be held out, from at least two classes if any."""
        is_eligible = self.can_be_held_out
        n_strata = len(np.unique(self.strata[is_eligible]))
        has_enough_strata = self.is_numeric or n_strata > 1
        return has_enough_strata and bool(2 * is_eligible.sum() > np.count_nonzero(self.weights))

    def with_groups(self, groups: Array) -> Targets:
        return replace(self, groups=groups)

    def select(self, indices: Array) -> Targets:
        y, weights, groups = self.y[indices], self.weights[indices], self.groups[indices]
        return replace(self, y=y, weights=weights, groups=groups, n_views=0)

    def append_views(self, indices: Array, relative_weight: float = 1) -> Targets:
        """Append a copy of the samples at `indices`. Each stays in the group of its original."""
        all_indices = np.concatenate([np.arange(len(self)), indices])
        weights = np.concatenate([self.weights, relative_weight * self.weights[indices]])
        return replace(self.select(all_indices), weights=weights, n_views=len(indices))

    def restrict_weights(self, indices: Array) -> Targets:
        """Return a copy in which the samples outside `indices` have zero weight."""
        weights = np.zeros(len(self))
        weights[indices] = self.weights[indices]
        return replace(self, weights=weights)

    def assign_folds(self, n_folds: int, rng: np.random.Generator) -> Array:
        """Return each sample's fold index. Groups are assigned round-robin within strata."""
        _, first_indices, groups = np.unique(self.groups, return_index=True, return_inverse=True)
        order = np.lexsort((rng.random(len(first_indices)), self.strata[first_indices]))
        return np.asarray(np.argsort(order)[groups] % n_folds)

    def draw_holdout_indices(self, max_samples: int, rng: np.random.Generator) -> Array:
        """Draw the indices of whole groups that cover about a third of each stratum.

        The fraction is reduced to give about `max_samples` at most. Every stratum keeps some
        training samples.
        """
        groups, first_indices = np.unique(self.groups, return_index=True)
        strata = self.strata[first_indices]
        quantiles = (draw_random_ranks(strata, rng) + rng.random()) / np.bincount(strata)[strata]
        is_held_out = np.isin(self.groups, groups[quantiles < min(1 / 3, max_samples / len(self))])
        remaining_weights = np.bincount(self.strata, self.weights * ~is_held_out)
        required_groups = self.groups[remaining_weights[self.strata] == 0]
        return np.flatnonzero(
            is_held_out & ~np.isin(self.groups, required_groups) & (self.weights > 0)
        )


def check_sample_weight(sample_weight: ArrayLike | None, n_samples: int) -> Array:
    """Return `sample_weight` as a new float64 array of shape (n_samples,); ones for None."""
    weights = as_real_array("sample_weight", 1.0 if sample_weight is None else sample_weight)
    if weights.shape not in ((), (n_samples,)):
        raise ValueError(f"sample_weight must have shape ({n_samples},), not {weights.shape}")
    _check_non_negative("sample_weight", weights)
    return np.full(n_samples, weights, np.float64)


def _check_non_negative(name: str, weights: Array) -> None:
    invalid_weights = weights[~(np.isfinite(weights) & (weights >= 0))]
    if invalid_weights.size:
        raise ValueError(
            f"{name} must be finite and not negative, but contains {invalid_weights[0]}"
        )


def _compute_class_weights(
    class_weight: ClassWeight, classes: Array, labels: Array, weights: Array
) -> Array:
    """Return the weight of each of `classes`, from a mapping or for 'balanced'."""
    if isinstance(class_weight, Mapping):  # scikit-learn would look up the class "1" as a number
        names = classes.tolist()
        if unknown_classes := [name for name in class_weight if name not in names]:
            raise ValueError(
                f"class_weight names {unknown_classes[0]!r}, which is not a class in y"
            )
        factors = as_real_array(
            "class_weight", [class_weight.get(name, 1.0) for name in names]
        ).astype(float)
    else:
        check_choice("class_weight", class_weight, ["balanced"])
        totals = np.bincount(labels, weights)
        factors = totals.sum() / (np.count_nonzero(totals) or 1) / np.where(totals > 0, totals, 1)
    _check_non_negative("class_weight", factors)
    return np.asarray(factors)
