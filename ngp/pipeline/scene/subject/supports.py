"""The planes that a subject may stand on or hang before: floors, tables, turntables and walls."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ngp.geometry.floor import Plane

_N_POINTS, _N_TRIALS, _N_FITS = 6000, 96, 3
_LEAST_COSINE = math.cos(math.radians(35))  # between a point's normal and the plane's
_FEWEST_ON = 0.05  # of the points
_FEWEST_FACING = 0.8  # of the cameras


class Support(NamedTuple):
    """A plane that faces the cameras, and the standard deviation of its points' heights."""

    plane: Plane
    roughness: float


def find_support(points: Tensor, normals: Tensor, eyes: Tensor, tolerance: float) -> Support | None:
    """By RANSAC, the plane with the most of `points` [P, 3] on it that `eyes` [V, 3] are above."""
    if len(points) < _N_TRIALS:
        return None
    chosen = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:_N_POINTS]
    points, normals = points[chosen], normals[chosen]
    ups, middles = normals[:_N_TRIALS], points[:_N_TRIALS]
    # One point's normal is rough, so each trial is fitted to an ever thinner slab.
    for width in (*(2.0**k for k in reversed(range(_N_FITS))), 1):
        heights = ups @ points.T - (ups * middles).sum(dim=1, keepdim=True)
        is_alike = ups @ normals.T > _LEAST_COSINE
        is_on = (heights.abs() < width * tolerance) & is_alike
        shares = is_on / is_on.sum(dim=1, keepdim=True).clamp_min(1)
        middles = shares @ points
        offsets = points - middles[:, None]
        fitted = torch.linalg.eigh((offsets * shares[..., None]).mT @ offsets).eigenvectors[..., 0]
        ups = fitted * (fitted * ups).sum(dim=1, keepdim=True).sign()
    is_faced = (((eyes[:, None] - middles) * ups).sum(dim=2) > 0).float().mean(dim=0)
    counts = is_on.sum(dim=1) * (is_faced >= _FEWEST_FACING)
    best = counts.argmax()
    if counts[best] < _FEWEST_ON * len(points):
        return None
    plane = Plane(ups[best], float(ups[best] @ middles[best]))
    errors = plane.heights(points[is_alike[best]]).abs()
    return Support(plane, 1.48 * float(errors[errors < 4 * tolerance].median()))
