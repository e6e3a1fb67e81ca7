"""Occupancy grids in nested boxes, each twice as large as the one before."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ngp.errors import InputError
from ngp.ops.checks import as_input, check_integer

_FORBIDDEN = -1.0
_MAX_OCCUPANCY = 1e30


class OccupancyCascade(nn.Module):
    """What `traverse` steps through. All cells start empty, and the buffers have nerfacc's names.

    Args:
        box: [6], the lower and upper corner of the innermost box.
        resolution: Cells along each axis of each box: one number or three.
        n_boxes: M.

    Attributes:
        resolution: [3] int32.
        aabbs: [M, 6], the boxes.
        occs: [M * X * Y * Z], the most lately seen in each cell, or -1 where it is forbidden.
        binaries: [M, X, Y, Z] bool, the occupied cells.

    Internal: `coordinates_of`.
    """

    resolution: Tensor
    aabbs: Tensor
    occs: Tensor
    binaries: Tensor

    def __init__(
        self,
        box: Tensor | Sequence[float],
        resolution: Tensor | Sequence[int] | int = 128,
        *,
        n_boxes: int = 1,
    ) -> None:
        super().__init__()
        box = torch.as_tensor(box).detach().float()
        if box.shape != (6,) or not (box.isfinite().all() and (box[:3] < box[3:]).all()):
            raise InputError(
                f"the box must be a lower and a higher finite corner, [6], got {box.tolist()}"
            )
        given = torch.as_tensor(resolution).flatten().tolist()
        if len(given) not in (1, 3):
            raise InputError(f"resolution must be one number or three, got {given}")
        sides = [check_integer("resolution", side, 1, 2048) for side in (given * 3)[:3]]
        n_boxes = check_integer("the number of levels", n_boxes, 1, 32)
        scales = 2.0 ** torch.arange(n_boxes, device=box.device)[:, None]
        centre, reach = (box[:3] + box[3:]) / 2, (box[3:] - box[:3]) / 2 * scales
        self.register_buffer("resolution", box.new_tensor(sides, dtype=torch.int32))
        self.register_buffer("aabbs", torch.cat([centre - reach, centre + reach], dim=1).float())
        self.register_buffer("occs", box.new_zeros(n_boxes, *sides).flatten())
        self.register_buffer("binaries", box.new_zeros(n_boxes, *sides, dtype=torch.bool))

    @torch.no_grad()
    def update(
        self,
        occupancy_at: Callable[[Tensor], Tensor],
        *,
        threshold: float = 0.01,
        decay: float = 0.95,
        everywhere: bool = False,
    ) -> None:
        """Probe a field at a random point in each of some cells, and occupy the dense ones.

        Args:
            occupancy_at: Maps points [N, 3] to [N] or [N, 1]: usually density times step length.
            threshold: Cells above it are occupied. It yields to the mean if that is lower.
            decay: What a probed cell's former value is multiplied by.
            everywhere: Probe all cells, and not a random quarter and as many occupied ones.
        """
        by_box = self.occs.view(len(self.aabbs), -1)
        picks = [self._cells_to_probe(box, everywhere) for box in range(len(by_box))]
        for occs, box, cells in zip(by_box, self.aabbs, picks, strict=True):
            corners = self.coordinates_of(cells)
            inside = (corners + torch.rand_like(corners, dtype=torch.float32)) / self.resolution
            probed = occupancy_at(box[:3] + inside * (box[3:] - box[:3]))
            if probed.shape not in ((len(cells),), (len(cells), 1)):
                raise InputError(
                    f"the occupancy function must return shape [{len(cells)}, 1] for "
                    f"{len(cells)} points, got {list(probed.shape)}"
                )
            probed = probed.flatten().to(occs.dtype).nan_to_num(0).clamp_max(_MAX_OCCUPANCY)
            occs[cells] = torch.maximum(occs[cells] * decay, probed)
        level = self.occs[self.occs >= 0].mean().clamp_max(threshold)
        self.binaries = (self.occs > level).view(self.binaries.shape)

    @torch.no_grad()
    def forbid_unseen(
        self,
        intrinsics: Tensor,
        world_from_camera: Tensor,
        width: int,
        height: int,
        *,
        near: float = 0.0,
        chunk: int = 32**3,
    ) -> None:
        """Forbid the cells that no camera sees or that one sees closer than `near`; zero the rest.

        `intrinsics` is [N, 3, 3] or [1, 3, 3], and `world_from_camera` [N, 3 or 4, 4] in OpenCV
        axes. `chunk` cells are projected at once.
        """
        poses = as_input("the poses", world_from_camera, (None, None, 4), self.aabbs)
        n_lenses = 1 if len(intrinsics) == 1 else len(poses)
        intrinsics = as_input("the intrinsics", intrinsics, (n_lenses, 3, 3), self.aabbs)
        rotations = poses[:, :3, :3].mT
        shifts = -rotations @ poses[:, :3, 3:]
        for occs, box in zip(self.occs.view(len(self.aabbs), -1), self.aabbs, strict=True):
            for cells in (occs >= 0).nonzero()[:, 0].split(chunk):
                inside = self.coordinates_of(cells) / (self.resolution - 1).clamp_min(1)
                points = box[:3] + inside * (box[3:] - box[:3])
                u, v, depth = (intrinsics @ (rotations @ points.T + shifts)).unbind(1)
                x, y = u / depth, v / depth
                seen = (depth >= 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
                allowed = seen.any(dim=0) & ~(seen & (depth < near)).any(dim=0)
                occs[cells] = torch.where(allowed, 0.0, _FORBIDDEN).to(occs.dtype)
        self.binaries = self.binaries & (self.occs >= 0).view(self.binaries.shape)

    def coordinates_of(self, cells: Tensor) -> Tensor:
        """[N, 3] int64, from the cells' numbers [N] within a box."""
        _, _, n_y, n_z = self.binaries.shape
        return torch.stack([cells // (n_y * n_z), cells // n_z % n_y, cells % n_z], dim=1)

    def _cells_to_probe(self, box: int, everywhere: bool) -> Tensor:
        allowed = self.occs.view(len(self.aabbs), -1)[box] >= 0
        if everywhere:
            return allowed.nonzero()[:, 0]
        n, device = len(allowed) // 4, allowed.device
        anywhere = torch.randint(len(allowed), (n,), device=device)
        occupied = self.binaries[box].flatten().nonzero()[:, 0]
        if len(occupied) > n:
            occupied = occupied[torch.randint(len(occupied), (n,), device=device)]
        return torch.cat([anywhere[allowed[anywhere]], occupied])
