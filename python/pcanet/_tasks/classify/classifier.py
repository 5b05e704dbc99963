"""A feature extractor and a classifier in one estimator."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.svm import LinearSVC
from sklearn.utils.metaestimators import available_if

from ..._base.calibration import (
    HeldOutScores,
    compute_probabilities,
    fit_class_offsets,
    fit_inverse_temperature,
)
from ..._base.estimator import Classifier, get_run_options, inherit_run_options, with_run_options
from ..._base.feature_step import FeatureStep, fit_batches
from ..._base.labels import select_top_classes
from ..._base.targets import ClassWeight, Targets
from ..._features.embedding import check_embedding_rank
from ..._features.hashing.estimator import PCANet
from ..._heads.neighbors import widen_features
from ..._heads.ridge import GramRidgeClassifier
from ..._heads.svm import FastLinearSVC
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._runtime.checks import check_choice, check_positive
from ..._runtime.state_validation import validate_classes, validate_state
from ..._runtime.types import Array, Seed
from ..._sparse.csr import find_nonzero_columns, keep_columns
from .base import FeatureModel
from .heads import (
    FULL_HOLDOUT,
    SMALL_HOLDOUT,
    HoldoutSize,
    can_stream,
    fit_head,
    prefers_gram_matrix,
    select_head,
)
from .memory_plan import MemoryLimits, check_classifier_memory

_SIZE_ESTIMATE_IMAGES = 256


def _make_head_check(method: str) -> Callable[[PCANetClassifier], bool]:
    def has_method(model: PCANetClassifier) -> bool:
        head = getattr(model, "classifier_", model.classifier)
        return hasattr(FastLinearSVC if isinstance(head, str) else head, method)

    return has_method


def _has_probabilities(model: PCANetClassifier) -> bool:
    if hasattr(model, "classifier_"):
        is_calibrated = model.sharpness_ is not None
    else:
        is_builtin_head = isinstance(model.classifier, str) or can_stream(model.classifier)
        is_calibrated = is_builtin_head and model.calibrate
    return is_calibrated or _make_head_check("predict_proba")(model)


class PCANetClassifier(Classifier, FeatureModel):
    """Learns image features, and a classifier on them. Prediction streams, in bounded memory.

    Parameters
    ----------
    features : PCANet, MomentNet or list of them, default=None
        The feature extractor. A list is concatenated, and None is ``PCANet()``. PCA filters are
        learned from a sample of 1,000 images, or of 4 million pixels if that is more.
    classifier : scikit-learn classifier or "auto", default="auto"
        The head. For sparse features, "auto" is ``FastLinearSVC`` with ``tol=0.1`` and no
        intercept. For dense features it is ``GramRidgeClassifier`` up to 4,096 samples, or more
        if the classes are many, and ``FastLinearSVC`` beyond that or if ``C`` is set.
    C : float, default=None
        The inverse regularization strength of the "auto" SVM. None is 10 for sparse features, and
        is selected on the training data for dense ones.
    class_weight : dict or "balanced", default=None
        A factor on the sample weights for each class. "balanced" gives classes equal total weight.
    calibrate : bool, default=True
        Whether to calibrate ``predict_proba``, which costs an SVM a second, small training.
    mirror : bool, default=False
        Whether to train the head on each image's horizontal flip too.
    augment : bool, default=None
        Whether to train on augmented views too, which makes the model robust to blur, JPEG
        compression and lighting. Validation selects among these changes, color changes and
        rotations. None is True for dense features with one of pcanet's two linear heads.
    max_memory : float, default=None
        The bytes for the features and the solver. None is 60% of the available memory. Features
        beyond it are recomputed in each pass of the solver, which gives the same model.
    image_shape : tuple of int, default=None
        The (h, w) or (h, w, c) of one image, for input with one flattened image in each row.
    channel_axis : int, default=-1
        The axis of the channels: 1 for channels-first images.
    random_state : int or RandomState, default=None
        If set, it replaces the seeds of the features and the head.
    n_threads : int, default=None
        The number of threads. None is OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    features_ : PCANet, MomentNet or JoinedFeatures
        The fitted feature extractor.
    classifier_ : estimator
        The fitted head.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    columns_ : ndarray of int or None
        The indices of the features that the head uses, or None for all. With over 8 filters in the
        last stage, only the features that occur in training are kept.
    augmentations_ : tuple of str
        Those of "degradation", "lighting", "color" and "rotation" that training used.
    sharpness_ : float or None
        The inverse temperature of the softmax in ``predict_proba``, fitted to held-out scores. It
        is None unless the head is a ``FastLinearSVC`` or a ``GramRidgeClassifier``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import PCANet, PCANetClassifier
    >>> digits = load_digits()
    >>> model = PCANetClassifier(PCANet((6, 5), 3, block_size=3), random_state=0)
    >>> model = model.fit(digits.images[:500], digits.target[:500])
    >>> model.score(digits.images[500:700], digits.target[500:700]) > 0.85
    True
    """

    _saved_name = "PCANetClassifier"
    _saved_attributes = (
        "classifier_", "features_", "columns_", "classes_", "bytes_per_row_", "sharpness_",
        "augmentations_",
    )  # fmt: skip
    _default_features = PCANet

    def __init__(
        self,
        features: FeatureStep | Sequence[FeatureStep] | None = None,
        classifier: BaseEstimator | str = "auto",
        *,
        C: float | None = None,
        class_weight: ClassWeight = None,
        calibrate: bool = True,
        mirror: bool = False,
        augment: bool | None = None,
        max_memory: float | None = None,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.classifier = classifier
        self.C = C
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.mirror = mirror
        self.augment = augment
        self.max_memory = max_memory
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Images, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the features and the classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The training images.
        y : array-like of shape (n_samples,)
            The labels: numbers or text.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each image.

        Returns
        -------
        self
            The fitted estimator.
        """
        step, images = self._start_fit(X)
        targets = Targets.for_classification(y, len(images), sample_weight, self.class_weight)
        self._fit(step, images, targets, SMALL_HOLDOUT if self.calibrate else None)
        return self

    def predict(self, X: Images) -> Array:
        """Predict the class of each image.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values from ``classes_``.
        """
        return self._map_batches(partial(self._apply_head, "predict"), X)

    @available_if(_make_head_check("decision_function"))
    def decision_function(self, X: Images) -> Array:
        """Compute the head's score for each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            The float64 scores. With two classes, a positive score means the second.
        """
        return self._map_batches(partial(self._apply_head, "decision_function"), X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Images) -> Array:
        """Estimate the class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The float64 probabilities, in the order of ``classes_``.
        """
        self._check_is_fitted()
        if self.sharpness_ is None:
            return self._map_batches(partial(self._apply_head, "predict_proba"), X)
        scores = self._map_batches(partial(self._apply_head, "decision_function"), X)
        return compute_probabilities(scores, self.sharpness_)

    @available_if(_make_head_check("enrol"))
    def enrol(self, X: Images, y: ArrayLike) -> Self:
        """Add images, of known or new classes, to the gallery of a nearest-neighbor head.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.
        y : array-like of shape (n_samples,)
            The labels: numbers or text.

        Returns
        -------
        self
            The updated estimator.
        """
        images = self._make_batches(X)
        check_embedding_rank(self.features_)
        features = self.features_.extractor_.transform(images)
        if self.columns_ is not None:  # The new images may have features that no earlier one had.
            columns = find_nonzero_columns([features], self.columns_)
            widen_features(self.classifier_, np.searchsorted(columns, self.columns_), len(columns))
            self.columns_: Array | None = columns
            features = keep_columns(features, columns)
        head = inherit_run_options(self.classifier_, self).enrol(features, y, images.source.names())
        self.classifier_: BaseEstimator = with_run_options(head, *get_run_options(self.classifier_))
        self.classes_: Array = head.classes_
        return self

    @available_if(_make_head_check("kneighbors"))
    def kneighbors(self, X: Images, n_neighbors: int | None = None) -> tuple[Array, Array]:
        """Find the nearest gallery images of a nearest-neighbor head.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.
        n_neighbors : int, default=None
            The number of neighbors. None is the head's own.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_neighbors)
            The distances, in increasing order.
        indices : ndarray of shape (n_samples, n_neighbors)
            The indices of those images in the gallery.
        """

        def find_neighbors(images: ImageBatches) -> Array:
            head = inherit_run_options(self.classifier_, self)
            return np.stack(head.kneighbors(self._extract_features(images), n_neighbors), axis=2)

        neighbors = self._map_batches(find_neighbors, X)
        return neighbors[..., 0], neighbors[..., 1].astype(np.intp)

    def _fit_and_validate(self, X: Images, targets: Targets) -> HeldOutScores | None:
        return self._fit(*self._start_fit(X), targets, FULL_HOLDOUT)

    def _fit(
        self, step: FeatureStep, images: ImageBatches, targets: Targets, holdout: HoldoutSize | None
    ) -> HeldOutScores | None:
        head, memory = self._clone_head(), MemoryLimits.from_max_memory(self.max_memory)
        image_indices = np.tile(np.arange(len(images)), 2 if self.mirror else 1)
        if head is not None and not can_stream(head) and len(images) > 4 * _SIZE_ESTIMATE_IMAGES:
            feature_bytes = len(image_indices) * _estimate_bytes_per_sample(step, images)
            check_classifier_memory(type(head).__name__, feature_bytes, memory)

        images = images.with_cache()
        fit_batches(step, images.allow_sampling(), targets.y)
        if self.mirror:
            images, targets = images.with_mirror_images(), targets.select(image_indices)
        is_dense, uses_gram = step.extractor_.is_dense, isinstance(head, GramRidgeClassifier)
        if head is None and is_dense and self.C is None:
            uses_gram = prefers_gram_matrix(len(images), targets.n_outputs, memory)
        images, targets = self._augment(
            step,
            images,
            targets,
            is_default=is_dense and (head is None or can_stream(head)),
            uses_gram=uses_gram,
        )
        features = self._attach_features(step, images, memory)
        if head is None:
            head = select_head(features, targets, self.C)
            head = self._apply_seed(with_run_options(head, step.n_threads, verbose=False))
        fitted_head = inherit_run_options(head, self)
        held_out, self.sharpness_ = fit_head(fitted_head, features, targets, holdout), None
        if holdout and held_out:
            offsets = fit_class_offsets(held_out, targets)
            fitted_head.intercept_ = fitted_head.intercept_ + offsets
            held_out = HeldOutScores(held_out.indices, held_out.scores + offsets)
            self.sharpness_ = fit_inverse_temperature(held_out.scores, targets.y[held_out.indices])
        self.classes_ = targets.classes
        self.classifier_ = with_run_options(fitted_head, *get_run_options(head))
        return held_out

    def _check_state(self) -> None:
        super()._check_state()
        validate_classes(self.classes_)
        validate_state(self.classifier_.n_features_in_ == self._feature_count, "classifier_")
        validate_state(np.array_equal(self.classes_, self.classifier_.classes_), "classes_")
        if self.sharpness_ is not None:
            check_positive("sharpness_", self.sharpness_)

    def _clone_head(self) -> BaseEstimator | None:
        """Return an unfitted copy of `classifier`, or None for "auto"."""
        if isinstance(self.classifier, str):
            check_choice("classifier", self.classifier, ["auto"])
            return None
        return self._apply_seed(clone(self.classifier))

    def _apply_seed(self, head: BaseEstimator) -> BaseEstimator:
        if self.random_state is not None and hasattr(head, "random_state"):
            head.set_params(random_state=self.random_state)
        return head

    def _apply_head(self, method: str, images: ImageBatches) -> Array:
        head = self.classifier_
        if type(head) not in (LinearSVC, FastLinearSVC, GramRidgeClassifier):
            head = inherit_run_options(head, self)
            return np.asarray(getattr(head, method)(self._extract_features(images)))
        scores = self._compute_linear_scores(head.coef_, head.intercept_, images)
        return select_top_classes(self.classes_, scores) if method == "predict" else scores


def _estimate_bytes_per_sample(step: FeatureStep, images: ImageBatches) -> float:
    """Estimate the size of the features from a few images, or return 0 if their rank is too low."""
    sample = images.sample(_SIZE_ESTIMATE_IMAGES)
    with suppress(ValueError):  # The full fit reports any real error.
        fitted_step: FeatureStep = fit_batches(clone(step), sample)
        return fitted_step.extractor_.estimate_bytes_per_sample(sample)
    return 0
