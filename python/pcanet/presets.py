"""Named model configurations for common image types."""

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline

from ._features.hashing.estimator import PCANet
from ._features.moments.config import HALF_OCTAVE_SCALES
from ._features.moments.estimator import MomentNet
from ._networks.cnn.classifier import CNNClassifier
from ._prepare.resizing import PrepareImages
from ._prepare.whitening import ZCAWhitening
from ._runtime.checks import check_choice
from ._tasks.auto.candidates import make_face_classifier
from ._tasks.classify.classifier import PCANetClassifier
from ._tasks.classify.pipelines import get_steps

__all__ = ["get", "names"]

_PRESETS = {
    "digits": PCANetClassifier(PCANet()),
    "tiny-digits": PCANetClassifier(PCANet((6, 5), 3, block_size=3)),
    "cifar10": PCANetClassifier(PCANet((40, 8), 5, block_size=8, pyramid=(4, 2, 1), norm="paper")),
    "cifar10-plus": PCANetClassifier(
        PCANet((40, 8), 5, block_size=8, pyramid=(4, 2, 1), color_bins=32), mirror=True
    ),
    "objects": PCANetClassifier(PCANet(padding="edge"), C=100),
    "faces": make_face_classifier(),
    "textures": PCANetClassifier(MomentNet(scales=HALF_OCTAVE_SCALES, symmetry="mirror")),
    "scenes": PCANetClassifier(
        PCANet((15, 8), 4, padding="edge", block_size=1.0, color_bins=32), C=30
    ),
    "moments": PCANetClassifier(MomentNet(symmetry="all")),
    "moments-fast": PCANetClassifier(
        MomentNet((15, 31, 31), max_side=64, bottleneck=(16, 12), symmetry="all")
    ),
    "moments-cifar10": PCANetClassifier(
        MomentNet((23, 63, 63), cells=(3, 2, 2), symmetry="mirror")
    ),
    "cnn-mnist": CNNClassifier("6C5-2S-12C5-2S-200F"),
    "cnn-caltech": CNNClassifier("9C16-5S-18C6-5S-200F"),
    "cnn-expressions": CNNClassifier("4C5-2S-8C5-2S-100F"),
    "cnn-cifar10": make_pipeline(
        PrepareImages(grey=True),
        ZCAWhitening(standardize=True),
        CNNClassifier("8C5-4S-16C5-4S-240F", padding="same"),
    ),
}


def names() -> list[str]:
    """List the presets.

    Returns
    -------
    list of str
        The names that `get` accepts.

    Examples
    --------
    >>> from pcanet import presets
    >>> "faces" in presets.names()
    True
    """
    return list(_PRESETS)


def get(name: str) -> BaseEstimator:
    """Create the classifier of a preset.

    Parameters
    ----------
    name : str
        One of `names`, such as "digits", "faces" or "moments".

    Returns
    -------
    estimator
        A new, unfitted classifier with ``random_state=0``. It is a `~pcanet.PCANetClassifier`,
        whose feature extractor is its ``features`` parameter, except that the "cnn-" presets give
        a `~pcanet.CNNClassifier` or a pipeline that ends in one.

    Raises
    ------
    ValueError
        If `name` is not a preset.

    Examples
    --------
    >>> from pcanet import presets
    >>> presets.get("tiny-digits").features.n_filters
    (6, 5)
    """
    model = clone(_PRESETS[check_choice("the preset", name, _PRESETS)])
    get_steps(model)[-1].set_params(random_state=0)
    return model
