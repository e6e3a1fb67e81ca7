"""Depth maps fused into one signed distance, after Curless and Levoy 1996. Lengths are in cells."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.geometry.cameras import Cameras
from ngp.mesh.extraction.isosurface import BLOCK

_POINTS_AT_ONCE = {"cpu": 1 << 17, "cuda": 1 << 23}
# A view that cannot see a point has this much of a vote for solid, against stray holes in others.
_HIDDEN_VOTE = 0.01
_FEWEST_VIEWS_TO_AGREE = 8
# A vote is at most this far in front. Further behind, a point is hidden from the view. On a fine
# voxel grid the band still spans the depths' errors.
_BAND, _BAND_PER_SIDE = 3.0, 1 / 171


class DepthFusion:
    """Each view votes on how far in front of the surface a point is, and the mean counts.

    Args:
        cameras: N undistorted views.
        depths: An [H, W] map for each, along its viewing axis, infinite where nothing is hit, and
            minus that where nothing is known.
        shape: The voxel grid's points on each axis.
    """

    def __init__(self, cameras: Cameras, depths: Iterable[Tensor], shape: Sequence[int]) -> None:
        self._shape = torch.tensor(shape)
        # Pixels are counted from a border, which takes all that is outside the picture.
        self._depths = [pad(depth, (1, 1, 1, 1), value=-torch.inf) for depth in depths]
        fx, fy, cx, cy = cameras.intrinsics.T[..., None]
        right, down, forward = cameras.world_from_camera[:, :3, :3].unbind(2)
        rows = fx * right + (cx + 1) * forward, fy * down + (cy + 1) * forward, forward
        self._matrices = torch.stack(rows, dim=1)
        self._eyes = cameras.centers[..., None]
        self._band = max(_BAND, _BAND_PER_SIDE * max(shape))

    def __call__(self, points: Tensor) -> Tensor:
        """[P] for `points` [P, 3]: from -1 inside to 1 outside, or NaN far from all depths."""
        device = self._depths[0].device
        chunks = points.split(_POINTS_AT_ONCE["cpu" if device.type == "cpu" else "cuda"])
        return torch.cat(
            [self._mean_vote(chunk.T.contiguous().to(device)).cpu() for chunk in chunks]
        )

    def depth(self, index: int) -> Tensor:
        return self._depths[index][1:-1, 1:-1]

    def surface_blocks(self) -> Tensor:
        """[B, 3], the voxel grid's blocks in which two views see a surface, or one of a few."""
        found, counts = [], (self._shape + BLOCK - 1) // BLOCK
        # NumPy's zeros take no memory until they are written to.
        n_views = torch.from_numpy(np.zeros(int(counts.prod()), np.uint8))
        needed = 2 if len(self._depths) >= _FEWEST_VIEWS_TO_AGREE else 1
        for points in self._surface_points():
            x, y, z = points.div_(BLOCK).long().cpu()
            keys = (x * counts[1] + y) * counts[2] + z
            seen = n_views[keys] = n_views[keys].clamp_max_(needed) + 1
            found.append(keys[seen == needed])
        keys = torch.cat(found).unique()
        return torch.stack([keys // counts[1:].prod(), keys // counts[2], keys], dim=1) % counts

    def _mean_vote(self, points: Tensor) -> Tensor:
        votes, n_seeing, nearest, scratch = points.new_zeros(4, points.shape[1])
        nearest += torch.inf
        for ahead in self._aheads(points):
            torch.minimum(nearest, torch.abs(ahead, out=scratch), out=nearest)
            n_seeing += torch.gt(ahead, -self._band, out=scratch)
            votes.addcmul_(ahead.clamp_(-self._band, self._band), scratch)
        hidden = _HIDDEN_VOTE * (len(self._depths) - n_seeing)
        means = (votes / self._band - hidden) / (n_seeing + hidden)
        return means.masked_fill_(nearest > 2 * self._band, torch.nan)

    def _surface_points(self) -> Iterator[Tensor]:
        """For each view, [3, P]: the points in the voxel grid that its pixels show."""
        for depth, matrix, eye in zip(self._depths, self._matrices, self._eyes, strict=True):
            rows, columns = (hit := depth.isfinite()).nonzero().T.to(depth) + 0.5
            pixels = torch.stack([columns, rows, torch.ones_like(rows)]).mul_(depth[hit])
            points = _affine(matrix.inverse().to(depth), pixels, eye.to(depth))
            yield points[:, ((points >= 0) & (points < self._shape[:, None].to(depth))).all(0)]

    def _aheads(self, points: Tensor) -> Iterator[Tensor]:
        """For each view, [P]: how far `points` [3, P] are in front of its surface."""
        matrices, shifts = self._matrices.to(points), (-self._matrices @ self._eyes).to(points)
        for depth, matrix, shift in zip(self._depths, matrices, shifts, strict=True):
            height, width = depth.shape
            x, y, z = _affine(matrix, points, shift)
            z.clamp_min_(1e-6)
            columns, rows = (
                x.div_(z).clamp_(0, width - 1).int(),
                y.div_(z).clamp_(0, height - 1).int(),
            )
            yield depth.view(-1).index_select(0, columns.add_(rows, alpha=width)).sub_(z)


def _affine(matrix: Tensor, points: Tensor, shift: Tensor) -> Tensor:
    """`matrix @ points + shift` for `points` [3, P]. A GPU may round a real product to 10 bits."""
    (a, b, c), (x, y, z) = matrix.T[..., None], points
    return torch.addcmul(shift, a, x).addcmul_(b, y).addcmul_(c, z)
