"""The restricted Boltzmann machine."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from numpy.typing import ArrayLike

from ..._base.estimator import Transformer, make_feature_names
from ..._base.training import DivergenceError, History, make_generator
from ..._runtime.checks import check_integer
from ..._runtime.state_validation import validate_float_array
from ..._runtime.types import Array, Seed
from ..._sparse.csr import FeatureMatrix
from .base import FlatInputEstimator, Inputs
from .contrastive_divergence import RBMConfig
from .fitted_rbm import FittedRBM
from .rbm_trainer import RBMTrainer, select_monitored_samples
from .units import VALUES_PER_CHUNK


class RBM(Transformer, FlatInputEstimator):
    """A restricted Boltzmann machine with binary hidden units.

    The energy is ``-b @ v - c @ h - h @ W @ v``, plus ``v @ v / 2`` for Gaussian visible units.
    The input is scaled to ``v`` with statistics of the training data: it is divided by its maximum
    for Bernoulli units, and standardized for Gaussian units.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    batch_size : int, default=64
        The number of samples in a mini-batch.
    epochs : int, default=10
        The number of passes over the training data.
    method : {"pcd", "cd"}, default="pcd"
        Persistent contrastive divergence keeps its Gibbs chains between updates. Contrastive
        divergence restarts them from each mini-batch.
    k : int, default=1
        The number of Gibbs steps per update.
    visible : {"auto", "bernoulli", "gaussian"}, default="auto"
        The type of the visible units. "auto" selects Bernoulli units if the input is non-negative
        and most values are near 0 or the maximum.
    learning_rate : float, default=None
        None is 0.1 for Bernoulli units and ``min(0.02, 2 / n_components)`` for Gaussian units,
        times ``1 - momentum``. `fit` decays it to 0 over the second half of training.
    momentum : float, default=0.0
        The momentum of the updates, in [0, 1).
    weight_decay : float, default=1e-4
        The L2 penalty on the weights, in [0, 1).
    image_shape : tuple of int, default=None
        The (height, width) or (height, width, n_channels) of images that are passed flattened.
    channel_axis : {-1, 1, 3}, default=-1
        The channel axis of 4-D input: 1 for channels-first images.
    random_state : int or RandomState, default=None
        Seeds the initial weights, the shuffling and the Gibbs sampling.
    n_threads : int, default=None
        The thread count of the compiled core and of the BLAS. None keeps their current counts.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features), dtype float32
        The weights ``W``.
    intercept_hidden_ : ndarray of shape (n_components,), dtype float32
        The hidden biases ``c``.
    intercept_visible_ : ndarray of shape (n_features,), dtype float32
        The visible biases ``b``.
    visible_ : {"bernoulli", "gaussian"}
        The type of the visible units.
    history_ : dict of str to list of float
        "reconstruction_error" is the mean of ``(reconstruct(X) - X) ** 2`` after each epoch, over
        at most 256 training samples.
    image_shape_ : tuple of int or None
        The (height, width, n_channels) of the training images, or None for feature vectors.
    n_features_in_ : int
        The number of values in a sample.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from pcanet import RBM
    >>> images = load_digits().images
    >>> rbm = RBM(n_components=32, epochs=5, random_state=0).fit(images)
    >>> rbm.transform(images[:3]).shape
    (3, 32)
    >>> errors = rbm.history_["reconstruction_error"]
    >>> errors[-1] < errors[0]
    True
    """

    _saved_name = "RBM"
    _saved_attributes = (
        "components_", "intercept_hidden_", "intercept_visible_", "units_", "history_", "input_",
        "is_flat_", "n_features_in_",
    )  # fmt: skip

    def __init__(
        self,
        n_components: int = 256,
        batch_size: int = 64,
        epochs: int = 10,
        method: str = "pcd",
        k: int = 1,
        *,
        visible: str = "auto",
        learning_rate: float | None = None,
        momentum: float = 0.0,
        weight_decay: float = 1e-4,
        image_shape: Sequence[int] | None = None,
        channel_axis: int = -1,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.batch_size = batch_size
        self.epochs = epochs
        self.method = method
        self.k = k
        self.visible = visible
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.image_shape = image_shape
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Inputs, y: ArrayLike | None = None) -> Self:
        """Train the RBM from random weights.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The training samples. Images are an array of shape (n_samples, height, width) or
            (n_samples, height, width, n_channels), a list of images, or an image source.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        features, trainer = self._initialize_training(X)
        self._run_epochs(trainer, features, check_integer("epochs", self.epochs), anneal=True)
        return self

    def partial_fit(self, X: Inputs, y: ArrayLike | None = None) -> Self:
        """Train for one pass over `X`, at a constant learning rate.

        The first call fixes the type and the scaling of the visible units.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The training samples. Images are an array of shape (n_samples, height, width) or
            (n_samples, height, width, n_channels), a list of images, or an image source.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not self.__sklearn_is_fitted__():
            features, trainer = self._initialize_training(X)
        elif hasattr(self, "_trainer"):
            features, trainer = self._read_input(X), self._trainer
        else:  # the Gibbs chains do not persist after `fit` or in a model file
            features, rng = self._read_input(X), make_generator(self.random_state)
            parameters = self._build_rbm().pack_parameters()
            trainer = RBMTrainer(self.units_, parameters, self._build_config(), rng)
        self._run_epochs(trainer, features, 1, anneal=False)
        self._trainer: RBMTrainer = trainer
        return self

    def transform(self, X: Inputs) -> Array:
        """Compute the activation probabilities of the hidden units.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_components), dtype float32
            ``P(h = 1 | v)``.
        """
        return self._apply_in_chunks(self._build_rbm().compute_hidden_means, X)

    def free_energy(self, X: Inputs) -> Array:
        """Compute the free energy of each sample.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples,), dtype float64
            ``-b @ v - sum(softplus(c + W @ v))``. For Gaussian units the first term is
            ``sum((v - b) ** 2) / 2``.
        """
        return self._apply_in_chunks(self._build_rbm().compute_free_energy, X)

    def pseudo_likelihood(self, X: Inputs) -> Array:
        """Estimate the log pseudo-likelihood of each sample from one random visible unit.

        It is defined for Bernoulli visible units only.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples,), dtype float64
            An estimate of the sum over ``i`` of ``log P(v[i] | the other visible units)``.
        """
        rbm, rng = self._build_rbm(), make_generator(self.random_state)
        if rbm.units.is_gaussian:
            raise ValueError("pseudo-likelihood needs Bernoulli visible units; use free_energy")
        return self._apply_in_chunks(partial(rbm.estimate_pseudo_likelihood, rng=rng), X)

    def score_samples(self, X: Inputs) -> Array:
        """Score each sample; a higher score means a higher likelihood.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples,), dtype float64
            `pseudo_likelihood` for Bernoulli units, and the negated `free_energy` for Gaussian
            units.
        """
        self._check_is_fitted()
        return -self.free_energy(X) if self.units_.is_gaussian else self.pseudo_likelihood(X)

    def reconstruct(self, X: Inputs) -> Array:
        """Compute the mean-field reconstruction of each sample.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_features), dtype float32
            The visible means given the hidden means, on the scale of the training data.
        """
        rbm = self._build_rbm()
        return self._apply_in_chunks(
            lambda visible: rbm.units.inverse_transform(rbm.reconstruct_visible(visible)), X
        )

    def gibbs(self, X: Inputs, n_steps: int = 1) -> Array:
        """Run a Gibbs chain from each sample.

        Parameters
        ----------
        X : images, or {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples, with the shape of the training samples.
        n_steps : int, default=1
            The number of Gibbs steps.

        Returns
        -------
        ndarray of shape (n_samples, n_features), dtype float32
            The final visible states, on the scale of the training data.
        """
        rbm = self._build_rbm()
        if not hasattr(self, "_gibbs_rng"):  # successive calls must draw different samples
            self._gibbs_rng = make_generator(self.random_state)

        def run_chains(visible: Array) -> Array:
            for _ in range(check_integer("n_steps", n_steps)):
                visible = rbm.run_gibbs_step(visible, self._gibbs_rng)
            return rbm.units.inverse_transform(visible)

        return self._apply_in_chunks(run_chains, X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the output features: "rbm0", "rbm1" and so on.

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
        return make_feature_names("rbm", len(self.components_))

    @property
    def visible_(self) -> str:
        """The type of the visible units: "bernoulli" or "gaussian"."""
        return "gaussian" if self.units_.is_gaussian else "bernoulli"

    def _check_state(self) -> None:
        self._validate_input_state()
        validate_float_array(
            "components_", self.components_, self.n_components, self.units_.n_units
        )
        validate_float_array("intercept_hidden_", self.intercept_hidden_, self.n_components)
        validate_float_array("intercept_visible_", self.intercept_visible_, self.units_.n_units)

    def _build_rbm(self) -> FittedRBM:
        self._check_is_fitted()
        return FittedRBM(
            self.units_, self.components_, self.intercept_hidden_, self.intercept_visible_
        )

    def _build_config(self) -> RBMConfig:
        return RBMConfig(
            method=self.method,
            k=self.k,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            n_threads=self.n_threads,
            verbose=self.verbose,
        )

    def _initialize_training(self, X: Inputs) -> tuple[FeatureMatrix, RBMTrainer]:
        self._mark_unfitted()
        for name in ("_trainer", "_gibbs_rng"):
            self.__dict__.pop(name, None)
        self.history_: History = {"reconstruction_error": []}
        features = self._read_training_input(X)
        n_hidden = check_integer("n_components", self.n_components)
        config, rng = self._build_config(), make_generator(self.random_state)
        return features, RBMTrainer.from_data(features, self.visible, n_hidden, config, rng)

    def _run_epochs(
        self, trainer: RBMTrainer, X: FeatureMatrix, n_epochs: int, anneal: bool
    ) -> None:
        config = self._build_config()
        try:
            errors = trainer.run_epochs(X, n_epochs, config, anneal)
            rbm = trainer.build_rbm()
            if rbm.is_saturated(rbm.units.transform(select_monitored_samples(X))):
                raise DivergenceError(
                    "all hidden units of the RBM saturated, so every sample would get the same "
                    "features; lower learning_rate, for example tenfold"
                )
        except DivergenceError:
            self._mark_unfitted()
            raise
        self.history_["reconstruction_error"] += errors
        self.units_, self.components_ = rbm.units, rbm.weights
        self.intercept_hidden_, self.intercept_visible_ = rbm.hidden_biases, rbm.visible_biases

    def _apply_in_chunks(self, function: Callable[[Array], Array], X: Inputs) -> Array:
        return self._apply_in_batches(function, X, VALUES_PER_CHUNK // self.n_features_in_)
