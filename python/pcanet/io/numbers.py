"""Parses a column of numbers, written with a decimal point or a decimal comma."""

import math
import re

import numpy as np

from .._images.sources import ImageSource
from .._runtime.types import Array

_SPACE_SEPARATORS = " \u00a0\u202f'\u2019"


def _compile_grouped_number(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    groups = rf"[1-9]\d{{0,2}}(?:[{group_mark}{_SPACE_SEPARATORS}]\d{{3}})+"
    return re.compile(rf"[+-]?{groups}(?:[{decimal_mark}]\d*)?")


_GROUPED_NUMBERS = {".": _compile_grouped_number(".", ","), ",": _compile_grouped_number(",", ".")}


def parse_numbers(cells: Array, source: ImageSource) -> Array:
    """Return the finite float64 value of each cell, which belongs to that image of `source`.

    The whole column has one decimal mark. Where both marks would parse it, as with 1,234, the
    comma is decimal only in a semicolon-separated list.
    """
    texts = [str(cell).strip().replace("\u2212", "-") for cell in cells.tolist()]
    with_point, with_comma = (np.array([_parse_number(t, mark) for t in texts]) for mark in ".,")
    is_point_valid, is_comma_valid = np.isfinite(with_point), np.isfinite(with_comma)
    if is_point_valid.all() and is_comma_valid.all() and (with_point != with_comma).any():
        index = int((with_point != with_comma).argmax())
        has_comma, is_semicolon_list = "," in texts[index], source.delimiter == ";"
        if has_comma and is_semicolon_list:
            return with_comma
        if has_comma or (is_semicolon_list and (with_point == with_comma).any()):
            raise ValueError(
                f"{source.name(index)} has {texts[index]!r}, which may be {with_point[index]:g} or "
                f"{with_comma[index]:g}; write the numbers as in 1234.5"
            )
    if is_point_valid.all():
        return with_point
    if is_comma_valid.all():
        return with_comma
    index = int(max(is_point_valid, is_comma_valid, key=np.count_nonzero).argmin())
    raise ValueError(
        f"{source.name(index)} has {texts[index]!r} where a number should be; write all numbers "
        "with the same decimal mark and without a unit, as in 1234.5"
    )


def _parse_number(text: str, decimal_mark: str) -> float:
    """Return NaN unless `text` is a number with this decimal mark."""
    if _GROUPED_NUMBERS[decimal_mark].fullmatch(text):
        text = re.sub(rf"[^\d+{decimal_mark}-]", "", text)
    if decimal_mark == ",":
        text = text.translate(str.maketrans(".,", ",."))
    try:
        return float(text)
    except ValueError:
        return math.nan
