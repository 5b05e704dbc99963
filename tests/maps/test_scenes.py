"""The readers of scenes, and the checks of their bands."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import rasterio.shutil
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.control import GroundControlPoint

from pcanet import PixelClassifier, load
from pcanet._images.scenes import Window, detach_scene, split_into_tiles
from pcanet._rasters import tiff_scenes
from pcanet.io import read_image
from pcanet.maps import open_scene, open_stack

TRUE_LABELS = np.tile(np.repeat(np.uint8([1, 2]), 24), (40, 1))
LABELS = TRUE_LABELS * (np.arange(40) % 8 == 3)[:, None]
NOISE = np.random.default_rng(0).integers(0, 90, (40, 48, 3))
COUNTS = (np.array([[400, 700, 3500], [900, 500, 200]])[TRUE_LABELS - 1] + NOISE).astype(np.uint16)


def read_all(scene):
    return scene.read(Window.whole(scene.shape))


def fit_model(scene):
    return PixelClassifier(n_filters=(3,), n_threads=1).fit(scene, LABELS)


def test_scale_and_offset_give_physical_values(write_raster):
    write_raster("a.tif", COUNTS + 1000, attributes={"scales": [0.5] * 3, "offsets": [-500] * 3})
    assert_allclose(read_all(open_scene("a.tif")), COUNTS / 2)
    assert_allclose(read_image("a.tif"), COUNTS / 2)


def test_version_2_models_read_stored_values(write_raster):
    model = load(Path(__file__).parents[1] / "models/v2/pixels.pcanet")
    band_count = len(model.features_.stages.bands.offsets)
    stored = (2 * NOISE[..., :band_count]).astype(np.uint8)
    write_raster("a.tif", stored, attributes={"scales": [0.01] * band_count})
    assert_array_equal(model.predict_proba(open_scene("a.tif")), model.predict_proba(stored))


def test_palette_gives_rgb(write_raster):
    write_raster("a.tif", TRUE_LABELS)
    with rasterio.open("a.tif", "r+") as dataset:
        dataset.write_colormap(1, {1: (9, 8, 7), 2: (1, 2, 3)})
    expected = np.uint8([[9, 8, 7], [1, 2, 3]])[TRUE_LABELS - 1]
    assert_array_equal(read_all(open_scene("a.tif")), expected)
    assert_array_equal(read_image("a.tif"), expected)


def test_rgb_is_no_data_only_if_all_components_are(write_raster):
    write_raster("a.tif", np.uint8([[[0, 0, 0], [0, 5, 5]]]), nodata=0, photometric="RGB")
    assert read_all(open_scene("a.tif")).mask.any(axis=2).tolist() == [[True, False]]


def test_sidecar_declares_no_data():
    tifffile.imwrite("a.tif", TRUE_LABELS)
    band = '<PAMRasterBand band="1"><NoDataValue>2</NoDataValue></PAMRasterBand>'
    Path("a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert_array_equal(read_image("a.tif").mask, TRUE_LABELS == 2)


def test_netcdf_variables_are_bands(write_raster):
    write_raster("a.tif", COUNTS.astype(np.float32))
    rasterio.shutil.copy("a.tif", "a.nc", driver="netCDF")
    assert_array_equal(read_all(open_scene("a.nc")), COUNTS)


def test_coarser_bands_are_resampled(write_raster):
    write_raster("fine.tif", COUNTS[..., 0])
    write_raster("coarse.tif", COUNTS[::2, ::2, 1], resolution=20)
    scene, window = open_scene(["coarse.tif", "fine.tif"]), Window(slice(3, 18), slice(5, 48))
    expected = np.dstack([COUNTS[::2, ::2, 1].repeat(2, 0).repeat(2, 1), COUNTS[..., 0]])
    assert_array_equal(scene.read(window), expected[window])
    assert scene.grid.transform.a == 10


def test_distant_control_points_are_rejected(write_raster):
    for name, west in ("a.tif", 0), ("b.tif", 900):
        points = [GroundControlPoint(y, x, west + x, -y) for y, x in [(0, 0), (9, 0), (0, 9)]]
        write_raster(name, TRUE_LABELS, transform=None, gcps=points)
    with pytest.raises(ValueError, match="grids differ"):
        open_scene(["a.tif", "b.tif"])


def test_threads_share_a_scene_and_descriptors_are_bounded(write_raster):
    write_raster("a.tif", COUNTS, compress="deflate", tiled=True, blockxsize=16, blockysize=16)
    descriptor_count = psutil.Process().num_fds()
    scenes, windows = (
        [open_scene("a.tif") for _ in range(100)],
        split_into_tiles(TRUE_LABELS.shape, 7),
    )
    with ThreadPoolExecutor(4) as executor:
        for window, pixels in zip(windows, executor.map(scenes[0].read, windows), strict=True):
            assert_array_equal(pixels, COUNTS[window])
    for scene in scenes:
        scene.read(windows[0])
    assert psutil.Process().num_fds() <= descriptor_count + 64


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True},
        {"imagej": True, "byteorder": ">"},
        {"ome": True, "compression": "zlib", "tile": (16, 16)},
        {"imagej": True, "compression": "zlib", "rowsperstrip": 7},
    ],
)
@pytest.mark.parametrize("max_decoded_bytes", [0, 1 << 20])
def test_microscopy_stack_is_the_same_at_any_size(monkeypatch, options, max_decoded_bytes):
    monkeypatch.setattr(tiff_scenes, "MAX_DECODED_BYTES", max_decoded_bytes)
    stack = np.stack([COUNTS, COUNTS[::-1]])
    options = {"metadata": {"axes": "ZCYX"}, "photometric": "minisblack", **options}
    tifffile.imwrite("a.tif", np.moveaxis(stack, 3, 1), **options)
    window = Window(slice(5, 40), slice(15, 47))
    for scene, expected in zip(open_stack("a.tif"), stack, strict=True):
        assert_array_equal(pickle.loads(pickle.dumps(scene)).read(window), expected[window])
    with pytest.raises(ValueError, match="stack of 2 pages"):
        open_scene("a.tif")


def test_npy_scene_is_pickled_without_its_pixels():
    np.save("a.npy", np.asfortranarray(COUNTS))
    data = pickle.dumps(detach_scene(open_scene("a.npy"), Window.whole(TRUE_LABELS.shape)))
    assert len(data) < 1000
    assert_array_equal(read_all(pickle.loads(data)), COUNTS)


def test_bands_are_matched_by_file_name():
    for prefix in "T33_2020", "T34_2021":
        for index, band in enumerate(("B04", "B03", "B08", "B8A")):
            tifffile.imwrite(f"{prefix}_{band}.tif", COUNTS[..., index % 3])

    def open_bands(prefix, bands, **options):
        return open_scene([f"{prefix}_{band}.tif" for band in bands.split()], **options)

    model = fit_model(open_bands("T33_2020", "B04 B03 B08"))
    expected = model.predict_proba(COUNTS)
    assert_array_equal(model.predict_proba(open_bands("T34_2021", "B8A B08 B03 B04")), expected)
    with pytest.raises(ValueError, match="--no-match-bands"):
        model.predict(open_bands("T34_2021", "B04 B03 B8A"))
    unmatched = open_bands("T34_2021", "B04 B03 B8A", match_bands=False)
    assert_array_equal(model.predict(unmatched), model.predict(COUNTS[..., [0, 1, 0]]))
    with pytest.raises(ValueError, match="has 1 bands, not 3"):
        model.predict(open_scene("T33_2020_B04.tif"))


def test_bands_are_matched_by_description(write_raster):
    write_raster("a.tif", COUNTS, attributes={"descriptions": ["red", "green", "nir"]})
    write_raster("b.tif", COUNTS[..., ::-1], attributes={"descriptions": ["NIR", "Green", "Red"]})
    write_raster("c.tif", COUNTS, attributes={"descriptions": ["VV", "VH", "HH"]})
    model = fit_model(open_scene("a.tif"))
    assert_array_equal(model.predict_proba(open_scene("b.tif")), model.predict_proba(COUNTS))
    with pytest.raises(ValueError, match="'red', 'green', 'nir'"):
        model.predict(open_scene("c.tif"))


@pytest.mark.parametrize(("value", "dtype"), [(-9999, "i2"), (-9999, "f4"), (9.97e36, "f4")])
def test_undeclared_fill_value_is_no_data(value, dtype):
    image, expected = COUNTS.astype(dtype), TRUE_LABELS.copy()
    image[:2], expected[:2] = value, 0
    labels = fit_model(image).predict(image)
    assert_array_equal(labels == 0, expected == 0)
    assert np.mean(labels == expected) > 0.98


@pytest.mark.parametrize("value", [np.nan, 0])
def test_empty_band_is_named(value):
    with pytest.raises(ValueError, match="band 2 of the image"):
        fit_model(COUNTS).predict(COUNTS * np.array([1, value, 1]))
