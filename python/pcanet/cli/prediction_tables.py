"""The columns that `predict` writes for each type of model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from .._base.label_columns import LabelEncoding
from .._runtime.types import Array
from .._tasks.classify.pipelines import get_label_encoding, get_output_names


class PredictionTable(NamedTuple):
    header: list[str]  # without the path
    format_cells: Callable[[Array], list[object]]  # from one image's scores


def build_table(model: BaseEstimator, top: int) -> PredictionTable:
    """Return the table for the scores of `get_score_function`."""
    encoding = get_label_encoding(model)
    if top > 1 and (encoding or is_regressor(model)):
        model_type = "predicts several labels" if encoding else "is a regressor"
        raise ValueError(f"--top lists classes, but this model {model_type}")
    if is_regressor(model):
        return PredictionTable(get_output_names(model), lambda values: values.ravel().tolist())
    if encoding and encoding.classes:
        header = [text for name in encoding.names for text in (str(name), f"score_{name}")]
        return PredictionTable(header, partial(_format_columns, encoding))
    if encoding:
        header = ["label", *(f"score_{name}" for name in encoding.names)]
        return PredictionTable(header, partial(_format_tags, encoding))
    header, classes = ["label", "score"], model.classes_.tolist()
    for rank in range(2, min(top, len(classes)) + 1):
        header += [f"label_{rank}", f"score_{rank}"]
    return PredictionTable(header, partial(_format_classes, classes, top))


def round_score(score: float) -> float:
    return float(f"{score:.6g}")


def _format_classes(classes: list[object], top: int, scores: Array) -> list[object]:
    cells: list[object] = []
    for index in np.argsort(-scores, kind="stable")[:top]:
        cells += [classes[index], round_score(scores[index])]
    return cells


def _format_tags(encoding: LabelEncoding, logits: Array) -> list[object]:
    tags = encoding.names[encoding.select_indicators(logits[None])[0]]
    probabilities = encoding.compute_probabilities(logits[None])[0]
    return [",".join(map(str, tags)), *map(round_score, probabilities)]


def _format_columns(encoding: LabelEncoding, logits: Array) -> list[object]:
    probabilities, cells = encoding.compute_probabilities(logits[None])[0], []
    for classes, columns in zip(encoding.classes or (), encoding.column_slices, strict=True):
        cells += _format_classes(classes.tolist(), 1, probabilities[columns])
    return cells
