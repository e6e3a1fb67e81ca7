"""Upkeep of the occupancy grid."""

import torch
from torch import Tensor

from ngp.ops.core.backend import is_native
from ngp.ops.core.library import register, unknown_size
from ngp.ops.launchers import occupancy as launchers
from ngp.reference.volume import occupancy as reference


def _fake_probes(clearance: Tensor, *_: float) -> tuple[Tensor, Tensor]:
    n, new = unknown_size(), clearance.new_empty
    return new(n, dtype=torch.int64), new(n, 3, dtype=torch.float32)


_probes = register(launchers.occupancy_probes, _fake_probes)
_clearance = register(
    launchers.occupancy_clearance, lambda occupied, _: torch.empty_like(occupied, dtype=torch.uint8)
)


def occupancy_clearance(occupied: Tensor, reach: int) -> Tensor:
    """Each cell's Chebyshev distance to an `occupied` [G, G, G] one, at most `reach`, as uint8."""
    kernel = _clearance if is_native(occupied) else reference.occupancy_clearance
    return kernel(occupied.contiguous(), reach)


def occupancy_probes(
    clearance: Tensor, seed: int, occupied_share: float, border_share: float, empty_share: float
) -> tuple[Tensor, Tensor]:
    """Random cells [P], as flat indices, and a random point [P, 3] of the unit cube in each."""
    kernel = _probes if is_native(clearance) else reference.occupancy_probes
    return kernel(clearance, seed, occupied_share, border_share, empty_share)
