"""The `train` command with automatic model selection, and the commands that use its models."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import capture_figure, get_cli_error, invoke_cli, read_csv_rows, run_cli

from pcanet import AutoClassifier, ChiSquareNeighbors, load
from pcanet.io import open_images

pytestmark = pytest.mark.usefixtures("chdir_to_dataset")


@pytest.fixture
def csv_list(image_directory):
    """Write list.csv with a numeric target, a weight that is 0 for class 2, and a group."""
    lines = ["Path,Label,Amount,Weight,Batch No"]
    for index, name in enumerate(open_images(image_directory).names()):
        lines.append(f"data/{name},{name[0]},{name[0]}.5,{int(name[0] != '2')},g{index % 10}")
    (image_directory.parent / "list.csv").write_text("\n".join(lines))


def test_default_training_searches_and_reports_validation_score():
    text = invoke_cli("train data -o model").stdout
    assert all(words in text for words in ("chosen", "balanced accuracy", "largest class"))
    model = load("model")
    assert type(model) is AutoClassifier
    assert run_cli("info model")["held_out"]["accuracy"] == model.validation_score_ > 0.9
    run_cli("predict model data -o out.csv --top 9")
    row = read_csv_rows("out.csv")[0]
    assert list(row)[1:] == ["label", "score", "label_2", "score_2", "label_3", "score_3"]
    scores = [float(row[name]) for name in ("score", "score_2", "score_3")]
    assert (row["label"], scores) == ("0", sorted(scores, reverse=True))
    assert sum(scores) == pytest.approx(1, abs=1e-5)
    assert run_cli("extract model data -o rows")["rows"] == 60
    assert run_cli("plot model data -o stages.png")["kind"] == "stages"


def test_warns_when_accuracy_does_not_beat_majority_class(rng):
    np.savez("noise.npz", images=rng.random((60, 8, 8)), labels=np.arange(60) % 4 == 0)
    report = run_cli("train noise.npz -o model")
    assert report["held_out"]["accuracy_of_the_largest_class"] == 0.75
    assert "no better" in report["warning"]


@pytest.mark.usefixtures("csv_list")
def test_groups_folds_and_weights():
    held_out = run_cli("train list.csv -o a --preset tiny-digits --groups batch_no --cv 3")[
        "held_out"
    ]
    assert (held_out["images"], held_out["accuracy"] > 0.9) == (60, True)
    assert run_cli("train list.csv -o b --groups label")["held_out"] is None
    for index, options in enumerate(["--weights weight", "--class-weights 2=0"]):
        run_cli(f"train list.csv -o model{index} --preset tiny-digits {options}")
        assert run_cli(f"evaluate model{index} data")["classes"][2]["recall"] == 0
    assert "no column named 'site'" in get_cli_error("train list.csv -o c --groups site")
    assert "use a CSV list" in get_cli_error("train data -o c --groups site")
    assert "no class '7'" in get_cli_error("train data -o c --class-weights 7=2")
    assert "add --cv" in get_cli_error("train list.csv -o c --preset digits --groups batchno")
    assert "takes no weights" in get_cli_error("train list.csv -o c --model cnn --weights weight")


@pytest.mark.usefixtures("csv_list")
@pytest.mark.parametrize("options", ["", "--preset tiny-digits --cv 3"])
def test_regression(options):
    report = run_cli(f"train list.csv -o model --regress --label-column amount {options}")
    assert report["held_out"]["r2"] > 0.7
    assert run_cli("evaluate model list.csv --label-column amount")["rmse"] < 0.3
    run_cli("predict model data -o out.csv")
    assert float(read_csv_rows("out.csv")[-1]["value"]) == pytest.approx(2.5, abs=0.4)
    assert "'g0' where a number" in get_cli_error(
        "train list.csv -o b --regress --label-column batchno"
    )


def test_set_option_configures_head():
    run_cli("train data -o a --set C=3 --set tol=0.02")
    assert (load("a").classifier_.C, load("a").classifier_.tol) == (3, 0.02)
    run_cli("train data -o b --set classifier=chi-square --set n_neighbors=3")
    assert type(load("b").classifier_) is ChiSquareNeighbors
    assert load("b").classifier_.n_neighbors == 3
    run_cli("train data -o c --model moments --set alpha=0.5")
    assert load("c").classifier_.alpha_ == 0.5


def test_features_from_one_embedding_are_comparable():
    assert run_cli("fit data -o model --dims 5")["features"] == 5
    run_cli("extract model data -o all")
    run_cli("extract model data/0 -o zeros")
    features, subset = (np.load(f"{name}/shard-00000.npy") for name in ("all", "zeros"))
    assert_allclose(np.linalg.norm(features, axis=1), 1, rtol=1e-5)
    assert_array_equal(features[: len(subset)], subset)
    assert "No such option" in get_cli_error("extract model data -o other --dims 5")


@pytest.mark.parametrize("options", ["--model pcanet", "--dims 20"])
def test_search_in_a_gallery(monkeypatch, options):
    monkeypatch.setattr("pcanet.cli.gallery._GALLERY_BATCH_SIZE", 7)
    run_cli(f"fit data -o model {options}")
    matches = run_cli("search model data/1 --in data --top 3")["matches"]
    assert all(match["match"] == f"1/{match['path']}" for match in matches[::3])
    assert_allclose([match["distance"] for match in matches[::3]], 0, atol=1e-4)
    assert matches[1]["distance"] <= matches[2]["distance"]
    assert "--in" in get_cli_error("search model data")


def test_enrol_and_search(image_directory):
    Path("more").mkdir()
    shutil.move(image_directory / "2", "more")
    run_cli("train data -o model --preset faces --resize 24")
    assert run_cli("enrol model more -o larger")["classes"] == 3
    run_cli("search larger more -o out.csv --top 2")
    nearest_matches = read_csv_rows("out.csv")[::2]
    assert all(row["match"] == row["path"] and row["label"] == "2" for row in nearest_matches)
    run_cli("train data -o linear --preset digits")
    assert "nearest-neighbor" in get_cli_error("enrol linear more -o other")


def test_confusion_list_and_mistakes_plot_for_many_classes(rng):
    images = rng.integers(0, 256, (30, 12, 12), np.uint8)
    np.savez("a.npz", images=images, labels=[f"${i}^" for i in range(30)])
    np.savez("b.npz", images=images[[1, 1, 2]], labels=["$0^", "$0^", "$2^"])
    run_cli("train a.npz -o model --preset tiny-digits")
    assert "confusion (" not in invoke_cli("evaluate model a.npz").stdout
    np.savez("c.npz", images=images[np.r_[1, 1:30]], labels=[f"${i}^" for i in range(30)])
    confusions = run_cli("evaluate model c.npz")["commonest_confusions"]
    assert confusions == [{"true": "$0^", "predicted": "$1^", "images": 1}]
    figure = capture_figure("plot model b.npz -o mistakes.png --kind mistakes")
    assert len(figure.axes) == 2
    for axes in figure.axes:
        assert_allclose(axes.images[0].get_array(), images[1] / 255)
        _, true_line, predicted_line = axes.get_title().splitlines()
        assert "$0^" in true_line
        assert "$1^" in predicted_line
