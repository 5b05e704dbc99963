"""The `search` and `enrol` commands."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
lazy import numpy as np
lazy from sklearn.base import BaseEstimator

from . import options
from .reports import print_report
lazy from .._features.embedding import check_embedding_rank
lazy from .._heads.cosine import search_by_cosine
lazy from .._heads.neighbors import Neighbors
lazy from .._runtime.arrays import split_range
lazy from .._runtime.memory import check_memory_limit
lazy from .._runtime.threads import resolve_thread_count
lazy from .._runtime.types import Array
lazy from .._sparse.csr import FeatureMatrix, join_rows
lazy from .._tasks.classify.pipelines import (
    FeatureChain,
    apply_steps,
    get_resolved_steps,
    get_steps,
)
lazy from ..io import ImageSource
lazy from ..io.label_identity import resolve_label_variants
lazy from ..io.writing import write_csv
lazy from ..shards.loading import Extraction
lazy from .data import DataOptions, get_labels
lazy from .files import check_output_path, load_model, save_model
lazy from .predictions import map_batches

_COLUMNS = ("path", "rank", "match", "label", "distance")
_GALLERY_BATCH_SIZE = 256
_MAX_BLOCK_DISTANCES = 1 << 22

type Match = tuple[str, int, str, object, float]


@click.command("search")
@options.model_argument
@options.data_argument
@options.data_options
@click.option(
    "--in",
    "gallery_path",
    type=options.EXISTING_PATH,
    help="The images to search, or their features from extract.  "
    "[default: the images in a nearest-neighbor model]",
)
@click.option(
    "--top",
    type=options.POSITIVE_INT,
    default=5,
    show_default=True,
    help="The number of matches for each image.",
)
@options.add_output_options("A CSV file, in place of the printed list.", required=False)
@options.run_options
def search_gallery(
    model_file: Path,
    path: Path,
    gallery_path: Path | None,
    top: int,
    output: Path | None,
    force: bool,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """List the nearest gallery images to each image of DATA, with their distances."""
    data = DataOptions(**data_options)
    gallery: Extraction | ImageSource | None = None
    queries = data.open_source(path, "test")
    if gallery_path:
        gallery_data = replace(data, labels=None, split=None)
        gallery = Extraction.open(gallery_path) or gallery_data.open_source(gallery_path)
    if output:
        gallery_files = () if gallery is None else gallery.files()
        check_output_path(
            output, force, itertools.chain([model_file], queries.files(), gallery_files)
        )
    model = load_model(model_file, threads)
    if gallery is None:
        matches = _search_enrolled_images(model, queries, top, data.skip_bad)
    else:
        chain, queries = FeatureChain.from_model(model), data.select_readable(queries)
        if not queries:
            raise ValueError("none of the images can be used")
        n_threads = resolve_thread_count(threads)
        if isinstance(gallery, Extraction):
            matches = _search_extraction(chain, queries, gallery, top, n_threads)
        else:
            matches = _search_image_files(chain, queries, gallery, top, data.skip_bad, n_threads)
    if output:
        write_csv(output, _COLUMNS, matches, overwrite=force)
        print_report({"matches": str(output)}, as_json, output)
    else:
        rows = [dict(zip(_COLUMNS, match, strict=True)) for match in matches]
        print_report({"matches": rows}, as_json)


@click.command("enrol")
@options.model_argument
@options.data_argument
@options.data_options
@options.add_output_options("The new model file.")
@options.run_options
def enrol_images(
    model_file: Path,
    path: Path,
    output: Path,
    force: bool,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Add labeled images to a nearest-neighbor model, without learning its filters again."""
    data = DataOptions(**data_options)
    source = data.open_source(path)
    check_output_path(output, force, itertools.chain([model_file], source.files()))
    model, source = load_model(model_file, threads), data.select_readable(source)
    head = _get_neighbors_head(model, "train a new one, or one with --preset faces")
    labels = resolve_label_variants(get_labels(source), data.label_variants, head.classes_)
    *preprocessing, last_step = get_steps(model)
    for step in preprocessing:
        check_embedding_rank(step)
    arguments = {"names": source.names()} if last_step is head else {}
    last_step.enrol(apply_steps(preprocessing, source), labels, **arguments)
    save_model(model, output, force)
    head = _get_neighbors_head(model, hint="")
    report = {"model": str(output), "images": len(head.labels_), "classes": len(head.classes_)}
    print_report(report, as_json, output)


def _get_neighbors_head(model: BaseEstimator, hint: str) -> Neighbors:
    last_step = get_resolved_steps(model)[-1]
    head = getattr(last_step, "classifier_", last_step)
    if not isinstance(head, Neighbors):
        raise ValueError(f"only a nearest-neighbor model holds a gallery; {hint}")
    return head


def _search_enrolled_images(
    model: BaseEstimator, queries: ImageSource, top: int, skip_bad: bool
) -> Iterator[Match]:
    head = _get_neighbors_head(model, "name the images to search with --in")
    *preprocessing, last_step = get_resolved_steps(model)
    names, labels = head.names, head.classes_[head.labels_].tolist()

    def find_neighbors(batch: ImageSource) -> Array:
        inputs = apply_steps(preprocessing, batch)
        return np.stack(last_step.kneighbors(inputs, min(top, len(labels))), axis=2)

    for batch, neighbors in map_batches(find_neighbors, queries, skip_bad):
        yield from _list_matches(batch.names(), neighbors[..., 0], neighbors[..., 1], names, labels)


def _search_image_files(
    chain: FeatureChain,
    queries: ImageSource,
    gallery: ImageSource,
    top: int,
    skip_bad: bool,
    n_threads: int,
) -> Iterator[Match]:
    """Search by the cosine distance between features, reading `gallery` in batches."""
    query_features = _transform_queries(chain, queries)
    names: list[str] = []
    labels: list[object] = []

    def read_gallery() -> Iterator[FeatureMatrix]:
        for batch, features in map_batches(chain.transform, gallery, skip_bad, _GALLERY_BATCH_SIZE):
            batch_labels = batch._labels_if_valid
            names.extend(batch.names())
            labels.extend([""] * len(batch) if batch_labels is None else batch_labels.tolist())
            yield features

    top_k = search_by_cosine(query_features, read_gallery(), top, n_threads)
    yield from _list_matches(queries.names(), *top_k, names, labels)


def _search_extraction(
    chain: FeatureChain, queries: ImageSource, gallery: Extraction, top: int, n_threads: int
) -> Iterator[Match]:
    """Search extracted features by their cosine distance, reading one block of rows at a time."""
    gallery.check_model(chain)
    block_size = _MAX_BLOCK_DISTANCES // len(queries)
    blocks = (
        features[rows]
        for features in gallery.iter_features()
        for rows in split_range(features.shape[0], block_size)
    )
    top_k = search_by_cosine(_transform_queries(chain, queries), blocks, top, n_threads)
    names, labels = gallery.manifest["path"].tolist(), gallery.manifest["label"].tolist()
    return _list_matches(queries.names(), *top_k, names, labels)


def _transform_queries(chain: FeatureChain, queries: ImageSource) -> FeatureMatrix:
    row_bytes = chain.features.extractor_.max_bytes_per_sample
    check_memory_limit("the queries' features", 2 * row_bytes * len(queries), "search with fewer")
    return join_rows([x for _, x in map_batches(chain.transform, queries, False)])


def _list_matches(
    query_names: list[str], distances: Array, indices: Array, names: list[str], labels: list[object]
) -> Iterator[Match]:
    """Yield one row for each entry of `distances` and `indices`, both (n_queries, k)."""
    for (query, rank), index in np.ndenumerate(indices.astype(int)):
        distance = float(f"{distances[query, rank]:.6g}")
        yield query_names[query], rank + 1, names[index], labels[index], distance
