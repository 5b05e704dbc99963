"""Evaluates candidates on a sample, by ridge regression on each one's Gram matrix."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from ..._base.feature_step import fit_batches
from ..._base.targets import Targets
from ..._features.moments.estimator import resolve_config
from ..._features.moments.learning import draw_sample, fit_cascade
from ..._features.moments.variants import FeatureVariants
from ..._heads.gram import compute_gram
from ..._heads.validation import validate_ridge
from ..._images.batches import ImageBatches
from ..._images.inputs import InputLayout
from ..._images.resolution import limit_size
from ..._prepare.resizing import PrepareImages
from ..._runtime.types import Array, Pair, Shape
from ..._sparse.csr import BYTES_PER_NONZERO, FeatureMatrix
from .candidates import MAX_SEARCH_SIDE, Candidate, HashOptions, MomentOptions
from .scores import HeldOutErrors, compute_held_out_errors

# A candidate that is twice as slow needs a loss that is lower by this amount and this fraction.
_LOSS_PER_COST_DOUBLING, _LOSS_FRACTION_PER_COST_DOUBLING = 0.002, 0.02
_MAX_FILTER_IMAGES, _N_FILTER_PATCHES = 48, 5000  # From which the filters are learned.
_MAX_SAMPLES_TO_RETUNE_ALPHA = 100


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate's result on the sample `targets`."""

    candidate: Candidate
    gram: Array
    targets: Targets
    alpha: float
    loss: float  # The held-out Brier score, or the squared error of standardized targets.
    held_out: HeldOutErrors

    @property
    def penalized_loss(self) -> float:
        n_doublings = math.log2(self.candidate.cost)
        factor = self.candidate.loss_factor * (1 + _LOSS_FRACTION_PER_COST_DOUBLING) ** n_doublings
        return float(factor * self.loss + _LOSS_PER_COST_DOUBLING * n_doublings)

    def evaluate_subset(self, indices: Array) -> Trial:
        """Repeat the trial on some samples. A large subset keeps `alpha`, which saves time."""
        alpha = self.alpha if len(indices) > _MAX_SAMPLES_TO_RETUNE_ALPHA else None
        gram, targets = self.gram[np.ix_(indices, indices)], self.targets.select(indices)
        return evaluate_candidate(self.candidate, gram, targets, alpha)


def evaluate_candidate(
    candidate: Candidate, gram: Array, targets: Targets, alpha: float | None = None
) -> Trial:
    alpha, loss, held_out = validate_ridge(gram, targets, alpha)
    return Trial(candidate, gram, targets, alpha, loss, compute_held_out_errors(held_out, targets))


class TrialRunner:
    """Evaluates any of `candidates` on one sample. The MomentNets share one set of filters."""

    def __init__(
        self,
        candidates: list[Candidate],
        images: ImageBatches,
        targets: Targets,
        rng: np.random.Generator,
    ) -> None:
        self._images, self._targets, self._rng = images, targets, rng
        self._moment_options = [x.moments for x in candidates if x.moments]
        self._resize_images = cache(partial(_resize_images, images))
        self._grams: dict[Candidate, Array] = {}

    def run_trial(self, candidate: Candidate) -> Trial | None:
        """Return None if the rank of the patches is below the number of a PCANet's filters."""
        for component in candidate.components:
            if component not in self._grams:
                if (features := self._compute_features(component)) is None:
                    return None
                self._grams[component] = compute_gram(features, self._images.n_threads)
        gram = np.mean([self._grams[component] for component in candidate.components], axis=0)
        return evaluate_candidate(candidate, gram, self._targets)

    def _compute_features(self, component: Candidate) -> FeatureMatrix | None:
        if option := component.moments:
            side = self._largest_option.get_working_side(component.size)
            factor = option.get_working_side(component.size) / side
            # Rounding lets candidates share the cached features of nearly equal scales.
            scales = tuple(round(factor * scale, 2) for scale in option.scales)
            return self._variants.compute_features(option.cells, scales, option.symmetry)
        assert component.hashes
        vars(self).pop("_variants", None)  # Frees the cached moments.
        images = self._resize_images(component.size)
        with suppress(ValueError):
            step = fit_batches(component.hashes.make_step(), images.sample(_MAX_FILTER_IMAGES))
            return step.extractor_.transform(images)
        return None

    @property
    def _largest_option(self) -> MomentOptions:
        return max(self._moment_options, key=lambda option: (option.max_side, len(option.scales)))

    @cached_property
    def _variants(self) -> FeatureVariants:
        images, largest = self._images, self._largest_option
        sample, shape = draw_sample(images.sample(_MAX_FILTER_IMAGES), largest.max_side, self._rng)
        config = resolve_config(largest.make_step(), shape)
        config = replace(config, scales=config.scales[:2][-1:])  # One suffices for the filters.
        stages = fit_cascade(config, sample, self._rng, images.n_threads, _N_FILTER_PATCHES)[0]
        return FeatureVariants(stages, images)


def join_trials(moments: Trial, hashes: Trial) -> Trial:
    """Evaluate the concatenation of the two trials' features."""
    candidate = replace(hashes.candidate, moments=moments.candidate.moments)
    return evaluate_candidate(candidate, (moments.gram + hashes.gram) / 2, hashes.targets)


def estimate_bytes_per_image(candidates: list[Candidate], shape: Shape) -> float:
    """Estimate the peak memory of `TrialRunner` for each image of `shape`, Gram matrices aside."""
    components = [component for candidate in candidates for component in candidate.components]
    sizes = (limit_size(component.size, MAX_SEARCH_SIDE) for component in components)
    pixel_bytes = 4 * shape[2] * max(map(math.prod, sizes))
    moment_bytes = _estimate_moment_bytes(
        [component.moments for component in components if component.moments]
    )
    hash_bytes = [
        _estimate_hash_bytes(component.hashes, component.size)
        for component in components
        if component.hashes
    ]
    return pixel_bytes + max([moment_bytes, *hash_bytes])


def _estimate_moment_bytes(options: list[MomentOptions]) -> float:
    """The features of each grid and scale are cached, and one option's are copied twice."""
    cached_widths: dict[object, int] = {}
    n_copied = 0
    for option in options:
        # A stage has two rectified channels for each filter, and a constant channel.
        stages = zip(option.n_filters, option.cells, strict=True)
        width = sum(cells**2 * math.comb(2 * n_filters + 2, 2) for n_filters, cells in stages)
        cached_widths |= {(option.cells, scale): width for scale in option.scales}
        n_copied = max(n_copied, 2 * (len(option.scales) + 1) * width)
    return 4 * (sum(cached_widths.values()) + n_copied)


def _estimate_hash_bytes(option: HashOptions, size: Pair) -> float:
    """The histograms are held as both CSR and dense arrays. Adjacent blocks overlap by half."""
    n_maps, n_bits = option.n_filters
    n_blocks = math.prod(2 / fraction - 1 for fraction in option.block_size)
    block_area = math.prod(size) * math.prod(option.block_size)
    return (
        n_maps * n_blocks * (4 * (1 << n_bits) + BYTES_PER_NONZERO * min(1 << n_bits, block_area))
    )


def _resize_images(images: ImageBatches, size: Pair) -> ImageBatches:
    resized_images = PrepareImages(size, channel_axis=3).fit_transform(images.source)
    return ImageBatches.for_training(
        resized_images, InputLayout(None, 3, images.n_threads)
    ).load_into_memory()
