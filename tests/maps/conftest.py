import warnings

import numpy as np
import pytest
import rasterio


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_raster():
    """Return a function that writes (h, w[, c]) pixels as a raster in UTM coordinates."""

    def write(name, pixels, west=630000, resolution=10, attributes=None, **profile):
        bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        transform = rasterio.Affine(resolution, 0, west, 0, -resolution, 228000)
        defaults = {"crs": "EPSG:32617", "transform": transform, "dtype": bands.dtype}
        defaults |= dict(zip(("count", "height", "width"), bands.shape, strict=True))
        with (
            warnings.catch_warnings(action="ignore"),
            rasterio.open(name, "w", **defaults | profile) as dataset,
        ):
            dataset.write(bands)
            for attribute, value in (attributes or {}).items():
                setattr(dataset, attribute, value)

    return write
