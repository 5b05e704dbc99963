"""Tags and several label columns on the command line."""

from pathlib import Path

import numpy as np
import pytest
from support import get_cli_error, invoke_cli, read_csv_rows, run_cli

from pcanet.io import open_images
from pcanet.io.tags import find_tag_separator

pytestmark = pytest.mark.usefixtures("write_list")
TRAIN = "train list.csv -o model --preset tiny-digits"


@pytest.fixture
def write_list(chdir_to_dataset):
    lines = ["path,label,round,=wide,shape,size"]
    cells = {"0": '"round, wide",1,yes,ring,7', "1": ",0,no,bar,1", "2": "wide,0,Yes,hook,5"}
    lines += [f"data/{name},{cells[name[0]]}" for name in open_images("data").names()]
    Path("list.csv").write_text("\n".join(lines))


def test_tags_are_trained_evaluated_and_predicted():
    Path("tags.csv").write_text(Path("list.csv").read_text().replace(",,", ",round,"))
    assert "--tag-separator ','" in get_cli_error("train tags.csv -o model")
    assert (
        run_cli("train tags.csv -o single --preset tiny-digits --tag-separator none")["classes"]
        == 3
    )
    assert "average_precision" in invoke_cli("train list.csv -o model --tag-separator ,").stdout
    assert run_cli("info model")["classes"] == ["round", "wide"]
    report = run_cli("evaluate model list.csv --label-column label")
    assert [(row["label"], row["average_precision"]) for row in report["labels"]] == [
        ("round", pytest.approx(1)),
        ("wide", pytest.approx(1)),
    ]
    run_cli("predict model data -o out.csv")
    rows = read_csv_rows("out.csv")
    assert list(rows[0]) == ["path", "label", "score_round", "score_wide"]
    assert {row["path"][5]: row["label"] for row in rows} == {
        "0": "round,wide",
        "1": "",
        "2": "wide",
    }
    assert run_cli("evaluate model out.csv")["accuracy"] == 1
    assert "knows none" in get_cli_error("evaluate model data")


@pytest.mark.parametrize(
    ("columns", "expected_header"),
    [
        ("round --label-column =wide", "label score_round score_=wide"),
        (
            "shape --label-column =wide --label-variants merge",
            "shape score_shape '=wide score_=wide",
        ),
        ("size --label-column round --regress", "size round"),
    ],
)
def test_several_columns(columns, expected_header):
    held_out = run_cli(f"{TRAIN} --cv 2 --label-column {columns}")["held_out"]
    metric = "r2" if "regress" in columns else "mean_average_precision"
    assert held_out[metric] > 0.6
    assert run_cli("evaluate model list.csv")[metric] > 0.9
    run_cli("predict model data -o out.csv")
    assert list(read_csv_rows("out.csv")[0])[1:] == expected_header.split()


def test_invalid_combinations_are_rejected():
    columns = "--label-column round --label-column"
    assert "has no value in the column label" in get_cli_error(f"{TRAIN} {columns} label")
    assert "are for --model" in get_cli_error(f"train list.csv -o a --model cnn {columns} shape")
    assert "pass one --label-column" in get_cli_error(f"compare list.csv {columns} shape")


@pytest.mark.parametrize(
    ("labels", "expected_separator"),
    [
        (["sea", "sunset", "sea;sunset"], ";"),
        (["a|b", "a|c", "a|d", "b|c", "b|d"], "|"),
        (["a", "b", "c", "a b", "a c", "b c", "a b c"], " "),
        (["Smith, John", "Smith, Ann", "Doe, John", "Doe, Ann"], None),
        (["tench, Tinca tinca", "goldfish", "hen"], None),
        (["red apple", "green apple", "red pepper", "apple", "red", "golf course"], None),
    ],
)
def test_only_plain_lists_of_tags_are_detected(labels, expected_separator):
    assert find_tag_separator(np.array(labels)) == expected_separator
