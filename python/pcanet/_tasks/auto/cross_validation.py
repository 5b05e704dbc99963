"""Cross-validation of a whole training procedure, with duplicates and groups kept together."""

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator

from ..._base.calibration import HeldOutScores
from ..._base.groups import merge_groups
from ..._base.targets import Targets
from ..._duplicates.groups import find_duplicate_groups
from ..._duplicates.signatures import compute_signatures
from ..._images.batches import ImageBatches
from ..._images.sources import ImageSource
from ..._runtime.types import Array
from ..classify.pipelines import apply_steps, get_resolved_steps
from .scores import HeldOutErrors, compute_column_metrics, compute_metrics

_ABSENT_CLASS_LOGIT = -100.0


def cross_validate(
    fit_subset: Callable[[Array], BaseEstimator],
    images: ImageBatches,
    targets: Targets,
    n_folds: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Score each fold with the model that `fit_subset` trains on the indices of the other folds."""
    duplicate_groups = find_duplicate_groups(
        compute_signatures(images), targets.strata, images.n_threads
    )
    targets = targets.with_groups(merge_groups(targets.groups, duplicate_groups))
    n_groups = len(np.unique(targets.groups))
    if n_groups < n_folds or not targets.can_be_validated:
        raise ValueError(
            f"too few distinct images or groups ({n_groups} in all) for {n_folds} folds; lower the "
            "number of folds, or add images of each class"
        )
    folds, results = targets.assign_folds(n_folds, rng), np.empty(targets.y.shape)
    evaluate = _compute_errors if targets.y.ndim == 1 else _compute_column_scores
    for fold in range(n_folds):
        model = fit_subset(np.flatnonzero(folds != fold))
        test = np.flatnonzero(folds == fold)
        results[test] = evaluate(model, images.source.select(test), targets.select(test))
    indices = np.flatnonzero(targets.can_be_held_out)
    if targets.y.ndim == 2:
        return compute_column_metrics(HeldOutScores(indices, results[indices]), targets)
    return compute_metrics(HeldOutErrors(indices, results[indices]), targets)


def _compute_column_scores(model: BaseEstimator, source: ImageSource, targets: Targets) -> Array:
    """Return predictions, or logits. A class that the fold's model lacks gets a very low one."""
    if targets.encoding is None:
        return np.asarray(model.predict(source))
    *preprocessing, classifier = get_resolved_steps(model)
    names = targets.encoding.indicator_names
    logits = np.full(targets.y.shape, _ABSENT_CLASS_LOGIT)
    columns = [names.index(name) for name in classifier.encoding_.indicator_names]
    logits[:, columns] = classifier.decision_function(apply_steps(preprocessing, source))
    return logits


def _compute_errors(model: BaseEstimator, source: ImageSource, targets: Targets) -> Array:
    predictions = model.predict(source)
    if targets.is_numeric:
        return np.asarray((predictions - targets.y) ** 2)
    return np.asarray(predictions != targets.classes[targets.y])
