"""Densities from their logarithms."""

from typing import Any

import torch
from torch import Tensor

from ngp.native.inputs import MAX_LOG_DENSITY
from ngp.native.training import NEARNESS_REACH


class _Density(torch.autograd.Function):
    """A bounded exp(), whose slope is `min_gradient_density` or more where it should rise."""

    @staticmethod
    def forward(ctx: Any, log_density: Tensor, min_gradient_density: float) -> Tensor:
        density = log_density.clamp_max(MAX_LOG_DENSITY).exp()
        ctx.save_for_backward(density)
        ctx.min_gradient_density = min_gradient_density
        return density

    @staticmethod
    def backward(ctx: Any, d_density: Tensor) -> tuple[Tensor, None]:
        (density,) = ctx.saved_tensors
        return d_density * torch.where(
            d_density < 0, density.clamp_min(ctx.min_gradient_density), density
        ), None


def density_from_log(log_density: Tensor, min_gradient_density: float = 0.0) -> Tensor:
    return _Density.apply(log_density, min_gradient_density)


def bounded_exp(x: Tensor) -> Tensor:
    """exp(min(x, 15)) in float32 or float64. Past the bound it keeps its slope, so x can return."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    finite = x.nan_to_num()
    return (x.detach().clamp_max(MAX_LOG_DENSITY) + (finite - finite.detach())).exp()


def nearness(inverse_distances: Tensor) -> Tensor:
    """It goes as the logarithm of a near distance, and as the inverse of a far one."""
    return (inverse_distances + 1 / NEARNESS_REACH).log()
