"""The `export` command."""

from pathlib import Path
from typing import Any

import click

from . import options
from .reports import print_report
lazy from .._runtime.extras import require_extra
lazy from ..io.writing import open_atomically
lazy from ..torch._onnx import export_onnx
lazy from .data import DataOptions
lazy from .files import check_output_path, load_model
lazy from .model_options import parse_size


@click.command("export")
@options.model_argument
@click.argument("path", metavar="[DATA]", type=options.EXISTING_PATH, required=False)
@options.data_options
@options.add_output_options("The ONNX file.")
@click.option(
    "--size",
    metavar="HEIGHTxWIDTH",
    help="The size of the input images.  [default: that of DATA, or of the first training image]",
)
@options.run_options
def export_model(
    model_file: Path,
    path: Path | None,
    output: Path,
    force: bool,
    size: str | None,
    threads: int | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Write a MomentNet-based model or an anomaly detector as ONNX, with its preprocessing.

    The file is compared with the model on a few images of DATA, or on synthetic ones.
    """
    model = load_model(model_file, threads, allows_pixel_model=True)
    source = DataOptions(**data_options).open_source(path, "test") if path else None
    check_output_path(output, force, [model_file, *(source.files() if source else ())])
    with require_extra("onnx"):
        content, report = export_onnx(model, parse_size("--size", size) if size else None, source)
    with open_atomically(output, overwrite=force) as file:
        file.write(content)
    print_report({"model": str(output), **report}, as_json, output)
