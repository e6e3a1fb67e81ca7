import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from ngp.native.inputs import AdamRule, Rays, Sampling
from ngp.ops.training.fit_field import fit_field
from ngp.ops.training.photo_loss import tiny_objective
from ngp.reference.training import fit_field as reference

SAMPLING = Sampling(1e-4, 0.0, 0, 0.1)
RULE = AdamRule(0.1, 0.5, 0.5, 1e-3, 0.0, 7)


def run(function, field, rays, terms, **options):
    """The results, the table's new means, and the table."""
    weights = field.weights()._make(x.detach().clone() for x in field.weights())
    moments = torch.zeros_like(weights.table), torch.zeros_like(weights.table)
    results = function(field.shape(SAMPLING), rays, weights, terms, RULE, *moments, **options)
    return *results, moments[0], weights.table


def objective_for(n):
    weights, priors, batch = tiny_objective(torch.rand, n)
    return weights, priors._replace(outlier_limits=None), batch  # A rounding could tip an outlier.


@given(n=st.sampled_from([1, 70, 300]), contracted=st.booleans())
def test_the_fused_kernel_matches_the_reference(
    native_backend, random_field, random_rays, mlp_error, n, contracted
):
    arguments = random_field(contracted), Rays(*random_rays(n)), objective_for(n)
    found = run(fit_field, *arguments, capacity=1 << 15)
    for ours, theirs in zip(found, run(reference.fit_field, *arguments), strict=True):
        # Sums in another order, and a ray whose last sample falls on the other side of a limit.
        assert (ours - theirs).norm() <= (1e-3 + 10 * mlp_error()) * theirs.norm() + 1e-7


def test_a_loss_that_is_not_finite_changes_nothing(native_backend, random_field, random_rays):
    field, terms = random_field(), objective_for(70)
    terms[2].targets[5] = math.nan
    loss, _, *d_networks, means, table = run(fit_field, field, Rays(*random_rays(70)), terms)
    assert loss.isnan() and torch.equal(table, field.grid.table) and not means.any()
    assert not torch.cat(d_networks).nan_to_num().any()


def test_a_gpu_skips_a_step_that_it_has_no_room_for(gpu, random_field, random_rays):
    with gpu:
        arguments = random_field(), Rays(*random_rays(70)), objective_for(70)
        loss, _, *gradients, _ = run(fit_field, *arguments, capacity=64)
    assert loss.isfinite() and not any(x.any() for x in gradients)
