"""Runs the checks of the `audit` command, and formats their results as rows and tiles."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._images.inputs import InputLayout
from .._runtime.threads import resolve_thread_count
from .._runtime.types import Array
from .._tasks.audit.checks import Issue, audit_images, find_leaks, find_unreadable_images
from ..io import ImageSource
from ..io.label_identity import resolve_label_variants
from .reports import Report
lazy from .._plots.audit import TILES_PER_ROW, Tile

_ROWS_PER_SECTION = 2


class Findings(NamedTuple):
    """Issues with the images of `source`, whose related images are those of `related_source`."""

    issue_type: str
    issues: list[Issue]
    source: ImageSource
    related_source: ImageSource


def run_checks(
    sources: list[ImageSource], layout: InputLayout, label_variants: str | None, seed: int
) -> tuple[list[Findings], Report]:
    """Return the issues by type, each with the highest score first, and a report on the labels."""
    findings, readable_sources = [], []
    for source in sources:
        indices, issues = find_unreadable_images(source, resolve_thread_count(layout.n_threads))
        if len(indices) == 0:
            raise ValueError(f"none of the images can be used: {issues[0].detail}")
        findings.append(Findings("unreadable", issues, source, source))
        readable_sources.append(source.select(indices))
    training = readable_sources[0]
    report: Report = {}
    if len(sources) == 2:
        issue_types, issues = ["leak"], find_leaks(training, readable_sources[1], layout)
    else:
        issue_types = ["duplicate", "label_error", "outlier"]
        labels = _get_class_labels(training, label_variants)
        issues, agreement = audit_images(training, labels, layout, seed)
        report = {"label_agreement": agreement}
        if training.label_error:
            report["warning"] = f"the labels were not checked: {training.label_error}"
    issues.sort(key=lambda issue: (-issue.score, issue.image_index))
    for issue_type in issue_types:
        selected_issues = [issue for issue in issues if issue.issue_type == issue_type]
        findings.append(Findings(issue_type, selected_issues, readable_sources[-1], training))
    return findings, report


def _get_class_labels(source: ImageSource, label_variants: str | None) -> Array | None:
    """Return the labels, or None if there are none or they are regression targets."""
    labels = source._labels_if_valid
    if labels is None or (labels.dtype.kind == "f" and np.any(labels != labels.round())):
        return None
    return resolve_label_variants(labels, label_variants)


def iter_rows(findings: list[Findings], directory: Path) -> Iterator[tuple[str, str, float, str]]:
    for _, issues, source, related_source in findings:
        paths, related_paths = (
            item._get_paths_from(directory) for item in (source, related_source)
        )
        for index, issue_type, score, detail, related_index in issues:
            detail = detail if related_index is None else related_paths[related_index]
            yield paths[index], issue_type, float(f"{score:.6g}"), detail


def iter_sections(findings: list[Findings]) -> Iterator[tuple[str, list[Tile]]]:
    """Yield a title and the tiles of the worst issues, with each duplicate beside its match."""
    for issue_type, issues, source, related_source in findings:
        if issue_type == "unreadable" or not issues:
            continue
        tiles: list[Tile] = []
        for index, _, score, detail, related_index in issues:
            lines = [source.name(index), f"score {score:.3f}"]
            if issue_type == "label_error" and source.labels is not None:
                lines += [f"labeled {source.labels[index]}", f"suggested {detail}"]
            tiles.append(Tile(source.read(index), lines))
            if related_index is not None:
                lines = [related_source.name(related_index), "its match"]
                tiles.append(Tile(related_source.read(related_index), lines))
            if len(tiles) >= _ROWS_PER_SECTION * TILES_PER_ROW:
                break
        yield f"{issue_type.replace('_', ' ')}: {len(issues):,} found, highest score first", tiles
