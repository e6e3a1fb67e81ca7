"""Rays against boxes and occupancy grids."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.compat.nerfacc.data_specs import RayIntervals, RaySamples
from ngp.compat.nerfacc.pack import packed_info_of
from ngp.volume import Intervals, intersect_boxes, traverse


@torch.no_grad()
def ray_aabb_intersect(
    rays_o: Tensor,
    rays_d: Tensor,
    aabbs: Tensor,
    near_plane: float = -math.inf,
    far_plane: float = math.inf,
    miss_value: float = math.inf,
) -> tuple[Tensor, Tensor, Tensor]:
    """Where rays enter and leave each box, and whether they hit it, all [R, M]."""
    enters, leaves = intersect_boxes(rays_o, rays_d, aabbs)
    hits = (enters < leaves) & (leaves > 0) & (leaves < math.inf)
    enters, leaves = (
        t.clamp(near_plane, far_plane).where(hits, miss_value) for t in (enters, leaves)
    )
    return enters, leaves, hits


@torch.no_grad()
def traverse_grids(
    rays_o: Tensor,
    rays_d: Tensor,
    binaries: Tensor,
    aabbs: Tensor,
    near_planes: Tensor | None = None,
    far_planes: Tensor | None = None,
    step_size: float = 1e-3,
    cone_angle: float = 0.0,
    traverse_steps_limit: int | None = None,
    over_allocate: bool = False,
    rays_mask: Tensor | None = None,
    t_sorted: Tensor | None = None,
    t_indices: Tensor | None = None,
    hits: Tensor | None = None,
) -> tuple[RayIntervals, RaySamples, Tensor]:
    """The intervals in occupied cells, their middles, and the distance [R] to resume each ray from.

    Results are always packed tightly, and the last three arguments are not needed.
    """
    nears = torch.zeros_like(rays_o[:, 0]) if near_planes is None else near_planes
    fars = torch.full_like(nears, math.inf) if far_planes is None else far_planes
    fars = fars if rays_mask is None else fars.where(rays_mask, nears)
    limit = traverse_steps_limit if traverse_steps_limit and traverse_steps_limit > 0 else None
    found = traverse(
        rays_o,
        rays_d,
        binaries,
        aabbs,
        step=max(step_size, 0),
        cone=cone_angle,
        near=nears,
        far=fars,
        limit=limit,
    )
    rays, middles = found.ray_indices, (found.starts + found.ends) / 2
    samples = RaySamples(middles, packed_info_of(found.offsets), rays, torch.ones_like(rays).bool())

    leaves = ray_aabb_intersect(rays_o, rays_d, aabbs, miss_value=-math.inf)[1]
    stops = leaves.amax(dim=1).minimum(fars).maximum(nears)
    if limit:
        stops = stops.where(
            found.offsets.diff() < limit, pad(found.ends, (1, 0))[found.offsets[1:]]
        )
    return _edges(found, rays), samples, stops


def _edges(intervals: Intervals, rays: Tensor) -> RayIntervals:
    """An interval that starts where the one before it ends has no left edge of its own."""
    offsets, starts, ends = intervals
    joined = torch.zeros_like(rays, dtype=torch.bool)
    joined[1:] = (starts[1:] == ends[:-1]) & (rays[1:] == rays[:-1])
    kept = torch.stack([~joined, torch.ones_like(joined)], dim=1)

    def edges(of_starts: Tensor, of_ends: Tensor) -> Tensor:
        return torch.stack([of_starts, of_ends], dim=1)[kept]

    return RayIntervals(
        edges(starts, ends),
        packed_info_of(pad(kept.sum(dim=1).cumsum(0), (1, 0))[offsets]),
        edges(rays, rays),
        is_left=edges(~joined, joined.roll(-1)),
        is_right=edges(torch.zeros_like(joined), torch.ones_like(joined)),
    )
