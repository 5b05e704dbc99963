import os
from pathlib import Path

import numpy as np
import pytest
from figure_checks import FIGURE_CHECKS, PLOTTED_INDEX
from PIL import Image
from sklearn.datasets import load_svmlight_file
from support import (
    assert_csr_equal,
    capture_figure,
    get_cli_error,
    invoke_cli,
    list_visible_files,
    load_shards,
    read_csv_rows,
    run_cli,
)

from pcanet import load, presets
from pcanet.io import open_images
from pcanet.shards import shard

pytestmark = pytest.mark.usefixtures("chdir_to_dataset")


def test_demo():
    assert run_cli("demo")["accuracy"] > 0.97
    assert "images/s" in invoke_cli("demo").stdout


def test_help_names_every_preset():
    assert all(
        name in "".join(invoke_cli("train --help").stdout.split()) for name in presets.names()
    )


@pytest.mark.parametrize(
    ("options", "plot_types"),
    [
        ("--set patch_size=5 --set n_filters=4,4 --set C=3", "filters stages confusion"),
        ("--model moments --set n_filters=7,7", "filters stages"),
        ("--model moments-dbn --preset moments --set epochs=60", "stages history"),
        ("--model cnn --resize 20x18 --set epochs=30", "maps history"),
        ("--model dbn --grey --set hidden_layer_sizes=30 --set epochs=100", "weights history"),
        ("--model pcanet-dbn --preset tiny-digits --set epochs=30", "stages weights"),
    ],
)
def test_train_predict_evaluate_info_and_plot(options, plot_types):
    assert run_cli(f"train data -o model {options} --threads 1")["classes"] == 3
    report = run_cli("evaluate model data")
    assert report["accuracy"] == np.trace(report["confusion"]) / 60 > 0.9
    assert report["kappa"] > 0.85
    assert "precision" in invoke_cli("evaluate model data").stdout
    run_cli("predict model data -o out.csv")
    rows = read_csv_rows("out.csv")
    assert list(rows[0]) == ["path", "label", "score"]
    assert (
        np.mean([row["path"].split("/")[1] == row["label"] for row in rows]) == report["accuracy"]
    )
    assert run_cli("info model")["classes"] == ["0", "1", "2"]
    assert "image_shape" in invoke_cli("info model").stdout
    for plot_type in plot_types.split():
        command = f"plot model data -o {plot_type}.png --kind {plot_type} --index {PLOTTED_INDEX}"
        # The single models render every plot type, so the pipelines need not.
        figure = capture_figure(command, render="-dbn" not in options)
        FIGURE_CHECKS[plot_type](figure, load("model"), open_images("data"))


def test_compare_reports_every_model(monkeypatch):
    monkeypatch.setattr("pcanet._networks.dbn.classifier.resolve_epoch_count", lambda *_, **__: 30)
    rows = run_cli("compare data --resize 12")["models"]
    assert [row["model"] for row in rows] == [
        "pixels",
        "pcanet",
        "moments",
        "cnn",
        "dbn",
        "pcanet-dbn",
    ]
    assert all(row["accuracy"] > 0.8 for row in rows)


def test_formula_labels_are_escaped(image_directory):
    (image_directory / "0").rename(image_directory / "=SUM(A1)$\\x$")
    run_cli("train data -o model --preset tiny-digits")
    run_cli("predict model data -o out.csv")
    run_cli("extract model data -o out")
    for row in (read_csv_rows("out.csv")[-1], read_csv_rows("out/manifest.csv")[-1]):
        assert row["label"] == "'=SUM(A1)$\\x$"
        assert not row["path"].startswith("=")
    figure = capture_figure("plot model data -o confusion.png --kind confusion")
    assert figure.axes[0].get_xticklabels()[-1].get_text() == "=SUM(A1)$\\x$"
    with Image.open("confusion.png") as image:
        assert image.format == "PNG"


def test_extract_matches_transform(image_directory):
    run_cli("fit data -o model --resize 12 --model pcanet")
    assert run_cli("extract model data -o out --shard-size 7 --libsvm")["shards"] == 9
    expected = load("model").transform(source := open_images(image_directory))
    assert_csr_equal(load_shards(image_directory.parent / "out"), expected)
    manifest = read_csv_rows("out/manifest.csv")
    assert [row["path"] for row in manifest] == [source.name(i) for i in range(60)]
    assert [manifest[59][key] for key in ("row", "shard", "shard_row")] == [
        "59",
        "shard-00008.npz",
        "3",
    ]
    features, labels = load_svmlight_file(
        "out/shard-00008.svm", n_features=expected.shape[1], zero_based=False
    )
    assert abs(features - expected[56:]).max() < 1e-7
    assert labels.tolist() == [2] * 4


def test_corrupt_image_raises_or_is_skipped(image_directory):
    run_cli("fit data -o model --model pcanet")
    source = open_images(image_directory)
    expected = load("model").transform(source)[np.delete(np.arange(60), [20, 21, 22])]
    for index in (20, 21, 22):
        path = image_directory / source.name(index)
        path.write_bytes(path.read_bytes()[:60])
    assert source.name(20) in get_cli_error("extract model data -o out --shard-size 2 --threads 1")
    assert not os.path.exists("out/manifest.csv")
    report = run_cli("extract model data -o out --shard-size 2 --skip-bad")
    assert (report["rows"], report["skipped"]) == (57, 3)
    assert report["shards_kept"] >= 10
    assert_csr_equal(load_shards(image_directory.parent / "out"), expected)
    manifest = read_csv_rows("out/manifest.csv")
    assert [row["row"] for row in manifest[19:24]] == ["19", "", "", "", "20"]
    assert [bool(row["error"]) for row in manifest[19:24]] == [False, True, True, True, False]
    assert source.name(20) in get_cli_error("train data -o trained")
    assert run_cli("train data -o trained --skip-bad --preset tiny-digits")["images"] == 57


def test_extract_resumes_after_disk_full(image_directory, monkeypatch):
    run_cli("fit data -o model --model pcanet")
    call_counter, write_npz = iter(range(99)), shard._write_npz  # noqa: SLF001

    def write_until_disk_full(file, arrays):
        if next(call_counter) < 3:
            return write_npz(file, arrays)
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shard, "_write_npz", write_until_disk_full)
    assert "No space left" in get_cli_error("extract model data -o out --shard-size 10 --threads 1")
    assert [Path(name).suffix for name in list_visible_files("out")] == [".json", *[".npz"] * 3]
    assert not list(Path("out").glob("*.partial"))
    monkeypatch.setattr(shard, "_write_npz", write_npz)
    assert run_cli("extract model data -o out --shard-size 10")["shards_kept"] == 3
    assert_csr_equal(
        load_shards(image_directory.parent / "out"),
        load("model").transform(open_images(image_directory)),
    )


def test_extract_does_not_resume_with_other_model_or_input(image_directory):
    run_cli("fit data -o model --model pcanet")
    run_cli("fit data -o other --set padding=edge --model pcanet")
    run_cli("extract model data -o out --shard-size 10")
    assert "differs in its model" in get_cli_error("extract other data -o out --shard-size 10")
    Image.new("L", (16, 16)).save(next(image_directory.glob("0/*")))
    assert "differs in its input" in get_cli_error("extract model data -o out --shard-size 10")
    (image_directory.parent / "out/notes.txt").write_text("user data")
    run_cli("extract other data -o out --force")
    assert list_visible_files("out") == [
        "extraction.json",
        "manifest.csv",
        "notes.txt",
        "shard-00000.npz",
    ]


def test_invalid_usage_errors(image_directory):
    run_cli("fit data -o model --model pcanet")
    assert "--force" in get_cli_error("fit data -o model --model pcanet")
    run_cli("fit data -o model --force")
    assert "pcanet train" in get_cli_error("predict model data -o out.csv")
    assert not os.path.exists("out.csv")
    assert "no labels" in get_cli_error("train data/0 -o other")
    assert "preset must be" in get_cli_error("train data -o other --preset none")
    assert "is for --model cnn" in get_cli_error("fit data -o other --preset cnn-mnist")
    assert "cannot set" in get_cli_error("fit data -o other --set colour=3")
    assert "--resize takes" in get_cli_error("fit data -o other --resize big")
    assert "not a pcanet model" in get_cli_error(f"info {next(image_directory.glob('0/*'))}")
    Image.new("L", (16, 16)).save(image_directory / "stray.png")
    assert "stray.png has no label" in get_cli_error("train data -o other")
