"""The validated parameters of a MomentNet, with defaults that depend on the image shape."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from ..._runtime.checks import as_list, check_choice, check_integer, check_positive, is_sequence
from ..._runtime.types import Shape

MAX_BANDS = 16  # more are reduced to this many principal components
_MAX_STAGES, _MAX_FILTERS, _MAX_PATCH_SIZE, _MAX_CELLS, _MAX_POOL_SIZE = 12, 255, 15, 16, 8
DEFAULT_MAX_SIDE, MAX_SINGLE_SCALE_SIDE = 96, 160  # in pixels
HALF_OCTAVE_SCALES = (1.0, 0.71, 0.5, 0.35, 0.25, 0.18, 0.125)
_MAX_SCALES = 12
_FIRST_RANK, _LATER_RANK = 20, 16  # a narrower first projection loses color information
_PATCH_VALUES_PER_FILTER = 2.25
_MAX_PATCH_DIMENSION = 8192  # the size of the covariance matrix is its square


@dataclass(frozen=True)
class MomentNetConfig:
    n_filters: tuple[int, ...]
    patch_size: tuple[int, ...]
    cells: tuple[int, ...]
    scales: tuple[float, ...]
    pooling: str
    pool_size: int
    symmetry: str | None
    max_side: float | None = None
    precision: str = "float32"
    bottleneck: tuple[int, ...] | None = None  # for each stage after the first; None for float32

    @classmethod
    def from_parameters(
        cls,
        shape: Shape,
        *,
        n_filters: object,
        patch_size: object,
        cells: object,
        scales: object,
        pooling: str,
        pool_size: object,
        symmetry: str | None,
        max_side: object = None,
        precision: str | None = "float32",
        bottleneck: object = None,
    ) -> MomentNetConfig:
        """Validate the parameters, and resolve each None for images of the median `shape`."""
        side, n_channels = math.sqrt(shape[0] * shape[1]), min(shape[2], MAX_BANDS)
        side_limit = resolve_max_side(max_side, scales)
        side = min(side, side_limit or side)
        precision = _parse_precision(precision, pooling, bottleneck)
        sequence_lengths = (
            len(as_list(value)) for value in (n_filters, patch_size, cells) if is_sequence(value)
        )
        n_stages = next(sequence_lengths, _get_default_stage_count(side))
        check_integer("the number of stages", n_stages, maximum=_MAX_STAGES)
        default_counts = list(_get_filter_counts(n_stages, n_channels))
        default_patch_sizes = [5 if n_channels < 3 else 3, *[3] * (n_stages - 1)]
        default_cells = [
            2 if side / 2**stage >= 12 and side <= 40 else 1 for stage in range(n_stages)
        ]
        filter_counts = _parse_per_stage("n_filters", n_filters, default_counts, 1, _MAX_FILTERS)
        patch_sizes = _parse_per_stage(
            "patch_size", patch_size, default_patch_sizes, 1, _MAX_PATCH_SIZE
        )
        ranks = None
        if precision == "int8":
            ranks = _parse_bottleneck(bottleneck, filter_counts, patch_sizes)
        config = cls(
            n_filters=filter_counts,
            patch_size=patch_sizes,
            cells=_parse_per_stage("cells", cells, default_cells, 0, _MAX_CELLS),
            scales=_parse_scales(scales, side),
            pooling=check_choice("pooling", pooling, ("mean", "spectral", "max", "lp")),
            pool_size=check_integer("pool_size", pool_size, 2, _MAX_POOL_SIZE),
            symmetry=check_choice("symmetry", symmetry, (None, "mirror", "all")),
            max_side=side_limit,
            precision=precision,
            bottleneck=ranks,
        )
        if any(patch % 2 == 0 for patch in config.patch_size):
            raise ValueError(
                f"patch_size must be odd, so that it has a center pixel, not {patch_size}"
            )
        if config.cells[-1] == 0:
            raise ValueError("the last stage has cells=0, so its output is unused; remove it")
        for _, n_inputs, patch, _ in config.get_bank_shapes(shape[2]):
            check_integer(
                "the number of values in a patch", n_inputs * patch**2, maximum=_MAX_PATCH_DIMENSION
            )
        return config

    def get_bank_shapes(self, n_bands: int) -> list[tuple[int, int, int, int]]:
        input_channel_counts = [
            min(n_bands, MAX_BANDS),
            *(2 * n_filters for n_filters in self.n_filters[:-1]),
        ]
        stages = zip(self.n_filters, input_channel_counts, self.patch_size, strict=True)
        return [(n_filters, n_channels, side, side) for n_filters, n_channels, side in stages]


def get_default_filter_counts(side: float, n_bands: int) -> tuple[int, ...]:
    return _get_filter_counts(_get_default_stage_count(side), n_bands)


def _get_filter_counts(n_stages: int, n_bands: int) -> tuple[int, ...]:
    """Return counts L for which 2L + 1 (two signs and a constant) just fits the SIMD vectors."""
    return (15 if n_bands == 1 else 23, 47, *[63] * n_stages)[:n_stages]


def _get_default_stage_count(side: float) -> int:
    """Return a stage count that gives the last feature maps a side of about 8 to 50 pixels."""
    return 2 + bisect_right((20, 48, 400), side)


def resolve_max_side(max_side: object, scales: object) -> float | None:
    if max_side is None:
        return None
    if isinstance(max_side, str):
        check_choice("max_side", max_side, ["auto"])
        return DEFAULT_MAX_SIDE if scales is None else None
    if (side := check_positive("max_side", max_side)) < 1:
        raise ValueError(f"max_side must be at least 1 pixel, not {max_side!r}")
    return side


def _parse_precision(precision: str | None, pooling: str, bottleneck: object) -> str:
    if precision is None:
        precision = "int8" if pooling == "mean" else "float32"
    if check_choice("precision", precision, ("int8", "float32")) == "float32":
        if bottleneck is not None:
            raise ValueError('bottleneck needs precision="int8" and pooling="mean"')
    elif pooling != "mean":
        raise ValueError(f'precision="int8" needs pooling="mean", not {pooling!r}')
    return precision


def _parse_bottleneck(
    bottleneck: object, filter_counts: tuple[int, ...], patch_sizes: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the rank of each projection. The default is a multiple of 4, which fills a quad."""
    default = []
    for stage in range(1, len(filter_counts)):
        min_rank = _PATCH_VALUES_PER_FILTER * filter_counts[stage] / patch_sizes[stage] ** 2
        rank = max(_FIRST_RANK if stage == 1 else _LATER_RANK, 4 * math.ceil(min_rank / 4))
        default.append(min(rank, 2 * filter_counts[stage - 1]))
    if is_sequence(bottleneck) and len(as_list(bottleneck)) != len(default):
        raise ValueError(
            f"bottleneck must have {len(default)} entries, one for each stage after the first, "
            f"not {len(as_list(bottleneck))}"
        )
    return _parse_per_stage("bottleneck", bottleneck, default, 1, 2 * _MAX_FILTERS)


def _parse_scales(scales: object, side: float) -> tuple[float, ...]:
    if scales is None:
        return HALF_OCTAVE_SCALES if side > MAX_SINGLE_SCALE_SIDE else (1.0,)
    factors = tuple(check_positive("scales", factor) for factor in as_list(scales))
    if not 0 < len(factors) <= _MAX_SCALES or max(factors) > 1:
        raise ValueError(f"scales must be 1 to {_MAX_SCALES} fractions in (0, 1], not {scales!r}")
    return factors


def _parse_per_stage(
    name: str, value: object, default: list[int], minimum: int, maximum: int
) -> tuple[int, ...]:
    if value is None:
        return tuple(default)
    values = as_list(value) if is_sequence(value) else [value] * len(default)
    if len(values) != len(default):
        raise ValueError(
            f"{name} has {len(values)} entries, but there are {len(default)} stages; give one "
            "number, or one entry per stage"
        )
    return tuple(check_integer(name, entry, minimum, maximum) for entry in values)
