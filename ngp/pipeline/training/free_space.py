"""The space in front of the cameras, which is probably empty.

Only one or two photos see it, so matter there can paint each its own picture. That fits a plain
floor or a sky as well as the truth does, and from every other view it is a floater.
"""

import math

import torch
from torch import Tensor

from ngp.geometry import Bounds, Cameras, from_unit_cube, to_unit_cube
from ngp.geometry.bounds import training_rows
from ngp.native.inputs import RayBatch
from ngp.volume import Composited, OccupancyGrid

NEAR = 0.3  # No ray has a sample closer to its camera.

_RESOLUTION = 64
_N_POINTS, _N_VIEWS, _VIEWS_AT_ONCE = 8192, 128, 16
_SURROUNDINGS = 0.5  # of the way to the subject
# How many photos must see a cell there. Those taken close to it are nearly the same view.
_FAR_WITNESSES, _CLOSE_WITNESSES = 2, 4
_CLEAR_SHARE = 0.8  # of the way to a camera's nearest sparse points
_STRAY_POINTS = 0.05  # the share of a view's points that may be wrong
_FEWEST_POINTS = 20


class FreeSpace:
    """Priors against floaters in an unbounded scene."""

    def __init__(self, cameras: Cameras, bounds: Bounds, device: torch.device) -> None:
        poses = training_rows(cameras, bounds)[:, :12].unflatten(1, (3, 4))
        eyes, stride = poses[..., 3], math.ceil(len(cameras) / _N_VIEWS)
        # The depth of the scene's centre. A camera that faces away from it expects nothing.
        depths = -(eyes * poses[..., 2]).sum(dim=1)
        self._reach = depths.clamp_max(depths.median()).clamp_min(NEAR).to(device)
        self._cameras, self._eyes, self._bounds = cameras[::stride], eyes[::stride], bounds

    def nearness(self, batch: RayBatch, rendered: Composited) -> Tensor:
        """A loss on rays that end before the subject. Texture outweighs it; blankness cannot."""
        return (
            (1 - rendered.depth / self._reach.index_select(0, batch.images)).relu().square().mean()
        )

    def carve(self, grid: OccupancyGrid, points: Tensor | None) -> None:
        """Give a new grid its first occupancy, with the help of sparse `points` [P, 3] if any."""
        centers = _cell_centers()
        grid.forbid(_over(grid, self._out_of_sight(centers)))
        if points is not None:
            grid.set_occupied(grid.occupied & ~_over(grid, self._before_points(centers, points)))

    def _out_of_sight(self, centers: Tensor) -> Tensor:
        """The cells around the cameras whose content too few photos can vouch for."""
        radius = _SURROUNDINGS * float(self._reach.max())
        cells = _within(centers, self._eyes, torch.full((len(self._eyes),), radius)).nonzero()[:, 0]
        votes, n_groups = torch.zeros(len(cells)), math.ceil(len(self._eyes) / _VIEWS_AT_ONCE)
        for first in range(n_groups):
            distances = self._distances_in_view(slice(first, None, n_groups), centers[cells])
            shares = torch.where(distances > radius, 1 / _FAR_WITNESSES, 1 / _CLOSE_WITNESSES)
            votes += (shares * (distances > NEAR)).sum(dim=0)
            cells, votes = cells[votes < 1], votes[votes < 1]
        return torch.zeros(len(centers), dtype=torch.bool).index_fill_(0, cells, True)

    def _before_points(self, centers: Tensor, points: Tensor) -> Tensor:
        """The cells that are closer to a camera than the points it sees, and not beside any."""
        points = self._bounds.normalize(points[:: math.ceil(len(points) / _N_POINTS)]).float()
        distances = self._distances_in_view(slice(None), points)
        radii = _CLEAR_SHARE * distances.nanquantile(_STRAY_POINTS, dim=1)
        radii[distances.isfinite().sum(dim=1) < _FEWEST_POINTS] = 0
        before = _within(centers, self._eyes, radii).view((_RESOLUTION,) * 3)
        cells = to_unit_cube(points, contracted=True).mul(_RESOLUTION).long()
        beside = (cells[:, None] + torch.ones(3, 3, 3).nonzero() - 1).clamp(0, _RESOLUTION - 1)
        before[beside.unbind(-1)] = False
        return before

    def _distances_in_view(self, views: slice, points: Tensor) -> Tensor:
        """[N, P] from cameras to normalised `points`, or NaN where these are out of the picture."""
        cameras = self._cameras[views]
        pixels, depths = cameras.project(self._bounds.denormalize(points))
        inside = ((pixels > 0) & (pixels < cameras.sizes[:, None])).all(dim=-1)
        in_view = inside & ((depths > 0) | cameras.fisheye[:, None])
        return (points - self._eyes[views, None]).norm(dim=-1).masked_fill(~in_view, math.nan)


def _cell_centers() -> Tensor:
    """[G^3, 3] in the normalised frame."""
    cells = torch.ones((_RESOLUTION,) * 3).nonzero()
    return from_unit_cube((cells + 0.5) / _RESOLUTION, contracted=True)


def _within(points: Tensor, centers: Tensor, radii: Tensor) -> Tensor:
    """[P] bool: the `points` that lie in any of the balls."""
    limits = radii.square() - centers.square().sum(dim=1)
    closest = [torch.addmm(limits, part, 2 * centers.T).amax(dim=1) for part in points.split(4096)]
    return torch.cat(closest) > points.square().sum(dim=1)


def _over(grid: OccupancyGrid, cells: Tensor) -> Tensor:
    """G^3 flags, resampled to the grid's resolution and on its device."""
    index = torch.arange(grid.resolution) * _RESOLUTION // grid.resolution
    return cells.view((_RESOLUTION,) * 3)[index][:, index][:, :, index].to(grid.clearance.device)
