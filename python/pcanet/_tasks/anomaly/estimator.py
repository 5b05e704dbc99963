"""The estimator that learns normal images, and scores how far others deviate from them."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from ..._base.estimator import ThreadedImageEstimator, get_input_layout
from ..._base.groups import encode_groups
from ..._base.training import make_generator
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._images.streams import iter_chunks
from ..._runtime.arrays import as_real_array
from ..._runtime.checks import (
    check_choice,
    check_fraction,
    check_integer,
    check_positive,
)
from ..._runtime.types import Array, Seed
from .metrics import compute_image_metrics
from .model import AnomalyModel
from .training import AnomalyConfig, train_model

MODES = ("aligned", "rotating", "texture")
_MAX_SIDE = 1024
_MIN_THRESHOLD = 0.1  # for identical training images, which score 0


class AnomalyDetector(OutlierMixin, ThreadedImageEstimator):
    """Learns from normal images alone, and finds and locates defects in others.

    An image is resized, corrected for its exposure, and registered to the normal images. Each cell
    of its feature grids is then compared with a Gaussian of the normal cells at that position.

    Parameters
    ----------
    false_positive_rate : float, default=0.02
        The fraction of normal images that may be called anomalous. The threshold is calibrated on
        held-out normal images, which must number at least ``1 / false_positive_rate - 1``.
    mode : {"auto", "aligned", "rotating", "texture"}, default="auto"
        Whether images are registered by a shift, by a rotation and a shift, or not at all. "auto"
        selects from the normal images.
    max_side : int, default=256
        The working resolution, at most 1,024. An image with more pixels than a square of this side
        is downscaled to that area. The model's size and its time grow with the area.
    tile : bool, default=False
        Whether to process images of any size at their own resolution, in tiles. All positions then
        share one Gaussian, which suits textures.
    roi : array-like of shape (h, w), default=None
        The region of interest. Only pixels where it is nonzero are scored. It is stretched to the
        image, unless `tile` is set.
    image_shape : tuple of int, default=None
        The (h, w) or (h, w, c) of one image, for input with one flattened image in each row.
    channel_axis : int, default=-1
        The axis of the channels: 1 for channels-first images.
    random_state : int, RandomState or None, default=0
        Seeds the sample of the images, the folds and the augmented views.
    n_threads : int, default=None
        The number of threads. None is OpenMP's default. The result does not depend on it.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    mode_ : str
        The mode that is used.
    threshold_ : float
        The anomaly score above which an image is anomalous. Most normal images score under 1.
    false_positive_rate_ : float
        The expected rate that the calibration can promise: `false_positive_rate`, or more if there
        were too few images.
    validation_ : dict
        The numbers of normal images and of their groups, and with labeled defects, the AUROC and
        the recall.

    Examples
    --------
    >>> import numpy as np
    >>> from pcanet import AnomalyDetector
    >>> images = np.random.default_rng(0).normal(128, 5, (22, 32, 32))
    >>> images[-1, 8:12, 20:24] = 200
    >>> detector = AnomalyDetector(false_positive_rate=0.05).fit(images[:20])
    >>> detector.predict(images[20:]).tolist()
    [1, -1]
    >>> detector.predict_anomaly_map(images[20:]).shape
    (2, 32, 32)
    """

    _saved_name = "AnomalyDetector"
    _saved_attributes = (
        "detector_", "input_", "mode_", "threshold_", "false_positive_rate_", "validation_"
    )  # fmt: skip

    def __init__(
        self,
        false_positive_rate: float = 0.02,
        *,
        mode: str = "auto",
        max_side: int = 256,
        tile: bool = False,
        roi: ArrayLike | None = None,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = 0,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.false_positive_rate = false_positive_rate
        self.mode = mode
        self.max_side = max_side
        self.tile = tile
        self.roi = roi
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Images, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Learn the normal images, and calibrate the threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images or ImageSource
            The training images.
        y : array-like of shape (n_samples,), default=None
            1 for a normal image and -1 for a defective one. Defects only serve to estimate the
            recall. With None, or one label for all, all are normal.
        groups : array-like of shape (n_samples,), default=None
            Images with the same value, such as photographs of one part, are held out together, as
            near-duplicates always are.

        Returns
        -------
        self
            The fitted estimator.

        Warns
        -----
        UserWarning
            If there are too few images for `false_positive_rate`.
        """
        self._mark_unfitted()
        config = self._make_config()
        images = ImageBatches.for_training(X, self._input_layout, any_size=True)
        is_normal, group_ids = parse_normal_mask(y, len(images)), encode_groups(groups, len(images))
        if not is_normal.any():
            raise ValueError(
                "y marks every image as defective (-1), but training needs normal ones"
            )
        normal_images = images.select(np.flatnonzero(is_normal))
        rng = make_generator(self.random_state)
        result = train_model(
            replace(normal_images, verbose=images.verbose), group_ids[is_normal], config, rng
        )

        # A new normal image exceeds the k-th largest of n held-out scores with probability k/(n+1).
        rank = max(1, math.floor(config.false_positive_rate * (len(result.scores) + 1) + 1e-9))
        self.threshold_ = max(float(np.sort(result.scores)[-rank]), _MIN_THRESHOLD)
        self.false_positive_rate_ = max(config.false_positive_rate, 1 / (result.group_count + 1))
        self.mode_, self.input_ = result.mode, images.schema
        self.validation_: dict[str, float] = {
            "images": len(result.scores),
            "groups": result.group_count,
        }
        if not is_normal.all():
            defects = images.select(np.flatnonzero(~is_normal))
            scores = np.array([score for score, _ in _iter_results(result.model, defects, False)])
            metrics = compute_image_metrics(result.scores, scores, self.threshold_)
            self.validation_ |= {
                "defects": len(scores),
                "image_auroc": metrics["image_auroc"],
                "recall": metrics["recall"],
            }
        self.detector_: AnomalyModel = result.model
        if self.false_positive_rate_ > config.false_positive_rate:
            message = (
                f"{result.group_count} distinct normal images can promise a false-positive rate of "
                f"{self.false_positive_rate_:.2%}, but not {config.false_positive_rate:.2%}, which "
                f"needs {math.ceil(1 / config.false_positive_rate) - 1} images"
            )
            warnings.warn(message, stacklevel=2)
        return self

    @property
    def offset_(self) -> float:
        """The negated `threshold_`, which `decision_function` subtracts from `score_samples`."""
        self._check_is_fitted()
        return -self.threshold_

    def score_samples(self, X: Images) -> Array:
        """Compute the negated anomaly score of each image.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images, ImageSource or iterable
            The images.

        Returns
        -------
        ndarray of shape (n_samples,)
            The float64 scores. Lower is more anomalous, as in scikit-learn.
        """
        return -np.array([score for score, _ in iter_anomalies(self, X, with_maps=False)])

    def decision_function(self, X: Images) -> Array:
        """Compute each image's margin to the threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images, ImageSource or iterable
            The images.

        Returns
        -------
        ndarray of shape (n_samples,)
            The float64 margins, which are negative for anomalous images.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Images) -> Array:
        """Decide whether each image is normal.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images, ImageSource or iterable
            The images.

        Returns
        -------
        ndarray of shape (n_samples,)
            1 for a normal image, and -1 for an anomalous one.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def predict_anomaly_map(self, X: Images) -> Array | list[Array]:
        """Compute the anomaly score of each pixel.

        Parameters
        ----------
        X : array-like of shape (n_samples, h, w[, c]), list of images, ImageSource or iterable
            The images.

        Returns
        -------
        ndarray of shape (n_samples, h, w), or list of ndarray if the images differ in size
            The float32 scores, on the scale of `threshold_`. Higher is more anomalous, and pixels
            that are not scored are 0.
        """
        maps = [anomaly_map for _, anomaly_map in iter_anomalies(self, X, with_maps=True)]
        return np.stack(maps) if len({x.shape for x in maps}) == 1 else maps

    def _make_config(self) -> AnomalyConfig:
        rate = check_positive("false_positive_rate", self.false_positive_rate)
        check_fraction("false_positive_rate", rate)
        mode = check_choice("mode", self.mode, ("auto", *MODES))
        max_side = check_integer("max_side", self.max_side, 32, _MAX_SIDE)
        if check_choice("tile", self.tile, (True, False)) and mode not in ("auto", "texture"):
            raise ValueError(
                f"tile=True is for textures; for mode={mode!r}, raise max_side instead"
            )
        roi = None if self.roi is None else (as_real_array("roi", self.roi) != 0).astype(np.float32)
        if roi is not None and (roi.ndim != 2 or not roi.any()):
            raise ValueError(
                f"roi must be an (h, w) mask with a nonzero pixel, but it has shape {roi.shape} "
                f"and {int(roi.sum())} such pixels"
            )
        return AnomalyConfig(rate, mode, None if self.tile else max_side, roi)

    def _check_state(self) -> None:
        self.detector_.validate_state(self.input_.shape[2])
        check_positive("threshold_", self.threshold_)
        check_choice("mode_", self.mode_, MODES)


def iter_anomalies(
    detector: AnomalyDetector, X: Images, with_maps: bool
) -> Iterator[tuple[float, Array]]:
    """Yield the anomaly score of each image, and its map, which is empty unless `with_maps`."""
    detector._check_is_fitted()  # noqa: SLF001
    layout = get_input_layout(detector)
    for chunk in iter_chunks(X, layout, detector.input_.shape):
        images = ImageBatches.for_model(chunk, layout, detector.input_)
        yield from _iter_results(detector.detector_, images, with_maps)


def _iter_results(
    model: AnomalyModel, images: ImageBatches, with_maps: bool
) -> Iterator[tuple[float, Array]]:
    def score_image(index: int, image: Array) -> tuple[float, Array]:
        model.check_size(image.shape[:2], images.source.name(index))
        return model.score_image(image, images.n_threads, with_maps)

    arguments = itertools.count(), itertools.chain.from_iterable(images)
    if model.encoder.size is None or min(images.n_threads, len(images)) == 1:
        yield from map(score_image, *arguments, strict=False)
        return
    with ThreadPoolExecutor(images.n_threads) as executor:
        yield from executor.map(score_image, *arguments, buffersize=2 * images.n_threads)


def parse_normal_mask(y: ArrayLike | None, n_samples: int) -> Array:
    """Return the mask of the normal images."""
    labels = np.ones(n_samples) if y is None else np.asarray(y)
    if labels.shape == (n_samples,) and len(np.unique(labels)) == 1:
        return np.full(n_samples, labels[0] != -1)
    if (
        labels.shape != (n_samples,)
        or labels.dtype.kind not in "if"
        or not np.isin(labels, (1, -1)).all()
    ):
        raise ValueError(
            f"y must hold 1 (normal) or -1 (defective) for each of the {n_samples} images; omit it "
            "if all are normal"
        )
    return np.asarray(labels == 1)
