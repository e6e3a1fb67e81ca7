"""The visual hull: the space that no photo shows to be empty."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ngp.geometry.bounds import Bounds
from ngp.geometry.cameras import Cameras

_N_GROUPS = 4
_CELLS_AT_ONCE = 8192  # to stay in the cache


def cell_centers(bounds: Bounds, cells: Tensor, resolution: int) -> Tensor:
    """The dataset positions [N, 3] of integer `cells` [N, 3] in a grid over the bounds."""
    return bounds.denormalize((cells + 0.5) * (2 / resolution) - 1)


def carve(
    cameras: Cameras, masks: Sequence[Tensor], patch_size: int, bounds: Bounds, resolution: int
) -> tuple[Tensor, Tensor]:
    """The cells of a grid over `bounds` that every camera either misses or sees something in.

    Args:
        masks: For each camera, [rows, columns] bool: the square patches of its picture that hold
            anything. The test errs on the side of keeping a cell.
        resolution: A power of two. The grid is refined from a coarse one, as far as cells survive.

    Returns:
        The cells [N, 3] as integers, and the share [N] of the cameras that have each in view.
    """
    n_rows, n_columns = (max(mask.shape[axis] for mask in masks) for axis in (0, 1))
    sums = torch.zeros(len(masks), n_rows + 1, n_columns + 1, dtype=torch.int32)
    for table, mask in zip(sums, masks, strict=True):
        table[1 : mask.shape[0] + 1, 1 : mask.shape[1] + 1] = mask
    sums = sums.cumsum_(1).cumsum_(2)
    # Most cells fall to the first few cameras, so these go in groups.
    groups = [
        (cameras[k::_N_GROUPS], sums[k::_N_GROUPS]) for k in range(min(_N_GROUPS, len(masks)))
    ]

    side = min(resolution, 8)
    cells = torch.ones(side, side, side).nonzero()
    while True:
        n_views = torch.zeros(len(cells))
        for group, tables in groups:
            # A cell's corners are 1.73 half sides from its centre; the rest allows for perspective.
            centers, reach = cell_centers(bounds, cells, side), 1.85 * bounds.radius / side
            parts = centers.split(_CELLS_AT_ONCE)
            looks = [_look(group, tables, patch_size, part, reach) for part in parts]
            empty, in_view = (torch.cat(flags, dim=1) for flags in zip(*looks, strict=True))
            kept = (~empty.any(dim=0)).nonzero()[:, 0]
            cells, n_views = cells[kept], (n_views + in_view.sum(dim=0))[kept]
        if side == resolution:
            return cells, n_views / len(cameras)
        cells, side = (2 * cells[:, None] + torch.ones(2, 2, 2).nonzero()).flatten(0, 1), 2 * side


def _look(
    cameras: Cameras, sums: Tensor, patch_size: int, centers: Tensor, radius: float
) -> tuple[Tensor, Tensor]:
    """For each camera and ball: whether it is seen to be empty, and whether its centre is in view.

    `sums` [N, rows + 1, columns + 1] are the masks' summed-area tables.
    """
    pixels, depths = cameras.project(centers)
    x, y = (pixels / patch_size).float().permute(2, 0, 1).contiguous()
    width, height = (cameras.sizes / patch_size).T[..., None]
    focal = cameras.intrinsics[:, :2].amax(dim=1, keepdim=True).float() / patch_size
    extent = focal / (depths / radius - 1).float().clamp_min(1e-6)
    margin = torch.minimum(torch.minimum(x, width - x), torch.minimum(y, height - y))
    judged = margin > extent
    left, right, top, bottom = (
        torch.where(judged, edge, 0).long()
        for edge in (x - extent, x + extent + 1, y - extent, y + extent + 1)
    )
    # Rounding may carry an edge that just fits one patch past the table.
    right, bottom = right.clamp_max_(sums.shape[2] - 1), bottom.clamp_max_(sums.shape[1] - 1)
    flat, top, bottom = sums.flatten(1), top * sums.shape[2], bottom * sums.shape[2]
    n_covered = flat.gather(1, bottom + right) - flat.gather(1, bottom + left)
    n_covered += flat.gather(1, top + left) - flat.gather(1, top + right)
    return judged & (n_covered == 0), (margin > 0) & (depths > 0)
