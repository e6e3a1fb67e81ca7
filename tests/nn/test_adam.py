import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.nn import HashGrid, SparseAdam
from ngp.ops import use_backend

DTYPES = st.sampled_from([torch.float32, torch.float16])


def assert_same_state(backend, make_parameter_and_loss, beta1=0.9, exact_sums=True):
    states = []
    for name in ("reference", backend):
        torch.manual_seed(1)
        parameter, loss = make_parameter_and_loss()
        optimizer = SparseAdam([parameter], lr=0.1, betas=(beta1, 0.99), weight_decay=0.3)
        with use_backend(name):
            for _ in range(3):
                optimizer.zero_grad()
                loss().backward()
                optimizer.step()
        states.append(
            [parameter, *(optimizer.state[parameter][k] for k in ("exp_avg", "exp_avg_sq"))]
        )
    for reference, kernel in zip(*states, strict=True):
        if reference.dtype == torch.float32:
            assert_close(kernel, reference, atol=1e-4, rtol=1e-4)
        elif not exact_sums:  # Half sums are good to about the bfloat16 moments' own spacing.
            assert_close(kernel, reference, atol=5e-3, rtol=2**-5)
        else:  # Both draw the same noise, so only a value at a rounding boundary may differ.
            assert (kernel != reference).sum() <= 1 + 0.01 * reference.numel()
            assert_close(kernel, reference, atol=5e-3, rtol=2**-6)


@given(dtype=DTYPES, beta1=st.sampled_from([0.0, 0.9]), n=st.sampled_from([0, 1, 15, 17, 40000]))
def test_the_dense_kernel_matches_the_reference(native_backend, dtype, beta1, n):
    def make():
        parameter = torch.nn.Parameter(torch.randn(n).to(dtype))
        return parameter, lambda: (parameter * torch.randn(n).relu()).sum()

    assert_same_state(native_backend, make, beta1)


@given(
    dtype=DTYPES,
    n_dims=st.integers(2, 4),
    n_features=st.sampled_from([1, 2, 4, 8]),
    n=st.sampled_from([0, 1, 300]),
)
def test_the_factored_kernel_matches_the_reference(native_backend, dtype, n_dims, n_features, n):
    def make():
        sizes = {
            "n_levels": 3,
            "log2_table_size": 11,
            "base_resolution": 4,
            "finest_resolution": 64,
        }
        grid = HashGrid(n_dims, n_features=n_features, dtype=dtype, sparse_gradient=True, **sizes)
        points, upstream = torch.rand(n, n_dims), torch.rand(n, grid.n_outputs)
        return grid.table, lambda: (grid(points) * upstream).sum()

    assert_same_state(native_backend, make, exact_sums=native_backend != "cuda" or n_features == 1)


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_a_half_table_learns_from_gradients_of_any_size(backend, size):
    sizes = {"n_levels": 2, "log2_table_size": 12, "base_resolution": 1}
    grid = HashGrid(dtype=torch.float16, sparse_gradient=True, **sizes)
    optimizer = SparseAdam(grid.parameters(), betas=(0.5, 0.5))
    points = torch.rand(40_000, 3)  # The coarse level's sums are too long for halves.
    upstream = size * (1 + torch.rand(len(points), grid.n_outputs))
    (expected,) = torch.autograd.grad(grid(points), grid.table, upstream)
    grid(points).backward(upstream)
    optimizer.step()
    found = 2 * optimizer.state[grid.table]["exp_avg"].float()
    assert_close(found / size, expected.to_dense() / size, atol=1e-4, rtol=0.015)


def test_it_is_adam_where_every_value_has_a_gradient(backend):
    ours, theirs = (torch.nn.Parameter(torch.linspace(1, 2, 37)) for _ in range(2))
    settings = {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-15}
    optimizers = SparseAdam([ours], **settings), torch.optim.Adam([theirs], **settings)
    for _ in range(20):
        for parameter, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            parameter.pow(3).sum().backward()
            optimizer.step()
    assert_close(ours, theirs)


def test_zero_and_non_finite_gradients_change_nothing(backend):
    parameter = torch.nn.Parameter(torch.ones(5))
    optimizer = SparseAdam([parameter], lr=0.5)
    parameter.grad = torch.ones(5)
    optimizer.step()
    parameter.grad = torch.tensor([0, math.nan, math.inf, 1e30, 1])
    optimizer.step()
    assert_close(parameter.data, torch.tensor([0.5, 0.5, 0.5, 0.5, 0]))
    assert_close(optimizer.state[parameter]["exp_avg"][:4], torch.full((4,), 0.1))


def test_updates_below_half_precision_add_up(backend):
    parameter = torch.nn.Parameter(torch.ones(4096, dtype=torch.float16))
    optimizer = SparseAdam([parameter], lr=1e-5)  # a fiftieth of the spacing of halves below 1
    for _ in range(100):
        parameter.grad = torch.ones_like(parameter)
        optimizer.step()
    assert 1 - parameter.detach().double().mean().item() == pytest.approx(1e-3, rel=0.05)


def test_a_loaded_state_continues_the_same_run():
    def run(parameter, optimizer):
        parameter.grad = torch.full_like(parameter, 1e-5)  # its square is below any half
        optimizer.step()

    first = torch.nn.Parameter(torch.ones(100, dtype=torch.float16))
    optimizer = SparseAdam([first])
    run(first, optimizer)
    second = copy.deepcopy(first)
    resumed = SparseAdam([second])
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    run(first, optimizer)
    run(second, resumed)
    assert torch.equal(first, second)


@pytest.mark.parametrize("options", [{"lr": -1}, {"betas": (0.9, 1)}, {"eps": 0}])
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(ngp.InputError, match=next(iter(options))):
        SparseAdam([torch.nn.Parameter(torch.ones(1))], **options)


def test_weight_decay_is_adamws_where_a_value_moves_and_nothing_elsewhere(backend):
    ours, theirs = (torch.nn.Parameter(torch.ones(20)) for _ in range(2))
    ours.grad = theirs.grad = torch.arange(20.0)
    SparseAdam([ours], lr=0.1, weight_decay=0.5).step()
    torch.optim.AdamW([theirs], lr=0.1, weight_decay=0.5).step()
    assert_close(ours[1:], theirs[1:])
    assert ours[0] == 1
