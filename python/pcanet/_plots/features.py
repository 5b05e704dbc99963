"""Figures of the filters and the stages of a PCANet or a MomentNet."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._base.feature_step import FeatureStep, make_batches
from .._features.embedding import Embedding
from .._features.hashing.estimator import PCANet
from .._features.hashing.extractor import HashExtractor
from .._features.joined import JoinedFeatures
from .._features.moments.estimator import MomentNet
from .._images.batches import ImageBatches
from .tiles import MAX_TILES_PER_ROW, SingleImage, create_panels, draw_tiles, to_batch, to_tiles

_PANEL_SIZE = 9, 1.45  # inches


def plot_filters(model: FeatureStep) -> Figure:
    """Plot each stage's filters, beside the variance along them (for PCA, the eigenvalues).

    Parameters
    ----------
    model : PCANet, MomentNet, Embedding or JoinedFeatures
        A fitted feature extractor. Of joined extractors, the first is plotted.

    Returns
    -------
    matplotlib.figure.Figure
        One row of panels for each stage.
    """
    network = _get_network(model)
    figure = Figure(figsize=(10, 2.2 * len(network.filters_)), layout="constrained")
    grid = figure.subplots(len(network.filters_), 2, squeeze=False, width_ratios=(5, 2))
    for stage, (filter_axes, variance_axes) in enumerate(grid):
        filters, variances = network.filters_[stage], network.explained_variance_[stage]
        tiles_per_row = min(len(filters), max(8, math.ceil(math.sqrt(3 * len(filters)))))
        tiles = to_tiles(filters[:, :1] if stage else filters)
        draw_tiles(filter_axes, tiles, tiles_per_row, f"Stage {stage + 1} filters")
        variance_axes.bar(range(1, len(filters) + 1), variances, log=bool((variances > 0).all()))
        variance_axes.set(xlabel="filter", ylabel="variance")
        variance_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_stages(model: FeatureStep, image: SingleImage) -> Figure:
    """Plot the feature maps of one image at each stage, and the resulting features.

    Parameters
    ----------
    model : PCANet, MomentNet, Embedding or JoinedFeatures
        A fitted feature extractor. Of joined extractors, the first is plotted.
    image : array-like of shape (h, w) or (h, w, c), PIL image or ImageSource
        The image. Of a source, the first image is plotted.

    Returns
    -------
    matplotlib.figure.Figure
        One panel for the image, one for each stage, and the features last.
    """
    network, images = _get_network(model), make_batches(model, to_batch(image)).with_fixed_size()
    if isinstance(network, MomentNet):
        return _plot_moment_stages(network, images)
    return _plot_hashing_stages(network, images)


def _get_network(model: FeatureStep) -> PCANet | MomentNet:
    if isinstance(model, JoinedFeatures):
        return _get_network(model.steps_[0])
    if isinstance(model, Embedding):
        return _get_network(model.features_)
    if not isinstance(model, PCANet | MomentNet):
        raise TypeError(f"model must be a PCANet or a MomentNet, not a {type(model).__name__}")
    return model


def _plot_moment_stages(model: MomentNet, images: ImageBatches) -> Figure:
    extractor, batch, stage_count = model.extractor_, images.to_array(), len(model.filters_)
    figure, panels = create_panels(stage_count + 1, *_PANEL_SIZE)
    draw_tiles(panels[0], to_tiles(np.moveaxis(batch, -1, 1)), MAX_TILES_PER_ROW, "Image", "gray")
    for stage in range(1, stage_count):
        activations = extractor.stages.compute_stage_input(stage, batch, 1.0, 1)[0]
        tiles = np.moveaxis(activations, -1, 0)[:MAX_TILES_PER_ROW]
        title = f"Stage {stage}: positive responses, pooled"
        draw_tiles(panels[stage], tiles, MAX_TILES_PER_ROW, title, "magma")
    features, start = extractor.transform(images)[0], 0
    for width in extractor.stage_widths:
        panels[-1].plot(range(start, start + width), features[start : start + width], linewidth=0.4)
        start += width
    panels[-1].set_title("Square roots of the moment matrices, by stage", loc="left", fontsize=10)
    panels[-1].set(xlabel="feature", xlim=(0, start))
    return figure


def _plot_hashing_stages(model: PCANet, images: ImageBatches) -> Figure:
    extractor, pixels = model.extractor_, images.to_array()[0]
    figure, panels = create_panels(len(model.filters_) + 3, *_PANEL_SIZE)
    image_tiles = to_tiles(np.moveaxis(pixels, -1, 0)[None])
    draw_tiles(panels[0], image_tiles, MAX_TILES_PER_ROW, "Image", "gray")
    for stage in range(len(model.filters_)):
        title = f"Stage {stage + 1} responses{' to the first map above' if stage else ''}"
        responses = extractor.compute_responses(pixels, stage, MAX_TILES_PER_ROW)
        draw_tiles(panels[stage + 1], responses, MAX_TILES_PER_ROW, title)
    codes = extractor.compute_hash_maps(images)[0, :MAX_TILES_PER_ROW]
    title = "Hash codes: the signs of the last responses, as bits"
    draw_tiles(panels[-2], codes, MAX_TILES_PER_ROW, title, "magma")
    _draw_histograms(panels[-1], extractor, images)
    return figure


def _draw_histograms(axes: Axes, extractor: HashExtractor, images: ImageBatches) -> None:
    features, bin_count = extractor.transform(images), 2**extractor.n_bits
    block_count = extractor.layout.columns_per_map // bin_count
    plotted_count = min(MAX_TILES_PER_ROW, block_count)
    start = (block_count - plotted_count) // 2 * bin_count
    stop = start + plotted_count * bin_count
    is_plotted = (features.indices >= start) & (features.indices < stop)
    indices = features.indices[is_plotted]
    colors = [f"C{block % 2}" for block in indices // bin_count]
    axes.vlines(indices, 0, features.data[is_plotted], colors)
    axes.set_title("Histograms of the first code map's central blocks", loc="left", fontsize=10)
    axes.set(xlabel="feature", xlim=(start - 0.5, stop), ylim=(0, None))
