"""Encoded images, datasets, array-likes and iterables give the results of the equal array."""

import io
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline
from support import assert_csr_equal, make_tinted_images

from pcanet import (
    CNNClassifier,
    DBNClassifier,
    MomentNet,
    PCANet,
    PCANetClassifier,
    PrepareImages,
    ZCAWhitening,
)
from pcanet.io import BadImageError, open_images

IMAGES, LABELS = make_tinted_images(12)
GRAY_IMAGES = IMAGES[..., 0]


def encode_png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


class Dataset:
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        assert type(index) is int
        return self.items[index]


class SliceOnlyArray:
    def __init__(self, array):
        self.array, self.shape, self.max_read_count = array, array.shape, 0

    def __getitem__(self, indices):
        assert isinstance(indices, slice)
        self.max_read_count = max(self.max_read_count, len(self.array[indices]))
        return self.array[indices]


def iter_reused_buffer(images):
    buffer = np.empty_like(images[0])
    for image in images:
        buffer[:] = image
        yield buffer


RANDOM_ACCESS_INPUTS = {
    "bytes": lambda images: list(map(encode_png, images)),
    "file objects": lambda images: [io.BytesIO(encode_png(image)) for image in images],
    "slices only": SliceOnlyArray,
    "dataset": Dataset,
    "dataset of pairs": lambda images: Dataset(zip(images, LABELS, strict=True)),
    "dataset with masks": lambda images: Dataset(zip(images, GRAY_IMAGES, strict=True)),
    "dataset of bytes": lambda images: Dataset({"image": encode_png(x)} for x in images),
    "dataset of Pillow images": lambda images: Dataset((Image.fromarray(x), 0) for x in images),
}
ITERABLES = {
    "images": iter,
    "reused buffer": iter_reused_buffer,
    "batches": lambda images: iter(np.split(images, [5, 6])),
    "tuples of images": lambda images: itertools.batched(images, 2, strict=True),
    "pairs": lambda images: zip(images, LABELS, strict=True),
    "labeled batches": lambda images: [[images[:7], LABELS[:7]], [images[7:], LABELS[7:]]],
    "one-hot batches": lambda images: iter([[images, np.eye(3)[LABELS]]]),
    "mappings": lambda images: ({"label": 0, "image": image} for image in images),
    "bytes": lambda images: map(encode_png, images),
    "mixed": lambda images: iter([encode_png(images[0]), Image.fromarray(images[1]), images[2:]]),
}


@pytest.mark.parametrize("convert", RANDOM_ACCESS_INPUTS.values(), ids=RANDOM_ACCESS_INPUTS)
def test_random_access_input_is_fitted_and_transformed(convert):
    expected, X = PCANet((2, 2), 3).fit_transform(IMAGES), convert(IMAGES)
    assert_csr_equal(PCANet((2, 2), 3, n_threads=2).fit(X).transform(X), expected)
    source = pickle.loads(pickle.dumps(open_images(X)))
    assert_array_equal(list(source[np.array([7, 2, 7])]), IMAGES[[7, 2, 7]])


@pytest.mark.parametrize("images", [IMAGES, GRAY_IMAGES], ids=["color", "gray"])
@pytest.mark.parametrize("convert", ITERABLES.values(), ids=ITERABLES)
def test_iterable_is_transformed(convert, images):
    model = PCANet((2, 2), 3).fit(images)
    assert_csr_equal(model.transform(convert(images)), model.transform(images))
    assert [batch.shape[0] for batch in model.iter_transform(iter(images), 5)] == [5, 5, 2]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (make_pipeline(PrepareImages(12), PCANetClassifier(MomentNet([3]))), "decision_function"),
        (CNNClassifier(epochs=1, layers="4C3-2S"), "predict_proba"),
        (DBNClassifier((4,), epochs=1, pretrain_epochs=1), "predict_proba"),
        (ZCAWhitening(), "transform"),
    ],
    ids=["pipeline", "cnn", "dbn", "zca"],
)
def test_every_estimator_takes_datasets_and_iterables(model, method):
    compute_outputs = getattr(model.fit(Dataset(GRAY_IMAGES), LABELS), method)
    batches = iter(np.split(GRAY_IMAGES, 3))
    assert_allclose(compute_outputs(batches), compute_outputs(GRAY_IMAGES), atol=1e-5)


def test_iterable_is_read_lazily_and_errors_count_from_its_start():
    images = itertools.chain(IMAGES, [np.full((16, 16, 3), np.nan)], itertools.cycle(IMAGES))
    batches = MomentNet([3]).fit(IMAGES).iter_transform(images, 6)
    assert len(next(batches)) == len(next(batches)) == 6
    with pytest.raises(BadImageError, match="image 12 contains NaN"):
        next(batches)


def test_exhausted_iterator_and_paths_are_rejected(tmp_path):
    model = MomentNet([3]).fit(IMAGES)
    with pytest.raises(ValueError, match="yields no images"):
        model.transform(iter([]))
    with pytest.raises(ValueError, match="not paths"):
        model.transform(iter([tmp_path / "a.png"]))


def test_array_like_is_read_in_slices():
    model, array = MomentNet([3]).fit(IMAGES), SliceOnlyArray(IMAGES)
    assert_array_equal(np.vstack(list(model.iter_transform(array, 4))), model.transform(IMAGES))
    assert array.max_read_count == 4


def test_pytorch_dataset_and_loader():
    torch = pytest.importorskip("torch")
    tensors = torch.tensor(IMAGES).permute(0, 3, 1, 2), torch.tensor(LABELS)
    dataset, expected = (
        torch.utils.data.TensorDataset(*tensors),
        MomentNet([3]).fit_transform(IMAGES),
    )

    class IterableImages(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(dataset)

        def __len__(self):
            return len(dataset)

    source = open_images(dataset)
    assert_array_equal(source.labels, LABELS)
    model = MomentNet([3], channel_axis=1).fit(source)
    for X in (dataset, torch.utils.data.DataLoader(dataset, 5), IterableImages(), tensors[0]):
        assert_array_equal(model.transform(X), expected)
