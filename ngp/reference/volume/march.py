"""Ray marching, by testing every step. native/include/march.h defines arcs and offsets."""

import math

import torch
from torch import Tensor

from ngp.maths.contraction import to_unit_cube
from ngp.native.inputs import Rays, Volume

_FAR = 1e9
_STEPS_AT_ONCE = 1 << 22


def march(volume: Volume, rays: Rays) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Offsets [R + 1] into the packed samples, and their distances, arcs and unit-cube points."""
    origins, directions, jitter = rays
    if jitter is None:
        jitter = torch.full_like(origins[:, 0], 0.5)
    size = max(1, int(_STEPS_AT_ONCE * volume.step / 4))
    chunks = zip(origins.split(size), directions.split(size), jitter.split(size), strict=True)
    results = [_march(volume, *chunk) for chunk in chunks]
    counts, distances, arcs, points = map(torch.cat, zip(*results, strict=True))
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)]), distances, arcs, points


def _march(
    volume: Volume, origins: Tensor, directions: Tensor, jitter: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    approach = -(origins * directions).sum(dim=1, keepdim=True)
    nearest = origins + approach * directions
    valid = (directions.square().sum(dim=1, keepdim=True) - 1).abs() < 0.01
    valid &= origins.square().sum(dim=1, keepdim=True) < _FAR**2

    limit = math.ceil(2 / volume.step)
    whole_steps = torch.arange(-limit, limit, device=origins.device)
    jitter = (jitter.nan_to_num(0).clamp(0, 0.999) * 256).floor() / 256
    offsets = arcs = (whole_steps + jitter[:, None]) * volume.step
    if volume.contracted:
        reach = nearest.norm(dim=1, keepdim=True).clamp_min(1)
        offsets = reach * torch.where(arcs.abs() > 1, arcs.sign() / (2 - arcs.abs()), arcs)
    distances = approach + offsets
    places = nearest[:, None] + offsets[..., None] * directions[:, None]
    points = to_unit_cube(places, volume.contracted).nan_to_num(0)

    side = len(volume.clearance)
    cells = (points * side).long().clamp_max(side - 1)
    in_box = ((places >= volume.box[0]) & (places <= volume.box[1])).all(dim=-1)
    taken = valid & in_box & (arcs.abs() < 2) & (distances >= volume.near)
    taken &= volume.clearance[cells.unbind(-1)] == 0
    return taken.sum(dim=1), distances[taken], arcs[taken], points[taken]
