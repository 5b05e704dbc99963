import numpy as np
from numpy.testing import assert_allclose

from pcanet import ZCAWhitening


def test_zca_whitens_and_keeps_the_layout(rng):
    images = rng.standard_normal((500, 4, 3, 2)).cumsum(axis=1) + 100
    whitening = ZCAWhitening(1e-8).fit(images)
    whitened = whitening.transform(images)
    assert_allclose(np.cov(whitened.reshape(500, -1).T, bias=True), np.eye(24), atol=1e-4)
    assert_allclose(whitening.components_, whitening.components_.T, atol=1e-6)
    channels_first = ZCAWhitening(1e-8, channel_axis=1).fit_transform(np.moveaxis(images, -1, 1))
    assert_allclose(np.moveaxis(channels_first, 1, -1), whitened, atol=1e-5)
    standardized = ZCAWhitening(standardize=True).fit(images)
    assert_allclose(
        standardized.transform(3 * images + 7), standardized.transform(images), atol=1e-4
    )
