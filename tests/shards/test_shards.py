import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from saved_models import IMAGES, LABELS, MODELS_DIRECTORY
from support import assert_csr_equal, get_cli_error, list_visible_files, load_shards, run_cli

from pcanet import PCANet, load
from pcanet.io import open_images
from pcanet.shards import extract

pytestmark = pytest.mark.usefixtures("chdir_to_dataset")
OUTPUT_DIRECTORY = Path("out")


@pytest.fixture
def source(image_directory):
    return open_images(image_directory)


@pytest.fixture
def model(source):
    return PCANet((2, 3), 3).fit(source)


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in list_visible_files(directory)}


def read_libsvm_labels(directory):
    lines = Path(directory, "shard-00000.svm").read_text().splitlines()
    return sorted({line.split()[0] for line in lines})


@pytest.mark.parametrize("command", ["train", "fit"])
def test_libsvm_labels_are_model_class_indices(image_directory, command):
    for index, name in enumerate(("ant", "bee", "cat")):
        (image_directory / str(index)).rename(image_directory / name)
    run_cli(f"{command} data -o model")
    run_cli("extract model data -o a --libsvm --exclude bee")
    assert read_libsvm_labels("a") == ["0", "2"]
    run_cli("extract model data -o b --libsvm --exclude bee --classes dog,Cat,eel,ant")
    assert read_libsvm_labels("b") == ["1", "3"]
    (image_directory / "bee").rename(image_directory / "wasp")
    assert "'wasp'" in get_cli_error("extract model data -o c --libsvm")


def test_text_libsvm_labels_require_classes(source):
    model = PCANet((2, 3), 3).fit(list(source))
    extract(model, source[source.labels != "1"], OUTPUT_DIRECTORY, libsvm=True)
    assert read_libsvm_labels(OUTPUT_DIRECTORY) == ["0", "2"]
    source.labels = np.array(["a", "b"] * 30)
    with pytest.raises(ValueError, match="--classes a,b"):
        extract(model, source, "other", libsvm=True)


def test_force_replaces_only_recorded_files(model, source):
    extract(model, source, OUTPUT_DIRECTORY, shard_size=10, libsvm=True)
    user_files = ["shard-00077.npz", "shard-2_my_images.npz"]
    for name in user_files:
        (OUTPUT_DIRECTORY / name).write_text("user")
    extract(model, source, OUTPUT_DIRECTORY, force=True)
    assert list_visible_files(OUTPUT_DIRECTORY) == [
        "extraction.json",
        "manifest.csv",
        "shard-00000.npz",
        *user_files,
    ]


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("name", ["extraction.json", "manifest.csv", "shard-00000.npz"])
def test_unrelated_file_is_never_replaced(model, source, name, force):
    OUTPUT_DIRECTORY.mkdir()
    (OUTPUT_DIRECTORY / name).write_text('{"user": 1}')
    with pytest.raises(FileExistsError, match=f"{name} exists and is not part"):
        extract(model, source, OUTPUT_DIRECTORY, force=force)
    assert read_files(OUTPUT_DIRECTORY) == {name: b'{"user": 1}'}


@pytest.mark.parametrize("index", [0, 59])
def test_failed_replacement_keeps_old_shards(image_directory, model, source, index):
    extract(model, source, OUTPUT_DIRECTORY, shard_size=10)
    original_files = read_files(OUTPUT_DIRECTORY)
    Image.new("L", (5, 5)).save(image_directory / source.name(index))
    with pytest.raises(ValueError, match="5x5"):
        extract(model, source, OUTPUT_DIRECTORY, shard_size=10, force=True)
    assert read_files(OUTPUT_DIRECTORY) == original_files


def test_input_manifest_is_not_replaced(image_directory, model, source):
    extract(model, source, image_directory)
    with pytest.raises(ValueError, match=r"manifest\.csv is an input"):
        extract(model, open_images(image_directory / "manifest.csv"), image_directory, force=True)


def test_concurrent_extraction_fails_on_directory_lock(model, source):
    runner_calls = []

    def run_concurrent_extraction(write, tasks):
        with pytest.raises(FileExistsError, match="another extraction"):
            extract(model, source[:5], OUTPUT_DIRECTORY, force=True)
        runner_calls.append(write)
        return map(write, tasks)

    assert extract(model, source, OUTPUT_DIRECTORY, runner=run_concurrent_extraction)["rows"] == 60
    assert len(runner_calls) == 1


def test_map_function_changes_input_fingerprint(model, source):
    extract(model, source.map(np.flipud), OUTPUT_DIRECTORY)
    assert extract(model, source.map(np.flipud), OUTPUT_DIRECTORY)["shards_kept"] == 1
    for other in (source, source.map(np.fliplr)):
        with pytest.raises(FileExistsError, match="differs in its input"):
            extract(model, other, OUTPUT_DIRECTORY)


def test_resume_rewrites_missing_and_truncated_shards(model, source):
    extract(model, source, OUTPUT_DIRECTORY, shard_size=10, libsvm=True)
    original_files = read_files(OUTPUT_DIRECTORY)
    (OUTPUT_DIRECTORY / "shard-00001.svm").unlink()
    for name, length in [("shard-00002.npz", 300), ("shard-00003.npz", 0), ("shard-00004.svm", 50)]:
        (OUTPUT_DIRECTORY / name).write_bytes(original_files[name][:length])
    assert extract(model, source, OUTPUT_DIRECTORY, shard_size=10, libsvm=True)["shards_kept"] == 2
    assert_csr_equal(load_shards(OUTPUT_DIRECTORY), model.transform(source))
    assert all(
        read_files(OUTPUT_DIRECTORY)[name] == original_files[name]
        for name in original_files
        if name.endswith(".svm")
    )


def test_extraction_json_has_stable_keys(model, source):
    extract(model, source, OUTPUT_DIRECTORY)
    expected = "format version model input shard_size libsvm n_features classes n_shards is_dense"
    assert list(json.loads((OUTPUT_DIRECTORY / "extraction.json").read_text())) == expected.split()


def test_dense_shards(image_directory, source):
    run_cli("fit data -o model --model moments --set n_filters=3,3")
    expected = np.delete(load("model").transform(source), [20, 21, 22], axis=0)
    for index in (20, 21, 22):
        (image_directory / source.name(index)).write_text("truncated")
    command = "extract model data -o out --shard-size 2 --skip-bad --libsvm"
    run_cli(command)
    (OUTPUT_DIRECTORY / "shard-00003.npy").write_bytes(
        (OUTPUT_DIRECTORY / "shard-00003.npy").read_bytes()[:200]
    )
    report = run_cli(command)
    assert (report["shards_kept"], report["skipped"]) == (29, 3)
    features = np.concatenate([np.load(path) for path in sorted(OUTPUT_DIRECTORY.glob("*.npy"))])
    assert_array_equal(features, expected)


def test_shards_of_an_earlier_version_are_replaced_only_with_force():
    shutil.copytree(MODELS_DIRECTORY / "v1/shards", OUTPUT_DIRECTORY)
    model, source = load(MODELS_DIRECTORY / "v1/linear_svc.pcanet"), open_images(IMAGES, LABELS)
    with pytest.raises(FileExistsError, match="differs in its version"):
        extract(model, source, OUTPUT_DIRECTORY, shard_size=5)
    assert abs(load_shards(OUTPUT_DIRECTORY) - model[0].transform(IMAGES)).max() < 1e-6
    assert extract(model, source, OUTPUT_DIRECTORY, shard_size=6, force=True)["shards"] == 2
    assert_csr_equal(load_shards(OUTPUT_DIRECTORY), model[0].transform(IMAGES))
