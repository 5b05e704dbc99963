"""Trains and scores several models on one train-test split."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from .._base.labels import encode_labels
from .._duplicates.groups import split_by_duplicate_groups
from .._images.batches import ImageBatches
from .._images.decoded_image import DecodedImage
from .._images.inputs import InputLayout
from .._images.pixels import to_channels
from .._images.schema import infer_training_shape
from .._runtime.types import Array
from .._tasks.classify.pipelines import get_steps
from ..io import ImageSource
from .model_options import ModelOptions
from .reports import Report

_MODEL_TYPES = ("pcanet", "moments", "cnn", "dbn", "pcanet-dbn")
_MIN_UNPADDED_SIDE = 16  # Below it, the default CNN's feature maps would be empty.


def score_all_models(
    source: ImageSource, model_options: ModelOptions, test_fraction: float, threads: int | None
) -> Report:
    """Return a row of metrics, or an error, for each model type."""
    # A single grayscale file must not be rejected because it falls into the test split.
    source = source._map_decoded(partial(_convert_channels, infer_training_shape(source, -1)[2]))
    train_source, test_source = _split_source(source, test_fraction, model_options.seed)
    rows = []
    for name, model in _build_models(model_options, test_source, threads).items():
        try:
            rows.append({"model": name, **score_model(model, train_source, test_source)})
        except OSError:  # An unreadable image fails every model.
            raise
        except (ValueError, MemoryError) as error:  # The model does not suit these images.
            rows.append({"model": name, "error": str(error)})
    if all("error" in row for row in rows):
        raise ValueError(rows[1]["error"])
    return {"training_images": len(train_source), "test_images": len(test_source), "models": rows}


def _split_source(
    source: ImageSource, test_fraction: float, seed: int
) -> tuple[ImageSource, ImageSource]:
    """Return a stratified split into training and test images, with duplicates on one side."""
    class_indices = encode_labels(source.labels, len(source))[1]
    images = ImageBatches.for_training(
        source, InputLayout(), True, uses_scale=False, uses_color=False
    )
    train_indices, test_indices = split_by_duplicate_groups(
        images, class_indices, test_fraction, np.random.default_rng(seed)
    )
    if len(test_indices) == 0:
        raise ValueError("no images are left to test on; raise --test-size or add images")
    return source.select(train_indices), source.select(test_indices)


def score_model(
    model: BaseEstimator, train_source: ImageSource, test_source: ImageSource
) -> dict[str, float]:
    """Fit `model`, and return its test accuracy and timings."""
    start_time = time.perf_counter()
    model.fit(train_source, train_source.labels)
    fit_end_time = time.perf_counter()
    accuracy = float(np.mean(model.predict(test_source) == test_source.labels))
    return {
        "accuracy": accuracy,
        "train_seconds": fit_end_time - start_time,
        "predict_seconds": time.perf_counter() - fit_end_time,
    }


def _build_models(
    model_options: ModelOptions, source: ImageSource, threads: int | None
) -> dict[str, BaseEstimator]:
    preprocessing = model_options.build_preprocessing()
    baseline_steps = [preprocessing, _PixelFlattener(), StandardScaler(), RidgeClassifier(100)]
    models = {"pixels": make_pipeline(*(step for step in baseline_steps if step is not None))}
    for model_type in _MODEL_TYPES:
        uses_preset = model_type.startswith(model_options.get_preset_type())
        own_options = replace(
            model_options,
            preset=model_options.preset if uses_preset else None,
            pyramid=model_options.pyramid if model_type.startswith("pcanet") else None,
        )
        models[model_type] = own_options.build_model(model_type, threads)
    images = preprocessing.fit_transform(source) if preprocessing else source
    if min(images[0].shape[:2]) < _MIN_UNPADDED_SIDE:
        get_steps(models["cnn"])[-1].set_params(padding="same")
    return models


class _PixelFlattener(BaseEstimator):
    def fit(self, source: ImageSource, y: Array) -> _PixelFlattener:
        self.input_ = ImageBatches.for_training(source, InputLayout()).schema
        return self

    def transform(self, source: ImageSource) -> Array:
        images = ImageBatches.for_model(source, InputLayout(), self.input_)
        return images.to_array().reshape(len(source), -1).astype(np.float32)


def _convert_channels(channel_count: int, image: DecodedImage) -> DecodedImage:
    if image.stored_band_count is None:
        return image
    return DecodedImage(
        to_channels(image.pixels, channel_count), image.white_level, image.is_white_explicit
    )
