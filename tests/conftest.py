import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image
from sklearn.datasets import load_digits

# The core reads this when it is loaded. Without it, the tests' small inputs would run on one thread
# whatever n_threads is.
os.environ["PCANET_FORCE_THREADS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def images(rng):
    return rng.integers(0, 256, (20, 14, 18), dtype=np.uint8)


@pytest.fixture(scope="session")
def digits():
    """Return (train images, train labels, test images, test labels) of the 8x8 digits."""
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    pixels, labels = data.images[order].astype(np.uint8), data.target[order]
    return pixels[:900], labels[:900], pixels[900:1300], labels[900:1300]


def pytest_addoption(parser):
    parser.addoption("--core-dir", help="load the compiled core from this directory")


def pytest_configure(config):
    if directory := config.getoption("--core-dir"):
        (path,) = Path(directory).glob("_core_*.so")
        spec = importlib.util.spec_from_file_location(f"pcanet.{path.name.split('.')[0]}", path)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
        assert importlib.import_module("pcanet._runtime.native").core.__file__ == str(path)


@pytest.fixture
def image_directory(tmp_path, digits):
    """Return a directory of 60 PNG files of 16x16 digits, in class subdirectories 0, 1 and 2."""
    pixels, labels = (array[digits[1] < 3][:60] for array in digits[:2])
    for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image * 15).resize((16, 16)).save(tmp_path / f"data/{label}/{index:02}.png")
    return tmp_path / "data"


@pytest.fixture
def chdir_to_dataset(image_directory, monkeypatch):
    """Change the working directory to the parent of `image_directory`."""
    monkeypatch.chdir(image_directory.parent)
