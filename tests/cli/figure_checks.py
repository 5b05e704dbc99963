"""For each plot type, a check that the figure shows the values of the model and the images."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import confusion_matrix

from pcanet._tasks.classify.pipelines import FeatureChain, get_steps

PLOTTED_INDEX = 25


def get_canvases(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]


def assert_first_tile_shows(canvas, expected):
    """Assert that the top left of `canvas` is `expected`, up to brightness and contrast."""
    tile = canvas[: expected.shape[0], : expected.shape[1]]
    assert np.corrcoef(tile.ravel(), expected.ravel())[0, 1] > 0.9999


def check_filters(figure, model, source):
    features = FeatureChain.from_model(model).features
    for canvas, filters in zip(get_canvases(figure), features.filters_, strict=True):
        assert_first_tile_shows(canvas, filters[0, 0])
    heights = [bar.get_height() for axes in figure.axes for bar in axes.patches]
    assert_allclose(heights, np.concatenate(features.explained_variance_), rtol=1e-6)


def check_stages(figure, model, source):
    image = source[PLOTTED_INDEX]
    assert_first_tile_shows(get_canvases(figure)[0], image)
    features = FeatureChain.from_model(model).features.transform(image[None])
    axes = figure.axes[-1]
    if isinstance(features, np.ndarray):
        assert_allclose(np.concatenate([line.get_ydata() for line in axes.lines]), features[0])
    else:
        columns, heights = np.array(axes.collections[0].get_segments())[:, 1].T
        assert_allclose(heights, features.toarray()[0, columns.astype(int)])


def check_feature_maps(figure, model, source):
    layers = model[-1].feature_maps(model[:-1].transform([source[PLOTTED_INDEX]]))
    expected = [maps[0] for maps in layers if maps.ndim == 4]
    for canvas, maps in zip(get_canvases(figure), expected, strict=True):
        # A single map can be constant, so this compares the values of all that are shown.
        plotted_values = canvas[~np.isnan(canvas)]
        assert (
            np.corrcoef(np.sort(plotted_values), np.sort(maps.ravel()[: plotted_values.size]))[0, 1]
            > 0.9999
        )


def check_weights(figure, model, source):
    network = get_steps(model)[-1]
    weights, shape = network.coefs_[0].T, network.image_shape_
    (canvas,) = get_canvases(figure)
    assert_first_tile_shows(canvas, weights[0].reshape(shape[:2]) if shape else weights[:64])


def check_history(figure, model, source):
    curves = [list(line.get_ydata()) for axes in figure.axes for line in axes.lines]
    assert sorted(curves) == sorted(map(list, get_steps(model)[-1].history_.values()))


def check_confusion(figure, model, source):
    counts = confusion_matrix(source.labels, model.predict(source))
    assert_allclose(get_canvases(figure)[0], counts / counts.sum(axis=1, keepdims=True))
    assert_array_equal([int(text.get_text()) for text in figure.axes[0].texts], counts[counts > 0])


FIGURE_CHECKS = {
    "filters": check_filters,
    "stages": check_stages,
    "maps": check_feature_maps,
    "weights": check_weights,
    "history": check_history,
    "confusion": check_confusion,
}
