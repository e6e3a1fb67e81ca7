"""Distances along rays, dense or packed."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class _AlongRays:
    vals: Tensor
    packed_info: Tensor | None = None
    ray_indices: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.vals.device


@dataclass
class RaySamples(_AlongRays):
    """Points along rays."""

    is_valid: Tensor | None = None


@dataclass
class RayIntervals(_AlongRays):
    """Edges of intervals. One that two intervals share is both `is_left` and `is_right`."""

    is_left: Tensor | None = None
    is_right: Tensor | None = None
