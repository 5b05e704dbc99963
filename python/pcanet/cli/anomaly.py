"""The `train`, `predict` and `evaluate` commands for an anomaly detector."""

import itertools
import time
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from .._runtime.types import Array
from .._tasks.anomaly.estimator import AnomalyDetector, iter_anomalies
from .._tasks.anomaly.metrics import (
    PixelHistograms,
    compute_image_metrics,
    find_worst_region,
    get_verdict,
)
from ..io import ImageSource
from ..io.heatmaps import draw_heatmap
from ..io.writing import open_atomically
from .anomaly_data import MaskFiles, read_mask, read_verdicts, select_split
from .data import DataOptions, read_groups, skip_bad_images
from .files import check_output_path, save_model
from .model_options import ModelOptions
from .prediction_tables import round_score
from .reports import Report, is_progress_shown

_MAX_STEM_LENGTH = 60


class AnomalyOptions(NamedTuple):
    false_positive_rate: float
    roi_path: Path | None
    tile: bool
    normal_labels: tuple[str, ...]
    group_column: str | None
    threads: int | None


def train_detector(
    path: Path,
    data: DataOptions,
    model_options: ModelOptions,
    options: AnomalyOptions,
    output: Path,
    force: bool,
) -> Report:
    """Train on the normal images of `path`. Without labels, or with one, all are normal."""
    roi = read_mask(options.roi_path) if options.roi_path else None
    detector = AnomalyDetector(options.false_positive_rate, tile=options.tile, roi=roi)
    detector.set_params(n_threads=options.threads, verbose=is_progress_shown())
    model_options.configure_estimator(detector)
    source = data.open_source(select_split(path, "train"))
    check_output_path(output, force, [*source.files(), *filter(None, [options.roi_path])])

    source, start_time = data.select_readable(source), time.perf_counter()
    has_classes = source.labels is not None and len(np.unique(source.labels)) > 1
    y = (
        read_verdicts(source, options.normal_labels)
        if has_classes or options.normal_labels
        else None
    )
    groups = read_groups(source, options.group_column) if options.group_column else None
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as records:
        detector.fit(source, y, groups)
    save_model(detector, output, force)
    report: Report = {"model": str(output), "images": len(source)}
    report |= {"seconds": time.perf_counter() - start_time, **describe_detector(detector)}
    return report | {"warning": "; ".join(str(x.message) for x in records)} if records else report


def describe_detector(detector: AnomalyDetector) -> Report:
    return {
        "mode": detector.mode_,
        "threshold": detector.threshold_,
        "false_positive_rate": detector.false_positive_rate_,
        "held_out": detector.validation_,
    }


def select_usable(detector: AnomalyDetector, source: ImageSource, data: DataOptions) -> ImageSource:
    """With `--skip-bad`, return only the images that `detector` can score."""
    return skip_bad_images(source, detector.score_samples) if data.skip_bad else source


def build_verdict_header(heatmaps: Path | None) -> list[str]:
    columns = ["path", "verdict", "score", "left", "top", "right", "bottom"]
    return [*columns, "heatmap"] if heatmaps else columns


def iter_verdict_rows(
    detector: AnomalyDetector,
    sources: list[ImageSource],
    list_directory: Path,
    heatmaps: Path | None,
    force: bool,
) -> Iterator[list[object]]:
    """Yield the row of each image, and write its overlay if there is a `heatmaps` directory."""
    row_numbers = itertools.count(1)
    for source in filter(None, sources):
        results = zip(
            source._get_paths_from(list_directory), _iter_maps(detector, source), strict=True
        )
        for index, (name, (score, anomaly_map)) in enumerate(results):
            row = [
                name,
                get_verdict(score, detector.threshold_),
                round_score(score),
                *find_worst_region(anomaly_map, detector.threshold_),
            ]
            if heatmaps:
                file_name = f"{next(row_numbers):05}_{PurePath(name).stem[:_MAX_STEM_LENGTH]}.png"
                heatmap = draw_heatmap(source.read(index), anomaly_map, detector.threshold_)
                with open_atomically(heatmaps / file_name, overwrite=force) as file:
                    Image.fromarray(heatmap).save(file, "PNG", compress_level=1)
                row.append(file_name)
            yield row


def prepare_heatmap_directory(directory: Path, sources: list[ImageSource], force: bool) -> None:
    """Create `directory`, unless that could lose a file or add to the input."""
    resolved_directory = directory.resolve()
    files = (Path(file) for source in sources for file in source.files())
    if directory.is_dir() and any(file.resolve().parent == resolved_directory for file in files):
        raise ValueError(f"{directory} holds input of this run; choose another --heatmaps")
    if directory.is_dir() and any(directory.glob("*.png")) and not force:
        raise ValueError(f"{directory} already holds images; pass --force to replace them")
    directory.mkdir(parents=True, exist_ok=True)


def evaluate_detector(
    detector: AnomalyDetector,
    path: Path,
    data: DataOptions,
    marks: Path | None,
    normal_labels: tuple[str, ...],
) -> Report:
    """Return the image metrics, and if there are masks the pixel metrics."""
    path = select_split(path, "test")
    source, masks = (
        select_usable(detector, data.open_source(path, "test"), data),
        MaskFiles.from_options(path, marks),
    )
    is_normal, histograms = read_verdicts(source, normal_labels) == 1, PixelHistograms()
    scores = np.empty(len(source))
    for index, (scores[index], anomaly_map) in enumerate(
        _iter_maps(detector, source, masks is not None)
    ):
        if masks and is_normal[index]:
            histograms.add_map(anomaly_map, np.zeros(anomaly_map.shape, bool))
        elif masks:
            histograms.add_map(
                anomaly_map, masks.read_defect_mask(source.name(index), anomaly_map.shape)
            )
    report: Report = {"images": len(source), "defects": int((~is_normal).sum())}
    report |= compute_image_metrics(scores[is_normal], scores[~is_normal], detector.threshold_)
    return report | histograms.compute_metrics() if masks else report


def _iter_maps(
    detector: AnomalyDetector, source: ImageSource, with_maps: bool = True
) -> Iterator[tuple[float, Array]]:
    results = iter_anomalies(detector, source, with_maps)
    yield from tqdm(results, total=len(source), unit=" images", disable=not is_progress_shown())
