"""The `audit` command."""

import itertools
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from . import options
from .reports import Report, is_progress_shown, print_report
lazy from .._images.inputs import InputLayout
lazy from .._plots.audit import get_figure_format, plot_contact_sheet
lazy from .._runtime.threads import resolve_thread_count
lazy from ..io.writing import is_stream, open_atomically, print_csv, write_csv
lazy from .data import DataOptions
lazy from .files import check_output_path
lazy from .findings import iter_rows, iter_sections, run_checks

_COLUMNS = ("path", "issue", "score", "detail")


@click.command("audit")
@options.data_argument
@click.argument("test_path", metavar="[TEST]", type=options.EXISTING_PATH, required=False)
@options.data_options
@options.add_output_options("The CSV file.  [default: the standard output]", required=False)
@click.option(
    "--plot", "figure_path", type=options.OUTPUT_PATH, help="A contact sheet of the worst issues."
)
@options.seed_option
@options.run_options
def audit_data(
    path: Path,
    test_path: Path | None,
    output: Path | None,
    force: bool,
    figure_path: Path | None,
    seed: int,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """List near-duplicates, likely label errors, outliers and unreadable files.

    With TEST, list instead the images of TEST that duplicate an image of DATA.
    """
    start_time, data = time.perf_counter(), DataOptions(**data_options)
    sources = [data.open_source(path)]
    if test_path:
        sources.append(replace(data, labels=None, split=None).open_source(test_path, "test"))
    if figure_path:
        get_figure_format(figure_path)
        if output and output.resolve() == figure_path.resolve():
            raise click.UsageError("--output and --plot must be different files")
    for output_path in filter(None, (output, figure_path)):
        check_output_path(output_path, force, itertools.chain(*(item.files() for item in sources)))

    layout = InputLayout(n_threads=resolve_thread_count(threads), verbose=is_progress_shown())
    findings, label_report = run_checks(sources, layout, data.label_variants, seed)
    if output:
        rows = iter_rows(findings, Path() if is_stream(output) else output.parent)
        write_csv(output, _COLUMNS, rows, overwrite=force)
    else:
        print_csv(_COLUMNS, iter_rows(findings, Path()))
    if figure_path:
        figure = plot_contact_sheet(dict(iter_sections(findings)))
        with open_atomically(figure_path, force) as file:
            figure.savefig(file, format=get_figure_format(figure_path))

    report: Report = {"issues": str(output or "standard output"), "images": sum(map(len, sources))}
    for issue_type, issues, *_ in findings:
        report[issue_type] = report.get(issue_type, 0) + len(issues)
    report |= label_report | {"seconds": time.perf_counter() - start_time}
    print_report(report, as_json, output, to_stderr=output is None)
