"""Label images, vector labels and the meaning of their values."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio.warp
from numpy.testing import assert_array_equal
from PIL import Image
from support import get_cli_error, run_cli

from pcanet import PixelClassifier, load
from pcanet._images.scenes import Window
from pcanet._rasters.label_values import resolve_labels
from pcanet._tasks.segment.inputs import pair_labels
from pcanet._tasks.segment.sampling import assign_validation_groups, sample_labeled_pixels
from pcanet.maps import open_marks, open_scene, write_map

TRUE_LABELS = np.tile(np.repeat(np.uint8([1, 2, 3]), 20), (48, 1))
STROKES = TRUE_LABELS * np.outer(
    np.isin(np.arange(48) % 12, (4, 5, 6, 7)), abs(np.arange(60) % 20 - 10) < 7
)
IMAGE = (60 * TRUE_LABELS + np.random.default_rng(0).integers(0, 12, TRUE_LABELS.shape)).astype(
    np.uint8
)


def fit_model(labels, image=IMAGE, **options):
    return PixelClassifier(n_filters=(3,), n_threads=1, **options).fit(image, labels)


def save_and_open(pixels, name="labels.png"):
    Image.fromarray(pixels).save(name)
    return open_marks(name)


def read_labels(layer):
    return np.ma.filled(layer.read(Window.whole(layer.shape)), 0)[..., 0]


def test_zero_is_a_class_under_declared_no_data(write_raster):
    write_raster("labels.tif", np.where(STROKES, STROKES - 1, 255).astype(np.uint8), nodata=255)
    model = fit_model(open_marks("labels.tif"))
    assert (model.classes_.tolist(), model.nodata_) == ([0, 1, 2], 255)
    counts = write_map(model, np.ma.masked_where(TRUE_LABELS == 3, IMAGE), "map.tif")
    assert counts[255] == 960
    assert counts[0] == pytest.approx(960, abs=50)
    assert model.score(IMAGE, open_marks("map.tif")) > 0.95


def test_ignore_index_selects_the_classes():
    assert fit_model(np.uint8(255) * (TRUE_LABELS > 1)).classes_.tolist() == [0, 255]
    assert fit_model(TRUE_LABELS - 1, ignore_index=None).classes_.tolist() == [0, 1, 2]
    assert fit_model(STROKES.astype(int) - 1, ignore_index=-1).classes_.tolist() == [0, 1, 2]


def test_ambiguous_defaults_name_the_option(write_raster):
    write_raster("unused_nodata.tif", STROKES, nodata=255)
    for labels in np.where(STROKES, STROKES, 255), TRUE_LABELS - 1, open_marks("unused_nodata.tif"):
        with pytest.raises(ValueError, match="--ignore-index"):
            fit_model(labels)


def test_separately_opened_files_share_their_colors():
    colors = np.uint8([[255, 255, 255], [0, 0, 255], [0, 200, 0], [255, 0, 0]])
    first = save_and_open(colors[STROKES * (STROKES > 1)], "a.png")
    second = save_and_open(colors[STROKES * (STROKES < 3)], "b.png")
    model = fit_model([first, second], [IMAGE, IMAGE])
    assert model.colours_ == {1: (0, 0, 255), 2: (0, 200, 0), 3: (255, 0, 0)}
    assert model.score(IMAGE, first) > 0.95


def test_thin_and_translucent_classes_are_preserved():
    labels = TRUE_LABELS.copy()
    labels[:, 30], labels[:5] = 4, 0
    colors = [[0, 0, 0, 0], [0, 0, 255, 255], [0, 9, 0, 90], [9, 0, 0, 255], [255, 255, 0, 255]]
    assert_array_equal(read_labels(save_and_open(np.uint8(colors)[labels])), labels)


def test_interpolated_edges_are_unlabeled():
    resized = Image.fromarray(80 * STROKES).resize((200, 170), Image.Resampling.BILINEAR)
    with pytest.warns(UserWarning, match="interpolated"):
        layer = save_and_open(np.asarray(resized))
    assert np.unique(read_labels(layer)).tolist() == [0, 80, 160, 240]


def test_palette_indices_are_class_ids():
    image = Image.fromarray(5 * STROKES)
    image.putpalette(bytes(range(255, 207, -1)))
    image.save("labels.png")
    assert_array_equal(read_labels(open_marks("labels.png")), 5 * STROKES)


def test_region_across_tiles_is_one_validation_group():
    labels = np.zeros((1100, 1100), np.uint8)
    labels[np.arange(1100), np.arange(1100)], labels[:1090, 1095] = 1, 2
    layers = resolve_labels(pair_labels(labels, labels)[1], "auto").layers
    samples = sample_labeled_pixels(layers, np.random.default_rng(0))
    groups = assign_validation_groups(samples, layers)
    assert len(set(groups)) == len(set(zip(groups, samples["label"], strict=True))) == 2


def test_chance_level_is_reported():
    Image.fromarray(STROKES).save("labels.png")
    np.save("constant.npy", np.ones(TRUE_LABELS.shape))
    report = run_cli("train constant.npy --marks labels.png -o model --set n_filters=3")
    assert "no better than chance" in report["warning"]
    assert fit_model(STROKES).validation_["better_than_chance"]


def test_vector_labels_are_reprojected_and_named(write_raster):
    pytest.importorskip("pyogrio")
    write_raster("scene.tif", IMAGE)
    features, expected = [], np.zeros_like(TRUE_LABELS)
    for class_id, name in enumerate(("crop", "forest", "water"), 1):
        left = 20 * class_id - 16
        for top in 4, 30:
            expected[top : top + 8, left : left + 12] = class_id
            corners = [(0, 0), (12, 0), (12, 8), (0, 8), (0, 0)]
            ring = [(630000 + 10 * (left + x), 228000 - 10 * (top + y)) for x, y in corners]
            polygon = {"type": "Polygon", "coordinates": [ring]}
            geometry = rasterio.warp.transform_geom("EPSG:32617", "EPSG:4326", polygon)
            properties = {"cover": name, "area": 0.5}
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    layer = open_marks("a.geojson", open_scene("scene.tif"), label_column="cover")
    assert_array_equal(read_labels(layer), expected)

    assert "'cover', 'area'" in get_cli_error("train scene.tif --marks a.geojson -o model")
    arguments = "scene.tif --marks a.geojson --label-column cover"
    run_cli(f"train {arguments} -o model --set n_filters=3")
    assert load("model").class_names_ == {1: "crop", 2: "forest", 3: "water"}
    report = run_cli(f"evaluate model {arguments}")
    assert (report["pixels"], report["classes"][2]["name"]) == (576, "water")
    run_cli("map model scene.tif -o map.tif")
    assert open_marks("map.tif").class_names == load("model").class_names_
