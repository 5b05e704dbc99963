"""Compares with outputs of the PCANet authors' MATLAB code, in $PCANET_GOLDEN_DIR."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from pcanet import PCANet

GOLDEN_DIRECTORY = os.environ.get("PCANET_GOLDEN_DIR")
GOLDEN_PATHS = sorted(Path(GOLDEN_DIRECTORY).glob("*.npz")) if GOLDEN_DIRECTORY else []
pytestmark = [
    pytest.mark.kernels,
    pytest.mark.parametrize("path", GOLDEN_PATHS, ids=[p.stem for p in GOLDEN_PATHS]),
]


def fit_model(golden, **options):
    return PCANet(
        golden["n_filters"],
        golden["patch_size"],
        block_size=golden["block_size"],
        block_overlap=float(golden["overlap"].item()),
        pyramid=golden["pyramid"].tolist() or None,
        norm="paper",
        **options,
    ).fit(golden["images"])


def get_banks(golden):
    return [golden[f"filters_{stage}"] for stage in range(len(golden["n_filters"]))]


def test_filters_match_up_to_sign(path):
    golden = np.load(path)
    for actual, expected in zip(fit_model(golden).filters_, get_banks(golden), strict=True):
        signs = np.sign((actual * expected).sum(axis=(1, 2, 3), keepdims=True))
        assert_allclose(actual * signs, expected, atol=1e-5)


def test_codes_and_features_match(path):
    golden = np.load(path)
    model = fit_model(golden, filters=get_banks(golden))
    n_flipped_bits = np.bitwise_count(model.hash_maps(golden["images"]) ^ golden["codes_exact"])
    assert (
        n_flipped_bits.mean() / golden["n_filters"][-1] <= 1e-5
    )  # float32 rounding flips a few bits
    assert not n_flipped_bits[golden["noisy"]].any()  # but none where the response is exactly 0
    if golden["noisy"].any():  # some of the authors' bits are rounding noise
        return
    arrays = golden["feat_data"], golden["feat_indices"], golden["feat_indptr"]
    expected = scipy.sparse.csr_matrix(arrays, shape=golden["feat_shape"]).toarray()
    n_images, n_maps, height, _ = golden["codes"].shape
    n_bins = 2 ** int(golden["n_filters"][-1])
    if model.pyramid:
        expected = expected.reshape(n_images, -1, n_maps, n_bins).transpose(0, 2, 1, 3)
    else:
        block = model.block_size_[0]
        n_block_rows = (height - block) // int((1 - model.block_overlap) * block + 0.5) + 1
        expected = expected.reshape(n_images, n_bins, n_maps, -1, n_block_rows).transpose(
            0, 2, 4, 3, 1
        )
    assert_allclose(
        model.transform(golden["images"]).toarray(), expected.reshape(n_images, -1), 1e-6
    )
