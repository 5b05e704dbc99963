"""PixelClassifier: a class for every pixel of a scene, learned from sparse or dense labels."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.metaestimators import available_if

from ..._base.estimator import (
    Classifier,
    Estimator,
    get_run_options,
    inherit_run_options,
    with_run_options,
)
from ..._base.targets import Targets
from ..._base.training import make_generator
from ..._features.moments.config import MomentNetConfig
from ..._features.pixels import PixelFeatures
from ..._images.intensity import IntensityStats
from ..._images.scenes import Color, as_scenes, is_scene_list
from ..._rasters.bands import BandSchema
from ..._rasters.label_values import IgnoreIndex, ResolvedLabels, resolve_labels
from ..._rasters.labels import MAX_CLASS_ID, MAX_CLASSES
from ..._runtime.checks import as_list, check_choice, check_integer
from ..._runtime.memory import allocate_array
from ..._runtime.state_validation import validate_classes, validate_float_array, validate_state
from ..._runtime.threads import resolve_thread_count
from ..._runtime.types import Array, Seed, Shape
from .head import fit_linear_head
from .inputs import Scenes, pair_labels, prepare_training_scenes
from .label_checks import check_default_ignore_index, count_class_pixels, require_two_classes
from .mapper import Mapper
from .penalty import build_penalty_matrix
from .prediction import compute_confusion, create_mapper
from .sampling import assign_validation_groups, sample_labeled_pixels
from .training import LabeledFeatures, extract_labeled_features, sample_windows
from .validation import summarize_validation

_MAX_STAGES = 6
_MEMORY_HINT = "pass a part of the image, or write the map with pcanet.maps.write_map"


def _has_probabilities(model: PixelClassifier) -> bool:
    head = getattr(model, "classifier_", model.classifier)
    return head is None or hasattr(head, "predict_proba")


class PixelClassifier(Classifier, Estimator):
    """Classify every pixel by its bands and by the activations of MomentNet stages around it.

    An image is an (h, w) or (h, w, c) array of any size, or a scene from `pcanet.maps.open_scene`.
    Given a list of images, each method returns a list. A pixel that is masked or not finite in any
    band is no-data: its class is `nodata_`, and its probabilities and features are NaN.

    Parameters
    ----------
    classifier : scikit-learn classifier, default=None
        The head on the features that `transform` returns. None is a logistic regression that is
        applied without storing the features, which is much faster.
    n_filters : sequence of int, default=(15, 15, 15, 15)
        The filter count of each stage. Each further stage doubles the receptive field.
    patch_size : int or sequence of int, default=None
        The filter size of each stage, as in `MomentNet`.
    class_shares : {"scene", "marks"}, default="scene"
        The class priors of the default head. "scene" estimates them in the training images, and
        then favors rare classes, for a higher kappa and IoU. "marks" keeps the labels' class
        frequencies.
    ignore_index : int, str or None, default="auto"
        The label value, or the color such as "white", of unlabeled pixels. None makes every value
        a class. "auto" is 0, unless the labels declare no-data or transparency, or are a 0/255
        mask; it raises a ValueError where that is ambiguous. Masked and NaN labels are always
        unlabeled.
    tile_size : int, default=None
        The side of the tiles. None chooses it by the bands and the classes. It affects time and
        memory, never the result.
    random_state : int, RandomState or None, default=0
        The seed for sampling pixels and for the filters.
    n_threads : int, default=None
        The number of threads. None uses all cores.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), dtype uint8 or uint16
        The class IDs, as in the labels.
    nodata_ : int
        The value of no-data pixels in a map: 0, or the highest unused value if 0 is a class.
    class_names_ : dict of int to str
        The names of the classes that have one in the labels.
    colours_ : dict of int to (red, green, blue)
        The colors of the classes that have one in the labels.
    validation_ : dict
        The accuracy, the balanced accuracy, kappa, the pixel count and "better_than_chance", on
        held-out regions.
    validation_score_ : float
        That accuracy, or NaN if the labels have too few regions to hold any out.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet import PixelClassifier
    >>> image = np.random.default_rng(0).normal(size=(40, 60))
    >>> image[:, 30:] += 5
    >>> labels = np.zeros(image.shape, int)
    >>> labels[::8, 5:25], labels[::8, 35:55] = 1, 2
    >>> model = PixelClassifier(n_filters=(4,)).fit(image, labels)
    >>> model.predict(image)[20, [10, 50]].tolist()
    [1, 2]
    """

    _saved_name = "PixelClassifier"
    _saved_attributes = (
        "classes_", "features_", "classifier_", "coef_", "intercept_", "levels_", "colours_",
        "validation_", "band_schema_", "class_names_",
    )  # fmt: skip

    coef_: Any
    intercept_: Any  # both are None if `classifier` is given
    levels_: IntensityStats | None
    band_schema_: BandSchema | None  # None in a model of format version 2

    def __init__(
        self,
        classifier: BaseEstimator | None = None,
        *,
        n_filters: Sequence[int] = (15, 15, 15, 15),
        patch_size: int | Sequence[int] | None = None,
        class_shares: str = "scene",
        ignore_index: IgnoreIndex = "auto",
        tile_size: int | None = None,
        random_state: Seed = 0,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.classifier = classifier
        self.n_filters = n_filters
        self.patch_size = patch_size
        self.class_shares = class_shares
        self.ignore_index = ignore_index
        self.tile_size = tile_size
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Scenes, y: Scenes) -> Self:
        """Learn the features and the head from the labeled pixels.

        Parameters
        ----------
        X : array of shape (h, w) or (h, w, c), Scene, or list of these
            The training images.
        y : array of shape (h, w), Scene, or list of these
            The class IDs of each image, from 0 to 65535; see `ignore_index`.

        Returns
        -------
        PixelClassifier
            The fitted estimator.
        """
        self._mark_unfitted()
        check_choice("class_shares", self.class_shares, ("scene", "marks"))
        input_scenes, input_layers = pair_labels(X, y)
        labels = resolve_labels(input_layers, self.ignore_index)
        scenes, self.band_schema_, self.levels_ = prepare_training_scenes(input_scenes)
        config, rng = self._resolve_config(scenes[0].scene.shape), make_generator(self.random_state)
        n_threads = resolve_thread_count(self.n_threads)

        samples = sample_labeled_pixels(labels.layers, rng)
        require_two_classes(samples["label"], labels)
        windows = sample_windows(samples, scenes, labels.layers, rng)
        check_default_ignore_index(labels, windows)
        batches = [window.batch for window in windows]
        features = PixelFeatures.fit(config, batches, rng, n_threads)
        training_data = extract_labeled_features(samples, scenes, features, rng, n_threads)
        class_ids = training_data.samples["label"]
        names = {key: name for layer in labels.layers for key, name in layer.class_names.items()}
        _warn_of_missing_classes(class_ids, labels, names)
        require_two_classes(class_ids, labels)
        class_ids = class_ids.astype(np.min_scalar_type(class_ids.max()))
        self.features_ = features.fit_standardization(
            np.concatenate([training_data.features, training_data.random_features])
        )
        groups = assign_validation_groups(training_data.samples, labels.layers)
        targets = Targets.for_classification(class_ids, len(class_ids), groups=groups)
        if self.classifier is None:
            held_out, predictions = self._fit_fused_head(training_data, batches, targets, rng)
        else:
            held_out, predictions = self._fit_custom_head(training_data, targets, rng)

        self.validation_ = summarize_validation(class_ids[held_out], predictions, groups[held_out])
        colors = {key: rgb for layer in labels.layers for key, rgb in layer.colours.items()}
        classes = targets.classes.tolist()
        self.colours_: dict[int, Color] = {key: colors[key] for key in classes if key in colors}
        self.class_names_: dict[int, str] = {key: names[key] for key in classes if key in names}
        self.classes_ = targets.classes
        return self

    def _fit_fused_head(
        self,
        training_data: LabeledFeatures,
        batches: list[Array],
        targets: Targets,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Fit the default head. Return the held-out sample indices and their predictions."""
        features, n_threads = self.features_, resolve_thread_count(self.n_threads)
        positions = np.column_stack(
            [training_data.samples["scene"], training_data.samples["position"]]
        )
        penalty_matrix = build_penalty_matrix(features, batches, positions, targets.y, rng)
        X, scene_features = features.standardize(training_data.features), None
        if self.class_shares == "scene":
            scene_features = features.standardize(training_data.random_features)
        head = fit_linear_head(X, targets, penalty_matrix, scene_features, rng, n_threads)
        self.classifier_, self.coef_, self.intercept_ = None, head.coef, head.intercept
        return head.held_out_indices, targets.classes[head.held_out_predictions]

    def _fit_custom_head(
        self, training_data: LabeledFeatures, targets: Targets, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Fit `classifier`. Return the held-out sample indices and their predictions."""
        X, y = self.features_.standardize(training_data.features), targets.classes[targets.y]
        classifier = clone(self.classifier)
        if getattr(classifier, "random_state", 0) is None:
            classifier.set_params(random_state=self.random_state)
        run_options, classifier = get_run_options(classifier), inherit_run_options(classifier, self)
        held_out = targets.draw_holdout_indices(len(targets), rng)
        predictions = y[held_out]
        if len(held_out):
            holdout_model = clone(classifier).fit(
                np.delete(X, held_out, axis=0), np.delete(y, held_out)
            )
            predictions = holdout_model.predict(X[held_out])
        self.classifier_ = with_run_options(classifier.fit(X, y), *run_options)
        self.coef_, self.intercept_ = None, None
        return held_out, predictions

    def predict(self, X: Scenes) -> Array | list[Array]:
        """Predict the class of each pixel.

        Parameters
        ----------
        X : array of shape (h, w) or (h, w, c), Scene, or list of these
            The images.

        Returns
        -------
        ndarray of shape (h, w), or list of these
            The class IDs, with the dtype of `classes_`.
        """

        def predict_labels(mapper: Mapper, size: Sequence[int]) -> Array:
            labels = allocate_array((*size,), self.classes_.dtype, _MEMORY_HINT)
            for tile in mapper.map_tiles():
                labels[tile.window] = tile.labels
            return labels

        return self._map_scenes(X, predict_labels)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Scenes) -> Array | list[Array]:
        """Predict the class probabilities of each pixel.

        Parameters
        ----------
        X : array of shape (h, w) or (h, w, c), Scene, or list of these
            The images.

        Returns
        -------
        ndarray of shape (h, w, n_classes), dtype float32, or list of these
            The probabilities, in the order of `classes_`.
        """

        def predict_probabilities(mapper: Mapper, size: Sequence[int]) -> Array:
            probabilities = allocate_array((len(self.classes_), *size), np.float32, _MEMORY_HINT)
            for tile in mapper.map_tiles(with_probabilities=True):
                probabilities[:, *tile.window] = tile.probabilities
            return np.moveaxis(probabilities, 0, -1)

        return self._map_scenes(X, predict_probabilities)

    def transform(self, X: Scenes) -> Array | list[Array]:
        """Compute the features of each pixel.

        Parameters
        ----------
        X : array of shape (h, w) or (h, w, c), Scene, or list of these
            The images.

        Returns
        -------
        ndarray of shape (h, w, n_features_out), dtype float32, or list of these
            The features, centered and scaled on the training images.
        """

        def compute_features(mapper: Mapper, size: Sequence[int]) -> Array:
            output = allocate_array(
                (*size, self.n_features_out_), np.float32, "pass a part of the image"
            )
            for tile in mapper.read_tiles():
                target, features = output[tile.window], mapper.tiler.compute_features(tile)
                if (is_missing := tile.nodata_mask) is None:
                    target[:] = features.reshape(target.shape)
                else:
                    target[is_missing], target[~is_missing] = np.nan, features
            return output

        return self._map_scenes(X, compute_features, stores_features=True)

    def fit_transform(self, X: Scenes, y: Scenes) -> Array | list[Array]:
        """Fit on the labeled pixels, and compute the features of every pixel.

        Parameters
        ----------
        X : array of shape (h, w) or (h, w, c), Scene, or list of these
            The training images.
        y : array of shape (h, w), Scene, or list of these
            The class IDs of each image, as in `fit`.

        Returns
        -------
        float32 ndarray of shape (h, w, n_features_out), or list of these
            The result of ``transform(X)``.
        """
        return self.fit(X, y).transform(X)

    def score(self, X: Scenes, y: Scenes) -> float:  # type: ignore[override]
        """Compute the accuracy on the labeled pixels that have data.

        Parameters
        ----------
        X, y : arrays, scenes, or lists of these
            The images and their labels, as for `fit`.

        Returns
        -------
        float
            The fraction of those pixels whose class is predicted.
        """
        counts = compute_confusion(self, X, y).counts
        return float(counts.trace() / counts.sum())

    @property
    def n_features_out_(self) -> int:
        self._check_is_fitted()
        return self.features_.n_columns

    @property
    def nodata_(self) -> int:
        classes = set(self.classes_.tolist())
        max_value = int(np.iinfo(self.classes_.dtype).max)
        return next(
            v for v in (0, *range(max_value, max_value - MAX_CLASSES, -1)) if v not in classes
        )

    @property
    def validation_score_(self) -> float:
        return float(self.validation_["accuracy"])

    def _check_state(self) -> None:
        classes, features, schema = self.classes_, self.features_, self.band_schema_
        validate_classes(classes)
        validate_state(classes.dtype.kind == "u" and max(classes) <= MAX_CLASS_ID, "classes_")
        validate_state(len(classes) <= MAX_CLASSES, "classes_")
        validate_state(isinstance(self.levels_, IntensityStats | None), "levels_")
        validate_state(all(len(bytes(rgb)) == 3 for rgb in self.colours_.values()), "colours_")
        validate_state(set(self.class_names_) <= set(classes.tolist()), "class_names_")
        validate_state(all(isinstance(x, str) for x in self.class_names_.values()), "class_names_")
        features.check_state(_MAX_STAGES)
        band_count = len(features.stages.bands.offsets)
        validate_state(schema is None or schema.is_consistent(band_count), "band_schema_")
        if self.classifier_ is None:
            validate_float_array("coef_", self.coef_, len(classes), features.n_columns)
            validate_float_array("intercept_", self.intercept_, len(classes))
        else:
            validate_state(np.array_equal(self.classifier_.classes_, classes), "classes_")
            validate_state(self.classifier_.n_features_in_ == features.n_columns, "classifier_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _resolve_config(self, shape: Shape) -> MomentNetConfig:
        filter_counts = as_list(self.n_filters)
        check_integer("the number of stages", len(filter_counts), maximum=_MAX_STAGES)
        return MomentNetConfig.from_parameters(
            shape,
            n_filters=filter_counts,
            patch_size=self.patch_size,
            cells=1,
            scales=1,
            pooling="mean",
            pool_size=3,
            symmetry=None,
        )

    def _map_scenes(
        self,
        X: Scenes,
        compute: Callable[[Mapper, Sequence[int]], Array],
        stores_features: bool = False,
    ) -> Array | list[Array]:
        results = [
            compute(create_mapper(self, scene, stores_features), scene.shape[:2])
            for scene in as_scenes(X, "image")
        ]
        return results if is_scene_list(X) else results[0]


def _warn_of_missing_classes(
    class_ids: Array, labels: ResolvedLabels, names: dict[int, str]
) -> None:
    if missing_classes := sorted(count_class_pixels(labels.layers).keys() - class_ids.tolist()):
        warnings.warn(
            f"the classes {[names.get(key, key) for key in missing_classes]} are left out, "
            "since all their labels lie outside the scene or on pixels that are no-data in some "
            "band",
            stacklevel=3,
        )
