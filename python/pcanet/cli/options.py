"""The arguments and options that several commands share."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

EXISTING_PATH = click.Path(exists=True, path_type=Path)
OUTPUT_PATH = click.Path(path_type=Path)
POSITIVE_INT = click.IntRange(1)


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds all the options, in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def add_output_options(description: str, required: bool = True) -> Decorator:
    """Return the decorator for `--output` and `--force`."""
    return combine_options(
        click.option("-o", "--output", type=OUTPUT_PATH, required=required, help=description),
        click.option("--force", is_flag=True, help="Overwrite existing output."),
    )


def reject_options(names: Collection[str], reason: str) -> None:
    """Raise a usage error if the user passed an option with one of these parameter names."""
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in names and context.get_parameter_source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} {reason}")


def get_single_path(paths: tuple[Path, ...]) -> Path:
    """Return the one DATA argument of a command that takes several only for a scene."""
    if len(paths) > 1:
        raise click.UsageError("pass one DATA; several files are stacked only with --marks")
    return paths[0]


def get_single_column(names: tuple[str, ...]) -> str | None:
    """Return the `--label-column` of a command that takes at most one."""
    if len(names) > 1:
        raise click.UsageError(
            "pass one --label-column; several are for train and evaluate on images"
        )
    return names[0] if names else None


model_argument = click.argument("model_file", metavar="MODEL", type=EXISTING_PATH)
data_argument = click.argument("path", metavar="DATA", type=EXISTING_PATH)
data_arguments = click.argument(
    "paths", metavar="DATA...", type=EXISTING_PATH, nargs=-1, required=True
)

# The fields of `DataOptions`.
data_options = combine_options(
    click.option(
        "--labels", type=EXISTING_PATH, help="A .npy or idx file of labels for an array file."
    ),
    click.option(
        "--label-pattern",
        metavar="REGEX",
        help="Take each label from the file name, e.g. '(.+)_\\d+' for cat_12.jpg.",
    ),
    click.option(
        "--label-column",
        metavar="NAME",
        multiple=True,
        help="The column that holds the labels. train and evaluate take several.",
    ),
    click.option(
        "--label-variants",
        type=click.Choice(["merge", "keep"]),
        help="Whether labels such as Oak and oak, or 07 and 7, are one class or two.",
    ),
    click.option(
        "--include", metavar="PATTERN", multiple=True, help="Read only such files, e.g. '*.jpg'."
    ),
    click.option(
        "--exclude", metavar="PATTERN", multiple=True, help="Skip such files or directories."
    ),
    click.option(
        "--encoding", default="utf-8", show_default=True, help="The encoding of a CSV list."
    ),
    click.option(
        "--split",
        type=click.Choice(["train", "val", "test"]),
        help="The split of an .npz file or a directory of shards that has several.  "
        "[default: test to score, else train]",
    ),
    click.option("--image-column", metavar="NAME", help="The Parquet column of the images."),
    click.option(
        "--white-level",
        type=click.FloatRange(0, min_open=True),
        help="The pixel value of white where the file does not declare it, e.g. 4095 for 12 bits.",
    ),
    click.option(
        "--keep-size",
        is_flag=True,
        help="Do not resize images to the training resolution, e.g. for larger crops.",
    ),
    click.option("--skip-bad", is_flag=True, help="Skip unreadable files, and list them."),
)

tag_separator_option = click.option(
    "--tag-separator",
    metavar="TEXT",
    help="Labels are lists of tags, as in sea,sunset; none if each label is one class.",
)
marks_option = click.option(
    "--marks",
    type=EXISTING_PATH,
    help="A label mask with per-pixel classes. DATA is then a scene, or several files to stack "
    "as its bands. To evaluate an anomaly detector, a directory of defect masks.",
)
normal_label_option = click.option(
    "--normal-label",
    "normal_labels",
    metavar="LABEL",
    multiple=True,
    help="For an anomaly detector, a class without defects.  [default: good, normal and ok]",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster whose workers see the same files."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The random seed."
)
model_options = combine_options(
    click.option(
        "--preset",
        metavar="NAME",
        help="digits, tiny-digits, cifar10, cifar10-plus, objects, faces or scenes; "
        "for MomentNet, moments, moments-fast, textures or moments-cifar10; "
        "for the CNN, cnn-mnist, cnn-caltech, cnn-expressions or cnn-cifar10.",
    ),
    click.option("--resize", metavar="HEIGHTxWIDTH", help="Resize each image, e.g. 64 or 48x64."),
    click.option("--grey", "--gray", "grayscale", is_flag=True, help="Convert to grayscale."),
    click.option(
        "--pyramid",
        metavar="LEVELS",
        help="PCANet's spatial pyramid, e.g. 4,2,1; image sizes may then differ.",
    ),
    seed_option,
)
set_option = click.option(
    "--set",
    "assignments",
    metavar="NAME=VALUE",
    multiple=True,
    help="Any parameter of the model or its head, e.g. --set n_filters=16,8 --set tol=0.01; "
    "classifier is svm, ridge, chi-square or whitened-cosine.",
)
run_options = combine_options(
    click.option("--threads", type=POSITIVE_INT, help="The thread count.  [default: all cores]"),
    click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
)
