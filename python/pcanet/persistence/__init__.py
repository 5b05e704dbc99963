"""Model files: zip archives of JSON and .npy arrays. Loading one never executes code."""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

from .._runtime.memory import check_memory_limit
from .._runtime.types import Array, PathLike
from ..io.writing import open_atomically
from .encoding import Decoder, Encoder, build_estimator
from .version_1 import build_from_version_1
from .version_2 import build_from_version_2, migrate_record

__all__ = ["FORMAT_VERSION", "ModelFileError", "load", "save"]

FORMAT_VERSION = 3
_BUILDERS = {1: build_from_version_1, 2: build_from_version_2, FORMAT_VERSION: build_estimator}
_FORMAT_NAME, _DESCRIPTION_FILE = "pcanet-model", "model.json"


class ModelFileError(ValueError):
    """A model file is invalid, truncated or corrupt, or has a newer format version.

    `load` raises it, with the path and the cause in the message. It is a `ValueError`.
    """


def save(model: BaseEstimator, path: PathLike, *, overwrite: bool = True) -> None:
    """Write an estimator to a model file, atomically and without pickle.

    Parameters
    ----------
    model : estimator
        A pcanet estimator, a scikit-learn linear classifier or a pipeline of these, fitted or not.
        A fitted scikit-learn classifier is stored as its coefficients, and loads as a
        ``LinearModel`` with the same prediction methods.
    path : path-like
        The file to write, by convention with the suffix ".pcanet".
    overwrite : bool, default=True
        Whether to replace an existing file.

    Raises
    ------
    TypeError
        If `model` is or contains an object of an unsupported type.
    FileExistsError
        If `path` exists and `overwrite` is False. The model is then saved under another name,
        which the message gives.

    See Also
    --------
    load : Read a model file.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from pcanet import PCANet, load, save
    >>> with TemporaryDirectory() as directory:
    ...     save(PCANet(patch_size=5), f"{directory}/model.pcanet")
    ...     load(f"{directory}/model.pcanet")
    PCANet(patch_size=5)
    """
    encoder = Encoder()
    description = {
        "format": _FORMAT_NAME,
        "version": FORMAT_VERSION,
        "model": encoder.encode(model),
    }
    if not hasattr(model, "get_params"):
        raise TypeError(f"model must be an estimator, not {type(model).__name__}")
    with open_atomically(Path(path), overwrite) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo(_DESCRIPTION_FILE), json.dumps(description, indent=1, allow_nan=False)
        )
        for index, array in enumerate(encoder.arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: PathLike) -> BaseEstimator:
    """Read a model file, and validate its arrays against its parameters.

    Parameters
    ----------
    path : path-like
        A file that `save` wrote, in this or any earlier release.

    Returns
    -------
    estimator
        The saved estimator, fitted if it was saved fitted.

    Raises
    ------
    ModelFileError
        If the file is not a valid model file, or has a newer format version.
    OSError
        If the file cannot be opened.

    See Also
    --------
    save : Write a model file.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_model(archive)
        except ModelFileError as error:
            raise ModelFileError(f"{path} {error}") from None
        except Exception as error:  # Corrupt data can raise any exception type.
            message = f"{path} is not a pcanet model, or is truncated or corrupt: {error}"
            raise ModelFileError(message) from error


def _read_model(archive: zipfile.ZipFile) -> BaseEstimator:
    byte_count = sum(member.file_size for member in archive.infolist())
    check_memory_limit("the model", byte_count, "free some memory")
    description = json.loads(archive.read(_DESCRIPTION_FILE))
    format_name, version = description["format"], description["version"]
    if format_name != _FORMAT_NAME or version < 1:
        raise ValueError(f"model.json: unknown format {format_name!r:.60}, version {version}")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"has format version {version}, which is newer than this pcanet's "
            f"{FORMAT_VERSION}; upgrade pcanet"
        )
    unread_members = set(archive.namelist())

    def read_array(index: int) -> Array:
        unread_members.remove(f"{index}.npy")  # Reading each array once bounds the memory.
        with archive.open(f"{index}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # zipfile verifies the CRC only at the end of a member.
                raise ValueError(f"{index}.npy has more data than its shape {array.shape}")
        return array

    decoder = Decoder(read_array, _BUILDERS[version], migrate_record if version == 2 else None)
    model = decoder.decode(description["model"])
    model.get_params()  # This raises if the root object is not an estimator.
    return model


def compute_fingerprint(steps: list[BaseEstimator]) -> str:
    """Return a SHA-256 digest of the parameters and arrays that determine the steps' output."""
    encoder = Encoder(omitted_parameters=("n_threads", "verbose"))
    digest = hashlib.sha256(json.dumps(encoder.encode(steps)).encode())
    for array in encoder.arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
