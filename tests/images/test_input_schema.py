"""A model converts or rejects input that differs from its training data."""

import json
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import assert_csr_equal

from pcanet import (
    RBM,
    AutoClassifier,
    ChiSquareNeighbors,
    CNNClassifier,
    DBNClassifier,
    Embedding,
    FastLinearSVC,
    GramRidgeClassifier,
    MomentNet,
    PCANet,
    PCANetClassifier,
    load,
    save,
)
from pcanet._images.batches import ImageBatches
from pcanet._images.inputs import InputLayout
from pcanet._images.resolution import ResolutionRange
from pcanet._images.schema import InputSchema
from pcanet.io import open_images

LABELS = np.arange(30) % 3


def make_gray_levels(seed):
    """Return images in 0 to 1 whose class is their brightness."""
    means = np.take([0.15, 0.4, 0.75], LABELS)[:, None, None]
    return (means + np.random.default_rng(seed).normal(0, 0.08, (30, 12, 12))).clip(0, 1)


def make_textures(seed):
    """Return 32x32 images whose class is their grain size."""
    noise = np.random.default_rng(seed).normal(size=(30, 32, 32))
    fields = [gaussian_filter(x, 0.7 * 2**label) for x, label in zip(noise, LABELS, strict=True)]
    return np.uint8([(128 + 35 * field / field.std()).clip(0, 255) for field in fields])


def resize_images(images, side):
    return [Image.fromarray(x).resize((side, side), Image.Resampling.BICUBIC) for x in images]


SCALES = {
    "8-bit": lambda x: np.uint8(x * 255),
    "10-bit": lambda x: np.uint16(x * 1023),
    "12-bit": lambda x: np.uint16(x * 4095),
    "16-bit": lambda x: np.uint16(x * 65535),
    "unit": lambda x: x,
    "unit of 12-bit": lambda x: x / 16,
    "unit divided again": lambda x: x / 255,
    "percent": lambda x: x * 100,
    "reflectance": lambda x: x * 10_000,
    "signed": lambda x: 2 * x - 1,
    "standardized": lambda x: (x - 0.45) / 0.225,
    "binary": lambda x: np.uint8(x > 0.2),
}


def fit_on_scale(scale):
    return PCANetClassifier(MomentNet((3,), 3)).fit(SCALES[scale](make_gray_levels(0)), LABELS)


@pytest.mark.parametrize(
    ("training_scale", "input_scale"),
    [
        ("16-bit", "12-bit"),
        ("12-bit", "16-bit"),
        ("12-bit", "8-bit"),
        ("8-bit", "10-bit"),
        ("8-bit", "binary"),
        ("8-bit", "unit divided again"),
        ("unit", "signed"),
        ("unit", "standardized"),
        ("unit", "percent"),
        ("unit", "unit of 12-bit"),
        ("reflectance", "unit"),
        ("signed", "unit"),
        ("standardized", "8-bit"),
    ],
)
def test_undeclared_scale_is_rejected(training_scale, input_scale):
    with pytest.raises(ValueError, match=r"image \d+ has .* trained on .*--white-level"):
        fit_on_scale(training_scale).predict(SCALES[input_scale](make_gray_levels(1)))


@pytest.mark.parametrize("scale", [name for name in SCALES if name != "binary"])
def test_one_class_and_a_dark_image_are_accepted(scale):
    model, images = fit_on_scale(scale), make_gray_levels(1)
    for label in range(3):
        assert_array_equal(model.predict(SCALES[scale](images[label::3])), label)
    for gain in (0.1, 0.01):
        assert model.predict(SCALES[scale](gain * images[:1])) == [0]


def test_scale_error_names_the_outlier_image():
    images = make_gray_levels(1)
    images[27] = 2 * images[27] - 1
    with pytest.raises(ValueError, match="image 27 has float values from -"):
        fit_on_scale("unit").predict(images)


@pytest.mark.parametrize(
    "model",
    [
        AutoClassifier(),
        PCANetClassifier(MomentNet((7, 7))),
        PCANetClassifier(PCANet((4, 4), 3, pyramid=(1,)), random_state=0),
        make_pipeline(Embedding(8, MomentNet((7, 7))), GramRidgeClassifier()),
    ],
    ids=["auto", "moments", "pyramid", "embedding"],
)
def test_images_are_resized_to_the_training_resolution(tmp_path, model):
    save(clone(model).fit(make_textures(0), LABELS), tmp_path / "model")
    model, images = load(tmp_path / "model"), make_textures(1)
    assert model.score(images, LABELS) > 0.75
    assert model.score(resize_images(images, 128), LABELS) > model.score(images, LABELS) - 0.15


def test_keep_size_disables_resizing():
    model, images = (
        PCANetClassifier(MomentNet((7, 7))).fit(make_textures(0), LABELS),
        make_textures(1),
    )
    mosaics = np.pad(images, ((0, 0), (0, 96), (0, 96)), mode="symmetric")
    assert model.score(open_images(mosaics, keep_size=True), LABELS) > 0.9
    assert model.score(mosaics, LABELS) < 0.7


@pytest.mark.parametrize("wrap", [ImageBatches.with_cache, ImageBatches.with_mirror_images])
def test_keep_size_applies_to_cached_and_mirrored_images(wrap):
    schema = InputSchema((8, 8, 1), True, resolution=ResolutionRange.from_sizes([(8, 8)]))
    source = open_images(np.zeros((2, 32, 32), np.uint8), keep_size=True).map(np.copy)
    batches = wrap(ImageBatches.for_model(source, InputLayout(), schema))
    assert {batch.shape[1:3] for batch in batches} == {(32, 32)}


def test_equally_many_portrait_and_landscape_images(rng):
    images = [rng.integers(0, 256, shape, np.uint8) for shape in [(400, 640), (640, 400)] * 2]
    assert_array_equal(AutoClassifier().fit(images, [0, 0, 1, 1]).predict(images), [0, 0, 1, 1])


@pytest.mark.parametrize(
    "model",
    [
        FastLinearSVC(),
        GramRidgeClassifier(),
        ChiSquareNeighbors(),
        LogisticRegression(),
        RBM(3, epochs=1),
        DBNClassifier([3], epochs=1),
        PCANet((2, 2), 3, block_size=2, image_shape=(4, 4)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_loaded_model_rejects_reordered_columns(tmp_path, rng, model):
    frame = pd.DataFrame(rng.random((30, 16)), columns=[f"pixel{i}" for i in range(16)])
    save(clone(model).fit(frame, LABELS), tmp_path / "model")
    loaded = load(tmp_path / "model")
    apply_model = getattr(loaded, "predict", None) or loaded.transform
    assert apply_model(frame).shape[0] == 30
    with pytest.raises(ValueError, match="order"):
        apply_model(frame[sorted(frame.columns)])


def test_model_json_is_strict_json(tmp_path):
    images = make_textures(0)[:3]
    for model in (AutoClassifier(), CNNClassifier("2C3-2S", "lp", p=np.inf, epochs=1)):
        save(model.fit(images, LABELS[:3]), tmp_path / "model")
        with zipfile.ZipFile(tmp_path / "model") as archive:
            json.loads(archive.read("model.json"), parse_constant=pytest.fail)
        loaded = load(tmp_path / "model")
        assert getattr(loaded, "p", None) == np.inf or np.isnan(loaded.validation_score_)


class RecordingArray:
    """An array with HDF5's indexing rules, which records the images that are read."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.read_indices = set()

    def __getitem__(self, indices):
        positions = np.arange(len(self.values))[indices]
        assert (np.diff(positions) > 0).all()
        self.read_indices.update(positions.tolist())
        return self.values[indices]


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((10, 12), {}), ((3, 10, 12), {"channel_axis": 1}), ((120,), {"image_shape": (10, 12)})],
)
def test_iter_transform_reads_a_chunked_array_lazily(rng, shape, layout):
    images = rng.random((200, *shape))
    model, chunked = MomentNet((3,), 3, **layout).fit(images), RecordingArray(images)
    batches = model.iter_transform(chunked, batch_size=20)
    first_batch = next(batches)
    assert chunked.read_indices == set(range(20))
    assert_array_equal(np.concatenate([first_batch, *batches]), model.transform(images))
    assert_allclose(clone(model).fit(chunked).filters_[0], model.filters_[0])


def test_a_chunked_array_opens_as_a_source(images):
    model, order = PCANet().fit(images), np.array([7, 2, 2, 11])
    source = open_images(chunked := RecordingArray(images))
    assert_csr_equal(model.transform(source[order]), model.transform(images[order]))
    assert chunked.read_indices == {2, 7, 11}


def test_html_repr_does_not_allocate_feature_names(images):
    pipeline = make_pipeline(PCANet((4, 16), 5, block_size=4)).fit(images)
    assert pipeline[0].n_features_out_ > 10**7
    tracemalloc.start()
    html = pipeline._repr_html_()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "PCANet" in html
    assert peak_bytes < 10**8
