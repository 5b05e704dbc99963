"""The candidate feature extractors of the search, which depend on the size of the images."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..._base.feature_step import FeatureStep
from ..._features.hashing.estimator import PCANet
from ..._features.moments.config import (
    DEFAULT_MAX_SIDE,
    HALF_OCTAVE_SCALES,
    MAX_BANDS,
    get_default_filter_counts,
)
from ..._features.moments.estimator import MomentNet
from ..._heads.neighbors import ChiSquareNeighbors
from ..._images.resolution import limit_size
from ..._runtime.checks import format_size
from ..._runtime.types import Pair, Shape
from ..classify.classifier import PCANetClassifier

# A side is that of a square of the same area, in pixels.
MAX_SEARCH_SIDE = 200  # No candidate works at a larger size.
_FINE_PYRAMID_SIDE = 136  # Half an octave above the default, so that they share their scales.
_MIN_SCALE_SIDE, _MIN_MULTISCALE_SIDE = 30, 72
_MAX_CELL_GRID_SIDE, _MAX_HASHING_SIDE = 64, 128
_MIN_HASHING_SIDE, _MIN_LARGE_PATCH_SIDE = 6, 20

# Only rotation-invariant features get rotated views, which remove a tenth of the errors on aerial
# scenes. The trials use no views.
_ROTATED_VIEW_LOSS_FACTOR = 0.93

# Costs are in microseconds of a typical core. They are estimates, so that results do not depend
# on a clock.
_COST_PER_MOMENT_PIXEL, _COST_PER_MATRIX_ROOT = 0.12, 60
_COST_PER_HASH_PIXEL, _COST_PER_NONZERO = 0.18, 0.03

# Small blocks, the paper's 8x6 of 192x168, tolerate any lighting. Thin ones also tolerate pose.
SMALL_BLOCKS, THIN_BLOCKS = (1 / 24, 1 / 28), (1 / 24, 1 / 4)


class MomentOptions(NamedTuple):
    n_filters: tuple[int, ...]
    cells: tuple[int, ...]
    max_side: float
    scales: tuple[float, ...]
    symmetry: str | None

    def make_step(self) -> MomentNet:
        return MomentNet(**self._asdict())

    def get_working_side(self, size: Pair) -> float:
        """Return the side at which scale 1 takes images of `size`."""
        return min(self.max_side, math.sqrt(math.prod(size)))

    def estimate_cost(self, size: Pair) -> float:
        root_count = len(self.scales) * sum(side**2 for side in self.cells)
        area = sum((scale * self.get_working_side(size)) ** 2 for scale in self.scales)
        return _COST_PER_MOMENT_PIXEL * area + _COST_PER_MATRIX_ROOT * root_count

    def describe(self, size: Pair) -> str:
        side = self.get_working_side(size)
        phrases = [f"moments at {side:.0f} pixels"]
        if len(self.scales) > 1:
            phrases = [f"moments at {side:.0f} to {side * self.scales[-1]:.0f} pixels"]
        if max(self.cells) > 1:
            phrases.append(f"{format_size([self.cells[0]] * 2)} cells")
        if self.symmetry:
            phrases.append(
                "mirror-invariant" if self.symmetry == "mirror" else "rotation-invariant"
            )
        return ", ".join(phrases)


class HashOptions(NamedTuple):
    name: str
    n_filters: tuple[int, int]
    patch_size: int
    block_size: tuple[float, float]

    def make_step(self) -> PCANet:
        return PCANet(self.n_filters, self.patch_size, padding="edge", block_size=self.block_size)

    def estimate_cost(self, size: Pair) -> float:
        area = math.prod(size)
        return _COST_PER_HASH_PIXEL * area + _COST_PER_NONZERO * min(8 * area, 50_000)

    def describe(self, size: Pair) -> str:
        return f"hashes in {self.name}"


@dataclass(frozen=True)
class Candidate:
    size: Pair  # to which images are resized, or else their typical size
    moments: MomentOptions | None = None
    hashes: HashOptions | None = None
    loss_factor: float = field(default=1.0, compare=False)  # the expected effect of rotated views

    @property
    def resizes(self) -> bool:
        """Whether all images are resized to `size`, which hashes require."""
        return self.hashes is not None

    @property
    def components(self) -> list[Candidate]:
        """The candidate itself, or the two that it concatenates."""
        if self.moments and self.hashes:
            return [replace(self, hashes=None), replace(self, moments=None)]
        return [self]

    @property
    def cost(self) -> float:
        """The estimated cost of one image."""
        return sum(options.estimate_cost(self.size) for options in self._options)

    @property
    def _options(self) -> list[MomentOptions | HashOptions]:
        return [options for options in (self.moments, self.hashes) if options]

    def make_features(self) -> FeatureStep | list[FeatureStep]:
        steps: list[FeatureStep] = [options.make_step() for options in self._options]
        return steps if len(steps) > 1 else steps[0]

    def __str__(self) -> str:
        text = " and ".join(options.describe(self.size) for options in self._options)
        return f"{text}, at {format_size(self.size)}" if self.resizes else text


def list_candidates(shape: Shape, augment: bool) -> list[Candidate]:
    """Return the candidates for images of a typical `shape`. The first is the default."""
    return _list_moment_candidates(shape, augment) + _list_hash_candidates(shape)


def make_face_classifier(block_size: tuple[float, float] = THIN_BLOCKS) -> PCANetClassifier:
    features = PCANet((8, 8), 5, padding="edge", block_size=block_size, block_overlap=0, norm=None)
    return PCANetClassifier(features, ChiSquareNeighbors())


def limit_face_size(size: Pair) -> Pair:
    return limit_size(size, MAX_SEARCH_SIDE)


def _list_moment_candidates(shape: Shape, augment: bool) -> list[Candidate]:
    side = math.sqrt(shape[0] * shape[1])
    pyramids: list[tuple[float, tuple[float, ...]]] = [(DEFAULT_MAX_SIDE, (1.0,))]
    for max_side, min_side in (
        (DEFAULT_MAX_SIDE, _MIN_MULTISCALE_SIDE),
        (_FINE_PYRAMID_SIDE, _MAX_HASHING_SIDE),
    ):
        if side >= min_side:
            min_scale = _MIN_SCALE_SIDE / min(side, max_side)
            pyramids.append((max_side, tuple(x for x in HALF_OCTAVE_SCALES if x >= min_scale)))
    filter_counts = get_default_filter_counts(min(side, DEFAULT_MAX_SIDE), shape[2])
    stage_count = len(filter_counts)
    variants = [
        MomentOptions(filter_counts, (1,) * stage_count, max_side, scales, symmetry)
        for max_side, scales in pyramids
        for symmetry in (None, "mirror", "all")
    ]
    cells = (3, 2, 2, 1)[:stage_count] if stage_count > 2 else (2, 1)
    for symmetry in (None, "mirror"):
        variants.append(MomentOptions(filter_counts, cells, _MAX_CELL_GRID_SIDE, (1.0,), symmetry))
    factors = {"all": _ROTATED_VIEW_LOSS_FACTOR if augment else 1.0, "mirror": 1.0, None: 1.0}
    return [Candidate(shape[:2], x, loss_factor=factors[x.symmetry]) for x in variants]


def _list_hash_candidates(shape: Shape) -> list[Candidate]:
    size = limit_size(shape[:2], _MAX_HASHING_SIDE)
    if min(size) < _MIN_HASHING_SIDE or shape[2] > MAX_BANDS:  # PCANet does not reduce the bands.
        return []
    variants = [HashOptions("blocks", (6, 5), 3, (0.4, 0.4))]
    if min(size) >= _MIN_LARGE_PATCH_SIDE:
        variants = [
            HashOptions("blocks", (8, 8), 7, (0.25, 0.25)),
            HashOptions("wide blocks", (8, 8), 5, (0.25, 0.5)),
        ]
    return [Candidate(size, hashes=options) for options in variants]
