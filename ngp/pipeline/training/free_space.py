"""The space around the cameras, which is probably empty.

Only one or two photos see it, so matter there can paint each its own picture. That fits a plain
floor or a sky as well as the truth does, and from every other view it is a floater. The gaps
between neighbouring photos are as bad: seen only from afar, they can hold the wall behind them.
"""

import math

import torch
from torch import Tensor

from ngp.geometry import Cameras, from_unit_cube, to_unit_cube
from ngp.geometry.floor import Plane

_RESOLUTION = 64
_N_VIEWS, _VIEWS_AT_ONCE = 128, 16
# How many photos must see a cell there. Those taken close to it are nearly the same view.
_FAR_WITNESSES, _CLOSE_WITNESSES = 2, 4
_GAP_WITNESSES = 6


def free_space(
    cameras: Cameras,
    clearances: Tensor,
    near: float,
    points: Tensor,
    empty_gaps: bool = False,
    floor: Plane | None = None,
) -> tuple[Tensor, Tensor]:
    """The cells [G, G, G] of a contracted scene that stay empty, and those that start so.

    All is in the normalised frame.

    Args:
        clearances: [N], how far from each camera nothing is expected.
        near: Closer than this, a camera sees nothing.
        points: [P, 3] that are known to be on surfaces. The cells beside them are neither.
        empty_gaps: Also keep empty what is nearer to a camera than to those or to the `floor`,
            unless many photos see it from close by.
    """
    stride, shape = math.ceil(len(cameras) / _N_VIEWS), (_RESOLUTION,) * 3
    cameras, clearances = cameras[::stride], clearances[::stride]
    centers = from_unit_cube((torch.ones(shape).nonzero().float() + 0.5) / _RESOLUTION, True)
    around = _within(centers, cameras.centers.float(), clearances).view(shape)
    cells = to_unit_cube(points, contracted=True).mul(_RESOLUTION).long()
    beside = (cells[:, None] + torch.ones(3, 3, 3).nonzero() - 1).clamp(0, _RESOLUTION - 1)
    around[beside.unbind(-1)] = False

    cells = around.flatten().nonzero()[:, 0]
    n_far, n_close = torch.zeros(2, len(cells))
    for first in range(0, len(cameras), _VIEWS_AT_ONCE):
        views = slice(first, first + _VIEWS_AT_ONCE)
        distances = _distances_in_view(cameras[views], centers[cells])
        n_far += (distances > clearances[views, None]).sum(dim=0)
        n_close += ((distances > near) & (distances <= clearances[views, None])).sum(dim=0)
    is_empty = n_far / _FAR_WITNESSES + n_close / _CLOSE_WITNESSES < 1
    if empty_gaps:
        gaps = (~is_empty & (n_close < _GAP_WITNESSES)).nonzero()[:, 0]
        is_empty[gaps] = _is_nearest_to_an_eye(centers[cells[gaps]], cameras.centers, points, floor)
    cells = cells[is_empty]
    unseen = torch.zeros(len(centers), dtype=torch.bool).index_fill_(0, cells, True)
    return unseen.view(shape), around


def _is_nearest_to_an_eye(
    places: Tensor, eyes: Tensor, points: Tensor, floor: Plane | None
) -> Tensor:
    """[P] bool: the `places` that are nearer to one of `eyes` than to `points` and the `floor`."""
    from scipy.spatial import KDTree

    distances, nearest = map(torch.from_numpy, KDTree(torch.cat([eyes, points])).query(places))
    return (nearest < len(eyes)) & (distances < (floor.heights(places) if floor else math.inf))


def _distances_in_view(cameras: Cameras, points: Tensor) -> Tensor:
    """[N, P] from cameras to `points`, or NaN where these are out of the picture."""
    pixels, depths = cameras.project(points)
    inside = ((pixels > 0) & (pixels < cameras.sizes[:, None])).all(dim=-1)
    in_view = inside & ((depths > 0) | cameras.fisheye[:, None])
    return (points - cameras.centers[:, None]).norm(dim=-1).masked_fill(~in_view, math.nan)


def _within(points: Tensor, centers: Tensor, radii: Tensor) -> Tensor:
    """[P] bool: the `points` that lie in any of the balls."""
    limits = radii.square() - centers.square().sum(dim=1)
    closest = [torch.addmm(limits, part, 2 * centers.T).amax(dim=1) for part in points.split(4096)]
    return torch.cat(closest) > points.square().sum(dim=1)
