"""Recall of `pcanet audit` on EuroSAT with planted label errors and copies."""

import csv
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image

from pcanet.io import ImageSource

from ..datasets.images import open_directory
from ..measure import time_call
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
from .duplicates import EDITS

_FLIPPED_FRACTION, _COPIED_FRACTION = 0.05, 0.02
_TUNING_STRIDE = 5  # The audit's constants were chosen on every fifth image, which is omitted.


def _plant_issues(
    source: ImageSource, directory: Path, rng: np.random.Generator
) -> tuple[dict[str, str], list[set[str]]]:
    """Write list.csv. Return the true label of each flipped path, and each pair of copies."""
    assert source.labels is not None
    paths, true_labels = list(source.files()), source.labels.tolist()
    labels, classes = list(true_labels), set(true_labels)
    flipped_indices = rng.permutation(len(paths))[: round(_FLIPPED_FRACTION * len(paths))]
    for index in flipped_indices:
        labels[index] = str(rng.choice(sorted(classes - {labels[index]})))
    copied_indices = rng.permutation(len(paths))[: round(_COPIED_FRACTION * len(paths))]
    edits, pairs = list(EDITS.values()), []
    for number, index in enumerate(copied_indices):
        edits[number % len(edits)](Image.fromarray(source[index])).save(directory / f"{number}.png")
        paths.append(f"{number}.png")
        labels.append(true_labels[index])
        pairs.append({paths[index], paths[-1]})
    with open(directory / "list.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *zip(paths, labels, strict=True)])
    return {paths[index]: true_labels[index] for index in flipped_indices}, pairs


@register_benchmark("accuracy.audit")
@click.option("--count", type=int, help="The number of images to sample.  [default: all]")
@click.option("--seed", default=100, help="The seed of the planted issues.")
def score_audit(options: RunOptions, count: int | None, seed: int) -> None:
    """The flipped labels and planted copies that `pcanet audit` finds, and its duration."""
    source, rng = open_directory(options, "EuroSAT"), np.random.default_rng(seed)
    indices = np.flatnonzero(np.arange(len(source)) % _TUNING_STRIDE)
    source = source[np.sort(rng.permutation(indices)[:count])]
    with tempfile.TemporaryDirectory() as directory:
        true_labels, pairs = _plant_issues(source, Path(directory), rng)
        command = [sys.executable, "-m", "pcanet", "audit", f"{directory}/list.csv"]
        output = Path(directory, "issues.csv")
        run = partial(subprocess.run, [*command, "-o", output], check=True, capture_output=True)
        seconds = time_call(run)[1]
        rows = list(csv.DictReader(output.read_text().splitlines()))
    label_rows = [row for row in rows if row["issue"] == "label_error"]
    top_rows = label_rows[: round(_FLIPPED_FRACTION * len(source))]
    suggestions = [
        row["detail"] == true_labels[row["path"]] for row in top_rows if row["path"] in true_labels
    ]
    found_pairs = [{row["path"], row["detail"]} for row in rows if row["issue"] == "duplicate"]
    copy_count = sum(pair in found_pairs for pair in pairs)
    print_header(
        "Images",
        "Flipped labels in the top 5%",
        "Correct suggestions among them",
        "Label errors listed",
        "Copies found",
        "Other duplicates listed",
        "Seconds",
    )
    print_row(
        f"{len(source) + len(pairs):,}",
        f"{len(suggestions) / len(true_labels):.1%}",
        f"{np.mean(suggestions):.1%}",
        f"{len(label_rows):,}",
        f"{copy_count / len(pairs):.1%}",
        len(found_pairs) - copy_count,
        f"{seconds:.0f}",
    )
