"""Surface normals from a picture of points."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def normals_from_points(points: Tensor, hit: Tensor) -> Tensor:
    """Unit normals [H, W, 3], facing the eye, of the surface `points` [H, W, 3] relative to it.

    They are 0 where `hit` [H, W] is false.
    """
    normals = torch.linalg.cross(_tangents(points, hit, 0), _tangents(points, hit, 1))
    alone = normals.norm(dim=-1, keepdim=True) == 0
    return normalize(torch.where(alone, -points, normals), dim=-1, eps=1e-30) * hit[..., None]


def _tangents(points: Tensor, hit: Tensor, dim: int) -> Tensor:
    """Differences to both neighbours, weighted so that one across a depth edge has no say."""
    points, hit = points.movedim(dim, 0), hit.movedim(dim, 0)
    steps = points.diff(dim=0)
    lengths = steps.norm(dim=-1, keepdim=True).clamp_min(1e-12)
    steps = steps / lengths**2 * (hit[1:] & hit[:-1])[..., None]
    tangents = torch.zeros_like(points)
    tangents[1:] += steps
    tangents[:-1] += steps
    return tangents.movedim(0, dim)
