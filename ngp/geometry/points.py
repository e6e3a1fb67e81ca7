"""Nearest neighbours among points, and the normals of a picture of points."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ngp.errors import InputError

_PAIRS_AT_ONCE = 1 << 26


def nearest_neighbors(queries: Tensor, points: Tensor, k: int = 1, norm: int = 2) -> Tensor:
    """[P, k], the rows of `points` [Q, D] that are nearest each of `queries` [P, D], nearest first.

    `norm` is 2 for Euclidean distance, or 1 for the sum over the axes.
    """
    queries, points = queries.detach(), points.detach()
    if queries.ndim != 2 or points.shape[1:] != queries.shape[1:]:
        shapes = f"{list(queries.shape)} and {list(points.shape)}"
        raise InputError(f"queries and points must have shapes [P, D] and [Q, D], got {shapes}")
    if not 1 <= k <= len(points):
        raise InputError(f"k must be from 1 to the number of points, {len(points)}, got {k}")
    if not (queries.isfinite().all() and points.isfinite().all()):
        raise InputError("both sets of points must be finite")
    if points.is_cpu:
        from scipy.spatial import KDTree

        tree = KDTree(points.double().numpy(), balanced_tree=False)
        _, rows = tree.query(queries.double().numpy(), k, p=norm, workers=torch.get_num_threads())
        return torch.from_numpy(rows).view(len(queries), k)
    # Centred, because cdist expands the square, and far from the origin its terms cancel.
    queries, points = queries - points.mean(0), points - points.mean(0)
    parts = queries.split(max(1, _PAIRS_AT_ONCE // len(points)))
    return torch.cat([torch.cdist(x, points, norm).topk(k, largest=False).indices for x in parts])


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
