import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import make_noise

from pcanet import RBM, DBNClassifier
from pcanet._networks.dbn.matmul import NativeMatmul
from pcanet._runtime.native import core

dimensions = st.integers(1, 70)
kernel_variants = st.sampled_from([(np.float32, False), (np.float32, True), (np.float64, False)])


@pytest.mark.kernels
@given(
    dimensions,
    dimensions,
    dimensions,
    st.sampled_from(["CC", "CF", "FC", "FF"]),
    kernel_variants,
    st.booleans(),
)
@example(401, 530, 61, "FC", (np.float32, False), True)
@example(200, 300, 333, "CF", (np.float32, False), False)
@example(3, 600, 131, "CC", (np.float64, False), False)
def test_matmul_matches_numpy_in_every_memory_layout(
    n_rows, depth, n_columns, orders, variant, accumulate
):
    dtype, skip_zeros = variant
    left = np.asarray(make_noise((n_rows, depth), dtype).clip(0), order=orders[0])
    right = np.asarray(make_noise((depth, n_columns), dtype), order=orders[1])
    serial, parallel = (
        NativeMatmul(n_threads, skip_zeros)(
            left, right, np.ones((n_rows, n_columns), dtype), accumulate
        )
        for n_threads in (1, 3)
    )
    expected = np.float64(left) @ right + accumulate
    assert_allclose(serial, expected, atol=20 * depth * np.finfo(dtype).eps)
    assert_array_equal(parallel, serial)


def test_matmul_accepts_strided_matrices():
    left, right = make_noise((21, 10), np.float32)[::3], make_noise((10, 12), np.float32)[:, ::2]
    assert_allclose(NativeMatmul(1)(left, right), left @ right, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "attribute"),
    [(RBM(200, epochs=2), "components_"), (DBNClassifier((200, 100), epochs=2), "parameters_")],
)
def test_training_does_not_depend_on_the_thread_count(rng, model, attribute):
    X, labels = rng.random((300, 700)), np.arange(300) % 3
    serial, parallel = (
        getattr(model.set_params(random_state=0, n_threads=n).fit(X, labels), attribute)
        for n in (1, 2)
    )
    assert_array_equal(parallel, serial)


def test_partial_fit_uses_a_changed_thread_count(rng, monkeypatch):
    X, thread_counts, multiply = rng.random((20, 30)), set(), core.multiply
    model = RBM(8, n_threads=3).partial_fit(X)
    monkeypatch.setattr(
        core, "multiply", lambda *args: thread_counts.add(args[-1]) or multiply(*args)
    )
    model.set_params(n_threads=1).partial_fit(X)
    assert thread_counts == {1}
