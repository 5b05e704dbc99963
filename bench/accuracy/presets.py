"""Test accuracy of PCANet and MomentNet with their defaults and presets."""

from functools import partial

from sklearn.base import clone

from pcanet import MomentNet, PCANet, PCANetClassifier, presets

from ..datasets.images import (
    fit_and_score,
    load_archive,
    load_official_split,
    split_archive,
)
from ..measure import Measurement, measure_call, run_in_subprocess
from ..registry import RunOptions, register_benchmark
from ..tables import format_mean_std, print_header, print_row

_COLUMNS = "Accuracy", "Seconds", "Peak GB"


def _print_measurement(name: str, run: Measurement[float]) -> None:
    print_row(name, f"{100 * run.result:.2f}", f"{run.seconds:.0f}", f"{run.peak_bytes / 1e9:.1f}")


@register_benchmark("accuracy.pcanet-mnist")
def score_pcanet_mnist(options: RunOptions) -> None:
    """PCANet on MNIST, with each filter type and with five seeds."""
    split = load_official_split(options, "MNIST")
    models = {
        f"{filters} filters": PCANetClassifier(PCANet(filters=filters), random_state=0)
        for filters in ("pca", "random", "lda", "dct")
    }
    models |= {f"defaults, seed {i}": PCANetClassifier(random_state=i) for i in range(5)}
    print_header("MNIST", *_COLUMNS)
    for name, model in models.items():  # Clones, so that earlier fits retain no memory.
        _print_measurement(name, measure_call(partial(fit_and_score, clone(model), split)))


@register_benchmark("accuracy.pcanet-cifar10")
def score_pcanet_cifar10(options: RunOptions) -> None:
    """The `cifar10` and `cifar10-plus` presets."""
    split = load_official_split(options, "CIFAR-10")
    print_header("CIFAR-10", *_COLUMNS)
    for name, max_memory in ("cifar10", 9.5e9), ("cifar10-plus", 14e9):
        model = presets.get(name).set_params(max_memory=max_memory, random_state=0)
        _print_measurement(name, measure_call(partial(fit_and_score, model, split)))


@register_benchmark("accuracy.pcanet-small")
def score_pcanet_small(options: RunOptions) -> None:
    """The `scenes`, `objects` and `faces` presets, on five splits of small data sets."""
    print_header("Data", "Preset", "Accuracy")
    for name, preset in ("EuroSAT", "scenes"), ("Caltech", "objects"), ("ORL", "faces"):
        data, scores = load_archive(options, name), []
        for seed in range(options.select(5, quick=2)):
            model = presets.get(preset).set_params(random_state=seed)
            scores.append(fit_and_score(model, split_archive(name, *data, seed)))
        print_row(name, preset, format_mean_std(scores))


@register_benchmark("accuracy.moments-mnist")
def score_moments_mnist(options: RunOptions) -> None:
    """PCANet concatenated with MomentNet on MNIST, with peak memory."""
    moments = MomentNet((15, 47, 63), (5, 5, 3), cells=(0, 2, 1), precision="float32")
    model = PCANetClassifier([PCANet(), moments], max_memory=19e9, random_state=0)
    task = partial(fit_and_score, model, load_official_split(options, "MNIST"))
    print_header("Data", *_COLUMNS)
    _print_measurement("MNIST", run_in_subprocess(measure_call, task))
