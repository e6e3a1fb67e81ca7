"""The visual hull: the space that no photo shows to be empty."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.geometry.bounds import Bounds
from ngp.geometry.cameras import Cameras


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
    sums = [pad(mask.int().cumsum(0).cumsum(1), (1, 0, 1, 0)) for mask in masks]
    octants = torch.ones(2, 2, 2).nonzero()
    side = min(resolution, 16)
    cells = torch.ones(side, side, side).nonzero()
    while True:
        n_views = torch.zeros(len(cells))
        for camera, table in zip(cameras, sums, strict=True):
            pixels, depths = (x[0] for x in camera.project(cell_centers(bounds, cells, side)))
            size, focal = camera.sizes[0], camera.intrinsics[0, :2].max()
            # A cell's corners are 1.73 half sides from its centre; the rest allows for perspective.
            reach = 2 * bounds.radius / side
            extent = (focal * reach / (depths - reach).clamp_min(1e-9 * reach))[:, None]
            low, high = pixels - extent, pixels + extent
            judged = (depths > reach) & ((low >= 0) & (high < size)).all(dim=1)
            (left, top), (right, bottom) = (
                (torch.where(judged[:, None], edge, 0) / patch_size).long().T for edge in (low, high)
            )
            n_covered = table[bottom + 1, right + 1] + table[top, left]
            n_covered -= table[top, right + 1] + table[bottom + 1, left]
            n_views += (depths > 0) & ((pixels >= 0) & (pixels < size)).all(dim=1)
            kept = (~judged | (n_covered > 0)).nonzero()[:, 0]
            cells, n_views = cells[kept], n_views[kept]
        if side == resolution:
            return cells, n_views / len(cameras)
        cells, side = (2 * cells[:, None] + octants).flatten(0, 1), 2 * side
