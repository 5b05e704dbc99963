"""Estimators that select their own features and head."""

import math
from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from ..._base.estimator import Classifier
from ..._base.label_columns import has_several_columns
from ..._base.targets import ClassWeight, Targets
from ..._heads.neighbors import WhitenedCosineNeighbors
from ..._heads.ridge import GramRidgeClassifier
from ..._heads.svm import convert_alpha_to_c
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._runtime.checks import check_choice
from ..._runtime.types import Array, Pair, Seed
from ..classify.base import FeatureModel
from ..classify.classifier import PCANetClassifier
from ..classify.heads import MAX_GRAM_SAMPLES, prefers_gram_matrix
from ..classify.memory_plan import MemoryLimits
from ..classify.multi_label import MultiLabelClassifier
from ..classify.pipelines import apply_steps, configure_model, get_steps
from ..classify.regressor import PCANetRegressor
from .alignment import measure_alignment
from .base import AutoEstimator, Selection
from .candidates import SMALL_BLOCKS, THIN_BLOCKS, Candidate, limit_face_size, make_face_classifier

_MAX_SPARSE_GRAM_SAMPLES = 2048
_MAX_C = 20.0  # A higher one adds passes of the SVM, and no accuracy.
_LOOSE_ALIGNMENT, _CLOSE_ALIGNMENT, _MIN_FACE_SIDE = 0.3, 0.55, 32
_MAX_GALLERY_IMAGES_PER_CLASS = 3


def _reuse_alpha(alpha: float | None, targets: Targets) -> float | None:
    """Return the search's `alpha` for a large set, or None to select it again on a small one."""
    if alpha is None or len(targets) <= MAX_GRAM_SAMPLES:
        return None
    return max(alpha, 1 / (2 * _MAX_C))


def _has_neighbor_head(model: AutoClassifier) -> bool:
    return hasattr(model, "model_") and hasattr(get_steps(model.model_)[-1], "enrol")


class AutoClassifier(Classifier, AutoEstimator):
    """Selects features and a head by validation on the training images, and reports its accuracy.

    Images may differ in size. Near-duplicates are detected, and held out together. The search
    reads no clock, so ``random_state`` fixes the model on any machine.

    Parameters
    ----------
    class_weight : "balanced", dict or None, default="balanced"
        "balanced" gives classes equal total weight, None gives images equal weight, and a dict
        gives a factor for each class. It does not apply to several labels per image.
    augment : bool, default=True
        Whether to train on augmented views too, which makes the model robust to blur, JPEG
        compression and lighting. Validation selects among these changes, color changes and
        rotations.
    max_memory : float, default=None
        The bytes for the search and the training. None is 60% of the available memory.
    image_shape : tuple of int, default=None
        The (h, w) or (h, w, c) of one image, for input with one flattened image in each row.
    channel_axis : int, default=-1
        The axis of the channels: 1 for channels-first images.
    random_state : int, RandomState or None, default=0
        The seed of the search and the model.
    n_threads : int, default=None
        The number of threads. None is OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    model_ : PCANetClassifier, MultiLabelClassifier or Pipeline
        The fitted classifier, after a ``PrepareImages`` step if it resizes.
    chosen_ : str
        A description of the selected features.
    validation_ : dict
        The held-out accuracy, its standard error, the balanced accuracy, and both accuracies for
        always predicting the largest class. With several labels, each one's average precision.
    search_ : list of dict
        The loss of each candidate in each round, the best first.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import AutoClassifier
    >>> digits = load_digits()
    >>> model = AutoClassifier().fit(digits.images[:200], digits.target[:200])
    >>> model.validation_score_ > 0.9
    True
    >>> model.predict_proba(digits.images[200:205]).shape
    (5, 10)
    """

    _saved_name = "AutoClassifier"

    def __init__(
        self,
        *,
        class_weight: ClassWeight = "balanced",
        augment: bool = True,
        max_memory: float | None = None,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = 0,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.class_weight = class_weight
        self.augment = augment
        self.max_memory = max_memory
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(
        self,
        X: Images,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Select and train a classifier, and estimate its accuracy.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The training images.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The labels: numbers or text. An indicator matrix, or several columns of classes, gives
            a ``MultiLabelClassifier``.
        groups : array-like of shape (n_samples,), default=None
            Images with the same value, such as a patient ID, are held out together.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each image.

        Returns
        -------
        self
            The fitted estimator.
        """
        images = self._start_fit(X)
        if has_several_columns(y):
            check_choice("with several labels, class_weight", self.class_weight, ("balanced", None))
            targets = Targets.for_label_columns(y, len(images), sample_weight, groups)
            return self._fit(images, targets)
        targets = Targets.for_classification(
            y, len(images), sample_weight, self.class_weight, groups
        )
        return self._fit(images, targets)

    @property
    def classes_(self) -> Any:
        """The sorted class labels, or with several labels those of ``MultiLabelClassifier``."""
        self._check_is_fitted()
        return self.model_.classes_

    def predict_proba(self, X: Images) -> Any:
        """Estimate the class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The images.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The float64 probabilities, in the order of ``classes_``. Several columns of classes
            give a list of such arrays.
        """
        return self._get_configured_model().predict_proba(X)

    @available_if(_has_neighbor_head)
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
        model = self._get_configured_model()
        *preprocessing, classifier = get_steps(model)
        classifier.enrol(apply_steps(preprocessing, X), y)
        self.model_ = configure_model(model, n_threads=None, verbose=False)
        return self

    @available_if(_has_neighbor_head)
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
        *preprocessing, classifier = get_steps(self._get_configured_model())
        distances, indices = classifier.kneighbors(apply_steps(preprocessing, X), n_neighbors)
        return distances, indices

    def _make_model(
        self, candidate: Candidate, alpha: float | None, targets: Targets
    ) -> FeatureModel:
        features, memory = candidate.make_features(), MemoryLimits.from_max_memory(self.max_memory)
        if targets.encoding:
            alpha = _reuse_alpha(alpha, targets)
            return MultiLabelClassifier(features, alpha=alpha, augment=self.augment)
        uses_gram = prefers_gram_matrix(len(targets), targets.n_outputs, memory)
        if uses_gram and (len(targets) <= _MAX_SPARSE_GRAM_SAMPLES or not candidate.hashes):
            head = GramRidgeClassifier(_reuse_alpha(alpha, targets))
            return PCANetClassifier(features, head, augment=self.augment)
        C = None if alpha is None else min(convert_alpha_to_c(alpha), _MAX_C)
        return PCANetClassifier(features, C=C, augment=self.augment)

    def _select_by_rule(
        self, default: Candidate, images: ImageBatches, typical_size: Pair, targets: Targets
    ) -> Selection:
        """Give a gallery a nearest-neighbor head: on PCANet features if it is aligned."""
        selection = super()._select_by_rule(default, images, typical_size, targets)
        is_gallery = len(targets) <= _MAX_GALLERY_IMAGES_PER_CLASS * len(targets.classes)
        if not (is_gallery and targets.weights.all()):
            return selection
        is_large = math.prod(typical_size) >= _MIN_FACE_SIDE**2
        if is_large and (alignment := measure_alignment(images)) >= _LOOSE_ALIGNMENT:
            is_close = alignment >= _CLOSE_ALIGNMENT
            block_name, block_size = ("small", SMALL_BLOCKS) if is_close else ("thin", THIN_BLOCKS)
            description = f"hashes in {block_name} blocks, with the nearest neighbor"
            model = make_face_classifier(block_size)
            return Selection(description, model, limit_face_size(typical_size))
        model = PCANetClassifier(default.make_features(), WhitenedCosineNeighbors())
        description = f"{selection.description}, with the nearest neighbor"
        return Selection(description, model, selection.size)


class AutoRegressor(RegressorMixin, AutoEstimator):
    """Selects features for ridge regression by validation, as ``AutoClassifier`` does for classes.

    Parameters
    ----------
    augment : bool, default=True
        Whether to train on augmented views too, which makes the model robust to blur, JPEG
        compression and lighting. Validation selects among these changes, color changes and
        rotations.
    max_memory : float, default=None
        The bytes for the search and the training. None is 60% of the available memory.
    image_shape : tuple of int, default=None
        The (h, w) or (h, w, c) of one image, for input with one flattened image in each row.
    channel_axis : int, default=-1
        The axis of the channels: 1 for channels-first images.
    random_state : int, RandomState or None, default=0
        The seed of the search and the model.
    n_threads : int, default=None
        The number of threads. None is OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    model_ : PCANetRegressor or Pipeline
        The fitted regressor, after a ``PrepareImages`` step if it resizes.
    chosen_ : str
        A description of the selected features.
    validation_ : dict
        The held-out R^2 and RMSE, and the RMSE of always predicting the mean.
    search_ : list of dict
        The loss of each candidate in each round, the best first.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import AutoRegressor
    >>> images = load_digits().images[:200]
    >>> AutoRegressor().fit(images, images.mean(axis=(1, 2))).validation_score_ > 0.9
    True
    """

    _saved_name = "AutoRegressor"

    def __init__(
        self,
        *,
        augment: bool = True,
        max_memory: float | None = None,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = 0,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.augment = augment
        self.max_memory = max_memory
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(
        self,
        X: Images,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Select and train a regressor, and estimate its error.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The training images.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The regression targets.
        groups : array-like of shape (n_samples,), default=None
            Images with the same value, such as a patient ID, are held out together.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each image.

        Returns
        -------
        self
            The fitted estimator.
        """
        images = self._start_fit(X)
        return self._fit(images, Targets.for_regression(y, len(images), sample_weight, groups))

    def _make_model(
        self, candidate: Candidate, alpha: float | None, targets: Targets
    ) -> PCANetRegressor:
        alpha = _reuse_alpha(alpha, targets)
        return PCANetRegressor(candidate.make_features(), alpha=alpha, augment=self.augment)
