"""Classification data sets and their splits. With `--quick`, each is cut to a few dozen images."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.model_selection import StratifiedGroupKFold, train_test_split

from pcanet.io import ImageSource, open_images

from ..registry import RunOptions

ARCHIVES = {
    "Caltech": "caltech5_140x140_grey.npz",
    "EuroSAT": "eurosat_rgb_jpeg_5000.zip",
    "ORL": "orl_faces_112x92.npz",
    "RESISC45": "resisc45_2class_28x28_grey.npz",
    "RESISC45 photos": "resisc45_2class_jpeg_200.zip",
    "UC Merced": "ucmerced_28x28_grey.npz",
}
DIRECTORIES = {
    "UC Merced": "ucmerced",
    "KTH-TIPS": "kth_tips",
    "EuroSAT": "eurosat",
    "NEU": "neu",
    "Flowers": "flowers",
    "Yale B": "yale_b",
    "Magnetic tiles": "magnetic_tiles",
}
_OPEN_ARGUMENTS: dict[str, dict[str, Any]] = {
    "NEU": {"label_pattern": r"(.+)_\d+"},
    "Yale B": {"exclude": "*Ambient*"},
    "Magnetic tiles": {"include": "MT_*/*.jpg"},
}
_TEST_FRACTIONS = {"KTH-TIPS": 0.5, "UC Merced": 0.2, "EuroSAT": 0.2, "NEU": 0.5, "Flowers": 0.2}
_TRAIN_COUNTS_PER_CLASS = {"Caltech": 300, "ORL": 5}
_MAX_EXPOSURE_GAP = 150  # File numbers of one magnetic tile's exposures differ by at most this.


class Split(NamedTuple):
    """Training and test samples: arrays, sparse matrices or image sources."""

    x_train: Any
    y_train: np.ndarray
    x_test: Any
    y_test: np.ndarray


def make_split(samples: Any, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> Split:
    return Split(samples[train], labels[train], samples[test], labels[test])


def fit_and_score(model: Any, split: Split) -> float:
    return float(model.fit(split.x_train, split.y_train).score(split.x_test, split.y_test))


def load_archive(options: RunOptions, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels of one of `ARCHIVES`."""
    path = options.get_path(ARCHIVES[name])
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            indices = _select_samples(options, arrays["labels"])
            return arrays["images"][indices], arrays["labels"][indices]
    with zipfile.ZipFile(path) as archive:
        members = np.sort([member for member in archive.namelist() if member.endswith(".jpg")])
        labels = _encode_labels([Path(member).parent.name for member in members])
        indices = _select_samples(options, labels)
        images = [np.asarray(Image.open(io.BytesIO(archive.read(m)))) for m in members[indices]]
    return np.stack(images), labels[indices]


def split_archive(name: str, images: np.ndarray, labels: np.ndarray, seed: int) -> Split:
    """Use the data set's customary training count per class, or else a stratified 80/20 split."""
    if name not in _TRAIN_COUNTS_PER_CLASS:
        return make_split(images, labels, *_split_stratified(labels, 0.2, seed))
    rng, count = np.random.default_rng(seed), _TRAIN_COUNTS_PER_CLASS[name]
    classes = (np.flatnonzero(labels == label) for label in np.unique(labels))
    train = np.concatenate([rng.permutation(c)[: min(count, len(c) - 1)] for c in classes])
    return make_split(images, labels, train, np.setdiff1d(np.arange(len(labels)), train))


def open_directory(options: RunOptions, name: str) -> Any:
    """Return the labeled `ImageSource` of one of `DIRECTORIES`."""
    images = open_images(options.get_path(DIRECTORIES[name]), **_OPEN_ARGUMENTS.get(name, {}))
    return images[_select_samples(options, images.labels)] if options.quick else images


def split_directory(name: str, images: Any, seed: int = 0) -> list[np.ndarray]:
    """Return the training and test indices of `images`, which `open_directory` returned."""
    if name == "Yale B":
        is_frontal = np.array(["A+000E+00" in path for path in images.names()])
        return [np.flatnonzero(is_frontal), np.flatnonzero(~is_frontal)]
    if name == "Magnetic tiles":
        folds = StratifiedGroupKFold(4, shuffle=True, random_state=seed)
        return list(next(folds.split(images.labels, images.labels, group_exposures(images))))
    return _split_stratified(images.labels, _TEST_FRACTIONS[name], seed)


def group_exposures(images: ImageSource) -> np.ndarray:
    """Return a group index per magnetic tile image, from runs of nearby file numbers."""
    numbers = np.array([int(re.findall(r"num_(\d+)", path)[0]) for path in images.names()])
    sorted_numbers = np.sort(numbers)
    return np.searchsorted(
        sorted_numbers[1:][np.diff(sorted_numbers) > _MAX_EXPOSURE_GAP], numbers, "right"
    )


def get_official_paths(options: RunOptions, name: str) -> list[Path]:
    """Return the paths of the training and test sets of "MNIST" or "CIFAR-10"."""
    if name == "MNIST":
        return [options.get_path(f"mnist/{x}-images-idx3-ubyte.gz") for x in ("train", "t10k")]
    return [options.get_path(f"cifar10/{split_name}") for split_name in ("train", "test")]


def load_official_split(options: RunOptions, name: str) -> Split:
    """Load "MNIST" or "CIFAR-10" into memory."""
    arrays = []
    for path in get_official_paths(options, name):
        source = open_images(path)
        if options.quick:
            source = source[_select_samples(options, source.labels)]
        arrays += [np.stack(list(source)), _encode_labels(source.labels)]
    return Split(*arrays)


def crop_photos(count: int, size: int) -> np.ndarray:
    """Return (count, size, size, 3) crops of scikit-learn's two photos, padded by reflection."""
    photos = np.concatenate(load_sample_images().images)
    corners = np.random.default_rng(0).integers(photos.shape[:2], size=(count, 2))
    photos = np.pad(photos, ((0, size), (0, size), (0, 0)), "symmetric")
    return np.stack([photos[top : top + size, left : left + size] for top, left in corners])


def _encode_labels(labels: Any) -> np.ndarray:
    return np.asarray(np.unique(labels, return_inverse=True)[1])


def _select_samples(options: RunOptions, labels: Any) -> Any:
    """Return an index for all samples, or with `--quick` for the first 12 of three classes."""
    if not options.quick:
        return slice(None)
    return np.concatenate([np.flatnonzero(labels == label)[:12] for label in np.unique(labels)[:3]])


def _split_stratified(labels: np.ndarray, test_fraction: float, seed: int) -> list[np.ndarray]:
    indices = np.arange(len(labels))
    split_indices = train_test_split(
        indices, test_size=test_fraction, stratify=labels, random_state=seed
    )
    return list(split_indices)
