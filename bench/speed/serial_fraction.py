"""The serial fraction of large jobs, from a sampling profile. Needs Linux `perf`."""

import io
import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
lazy import rasterio

from pcanet.io import open_images
lazy from pcanet import MomentNet, PCANet, PixelClassifier, save, shards
lazy from pcanet.cli import main

from ..datasets.images import crop_photos
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row

_ATTACH_SECONDS = 1


def _profile_threads(function: Callable[[], object], directory: Path) -> Counter[str]:
    """Count the user-space CPU samples of one call by category, as `_classify_sample` does."""
    output = str(directory / "perf.data")
    record = ["perf", "record", "-q", "-e", "cpu-clock:u", "-F", "2000", "-o", output]
    with subprocess.Popen([*record, "-p", str(os.getpid())]) as process:
        time.sleep(_ATTACH_SECONDS)
        try:
            function()
        finally:
            process.send_signal(signal.SIGINT)
    text = subprocess.check_output(["perf", "script", "-F", "tid,ip,dso", "-i", output], text=True)
    samples = re.findall(r"(\d+) .*\((.*)\)", text)
    return Counter(_classify_sample(int(thread), Path(path).name) for thread, path in samples)


def _classify_sample(thread_id: int, library: str) -> str:
    if library.startswith("libgomp"):
        return "idle"
    if thread_id == os.getpid():
        return "parallel" if library.startswith("_core") else "main thread"
    if re.match(r"(lib)?python3", library):
        return "GIL"
    return "GDAL" if re.match(r"libgdal|libdeflate", library) else "parallel"


def _generate_jobs(
    options: RunOptions, directory: Path
) -> Iterator[tuple[str, Callable[[], object]]]:
    thumbnails = crop_photos(options.select(10_000, quick=40), 28)[..., 1].copy()
    photos = crop_photos(options.select(300, quick=4), 256)
    (directory / "photos").mkdir()
    for index, photo in enumerate(photos):
        Image.fromarray(photo).save(directory / "photos" / f"{index}.jpg")
    yield "`PCANet.transform`", partial(PCANet().fit(thumbnails[:64]).transform, thumbnails)
    moment_net = MomentNet().fit(photos[:16])
    yield "`MomentNet.transform`", partial(moment_net.transform, photos[:100])
    for model in PCANet().fit(photos[:4]), moment_net:
        name, source = type(model).__name__, open_images(directory / "photos")
        yield f"`extract`, {name}", partial(shards.extract, model, source, directory / name)

    scenes = crop_photos(options.select(10_000, quick=40), 64)
    labels = scenes[..., 2].mean(axis=(1, 2)).argsort().argsort() * 10 // len(scenes)
    np.savez(data_path := directory / "scenes.npz", images=scenes, labels=labels)
    arguments = ["train", str(data_path), "-o", str(directory / "scenes.pcanet")]
    yield "`train`", partial(main, arguments, standalone_mode=False)

    scene = crop_photos(1, options.select(4000, quick=256))[0]
    crop, mask = scene[:256, :256], np.zeros((256, 256), int)
    mask[::8, ::8] = 1 + (crop[::8, ::8, 0] > np.median(crop[..., 0]))
    save(PixelClassifier().fit(crop, mask), model_path := directory / "model.pcanet")
    grid = {"crs": "EPSG:32617", "transform": rasterio.Affine(10, 0, 600000, 0, -10, 4000000)}
    layout = {"count": 3, "dtype": "uint8", "tiled": True, "compress": "deflate", "zlevel": 1}
    scene_path = directory / "scene.tif"
    with rasterio.open(scene_path, "w", "GTiff", *scene.shape[:2], **grid, **layout) as raster:
        raster.write(np.moveaxis(scene, 2, 0))
    arguments = ["map", str(model_path), str(scene_path), "-o", str(directory / "map.tif")]
    yield "`map`", partial(main, arguments, standalone_mode=False)


@register_benchmark("speed.serial-fraction")
def measure_serial_fractions(options: RunOptions) -> None:
    """The fraction of CPU time that further threads cannot share."""
    print_header("Job", "Serial", "Main thread", "GIL", "GDAL's threads")
    with tempfile.TemporaryDirectory() as directory:
        for name, job in _generate_jobs(options, Path(directory)):
            with redirect_stdout(io.StringIO()):
                samples = _profile_threads(job, Path(directory))
            del samples["idle"]
            counts = [samples[category] for category in ("main thread", "GIL", "GDAL")]
            counts.insert(0, counts[0] + counts[1])
            print_row(name, *(f"{count / max(1, samples.total()):.1%}" for count in counts))
