"""Directories of images, with detection of data set splits and of label masks among them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._images.decoded_image import BadImageError
from .._images.sources import ImageSource
from .._runtime.arrays import get_spaced_indices
from .._runtime.types import Array
from .files import FileSource
from .labels import normalize_text_labels
from .path_filter import PathFilter

SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_TRAINING_PATTERN = "train(?:ing|val)?"
_HELD_OUT_PATTERN = "test(?:ing)?|val(?:id|idation)?|dev|eval(?:uation)?|pred|holdout|unlabell?ed"
_ANNOTATION_PATTERN = "masks?|gt|ground ?truths?|labels?|annotations?|seg(?:mentation)?s?"
_MASK_NAME_PATTERN = re.compile(
    rf"(.+)[ _.-](?:{_ANNOTATION_PATTERN})".replace(" ?", "[ _-]?"), re.IGNORECASE
)
_MAX_SPLITS = 3
_MAX_SAMPLED_PAIRS = 8


def open_directory(root: Path, names: list[str], path_filter: PathFilter) -> FileSource:
    """Open the images `names` below `root`, each labeled with its top-level subdirectory."""
    if not names:
        raise ValueError(f"{root} contains no images (JPEG, PNG, TIFF, BMP, GIF, WebP, etc.)")
    top_directories = [name.partition("/")[0] if "/" in name else "" for name in names]
    source = FileSource(root, names, normalize_text_labels(top_directories))
    selected_names = list(filter(path_filter.accepts, names)) if any(path_filter) else names
    if not path_filter.include:
        check_no_masks(root, selected_names, source)
    if splits := find_splits(selected_names):
        source.label_error = (
            f"the subdirectories are splits, not classes ({', '.join(splits)}); pass the one to "
            f"use, such as {root / splits[0]}, or give the labels in a CSV list"
        )
    return source


def list_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Return the sorted relative paths of the visible files below `root` that have `suffixes`."""

    def iter_names(directory: Path, prefix: str, ancestors: set[Path]) -> Iterator[str]:
        with os.scandir(directory) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing)
        for name, is_directory in entries:
            if name.startswith(".") or name in SYSTEM_DIRECTORIES:
                continue
            if not is_directory:
                if name.lower().endswith(suffixes):
                    yield prefix + name
            elif (target := (directory / name).resolve()) not in ancestors:  # Skip symlink cycles.
                yield from iter_names(target, f"{prefix}{name}/", ancestors | {target})

    return list(iter_names(root, "", {root.resolve()}))


def find_splits(names: list[str]) -> list[str]:
    """Return the top-level directories that are data set splits, with the training split first.

    "train" can also be a class, so it requires a counterpart, as in seg_train and seg_test.
    """
    children = defaultdict(set)
    for directory in {name.rpartition("/")[0] for name in names} - {""}:
        parent, *subdirectories = directory.split("/")[:2]
        children[parent].update(subdirectories)
    words = {name: _normalize_name(name) for name in sorted(children)}

    def find_remainders(pattern: str) -> dict[str, str]:
        """Map each directory that matches `pattern` to its words without the match."""
        regex = re.compile(rf"\b(?:{pattern})(?:set|data)?\b")
        return {name: regex.sub("", text) for name, text in words.items() if regex.search(text)}

    training, held_out = find_remainders(_TRAINING_PATTERN), find_remainders(_HELD_OUT_PATTERN)
    annotations = [name for name in words if re.fullmatch(_ANNOTATION_PATTERN, words[name])]
    for split, remainder in training.items():
        sibling_names = [name for name in held_out if held_out[name] == remainder] + annotations
        if len(words) <= _MAX_SPLITS:  # Splits of any name have the same classes.
            sibling_names += [name for name in words if len(children[name] & children[split]) > 1]
        if other_splits := [name for name in dict.fromkeys(sibling_names) if name != split]:
            return [split, *other_splits]
    images = [name for name in words if re.fullmatch("images?|imgs?|photos?", words[name])]
    if images and annotations:
        return [*images, *annotations]
    splits = [*training, *held_out]
    return splits if len(splits) == len(words) and any(children.values()) else []


def _normalize_name(name: str) -> str:
    """Convert `name` to lowercase words: "TrainingSet2" to "training set"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def check_no_masks(root: Path, names: list[str], source: ImageSource) -> None:
    """Raise if one of the `names` in `source` is the label mask of an image with the same stem.

    Only a sample of the pairs is decoded.
    """
    names_by_stem: dict[str, str] = {}
    pairs = []
    for name in names:
        first_name = names_by_stem.setdefault(name.rpartition(".")[0], name)
        if first_name != name:
            pairs += [(first_name, name), (name, first_name)]
    for stem, name in names_by_stem.items():
        match = stem[-1:].isalpha() and _MASK_NAME_PATTERN.fullmatch(stem)
        if match and match[1] in names_by_stem:
            pairs += [(names_by_stem[match[1]], name)] * 2
    indices = {name: index for index, name in enumerate(source.names())} if pairs else {}
    for pair_index in get_spaced_indices(len(pairs) // 2, _MAX_SAMPLED_PAIRS):
        for image_name, mask_name in pairs[2 * pair_index : 2 * pair_index + 2]:
            if _is_mask_of(source, indices[image_name], indices[mask_name]):
                suffix = mask_name.removeprefix(image_name.rpartition(".")[0])
                raise ValueError(
                    f"{root / mask_name} seems to be a mask of {image_name}; exclude such files "
                    f"with --exclude '*{suffix}', or keep them with --include '*' "
                    "(exclude= and include= in open_images)"
                )


def _is_mask_of(source: ImageSource, image_index: int, mask_index: int) -> bool:
    try:
        image, candidate = source.read(image_index), source.read(mask_index)
    except BadImageError:  # The error is raised when the source decodes the image.
        return False
    if image.shape[:2] != candidate.shape[:2]:
        return False
    if Path(source.name(image_index)).stem != Path(source.name(mask_index)).stem:
        return True
    return _has_few_levels(candidate) and not _has_few_levels(image)


def _has_few_levels(image: Array) -> bool:
    """Return whether the 12 most frequent values cover over 90% of `image`."""
    counts = np.sort(np.unique(np.asarray(image), return_counts=True)[1])
    return bool(counts[-12:].sum() > 0.9 * image.size)
