"""Marching cubes near given places on a voxel grid, one slab at a time.

Grid points have whole coordinates from 0, so lengths here are in cells.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ngp.mesh.mesh import Mesh

BLOCK = 2  # grid points a side

_POINTS_PER_SLAB = 1 << 24
# A value of exactly 0 would put several vertices on one grid point.
_SMALLEST_VALUE = 1e-3


def isosurface(
    values_at: Callable[[Tensor], Tensor], blocks: Tensor, shape: Sequence[int]
) -> Iterator[Mesh]:
    """The surface where a function is 0, with its front towards the positive values.

    It comes as slabs along x. Where two meet, their vertices are equal to the bit.

    Args:
        values_at: Maps points [P, 3] to values [P] of about 1, or to NaN for "make no faces here".
        blocks: [B, 3] int64. Only these blocks and their 26 neighbours are looked at.
        shape: The voxel grid's points on each axis.
    """
    if not len(blocks):
        return
    low = (blocks.amin(0) - 1).clamp_min(0)
    n_x, n_y, n_z = (blocks.amax(0) + 2 - low).tolist()
    blocks, first = blocks - low, BLOCK * low
    ends = (torch.tensor(shape) - first).tolist()
    thickness = max(1, _POINTS_PER_SLAB // (BLOCK**3 * n_y * n_z))

    last_plane = None
    for start in range(0, n_x, thickness):
        wanted = _points_near(blocks, start, (min(thickness, n_x - start), n_y, n_z))
        wanted = wanted[: max(0, ends[0] - BLOCK * start), : ends[1], : ends[2]]
        if not wanted.numel():
            return
        corner = first + torch.tensor([BLOCK * start, 0, 0])
        values = torch.full((1 + len(wanted), *wanted.shape[1:]), torch.nan, dtype=torch.float32)
        if last_plane is not None:
            values[0] = last_plane
        if len(points := wanted.nonzero()):
            found = values_at((points + corner).float())
            values[1:][wanted] = found.abs().clamp_min(_SMALLEST_VALUE).copysign(found)
        last_plane = values[-1].clone()
        if slab := _march(values):
            yield slab.replace(vertices=slab.vertices + corner - torch.tensor([1, 0, 0]))


def _points_near(blocks: Tensor, start: int, size: tuple[int, int, int]) -> Tensor:
    """The grid points in or beside one of `blocks`, as a mask over a slab of `size` blocks."""
    nearby = blocks[(blocks[:, 0] >= start - 1) & (blocks[:, 0] <= start + size[0])]
    mask = torch.zeros([n + 2 for n in size], dtype=torch.bool)
    mask[(nearby + torch.tensor([1 - start, 1, 1])).unbind(1)] = True
    for axis, n in enumerate(size):
        mask = mask.narrow(axis, 0, n) | mask.narrow(axis, 1, n) | mask.narrow(axis, 2, n)
    spread = mask[:, None, :, None, :, None].expand(-1, BLOCK, -1, BLOCK, -1, BLOCK)
    return spread.reshape([BLOCK * n for n in size])


def _march(values: Tensor) -> Mesh | None:
    from skimage.measure import marching_cubes

    def in_all_corners(mask: Tensor) -> Tensor:
        for axis, n in enumerate(mask.shape):
            mask = mask.narrow(axis, 0, n - 1) & mask.narrow(axis, 1, n - 1)
        return mask

    # scikit-image looks a cell up in the mask by its last corner.
    crossed = torch.zeros_like(values, dtype=torch.bool)
    crossed[1:, 1:, 1:] = (
        in_all_corners(~values.isnan()) & ~in_all_corners(values > 0) & ~in_all_corners(values < 0)
    )
    if not crossed.any():
        return None
    vertices, faces, *_ = marching_cubes(values.nan_to_num_().numpy(), 0, mask=crossed.numpy())
    return Mesh(torch.from_numpy(vertices.copy()), torch.from_numpy(faces.copy()).long())
