import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from PIL import Image
from support import assert_csr_equal, make_striped_scene, run_cli

from pcanet import JoinedFeatures, MomentNet, PCANet, PixelClassifier, save
from pcanet.cli import main
from pcanet.io import open_images, read_image

distributed = pytest.importorskip("distributed")

import dask.array  # noqa: E402

import pcanet.dask  # noqa: E402

pytestmark = [pytest.mark.spawns, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_results_survive_a_killed_worker(client, rng, tmp_path):
    images = rng.random((200, 14, 12, 3))

    def kill_worker_once(block, block_id=None, marker=None):
        if block_id[0] == 11 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    def make_failing_array(name):
        chunks = dask.array.from_array(images, chunks=(10, 7, 12, 3))
        return chunks.map_blocks(kill_worker_once, marker=tmp_path / name, meta=images[:0])

    model = pcanet.dask.fit(PCANet(color_bins=None), make_failing_array("fit"))
    for actual, expected in zip(model.filters_, PCANet().fit(images).filters_, strict=True):
        assert_allclose(actual, expected, atol=1e-6)
    assert_csr_equal(
        pcanet.dask.transform(model, make_failing_array("transform")), model.transform(images)
    )
    assert {path.name for path in tmp_path.iterdir()} == {"fit", "transform"}


def test_fit_with_all_threads_matches_local_fit(client, images):
    model = pcanet.dask.fit(PCANet(n_threads=-1), dask.array.from_array(images, (7, -1, -1)))
    assert_allclose(model.filters_, PCANet().fit(images).filters_, atol=1e-6)


def test_dense_and_joined_features(client, images):
    chunks = dask.array.from_array(images, (7, -1, -1))
    dense = pcanet.dask.transform(pcanet.dask.fit(MomentNet((3, 3)), chunks), chunks)
    assert_allclose(dense, MomentNet((3, 3)).fit_transform(images), atol=1e-6)
    joined = pcanet.dask.fit(JoinedFeatures([PCANet(), MomentNet([3])]), chunks)
    assert_csr_equal(pcanet.dask.transform(joined, chunks), joined.transform(images))


def test_masked_chunks_keep_their_masks(client, images):
    masked, model = np.ma.masked_less(images, 30), PCANet().fit(images)
    chunks = dask.array.from_array(masked, (7, -1, -1), asarray=False)
    assert_csr_equal(pcanet.dask.transform(model, chunks), model.transform(masked))


def test_memory_map_is_pickled_by_file_location(rng, tmp_path):
    np.save(tmp_path / "a.npy", images := rng.random((50, 3, 40, 30)))
    subset = open_images(tmp_path / "a.npy")._with_channels_last(1)._select_detached(slice(10, 40))
    assert len(pickle.dumps(subset)) < 2000
    assert_allclose(list(pickle.loads(pickle.dumps(subset))), np.moveaxis(images[10:40], 1, -1))


def test_lost_scheduler_raises_connection_error(tmp_path):
    scheduler_file = tmp_path / "scheduler.json"
    command = [
        sys.executable,
        "-m",
        "distributed.cli.dask_scheduler",
        "--scheduler-file",
        scheduler_file,
    ]
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as scheduler:
        try:
            with distributed.Client(
                scheduler_file=str(scheduler_file), set_as_default=False
            ) as probe:
                address = probe.scheduler.address
            threading.Timer(1.5, scheduler.kill).start()  # Without workers, no task finishes.
            with (
                dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
                pytest.raises(ConnectionError, match=r"scheduler.*lost"),
            ):
                list(pcanet.dask.run_on_cluster(address, abs, range(3)))
        finally:
            scheduler.kill()


def test_file_lists_and_shards_from_the_workers(client, image_directory, tmp_path):
    files, source = sorted(image_directory.glob("*/*")), open_images(image_directory)
    model = pcanet.dask.fit(PCANet(color_bins=4), files)
    assert_allclose(model.filters_, PCANet().fit(source).filters_, atol=1e-6)
    assert_csr_equal(pcanet.dask.transform(model, files), model.transform(source))
    save(model, tmp_path / "model")
    np.save(tmp_path / "images.npy", list(source))
    archive = shutil.make_archive(tmp_path / "images", "gztar", image_directory)
    outputs = {image_directory: "a", tmp_path / "images.npy": "b", archive: "c.parquet"}
    for data, name in outputs.items():
        arguments = ["extract", tmp_path / "model", data, "-o", tmp_path / name, "--shard-size", 9]
        result = CliRunner().invoke(
            main, [*map(str, arguments), "--scheduler", client.scheduler.address]
        )
        assert result.exit_code == 0, result.output
        assert_csr_equal(pcanet.shards.load_features(tmp_path / name)[0], model.transform(source))


@pytest.mark.parametrize("is_georeferenced", [False, True])
def test_cluster_map_equals_local_map(client, tmp_path, monkeypatch, is_georeferenced):
    monkeypatch.chdir(tmp_path)
    image, _, label_mask = make_striped_scene(bands=3)
    save(PixelClassifier(n_filters=(6, 4), tile_size=64).fit(image, label_mask), "model")
    Image.fromarray(image).save("scene.png")
    if is_georeferenced:
        pytest.importorskip("rasterio")
        (tmp_path / "scene.pgw").write_text("10\n0\n0\n-10\n500\n900\n")
    for name, option in ("local", ""), ("cluster", f"--scheduler {client.scheduler.address}"):
        run_cli(f"map model scene.png -o {name}.tif --probabilities {name}-p.tif {option}")
    for suffix in (".tif", "-p.tif"):
        assert np.array_equal(read_image(f"cluster{suffix}"), read_image(f"local{suffix}"))
