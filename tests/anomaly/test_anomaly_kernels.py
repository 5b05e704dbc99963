import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.ndimage import affine_transform
from sklearn.metrics import roc_auc_score

from pcanet._heads.gaussian import GaussianField
from pcanet._images.resolution import resample_images
from pcanet._images.warping import make_rigid_matrix, warp_image
from pcanet._runtime.native import core
from pcanet._tasks.anomaly.metrics import PixelHistograms, find_worst_region


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 14, 1), (12, 7, 3), (5, 5, 6)])
def test_warp_matches_scipy(rng, shape):
    image, matrix = rng.random(shape, np.float32), make_rigid_matrix(shape[:2], 0.7, 2.3, -9.1)
    bands = [
        affine_transform(band, matrix, output_shape=(8, 11), order=1, mode="nearest")
        for band in image.transpose(2, 0, 1)
    ]
    assert_allclose(warp_image(image, matrix, (8, 11)), np.dstack(bands), atol=1e-6)
    shifted_image = warp_image(image, make_rigid_matrix(shape[:2], 0, 1, 0), pad_edges=False)
    assert_allclose(shifted_image, np.pad(image[1:], ((0, 1), (0, 0), (0, 0))))


@pytest.mark.kernels
def test_resampling_enlarges_as_pillow_does(rng):
    image = rng.random((5, 30), np.float32)
    expected = Image.fromarray(image).resize((13, 17), Image.Resampling.BILINEAR)
    assert_allclose(
        resample_images(image[None, ..., None], (17, 13))[0, ..., 0], expected, atol=1e-6
    )


@pytest.mark.kernels
@pytest.mark.parametrize("n_features", [1, 16, 31, 45])
@pytest.mark.parametrize(("mean_grid", "factor_grid"), [((4, 6), (2, 3)), ((1, 1), (1, 1))])
def test_mahalanobis_distances_match_numpy(rng, n_features, mean_grid, factor_grid):
    features, offset, means, triangles = (
        rng.standard_normal((*shape, n_features), np.float32)
        for shape in ((4, 6), (), mean_grid, (*factor_grid, n_features))
    )
    factors = np.pad(np.triu(triangles), [(0, 0)] * 3 + [(0, -n_features % core.FACTOR_ALIGNMENT)])
    cell_factors = factors.repeat(4 // factor_grid[0], 0).repeat(6 // factor_grid[1], 1)
    expected = np.linalg.norm(np.vecmat(features - offset - means, cell_factors), axis=2)
    assert_allclose(
        GaussianField(means, factors).compute_distances(features, offset), expected, 1e-4
    )


def test_pixel_metrics_weight_regions_equally(rng):
    mask = np.zeros((40, 40), bool)
    mask[:10, :10] = mask[30, 30] = True
    anomaly_map, histograms = 1 + rng.random(mask.shape), PixelHistograms()
    anomaly_map[:10, :10], anomaly_map[30, 30] = 3, 0
    histograms.add_map(anomaly_map, mask)
    expected = {"pixel_auroc": roc_auc_score(mask.ravel(), anomaly_map.ravel()), "aupro": 0.5}
    assert histograms.compute_metrics() == pytest.approx(expected)


def test_box_covers_only_the_region_of_the_peak():
    anomaly_map = np.zeros((20, 30))
    anomaly_map[1:3, 1:3], anomaly_map[10:14, 20:25], anomaly_map[11, 21] = 2.5, 2, 3
    assert find_worst_region(anomaly_map, threshold=1) == (20, 10, 25, 14)
