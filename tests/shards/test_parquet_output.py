"""Extraction to a Parquet file, `load_features`, and `search` in extracted features."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from saved_models import IMAGES, LABELS, MODELS_DIRECTORY
from support import assert_csr_equal, get_cli_error, invoke_cli, run_cli

from pcanet import Embedding, MomentNet, PCANet, load, save
from pcanet.io import open_images
from pcanet.shards import extract, load_features, parquet_file

pytestmark = pytest.mark.usefixtures("chdir_to_dataset")
both_outputs = pytest.mark.parametrize("output", ["out", "out.parquet"])


@pytest.fixture
def source(image_directory):
    return open_images(image_directory)


@pytest.fixture
def model(source):
    save(model := Embedding(8, MomentNet([3])).fit(source), "model")
    return model


def test_default_model_embeds_images_of_any_size(image_directory, rng):
    for index, shape in enumerate([(40, 23), (9, 70), (130, 100)]):
        Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(f"data/0/new{index}.png")
    shutil.make_archive("photos", "tar", image_directory)
    assert run_cli("fit photos.tar -o model")["features"] == 256
    assert run_cli("extract model photos.tar -o features.parquet")["rows"] == 63
    table, source = pd.read_parquet("features.parquet"), open_images(image_directory)
    assert list(table) == ["path", "label", "embedding"]
    assert (table["path"].tolist(), table["label"].tolist()) == (
        source.names(),
        list(source.labels),
    )
    assert_allclose(np.stack(table["embedding"]), load("model").transform(source), atol=1e-6)
    assert sorted(os.listdir()) == ["data", "features.parquet", "model", "photos.tar"]


@both_outputs
@pytest.mark.parametrize("labels", [None, [7, -1] * 30, [0.5, 2] * 30, ["007", "=1+1"] * 30])
def test_sparse_features_and_labels_round_trip(monkeypatch, source, labels, output):
    monkeypatch.setattr(parquet_file, "_ROW_GROUP_BYTES", 10_000)
    source.labels = None if labels is None else np.array(labels)
    model = PCANet((2, 3), 3).fit(source)
    extract(model, source, output, shard_size=13)
    features, manifest = load_features(output)
    assert_csr_equal(features, model.transform(source))
    assert manifest["path"].tolist() == source.names()
    assert manifest["label"].tolist() == (labels or [""] * 60)


@both_outputs
def test_skipped_images_have_no_row(image_directory, model, source, output):
    expected = model.transform(source[20:])
    for name in source[:20].names():
        (image_directory / name).write_text("truncated")
    result = invoke_cli(f"extract model data -o {output} --shard-size 15 --skip-bad")
    assert result.stderr.count("Skipped: ") == (20 if output == "out.parquet" else 0)
    features, manifest = load_features(output)
    assert_array_equal(features, expected)
    assert manifest["path"].tolist() == source[20:].names()


def test_interrupted_extraction_resumes(model, source):
    def stop_after_two_shards(write, tasks):
        yield from map(write, [next(tasks), next(tasks)])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extract(model, source, "out.parquet", shard_size=10, runner=stop_after_two_shards)
    assert not Path("out.parquet").exists()
    with pytest.raises(FileExistsError, match="unfinished extraction that differs in its input"):
        extract(model, source[1:], "out.parquet", shard_size=10)
    assert extract(model, source, "out.parquet", shard_size=10)["shards_kept"] == 2
    assert_array_equal(load_features("out.parquet")[0], model.transform(source))
    assert extract(model, source, "out.parquet")["shards_kept"] == 6


def test_existing_file_is_replaced_only_with_force(image_directory, model, source):
    Path("out.parquet").write_text("user")
    with pytest.raises(FileExistsError, match="exists; pass --force"):
        extract(model, source, "out.parquet")
    extract(model, source[:5], "out.parquet", force=True)
    with pytest.raises(FileExistsError, match="differs in its input"):
        extract(model, source, "out.parquet")
    (image_directory / source.name(59)).write_text("truncated")
    with pytest.raises(ValueError, match="cannot read"):
        extract(model, source, "out.parquet", shard_size=10, force=True)
    assert len(load_features("out.parquet")[1]) == 5
    assert extract(model, source[:50], "out.parquet", force=True)["rows"] == 50
    assert_array_equal(load_features("out.parquet")[0], model.transform(source[:50]))


def test_file_name_that_is_not_utf8_is_escaped(image_directory, model, source):
    (image_directory / source.name(0)).rename(os.fsdecode(b"data/0/\xe9.png"))
    run_cli("extract model data -o out.parquet")
    assert r"0/\xe9.png" in load_features("out.parquet")[1]["path"]


def test_shards_of_version_1_load():
    features, manifest = load_features(MODELS_DIRECTORY / "v1/shards")
    expected = load(MODELS_DIRECTORY / "v1/linear_svc.pcanet")[0].transform(IMAGES)
    assert_allclose(features.toarray(), expected.toarray(), atol=1e-6)
    assert_array_equal(manifest["label"], LABELS)


def test_incomplete_directory_is_refused(model, source):
    with pytest.raises(ValueError, match="not written by pcanet extract"):
        load_features("data")
    extract(model, source, "out", shard_size=25)
    shutil.copy("out/shard-00002.npy", "out/shard-00001.npy")
    with pytest.raises(ValueError, match="should hold 60 rows"):
        load_features("out")
    Path("out/manifest.csv").unlink()
    with pytest.raises(ValueError, match="unfinished"):
        load_features("out")


@both_outputs
@pytest.mark.parametrize(
    "options", ["--dims 8 --set n_filters=3", "--model pcanet --set n_filters=2,3"]
)
def test_search_in_features_equals_search_in_images(options, output):
    run_cli(f"fit data -o model {options}")
    run_cli(f"extract model data -o {output} --shard-size 25")
    expected, actual = (
        pd.DataFrame(run_cli(f"search model data/1 --in {gallery} --top 3")["matches"])
        for gallery in ("data", output)
    )
    pd.testing.assert_frame_equal(actual, expected, atol=1e-6)
    input_file = "out/manifest.csv" if output == "out" else output
    assert "is an input" in get_cli_error(
        f"search model data --in {output} --force -o {input_file}"
    )
    run_cli(f"fit data/0 -o other {options}")
    assert "features of another model" in get_cli_error(f"search other data --in {output}")
