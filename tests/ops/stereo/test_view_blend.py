import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from ngp.ops import use_backend
from ngp.ops.stereo.pinhole import random_pinholes
from ngp.ops.stereo.view_blend import view_blend


@given(n_points=st.integers(0, 70), width=st.integers(1, 14), sharpness=st.floats(1, 16))
def test_the_kernel_matches_the_reference(native_backend, n_points, width, sharpness):
    normals = normalize(torch.randn(n_points, 3) - torch.tensor([0, 0, 1]))
    picture = 5 + torch.randn(9, width), torch.rand(9, width, 8)
    view = random_pinholes(1, torch.randn)[0]
    arguments = 2 * torch.randn(n_points, 3), normals, view, *picture, 0.6, sharpness
    found = torch.rand(n_points, 8)
    expected = found.clone()
    view_blend(found, *arguments)
    with use_backend("reference"):
        view_blend(expected, *arguments)
    assert_close(found, expected, atol=1e-5, rtol=1e-3)  # The power magnifies a rounding.
