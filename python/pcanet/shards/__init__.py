"""Resumable extraction of features to a directory of numbered shards or a Parquet file."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from .._base.feature_step import FeatureStep
from .._images.sources import ImageSource
from .._runtime.checks import check_integer
from .._runtime.threads import resolve_thread_count
from .._runtime.types import PathLike
from .._tasks.classify.pipelines import FeatureChain
from ..persistence import compute_fingerprint
from .job import ExtractionJob, Runner
from .libsvm_labels import encode_libsvm_labels
from .loading import is_parquet_path, load_features
from .metadata import FORMAT_VERSION, ExtractionMetadata
from .output_directory import run_extraction
lazy from .parquet_file import run_parquet_extraction

__all__ = ["FORMAT_VERSION", "extract", "load_features"]

_MAX_SHARD_BYTES = 1 << 26
_MAX_SHARD_INPUT_VALUES = 1 << 26
_MAX_SHARD_IMAGES, _MIN_SHARD_FILES = 512, 32


def extract(
    model: BaseEstimator,
    source: ImageSource,
    output_directory: PathLike,
    *,
    shard_size: int | None = None,
    libsvm: bool = False,
    classes: Sequence[object] | None = None,
    skip_bad: bool = False,
    force: bool = False,
    n_threads: int | None = None,
    verbose: bool = False,
    runner: Runner | None = None,
) -> dict[str, int]:
    """Write the features of images to numbered shards, or to one Parquet file.

    A shard is a float32 matrix of shape (n_images_in_shard, n_features): ``shard-00000.npz`` in
    SciPy's CSR format for sparse features, or ``shard-00000.npy`` for dense ones. Each is written
    atomically. ``manifest.csv``, which maps images to rows, is written last. Repeating an
    interrupted call resumes it, and keeps the shards that are complete.

    For a .parquet output, the shards are kept in a hidden directory beside it until they have been
    joined to a file with the columns ``path``, ``label`` and ``embedding``.

    Parameters
    ----------
    model : estimator
        A fitted feature extractor, or a classifier, regressor or pipeline that contains one.
    source : ImageSource
        The images, from `pcanet.io.open_images`.
    output_directory : path-like
        The output directory, which is created if necessary, or a file that ends in .parquet, which
        needs the ``parquet`` extra.
    shard_size : int, default=None
        The number of input images per shard. None chooses at most 512, and fewer if their
        features could exceed 64 MiB or the images are large.
    libsvm : bool, default=False
        Whether to also write each shard in LIBSVM's text format, as ``shard-00000.svm``.
    classes : sequence, default=None
        The classes whose indices are the LIBSVM labels. None keeps numeric labels as they are,
        and uses the classes of `model` for others.
    skip_bad : bool, default=False
        Whether to skip unreadable images and list their errors in the manifest, instead of
        raising `~pcanet.io.BadImageError`.
    force : bool, default=False
        Whether to replace an earlier extraction, once the new one is complete.
    n_threads : int, default=None
        The number of threads. None uses the default thread count.
    verbose : bool, default=False
        Whether to show a progress bar.
    runner : callable, default=None
        ``runner(function, tasks)`` calls ``function`` on each picklable task, for example on a
        cluster, and yields the results in any order. None uses local threads.

    Returns
    -------
    dict of str to int
        The numbers of "rows", "features" and "shards" in the output, of "shards_kept" from an
        earlier call, and of "skipped" images.

    Raises
    ------
    FileExistsError
        If the output is locked by another extraction, if it holds an extraction with another
        model, input or options and `force` is False, or if an unrelated file has an output's name.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import PCANet, shards
    >>> from pcanet.io import open_images
    >>> source = open_images(load_digits().images[:100])
    >>> model = PCANet(n_filters=(4, 4), patch_size=3).fit(source)
    >>> with TemporaryDirectory() as directory:
    ...     counts = shards.extract(model, source, directory, shard_size=40)
    >>> counts["rows"], counts["shards"]
    (100, 3)
    """
    chain = FeatureChain.from_model(model)
    n_features = chain.features.n_features_out_
    if shard_size is None:
        shard_size = _choose_shard_size(chain.features, source)
    shard_size = check_integer("shard_size", shard_size)
    class_names, libsvm_labels = (
        encode_libsvm_labels(source, model, classes)
        if libsvm
        else (_list_class_names(source), None)
    )
    metadata = ExtractionMetadata(
        version=FORMAT_VERSION,
        model_fingerprint=compute_fingerprint(chain.steps),
        input_fingerprint=_compute_input_fingerprint(source),
        shard_size=shard_size,
        libsvm=bool(libsvm),
        n_features=n_features,
        classes=class_names,
        n_shards=math.ceil(len(source) / shard_size),
        is_dense=chain.features.extractor_.is_dense,
    )
    n_threads = resolve_thread_count(n_threads)
    job = ExtractionJob(
        metadata, chain, source, libsvm_labels, skip_bad, n_threads, verbose, runner
    )
    output = Path(output_directory).absolute()
    run = run_parquet_extraction if is_parquet_path(output) else run_extraction
    return run(output, job, force)


def _choose_shard_size(features: FeatureStep, source: ImageSource) -> int:
    """Choose without regard to the machine, so that a resumed run has the same boundaries."""
    image_bytes = max(features.extractor_.max_bytes_per_sample, source._detached_bytes_per_image)
    input_limit = _MAX_SHARD_INPUT_VALUES // math.prod(features.input_.shape)
    if source.is_slow_to_read:  # Files are decoded a few at a time, whatever the shard size.
        input_limit = max(input_limit, _MIN_SHARD_FILES)
    return max(1, min(_MAX_SHARD_BYTES // image_bytes, input_limit, _MAX_SHARD_IMAGES))


def _list_class_names(source: ImageSource) -> list[str]:
    labels = source._labels_if_valid
    if labels is None or labels.dtype.kind in "iuf":
        return []
    return [str(name) for name in np.unique(labels.astype(str))]


def _compute_input_fingerprint(source: ImageSource) -> str:
    labels = source._labels_if_valid
    digest = hashlib.sha256(b"" if labels is None else labels.astype(str).tobytes())
    for chunk in source._iter_fingerprint():
        digest.update(chunk)
    return digest.hexdigest()
