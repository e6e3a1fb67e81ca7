import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from ngp.ops import use_backend
from ngp.ops.stereo.photo_consistency import photo_consistency, value_quads
from ngp.ops.stereo.pinhole import random_pinholes


@given(n_points=st.integers(0, 40), n_views=st.integers(1, 5), n_columns=st.integers(1, 7))
def test_the_kernel_matches_the_reference(native_backend, n_points, n_views, n_columns):
    normals = normalize(torch.randn(n_points, 3) - torch.tensor([0, 0, 1]))
    quads = value_quads(torch.randn(n_views, 10, 2 * n_columns))
    depths = 5.0 * torch.randint(-1, 3, (n_views, 5, n_columns)).clamp_max(1)
    views = random_pinholes(n_views, torch.randn)
    arguments = torch.randn(n_points, 3), normals, views, quads, depths, 0.4
    found = photo_consistency(*arguments)
    with use_backend("reference"):
        # A variance is a difference of means of squares, which reach 50.
        assert_close(found, photo_consistency(*arguments), atol=1e-3, rtol=1e-4)


def test_one_step_of_gauss_newton_finds_a_painted_wall(native_backend):
    shifts, columns = torch.tensor([-3.0, 0, 3]), torch.arange(80) + 0.5
    views = torch.tensor([1.0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 10, 100, 100, 40, 2]).repeat(3, 1)
    views[:, 3] = shifts
    paint = (3 * ((columns - 40) / 10 - shifts[:, None])).sin()
    quads, depths = value_quads(2 * paint[:, None].repeat(1, 4, 1)), torch.full((3, 2, 40), 10.0)
    points, normals = torch.tensor([[0, 0, -0.2]]), torch.tensor([[0, 0, -1.0]])
    *_, covariance, variance, _ = photo_consistency(points, normals, views, quads, depths, 1.0)[0]
    assert abs(-covariance / variance + 0.2) < 0.02
