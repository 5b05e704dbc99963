"""Recall and false-positive rate of the near-duplicate detector."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance

from pcanet._duplicates.matching import find_duplicate_pairs
from pcanet._duplicates.signatures import Signatures, compute_signatures, concatenate_signatures
from pcanet._images.batches import ImageBatches
from pcanet._images.inputs import InputLayout

from ..datasets.images import load_archive, load_official_split
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row


def _recompress(image: Image.Image) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=70)
    return Image.open(file)


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG quality 70": _recompress,
    "resized to 32": lambda image: image.resize((32, 32), Image.Resampling.BILINEAR),
    "resized to 96": lambda image: image.resize((96, 96)),
    "10% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.1),
    "transposed": lambda image: image.transpose(Image.Transpose.TRANSVERSE),
}


def _compute_signatures(images: np.ndarray) -> Signatures:
    return compute_signatures(ImageBatches.for_training(images, InputLayout()))


@register_benchmark("accuracy.duplicates")
def score_duplicates(options: RunOptions) -> None:
    """The fraction of edited copies that are detected, and of distinct images that are flagged."""
    images = load_archive(options, "EuroSAT")[0][1::2]  # The even ones set the thresholds.
    originals = _compute_signatures(images)
    print_header("EuroSAT copies", "Detected")
    for name, edit in EDITS.items():
        copies = np.array([edit(Image.fromarray(image)) for image in images])
        signatures = concatenate_signatures([originals, _compute_signatures(copies)])
        groups = find_duplicate_pairs(signatures).compute_groups().reshape(2, -1)
        print_row(name, f"{np.mean(groups[0] == groups[1]):.2%}")

    datasets = {
        "EuroSAT": images,
        "ORL": load_archive(options, "ORL")[0],
        "MNIST": load_official_split(options, "MNIST").x_test,
    }
    print_header("Distinct images", "Flagged")
    for name, dataset in datasets.items():
        groups = find_duplicate_pairs(_compute_signatures(dataset)).compute_groups()
        print_row(name, f"{np.mean(np.bincount(groups)[groups] > 1):.2%}")
