"""Lines and points in axis-aligned boxes."""

import math

import torch
from torch import Tensor

from ngp.native.inputs import Cascade


def slabs(origins: Tensor, directions: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Where lines [R, 3] enter and leave `boxes` [M, 6], as [R, M]. A miss leaves first."""
    origins, inverse = origins[:, None], 1 / directions[:, None]
    low, high = (boxes[:, :3] - origins) * inverse, (boxes[:, 3:] - origins) * inverse
    # A line that lies in a box's face gives 0 * inf, and is not limited along that axis.
    enters = torch.where(inverse < 0, high, low).nan_to_num(-math.inf, math.inf, -math.inf)
    leaves = torch.where(inverse < 0, low, high).nan_to_num(math.inf, math.inf, -math.inf)
    valid = (origins.isfinite() & directions[:, None].isfinite()).all(dim=-1)
    return enters.amax(dim=-1), torch.where(valid, leaves.amin(dim=-1), -math.inf)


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
