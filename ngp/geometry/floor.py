"""The plane that a cloud of points stands on."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

_N_POINTS, _N_TRIALS = 4000, 384
_MOST_TILT = math.radians(35)
_FEWEST_ON, _MOST_BELOW = 0.02, 0.1  # shares of the points
_COST_OF_BELOW = 3


class Plane(NamedTuple):
    normal: Tensor  # [3], of length 1
    offset: float

    def heights(self, points: Tensor) -> Tensor:
        return points @ self.normal.to(points) - self.offset


def find_floor(points: Tensor, tolerances: Tensor, up: Tensor) -> Plane | None:
    """By RANSAC, a nearly level plane with many of `points` [P, 3] on it and few below.

    A point is on it if it lies within its one of `tolerances` [P].
    """
    stride = math.ceil(len(points) / _N_POINTS) or 1
    points, tolerances, up = points[::stride].double(), tolerances[::stride], up.double()
    if len(points) * _FEWEST_ON < 1:
        return None
    # Trials start from low points, some of them from the very lowest.
    draws = torch.rand(_N_TRIALS, 3, generator=torch.Generator().manual_seed(0), dtype=up.dtype)
    reach = len(points) * torch.logspace(-1.5, 0, _N_TRIALS, dtype=up.dtype)[:, None]
    a, b, c = points[(points @ up).argsort(stable=True)[(draws * reach).long()]].unbind(1)
    normals = normalize(torch.linalg.cross(b - a, c - a), dim=1)
    normals *= (normals @ up).sign()[:, None]
    heights = (normals @ points.T - (normals * a).sum(dim=1, keepdim=True)) / tolerances
    is_on, n_below = heights.abs() < 1, (heights < -2).sum(dim=1)
    fits = (normals @ up > math.cos(_MOST_TILT)) & (n_below < _MOST_BELOW * len(points))
    fits &= is_on.sum(dim=1) > max(8, _FEWEST_ON * len(points))
    if not fits.any():
        return None
    chosen = is_on[(is_on.sum(dim=1) - _COST_OF_BELOW * n_below).where(fits, -len(points)).argmax()]
    weights = 1 / tolerances[chosen, None].double()
    middle = (points[chosen] * weights**2).sum(dim=0) / weights.square().sum()
    normal = torch.linalg.svd((points[chosen] - middle) * weights, full_matrices=False).Vh[2]
    normal = normal * (normal @ up).sign()
    return Plane(normal, float(normal @ middle)) if normal @ up > math.cos(_MOST_TILT) else None
