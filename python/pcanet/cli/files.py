"""The model files and output paths of a command."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from sklearn.base import BaseEstimator, is_outlier_detector
from sklearn.pipeline import Pipeline

from .._runtime.types import PathLike
from .._tasks.classify.pipelines import configure_model
from .._tasks.segment.estimator import PixelClassifier
from ..io.writing import check_outputs_are_not_inputs, is_stream
from ..persistence import load, save


def check_output_path(output: Path, force: bool, inputs: Iterable[PathLike]) -> None:
    """Raise before the work starts unless `output` can be written without losing a file."""
    if output.is_dir():
        raise ValueError(f"{output} is a directory; pass a file name")
    check_outputs_are_not_inputs([output], inputs)
    if is_stream(output):
        return
    if output.exists() and not force:
        raise ValueError(f"{output} exists; pass --force to replace it")
    directory = Path(os.path.realpath(output)).parent
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise OSError(f"cannot write {output}: {error.strerror}; choose another output") from None


def save_model(model: BaseEstimator, path: Path, force: bool) -> None:
    """Save `model` without the thread count and the progress bars of this run."""
    save(configure_model(model, n_threads=None, verbose=False), path, overwrite=force)


def load_model(path: Path, threads: int | None, allows_pixel_model: bool = False) -> BaseEstimator:
    """Load a model that runs on `threads` threads."""
    model = load(path)
    if isinstance(model, PixelClassifier) and not allows_pixel_model:
        raise ValueError("this model classifies pixels; use pcanet map, or evaluate with --marks")
    if isinstance(model, Pipeline) and is_outlier_detector(model):
        raise ValueError("this anomaly detector is inside a pipeline; train and save it on its own")
    return configure_model(model, threads, verbose=False)
