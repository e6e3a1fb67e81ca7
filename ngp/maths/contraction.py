"""From the scene to the unit cube, with Mip-NeRF 360's contraction in the maximum norm."""

import torch
from torch import Tensor


def to_unit_cube(points: Tensor, contracted: bool) -> Tensor:
    """Map scene `points` [..., 3] into [0, 1]^3."""
    if not contracted:
        return (points / 2 + 0.5).clamp(0, 1)
    norm = points.abs().amax(dim=-1, keepdim=True).clamp_min(1)
    return (points * ((2 - 1 / norm) / norm / 4) + 0.5).clamp(0, 1)


def from_unit_cube(points: Tensor, contracted: bool) -> Tensor:
    """The inverse of `to_unit_cube`. A contracted cube's faces map to a large finite distance."""
    if not contracted:
        return points * 2 - 1
    points = points * 4 - 2
    norm = points.abs().amax(dim=-1, keepdim=True).clamp(1, 2 - 1e-6)
    return points / (norm * (2 - norm))


def follow_rays(
    points: Tensor,
    origins: Tensor,
    directions: Tensor,
    offsets: Tensor,
    distances: Tensor,
    contracted: bool,
) -> Tensor:
    """The marched `points` as they are, with the gradients of moving along with their rays."""
    if not (torch.is_grad_enabled() and (origins.requires_grad or directions.requires_grad)):
        return points
    rays = torch.repeat_interleave(offsets.diff())
    moving = to_unit_cube(origins[rays] + distances[:, None] * directions[rays], contracted)
    return points + (moving - moving.detach())
