"""The decision, over all label scenes together, of which values are classes and with which IDs."""

import numbers
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from PIL import ImageColor

from .._images.scenes import Color
from .labels import (
    BLACK,
    MAX_CLASS_ID,
    MAX_CLASSES,
    WHITE,
    LabelScene,
    create_class_count_error,
    format_color,
    is_gray_code,
    pack_color,
    unpack_color,
)

type IgnoreIndex = int | str | None

AUTO = "auto"
IGNORE_INDEX_HINT = (
    "Pass --ignore-index VALUE (ignore_index=VALUE) to name the value that means unlabeled, or "
    "--ignore-index none (ignore_index=None) if every value is a class"
)
_VOID_VALUES = (255, 65535)  # the usual ignore_index of segmentation data sets


@dataclass(frozen=True)
class KnownClasses:
    """The classes of a fitted model, to which the labels for an evaluation are matched."""

    ids: Collection[int] = ()
    colors: Mapping[int, Color] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)


class ResolvedLabels(NamedTuple):
    layers: list[LabelScene]
    ignored_values: list[str]  # the values that are present and were taken as unlabeled
    is_default: bool  # whether that was decided without a declaration or an explicit ignore_index


def resolve_labels(
    layers: Sequence[LabelScene],
    ignore_index: IgnoreIndex,
    known_classes: KnownClasses | None = None,
) -> ResolvedLabels:
    """Remove the unlabeled value, and give each color or name one class ID in all the layers."""
    _check_ignore_index(ignore_index)
    known_classes = known_classes or KnownClasses()
    groups = {
        encoding: [layer for layer in layers if layer.encoding == encoding]
        for encoding in ("ids", "colors", "names")
    }
    palette = _merge_palettes(groups["ids"], known_classes.colors)
    ignored_id = _find_ignored_id(groups["ids"], ignore_index, known_classes)
    ignored_color = _find_ignored_color(groups["colors"], ignore_index, known_classes)
    color_ids, has_colors = _assign_color_class_ids(
        groups["colors"], ignored_color, known_classes, palette
    )
    name_ids = _assign_name_class_ids(groups["names"], known_classes)

    resolved_layers, ignored_values = [], set()
    for layer in layers:
        ignored_code = {"ids": ignored_id, "colors": ignored_color}.get(layer.encoding)
        if ignore_index == AUTO and layer.declares_unlabeled:
            ignored_code = None
        codes = [code for code in layer.class_ids if code != ignored_code]
        colors = layer.code_colors
        if layer.encoding == "colors":
            class_ids = {code: color_ids[code] for code in codes}
            colors = {code: unpack_color(code) for code in codes if has_colors}
        elif layer.encoding == "names":
            class_ids = {code: name_ids[layer.names[code]] for code in codes}
        else:
            class_ids = {code: code for code in codes}
        if ignored_code is not None and ignored_code in layer.class_ids:
            is_color = layer.encoding == "colors"
            ignored_values.add(
                format_color(unpack_color(ignored_code)) if is_color else str(ignored_code)
            )
        resolved_layers.append(replace(layer, class_ids=class_ids, code_colors=colors))
    _check_class_ids(resolved_layers)
    return ResolvedLabels(resolved_layers, sorted(ignored_values), ignore_index == AUTO)


def assign_color_ids(
    codes: Iterable[int], known_colors: Mapping[int, Color], used_ids: Collection[int] = ()
) -> dict[int, int]:
    """Map color codes to class IDs: as in `known_colors`, and the others on from blue to red."""
    class_ids = {pack_color(color): class_id for class_id, color in known_colors.items()}
    new_codes = sorted(set(codes) - class_ids.keys())
    first_id = max([0, *known_colors, *used_ids]) + 1
    return class_ids | {code: class_id for class_id, code in enumerate(new_codes, first_id)}


def find_background_colors(counts: Mapping[int, int]) -> list[int]:
    """Return which of black and white can be the background. Two results mean it is ambiguous."""
    if counts.keys() == {BLACK, WHITE}:
        return []  # a binary mask
    present_codes = [code for code in (BLACK, WHITE) if code in counts]
    return [
        code for code in present_codes if 2 * counts[code] > sum(counts.values())
    ] or present_codes


def _check_ignore_index(ignore_index: object) -> None:
    if isinstance(ignore_index, str) and ignore_index != AUTO:
        _parse_color(ignore_index)
    elif isinstance(ignore_index, bool) or not isinstance(
        ignore_index, numbers.Integral | str | None
    ):
        raise ValueError(
            f'ignore_index must be an integer, a color, None or "auto", not {ignore_index!r}'
        )


def _parse_color(text: str) -> Color:
    try:
        red, green, blue = ImageColor.getrgb(text)[:3]
    except ValueError:
        raise ValueError(
            f'ignore_index must be an integer, a color such as "#ffffff", None or "auto", '
            f"not {text!r}"
        ) from None
    return red, green, blue


def _pool_counts(layers: Iterable[LabelScene]) -> Counter[int]:
    """Sum the pixel counts of the layers that do not declare their unlabeled pixels."""
    counts = Counter[int]()
    for layer in layers:
        if not layer.declares_unlabeled:
            counts.update({code: layer.code_counts[code] for code in layer.class_ids})
    return counts


def _merge_palettes(
    layers: Sequence[LabelScene], known_classes: Mapping[int, Color]
) -> dict[int, Color]:
    """Return the color of each class ID. Palettes that permute the same colors are rejected."""
    palette = dict(known_classes)
    for layer in layers:
        owners = {color: class_id for class_id, color in palette.items()}
        for class_id, color in layer.colours.items():
            if color in owners and palette.get(class_id, color) != color:
                raise ValueError(
                    f"{layer.name} has the color {format_color(color)} at the palette index "
                    f"{class_id}, but that color is the class {owners[color]} elsewhere. Palette "
                    "indices are class IDs; save all label images with one palette, or as RGB"
                )
            palette.setdefault(class_id, color)
    return palette


def _find_ignored_id(
    layers: Sequence[LabelScene], ignore_index: IgnoreIndex, known_classes: KnownClasses
) -> int | None:
    palette = {code: color for layer in layers for code, color in layer.colours.items()}
    if not isinstance(ignore_index, str):
        return None if ignore_index is None else int(ignore_index)
    if ignore_index != AUTO:
        color = _parse_color(ignore_index)
        gray_value = color[0] if len(set(color)) == 1 and not palette else None
        return next((code for code in palette if palette[code] == color), gray_value)
    if known_classes.ids:
        return None if 0 in known_classes.ids else 0
    counts = _pool_counts(layers)
    nonzero_codes = sorted(counts.keys() - {0})
    is_white = [code in _VOID_VALUES or palette.get(code) == (255,) * 3 for code in nonzero_codes]
    if 0 in counts and is_white == [True]:
        return None  # a binary mask
    for code in nonzero_codes if 2 < len(counts) <= MAX_CLASSES + 1 else ():
        is_majority = 2 * counts[code] > counts.total()
        is_outlier = all(other < code // 4 for other in counts if other != code)
        is_blank = palette.get(code) in ((0,) * 3, (255,) * 3)
        if (code in _VOID_VALUES and (is_majority or is_outlier)) or (is_blank and is_majority):
            name = next(layer.name for layer in layers if code in layer.class_ids)
            raise ValueError(
                f"{name} holds the value {code}, in {counts[code] / counts.total():.0%} of the "
                f"pixels, which may mean unlabeled or be a class. {IGNORE_INDEX_HINT}"
            )
    return 0


def _find_ignored_color(
    layers: Sequence[LabelScene], ignore_index: IgnoreIndex, known_classes: KnownClasses
) -> int | None:
    if ignore_index is None or not layers:
        return None
    if not isinstance(ignore_index, str):  # an integer is a gray level
        return int(ignore_index) * 0x010101 if 0 <= ignore_index <= 255 else None
    if ignore_index != AUTO:
        return pack_color(_parse_color(ignore_index))
    counts = _pool_counts(layers)
    class_codes = set(map(pack_color, known_classes.colors.values())) or {
        i * 0x010101 for i in known_classes.ids
    }
    candidates = find_background_colors({c: n for c, n in counts.items() if c not in class_codes})
    if len(candidates) > 1:
        raise ValueError(
            f"{layers[0].name} has both black and white, and either may be the background. Pass "
            "--ignore-index black, white or none (ignore_index='black', 'white' or None)"
        )
    return candidates[0] if candidates else None


def _assign_color_class_ids(
    layers: Sequence[LabelScene],
    ignored_code: int | None,
    known_classes: KnownClasses,
    palette: Mapping[int, Color],
) -> tuple[dict[int, int], bool]:
    """Return the class ID of each color code, and whether these are more than gray levels."""
    codes = {code for layer in layers for code in layer.class_ids}
    known_colors = {key: rgb for layer in layers for key, rgb in layer.known_colors.items()}
    known_colors = dict(palette) or known_colors
    is_known = any(pack_color(color) in codes - {ignored_code} for color in known_colors.values())
    if all(map(is_gray_code, codes)) and not is_known:
        return {code: code & 0xFF for code in codes}, False  # grayscale that is stored as RGB
    if known_classes.ids and not known_colors:
        raise ValueError(
            f"{layers[0].name} is in color, but the model's classes have no colors; use class IDs"
        )
    if not any(layer.declares_unlabeled and ignored_code in layer.class_ids for layer in layers):
        codes -= {ignored_code}
    if ignored_code is None and not known_colors and BLACK in codes:
        known_colors = {0: unpack_color(BLACK)}
    return assign_color_ids(codes, known_colors, known_classes.ids), True


def _assign_name_class_ids(
    layers: Sequence[LabelScene], known_classes: KnownClasses
) -> dict[str, int]:
    if layers and known_classes.ids and not known_classes.names:
        raise ValueError(
            f"{layers[0].name} has class names, but the model's classes have none; use a column "
            "of class IDs"
        )
    class_ids = {name: class_id for class_id, name in known_classes.names.items()}
    new_names = {name for layer in layers for name in layer.names.values()} - class_ids.keys()
    first_id = max([0, *known_classes.ids]) + 1
    return class_ids | {name: class_id for class_id, name in enumerate(sorted(new_names), first_id)}


def _check_class_ids(layers: Sequence[LabelScene]) -> None:
    class_ids = set[int]()
    for layer in layers:
        class_ids.update(layer.class_ids.values())
        if len(class_ids) > MAX_CLASSES:
            raise create_class_count_error(layer.name)
        if invalid_ids := [value for value in class_ids if not 0 <= value <= MAX_CLASS_ID]:
            raise ValueError(
                f"{layer.name} holds {invalid_ids[0]}, but class IDs must be whole numbers from 0 "
                f"to {MAX_CLASS_ID}. If it means unlabeled, pass --ignore-index {invalid_ids[0]} "
                f"(ignore_index={invalid_ids[0]})"
            )
