"""Ray marching, which has no gradient."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.native import structs
from ngp.native.inputs import Rays, Volume
from ngp.ops.core.backend import is_native
from ngp.ops.core.launch import count_then_fill
from ngp.ops.core.operator import operator
from ngp.ops.core.self_test import Case, Cases, Random
from ngp.reference.volume import march as reference
from ngp.reference.volume.occupancy import occupancy_clearance


@operator
def _march(volume: Volume, rays: Rays) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return count_then_fill(structs.March, "n_samples", volume=volume, rays=rays)


@torch.no_grad()
def march(volume: Volume, rays: Rays) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Offsets [R + 1] into the packed samples, and their distances, arcs and unit-cube points."""
    return (_march if is_native(rays.origins) else reference.march)(volume, rays)


def tiny_scene(uniform: Random, normal: Random) -> tuple[Volume, Rays]:
    box, origins = torch.tensor([[-1] * 3, [1] * 3], dtype=torch.float32), 1.5 * normal(37, 3)
    volume = Volume(occupancy_clearance(uniform(8, 8, 8) < 0.6, 3), box, False, 0.05, 0.1)
    return volume, Rays(origins, normalize(0.4 * normal(37, 3) - origins), uniform(37))


def self_tests(uniform: Random, normal: Random) -> Cases:
    yield Case(_march, reference.march, tiny_scene(uniform, normal))
