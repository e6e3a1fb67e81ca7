import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp.ops import use_backend
from ngp.ops.stereo.depth_fusion import depth_fusion
from ngp.ops.stereo.pinhole import random_pinholes


@given(n_points=st.integers(0, 40), n_views=st.integers(1, 4), width=st.integers(1, 14))
def test_the_kernel_matches_the_reference(native_backend, n_points, n_views, width):
    planes = torch.randn(n_views, 9, width, 4) * torch.tensor([0.1, 0.1, 0.02, 1])
    planes[..., 2] += 0.2
    planes[:, :2, :, :3] = 0
    arguments = (
        2 * torch.randn(n_points, 3),
        random_pinholes(n_views, torch.randn),
        planes,
        0.8,
        2.0,
    )
    found = depth_fusion(*arguments)
    with use_backend("reference"):
        assert_close(found, depth_fusion(*arguments), atol=1e-4, rtol=1e-4)


def test_a_vote_is_the_distance_to_the_plane_and_a_negative_weight_only_clears(native_backend):
    view = torch.tensor([[1.0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 100, 100, 0.5, 0.5]])
    plane = torch.tensor([0.6, 0, 0.8]) / 8  # It crosses the axis at a depth of 10.
    points = torch.tensor([[0, 0, z] for z in (2.0, 9.5, 10.25, 12, -3)])
    for trust, votes in ((1.0, [1, 0.4, -0.2, 0, 0]), (-1.0, [1, 0, 0, 0, 0])):
        planes = torch.cat([plane, torch.tensor([trust])]).view(1, 1, 1, 4)
        sums = depth_fusion(points, view, planes, 1.0, 0.0)
        assert_close((sums[:, 0] / sums[:, 1]).nan_to_num(), torch.tensor(votes).float())
        assert sums[:, 2].tolist() == [0, trust > 0, trust > 0, 0, 0]
