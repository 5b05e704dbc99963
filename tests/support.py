"""Shared test helpers: strategies, synthetic data, CLI runners and output readers."""

import csv
import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import scipy.sparse
from click.testing import CliRunner
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter
lazy from matplotlib.figure import Figure

from pcanet.cli import main

float_dtypes = st.sampled_from([np.float32, np.float64])
thread_counts = st.integers(1, 3)


def make_pair_strategy(minimum, maximum):
    return st.tuples(st.integers(minimum, maximum), st.integers(minimum, maximum))


def make_noise(shape, dtype):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def make_tinted_images(image_count, side=16):
    """Return noisy uint8 RGB images of three classes that differ only in tint, and labels."""
    labels = np.arange(image_count) % 3
    pixel_noise = np.random.default_rng(image_count).normal(100, 14, (image_count, side, side, 3))
    return np.uint8((pixel_noise + 25 * np.eye(3)[labels, None, None]).clip(0, 255)), labels


def assert_csr_equal(actual, expected):
    for name in ("indptr", "indices", "data"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))


def invoke_cli(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def run_cli(command):
    result = invoke_cli(f"{command} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def capture_figure(command, render=True):
    """Run a `plot` command, and return the Figure that it saves."""
    side_effect = Figure.savefig if render else None
    with mock.patch.object(Figure, "savefig", autospec=True, side_effect=side_effect) as savefig:
        run_cli(command)
    return savefig.call_args.args[0]


def get_cli_error(command):
    result = invoke_cli(command)
    assert result.exit_code != 0
    return result.stderr


def read_csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def load_shards(directory):
    matrices = [scipy.sparse.load_npz(path) for path in sorted(directory.glob("shard-?????.npz"))]
    return scipy.sparse.vstack(matrices, "csr")


def list_visible_files(directory):
    return sorted(name for name in os.listdir(directory) if not name.startswith("."))


def run_python(script, **environment):
    command, environment = [sys.executable, "-c", script], {**os.environ, **environment}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


def make_striped_scene(height=150, width=210, bands=2, seed=0):
    """Return a uint8 scene of three stripe textures, its labels, and a 2% sample of them."""
    rng = np.random.default_rng(seed)
    row_indices, column_indices = np.indices((height, width))
    true_labels = np.uint8(1 + (3 * column_indices // width + 2 * row_indices // height) % 3)
    waves = np.choose(
        true_labels - 1, [np.sin(1.3 * column_indices), np.sin(1.3 * row_indices), 0 * row_indices]
    )
    image = 120 + 40 * waves[..., None] + rng.normal(0, 12, (height, width, bands))
    return (
        np.uint8(image.clip(0, 255)),
        true_labels,
        true_labels * (rng.random(true_labels.shape) < 0.02),
    )


def make_parts(count, mode="aligned", seed=0, side=64):
    """Return uint8 images of an L-shaped part that shifts or rotates, or of a random texture."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        rows, columns = np.indices((side, side)) - side / 2 + rng.uniform(-3, 3, (2, 1, 1))
        angle = rng.uniform(0, 2 * np.pi) if mode == "rotating" else 0
        x = np.cos(angle) * columns + np.sin(angle) * rows
        y = np.cos(angle) * rows - np.sin(angle) * columns
        distances = np.minimum(np.maximum(abs(x) - 20, abs(y) - 8), np.hypot(x - 12, y - 10) - 8)
        image = 160 - 100 * distances.clip(0, 1)
        if mode == "texture":
            image = 120 + 60 * gaussian_filter(rng.standard_normal((side, side)), 1)
        images.append(rng.uniform(0.95, 1.05) * image + rng.normal(0, 2, image.shape))
    return np.uint8(images)


def add_spots(images, top=30, left=30):
    defective_images = images.copy()
    defective_images[:, top : top + 4, left : left + 4] //= 5
    return defective_images
