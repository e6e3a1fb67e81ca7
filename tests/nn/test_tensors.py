"""What holds for every module: any shape, stride and dtype, and right second derivatives."""

import copy

import pytest
import torch
from torch.testing import assert_close

import ngp
from ngp.nn import FusedMLP, HashGrid, SphericalHarmonics


def small_grid():
    grid = HashGrid(
        n_levels=2, n_features=2, log2_table_size=5, base_resolution=2, finest_resolution=5
    )
    torch.nn.init.normal_(grid.table)
    return grid


def small_mlp(n_inputs=3):
    return FusedMLP(n_inputs, 2, width=16, activation="tanh", bias=True)


@pytest.fixture(params=[small_grid, small_mlp, SphericalHarmonics])
def module(request):
    return request.param()


@pytest.mark.parametrize("leading", [(), (0,), (4, 5), (2, 0, 3)])
def test_leading_dimensions_are_kept(module, leading):
    x = torch.rand(*leading, 3, requires_grad=True)
    y = module(x)
    assert y.shape == (*leading, module.n_outputs)
    assert torch.equal(y.reshape(-1, module.n_outputs), module(x.reshape(-1, 3)))
    y.sum().backward()
    assert x.grad.shape == x.shape


def test_strided_inputs_and_gradients_give_the_values_of_copies(module):
    x = torch.rand(3, 258, requires_grad=True)
    rows = x.T[::2]
    upstream = torch.randn(module.n_outputs, 1).expand(-1, 129).T
    strided = torch.autograd.grad(module(rows), x, upstream)
    assert_close(strided, torch.autograd.grad(module(rows.clone()), x, upstream.clone()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_gradients_come_back_in_the_inputs_dtype(module, dtype):
    x = torch.rand(5, 3).to(dtype).requires_grad_()
    y = module(x)
    assert_close(y.float(), module(x.float()))
    y.sum().backward()
    assert x.grad.dtype == dtype


def test_autocast_and_the_default_dtype_change_nothing(backend, module):
    x = torch.rand(5, 3)
    expected = module(x)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast(x.device.type):
            assert torch.equal(module(x), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_bad_tensors_are_refused(module):
    with pytest.raises(TypeError, match=r"floating-point tensor, got torch\.int64"):
        module(torch.zeros(4, 3, dtype=torch.int64))
    with pytest.raises(ngp.InputError, match=r"shape \[N, 3\], got \[4, 2\]"):
        module(torch.zeros(4, 2))


def test_another_device_is_refused_naming_both():
    with pytest.raises(ngp.InputError, match=r"'cpu', got 'meta'"):
        small_mlp()(torch.zeros(4, 3, device="meta"))


def test_the_references_pass_gradcheck(module):
    module, x = module.double(), torch.rand(4, 3, dtype=torch.float64, requires_grad=True)
    weights = dict(module.named_parameters())

    def call(x, *values):
        return torch.func.functional_call(module, dict(zip(weights, values, strict=True)), x)

    assert torch.autograd.gradcheck(call, (x, *weights.values()), fast_mode=True)


def test_an_eikonal_loss_has_the_gradients_of_plain_double_precision_torch(backend, mlp_error):
    grid, mlp, x = small_grid(), small_mlp(4), torch.rand(30, 3)

    def gradients(field, x, weights):
        (slope,) = torch.autograd.grad(field(x.requires_grad_())[:, 0].sum(), x, create_graph=True)
        return torch.autograd.grad((slope.norm(dim=1) - 1).square().mean(), [x, *weights])

    table, weights = (copy.deepcopy(p).double() for p in (grid.table, mlp.weights))

    def plain(x):
        features = ngp.reference.network.grid_encoding.grid_encoding(grid.shape, x, table)
        return ngp.reference.network.mlp.mlp(mlp.shape, features, weights)

    expected = gradients(plain, x.double(), [table, weights])
    found = gradients(lambda x: mlp(grid(x)), x, [grid.table, mlp.weights])
    for ours, exact in zip(found, expected, strict=True):
        rounding = mlp_error() * float(exact.abs().max())
        assert_close(ours, exact, check_dtype=False, atol=1e-4 + rounding, rtol=1e-4)
