"""`pcanet audit` on data sets with planted issues."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import capture_figure, get_cli_error, invoke_cli, read_csv_rows, run_cli

from pcanet._tasks.audit.label_errors import score_labels


@pytest.fixture(autouse=True)
def _chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_stripes(directory, count, seed):
    """Write noisy images whose class is the period of their stripes."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        name, period = [("fine", 2), ("medium", 3), ("coarse", 5)][index % 3]
        stripes = 60 * (np.arange(20) % period == 0)
        pixels = np.uint8((rng.normal(100, 20, (20, 20)) + stripes).clip(0, 255))
        Path(directory, name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"{directory}/{name}/{index:02}.png")


def get_details(rows, issue_type):
    return {row["path"]: row["detail"] for row in rows if row["issue"] == issue_type}


def test_planted_issues_are_listed_and_plotted():
    write_stripes("data", 90, seed=0)
    Path("data/coarse/00.png").write_text("truncated")
    shutil.move("data/fine/03.png", "data/medium/03.png")
    Image.open("data/fine/06.png").rotate(180).save("data/fine/copy.jpg", quality=90)
    Image.linear_gradient("L").resize((20, 20)).save("data/medium/ramp.png")
    figure = capture_figure("audit data -o issues.csv --plot sheet.png")
    rows = read_csv_rows("issues.csv")
    assert list(rows[0]) == ["path", "issue", "score", "detail"]
    assert list(get_details(rows, "unreadable")) == ["data/coarse/00.png"]
    assert get_details(rows, "duplicate") == {"data/fine/copy.jpg": "data/fine/06.png"}
    label_errors = get_details(rows, "label_error")
    label_errors.pop("data/medium/ramp.png", None)
    assert label_errors == {"data/medium/03.png": "fine"}
    assert next(iter(get_details(rows, "outlier"))) == "data/medium/ramp.png"
    captions = [axes.get_title().splitlines()[0] for axes in figure.axes]
    assert captions[:2] == ["fine/copy.jpg", "fine/06.png"]
    assert {"medium/03.png", "medium/ramp.png"} <= set(captions)


def test_leaks_from_training_are_listed():
    write_stripes("train", 30, seed=0)
    write_stripes("test", 12, seed=1)
    for name in ("a", "b"):
        Image.open("train/fine/03.png").convert("RGB").resize((30, 30)).save(
            f"test/fine/{name}.png"
        )
    shutil.copy("train/medium/01.png", "test/coarse/c.png")
    shutil.copy("test/fine/00.png", "test/fine/repeat.png")
    assert run_cli("audit train test -o issues.csv")["leak"] == 3
    assert get_details(read_csv_rows("issues.csv"), "leak") == {
        "test/coarse/c.png": "train/medium/01.png",
        "test/fine/a.png": "train/fine/03.png",
        "test/fine/b.png": "train/fine/03.png",
    }


def test_classes_that_differ_only_in_orientation_and_a_constant_image(rng):
    images = np.uint8(rng.normal(100, 15, (41, 16, 16)) + 60 * (np.arange(16) % 3 == 0))
    images[1::2], images[40] = images[1::2].swapaxes(1, 2).copy(), 0
    np.savez("a.npz", images=images, labels=["vertical", "horizontal"] * 20 + [""])
    assert run_cli("audit a.npz -o issues.csv")["label_error"] == 0
    assert get_details(read_csv_rows("issues.csv"), "outlier")["a.npz[40]"] == "constant image"


@pytest.mark.parametrize("count", [1, 5])
def test_few_unlabeled_images_have_no_issues(rng, count):
    np.save("images.npy", rng.integers(0, 256, (count, 12, 12), np.uint8))
    assert invoke_cli("audit images.npy --plot sheet.png").stdout == "path,issue,score,detail\n"


def test_outputs_are_checked_before_the_work():
    write_stripes("data", 3, seed=0)
    assert "is an input" in get_cli_error("audit data --plot data/fine/00.png --force")
    assert "cannot write a figure" in get_cli_error("audit data --plot sheet.txt")
    assert "different files" in get_cli_error("audit data -o a.png --plot a.png")


def test_rare_classes_are_not_flagged_and_duplicates_do_not_confirm_each_other(rng):
    class_indices = np.repeat([0, 1, 2, 3], [300, 300, 6, 1])
    features = np.float32(rng.normal(size=(607, 40)) + 8 * np.eye(40)[class_indices])
    features[:3], groups = features[0], np.maximum(np.arange(607), 2)
    class_indices[:3] = 2
    suggestions, probabilities = score_labels(features, class_indices, groups, rng)
    assert np.flatnonzero(probabilities > 0.5).tolist() == [0, 1, 2]
    assert suggestions[:3].tolist() == [0, 0, 0]
    assert np.isnan(probabilities[-1])
