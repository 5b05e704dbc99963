"""How the training time of the automatic estimators grows with the images and the classes."""

from collections.abc import Callable

import numpy as np

from pcanet import AutoClassifier, AutoRegressor

from ..datasets.images import crop_photos
from ..measure import measure_call, run_in_subprocess
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row

_SIDE, _MAX_MEMORY, _IMAGES_PER_CLASS = 32, 1.5e9, 5


def _fit_regressor(count: int) -> tuple[float, float, int]:
    images = crop_photos(count, _SIDE)
    model = AutoRegressor(max_memory=_MAX_MEMORY)
    return _measure_fit(lambda: model.fit(images, images.std(axis=(1, 2, 3))))


def _fit_classifier(count: int) -> tuple[float, float, int]:
    """Each class is one location in the photographs, of which each image is a noisy crop."""
    labels, rng = np.arange(count) // _IMAGES_PER_CLASS, np.random.default_rng(0)
    scenes, corners = (
        crop_photos(labels[-1] + 1, _SIDE + 8)[labels],
        rng.integers(8, size=(count, 2)),
    )
    crops = [x[top:, left:][:_SIDE, :_SIDE] for x, (top, left) in zip(scenes, corners, strict=True)]
    images = np.uint8((crops + rng.normal(0, 4, np.shape(crops))).clip(0, 255))
    return _measure_fit(lambda: AutoClassifier(max_memory=_MAX_MEMORY).fit(images, labels))


def _measure_fit(fit: Callable[[], AutoClassifier | AutoRegressor]) -> tuple[float, float, int]:
    model, seconds, initial_bytes, peak_bytes = measure_call(fit)
    return model.validation_score_, seconds, peak_bytes - initial_bytes


@register_benchmark("speed.auto-scaling")
def time_scaling(options: RunOptions) -> None:
    """Ten times the images, or the images and the classes, with max_memory=1.5e9."""
    print_header("Model", "Images", "Held-out score", "Seconds", "Added megabytes")
    for name, fit, count in (
        ("AutoRegressor", _fit_regressor, 2000),
        ("AutoClassifier", _fit_classifier, 500),
    ):
        for factor in 1, 10:
            image_count = factor * options.select(count, quick=20)
            score, seconds, byte_count = run_in_subprocess(fit, image_count)
            print_row(name, image_count, f"{score:.3f}", f"{seconds:.1f}", round(byte_count / 1e6))
