import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp.ops import use_backend
from ngp.ops.stereo.patch_cost import grey_quads, patch_cost


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(4, 21), st.integers(4, 21)), n=st.integers(1, 4)
)
def test_the_kernel_matches_the_reference(native_backend, shape, n):
    n_views, height, width = shape
    greys = 255 * torch.rand(shape)
    greys[0, :, : width // 2] = 7
    warps = (
        torch.eye(3, 4) + torch.randn(n_views, n, 3, 4) * torch.tensor([0.1, 0.1, 0.002])[:, None]
    )
    planes = torch.randn(2, n_views, height // 4, width // 4, 3)
    arguments = grey_quads(greys), torch.randint(n_views, (n_views, n)), warps, planes
    found = patch_cost(*arguments)
    with use_backend("reference"):
        # A nearly blank source's variance is a difference of sums that are 1e4 times as large.
        assert_close(found, patch_cost(*arguments), atol=1e-3, rtol=0)


def test_the_true_disparity_costs_least_whatever_the_exposure(native_backend):
    texture = 200 * torch.rand(16, 46)
    greys = torch.stack([texture[:, 3:43], 0.5 * texture[:, :40] + 40, texture[:, 6:]])
    warps = torch.eye(3, 4).repeat(3, 2, 1, 1)
    warps[0, :, 0, 3] = torch.tensor([1.0, -1.0])
    planes = torch.zeros(6, 3, 4, 10, 3)
    planes[..., 0] = torch.arange(6)[:, None, None, None]
    costs = patch_cost(grey_quads(greys), torch.tensor([[1, 2]] * 3), warps, planes)[:, 0, :, 2:-2]
    assert (costs.argmin(dim=0) == 3).all() and costs[3].max() < 0.01


def test_planes_that_are_not_finite_match_nothing(native_backend):
    planes = torch.tensor([torch.nan, torch.inf, -1e30])[:, None, None, None, None]
    warps, quads = torch.ones(1, 2, 3, 4), grey_quads(255 * torch.rand(1, 8, 8))
    costs = patch_cost(quads, torch.zeros(1, 2), warps, planes.expand(3, 1, 2, 2, 3))
    assert (costs == 1).all()
