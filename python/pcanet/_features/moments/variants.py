"""The features of several MomentNets that share their filters, for model selection."""

from dataclasses import replace

import numpy as np

from ..._images.batches import ImageBatches
from ..._images.resolution import downscale_images
from ..._runtime.native import core
from ..._runtime.types import Array
from .cascade import MomentCascade
from .extractor import MomentExtractor, aggregate_scales
from .learning import fit_stage_normalization


class FeatureVariants:
    """Caches the matrix square roots for each grid and scale, which a symmetry only rearranges."""

    def __init__(self, stages: MomentCascade, images: ImageBatches) -> None:
        self._stages, self._n_images, self._n_threads = stages, len(images), images.n_threads
        self._batches = [
            downscale_images(batch, stages.config.max_side, images.n_threads) for batch in images
        ]
        self._roots: dict[tuple[tuple[int, ...], float], Array] = {}

    def compute_features(
        self, cells: tuple[int, ...], scales: tuple[float, ...], symmetry: str | None
    ) -> Array:
        raw_extractor = self._build_extractor(cells, symmetry)
        scale_features = [self._arrange_features(raw_extractor, cells, scale) for scale in scales]
        extractor = fit_stage_normalization(raw_extractor, iter(scale_features))
        scale_features = [self._arrange_features(extractor, cells, scale) for scale in scales]
        if len(scale_features) == 1:
            return scale_features[0]
        return aggregate_scales(
            scale_features, np.empty((self._n_images, 2 * scale_features[0].shape[1]), np.float32)
        )

    def _build_extractor(self, cells: tuple[int, ...], symmetry: str | None) -> MomentExtractor:
        config = replace(self._stages.config, cells=cells, symmetry=symmetry)
        return MomentExtractor.from_cascade(replace(self._stages, config=config))

    def _arrange_features(
        self, extractor: MomentExtractor, cells: tuple[int, ...], scale: float
    ) -> Array:
        if (cells, scale) not in self._roots:
            raw_extractor = self._build_extractor(cells, None)
            roots = np.empty((self._n_images, raw_extractor.n_columns_per_scale), np.float32)
            self._roots[cells, scale] = raw_extractor.extract_at_scale(
                self._batches, scale, roots, self._n_threads
            )
        features = np.empty((self._n_images, extractor.n_columns_per_scale), np.float32)
        core.encode_features(
            extractor.feature_layout, self._roots[cells, scale], features, self._n_threads
        )
        return features
