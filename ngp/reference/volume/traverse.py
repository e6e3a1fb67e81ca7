"""Steps through nested boxes of cells, by testing every step."""

import math

import torch
from torch import Tensor

from ngp.maths.boxes import cells_at, slabs
from ngp.maths.packing import first_of_each_ray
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
    valid = (enter < leave) & (number_at(leave) < _MOST_STEPS) & (directions != 0).any(dim=1)
    first = (torch.where(valid, number_at(enter), 0).long() - 1).clamp_min(0)
    n_steps = torch.where(valid, number_at(leave) + 2, 0).long() - first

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
