import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.nn import HashGrid


def random_grid(n_dims=3, **options):
    options = {"n_levels": 4, "log2_table_size": 9, "base_resolution": 3} | options
    grid = HashGrid(n_dims, **{"finest_resolution": 40} | options)
    torch.nn.init.normal_(grid.table)
    return grid


@given(
    n_dims=st.integers(2, 4),
    n_features=st.sampled_from([1, 2, 4, 8]),
    n_levels=st.integers(1, 5),
    n_idle=st.integers(0, 1),
    dtype=st.sampled_from([torch.float32, torch.float16]),
    n=st.sampled_from([0, 1, 15, 49, 257, 1000]),
)
def test_kernels_match_the_twin(match_reference, n_dims, n_features, n_levels, n_idle, dtype, n):
    grid = random_grid(n_dims, n_features=n_features, n_levels=n_levels, dtype=dtype)
    grid.n_active_levels = max(1, n_levels - n_idle)
    points = (1.2 * torch.rand(n, n_dims) - 0.1).requires_grad_()
    match_reference(lambda: grid(points), points, grid.table)


@pytest.mark.parametrize("n_dims", [2, 3, 4])
def test_a_dense_level_reproduces_a_linear_function(backend, n_dims):
    grid = HashGrid(n_dims, n_levels=1, n_features=1, base_resolution=4, finest_resolution=4)
    slope = torch.tensor([1.0, -2.0, 3.0, 0.5])[:n_dims]
    vertices = torch.cartesian_prod(*[torch.linspace(0, 1, 5)] * n_dims).flip(1)
    grid.table.data[: len(vertices), 0] = vertices @ slope
    points = torch.cat([torch.rand(50, n_dims), vertices[[0, -1]]]).requires_grad_()
    values = grid(points)[:, 0]
    assert_close(values, points @ slope)
    assert_close(torch.autograd.grad(values.sum(), points)[0], slope.expand_as(points))


def test_points_outside_the_cube_are_clamped_and_nan_is_zero(backend):
    grid = random_grid()
    wild = torch.tensor([-0.25, 0, 1, 1.5, math.nan, math.inf, -math.inf])
    tame = torch.tensor([0.0, 0, 1, 1, 0, 1, 0])
    points = torch.stack([wild, wild * 0 + 0.3, wild], dim=1).requires_grad_()
    middle = torch.where(wild.isfinite(), 0.3, 0.0)
    assert_close(grid(points), grid(torch.stack([tame, middle, tame], dim=1)))
    grid(points).sum().backward()
    assert grid.table.grad.isfinite().all()
    assert (points.grad[[0, 3, 4, 5, 6], 0] == 0).all()


def test_every_half_value_is_read_exactly(backend):
    grid = HashGrid(2, n_levels=1, n_features=1, base_resolution=256, dtype=torch.float16)
    halves = torch.arange(-(2**15), 2**15).short().view(torch.float16).nan_to_num(0, 0, 0)
    grid.table.data[: 257 * 256].view(256, 257)[:, :256] = halves.view(256, 256)
    vertices = torch.cartesian_prod(*[torch.arange(256) / 256] * 2).flip(1)
    assert torch.equal(grid(vertices)[:, 0], halves.float())


def test_the_finest_resolution_is_indexed_like_the_twin(match_reference):
    grid = random_grid(base_resolution=2**16, finest_resolution=2**24, n_levels=2)
    points = torch.rand(100, 3)
    match_reference(lambda: grid(points), grid.table)


@pytest.mark.parametrize("n_features", [1, 4, 8])
def test_the_table_gradient_has_the_same_bits_on_any_number_of_threads(threads, n_features):
    grid = random_grid(n_features=n_features)
    points = torch.cat([torch.rand(3000, 3), 0.5 + 1e-3 * torch.rand(4096, 3)])
    upstream, gradients = torch.randn(len(points), grid.n_outputs), []
    for n in (1, 2, 7):
        threads(n)
        gradients += torch.autograd.grad(grid(points), grid.table, upstream)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


def test_a_box_maps_to_the_unit_cube_in_double_precision():
    low = torch.tensor([5e6, -2.0, 0.0], dtype=torch.float64)
    plain, boxed = random_grid(), random_grid(box=torch.stack([low, low + 4]))
    boxed.table = plain.table
    points = torch.rand(20, 3, dtype=torch.float64)
    assert_close(boxed(low + 4 * points), plain(points), atol=1e-4, rtol=0)


def test_a_copy_and_a_state_dict_give_the_same_features():
    grid, points = random_grid(dtype=torch.float16, log2_table_size=18), torch.rand(9, 3)
    fresh = random_grid(dtype=torch.float16, log2_table_size=18)
    fresh.load_state_dict(grid.state_dict())
    assert torch.equal(fresh(points), grid(points))
    assert torch.equal(copy.deepcopy(grid)(points), grid(points))


@pytest.mark.parametrize(
    "options",
    [
        {"n_dims": 5},
        {"n_features": 3},
        {"n_levels": 0},
        {"log2_table_size": 29},
        {"finest_resolution": 8},
        {"dtype": torch.int32},
        {"box": [[0, 0, 0], [1, 0, 1]]},
    ],
)
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(ngp.InputError, match=next(iter(options))):
        HashGrid(**options)


def test_casting_the_module_leaves_its_box_exact():
    box = [[3000, 0, 0], [3001, 1, 1]]
    assert HashGrid(log2_table_size=8, box=box).half().box.tolist() == box
