"""FastLinearSVC against scikit-learn's LinearSVC."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

from pcanet import FastLinearSVC, PCANet, PCANetClassifier, presets

from ..datasets.images import Split, load_archive, load_official_split
from ..measure import measure_call, run_in_subprocess, time_call, time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.hashing import TorchPCANet

_PARAMETERS: dict[str, Any] = {"C": 10, "tol": 0.1, "dual": True, "random_state": 0}


@register_benchmark("speed.svm")
def time_solvers(options: RunOptions) -> None:
    """Training time and memory on PCANet's MNIST features, each solver in a new process."""
    print_header(
        "Samples", "Classes", "Intercept", "Solver", "Seconds", "Speedup", "Accuracy", "Extra MB"
    )
    problems = [(60_000, 10, False), (9000, 10, True), (9000, 2, True)]
    for count, n_classes, intercept in options.select(problems, quick=[(36, 2, True)]):
        parameters: dict[str, Any] = _PARAMETERS | {"fit_intercept": intercept}
        durations = []
        solvers = {
            "LinearSVC": LinearSVC(**parameters),
            "FastLinearSVC, 1 thread": FastLinearSVC(**parameters, n_threads=1),
            "FastLinearSVC, 2 threads": FastLinearSVC(**parameters, n_threads=2),
        }
        for name, svm in solvers.items():
            seconds, accuracy, extra_bytes = run_in_subprocess(
                _fit_solver, options, svm, count, n_classes
            )
            durations.append(seconds)
            problem = f"{count:,}", n_classes, "yes" if intercept else "no"
            cells = f"{seconds:.2f}", f"{durations[0] / seconds:.1f}x", f"{100 * accuracy:.2f}"
            print_row(*problem, name, *cells, f"{extra_bytes / 1e6:,.0f}")


def _fit_solver(
    options: RunOptions, svm: Any, count: int, n_classes: int
) -> tuple[float, float, int]:
    """Return the training seconds, the test accuracy and the bytes used beyond the features."""
    split = load_official_split(options, "MNIST")
    images, labels = split.x_train[:count], split.y_train[:count] % n_classes
    extractor = PCANet().fit(images)
    run = measure_call(partial(svm.fit, extractor.transform(images), labels))
    accuracy = svm.score(extractor.transform(split.x_test), split.y_test % n_classes)
    return run.seconds, accuracy, run.peak_bytes - run.initial_bytes


def _compute_objective(svm: Any, features: Any, labels: np.ndarray) -> float:
    """Return the primal objective of the one-vs-rest, squared-hinge SVM."""
    signs = np.where(labels[:, None] == svm.classes_[-len(svm.coef_) :], 1, -1)
    losses = np.maximum(0, 1 - signs * (features @ svm.coef_.T + svm.intercept_)) ** 2
    return float(((svm.coef_**2).sum() + (svm.intercept_**2).sum()) / 2 + svm.C * losses.sum())


def _check_objective(features: Any, labels: np.ndarray, *svms: Any) -> bool:
    actual, expected = (_compute_objective(svm, features, labels) for svm in svms)
    return actual <= (1 + 1e-9) * expected


@register_benchmark("speed.svm-objective")
def compare_objectives(options: RunOptions) -> None:
    """The primal objectives of both solvers at tol=1e-5, with 2, 10 and 40 classes."""
    images, labels = (array[:2000] for array in load_official_split(options, "MNIST")[:2])
    faces, identities = load_archive(options, "ORL")
    features = PCANet().fit_transform(images)
    face_features = presets.get("faces").features.fit_transform(faces)
    print_header("Classes", "Objective", "LinearSVC", "Relative difference")
    for x, y in (features, labels % 2), (features, labels), (face_features, identities):
        svms = (solver(C=10, tol=1e-5, dual=True) for solver in (FastLinearSVC, LinearSVC))
        actual, expected = (_compute_objective(svm.fit(x, y), x, y) for svm in svms)
        print_row(
            len(set(y)), f"{actual:.4f}", f"{expected:.4f}", f"{abs(actual / expected - 1):.0e}"
        )


@register_benchmark("speed.svm-dense")
def time_dense_solvers(options: RunOptions) -> None:
    """Both solvers with default parameters, on dense data with more samples than features."""
    digits, digit_labels = load_digits(n_class=options.select(10, quick=3), return_X_y=True)
    images, labels = (array[:5000] for array in load_official_split(options, "MNIST")[:2])
    problems = {
        "8x8 digits / 16": (digits / 16, digit_labels),
        "8x8 digits, standardized": (scale(digits), digit_labels),
        f"{len(images):,} MNIST digits / 255": (images.reshape(len(images), -1) / 255, labels),
    }
    print_header("Data", "Seconds", "LinearSVC", "Speedup")
    # The MNIST subset of --quick has fewer samples than features.
    for name, data in list(problems.items())[: options.select(None, quick=2)]:
        fits = {
            svm: partial(svm.fit, *data) for svm in (FastLinearSVC(random_state=0), LinearSVC())
        }
        seconds, baseline = time_interleaved(fits, check=partial(_check_objective, *data)).values()
        print_row(name, f"{seconds:.3f}", f"{baseline:.3f}", f"{baseline / seconds:.1f}x")


@register_benchmark("speed.end-to-end")
def time_end_to_end(options: RunOptions) -> None:
    """MNIST from images to test predictions, against PyTorch and LinearSVC."""
    split, durations = load_official_split(options, "MNIST"), []
    pipelines = {
        "PyTorch, then LinearSVC": partial(_run_baseline, split),
        "PCANetClassifier()": partial(_run_classifier, split, None),
        "PCANetClassifier(max_memory=1e9)": partial(_run_classifier, split, 1e9),
    }
    print_header("MNIST, images to predictions", "Seconds", "Speedup", "Accuracy", "Peak GB")
    for name, pipeline in pipelines.items():
        run = run_in_subprocess(measure_call, pipeline)
        predictions, seconds = run.result
        durations.append(seconds)
        accuracy = 100 * np.mean(predictions == split.y_test)
        cells = f"{durations[0] / seconds:.1f}x", f"{accuracy:.2f}", f"{run.peak_bytes / 1e9:.1f}"
        print_row(name, f"{seconds:.1f}", *cells)


def _run_baseline(split: Split) -> tuple[np.ndarray, float]:
    """Return the predictions and their seconds, excluding filter learning and tuning."""
    transform = TorchPCANet(PCANet().fit(split.x_train), n_threads=2).tune(split.x_train).transform
    svm = LinearSVC(**_PARAMETERS, fit_intercept=False)
    return time_call(
        lambda: svm.fit(transform(split.x_train), split.y_train).predict(transform(split.x_test))
    )


def _run_classifier(split: Split, max_memory: float | None) -> tuple[np.ndarray, float]:
    model = PCANetClassifier(max_memory=max_memory, random_state=0, n_threads=2)
    return time_call(lambda: model.fit(split.x_train, split.y_train).predict(split.x_test))
