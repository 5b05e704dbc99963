"""Tests on other CPUs under qemu-user. `make emulate` builds their executable and runs them."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import reference
from numpy.testing import assert_allclose, assert_array_equal

from pcanet import FastLinearSVC, PCANet, ops
from pcanet._features.hashing.filters import remove_patch_means
from pcanet._networks.cnn.layers import parse_layers
from pcanet._runtime.native import core

ROOT = Path(__file__).parents[2]
# AVX, whose mnemonics start with v, and BMI. A CPU without BMI executes tzcnt as bsf.
EXTENDED_INSTRUCTION = re.compile(
    r":\t(v\w+|andn|bextr|bls[ir]|blsmsk|bzhi|mulx|pdep|pext|rorx|sarx|sh[lr]x)\b"
)


def test_baseline_build_runs_without_avx(monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would force AVX on the BLAS
    script = """
import numpy as np, pcanet
pcanet.show_config()
responses = pcanet.ops.conv2d(np.ones((2, 1, 9, 9), np.float32), np.ones((5, 1, 3, 3)), "valid")
print("norm:", pcanet.ops.pool2d(responses, 7, "spectral").mean().round(2))
"""
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "isa: baseline" in output
    assert "norm: 63.0" in output


def test_baseline_module_has_no_extended_instructions():
    def find_extended_instructions(isa):
        command = ["objdump", "-d", "--no-show-raw-insn", find_spec(f"pcanet._core_{isa}").origin]
        return set(EXTENDED_INSTRUCTION.findall(subprocess.check_output(command, text=True)))

    assert {"vfmadd231ps", "shlx"} <= find_extended_instructions("avx2")
    assert not find_extended_instructions("baseline")


def test_aarch64_kernels_match_reference(tmp_path, rng):
    x, labels = rng.random((9, 1, 21, 21), np.float32), np.arange(9, dtype=np.int32) % 3
    filters = rng.standard_normal((5, 1, 3, 3))
    filters -= filters.mean(axis=(2, 3), keepdims=True)
    parameters = 0.1 * rng.standard_normal(10 * 5 + 406 * 3, np.float32)
    inputs = {"images": x, "filters": filters, "labels": labels, "parameters": parameters}
    weights = rng.integers(-128, 128, (7, 12, 4), np.int8)
    activations = rng.integers(0, 128, (7, 20, 4), np.uint8)
    inputs |= {"weights": weights, "activations": activations}
    for name, array in inputs.items():
        array.tofile(tmp_path / name)
    subprocess.run(["qemu-aarch64", ROOT / "build/aarch64/run_kernels"], check=True, cwd=tmp_path)

    def assert_output_matches(name, expected, dtype=np.float32):
        assert_allclose(
            np.fromfile(tmp_path / name, dtype), expected.ravel(), 1e-4, 1e-5, err_msg=name
        )

    responses = reference.conv2d(x, filters)
    codes = reference.binary_hash(responses)
    assert_output_matches("im2col", reference.im2col(x, (3, 3), remove_mean=True))
    assert_output_matches("conv2d", responses)
    assert_output_matches("binary_hash", codes, np.uint8)
    assert_output_matches(
        "block_histogram", reference.block_histogram(codes, 32, (7, 7), (7, 7)), np.int32
    )
    assert_output_matches("moments", moments := reference.second_order_pool(responses, (1, 1)))
    assert_output_matches("roots", reference.matrix_sqrt(moments))
    for side in (2, 5, 20):
        assert_output_matches(
            f"pool{side}", pooled := reference.pool2d(x, (side, side), "spectral")
        )
        assert_output_matches(f"backward{side}", ops.pool2d_backward(pooled, np.float64(x), side))

    for name in ("quads_portable", "quads_extended"):
        expected = np.einsum("kib,kjb->ij", weights, activations, dtype=np.int32)
        assert_array_equal(np.fromfile(tmp_path / name, np.int32), expected.ravel())
    activations = reference.compute_activations(x, filters, np.zeros(5))
    pooled = reference.pool_quantized(reference.quantize_activations(activations), (3, 3))
    actual = np.fromfile(tmp_path / "quantized", np.float32)
    assert np.isclose(actual, np.moveaxis(pooled, 1, -1).ravel()).mean() > 0.999

    maps = reference.compute_responses(x[:, 0], [filters]).reshape(-1, 1, 21, 21)
    scatter = remove_patch_means(np.fromfile(tmp_path / "scatter").reshape(9, 9), 1)
    assert_allclose(
        scatter / (len(maps) * 19 * 19), reference.compute_patch_covariance(maps, (3, 3)), atol=1e-6
    )
    model = PCANet(filters=[filters, filters], block_size=7, block_overlap=0)
    assert_output_matches("features", model.fit_transform(x[:, 0]).toarray())

    layers = parse_layers("5C3-2S", (1, 21, 21), same_padding=False, n_classes=3)
    pooling = ops.build_native_pooling("spectral", 2)
    native_layers, relu = [layer.native for layer in layers], core.Activation.relu
    cnn = core.Cnn(native_layers, [0], [1], relu, pooling, core.Loss.cross_entropy, 0, n_threads=1)
    gradient = np.empty_like(parameters)
    core.cnn_gradient(cnn, parameters, x.reshape(9, 21, 21, 1), labels, 0, gradient)
    assert_output_matches("gradient", gradient)
    features = np.float64(x.reshape(9, -1))
    distances = ((features[:, None] - features) ** 2 / (features[:, None] + features)).sum(axis=2)
    assert_allclose(np.fromfile(tmp_path / "chi_square"), distances.ravel(), atol=1e-3)
    svm = FastLinearSVC(tol=1e-7, random_state=0).fit(features, labels)
    assert_output_matches("svm", np.vstack([svm.coef_.T, svm.intercept_]), np.float64)
