"""Writing output never overwrites an input or loses an existing file."""

import os
import pty
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import get_cli_error, invoke_cli, read_csv_rows, run_cli, run_python

from pcanet import PCANetClassifier, load
from pcanet.io import open_images
from pcanet.io.writing import write_csv

pytestmark = pytest.mark.usefixtures("chdir_to_dataset")


@pytest.fixture(autouse=True)
def _train_model(chdir_to_dataset):
    run_cli("train data -o model --preset tiny-digits")


def test_an_input_is_never_the_output(image_directory):
    source = open_images(image_directory)
    np.savez("in.npz", images=list(source), labels=source.labels)
    np.save("x.npy", list(source))
    np.save("y.npy", source.labels)
    Path("list.csv").write_text(f"data/{source.name(0)},0")
    Path("link.csv").symlink_to("list.csv")
    for command in (
        "train in.npz -o in.npz",
        "train x.npy --labels y.npy -o y.npy",
        "predict model list.csv -o data/../link.csv",
        "predict model data -o model",
        f"plot model data -o data/{source.name(5)}",
    ):
        original_bytes = Path(command.split()[-1]).read_bytes()
        assert "is an input" in get_cli_error(f"{command} --force")
        assert Path(command.split()[-1]).read_bytes() == original_bytes


def test_symlink_target_is_written_and_keeps_its_mode():
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    run_cli("predict model data -o link.csv --force")
    assert Path("link.csv").is_symlink()
    assert len(read_csv_rows("real.csv")) == 60
    assert stat.S_IMODE(os.stat("real.csv").st_mode) == 0o600


def test_output_to_named_pipe():
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(read_csv_rows, "pipe")
        run_cli("predict model data -o pipe")
        assert len(rows.result(10)) == 60
    assert Path("pipe").is_fifo()


@pytest.mark.spawns
def test_report_goes_to_stderr_when_output_is_stdout():
    process = run_python(
        "from pcanet.cli import main; main('predict model data -o /dev/stdout'.split())"
    )
    assert len(process.stdout.splitlines()) == 61
    assert "images: 60" in process.stderr


def test_evaluate_matches_labels_and_reports_unknown_ones(image_directory):
    expected = run_cli("evaluate model data")
    (image_directory / "1").rename(image_directory / "01")
    assert run_cli("evaluate model data") == expected
    (image_directory / "2").rename(image_directory / "two")
    assert run_cli("evaluate model data")["unknown_labels"] == ["two"]


def test_predictions_read_back_as_a_list(image_directory):
    (image_directory / "0").rename(image_directory / "+pos")
    run_cli("train data -o model --force --preset tiny-digits")
    run_cli("predict model data -o data/predictions.csv")
    assert run_cli("evaluate model data/predictions.csv")["accuracy"] == 1


def test_evaluate_uses_test_split_of_npz_file(image_directory):
    x, y = np.array(list(open_images(image_directory))), open_images(image_directory).labels
    np.savez("a.npz", x_train=x[::2], y_train=y[::2], x_test=x[1::4], y_test=y[1::4])
    assert run_cli("train a.npz -o other --preset tiny-digits")["images"] == 30
    assert run_cli("evaluate other a.npz")["images"] == 15


def test_skip_bad_skips_non_finite_images(image_directory):
    shutil.copytree(image_directory, "tiles")
    for name, value in (("empty", np.nan), ("infinite", np.inf)):
        tifffile.imwrite(f"tiles/0/{name}.tif", np.full((16, 16), value, np.float32))
    assert "empty.tif has no data" in get_cli_error("predict model tiles -o out.csv")
    assert run_cli("predict model tiles -o out.csv --skip-bad")["images"] == 60
    assert run_cli("evaluate model tiles --skip-bad")["images"] == 60
    assert run_cli("train tiles -o other --skip-bad --preset tiny-digits")["images"] == 60
    assert run_cli("extract model tiles -o out --skip-bad")["skipped"] == 2


def test_channels_first_arrays_with_a_resize(rng):
    np.savez("a.npz", images=rng.random((8, 3, 20, 20)), labels=np.arange(8) % 2)
    run_cli("train a.npz -o other --model pcanet --resize 12 --set channel_axis=1")
    assert run_cli("info other")["PCANet"]["image_shape"] == [12, 12, 3]


def test_concurrently_created_output_is_preserved(monkeypatch):
    def fit_while_another_run_finishes(self, X, y):
        Path("result").write_text("the other result")
        return original_fit(self, X, y)

    original_fit = PCANetClassifier.fit
    monkeypatch.setattr(PCANetClassifier, "fit", fit_while_another_run_finishes)
    message = get_cli_error("train data -o result --preset tiny-digits")
    assert Path("result").read_text() == "the other result"
    assert len(load(message.split()[-1]).classes_) == 3


def test_an_unwritable_directory_fails_before_training(monkeypatch):
    monkeypatch.setattr(PCANetClassifier, "fit", pytest.fail)
    assert "cannot write" in get_cli_error("train data -o /proc/model --preset tiny-digits")


@pytest.mark.spawns
def test_sigterm_removes_the_temporary_file():
    script = """
import os, signal
from pcanet.cli import main
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
main("predict model data -o out.csv".split())
"""
    assert run_python(script).returncode == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == ["data", "model"]


@pytest.mark.parametrize("option", ["", "--skip-bad"])
def test_control_characters_are_escaped_in_messages(option):
    Path("data/0/a\x1b]0;title\x07.png").write_bytes(b"not an image")
    messages = invoke_cli(f"predict model data -o out.csv {option}").stderr
    assert r"a\x1b]0;title\x07.png" in messages
    assert "\x1b" not in messages


def test_csv_on_a_terminal_escapes_control_characters():
    controller, terminal = pty.openpty()
    write_csv(Path(os.ttyname(terminal)), ["path"], [["a\x1b[2J"]])
    os.write(terminal, b"\0")
    output = b""
    while not output.endswith(b"\0"):
        output += os.read(controller, 100)
    os.close(controller)
    os.close(terminal)
    assert output.split()[1] == rb"a\x1b[2J"
