"""Label cells that hold several tags, such as "sea,sunset", and columns that hold one tag each."""

import numpy as np

from .._runtime.types import Array

_SEPARATORS = ",;| "
_TRUE_CELLS, _FALSE_CELLS = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")


def split_tags(cell: str, separator: str) -> list[str]:
    """Return the distinct, non-empty tags of `cell`, without surrounding spaces."""
    return list(dict.fromkeys(filter(None, map(str.strip, cell.split(separator)))))


def find_tag_separator(labels: Array) -> str | None:
    """Return the separator at which `labels` plainly split into tags, if there is one.

    That is so if a label joins other labels, or if the labels recombine fewer tags than there are
    labels. Class names often contain spaces, so for a space it takes half as many.
    """
    distinct_labels = set(np.unique(labels.astype(str)).tolist())
    for separator in _SEPARATORS:
        tag_lists = [split_tags(label, separator) for label in distinct_labels]
        tag_count = len(set().union(*tag_lists))
        if separator == " ":
            has_tags = 2 * tag_count <= len(tag_lists) and len(set(map(len, tag_lists))) > 2
        else:
            joins_labels = any(len(x) > 1 and distinct_labels.issuperset(x) for x in tag_lists)
            has_tags = joins_labels or tag_count < len(
                set(map(frozenset, tag_lists)) - {frozenset()}
            )
        if has_tags:
            return separator
    return None


def parse_indicators(cells: Array) -> Array | None:
    """Return a column of 1 and 0, true and false, or yes and no as a mask; otherwise None."""
    texts = np.strings.lower(np.strings.strip(cells.astype(str)))
    is_true = np.isin(texts, _TRUE_CELLS)
    return is_true if (is_true | np.isin(texts, _FALSE_CELLS)).all() else None
