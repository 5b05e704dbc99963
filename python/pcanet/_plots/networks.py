"""Figures of the CNN, the RBM and the DBN."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._networks.cnn.classifier import CNNClassifier, build_architecture
from .._networks.dbn.classifier import DBNClassifier
from .._networks.dbn.rbm import RBM
from .tiles import SIGNED_COLORMAP, SingleImage, create_panels, draw_tiles, to_batch, to_tiles

_MAX_FEATURE_MAPS = 16


def plot_feature_maps(model: CNNClassifier, image: SingleImage) -> Figure:
    """Plot the feature maps of one image after each convolution and pooling layer.

    Parameters
    ----------
    model : CNNClassifier
        A fitted network.
    image : array-like of shape (h, w) or (h, w, c), PIL image or ImageSource
        The image. Of a source, the first image is plotted.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for each layer, with up to 16 feature maps.
    """
    activations = model.feature_maps(to_batch(image))
    outputs = zip(build_architecture(model).layers, activations, strict=False)
    layers = [(layer.name, output[0]) for layer, output in outputs if output.ndim == 4]
    if not layers:
        raise ValueError("this network has only dense layers, so it has no feature maps")
    figure, panels = create_panels(len(layers), 10, 1.3)
    tiles_per_row = min(_MAX_FEATURE_MAPS, max(len(feature_maps) for _, feature_maps in layers))
    for axes, (name, feature_maps) in zip(panels, layers, strict=True):
        title = f"{name}: {feature_maps.shape[1]}x{feature_maps.shape[2]}"
        draw_tiles(axes, feature_maps[:tiles_per_row], tiles_per_row, title, "viridis")
    return figure


def plot_weights(model: RBM | DBNClassifier, count: int = 64) -> Figure:
    """Plot the weights of the first hidden layer.

    Parameters
    ----------
    model : RBM or DBNClassifier
        A fitted network.
    count : int, default=64
        The number of hidden units to plot.

    Returns
    -------
    matplotlib.figure.Figure
        One tile for each unit if the model was fitted on images, and otherwise the weight matrix.
    """
    weights = (model.components_ if isinstance(model, RBM) else model.coefs_[0].T)[:count]
    figure, (axes,) = create_panels(1, 7, 7)
    if model.image_shape_ is None or model.units_.axes is not None:
        peak = abs(weights).max()
        axes.imshow(
            weights, SIGNED_COLORMAP, vmin=-peak, vmax=peak, aspect="auto", interpolation="nearest"
        )
        axes.set(xlabel="input", ylabel="hidden unit")
    else:
        tiles = to_tiles(np.moveaxis(weights.reshape(-1, *model.image_shape_), -1, 1))
        draw_tiles(axes, tiles, math.ceil(math.sqrt(len(weights))), "First-layer weights")
    return figure


def plot_history(model: CNNClassifier | DBNClassifier | RBM) -> Figure:
    """Plot the learning curves in ``history_``.

    Parameters
    ----------
    model : CNNClassifier, DBNClassifier or RBM
        A fitted network.

    Returns
    -------
    matplotlib.figure.Figure
        One panel each for the pre-training costs, the loss and the accuracy, by epoch.
    """
    curves_by_title: dict[str, list[str]] = {}
    for name in model.history_:
        is_pretraining = name.startswith("pretrain")
        title = "pre-training cost" if is_pretraining else name.removeprefix("validation_")
        curves_by_title.setdefault(title.replace("_", " "), []).append(name)
    figure = Figure(figsize=(4 * len(curves_by_title), 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves_by_title), squeeze=False)[0]
    for axes, (title, names) in zip(panels, curves_by_title.items(), strict=True):
        for name in names:
            values = model.history_[name]
            axes.plot(range(1, len(values) + 1), values, ".-", label=name.replace("_", " "))
        axes.set(xlabel="epoch", title=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
