"""Builds an unfitted model from command-line options."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass

from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from .. import presets
from .._base.estimator import with_run_options
from .._features.hashing.estimator import PCANet
from .._features.moments.estimator import MomentNet
from .._heads.neighbors import ChiSquareNeighbors, WhitenedCosineNeighbors
from .._heads.ridge import GramRidgeClassifier
from .._networks.cnn.classifier import CNNClassifier
from .._networks.dbn.classifier import DBNClassifier
from .._prepare.resizing import PrepareImages
from .._runtime.checks import check_choice, check_pair
from .._runtime.types import Pair
from .._tasks.auto.estimators import AutoClassifier, AutoRegressor
from .._tasks.classify.classifier import PCANetClassifier
from .._tasks.classify.heads import make_default_svm
from .._tasks.classify.multi_label import MultiLabelClassifier
from .._tasks.classify.pipelines import FeatureChain, get_feature_step, get_steps
from .._tasks.classify.regressor import PCANetRegressor
from .._tasks.segment.estimator import PixelClassifier
from .reports import is_progress_shown

_INPUT_PARAMETERS = ("channel_axis", "image_shape")
_MODEL_FACTORIES: dict[str, Callable[[], BaseEstimator]] = {
    "pcanet": lambda: PCANetClassifier(PCANet()),
    "moments": lambda: PCANetClassifier(MomentNet()),
    "auto": AutoClassifier,
    "cnn": CNNClassifier,
    "dbn": DBNClassifier,
}
_HEAD_FACTORIES: dict[str, Callable[[], BaseEstimator]] = {
    "ridge": GramRidgeClassifier,
    "chi-square": ChiSquareNeighbors,
    "whitened-cosine": WhitenedCosineNeighbors,
}


@dataclass(frozen=True)
class ModelOptions:
    """The options that configure a model."""

    preset: str | None
    resize: str | None
    grayscale: bool
    pyramid: str | None
    seed: int
    assignments: tuple[str, ...] = ()

    def find_model_selector(self, model_type: str | None) -> str | None:
        """Return the option that selects one particular model, or None if the search chooses."""
        if model_type == "auto":
            return None
        if self.preset:
            return f"--preset {self.preset}"
        if model_type:
            return f"--model {model_type}"
        if self.pyramid:
            return "--pyramid"
        general_parameters = AutoClassifier().get_params() | PrepareImages().get_params()
        for name, _ in map(_parse_assignment, self.assignments):
            if name not in general_parameters:
                return f"--set {name}"
        return None

    def get_preset_type(self) -> str:
        """Return the `--model` value of the preset, or "pcanet" without one."""
        if self.preset is None:
            return "pcanet"
        features = get_feature_step(get_steps(presets.get(self.preset))[-1])
        if features is None:
            return "cnn"
        return "pcanet" if isinstance(features, PCANet) else "moments"

    def build_preprocessing(self) -> PrepareImages | None:
        """Return the step for `--resize` and `--grey`, if either is given."""
        if self.resize is None:
            return PrepareImages(grey=True) if self.grayscale else None
        return PrepareImages(parse_size("--resize", self.resize), self.grayscale)

    def build_model(
        self,
        model_type: str | None,
        threads: int | None,
        has_head: bool = True,
        regress: bool = False,
    ) -> BaseEstimator:
        """Return an unfitted image model. `model_type` is a `--model` value, or None."""
        steps = self._build_steps(model_type or self.get_preset_type(), has_head)
        if regress:
            steps[-1] = _convert_to_regressor(steps[-1])
        if preprocessing := self.build_preprocessing():
            if isinstance(steps[0], PrepareImages):  # Merge the preset's own step into it.
                preset_step = steps.pop(0)
                preprocessing.size = preprocessing.size or preset_step.size
                preprocessing.grey |= preset_step.grey
            steps.insert(0, preprocessing)
        steps = [with_run_options(step, threads, is_progress_shown()) for step in steps]
        if self.pyramid:
            _apply_assignment(steps, f"pyramid={self.pyramid}")
        for assignment in self.assignments:
            _apply_assignment(steps, assignment)
        return make_pipeline(*steps) if len(steps) > 1 else steps[0]

    def build_pixel_model(self, model_type: str | None, threads: int | None) -> PixelClassifier:
        """Return an unfitted pixel classifier."""
        if model_type not in (None, "dbn"):
            raise ValueError("with --marks, omit --model or pass --model dbn")
        head = DBNClassifier() if model_type else None
        return self.configure_estimator(PixelClassifier(head, n_threads=threads))

    def configure_estimator[T: BaseEstimator](self, estimator: T) -> T:
        """Apply `--seed` and `--set` to `estimator`, in place."""
        estimator.set_params(random_state=self.seed)
        for assignment in self.assignments:
            _apply_assignment([estimator], assignment)
        return estimator

    def _build_steps(self, model_type: str, has_head: bool) -> list[BaseEstimator]:
        base_type = model_type.removesuffix("-dbn")
        model = presets.get(self.preset) if self.preset else _MODEL_FACTORIES[base_type]()
        is_other_type = self.preset and base_type != self.get_preset_type()
        if is_other_type or (base_type == "cnn" and not has_head):
            raise ValueError(f"the preset {self.preset} is for --model {self.get_preset_type()}")
        keeps_head = has_head and model_type == base_type
        steps = get_steps(model) if keeps_head else FeatureChain.from_model(model).steps
        steps[-1].set_params(random_state=self.seed)
        if model_type != base_type:
            steps.append(DBNClassifier(random_state=self.seed))
        return steps


def _convert_to_regressor(classifier: BaseEstimator) -> BaseEstimator:
    if isinstance(classifier, AutoClassifier):
        return AutoRegressor(random_state=classifier.random_state)
    if isinstance(classifier, PCANetClassifier):
        return PCANetRegressor(classifier.features, random_state=classifier.random_state)
    raise ValueError("--regress is for --model auto, pcanet or moments")


def parse_size(option: str, text: str) -> Pair:
    """Return the (height, width) that is the value of `option`."""
    if not (match := re.fullmatch(r"(\d+)(?:\s*[xX,]\s*(\d+))?", text.strip())):
        raise ValueError(f"{option} takes a size such as 64 or 48x64, not {text!r}")
    return check_pair(option, (int(match[1]), int(match[2] or match[1])))


def convert_to_multi_label(model: BaseEstimator) -> BaseEstimator:
    """Return an unfitted `model` with the same features, for several labels per image."""
    *preprocessing, classifier = get_steps(model)
    if isinstance(classifier, AutoClassifier):
        return model
    if not isinstance(classifier, PCANetClassifier):
        raise ValueError("several labels per image are for --model auto, pcanet or moments")
    names = MultiLabelClassifier().get_params().keys() & classifier.get_params().keys()
    converted = MultiLabelClassifier(**{name: getattr(classifier, name) for name in names})
    return make_pipeline(*preprocessing, converted) if preprocessing else converted


def _parse_assignment(assignment: str) -> tuple[str, object]:
    """Split NAME=VALUE. The value is a Python literal, or else text."""
    name, _, text = (part.strip() for part in assignment.partition("="))
    if not text:
        raise ValueError(f"cannot set {assignment!r}; write NAME=VALUE")
    name = name.removeprefix("classifier__")
    if text.lower() in ("true", "false", "none"):
        text = text.capitalize()
    try:
        return name, ast.literal_eval(text)
    except ValueError, SyntaxError:
        return name, text


def _build_heads(model: PCANetClassifier) -> dict[str, BaseEstimator | str]:
    """Return a head for each value of `--set classifier=`."""
    svm = make_default_svm(isinstance(model.features, MomentNet), model.C)
    return {"auto": "auto", "svm": svm} | {
        name: factory() for name, factory in _HEAD_FACTORIES.items()
    }


def _select_head_with(parameter: str, model: PCANetClassifier) -> None:
    """Replace the "auto" head by a linear one, if only that has `parameter`."""
    if model.classifier != "auto":
        return
    if any(parameter in owner.get_params() for owner in (model, get_feature_step(model) or model)):
        return
    heads = _build_heads(model)
    for head in (heads["svm"], heads["ridge"]):
        if isinstance(head, BaseEstimator) and parameter in head.get_params():
            model.classifier = head
            return


def _apply_assignment(steps: list[BaseEstimator], assignment: str) -> None:
    """Set a parameter on the last step that has it, or on the first if it describes the input."""
    name, value = _parse_assignment(assignment)
    components = []
    for step in steps if name in _INPUT_PARAMETERS else reversed(steps):
        if isinstance(step, PCANetClassifier) and name == "classifier":
            heads = _build_heads(step)
            value = heads[check_choice(name, str(value), heads)]
        elif isinstance(step, PCANetClassifier):
            _select_head_with(name, step)
        head = getattr(step, "classifier", None)
        # An explicit head has its own C, which takes precedence over the classifier's.
        owners = [head, step] if name == "C" else [step, head]
        components += [c for c in (get_feature_step(step), *owners) if isinstance(c, BaseEstimator)]
    for component in components:
        if name in component.get_params():
            component.set_params(**{name: value})
            return
    known_names = {key for component in components for key in component.get_params(deep=False)}
    raise ValueError(
        f"cannot set {assignment!r}; choose another --model, or one of the parameters "
        + ", ".join(sorted(known_names))
    )
