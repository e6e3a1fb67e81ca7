import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ngp.native.training import ErrorSums
from ngp.ops import use_backend
from ngp.ops.training.error_map import update_error_map
from ngp.ops.training.photo_loss import tiny_objective


@given(
    n=st.sampled_from([0, 1, 33, 2500]),
    n_patches=st.sampled_from([200, 5000]),
    n_kinds=st.integers(1, 4),
)
def test_the_kernel_matches_the_reference(native_backend, n, n_patches, n_kinds):
    _, priors, batch = tiny_objective(torch.rand, n)
    batch.pdf[::5] = torch.inf
    slots, scores = torch.randint(n_patches, (n,)), 0.2 * torch.randn(n, 10)
    scores[:, 0] = torch.rand(n_patches)[slots]  # Rays that share a patch agree, in any order.
    kinds = torch.rand(n_patches), torch.rand(n_patches) < 0.7, torch.rand(2, 20, 20, 5)
    kept = ErrorSums(*(*kinds, torch.rand(2, 6))[:n_kinds])
    expected = ErrorSums(*(x.clone() for x in kept[:n_kinds]))
    arguments = 0.4, priors.cameras, batch, slots, scores
    sums = update_error_map(kept, *arguments)
    with use_backend("reference"):
        assert_close(sums, update_error_map(expected, *arguments), rtol=1e-5, atol=0)
    assert_close(kept, expected, rtol=1e-5, atol=1e-4)  # A photo's sums have a thousand terms.


def test_rays_take_turns_and_those_that_are_not_finite_are_left_out(backend):
    _, priors, batch = tiny_objective(torch.rand, 5)
    kept, slots = ErrorSums(torch.zeros(4), None, torch.zeros(2, 20, 20, 5)), [0, 0, 1, 2, 2]
    scores = torch.tensor([1, 1, torch.inf, torch.nan, 1])[:, None].repeat(1, 10)
    batch.pdf.fill_(0.5)
    sums = update_error_map(kept, 0.5, priors.cameras, batch, torch.tensor(slots), scores)
    assert kept.errors.tolist() == [0.75, 0, 0.5, 0]
    assert sums[0].isnan() and sums[2] == 10
    assert kept.regions.sum(dim=(0, 1, 2)).tolist() == [3] * 5
