"""Steps through nested boxes of cells, by testing every step."""

import math

import torch
from torch import Tensor

from ngp.native.inputs import Cascade

_MOST_STEPS = 2**23


def traverse(
    cascade: Cascade, origins: Tensor, directions: Tensor, nears: Tensor, fars: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Offsets [R + 1] into the packed steps that count, and where those start and end."""
    step, cone, growth = cascade.step, cascade.cone, math.log1p(cascade.cone) or 1.0
    n_even = ((step / cone - nears) / step).ceil() if cone else torch.full_like(nears, math.inf)
    n_even = n_even.clamp(0, _MOST_STEPS)
    turns = nears + n_even * step

    def number_at(t: Tensor) -> Tensor:
        return torch.where(
            (t > turns) & (cone > 0), n_even + (t / turns).log() / growth, (t - nears) / step
        )

    enters, leaves = slabs(origins, directions, cascade.boxes)
    hit = enters < leaves
    enter = torch.where(hit, enters, math.inf).amin(dim=1).maximum(nears)
    leave = torch.where(hit, leaves, -math.inf).amax(dim=1).minimum(fars)
    sound = (enter < leave) & (number_at(leave) < _MOST_STEPS) & (directions != 0).any(dim=1)
    first = (torch.where(sound, number_at(enter), 0).long() - 1).clamp_min(0)
    n_steps = torch.where(sound, number_at(leave) + 2, 0).long() - first

    rays = torch.repeat_interleave(n_steps)
    shifts = n_steps.cumsum(0) - n_steps - first
    numbers = torch.arange(len(rays), device=rays.device) - shifts[rays]
    numbers = torch.stack([numbers, numbers + 1]).to(origins.dtype)
    even = numbers.minimum(n_even[rays])
    starts, ends = (nears[rays] + even * step) * ((numbers - even) * growth).exp()
    middles = (starts + ends) / 2
    cells = cells_at(cascade, origins[rays] + middles[:, None] * directions[rays])
    taken = (cells >= 0) & cascade.occupied.flatten()[cells] & (middles < fars[rays])
    return first_of_each_ray(len(origins), rays[taken], starts[taken], ends[taken], cascade.limit)


def first_of_each_ray(
    n_rays: int, rays: Tensor, starts: Tensor, ends: Tensor, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets, starts and ends that are left once each ray has at most `limit` intervals."""
    kept = torch.arange(len(rays), device=rays.device) - torch.searchsorted(rays, rays) < limit
    offsets = torch.searchsorted(rays[kept], torch.arange(n_rays + 1, device=rays.device))
    return offsets, starts[kept], ends[kept]


def slabs(origins: Tensor, directions: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Where lines [R, 3] enter and leave `boxes` [M, 6], as [R, M]. A miss leaves first."""
    origins, inverse = origins[:, None], 1 / directions[:, None]
    low, high = (boxes[:, :3] - origins) * inverse, (boxes[:, 3:] - origins) * inverse
    # A line that lies in a box's face gives 0 * inf, and is not limited along that axis.
    enters = torch.where(inverse < 0, high, low).nan_to_num(-math.inf, math.inf, -math.inf)
    leaves = torch.where(inverse < 0, low, high).nan_to_num(math.inf, math.inf, -math.inf)
    sound = (origins.isfinite() & directions[:, None].isfinite()).all(dim=-1)
    return enters.amax(dim=-1), torch.where(sound, leaves.amin(dim=-1), -math.inf)


def cells_at(cascade: Cascade, points: Tensor) -> Tensor:
    """The cell [...] of `points` [..., 3], counted through all boxes, or -1 if there is none."""
    n_boxes, *sides = cascade.occupied.shape
    sizes = points.new_tensor(sides)
    found = torch.full(points.shape[:-1], -1, device=points.device)
    for box in reversed(range(n_boxes)):
        low, high = cascade.boxes[box].split(3)
        scaled = ((points - low) * (sizes / (high - low))).nan_to_num(0)
        x, y, z = scaled.clamp_min(0).minimum(sizes - 1).long().unbind(-1)
        inside = ((points >= low) & (points <= high)).all(dim=-1)
        found = torch.where(inside, ((box * sides[0] + x) * sides[1] + y) * sides[2] + z, found)
    return found
