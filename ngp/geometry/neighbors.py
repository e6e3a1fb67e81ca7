"""Nearest neighbours."""

import torch
from torch import Tensor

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
