"""The commands of an anomaly detector, on a data set in MVTec's layout."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import add_spots, capture_figure, get_cli_error, make_parts, read_csv_rows, run_cli

from pcanet import load
from pcanet.io import open_images


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root, images = tmp_path_factory.mktemp("anomaly"), make_parts(28)
    masks = np.uint8(255 * (add_spots(images[24:]) != images[24:]))
    for pattern, stack in {
        "train/good/{}.png": images[:20],
        "test/good/{}.png": images[20:24],
        "test/spot/{}.png": add_spots(images[24:]),
        "ground_truth/spot/{}_mask.png": masks,
    }.items():
        (root / "part" / pattern).parent.mkdir(parents=True)
        for index, image in enumerate(stack):
            Image.fromarray(image).save(root / "part" / pattern.format(index))
    return root, run_cli(f"train {root}/part --model anomaly -o {root}/model")


@pytest.fixture(autouse=True)
def _chdir_to_copy(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(dataset[0], tmp_path / "copy"))


def test_training_reports_the_rate_that_it_can_promise(dataset):
    report = dataset[1]
    assert (report["images"], report["mode"]) == (20, "aligned")
    assert f"{report['false_positive_rate']:.2%}, but not 2.00%" in report["warning"]
    assert run_cli("info model")["threshold"] == report["threshold"]
    for path in "part/train", "part/train/good":
        assert "--model anomaly" in get_cli_error(f"train {path} -o other")
    assert "needs --model anomaly" in get_cli_error("train part/test -o other --tile")


def test_options_and_labeled_defects():
    Path("part/test/good").rename("part/test/fine")
    command = "train part/test -o other --model anomaly --false-positive-rate 0.25"
    assert "--normal-label" in get_cli_error(command)
    run_cli(
        f"{command} --normal-label fine --roi part/ground_truth/spot/0_mask.png --set mode=texture"
    )
    detector = load("other")
    assert (detector.mode_, detector.roi.sum(), detector.validation_["defects"]) == (
        "texture",
        16,
        4,
    )


def test_predict_writes_verdicts_boxes_and_heatmaps():
    run_cli("predict model part -o out.csv --heatmaps maps")
    rows, scores = read_csv_rows("out.csv"), load("model").score_samples(open_images("part/test"))
    assert [float(row["score"]) for row in rows] == pytest.approx(-scores, 1e-5)
    left, top, right, bottom = (int(rows[-1][x]) for x in ("left", "top", "right", "bottom"))
    assert rows[-1]["verdict"] == "anomalous"
    assert 16 < max(left, top) <= 30 < 34 <= min(right, bottom) < 48
    red, _, blue = Image.open(f"maps/{rows[-1]['heatmap']}").getpixel((32, 32))
    assert red > blue + 100
    assert "--force" in get_cli_error("predict model part --heatmaps maps")
    assert "holds input" in get_cli_error("predict model part --heatmaps part/test/good --force")


def test_evaluate_and_plot():
    report = run_cli("evaluate model part")
    assert (report["defects"], report["image_auroc"], report["recall"]) == (4, 1, 1)
    assert min(report["pixel_auroc"], report["aupro"]) > 0.95
    Path("part/ground_truth").rename("masks")
    assert "pixel_auroc" not in run_cli("evaluate model part")
    assert run_cli("evaluate model part/test --marks masks") == report
    Path("masks/spot/2_mask.png").unlink()
    assert "no mask for spot/2.png" in get_cli_error("evaluate model part --marks masks")
    curve, *images = capture_figure("plot model part -o out.png", render=False).get_axes()
    assert curve.get_legend().get_texts()[0].get_text() == "AUROC 1.000"
    assert images[0].get_title().startswith("spot/")
