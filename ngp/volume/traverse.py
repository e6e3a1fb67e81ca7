"""From rays in any frame to the intervals that they cross in nested boxes of cells."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.errors import InputError
from ngp.maths.boxes import cells_at, slabs
from ngp.maths.packing import first_of_each_ray
from ngp.native.inputs import Cascade
from ngp.ops.checks import as_input, check_device, check_integer
from ngp.ops.volume import traverse as ops

_NO_LIMIT = 2**62


class Intervals(NamedTuple):
    """The S intervals of R rays, ray after ray and front to back.

    Attributes:
        offsets: [R + 1] int64. Ray r has the intervals from `offsets[r]` to `offsets[r + 1]`.
        starts: [S] in lengths of the ray's direction.
        ends: [S].
    """

    offsets: Tensor
    starts: Tensor
    ends: Tensor

    @property
    def ray_indices(self) -> Tensor:
        """[S] int64, the ray of each interval."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.starts))


def intersect_boxes(origins: Tensor, directions: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Where lines [R, 3] enter and leave `boxes` [M, 6], as [R, M]. A miss leaves first."""
    return slabs(*_checked(origins, directions, boxes))


@torch.no_grad()
def traverse(
    origins: Tensor,
    directions: Tensor,
    occupied: Tensor,
    boxes: Tensor,
    *,
    step: float,
    cone: float = 0.0,
    near: Tensor | float = 0.0,
    far: Tensor | float = math.inf,
    limit: int | None = None,
) -> Intervals:
    """Step along rays from `near`, and keep the steps whose middle is in an occupied cell.

    A ray gets none if it is not finite, has no direction, or would take over 2^23 steps.

    Args:
        origins: [R, 3].
        directions: [R, 3].
        occupied: [M, X, Y, Z] bool.
        boxes: [M, 6], lower and upper corners. The first box that holds a point decides.
        step: The shortest step. With 0, each occupied cell that a ray crosses is one interval.
        cone: A step from the distance t has the length max(step, cone * t).
        near: A number or [R].
        far: Likewise. No middle lies beyond it.
        limit: The most intervals of one ray.
    """
    origins, directions, boxes = _checked(origins, directions, boxes)
    if occupied.dtype != torch.bool or occupied.ndim != 4 or len(occupied) != len(boxes):
        raise InputError(
            f"the occupied cells must be bool [{len(boxes)}, X, Y, Z], "
            f"got {occupied.dtype} {list(occupied.shape)}"
        )
    check_integer("the number of cells", occupied.numel(), 1, 2**31 - 1)
    check_device("the occupied cells", occupied, boxes)
    if not (0 <= step < math.inf and 0 <= cone < math.inf):
        raise InputError(f"step and cone must be finite and not negative, got {step} and {cone}")
    nears, fars = (
        as_input(name, x, origins.shape[:1], boxes)
        if isinstance(x, Tensor)
        else origins.new_full(origins.shape[:1], x)
        for name, x in (("near", near), ("far", far))
    )
    limit = _NO_LIMIT if limit is None else check_integer("limit", limit, 1, _NO_LIMIT)
    cascade = Cascade(occupied.contiguous(), boxes, float(step), float(cone), limit)
    walk = ops.traverse if step else _cross_cells
    return Intervals(*walk(cascade, origins, directions, nears, fars))


def _checked(origins: Tensor, directions: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    boxes = as_input("boxes", boxes, (None, 6), boxes)
    origins = as_input("origins", origins, (None, 3), boxes)
    return origins, as_input("directions", directions, origins.shape, boxes), boxes


def _cross_cells(
    cascade: Cascade, origins: Tensor, directions: Tensor, nears: Tensor, fars: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Cuts each ray at every cell wall's plane, and joins the pieces that share a cell."""
    cuts = []
    for axis, side in enumerate(cascade.occupied.shape[1:]):
        parts = torch.linspace(0, 1, side + 1, dtype=origins.dtype, device=origins.device)
        walls = torch.lerp(cascade.boxes[:, axis, None], cascade.boxes[:, axis + 3, None], parts)
        cuts.append((walls.flatten() - origins[:, axis, None]) / directions[:, axis, None])
    t = torch.cat(cuts, dim=1).clamp(nears[:, None], fars[:, None]).sort(dim=1).values
    middles = (t[:, 1:] + t[:, :-1]) / 2
    cells = cells_at(cascade, origins[:, None] + middles[..., None] * directions[:, None])
    taken = (
        (cells >= 0)
        & cascade.occupied.flatten()[cells]
        & (directions != 0).any(dim=1, keepdim=True)
    )
    opens = taken & (cells != pad(cells, (1, -1), value=-1))
    closes = taken & (cells != pad(cells, (-1, 1), value=-1))
    rays, starts, ends = opens.nonzero()[:, 0], t[:, :-1][opens], t[:, 1:][closes]
    solid = ends > starts
    return first_of_each_ray(len(t), rays[solid], starts[solid], ends[solid], cascade.limit)
