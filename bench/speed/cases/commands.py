"""Cases for the CLI, against scripts that use Pillow, PyTorch and scikit-learn.

Both run in this process, so the baselines' times exclude importing PyTorch. `pcanet compare` has no
case, because it only trains and scores models that have their own.
"""

import csv
import io
import json
import math
import os
import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import scipy.sparse
import tifffile
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.metrics import classification_report
from sklearn.metrics.pairwise import cosine_distances
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

from pcanet import ChiSquareNeighbors, PCANetClassifier, PixelClassifier, load, presets, save
from pcanet.cli import main
from pcanet.plotting import plot_confusion

from ...baselines.forest import ForestSegmenter
from ...baselines.hashing import TorchPCANet, compute_filter_variances, match_histograms
from ...measure import OutputCheck
from ..files import decode_files
from .sampling import (
    Case,
    CaseBuilder,
    Sampler,
    assume,
    copy_svm_weights,
    describe_input,
    match_accuracy,
    match_labels,
)


def _run_cli(n_threads: int, *arguments: object) -> dict[str, Any]:
    with redirect_stdout(io.StringIO()) as report:
        main([*map(str, arguments), "--json", f"--threads={n_threads}"], standalone_mode=False)
    return dict(json.loads(report.getvalue()))


class _Workspace:
    """A temporary directory of labeled images, a model fitted to them, and its baseline."""

    def __init__(self, sampler: Sampler) -> None:
        images, self.labels = sampler.sample_photos(4e6)
        assume(len(images) < 5000 and images[..., 0].size * (self.labels.max() + 1) < 3e7)
        self._directory, self.n_threads = tempfile.TemporaryDirectory(), sampler.n_threads
        self.images_path, self.model_path, self.output = (
            Path(self._directory.name, name) for name in ("images", "model", "output")
        )
        self.baseline_output = self.output.with_name("baseline")
        self.labels, images = np.sort(self.labels), images[self.labels.argsort()]
        suffix = sampler.choose("jpg", "png")
        for index, (image, label) in enumerate(zip(images, self.labels, strict=True)):
            (self.images_path / f"{label:04}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.squeeze()).save(
                self.images_path / f"{label:04}/{index:04}.{suffix}"
            )
        self.description = f"{suffix} {describe_input(images, classes=self.labels.max() + 1)}"
        images, self.label_names = self.decode_images(), np.char.mod("%04d", self.labels)
        model = PCANetClassifier().fit(images, self.label_names)
        save(model, self.model_path)
        self.extractor = TorchPCANet(model.features_, sampler.n_threads).tune(images)
        self.model, self.svm = model, copy_svm_weights(model.classifier_)

    def run_cli(self, *arguments: object) -> dict[str, Any]:
        return _run_cli(self.n_threads, *arguments)

    def make_case(
        self,
        arguments: Sequence[object],
        output: Path | None,
        baseline: Callable[[], object],
        check: OutputCheck,
    ) -> Case:
        """Return the case of the CLI with `arguments`, which overwrites `output` if it is given."""
        function = partial(self.run_cli, *arguments, *(["-o", output, "--force"] if output else []))
        return Case(self.description, function, {"script": baseline}, check)

    def decode_images(self) -> np.ndarray:
        return np.stack(decode_files(sorted(self.images_path.glob("*/*")), self.n_threads))

    def extract_features(self) -> scipy.sparse.csr_matrix:
        return self.extractor.transform(self.decode_images())

    def write_output(self, write: Callable[[Any], object]) -> None:
        """Write the baseline's output file and fsync it, as the CLI does."""
        with open(self.baseline_output, "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())


def build_fit(sampler: Sampler) -> Case:
    workspace = _Workspace(sampler)

    def run_baseline() -> Any:
        variances = compute_filter_variances(workspace.model.features_, workspace.decode_images())
        workspace.write_output(lambda file: pickle.dump(workspace.model.features_.filters_, file))
        return variances

    def check_outputs(report: object, variances: np.ndarray) -> bool:
        return np.allclose(load(workspace.output).explained_variance_[-1], variances, 0.05)

    arguments = "fit", workspace.images_path, "--model", "pcanet"
    return workspace.make_case(arguments, workspace.output, run_baseline, check_outputs)


def build_extract(sampler: Sampler) -> Case:
    workspace = _Workspace(sampler)

    def run_baseline() -> scipy.sparse.csr_matrix:
        features = workspace.extract_features()
        workspace.write_output(lambda file: scipy.sparse.save_npz(file, features, compressed=False))
        return features

    def check_outputs(report: object, features: scipy.sparse.csr_matrix) -> bool:
        shards = map(scipy.sparse.load_npz, sorted(workspace.output.glob("*.npz")))
        return match_histograms(scipy.sparse.vstack(list(shards)), features)

    arguments = "extract", workspace.model_path, workspace.images_path
    return workspace.make_case(arguments, workspace.output, run_baseline, check_outputs)


def build_train(sampler: Sampler) -> Case:
    """The baseline neither learns filters nor estimates its accuracy."""
    workspace = _Workspace(sampler)

    def run_baseline() -> LinearSVC:
        workspace.svm.fit(workspace.extract_features(), workspace.labels)
        workspace.write_output(lambda file: pickle.dump(workspace.svm, file))
        return workspace.svm

    def check_outputs(report: object, svm: LinearSVC) -> bool:
        actual = load(workspace.output).predict(workspace.decode_images()).astype(int)
        return match_labels(actual, svm.predict(workspace.extract_features()))

    arguments = "train", workspace.images_path, "--preset", "digits"
    return workspace.make_case(arguments, workspace.output, run_baseline, check_outputs)


def build_predict(sampler: Sampler) -> Case:
    workspace = _Workspace(sampler)

    def run_baseline() -> Any:
        labels = workspace.svm.predict(workspace.extract_features())
        workspace.write_output(lambda file: file.write("\n".join(labels).encode()))
        return labels

    def check_outputs(report: object, labels: np.ndarray) -> bool:
        lines = csv.DictReader(workspace.output.read_text().splitlines())
        return match_labels([line["label"] for line in lines], labels)

    arguments = "predict", workspace.model_path, workspace.images_path
    return workspace.make_case(arguments, workspace.output, run_baseline, check_outputs)


def build_evaluate(sampler: Sampler) -> Case:
    workspace = _Workspace(sampler)

    def run_baseline() -> Any:
        predictions = workspace.svm.predict(workspace.extract_features()).astype(int)
        return classification_report(workspace.labels, predictions, output_dict=True)

    def check_outputs(actual: dict[str, Any], expected: dict[str, Any]) -> bool:
        return math.isclose(actual["accuracy"], expected["accuracy"], abs_tol=0.05)

    arguments = "evaluate", workspace.model_path, workspace.images_path
    return workspace.make_case(arguments, None, run_baseline, check_outputs)


def build_search(sampler: Sampler) -> Case:
    workspace = _Workspace(sampler)
    queries = workspace.images_path / "0000"
    assume((count := np.count_nonzero(workspace.labels == 0)) <= 100)

    def run_baseline() -> Any:
        features = workspace.extract_features()
        return np.sort(cosine_distances(features[:count], features), axis=1)[:, :2].ravel()

    def check_outputs(report: dict[str, Any], distances: np.ndarray) -> bool:
        return np.allclose([m["distance"] for m in report["matches"]], distances, atol=0.01)

    arguments = "search", workspace.model_path, queries, "--in", workspace.images_path, "--top", 2
    description = f"{count} in {workspace.description}"
    function = partial(workspace.run_cli, *arguments)
    return Case(description, function, {"script": run_baseline}, check_outputs)


def build_enrol(sampler: Sampler) -> Case:
    """Add every image to a gallery that already contains it."""
    workspace = _Workspace(sampler)
    assume(len(workspace.labels) < 500)
    images, gallery = workspace.decode_images(), workspace.model_path.with_name("gallery")
    model = PCANetClassifier(workspace.model.features_, ChiSquareNeighbors())
    save(model.fit(images, workspace.label_names), workspace.model_path)
    scipy.sparse.save_npz(gallery, workspace.extract_features(), compressed=False)

    def run_baseline() -> scipy.sparse.csr_matrix:
        features = scipy.sparse.vstack(
            [scipy.sparse.load_npz(f"{gallery}.npz"), workspace.extract_features()]
        )
        workspace.write_output(lambda file: scipy.sparse.save_npz(file, features, compressed=False))
        return features

    def check_outputs(report: object, features: scipy.sparse.csr_matrix) -> bool:
        return math.isclose(
            load(workspace.output).classifier_.gallery_.nnz, features.nnz, rel_tol=0.01
        )

    arguments = "enrol", workspace.model_path, workspace.images_path
    return workspace.make_case(arguments, workspace.output, run_baseline, check_outputs)


def build_info(sampler: Sampler) -> Case:
    workspace = _Workspace(sampler)
    joblib.dump(workspace.model, workspace.output)

    def check_outputs(report: dict[str, Any], classes: np.ndarray) -> bool:
        return np.array_equal(report["classes"], classes)

    description = f"{workspace.model.classifier_.coef_.size:,} weights"
    baselines = {"joblib": lambda: joblib.load(workspace.output).classes_}
    function = partial(workspace.run_cli, "info", workspace.model_path)
    return Case(description, function, baselines, check_outputs)


def build_plot(sampler: Sampler) -> Case:
    """Plot the confusion matrix, with the same function as the baseline."""
    workspace = _Workspace(sampler)
    plot_path = workspace.output.with_suffix(".png")

    def run_baseline() -> Path:
        figure = plot_confusion(
            workspace.label_names, workspace.svm.predict(workspace.extract_features())
        )
        workspace.write_output(partial(figure.savefig, dpi=120))
        return workspace.baseline_output

    def check_outputs(report: object, baseline_path: Path) -> bool:
        return Image.open(plot_path).tobytes() == Image.open(baseline_path).tobytes()

    arguments = "plot", workspace.model_path, workspace.images_path, "--kind", "confusion"
    return workspace.make_case(arguments, plot_path, run_baseline, check_outputs)


def build_demo(sampler: Sampler) -> Case:
    """The baseline's time excludes filter learning."""
    images, labels = load_digits().images.astype(np.uint8), load_digits().target
    model, seed = presets.get("tiny-digits").fit(images, labels), int(sampler.rng.integers(1000))
    extractor = TorchPCANet(model.features_, sampler.n_threads).tune(images)

    def run_baseline() -> Any:
        digits = load_digits()
        features = extractor.transform(digits.images.astype(np.uint8))
        x_train, x_test, y_train, y_test = train_test_split(
            features, digits.target, random_state=seed
        )
        return copy_svm_weights(model.classifier_).fit(x_train, y_train).score(x_test, y_test)

    def check_outputs(report: dict[str, Any], accuracy: float) -> bool:
        return math.isclose(report["accuracy"], accuracy, abs_tol=0.03)

    function = partial(_run_cli, sampler.n_threads, "demo", "--seed", seed)
    return Case(f"seed {seed}", function, {"script": run_baseline}, check_outputs)


def build_map(sampler: Sampler) -> Case:
    scene, label_mask, true_labels = sampler.sample_scene()
    directory = tempfile.TemporaryDirectory()
    forest = ForestSegmenter(sampler.n_threads).fit([scene], [label_mask])
    model_path, scene_path, map_path, baseline_path = (
        Path(directory.name, name) for name in ("model", "scene.tif", "map.tif", "baseline.tif")
    )
    save(PixelClassifier().fit(scene, label_mask), model_path)
    tifffile.imwrite(scene_path, scene.squeeze(), photometric="minisblack", planarconfig="contig")

    def run_baseline() -> object:
        classes = forest.predict(np.atleast_3d(tifffile.imread(scene_path)))
        tifffile.imwrite(baseline_path, classes, compression="deflate")
        return directory  # This reference keeps the directory for the lifetime of the case.

    def check_outputs(*reports: object) -> bool:
        return match_accuracy(
            true_labels, tifffile.imread(map_path), tifffile.imread(baseline_path)
        )

    function = partial(
        _run_cli, sampler.n_threads, "map", model_path, scene_path, "-o", map_path, "--force"
    )
    description = describe_input(scene, classes=true_labels.max())
    return Case(description, function, {"script": run_baseline}, check_outputs)


def build_round_trip(sampler: Sampler) -> Case:
    workspace = _Workspace(sampler)

    def run_pcanet() -> Any:
        save(workspace.model, workspace.output)
        return load(workspace.output)

    def run_baseline() -> Any:
        workspace.write_output(lambda file: joblib.dump(workspace.model, file))
        return joblib.load(workspace.baseline_output)

    def check_outputs(*models: PCANetClassifier) -> bool:
        return np.array_equal(*(model.classifier_.coef_ for model in models))

    description = f"{workspace.model.classifier_.coef_.size:,} weights"
    return Case(description, run_pcanet, {"joblib": run_baseline}, check_outputs)


CASE_BUILDERS: dict[str, CaseBuilder] = {
    "pcanet-fit": build_fit,
    "pcanet-extract": build_extract,
    "pcanet-train": build_train,
    "pcanet-predict": build_predict,
    "pcanet-evaluate": build_evaluate,
    "pcanet-search": build_search,
    "pcanet-enrol": build_enrol,
    "pcanet-info": build_info,
    "pcanet-plot": build_plot,
    "pcanet-demo": build_demo,
    "pcanet-map": build_map,
    "save-load": build_round_trip,
}
