"""Options change the model only where they name one, and labels follow one identity rule."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import get_cli_error, invoke_cli, read_csv_rows, run_cli

from pcanet import AutoClassifier, AutoRegressor, load
from pcanet.io import open_images
from pcanet.io.label_identity import find_class_indices, resolve_label_variants
from pcanet.io.numbers import parse_numbers

pytestmark = pytest.mark.usefixtures("chdir_to_dataset")


@pytest.mark.parametrize(
    "options",
    ["--set max_memory=4e9 --set class_weight=balanced", "--resize 12 --grey", "--regress --grey"],
)
def test_general_options_keep_the_search(options):
    report = run_cli(f"train data -o model {options}")
    assert "chosen" in report
    assert "search" not in report
    model = load("model")
    assert isinstance(model[-1] if "--grey" in options else model, AutoClassifier | AutoRegressor)
    assert "max_memory" not in options or model.max_memory == 4e9


@pytest.mark.parametrize(
    "option", ["--preset tiny-digits", "--model pcanet", "--pyramid 2,1", "--set patch_size=5"]
)
def test_report_names_option_that_disables_search(option):
    report = run_cli(f"train data -o model {option}")
    assert report["search"].startswith(f"off, because {option.split()[0]}")
    assert "pcanet model" in report["search"]


def test_train_requires_label_variant_policy():
    names = open_images("data").names()
    spellings = {"0": "oak", "1": "ash", "2": "elm"}
    labels = ["Oak", *(spellings[name[0]] for name in names[1:])]
    lines = [f"data/{name},{label}" for name, label in zip(names, labels, strict=True)]
    Path("list.csv").write_text("\n".join(["path,label", *lines]))
    command = "train list.csv --preset tiny-digits"
    assert "'oak' and 'Oak' differ only in spelling" in get_cli_error(f"{command} -o model")
    run_cli(f"{command} -o merged --label-variants merge")
    assert load("merged").classes_.tolist() == ["ash", "elm", "oak"]
    assert run_cli("evaluate merged list.csv")["accuracy"] == 1
    assert run_cli("evaluate merged list.csv --label-variants keep")["unknown_labels"] == ["Oak"]
    assert run_cli(f"{command} -o kept --label-variants keep")["classes"] == 4


def test_enrol_requires_label_variant_policy():
    for old_name, new_name in ("0", "first/1.1"), ("1", "first/A"), ("2", "second/1.10"):
        shutil.copytree(f"data/{old_name}", new_name)
    run_cli("train first -o model --preset faces --resize 24")
    run_cli("enrol model second -o larger")
    assert load("larger").classes_.tolist() == ["1.1", "1.10", "A"]
    Path("second/1.10").rename("second/a")
    assert "--label-variants" in get_cli_error("enrol model second -o other")
    assert run_cli("enrol model second -o merged --label-variants merge")["classes"] == 2
    assert run_cli("enrol model second -o kept --label-variants keep")["classes"] == 3


def test_numeric_classes_match_labels_by_value():
    labels = np.array(["1.50", "02", "x"])
    assert find_class_indices(labels, np.array([2.0, 1.5])).tolist() == [1, 0, -1]
    assert find_class_indices(labels, np.array(["2", "1.5"])).tolist() == [-1, 0, -1]
    assert resolve_label_variants(np.array(["03", "4"]), None, np.array([3])).tolist() == [3, 4]


def parse_column(cells, delimiter):
    lines = [f'{index}.png{delimiter}"{cell}"' for index, cell in enumerate(cells)]
    Path("list.csv").write_text("\n".join([f"path{delimiter}label", *lines]))
    source = open_images("list.csv")
    return parse_numbers(source.labels, source).tolist()


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1,07", "2", "-0,5"], ";", [1.07, 2, -0.5]),
        (["1,234", "2,500"], ";", [1.234, 2.5]),
        (["1.234", "2.500"], ";", [1.234, 2.5]),
        (["1.234,5", "1 000", "1,5E-3"], ";", [1234.5, 1000, 0.0015]),
        (["1,234.5", "\u22122.25"], ",", [1234.5, -2.25]),
        (["0,125", "1,250"], "\t", [0.125, 1.25]),
    ],
)
def test_numbers_with_either_decimal_mark(cells, delimiter, expected):
    assert parse_column(cells, delimiter) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["1,234", "900"], ",", "may be 1234 or 1.234"),
        (["1.234", "900"], ";", "may be 1.234 or 1234"),
        (["1,5", "2,5", "3.5"], ";", "2.png has '3.5'"),
        (["1", "nan"], ",", "1.png has 'nan'"),
    ],
)
def test_ambiguous_numbers_raise(cells, delimiter, message):
    with pytest.raises(ValueError, match=message):
        parse_column(cells, delimiter)


@pytest.mark.parametrize("output", ["labels.csv", "results/labels.csv", "data/labels.csv"])
def test_predictions_read_back_from_any_directory(output):
    run_cli("train data -o model --preset tiny-digits")
    run_cli(f"predict model data -o {output} --top 2")
    assert run_cli(f"evaluate model {output}")["accuracy"] == 1


def test_predict_prints_the_rows_of_several_inputs():
    run_cli("train data -o model --preset tiny-digits")
    first, last = (f"data/{open_images('data').name(index)}" for index in (0, 59))
    Path("printed.csv").write_text(invoke_cli(f"predict model {first} {last} data/1").stdout)
    rows = read_csv_rows("printed.csv")
    assert [(row["path"], row["label"]) for row in rows[:2]] == [(first, "0"), (last, "2")]
    assert [row["label"] for row in rows[2:]] == ["1"] * len(open_images("data/1"))
