"""Real orthonormal spherical harmonics with the Condon-Shortley sign, at index l^2 + l + m."""

import math

import torch
from torch import Tensor


def spherical_harmonics(degree: int, directions: Tensor) -> Tensor:
    """The harmonics [N, degree^2] of unit `directions` [N, 3], as polynomials in x, y and z."""
    x, y, z = directions.unbind(-1)
    columns = {}
    real, imaginary = 1 + 0 * x, 0 * x  # (x + iy)^m
    for m in range(degree):
        # The m-th derivative of each band's Legendre polynomial, by the three-term recurrence.
        legendre, before = 0 * z + math.prod(range(1, 2 * m, 2)), 0 * z
        for band in range(m, degree):
            ratio = math.factorial(band - m) / math.factorial(band + m)
            norm = (-1) ** m * math.sqrt((2 if m else 1) * (2 * band + 1) / (4 * math.pi) * ratio)
            columns[band * band + band - m] = norm * legendre * imaginary
            columns[band * band + band + m] = norm * legendre * real
            above = ((2 * band + 1) * z * legendre - (band + m) * before) / (band + 1 - m)
            legendre, before = above, legendre
        real, imaginary = real * x - imaginary * y, real * y + imaginary * x
    return torch.stack([columns[index] for index in range(degree**2)], dim=-1)
