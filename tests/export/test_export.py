"""Fitted models as PyTorch modules and ONNX files."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from support import add_spots, get_cli_error, make_parts, make_tinted_images, run_cli

import pcanet
from pcanet import Embedding, MomentNet, PCANetClassifier, PrepareImages
from pcanet.io import open_images

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")

from onnx.reference import ReferenceEvaluator  # noqa: E402

from pcanet.torch import _onnx, to_module  # noqa: E402

MOMENT_NET = MomentNet((7, 7), 3)


def run_module(model, images):
    return to_module(model)(torch.from_numpy(images))


def test_module_creates_its_tensors_on_the_device_of_its_input():
    images = make_parts(12, "rotating")
    for model in MomentNet((3, 3), symmetry="all", max_side=40), pcanet.AnomalyDetector(0.2):
        outputs = to_module(model.fit(images)).to("meta")(torch.from_numpy(images).to("meta"))
        assert outputs[0].is_meta


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((70, 45, 3), {"max_side": 50, "symmetry": "all", "n_filters": (7, 11, 7)}),
        ((17, 22, 1), {"cells": (3, 0, 2), "symmetry": "mirror", "n_filters": 5, "pool_size": 2}),
        ((20, 20, 18), {"scales": (1, 0.6), "precision": "float32", "n_filters": (5, 4)}),
        ((15, 16, 2), {"pooling": "max", "n_filters": (5, 4)}),
        ((15, 16, 2), {"pooling": "lp", "n_filters": (5, 4)}),
    ],
)
def test_module_matches_transform(rng, shape, options):
    images = rng.integers(0, 256, (6, *shape), np.uint8)
    model = MomentNet(**options).fit(images)
    for batch in images, images[:, ::2, ::2].copy():  # The second is resized to the first's size.
        assert (
            np.linalg.norm(run_module(model, batch).numpy() - model.transform(batch), axis=1).max()
            < 0.03
        )


@pytest.mark.parametrize(
    ("model", "make_targets", "method"),
    [
        (PCANetClassifier(MOMENT_NET), lambda y: y == 0, "predict_proba"),
        (PCANetClassifier(MOMENT_NET, C=1, calibrate=False), np.asarray, "decision_function"),
        (PCANetClassifier([MOMENT_NET, MomentNet((3,))]), np.asarray, "predict_proba"),
        (
            make_pipeline(PrepareImages(8, grey=True), Embedding(5, MOMENT_NET)),
            np.asarray,
            "transform",
        ),
        (pcanet.PCANetRegressor(MOMENT_NET), np.asarray, "predict"),
        (pcanet.MultiLabelClassifier(MOMENT_NET), lambda y: np.c_[y == 0, y < 2], "predict_proba"),
    ],
)
def test_module_matches_the_head_on_any_scale(model, make_targets, method):
    images, labels = make_tinted_images(24)
    expected = getattr(model.fit(images, make_targets(labels)), method)(images)
    for batch in images, np.float32(images), images / 255:
        assert_allclose(run_module(model, batch), expected, atol=0.02)


@pytest.mark.parametrize(
    ("mode", "options"),
    [("rotating", {}), ("aligned", {"roi": np.tri(9)}), ("texture", {"tile": True})],
)
def test_module_matches_the_anomaly_detector(mode, options):
    images = make_parts(16, mode, side=70)
    detector = pcanet.AnomalyDetector(0.2, mode=mode, **options).fit(images[:12])
    images = np.concatenate([images[12:], add_spots(images[12:])])
    scores, maps = run_module(detector, images)
    assert_allclose(scores, -detector.score_samples(images), rtol=0.02)
    expected_maps = detector.predict_anomaly_map(images)
    assert np.quantile(abs(maps.numpy() - expected_maps), 0.999) < 0.02 * expected_maps.max()


@pytest.mark.usefixtures("chdir_to_dataset")
def test_onnx_file_gives_the_probabilities_or_is_not_written(monkeypatch):
    run_cli("train data -o model --model moments --set n_filters=7,7 --set symmetry=all")
    assert run_cli("export model -o model.onnx")["outputs"] == ["probabilities"]
    metadata = {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}
    assert json.loads(metadata["class_names"]) == ["0", "1", "2"]
    assert str(Path(pcanet.__file__).parent).encode() not in Path("model.onnx").read_bytes()
    images = np.stack(list(open_images("data")))[::9, ..., None]
    (actual,) = ReferenceEvaluator("model.onnx").run(None, {"images": images})
    assert_allclose(actual, pcanet.load("model").predict_proba(images), atol=0.02)

    program = type("Program", (), {"model_proto": onnx.load("model.onnx")})
    monkeypatch.setattr(_onnx.torch.onnx, "export", lambda *arguments, **options: program)
    monkeypatch.setattr(PCANetClassifier, "predict_proba", lambda self, X: np.full((4, 3), 1 / 3))
    assert "differ from the model's" in get_cli_error("export model data -o wrong.onnx")
    assert not Path("wrong.onnx").exists()


@pytest.mark.usefixtures("chdir_to_dataset")
def test_other_models_are_rejected_by_name():
    for options, name in ("--preset tiny-digits", "PCANet"), ("--model dbn", "DBNClassifier"):
        run_cli(f"train data -o model --force {options}")
        assert f"with a {name}:" in get_cli_error("export model -o model.onnx")


def test_onnx_file_gives_the_anomaly_scores():
    images = make_parts(14, "rotating")
    detector = pcanet.AnomalyDetector(0.2, mode="rotating").fit(images[:12])
    content, _ = _onnx.export_onnx(detector, None, open_images(images))
    images = np.concatenate([images[12:], add_spots(images[12:])])
    scores, maps = ReferenceEvaluator(content).run(None, {"images": images[1:, ..., None]})
    assert_allclose(scores, -detector.score_samples(images[1:]), rtol=0.02)
    assert maps.shape == (3, 64, 64)
