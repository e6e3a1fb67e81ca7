import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.native.grid_encoding import INTERPOLATIONS, SUM, XOR
from ngp.nn import HashGrid, Lattice
from ngp.nn.grid_encoding import tiny_cuda_nn_shape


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
def test_kernels_match_the_reference(
    match_reference, n_dims, n_features, n_levels, n_idle, dtype, n
):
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


def test_the_finest_resolution_is_indexed_like_the_reference(match_reference):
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


def shape_with(**changes):
    """The shape of a `Lattice`, without its table."""
    options = Lattice.__init__.__kwdefaults__ | changes
    del options["generator"]
    return tiny_cuda_nn_shape(3, **options)


def random_general_grid(n_dims=3, **options):
    sizes = {"n_levels": 3, "log2_table_size": 7, "base_resolution": 3, "growth": 1.6}
    grid = Lattice(n_dims, **sizes | options)
    torch.nn.init.normal_(grid.table)
    return grid


def entry_at(vertex, resolution, **options):
    """The entry that one level reads for a vertex."""
    grid = Lattice(
        n_levels=1, n_features=1, base_resolution=resolution, interpolation="nearest", **options
    )
    grid.table.data = torch.arange(float(len(grid.table)))
    return grid(torch.tensor(vertex) / (resolution - 1)).item()


@given(
    n_dims=st.integers(2, 4),
    n_features=st.sampled_from([1, 2, 4, 8]),
    layout=st.sampled_from(["hash", "dense", "tiled"]),
    interpolation=st.sampled_from(INTERPOLATIONS),
    n=st.sampled_from([0, 1, 15, 49, 257, 1000]),
)
def test_kernels_match_the_reference_in_tiny_cuda_nns_layouts(
    match_reference, n_dims, n_features, layout, interpolation, n
):
    grid = random_general_grid(
        n_dims, n_features=n_features, layout=layout, interpolation=interpolation
    )
    points = (2 * torch.rand(n, n_dims) - 0.5).requires_grad_()
    match_reference(lambda: grid(points), points, grid.table)


def test_sizes_are_those_of_tiny_cuda_nn():
    assert shape_with().n_values == 14_229_504
    slow = shape_with(growth=1.5)
    assert [level.n_entries for level in slow.levels[:5]] == [4096, 13824, 46656, 157464, 524288]
    assert slow.n_values == 13_026_992
    assert shape_with(growth=1.587401).levels[3].n_entries == 64**3  # 65^3 in float64
    assert shape_with(log2_table_size=18).levels[2].addressing == SUM  # exactly fits


def test_vertices_have_the_entries_of_tiny_cuda_nn(backend):
    assert entry_at([1, 2, 3], 129) == 128476
    assert entry_at([1, 2, 3], 5) == 1 + 2 * 5 + 3 * 25
    assert entry_at([5, 0, 0], 5) == entry_at([0, 1, 0], 5)
    assert entry_at([3, 0, 5], 5) == 0  # 125 entries are rounded up to 128.
    assert entry_at([-1, 0, 0], 5) == 127


def test_levels_whose_strides_overflowed_can_be_read_as_they_were():
    now, then = (shape_with(legacy_strides=old).levels for old in (False, True))
    assert [level.addressing for level in now[12:]] == [XOR] * 4
    assert [(level.addressing, *level.strides[:3]) for level in then[12:]] == [
        (SUM, 1, 2**k, 0) for k in range(16, 20)
    ]
    assert now[:12] == then[:12]


def test_a_level_that_tiny_cuda_nn_cannot_index_is_constant_and_says_so():
    with pytest.warns(ngp.NgpWarning, match=r"levels \[1\]"):
        grid = random_general_grid(layout="tiled", n_levels=2, growth=600)
    assert_close(grid(torch.rand(5, 3))[:, 2:], grid.table[54:56].expand(5, 2))


@pytest.mark.parametrize("interpolation", ["linear", "smoothstep"])
def test_a_level_blends_with_half_a_cell_of_offset(backend, interpolation):
    grid = Lattice(2, n_levels=1, n_features=1, base_resolution=4, interpolation=interpolation)
    grid.table.data = torch.arange(16.0)
    w = 0.8 if interpolation == "linear" else 0.8**2 * (3 - 1.6)
    assert grid(torch.tensor([0.1, 0.5])).item() == pytest.approx(w + 2 * 4, abs=1e-5)


def test_coordinates_that_are_not_finite_count_as_zero(backend):
    grid = random_general_grid()
    wild = torch.tensor([math.nan, math.inf, -math.inf, 1e30])
    points = torch.stack([wild, torch.full_like(wild, 0.3), wild], dim=1).requires_grad_()
    features = grid(points)
    assert_close(features, grid(torch.tensor([[0, 0.3, 0]])).expand(4, -1))
    features.sum().backward()
    assert grid.table.grad.isfinite().all() and (points.grad[:, ::2] == 0).all()


def test_very_fine_levels_are_indexed_like_the_reference(match_reference):
    grid, points = random_general_grid(base_resolution=2**16, growth=8), torch.rand(100, 3)
    match_reference(lambda: grid(points), grid.table)


def test_the_general_table_gradient_has_the_same_bits_on_any_number_of_threads(threads):
    grid, points = (
        random_general_grid(),
        torch.cat([torch.rand(900, 3), 1e-3 * torch.rand(4096, 3)]),
    )
    upstream, gradients = torch.randn(len(points), grid.n_outputs), []
    for n in (1, 2, 7):
        threads(n)
        gradients += torch.autograd.grad(grid(points), grid.table, upstream)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_dims": 5}, "dimensions"),
        ({"growth": math.nan}, "growth"),
        ({"layout": "dense"}, "would have .* values"),
        ({"interpolation": "cubic"}, "interpolation"),
    ],
)
def test_a_bad_tiny_cuda_nn_setting_is_refused_by_name(options, cause):
    with pytest.raises(ngp.InputError, match=cause):
        Lattice(**options)


def test_levels_finer_than_float32_are_reported():
    with pytest.warns(ngp.NgpWarning, match=r"levels \[21\] are finer than 2\^24"):
        Lattice(n_levels=22, growth=2, log2_table_size=4)
