"""CLI tests of scene, label mask and class map files."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from support import get_cli_error, make_striped_scene, run_cli, run_python

from pcanet import load
from pcanet._images.scenes import Window
from pcanet.maps import open_marks, open_scene

IMAGE, TRUE_LABELS, LABELS = make_striped_scene(bands=3)
COLORS = np.uint8([[0, 0, 0], [0, 0, 255], [0, 200, 0], [255, 0, 0]])
SMALL_MODEL = "--set n_filters=8,6"


@pytest.fixture(autouse=True)
def _write_scene(_use_temporary_directory):
    Image.fromarray(IMAGE).save("scene.png")
    Image.fromarray(LABELS).save("marks.png")


def test_band_files_produce_map_on_the_same_grid(write_raster):
    bands = IMAGE.astype(np.int16) * 9
    bands[:30, :40, 1] = -9999
    for band in range(3):
        write_raster(f"b{band}.tif", bands[..., band], nodata=-9999)
    write_raster("marks.tif", np.where(LABELS, LABELS, -1.0).astype(np.float32), nodata=-1)
    write_raster("truth.tif", TRUE_LABELS)
    scene = "b0.tif b1.tif b2.tif"
    report = run_cli(f"train {scene} --marks marks.tif -o model {SMALL_MODEL} --set tile_size=64")
    assert report["held_out_regions"]["kappa"] > 0.85
    Path("map.tif.ovr").touch()
    assert run_cli(f"map model {scene} -o map.tif --probabilities p.tif")["no_data"] == 1200
    assert not Path("map.tif.ovr").exists()

    model, masked = load("model"), np.ma.masked_equal(bands, -9999)
    with rasterio.open("map.tif") as actual, rasterio.open("b0.tif") as scene_dataset:
        assert (actual.crs, actual.transform, actual.nodata) == (
            scene_dataset.crs,
            scene_dataset.transform,
            0,
        )
        assert (actual.profile["tiled"], actual.profile["compress"]) == (True, "deflate")
        assert len({actual.colormap(1)[label] for label in range(4)}) == 4
        assert_array_equal(actual.read(1), model.predict(masked))
    with rasterio.open("p.tif") as actual:
        assert_array_equal(np.moveaxis(actual.read(), 0, 2), model.predict_proba(masked))

    report = run_cli(f"evaluate model {scene} --marks truth.tif")
    assert report["pixels"] == TRUE_LABELS.size - 1200
    assert min(report["kappa"], *(row["iou"] for row in report["classes"])) > 0.85
    assert run_cli(f"plot model {scene} -o map.png")["kind"] == "map"
    assert run_cli("info model")["classes"] == [1, 2, 3]


def test_grid_mismatch_error_describes_both_files(write_raster):
    write_raster("a.tif", IMAGE)
    write_raster("within_tolerance.tif", LABELS, west=630000.001)
    write_raster("shifted.tif", LABELS, west=630005)
    write_raster("zone.tif", LABELS, crs="EPSG:32618")
    write_raster("small.tif", LABELS[::2, ::2])
    for other_path in ("shifted.tif", "zone.tif", "small.tif"):
        for command in f"a.tif --marks {other_path}", f"a.tif {other_path} --marks marks.png":
            message = get_cli_error(f"train {command} -o model")
            assert "a.tif has 150x210 pixels of 10 by -10 from (630000, 228000)" in message
            assert other_path in message
    assert (
        run_cli(f"train a.tif --marks within_tolerance.tif -o model {SMALL_MODEL}")["classes"] == 3
    )


def test_fourth_band_is_data_unless_it_is_alpha(write_raster):
    alpha = np.uint8(255 * (TRUE_LABELS > 1))
    write_raster("infrared.tif", np.dstack([IMAGE, IMAGE[..., 0]]))
    write_raster("alpha.tif", np.dstack([IMAGE, alpha]))
    assert open_scene("infrared.tif").shape[2] == 4
    run_cli(f"train scene.png --marks marks.png -o model {SMALL_MODEL}")
    assert_array_equal(load("model").predict(open_scene("alpha.tif")) == 0, alpha == 0)


def test_ground_control_points_are_preserved(write_raster):
    points = [
        rasterio.control.GroundControlPoint(y, x, 3 * x, -y) for y, x in [(0, 0), (9, 0), (0, 9)]
    ]
    write_raster("radar.tif", IMAGE, transform=None, gcps=points)
    run_cli(f"train radar.tif --marks marks.png -o model {SMALL_MODEL}")
    run_cli("map model radar.tif -o map.tif")
    with rasterio.open("map.tif") as actual:
        assert ([point.x for point in actual.gcps[0]], actual.gcps[1]) == ([0, 0, 27], "EPSG:32617")


def test_non_georeferenced_scenes_are_mapped():
    tifffile.imwrite("scene.tif", IMAGE)
    np.save("scene.npy", IMAGE)
    run_cli(f"train scene.tif --marks marks.png -o model {SMALL_MODEL}")
    expected = load("model").predict_proba(IMAGE)
    for scene, name in ("scene.png", "map.png"), ("scene.npy", "map.tif"):
        run_cli(f"map model {scene} -o {name} --probabilities p.tif --force")
        with Image.open(name) as actual:
            assert_array_equal(actual, 1 + expected.argmax(axis=2))
        assert_allclose(np.moveaxis(tifffile.imread("p.tif"), 0, 2), expected)
        assert run_cli(f"evaluate model {scene} --marks {name}")["kappa"] == 1


def draw_labels(background):
    strokes = Image.new("L", LABELS.shape[::-1])
    for label, left in enumerate((20, 90, 160), 1):
        ImageDraw.Draw(strokes).line([left, 10, left + 30, 60], label, width=5)
    labels = np.asarray(strokes)
    if background == "palette":
        strokes.putpalette(COLORS.tobytes())
        return strokes, labels
    rgb, is_painted = COLORS[labels], labels[..., None] > 0
    if background == "transparent":
        return Image.fromarray(np.dstack([rgb, np.uint8(128) * is_painted])), labels
    background_value = {"black": 0, "white": 255, "soft": 255, "scene": IMAGE}[background]
    rgb = np.where(is_painted, rgb, background_value).astype(np.uint8)
    if background == "soft":
        is_edge = np.roll(is_painted, 1, axis=1) & ~is_painted
        rgb = np.where(is_edge, np.roll(rgb, 1, axis=1) // 2 + 127, rgb)
    return Image.fromarray(rgb), labels


@pytest.mark.parametrize(
    "background", ["palette", "transparent", "black", "white", "soft", "scene"]
)
def test_rgb_label_backgrounds_give_the_same_labels(background):
    image, labels = draw_labels(background)
    image.save("painted.png")
    label_mask = open_marks("painted.png", open_scene("scene.png"))
    assert_array_equal(label_mask.read(Window.whole(label_mask.shape))[..., 0], labels)
    assert [label_mask.colours[label] for label in (1, 2, 3)] == list(map(tuple, COLORS[1:]))


def test_directories_pair_by_name_and_share_colors():
    for directory in ("images", "painted"):
        os.mkdir(directory)
    for name, is_included in ("a", LABELS > 1), ("b", LABELS < 3):
        Image.fromarray(IMAGE).save(f"images/{name}.tif")
        Image.fromarray(COLORS[LABELS * is_included]).save(f"painted/{name}.png")
    report = run_cli(f"train images --marks painted -o model {SMALL_MODEL}")
    assert report["colours"] == {"1": "#0000ff", "2": "#00c800", "3": "#ff0000"}
    assert run_cli("evaluate model scene.png --marks painted/b.png")["accuracy"] > 0.95
    run_cli("map model scene.png -o map.png")
    with Image.open("map.png") as actual:
        assert np.mean(np.asarray(actual.convert("RGB")) == COLORS[TRUE_LABELS]) > 0.95


def test_invalid_commands_report_the_fix(image_directory):
    run_cli(f"train scene.png --marks marks.png -o model {SMALL_MODEL}")
    run_cli("train data -o classifier --preset tiny-digits")
    Image.fromarray(COLORS[LABELS]).save("painted.png")
    Image.fromarray(LABELS).save("marks.jpg")
    for command, message in {
        "map model scene.png -o scene.png --force": "is an input",
        "map model scene.png -o marks.png": "--force",
        "map model scene.png -o map.jpg": "must end in",
        "map model scene.png -o a.tif --probabilities a.tif": "a file each",
        "map model scene.png scene.png -o map.png": "has 6 bands, not 3",
        "map classifier scene.png -o map.png": "--marks",
        "predict model data -o labels.csv": "pcanet map",
        "evaluate model scene.png --marks painted.png": "have no colors",
        "train scene.png --marks marks.png -o marks.png --force": "is an input",
        "train scene.png --marks marks.jpg -o other": "save it as PNG",
        "train scene.png --marks marks.png -o other --resize 8": "--resize applies to whole images",
        "train scene.png scene.png -o other": "only with --marks",
    }.items():
        assert message in get_cli_error(command)


@pytest.mark.spawns
@pytest.mark.parametrize("fraction", [0.3, 0.98])
def test_write_failure_preserves_existing_outputs(write_raster, fraction):
    write_raster("scene.tif", IMAGE)
    run_cli(f"train scene.tif --marks marks.png -o model {SMALL_MODEL}")
    run_cli("map model scene.tif -o map.tif --probabilities p.tif")
    original_contents = {name: Path(name).read_bytes() for name in os.listdir()}
    limit = int(fraction * len(original_contents["p.tif"]))
    result = run_python(
        f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
        "from pcanet.cli import main\n"
        "main('map model scene.tif -o map.tif --probabilities p.tif --force'.split())"
    )
    assert "Error: cannot write" in result.stderr
    assert {name: Path(name).read_bytes() for name in os.listdir()} == original_contents


def test_directory_and_stack_are_mapped_completely():
    run_cli(f"train scene.png --marks marks.png -o model {SMALL_MODEL}")
    pages = np.stack([IMAGE, IMAGE[::-1], IMAGE[:, ::-1]])
    os.mkdir("images")
    Image.fromarray(IMAGE).save("images/single.png")
    tifffile.imwrite("images/stack.tif", pages, metadata=None)
    assert run_cli("map model images -o maps --probabilities probabilities")["pages"] == 4
    expected = load("model").predict(list(pages))
    assert_array_equal(tifffile.imread("maps/stack.tif"), expected)
    assert_array_equal(tifffile.imread("maps/single.tif"), expected[0])
    assert run_cli("evaluate model images --marks maps")["accuracy"] == 1
    assert "is an input" in get_cli_error("map model images -o images --force")


@pytest.mark.parametrize("name", ["map.tif", "map.png"])
def test_crs_that_needs_a_sidecar_is_preserved(write_raster, name):
    write_raster("scene.tif", IMAGE, crs="+proj=eqearth +lon_0=20 +datum=WGS84")
    run_cli(f"train scene.tif --marks marks.png -o model {SMALL_MODEL}")
    run_cli(f"map model scene.tif -o {name}")
    with rasterio.open(name) as actual, rasterio.open("scene.tif") as scene_dataset:
        assert (actual.crs, actual.transform) == (scene_dataset.crs, scene_dataset.transform)
    assert not list(Path().glob(".*"))
