"""Depth maps fused into one signed distance, after Curless and Levoy 1996. Lengths are in cells."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ngp.geometry.cameras import Cameras
from ngp.mesh.isosurface import BLOCK

_POINTS_AT_ONCE = {"cpu": 1 << 17, "cuda": 1 << 23}
# A view that cannot see a point has this much of a vote for solid, against stray holes in others.
_HIDDEN_VOTE = 0.01


class DepthFusion:
    """Each view votes on how far in front of the surface a point is, and the mean counts.

    Args:
        cameras: N pinholes.
        depths: An [H, W] map for each, along its viewing axis, and infinite where nothing is hit.
        band: A vote is at most this far in front. Further behind, a point is hidden from the view.
    """

    def __init__(self, cameras: Cameras, depths: Iterable[Tensor], band: float) -> None:
        self._band = band
        # Pixels are counted from a border, which takes all that is outside the picture.
        self._depths = [pad(depth, (1, 1, 1, 1), value=-torch.inf) for depth in depths]
        fx, fy, cx, cy = cameras.intrinsics.T[..., None]
        right, down, forward = cameras.world_from_camera[:, :3, :3].unbind(2)
        rows = fx * right + (cx + 1) * forward, fy * down + (cy + 1) * forward, forward
        self._matrices = torch.stack(rows, dim=1)
        self._eyes = cameras.centers[..., None]

    def __call__(self, points: Tensor) -> Tensor:
        """[P] for `points` [P, 3]: from -1 inside to 1 outside, or NaN far from all depths."""
        device = self._depths[0].device
        chunks = points.split(_POINTS_AT_ONCE["cpu" if device.type == "cpu" else "cuda"])
        return torch.cat(
            [self._mean_vote(chunk.T.contiguous().to(device)).cpu() for chunk in chunks]
        )

    def depth(self, index: int) -> Tensor:
        return self._depths[index][1:-1, 1:-1]

    def surface_blocks(self, shape: Sequence[int]) -> Tensor:
        """[B, 3], the blocks of a lattice of `shape` points in which two views see a surface."""
        found, counts = [], torch.tensor(shape).add(BLOCK - 1) // BLOCK
        # NumPy's zeros take no memory until they are written to.
        n_views = torch.from_numpy(np.zeros(int(counts.prod()), np.uint8))
        needed = min(2, len(self._depths))
        for depth, matrix, eye in zip(self._depths, self._matrices, self._eyes, strict=True):
            rows, columns = (hit := depth.cpu().isfinite()).nonzero().T
            pixels = torch.stack([columns + 0.5, rows + 0.5, torch.ones(len(rows))])
            points = eye.float().addmm(matrix.inverse().float(), pixels * depth.cpu()[hit])
            x, y, z = blocks = points.div_(BLOCK).floor_().long()
            inside = ((blocks >= 0) & (blocks < counts[:, None])).all(0)
            keys = ((x * counts[1] + y) * counts[2] + z)[inside]
            seen = n_views[keys] = n_views[keys].clamp_max_(needed) + 1
            found.append(keys[seen == needed])
        keys = torch.cat(found).unique()
        return torch.stack([keys // counts[1:].prod(), keys // counts[2], keys], dim=1) % counts

    def _mean_vote(self, points: Tensor) -> Tensor:
        votes, n_seeing, nearest = points.new_zeros(3, points.shape[1])
        nearest += torch.inf
        shifts = (-self._matrices @ self._eyes).to(points)
        for depth, matrix, shift in zip(
            self._depths, self._matrices.to(points), shifts, strict=True
        ):
            height, width = depth.shape
            x, y, z = torch.addmm(shift, matrix, points)
            z.clamp_min_(1e-6)
            columns, rows = (
                x.div_(z).clamp_(0, width - 1).int(),
                y.div_(z).clamp_(0, height - 1).int(),
            )
            ahead = depth.view(-1).index_select(0, columns.add_(rows, alpha=width)).sub_(z)
            torch.minimum(nearest, torch.abs(ahead, out=x), out=nearest)
            n_seeing += torch.gt(ahead, -self._band, out=y)
            votes.addcmul_(ahead.clamp_(-self._band, self._band), y)
        hidden = _HIDDEN_VOTE * (len(self._depths) - n_seeing)
        means = (votes / self._band - hidden) / (n_seeing + hidden)
        return means.masked_fill_(nearest > 2 * self._band, torch.nan)
