"""Robust losses: functions rho(s) that stand in for a term's squared length s, to tame outliers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ngp.errors import InputError


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """Close to s for a weighted residual well inside `radius`, and flatter outside.

    Attributes:
        radius: A number, or a tensor [] or [B, M, 1], which gets gradients.
        per_component: Treat each of a residual's numbers as a term of its own.
    """

    radius: float | Tensor = 1.0
    per_component: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        radius = torch.as_tensor(self.radius)
        if radius.ndim and (radius.ndim != 3 or radius.shape[-1] != 1):
            raise InputError(f"radius must have shape [] or [B, M, 1], got {list(radius.shape)}")
        if (radius <= 0).any():
            raise InputError(f"radius must be positive, got {radius.min().item():g}")

    def __call__(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """rho and its derivative by s, both [B, M, 1 or R], for `residual` [B, M, R]."""
        s = residual.square()
        if not self.per_component:
            s = s.sum(dim=-1, keepdim=True)
        scale = torch.as_tensor(self.radius, dtype=s.dtype, device=s.device).square()
        rho, slope = self.at_unit_radius(s / scale)
        return rho * scale, slope

    @abstractmethod
    def at_unit_radius(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """rho(s) and its derivative."""


class Huber(Loss):
    """Quadratic inside the radius and linear outside."""

    def at_unit_radius(self, s: Tensor) -> tuple[Tensor, Tensor]:
        length = s.clamp_min(1).sqrt()
        return torch.where(s > 1, 2 * length - 1, s), 1 / length


class Cauchy(Loss):
    """log(1 + s)."""

    def at_unit_radius(self, s: Tensor) -> tuple[Tensor, Tensor]:
        return s.log1p(), 1 / (1 + s)


class GemanMcClure(Loss):
    """s / (1 + s), which is bounded."""

    def at_unit_radius(self, s: Tensor) -> tuple[Tensor, Tensor]:
        return s / (1 + s), (1 + s) ** -2


class Welsch(Loss):
    """1 - exp(-s), which all but ignores a term beyond three radii."""

    def at_unit_radius(self, s: Tensor) -> tuple[Tensor, Tensor]:
        return -torch.expm1(-s), torch.exp(-s)
