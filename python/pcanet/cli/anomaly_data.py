"""The data of an anomaly detector's commands: its layout, its normal class and its masks."""

from pathlib import Path, PurePath

import numpy as np

from .._runtime.types import Array
from ..io import ImageSource, read_image
from ..io.decode import IMAGE_SUFFIXES
from ..io.directories import list_files
from ..io.label_identity import find_class_indices
from .data import get_labels

_NORMAL_LABELS = ("good", "normal", "ok")
_MASK_DIRECTORY, _MASK_SUFFIX = "ground_truth", "_mask"


def select_split(path: Path, split: str) -> Path:
    """Return the directory of `split` in MVTec's layout, and any other `path` as it is."""
    is_layout = (path / "train" / "good").is_dir() and (path / split).is_dir()
    return path / split if is_layout else path


def read_verdicts(source: ImageSource, normal_labels: tuple[str, ...]) -> Array:
    """Return 1 for each image with a normal label, and -1 for the others."""
    labels = get_labels(source)
    if labels.dtype.kind != "U":
        labels = labels.astype(str)
    is_normal = find_class_indices(labels, np.array(normal_labels or _NORMAL_LABELS)) >= 0
    if not is_normal.any() and (normal_labels or len(np.unique(labels)) > 1):
        raise ValueError(
            f"no image has the label {' or '.join(normal_labels or _NORMAL_LABELS)}; name the "
            f"normal ones among {np.unique(labels)[:10].tolist()} with --normal-label"
        )
    return np.where(is_normal, 1, -1)


def read_mask(path: Path) -> Array:
    """Return the pixels of a mask file that are over half of its largest value."""
    values = np.ma.filled(read_image(path), 0)
    values = values.max(axis=2) if values.ndim == 3 else values
    return np.asarray(values > values.max() / 2)


class MaskFiles:
    """Finds the mask of an image by its relative path, with any suffix and an optional _mask."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        names = list_files(directory, IMAGE_SUFFIXES)
        self._names = {
            str(PurePath(x).with_suffix("")).removesuffix(_MASK_SUFFIX): x for x in names
        }

    @classmethod
    def from_options(cls, data_path: Path, marks: Path | None) -> MaskFiles | None:
        """Use `marks`, or else the ground_truth directory beside a test directory."""
        if marks:
            return cls(marks)
        directory = data_path.absolute().parent / _MASK_DIRECTORY
        return cls(directory) if data_path.name == "test" and directory.is_dir() else None

    def read_defect_mask(self, name: str, shape: tuple[int, ...]) -> Array:
        """Return the mask of the image `name`, whose map has this `shape`."""
        key = PurePath(name).with_suffix("")
        file_name = self._names.get(str(key)) or self._names.get(key.name)
        if file_name is None:
            raise ValueError(f"{self._directory} has no mask for {name}")
        if (mask := read_mask(self._directory / file_name)).shape != shape:
            raise ValueError(f"the mask {file_name} has shape {mask.shape}, but {name} has {shape}")
        return mask
