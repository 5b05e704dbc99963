"""Reads the targets of `train` and `evaluate`, which may have several columns or tags."""

import numpy as np

from .._base.label_columns import LabelEncoding, join_columns
from .._runtime.types import Array
from ..io import ImageSource
from ..io.label_identity import find_class_indices, resolve_label_variants
from ..io.numbers import parse_numbers
from ..io.tags import find_tag_separator, parse_indicators, split_tags
from .data import DataOptions, get_labels, read_text_column

_NO_SEPARATOR = "none"


def read_training_targets(
    source: ImageSource, data: DataOptions, tag_separator: str | None, is_regression: bool
) -> Array:
    """Return one label or number for each image, or a structured array of several."""
    names = list(data.label_column)
    if tag_separator is not None and (is_regression or len(names) > 1):
        raise ValueError("--tag-separator is for one column of tags, without --regress")
    if len(names) > 1 and is_regression:
        return join_columns(list(read_number_columns(source, names).T), names)
    if len(names) > 1:
        columns = [read_text_column(source, name) for name in names]
        masks = [mask for mask in map(parse_indicators, columns) if mask is not None]
        if len(masks) == len(names):
            return join_columns(masks, names)
        return join_columns(
            [resolve_label_variants(x, data.label_variants) for x in columns], names
        )
    if is_regression:
        return parse_numbers(get_labels(source), source)
    if tag_separator not in (None, _NO_SEPARATOR):
        image_indices, tags = _read_tags(source, tag_separator)
        tag_names, tag_indices = np.unique(
            resolve_label_variants(tags, data.label_variants), return_inverse=True
        )
        if len(tag_names) < 2:
            raise ValueError(f"the labels hold {len(tag_names)} tags; training needs at least two")
        indicators = np.zeros((len(tag_names), len(source)), bool)
        indicators[tag_indices, image_indices] = True
        return join_columns(list(indicators), tag_names.tolist())
    if tag_separator is None and source.labels is not None:
        _reject_tags(source.labels)
    return resolve_label_variants(get_labels(source), data.label_variants)


def read_number_columns(source: ImageSource, names: list[str]) -> Array:
    return np.column_stack([parse_numbers(source.column(name), source) for name in names])


def read_indicators(
    source: ImageSource, data: DataOptions, tag_separator: str | None, encoding: LabelEncoding
) -> tuple[Array, list[str]]:
    """Return the indicators of a model's labels, and the labels that the model does not know."""
    model_names, matches_variants = encoding.names.astype(str), data.label_variants != "keep"
    indicators = np.zeros((len(source), len(encoding.indicator_names)))
    has_tag_column = len(data.label_column) == 1 or tag_separator is not None
    if encoding.classes is None and (has_tag_column or not _has_columns(source, data, model_names)):
        separator = tag_separator or find_tag_separator(_get_tag_cells(source)) or ","
        image_indices, tags = _read_tags(source, separator)
        indices = find_class_indices(tags, encoding.names, matches_variants)
        if (indices < 0).all():
            raise ValueError(
                f"the model knows none of these tags: its own start with "
                f"{model_names[:3].tolist()}; check --label-column and --tag-separator"
            )
        indicators[image_indices[indices >= 0], indices[indices >= 0]] = 1
        return indicators, np.unique(tags[indices < 0]).tolist()
    unknown_labels = []
    for index, name in enumerate(match_columns(data, model_names.tolist())):
        cells = read_text_column(source, name)
        if encoding.classes:
            indices = find_class_indices(cells, encoding.classes[index], matches_variants)
            is_known = indices >= 0
            indicators[is_known, encoding.column_slices[index].start + indices[is_known]] = 1
            unknown_labels += [f"{name}={label}" for label in np.unique(cells[~is_known])]
        elif (mask := parse_indicators(cells)) is None:
            raise ValueError(f"the column {name} must hold 1 and 0, true and false, or yes and no")
        else:
            indicators[:, index] = mask
    return indicators, unknown_labels


def match_columns(data: DataOptions, output_names: list[str]) -> list[str]:
    """Return the data's column for each output: by name, or else in the order of the options."""
    names = list(data.label_column)
    if not names or sorted(names) == sorted(output_names):
        return output_names
    if len(names) != len(output_names):
        raise ValueError(
            f"the model has {len(output_names)} outputs; pass --label-column once for each"
        )
    return names


def _has_columns(source: ImageSource, data: DataOptions, names: Array) -> bool:
    try:
        source.column(names[0])
    except ValueError:
        return bool(data.label_column)
    return True


def _reject_tags(labels: Array) -> None:
    if separator := find_tag_separator(labels):
        example = max(labels.tolist(), key=lambda label: label.count(separator))
        raise ValueError(
            f"labels such as {example!r} look like lists of tags; pass --tag-separator "
            f"{separator!r} to predict several tags for each image, or --tag-separator "
            f"{_NO_SEPARATOR} if each label is one class"
        )


def _get_tag_cells(source: ImageSource) -> Array:
    """Return the labels as text. Unlike a class, a list of tags may be empty."""
    return (get_labels(source) if source.labels is None else source.labels).astype(str)


def _read_tags(source: ImageSource, separator: str) -> tuple[Array, Array]:
    """Return the image index and the text of every tag."""
    tag_lists = [split_tags(cell, separator) for cell in _get_tag_cells(source).tolist()]
    image_indices = np.repeat(np.arange(len(source)), list(map(len, tag_lists)))
    return image_indices, np.array([tag for tags in tag_lists for tag in tags], str)
