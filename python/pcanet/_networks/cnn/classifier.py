"""A small CNN with a choice of pooling, trained in the C++ core."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, softmax

from ..._base.adam import Adam
from ..._base.estimator import Classifier, ThreadedImageEstimator, Transformer, make_feature_names
from ..._base.labels import encode_labels
from ..._base.training import (
    EpochLoop,
    make_generator,
    resolve_epoch_count,
    split_validation_set,
)
from ..._images.batches import ImageBatches
from ..._images.inputs import Images
from ..._images.streams import map_chunks
from ..._runtime.arrays import split_range
from ..._runtime.checks import check_choice, check_fraction, check_integer, check_positive
from ..._runtime.native import core
from ..._runtime.state_validation import validate_classes, validate_float_array, validate_state
from ..._runtime.types import Array, Seed
from ...ops import build_native_pooling
from .layers import parse_layers
from .network import Architecture, NativeNetwork
from .training import CNNTrainer

_DEFAULT_LEARNING_RATES = {"adam": 5e-3, "sgd": 0.5}


class CNNClassifier(Classifier, Transformer, ThreadedImageEstimator):
    """A small convolutional neural network with spectral-norm or conventional pooling.

    Each input channel is standardized with statistics of the training images.

    Parameters
    ----------
    layers : str, default="6C5-2S-12C5-2S-200F"
        The hidden layers: "6C5" is a convolution with six 5x5 kernels and a ReLU, "2S" is 2x2
        pooling, and "200F" is a dense layer of 200 units. The output layer is appended.
    pooling : {"spectral", "max", "mean", "lp", "stochastic"}, default="spectral"
        The pooling method, as in `pcanet.ops.pool2d`.
    p : float, default=2
        The exponent of "lp" pooling.
    pooling_rule : {"exact", "copy"}, default="exact"
        The gradient of pooling. "copy" passes a window's gradient unchanged to each of its
        elements, as the paper does.
    padding : {"valid", "same"}, default="valid"
        The padding of the convolutions.
    epochs : int, default=None
        The number of epochs. None is 15, or on a small data set enough for 500 steps, up to 150.
    batch_size : int, default=64
        The number of images in a mini-batch.
    activation : {"relu", "sigmoid"}, default="relu"
        The activation function of the hidden dense layers.
    loss : {"cross_entropy", "squared_error"}, default="cross_entropy"
        The cross-entropy of a softmax, or the squared error of sigmoid outputs.
    label_smoothing : float, default=0.1
        The fraction of each target that is distributed uniformly over the classes.
    optimizer : {"adam", "sgd"}, default="adam"
        Adam on a one-cycle schedule, or SGD with a constant learning rate.
    learning_rate : float, default=None
        The peak learning rate. None is 0.005 for Adam and 0.5 for SGD.
    weight_decay : float, default=0.05
        The decoupled weight decay of Adam, in [0, 1).
    validation_fraction : float, default=None
        The fraction of each class to hold out. None is 0.1 with `early_stopping` and 0 otherwise.
    early_stopping : bool, default=False
        Whether to stop when the validation accuracy stops improving, and restore the best weights.
    patience : int, default=5
        The number of epochs without improvement after which early stopping ends training.
    image_shape : tuple of int, default=None
        The (height, width) or (height, width, n_channels) of images that are passed flattened.
    channel_axis : {-1, 1, 3}, default=-1
        The channel axis of 4-D input: 1 for channels-first images.
    random_state : int or RandomState, default=None
        Seeds the initial weights, the validation split, the shuffling and stochastic pooling.
    n_threads : int, default=None
        The number of threads. None uses OpenMP's default.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    history_ : dict of str to list of float
        Per-epoch "loss" and "accuracy", and with a validation split "validation_loss" and
        "validation_accuracy".
    parameters_ : ndarray of shape (n_parameters,), dtype float32
        All weights and biases. `layer_weights` returns per-layer views.
    mean_ : ndarray of shape (n_channels,)
        The mean of each input channel.
    scale_ : ndarray of shape (n_channels,)
        The standard deviation of each input channel.
    image_shape_ : tuple of int
        The (height, width, n_channels) of the training images.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import CNNClassifier
    >>> digits = load_digits()
    >>> X, y = digits.images, digits.target
    >>> model = CNNClassifier("8C3-2S-32F", random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _saved_name = "CNNClassifier"
    _saved_attributes = ("parameters_", "input_", "classes_", "mean_", "scale_", "history_")

    def __init__(
        self,
        layers: str = "6C5-2S-12C5-2S-200F",
        pooling: str = "spectral",
        *,
        p: float = 2,
        pooling_rule: str = "exact",
        padding: str = "valid",
        epochs: int | None = None,
        batch_size: int = 64,
        activation: str = "relu",
        loss: str = "cross_entropy",
        label_smoothing: float = 0.1,
        optimizer: str = "adam",
        learning_rate: float | None = None,
        weight_decay: float = 0.05,
        validation_fraction: float | None = None,
        early_stopping: bool = False,
        patience: int = 5,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.layers = layers
        self.pooling = pooling
        self.p = p
        self.pooling_rule = pooling_rule
        self.padding = padding
        self.epochs = epochs
        self.batch_size = batch_size
        self.activation = activation
        self.loss = loss
        self.label_smoothing = label_smoothing
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.validation_fraction = validation_fraction
        self.early_stopping = early_stopping
        self.patience = patience
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Images, y: ArrayLike) -> Self:
        """Train the network from random weights.

        Parameters
        ----------
        X : images
            An array of shape (n_samples, height, width) or (n_samples, height, width, n_channels),
            a list of images, or an image source.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._mark_unfitted()
        images, rng = (
            ImageBatches.for_training(X, self._input_layout),
            make_generator(self.random_state),
        )
        self.classes_, labels = encode_labels(y, len(images))
        self.input_ = images.schema
        architecture = build_architecture(self)
        images = images.load_into_memory()
        train_indices, validation_indices = split_validation_set(
            labels, self.validation_fraction, self.early_stopping, rng
        )
        self.mean_, self.scale_ = images.select(train_indices).compute_channel_moments()
        network = NativeNetwork(architecture, images, self.mean_, self.scale_)
        parameters = architecture.initialize_parameters(rng)
        trainer = self._build_trainer(
            network, parameters, len(train_indices), images.n_threads, rng
        )

        train = partial(trainer.run_epoch, images, labels, train_indices)
        validation_set = images.select(validation_indices), labels[validation_indices]
        validate = None
        if len(validation_indices):
            validate = partial(network.compute_score, parameters, *validation_set)
        epochs = EpochLoop(trainer.n_epochs, self.early_stopping, self.patience, self.verbose)
        self.history_ = epochs.run("the CNN", parameters, train, validate)
        self.parameters_ = parameters
        return self

    def predict(self, X: Images) -> Array:
        """Predict the class of each image.

        Parameters
        ----------
        X : images
            An array of shape (n_samples, height, width) or (n_samples, height, width, n_channels),
            a list of images, or an image source.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels, with the dtype of `classes_`.
        """
        class_indices = self._compute_outputs(X, -1).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_proba(self, X: Images) -> Array:
        """Predict the class probabilities of each image.

        Parameters
        ----------
        X : images
            An array of shape (n_samples, height, width) or (n_samples, height, width, n_channels),
            a list of images, or an image source.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), dtype float64
            The probabilities, in the order of `classes_`. Sigmoid outputs are normalized to sum to
            1.
        """
        logits = self._compute_outputs(X, -1).astype(np.float64)
        if self.loss == "squared_error":
            logits = log_expit(logits)
        return np.asarray(softmax(logits, axis=1))

    def transform(self, X: Images) -> Array:
        """Compute the activations of the last hidden layer.

        Parameters
        ----------
        X : images
            An array of shape (n_samples, height, width) or (n_samples, height, width, n_channels),
            a list of images, or an image source.

        Returns
        -------
        ndarray of shape (n_samples, n_units), dtype float32
            The flattened activations.
        """
        hidden = self._compute_outputs(X, -2)
        return hidden.reshape(len(hidden), -1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the output features: "cnnclassifier0", "cnnclassifier1" and so on.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        ndarray of shape (n_features_out,), dtype object
            One name for each column of the output of `transform`.
        """
        self._check_is_fitted()
        return make_feature_names(
            "cnnclassifier", math.prod(build_architecture(self).layers[-2].shape)
        )

    def feature_maps(self, X: Images) -> list[Array]:
        """Compute the output of each layer in `layers`.

        Parameters
        ----------
        X : images
            An array of shape (n_samples, height, width) or (n_samples, height, width, n_channels),
            a list of images, or an image source.

        Returns
        -------
        list of ndarray, dtype float32
            One array per layer, of shape (n_samples, n_maps, height, width), or (n_samples,
            n_units) for a dense layer.
        """
        self._check_is_fitted()
        return [
            self._compute_outputs(X, layer_index)
            for layer_index in range(len(build_architecture(self).layers) - 1)
        ]

    def layer_weights(self) -> list[tuple[Array, Array]]:
        """Return the weights and the biases of each convolutional or dense layer.

        Returns
        -------
        list of (ndarray, ndarray), dtype float32
            Views of `parameters_`. The weights have shape (n_maps, n_channels, size, size) or
            (n_units, n_inputs), and the biases (n_maps,) or (n_units,).
        """
        self._check_is_fitted()
        return build_architecture(self).get_layer_views(self.parameters_)

    def _check_state(self) -> None:
        validate_classes(self.classes_)
        n_parameters = build_architecture(self).n_parameters
        validate_float_array("parameters_", self.parameters_, n_parameters, dtype=np.float32)
        validate_float_array("mean_", self.mean_, self.input_.shape[2])
        validate_float_array("scale_", self.scale_, self.input_.shape[2])
        validate_state(self.scale_.all(), "scale_")

    def _build_trainer(
        self,
        network: NativeNetwork,
        parameters: Array,
        n_images: int,
        n_threads: int,
        rng: np.random.Generator,
    ) -> CNNTrainer:
        batches = split_range(n_images, check_integer("batch_size", self.batch_size))
        optimizer = check_choice("optimizer", self.optimizer, _DEFAULT_LEARNING_RATES)
        learning_rate = (
            _DEFAULT_LEARNING_RATES[optimizer] if self.learning_rate is None else self.learning_rate
        )
        return CNNTrainer(
            network=network,
            parameters=parameters,
            adam=Adam(parameters, n_threads) if optimizer == "adam" else None,
            batches=batches,
            n_epochs=resolve_epoch_count(self.epochs, len(batches), min_epochs=15, min_steps=500),
            learning_rate=check_positive("learning_rate", learning_rate),
            weight_decay=check_fraction("weight_decay", self.weight_decay),
            rng=rng,
        )

    def _compute_outputs(self, X: Images, layer_index: int) -> Array:
        self._check_is_fitted()

        def compute_chunk_outputs(chunk: Images) -> Array:
            images = ImageBatches.for_model(chunk, self._input_layout, self.input_)
            network = NativeNetwork(build_architecture(self), images, self.mean_, self.scale_)
            return network.compute_outputs(self.parameters_, images, layer_index)

        return map_chunks(compute_chunk_outputs, X, self._input_layout, self.input_.shape)


def build_architecture(model: CNNClassifier) -> Architecture:
    """Validate the parameters of `model`, and resolve them for its image shape and classes."""
    is_same_padding = check_choice("padding", model.padding, ("valid", "same")) == "same"
    height, width, n_channels = model.input_.shape
    layers = parse_layers(
        model.layers, (n_channels, height, width), is_same_padding, len(model.classes_)
    )
    if model.pooling == "stochastic" and layers[0].layer_type == "S":
        raise ValueError(
            f"layer 1 ({layers[0].name!r}) would pool standardized pixels, and stochastic "
            "pooling cannot take negative values; start with a convolution"
        )
    activation = check_choice("activation", model.activation, ("relu", "sigmoid"))
    loss = check_choice("loss", model.loss, ("cross_entropy", "squared_error"))
    return Architecture(
        layers=layers,
        dense_activation=getattr(core.Activation, activation),
        pooling=build_native_pooling(model.pooling, 1, p=model.p, rule=model.pooling_rule),
        loss=getattr(core.Loss, loss),
        label_smoothing=check_fraction("label_smoothing", model.label_smoothing),
    )
