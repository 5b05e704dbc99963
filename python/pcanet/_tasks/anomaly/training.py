"""Fits an anomaly model, and scores each normal image with a model that has not seen its group."""

import math
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..._base.groups import merge_groups
from ..._features.cells import FRAME_ALIGNMENT, CellFeatures
from ..._images.batches import ImageBatches
from ..._runtime.arrays import get_spaced_indices
from ..._runtime.types import Array
from .frames import ExposureNormalization, compute_aspect_range
from .model import AnomalyModel, FrameEncoder
from .registration import Registration, make_thumbnail, select_mode
from .scorer_trainer import MAX_FITTED_IMAGES, ScorerTrainer
from .training_frames import TrainingFrames

_MIN_GROUP_COUNT, _N_FOLDS, _SCALE_QUANTILE = 3, 5, 0.9
_CALIBRATION_EXCEEDANCES = 8  # The number of held-out scores above the threshold to aim for.
_N_SAMPLED_IMAGES, _MAX_SAMPLED_VALUES, _CROP_SIDE = 40, 1 << 24, 256


class AnomalyConfig(NamedTuple):
    false_positive_rate: float
    mode: str
    max_side: float | None  # None for tiles
    roi: Array | None


class TrainingResult(NamedTuple):
    model: AnomalyModel
    mode: str
    scores: Array  # of held-out normal images
    group_count: int  # among those images


def train_model(
    images: ImageBatches, groups: Array, config: AnomalyConfig, rng: np.random.Generator
) -> TrainingResult:
    """Fit to a bounded sample of the normal `images`."""
    count = max(MAX_FITTED_IMAGES, math.ceil(_CALIBRATION_EXCEEDANCES / config.false_positive_rate))
    indices = np.sort(rng.permutation(len(images))[:count])
    with tqdm(
        total=3 * len(indices), unit=" images", leave=False, disable=not images.verbose
    ) as progress_bar:
        frames = TrainingFrames(images.select(indices), config.max_side, config.roi, progress_bar)
        groups = merge_groups(
            np.unique(groups[indices], return_inverse=True)[1], frames.duplicate_groups
        )
        group_ids, groups = np.unique(groups, return_inverse=True)
        if len(group_ids) < _MIN_GROUP_COUNT:
            raise ValueError(
                f"training needs at least {_MIN_GROUP_COUNT} normal images that are not "
                f"duplicates or in one group, but there are {len(group_ids)}"
            )
        folds = rng.permutation(len(group_ids))[groups] % _N_FOLDS
        encoder, mode = _fit_encoder(frames, config, rng)
        scorer, maxima = ScorerTrainer(frames, encoder, rng).fit_scorer(folds)
    level_scales = np.maximum(np.quantile(maxima, _SCALE_QUANTILE, axis=0), 1).astype(np.float32)
    model = AnomalyModel(encoder, scorer, level_scales, compute_aspect_range(frames.sizes))
    return TrainingResult(model, mode, (maxima / level_scales).max(axis=1), len(group_ids))


def _fit_encoder(
    frames: TrainingFrames, config: AnomalyConfig, rng: np.random.Generator
) -> tuple[FrameEncoder, str]:
    crops, thumbnails = [], []
    indices = get_spaced_indices(len(frames), _N_SAMPLED_IMAGES).tolist()
    side = min(
        _CROP_SIDE, math.isqrt(_MAX_SAMPLED_VALUES // len(indices) // frames.images.shape[2])
    )
    side = max(side - side % FRAME_ALIGNMENT, FRAME_ALIGNMENT)
    for pixels in map(frames.read_pixels, indices):
        top, left = (rng.integers(max(0, length - side) + 1) for length in pixels.shape[:2])
        crops.append(pixels[top : top + side, left : left + side].copy())
    normalization = ExposureNormalization.fit(crops, frames.exposures)
    features = CellFeatures.fit(
        [normalization.apply(x, None) for x in crops], rng, frames.images.n_threads
    )
    mode, registration = config.mode if frames.size else "texture", None
    if mode != "texture":
        for pixels in map(frames.read_pixels, indices):
            thumbnails.append(make_thumbnail(normalization.apply(pixels, frames.roi), frames.roi))
        mode = select_mode(thumbnails) if mode == "auto" else mode
    if mode != "texture":
        registration = Registration.fit(thumbnails, allows_rotation=mode == "rotating")
    return FrameEncoder(frames.size, frames.roi, normalization, registration, features), mode
