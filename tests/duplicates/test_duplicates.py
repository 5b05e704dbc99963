import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageEnhance
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from pcanet._duplicates.groups import find_duplicate_groups, split_by_duplicate_groups
from pcanet._duplicates.index import find_approximate_neighbors
from pcanet._duplicates.matching import find_duplicate_pairs
from pcanet._duplicates.signatures import compute_signatures, concatenate_signatures
from pcanet._images.batches import ImageBatches
from pcanet._images.inputs import InputLayout


def make_textures(rng, n_images, side=48, contrast=30):
    fields = gaussian_filter(rng.standard_normal((n_images, side, side, 3)), (0, 2, 2, 0))
    return np.uint8((100 + contrast * fields / fields.std()).round().clip(0, 255))


def make_batches(images):
    return ImageBatches.for_training(images, InputLayout(), any_size=True)


def find_groups(images, class_indices):
    return find_duplicate_groups(compute_signatures(make_batches(images)), class_indices)


def recompress(image):
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file)


EDITS = {
    "recompressed": recompress,
    "halved": lambda image: image.resize((24, 24)),
    "stretched": lambda image: image.resize((70, 57)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    **{method.name: lambda image, m=method: image.transpose(m) for method in Image.Transpose},
}


@pytest.mark.parametrize("contrast", [2, 30])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_are_paired_across_two_sets(rng, edit, contrast):
    originals = make_textures(rng, 40, contrast=contrast)
    copies = np.array([EDITS[edit](Image.fromarray(image)) for image in originals[:20]])
    signatures = [compute_signatures(make_batches(images)) for images in (originals, copies)]
    pairs = find_duplicate_pairs(concatenate_signatures(signatures))
    assert sorted(zip(pairs.first, pairs.second, strict=True)) == [(i, 40 + i) for i in range(20)]
    assert ((pairs.similarities > 0.7) & (pairs.similarities <= 1)).all()


def test_all_versions_share_a_group_regardless_of_classes(rng):
    images = list(make_textures(rng, 60))
    images += [np.asarray(edit(Image.fromarray(images[0]))) for edit in EDITS.values()]
    images += [images[0]] * 100
    groups = find_groups(images, np.arange(len(images)) % 2)
    assert (groups[60:] == groups[0]).all()
    assert len(set(groups)) == 60


@pytest.mark.parametrize("n_images", [10, 1500])
def test_only_exact_copies_are_grouped_under_a_fixed_camera(rng, n_images):
    labels = np.arange(n_images) % 2
    images = make_textures(rng, 2, 16)[labels] + rng.normal(0, 1, (n_images, 16, 16, 3))
    groups = find_groups(np.concatenate([images, images]), np.tile(labels, 2))
    assert_array_equal(groups[:n_images], groups[n_images:])
    assert len(set(groups)) > 0.99 * n_images


def test_constant_images_are_duplicates_only_if_equal():
    images = np.uint8([0, 7, 0, 8, 7])[:, None, None] * np.ones((5, 9, 9), np.uint8)
    assert find_groups(images, np.zeros(5, int)).tolist() == [0, 1, 0, 2, 1]


def test_the_index_finds_close_pairs_among_many_vectors(rng):
    vectors = np.float32(rng.standard_normal((1500, 30)))
    vectors = np.concatenate([vectors, vectors + np.float32(rng.normal(0, 0.1, vectors.shape))])
    neighbors = find_approximate_neighbors(vectors, 4)
    assert_array_equal(neighbors[:, 0], np.roll(np.arange(3000), 1500))
    assert_array_equal(find_approximate_neighbors(vectors, 4, n_threads=3), neighbors)


def test_the_index_is_exact_on_few_vectors(rng):
    vectors = np.float32(rng.standard_normal((4, 30)))
    neighbors = find_approximate_neighbors(vectors, 5)
    assert_array_equal(neighbors[:, :3], cdist(vectors, vectors).argsort()[:, 1:])
    assert (neighbors[:, 3:] == -1).all()


def test_a_split_keeps_duplicates_on_one_side(rng):
    images = make_textures(rng, 40)
    images, labels = np.concatenate([images, images[:, ::-1]]), np.arange(80) % 2
    training, test = split_by_duplicate_groups(make_batches(images), labels, 0.25, rng)
    assert not set(training % 40) & set(test % 40)
    assert np.bincount(labels[test]).tolist() == [10, 10]
