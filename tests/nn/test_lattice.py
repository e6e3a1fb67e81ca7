import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.native.lattice import INTERPOLATIONS, SUM, XOR
from ngp.nn import Lattice
from ngp.nn.lattice import lattice_shape


def shape_with(**changes):
    """The shape of a `Lattice`, without its table."""
    options = Lattice.__init__.__kwdefaults__ | changes
    del options["generator"]
    return lattice_shape(3, **options)


def random_lattice(n_dims=3, **options):
    sizes = {"n_levels": 3, "log2_table_size": 7, "base_resolution": 3, "growth": 1.6}
    lattice = Lattice(n_dims, **sizes | options)
    torch.nn.init.normal_(lattice.table)
    return lattice


def entry_at(vertex, resolution, **options):
    """The entry that one level reads for a vertex."""
    lattice = Lattice(
        n_levels=1, n_features=1, base_resolution=resolution, interpolation="nearest", **options
    )
    lattice.table.data = torch.arange(float(len(lattice.table)))
    return lattice(torch.tensor(vertex) / (resolution - 1)).item()


@given(
    n_dims=st.integers(2, 4),
    n_features=st.sampled_from([1, 2, 4, 8]),
    layout=st.sampled_from(["hash", "dense", "tiled"]),
    interpolation=st.sampled_from(INTERPOLATIONS),
    n=st.sampled_from([0, 1, 15, 49, 257, 1000]),
)
def test_kernels_match_the_twin(match_reference, n_dims, n_features, layout, interpolation, n):
    lattice = random_lattice(
        n_dims, n_features=n_features, layout=layout, interpolation=interpolation
    )
    points = (2 * torch.rand(n, n_dims) - 0.5).requires_grad_()
    match_reference(lambda: lattice(points), points, lattice.table)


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
        lattice = random_lattice(layout="tiled", n_levels=2, growth=600)
    assert_close(lattice(torch.rand(5, 3))[:, 2:], lattice.table[54:56].expand(5, 2))


@pytest.mark.parametrize("interpolation", ["linear", "smoothstep"])
def test_a_level_blends_with_half_a_cell_of_offset(backend, interpolation):
    lattice = Lattice(2, n_levels=1, n_features=1, base_resolution=4, interpolation=interpolation)
    lattice.table.data = torch.arange(16.0)
    w = 0.8 if interpolation == "linear" else 0.8**2 * (3 - 1.6)
    assert lattice(torch.tensor([0.1, 0.5])).item() == pytest.approx(w + 2 * 4, abs=1e-5)


def test_coordinates_that_are_not_finite_count_as_zero(backend):
    lattice = random_lattice()
    wild = torch.tensor([math.nan, math.inf, -math.inf, 1e30])
    points = torch.stack([wild, torch.full_like(wild, 0.3), wild], dim=1).requires_grad_()
    features = lattice(points)
    assert_close(features, lattice(torch.tensor([[0, 0.3, 0]])).expand(4, -1))
    features.sum().backward()
    assert lattice.table.grad.isfinite().all() and (points.grad[:, ::2] == 0).all()


def test_very_fine_levels_are_indexed_like_the_twin(match_reference):
    lattice, points = random_lattice(base_resolution=2**16, growth=8), torch.rand(100, 3)
    match_reference(lambda: lattice(points), lattice.table)


def test_the_table_gradient_has_the_same_bits_on_any_number_of_threads(threads):
    lattice, points = random_lattice(), torch.cat([torch.rand(900, 3), 1e-3 * torch.rand(4096, 3)])
    upstream, gradients = torch.randn(len(points), lattice.n_outputs), []
    for n in (1, 2, 7):
        threads(n)
        gradients += torch.autograd.grad(lattice(points), lattice.table, upstream)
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
def test_a_bad_setting_is_refused_by_name(options, cause):
    with pytest.raises(ngp.InputError, match=cause):
        Lattice(**options)


def test_levels_finer_than_float32_are_reported():
    with pytest.warns(ngp.NgpWarning, match=r"levels \[21\] are finer than 2\^24"):
        Lattice(n_levels=22, growth=2, log2_table_size=4)
