import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.volume import Sampling, composite, march

SAMPLINGS = st.sampled_from([Sampling(), Sampling(0.05, 0.02, 3, 0.5)])
FIELDS = st.fixed_dictionaries(
    {
        "contracted": st.booleans(),
        "half_table": st.booleans(),
        "n_levels": st.sampled_from([3, 8]),
        "n_features": st.sampled_from([1, 2, 4, 8]),
        "sample_width": st.sampled_from([16, 32, 64]),
    }
)


def off_the_limits(field, rays, sampling, margin):
    """The rays, less those with a sample that an error of `margin` would make count or not."""
    origins, directions, jitter = rays
    with ngp.ops.use_backend("reference"), torch.no_grad():
        lower, upper = (
            field(
                origins,
                directions,
                jitter=jitter,
                sampling=Sampling(k * sampling[0], k * sampling[1], *sampling[2:]),
            )
            for k in (1 - margin, 1 + margin)
        )
    return origins, directions * (lower.depth == upper.depth)[:, None], jitter


def off_the_edge(rays, first, second, error):
    """The rays, less at most one on which rounding put a sample on the other side of a limit."""
    agree = (first.color - second.color).abs().amax(dim=1) < 5e-5 + error
    assert (~agree).sum() <= 1
    origins, directions, jitter = rays
    return origins, directions * agree[:, None], jitter


@given(options=FIELDS, sampling=SAMPLINGS, n=st.sampled_from([0, 1, 70, 300]))
def test_the_fused_kernels_match_the_reference(
    match_reference, mlp_error, random_field, random_rays, options, sampling, n
):
    field, rays = random_field(**options), random_rays(n)
    rays = off_the_limits(field, rays, sampling, 4 * mlp_error())

    def render():
        return field(*rays[:2], jitter=rays[2], sampling=sampling)

    with ngp.ops.use_backend("reference"):
        expected = render()
    rays = off_the_edge(rays, render(), expected, mlp_error())
    match_reference(render, *field.weights(), error=2 * mlp_error())


@given(options=FIELDS, sampling=SAMPLINGS)
def test_the_fused_path_agrees_with_the_separate_kernels(
    match_reference, mlp_error, random_field, random_rays, options, sampling
):
    field, (origins, directions, jitter) = random_field(**options), random_rays(100)

    def render(fused):
        return lambda: field(origins, directions, jitter=jitter, sampling=sampling, fused=fused)

    match_reference(
        render(True), *field.weights(), instead_of_reference=render(False), error=mlp_error()
    )


def test_the_fused_path_agrees_with_the_public_modules(
    backend, mlp_error, random_field, random_rays
):
    field, (origins, directions, _) = random_field(), random_rays(100)
    samples = march(origins, directions, field.occupancy, step=field.step)
    outputs = field.sample_mlp(field.grid(samples.points))
    parts = composite(samples, outputs[:, -1].exp(), torch.nn.functional.softsign(outputs[:, :-1]))
    features = parts.color / parts.opacity[:, None].clamp_min(1e-4)
    color = field.ray_mlp(torch.cat([ngp.nn.SphericalHarmonics(4)(directions), features], dim=1))
    assert parts.opacity.mean() > 0.3
    expected = parts._replace(color=parts.opacity[:, None] * color)
    # They differ by the light that is left.
    assert_close(field(origins, directions), expected, atol=2e-4 + mlp_error(), rtol=0)


def test_rays_get_the_gradient_of_moving_them(backend, random_field):
    field = random_field(n_levels=1, half_table=False).double()
    field.occupancy.set_occupied(torch.ones_like(field.occupancy.occupied))
    origins = torch.tensor([[0.1, 0.2, -3.0]], dtype=torch.float64, requires_grad=True)
    directions, shift = torch.tensor([[0.0, 0, 1]]), torch.tensor([1e-6, 0, 0], dtype=torch.float64)
    field(origins, directions).color.sum().backward()
    with torch.no_grad():
        ahead, behind = (field(origins + k * shift, directions).color.sum() for k in (1, -1))
    assert_close(origins.grad[0, 0], (ahead - behind) / 2e-6, atol=1e-6, rtol=1e-4)


def test_rays_that_meet_nothing_give_the_background_and_zero_gradients(backend, random_field):
    field = random_field()
    directions = torch.tensor([[0.0, 0, 1], [0, 0, 0], [torch.nan, 0, 0]])
    result = field(torch.tensor([0, 0, 3.0]).expand(3, 3), directions)
    assert torch.equal(result.over(0.5), torch.full((3, 3), 0.5))
    sum(x.sum() for x in result).backward()
    assert all((weights.grad == 0).all() for weights in field.weights())


def test_min_gradient_density_lifts_only_density_that_should_rise(
    backend, random_field, random_rays
):
    field, (origins, directions, _) = random_field(half_table=False), random_rays(50)
    field.grid.table.data.fill_(1)
    for (matrix, _), value in zip(field.sample_mlp.layers(), (0.1, -0.6), strict=True):
        matrix.data.fill_(value)  # a log density near -20

    def pull(sign, min_gradient_density):
        opacity = field(
            origins, directions, sampling=Sampling(min_gradient_density=min_gradient_density)
        ).opacity
        return torch.autograd.grad(sign * opacity.sum(), field.sample_mlp.weights)[0].abs().max()

    assert pull(-1, 0.0) < 1e-4
    assert pull(+1, 0.1) < 1e-4
    assert pull(-1, 0.1) > 1


def test_a_batch_far_longer_than_the_last_is_recorded_whole(
    match_reference, mlp_error, random_field, random_rays
):
    field, (origins, directions, _) = random_field(), random_rays(64)
    field(origins, -directions).color.sum().backward()
    field.step = 0.002
    match_reference(
        lambda: field(origins, directions).color, *field.weights(), error=2 * mlp_error()
    )


def test_gradients_have_the_same_bits_on_any_number_of_threads(threads, random_field, random_rays):
    field, (origins, directions, _) = random_field(half_table=False), random_rays(2000)
    gradients = []
    for n in (1, 2, 9):
        threads(n)
        found = torch.autograd.grad(field(origins, directions).color, field.weights(), directions)
        gradients.append(torch.cat([gradient.flatten() for gradient in found]))
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)


def test_a_replaced_part_that_does_not_fit_is_refused(random_field, random_rays):
    field = random_field()
    field.sample_mlp = ngp.nn.FusedMLP(field.grid.n_outputs, 4)
    with pytest.raises(ngp.InputError, match="a field needs"):
        field(*random_rays(1)[:2])


def test_a_state_dict_holds_all_that_shapes_a_render(random_field, random_rays):
    field, other, (origins, directions, _) = random_field(True), random_field(), random_rays(20)
    field.step, field.near, field.grid.n_active_levels = 0.1, 0.2, 5
    other.occupancy.subdivide()
    other.load_state_dict(field.state_dict())
    assert_close(other(origins, directions), field(origins, directions), atol=0, rtol=0)


def test_the_default_field_trains_with_a_stock_optimizer(random_rays):
    field, (origins, directions, _) = ngp.fields.RadianceField(step=0.1), random_rays(50)
    optimizer, losses = torch.optim.Adam(field.parameters(), lr=0.01), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(field(origins, directions).color.square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
