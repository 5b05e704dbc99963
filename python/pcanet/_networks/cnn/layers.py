"""Parses layer specifications such as "6C5-2S-12C5-2S-200F". The core infers the shapes."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ..._runtime.checks import format_size
from ..._runtime.native import core

_LAYER_PATTERN = re.compile(r"([1-9][0-9]{0,5})(?:(C)([1-9][0-9]{0,3})|([SF]))", re.IGNORECASE)
_LAYER_TYPES = {
    "C": core.LayerType.convolution,
    "S": core.LayerType.pooling,
    "F": core.LayerType.dense,
}
_MAX_LAYERS = 200


@dataclass(frozen=True)
class Layer:
    name: str
    layer_type: str  # "C" convolution, "S" pooling or "F" dense
    window: int
    native: core.LayerPlan

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The output shape: (n_maps, height, width), or (n_units,) for a dense layer."""
        shape = self.native.output_shape
        return shape[:1] if self.layer_type == "F" else shape


def parse_layers(
    specification: str, image_shape: tuple[int, int, int], same_padding: bool, n_classes: int
) -> list[Layer]:
    """Return the layers for a (c, h, w) `image_shape`, with the dense output layer appended."""
    if not isinstance(specification, str) or specification.count("-") >= _MAX_LAYERS:
        raise ValueError(f'layers must be a string like "6C5-2S-200F", up to {_MAX_LAYERS} layers')
    return list(_parse_layers_cached(specification, image_shape, same_padding, n_classes))


@lru_cache(maxsize=16)  # parsing takes a fifth of the time of a small batch
def _parse_layers_cached(
    specification: str, image_shape: tuple[int, int, int], same_padding: bool, n_classes: int
) -> list[Layer]:
    layers: list[Layer] = []
    input_shape = image_shape
    for layer_number, name in enumerate((part.strip() for part in specification.split("-")), 1):
        follows_dense = bool(layers) and layers[-1].layer_type == "F"
        try:
            layers.append(_parse_layer(name, input_shape, same_padding, follows_dense))
        except ValueError as error:
            raise ValueError(f"layer {layer_number} ({name[:20]!r}) {error}") from None
        input_shape = layers[-1].native.output_shape
    output_plan = core.LayerPlan(
        _LAYER_TYPES["F"], input_shape, units=n_classes, window=1, same_padding=False
    )
    return [*layers, Layer("output", "F", 1, output_plan)]


def _parse_layer(
    name: str, input_shape: tuple[int, int, int], same_padding: bool, follows_dense: bool
) -> Layer:
    if not (match := _LAYER_PATTERN.fullmatch(name)):
        raise ValueError(
            "does not parse; write 6C5 for 6 maps of 5x5 kernels, 2S for 2x2 pooling or 200F for "
            "200 dense units, and join them with '-'"
        )
    n_units, layer_type = int(match[1]), (match[2] or match[4]).upper()
    if follows_dense and layer_type != "F":
        raise ValueError(
            "requires feature maps, but follows a dense layer; put the dense layers last"
        )
    window = 1 if layer_type == "F" else int(match[3] or n_units)
    try:
        native = core.LayerPlan(
            _LAYER_TYPES[layer_type],
            input_shape,
            units=n_units,
            window=window,
            same_padding=same_padding,
        )
    except ValueError as error:
        padding_hint = "" if same_padding else ', padding="same"'
        raise ValueError(
            f"{error}: its window is {window}x{window}, and its input has "
            f"{format_size(input_shape[1:])} maps; use a smaller window{padding_hint} "
            "or larger images"
        ) from None
    return Layer(name, layer_type, window, native)
