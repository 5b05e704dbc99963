"""Speed of 2-norm pooling, the CNN, the RBM and the DBN."""

import warnings
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import BernoulliRBM, MLPClassifier
from threadpoolctl import threadpool_limits
lazy import torch

from pcanet import RBM, DBNClassifier, ops, presets

from ..datasets.images import load_archive, load_official_split, split_archive
from ..measure import time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.cnn import TorchCNN
lazy from ..baselines.ops import Baselines, build_pool2d

_GRID_SIZE = 12  # Pooling windows along each axis.


def _make_windows(
    options: RunOptions, size: int, dtype: type[np.floating]
) -> tuple[np.ndarray, np.ndarray]:
    """Return maps of Gaussian noise, and a view of their (size, size) windows."""
    shape = options.select(768 // size**2, quick=1), 16, _GRID_SIZE * size, _GRID_SIZE * size
    x = np.random.default_rng(size).standard_normal(shape).astype(dtype)
    return x, x.reshape(len(x), 16, _GRID_SIZE, size, _GRID_SIZE, size).swapaxes(3, 4)


@register_benchmark("speed.singular-values")
def time_singular_values(options: RunOptions) -> None:
    """All singular values of each block against torch.linalg.svdvals, on one thread."""
    torch.set_num_threads(1)
    print_header("Block", "Type", "ns per block", "PyTorch", "Speedup", "Max error")
    for size, dtype in product(
        options.select([3, 4, 5, 6, 8], quick=[3]), (np.float32, np.float64)
    ):
        x, blocks = (array[: 1 + len(array) // 8] for array in _make_windows(options, size, dtype))
        decompose = partial(ops.block_singular_values, x, size, n_threads=1)
        expected = np.linalg.svd(blocks.astype(np.float64), compute_uv=False)
        error = (abs(decompose() - expected) / expected[..., :1]).max()
        functions: Baselines = {
            "pcanet": decompose,
            "svdvals": partial(torch.linalg.svdvals, torch.from_numpy(blocks.copy())),
        }
        seconds, baseline = time_interleaved(
            functions, check=partial(np.allclose, atol=1e-4)
        ).values()
        cells = (f"{1e9 * value / expected[..., 0].size:,.0f}" for value in (seconds, baseline))
        print_row(
            f"{size}x{size}", dtype.__name__, *cells, f"{baseline / seconds:.1f}x", f"{error:.0e}"
        )


@register_benchmark("speed.pooling")
def time_pooling(options: RunOptions) -> None:
    """2-norm pooling against the fastest PyTorch implementation for each window size."""
    print_header("Window", "Threads", "ns per window", "PyTorch", "Method", "Speedup", "Max error")
    for size in options.select([2, 3, 4, 5, 8, 16], quick=[2, 3]):
        x, windows = _make_windows(options, size, np.float32)
        expected = np.linalg.norm(windows.astype(np.float64), 2, axis=(-2, -1))
        error = abs(ops.pool2d(x, size) / expected - 1).max()
        baselines = build_pool2d(x, size, "spectral")
        for n_threads in 1, 2:
            torch.set_num_threads(n_threads)
            pool = partial(ops.pool2d, x, size, n_threads=n_threads)
            functions: Baselines = {"pcanet": pool, **baselines}
            seconds = time_interleaved(functions, check=partial(np.allclose, rtol=1e-4), rounds=5)
            fastest_baseline = min(baselines, key=seconds.__getitem__)
            cells = (
                f"{1e9 * seconds[name] / expected.size:,.1f}"
                for name in ("pcanet", fastest_baseline)
            )
            speedup = f"{seconds[fastest_baseline] / seconds['pcanet']:.1f}x"
            print_row(
                f"{size}x{size}", n_threads, *cells, fastest_baseline, speedup, f"{error:.0e}"
            )


@register_benchmark("speed.cnn")
def time_cnn(options: RunOptions) -> None:
    """The CNN with 2-norm pooling against PyTorch with max pooling."""
    splits = {
        "mnist": load_official_split(options, "MNIST"),
        "caltech": split_archive("Caltech", *load_archive(options, "Caltech"), seed=0),
    }
    print_header("Network", "Threads", "Task", "Images/s", "PyTorch, max pooling", "Speedup")
    for name, split in splits.items():
        x, y = split.x_train[:20_000], split.y_train[:20_000]
        model = presets.get(f"cnn-{name}").set_params(epochs=1, random_state=0)
        max_model = clone(model).set_params(pooling="max").fit(x, y)
        baselines = [TorchCNN(max_model, channels_last) for channels_last in (False, True)]
        assert all(np.mean(cnn.predict(x, 64) == max_model.predict(x)) > 0.999 for cnn in baselines)
        tasks = {("training", len(x)): [partial(cnn.fit, x, y) for cnn in (model, *baselines)]}
        for count in len(x), 1, 3, 7:
            batch_sizes = (16, 64, 256) if count == len(x) else (count,)
            tasks[f"prediction of {count:,}", count] = [
                partial(model.predict, x[:count]),
                *(
                    partial(cnn.predict, x[:count], size)
                    for cnn in baselines
                    for size in batch_sizes
                ),
            ]
        for n_threads in options.select((1, 2), quick=(1,)):
            torch.set_num_threads(n_threads)
            model.set_params(n_threads=n_threads)
            for (task, count), functions in tasks.items():
                seconds, *baseline_seconds = time_interleaved(
                    dict(enumerate(functions)), check=None
                ).values()
                rates = (f"{count / value:,.0f}" for value in (seconds, min(baseline_seconds)))
                print_row(name, n_threads, task, *rates, f"{min(baseline_seconds) / seconds:.1f}x")


def copy_rbm_weights(rbm: Any) -> BernoulliRBM:
    """Return a scikit-learn RBM with the weights of the fitted `rbm`."""
    baseline = BernoulliRBM(len(rbm.components_), random_state=0)
    for name in "components_", "intercept_hidden_", "intercept_visible_":
        setattr(baseline, name, getattr(rbm, name))
    return baseline


@register_benchmark("speed.dbn")
def time_dbn(options: RunOptions) -> None:
    """The RBM and DBN fine-tuning against BernoulliRBM and MLPClassifier."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    images, y, test_images, y_test = (a[:20_000] for a in load_official_split(options, "MNIST"))
    x, x_test = ((a.reshape(len(a), -1) / 255).astype(np.float32) for a in (images, test_images))

    def score_model(model: Any) -> float:
        """Return accuracy, or for an RBM scikit-learn's pseudo-likelihood of binarized images."""
        if isinstance(model, RBM | BernoulliRBM):
            return float(copy_rbm_weights(model).score_samples(np.float32(x_test > 0.5)).mean())
        return float(100 * model.score(x_test, y_test))

    mlp = MLPClassifier((400, 400), batch_size=min(128, len(x)), max_iter=3)
    make_dbn = partial(DBNClassifier, pretrain_epochs=0, epochs=3)
    tasks = {
        "RBM 784 x 500": (RBM(500, 64, epochs=3), BernoulliRBM(500, batch_size=64, n_iter=3)),
        "Fine-tuning": (make_dbn(dropout=0), mlp),
        "Fine-tuning, with dropout in pcanet": (make_dbn(), mlp),
    }
    print_header("Task", "Threads", "Seconds", "scikit-learn", "Speedup", "Score", "scikit-learn")
    for name, models in tasks.items():
        for n_threads in options.select((1, 2), quick=(1,)):
            fits = {model: partial(model.set_params(random_state=0).fit, x, y) for model in models}
            with threadpool_limits(n_threads):
                seconds, baseline = time_interleaved(fits, check=None).values()
            cells = f"{seconds:.2f}", f"{baseline:.2f}", f"{baseline / seconds:.1f}x"
            print_row(name, n_threads, *cells, *(f"{score_model(model):.1f}" for model in models))
