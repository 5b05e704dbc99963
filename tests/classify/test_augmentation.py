"""Augmented views: what they change, how they are selected, and that they do not leak."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import make_noise

from pcanet import Embedding, MomentNet, PCANet, PCANetClassifier, PCANetRegressor, presets
from pcanet._base.targets import Targets
from pcanet._base.views import make_views
from pcanet._images.augmentation import AUGMENTATIONS
from pcanet._images.batches import ImageBatches
from pcanet._images.inputs import InputLayout
from pcanet._tasks.classify.base import fit_and_validate

NETWORK = MomentNet((7, 7), cells=1)


def make_textures(count, sigmas, seed=0):
    """Return color noise that is smoothed by one of `sigmas`, and the index of that sigma."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % len(sigmas)
    planes = [gaussian_filter(rng.standard_normal((16, 16)), sigmas[label]) for label in labels]
    planes = np.array([plane / plane.std() for plane in planes])
    noise = rng.normal(0, 3, (count, 16, 16, 3))
    return np.uint8((128 + 30 * planes[..., None] + noise).clip(0, 255)), labels


def compress_as_jpeg(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=60)
    return np.asarray(Image.open(file))


def make_view_array(images, augmentations, n_threads=1, max_side=None):
    batches = ImageBatches.for_training(images, InputLayout(None, 3, n_threads), any_size=True)
    indices, rng = np.arange(len(images)), np.random.default_rng(0)
    return np.concatenate(list(make_views(batches, indices, augmentations, max_side, rng)))


@pytest.mark.parametrize("name", AUGMENTATIONS)
@pytest.mark.parametrize(("dtype", "n_bands"), [("u1", 3), ("u2", 5), ("f4", 2), ("f8", 3)])
def test_views_are_changed_and_independent_of_the_thread_count(name, dtype, n_bands):
    images = make_noise((4, 9, 14, n_bands), np.dtype(dtype).type)
    views = make_view_array(images, [name])
    assert (views.shape, views.dtype) == (images.shape, images.dtype)
    assert np.isfinite(views).all()
    assert (views != images).any(axis=(1, 2, 3)).all()
    assert_array_equal(views, make_view_array(images, [name], n_threads=3))


def test_views_are_made_at_the_working_resolution():
    views = make_view_array(make_noise((2, 40, 90, 1), np.uint8), AUGMENTATIONS, max_side=12)
    assert (views.shape, views.dtype) == ((2, 8, 18, 1), np.uint8)


def test_augmentation_removes_the_loss_under_jpeg_compression():
    sigmas = [(1, 1), (1, 2.5), (2.5, 1)]
    (images, labels), (test_images, test_labels) = (make_textures(90, sigmas, i) for i in (0, 1))
    images[labels == 0] += (
        np.uint8([2, 0, 0]) * (np.indices((16, 16)).sum(0) % 2 * 9).astype("u1")[..., None]
    )
    test_images = [compress_as_jpeg(image) for image in test_images]
    plain_score, augmented_score = (
        PCANetClassifier(NETWORK, augment=augment)
        .fit(images, labels)
        .score(test_images, test_labels)
        for augment in (False, None)
    )
    assert plain_score < 0.8 < augmented_score


def test_validation_rejects_the_change_that_defines_the_target():
    images = make_textures(80, [1.5])[0]
    factors = np.linspace(0.8, 1.2, len(images))
    model = PCANetRegressor(NETWORK).fit(
        np.uint8(images * factors[:, None, None, None] / 1.2), factors
    )
    assert "lighting" not in model.augmentations_

    labels = np.arange(len(images)) % 2
    images[..., 0] = images[..., 0] * (1 - 0.01 * labels[:, None, None])
    assert "color" not in PCANetClassifier(NETWORK).fit(images, labels).augmentations_


@pytest.mark.parametrize("C", [None, 10])
def test_views_do_not_leak_into_validation(rng, C):
    images, labels = make_textures(120, [1.5])[0], rng.permutation(120) % 2
    model = PCANetClassifier(NETWORK, C=C, random_state=0)
    held_out = fit_and_validate(model, images, Targets.for_classification(labels, len(labels)))
    assert model.augmentations_
    assert np.mean((held_out.scores > 0) == labels[held_out.indices]) < 0.7


def test_augment_is_on_by_default_only_for_dense_features():
    images, labels = make_textures(24, [(1, 2.5), (2.5, 1)])
    hashes = PCANet((2, 3), 3, block_size=8)
    models = [
        presets.get("moments-fast"),
        PCANetClassifier(NETWORK, augment=False),
        PCANetClassifier(hashes),
        PCANetClassifier(hashes, augment=True, random_state=0),
    ]
    is_augmented = [bool(model.fit(images, labels).augmentations_) for model in models]
    assert is_augmented == [True, False, False, True]


def test_a_memory_limit_lowers_the_view_count_instead_of_failing(digits):
    model = PCANetClassifier(MomentNet([3]), max_memory=2e6).fit(*digits[:2])
    assert model.score(*digits[2:]) > 0.5


def test_an_embedding_keeps_a_changed_image_closer_to_its_original():
    images = make_textures(60, [1, 2])[0]
    changed_images = [compress_as_jpeg(np.uint8(0.9 * image)) for image in images]

    def compute_similarity(augment):
        model = Embedding(8, NETWORK, augment=augment).fit(images)
        return (model.transform(images) * model.transform(changed_images)).sum(axis=1).mean()

    assert compute_similarity(True) > compute_similarity(False) + 0.05
