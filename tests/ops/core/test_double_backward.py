"""Second derivatives."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import grad, gradgradcheck
from torch.func import functional_call

import ngp
from ngp.compat import tinycudann
from ngp.native.inputs import ACTIVATIONS
from ngp.nn import FusedMLP, HashGrid, Lattice
from ngp.volume import OccupancyGrid, composite, march
from tests.nn.test_mlp import off_the_kinks

SIZES = {"n_levels": 3, "log2_table_size": 6, "base_resolution": 2}


def randomized(module):
    for weights in module.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    return module


def match_slopes(match_reference, module, x, **options):
    """The gradient by `x` is the function under test, and every one of its inputs a leaf."""
    d_y = torch.randn(len(x), module.n_outputs, requires_grad=True)
    (weights,) = module.parameters()

    def slopes():
        # A ReLU network's slopes do not depend on x at all.
        return grad(module(x), x, d_y, create_graph=True)[0] + 0 * x

    match_reference(slopes, x.requires_grad_(), weights, d_y, **options)


@given(
    n_dims=st.integers(2, 4),
    n_features=st.sampled_from([1, 2, 8]),
    kind=st.sampled_from(["smoothstep", "linear", "nearest", "own", "own half", "own coarse"]),
    n=st.sampled_from([0, 1, 49, 300]),
)
def test_grid_kernels_match_the_reference(match_reference, n_dims, n_features, kind, n):
    if kind.startswith("own"):
        dtype = torch.float16 if "half" in kind else torch.float32
        grid = HashGrid(n_dims, n_features=n_features, finest_resolution=9, dtype=dtype, **SIZES)
        grid.n_active_levels -= "coarse" in kind
    else:
        grid = Lattice(n_dims, n_features=n_features, interpolation=kind, **SIZES)
    error = (
        1e-3 if "half" in kind else 0
    )  # The reference rounds this gradient to the table's dtype.
    match_slopes(match_reference, randomized(grid), 1.2 * torch.rand(n, n_dims) - 0.1, error=error)


@given(
    ends=st.sampled_from([(3, 1), (32, 16), (31, 17)]),
    width=st.sampled_from([16, 40, 64]),
    n_hidden_layers=st.integers(0, 2),
    activation=st.sampled_from([name for name in ACTIVATIONS if name != "exp"]),
    output_activation=st.sampled_from(ACTIVATIONS),
    bias=st.booleans(),
    n=st.sampled_from([0, 1, 25, 130, 500]),
)
def test_mlp_kernels_match_the_reference(
    match_reference, mlp_error, ends, width, n_hidden_layers, activation, output_activation, bias, n
):
    activations = {"activation": activation, "output_activation": output_activation}
    mlp = FusedMLP(*ends, width=width, n_hidden_layers=n_hidden_layers, bias=bias, **activations)
    mlp.weights.data += 0.02 * torch.randn_like(mlp.weights)
    x = off_the_kinks(mlp, torch.randn(n, ends[0]), 1e-5 + 0.4 * mlp_error())
    # Softplus is sharpened tenfold, and so is the effect of a rounded sum on its curvature.
    match_slopes(match_reference, mlp, x, error=4 * mlp_error())


def small_field():
    grid = {"otype": "HashGrid", "n_levels": 2, "log2_hashmap_size": 4, "base_resolution": 2}
    network = {"n_neurons": 16, "n_hidden_layers": 1, "activation": "Softplus"}
    grid["interpolation"] = "Smoothstep"
    return randomized(tinycudann.NetworkWithInputEncoding(3, 1, grid, network, dtype=torch.float32))


def eikonal(field, x):
    (slopes,) = grad(field(x).sum(), x, create_graph=True)
    return (slopes.norm(dim=1) - 1).square().mean()


@pytest.mark.parametrize("own", [False, True])
def test_an_eikonal_step_runs_no_reference_and_sums_no_table_gradient_in_vain(own):
    field = torch.nn.Sequential(HashGrid(**SIZES), FusedMLP(12, 1)) if own else small_field()
    x = torch.rand(9, 3, requires_grad=True)
    with patch("ngp.ops.core.single_use.SingleUse.reference_gradients", side_effect=AssertionError):
        with (
            patch("ngp.ops.network.grid_encoding._grid_encoding_d_values") as general_sums,
            patch("ngp.ops.network.grid_encoding.table_gradient") as own_sums,
        ):
            loss = eikonal(field, x)
            assert not general_sums.called and not own_sums.called
        loss.backward()
    assert all(weights.grad.abs().sum() > 0 for weights in field.parameters())


def test_an_eikonal_loss_has_the_gradients_of_double_precision():
    field, x = small_field(), torch.rand(30, 3, requires_grad=True)
    found = grad(eikonal(field, x), [x, field.params])
    expected = grad(eikonal(field.double(), x), [x, field.params])
    torch.testing.assert_close(found, expected, check_dtype=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("case", ["by weights", "by both", "third"])
def test_what_the_kernels_leave_to_the_references_is_right_too(case):
    field, x = small_field(), torch.rand(9, 3, requires_grad=case != "by weights")

    def result(field):
        leaves = [field.params, x][: 1 + x.requires_grad]
        loss = eikonal(field, x) if case == "third" else field(x).square().sum()
        return grad(sum(g.square().sum() for g in grad(loss, leaves, create_graph=True)), leaves)

    for found, expected in zip(result(field), result(field.double()), strict=True):
        assert (found - expected).norm() < 1e-4 * expected.norm()


def test_a_second_backward_through_a_gradient_is_named():
    x, mlp = torch.rand(4, 3, requires_grad=True), FusedMLP(3, 1)
    (slopes,) = grad(mlp(x).sum(), x, create_graph=True)
    slopes.sum().backward()
    with pytest.raises(ngp.StaleGraphError, match="create_graph=True"):
        slopes.sum().backward()


@pytest.mark.parametrize(
    "make",
    [
        small_field,
        lambda: Lattice(**SIZES),
        lambda: HashGrid(finest_resolution=5, **SIZES),
        lambda: FusedMLP(
            3, 2, width=16, activation="squareplus", output_activation="sigmoid", bias=True
        ),
        ngp.nn.SphericalHarmonics,
        lambda: ngp.nn.Frequency(3, 2),
        lambda: ngp.nn.OneBlob(3, 4),
    ],
)
def test_the_references_pass_gradgradcheck(make):
    module, x = randomized(make()).double(), torch.rand(4, 3).double().requires_grad_()
    weights = dict(module.named_parameters())

    def call(x, *values):
        return functional_call(module, dict(zip(weights, values, strict=True)), x)

    assert gradgradcheck(call, (x, *weights.values()), fast_mode=True)


def test_compositing_passes_gradgradcheck(random_rays):
    samples = march(*(x.double() for x in random_rays(4)[:2]), OccupancyGrid(4).double(), step=0.5)
    n = len(samples.arcs)
    inputs = [torch.rand(shape).double().requires_grad_() for shape in ((n,), (n, 2))]
    assert n and gradgradcheck(lambda *x: composite(samples, *x), inputs, fast_mode=True)
