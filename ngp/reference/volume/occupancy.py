"""Upkeep of the occupancy grid."""

import torch
from torch import Tensor

from ngp.maths.random import random_bits, random_unit, unit_from_bits


def occupancy_clearance(occupied: Tensor, reach: int) -> Tensor:
    """Each cell's Chebyshev distance to an occupied one, at most `reach`, as uint8."""
    clearance = torch.zeros_like(occupied, dtype=torch.uint8)
    for _ in range(reach):
        clearance += ~occupied
        for axis in range(3):
            rows = occupied.movedim(axis, 0)
            grown = rows.clone()
            grown[1:] |= rows[:-1]
            grown[:-1] |= rows[1:]
            occupied = grown.movedim(0, axis)
    return clearance


def occupancy_probes(
    clearance: Tensor, seed: int, occupied_share: float, border_share: float, empty_share: float
) -> tuple[Tensor, Tensor]:
    """Random cells [P], as flat indices, and a random point [P, 3] of the unit cube in each."""
    device = clearance.device
    shares = torch.tensor([occupied_share, border_share, empty_share], device=device).float()
    keys = random_bits(seed, torch.arange(clearance.numel(), device=device))
    cells = (unit_from_bits(keys) < shares[clearance.flatten().clamp_max(2).long()]).nonzero()[:, 0]
    corners = torch.stack(torch.unravel_index(cells, clearance.shape), dim=1)
    inside = random_unit(keys[cells, None], torch.arange(3, device=device))
    return cells, (corners + inside) / len(clearance)
