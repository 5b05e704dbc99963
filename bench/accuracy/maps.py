"""Accuracy of PixelClassifier and of the random forest baseline."""

import numpy as np
from sklearn.metrics import cohen_kappa_score

from pcanet import PixelClassifier

from ..datasets.scenes import (
    LABEL_SAMPLERS,
    SCENE_NAMES,
    concatenate_pixels,
    fill_scenes,
    load_scenes,
)
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.forest import ForestSegmenter


@register_benchmark("accuracy.maps")
def score_maps(options: RunOptions) -> None:
    """Cohen's kappa of PixelClassifier and of a random forest, from sparse label masks."""
    print_header("Scene", *(title for name in LABEL_SAMPLERS for title in (name, "Baseline")))
    for name in SCENE_NAMES:
        train, test = load_scenes(options, name)
        baseline, cells = ForestSegmenter(n_threads=2, n_trees=options.select(100, quick=3)), []
        is_test = concatenate_pixels(test.masks) > 0
        true_labels = concatenate_pixels(test.masks)[is_test]
        pairs = zip(fill_scenes(test.images), test.masks, strict=True)
        features = np.concatenate([baseline.extract_features(x)[mask > 0] for x, mask in pairs])
        for sample_labels in LABEL_SAMPLERS.values():
            kappas = []
            for seed in range(options.select(3, quick=1)):
                label_masks = sample_labels(train.masks, seed=seed)
                model = PixelClassifier().fit(train.images, label_masks)
                baseline.fit(fill_scenes(train.images), label_masks)
                predictions = (
                    concatenate_pixels(model.predict(test.images))[is_test],
                    baseline.forest.predict(features),
                )
                kappas.append([cohen_kappa_score(true_labels, labels) for labels in predictions])
            cells += [f"{mean:.3f}" for mean in np.mean(kappas, axis=0)]
        print_row(name, *cells)
