"""Speed of anomaly detection."""

import tempfile
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from pcanet import AnomalyDetector, save

from ..datasets.anomalies import load_anomaly_split
from ..measure import time_call, time_interleaved
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.patchcore import PatchCore


def _resize_frame(image: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(image).convert("RGB").resize((256, 256)))


def _find_same_defect(maps: np.ndarray, baseline_result: tuple[float, np.ndarray]) -> bool:
    peaks = [np.unravel_index(x.argmax(), x.shape) for x in (maps[0], baseline_result[1])]
    return bool(abs(np.subtract(*peaks)).max() < 24)


@register_benchmark("speed.anomaly")
@click.option("--coreset", "fractions", multiple=True, default=(0.01, 0.1), help="Repeatable.")
def time_detector(options: RunOptions, fractions: tuple[float, ...]) -> None:
    """Training on 300 RGB frames of 256x256, and one frame with its map, on one thread."""
    screws = load_anomaly_split(options, "screw").train
    frames = np.stack([_resize_frame(image) for image in screws[:300]])
    frame = _resize_frame(screws[-1]).copy()
    frame[120:132, 120:132] = 255, 0, 0
    print_header("Model", "Training seconds", "Megabytes", "Milliseconds", "pcanet's", "Speedup")
    with threadpool_limits(1), tempfile.TemporaryDirectory() as directory:
        detector, seconds = time_call(partial(AnomalyDetector(n_threads=1).fit, frames))
        save(detector, path := Path(directory, "model.pcanet"))
        print_row(f"pcanet, {detector.mode_}", f"{seconds:.1f}", f"{path.stat().st_size / 1e6:.1f}")
        baseline = PatchCore(frames[:16], n_threads=1)
        for fraction in fractions:
            seconds = time_call(partial(baseline.fit, frames, fraction))[1]
            functions = {
                "pcanet": partial(detector.predict_anomaly_map, frame[None]),
                "PatchCore": partial(baseline.score_image, frame),
            }
            own, other = time_interleaved(functions, check=_find_same_defect, rounds=7).values()
            cells = seconds, baseline.bank.nbytes / 1e6, 1e3 * other, 1e3 * own
            print_row(
                f"PatchCore, {fraction:.0%}", *(f"{x:.1f}" for x in cells), f"{other / own:.1f}x"
            )
