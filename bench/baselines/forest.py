"""The baseline of PixelClassifier: scikit-image's multiscale features and a random forest."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier


class ForestSegmenter:
    """Classifies the pixels of (h, w, c) images without no-data values. Label 0 is unlabeled."""

    def __init__(self, n_threads: int, n_trees: int = 100) -> None:
        self.forest = RandomForestClassifier(n_trees, n_jobs=n_threads, random_state=0)

    def extract_features(self, image: np.ndarray) -> np.ndarray:
        features = multiscale_basic_features(image, channel_axis=-1, workers=self.forest.n_jobs)  # type: ignore[no-untyped-call]
        return np.asarray(features)

    def fit(self, images: Sequence[np.ndarray], label_masks: Sequence[np.ndarray]) -> Self:
        pairs = zip(images, label_masks, strict=True)
        features = [self.extract_features(image)[mask > 0] for image, mask in pairs]
        labels = [mask[mask > 0] for mask in label_masks]
        self.forest.fit(np.concatenate(features), np.concatenate(labels))
        return self

    def predict(self, image: np.ndarray) -> np.ndarray:
        features = self.extract_features(image)
        labels: np.ndarray = self.forest.predict(features.reshape(-1, features.shape[2]))
        return labels.reshape(image.shape[:2])
