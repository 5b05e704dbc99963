"""One small model of each type.

Run this script to add the files of a new format version to tests/models, or pass a directory.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.base import is_regressor
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import pcanet
from pcanet.persistence import FORMAT_VERSION

MODELS_DIRECTORY = Path(__file__).parent / "models"
LABELS = np.array(["a", "b", "c"] * 4)
IMAGES = np.uint8(np.sin(np.arange(12 * 64) ** 1.5).reshape(12, 8, 8) * 100 + 100)


def make_unfitted_models():
    def make_pcanet(**options):
        return pcanet.PCANet((2, 3), 3, block_size=4, **options)

    classifiers = {
        "fast_svc": pcanet.FastLinearSVC(
            random_state=np.random.RandomState(0), class_weight={"a": 2}
        ),
        "linear_svc": LinearSVC(random_state=0),
        "logistic": LogisticRegression(),
        "ridge": RidgeClassifier(),
        "sgd": SGDClassifier(random_state=0),
        "chi_square": pcanet.ChiSquareNeighbors(),
        "whitened_cosine": pcanet.WhitenedCosineNeighbors(3),
    }
    moments = pcanet.MomentNet((3, 2), 3, symmetry="all")
    wide_pcanet = pcanet.PCANet((1, 13), (3, 5), block_size=8)
    return {
        "pcanet": make_pcanet(color_bins=4, pyramid=(2, 1), pooling="spectral"),
        "classifier": pcanet.PCANetClassifier(wide_pcanet, random_state=0),
        "moments": pcanet.PCANetClassifier(moments),
        "joined": pcanet.PCANetClassifier([make_pcanet(), moments], random_state=0),
        "regressor": pcanet.PCANetRegressor(moments),
        "multi_label": pcanet.MultiLabelClassifier(moments),
        "embedding": pcanet.Embedding(3, make_pcanet()),
        "moment_embedding": pcanet.Embedding(3, pcanet.MomentNet((3, 2), 3, max_side=6)),
        "auto": pcanet.AutoRegressor(),
        "pixels": pcanet.PixelClassifier(n_filters=(3, 2)),
        "anomaly": pcanet.AnomalyDetector(0.2, tile=True),
        "cnn": pcanet.CNNClassifier("2C3-2S-4F", epochs=2, random_state=0),
        "rbm": pcanet.RBM(3, epochs=2, random_state=0),
        "dbn": pcanet.DBNClassifier((4, 3), epochs=2, random_state=0),
        "pcanet_dbn": make_pipeline(
            wide_pcanet, pcanet.DBNClassifier([4], epochs=2, n_reduced=3, random_state=0)
        ),
        "prepare_zca": make_pipeline(pcanet.PrepareImages(4, grey=True), pcanet.ZCAWhitening()),
        **{name: make_pipeline(make_pcanet(), step) for name, step in classifiers.items()},
    }


def get_inputs(model):
    return np.hstack(IMAGES) if isinstance(model, pcanet.PixelClassifier) else IMAGES


def get_targets(model):
    if isinstance(model, pcanet.PixelClassifier):
        return np.hstack(IMAGES) // 80
    if isinstance(model, pcanet.AnomalyDetector):
        return np.ones(len(IMAGES))
    if isinstance(model, pcanet.MultiLabelClassifier):
        return np.column_stack([LABELS == "a", LABELS != "b"])
    return np.arange(len(IMAGES)) / 2 if is_regressor(model) else LABELS


def compute_output(model):
    methods = ("predict_proba", "decision_function", "transform", "predict")
    result = next(getattr(model, name) for name in methods if hasattr(model, name))(
        get_inputs(model)
    )
    return result.toarray() if hasattr(result, "toarray") else result


if __name__ == "__main__":
    directory = Path(sys.argv[1]) if sys.argv[1:] else MODELS_DIRECTORY / f"v{FORMAT_VERSION}"
    directory.mkdir(parents=True)  # Never overwrite the files of a released version.
    outputs = {}
    for name, model in make_unfitted_models().items():
        pcanet.save(model.fit(get_inputs(model), get_targets(model)), directory / f"{name}.pcanet")
        outputs[name] = compute_output(model)
    np.savez_compressed(directory / "outputs.npz", **outputs)
