"""Runs the code in the README, the docs and the examples."""

import doctest
import importlib
import inspect
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import tifffile
from click.testing import CliRunner

import pcanet
from pcanet.cli import main

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.fixture(autouse=True)
def _chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.md", "docs/scaling.md"])
def test_python_blocks_run(page):
    namespace = {}
    exec(read_code_blocks(page, "python"), namespace)
    assert namespace["features"].nnz > 0


def find_modules_with_examples():
    package_directory = Path(pcanet.__file__).parent
    for path in sorted(package_directory.rglob("*.py")):
        if ">>> " in path.read_text():
            parts = path.relative_to(package_directory.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


@pytest.mark.parametrize("module_name", list(find_modules_with_examples()))
def test_docstring_examples_run(module_name):
    if module_name.startswith("pcanet.torch"):
        pytest.importorskip("torch")
    results = doctest.testmod(importlib.import_module(module_name))
    assert results.attempted > 0
    assert results.failed == 0


def test_every_estimator_has_an_example():
    members = [getattr(pcanet, name) for name in pcanet.__all__]
    estimator_types = [member for member in members if inspect.isclass(member)]
    assert estimator_types
    assert [cls.__name__ for cls in estimator_types if ">>> " not in cls.__doc__] == []


def run_commands(page):
    commands = re.findall("^pcanet (.*)", read_code_blocks(page, "sh"), re.MULTILINE)
    assert commands
    for command in commands:
        result = CliRunner().invoke(main, shlex.split(command, comments=True))
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_commands_run(page, image_directory):
    for name in ("scenes", "held-out", "new"):
        Path(name).symlink_to(image_directory)
    shutil.make_archive("photos", "tar", image_directory)
    run_commands(page)
    assert len(Path("labels.csv").read_text().splitlines()) == 61


def test_audit_page_runs(image_directory):
    for name in ("scenes", "held-out"):
        Path(name).symlink_to(image_directory)
    run_commands("docs/audit.md")
    assert Path("leaks.csv").read_text().count(",leak,") == 60


def test_pipelines_page_runs(image_directory):
    namespace = {}
    exec(read_code_blocks("docs/pipelines.md", "python"), namespace)
    assert namespace["features"].shape == (50, 16)
    shutil.make_archive("photos", "tar", image_directory)
    shutil.copy(next(image_directory.glob("0/*.png")), "query.png")
    run_commands("docs/pipelines.md")


def test_anomalies_page_runs(image_directory):
    namespace = {}
    exec(read_code_blocks("docs/anomalies.md", "python"), namespace)
    assert namespace["verdicts"].tolist() == [1, -1]
    for label, directory in enumerate(["train/good", "test/other"]):
        shutil.copytree(image_directory / str(label), f"part/{directory}")
    shutil.copytree("part/train/good", "part/test/good")
    run_commands("docs/anomalies.md")


def test_multi_label_page_runs(image_directory):
    Path("new").symlink_to(image_directory)
    rows = [
        f'{path},"{["a", "b", "a,b"][int(path.parent.name)]}"' for path in Path("new").glob("*/*")
    ]
    Path("tags.csv").write_text("\n".join(["path,label", *rows]))
    run_commands("docs/multi-label.md")
    assert Path("predictions.csv").read_text().startswith("path,label,score_a,score_b")


def test_export_page_runs():
    pytest.importorskip("torch")
    namespace = {}
    exec(read_code_blocks("docs/export.md", "python"), namespace)
    assert namespace["features"].shape == (20, 8)


def test_maps_page_runs():
    namespace = {}
    exec(read_code_blocks("docs/maps.md", "python"), namespace)
    for band in ("red", "green", "nir"):
        tifffile.imwrite(f"{band}.tif", namespace["image"].astype("float32"))
    for name in ("marks", "truth"):
        tifffile.imwrite(f"{name}.tif", namespace["labels"].astype("uint8"))
    run_commands("docs/maps.md")
    for classes in (namespace["classes"], tifffile.imread("cover.tif")):
        assert (classes[:, :70] == 1).all()
        assert (classes[:, 90:] == 2).all()


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples_reach_minimum_accuracy(path, image_directory, monkeypatch, capsys):
    if "torch" in path.stem:
        pytest.importorskip("torch")
    monkeypatch.setattr(sys, "argv", [str(path), str(image_directory)])
    monkeypatch.syspath_prepend(path.parent)
    runpy.run_module(path.stem)  # `run_path` sets no `__spec__`, which makes tracebacks warn.
    assert min(map(float, re.findall(r"accuracy (\S+)", capsys.readouterr().out))) > 0.85
