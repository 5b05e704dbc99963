"""Fast image features and labels on the CPU: PCANet, 2-norm pooling and deep belief networks."""

lazy from importlib.metadata import version

# The core loads at once, so that threadpoolctl finds its OpenMP runtime before the first call.
from . import _core_baseline as _core_baseline

# This registers the fork handlers, which must also cover the lazy imports below.
from ._runtime import fork as _fork  # noqa: F401

# The rest loads on first use, so that `pcanet --help` and `pcanet.ops` do not import scikit-learn.
lazy from . import dask as dask
lazy from . import io as io
lazy from . import maps as maps
lazy from . import ops, presets
lazy from . import persistence as persistence
lazy from . import plotting as plotting
lazy from . import shards as shards
lazy from . import torch as torch
lazy from ._features.embedding import Embedding
lazy from ._features.hashing.estimator import PCANet
lazy from ._features.joined import JoinedFeatures
lazy from ._features.moments.estimator import MomentNet
lazy from ._heads.linear_model import LinearModel
lazy from ._heads.neighbors import ChiSquareNeighbors, WhitenedCosineNeighbors
lazy from ._heads.ridge import GramRidgeClassifier
lazy from ._heads.svm import FastLinearSVC
lazy from ._networks.cnn.classifier import CNNClassifier
lazy from ._networks.dbn.classifier import DBNClassifier
lazy from ._networks.dbn.rbm import RBM
lazy from ._prepare.resizing import PrepareImages
lazy from ._prepare.whitening import ZCAWhitening
lazy from ._runtime.config import show_config
lazy from ._tasks.anomaly.estimator import AnomalyDetector
lazy from ._tasks.auto.estimators import AutoClassifier, AutoRegressor
lazy from ._tasks.classify.classifier import PCANetClassifier
lazy from ._tasks.classify.multi_label import MultiLabelClassifier
lazy from ._tasks.classify.regressor import PCANetRegressor
lazy from ._tasks.segment.estimator import PixelClassifier
lazy from .persistence import load, save

__all__ = [
    "RBM",
    "AnomalyDetector",
    "AutoClassifier",
    "AutoRegressor",
    "CNNClassifier",
    "ChiSquareNeighbors",
    "DBNClassifier",
    "Embedding",
    "FastLinearSVC",
    "GramRidgeClassifier",
    "JoinedFeatures",
    "LinearModel",
    "MomentNet",
    "MultiLabelClassifier",
    "PCANet",
    "PCANetClassifier",
    "PCANetRegressor",
    "PixelClassifier",
    "PrepareImages",
    "WhitenedCosineNeighbors",
    "ZCAWhitening",
    "load",
    "ops",
    "presets",
    "save",
    "show_config",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """Omit the modules that need an extra, so that introspection does not import them."""
    return sorted([*__all__, "io", "maps", "shards"])
