import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close

import ngp
from ngp.ops.volume.scan import scan
from ngp.volume import attenuate, offsets_of, product_before, sum_before


def offsets_for(counts):
    return torch.tensor([0, *counts]).cumsum(0)


@given(counts=st.lists(st.sampled_from([0, 1, 5, 32, 33, 100]), max_size=5), reverse=st.booleans())
def test_kernels_match_the_reference_to_the_second_derivative(match_reference, counts, reverse):
    offsets, n = offsets_for(counts), sum(counts)
    factors = (0.9 + 0.2 * torch.rand(n)).requires_grad_()
    terms = torch.randn(n, requires_grad=True)

    def states_and_slopes():
        states = scan(offsets, factors, terms, 0.5, reverse)
        return states, *grad(states.square().sum(), [factors, terms], create_graph=True)

    match_reference(states_and_slopes, factors, terms)


def test_packed_rays_give_what_each_gives_alone_and_zeros_keep_their_gradient(backend):
    counts = [3, 0, 40, 1]
    values = (0.5 + torch.rand(44)).index_fill(0, torch.tensor([1, 20]), 0).requires_grad_()
    for function in (sum_before, product_before):
        packed = function(values, offsets_for(counts))
        alone = torch.cat([function(ray) for ray in values.split(counts)])
        assert_close(packed, alone)
        assert_close(grad(packed.sum(), values), grad(alone.sum(), values))


def test_the_reference_passes_gradgradcheck():
    inputs = [torch.rand(9).double().requires_grad_() for _ in range(2)]

    def states(factors, terms):
        return scan(offsets_for([2, 0, 7]), factors, terms, 0.3)

    assert gradcheck(states, inputs, fast_mode=True) and gradgradcheck(
        states, inputs, fast_mode=True
    )


def test_an_infinite_density_is_opaque_and_leaves_other_rays_alone(backend):
    densities = torch.tensor([1, math.inf, math.inf, 1, 2], requires_grad=True)
    light, alpha = attenuate(densities, torch.tensor([1.0, 2, 0, 1, 1]), offsets_for([4, 1]))
    assert_close(light, torch.tensor([1, 1 / math.e, 0, 0, 1]))
    assert alpha[1:3].tolist() == [1, 0]
    assert grad((light * alpha).sum(), densities)[0].isfinite().all()


@pytest.mark.parametrize("indices", [[1, 0], [-1, 0], [0, 3]])
def test_ray_indices_out_of_order_or_range_are_refused(indices):
    with pytest.raises(ngp.InputError, match="sorted, from 0 to below n_rays = 3"):
        offsets_of(torch.tensor(indices), 3)


def test_offsets_that_do_not_fit_are_refused():
    with pytest.raises(ngp.InputError, match="rise from 0 to the number of samples, 3"):
        sum_before(torch.ones(3), offsets_for([2, 2]))
