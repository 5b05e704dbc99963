"""The input schema of a pixel model, and the matching of a scene's bands to it."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._images.pixels import to_channels
from .._images.scenes import Band, Scene
from .._runtime.types import Array
from .views import ConvertedScene, get_bands

type Tokens = frozenset[str]

_TOKEN = re.compile(r"([^\W\d_]*)0*(\d+)([^\W\d_]?(?![^\W_]))?|([^\W\d_]+)")  # b8a is one token
_DEFAULT_DESCRIPTION = re.compile(r"(?:band|layer|channel)[ _]?0*(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class BandSchema:
    """The bands that a model was trained on. A tuple of names is empty if they are unknown."""

    descriptions: tuple[str, ...]
    file_names: tuple[str, ...]
    is_nonzero: tuple[bool, ...]  # for each band, whether nearly all its values were nonzero
    accepts_gray: bool = False  # whether grayscale images were trained on among RGB ones

    @classmethod
    def from_scene(cls, scene: Scene) -> BandSchema:
        bands = get_bands(scene)
        descriptions = _require_unique([band.description for band in bands])
        matches = map(_DEFAULT_DESCRIPTION.fullmatch, descriptions)
        if all(match and int(match[1]) == number for number, match in enumerate(matches, 1)):
            descriptions = ()  # "Band 1", "Band 2", ... say nothing but the order
        file_names = _require_unique([band.file_name for band in bands])
        return cls(descriptions, file_names, is_nonzero=(False,) * len(bands))

    @property
    def band_count(self) -> int:
        return len(self.is_nonzero)

    @property
    def names(self) -> tuple[str, ...]:
        return self.descriptions or self.file_names

    def is_consistent(self, band_count: int) -> bool:
        """Check a schema from a model file."""
        return self.band_count == band_count and all(
            len(names) in (0, self.band_count) and all(isinstance(name, str) for name in names)
            for names in (self.descriptions, self.file_names)
        )

    def match(self, scene: Scene) -> Scene:
        """Return `scene` with the bands of this schema in their order, or raise a ValueError."""
        if scene.is_picture and (scene.shape[2], self.band_count) == (1, 3) and self.accepts_gray:
            return convert_channels(scene, 3)
        if scene.is_picture and (scene.shape[2], self.band_count) == (3, 1):
            return ConvertedScene(scene, partial(_require_gray, name=scene.name), [Band()])
        indices = self._find_band_indices(scene)
        if indices is None or indices == list(range(scene.shape[2])):
            require_band_count(scene, self.band_count, self.names)
            return scene
        bands = get_bands(scene)
        select = partial(np.take, indices=indices, axis=2)
        return ConvertedScene(scene, select, [bands[index] for index in indices])

    def _find_band_indices(self, scene: Scene) -> list[int] | None:
        """Return the scene's index of each band, or None if the names are ambiguous."""
        actual = BandSchema.from_scene(scene)
        for expected_names, actual_names in itertools.product(
            (self.descriptions, self.file_names), (actual.descriptions, actual.file_names)
        ):
            if (indices := _match_names(expected_names, actual_names)) is None:
                continue
            if len(indices) == self.band_count:
                return indices
            raise _create_mismatch_error(scene, actual_names, expected_names)
        if self.descriptions and actual.descriptions:
            raise _create_mismatch_error(scene, actual.descriptions, self.descriptions)
        return None


def require_band_count(scene: Scene, band_count: int, names: Sequence[str] = ()) -> None:
    if scene.shape[2] == band_count:
        return
    hint = (
        f"give the bands {_format_names(names)}"
        if names
        else "give the same bands, in the same order"
    )
    if scene.shape[0] == band_count:
        hint = "put the bands last, as with np.moveaxis(image, 0, -1)"
    raise ValueError(f"{scene.name} has {scene.shape[2]} bands, not {band_count}; {hint}")


def convert_channels(scene: Scene, channel_count: int) -> Scene:
    """Convert a grayscale image to RGB, or the reverse."""
    convert = partial(_convert_window, channel_count=channel_count)
    return ConvertedScene(scene, convert, [Band()] * channel_count)


def _convert_window(pixels: Array, channel_count: int) -> Array:
    converted_pixels = np.atleast_3d(to_channels(np.asarray(pixels), channel_count))
    if not np.ma.is_masked(pixels):
        return converted_pixels
    is_missing = np.ma.getmaskarray(pixels).any(axis=2, keepdims=True)
    return np.ma.MaskedArray(converted_pixels, np.broadcast_to(is_missing, converted_pixels.shape))


def _require_gray(pixels: Array, name: str) -> Array:
    """Reduce a grayscale image that is stored as RGB to one band."""
    if np.ma.filled(pixels[..., :1] != pixels[..., 1:], False).any():
        raise ValueError(
            f"{name} is in color and has 3 bands, not 1; convert it as the training images were"
        )
    return pixels[..., :1]


def _require_unique(names: list[str | None]) -> tuple[str, ...]:
    """Return the names if they identify every band, and otherwise none."""
    nonempty_names = tuple(name for name in names if name)
    return nonempty_names if len(set(nonempty_names)) == len(names) else ()


def _match_names(expected: Sequence[str], actual: Sequence[str]) -> list[int] | None:
    """Return the index in `actual` of each name in `expected`.

    Names are compared by the tokens that distinguish the bands of one scene, so that "T33_B04"
    matches "T34_B04". The result is None if the two sets of names are unrelated, and is empty if
    they are related but a band is missing or ambiguous.
    """
    if not expected or not actual:
        return None
    if set(expected) <= set(actual):
        return [actual.index(name) for name in expected]
    expected_tokens, actual_tokens = _tokenize(expected), _tokenize(actual)
    shared_tokens = frozenset().union(*expected_tokens) & frozenset().union(*actual_tokens)
    if not shared_tokens:
        return None
    # A token of one band that the other scene lacks is a different band, unless each band has one,
    # as with timestamps.
    occurrences = Counter(itertools.chain(*expected_tokens))
    is_renamed = [
        any(occurrences[t] == 1 for t in tokens - shared_tokens) for tokens in expected_tokens
    ]
    if any(is_renamed) and not all(is_renamed):
        return []
    expected_keys = [tokens & shared_tokens for tokens in expected_tokens]
    actual_keys = [tokens & shared_tokens for tokens in actual_tokens]
    if expected_keys == actual_keys:
        return list(range(len(actual)))
    is_unique = len(set(expected_keys)) == len(expected_keys)
    if is_unique and all(actual_keys.count(key) == 1 for key in expected_keys):
        return [actual_keys.index(key) for key in expected_keys]
    return []


def _tokenize(names: Sequence[str]) -> list[Tokens]:
    """Split into words and numbers without leading zeros, and drop those that all names have."""
    tokens = [frozenset(map("".join, _TOKEN.findall(name.casefold()))) for name in names]
    common_tokens = frozenset.intersection(*tokens) if len(tokens) > 1 else frozenset()
    return [name_tokens - common_tokens for name_tokens in tokens]


def _create_mismatch_error(
    scene: Scene, actual: Sequence[str], expected: Sequence[str]
) -> ValueError:
    return ValueError(
        f"{scene.name} has the bands {_format_names(actual)}, but the model's bands are "
        f"{_format_names(expected)}. Give those bands, or take these in the given order with "
        "--no-match-bands or open_scene(..., match_bands=False)"
    )


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
