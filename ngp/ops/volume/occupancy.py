"""Upkeep of the occupancy grid."""

import torch
from torch import Tensor

from ngp.native import structs
from ngp.native.memory import large_empty
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import count_then_fill, launch
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.volume import occupancy as reference


@operator
def _occupancy_clearance(occupied: Tensor, reach: int) -> Tensor:
    clearance = large_empty(occupied.shape, torch.uint8, occupied.device)
    return launch(structs.OccupancyClearance(reach=reach, occupied=occupied, clearance=clearance))


@operator
def _occupancy_probes(
    clearance: Tensor, seed: int, occupied_share: float, border_share: float, empty_share: float
) -> tuple[Tensor, Tensor]:
    return count_then_fill(
        structs.OccupancyProbes,
        "n_probes",
        clearance=clearance,
        seed=seed,
        occupied_share=occupied_share,
        border_share=border_share,
        empty_share=empty_share,
    )[1:]


def occupancy_clearance(occupied: Tensor, reach: int) -> Tensor:
    """Each cell's Chebyshev distance to an `occupied` [G, G, G] one, at most `reach`, as uint8."""
    kernel = _occupancy_clearance if is_native(occupied) else reference.occupancy_clearance
    return kernel(occupied.contiguous(), reach)


def occupancy_probes(
    clearance: Tensor, seed: int, occupied_share: float, border_share: float, empty_share: float
) -> tuple[Tensor, Tensor]:
    """Random cells [P], as flat indices, and a random point [P, 3] of the unit cube in each."""
    kernel = _occupancy_probes if is_native(clearance) else reference.occupancy_probes
    return kernel(clearance, seed, occupied_share, border_share, empty_share)


def self_tests(uniform: Random, normal: Random) -> Cases:
    arguments = uniform(28, 28, 28) < 0.002, 5
    yield Case(_occupancy_clearance, reference.occupancy_clearance, arguments, tolerance=0)
    clearance = reference.occupancy_clearance(*arguments)
    yield Case(_occupancy_probes, reference.occupancy_probes, (clearance, 3, 1.0, 0.5, 0.1))
