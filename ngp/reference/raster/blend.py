"""Soft blending (Liu et al., "Soft Rasterizer", 2019)."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ngp.native.inputs import LEAST_BACKGROUND


def blend(
    depths: Tensor, distances: Tensor, offsets: Tensor, scales: Tensor
) -> tuple[Tensor, Tensor]:
    """Each fragment's share of its pixel's colour, and each pixel's transmittance."""
    counts = offsets.diff().long()
    pixels = torch.repeat_interleave(counts)
    sigma, softness, far = scales[pixels // (len(counts) // len(scales))].unbind(1)

    def per_pixel(values: Tensor) -> Tensor:
        return values.new_zeros(len(counts)).index_add(0, pixels, values)

    front = depths[offsets[pixels]].minimum(far)
    background = ((front - far) / softness).exp().clamp_min(LEAST_BACKGROUND)
    shares = (-distances / sigma).sigmoid() * ((front - depths) / softness).clamp_max(40).exp()
    weights = shares / (per_pixel(shares)[pixels] + background)
    return weights, per_pixel(logsigmoid(distances / sigma)).exp()
