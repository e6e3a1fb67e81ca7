import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ngp
from ngp.volume import Samples, composite, composite_alphas


def even_samples(counts, dtype=torch.float32):
    offsets = torch.tensor([0, *counts]).cumsum(0)
    arcs = 0.1 * torch.cat([torch.arange(n, dtype=dtype) + 0.5 for n in [0, *counts]])
    return Samples(
        offsets, arcs.new_zeros(len(arcs), 3), arcs + 2, arcs, torch.full_like(arcs, 0.1)
    )


@given(
    counts=st.lists(st.integers(0, 40), max_size=150),
    n_channels=st.sampled_from([1, 3, 15]),
    min_transmittance=st.sampled_from([0.0, 0.05]),
)
def test_kernels_match_the_reference(match_reference, counts, n_channels, min_transmittance):
    samples = even_samples(counts)
    densities = (0.5 + 5 * torch.rand(sum(counts))).requires_grad_()
    colors = torch.rand(sum(counts), n_channels, requires_grad=True)
    match_reference(
        lambda: composite(samples, densities, colors, min_transmittance=min_transmittance),
        densities,
        colors,
    )


def test_a_uniform_slab_follows_the_beer_lambert_law(backend):
    result = composite(even_samples([10, 0]), torch.full((10,), 2.0), torch.full((10, 3), 0.25))
    opacity = 1 - math.exp(-2)
    assert_close(result.opacity, torch.tensor([opacity, 0]))
    assert_close(result.over(1.0)[:, 0], torch.tensor([1 - 0.75 * opacity, 1]))


def test_infinite_density_is_an_opaque_surface_at_its_depth(backend):
    densities = torch.tensor([0, math.inf, math.inf, 1], requires_grad=True)
    result = composite(even_samples([4]), densities, torch.arange(4.0)[:, None])
    assert_close(
        torch.cat([result.color[0], result.opacity, result.depth]), torch.tensor([1, 1, 2.15])
    )
    result.color.sum().backward()
    assert densities.grad.isfinite().all()


def test_distortion_is_the_double_sum(backend):
    samples, densities = even_samples([12]), 4 * torch.rand(12)
    result = composite(samples, densities, torch.eye(12))
    w, s = result.color[0], samples.arcs
    assert_close(result.distortion[0], w @ (s[:, None] - s).abs() @ w + w @ w * 0.1 / 3)


def test_alphas_give_what_their_densities_give(backend):
    samples, densities, colors = even_samples([7, 0, 12]), 9 * torch.rand(19), torch.rand(19, 4)
    found = composite_alphas(samples, 1 - torch.exp(-densities * samples.lengths), colors)
    assert_close(found, composite(samples, densities, colors, min_transmittance=0))
    assert composite_alphas(even_samples([0]), densities[:0], colors[:0]).over(1).sum() == 4


def test_an_opaque_samples_alpha_gets_the_gradient_of_what_it_hides(backend):
    alphas = torch.tensor([0.5, 1, 0.25], requires_grad=True)
    result = composite_alphas(even_samples([3]), alphas, torch.tensor([[1.0], [2], [4]]))
    result.color.sum().backward()
    assert_close(alphas.grad, torch.tensor([1 - 2, 0.5 * (2 - 0.25 * 4), 0]))


def test_the_reference_passes_gradcheck():
    samples = even_samples([5, 0, 3], torch.float64)

    def call(densities, colors, distances, lengths):
        return composite(samples._replace(distances=distances, lengths=lengths), densities, colors)

    inputs = torch.rand(8) + 1, torch.rand(8, 2), samples.distances, samples.lengths
    assert torch.autograd.gradcheck(call, [x.double().requires_grad_() for x in inputs])


def test_distances_get_gradients_on_every_backend(backend):
    samples = even_samples([3])
    samples.distances.requires_grad_()
    composite(samples, torch.ones(3), torch.ones(3, 1)).depth.backward()
    assert samples.distances.grad.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("offsets", [[0, 5], [1, 4], [0, 6, 4], [0.0, 4.0], []])
def test_offsets_that_do_not_fit_are_refused(offsets):
    samples = even_samples([4])._replace(offsets=torch.tensor(offsets))
    with pytest.raises(ngp.InputError, match="offsets"):
        composite(samples, torch.ones(4), torch.ones(4, 3))
