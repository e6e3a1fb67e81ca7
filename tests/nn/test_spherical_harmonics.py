import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from ngp.nn import SphericalHarmonics


@given(degree=st.integers(1, 8), n=st.sampled_from([0, 1, 17, 2500]))
def test_kernels_match_the_reference(match_reference, degree, n):
    directions = normalize(torch.randn(n, 3), dim=1).requires_grad_()
    match_reference(lambda: SphericalHarmonics(degree)(directions), directions)


def test_they_are_orthonormal(backend):
    # This quadrature is exact for products of these polynomials.
    heights, weights = map(torch.tensor, np.polynomial.legendre.leggauss(8))
    z, angle = torch.meshgrid(heights, torch.arange(16).double() * math.pi / 8, indexing="ij")
    ring = (1 - z * z).sqrt()
    directions = torch.stack([ring * angle.cos(), ring * angle.sin(), z], dim=-1).float()
    values = SphericalHarmonics(8)(directions)
    gram = torch.einsum("a,abi,abj->ij", weights.float() * math.pi / 8, values, values)
    assert_close(gram, torch.eye(64), atol=1e-5, rtol=0)


def test_order_and_signs_off_the_sphere(backend):
    x, y, z = 0.3, -0.7, 1.1
    values = SphericalHarmonics(4)(torch.tensor([x, y, z]))
    expected = {
        0: 0.28209479,
        1: -0.48860251 * y,
        3: -0.48860251 * x,
        4: 1.09254843 * x * y,
        6: 0.31539157 * (3 * z * z - 1),
        9: -0.59004359 * y * (3 * x * x - y * y),
        13: -0.45704580 * x * (5 * z * z - 1),
        14: 1.44530572 * z * (x * x - y * y),
    }
    assert_close(values[list(expected)], torch.tensor(list(expected.values())))
