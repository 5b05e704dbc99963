"""Filling of no-data pixels by reflection of the valid pixels around them.

Reflection preserves the colors and textures of the image, and creates no edge at the border of the
masked region. The values under the mask have no effect.
"""

import numpy as np
from scipy.ndimage import distance_transform_edt

from .._runtime.types import Array
from .decoded_image import BadImageError

_MAX_REFLECTIONS = 8  # each doubles the filled distance; the rest takes the nearest valid value


def fill_no_data(image: Array, name: str) -> Array:
    """Return an (h, w[, c]) `image` without a mask. Error messages call it `name`."""
    if not isinstance(image, np.ma.MaskedArray):
        return image
    is_missing = np.atleast_3d(np.ma.getmaskarray(image))
    if not is_missing.any():
        return np.asarray(image)
    if is_missing.all():
        raise BadImageError(f"{name} has no data in any pixel; leave it out, or pass --skip-bad")
    filled_image = np.atleast_3d(np.array(image.data))
    bands_by_mask: dict[bytes, list[int]] = {}
    for band in range(is_missing.shape[2]):
        bands_by_mask.setdefault(is_missing[..., band].tobytes(), []).append(band)
    for bands in bands_by_mask.values():
        band_mask = is_missing[..., bands[0]]
        if band_mask.all():
            filled_image[..., bands] = np.median(filled_image[~is_missing])
        elif band_mask.any():
            rows, columns = _find_reflected_indices(band_mask)
            filled_image[..., bands] = filled_image[..., bands][rows, columns]
    return filled_image.reshape(image.shape)


def _find_reflected_indices(band_mask: Array) -> Array:
    """Return the (2, h, w) row and column of the valid source pixel of each pixel."""
    indices, band_mask = np.indices(band_mask.shape, np.int32), band_mask.copy()
    max_indices = np.array(band_mask.shape)[:, None] - 1
    for remaining_count in reversed(range(_MAX_REFLECTIONS + 1)):
        targets = np.array(band_mask.nonzero())
        if targets.size == 0:
            break
        nearest_indices = distance_transform_edt(
            band_mask, return_distances=False, return_indices=True
        )[:, band_mask]
        offsets = targets - nearest_indices
        sources = (
            nearest_indices - offsets + np.sign(offsets) if remaining_count else nearest_indices
        )
        is_inside = ((sources >= 0) & (sources <= max_indices)).all(axis=0)
        is_usable = is_inside & ~band_mask[*sources.clip(0, max_indices)]
        indices[:, *targets[:, is_usable]] = indices[:, *sources[:, is_usable]]
        band_mask[*targets[:, is_usable]] = False
    return indices
