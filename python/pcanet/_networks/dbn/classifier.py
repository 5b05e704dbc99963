"""The deep belief network: stacked RBMs and a softmax layer, fine-tuned by backpropagation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..._base.adam import Adam
from ..._base.estimator import Classifier, Transformer, make_feature_names
from ..._base.labels import encode_labels
from ..._base.training import (
    EpochLoop,
    History,
    make_generator,
    resolve_epoch_count,
    split_validation_set,
)
from ..._runtime.arrays import split_range
from ..._runtime.checks import as_list, check_choice, check_fraction, check_integer, check_positive
from ..._runtime.memory import check_memory_limit
from ..._runtime.state_validation import validate_classes, validate_float_array
from ..._runtime.threads import limit_blas_threads, resolve_thread_count
from ..._runtime.types import Array, Seed
from .base import FlatInputEstimator, Inputs
from .contrastive_divergence import RBMConfig
from .dropout import sample_local_mask, sample_standard_mask
from .evolution import N_FITNESS_SAMPLES, evolve_parameters
from .matmul import Matmul, NativeMatmul
from .network import MLP, MaskSampler, count_parameters, get_layer_views
from .numerics import compute_softmax
from .training import FineTuner, initialize_weights, pretrain_layers
from .units import VisibleUnits

_INFERENCE_BATCH_SIZE = 4096


class DBNClassifier(Classifier, Transformer, FlatInputEstimator):
    """A deep belief network for images, feature vectors or sparse matrices.

    Each hidden layer is pre-trained as an `RBM`. A softmax layer is added, and the whole network is
    fine-tuned by backpropagation, with Adam on a one-cycle schedule.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(400, 400)
        The number of units in each hidden layer.
    dropout : float, default=0.2
        The probability of dropping an input or a hidden unit during fine-tuning.
    dropout_mode : {"standard", "local"}, default="standard"
        With "local", each step drops units only inside one random window per layer: a rectangle
        of the input image, or an interval of any other layer.
    dropout_area : float, default=0.25
        The fraction of a layer that the window of local dropout covers.
    pretrain_epochs : int, default=5
        The number of epochs for each RBM. 0 disables pre-training.
    pretrain_learning_rate : float, default=None
        The learning rate of the RBMs. None selects it as `RBM` does.
    method : {"cd", "pcd"}, default="cd"
        Whether the RBMs use contrastive divergence or its persistent variant.
    k : int, default=1
        The number of Gibbs steps per update of an RBM.
    visible : {"auto", "bernoulli", "gaussian"}, default="auto"
        The type of the first RBM's visible units, as in `RBM`.
    activation : {"relu", "sigmoid"}, default="relu"
        The activation function of the hidden units after pre-training.
    epochs : int, default=None
        The number of fine-tuning epochs. None is 30, or enough for 300 steps on a small data set.
    batch_size : int, default=128
        The number of samples in a fine-tuning mini-batch.
    learning_rate : float, default=2e-3
        The peak learning rate of fine-tuning.
    weight_decay : float, default=0.2
        The decoupled weight decay of fine-tuning, in [0, 1).
    validation_fraction : float, default=None
        The fraction of each class to hold out. None is 0.1 with `early_stopping` or `evolve`, and
        0 otherwise.
    early_stopping : bool, default=False
        Whether to stop when the validation accuracy stops improving, and restore the best weights.
    patience : int, default=10
        The number of epochs without improvement after which early stopping ends training.
    evolve : {None, "output", "all"}, default=None
        The layers that differential evolution optimizes after fine-tuning. Its result is kept only
        if neither the validation accuracy nor the validation loss is worse.
    generations : int, default=30
        The number of generations of differential evolution.
    n_reduced : int or None, default=512
        Input with more than 4,096 features is reduced to this many principal components. None
        disables the reduction.
    image_shape : tuple of int, default=None
        The (height, width) or (height, width, n_channels) of images that are passed flattened.
    channel_axis : {-1, 1, 3}, default=-1
        The channel axis of 4-D input: 1 for channels-first images.
    random_state : int or RandomState, default=None
        Seeds the initial weights, the validation split, the shuffling and all sampling.
    n_threads : int, default=None
        The thread count of the compiled core and of the BLAS. None keeps their current counts.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    coefs_ : list of ndarray of shape (n_inputs, n_units), dtype float32
        The weights of each layer.
    intercepts_ : list of ndarray of shape (n_units,), dtype float32
        The biases of each layer.
    history_ : dict of str to list of float
        Per-epoch metrics: the reconstruction errors "pretrain_loss_1", "pretrain_loss_2" and so on,
        "loss" and "accuracy", and with a validation split "validation_loss" and
        "validation_accuracy".
    evolved_ : bool
        Whether the result of differential evolution was kept.
    image_shape_ : tuple of int or None
        The (height, width, n_channels) of the training images, or None for feature vectors.
    n_features_in_ : int
        The number of values in a sample.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import DBNClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = DBNClassifier((64,), learning_rate=0.01, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _saved_name = "DBNClassifier"
    _saved_attributes = (
        "parameters_", "classes_", "units_", "history_", "evolved_", "input_", "is_flat_",
        "n_features_in_",
    )  # fmt: skip

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (400, 400),
        dropout: float = 0.2,
        dropout_mode: str = "standard",
        *,
        dropout_area: float = 0.25,
        pretrain_epochs: int = 5,
        pretrain_learning_rate: float | None = None,
        method: str = "cd",
        k: int = 1,
        visible: str = "auto",
        activation: str = "relu",
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.2,
        validation_fraction: float | None = None,
        early_stopping: bool = False,
        patience: int = 10,
        evolve: str | None = None,
        generations: int = 30,
        n_reduced: int | None = 512,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.dropout = dropout
        self.dropout_mode = dropout_mode
        self.dropout_area = dropout_area
        self.pretrain_epochs = pretrain_epochs
        self.pretrain_learning_rate = pretrain_learning_rate
        self.method = method
        self.k = k
        self.visible = visible
        self.activation = activation
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.validation_fraction = validation_fraction
        self.early_stopping = early_stopping
        self.patience = patience
        self.evolve = evolve
        self.generations = generations
        self.n_reduced = n_reduced
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Inputs, y: ArrayLike, X_unlabeled: Inputs | None = None) -> Self:
        """Pre-train and fine-tune the network.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The training samples. Images are an array of shape (n_samples, height, width) or
            (n_samples, height, width, n_channels), a list of images, or an image source.
        y : array-like of shape (n_samples,)
            The class labels.
        X_unlabeled : images, array-like or sparse matrix, default=None
            Additional samples with the shape of those in `X`, used for pre-training only.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._mark_unfitted()
        features, rng = self._read_training_input(X), make_generator(self.random_state)
        self.classes_, labels = encode_labels(y, features.shape[0])
        use_evolution = check_choice("evolve", self.evolve, (None, "output", "all")) is not None
        train_indices, validation_indices = split_validation_set(
            labels, self.validation_fraction, self.early_stopping or use_evolution, rng
        )
        has_validation = len(validation_indices) > 0
        with limit_blas_threads(self.n_threads):
            self.units_ = VisibleUnits.fit(features, self.visible, self.n_reduced)
            inputs = self.units_.transform(features)
            n_parameters = count_parameters(self._get_layer_sizes())
            check_memory_limit(
                "this network", 24.0 * n_parameters, "reduce hidden_layer_sizes or set n_reduced"
            )
            matmul = NativeMatmul(resolve_thread_count(self.n_threads))
            network = self._build_network(np.zeros(n_parameters, np.float32), matmul)
            tuner = self._build_fine_tuner(network, len(train_indices), rng)

            pretrain_inputs = inputs[train_indices] if has_validation else inputs
            if X_unlabeled is not None:
                unlabeled_inputs = self.units_.transform(self._read_input(X_unlabeled))
                pretrain_inputs = np.concatenate([pretrain_inputs, unlabeled_inputs])
            history = self._pretrain_network(network, pretrain_inputs, rng)

            validation_set = inputs[validation_indices], labels[validation_indices]
            train = partial(tuner.run_epoch, inputs, labels, train_indices)
            validate = partial(network.compute_score, *validation_set) if has_validation else None
            epochs = EpochLoop(tuner.n_epochs, self.early_stopping, self.patience, self.verbose)
            history |= epochs.run("fine-tuning of all layers", network.parameters, train, validate)

            self.evolved_ = False
            if use_evolution:
                indices = rng.permutation(train_indices)[:N_FITNESS_SAMPLES]
                candidate = self._evolve_network(network, inputs[indices], labels[indices], rng)
                baseline = network.compute_score(*validation_set)
                score = candidate.compute_score(*validation_set)
                if score.loss <= baseline.loss and score.accuracy >= baseline.accuracy:
                    self.evolved_, network = True, candidate
        self.history_, self.parameters_ = history, network.parameters
        return self

    @property
    def coefs_(self) -> list[Array]:
        """The (n_inputs, n_units) weights of each layer."""
        layers = get_layer_views(self._get_layer_sizes(), self.parameters_)
        return [weights for weights, _ in layers]

    @property
    def intercepts_(self) -> list[Array]:
        """The (n_units,) biases of each layer."""
        layers = get_layer_views(self._get_layer_sizes(), self.parameters_)
        return [biases[0] for _, biases in layers]

    def predict(self, X: Inputs) -> Array:
        """Predict the class of each sample.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels, with the dtype of `classes_`.
        """
        class_indices = self._run_inference(MLP.compute_logits, X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_proba(self, X: Inputs) -> Array:
        """Predict the class probabilities of each sample.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), dtype float64
            The softmax outputs, in the order of `classes_`.
        """
        return compute_softmax(self._run_inference(MLP.compute_logits, X))

    def transform(self, X: Inputs) -> Array:
        """Compute the activations of the last hidden layer.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, hidden_layer_sizes[-1]), dtype float32
            The activations, without dropout.
        """
        return self._run_inference(MLP.compute_hidden, X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the output features: "dbnclassifier0", "dbnclassifier1" and so on.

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
        return make_feature_names("dbnclassifier", self._get_layer_sizes()[-2])

    def _check_state(self) -> None:
        self._validate_input_state()
        validate_classes(self.classes_)
        validate_float_array(
            "parameters_", self.parameters_, count_parameters(self._get_layer_sizes())
        )

    def _get_layer_sizes(self) -> list[int]:
        sizes = [check_integer("hidden_layer_sizes", n) for n in as_list(self.hidden_layer_sizes)]
        return [self.units_.n_units, *sizes, len(self.classes_)]

    def _build_network(self, parameters: Array, matmul: Matmul = np.matmul) -> MLP:
        activation = check_choice("activation", self.activation, ("relu", "sigmoid"))
        return MLP(self._get_layer_sizes(), parameters, activation, matmul)

    def _build_mask_sampler(self, rng: np.random.Generator) -> MaskSampler | None:
        rate = check_fraction("dropout", self.dropout)
        area_fraction = min(check_positive("dropout_area", self.dropout_area), 1)
        is_local = check_choice("dropout_mode", self.dropout_mode, ("standard", "local")) == "local"
        image_shape = self.image_shape_ if self.units_.axes is None else None

        def sample_mask(layer_index: int, shape: tuple[int, ...]) -> Array:
            if not is_local:
                return sample_standard_mask(rng, shape, rate)
            layer_shape = image_shape if image_shape and layer_index == 0 else shape[1:]
            return sample_local_mask(rng, shape[0], layer_shape, rate, area_fraction)

        return sample_mask if rate else None

    def _build_fine_tuner(
        self, network: MLP, n_samples: int, rng: np.random.Generator
    ) -> FineTuner:
        batches = split_range(n_samples, check_integer("batch_size", self.batch_size))
        return FineTuner(
            network=network,
            optimizer=Adam(network.parameters, resolve_thread_count(self.n_threads)),
            sample_mask=self._build_mask_sampler(rng),
            batches=batches,
            n_epochs=resolve_epoch_count(self.epochs, len(batches), min_epochs=30, min_steps=300),
            learning_rate=check_positive("learning_rate", self.learning_rate),
            weight_decay=check_fraction("weight_decay", self.weight_decay),
            rng=rng,
        )

    def _pretrain_network(self, network: MLP, inputs: Array, rng: np.random.Generator) -> History:
        initialize_weights(network, rng)
        n_epochs = check_integer("pretrain_epochs", self.pretrain_epochs, minimum=0)
        if n_epochs == 0 or len(network.layers) == 1:
            return {}
        config = RBMConfig(
            method=self.method,
            k=self.k,
            learning_rate=self.pretrain_learning_rate,
            n_threads=self.n_threads,
            verbose=self.verbose,
            learning_rate_name="pretrain_learning_rate",
        )
        return pretrain_layers(network, inputs, self.units_.is_gaussian, n_epochs, config, rng)

    def _evolve_network(
        self, network: MLP, inputs: Array, labels: Array, rng: np.random.Generator
    ) -> MLP:
        n_generations = check_integer("generations", self.generations)
        return self._build_network(
            evolve_parameters(network, self.evolve == "all", inputs, labels, n_generations, rng)
        )

    def _run_inference(self, method: Callable[[MLP, Array], Array], X: Inputs) -> Array:
        self._check_is_fitted()
        network = self._build_network(self.parameters_)
        return self._apply_in_batches(partial(method, network), X, _INFERENCE_BATCH_SIZE)
