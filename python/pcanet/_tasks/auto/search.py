"""Model selection: all candidates on a small sample, then the best few on a larger one."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..._base.groups import draw_random_ranks
from ..._base.sampling import draw_balanced_sample, select_reweighted
from ..._base.targets import Targets
from ..._features.moments.config import DEFAULT_MAX_SIDE
from ..._images.batches import ImageBatches
from ..._runtime.types import Array
from .candidates import Candidate, MomentOptions
from .trials import Trial, TrialRunner, estimate_bytes_per_image, evaluate_candidate, join_trials

type SearchTable = list[dict[str, str | int | float]]

_FIRST_ROUND_COST = 3e6  # In the units of `Candidate.cost`, microseconds of one core.
_FIRST_ROUND_SIZE_RANGE, _MAX_SECOND_ROUND_SIZE = (200, 500), 2000
_MIN_SAMPLE_SIZE = 32  # Used even if the memory budget is smaller.
_N_FINALISTS, _MAX_FINALIST_LOSS_RATIO = 3, 1.1
_SECOND_ROUND_COST_FRACTION = 0.5  # Of the cost of the best candidate's features for all images.
_MAX_PROMISING_LOSS_RATIO, _MAX_CHEAP_HASHING_SIDE = 0.95, 48
_N_FOLDS = 5

_get_penalized_loss = attrgetter("penalized_loss")


class SearchResult(NamedTuple):
    best_trial: Trial
    table: SearchTable
    selection_bias: Array  # For each image, the error concealed by its use in the selection.


def search_candidates(
    candidates: list[Candidate],
    images: ImageBatches,
    targets: Targets,
    duplicate_groups: Array,
    memory_budget: float,
    rng: np.random.Generator,
) -> SearchResult:
    """Select a candidate. The samples are made smaller if they exceed `memory_budget` bytes."""
    # Of the duplicates that share a class, only one is sampled.
    keys = duplicate_groups * np.int64(targets.strata.max() + 1) + targets.strata
    distinct_ids = np.unique(keys, return_inverse=True)[1]
    eligible_indices = np.flatnonzero(targets.can_be_held_out)
    eligible_indices = eligible_indices[draw_random_ranks(distinct_ids[eligible_indices], rng) == 0]

    def run_round(
        round_candidates: list[Candidate], n_images: int, may_skip: bool
    ) -> tuple[Array, list[Trial]]:
        indices = draw_balanced_sample(targets, eligible_indices, n_images, rng)
        sample = select_reweighted(targets, indices)
        runner = TrialRunner(round_candidates, images.select(indices), sample, rng)
        trials: list[Trial] = []
        for candidate in sorted(round_candidates, key=lambda x: x.hashes is not None):
            is_skipped = may_skip and not _is_promising(candidate, trials)
            if not is_skipped and (trial := runner.run_trial(candidate)):
                trials.append(trial)
        return indices, trials

    n_images = int(
        np.clip(_FIRST_ROUND_COST / _estimate_cost(candidates), *_FIRST_ROUND_SIZE_RANGE)
    )
    n_images = _limit_sample_size(n_images, candidates, images, memory_budget)
    indices, trials = run_round(candidates, n_images, may_skip=True)
    trials = sorted(trials + _join_best_trials(trials), key=_get_penalized_loss)
    table = _make_table(trials, round_number=1)

    max_loss = _MAX_FINALIST_LOSS_RATIO * trials[0].penalized_loss
    finalists = [x.candidate for x in trials[:_N_FINALISTS] if x.penalized_loss <= max_loss]
    cost_budget = _SECOND_ROUND_COST_FRACTION * len(eligible_indices) * finalists[0].cost
    n_images = int(cost_budget / _estimate_cost(finalists))
    n_images = min(n_images, len(eligible_indices) // 4, _MAX_SECOND_ROUND_SIZE)
    n_images = _limit_sample_size(n_images, finalists, images, memory_budget)
    if len(finalists) > 1 and n_images >= 2 * len(indices):
        second_indices, second_trials = run_round(finalists, n_images, may_skip=False)
        if second_trials:
            indices, trials = second_indices, sorted(second_trials, key=_get_penalized_loss)
            table += _make_table(trials, round_number=2)

    selection_bias = np.zeros(distinct_ids.max() + 1)
    selection_bias[distinct_ids[indices]] = _estimate_selection_bias(trials, rng)
    return SearchResult(trials[0], table, selection_bias[distinct_ids])


def _is_promising(candidate: Candidate, trials: list[Trial]) -> bool:
    """Try a costly candidate only if a cheaper step in its direction has lowered the loss."""
    losses = [(x.candidate.moments, x.loss) for x in trials if x.candidate.moments]

    def does_lower_loss(has_feature: Callable[[MomentOptions], bool]) -> bool:
        best_with, best_without = (
            min((loss for options, loss in losses if has_feature(options) == value), default=0)
            for value in (True, False)
        )
        return best_with <= _MAX_PROMISING_LOSS_RATIO * best_without

    if candidate.moments:
        is_fine_pyramid = candidate.moments.max_side > DEFAULT_MAX_SIDE
        return not is_fine_pyramid or does_lower_loss(lambda options: len(options.scales) > 1)
    is_cheap = math.prod(candidate.size) <= _MAX_CHEAP_HASHING_SIDE**2
    return is_cheap or does_lower_loss(lambda options: max(options.cells) > 1)


def _estimate_cost(candidates: list[Candidate]) -> float:
    """Return the cost for one image. MomentNets with the same cells share one pass."""
    pass_costs: dict[object, float] = {}
    for component in (component for candidate in candidates for component in candidate.components):
        key = component.moments.cells if component.moments else component.hashes
        pass_costs[key] = max(pass_costs.get(key, 0), component.cost)
    return sum(pass_costs.values())


def _limit_sample_size(
    n_images: int, candidates: list[Candidate], images: ImageBatches, memory_budget: float
) -> int:
    """Return the largest sample size, up to `n_images`, that fits in `memory_budget` bytes."""
    gram_row_bytes = 4 * n_images * (2 * len(candidates) + 2)  # Each candidate has up to two parts.
    bytes_per_image = estimate_bytes_per_image(candidates, images.shape) + gram_row_bytes
    return int(min(n_images, max(memory_budget / bytes_per_image, _MIN_SAMPLE_SIZE)))


def _join_best_trials(trials: list[Trial]) -> list[Trial]:
    """Return the trial of the best MomentNet and the best PCANet together, if their sizes match."""
    moments = [trial for trial in trials if trial.candidate.moments]
    hashes = [trial for trial in trials if trial.candidate.hashes]
    if not hashes or hashes[0].candidate.size != moments[0].candidate.size:
        return []
    return [
        join_trials(min(moments, key=_get_penalized_loss), min(hashes, key=_get_penalized_loss))
    ]


def _estimate_selection_bias(trials: list[Trial], rng: np.random.Generator) -> Array:
    """Return each sample's error under the selection made without its fold, minus the best's."""
    targets, (indices, best_errors) = trials[0].targets, trials[0].held_out
    groups = np.unique(targets.groups, return_inverse=True)[1]
    folds = rng.permutation(groups.max() + 1)[groups] % _N_FOLDS
    bias = np.zeros(len(targets))
    for fold in np.unique(folds):
        training, is_in_fold = np.flatnonzero(folds != fold), folds[indices] == fold
        if len(training) > 1:
            pairs = ((trial, trial.evaluate_subset(training)) for trial in trials)
            full_trial, subset_trial = min(pairs, key=lambda pair: pair[1].penalized_loss)
            selected_trial = evaluate_candidate(
                full_trial.candidate, full_trial.gram, targets, subset_trial.alpha
            )
            bias[indices[is_in_fold]] = (selected_trial.held_out.errors - best_errors)[is_in_fold]
    return bias


def _make_table(trials: list[Trial], round_number: int) -> SearchTable:
    return [
        {
            "round": round_number,
            "images": len(trial.targets),
            "candidate": str(trial.candidate),
            "loss": trial.loss,
            "alpha": trial.alpha,
        }
        for trial in trials
    ]
