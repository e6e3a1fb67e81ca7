import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp.native.inputs import RayBatch
from ngp.ops import use_backend
from ngp.ops.training.error_map import update_error_map


def batch_of(pdf, slots):
    return RayBatch(None, None, None, None, None, pdf, slots, None, None)


@given(n=st.sampled_from([0, 1, 33, 2500]), n_patches=st.sampled_from([200, 5000]))
def test_the_kernel_matches_the_reference(native_backend, n, n_patches):
    slots, errors = torch.randint(n_patches, (n,)), torch.rand(n_patches)
    # Rays that share a patch agree, so that their order does not matter.
    arguments = 0.4, batch_of(0.02 + torch.rand(n), slots), torch.rand(n_patches)[slots]
    expected = errors.clone()
    sums = update_error_map(errors, *arguments)
    with use_backend("reference"):
        assert_close(sums, update_error_map(expected, *arguments), rtol=1e-5, atol=0)
    assert_close(errors, expected)


def test_rays_take_turns_and_those_that_are_not_finite_are_left_out(backend):
    errors, slots = torch.zeros(4), torch.tensor([0, 0, 1, 2, 2])
    ray_errors = torch.tensor([1, 1, torch.inf, torch.nan, 1])
    sums = update_error_map(errors, 0.5, batch_of(torch.full((5,), 0.5), slots), ray_errors)
    assert errors.tolist() == [0.75, 0, 0.5, 0]
    assert sums[0].isnan() and sums[2] == 10
