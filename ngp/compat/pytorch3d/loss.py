"""pytorch3d.loss."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ngp import mesh as native
from ngp.compat.pytorch3d.structures import Meshes
from ngp.errors import InputError
from ngp.mesh.chamfer import nearest_points
from ngp.ops.checks import check_choice, check_floats

__all__ = [
    "chamfer_distance",
    "mesh_edge_loss",
    "mesh_laplacian_smoothing",
    "mesh_normal_consistency",
]

_WEIGHTS: dict[str, Any] = {"uniform": "uniform", "cot": "cotangent", "cotcurv": "curvature"}


def mesh_edge_loss(meshes: Meshes, target_length: float = 0.0) -> Tensor:
    return native.edge_loss(meshes.native(), target_length)


def mesh_laplacian_smoothing(meshes: Meshes, method: str = "uniform") -> Tensor:
    check_choice("method", method, tuple(_WEIGHTS))
    return native.laplacian_loss(meshes.native(), _WEIGHTS[method])


def mesh_normal_consistency(meshes: Meshes) -> Tensor:
    return native.normal_consistency_loss(meshes.native())


def chamfer_distance(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """The distance between batches of clouds [N, P, D], and between their normals, if given."""
    check_floats("x", x, (None, None, None))
    check_floats("y", y, (len(x), None, x.shape[2]))
    check_choice("batch_reduction", batch_reduction, ("mean", "sum", None))
    check_choice("point_reduction", point_reduction, ("mean", "sum"))
    check_choice("norm", norm, (1, 2))
    if weights is not None and (weights.shape != (len(x),) or (weights < 0).any()):
        raise InputError(f"weights must be {len(x)} numbers that are not negative")

    def one_way(item: int, source: Any, target: Any) -> Tensor:
        a, b = (
            points[item] if n is None else points[item, : n[item]]
            for points, n, _ in (source, target)
        )
        rows = nearest_points(a, b, norm)
        terms = [((a - b[rows]).abs() ** norm).sum(1)]
        if x_normals is not None and y_normals is not None:
            cosines = cosine_similarity(source[2][item, : len(a)], target[2][item, rows], eps=1e-6)
            terms.append(1 - (cosines.abs() if abs_cosine else cosines))
        return getattr(torch.stack(terms), point_reduction)(1)

    clouds = (x, x_lengths, x_normals), (y, y_lengths, y_normals)
    ways = [clouds] if single_directional else [clouds, clouds[::-1]]
    totals = torch.stack(
        [torch.stack([one_way(item, *way) for item in range(len(x))]) for way in ways]
    ).sum(0)
    weights = x.new_ones(len(x)) if weights is None else weights
    totals = totals * weights[:, None]
    if batch_reduction:
        totals = totals.sum(0) / (
            weights.sum().clamp_min(1e-30) if batch_reduction == "mean" else 1
        )
    return totals[..., 0], totals[..., 1] if totals.shape[-1] > 1 else None
