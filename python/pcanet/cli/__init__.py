"""The `pcanet` command. Its modules import the rest of the package lazily, once a command runs."""

import signal
import sys
import threading
from functools import partial
from typing import Any

import click

from .._runtime.text import escape_unprintable
from . import (
    audit,
    compare,
    evaluate,
    export,
    extract,
    fit,
    gallery,
    info,
    plot,
    predict,
    scenes,
    train,
)

__all__ = ["main"]

_SIGNAL_EXIT_BASE = 128


class _CommandGroup(click.Group):
    """Reports the errors that bad input causes as messages, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click exits quietly on it.
            raise
        except (ValueError, OSError, MemoryError, ImportError) as error:
            raise click.ClickException(escape_unprintable(str(error))) from error


@click.group(
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        audit.audit_data,
        compare.compare_models,
        compare.run_demo,
        evaluate.evaluate_model,
        export.export_model,
        extract.extract_features,
        fit.fit_features,
        gallery.enrol_images,
        gallery.search_gallery,
        info.show_info,
        plot.plot_model,
        predict.predict_images,
        scenes.map_scene,
        train.train_model,
    ],
)
@click.version_option(package_name="pcanet")
@click.pass_context
def main(context: click.Context) -> None:
    """Turn images into features and labels.

    DATA is a directory of images (flat, or with one subdirectory per class), a CSV list with the
    columns path and label, a zip, tar or Parquet file or a directory of them, or a .npy, .npz or
    idx file.
    """
    if threading.current_thread() is threading.main_thread():
        _exit_on_termination(context)


def _exit_on_termination(context: click.Context) -> None:
    """Turn termination signals into `SystemExit`, so that temporary files are removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(
                number, lambda signal_number, _: sys.exit(_SIGNAL_EXIT_BASE + signal_number)
            )
            context.call_on_close(partial(signal.signal, number, signal.SIG_DFL))
