import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import (
    MODELS_DIRECTORY,
    compute_output,
    get_inputs,
    get_targets,
    make_unfitted_models,
)
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from pcanet import FastLinearSVC, PCANet, load, save
from pcanet.persistence import FORMAT_VERSION, ModelFileError

MODEL_PATHS = sorted(Path(os.environ.get("PCANET_MODELS_DIR", MODELS_DIRECTORY)).glob("*/*.pcanet"))


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def describe_parameters(value):
    """Convert an estimator to nested built-in values, which compare by type and content."""
    if hasattr(value, "get_params"):
        return type(value), describe_parameters(value.get_params(deep=False))
    if isinstance(value, np.random.RandomState):
        return describe_parameters(value.get_state())
    if isinstance(value, dict):
        return {key: describe_parameters(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return type(value), [describe_parameters(item) for item in value]
    return type(value), value


@pytest.mark.parametrize("name", make_unfitted_models())
def test_round_trip_preserves_parameters_and_outputs(tmp_path, name):
    model, path = make_unfitted_models()[name], tmp_path / "model"
    is_sklearn = name in ("linear_svc", "logistic", "ridge", "sgd")  # float32 sums
    save(model, path)
    assert describe_parameters(load(path)) == describe_parameters(model)
    save(model.fit(get_inputs(model), get_targets(model).astype(object)), path)
    assert_allclose(
        compute_output(load(path)),
        compute_output(model),
        rtol=1e-5 * is_sklearn,
        atol=1e-6 * is_sklearn,
    )
    if hasattr(model, "predict"):
        assert_array_equal(load(path).predict(get_inputs(model)), model.predict(get_inputs(model)))
    assert (MODELS_DIRECTORY / f"v{FORMAT_VERSION}" / f"{name}.pcanet") in MODEL_PATHS


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_saved_files_reproduce_stored_outputs(path):
    with np.load(path.with_name("outputs.npz")) as outputs:
        assert_allclose(compute_output(load(path)), outputs[path.stem], atol=1e-4)


def test_load_error_locates_nested_estimator(tmp_path):
    save(make_pipeline(PCANet(), FastLinearSVC()), path := tmp_path / "model")
    description = read_members(path)["model.json"].replace(b'"FastLinearSVC"', b'"Foo"')
    with pytest.raises(ModelFileError, match=r"type 'Foo' \(at model\.steps\[1\]\[1\]\)"):
        load(write_archive(path, {"model.json": description}))


def test_unsupported_type_error_names_the_type(tmp_path):
    with pytest.raises(TypeError, match="cannot save a SVC"):
        save(make_pipeline(PCANet(), SVC()), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_failed_save_keeps_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    save(PCANet(patch_size=5), path := tmp_path / "model")
    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model"):
        save(load(MODELS_DIRECTORY / "v1/pcanet.pcanet"), path)
    assert load(path).patch_size == 5
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "newer.*upgrade"),
        ('"PCANet"', '"os.system"', r"unknown estimator type 'os\.system' \(at model\)"),
        ('"block_size_"', '"__class__"', "corrupt"),
        ('"array": 1', '"array": 0', "corrupt"),
    ],
)
def test_invalid_description_raises(tmp_path, old, new, message):
    members = read_members(MODELS_DIRECTORY / "v1/pcanet.pcanet")
    members["model.json"] = members["model.json"].decode().replace(old, new)
    with pytest.raises(ModelFileError, match=message):
        load(write_archive(tmp_path / "model", members))


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_pickled_or_truncated_array_raises(tmp_path, path):
    members, error_count = read_members(path), 0
    for name in set(members) - {"model.json"}:
        array = np.load(io.BytesIO(members[name]))
        with pytest.raises(ModelFileError, match="allow_pickle"):
            load(
                write_archive(
                    tmp_path / "model", {**members, name: encode_npy(array.astype(object))}
                )
            )
        try:
            model = load(
                write_archive(tmp_path / "model", {**members, name: encode_npy(array[:-1])})
            )
        except ModelFileError:
            error_count += 1
        else:  # Prediction does not use this array.
            assert_array_equal(compute_output(model), compute_output(load(path)))
    assert error_count


@given(st.sampled_from(MODEL_PATHS), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_corrupt_bytes_raise_or_leave_output_unchanged(tmp_path, path, position, xor_mask):
    data = bytearray(path.read_bytes())
    data[int(position * len(data))] ^= xor_mask
    (tmp_path / "model").write_bytes(data if xor_mask % 4 else data[: int(position * len(data))])
    try:
        model = load(tmp_path / "model")
    except ModelFileError:
        return
    assert_array_equal(compute_output(model), compute_output(load(path)))


def iter_nodes(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from iter_nodes(child)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(
    st.sampled_from(MODEL_PATHS),
    st.integers(0),
    st.sampled_from([None, -1, 0, 3, 2**31 - 1, 2**70, 0.5, "x", [], {}]),
)
def test_fuzzed_description_raises_or_gives_valid_output(tmp_path, path, position, value):
    members = read_members(path)
    description = json.loads(members["model.json"])
    node, key = (nodes := list(iter_nodes(description)))[position % len(nodes)]
    node[key] = value
    try:
        model = load(
            write_archive(tmp_path / "model", {**members, "model.json": json.dumps(description)})
        )
        result = compute_output(model)
    except ValueError, MemoryError:
        return
    assert len(result) == len(get_inputs(model))
