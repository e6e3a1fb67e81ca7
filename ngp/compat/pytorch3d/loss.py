"""pytorch3d.loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ngp import mesh as native
from ngp.compat.pytorch3d.ops import checked_lengths, knn_gather, knn_points
from ngp.compat.pytorch3d.structures import Meshes, Pointclouds
from ngp.errors import InputError
from ngp.ops.checks import check_choice, check_floats

__all__ = [
    "chamfer_distance",
    "mesh_edge_loss",
    "mesh_laplacian_smoothing",
    "mesh_normal_consistency",
]

_WEIGHTS: dict[str, Any] = {"uniform": "uniform", "cot": "cotangent", "cotcurv": "curvature"}


def mesh_edge_loss(meshes: Meshes, target_length: float = 0.0) -> Tensor:
    return _regularizer(native.edge_loss, meshes, target_length)


def mesh_laplacian_smoothing(meshes: Meshes, method: str = "uniform") -> Tensor:
    check_choice("method", method, tuple(_WEIGHTS))
    return _regularizer(native.laplacian_loss, meshes, _WEIGHTS[method])


def mesh_normal_consistency(meshes: Meshes) -> Tensor:
    return _regularizer(native.normal_consistency_loss, meshes)


def _regularizer(loss: Callable[..., Tensor], meshes: Meshes, *options: Any) -> Tensor:
    if meshes.isempty():
        return torch.zeros(1, device=meshes.device, requires_grad=True)
    return loss(meshes.native(), *options)


class _Clouds(NamedTuple):
    points: Tensor
    lengths: Tensor
    normals: Tensor | None

    @classmethod
    def of(cls, name: str, points: Any, lengths: Any, normals: Any) -> "_Clouds":
        if isinstance(points, Pointclouds):
            return cls(
                points.points_padded(), points.num_points_per_cloud(), points.normals_padded()
            )
        if not isinstance(points, Tensor):
            found = type(points).__name__
            raise InputError(f"{name} must be Pointclouds objects or torch.Tensor, got {found}")
        check_floats(name, points, (None, None, None))
        if normals is not None:
            check_floats(f"{name}_normals", normals, (*points.shape[:2], None))
        return cls(points, checked_lengths(f"{name}_lengths", lengths, points), normals)


def chamfer_distance(
    x: Tensor | Pointclouds,
    y: Tensor | Pointclouds,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The distance between batches of clouds [N, P, D], and between their normals, if given.

    Without a `point_reduction`, each is a pair: from x to y [N, P], and back.
    """
    check_choice("batch_reduction", batch_reduction, ("mean", "sum", None))
    check_choice("point_reduction", point_reduction, ("mean", "sum", "max", None))
    if point_reduction is None and batch_reduction is not None:
        raise InputError("without a point_reduction there is no batch_reduction: set it to None")
    a, b = _Clouds.of("x", x, x_lengths, x_normals), _Clouds.of("y", y, y_lengths, y_normals)
    n, has_normals = len(a.points), a.normals is not None and b.normals is not None
    check_floats("y", b.points, (n, None, a.points.shape[2]))
    if point_reduction == "max" and has_normals:
        raise InputError('point_reduction="max" is not defined for normals: leave them out')
    if weights is not None and (weights.shape != (n,) or (weights < 0).any()):
        raise InputError(f"weights must be {n} numbers that are not negative")
    weights = a.points.new_ones(n) if weights is None else weights

    def one_way(source: _Clouds, target: _Clouds) -> Tensor:
        """[1 or 2, N, P]: the distances, and those of the normals."""
        found = knn_points(source.points, target.points, source.lengths, target.lengths, norm)
        terms = [found.dists[..., 0]]
        if source.normals is not None and target.normals is not None:
            nearest = knn_gather(target.normals, found.idx, target.lengths)[:, :, 0]
            cosines = cosine_similarity(source.normals, nearest, dim=2, eps=1e-6)
            is_point = (
                torch.arange(cosines.shape[1], device=cosines.device) < source.lengths[:, None]
            )
            terms.append(torch.where(is_point, 1 - (cosines.abs() if abs_cosine else cosines), 0))
        values = torch.stack(terms) * weights[:, None]
        if point_reduction == "mean":
            return values.sum(2) / source.lengths.clamp_min(1)
        if point_reduction == "max":
            return values.amax(2)
        return values.sum(2) if point_reduction else values

    ways = [one_way(a, b)] if single_directional else [one_way(a, b), one_way(b, a)]
    totals: Any
    if point_reduction is None:
        totals = ways[0] if single_directional else list(zip(*ways, strict=True))
    else:
        totals = torch.stack(ways).amax(0) if point_reduction == "max" else sum(ways)
    if batch_reduction:
        totals = totals.sum(1) / (
            weights.sum().clamp_min(1e-30) if batch_reduction == "mean" else 1
        )
    return totals[0], totals[1] if has_normals else None
