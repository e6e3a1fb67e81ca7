"""Losses that keep a mesh regular. Of several meshes, each gives the mean over the meshes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.linalg import cross, vector_norm

from ngp.mesh.mesh import Mesh, as_meshes
from ngp.mesh.topology import Topology
from ngp.ops.checks import check_choice, compute_dtype
from ngp.reference.vertex_normals import direction


def edge_loss(meshes: Mesh | Sequence[Mesh], target_length: float = 0.0) -> Tensor:
    """The mean over edges of (length - target_length)^2."""

    def terms(vertices: Tensor, topology: Topology) -> Tensor:
        a, b = _rows(vertices, topology.edges.T)
        return (vector_norm(a - b, dim=1) - target_length).square()

    return _mean(meshes, terms)


def laplacian_loss(
    meshes: Mesh | Sequence[Mesh], weights: Literal["uniform", "cotangent", "curvature"] = "uniform"
) -> Tensor:
    """The mean over vertices of the distance to a weighted mean of the neighbours.

    "curvature" divides the cotangent-weighted sum by four times the area of the faces around the
    vertex, and not by the sum of the weights. The weights get no gradients.
    """
    check_choice("weights", weights, ("uniform", "cotangent", "curvature"))
    return _mean(meshes, partial(_laplacian_lengths, weights))


def normal_consistency_loss(meshes: Mesh | Sequence[Mesh]) -> Tensor:
    """The mean of 1 - cos(fold) over pairs of faces that share an edge, however they wind."""

    def terms(vertices: Tensor, topology: Topology) -> Tensor:
        start, stop, one, other = _rows(vertices, topology.hinges)
        edge = stop - start
        return 1 + (
            direction(cross(edge, one - start)) * direction(cross(edge, other - start))
        ).sum(1)

    return _mean(meshes, terms)


def _laplacian_lengths(kind: str, vertices: Tensor, topology: Topology) -> Tensor:
    def onto(rows: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(len(vertices), *values.shape[1:]).index_add(0, rows, values)

    ends = topology.edges.T
    weights = vertices.new_ones(len(topology.edges))
    if kind != "uniform":
        corners = vertices.detach()[topology.corners]
        spokes = corners.roll(-1, 1) - corners, corners.roll(1, 1) - corners
        doubled_areas = vector_norm(cross(*spokes), dim=2)
        cotangents = torch.where(
            doubled_areas > 0, (spokes[0] * spokes[1]).sum(2) / doubled_areas, 0
        )
        weights = (0 * weights).index_add(0, topology.sides.flatten(), cotangents.flatten())
    if kind == "curvature":
        totals = onto(topology.corners.flatten(), 2 * doubled_areas.flatten())
    else:
        totals = onto(ends.flatten(), weights.repeat(2))
    a, b = _rows(vertices, ends)
    pulls = (b - a) * weights[:, None]
    sums = onto(ends.flatten(), torch.cat([pulls, -pulls]))
    return vector_norm(sums, dim=1) * torch.where(totals > 0, 1 / totals, 0)


def _rows(vertices: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    return vertices.index_select(0, indices.flatten()).view(*indices.shape, 3).unbind()


def _mean(meshes: Mesh | Sequence[Mesh], terms: Callable[[Tensor, Topology], Tensor]) -> Tensor:
    def mean_of(mesh: Mesh) -> Tensor:
        vertices = mesh.vertices.to(compute_dtype(mesh.vertices))
        found = terms(vertices, Topology.of(mesh.faces, len(vertices)))
        return found.sum() / max(1, len(found))

    return torch.stack([mean_of(mesh) for mesh in as_meshes(meshes)]).mean()
