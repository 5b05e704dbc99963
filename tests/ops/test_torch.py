import pytest

torch = pytest.importorskip("torch")

from pcanet.torch import SpectralPool2d  # noqa: E402


@pytest.mark.parametrize("size", [2, 3])
def test_values_and_gradients_match_matrix_norm(size):
    x = torch.randn(2, 3, 7, 9, generator=torch.Generator().manual_seed(0)).transpose(2, 3)
    x.requires_grad_()
    actual = SpectralPool2d(size)(x)
    expected = torch.linalg.matrix_norm(x.unfold(2, size, size).unfold(3, size, size), ord=2)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad((y**2).sum(), x)[0] for y in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_gradcheck_with_a_stride():
    x = torch.randn(1, 2, 5, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(SpectralPool2d((2, 3), stride=1), x.requires_grad_())


def test_a_second_derivative_is_rejected():
    x = torch.rand(1, 1, 4, 4, requires_grad=True)
    (gradient,) = torch.autograd.grad(
        SpectralPool2d()(x).sum() + (x**3).sum(), x, create_graph=True
    )
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()


def test_autocast():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), SpectralPool2d())
    x = torch.rand(3, 1, 8, 8)
    with torch.autocast("cpu"):
        pooled = network(x)
    pooled.sum().backward()
    torch.testing.assert_close(pooled, network(x), rtol=0.05, atol=0.05)
    assert network[0].weight.grad.abs().sum() > 0


def test_vmap():
    x, pool = torch.rand(2, 3, 6, 6, 5, requires_grad=True), SpectralPool2d(3)
    mapped, expected = torch.vmap(pool, in_dims=4)(x), pool(x.movedim(4, 0))
    torch.testing.assert_close(mapped, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (mapped, expected)))


@pytest.mark.filterwarnings("ignore")
def test_export():
    pool, x = SpectralPool2d((2, 3), stride=1), torch.rand(2, 3, 6, 7)
    batch = {"x": {0: torch.export.Dim("batch")}}
    exported = torch.export.export(pool, (x,), dynamic_shapes=batch).module()
    other = torch.rand(5, 3, 6, 7)
    torch.testing.assert_close(exported(other), pool(other))
    torch.library.opcheck(
        torch.ops.pcanet.spectral_pool2d, (x.requires_grad_(), [2, 2], [2, 2], "exact")
    )


def test_other_types_are_rejected():
    with pytest.raises(TypeError, match="float32 or float64 CPU"):
        SpectralPool2d()(torch.ones(1, 1, 4, 4, dtype=torch.bfloat16))


def pool_by_matrix_norm(x):
    return torch.linalg.matrix_norm(x.unfold(-2, 2, 1).unfold(-2, 3, 2), ord=2)


def compute_dual_tangent(function, x):
    with torch.autograd.forward_ad.dual_level():
        output = function(torch.autograd.forward_ad.make_dual(x, x.cos()))
        return torch.autograd.forward_ad.unpack_dual(output).tangent


FIRST_DERIVATIVES = {
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x.cos(),))[1],
    "forward_ad": compute_dual_tangent,
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).square().sum())(x),
    "vmap_of_grad": lambda f, x: torch.vmap(torch.func.grad(lambda x: f(x).square().sum()))(x),
    "vmap_of_jacfwd": lambda f, x: torch.vmap(torch.func.jacfwd(f))(x),
    "jacfwd_of_vmap": lambda f, x: torch.func.jacfwd(torch.vmap(f))(x),
}
# PyTorch's forward mode loads its decompositions through deprecated functions of its own.
ignore_torch_deprecations = pytest.mark.filterwarnings("ignore:::torch")


@ignore_torch_deprecations
@pytest.mark.parametrize("name", FIRST_DERIVATIVES)
def test_first_derivatives_match_matrix_norm(name):
    x = torch.randn(2, 4, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    differentiate, pool = FIRST_DERIVATIVES[name], SpectralPool2d((2, 3), (1, 2))
    torch.testing.assert_close(differentiate(pool, x), differentiate(pool_by_matrix_norm, x))


@ignore_torch_deprecations
@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
def test_nested_transforms_raise(outer, inner):
    with pytest.raises(RuntimeError, match="no second derivative"):
        outer(inner(SpectralPool2d()))(torch.rand(1, 2, 2))


@ignore_torch_deprecations
def test_compile_gives_one_graph_with_the_same_gradient():
    x, pool = torch.rand(2, 4, 7, requires_grad=True), SpectralPool2d((2, 3), (1, 2))
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (compiled, pool)))
